"""Importing files: check all of them, then write in short transactions, and follow them from then on."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields
from memora_cli.memory import Scope, Status
from memora_cli.settings.project import storable
from memora_cli.store import origins, sources
from memora_cli.store.origins import Holding
from memora_cli.store.sources import Followed, Location
from memora_cli.store.staging import Staging
from memora_cli.sync import following, places, planning, rows, team, trees
from memora_cli.sync.checking import Checker
from memora_cli.sync.formats.records import Options
from memora_cli.sync.matching import Entry
from memora_cli.sync.merging import Merge
from memora_cli.sync.planning import FileEntries, Step
from memora_cli.sync.report import Imported
from memora_cli.sync.stamps import Stamps, of_files, stamps_of
from memora_cli.sync.team import TeamFolder
from memora_cli.sync.walking import STDIN, files_at
from memora_cli.text.commands import command
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace

_PROBLEMS_NAMED = 10

Where = Callable[[Location], bool]


class TooMuch(Exception):
    """There is more to do than a hook has time for."""


class Importer:
    """One pass over some files. Call `check` for each, then `write_rows` and `write_prose`."""

    def __init__(
        self,
        workspace: Workspace,
        staging: Staging,
        report: Imported,
        *,
        is_sync: bool,
        most: int | None = None,
    ) -> None:
        self._workspace, self._staging, self._report, self._is_sync = workspace, staging, report, is_sync
        self._most = most
        self._names: set[tuple[str, str]] = set()
        self.checker = Checker(workspace, staging, is_sync=is_sync)
        self.files: dict[Location, int] = {}
        """The index of each file among the checker's sources."""
        self.flawed: set[Location] = set()
        """The files with a problem. Nothing leaves them."""
        self.skipped: set[int] = set()
        """The indexes of the files of which nothing is to be written."""
        self.changed: set[Location] = set()
        self.pruned: set[Location] = set()
        self.unpruned: set[Location] = set()
        """The files that memories have left without being archived."""
        self.outdated_trees: set[str] = set()
        """Other working trees that share a memory which has changed."""

    def check(self, file: str, options: Options) -> tuple[list[str], int]:
        """Read a file, unless it was read under another name. Return its first problems, and their number."""
        workspace = self._workspace
        if file != STDIN and places.place_of(workspace, file, options) in self.files:
            return [], 0
        source, index = places.source_at(workspace, file, options, self._names), len(self.checker.sources)
        named: list[str] = []
        bad = 0
        for bad, problem in enumerate(self.checker.check(source, options), 1):
            named += [problem] * (bad <= _PROBLEMS_NAMED)
        if source.origin:
            self.files[source.origin.place] = index
            self.flawed.update([source.origin.place] if bad else [])
        if index in self.checker.failed or (bad and not options.skip_invalid):
            self.skipped.add(index)
        return named, bad

    def skip(self, place: Location) -> None:
        """Leave all that a file holds as it is."""
        self.skipped.add(self.files[place])
        self.flawed.add(place)

    def is_prose(self, place: Location) -> bool:
        return self.files.get(place) in self.checker.prose

    def write_rows(self, asked: Iterable[Location], *, prune: bool) -> int:
        """Store the rows of data files. Return how many memories have left the places asked for, and stay."""
        workspace, files, dry_run = self._workspace, self.checker.sources, self._report.dry_run
        passed = self.checker.prose | self.skipped
        staged = (
            (one for one in self._staging if one.source not in passed) if len(passed) < len(files) else ()
        )
        done, total = 0, len(self._staging)
        for batch in rows.batches(workspace, staged):
            workspace.progress("Importing", done, total)
            merges = (
                rows.preview(workspace, batch, files)
                if dry_run
                else rows.store(workspace, batch, files, is_sync=self._is_sync)
            )
            for one, merge in zip(batch, merges, strict=True):
                origin = files[one.source].origin
                self._count(merge, origin and origin.place)
            self._staging.meet(merge.change.after.id for merge in merges)
            done += len(batch)
        held = (one for place in asked for one in origins.records_at(workspace.db, place))
        gone = {
            one.memory_id: one.place for one in list(filter(self._has_left, held)) if not self._has_moved(one)
        }
        for merge in rows.archive(workspace, list(gone), dry_run=dry_run) if prune else ():
            self._count(merge, gone[merge.change.after.id])
        self.unpruned.update(() if prune else gone.values())
        return 0 if prune else len(gone)

    def _has_left(self, holding: Holding) -> bool:
        place = holding.place
        is_known = place in self.files or not Path(place.tree, place.path).exists()
        return is_known and not (
            self._staging.has_met(holding.memory_id) or place in self.flawed or self.is_prose(place)
        )

    def _has_moved(self, holding: Holding) -> bool:
        """Tell whether a sync may leave a row's memory to another file that has it too."""
        db = self._workspace.db
        if not self._is_sync or len(origins.holdings_of(db, holding.memory_id)) == 1:
            return False
        if not self._report.dry_run:
            with db.write():
                origins.release(db, holding)
        return True

    def write_prose(
        self, asked: Iterable[Location], is_known: Where, may_prune: Where, folder: TeamFolder | None = None
    ) -> list[Step]:
        """Follow the Markdown files, and the team's folder if given. Return what has left them, and stays."""
        groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        groups.update({(place.tree, place.scope): [] for place in asked})
        usable = self.checker.prose - self.skipped
        for one in self._staging if usable else ():
            if one.source in usable and (origin := self.checker.sources[one.source].origin):
                entry = Entry(*origin, "rule", clean_fields(one.fields))
                groups[origin.place.tree, origin.place.scope].append(entry)
        readings = [FileEntries(*key, "rule", entries, is_known) for key, entries in groups.items()]
        if folder:
            tree, _, scope = trees.team_place(folder.tree)
            readings.append(FileEntries(tree, scope, "shared", folder.entries, is_known))
        staying = []
        with nullcontext() if self._report.dry_run else trees.one_at_a_time(self._workspace):
            for reading in readings:
                staying += self._follow(reading, may_prune, folder or self._team_folder(reading))
        if not self._report.dry_run:
            rows.link(self._workspace, self._staging)
        return staying

    def _team_folder(self, reading: FileEntries) -> TeamFolder:
        """Return the folder with the rule files' cues, which is empty until its user has asked for it."""
        is_read = reading.entries and any(
            map(trees.is_team, sources.in_trees(self._workspace.db, reading.tree))
        )
        return team.read(self._workspace, reading.tree) if is_read else TeamFolder(reading.tree)

    def _follow(self, reading: FileEntries, may_prune: Where, folder: TeamFolder) -> list[Step]:
        workspace, db, tree = self._workspace, self._workspace.db, reading.tree
        ranked = trees.ranked(db, workspace.project_of(Path(tree)), tree) if tree else []
        steps = planning.steps_for(db, reading, ranked, folder.add_cues if reading.kind == "rule" else None)
        staying = {step for step in steps if not step.entry and step.place and not may_prune(step.place)}
        steps = [Step(step.known, uri=step.uri) if step in staying else step for step in steps]
        outcomes = following.preview(db, steps)
        if self._most and sum(merge.change.outcome != "unchanged" for _, merge in outcomes) > self._most:
            raise TooMuch
        for step, merge in outcomes if self._report.dry_run else following.apply(workspace, steps):
            self._count(merge, step.place)
            if merge.change.outcome != "unchanged":
                self.changed |= step.other_files()
            if len(ranked) > 1 and step.known and step.changes_base():
                self.outdated_trees |= trees.sharing(db, step.known.memory.id) - {tree}
        return [step for step in staying if step.known and step.known.memory.status is Status.ACTIVE]

    def _count(self, merge: Merge, place: Location | None) -> None:
        self._report.add(merge.change, merge.outcome, merge.conflicts)
        if place and (merge.change.outcome != "unchanged" or merge.outcome == "conflict"):
            self.changed.add(place)
        if place and merge.outcome == "archived":
            self.pruned.add(place)


