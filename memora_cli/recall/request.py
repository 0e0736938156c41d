"""What a caller asks of recall."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memora_cli.memory import Collection, MemoryType, Scope, Status
from memora_cli.recall.action import Action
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
    """What the caller already has, and needn't be shown again: ids of memories, and keys of passages."""
    asked: bool = False
    """The model called the memory tool itself, so tool_first has nobody to leave it to."""
    within: Filter | None = None
    """Replaces the filter that scope, types and the clock would make."""
    action: Action | None = None
    """The tool call to recall for. The prompt may then be empty."""
    last_reply: str = ""
    """What the agent said before the prompt, which tells what a bare "go ahead" starts."""
    folder: Path | None = None
    """Where the action's files are relative to, if not the workspace's folder."""
    deadline: float | None = None
    """On the monotonic clock, if sooner than `recall.safety.timeout_ms` from now."""
    tree: str | None = None
    """The top of the caller's working tree, whose own rule files count. The pipeline fills it in."""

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
            tree=self.tree,
        )
