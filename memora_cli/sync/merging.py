"""Merging what a file says of a memory with what the store has, field by field."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.fields import DEFAULTS
from memora_cli.memories import writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import FIELDS, LIST_FIELDS, Memory, Scope, Status
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.store.origins import Base
from memora_cli.store.sources import Location
from memora_cli.store.versions import BOOKKEEPING, revision

PRUNED = "pruned"
"""What history calls the archiving of a memory that left its file."""
OVER_A_CONFLICT = "imported over a conflict"


class Merge(NamedTuple):
    change: Change
    outcome: str
    """`created`, `updated`, `unchanged`, `differing`, `outdated`, `suppressed` or `conflict`."""
    theirs: Memory | None = None
    """The state that an export gave."""
    conflicts: Fields = {}  # noqa: RUF012
    """The fields that both sides had changed, with the values that won."""


def three_way(base: Fields, ours: Fields, theirs: Fields) -> tuple[Fields, list[str]]:
    """Return their fields with our changes since the base, and the names of those that both changed.

    Lists merge item by item. Where both sides changed a single value, theirs is returned.
    """
    merged, conflicts = {}, []
    for name, new in theirs.items():
        old, mine = base.get(name, DEFAULTS.get(name, ())), ours[name]
        if new == old:
            merged[name] = mine
        elif mine in (old, new):
            merged[name] = new
        elif isinstance(new, tuple):
            kept = [item for item in new if item in mine or item not in old]
            merged[name] = union(kept, [item for item in mine if item not in old])
        else:
            merged[name] = new
            conflicts.append(name)
    return merged, conflicts


def union(*lists: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(item for items in lists for item in items))


def fields_of(memory: Memory) -> Fields:
    """Return all that a memory says, without its id and its dates of writing."""
    return {name: getattr(memory, name) for name in FIELDS if name not in BOOKKEEPING}


def said(fields: Fields) -> Fields:
    """Return the fields of a record that a base keeps."""
    return {name: value for name, value in fields.items() if name not in BOOKKEEPING}


def differences(memory: Memory, base: Base) -> list[str]:
    """Return the fields in which a memory departs from its file. What only adds to the file doesn't count."""
    return [
        name
        for name, value in base.fields.items()
        if name not in ("uri", "status", *Scope._fields, *LIST_FIELDS)
        and value not in (DEFAULTS[name], getattr(memory, name))
    ]


def scope_of(fields: Fields) -> Scope:
    return Scope(*(fields.get(part) for part in Scope._fields))


def target(db: Database, fields: Fields) -> Memory | None:
    """Return the stored memory that a record means: by its URI or, without one, its text; else by its id."""
    scope, same = scope_of(fields), _with_id(db, fields)
    if uri := fields.get("uri"):
        return memories.by_uri(db, uri, scope) or same
    return same or memories.by_content(db, fields.get("content", ""), scope)


def merge(db: Database, fields: Fields, revisions: list[str], place: Location | None) -> Merge:
    """Decide what one row of data does to the store. `revisions` are those of an export, or none."""
    if (ours := target(db, fields)) is None:
        return _create(db, fields, is_export=bool(revisions))
    given = {name: value for name, value in fields.items() if name != "id"}
    theirs = replace(ours, **given)
    if ours.status is Status.SUPPRESSED and revision(theirs) != revision(ours):
        return Merge(Change(ours, ours), "suppressed")
    if revisions:
        return _merge_export(db, ours, theirs, _as_read(db, ours, fields, revisions))
    conflicts: Fields = {}
    is_differing = False
    if (base := _base_at(db, ours, place)) and (known := base.fields.keys() & given.keys()):
        merged, names = three_way(base.fields, fields_of(ours), {name: given[name] for name in known})
        theirs, conflicts = replace(theirs, **merged), {name: merged[name] for name in names}
        is_differing = bool(differences(theirs, base._replace(fields=said(given))))
    if "status" not in fields and was_pruned(db, ours):
        theirs = replace(theirs, status=Status.ACTIVE)
    if replace(theirs, updated_at=ours.updated_at) == ours:
        return Merge(Change(ours, ours), "differing" if is_differing else "unchanged")
    if conflicts:
        return Merge(Change(ours, theirs, OVER_A_CONFLICT), "conflict", conflicts=conflicts)
    return Merge(Change(ours, theirs, "imported"), "updated")


def was_pruned(db: Database, memory: Memory) -> bool:
    return memory.status is Status.ARCHIVED and versions.last_action(db, memory.id) == PRUNED


def _base_at(db: Database, memory: Memory, place: Location | None) -> Base | None:
    """Return the base of a memory that this very file gave before. Any other file is simply obeyed."""
    is_held = place and any(one.place == place for one in origins.holdings_of(db, memory.id))
    return origins.base_of(db, memory.id) if is_held else None


def _create(db: Database, fields: Fields, *, is_export: bool) -> Merge:
    new = writer.draft(fields)
    if not is_export and (hidden := memories.suppressed_with(db, new.content, new.scope)):
        return Merge(Change(hidden, hidden), "suppressed")
    if new.id and memories.by_id(db, new.id):
        new = replace(new, id="")
    return Merge(Change(None, new, "imported"), "created", new if is_export else None)


def _merge_export(db: Database, ours: Memory, theirs: Memory, their_past: set[str]) -> Merge:
    """A side that has seen the other's state is ahead of it. Where neither has, the fields merge."""
    if revision(ours) == revision(theirs):
        return Merge(Change(ours, ours), "unchanged", theirs)
    we_saw, they_saw = revision(theirs) in versions.revisions(db, ours.id), revision(ours) in their_past
    is_ours_later = bool(ours.updated_at and theirs.updated_at and ours.updated_at > theirs.updated_at)
    if we_saw and (is_ours_later or not they_saw):
        return Merge(Change(ours, ours), "outdated", theirs)
    if they_saw:
        return Merge(Change(ours, theirs, "imported"), "updated", theirs)
    earlier, later = (theirs, ours) if is_ours_later else (ours, theirs)
    base = _last_in_common(db, ours, their_past)
    merged, names = three_way(base, fields_of(earlier), fields_of(later))
    after = replace(later, **merged)
    if not names:
        return Merge(Change(ours, after, "imported"), "outdated" if after == ours else "updated", theirs)
    conflicts = {name: merged[name] for name in names}
    return Merge(Change(ours, after, OVER_A_CONFLICT), "conflict", theirs, conflicts)


def _last_in_common(db: Database, ours: Memory, their_past: set[str]) -> Fields:
    """Return the latest of our states that the other side has had too. Without one, all counts as new."""
    states = [version.memory for version in versions.history(db, ours.id)]
    if merged := origins.merged_state(db, ours.id):
        states.insert(*merged)
    return next((fields_of(state) for state in reversed(states) if revision(state) in their_past), {})


def _as_read(db: Database, ours: Memory, fields: Fields, revisions: Sequence[str]) -> set[str]:
    """Return an export's revisions, with those of our states that differ only in a guard left out."""
    past = set(revisions)
    for version in (
        versions.history(db, ours.id) if "guard" not in fields and revision(ours) not in past else ()
    ):
        if revision(replace(version.memory, guard=not version.memory.guard)) in past:
            past.add(revision(version.memory))
    return past


def _with_id(db: Database, fields: Fields) -> Memory | None:
    """Unrelated files number their rows alike, so an id that memora didn't make proves nothing alone."""
    found = memories.by_id(db, fields["id"]) if "id" in fields else None
    if found and (re.fullmatch("[0-9a-f]{12}", found.id) or found.created_at == fields.get("created_at")):
        return found
    return None
