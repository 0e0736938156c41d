"""Merging the stages' findings into one ranking."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memora_cli.recall import scale
from memora_cli.recall.bonuses import bonuses, final
from memora_cli.recall.query import Query
from memora_cli.recall.result import Candidate, Hit, Hits
from memora_cli.recall.scale import CROWD, WITH_MEANING, WORDS_ALONE, Scale
from memora_cli.recall.signals import Measured, measure, of_prompt
from memora_cli.recall.state import RecallState
from memora_cli.settings.schema import Settings
from memora_cli.store import graph

_LENDERS, _LENDING_FLOOR = 10, 20
_TURNS = {2: 1.0, -1: 0.5}
"""An answer follows its question, so the two turns after a match get more than the one before."""


class _Weigher(NamedTuple):
    emphasis: Mapping[str, float]

    def scale_of(self, one: Measured) -> Scale:
        return WITH_MEANING if one.cosine is not None and self.emphasis["semantic"] else WORDS_ALONE

    def evidence(self, one: Measured) -> dict[str, float]:
        return self.scale_of(one).weigh(one.signals, self.emphasis)


def merge(state: RecallState, query: Query, found: Mapping[str, Hits]) -> list[Candidate]:
    """Score every memory that a stage found, and the turns beside the best of them, and order them."""
    weigher = _Weigher(scale.emphasis(state.settings))
    measured = measure(state.workspace.db, query, found, {key for hits in found.values() for key in hits})
    if state.settings.graph_memory.enabled and sum(map(_is_turn, measured.values())) >= _LENDING_FLOOR:
        found = {**found, "expanded": _add_neighbours(state, query, found, measured, weigher)}
    candidates = []
    for used in (WORDS_ALONE, WITH_MEANING):  # both, while some memories still lack their vectors
        evidence = {
            key: weigher.evidence(one) for key, one in measured.items() if weigher.scale_of(one) is used
        }
        if ranked := sorted(evidence, key=lambda key: -sum(evidence[key].values())):
            prompt = of_prompt(query, [measured[key] for key in ranked[:CROWD]])
            state.bar = used.bar_for(prompt, [sum(evidence[key].values()) for key in ranked])
        candidates += [_scored(state, measured[key], evidence[key], found) for key in ranked]
    return in_order(candidates, found, state.settings)


def in_order(
    candidates: Sequence[Candidate], found: Mapping[str, Hits], settings: Settings
) -> list[Candidate]:
    """By score or, under `rrf`, by the stages' ranks. Ties go to priority, then URI."""
    fused = dict.fromkeys((candidate.id for candidate in candidates), 0.0)
    if settings.recall.fusion.strategy == "rrf":
        for hits in found.values():
            for rank, memory_id in enumerate(hits, 1):
                fused[memory_id] = fused.get(memory_id, 0) + 1 / (settings.recall.fusion.rrf_k + rank)
    return sorted(candidates, key=lambda one: (-fused[one.id], -one.score, one.source.priority, one.uri))


def _scored(
    state: RecallState, one: Measured, evidence: dict[str, float], found: Mapping[str, Hits]
) -> Candidate:
    memory = one.memory
    relevance = scale.relevance(sum(evidence.values()) - sum(state.bar.values()))
    parts = scale.shares(relevance, evidence) | bonuses(memory, state.settings.recall, state.request.now)
    hits = {stage: found[stage][memory.id] for stage in found if memory.id in found[stage]}
    score = final(relevance, parts)
    return Candidate(
        memory.id, memory.uri, score, relevance, parts, hits, one.cosine, evidence, memory=memory
    )


def _is_turn(one: Measured) -> bool:
    """Something said, stored as it was. A memory that was written up stands on its own."""
    return bool(one.memory.conversation) and not (one.memory.title or one.memory.trigger)


def _add_neighbours(
    state: RecallState,
    query: Query,
    found: Mapping[str, Hits],
    measured: dict[str, Measured],
    weigher: _Weigher,
) -> Hits:
    """Let the best matches lend some of their lead to the turns beside them in their conversation."""
    db = state.workspace.db
    totals = {key: sum(weigher.evidence(one).values()) for key, one in measured.items()}
    ranked = sorted(totals, key=lambda key: (-totals[key], measured[key].memory.uri))
    floor = weigher.scale_of(measured[ranked[0]]).at_rank([totals[key] for key in ranked], _LENDING_FLOOR)
    loans = [
        (other, share * (totals[key] - floor), measured[key].memory.uri)
        for key in ranked[:_LENDERS]
        if _is_turn(measured[key]) and totals[key] > floor
        for steps, share in _TURNS.items()
        for other in graph.adjacent(db, key, state.request.filter, steps)
    ]
    measured |= measure(db, query, found, {other for other, _, _ in loans} - measured.keys())
    hits: Hits = {}
    for other, amount, lender in sorted(loans, key=lambda loan: -loan[1]):
        if other in measured and _is_turn(measured[other]):
            signals = measured[other].signals
            signals["neighbours"] = signals.get("neighbours", 0) + amount
            hits.setdefault(
                other, Hit(amount / totals[ranked[0]], "turn", (f"{lender} → same conversation",))
            )
    return hits