def import_files(workspace: Workspace, paths: Sequence[str], options: Options) -> tuple[Imported, set[str]]:
    """Import files and folders. Return the report, and the other working trees that should be read again."""
    if options.prune and STDIN in paths:
        raise InputError("--prune compares a file with its last import, so it cannot read standard input.")
    options = options._replace(
        scope=options.scope._replace(project=workspace.project_named(options.scope.project))
    )
    asked = {path: places.place_of(workspace, path, options) for path in paths if path != STDIN}
    own_trees = {place.tree for place in asked.values()} - {""}
    for tree in own_trees | {workspace.tree()}:
        trees.adopt_released(workspace, tree)
    for tree in () if options.dry_run else own_trees:
        trees.tidy(workspace, tree)
    report = Imported(dry_run=options.dry_run)
    with closing(Staging()) as staging:
        importer = Importer(workspace, staging, report, is_sync=False)
        files = {path: _files(workspace, path, asked.get(path), options) for path in paths}
        stamps = {path: stamps_of(Path(path), files[path]) for path in asked}
        report.invalid = _check(workspace, importer, files, options)
        _write(workspace, importer, list(asked.values()), prune=options.prune, is_whole=not report.invalid)
        importer.checker.report(has_new=report.created > 0)
    if options.dry_run:
        return report, set()
    with workspace.db.write():
        for path, place in asked.items():
            if _can_be_followed(path):
                sources.put(workspace.db, _followed(workspace, importer, place, options, stamps[path]))
        outdated = importer.outdated_trees.union(*(trees.pass_on(workspace, tree) for tree in own_trees))
        sources.mark_unread(workspace.db, outdated)
    for tree in own_trees:
        trees.update_views(workspace, tree)
    return report, outdated


