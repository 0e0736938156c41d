"""Importing and exporting memories."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Unpack

from memora_cli.errors import InputError
from memora_cli.memories.selection import Where, filter_of
from memora_cli.memory import Scope
from memora_cli.repository import storable
from memora_cli.settings.paths import StrPath
from memora_cli.store import origins, sources
from memora_cli.store.sources import Followed, Location
from memora_cli.sync import exporting, places, sharing, syncing, trees
from memora_cli.sync.discovery import STDIN, files_at
from memora_cli.sync.formats.records import SUFFIXES, Format, Options
from memora_cli.sync.importing import Importer
from memora_cli.sync.places import PROBLEMS_NAMED
from memora_cli.sync.report import Imported
from memora_cli.sync.stamps import Stamps, of_files, stamps_of
from memora_cli.text.commands import command
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace


class Files:
    """Import memories from files, and export them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def import_file(
        self,
        *paths: StrPath,
        format: str | None = None,
        encoding: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        unscoped: bool = False,
        prune: bool = False,
        dry_run: bool = False,
        skip_invalid: bool = False,
        keep_secrets: bool = False,
    ) -> Imported:
        """Read files, folders of Markdown or `-` for standard input, and return what came of each record.

        All is checked before any is stored. The paths are followed from then on: see `Sources`.
        `agent`, `user` and `project` go to the memories that name none. Markdown in a git repository
        belongs to that project unless `unscoped`. `prune` archives what has left the files.
        """
        workspace = self._workspace
        expanded = [os.path.expanduser(path) for path in paths]  # noqa: PTH111
        if unscoped and project:
            raise InputError("--global leaves the project unset, so it cannot go with one. Give one of them.")
        if prune and STDIN in expanded:
            raise InputError(
                "--prune compares a file with its last import, so it cannot read standard input."
            )
        options = Options(
            format=_format(format),
            encoding=encoding,
            scope=Scope(agent, user, workspace.project_named(project)),
            unscoped=unscoped,
            skip_invalid=skip_invalid,
            keep_secrets=keep_secrets,
        )
        asked = {path: places.place_of(workspace, path, options) for path in expanded if path != STDIN}
        own_trees = {place.tree for place in asked.values() if place.tree}
        if not dry_run:
            for tree in own_trees:
                trees.tidy(workspace, tree)
        files = {path: self._files_at(path, asked.get(path), prune=prune) for path in expanded}
        stamps = {path: stamps_of(Path(path), files[path]) for path in asked}
        importer = Importer(workspace, Imported(dry_run=dry_run), is_sync=False)
        new = [
            path for path in files if self._read(importer, files[path], options) and _can_be_followed(path)
        ]
        importer.report.invalid = self._count_problems(importer, files, options)
        self._write(importer, list(asked.values()), prune=prune)
        importer.reader.report(has_new=importer.report.created > 0)
        if not dry_run:
            followed = [self._source(importer, asked[path], options, stamps[path]) for path in new]
            self._follow(importer, followed, own_trees)
        return importer.report

    def export(
        self,
        target: StrPath | IO[str],
        *,
        format: str | None = None,
        force: bool = False,
        **where: Unpack[Where],
    ) -> int:
        """Write to a file or a text stream in the order of URIs, and return the number of memories.

        Only `force` replaces a file that is no export, or that has rows which the store has never seen.
        """
        db, filter = self._workspace.db, filter_of(self._workspace, where)
        notify = self._workspace.notify
        if not isinstance(target, str | os.PathLike):
            return exporting.to_stream(db, filter, _format(format) or Format.JSONL, target, notify)
        path = Path(target).expanduser()
        kind = _format(format) or SUFFIXES.get(path.suffix.lower(), Format.JSONL)
        written = exporting.to_file(db, filter, kind, path, notify, force=force)
        for source in sources.everything(db):
            if source.place.file == path.resolve():
                with db.write():  # no sync may prune by what the file held before
                    origins.release_all(db, source.place)
        return written

    def _files_at(self, path: str, place: Location | None, *, prune: bool) -> list[str]:
        """Return the files that a path stands for. Under `--prune`, a known source may have none left."""
        db, may_be_empty = self._workspace.db, False
        if place and trees.team_place(place.tree).holds(place._replace(scope=str(Scope()))):
            raise InputError(f"{path} belongs to the team's folder, which `{command('sync')}` reads.")
        if place and prune:
            is_source = any(source.place == place for source in sources.in_trees(db, place.tree))
            may_be_empty = is_source or origins.count_at(db, place) > 0
        if may_be_empty and not Path(path).exists():
            return []
        found = files_at(path, self._workspace.notify)
        if not (found or may_be_empty):
            raise InputError(f"{path} holds no Markdown file. Name any other kind of file by itself.")
        return found

    def _read(self, importer: Importer, files: Sequence[str], options: Options) -> bool:
        """Read a path's files, and tell whether it is a source of its own: not all are followed otherwise."""
        is_source = not files
        for file in files:
            place = places.place_of(self._workspace, file, options)
            if earlier := importer.imports.in_force(place, options, is_sync=False):
                importer.read(str(earlier.place.file), earlier.options)
            else:
                importer.read(file, options)
                is_source = True
        return is_source

    def _count_problems(self, importer: Importer, asked: Mapping[str, object], options: Options) -> int:
        """Return the number of bad rows and files that are skipped, or raise `InputError` for them.

        A file that cannot be read stops the import only if it was named itself.
        """
        flawed = [file for file in importer.reader.files if file.problems]
        total, has_entries = sum(file.problem_count for file in flawed), len(importer.reader.entries) > 0
        named = [problem for file in flawed for problem in file.problems][:PROBLEMS_NAMED]
        if total > len(named):
            named.append(f"There are {total - len(named):,} more like these.")
        is_excused = options.skip_invalid or all(
            file.is_unreadable and file.path not in asked for file in flawed
        )
        if flawed and not (has_entries and is_excused):
            advice = " --skip-invalid imports the rest." if has_entries else ""
            raise InputError(
                "\n".join(named) + ("\n" if total > 1 else " ") + f"Nothing was imported.{advice}"
            )
        for problem in named:
            self._workspace.notify(f"Skipped: {problem}")
        return total

    def _write(self, importer: Importer, asked: Sequence[Location], *, prune: bool) -> None:
        is_whole = not importer.report.invalid
        former_places = {place for file in importer.files.values() for place in file.former_places}

        def is_asked(place: Location) -> bool:
            is_read = place in importer.files or place in former_places
            return is_read or any(top.holds(place) for top in asked)

        def is_known(place: Location) -> bool:
            if file := importer.files.get(place):
                return not file.is_skipped
            return places.is_removed(place) or (is_asked(place) and not place.file.exists())

        def may_prune(place: Location) -> bool:
            return place in former_places or (prune and is_whole and is_asked(place))

        importer.write(asked, is_known, may_prune)
        left = sum(map(is_asked, importer.unpruned))
        if prune and not is_whole:
            self._workspace.notify(
                "Nothing was pruned, since a skipped row may be a memory that should stay."
            )
        elif is_whole and left:
            self._workspace.notify(
                f"{count(left, 'memory')} left since an earlier import. "
                "--prune would archive that now, and the next sync will."
            )

    def _source(self, importer: Importer, place: Location, options: Options, stamps: Stamps) -> Followed:
        """Return the source for a path that was imported. It stays unread if a sync has more to do."""
        is_data = place in importer.files and not importer.files[place].is_prose
        links = [
            real for path in of_files(stamps) if (real := os.path.realpath(path)) != os.path.normpath(path)
        ]
        source = places.new_source(self._workspace, place, options, is_data=is_data, links=links)
        flawed = [file.place for file in importer.files.values() if file.place and file.problems]
        if any(map(place.holds, {*importer.unpruned, *flawed})):
            return source
        return source._replace(stamps=stamps)

    def _follow(self, importer: Importer, new_sources: Sequence[Followed], own_trees: set[str]) -> None:
        """Follow the sources from now on, in place of those that they took over, in every working tree."""
        workspace, db = self._workspace, self._workspace.db
        former_places = [place for file in importer.files.values() for place in file.former_places]
        tops = [places.real_path(source.place) for source in new_sources]
        replaced = [
            source
            for source in sources.everything(db)
            if any(map(source.place.holds, former_places))
            and any(map(Path(places.real_path(source.place)).is_relative_to, tops))
        ]
        with db.write():
            for source in new_sources:
                sources.put(db, source)
        for source in replaced:
            counterparts = trees.in_every_tree(workspace, source.place)
            trees.unfollow(
                workspace, [other for other in counterparts if other.place.scope == source.place.scope]
            )
        for tree in own_trees | {place.tree for place in importer.files if place.tree}:
            syncing.sync_again(workspace, trees.settle(workspace, tree, importer.outdated_trees))
            if sharing.list_sources(workspace, tree, new_sources) and workspace.channel != "init":
                workspace.notify(f"Listed in {trees.TEAM_FOLDER}/. Commit that, and every clone reads it.")


def _format(name: str | None) -> Format | None:
    if not name:
        return None
    if f".{name.lower()}" not in SUFFIXES:
        raise InputError(f"a format is one of {', '.join(Format)}, not {name!r}.")
    return SUFFIXES[f".{name.lower()}"]


def _can_be_followed(path: str) -> bool:
    """Tell whether a path can be read again, as a pipe can't, and has a name that can be stored."""
    real = Path(path).resolve()
    is_piped = path == STDIN or path.startswith("/dev/")
    return (real.is_file() or real.is_dir()) and storable(real) == str(real) and not is_piped
