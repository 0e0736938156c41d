"""Carrying out what was decided about finds, in one transaction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from memora_cli.errors import Conflict
from memora_cli.ingest import writer
from memora_cli.ingest.writer import Change
from memora_cli.memory import Memory, Status
from memora_cli.store import finds, graph, memories
from memora_cli.store.database import Database
from memora_cli.store.finds import Action, Find
from memora_cli.workspace import Workspace

_GATHERED = ("terms", "topics", "participants")


def keep(workspace: Workspace, found: Sequence[Find], action: str, claim: Callable[[], None]) -> list[Find]:
    """Store the finds without a doubt and hold the others. Each is returned with its memory as stored.

    `claim` runs inside the transaction, and raises if another process has done this work meanwhile.
    `action` is what history calls the writes.
    """
    db = workspace.db
    sure = {find.memory.id: find for find in found if not find.doubt and find.action is not Action.NOTHING}

    def plan(fields: writer.Fields) -> list[Change]:
        return _changes(db, sure[fields["id"]], action)

    def also(changes: Sequence[Change]) -> None:
        claim()
        for find in found:
            if find.doubt:
                finds.hold(db, find)
                continue
            finds.ground(db, _stored_id(find), find.memory.conversation, find.messages)
            if find.target and find.action is Action.SUPERSEDE:
                graph.link(db, find.memory.id, find.target.id, "supersedes")

    changes = writer.write(workspace, [{"id": name} for name in sure], plan, also=also)
    stored = {change.after.id: change.after for change in changes}
    return [
        find._replace(memory=stored[_stored_id(find)]) if find.memory.id in sure else find for find in found
    ]


def _stored_id(find: Find) -> str:
    stays = find.action in (Action.UPDATE, Action.NOTHING)
    return find.target.id if find.target and stays else find.memory.id


def _changes(db: Database, find: Find, action: str) -> list[Change]:
    if (target := find.target) is None:
        return [Change(None, find.memory, action)]
    if memories.by_id(db, target.id) != target:
        raise Conflict(f"{target.uri} was changed meanwhile. Nothing was written; try again.")
    if find.action is Action.UPDATE:
        return [Change(target, _updated(target, find.memory), action)]
    retired = replace(target, status=Status.ARCHIVED) if target.status is Status.ACTIVE else target
    return [Change(None, find.memory, action), Change(target, retired, "superseded")]


def _updated(old: Memory, new: Memory) -> Memory:
    """The new text under the old name. Facts go with the text, while labels add up."""
    labels: dict[str, Any] = {
        name: tuple(dict.fromkeys(getattr(old, name) + getattr(new, name))) for name in _GATHERED
    }
    return replace(
        old,
        content=new.content,
        facts=new.facts,
        title=old.title or new.title,
        trigger=old.trigger or new.trigger,
        **labels,
    )
