"""The changes that someone makes by hand: adding, superseding, updating and rolling back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from memora_cli.errors import InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.memories import hiding, writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Memory, Status
from memora_cli.store import graph, memories, versions
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace

Lists = Mapping[str, Sequence[Any]]

_ACTIONS = {Status.ACTIVE: "activated", Status.ARCHIVED: "archived", Status.SUPPRESSED: "suppressed"}


def add(
    workspace: Workspace, record: Mapping[str, object], old: Memory | None, *, keep_secrets: bool
) -> list[Change]:
    """Store a memory. Return its change, then that of the old one which it supersedes."""
    db = workspace.db

    def plan(fields: Fields) -> list[Change]:
        change = writer.plan_add(db, fields)
        if (
            change.after.status is Status.ARCHIVED and "status" not in fields
        ):  # saying it again makes it current
            change = change._replace(after=replace(change.after, status=Status.ACTIVE))
        if old is None:
            return [change]
        if change.after.id == old.id:
            raise InputError(f"{old.uri} holds this very text, so it cannot be superseded by it.")
        current = memories.resolve(db, old.id, old.scope)
        status = Status.ARCHIVED if current.status is Status.ACTIVE else current.status
        return [change, Change(current, replace(current, status=status), "superseded")]

    def link(changes: Sequence[Change]) -> None:
        graph.link(db, changes[0].after.id, changes[1].after.id, "supersedes")

    changes = writer.write(workspace, [record], plan, keep_secrets=keep_secrets, also=link if old else None)
    if changes[0].before and changes[0].after.status is Status.SUPPRESSED:
        workspace.notify(f"It is suppressed. `{command('activate', changes[0].after.uri)}` brings it back.")
    return changes


def add_for_passage(
    workspace: Workspace, record: Mapping[str, object], old: Memory, words: str, *, keep_secrets: bool
) -> list[Change]:
    """Store a memory that supersedes one passage of another, and return its change."""
    passage = hiding.passage_with(old, words)
    changes = add(workspace, record, None, keep_secrets=keep_secrets)
    if changes[0].after.id == old.id:
        raise InputError(f"{old.uri} holds this very text, so it cannot be superseded by it.")
    hiding.set_status(workspace.db, old, passage, Status.ARCHIVED, changes[0].after.id)
    return [*changes, Change(old, old)]


def update(
    workspace: Workspace,
    memory: Memory,
    fields: Mapping[str, object],
    added: Lists,
    removed: Lists,
    *,
    keep_secrets: bool,
) -> Memory:
    """Change a memory and return it. Lists are edited as they are at the moment of writing."""
    if "id" in fields:
        raise InputError("a memory's id never changes. Its URI can.")
    added, removed = clean_fields(added), clean_fields(removed)

    def plan(cleaned: Fields) -> list[Change]:
        current = memories.resolve(workspace.db, memory.id, memory.scope)
        after = replace(current, **cleaned)
        lists: Fields = {
            name: _edited(name, getattr(after, name), added[name], removed[name]) for name in added
        }
        after = replace(after, **lists)
        return [Change(current, after, _ACTIONS[after.status] if cleaned.keys() == {"status"} else "")]

    if not keep_secrets:
        kinds: set[str] = set()
        added = writer.without_secrets(dict(added), kinds)
        writer.report_secrets(workspace, kinds)
    [(_, after, _)] = writer.write(workspace, [fields], plan, keep_secrets=keep_secrets)
    for name, items in removed.items():
        for item in items:
            if _edited(name, getattr(memory, name), (), [item]) == getattr(memory, name):
                workspace.notify(f'"{item}" was not among its {name}.')
    if after.content != memory.content and after.facts and after.facts == memory.facts:
        workspace.notify("Its key facts are as before, and recall may show them. --fact replaces them.")
    return after


def roll_back(workspace: Workspace, memory: Memory, number: int | None) -> Memory:
    history = versions.history(workspace.db, memory.id)
    if len(history) == 1 and number is None:
        raise NotFound(f"{memory.uri} has never changed, so there is no earlier version.")
    number = len(history) - 1 if number is None else number
    if not 1 <= number <= len(history):
        raise NotFound(
            f"{memory.uri} has versions 1 to {len(history)}, not {number}. `memora history` shows them."
        )
    state = history[number - 1].memory.to_json()
    fields = {name: value for name, value in state.items() if name not in versions.BOOKKEEPING}
    # What a version holds has been through redaction, or was kept on purpose.
    return writer.update(
        workspace, memory, fields, action=f"rolled back to {number}", keep_secrets=True
    ).after


def _edited(name: str, items: Sequence[Any], added: Sequence[Any], removed: Sequence[Any]) -> tuple[Any, ...]:
    """Return a list field with some items added and others removed. An example is removed by its text."""

    def key(item: object) -> str:  # case matters only where it does in matching
        return str(item) if name in ("paths", "commands") else str(item).casefold()

    unwanted = set(map(key, removed))
    kept = [item for item in items if unwanted.isdisjoint([key(item), key(getattr(item, "text", item))])]
    held = set(map(key, kept))
    return (*kept, *(item for item in added if key(item) not in held))
