"""Telling by `stat` alone whether a source has changed. Hooks run this, so it imports next to nothing."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from memora_cli.store.sources import Followed

Stamps = dict[str, list[int] | None]
"""By absolute path. A folder's ends in a slash, and what is missing has None."""

_MOST_SUBFOLDERS = 30


def has_changed(source: Followed) -> bool:
    """Tell whether a source waits to be read, or any of its files or folders was touched since it was."""
    return not source.stamps or any(_stamp(path) != was for path, was in source.stamps.items())


def stamps_of(top: Path, files: Iterable[str]) -> Stamps:
    """Stamp a source's files, and the folders in which a new file would appear. Do so before reading."""
    top = top.absolute()
    paths = [Path(file).absolute() for file in files]
    stamped = {str(path): _stamp(str(path)) for path in paths}
    if not top.is_dir():
        return {str(top): _stamp(str(top))} | stamped
    folders = {top, *(folder for path in paths for folder in path.parents if folder.is_relative_to(top))}
    below: list[Path] = []
    for folder in sorted(folders):
        with suppress(OSError):
            below += [
                entry
                for entry in folder.iterdir()
                if entry.is_dir() and entry.name not in (".git", ".memora")
            ]
    watched = (f"{folder}/" for folder in sorted({*folders, *below[:_MOST_SUBFOLDERS]}))
    return stamped | {folder: _stamp(folder) for folder in watched}


def of_files(stamps: Stamps) -> Stamps:
    """Return the stamps without those of folders, which change whenever any program saves a file there."""
    return {path: stamp for path, stamp in stamps.items() if not path.endswith("/")}


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - pathlib takes three times as long
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
