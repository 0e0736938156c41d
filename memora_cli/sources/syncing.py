"""Bringing memories up to date with the files and folders that they follow."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.files import read_text
from memora_cli.formats.reading import format_named
from memora_cli.formats.records import Format
from memora_cli.sources import places, team, trees
from memora_cli.sources.importing import Importer, TooMuch, is_missing
from memora_cli.sources.matching import wording, wordings
from memora_cli.sources.report import Imported
from memora_cli.sources.rule_files import is_rule_name
from memora_cli.sources.stamps import has_changed, of_files, path_of, stamps_of
from memora_cli.sources.team import TeamFolder
from memora_cli.sources.walking import files_at
from memora_cli.store import origins, sources
from memora_cli.store.sources import Followed, Place
from memora_cli.store.staging import Staging
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace

_HOOK_BYTES = 400_000
_HOOK_CHANGES = 40
_HOOK_FOLDERS = 400
"""A hook reads, changes and searches no more than this. The rest is for a process of its own."""

Found = list[tuple[Followed, bool]]
"""Sources as they were found, each with whether it had anything new."""


def sync_trees(
    workspace: Workspace, report: Imported, wanted: dict[str, list[Followed]], *, hurried: bool = False
) -> Found:
    """Sync the sources of some working trees, and then those of the trees that this has outdated.

    A hurried sync raises `TooMuch` rather than take long.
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
            result = _TreeSync(workspace, importer, tree, hurried).run(
                waiting.pop(tree), dry_run=report.dry_run
            )
        found += result if is_wanted else []
        if tree and not report.dry_run:
            with db.write():
                outdated = importer.outdated_trees | trees.pass_on(workspace, tree)
                sources.mark_unread(db, outdated)
                trees.update_views(workspace, tree)
            waiting |= {other: sources.in_trees(db, other) for other in sorted(outdated - waiting.keys())}
    return found


