"""Words that say nothing about a text's subject."""

_ENGLISH = """
a about after again all also am an and any are aren as at be because been before being but by can could
couldn did didn do does doesn doing don for from had has hasn have haven having he her here hers him his
how i if in into is isn it its just me might more most must my no nor not now of off ok okay on once only
or other our ours out over own please same shall she should shouldn so some such than thank thanks that
the their theirs them then there these they this those through to too until up us very was wasn we were
weren what when where which while who whom whose why will with would wouldn yeah yes you your yours
"""

_CHINESE = """
的 地 得 了 着 过 是 在 和 与 及 或 也 都 就 还 又 再 才 很 太 把 被 给 让 对 从 向 于 为 以 之 其 而 但
并 吗 呢 吧 啊 呀 嘛 哦 嗯 哈 啦 我 你 您 他 她 它 咱 我们 你们 他们 她们 它们 咱们 这 那 哪 个 些 这个
那个 哪个 这些 那些 哪些 这样 那样 这里 那里 哪里 什么 怎么 怎样 怎么样 怎么办 如何 为什么 多少 是否
是不是 有没有 一个 一下 一些 有 没 不 要 会 能 该 可以 应该 需要 请 帮 帮我 好 好的 谢谢 如果 因为 所以
但是 然后 还是 或者 以及
"""

STOPWORDS = frozenset((_ENGLISH + _CHINESE).split())

_FILLERS = """
ahead alright awesome carry continue cool done fine go good got great hello hey hi hmm keep let lol looks next
nice nope perfect proceed right sorry sounds sure thx try wait wow yep
继续 接着 开始 行 对 嗯嗯 哈哈 好吧 行吧 不错 收到 明白 知道 没问题 问题 你好 多谢 辛苦 算了 等 等等
稍等 来 先
"""

FILLERS = _FILLERS.split()
"""Words that can matter inside a sentence, but ask for nothing when they are all there is."""
