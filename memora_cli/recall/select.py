"""Deciding what shows: the threshold, what the session has, the cap and the budget."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from memora_cli.recall.excerpt import ranked
from memora_cli.recall.filling import GUIDED, BlockEntry, Filling, name_of
from memora_cli.recall.request import Request, name_of_action
from memora_cli.recall.result import Candidate, Recall, Routing
from memora_cli.recall.scoring import model
from memora_cli.settings.schema import Settings
from memora_cli.text.passages import Passage

_ACTION_SHARE = 0.58
"""Of the budget, for part of one memory. An action says less of what is wanted than a prompt does."""
_SHARED_OUT = {"passage_words": ("words", "coverage"), "detail": ("meaning", "subject")}
"""A passage earns its memory's evidence for these features in proportion to its own value of the key."""
_LEAST_SHARE = 1 / 3
"""A passage may have this much merely by the heading that it shares with the best."""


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
    filling = Filling(routing, settings, query_id, request)
    objections = [_too_weak(candidate, settings) or _loaded(candidate, settings) for candidate in candidates]
    copies = 0  # they take up no place among the top
    for at, candidate in enumerate(candidates):
        if objection := objections[at]:
            if objection.reason == "loaded":
                copies += 1
            continue
        if at - copies >= top_k:
            detail = f"not among the top {top_k}" if top_k else "recall_engine.top_k is 0"
            objections[at] = _Objection("top_k", detail)
            continue
        waiting = min(
            objections[at + 1 : top_k + copies].count(None), routing.max_items - len(filling.entries) - 1
        )
        objections[at] = objection = _place(candidate, filling, settings, request, waiting)
        if objection and objection.reason == "duplicate":
            copies += 1
    filling.finish(round(routing.budget_chars * (_ACTION_SHARE if request.action else 1)))
    entries = iter(filling.entries)
    judged = []
    for rank, (candidate, objection) in enumerate(zip(candidates, objections, strict=True), 1):
        if candidate.loaded and rank <= routing.max_items:
            best, _ = ranked(candidate)[0]
            candidate = replace(candidate, spared=best.text if best.key in candidate.loaded else "")
        if objection:
            judged.append(
                replace(candidate, rank=rank, status="withheld", text="", given=(), **objection._asdict())
            )
        else:
            entry = next(entries)
            given = tuple(name_of(candidate, passage) for passage in entry.passages)
            cleared = replace(candidate, reason=None, detail=None)  # it may have been judged before
            judged.append(replace(cleared, rank=rank, status="shown", text=entry.text, given=given))
    return judged, filling.text


def marks(recall: Recall) -> list[tuple[str, str]]:
    """Return what a session keeps of a recall beside its passages: ids, each with a name for `Request.known`.

    They keep back the guidance, the episodes given, and for the same action all that it passed over.
    """
    found = [(episode.id, episode.id) for episode in recall.episodes]
    if recall.shown:
        found.append((recall.shown[0].id, GUIDED))
    if action := recall.action:
        found += [(episode.id, name_of_action(action)) for episode in recall.episodes[:1]]
        for candidate in recall.candidates:
            found.append((candidate.id, name_of_action(action, candidate.source.content)))
    return found


def shortfall(candidate: Candidate, threshold: float) -> str:
    """Say how far a candidate is below the threshold."""
    return f"{max(0.01, threshold - candidate.score):.2f} below the threshold of {threshold:.2f}"


def _too_weak(candidate: Candidate, settings: Settings) -> _Objection | None:
    threshold, floor = settings.recall.display.min_display_score, settings.recall.similarity
    if candidate.score < threshold:
        return _Objection("threshold", shortfall(candidate, threshold))
    if floor.enabled and candidate.cosine is not None and candidate.cosine < floor.threshold:
        return _Objection(
            "similarity", f"its cosine of {candidate.cosine:.2f} is below {floor.threshold:.2f}"
        )
    return None


def _loaded(candidate: Candidate, settings: Settings) -> _Objection | None:
    """Object if the best passage is loaded, and no other would show by itself."""
    passages = ranked(candidate) if candidate.loaded else []
    if not passages or not (path := candidate.loaded.get(passages[0][0].key)):
        return None
    others = [(passage, gap) for passage, gap in passages if passage.key not in candidate.loaded]
    if others and _clears(candidate, *others[0], settings):
        return None
    return _Objection("loaded", f"loaded already, from {PurePath(path).name}")


def _place(
    candidate: Candidate, filling: Filling, settings: Settings, request: Request, others: int
) -> _Objection | None:
    """Put a candidate into the block, by the best passage that is new and would show by itself."""
    passages = ranked(candidate)
    if not passages:
        return _Objection("suppressed", "every passage of it is suppressed or archived")
    names = [name_of(candidate, passage) for passage, _ in passages]
    new = [
        (passage, gap_to_best)
        for (passage, gap_to_best), name in zip(passages, names, strict=True)
        if name not in request.known and name not in filling.given and passage.key not in candidate.loaded
    ]
    if candidate.id in request.known or request.known.issuperset(names):
        return _Objection("known", "the session already has it")
    if request.action and name_of_action(request.action, candidate.source.content) in request.known:
        return _Objection("known", "the session has had the best for this action")
    if request.action and not request.known.isdisjoint(names):
        # Actions on one subject come in dozens, and would bring all the rest of a long memory in turn.
        new = passages[:1] if passages[0] in new else []
    if not new or (new[0] != passages[0] and not _clears(candidate, *new[0], settings)):
        if other := filling.given.get(names[0]):
            return _Objection("duplicate", f"{other} says the same")
        return _Objection("known", "the session already has the part that matches")
    if len(filling.entries) >= filling.routing.max_items:
        return _Objection("cap", f"at most {filling.routing.max_items} may show")
    if not filling.open(BlockEntry(candidate, new), others):
        return _Objection("budget", f"no room in {filling.routing.budget_chars} characters")
    return None


def _clears(candidate: Candidate, passage: Passage, gap_to_best: float, settings: Settings) -> bool:
    """Tell whether a candidate would pass the threshold if it had only a lesser passage."""
    lost = gap_to_best
    for feature, names in _SHARED_OUT.items():
        own = candidate.passage_features.get(passage.key, {}).get(feature, 0)
        best = candidate.features.get(feature, 0)
        if best > max(own, 0):
            share = own / best if own / best >= _LEAST_SHARE else 0
            lost += (1 - share) * sum(max(0, candidate.evidence.get(name, 0)) for name in names)
    relevance = model.relevance(model.surplus(candidate.relevance) - lost)
    return candidate.score - candidate.relevance + relevance >= settings.recall.display.min_display_score
