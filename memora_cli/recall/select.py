"""Deciding what shows: the threshold, what the session has, the cap and the budget."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from memora_cli.recall.excerpt import ranked
from memora_cli.recall.filling import BlockEntry, Filling, name_of
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Routing
from memora_cli.recall.scoring import model
from memora_cli.settings.schema import Settings
from memora_cli.text.passages import Passage

_ACTION_SHARE = 0.58
"""Of the budget, for part of one memory. An action says less of what is wanted than a prompt does."""


class _Objection(NamedTuple):
    reason: str
    detail: str


def select(
    candidates: Sequence[Candidate], routing: Routing, settings: Settings, request: Request, query_id: str
) -> tuple[list[Candidate], str]:
    """Return every candidate with its rank and verdict, and the block."""
    top_k = request.top_k
    if top_k is None:
        top_k = settings.recall_engine.top_k and max(settings.recall_engine.top_k, routing.max_items)
    filling = Filling(routing, settings, query_id, is_familiar=bool(request.action and request.known))
    objections = [_too_weak(one, settings) for one in candidates]
    copies = 0
    for at in [at for at, objection in enumerate(objections) if not objection]:
        if at - copies >= top_k:
            detail = f"not among the top {top_k}" if top_k else "recall_engine.top_k is 0"
            objections[at] = _Objection("top_k", detail)
            continue
        others = min(objections[at + 1 : top_k].count(None), routing.max_items - len(filling.entries) - 1)
        objections[at] = objection = _place(candidates[at], filling, settings, request, others)
        copies += objection is not None and objection.reason == "duplicate"
    filling.finish(round(routing.budget_chars * (_ACTION_SHARE if request.action else 1)))
    entries = iter(filling.entries)
    judged = []
    for rank, (one, objection) in enumerate(zip(candidates, objections, strict=True), 1):
        if objection:
            judged.append(
                replace(one, rank=rank, status="withheld", text="", given=(), **objection._asdict())
            )
        else:
            entry = next(entries)
            given = tuple(name_of(one, passage) for passage in entry.passages)
            judged.append(
                replace(
                    one, rank=rank, status="shown", text=entry.text, given=given, reason=None, detail=None
                )
            )
    return judged, filling.text


def _too_weak(candidate: Candidate, settings: Settings) -> _Objection | None:
    threshold, floor = settings.recall.display.min_display_score, settings.recall.similarity
    if candidate.score < threshold:
        short = max(0.01, threshold - candidate.score)
        return _Objection("threshold", f"{short:.2f} below the threshold of {threshold:.2f}")
    if floor.enabled and candidate.cosine is not None and candidate.cosine < floor.threshold:
        return _Objection(
            "similarity", f"its cosine of {candidate.cosine:.2f} is below {floor.threshold:.2f}"
        )
    return None


def _place(
    candidate: Candidate, filling: Filling, settings: Settings, request: Request, others: int
) -> _Objection | None:
    """Put a candidate into the block, by the best passage that is new and would show by itself."""
    passages = ranked(candidate)
    if not passages:
        return _Objection("suppressed", "every passage of it is suppressed or archived")
    names = [name_of(candidate, one) for one, _ in passages]
    new = [
        one
        for one, name in zip(passages, names, strict=True)
        if name not in request.known and name not in filling.given
    ]
    if candidate.id in request.known or request.known.issuperset(names):
        return _Objection("known", "the session already has it")
    if request.action and not request.known.isdisjoint(names):
        # Actions on one subject come in dozens, and would bring all the rest of a long memory in turn.
        new = [one for one in new if one == passages[0]]
    if not new or (new[0] != passages[0] and not _clears(candidate, *new[0], settings)):
        if other := filling.given.get(names[0]):
            return _Objection("duplicate", f"{other} says the same")
        return _Objection("known", "the session already has the part that matches")
    if len(filling.entries) >= filling.routing.max_items:
        return _Objection("cap", f"at most {filling.routing.max_items} may show")
    if not filling.open(BlockEntry(candidate, new), others):
        return _Objection("budget", f"no room in {filling.routing.budget_chars} characters")
    return None


def _clears(candidate: Candidate, passage: Passage, behind: float, settings: Settings) -> bool:
    """Whether a candidate would pass the threshold on a lesser passage, with only that one's words."""
    own = candidate.passage_features.get(passage.key, {}).get("passage_words", 0)
    share = min(1, own / (candidate.features.get("passage_words") or 1))
    behind += (1 - share) * sum(candidate.evidence.get(name, 0) for name in ("words", "phrase", "coverage"))
    relevance = model.relevance(model.surplus(candidate.relevance) - behind)
    return candidate.score - candidate.relevance + relevance >= settings.recall.display.min_display_score
