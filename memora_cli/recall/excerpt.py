"""Some of a memory's text: whole passages in their order or, of one that is too long, whole sentences."""

import re
from collections.abc import Collection, Sequence

from memora_cli.memory import Memory, MemoryType
from memora_cli.recall.result import Candidate
from memora_cli.text.passages import QUALIFIES, Passage, split
from memora_cli.text.sentences import sentences

GAP = "…"
_DECISION = re.compile(
    r"(?:^| > )[\d.\s]*(?:(?:the )?decisions?(?: outcome)?|outcome|决策(?:结果)?|决定|结论|決策|決定)[:：]?$",
    re.I,
)
_STATES_DECISION = re.compile(r"[\W_]*(?:decision|chosen option|决策|决定)[*_]*[:：]", re.I)


def ranked(candidate: Candidate) -> list[tuple[Passage, float]]:
    """Return the passages that may show, best first, each with the evidence it has less than the best."""
    by_key: dict[str, Passage] = {}
    for passage in split(candidate.source.content):
        if passage.key not in candidate.hidden:
            by_key.setdefault(passage.key, passage)
    passages = list(by_key.values())
    if by_key.keys().isdisjoint(candidate.passages):  # not indexed by passage, or found by a link
        return [(passages[at], 0) for at in by_match([passage.text for passage in passages], candidate)]
    worst = max(candidate.passages.values())
    gaps = [(passage, candidate.passages.get(passage.key, worst)) for passage in passages]
    return sorted(gaps, key=lambda pair: pair[1])


def decision(memory: Memory) -> list[Passage]:
    """Return the passages in which a decision record says what was decided."""
    passages = split(memory.content)
    stated = [
        passage
        for passage in passages
        if _DECISION.search(passage.heading) or _STATES_DECISION.match(passage.text)
    ]
    return stated if memory.type is MemoryType.DECISION or len(stated) < len(passages) else []


def joined(memory: Memory, keys: Collection[str], cut: dict[str, str] | None = None) -> str:
    """Return some passages in their order, under their headings and lead-ins, with an ellipsis at each gap.

    `cut` has a shorter text for any of them.
    """
    lines: list[str] = []
    heading, skipped = "", False
    lead: tuple[str, ...] = ()
    waiting = set(keys)
    for passage in split(memory.content):
        if passage.key not in waiting:
            skipped = True
            continue
        waiting.remove(passage.key)
        if passage.heading != heading:
            lines += _headings(passage.heading, heading, memory.title)
            heading, lead = passage.heading, ()
        elif skipped and lines and not lines[-1].endswith(GAP):
            lines.append(GAP)
        lines += (line for at, line in enumerate(passage.lead) if passage.lead[: at + 1] != lead[: at + 1])
        lines.append((cut or {}).get(passage.key, passage.text))
        lead, skipped = passage.lead, False
    return "\n".join([*lines, GAP] if skipped and not lines[-1].endswith(GAP) else lines)


def _headings(path: str, previous: str, title: str | None) -> list[str]:
    """Return a line for the headings that are new. An outer one can turn a rule around, as `Never` does."""
    above = {*previous.split(" > "), *(title or "").split(" > ")}
    *outer, own = path.split(" > ")
    names = [name for name in outer if name not in above]
    if own not in (title or "").split(" > "):
        names.append(own)
    return [f"# {' > '.join(names[-2:])}"] if any(names) else []


def excerpt(text: str, limit: int, candidate: Candidate) -> str:
    """Return at most `limit` characters of whole sentences in their order, with an ellipsis at each cut."""
    text = text.strip()
    if len(text) <= limit:
        return text
    pieces: list[str] = []
    for sentence in sentences(text, longest=max(1, limit - 4)):
        if pieces and QUALIFIES.match(sentence) and len(pieces[-1] + sentence) <= limit - 4:
            pieces[-1] += sentence
        else:
            pieces.append(sentence)
    kept: list[int] = []
    for index in by_match(pieces, candidate)[: limit // 4 + 1]:
        if len(_with_gaps(pieces, sorted([*kept, index]))) <= limit:
            kept = sorted([*kept, index])
    return _with_gaps(pieces, kept) if kept else ""


def by_match(pieces: Sequence[str], candidate: Candidate) -> list[int]:
    """Return positions from best to worst: those with cues, then by nearness to the best one."""
    cues = [cue.casefold() for cue in candidate.cues]
    folded = [piece.casefold() for piece in pieces]
    # An inflected cue still starts like the word in the text. One that is everywhere tells little.
    holders = [
        {at for at, piece in enumerate(folded) if cue[: max(4, len(cue) - 3)] in piece} for cue in cues
    ]
    passage = candidate.hits["semantic"].passage if "semantic" in candidate.hits else ""
    merits = [
        sum(1 / len(held) for held in holders if at in held) + 0.5 * (piece.strip() in passage)
        for at, piece in enumerate(pieces)
    ]
    best = merits.index(max(merits)) if merits else 0
    return sorted(range(len(pieces)), key=lambda at: (-merits[at], abs(at - best - 0.1)))


def _with_gaps(pieces: Sequence[str], kept: Sequence[int]) -> str:
    text = "".join((GAP + " " if at and at - 1 not in kept else "") + pieces[at] for at in kept)
    return (text if kept[-1] == len(pieces) - 1 else text + GAP).strip()
