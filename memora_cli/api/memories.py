"""Adding, reading and changing memories."""

import builtins
from typing import Any

from memora_cli.ingest import writer
from memora_cli.memory import Memory
from memora_cli.store import log, memories
from memora_cli.store.filters import Filter
from memora_cli.workspace import Workspace


class Memories:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def add(self, content: str, *, keep_secrets: bool = False, **fields: Any) -> Memory:
        """Store a memory. The same text twice in a scope, with no URI given, is one memory."""
        db = self._workspace.db
        record = {"content": content, **fields}
        [change] = writer.write(
            self._workspace,
            [record],
            lambda cleaned: [writer.plan_add(db, cleaned)],
            keep_secrets=keep_secrets,
        )
        return change.after

    def get(
        self,
        name: str,
        *,
        query_id: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> Memory:
        """The memory that an id or URI means. The id of a recall that showed it records a use."""
        db = self._workspace.db
        memory = memories.resolve(db, name, self._workspace.scope(agent, user, project))
        if query_id:
            log.mark_used(db, log.find(db, query_id).query_id, [memory.id])
        return memory

    def list(self, *, limit: int = 0) -> builtins.list[Memory]:
        return list(memories.matching(self._workspace.db, Filter(), limit=limit))
