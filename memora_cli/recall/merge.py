"""Merging the stages' findings into one ranking."""

import math
from collections.abc import Mapping, Sequence

from memora_cli.recall.bonuses import bonuses, final
from memora_cli.recall.query import Query
from memora_cli.recall.result import Candidate, Hits
from memora_cli.recall.turn import Turn
from memora_cli.settings.schema import Settings
from memora_cli.store import memories, nearest

MAX_RELEVANCE = 0.91
"""Leaves room for the bonuses, so that strong matches don't all tie at 1."""


def stage_weights(settings: Settings) -> dict[str, float]:
    weights = settings.recall.weights
    return {
        "exact": weights.w_exact,
        "glossary": weights.w_glossary_semantic,
        "semantic": weights.w_dense,
        "lexical": weights.w_lexical,
    }


def merge(turn: Turn, query: Query, found: Mapping[str, Hits]) -> list[Candidate]:
    """Score every memory that a stage found, and order them."""
    db, weights = turn.workspace.db, stage_weights(turn.settings)
    stored = memories.by_ids(db, {memory_id for hits in found.values() for memory_id in hits})
    cosines: dict[str, float] = {}
    for near in (one for vector in query.vectors for one in nearest.cosines(db, vector, stored)):
        if near.kind != "term":
            cosines[near.memory_id] = max(near.cosine, cosines.get(near.memory_id, -1))
    candidates = []
    for memory in stored.values():
        hits = {stage: found[stage][memory.id] for stage in found if memory.id in found[stage]}
        pre = {stage: hit.score for stage, hit in hits.items()}
        cosine = cosines.get(memory.id)
        parts = {
            "exact": weights["exact"] * 7 * pre.get("exact", 0) ** 4,
            "glossary": weights["glossary"] * 40 * max(0, pre.get("glossary", 0) - 0.85),
            "semantic": weights["semantic"] * 100 * (cosine - 0.78) if cosine else 0.0,
            "lexical": weights["lexical"] * (15 if cosine else 30) * pre.get("lexical", 0),
        }
        odds = sum(parts.values()) - 1.6 - (0 if query.words else 6)
        relevance = MAX_RELEVANCE / (1 + math.exp(-odds))
        parts |= bonuses(memory, turn.settings.recall, turn.request.now)
        score = final(relevance, parts)
        candidates.append(
            Candidate(memory.id, memory.uri, score, relevance, parts, hits, cosine, memory=memory)
        )
    return in_order(candidates, found, turn.settings)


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
