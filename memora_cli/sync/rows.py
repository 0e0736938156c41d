"""Storing the rows of data files, in short transactions, so that memory use doesn't grow with the file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from memora_cli.errors import Conflict, NotFound
from memora_cli.fields import clean_fields
from memora_cli.memories import writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Status
from memora_cli.store import graph, memories, origins, sources, versions
from memora_cli.store.origins import Base, Holding
from memora_cli.store.sources import Location
from memora_cli.store.staging import Staged, Staging
from memora_cli.sync import merging
from memora_cli.sync.checking import identity
from memora_cli.sync.merging import Merge
from memora_cli.sync.places import Source
from memora_cli.sync.stamps import path_of
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace

_BATCH, _BATCH_WHILE_EMBEDDING = 32, 256
_BATCH_CHARS = 100_000
"""A recall's log entry waits for the transaction that is open, so each is kept short.

While embedding, the store is free nearly all the time, and larger batches group better by length.
"""


def batches(workspace: Workspace, staged: Iterable[Staged]) -> Iterator[list[Staged]]:
    """Yield batches in which no two records mean one memory. A move lands before what follows it."""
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


def preview(workspace: Workspace, batch: Sequence[Staged], files: Sequence[Source]) -> list[Merge]:
    """Return what each record would do."""
    return [
        merging.merge(workspace.db, clean_fields(one.fields), one.revisions, _place(files[one.source]))
        for one in batch
    ]


def store(
    workspace: Workspace, batch: Sequence[Staged], files: Sequence[Source], *, is_sync: bool
) -> list[Merge]:
    """Write a batch in one transaction, and return what each record did."""
    db = workspace.db
    staged = {one.identity: one for one in batch}
    merges: dict[str, Merge] = {}

    def plan(fields: Fields) -> list[Change]:
        one = staged[identity(fields)]
        merges[one.identity] = merging.merge(db, fields, one.revisions, _place(files[one.source]))
        return [merges[one.identity].change]

    def made(changes: Sequence[Change]) -> list[Merge]:
        return [
            merges[one.identity]._replace(change=change) for one, change in zip(batch, changes, strict=True)
        ]

    def also(changes: Sequence[Change]) -> None:
        for one, merge in zip(batch, made(changes), strict=True):
            _remember_their_side(workspace, merge, one.revisions)
            _remember_file(workspace, files[one.source], one, merge, is_sync=is_sync)

    return made(writer.write(workspace, [one.fields for one in batch], plan, keep_secrets=True, also=also))


def link(workspace: Workspace, staging: Staging) -> None:
    """Add the records' links. This comes last, since one may lead to a memory further down the file."""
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


def archive(workspace: Workspace, gone: Sequence[str], *, dry_run: bool) -> Iterator[Merge]:
    """Archive the memories whose rows have left their files."""
    db = workspace.db

    def plan(fields: Fields) -> list[Change]:
        memory = memories.by_id(db, fields["id"])
        if memory is None or memory.status is not Status.ACTIVE:
            return []
        return [Change(memory, replace(memory, status=Status.ARCHIVED), merging.PRUNED)]

    for start in range(0, len(gone), _BATCH):
        records = [{"id": key} for key in gone[start : start + _BATCH]]
        changes = (
            [one for fields in records for one in plan(fields)]
            if dry_run
            else writer.write(workspace, records, plan)
        )
        yield from (Merge(change, "archived") for change in changes)


def release_rows(workspace: Workspace, file: Path) -> None:
    """Forget what a followed file held before an export replaced it, so that no sync prunes by that."""
    db = workspace.db
    for source in sources.everything(db):
        if path_of(source) == file.resolve():
            with db.write():
                origins.release_all(db, source.place)


def _place(file: Source) -> Location | None:
    return file.origin and file.origin.place


def _remember_their_side(workspace: Workspace, merge: Merge, revisions: Sequence[str]) -> None:
    db, channel = workspace.db, workspace.channel
    (before, after, action), theirs = merge.change, merge.theirs
    if theirs is None:
        return
    versions.learn(db, after.id, [*revisions, versions.revision(theirs)])
    if before is None or not action or after != memories.by_id(db, after.id):
        return
    if merge.conflicts and all(getattr(before, name) == won for name, won in merge.conflicts.items()):
        lost: Fields = {name: getattr(theirs, name) for name in merge.conflicts}
        versions.append(db, replace(after, **lost), channel=channel, action="imported, in conflict")
        versions.append(db, after, channel=channel, action="kept over a conflict")
    if versions.revision(after) != versions.revision(theirs):
        origins.keep_merged_state(db, after.id, theirs)


def _remember_file(workspace: Workspace, file: Source, row: Staged, merge: Merge, *, is_sync: bool) -> None:
    """Note that a file holds a memory, unless its row has no text or amends a Markdown file's memory."""
    db, (before, after, _) = workspace.db, merge.change
    base = origins.base_of(db, after.id) if before else None
    if file.origin is None or "content" not in row.fields or (base and base.kind != "record"):
        return
    origins.hold(db, Holding(file.origin.place, after.id, file.origin.name))
    # An export has its revisions for a base, and its conflicts are kept only where nobody may have seen them.
    conflicts = {
        **(base.conflicts if base else {}),
        **(merge.conflicts if is_sync or not row.revisions else {}),
    }
    if conflicts or not row.revisions:
        given = {} if row.revisions else merging.said(row.fields)
        origins.put_base(db, after.id, Base("record", given, conflicts=conflicts))
