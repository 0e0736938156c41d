"""One ranking out of what the stages found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.query import Query
from memora_cli.recall.request import RecallState
from memora_cli.recall.result import Candidate, Hit, Hits
from memora_cli.recall.scoring import model, rules
from memora_cli.recall.scoring.comparing import Comparer, MemoryComparison
from memora_cli.recall.scoring.features import OF_MEMORY, OF_PASSAGE, OF_QUERY, measure
from memora_cli.settings.schema import Settings
from memora_cli.store import graph

_LENDERS = 10
_LENDING_FLOOR = 20
"""A message lends what it has more than the match at this rank."""
_NEIGHBOURS = {2: 1.0, -1: 0.5}
"""An answer follows its question, so the two messages after a match get more than the one before."""


class _Measured(NamedTuple):
    comparison: MemoryComparison
    weights: model.WeightSet
    features: dict[str, float]
    """The memory's own, and those of its best passage."""
    passage_features: dict[str, dict[str, float]]
    gaps_to_best: dict[str, float]
    """By passage, best first: how much less evidence it has than the best."""

    @property
    def evidence(self) -> dict[str, float]:
        return model.weigh(self.features, self.weights.evidence)


def merge(state: RecallState, comparer: Comparer, found: Mapping[str, Hits]) -> list[Candidate]:
    """Score every memory that a stage found, and the messages beside the best of them, and order them."""
    measured = _measure(state, comparer, found, {key for hits in found.values() for key in hits})
    messages = sum(memory.comparison.is_message for memory in measured.values())
    if state.settings.graph_memory.enabled and messages >= _LENDING_FLOOR:
        found = {**found, "expanded": _add_neighbours(state, comparer, found, measured)}
    candidates = []
    for has_meaning in (False, True):  # both occur while some memories lack their vectors
        weights = state.weights(has_meaning=has_meaning)
        group = [measured.pop(key) for key in list(measured) if measured[key].weights is weights]
        if not group:
            continue
        totals = sorted((sum(memory.evidence.values()) for memory in group), reverse=True)
        state.features = measure(OF_QUERY, comparer.query)
        state.features["crowd"] = model.at_rank(totals, model.CROWD)
        state.bar = model.weigh(state.features, weights.bar)
        candidates += [_scored(state, comparer.query, memory, found) for memory in group]
    return in_order(candidates, found, state.settings)


def unscored(memory: Memory, hidden: frozenset[str], is_rule: bool) -> Candidate:
    """Return a candidate for a memory that no stage found."""
    return Candidate(
        memory.id,
        memory.uri,
        score=0,
        relevance=0,
        parts={},
        hits={},
        memory=memory,
        hidden=hidden,
        is_rule=is_rule,
    )


def adjusted(state: RecallState, candidate: Candidate, name: str, relevance: float) -> Candidate:
    """Return a candidate with another relevance, and the change as a part of its score by that name."""
    change = relevance - candidate.relevance
    bonuses = model.bonuses(candidate.source, state.settings.recall, state.request.now)
    return replace(
        candidate,
        score=min(1.0, relevance + sum(bonuses.values())),
        relevance=relevance,
        parts={**candidate.parts, **bonuses, name: candidate.parts.get(name, 0) + change},
    )


def in_order(
    candidates: Sequence[Candidate], found: Mapping[str, Hits], settings: Settings
) -> list[Candidate]:
    """Sort by score or, under `rrf`, by the stages' ranks. Ties go to priority, then URI."""
    fused = dict.fromkeys((candidate.id for candidate in candidates), 0.0)
    if settings.recall.fusion.strategy == "rrf":
        for hits in found.values():
            for rank, memory_id in enumerate(hits, 1):
                fused[memory_id] = fused.get(memory_id, 0) + 1 / (settings.recall.fusion.rrf_k + rank)

    def place(candidate: Candidate) -> tuple[float, float, int, str]:
        return -fused[candidate.id], -round(candidate.score, 5), candidate.source.priority, candidate.uri

    return sorted(candidates, key=place)


def _measure(
    state: RecallState, comparer: Comparer, found: Mapping[str, Hits], ids: Iterable[str]
) -> dict[str, _Measured]:
    measured = {}
    for memory_id, comparison in comparer.compare(found, ids).items():
        weights = state.weights(has_meaning=comparison.meaning.cosine is not None)
        passages = {key: measure(OF_PASSAGE, passage) for key, passage in comparison.passages.items()}
        totals = {key: sum(model.weigh(passages[key], weights.evidence).values()) for key in passages}
        for key, passage in comparison.passages.items():
            if rules.has_same_example(passage):  # the rule is for this passage, whatever the others have
                totals[key] += model.HALFWAY
        ranked = sorted(totals, key=lambda key: -totals[key])
        gaps = {key: totals[ranked[0]] - totals[key] for key in ranked}
        features = measure(OF_MEMORY, comparison) | passages[ranked[0]]
        measured[memory_id] = _Measured(comparison, weights, features, passages, gaps)
    return measured


def _scored(state: RecallState, query: Query, measured: _Measured, found: Mapping[str, Hits]) -> Candidate:
    comparison, evidence = measured.comparison, measured.evidence
    memory = comparison.memory
    applied = dict(rules.applying(query, comparison))
    relevance, parts = model.score(evidence, sum(state.bar.values()), applied.items(), state.emphasis)
    bonuses = model.bonuses(memory, state.settings.recall, state.request.now)
    return Candidate(
        memory.id,
        memory.uri,
        score=min(1.0, relevance + sum(bonuses.values())),
        relevance=relevance,
        parts=parts | bonuses,
        hits={stage: hits[memory.id] for stage, hits in found.items() if memory.id in hits},
        cosine=comparison.meaning.cosine,
        evidence=evidence,
        rules=applied,
        memory=memory,
        features=measured.features,
        passages=measured.gaps_to_best,
        passage_features=measured.passage_features,
        hidden=comparison.hidden,
        is_rule=comparison.is_rule,
    )


def _add_neighbours(
    state: RecallState, comparer: Comparer, found: Mapping[str, Hits], measured: dict[str, _Measured]
) -> Hits:
    """Let the best matches lend their lead to the messages beside them, and return those as hits."""
    compared = {key: memory.comparison for key, memory in measured.items()}
    # Not their evidence, since a feature that depended on the weights could not be fitted.
    matches = {
        key: match.meaning.best.similarity + 2 * match.overlap.words for key, match in compared.items()
    }
    ranked = sorted(matches, key=lambda key: (-matches[key], compared[key].memory.uri))
    floor = model.at_rank([matches[key] for key in ranked], _LENDING_FLOOR)
    loans = []
    for lender in ranked[:_LENDERS]:
        if not compared[lender].is_message or matches[lender] <= floor:
            continue
        for steps, share in _NEIGHBOURS.items():
            for neighbour in graph.adjacent(comparer.db, lender, state.request.filter, steps):
                loans.append((neighbour, share * (matches[lender] - floor), compared[lender].memory.uri))
    measured |= _measure(state, comparer, found, {neighbour for neighbour, _, _ in loans} - measured.keys())
    hits: Hits = {}
    for neighbour, amount, uri in sorted(loans, key=lambda loan: -loan[1]):
        if neighbour in measured and measured[neighbour].comparison.is_message:
            features = measured[neighbour].features
            features["neighbours"] = features.get("neighbours", 0) + amount
            hits.setdefault(
                neighbour, Hit(amount / matches[ranked[0]], "turn", (f"{uri} → same conversation",))
            )
    return hits
