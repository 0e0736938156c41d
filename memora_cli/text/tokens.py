"""The one tokeniser, for indexing and for asking."""

import re
import sys
import unicodedata
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from py_rust_stemmers import SnowballStemmer

# U+3400 to 9FFF, F900 to FAFF and 20000 to 2FFFF, matched in UTF-8: a class of so many characters
# takes as long to compile as a prompt to embed.
_HAN_RUN = re.compile(rb"((?:\xe3[\x90-\xbf].|[\xe4-\xe9]..|\xef[\xa4-\xab].|\xf0[\xa0-\xaf]..)+)")
_WORD = r"[^\W_]+"
_RUN = re.compile(rf"@?{_WORD}(?:(?:_+|[-./@]){_WORD})*(?:\+\+|#(?!\w))?")
_PART = re.compile(rf"{_WORD}(?:\+\+|#)?")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CONTRACTION = re.compile(r"(?<=[a-z])['’](?:s|t|d|m|re|ve|ll)\b", re.IGNORECASE)
_PIECE = re.compile(r".{1,400}(?=[\s\w]|\Z)(?![\u1160-\u11ff])|.{1,400}", re.DOTALL)
_LONGEST_TOKEN = 80
_LONGEST_RUN = 200
_HAN_PER_WORD = 1.6
_stem = lru_cache(maxsize=20_000)(SnowballStemmer("english").stem_word)


class Analysis(NamedTuple):
    """A text as the index sees it."""

    words: list[str]
    """Stems, Chinese words and whole identifiers, in order, without stop words."""
    grams: list[str]
    """Han characters and pairs, which still match where two texts were segmented differently."""
    phrase: str
    """Every stem and Han character with spaces between, for finding a term inside a prompt."""
    spelled: dict[str, str]
    """How the text spelled a word, where that differs from its token."""
    simplified: str = ""
    """The text in Simplified characters, if it has Traditional ones."""


def has_han(text: str) -> bool:
    return not text.isascii() and _HAN_RUN.search(text.encode(errors="replace")) is not None


def han_share(text: str) -> float:
    """From 0 for English to 1 for Chinese, by how much of the text's meaning each script carries."""
    if text.isascii() or not (han := sum(len(run) for _, run in _by_script(text))):
        return 0.0
    return han / (han + _HAN_PER_WORD * len(re.findall("[A-Za-z]+", text)))


def normalised(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """Normalise in pieces, since sorting a run of combining marks costs the square of its length."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, piece) for piece in _PIECE.findall(text))


def is_filler(token: str) -> bool:
    return token in _FILLER_TOKENS


def is_identifier(token: str) -> bool:
    """Whether a token names one particular thing, such as `dec-0054`, `v1.2` or `c++`."""
    has_digit = any(char.isdigit() for char in token)
    mixed = has_digit and not token.isdigit() and len(token) > 3
    return mixed or any(char in "_./@+#" for char in token)


def analyse(text: str, *, segment: bool = True) -> Analysis:
    """Fold case, width and Traditional characters, then segment. The first Han text loads jieba.

    Without `segment`, Han text gives its characters and pairs, but no words.
    """
    text = _CONTRACTION.sub("", normalised(text, "NFKC"))
    given = text = text.replace("\0", " ")
    if has_han(text):
        text = _simplifier().convert(text)
    words: list[str] = []
    grams: list[str] = []
    units: list[str] = []
    spelled: dict[str, str] = {}
    for other, han in _by_script(text):
        for run in _RUN.findall(other):
            units += (_stem(part) for part in _PART.findall(run.casefold()))
            for token, spelling in _latin_tokens(run[:_LONGEST_TOKEN]):
                words.append(token)
                if token != spelling:
                    spelled.setdefault(token, spelling)
        if han:
            words += _han_words(han) if segment else ()
            grams += [*han, *map("".join, pairwise(han))]
            units += han
    return Analysis(words, grams, " ".join(units), spelled, "" if text == given else text)


def _han_words(run: str) -> Iterator[str]:
    """Segmenting costs the square of a run's length, and no sentence runs as far as this without a pause."""
    for start in range(0, len(run), _LONGEST_RUN):
        words = _segmenter().cut_for_search(run[start : start + _LONGEST_RUN])
        yield from (word for word in words if word not in STOPWORDS)


def _by_script(text: str) -> Iterator[tuple[str, str]]:
    """The text in pairs: what is not Han, and the run of Han after it."""
    parts = [part.decode() for part in _HAN_RUN.split(text.encode(errors="replace"))]
    return zip(parts[::2], [*parts[1::2], ""], strict=True)


def _latin_tokens(run: str) -> Iterator[tuple[str, str]]:
    """An identifier whole, then the words it is made of, each with its spelling."""
    parts = _PART.findall(run)
    if len(parts) > 1:
        yield run.casefold(), run
    for part in parts:
        humps = _CAMEL_HUMP.split(part)
        for word in [part, *humps] if len(humps) > 1 else humps:
            if (folded := word.casefold()) not in STOPWORDS:
                yield _stem(folded), word


@cache
def _simplifier() -> Any:
    import opencc

    return opencc.OpenCC("t2s")


class _Dictionary:
    """jieba's words with their frequencies, looked up in its file. Building its own table takes a second."""

    TOTAL = 60_101_967
    """Of all the frequencies. Adding them up would double the time to load."""

    def __init__(self, file: Path) -> None:
        self._lines = sorted(file.read_bytes().split(b"\n"))
        self.get = lru_cache(maxsize=50_000)(self.__getitem__)

    def __getitem__(self, word: str) -> int | None:
        """Return a word's frequency, 0 for the start of a longer word, and None for any other text."""
        start = word.encode()
        line = self._lines[bisect_left(self._lines, start, hi=len(self._lines) - 1)]
        if not line.startswith(start):
            return None
        found, frequency, _ = line.split()
        return int(frequency) if found == start else 0

    def __contains__(self, word: str) -> bool:
        return self.get(word) is not None


@cache
def _segmenter() -> Any:
    # jieba can do without pkg_resources, which takes longer to import than all the rest.
    is_hidden = sys.modules.setdefault("pkg_resources", None) is None  # type: ignore[arg-type]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # jieba's escapes predate current Pythons
        import jieba
    if is_hidden:
        sys.modules.pop("pkg_resources", None)
    segmenter = jieba.Tokenizer()
    segmenter.FREQ = _Dictionary(Path(jieba.__file__).with_name("dict.txt"))
    segmenter.total, segmenter.initialized = _Dictionary.TOTAL, True
    return segmenter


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

_FILLER_TOKENS = frozenset(map(_stem, _FILLERS.split()))
"""Words that can matter inside a sentence, but ask for nothing when they are all there is."""
