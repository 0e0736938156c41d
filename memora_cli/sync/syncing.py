"""Bringing memories up to date with the files and folders that they follow."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from memora_cli.memory import union
from memora_cli.repository import repository_root
from memora_cli.store import origins, sources
from memora_cli.store.sources import Followed, Location
from memora_cli.sync import places, publishing, team, trees
from memora_cli.sync.discovery import files_at, is_text_file
from memora_cli.sync.formats.records import Options
from memora_cli.sync.importing import Importer, TooMuch
from memora_cli.sync.matching import wordings
from memora_cli.sync.report import Imported
from memora_cli.sync.stamps import Stamps, has_changed, of_files, stamps_of
from memora_cli.sync.team import TeamFolder
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace

_HOOK_BYTES = 150_000
"""A hook reads no more than this. The rest is for a process of its own."""

_OPENING_BYTES = 2000
"""Opening a rule file takes about as long as reading so much of one."""
_QUICK_FOLDERS = 400
"""More than this are searched for a renamed file only in a repository, and never by a hook."""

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
    found: Found = []
    outdated: set[str] = set()
    for tree, followed in wanted.items():
        if only_touched and not any(map(has_changed, followed)):
            found += [(source, False) for source in followed]
            continue
        importer = Importer(workspace, report, is_sync=True, hurried=hurried)
        found += _TreeSync(workspace, importer, tree, only_touched=only_touched).run(followed)
        if tree and not report.dry_run:
            outdated |= trees.settle(workspace, tree, importer.outdated_trees)
    if outdated:
        sync_again(workspace, sorted(outdated), hurried=hurried)
    return found


def sync_again(workspace: Workspace, outdated: Iterable[str], *, hurried: bool = False) -> None:
    """Sync what was touched or marked unread in some working trees, and report nothing."""
    wanted = {tree: sources.in_trees(workspace.db, tree) for tree in outdated if trees.is_there(tree)}
    sync_trees(workspace, Imported(dry_run=False), wanted, only_touched=True, hurried=hurried)


class _TreeSync:
    """Reads the sources of one working tree together, so that a rule can move from one file to another."""

    def __init__(self, workspace: Workspace, importer: Importer, tree: str, *, only_touched: bool) -> None:
        self._workspace, self._importer, self._tree = workspace, importer, tree
        self._only_touched, self._bytes = only_touched, 0
        self._read: dict[Location, Followed] = {}
        self._files: dict[Location, set[Location]] = defaultdict(set)
        self._paths: set[Path] = set()
        self._words = cache(team.wording_of)
        self._untouched: set[Location] = set()
        self._unread: list[Location] = []
        """Where nothing is known now, so that all stays as it was."""

    def run(self, followed: Sequence[Followed]) -> Found:
        workspace, importer = self._workspace, self._importer
        folder = next((self._read_team(source) for source in followed if trees.is_team(source)), None)
        imported = [source for source in followed if not trees.is_team(source)]
        for source in imported:
            self._read_source(source)
        self._read_moved(list(filter(has_changed, imported)))
        if folder:
            self._read_named(folder)
        else:
            self._unread.append(trees.team_place(self._tree))
        prose = [place for place, source in self._read.items() if not source.is_data]
        importer.write(prose, self._is_known, self._may_prune, folder)
        if not importer.report.dry_run:
            if folder:
                team.link_superseded(workspace, folder)
            with workspace.db.write():
                for place, source in list(self._read.items()):
                    if self._is_taken_over(source):
                        sources.remove(workspace.db, place)
                        del self._read[place]
                    else:
                        sources.put(workspace.db, source)
        return [(source, self._has_news(place)) for place, source in self._read.items()]

    def _has_news(self, place: Location) -> bool:
        return any(place.holds(file) or file in self._files[place] for file in self._importer.changed)

    def _is_known(self, place: Location) -> bool:
        if file := self._importer.files.get(place):
            return not file.is_skipped
        return place not in self._untouched and not any(top.holds(place) for top in self._unread)

    def _may_prune(self, place: Location) -> bool:
        return place not in self._importer.files or not self._importer.files[place].problems

    def _read_source(self, source: Followed) -> None:
        path, place = source.place.file, source.place
        if source.is_data and not has_changed(source):
            self._read[place] = source
            return
        files = files_at(str(path)) if path.is_file() or path.is_dir() else []
        stamps = stamps_of(path, files)
        if not path.exists() and not places.is_removed(place):
            self._unread.append(place)
        problems = [problem for file in files for problem in self._read_file(source, file, stamps)]
        if self._tree:
            problems = [problem.replace(f"{self._tree}{os.sep}", "") for problem in problems]
        self._read[place] = source._replace(stamps=stamps, problems=problems)

    def _is_taken_over(self, source: Followed) -> bool:
        """Tell whether a source is one file, whose memories another way of following it has by now."""
        if self._files[source.place] != {source.place} or source.place not in self._untouched:
            return False
        is_followed = self._importer.imports.in_force(source.place, places.options_of(source), is_sync=True)
        return bool(is_followed) and not origins.count_at(self._workspace.db, source.place)

    def _read_file(self, source: Followed, file: str, stamps: Stamps) -> list[str]:
        """Read a file, unless it has become more than was imported, and return its problems."""
        options = places.options_of(source)
        place = places.place_of(self._workspace, file, options)
        self._files[source.place].add(place)
        root = Path(self._tree) if self._tree else repository_root(source.place.file)
        is_outside = root and not team.is_inside(Path(file), root)
        if is_outside and os.path.realpath(file) not in source.options.get("links", ()):
            self._unread.append(place)
            return [f"{file} leads outside the repository. `{command('import', file)}` allows that."]
        self._paths.add(place.file)
        stamp = stamps[key := str(Path(file).absolute())]
        is_untouched = self._only_touched and not source.problems and stamp == source.stamps.get(key)
        if is_untouched or self._importer.imports.in_force(place, options, is_sync=True):
            self._untouched.add(place)
            return []
        self._spend(_OPENING_BYTES + (stamp[0] if stamp else 0))
        read = self._importer.read(file, options)
        was_data = source.is_data or any(origins.records_at(self._workspace.db, place))
        if self._tree and not (read.problems or was_data or read.is_prose):
            read.is_skipped = True
            read.problems.append(f"{file} holds records, not rules. `{command('import', file)}` reads those.")
        return read.problems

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
        retires_others = folder.retired() != source.options.get("retired", [])
        if retires_others or any(path.startswith(cues) for path in touched):
            self._only_touched = False
        elif self._only_touched and source.stamps and not touched:
            folder.entries.clear()
            self._unread.append(source.place)
        self._unread += [source.place._replace(path=path) for path in folder.problems]
        options, problems = source.options | {"retired": folder.retired()}, list(folder.problems.values())
        self._read[source.place] = source._replace(options=options, stamps=folder.stamps, problems=problems)
        return folder

    def _read_named(self, folder: TeamFolder) -> None:
        """Follow what the team's folder lists or has cues for, as far as it is the repository's own text."""
        workspace, root = self._workspace, Path(self._tree)
        followed, listed = {place.path for place in self._read}, team.listed(root)
        for name in union(listed, sorted(cue["file"] for cue in folder.cues.values())):
            path = root / name
            if name in followed or self._is_read(path):
                continue
            if not team.is_inside(path, root) or team.is_inside(path, root / trees.TEAM_FOLDER):
                if name in listed:
                    problem = (
                        f"{listed[name].relative_to(root)} leads outside the repository's files. Remove it."
                    )
                    self._read[trees.team_place(self._tree)].problems.append(problem)
            elif is_text_file(path) or (name in listed and os.path.isdir(path)):  # noqa: PTH112
                place = places.place_of(workspace, str(path), Options())
                if place.tree == self._tree and place not in self._read and not publishing.is_personal(place):
                    self._read_source(places.new_source(workspace, place, Options()))

    def _is_read(self, file: Path) -> bool:
        return Path(os.path.realpath(file)) in self._paths

    def _read_moved(self, changed: Sequence[Followed]) -> None:
        """Look for each file that has gone, by its text, and follow it in its new place.

        Where a whole source folder was renamed, follow that, so that later files are read too.
        """
        walk = cache(self._walk)
        for (top, old), rules in self._missing(changed).items():
            source, below = self._read[top], old.file.relative_to(top.file).parts
            new = self._having(rules, old, _rule_files_in(old.file.parent))
            new = new or self._having(rules, old, walk(Path(self._tree or top.file.parent)))
            if new is None or self._is_read(new):
                continue
            is_folder_renamed = below and not top.file.exists() and new.parts[-len(below) :] == below
            if is_folder_renamed and new.parents[len(below) - 1] not in top.file.parents:
                new = new.parents[len(below) - 1]
            place = places.place_of(self._workspace, str(new), places.options_of(source))
            if place.tree == self._tree:
                self._read_source(source._replace(place=place, stamps={}))

    def _having(self, rules: set[str], old: Location, files: Iterable[Path]) -> Path | None:
        """Return the file that has most of a missing file's rules, if any has half."""
        shares = {file: sum(len(rule) for rule in rules if rule in self._words(file)) for file in files}
        likely = [file for file, share in shares.items() if 2 * share >= sum(map(len, rules)) > 0]
        return max(
            likely,
            key=lambda file: (shares[file], self._is_read(file), file.name == old.file.name),
            default=None,
        )

    def _walk(self, top: Path) -> list[Path]:
        if (self._importer.hurried or not self._tree) and _is_large(top):
            if self._tree:
                raise TooMuch
            return []
        return [file for file in map(Path, files_at(str(top))) if not file.is_symlink()]

    def _missing(self, changed: Sequence[Followed]) -> dict[tuple[Location, Location], set[str]]:
        """Return the wordings of the rules of each missing file, by its source and its place."""
        db = self._workspace.db
        # A worktree that is read for the first time may have renamed a file that only the others know.
        is_new = self._tree and not all(source.stamps for source in changed)
        rules: dict[tuple[Location, Location], set[str]] = defaultdict(set)
        for tree in trees.ranked(db, changed[0].project, self._tree) if is_new else [self._tree]:
            for holding in origins.prose_in(db, tree):
                place = holding.place._replace(tree=self._tree)
                if place in self._importer.files or place in self._untouched or not places.is_removed(place):
                    continue
                source = next((source for source in changed if source.place.holds(place)), None)
                if source and (base := origins.base_of(db, holding.memory_id)) and base.kind == "rule":
                    rules[source.place, place] |= wordings(base.fields["content"])
        return rules

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._importer.hurried and self._bytes > _HOOK_BYTES:
            raise TooMuch


def _rule_files_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [file for file in sorted(folder.iterdir()) if is_text_file(file) and not file.is_symlink()]
    return []


def _is_large(top: Path) -> bool:
    for number, (_, below, _) in enumerate(os.walk(top)):
        below[:] = set(below) - {".git", ".venv", "node_modules"}
        if number > _QUICK_FOLDERS:
            return True
    return False
