"""What an import or a sync reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from memora_cli.memories.writer import Change
from memora_cli.text.uris import made_uri

_CHANGES_NAMED = 200


class ImportedMemory(NamedTuple):
    """A memory that an import created, updated or archived."""

    uri: str
    outcome: str


class ImportConflict(NamedTuple):
    """A memory that both the store and the file had changed. Its history holds both versions."""

    id: str
    uri: str
    kept: str
    """`store` or `file`: whose version is the current one."""


@dataclass(kw_only=True)
class Imported:
    """How many records had each outcome."""

    dry_run: bool
    created: int = 0
    updated: int = 0
    unchanged: int = 0
    outdated: int = 0
    """The store has a later version than the file."""
    suppressed: int = 0
    archived: int = 0
    invalid: int = 0
    conflicts: list[ImportConflict] = field(default_factory=list)
    changes: list[ImportedMemory] = field(default_factory=list)
    """The first 200 memories that were created, updated or archived."""
    differing: list[str] = field(default_factory=list)
    """The URIs of the memories that were corrected in the store, and so differ from their files."""

    def add(self, change: Change, outcome: str, conflicts: Mapping[str, object] = {}) -> None:
        """Count one memory's outcome. `conflicts` has the values that won where both sides had changed."""
        before, after, _ = change
        if outcome in ("conflict", "displaced"):
            is_ours = conflicts and all(getattr(before, name) == won for name, won in conflicts.items())
            self.conflicts.append(ImportConflict(after.id, after.uri, "store" if is_ours else "file"))
        elif outcome == "differing":
            self.outdated += 1
            self.differing.append(after.uri)
        elif outcome:
            setattr(self, outcome, getattr(self, outcome) + 1)
            if after != before and len(self.changes) < _CHANGES_NAMED:
                self.changes.append(ImportedMemory(after.uri or made_uri(after), outcome))


class SourceState(NamedTuple):
    """A file or folder that memories follow."""

    path: str
    """Relative to the current repository if it lies there, and else absolute."""
    project: str | None
    memories: int
    state: str
    """`current`, `behind`, `gone`, `unreadable`, or `unread` for a team's folder before its first sync."""
    problems: list[str]
    """What is wrong with it, each with its remedy."""


@dataclass(kw_only=True)
class Synced(Imported):
    """What a sync did or would do. `conflicts` and `differing` include those that earlier syncs left."""

    sources: list[SourceState] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """The files of the team's folder that were brought up to date."""
    problems: list[str] = field(default_factory=list)
    """All that a person should act on, each with its remedy. `memora sync --check` fails on any."""
