"""The text that a model gets."""

import re
from collections.abc import Sequence

from memora_cli.recall.excerpt import by_match, excerpt
from memora_cli.recall.result import Candidate, Routing
from memora_cli.text.safe import one_line, printable

_GUIDANCE = {
    "bodies": "Saved notes, as background. A reply that uses one cites its URI.",
    "pointers": "Saved notes that may help. Opening a URI with this query id gives its text.",
}
_POINTER_CUES = 3
_OUR_TAG = re.compile(r"<(?=\s*/?\s*memora)", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\s*[\n\x85\u2028\u2029]")
_BLOCK = re.compile(r"<memora\b[^<>]*+>(?:[^<]++|<(?!/?memora\b))*+</memora>\s*")


def wrap(query_id: str, entries: Sequence[str], style: str = "bodies") -> str:
    if not entries:
        return ""
    return "\n".join([f'<memora query_id="{query_id}">', _GUIDANCE[style], *entries, "</memora>"])


def without_blocks(text: str) -> str:
    """A transcript's text less the blocks that memora put there."""
    return _BLOCK.sub("", text) if "</memora>" in text else text


def entry(candidate: Candidate, text: str) -> str:
    memory = candidate.source
    date = memory.event_at or memory.updated_at
    return inert(f"- {memory.uri} ({memory.type.lower()}, {date:%Y-%m-%d}): {text}")


def pointer(candidate: Candidate) -> str:
    cues = " · ".join(one_line(cue, 40) for cue in candidate.cues[:_POINTER_CUES])
    return inert(f"{candidate.score:.2f} | {candidate.uri} | {cues}".removesuffix(" | "))


def inert(text: str) -> str:
    """Text that can neither close the block nor, being indented, pass for another entry."""
    return _LINE_BREAK.sub("\n  ", escaped(text))


def escaped(text: str) -> str:
    """Text that cannot open or close a block."""
    return _OUR_TAG.sub("&lt;", printable(text))


def text_of(candidate: Candidate, routing: Routing, share: float = 1.0) -> str:
    """As much of a memory as the preset gives, or a share of that where the budget is tight."""
    memory = candidate.source
    limit = max(1, round(routing.body_chars * share))
    facts = [memory.facts[at] for at in by_match(memory.facts, candidate)]
    if routing.resolved == "low_cost":
        return _listed("", facts, limit) or excerpt(facts[0] if facts else memory.content, limit, candidate)
    body = excerpt(memory.content, limit, candidate)
    if memory.title and memory.title not in body:
        body = f"{one_line(memory.title, 80)}: {body}"
    details = {"Facts: ": [fact for fact in facts if fact not in body], "Topics: ": list(memory.topics)}
    if routing.resolved == "quality":
        details["Participants: "] = list(memory.participants)
    lines, room = [body], round(routing.metadata_chars * share)
    for label, values in details.items():
        if line := _listed(label, values, room):
            lines.append(line)
            room -= len(line)
    return "\n".join(lines)


def _listed(label: str, values: Sequence[str], limit: int) -> str:
    """As many whole values as fit, the first ones first."""
    line = ""
    for value in values:
        longer = f"{line}; {value}" if line else label + value
        if len(longer) > limit:
            break
        line = longer
    return line


def cited(reply: str, uris: Sequence[str]) -> set[str]:
    """Those URIs that stand in a reply whole, not as the start or end of a longer one."""
    if not uris:
        return set()
    longest_first = "|".join(map(re.escape, sorted(uris, key=len, reverse=True)))
    # Only ASCII continues a URI, since Chinese prose runs on without a space.
    return set(re.findall(rf"(?a)(?<![^\W_])({longest_first})(?![-_./]*[^\W_])", without_blocks(reply)))
