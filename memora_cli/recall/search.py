"""Searching without recall's threshold, cap or budget: by a query, or for memories like another."""

from typing import Any, NamedTuple

from memora_cli.errors import InputError, ModelLate, StoreError
from memora_cli.memory import Memory, Scope, Status, utc_now
from memora_cli.recall.calibration import similarity
from memora_cli.recall.pipeline import checked, rank
from memora_cli.recall.request import Clock, RecallState, Request
from memora_cli.recall.result import Candidate
from memora_cli.store import memories, vectors
from memora_cli.store.filters import Filter
from memora_cli.workspace import Workspace

_LEAST_RELEVANCE = 0.3
"""For a memory that shares no word with the query. Someone who searches wants the doubtful ones too."""
_TIMEOUT_MS = 60_000


class Match(NamedTuple):
    """A memory that a search found."""

    memory: Memory
    score: float
    """On recall's scale."""

    def to_json(self) -> dict[str, Any]:
        return self.memory.to_json() | {"score": round(self.score, 4)}


class Similar(NamedTuple):
    memory: Memory
    similarity: float


def search(workspace: Workspace, query: str, within: Filter, limit: int) -> list[Match]:
    """Return the matches in recall's order. A limit of 0 means all that match."""
    if not query.strip():
        raise InputError("a search needs some words. `memora list` takes none.")
    top_k = limit or memories.count(workspace.db, within)
    state = RecallState(
        workspace, Request(checked(query), Scope(), utc_now().astimezone(), top_k=top_k, within=within)
    )
    state.clock = Clock(_TIMEOUT_MS)
    try:
        _, candidates = rank(state)
    except (TimeoutError, ModelLate):
        raise StoreError("the search took over a minute. Narrow it with a filter or --limit.") from None
    for notice in state.notices:
        workspace.notify(notice)
    return [Match(found.source, found.score) for found in candidates if _matches(found)][:top_k]


def _matches(candidate: Candidate) -> bool:
    return bool(candidate.cues) or candidate.relevance >= _LEAST_RELEVANCE


def similar_to_vector(workspace: Workspace, vector: bytes, filter: Filter, limit: int = 5) -> list[Similar]:
    """Return the memories most like an embedded text, best first."""
    cosines = dict(vectors.nearest(workspace.db, [vector], filter, limit))
    found = memories.by_ids(workspace.db, list(cosines))
    return [Similar(found[key], similarity(workspace, cosines[key])) for key in cosines if key in found]


def similar(workspace: Workspace, memory: Memory, limit: int = 5) -> list[Similar]:
    """Return the active memories in a stored one's scope that are most like it, once it has a vector."""
    vector = vectors.gists(workspace.db, [memory.id]).get(memory.id)
    if vector is None:
        return []
    filter = Filter(
        asker=memory.scope, statuses=(Status.ACTIVE,), collections=(memory.collection,), tree=workspace.tree()
    )
    nearest = similar_to_vector(workspace, vector, filter, limit + 1)
    return [other for other in nearest if other.memory.id != memory.id][:limit]
