"""Previewing and applying steps, for every kind of file, in short transactions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from memora_cli.memories import writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Memory, Status
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.store.origins import Base, Holding
from memora_cli.sync import merging, tuning
from memora_cli.sync.entries import PIPE
from memora_cli.sync.matching import Entry, Known
from memora_cli.sync.merging import Merge
from memora_cli.sync.planning import Step, in_waves
from memora_cli.sync.tuning import Move
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace

Outcomes = list[tuple[Step, Merge]]

_PROSE_BATCH = 64
_ROW_BATCH, _ROW_BATCH_WHILE_EMBEDDING = 32, 256
_ROW_BATCH_CHARS = 100_000
"""A recall's log entry waits for the transaction that is open, so each is kept short.

While embedding, the store is free nearly all the time, and larger batches group better by length.
"""


def row_batches(workspace: Workspace, steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Yield batches in which no two rows mean one memory. A move lands before what follows it."""
    size = _ROW_BATCH if workspace.settings.embedding.provider == "none" else _ROW_BATCH_WHILE_EMBEDDING
    batch: list[Step] = []
    meant: set[str] = set()
    chars, has_moved = 0, False
    for step in steps:
        fields = step.entry.fields if step.entry else {}
        stored = merging.target(workspace.db, fields) if fields else None
        is_full = len(batch) >= size or chars > _ROW_BATCH_CHARS
        if is_full or has_moved or (stored and stored.id in meant):
            yield batch
            batch, meant, chars = [], set(), 0
        batch.append(step)
        if stored:
            meant.add(stored.id)
        chars += len(fields.get("content", ""))
        has_moved = bool(step.entry and step.entry.moves)
    if batch:
        yield batch


