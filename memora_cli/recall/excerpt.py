"""Shortening a memory to the sentences that matched."""

from collections.abc import Sequence

from memora_cli.recall.result import Candidate
from memora_cli.text.sentences import sentences

_GAP = "… "


def excerpt(text: str, limit: int, candidate: Candidate) -> str:
    """At most `limit` characters of whole sentences in their order, with an ellipsis at each cut."""
    text = text.strip()
    if len(text) <= limit:
        return text
    pieces = sentences(text, longest=max(1, limit - 2 * len(_GAP)))
    kept: list[int] = []
    for index in by_match(pieces, candidate)[: limit // 4 + 1]:
        if len(_joined(pieces, sorted([*kept, index]))) <= limit:
            kept = sorted([*kept, index])
    return _joined(pieces, kept) if kept else ""


def by_match(pieces: Sequence[str], candidate: Candidate) -> list[int]:
    """Positions from best to worst: those with cues, then by nearness to the best one."""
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


def _joined(pieces: Sequence[str], kept: Sequence[int]) -> str:
    text = "".join((_GAP if at and at - 1 not in kept else "") + pieces[at] for at in kept)
    return (text if kept[-1] == len(pieces) - 1 else text + _GAP).strip()
