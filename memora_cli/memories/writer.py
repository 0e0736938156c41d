"""The one path that every write takes: check, redact, version and index."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.errors import Conflict, InputError, StoreError
from memora_cli.fields import clean_fields
from memora_cli.memories import indexing
from memora_cli.memory import LIST_FIELDS, Collection, Example, Memory, new_id, utc_now, with_lists_of
from memora_cli.store import memories
from memora_cli.store.database import Database
from memora_cli.text.commands import command
from memora_cli.text.secrets import redact
from memora_cli.text.tokens import normalised
from memora_cli.text.uris import made_uri
from memora_cli.workspace import Workspace

Fields = dict[str, Any]
"""Some of a memory's fields, checked by `clean_fields`."""

_REDACTED = ("uri", "content", "title", "trigger", "project", *LIST_FIELDS)
_TRIES = 20


class Change(NamedTuple):
    before: Memory | None
    after: Memory
    action: str = ""
    """What history calls it, where `created` or `updated` isn't enough."""

    @property
    def outcome(self) -> str:
        if self.before is None:
            return "created"
        return "unchanged" if self.before == self.after else "updated"


Plan = Callable[[Fields], Sequence[Change]]
"""Decides from the store's present state what one record changes. It only reads, and may be called again."""


def write(
    workspace: Workspace,
    records: Sequence[Mapping[str, object]],
    plan: Plan,
    *,
    keep_secrets: bool = False,
    also: Callable[[Sequence[Change]], None] | None = None,
) -> list[Change]:
    """Store what `plan` makes of the records, and whatever `also` writes, in one transaction.

    Planning and embedding hold no lock. If another process changes the same memories
    meanwhile, the plan is made again. No two records may mean the same memory.
    """
    db = workspace.db
    cleaned = [clean_fields(record) for record in records]
    for fields in cleaned:
        if fields.get("project"):
            fields["project"] = workspace.project_named(fields["project"])
    if not keep_secrets:
        cleaned = redacted(workspace, cleaned)
    for _ in range(_TRIES):
        with db.read():
            planned = [change for fields in cleaned for change in plan(fields)]
            changes, same_texts = _completed(db, planned), _same_texts(db, planned)
        real = [change for change in changes if change.outcome != "unchanged"]
        if not real and not also:
            return changes
        prepared = indexing.prepare(workspace, [change.after for change in real if _needs_indexing(change)])
        with db.write():
            all_apply = all(_still_applies(db, change) for change in real)
            if not all_apply or same_texts != _same_texts(db, planned):
                continue
            for change in real:
                action = change.action or change.outcome
                memories.put(db, change.after, channel=workspace.channel, action=action)
            prepared.store(db, prepared.entries)
            if also:
                also(changes)
        if real:
            _follow_up(workspace, real)
        return changes
    raise StoreError("other processes keep changing the same memories. Nothing was written; try again.")


def draft(fields: Fields, collection: Collection = Collection.MEMORIES) -> Memory:
    """Build a memory that is not stored yet."""
    if not fields.get("content"):
        raise InputError("a memory needs content. Give the text to remember.")
    return Memory(**fields, collection=collection)


def existing(db: Database, new: Memory) -> Memory | None:
    """Return the stored memory that a draft means: the one with its URI or, without a URI, its text."""
    if new.uri:
        return memories.by_uri(db, new.uri, new.scope, new.collection)
    return memories.by_content(db, new.content, new.scope, new.collection)


def plan_add(db: Database, fields: Fields, collection: Collection = Collection.MEMORIES) -> Change:
    """Plan a new memory. Adding a known text again only gives that memory what it lacked."""
    new = draft(fields, collection)
    if (known := existing(db, new)) is None:
        return Change(None, new)
    if normalised(known.content) != normalised(new.content):
        raise Conflict(
            f"{known.uri} already holds another text. Change it with `{command('update', known.uri)}`, "
            "or choose another URI."
        )
    kept = ("id", "uri", "content", *LIST_FIELDS)
    values = {name: value for name, value in fields.items() if name not in kept}
    return Change(known, replace(with_lists_of(known, new), **values))


def plan_put(db: Database, fields: Fields, collection: Collection) -> Change:
    """Plan a new row of a collection, or else to replace the given fields of the row that they mean."""
    new = draft(fields, collection)
    known = existing(db, new)
    return Change(known, replace(known, **fields) if known else new)


