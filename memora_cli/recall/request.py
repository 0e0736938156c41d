"""What a caller asks of recall."""

from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import Collection, MemoryType, Scope, Status
from memora_cli.store.filters import Filter


class Request(NamedTuple):
    prompt: str
    scope: Scope
    now: datetime
    """The clock for expiry, recency and words like "last week"."""
    session: str | None = None
    conversation: str | None = None
    """Only memories that came from this conversation."""
    types: tuple[MemoryType, ...] = ()
    collections: tuple[Collection, ...] = (Collection.MEMORIES,)
    tools: bool = False
    """Whether the caller's model can call the memory tool."""
    headroom: int | None = None
    """Characters that the caller's context still has room for."""
    top_k: int | None = None
    known: frozenset[str] = frozenset()
    """Ids of memories that the caller already has, and that needn't show again."""
    asked: bool = False
    """The model called the memory tool itself, so tool_first has nobody to leave it to."""
    within: Filter | None = None
    """Replaces the filter that scope, types and the clock would make."""

    @property
    def filter(self) -> Filter:
        """The memories that may be recalled."""
        return self.within or Filter(
            asker=self.scope,
            statuses=(Status.ACTIVE,),
            types=self.types,
            collections=self.collections,
            conversation=self.conversation,
            valid_at=self.now,
        )
