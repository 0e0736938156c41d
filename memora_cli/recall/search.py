"""Searching by hand: recall's ranking over any filter, without its threshold, cap or budget."""

from typing import Any, NamedTuple

from memora_cli.errors import InputError, ModelLate, StoreError
from memora_cli.memory import Memory, Scope, utc_now
from memora_cli.recall.pipeline import checked, rank
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate
from memora_cli.recall.state import Clock, RecallState
from memora_cli.store import memories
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


def search(workspace: Workspace, query: str, within: Filter, limit: int) -> list[Match]:
    """Best first. A limit of 0 means all that match."""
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
    return [Match(one.source, one.score) for one in candidates if _matches(one)][:top_k]


def _matches(candidate: Candidate) -> bool:
    return bool(candidate.cues) or candidate.relevance >= _LEAST_RELEVANCE