def update(
    workspace: Workspace,
    memory: Memory,
    fields: Mapping[str, object],
    *,
    action: str = "",
    keep_secrets: bool = False,
) -> Change:
    """Replace some fields of a stored memory, and leave the others as they are by then."""

    def plan(cleaned: Fields) -> list[Change]:
        current = memories.current(workspace.db, memory)
        return [Change(current, replace(replace(current, **cleaned), id=current.id), action)]

    return write(workspace, [fields], plan, keep_secrets=keep_secrets)[0]


def revise(
    workspace: Workspace,
    memory_ids: Iterable[str],
    revised: Callable[[Memory], Memory],
    action: str = "",
    *,
    also: Callable[[Sequence[Change]], None] | None = None,
) -> list[Change]:
    """Store what a function makes of each memory's present state. A deleted one is passed over."""

    def plan(fields: Fields) -> list[Change]:
        memory = memories.by_id(workspace.db, fields["id"])
        return [Change(memory, revised(memory), action)] if memory else []

    return write(workspace, [{"id": memory_id} for memory_id in memory_ids], plan, also=also)


def without_secrets(fields: Fields, kinds: set[str]) -> Fields:
    """Return the fields with their credentials redacted, and add the kinds that were found to `kinds`."""

    def clean(value: Any) -> Any:
        if isinstance(value, Example):
            return Example(*map(clean, value))
        if not isinstance(value, str):
            return value and tuple(dict.fromkeys(map(clean, value)))
        text, found = redact(value)
        kinds.update(found)
        return text

    return fields | {name: clean(fields[name]) for name in _REDACTED if name in fields}


def redacted(workspace: Workspace, records: Sequence[Fields]) -> list[Fields]:
    """Return the records without their credentials, and tell the user which kinds were found."""
    kinds: set[str] = set()
    records = [without_secrets(fields, kinds) for fields in records]
    report_secrets(workspace, kinds)
    return records


def report_secrets(workspace: Workspace, kinds: set[str]) -> None:
    if kinds:
        workspace.notify(f"Redacted before storing: {', '.join(sorted(kinds))}. --keep-secrets keeps them.")


def _follow_up(workspace: Workspace, changes: Sequence[Change]) -> None:
    """Pass committed changes on to the files that share them, and to enrichment where that is automatic."""
    if workspace.after_write:
        workspace.after_write(workspace, changes)
    llm = workspace.loaded.settings.llm
    if llm.generate_views or llm.enrich_in_background:
        from memora_cli.memories.enrichment import follow

        follow(workspace, changes)


def _completed(db: Database, changes: Sequence[Change]) -> list[Change]:
    """Give each memory the id, URI and dates that it lacks."""
    now = utc_now()
    completed = []
    taken = {(change.after.uri, change.after.scope) for change in changes}
    for change in changes:
        before, after, _ = change
        if after != before:
            updated_at = None if before and after.updated_at == before.updated_at else after.updated_at
            created_at = after.created_at or (before.created_at if before else updated_at or now)
            after = replace(
                after,
                id=after.id or new_id(),
                uri=after.uri or _free_uri(db, after, taken),
                created_at=created_at,
                updated_at=updated_at or (now if before else created_at),
            )
            taken.add((after.uri, after.scope))
            if before and (holder := _other_holder(db, after)):
                raise Conflict(
                    f"{after.uri} is taken by memory {holder.id} ({holder.scope}). Choose another URI."
                )
        completed.append(change._replace(after=after))
    return completed


def _free_uri(db: Database, memory: Memory, taken: set[Any]) -> str:
    for digits in range(4, 25):
        uri = made_uri(memory, digits)
        if (uri, memory.scope) not in taken and not _other_holder(db, replace(memory, uri=uri)):
            return uri
    raise Conflict(f"every URI made from this text is taken, such as {uri}. Give one with --uri.")


def _other_holder(db: Database, memory: Memory) -> Memory | None:
    holder = existing(db, memory)
    return holder if holder and holder.id != memory.id else None


def _same_texts(db: Database, planned: Sequence[Change]) -> list[Memory | None]:
    """Return what the store holds of the texts without a URI, which someone else may be adding too."""
    return [existing(db, change.after) for change in planned if not change.after.uri]


def _still_applies(db: Database, change: Change) -> bool:
    return memories.by_id(db, change.after.id) == change.before and not _other_holder(db, change.after)


def _needs_indexing(change: Change) -> bool:
    """Tell whether indexed fields changed. Archiving a memory or changing its priority loads no model."""
    unindexed: Fields = dict.fromkeys(("status", "priority", "guard", "expires_at", "updated_at"))
    return change.before is None or replace(change.before, **unindexed) != replace(change.after, **unindexed)
