"""What an import or a sync reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memora_cli.store import memories, origins
from memora_cli.store.sources import Followed
from memora_cli.sync import trees
from memora_cli.text.commands import command
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace

_RUN_SYNC = f"Run `{command('sync')}`."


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


def describe(workspace: Workspace, report: Synced, found: Sequence[tuple[Followed, bool]]) -> None:
    """Fill in the state of each source, given whether it had news, and what differs or is in conflict."""
    db, covered = workspace.db, {source.place.tree for source, _ in found}
    held = {tree: Counter(holding.place for holding in origins.prose_in(db, tree)) for tree in covered}
    for source, has_news in found:
        if source.is_data:
            total = origins.count_at(db, source.place)
        else:
            total = sum(
                number for file, number in held[source.place.tree].items() if trees.reads(source, file)
            )
        if total or source.place.file.exists() or has_news:
            report.sources.append(_state(workspace, source, total, is_behind=has_news and report.dry_run))
            report.problems += report.sources[-1].problems

    def is_covered(memory_id: str) -> bool:
        return any(holding.place.tree in covered for holding in origins.holdings_of(db, memory_id))

    new_conflicts, bases = {conflict.id for conflict in report.conflicts}, origins.in_conflict(db)
    for memory in memories.by_ids(db, filter(is_covered, bases)).values():
        is_open = any(getattr(memory, name) == won for name, won in bases[memory.id].conflicts.items())
        if is_open and memory.id not in new_conflicts:
            report.conflicts.append(ImportConflict(memory.id, memory.uri, "file"))
    for memory_id, uri, _ in report.conflicts:
        problem = f"{uri} was changed both in its file and in the store"
        if report.dry_run and memory_id in new_conflicts:
            report.problems.append(f"{problem}. {_RUN_SYNC}")
        elif origins.base_of(db, memory_id):
            report.problems.append(
                f"{problem}, and `{command('history', uri)}` shows both. "
                f"`{command('sync', '--accept', uri)}` settles it, "
                f"or `{command('rollback', uri)}` takes the other version."
            )
    corrected = memories.by_ids(db, filter(is_covered, origins.corrected(db))).values()
    in_conflict = {conflict.uri for conflict in report.conflicts}
    report.differing = sorted({*report.differing, *(memory.uri for memory in corrected)} - in_conflict)


def label(workspace: Workspace, source: Followed) -> str:
    """Return a source's path, relative to the current repository if it lies there."""
    return source.place.path if source.place.tree in ("", workspace.tree()) else str(source.place.file)


def _state(workspace: Workspace, source: Followed, held: int, *, is_behind: bool) -> SourceState:
    path, state = label(workspace, source), "current"
    problems = [
        f"{problem} Until then it is not read, and nothing of it changes." for problem in source.problems
    ]
    if not (problems or source.place.file.exists()):
        state = "gone"
        if is_behind:
            problems.append(f"{path} has gone, and {count(held, 'memory')} of it can still show. {_RUN_SYNC}")
    elif is_behind:
        state = "behind"
        problems.append(
            f"{path} {'has changed since it was read' if held else 'is not read yet'}. {_RUN_SYNC}"
        )
    return SourceState(path, source.project, held, "unreadable" if source.problems else state, problems)