def prose_batches(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Yield batches in which no step takes a URI before another has given it up."""
    for wave in in_waves(steps):
        for start in range(0, len(wave), _PROSE_BATCH):
            yield wave[start : start + _PROSE_BATCH]


def preview(db: Database, steps: Sequence[Step]) -> Outcomes:
    """Return what each step would do."""
    return [(step, merge) for step in steps if (merge := _plan(db, step))]


def apply(workspace: Workspace, batch: Sequence[Step], *, is_sync: bool) -> Outcomes:
    """Write a batch in one transaction, and return what each step did."""
    outcomes: Outcomes = []

    def plan(_: Fields) -> list[Change]:
        outcomes[:] = preview(workspace.db, batch)
        return [merge.change for _, merge in outcomes]

    def record(changes: Sequence[Change]) -> None:
        for (step, merge), change in zip(outcomes, changes, strict=True):
            merge.change = change  # now with its id, URI and dates
            if step.entry and step.is_row:
                _record_row(workspace, step.entry, merge, is_sync=is_sync)
            else:
                _record(workspace, step, merge)

    writer.write(workspace, [{}], plan, keep_secrets=True, also=record)
    return outcomes


def is_idle(step: Step, merge: Merge) -> bool:
    """Tell whether a step would write nothing."""
    known = step.known
    if known is None or step.absorbed or step.arrivals or merge.change.outcome != "unchanged":
        return False
    if step.entry is None:
        return not step.released
    return known.holding == step.entry.holding(known.memory.id) and merge.base == known.base


def warn_of_guard(workspace: Workspace, step: Step) -> None:
    if step.entry and step.known and _withheld(step.entry, step.known.memory, step.known.base):
        workspace.notify(
            f"{step.uri} is a guard, so it keeps your paths and commands, though its file has others. "
            f"`{command('update', step.uri, '--no-guard')}` and a sync take those."
        )


def _plan(db: Database, step: Step) -> Merge | None:
    """Return a step's change, from the memory as it is now. None if that was deleted meanwhile."""
    if step.entry and step.is_row:
        return merging.merge_row(db, step.entry.fields, step.entry.revisions, step.entry.place)
    stored = memories.by_id(db, step.known.memory.id) if step.known else None
    if step.entry:
        return _plan_prose(db, step, step.entry, stored)
    return _plan_leaving(db, step, step.known, stored) if step.known and stored else None


def _plan_prose(db: Database, step: Step, entry: Entry, stored: Memory | None) -> Merge:
    start = step.known if stored else step.original
    said = merging.said(entry.fields)
    conflicts: Fields = {}
    if start is None:
        after, base = replace(Memory(**entry.fields), id="", uri=step.uri), Base(entry.kind, said)
        if entry.kind == "rule" and memories.suppressed_with(db, after.content, after.scope):
            after = replace(after, status=Status.SUPPRESSED)
    else:
        before = stored or replace(start.memory, id="", created_at=None, updated_at=None)
        for name in _withheld(entry, before, start.base):
            said[name] = start.base.fields.get(name, ())
        after, base, conflicts = merging.follow(before, start.base._replace(kind=entry.kind), said)
        after = tuning.re_anchored(before, replace(after, uri=step.uri), step.moved_away)
        if stored is None:
            base, conflicts = base._replace(conflicts={}), {}
    for move in step.arrivals:
        after = tuning.inherited(after, move)
    if entry.kind == "rule":
        for copy in step.absorbed:
            after = tuning.with_corrections_of(copy, after, said)
    base = base._replace(original=step.original.memory.id if step.original else None)
    return merging.outcome_of(stored, after, base, conflicts)


def _withheld(entry: Entry, memory: Memory, base: Base) -> list[str]:
    """Return the fields by which a repository's file would change which actions a guard turns back."""
    if not (memory.guard and entry.place.tree):
        return []
    return [
        name
        for name in ("paths", "commands")
        if set(entry.fields.get(name, ())) not in (set(base.fields.get(name, ())), set(getattr(memory, name)))
    ]


def _plan_leaving(db: Database, step: Step, known: Known, stored: Memory) -> Merge:
    """Plan for a memory that leaves its file, or only gives up its URI."""
    after, base = replace(stored, uri=step.uri), None
    is_active = stored.status is Status.ACTIVE
    if step.released and set(origins.holdings_of(db, stored.id)) <= set(step.released):
        base = known.base._replace(departed=True, pruned=is_active or known.base.pruned)
        if is_active:
            archived = replace(after, status=Status.ARCHIVED)
            return Merge(Change(stored, archived, merging.PRUNED), "archived", base)
    is_displaced = is_active and known.base.kind == "record" and not step.released
    return Merge(Change(stored, after, "gave up its URI"), "displaced" if is_displaced else "", base)


def _record(workspace: Workspace, step: Step, merge: Merge) -> None:
    """Store all that goes with a step's change, inside its transaction."""
    db, (before, after, _) = workspace.db, merge.change
    if merge.base and merge.base.kind == "record":
        return  # a data file goes on holding its pruned row, which is merged as before if it returns
    for holding in step.released:
        origins.release(db, holding)
    if merge.base:
        origins.put_base(db, after.id, merge.base)
    if step.entry is None:
        return
    origins.hold(db, step.entry.holding(after.id))
    for uri in {step.entry.uri, (before or after).uri} - {after.uri}:
        origins.keep_former_uri(db, after.id, uri)
    arrivals = list(step.arrivals)
    if step.original and before is None:
        arrivals.append(Move(step.original, set()))
    tuning.carry_over(db, before, after, arrivals)
    for copy in step.absorbed:
        if not origins.holdings_of(db, copy.memory.id):
            _remove_copy(workspace, copy, after)


def _remove_copy(workspace: Workspace, copy: Known, kept: Memory) -> None:
    db, channel = workspace.db, workspace.channel
    if copy.memory.uri != kept.uri:
        origins.keep_former_uri(db, kept.id, copy.memory.uri)
    if copy.memory.content not in (copy.text, kept.content):  # history is to keep someone's correction
        versions.append(db, replace(kept, content=copy.memory.content), channel=channel, action="in a copy")
        versions.append(db, kept, channel=channel, action="imported")
    memories.remove(db, copy.memory, channel=channel)


def _record_row(workspace: Workspace, row: Entry, merge: Merge, *, is_sync: bool) -> None:
    """Note that a file holds a memory, unless its row has no text or amends a Markdown file's memory."""
    db, (before, after, _) = workspace.db, merge.change
    if merge.exported:
        _record_export(workspace, merge, merge.exported, row.revisions)
    base = origins.base_of(db, after.id) if before else None
    if row.place == PIPE or "content" not in row.fields or (base and base.kind != "record"):
        return
    origins.hold(db, Holding(row.place, after.id, row.name))
    conflicts = dict(base.conflicts) if base else {}
    if not row.revisions:
        fresh = Base("record", merging.said(row.fields), conflicts=conflicts)
        origins.put_base(db, after.id, merge.base or fresh)
    elif is_sync and merge.conflicts:
        # An export has its revisions for a base. Its conflicts are kept where nobody may have seen them.
        origins.put_base(db, after.id, Base("record", {}, conflicts=conflicts | merge.conflicts))
    elif conflicts:
        origins.put_base(db, after.id, Base("record", {}, conflicts=conflicts))


def _record_export(workspace: Workspace, merge: Merge, exported: Memory, revisions: Sequence[str]) -> None:
    """Keep the states that an export has had, and its side of a conflict that it lost."""
    db, channel = workspace.db, workspace.channel
    before, after, action = merge.change
    versions.learn(db, after.id, [*revisions, versions.revision(exported)])
    if before is None or not action or after != memories.by_id(db, after.id):
        return
    if merge.is_won_by_store:
        lost: Fields = {name: getattr(exported, name) for name in merge.conflicts}
        versions.append(db, replace(after, **lost), channel=channel, action="imported, in conflict")
        versions.append(db, after, channel=channel, action="kept over a conflict")
    if versions.revision(after) != versions.revision(exported):
        origins.keep_merged_state(db, after.id, exported)
