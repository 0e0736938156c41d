"""Where a file is for the store, what it is called in URIs, and which scope its memories get."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.memory import Scope
from memora_cli.repository import checkout_of, repository_root, storable
from memora_cli.store import origins, sources
from memora_cli.store.sources import Followed, Location
from memora_cli.sync.discovery import STDIN, folders_remembered
from memora_cli.sync.formats.records import Format, Options
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace

UNSCOPED = " only"
"""Ends the scope of a place that was imported with `--global`."""

PROBLEMS_NAMED = 10

_KEPT_OPTIONS = ("encoding", "unscoped", "skip_invalid", "keep_secrets")
_ABOVE_DISKS = re.compile(r"/(?:home|Users|Volumes)?|/(?:mnt|media|run/media)(?:/[^/]+)?")
"""The folders in which disks are mounted, and other people's homes lie."""


@dataclass
class InputFile:
    """One file to read, and what came of reading it."""

    path: str
    """As the user would write it."""
    options: Options
    place: Location | None = None
    """None for a pipe."""
    name: str = ""
    """Stands for the file in URIs."""
    project: str | None = None
    """That of the git repository which holds it, unless the options say where it goes."""
    former_places: list[Location] = field(default_factory=list)
    """Where the store knew this same file under other options. Their memories come here."""
    is_prose: bool = False
    is_unreadable: bool = False
    is_skipped: bool = False
    """Whether nothing of it is to be written."""
    problems: list[str] = field(default_factory=list)
    """The first few. Nothing leaves a file that has any."""
    problem_count: int = 0

    @property
    def label(self) -> str:
        return "standard input" if self.path == STDIN else self.path

    def note(self, problem: str) -> None:
        self.problem_count += 1
        if self.problem_count <= PROBLEMS_NAMED:
            self.problems.append(problem)


class Import(NamedTuple):
    """One way in which a Markdown file came in."""

    place: Location
    options: Options
    scope: Scope
    """The one that its memories have."""

    def overlaps(self, other: "Import") -> bool:
        """Tell whether any agent would get the memories of both."""
        if self.place.tree and other.place.tree and self.place.tree != other.place.tree:
            return self.scope != other.scope and self.scope.project == other.scope.project
        parts = zip(self.scope, other.scope, strict=True)
        return all(mine == theirs or None in (mine, theirs) for mine, theirs in parts)

    def breadth(self) -> tuple[int, Location]:
        """Return a sort key by which the import that reaches the most agents is the greatest."""
        return self.scope.count(None), self.place


