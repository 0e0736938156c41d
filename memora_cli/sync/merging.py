"""Merging what a file says of a memory with what the store has, field by field."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from memora_cli.fields import DEFAULTS
from memora_cli.memories import writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import FIELDS, LIST_FIELDS, Memory, Scope, Status, union
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.store.origins import Base
from memora_cli.store.sources import Location
from memora_cli.store.versions import BOOKKEEPING, revision
from memora_cli.text.digests import digest

PRUNED = "pruned"
"""What history calls the archiving of a memory that left its file."""
_OVER_A_CONFLICT = "imported over a conflict"


@dataclass
class Merge:
    change: Change
    outcome: str
    """`created`, `updated`, `unchanged`, `differing`, `outdated`, `suppressed`, `archived` or `conflict`."""
    base: Base | None = None
    """What the next merge starts from."""
    conflicts: Fields = field(default_factory=dict)
    """The fields that both sides had changed, with the values that won."""
    exported: Memory | None = None
    """The state that an export gave."""

    @property
    def is_won_by_store(self) -> bool:
        """Whether there was a conflict, and the file lost all of it."""
        ours = self.change.before
        return bool(self.conflicts) and all(
            getattr(ours, name) == won for name, won in self.conflicts.items()
        )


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


def misreadings(text: str) -> list[str]:
    """Return what release 0.2 made of a text where it took UTF-8 for another encoding."""
    if text.isascii():
        return []
    found = []
    for encoding in ("cp1252", "gb18030"):
        with suppress(UnicodeError):
            found.append(text.encode().decode(encoding))
    return found


def mended(text: str, saved: str) -> str:
    """Return a text with each misreading of a saved text's words put right."""
    if text.isascii() or text == saved:
        return text
    for run in [saved, *sorted(set(re.findall(r"[^\x00-\x7f]+", saved)), key=len, reverse=True)]:
        for garbled in misreadings(run):
            if garbled not in saved:
                text = text.replace(garbled, run)
    return text


def target(db: Database, fields: Fields) -> Memory | None:
    """Return the stored memory that a record means: by its URI or, without one, its text; else by its id."""
    scope, uri = scope_of(fields), fields.get("uri")
    find, key = (memories.by_uri, uri) if uri else (memories.by_content, fields.get("content", ""))
    named = next(filter(None, (find(db, spelling, scope) for spelling in [key, *misreadings(key)])), None)
    if uri:
        return named or _with_id(db, fields)
    return _with_id(db, fields) or named


def follow(ours: Memory, base: Base, now: Fields) -> tuple[Memory, Base, Fields]:
    """Return a memory with its file's changes, its next base, and the fields that both sides had changed."""
    if base.pruned and ours.status is Status.ARCHIVED:
        ours = replace(ours, status=Status.ACTIVE)
    # Mending a misread text is no change of the file, so it is in conflict with no correction.
    ours, was = replace(ours, **_mended_fields(fields_of(ours), now)), _mended_fields(base.fields, now)
    theirs = {name: DEFAULTS[name] for name in was} | now
    if base.kind != "record":
        del theirs["uri"]  # the plan has chosen it
    if base.kind == "rule" and ours.status is Status.SUPPRESSED:
        theirs.pop("status", None)
    merged, names = three_way(was, fields_of(ours), theirs)
    corrections = dict(base.corrections)
    if now.get("content") != was.get("content"):
        if "content" in names:
            corrections[digest(was.get("content", "")).hex()] = ours.content
        # The file is back at a text that had been corrected, as after a switch of branch.
        if correction := corrections.pop(digest(now["content"]).hex(), None):
            merged["content"], names = correction, [name for name in names if name != "content"]
    after, conflicts = replace(ours, **merged), {name: merged[name] for name in names}
    still_open = {name: won for name, won in base.conflicts.items() if getattr(after, name) == won}
    return after, Base(base.kind, now, conflicts=still_open | conflicts, corrections=corrections), conflicts


def outcome_of(before: Memory | None, after: Memory, base: Base, conflicts: Fields) -> Merge:
    """Return a change with the name that the report gives it."""
    change = Change(before, after, _OVER_A_CONFLICT if conflicts else "imported")
    outcome = change.outcome
    if conflicts:
        outcome = "conflict"
    elif outcome == "unchanged" and differences(after, base):
        outcome = "differing"
    elif outcome != "unchanged" and base.kind == "rule" and after.status is Status.SUPPRESSED:
        outcome = "suppressed"
    return Merge(change, outcome, base, conflicts)


