"""The one path from files to the store: read entries, plan a step for each memory, then preview or apply."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from memora_cli.errors import Conflict, NotFound
from memora_cli.memory import Scope, Status
from memora_cli.store import graph, memories, origins
from memora_cli.store.origins import Base, Holding
from memora_cli.store.sources import Location
from memora_cli.store.staging import Staging
from memora_cli.sync import applying, merging, places, planning, team, trees
from memora_cli.sync.discovery import STDIN
from memora_cli.sync.entries import PIPE, Reader
from memora_cli.sync.formats.records import Options
from memora_cli.sync.matching import Entry, Known
from memora_cli.sync.merging import Merge
from memora_cli.sync.places import InputFile
from memora_cli.sync.planning import FileEntries, Step
from memora_cli.sync.report import ImportConflict, Imported, ImportedMemory
from memora_cli.sync.team import TeamFolder
from memora_cli.text.safe import count
from memora_cli.text.uris import made_uri
from memora_cli.workspace import Workspace

_CHANGES_NAMED = 200
_HOOK_CHANGES = 40
"""A hook changes no more memories than this. The rest is for a process of its own."""

PlaceTest = Callable[[Location], bool]


class TooMuch(Exception):
    """There is more to do than a hook has time for."""


class Importer:
    """One pass over some files. Call `read` for each, and then `write`."""

    def __init__(
        self, workspace: Workspace, report: Imported, *, is_sync: bool, hurried: bool = False
    ) -> None:
        self._workspace, self._is_sync = workspace, is_sync
        self._names: set[tuple[str, str]] = set()
        self._met: Staging[bool] = Staging()
        """The ids of the stored memories that rows turned out to mean."""
        self.report, self.hurried = report, hurried
        self.imports = places.Imports(workspace)
        self.reader = Reader(workspace, is_sync=is_sync)
        self.files: dict[Location, InputFile] = {}
        self.changed: set[Location] = set()
        self.unpruned: list[Location] = []
        """The file of each memory that has left it without being archived."""
        self.outdated_trees: set[str] = set()
        """Other working trees that share a memory which has changed."""

    def read(self, path: str, options: Options) -> InputFile:
        """Stage a file's entries, unless it was read under another name."""
        if path != STDIN and (same := self.files.get(places.place_of(self._workspace, path, options))):
            return same
        file = places.input_file(self._workspace, path, options, self._names)
        self.reader.read(file)
        if file.place:
            self.files[file.place] = file
        if file.place and file.is_prose and not file.is_skipped:
            file.former_places = [other.place for other in self.imports.doubled_by(file.place, options)]
            self.imports.by_file[places.real_path(file.place)][file.place] = options
        return file

    def write(
        self,
        asked: Sequence[Location],
        is_known: PlaceTest,
        may_prune: PlaceTest,
        folder: TeamFolder | None = None,
    ) -> None:
        """Bring the store in line with all that was read, and with the team's folder if it is given.

        `is_known` tells whether the entries are all that a file says now, as they are for one that has gone.
        """
        workspace, dry_run = self._workspace, self.report.dry_run
        for moves in (True, False):  # another row may want the URI that a move frees
            rows = (Step(None, row) for row in self._entries() if row.kind == "record" and row.moves == moves)
            self._run(applying.row_batches(workspace, rows), len(self.reader.entries))
        self._run(applying.row_batches(workspace, self._rows_that_left(asked, may_prune)), None)
        with nullcontext() if dry_run else trees.one_at_a_time(workspace):
            for group in self._prose(asked, is_known, folder):
                self._follow(group, may_prune, folder)
        if not dry_run:
            self._link()

    def _entries(self) -> Iterator[Entry]:
        skipped = {file.place or PIPE for file in self.reader.files if file.is_skipped}
        return (entry for entry in self.reader.entries if entry.place not in skipped)

    def _run(self, batches: Iterable[list[Step]], total: int | None) -> None:
        """Preview or apply each batch, and count what it does."""
        workspace, done = self._workspace, 0
        for batch in batches:
            workspace.progress("Importing", done, total)
            if self.report.dry_run:
                outcomes = applying.preview(workspace.db, batch)
            else:
                outcomes = applying.apply(workspace, batch, is_sync=self._is_sync)
            for step, merge in outcomes:
                self._count(step, merge)
            done += len(batch)

    def _count(self, step: Step, merge: Merge) -> None:
        report, (before, after, _) = self.report, merge.change
        if merge.outcome in ("conflict", "displaced"):
            kept = "store" if merge.is_won_by_store else "file"
            report.conflicts.append(ImportConflict(after.id, after.uri, kept))
        elif merge.outcome == "differing":
            report.outdated += 1
            report.differing.append(after.uri)
        elif merge.outcome:
            setattr(report, merge.outcome, getattr(report, merge.outcome) + 1)
            if after != before and len(report.changes) < _CHANGES_NAMED:
                report.changes.append(ImportedMemory(after.uri or made_uri(after), merge.outcome))
        if step.is_row:
            self._met.put(after.id, True)
        if step.place and (merge.change.outcome != "unchanged" or merge.conflicts):
            self.changed |= {step.place, *step.other_files()}

    def _rows_that_left(self, asked: Sequence[Location], may_prune: PlaceTest) -> Iterator[Step]:
        """Yield a step for each memory whose row is no longer in its data file."""
        db = self._workspace.db
        data_files = [place for place, file in self.files.items() if not (file.is_prose or file.problems)]
        held = [origins.records_at(db, place) for place in data_files]
        if not self._is_sync:  # a deleted data file loses its memories only where a person names it
            for place in asked:
                held.append(row for row in origins.records_at(db, place) if places.is_removed(row.place))
        left = {row.memory_id: row for rows in held for row in rows if not self._met.get(row.memory_id)}
        for memory_id, holding in left.items():
            if not may_prune(holding.place):
                self.unpruned.append(holding.place)
            elif memory := memories.by_id(db, memory_id):
                # A sync leaves the memory to another file that has it too, and --prune does not.
                others = [] if self._is_sync else origins.holdings_of(db, memory_id)
                yield Step(Known(memory, Base("record", {})), uri=memory.uri, released=[holding, *others])

    def _prose(
        self, asked: Sequence[Location], is_known: PlaceTest, folder: TeamFolder | None
    ) -> Iterator[FileEntries]:
        """Yield the entries of Markdown files by working tree and scope, within which a rule may move."""
        entries: dict[tuple[str, str], list[Entry]] = {(place.tree, place.scope): [] for place in asked}
        for entry in self._entries():
            if entry.kind == "rule":
                entries.setdefault((entry.place.tree, entry.place.scope), []).append(entry)
        taken_over: dict[tuple[str, str], list[Holding]] = defaultdict(list)
        for place, file in self.files.items():
            for former in file.former_places:
                taken_over[place.tree, place.scope] += origins.prose_at(self._workspace.db, former)
        for (tree, scope), found in entries.items():
            yield FileEntries(tree, scope, "rule", found, is_known, taken_over[tree, scope])
        if folder:
            yield FileEntries(folder.tree, str(Scope()), "shared", folder.entries, is_known)

    def _follow(self, group: FileEntries, may_prune: PlaceTest, folder: TeamFolder | None) -> None:
        """Pair a group's entries with memories, and run the steps that have anything to write."""
        workspace, db, tree = self._workspace, self._workspace.db, group.tree
        ranked = trees.ranked(db, workspace.project_of(Path(tree)), tree) if tree else []
        if folder is None and group.entries and trees.reads_team(db, tree):
            folder = team.read(workspace, tree)  # for the cues of the rules
        steps = planning.steps_for(db, group, ranked, folder.add_cues if folder else None)
        for step in steps:
            if step.known and step.place and not step.entry and not may_prune(step.place):
                if step.known.memory.status is Status.ACTIVE:
                    self.unpruned.append(step.place)
                step.released = []
        outcomes = applying.preview(db, steps)
        if self.hurried and sum(merge.change.outcome != "unchanged" for _, merge in outcomes) > _HOOK_CHANGES:
            raise TooMuch
        busy = []
        for step, merge in outcomes:
            if self.report.dry_run or applying.is_idle(step, merge):
                self._count(step, merge)
            else:
                busy.append(step)
            if not self.report.dry_run:
                applying.warn_of_guard(workspace, step)
        self._run(applying.prose_batches(busy), len(busy))
        for step in steps:
            if len(ranked) > 1 and step.known and step.changes_base():
                self.outdated_trees |= trees.holders_of(db, step.known.memory.id) - {tree}

    def _link(self) -> None:
        """Add the records' links. This comes last, since one may lead to a memory further down the file."""
        db, loose = self._workspace.db, 0
        for entry in self._entries():
            for kind, uri in entry.links:
                try:
                    with db.write():
                        source = merging.target(db, entry.fields)
                        if source and (target := memories.resolve(db, uri, source.scope)).id != source.id:
                            graph.link(db, source.id, target.id, kind)
                except (NotFound, Conflict):
                    loose += 1
        if loose:
            self._workspace.notify(f"Left out {count(loose, 'link')} to a URI that means no one memory here.")