class Imports:
    """The Markdown files that have memories, by their real paths, so that none is taken in twice."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.by_file: dict[str, dict[Location, Options]] = defaultdict(dict)
        followed = {
            (source.place.tree, source.place.scope): source for source in sources.everything(workspace.db)
        }
        for place in origins.rule_files(workspace.db):
            if source := followed.get((place.tree, place.scope)):
                self.by_file[real_path(place)][place] = options_of(source)

    def doubled_by(self, place: Location, options: Options) -> list[Import]:
        """Return the earlier imports of the same file that this one would give agents a second time."""
        known = self.by_file[real_path(place)]
        earlier = [self._at(other, known[other]) for other in sorted(known.keys() - {place})]
        return [other for other in earlier if other.overlaps(self._at(place, options))]

    def in_force(self, place: Location, options: Options, *, is_sync: bool) -> Import | None:
        """Return the earlier import of this same file that stays in force, if there is one.

        A file is one source however it comes in. Only a person's scope flags move its memories,
        or those of `init` where the person gave none.
        """
        widest = max(self.doubled_by(place, options), key=Import.breadth, default=None)
        if widest is None:
            return None
        is_scoped = not is_sync and (options.unscoped or any(options.scope))
        if is_scoped and (self._workspace.channel != "init" or widest.place.scope == str(Scope())):
            return None
        # A store of release 0.2 may have the file twice. Then the wider import takes in the other.
        if place in self.by_file[real_path(place)] and self._at(place, options).breadth() > widest.breadth():
            return None
        return widest

    def _at(self, place: Location, options: Options) -> Import:
        project = options.scope.project or _own_project(self._workspace, place.file, options)
        return Import(place, options, options.scope._replace(project=project))


def place_of(workspace: Workspace, path: str, options: Options) -> Location:
    """Return how the store knows a file or folder that is imported with these options."""
    file, root = _located(path)
    project = root and workspace.project_of(root)
    if root and project and not options.unscoped and options.scope.project in (None, project):
        scope = str(options.scope._replace(project=None))
        if options.scope.project:
            scope += " here"
        return Location(storable(root.as_posix()), storable(file.relative_to(root).as_posix()), scope)
    scope = f"{options.scope}{UNSCOPED}" if options.unscoped else str(options.scope)
    return Location("", storable(file.as_posix()), scope)


def input_file(workspace: Workspace, path: str, options: Options, taken: set[tuple[str, str]]) -> InputFile:
    """Return a file with its name. `taken` has the names of the files before it, and gains this one's.

    In a repository the name is the file's path, so that every clone gets the same URIs.
    """
    if path == STDIN or not Path(path).is_file():
        return InputFile(path, options)
    db, place = workspace.db, place_of(workspace, path, options)
    file, root = _located(path)
    own_project = _own_project(workspace, file, options)
    if root and (project := workspace.project_of(root)):
        above = [] if own_project else [project.rpartition("/")[2]]
        name = _name(*above, *file.relative_to(root).parts)
    else:
        name = _name(file.parent.name, file.name)
    within = f"{place.tree} {place.scope}"
    if not place.tree and (known := origins.name_of(db, place)):
        name = known
    elif (within, name) in taken or _has_namesake(workspace, place, name, root):
        name += f"~{digest(place.path).hex()[:4]}"
    taken.add((within, name))
    return InputFile(path, options, place, name, own_project)


def new_source(workspace: Workspace, place: Location, options: Options, **more: Any) -> Followed:
    """Return a source that waits to be read."""
    checkout = checkout_of(Path(place.tree)) if place.tree else None
    kept = {name: getattr(options, name) for name in ("format", *_KEPT_OPTIONS)}
    kept["scope"] = [options.scope.agent, options.scope.user, bool(options.scope.project)]
    kept["repository"] = checkout and checkout.created_ns
    project = workspace.project_of(Path(place.tree)) if place.tree else options.scope.project
    return Followed(place, project, kept | more, stamps={}, problems=[])


def options_of(source: Followed) -> Options:
    """Return the options with which a source was imported."""
    kept = source.options
    agent, user, has_project = kept["scope"]
    return Options(
        format=kept["format"] and Format(kept["format"]),
        scope=Scope(agent, user, source.project if has_project else None),
        **{name: kept[name] for name in _KEPT_OPTIONS},
    )


def real_path(place: Location) -> str:
    return os.path.realpath(os.path.join(place.tree, place.path))  # noqa: PTH118 - pathlib is too slow here


def is_removed(place: Location) -> bool:
    """Tell whether a file or folder was removed, as opposed to being on a disk that is not mounted."""
    path = place.file
    if os.path.lexists(path):
        return False
    nearest = next((folder for folder in path.parents if os.path.isdir(folder)), None)  # noqa: PTH112
    if place.tree or nearest == path.parent:
        return True
    return nearest is not None and not _ABOVE_DISKS.fullmatch(nearest.as_posix())


def _located(path: str) -> tuple[Path, Path | None]:
    """Return where a file is, and the top of its working tree. A link out of a repository stays in it."""
    written, real = Path(os.path.abspath(path)), Path(os.path.realpath(path))  # noqa: PTH100
    if (root := repository_root(written)) and not real.is_relative_to(root.resolve()):
        return root.resolve() / written.relative_to(root), root.resolve()
    return real, repository_root(real)


def _own_project(workspace: Workspace, file: Path, options: Options) -> str | None:
    """Return the project that a file is in, or that an agent's note is about, unless options overrule it."""
    if options.unscoped or options.scope.project:
        return None
    root = repository_root(file)
    folders = [root] if root else sorted(folders_remembered(file))
    projects = {workspace.project_of(folder) for folder in folders}
    if len(projects) > 1:
        raise InputError(f"{file} may be about {' or '.join(map(str, folders))}. Say which with --project.")
    return next(iter(projects), None)


def _name(*parts: str) -> str:
    name = re.sub(r"(?i)\.md$", "", "/".join(filter(None, parts)))
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", "_", storable(name))


def _has_namesake(workspace: Workspace, place: Location, name: str, root: Path | None) -> bool:
    """Tell whether another file has this name. One that has gone or is in another clone is this file."""
    if place.tree:
        return False
    project = workspace.project_of(root) if root else None
    for other in map(Path, origins.paths_named(workspace.db, place.scope, name)):
        if other.exists() and not (project and workspace.project_of(other.parent) == project):
            return True
    return False
