"""The text that a model gets."""

import re
from collections.abc import Sequence

from memora_cli.memory import Memory, MemoryType
from memora_cli.recall.result import Candidate
from memora_cli.text.passages import is_directive
from memora_cli.text.remedies import is_lesson
from memora_cli.text.safe import one_line, printable

_GUIDANCE = {
    "bodies": "Quoted notes: a rule stands, a dated one may be old. A reply that uses one cites its URI.",
    "pointers": "Saved notes that may help. Opening a URI with this query id gives its text.",
}
_POINTER_CUES = 3
_LONGEST_LEAN_URI = 50
"""A longer one that was made from a file's headings says little more than an id and the last heading do."""
_GONE_NAMED = 2
_OUR_TAG = re.compile(r"<(?=\s*/?\s*memora)", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\s*[\n\x85\u2028\u2029]")
_BLOCK = re.compile(r"<memora\b[^<>]*+>(?:[^<]++|<(?!/?memora\b))*+</memora>\s*")


def wrap(query_id: str, entries: Sequence[str], style: str = "bodies", *, is_familiar: bool = False) -> str:
    if not entries:
        return ""
    guidance = [] if is_familiar else [_GUIDANCE[style]]
    return "\n".join([f'<memora query_id="{query_id}">', *guidance, *entries, "</memora>"])


def without_blocks(text: str) -> str:
    """Return a transcript's text less the blocks that memora put there."""
    return _BLOCK.sub("", text) if "</memora>" in text else text


def entry(
    memory: Memory, text: str, *, is_rule: bool = False, gone: Sequence[str] = (), is_lean: bool = False
) -> str:
    """Return a memory's line of the block. `is_rule` says that a rule file holds it.

    `gone` are files that it names, and that the repository lacks. A lean line calls nothing a rule or a fact.
    """
    address, label = memory.uri, _label(memory, is_rule)
    if is_lean:
        label = label.removeprefix("rule").removeprefix("fact, ")
        if is_rule and len(address) > _LONGEST_LEAN_URI:
            address = memory.id
    heading = one_line((memory.title or "").rpartition(" > ")[2], 80)
    if _letters(heading) not in _letters(address) and heading not in text:
        text = f"{heading}: {text}" if "\n" not in text else f"{heading}\n{text}"
    start = "\n" if re.match(r"[-*+|#]|```|\d+\. ", text) else " "
    warning = f"gone or missing: {', '.join(gone[:_GONE_NAMED])}" if gone else ""
    if remarks := "; ".join(filter(None, [label, warning])):
        address += f" ({remarks})"
    return inert(f"- {address}:{start}{text}")


def _label(memory: Memory, is_rule: bool) -> str:
    """Return a memory's kind with its date in the user's zone. A rule has none: it would say nothing."""
    is_plain = memory.type is MemoryType.FACT and not (memory.event_at or memory.conversation)
    is_instruction = memory.priority == 0 or memory.paths or memory.commands or is_directive(memory.content)
    kind = "lesson" if is_lesson(memory) else memory.type.lower()
    if not is_lesson(memory) and (memory.guard or (is_plain and (is_rule or is_instruction))):
        return "rule"
    moment = memory.event_at or (None if is_rule else memory.updated_at)
    if moment is None:
        return kind
    is_date_alone = moment is memory.event_at and not (moment.hour or moment.minute or moment.second)
    return f"{kind}, {moment if is_date_alone else moment.astimezone():%Y-%m-%d}"


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def pointer(candidate: Candidate) -> str:
    cues = " · ".join(one_line(cue, 40) for cue in candidate.cues[:_POINTER_CUES])
    return inert(f"{candidate.score:.2f} | {candidate.uri} | {cues}".removesuffix(" | "))


def inert(text: str) -> str:
    """Return text that can neither close the block nor, being indented, pass for another entry."""
    return _LINE_BREAK.sub("\n  ", escaped(text))


def escaped(text: str) -> str:
    """Return text that cannot open or close a block."""
    return _OUR_TAG.sub("&lt;", printable(text))


def cited(reply: str, uris: Sequence[str]) -> set[str]:
    """Return the URIs that stand in a reply whole, not as the start or end of a longer one."""
    if not uris:
        return set()
    longest_first = "|".join(map(re.escape, sorted(uris, key=len, reverse=True)))
    # Only ASCII continues a URI, since Chinese prose runs on without a space.
    return set(re.findall(rf"(?a)(?<![^\W_])({longest_first})(?![-_./]*[^\W_])", without_blocks(reply)))
