"""The files that an import reads: finding them, opening them, and what each is called in the store."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from memora_cli.errors import InputError
from memora_cli.formats.records import SUFFIXES, Format, Options
from memora_cli.settings.project import project_of, repository_root
from memora_cli.store import origins
from memora_cli.store.database import Database
from memora_cli.store.origins import Origin
from memora_cli.text.digests import digest

MAX_FILE_BYTES = 1_000_000_000
STDIN = "-"

_NOT_OURS = {".git", ".venv", "venv", "node_modules", "site-packages"}


class Source(NamedTuple):
    path: str
    """As the user would write it."""
    origin: Origin | None
    """None for standard input."""
    project: str | None
    """That of the git repository which holds it, unless the options say where it goes."""

    @property
    def label(self) -> str:
        return "standard input" if self.path == STDIN else self.path


def files_at(path: str) -> list[str]:
    """The file itself, or the Markdown files below a folder."""
    if path == STDIN or not Path(path).is_dir():
        return [path]
    found = []
    for folder, below, names in os.walk(path):
        below[:] = set(below) - _NOT_OURS
        found += [Path(folder, name) for name in names if format_named(name) is Format.MARKDOWN]
    if not found:
        raise InputError(f"{path} holds no Markdown file. Name any other kind of file by itself.")
    # AGENTS.md is often a link to CLAUDE.md.
    once = {file.resolve(): file for file in sorted(found) if file.is_file()}
    return [str(file) for file in once.values()]


def format_named(path: str) -> Format | None:
    return SUFFIXES.get(Path(path).suffix.lower())


def place_of(path: str, options: Options) -> Origin:
    """How the store knows a file or folder that is imported with these options."""
    real = Path(path).resolve()
    if (root := repository_root(real)) and (project := project_of(root)):
        real = Path(project, real.relative_to(root))
    return Origin(f"{options.scope}{' filter' * options.unscoped}", _storable(real.as_posix()))


def source_at(db: Database, path: str, options: Options, taken: set[str]) -> Source:
    """`taken` holds the names of the files before it, and gains this one's."""
    if path == STDIN or not Path(path).is_file():
        return Source(path, None, None)
    real, place = Path(path).resolve(), place_of(path, options)
    project = None if options.unscoped or options.scope.project else project_of(real.parent)
    name = origins.name_of(db, place.scope, place.path) or _name(real, is_scoped=project is not None)
    holders = origins.paths_named(db, place.scope, name)
    # A file that was moved keeps its memories. One that is only a namesake must not take them.
    if place.path not in holders and (name in taken or any(map(_may_exist, holders))):
        name += f"~{digest(place.path).hex()[:4]}"
    taken.add(name)
    return Source(path, place._replace(name=name), project)


@contextmanager
def opened(source: Source) -> Iterator[IO[bytes]]:
    """A seekable file within the size limit. A pipe is copied first."""
    with ExitStack() as stack:
        try:
            file = (
                sys.stdin.buffer
                if source.path == STDIN
                else stack.enter_context(Path(source.path).open("rb"))
            )
        except OSError as error:
            raise InputError(f"cannot read {source.label}: {error.strerror}. Check the path.") from None
        if source.origin is None:
            pipe, file = file, stack.enter_context(TemporaryFile())
            while file.tell() <= MAX_FILE_BYTES and (block := pipe.read(1 << 20)):
                file.write(block)
        if file.seek(0, os.SEEK_END) > MAX_FILE_BYTES:
            raise InputError(f"{source.label} is over the limit of 1 GB a file. Split it.")
        yield file


def _name(file: Path, *, is_scoped: bool) -> str:
    """Its path in its repository, after the repository's name unless the scope says that already."""
    if root := repository_root(file):
        repository = (project_of(root) or root.name).rpartition("/")[2]
        parts = [*([] if is_scoped else [repository]), *file.relative_to(root).parts]
    else:
        parts = [file.parent.name, file.name]
    name = re.sub(r"(?i)\.md$", "", "/".join(filter(None, parts)))
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", "_", _storable(name))


def _may_exist(path: str) -> bool:
    return not Path(path).is_absolute() or Path(path).exists()


def _storable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
