"""Bringing the memories of Markdown files in line with what those files say now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memora_cli.fields import DEFAULTS
from memora_cli.memories import writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Memory, Status
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.store.origins import Base, Holding
from memora_cli.sync import merging, tuning
from memora_cli.sync.matching import Entry, Known
from memora_cli.sync.merging import Merge, fields_of
from memora_cli.sync.planning import Step, in_waves
from memora_cli.sync.tuning import Move
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace

Outcomes = Iterator[tuple[Step, Merge]]

_BATCH = 64


def preview(db: Database, steps: Sequence[Step]) -> Outcomes:
    """Yield what each step would do."""
    for step in steps:
        if planned := _plan(db, step):
            yield step, planned[0]


def apply(workspace: Workspace, steps: Sequence[Step]) -> Outcomes:
    """Carry out the steps in short transactions, and yield what each did."""
    busy = []
    for step in steps:
        if step.entry and step.known and _withheld(step.entry, step.known.memory, step.known.base):
            workspace.notify(
                f"{step.uri} is a guard, so it keeps your paths and commands, though its file has others. "
                f"`{command('update', step.uri, '--no-guard')}` and a sync take those."
            )
        if (planned := _plan(workspace.db, step)) and _is_idle(step, *planned):
            yield step, planned[0]
        else:
            busy.append(step)
    done = 0
    for wave in in_waves(busy):
        for start in range(0, len(wave), _BATCH):
            workspace.progress("Importing", min(done, len(busy)), len(busy))
            yield from _write(workspace, batch := wave[start : start + _BATCH])
            done += len(batch)


def _write(workspace: Workspace, batch: Sequence[Step]) -> Outcomes:
    db = workspace.db
    plans: dict[Step, tuple[Merge, Base | None] | None] = {}

    def plan(fields: Fields) -> list[Change]:
        step = batch[int(fields["id"])]
        plans[step] = planned = _plan(db, step)
        return [planned[0].change] if planned else []

    def made() -> list[tuple[Step, Merge, Base | None]]:
        return [(step, *planned) for step, planned in plans.items() if planned]

    def also(changes: Sequence[Change]) -> None:
        for (step, _, base), change in zip(made(), changes, strict=True):
            _record(db, step, change, base, workspace.channel)

    numbers = [{"id": number} for number in range(len(batch))]
    changes = writer.write(workspace, numbers, plan, keep_secrets=True, also=also)
    for (step, merge, _), change in zip(made(), changes, strict=True):
        yield step, merge._replace(change=change)


def _plan(db: Database, step: Step) -> tuple[Merge, Base | None] | None:
    """Return a step's change, from the memory as it is now, and its next base. None if nothing is to do."""
    ours = memories.by_id(db, step.known.memory.id) if step.known else None
    if step.entry is None:
        return _leave(db, step, step.known, ours) if step.known and ours else None
    entry, start = step.entry, step.known if ours else step.original
    theirs = merging.said(entry.fields)
    conflicts: Fields = {}
    if start is None:
        after = replace(Memory(**entry.fields), id="", uri=step.uri)
        if entry.kind == "rule" and memories.suppressed_with(db, after.content, after.scope):
            after = replace(after, status=Status.SUPPRESSED)
        base = Base(entry.kind, theirs)
    else:
        before = ours or replace(start.memory, id="", created_at=None, updated_at=None)
        for name in _withheld(entry, before, start.base):
            theirs[name] = start.base.fields.get(name, ())
        after, base, conflicts = _merged(before, start.base._replace(kind=entry.kind), theirs)
        after = tuning.re_anchored(before, replace(after, uri=step.uri), step.moved_away)
        if ours is None:
            base, conflicts = base._replace(conflicts={}), {}
    for move in step.arrivals:
        after = tuning.inherited(after, move)
    if step.absorbed and step.absorbed.memory.status is Status.SUPPRESSED and entry.kind == "rule":
        after = replace(after, status=Status.SUPPRESSED)
    base = base._replace(original=step.original.memory.id if step.original else None)
    change = Change(ours, after, merging.OVER_A_CONFLICT if conflicts else "imported")
    return Merge(change, _outcome(change, base, conflicts), conflicts=conflicts), base


