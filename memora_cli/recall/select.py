"""Deciding what shows: the threshold, the cap and the budget."""

from collections.abc import Sequence
from dataclasses import replace

from memora_cli.recall import block
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Routing
from memora_cli.settings.schema import Settings

_SHARES = (1.0, 0.85, 0.7, 0.55, 0.4)
"""Before a memory is withheld for the budget, all of them are shortened this far."""


def select(
    candidates: Sequence[Candidate], routing: Routing, settings: Settings, request: Request, query_id: str
) -> tuple[list[Candidate], str]:
    """Every candidate with its rank and verdict, and the block."""
    style = settings.recall.display.style
    top_k = request.top_k
    if top_k is None:
        top_k = settings.recall_engine.top_k and max(settings.recall_engine.top_k, routing.max_items)
    judged: list[Candidate] = []
    chosen: list[Candidate] = []
    texts: list[str] = []
    text = ""
    for rank, candidate in enumerate(candidates, 1):
        objection = _objection(candidate, rank, top_k, settings, request)
        if not objection and len(chosen) >= routing.max_items:
            objection = "cap", f"at most {routing.max_items} may show"
        if not objection:
            if fitted := fit([*chosen, candidate], routing, query_id, style):
                chosen.append(candidate)
                texts, text = fitted
            else:
                objection = "budget", f"no room in {routing.budget_chars} characters"
        reason, detail = objection or (None, None)
        judged.append(replace(candidate, rank=rank, reason=reason, detail=detail))
    shown = dict(zip((one.id for one in chosen), texts, strict=True))
    return [
        replace(one, status="shown", text=shown[one.id], given=(one.id,)) if one.id in shown else one
        for one in judged
    ], text


def fit(
    chosen: Sequence[Candidate], routing: Routing, query_id: str, style: str
) -> tuple[list[str], str] | None:
    """The fullest texts whose block keeps to the budget, and that block."""
    for share in _SHARES:
        texts = [block.text_of(one, routing, share) for one in chosen]
        entries = map(block.pointer, chosen) if style == "pointers" else map(block.entry, chosen, texts)
        if len(text := block.wrap(query_id, list(entries), style)) <= routing.budget_chars:
            return texts, text
    return None


def _objection(
    candidate: Candidate, rank: int, top_k: int, settings: Settings, request: Request
) -> tuple[str, str] | None:
    threshold, floor = settings.recall.display.min_display_score, settings.recall.similarity
    if candidate.score < threshold:
        return (
            "threshold",
            f"{max(0.01, threshold - candidate.score):.2f} below the threshold of {threshold:.2f}",
        )
    if floor.enabled and candidate.cosine is not None and candidate.cosine < floor.threshold:
        return "similarity", f"its cosine of {candidate.cosine:.2f} is below {floor.threshold:.2f}"
    if rank > top_k:
        return "top_k", f"not among the top {top_k}" if top_k else "recall_engine.top_k is 0"
    if candidate.id in request.known:
        return "known", "the session already has it"
    return None
