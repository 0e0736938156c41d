"""What a file is called in the store and in URIs, and which project it belongs to."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from memora_cli.settings.project import repository_root, storable
from memora_cli.store import origins
from memora_cli.store.sources import Location
from memora_cli.sync.formats.records import Options
from memora_cli.sync.rule_files import folder_remembered
from memora_cli.sync.walking import STDIN
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace

UNSCOPED = " only"
"""Ends the scope of a place that was imported with `--global`."""


class NamedPlace(NamedTuple):
    place: Location
    name: str
    """Stands for the file in URIs."""


class Source(NamedTuple):
    """One file to read."""

    path: str
    """As the user would write it."""
    origin: NamedPlace | None
    """None for standard input."""
    project: str | None
    """That of the git repository which holds it, unless the options say where it goes."""

    @property
    def label(self) -> str:
        return "standard input" if self.path == STDIN else self.path


def place_of(workspace: Workspace, path: str, options: Options) -> Location:
    """Return how the store knows a file or folder that is imported with these options."""
    file, root = _located(path)
    project = root and workspace.project_of(root)
    if root and project and not options.unscoped and options.scope.project in (None, project):
        scope = f"{options.scope._replace(project=None)}{' here' * bool(options.scope.project)}"
        return Location(storable(root.as_posix()), storable(file.relative_to(root).as_posix()), scope)
    return Location("", storable(file.as_posix()), f"{options.scope}{UNSCOPED * options.unscoped}")


def source_at(workspace: Workspace, path: str, options: Options, taken: set[tuple[str, str]]) -> Source:
    """Return a file with its name. `taken` has the names of the files before it, and gains this one's.

    In a repository the name is the file's path, so that every clone gets the same URIs.
    """
    if path == STDIN or not Path(path).is_file():
        return Source(path, None, None)
    db, place = workspace.db, place_of(workspace, path, options)
    file, root = _located(path)
    about = root or folder_remembered(file)
    project = workspace.project_of(about) if about else None
    own_project = None if options.unscoped or options.scope.project else project
    if root and project:
        above = [] if own_project else [project.rpartition("/")[2]]
        name = _name(*above, *file.relative_to(root).parts)
    else:
        name = _name(file.parent.name, file.name)
    known = None if place.tree else origins.name_of(db, place)
    # A file that was moved keeps its name. One that is only a namesake must not take it.
    namesakes = [] if place.tree or known else origins.paths_named(db, place.scope, name)
    within = f"{place.tree} {place.scope}"
    if not known and (
        (within, name) in taken or any(_is_namesake(workspace, one, root) for one in namesakes)
    ):
        name += f"~{digest(place.path).hex()[:4]}"
    taken.add((within, known or name))
    return Source(path, NamedPlace(place, known or name), own_project)


def _located(path: str) -> tuple[Path, Path | None]:
    """Return where a file is, and the top of its working tree. A link out of a repository stays in it."""
    written, real = Path(os.path.abspath(path)), Path(os.path.realpath(path))  # noqa: PTH100
    if (root := repository_root(written)) and not real.is_relative_to(root.resolve()):
        return root.resolve() / written.relative_to(root), root.resolve()
    return real, repository_root(real)


def _name(*parts: str) -> str:
    name = re.sub(r"(?i)\.md$", "", "/".join(filter(None, parts)))
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", "_", storable(name))


def _is_namesake(workspace: Workspace, other: str, root: Path | None) -> bool:
    """Tell whether a file of the same name is still there, and is not this file in another clone."""
    project = workspace.project_of(root) if root else None
    return Path(other).exists() and not (project and workspace.project_of(Path(other).parent) == project)
