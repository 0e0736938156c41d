"""What one imported record does to the store."""

import re
from dataclasses import replace
from typing import NamedTuple

from memora_cli.memory import Memory, Scope, Status
from memora_cli.store import memories, versions
from memora_cli.store.database import Database
from memora_cli.store.versions import revision
from memora_cli.write import writer
from memora_cli.write.writer import Change, Fields

PRUNED = "pruned"
"""What history calls the archiving of a memory that left its file."""


class Merge(NamedTuple):
    change: Change
    outcome: str
    """`created`, `updated`, `unchanged`, `outdated`, `suppressed` or `conflict`."""
    theirs: Memory | None = None
    """The state that an export gave."""


def scope_of(fields: Fields) -> Scope:
    return Scope(*(fields.get(part) for part in Scope._fields))


def target(db: Database, fields: Fields) -> Memory | None:
    """The stored memory that a record means: by its URI or, without one, its text; else by its id."""
    scope, same = scope_of(fields), _with_id(db, fields)
    if uri := fields.get("uri"):
        return memories.by_uri(db, uri, scope) or same
    return same or memories.by_content(db, fields.get("content", ""), scope)


def merge(db: Database, fields: Fields, revisions: list[str]) -> Merge:
    """The given fields go over the stored ones. `revisions` are those of an export, or none."""
    if (ours := target(db, fields)) is None:
        return _create(db, fields, is_export=bool(revisions))
    given = {name: value for name, value in fields.items() if name != "id"}
    theirs = replace(ours, **given)
    if ours.status is Status.SUPPRESSED and revision(theirs) != revision(ours):
        return Merge(Change(ours, ours), "suppressed")
    if revisions:
        outcome, winner = _compare(ours, theirs, versions.revisions(db, ours.id), revisions)
        action = "imported over a conflict" if outcome == "conflict" else "imported"
        return Merge(Change(ours, winner, action), outcome, theirs)
    if (
        "status" not in fields
        and ours.status is Status.ARCHIVED
        and versions.last_action(db, ours.id) == PRUNED
    ):
        theirs = replace(theirs, status=Status.ACTIVE)
    change = Change(ours, theirs if replace(theirs, updated_at=ours.updated_at) != ours else ours, "imported")
    return Merge(change, change.outcome)


def _create(db: Database, fields: Fields, *, is_export: bool) -> Merge:
    new = writer.draft(fields)
    if not is_export and (hidden := memories.suppressed_with(db, new.content, new.scope)):
        return Merge(Change(hidden, hidden), "suppressed")
    if new.id and memories.by_id(db, new.id):
        new = replace(new, id="")
    return Merge(Change(None, new, "imported"), "created", new if is_export else None)


def _compare(ours: Memory, theirs: Memory, our_past: list[str], their_past: list[str]) -> tuple[str, Memory]:
    """A side that has seen the other's state is ahead of it. Where both or neither have, the later wins."""
    if revision(ours) == revision(theirs):
        return "unchanged", ours
    we_saw, they_saw = revision(theirs) in our_past, revision(ours) in their_past
    is_ours_later = bool(ours.updated_at and theirs.updated_at and ours.updated_at > theirs.updated_at)
    if not we_saw and not they_saw:
        return "conflict", ours if is_ours_later else theirs
    return ("outdated", ours) if we_saw and (is_ours_later or not they_saw) else ("updated", theirs)


def _with_id(db: Database, fields: Fields) -> Memory | None:
    """Unrelated files number their rows alike, so an id that memora didn't make proves nothing alone."""
    found = memories.by_id(db, fields["id"]) if "id" in fields else None
    if found and (re.fullmatch("[0-9a-f]{12}", found.id) or found.created_at == fields.get("created_at")):
        return found
    return None