def sync_again(workspace: Workspace, outdated: Iterable[str]) -> None:
    """Sync working trees whose files are as they were, since memories that they share have changed."""
    wanted = {tree: sources.in_trees(workspace.db, tree) for tree in sorted(outdated) if trees.is_there(tree)}
    sync_trees(workspace, Imported(dry_run=False), wanted)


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

    def __init__(self, workspace: Workspace, importer: Importer, tree: str, hurried: bool) -> None:
        self._workspace, self._importer, self._tree, self._hurried = workspace, importer, tree, hurried
        self._bytes = 0
        self._read: dict[Place, Followed] = {}
        self._files: dict[Place, set[Place]] = defaultdict(set)
        self._unread: list[Place] = []
        """Where nothing is known now, so that all stays as it was."""

    def run(self, followed: Sequence[Followed], *, dry_run: bool) -> Found:
        workspace, importer = self._workspace, self._importer
        for source in followed:
            if not trees.is_team(source):
                self._read_source(source)
        self._read_moved([source for source in followed if has_changed(source) and not trees.is_team(source)])
        folder = next((self._read_team(source) for source in followed if trees.is_team(source)), None)
        if not folder:
            self._unread.append(trees.team_place(self._tree))
        data = [
            place
            for place, source in self._read.items()
            if place in importer.files and source.options.get("is_data")
        ]
        importer.write_rows(data, prune=True)
        prose = [place for place, source in self._read.items() if not source.options.get("is_data")]
        importer.write_prose(prose, self._is_known, lambda place: place not in importer.flawed, folder)
        if not dry_run:
            if folder:
                team.link_superseded(workspace, folder)
            with workspace.db.write():
                for source in self._read.values():
                    sources.put(workspace.db, source)
        return [(source, self._has_news(place)) for place, source in self._read.items()]

    def _has_news(self, place: Place) -> bool:
        return any(place.holds(one) or one in self._files[place] for one in self._importer.changed)

    def _is_known(self, place: Place) -> bool:
        if place in self._importer.files:
            return self._importer.files[place] not in self._importer.skipped
        return not any(one.holds(place) for one in self._unread)

    def _read_source(self, source: Followed) -> None:
        path, place, options = path_of(source), source.place, trees.options_of(source)
        is_data = source.options.get("is_data")
        if is_data and not has_changed(source):
            self._read[place] = source
            return
        files = _files(source)
        stamps, problems = stamps_of(path, files), []
        self._spend(sum(stamp[0] for stamp in of_files(stamps).values() if stamp))
        if not path.exists() and not is_missing(place):
            self._unread.append(place)
        for file in files:
            self._files[place].add(own := places.place_of(self._workspace, file, options))
            real = os.path.realpath(file)
            if (
                self._tree
                and not team.is_inside(Path(file), Path(self._tree))
                and real not in source.options.get("links", ())
            ):
                problems.append(
                    f"{file} leads outside the repository. `{command('import', file)}` allows that."
                )
                self._unread.append(own)
            else:
                problems += self._importer.check(file, options)[0]
        problems = [
            problem.replace(f"{self._tree}{os.sep}", "") if self._tree else problem for problem in problems
        ]
        self._read[place] = source._replace(stamps=stamps, problems=problems)

    def _read_team(self, source: Followed) -> TeamFolder:
        """Read the team's folder, and the rule files that it has cues for."""
        self._spend(sum(stamp[0] for stamp in of_files(source.stamps).values() if stamp))
        folder = team.read(self._workspace, self._tree)
        self._unread += [source.place._replace(path=path) for path in folder.problems]
        self._read[source.place] = source._replace(
            stamps=folder.stamps, problems=list(folder.problems.values())
        )
        for name in sorted({cue.fields["file"] for cue in folder.cues}):
            file = Path(self._tree, name)
            if team.is_inside(file, Path(self._tree)) and _is_rule_file(file) and not self._is_read(file):
                self._read_source(
                    trees.followed(
                        self._workspace, places.place_of(self._workspace, str(file), trees.DEFAULT_OPTIONS)
                    )
                )
        return folder

    def _is_read(self, file: Path) -> bool:
        place = places.place_of(self._workspace, str(file), trees.DEFAULT_OPTIONS)
        return any(Path(one.tree, one.path) == Path(place.tree, place.path) for one in self._importer.files)

    def _read_moved(self, changed: Sequence[Followed]) -> None:
        """Look for each file that has gone, by its text, and follow it in its new place."""
        db = self._workspace.db
        all_trees = trees.ranked(db, changed[0].project, self._tree) if changed and self._tree else [""]
        rules: dict[tuple[Place, Place], set[str]] = defaultdict(set)
        for holding in (one for tree in all_trees if changed for one in origins.prose_in(db, tree)):
            place = holding.place._replace(tree=self._tree)
            source = next((one for one in changed if one.place.holds(place)), None)
            if (
                source
                and place not in self._importer.files
                and is_missing(place)
                and (base := origins.base_of(db, holding.memory_id))
            ):
                rules[source.place, place] |= (
                    wordings(base.fields["content"]) if base.kind == "rule" else set()
                )
        texts: dict[Path, str] = {}
        for (top, old), wanted in rules.items():
            source = self._read[top]
            for file in self._rule_files_near(path_of(source).parent):
                with suppress(InputError):
                    texts[file] = texts.get(file) or wording(read_text(file, lambda notice: None))
            shares = {file: sum(len(one) for one in wanted if one in text) for file, text in texts.items()}
            best = max(
                shares,
                key=lambda file: (shares[file], self._is_read(file), file.name == Path(old.path).name),
                default=None,
            )
            if best and 2 * shares[best] >= sum(map(len, wanted)) > 0 and not self._is_read(best):
                # A folder that was renamed is followed whole, with whatever is added to it later.
                below = Path(old.path).relative_to(top.path).parts
                is_renamed_folder = (
                    below and not path_of(source).exists() and best.parts[-len(below) :] == below
                )
                new = (
                    best.parents[len(below) - 1]
                    if is_renamed_folder and best.parents[len(below) - 1] != Path(self._tree)
                    else best
                )
                place = places.place_of(self._workspace, str(new), trees.options_of(source))
                self._read_source(source._replace(place=place, stamps={}))

    def _rule_files_near(self, folder: Path) -> Iterator[Path]:
        top = Path(self._tree or folder)
        with suppress(OSError):
            yield from (
                file for file in sorted(folder.iterdir()) if _is_rule_file(file) and not file.is_symlink()
            )
        is_small = next(islice(os.walk(top), _HOOK_FOLDERS, None), None) is None
        if is_small or (self._tree and not self._hurried):
            with suppress(InputError):
                yield from (file for file in map(Path, files_at(str(top))) if not file.is_symlink())

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._hurried and self._bytes > _HOOK_BYTES:
            raise TooMuch


def _files(source: Followed) -> list[str]:
    path = path_of(source)
    with suppress(InputError):  # a folder that holds no Markdown any more
        return files_at(str(path)) if path.is_file() or path.is_dir() else []
    return []


def _is_rule_file(file: Path) -> bool:
    real = Path(os.path.realpath(file))
    return real.is_file() and (format_named(real.name) is Format.MARKDOWN or is_rule_name(real.name))
