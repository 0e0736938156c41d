"""Following the graph from the best matches to memories that the prompt doesn't name."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from memora_cli.recall.merge import adjusted, unscored
from memora_cli.recall.query import Query
from memora_cli.recall.request import RecallState
from memora_cli.recall.result import Candidate, Hit, Hits
from memora_cli.store import graph, hidden, index, memories

MOST_SHARED = 12
"""A term, topic or participant that more memories share says nothing about any two of them."""

NEIGHBOUR_WEIGHT = 0.7
_CHAIN_INTENTS = ("relationship", "temporal")
_SEED_RELEVANCE = 0.5
_FIRST_SEEDS, _LATER_SEEDS = 3, 2
_SHARED_NAME_STRENGTH = 0.7
"""Sharing a name brings a memory near the top; it takes a link, or a chain, to make it show."""


class Reached(NamedTuple):
    memory_id: str
    evidence: float
    """The first memory's relevance, times the strength of each edge since."""
    path: tuple[str, ...]
    """The first memory's URI, then each edge."""


def expand(state: RecallState, query: Query, candidates: Sequence[Candidate]) -> Hits:
    """Return what the best matches lend to their neighbours, each with the path that led there."""
    settings, engine = state.settings.graph_memory, state.settings.recall_engine
    if not settings.enabled:
        return {}
    seeds = [
        Reached(candidate.id, candidate.relevance, (candidate.uri,))
        for candidate in candidates
        if candidate.relevance >= _SEED_RELEVANCE
    ][:_FIRST_SEEDS]
    plain_kinds = ("link", "backlink", "term", "participant")
    hop_weights = [NEIGHBOUR_WEIGHT, settings.second_hop_weight][: settings.expansion_hops]
    lent = list(_walk(state, seeds, "graph", hop_weights, (*plain_kinds, "topic")))
    if query.intent in _CHAIN_INTENTS:
        kinds = list(plain_kinds) if engine.chain_graph_expansion_enabled else []
        if engine.chain_topic_expansion_enabled:
            kinds.append("topic")
        decays = [engine.chain_hop_decay**hop for hop in range(1, engine.max_chain_hops + 1)]
        lent += _walk(state, seeds, "chain", decays, kinds)
    hits: Hits = {}
    for memory_id, hit in sorted(lent, key=lambda pair: -pair[1].score):
        hits.setdefault(memory_id, hit)
    return hits


def lend(state: RecallState, candidates: Sequence[Candidate], hits: Hits) -> list[Candidate]:
    """Raise each reached memory to what it was lent, adding those that no stage found."""
    known = {candidate.id: candidate for candidate in candidates}
    new = memories.by_ids(state.workspace.db, hits.keys() - known.keys())
    left_out = hidden.passage_keys(state.workspace.db, new)
    rules = index.rule_ids(state.workspace.db, new)
    known |= {
        key: unscored(memory, frozenset(left_out.get(key, ())), key in rules) for key, memory in new.items()
    }
    for memory_id in hits.keys() & known.keys():
        own, hit = known[memory_id], hits[memory_id]
        if own.rules.get("feedback_wrong") == 1:
            continue
        raised = adjusted(state, own, "graph", max(own.relevance, hit.score))
        known[memory_id] = replace(raised, hits={**own.hits, "expanded": hit})
    return list(known.values())


def _walk(
    state: RecallState,
    seeds: Sequence[Reached],
    view: str,
    hop_weights: Sequence[float],
    kinds: Sequence[str],
) -> Iterator[tuple[str, Hit]]:
    visited = {seed.memory_id for seed in seeds}
    for weight in hop_weights:
        reached = [
            Reached(
                edge.memory_id,
                seed.evidence * _strength(edge, view),
                (*seed.path, f"{edge.kind} {edge.label}"),
            )
            for seed in seeds
            for edge in graph.edges(state.workspace.db, seed.memory_id, state.request.filter, MOST_SHARED)
            if edge.kind in kinds and edge.memory_id not in visited
        ]
        reached.sort(key=lambda memory: -memory.evidence)
        for memory_id, evidence, path in reached:
            yield memory_id, Hit(evidence * weight, view, (" → ".join(path),))
            visited.add(memory_id)
        seeds = reached[:_LATER_SEEDS]


def _strength(edge: graph.Edge, view: str) -> float:
    if edge.kind in ("link", "backlink"):
        return 1.0
    return (1.0 if view == "chain" else _SHARED_NAME_STRENGTH) / math.log2(edge.shared_by)
