"""Importing files: check all of them, then write in short transactions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from memora_cli.errors import Conflict, InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.formats.records import Options
from memora_cli.memory import Status
from memora_cli.sources import finding, merging
from memora_cli.sources.checking import Checker, identity
from memora_cli.sources.finding import Source
from memora_cli.sources.merging import Merge
from memora_cli.store import graph, memories, origins, versions
from memora_cli.store.staging import Staged, Staging
from memora_cli.text.safe import count
from memora_cli.text.uris import made_uri
from memora_cli.workspace import Workspace
from memora_cli.write import writer
from memora_cli.write.writer import Change, Fields

_BATCH, _BATCH_WHILE_EMBEDDING = 32, 256
_BATCH_CHARS = 100_000
"""A recall's log entry waits for the transaction that is open, so each is kept short.

While embedding, the store is free nearly all the time, and larger batches group better by length.
"""
_PROBLEMS_NAMED = 10
_CHANGES_NAMED = 200


class ImportedMemory(NamedTuple):
    uri: str
    outcome: str


class Clash(NamedTuple):
    """A memory that both the store and the file had changed. Its history holds both versions."""

    id: str
    uri: str
    kept: str
    """`store` or `file`: whose version is the later, and so the current one."""


@dataclass(kw_only=True)
class Imported:
    """How many records had each outcome."""

    dry_run: bool
    created: int = 0
    updated: int = 0
    unchanged: int = 0
    outdated: int = 0
    """The store has a later version than the export."""
    suppressed: int = 0
    archived: int = 0
    invalid: int = 0
    conflicts: list[Clash] = field(default_factory=list)
    changes: list[ImportedMemory] = field(default_factory=list)
    """The first 200 memories that were created, updated or archived."""

    def add(self, change: Change, outcome: str) -> None:
        memory = change.after
        if outcome == "conflict":
            self.conflicts.append(
                Clash(memory.id, memory.uri, "store" if memory == change.before else "file")
            )
            return
        setattr(self, outcome, getattr(self, outcome) + 1)
        if memory != change.before and len(self.changes) < _CHANGES_NAMED:
            self.changes.append(ImportedMemory(memory.uri or made_uri(memory), outcome))


def import_files(workspace: Workspace, paths: Sequence[str], options: Options) -> Imported:
    if options.prune and finding.STDIN in paths:
        raise InputError("--prune compares a file with its last import, so it cannot read standard input.")
    report = Imported(dry_run=options.dry_run)
    with closing(Staging()) as staging:
        checker = Checker(workspace, staging, options)
        report.invalid = _check(workspace, checker, paths, options)
        checker.report()
        done, total = 0, len(staging)
        for batch in _batches(workspace, staging):
            workspace.progress("Importing", done, total)
            outcomes = (
                _try(workspace, batch) if options.dry_run else _store(workspace, batch, checker.sources)
            )
            for change, outcome in outcomes:
                report.add(change, outcome)
            staging.meet(change.after.id for change, _ in outcomes)
            done += len(batch)
        if not options.dry_run:
            _link(workspace, staging)
        gone = _gone(workspace, paths, options, staging)
        if gone and options.prune and report.invalid:
            workspace.notify("Nothing was pruned, since a skipped row may be a memory that should stay.")
        elif options.prune:
            for change in _archive(workspace, gone, dry_run=options.dry_run):
                report.add(change, "archived")
        elif gone and not report.invalid:
            workspace.notify(
                f"--prune would archive {count(len(gone), 'memory')} that left since an earlier import."
            )
    return report


def _check(workspace: Workspace, checker: Checker, paths: Sequence[str], options: Options) -> int:
    """Returns the number of bad rows, if they are to be skipped."""
    taken: set[str] = set()
    named, bad = [], 0
    for file in dict.fromkeys(file for path in paths for file in finding.files_at(path)):
        for problem in checker.check(finding.source_at(workspace.db, file, options, taken)):
            bad += 1
            if bad <= _PROBLEMS_NAMED:
                named.append(problem)
    if bad > len(named):
        named.append(f"There are {bad - len(named):,} more like these.")
    if bad and not (options.skip_invalid and checker.staged):
        advice = " --skip-invalid imports the rest." if checker.staged else ""
        raise InputError("\n".join(named) + ("\n" if bad > 1 else " ") + f"Nothing was imported.{advice}")
    for problem in named:
        workspace.notify(f"Skipped: {problem}")
    return bad


def _batches(workspace: Workspace, staged: Iterable[Staged]) -> Iterator[list[Staged]]:
    """No two records of a batch mean the same memory, and a move lands before what follows it."""
    batch: list[Staged] = []
    meant: set[str] = set()
    size = _BATCH if workspace.settings.embedding.provider == "none" else _BATCH_WHILE_EMBEDDING
    chars = 0
    for one in staged:
        ours = merging.target(workspace.db, clean_fields(one.fields))
        is_full = len(batch) >= size or chars > _BATCH_CHARS
        if batch and (is_full or batch[-1].moves or (ours and ours.id in meant)):
            yield batch
            batch, meant, chars = [], set(), 0
        batch.append(one)
        meant.update([ours.id] if ours else [])
        chars += len(one.fields.get("content", ""))
    if batch:
        yield batch


def _try(workspace: Workspace, batch: Sequence[Staged]) -> list[tuple[Change, str]]:
    return [merging.merge(workspace.db, clean_fields(one.fields), one.revisions)[:2] for one in batch]


def _store(
    workspace: Workspace, batch: Sequence[Staged], files: Sequence[Source]
) -> list[tuple[Change, str]]:
    db = workspace.db
    revisions = {one.identity: one.revisions for one in batch}
    merges: dict[str, Merge] = {}

    def plan(fields: Fields) -> list[Change]:
        key = identity(fields)
        merges[key] = merging.merge(db, fields, revisions[key])
        return [merges[key].change]

    def also(changes: Sequence[Change]) -> None:
        for one, change in zip(batch, changes, strict=True):
            _remember_their_side(workspace, merges[one.identity]._replace(change=change), one.revisions)
            if origin := files[one.source].origin:
                origins.record(db, origin, change.after.id)

    changes = writer.write(workspace, [one.fields for one in batch], plan, keep_secrets=True, also=also)
    return [(change, merges[one.identity].outcome) for one, change in zip(batch, changes, strict=True)]


def _remember_their_side(workspace: Workspace, merge: Merge, revisions: Sequence[str]) -> None:
    db, channel = workspace.db, workspace.channel
    change, outcome, theirs = merge
    if theirs is None:
        return
    versions.learn(db, change.after.id, [*revisions, versions.revision(theirs)])
    if outcome == "conflict" and change.after == change.before == memories.by_id(db, theirs.id):
        versions.append(db, theirs, channel=channel, action="imported, in conflict")
        versions.append(db, change.after, channel=channel, action="kept over a conflict")


def _link(workspace: Workspace, staging: Staging) -> None:
    """Last, since a link may lead to a memory further down the file."""
    db, loose = workspace.db, 0
    for one, kind, uri in staging.links():
        with db.write():
            source = merging.target(db, clean_fields(one.fields))
            try:
                if source and (target := memories.resolve(db, uri, source.scope)).id != source.id:
                    graph.link(db, source.id, target.id, kind)
            except (NotFound, Conflict):
                loose += 1
    if loose:
        workspace.notify(f"Left out {count(loose, 'link')} to a URI that means no one memory here.")


def _gone(workspace: Workspace, paths: Sequence[str], options: Options, staging: Staging) -> list[str]:
    """The ids of the active memories that came from these paths before, and didn't this time."""
    places = (finding.place_of(path, options) for path in paths if path != finding.STDIN)
    earlier = (key for place in places for key in origins.ids_from(workspace.db, place, Status.ACTIVE))
    return list(dict.fromkeys(key for key in earlier if not staging.has_met(key)))


def _archive(workspace: Workspace, gone: Sequence[str], *, dry_run: bool) -> Iterator[Change]:
    db = workspace.db

    def plan(fields: Fields) -> list[Change]:
        memory = memories.by_id(db, fields["id"])
        if memory is None or memory.status is not Status.ACTIVE:
            return []
        return [Change(memory, replace(memory, status=Status.ARCHIVED), merging.PRUNED)]

    for start in range(0, len(gone), _BATCH):
        records = [{"id": key} for key in gone[start : start + _BATCH]]
        if dry_run:
            yield from (change for fields in records for change in plan(fields))
        else:
            yield from writer.write(workspace, records, plan)
