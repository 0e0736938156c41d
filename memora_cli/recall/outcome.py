"""The text of an episode: its exchanges, and what came of them without the talk around it."""

import re
from collections.abc import Sequence, Set
from functools import cache, lru_cache
from typing import NamedTuple

from memora_cli.memory import Memory, MemoryType
from memora_cli.text.passages import is_directive
from memora_cli.text.safe import one_line
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse, is_filler

_LEAST_SUBJECT_WORDS = 2
_REQUEST_CHARS = 450
_STATEMENT_CHARS = 800
_LEAST_STATEMENT_BYTES = 40
_LONGEST_READ = 6000
_SAME_POINT = 0.5
"""A clause with this share of its words in a later text is restated there, or changed."""

_ROUTINE = """
add address agent all amend anything apply approve branch build change check ci clean code comment commit
create current description diff draft error everything explain fail failure feedback file find fix fmt
format git give help implement implementation issue just know latest like lint linter local look main make
master maybe merge need new one open origin pass plan pr problem pull push quick really rebase remote
request rerun review run see show something stage start still stuff summarise summarize summary take tell
test thing think update use want way work write
"""
_ROUTINE_CHINESE = re.compile(
    "提交|推送|分支|合并|测试|运行|审查|评审|代码|检查|修复|修改|改动|报错|错误|问题|文件|总结"
    "|更新|当前|继续|格式化|通过|谢谢|帮我|一下|我们|这个|那个|可以|现在|然后|一遍|所有|[的了吧吗呢啊把请再也都就是在和好看跑]"
)
_CODE = re.compile(r"(?ms)^[ \t]*```.*?(?:^[ \t]*```|\Z)")
_NOT_PROSE = re.compile(r"(?m)^[ \t]*(?:#{1,6} .*|\|.*\||[-*_=]{3,}|\[[^\]\n]*\])[ \t]*$|\*\*")
_WRAPPED = re.compile(r"(?<=[\w,`'\")])\n[ \t]*(?=[a-z(`])")
_PROCESS_TALK = re.compile(
    r"(?i)\W*(?:(?:perfect|great|excellent|done|understood|got it|sure|ok(?:ay)?|good \w+|great \w+|agreed"
    r"|exactly|makes sense|you're (?:\w+ )?right|thanks|thank you|fixed"
    r"|好的?|明白了?|收到|没问题|完成了?|谢谢)\W*$"
    r"|(?:(?:now|first|next|then),? )?(?:let me|running|i(?:'ll| will) (?:now )?(?:run|check|look|start))\b"
    r"|\w+ing\b[^.]*(?:\.\.\.|…)$|\w+:$|to verify\b|you're (?:absolutely|totally) "
    r"|here(?:'s| is| are) (?:a |the )?(?:\w+ )?(?:summary|what)|my apologies|sorry\b|by the way|btw\b"
    r"|(?:all |the )?(?:\w+ )?(?:tests?|checks|lint\w*)(?: and \w+)? "
    r"(?:now |still |are )?pass\w*(?: \w+){0,4}\W*$"
    r"|让我|我先?来?(?:看|查|跑|运行)|抱歉|顺便|对了|(?:所有|全部)?测试(?:都|已|全部)*通过)"
)
_REJECTS = re.compile(
    r"(?i)\W*(?:(?:no|nope|not|don'?t|wrong|revert|undo)\b|不[对行是要用，。]|别|撤销|改回)"
)
_TURN = re.compile(r"(?m)^User: (.*(?:\n  .*)*)(?:\nAgent: (.*(?:\n  .*)*))?")


class Exchange(NamedTuple):
    """What the user sent, and the agent's last answer to it."""

    request: str
    reply: str = ""


def transcribe(exchanges: Sequence[Exchange]) -> str:
    """Return exchanges as one text. Further lines are indented, so that none can pass for a turn."""
    turns = []
    for exchange in exchanges:
        turns.append(f"User: {exchange.request}")
        if exchange.reply:
            turns.append(f"Agent: {exchange.reply}")
    return "\n".join(turn.replace("\n", "\n  ") for turn in turns)


def exchanges_of(episode: Memory) -> list[Exchange]:
    """Return the exchanges of a thread. A commit and a fixed failure have none."""
    is_thread = episode.conversation and episode.type is MemoryType.DECISION
    turns = _TURN.findall(episode.content) if is_thread else []
    return [Exchange(request.replace("\n  ", "\n"), reply.replace("\n  ", "\n")) for request, reply in turns]


@lru_cache(maxsize=512)
def subject_words(text: str) -> frozenset[str]:
    """Return the words, and pairs of Han characters, that are not those of any day's work."""
    analysis = analyse(_ROUTINE_CHINESE.sub(" ", text[:_LONGEST_READ]), segment=False)
    words = {word for word in analysis.words if not is_filler(word)} - _routine_words()
    return frozenset(words | {gram for gram in analysis.grams if len(gram) == 2})


def is_routine(request: str) -> bool:
    """Tell whether a request names no subject, as "review this branch" or "yes" does."""
    return len(subject_words(request)) < _LEAST_SUBJECT_WORDS