def _withheld(entry: Entry, memory: Memory, base: Base) -> list[str]:
    """Return the fields by which a repository's file would change which actions a guard turns back."""
    names = ("paths", "commands") if memory.guard and entry.place.tree else ()
    return [
        name
        for name in names
        if set(entry.fields.get(name, ())) not in (set(base.fields.get(name, ())), set(getattr(memory, name)))
    ]


def _is_idle(step: Step, merge: Merge, base: Base | None) -> bool:
    """Tell whether a step would write nothing."""
    known = step.known
    if known is None or step.absorbed or step.arrivals:
        return False
    if step.entry is None:
        return not step.released and merge.change.outcome == "unchanged"
    is_held = known.holding == _holding(step.entry, known.memory.id)
    return is_held and base == known.base and merge.change.outcome == "unchanged"


def _record(db: Database, step: Step, change: Change, base: Base | None, channel: str) -> None:
    """Store all that goes with a step's change, inside its transaction."""
    before, after, _ = change
    for holding in step.released:
        origins.release(db, holding)
    if base:
        origins.put_base(db, after.id, base)
    if step.entry is None:
        return
    origins.hold(db, _holding(step.entry, after.id))
    for uri in {step.entry.uri, before.uri if before else after.uri} - {after.uri}:
        origins.keep_former_uri(db, after.id, uri)
    is_new_copy = step.original and before is None
    copied = [Move(step.original, set())] if step.original and is_new_copy else []
    tuning.carry_over(db, before, after, [*step.arrivals, *copied])
    if (copy := step.absorbed) and not origins.holdings_of(db, copy.memory.id):
        origins.keep_former_uri(db, after.id, copy.memory.uri)
        if copy.memory.content != copy.text:  # someone corrected it, and history is to keep that
            versions.append(
                db, replace(after, content=copy.memory.content), channel=channel, action="in a copy"
            )
            versions.append(db, after, channel=channel, action="imported")
        memories.remove(db, copy.memory, channel=channel)


def _leave(db: Database, step: Step, known: Known, ours: Memory) -> tuple[Merge, Base | None]:
    """Plan for a memory that leaves its file, or only gives up its URI."""
    after, base = replace(ours, uri=step.uri), None
    if step.released and set(origins.holdings_of(db, ours.id)) <= set(step.released):
        is_active = ours.status is Status.ACTIVE
        base = known.base._replace(departed=True, pruned=is_active or known.base.pruned)
        if is_active:
            return Merge(
                Change(ours, replace(after, status=Status.ARCHIVED), merging.PRUNED), "archived"
            ), base
    is_personal = ours.status is Status.ACTIVE and known.base.kind == "record"
    return Merge(Change(ours, after, "gave up its URI"), "displaced" if is_personal else ""), base


def _merged(ours: Memory, base: Base, said: Fields) -> tuple[Memory, Base, Fields]:
    """Return a memory with its file's changes, its next base, and the fields that both sides had changed."""
    if base.pruned and ours.status is Status.ARCHIVED:
        ours = replace(ours, status=Status.ACTIVE)
    theirs = {name: DEFAULTS[name] for name in base.fields} | said
    del theirs["uri"]
    if base.kind == "rule" and ours.status is Status.SUPPRESSED:
        theirs.pop("status", None)
    merged, names = merging.three_way(base.fields, fields_of(ours), theirs)
    corrections = dict(base.corrections)
    if said["content"] != (was := base.fields.get("content", "")):
        if "content" in names:
            corrections[digest(was).hex()] = ours.content
        # The file is back at a text that had been corrected, as after a switch of branch.
        if correction := corrections.pop(digest(said["content"]).hex(), None):
            merged["content"], names = correction, [name for name in names if name != "content"]
    after, conflicts = replace(ours, **merged), {name: merged[name] for name in names}
    still_open = {name: won for name, won in base.conflicts.items() if getattr(after, name) == won}
    return after, Base(base.kind, said, conflicts=still_open | conflicts, corrections=corrections), conflicts


def _outcome(change: Change, base: Base, conflicts: Fields) -> str:
    if conflicts:
        return "conflict"
    if change.outcome == "unchanged":
        return "differing" if merging.differences(change.after, base) else "unchanged"
    return (
        "suppressed" if base.kind == "rule" and change.after.status is Status.SUPPRESSED else change.outcome
    )


def _holding(entry: Entry, memory_id: str) -> Holding:
    return Holding(entry.place, memory_id, entry.name, entry.cue_file)
