"""Bringing memories up to date with the files and folders that they follow."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.settings.project import repository_root
from memora_cli.store import origins, sources
from memora_cli.store.sources import Followed, Location
from memora_cli.store.staging import Staging
from memora_cli.sync import places, renames, team, trees
from memora_cli.sync.importing import Importer, TooMuch, is_missing
from memora_cli.sync.matching import wordings
from memora_cli.sync.report import Imported
from memora_cli.sync.stamps import Stamps, has_changed, of_files, path_of, stamps_of
from memora_cli.sync.team import TeamFolder
from memora_cli.sync.walking import files_at
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace

_HOOK_BYTES = 150_000
_HOOK_CHANGES = 40
"""A hook reads and changes no more than this. The rest is for a process of its own."""

_OPENING_BYTES = 2000
"""Opening a rule file takes about as long as reading so much of one."""

Found = list[tuple[Followed, bool]]
"""Sources as they were found, each with whether it had anything new."""


def sync_trees(
    workspace: Workspace,
    report: Imported,
    wanted: dict[str, list[Followed]],
    *,
    only_touched: bool = False,
    hurried: bool = False,
) -> Found:
    """Sync the sources of some working trees, and then those of the trees that this has outdated.

    `only_touched` trusts `stat` about which files to read. A hurried sync may raise `TooMuch`.
    """
    db, found = workspace.db, []
    waiting = dict(wanted)
    while waiting:
        tree = next(iter(waiting))
        is_wanted = wanted.pop(tree, None) is not None
        with closing(Staging()) as staging:
            own_report = report if is_wanted else Imported(dry_run=report.dry_run)
            importer = Importer(
                workspace, staging, own_report, is_sync=True, most=_HOOK_CHANGES if hurried else None
            )
            one = _TreeSync(workspace, importer, tree, only_touched=only_touched, hurried=hurried)
            result = one.run(waiting.pop(tree), dry_run=report.dry_run)
        found += result if is_wanted else []
        if tree and not report.dry_run:
            with db.write():
                outdated = importer.outdated_trees | trees.pass_on(workspace, tree)
                sources.mark_unread(db, outdated)
                trees.update_views(workspace, tree)
            waiting |= {other: sources.in_trees(db, other) for other in sorted(outdated - waiting.keys())}
    return found


def sync_again(workspace: Workspace, outdated: Iterable[str]) -> None:
    """Sync what was touched or marked unread in some working trees, and report nothing."""
    wanted = {tree: sources.in_trees(workspace.db, tree) for tree in outdated if trees.is_there(tree)}
    sync_trees(workspace, Imported(dry_run=False), wanted, only_touched=True)


def is_behind(workspace: Workspace, followed: Sequence[Followed]) -> bool:
    """Tell whether any file of these sources is new, changed or gone. If none is, note the new stamps."""
    fresh = []
    for source in filter(has_changed, followed):
        path = path_of(source)
        files = map(str, team.files_in(Path(source.place.tree))) if trees.is_team(source) else _files(source)
        fresh.append(source._replace(stamps=stamps_of(path, files)))
        if not source.stamps or of_files(fresh[-1].stamps) != of_files(source.stamps):
            return True
    with workspace.db.write(durable=False):
        for source in fresh:
            sources.put(workspace.db, source)
    return False


class _TreeSync:
    """Reads the sources of one working tree together, so that a rule can move from one file to another."""

    def __init__(
        self, workspace: Workspace, importer: Importer, tree: str, *, only_touched: bool, hurried: bool
    ) -> None:
        self._workspace, self._importer, self._tree, self._hurried = workspace, importer, tree, hurried
        self._only_touched, self._bytes = only_touched, 0
        self._read: dict[Location, Followed] = {}
        self._files: dict[Location, set[Location]] = defaultdict(set)
        self._paths: set[Path] = set()
        self._untouched: set[Location] = set()
        self._unread: list[Location] = []
        """Where nothing is known now, so that all stays as it was."""

    def run(self, followed: Sequence[Followed], *, dry_run: bool) -> Found:
        workspace, importer = self._workspace, self._importer
        folder = next((self._read_team(source) for source in followed if trees.is_team(source)), None)
        for source in followed:
            if not trees.is_team(source):
                self._read_source(source)
        self._read_moved([source for source in followed if has_changed(source) and not trees.is_team(source)])
        if folder:
            self._read_cued(folder)
        else:
            self._unread.append(trees.team_place(self._tree))
        data = [place for place in self._read if place in importer.files and not importer.is_prose(place)]
        importer.write_rows(data, prune=True)
        prose = [place for place, source in self._read.items() if not source.options.get("is_data")]
        importer.write_prose(prose, self._is_known, lambda place: place not in importer.flawed, folder)
        self._note_emptied()
        if not dry_run:
            if folder:
                team.link_superseded(workspace, folder)
            with workspace.db.write():
                for source in self._read.values():
                    sources.put(workspace.db, source)
        return [(source, self._has_news(place)) for place, source in self._read.items()]

    def _note_emptied(self) -> None:
        """Mark the sources that went and took memories along. One that was only renamed needs no mention."""
        for place, source in self._read.items():
            took_some = source.options.get("emptied") or any(map(place.holds, self._importer.pruned))
            emptied = bool(took_some and not path_of(source).exists())
            self._read[place] = source._replace(options=source.options | {"emptied": emptied})

    def _has_news(self, place: Location) -> bool:
        return any(place.holds(one) or one in self._files[place] for one in self._importer.changed)

    def _is_known(self, place: Location) -> bool:
        if place in self._importer.files:
            return self._importer.files[place] not in self._importer.skipped
        return place not in self._untouched and not any(one.holds(place) for one in self._unread)

    def _read_source(self, source: Followed) -> None:
        path, place = path_of(source), source.place
        if source.options.get("is_data") and not has_changed(source):
            self._read[place] = source
            return
        files = _files(source)
        stamps = stamps_of(path, files)
        if not path.exists() and not is_missing(place):
            self._unread.append(place)
        problems = [problem for file in files for problem in self._read_file(source, file, stamps)]
        if self._tree:
            problems = [problem.replace(f"{self._tree}{os.sep}", "") for problem in problems]
        self._read[place] = source._replace(stamps=stamps, problems=problems)

    def _read_file(self, source: Followed, file: str, stamps: Stamps) -> list[str]:
        """Read a file, unless it has become more than was imported, and return its problems."""
        options = trees.options_of(source)
        place = places.place_of(self._workspace, file, options)
        self._files[source.place].add(place)
        root = Path(self._tree) if self._tree else repository_root(path_of(source))
        is_outside = root and not team.is_inside(Path(file), root)
        if is_outside and os.path.realpath(file) not in source.options.get("links", ()):
            self._unread.append(place)
            return [f"{file} leads outside the repository. `{command('import', file)}` allows that."]
        self._paths.add(Path(place.tree, place.path))
        stamp = stamps[key := str(Path(file).absolute())]
        if self._only_touched and not source.problems and stamp == source.stamps.get(key):
            self._untouched.add(place)
            return []
        self._spend(_OPENING_BYTES + (stamp[0] if stamp else 0))
        problems, _ = self._importer.check(file, options)
        was_data = source.options.get("is_data") or any(origins.records_at(self._workspace.db, place))
        if self._tree and not (problems or was_data or self._importer.is_prose(place)):
            self._importer.skip(place)
            return [f"{file} holds records, not rules. `{command('import', file)}` reads those."]
        return problems

    def _read_team(self, source: Followed) -> TeamFolder:
        """Read the team's folder. If what it says of rules has changed, every rule file is read too."""
        self._spend(_OPENING_BYTES // 10 * len(source.stamps))
        folder = team.read(self._workspace, self._tree)
        cues = str(Path(self._tree, team.CUES))
        touched = [
            path
            for path in of_files(source.stamps | folder.stamps)
            if source.stamps.get(path) != folder.stamps.get(path)
        ]
        if any(path.startswith(cues) for path in touched) or folder.retired() != source.options.get(
            "retired", []
        ):
            self._only_touched = False
        elif self._only_touched and source.stamps and not touched:
            folder.entries.clear()
            self._unread.append(source.place)
        self._unread += [source.place._replace(path=path) for path in folder.problems]
        options, problems = source.options | {"retired": folder.retired()}, list(folder.problems.values())
        self._read[source.place] = source._replace(options=options, stamps=folder.stamps, problems=problems)
        return folder

    def _read_cued(self, folder: TeamFolder) -> None:
        """Follow the rule files that the team has cues for."""
        workspace, root = self._workspace, Path(self._tree)
        for file in sorted({root / cue.fields["file"] for cue in folder.cues}):
            if team.is_inside(file, root) and renames.is_rule_file(file) and not self._is_read(file):
                place = places.place_of(workspace, str(file), trees.DEFAULT_OPTIONS)
                if place.tree == self._tree:  # and not a submodule's
                    self._read_source(trees.followed(workspace, place))

    def _is_read(self, file: Path) -> bool:
        return file.resolve() in self._paths

    def _read_moved(self, changed: Sequence[Followed]) -> None:
        """Look for each file that has gone, by its text, and follow it in its new place."""
        search = renames.Search(self._tree, self._is_read, hurried=self._hurried)
        for (top, old), rules in self._missing(changed).items():
            source = self._read[top]
            if new := search.new_place(Path(old.tree, old.path), path_of(source), rules):
                place = places.place_of(self._workspace, str(new), trees.options_of(source))
                if place.tree == self._tree:
                    self._read_source(source._replace(place=place, stamps={}))

    def _missing(self, changed: Sequence[Followed]) -> dict[tuple[Location, Location], set[str]]:
        """Return the wordings of the rules of each missing file, by its source and its place."""
        db = self._workspace.db
        # A worktree that is read for the first time may have renamed a file that only the others know.
        is_new = self._tree and not all(source.stamps for source in changed)
        rules: dict[tuple[Location, Location], set[str]] = defaultdict(set)
        for tree in trees.ranked(db, changed[0].project, self._tree) if is_new else [self._tree]:
            for holding in origins.prose_in(db, tree):
                place = holding.place._replace(tree=self._tree)
                if place in self._importer.files or place in self._untouched or not is_missing(place):
                    continue
                source = next((one for one in changed if one.place.holds(place)), None)
                if source and (base := origins.base_of(db, holding.memory_id)) and base.kind == "rule":
                    rules[source.place, place] |= wordings(base.fields["content"])
        return rules

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._hurried and self._bytes > _HOOK_BYTES:
            raise TooMuch


def _files(source: Followed) -> list[str]:
    path = path_of(source)
    with suppress(InputError):  # a folder that holds no Markdown any more
        return files_at(str(path)) if path.is_file() or path.is_dir() else []
    return []
