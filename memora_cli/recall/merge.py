"""One ranking out of what the stages found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.request import RecallState
from memora_cli.recall.result import Candidate, Hit, Hits
from memora_cli.recall.scoring import model
from memora_cli.recall.scoring.comparing import Comparer, MemoryComparison
from memora_cli.recall.scoring.features import CROWD, OF_MEMORY, OF_PASSAGE, OF_QUERY, Ranking, measure
from memora_cli.settings.schema import Settings
from memora_cli.store import graph

_LENDERS, _LENDING_FLOOR = 10, 20
_NEIGHBOURS = {2: 1.0, -1: 0.5}
"""An answer follows its question, so the two messages after a match get more than the one before."""


class _Measured(NamedTuple):
    comparison: MemoryComparison
    weights: model.WeightSet
    features: dict[str, float]
    """The memory's own, and those of its best passage."""
    passages: dict[str, dict[str, float]]
    behind: dict[str, float]

    @property
    def total(self) -> float:
        return sum(model.weigh(self.features, self.weights).values())


def merge(state: RecallState, comparer: Comparer, found: Mapping[str, Hits]) -> list[Candidate]:
    """Score every memory that a stage found, and the messages beside the best of them, and order them."""
    measured = _measure(state, comparer, found, {key for hits in found.values() for key in hits})
    messages = sum(one.comparison.is_message for one in measured.values())
    if state.settings.graph_memory.enabled and messages >= _LENDING_FLOOR:
        found = {**found, "expanded": _add_neighbours(state, comparer, found, measured)}
    candidates = []
    for weights in (state.weights(False), state.weights(True)):  # both, while some memories lack vectors
        totals = {key: one.total for key, one in measured.items() if one.weights is weights}
        if not (ranked := sorted(totals, key=lambda key: -totals[key])):
            continue
        ranking = Ranking(comparer.query, [measured[key].features for key in ranked[:CROWD]])
        state.features = measure(OF_QUERY, ranking) | model.standing([totals[key] for key in ranked])
        state.bar = model.nonzero(model.bar(state.features, weights))
        for one in map(measured.pop, ranked):
            memory = one.comparison.memory
            candidate = replace(
                unscored(memory, one.comparison.hidden, one.comparison.is_rule),
                hits={stage: found[stage][memory.id] for stage in found if memory.id in found[stage]},
                cosine=one.comparison.meaning.cosine,
                features=one.features,
                passages=one.behind,
                passage_features=one.passages,
            )
            candidates.append(_with_score(state, candidate, weights, sum(state.bar.values())))
    return in_order(candidates, found, state.settings)


def unscored(memory: Memory, hidden: frozenset[str], is_rule: bool) -> Candidate:
    return Candidate(memory.id, memory.uri, 0, 0, {}, {}, memory=memory, hidden=hidden, is_rule=is_rule)


def adjusted(state: RecallState, candidate: Candidate, name: str, relevance: float) -> Candidate:
    """Give a candidate as much of an adjustment as takes it to a relevance."""
    if candidate.parts and math.isclose(relevance, candidate.relevance):
        return replace(candidate, parts={name: 0.0, **candidate.parts})
    weights = state.weights(candidate.cosine is not None)
    bar = sum(state.bar.values())
    if candidate.parts:  # its own bar is another, while some memories lack their vectors
        bar = sum(candidate.evidence.values()) - model.surplus(candidate.relevance)
    now = model.score(candidate.features, weights, bar).relevance
    amount = candidate.features.get(name, 0) + model.surplus(relevance) - model.surplus(now)
    return _with_score(state, replace(candidate, features={**candidate.features, name: amount}), weights, bar)


def in_order(
    candidates: Sequence[Candidate], found: Mapping[str, Hits], settings: Settings
) -> list[Candidate]:
    """Sort by score or, under `rrf`, by the stages' ranks. Ties go to priority, then URI."""
    fused = dict.fromkeys((candidate.id for candidate in candidates), 0.0)
    if settings.recall.fusion.strategy == "rrf":
        for hits in found.values():
            for rank, memory_id in enumerate(hits, 1):
                fused[memory_id] = fused.get(memory_id, 0) + 1 / (settings.recall.fusion.rrf_k + rank)
    return sorted(
        candidates, key=lambda one: (-fused[one.id], -round(one.score, 5), one.source.priority, one.uri)
    )


def _measure(
    state: RecallState, comparer: Comparer, found: Mapping[str, Hits], ids: set[str]
) -> dict[str, _Measured]:
    measured = {}
    for key, comparison in comparer.compare(found, ids).items():
        weights = state.weights(comparison.meaning.cosine is not None)
        own = measure(OF_MEMORY, comparison)
        passages = {name: measure(OF_PASSAGE, one) for name, one in comparison.passages.items()}
        behind = model.behind(own, passages, weights)
        measured[key] = _Measured(comparison, weights, own | passages[next(iter(behind))], passages, behind)
    return measured


def _with_score(state: RecallState, candidate: Candidate, weights: model.WeightSet, bar: float) -> Candidate:
    scored = model.score(candidate.features, weights, bar)
    bonuses = model.bonuses(candidate.source, state.settings.recall, state.request.now)
    return replace(
        candidate,
        score=min(1.0, scored.relevance + sum(bonuses.values())),
        relevance=scored.relevance,
        parts=scored.parts | bonuses,
        evidence=scored.evidence,
    )


def _add_neighbours(
    state: RecallState, comparer: Comparer, found: Mapping[str, Hits], measured: dict[str, _Measured]
) -> Hits:
    """Let the best matches lend some of their lead to the messages beside them in their conversation."""
    totals = {key: one.total for key, one in measured.items()}
    ranked = sorted(totals, key=lambda key: (-totals[key], measured[key].comparison.memory.uri))
    floor = model.at_rank([totals[key] for key in ranked], _LENDING_FLOOR)
    loans = [
        (other, share * (totals[key] - floor), measured[key].comparison.memory.uri)
        for key in ranked[:_LENDERS]
        if measured[key].comparison.is_message and totals[key] > floor
        for steps, share in _NEIGHBOURS.items()
        for other in graph.adjacent(comparer.db, key, state.request.filter, steps)
    ]
    measured |= _measure(state, comparer, found, {other for other, _, _ in loans} - measured.keys())
    hits: Hits = {}
    for other, amount, lender in sorted(loans, key=lambda loan: -loan[1]):
        if other in measured and measured[other].comparison.is_message:
            features = measured[other].features
            features["neighbours"] = features.get("neighbours", 0) + amount
            hits.setdefault(
                other,
                Hit(amount / max(totals[ranked[0]], amount), "turn", (f"{lender} → same conversation",)),
            )
    return hits
