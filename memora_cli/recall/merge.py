"""One ranking out of what the stages found."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from memora_cli.memory import Memory
from memora_cli.recall.result import Candidate, Hit, Hits
from memora_cli.recall.scoring import model
from memora_cli.recall.scoring.comparing import Comparer, Comparison
from memora_cli.recall.scoring.features import OF_MEMORY, OF_QUERY, Ranking, measure
from memora_cli.recall.state import RecallState
from memora_cli.settings.schema import Settings
from memora_cli.store import graph

_LENDERS, _LENDING_FLOOR = 10, 20
_NEIGHBOURS = {2: 1.0, -1: 0.5}
"""An answer follows its question, so the two messages after a match get more than the one before."""


def merge(state: RecallState, comparer: Comparer, found: Mapping[str, Hits]) -> list[Candidate]:
    """Score every memory that a stage found, and the messages beside the best of them, and order them."""
    matches = comparer.compare(found, {key for hits in found.values() for key in hits})
    features = {key: measure(OF_MEMORY, match) for key, match in matches.items()}
    messages = sum(_is_message(match.memory) for match in matches.values())
    if state.settings.graph_memory.enabled and messages >= _LENDING_FLOOR:
        found = {**found, "expanded": _add_neighbours(state, comparer, found, matches, features)}
    candidates = []
    for has_meaning in (False, True):  # both, while some memories still lack their vectors
        weights = state.weights(has_meaning)
        own = [key for key, match in matches.items() if _has_meaning(state, match) == has_meaning]
        if not own:
            continue
        totals = {key: _total(features[key], weights) for key in own}
        ranked = sorted(totals, key=lambda key: -totals[key])
        field = Ranking(comparer.query, [features[key] for key in ranked[: model.CROWD]])
        state.features = measure(OF_QUERY, field) | model.standing([totals[key] for key in ranked], weights)
        state.bar = model.weigh(state.features, weights.bar)
        for key in ranked:
            hits = {stage: found[stage][key] for stage in found if key in found[stage]}
            scored = model.score(features[key], weights, sum(state.bar.values()))
            candidate = unscored(matches[key].memory, hits, features[key], matches[key].meaning.cosine)
            candidates.append(_with_score(state, candidate, scored))
    return in_order(candidates, found, state.settings)


def unscored(
    memory: Memory, hits: Mapping[str, Hit], features: Mapping[str, float], cosine: float | None = None
) -> Candidate:
    return Candidate(memory.id, memory.uri, 0, 0, {}, hits, cosine, features=features, memory=memory)


def adjusted(state: RecallState, candidate: Candidate, name: str, relevance: float) -> Candidate:
    """Give a candidate as much of an adjustment as takes it to a relevance."""
    weights = state.weights(candidate.cosine is not None)
    bar = sum(state.bar.values())
    if candidate.parts:  # its own bar is another, while some memories lack their vectors
        bar = sum(candidate.evidence.values()) - model.surplus(candidate.relevance)
    now = model.score(candidate.features, weights, bar).relevance
    amount = candidate.features.get(name, 0) + model.surplus(relevance) - model.surplus(now)
    candidate = replace(candidate, features={**candidate.features, name: amount})
    return _with_score(state, candidate, model.score(candidate.features, weights, bar))


def in_order(
    candidates: Sequence[Candidate], found: Mapping[str, Hits], settings: Settings
) -> list[Candidate]:
    """Sort by score or, under `rrf`, by the stages' ranks. Ties go to priority, then URI."""
    fused = dict.fromkeys((candidate.id for candidate in candidates), 0.0)
    if settings.recall.fusion.strategy == "rrf":
        for hits in found.values():
            for rank, memory_id in enumerate(hits, 1):
                fused[memory_id] = fused.get(memory_id, 0) + 1 / (settings.recall.fusion.rrf_k + rank)
    return sorted(candidates, key=lambda one: (-fused[one.id], -one.score, one.source.priority, one.uri))


def _with_score(state: RecallState, candidate: Candidate, scored: model.Score) -> Candidate:
    bonuses = model.bonuses(candidate.source, state.settings.recall, state.request.now)
    return replace(
        candidate,
        score=min(1.0, scored.relevance + sum(bonuses.values())),
        relevance=scored.relevance,
        parts=scored.parts | bonuses,
        evidence=scored.evidence,
    )


def _total(features: Mapping[str, float], weights: model.Weights) -> float:
    return sum(model.weigh(features, weights.evidence).values())


def _has_meaning(state: RecallState, match: Comparison) -> bool:
    return match.meaning.cosine is not None and bool(state.settings.recall.weights.w_dense)


def _is_message(memory: Memory) -> bool:
    """Something said, stored as it was. A memory that was written up stands on its own."""
    return bool(memory.conversation) and not (memory.title or memory.trigger)


def _add_neighbours(
    state: RecallState,
    comparer: Comparer,
    found: Mapping[str, Hits],
    matches: dict[str, Comparison],
    features: dict[str, dict[str, float]],
) -> Hits:
    """Let the best matches lend some of their lead to the messages beside them in their conversation."""
    weights = {key: state.weights(_has_meaning(state, match)) for key, match in matches.items()}
    totals = {key: _total(features[key], weights[key]) for key in matches}
    ranked = sorted(totals, key=lambda key: (-totals[key], matches[key].memory.uri))
    floor = model.at_rank([totals[key] for key in ranked], _LENDING_FLOOR, weights[ranked[0]])
    loans = [
        (other, share * (totals[key] - floor), matches[key].memory.uri)
        for key in ranked[:_LENDERS]
        if _is_message(matches[key].memory) and totals[key] > floor
        for steps, share in _NEIGHBOURS.items()
        for other in graph.adjacent(comparer.db, key, state.request.filter, steps)
    ]
    further = comparer.compare(found, {other for other, _, _ in loans} - matches.keys())
    matches |= further
    features |= {key: measure(OF_MEMORY, match) for key, match in further.items()}
    hits: Hits = {}
    for other, amount, lender in sorted(loans, key=lambda loan: -loan[1]):
        if other in matches and _is_message(matches[other].memory):
            features[other]["neighbours"] = features[other].get("neighbours", 0) + amount
            path = f"{lender} → same conversation"
            hits.setdefault(other, Hit(amount / totals[ranked[0]], "turn", (path,)))
    return hits