def merge_row(db: Database, fields: Fields, revisions: Sequence[str], place: Location) -> Merge:
    """Decide what one row of data does to the store. `revisions` are those of an export, or none."""
    if (ours := target(db, fields)) is None:
        return _create(db, fields, is_export=bool(revisions))
    given = {name: value for name, value in fields.items() if name != "id"}
    theirs = replace(ours, **given)
    if ours.status is Status.SUPPRESSED and revision(theirs) != revision(ours):
        return Merge(Change(ours, ours), "suppressed")
    if revisions:
        return _merge_export(db, ours, theirs, _as_read(db, ours, fields, revisions))
    start = replace(ours, status=Status.ACTIVE) if was_pruned(db, ours) else ours
    now, dates = said(given), {name: given[name] for name in given.keys() & BOOKKEEPING}
    after, base, conflicts = follow(start, _row_base(db, start, now, place), now)
    after = replace(after, **dates)
    if replace(after, updated_at=ours.updated_at) == ours:
        after = ours
    return outcome_of(ours, after, base, conflicts)


def was_pruned(db: Database, memory: Memory) -> bool:
    return memory.status is Status.ARCHIVED and versions.last_action(db, memory.id) == PRUNED


def _mended_fields(fields: Fields, saved: Fields) -> Fields:
    texts = [name for name in ("content", "title", "trigger") if fields.get(name) and saved.get(name)]
    return fields | {name: mended(fields[name], saved[name]) for name in texts}


def _row_base(db: Database, memory: Memory, now: Fields, place: Location) -> Base:
    """Return what this very file gave before of a row's fields. For the rest, the row is simply obeyed."""
    base = origins.base_of(db, memory.id) or Base("record", {})
    is_held = any(holding.place == place for holding in origins.holdings_of(db, memory.id))
    earlier = base.fields if is_held else {}
    fields = {name: earlier.get(name, getattr(memory, name)) for name in now}
    return Base("record", fields, conflicts=base.conflicts, corrections=base.corrections if is_held else {})


def _create(db: Database, fields: Fields, *, is_export: bool) -> Merge:
    new = writer.draft(fields)
    if not is_export and (hidden := memories.suppressed_with(db, new.content, new.scope)):
        return Merge(Change(hidden, hidden), "suppressed")
    if new.id and memories.by_id(db, new.id):
        new = replace(new, id="")
    return Merge(Change(None, new, "imported"), "created", exported=new if is_export else None)


def _merge_export(db: Database, ours: Memory, theirs: Memory, their_past: set[str]) -> Merge:
    """Merge by revisions: a side that has seen the other's state is ahead. Else the fields merge."""
    if revision(ours) == revision(theirs):
        return Merge(Change(ours, ours), "unchanged", exported=theirs)
    we_saw, they_saw = revision(theirs) in versions.revisions(db, ours.id), revision(ours) in their_past
    is_ours_later = bool(ours.updated_at and theirs.updated_at and ours.updated_at > theirs.updated_at)
    if we_saw and (is_ours_later or not they_saw):
        after = replace(ours, **_mended_fields(fields_of(ours), fields_of(theirs)))
    elif they_saw:
        after = theirs
    else:
        earlier, later = (theirs, ours) if is_ours_later else (ours, theirs)
        merged, names = three_way(_last_in_common(db, ours, their_past), fields_of(earlier), fields_of(later))
        after, conflicts = replace(later, **merged), {name: merged[name] for name in names}
        if conflicts:
            change = Change(ours, after, _OVER_A_CONFLICT)
            return Merge(change, "conflict", conflicts=conflicts, exported=theirs)
    return Merge(Change(ours, after, "imported"), "outdated" if after == ours else "updated", exported=theirs)


def _last_in_common(db: Database, ours: Memory, their_past: set[str]) -> Fields:
    """Return the latest of our states that the other side has had too. Without one, all counts as new."""
    states = [version.memory for version in versions.history(db, ours.id)]
    if merged := origins.merged_state(db, ours.id):
        states.insert(*merged)
    return next((fields_of(state) for state in reversed(states) if revision(state) in their_past), {})


def _as_read(db: Database, ours: Memory, fields: Fields, revisions: Sequence[str]) -> set[str]:
    """Return an export's revisions, with those of our states that differ only in a guard left out."""
    past = set(revisions)
    if "guard" in fields or revision(ours) in past:
        return past
    for version in versions.history(db, ours.id):
        if revision(replace(version.memory, guard=not version.memory.guard)) in past:
            past.add(revision(version.memory))
    return past


def _with_id(db: Database, fields: Fields) -> Memory | None:
    """Return the memory with a record's id. Files number their rows alike, so a foreign id needs its date."""
    found = memories.by_id(db, fields["id"]) if "id" in fields else None
    if found and (re.fullmatch("[0-9a-f]{12}", found.id) or found.created_at == fields.get("created_at")):
        return found
    return None