def is_missing(place: Location) -> bool:
    """Tell whether a file has been removed. One whose folder is away too may be on an unmounted disk."""
    path = Path(place.tree, place.path)
    return not os.path.lexists(path) and bool(place.tree or path.parent.is_dir())


def _can_be_followed(path: str) -> bool:
    """A pipe can't be read again, and a name that isn't Unicode can't be stored as it is."""
    real = Path(path).resolve()
    return (real.is_file() or real.is_dir()) and storable(real) == str(real) and not path.startswith("/dev/")


def _files(workspace: Workspace, path: str, place: Location | None, options: Options) -> list[str]:
    """Return the files that a path stands for. Under `--prune`, a known source may have none left."""
    if place and trees.team_place(place.tree).holds(place._replace(scope=str(Scope()))):
        raise InputError(f"{path} belongs to the team's folder, which `{command('sync')}` reads.")
    db = workspace.db
    is_source = place and any(one.place == place for one in sources.in_trees(db, place.tree))
    may_be_empty = options.prune and place and (is_source or origins.count_at(db, place))
    try:
        return [] if may_be_empty and not Path(path).exists() else files_at(path, workspace.notify)
    except InputError:
        if may_be_empty:
            return []
        raise


def _check(workspace: Workspace, importer: Importer, files: dict[str, list[str]], options: Options) -> int:
    """Return the number of bad rows and files, if they are to be skipped.

    A file that cannot be read stops the import only if it was named itself.
    """
    named: list[str] = []
    bad = excused = 0
    for file in dict.fromkeys(file for some in files.values() for file in some):
        problems, number = importer.check(file, options)
        named, bad = (named + problems)[:_PROBLEMS_NAMED], bad + number
        is_unreadable = len(importer.checker.sources) - 1 in importer.checker.failed
        excused += number if is_unreadable and file not in files else 0
    if bad > len(named):
        named.append(f"There are {bad - len(named):,} more like these.")
    if bad and not (importer.checker.staged and (options.skip_invalid or bad == excused)):
        advice = " --skip-invalid imports the rest." if importer.checker.staged else ""
        raise InputError("\n".join(named) + ("\n" if bad > 1 else " ") + f"Nothing was imported.{advice}")
    for problem in named:
        workspace.notify(f"Skipped: {problem}")
    return bad


def _write(
    workspace: Workspace, importer: Importer, asked: Sequence[Location], *, prune: bool, is_whole: bool
) -> None:
    def is_asked(place: Location) -> bool:
        return place in importer.files or any(one.holds(place) for one in asked)

    def is_known(place: Location) -> bool:
        if place in importer.files:
            return importer.files[place] not in importer.skipped
        return not Path(place.tree, place.path).exists() and (is_asked(place) or is_missing(place))

    prunes = prune and is_whole
    gone = importer.write_rows(asked, prune=prunes)
    staying = importer.write_prose(asked, is_known, lambda place: prunes and is_asked(place))
    left = [step.place for step in staying if step.place and is_asked(step.place)]
    importer.unpruned.update(left)
    if prune and not is_whole:
        workspace.notify("Nothing was pruned, since a skipped row may be a memory that should stay.")
    elif is_whole and gone + len(left):
        workspace.notify(
            f"{count(gone + len(left), 'memory')} left since an earlier import. "
            "--prune would archive that now, and the next sync will."
        )


def _followed(
    workspace: Workspace, importer: Importer, place: Location, options: Options, stamps: Stamps
) -> Followed:
    source = trees.followed(
        workspace,
        place,
        options,
        is_data=place in importer.files and not importer.is_prose(place),
        links=[
            real for path in of_files(stamps) if (real := os.path.realpath(path)) != os.path.normpath(path)
        ],
    )
    is_behind = any(place.holds(one) for one in importer.unpruned | importer.flawed)
    return source if is_behind else source._replace(stamps=stamps)