def share_in(words: Set[str], others: Set[str]) -> float:
    """Return the share of some words that others include. Of none, all are included."""
    return len(words & others) / len(words) if words else 1


def points(text: str) -> list[str]:
    """Return the sentences of a text, without its code, tables, headings and talk about the work."""
    prose = _WRAPPED.sub(" ", _NOT_PROSE.sub("", _CODE.sub("", text[:_LONGEST_READ])))
    found = [one_line(sentence) for sentence in sentences(prose, _REQUEST_CHARS)]
    return [point for point in found if re.search(r"[^\W\d]", point) and not _PROCESS_TALK.match(point)]


def statement(reply: str) -> list[str]:
    """Return what a reply states. Its questions and offers state nothing."""
    return [point for point in points(reply) if not point.endswith(("?", "？"))]


def fitted(parts: Sequence[str], limit: int) -> str:
    """Join the first sentences that fit in a limit."""
    text = ""
    for part in parts:
        if len(text) + len(part) >= limit:
            return f"{text.strip()} …" if text else one_line(part, limit)
        text += part if part[-1].isspace() or part[-1] in "。！？；" else f"{part} "
    return text.strip()


def last_statement(exchanges: Sequence[Exchange]) -> str:
    """Return the agent's last statement on a thread's subject that the user did not turn down."""
    subject = subject_words(" ".join(exchange.request for exchange in exchanges))
    next_request = ""
    for at, (request, reply) in reversed(list(enumerate(exchanges))):
        stated = statement(reply)
        is_substantial = len("".join(stated).encode()) >= _LEAST_STATEMENT_BYTES
        if is_substantial and not (is_routine(request) and _is_chore(stated, exchanges[:at])):
            return "" if _REJECTS.match(next_request) else _most_telling(stated, subject)
        next_request = request
    return ""


def _is_chore(stated: Sequence[str], before: Sequence[Exchange]) -> bool:
    """Tell whether the answer to a routine request has left the subject, as that to "commit it" does."""
    discussed = {word for exchange in before for text in exchange for word in subject_words(text)}
    return share_in(subject_words(" ".join(stated)), discussed) < _SAME_POINT


def last_word(episode: Memory) -> str:
    """Return what an episode came to: the agent's last statement in a thread, or all of any other."""
    return last_statement(exchanges_of(episode)) or episode.content


def _most_telling(stated: Sequence[str], subject: Set[str]) -> str:
    """Return a statement, in its order. A long one loses the sentences that say least of the subject."""

    def worth(point: str) -> float:
        return len(subject_words(point) & subject) + 2 * is_directive(point)

    kept, room = set(), _STATEMENT_CHARS
    for point in sorted(stated, key=worth, reverse=True):
        if len(point) < room:
            kept.add(point)
            room -= len(point) + 1
    return " ".join(point for point in dict.fromkeys(stated) if point in kept)


def quote(exchanges: Sequence[Exchange], matched: int, limit: int) -> str:
    """Return a thread's outcome within a limit: the request that matched, the user's say, and the last word.

    The agent's earlier replies are left out, since they hold the ideas that were rejected on the way.
    """
    stated = last_statement(exchanges)
    stated_words = subject_words(stated)
    said = {}
    for at, exchange in enumerate(exchanges):
        if at == matched:
            said[at] = fitted(points(exchange.request), min(_REQUEST_CHARS, limit // 3))
        elif settled := _settled(exchanges, at):
            said[at] = fitted(settled, _REQUEST_CHARS)
    ending = f"Agent: {fitted(sentences(stated), limit * 2 // 3)}" if stated else ""

    def order_of_need(at: int) -> tuple[bool, bool, float]:
        return at != matched, at < matched, share_in(subject_words(said[at]), stated_words)

    kept, room = [], limit - len(ending)
    for at in sorted(said, key=order_of_need):
        if said[at] and (cost := len(f"User: {said[at]}\n")) <= room:
            kept.append(at)
            room -= cost
    return "\n".join([*(f"User: {said[at]}" for at in sorted(kept)), ending]).strip()


def _settled(exchanges: Sequence[Exchange], at: int) -> list[str]:
    """Return what the user laid down in a turn. An aside that the agent never took up is left out."""
    answers = subject_words(" ".join(exchange.reply for exchange in reversed(exchanges[max(0, at - 1) :])))
    kept = []
    for point in points(exchanges[at].request):
        words = subject_words(point)
        if words & answers or (words and (is_directive(point) or _REJECTS.match(point))):
            kept.append(point)
    return kept


def still_standing(text: str, later: Set[str]) -> list[str]:
    """Return the clauses of a text that a later one, given by its words, neither changes nor repeats."""
    clauses = [clause for point in points(text) for clause in re.split(r"(?<=[;；])\s*", point)]
    return [clause for clause in clauses if share_in(subject_words(clause), later) < _SAME_POINT]


@cache
def _routine_words() -> frozenset[str]:
    return frozenset(analyse(_ROUTINE).words)
