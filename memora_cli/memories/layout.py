"""The names of a repository's files: described for a model, and used to check the globs that it writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from memora_cli.memory import Memory
from memora_cli.recall.action import Action, matching_paths
from memora_cli.repository import git, repository_root

_FOLDERS_CHARS = 2500
_TOP_FILES = 40
_EXTENSIONS = 8
_MENTIONS = 30
_NAMESAKES = 3
_EVERY_FILE = ("*", "**", "**/*", "/**", "/*", "*.*", "**/*.*", "*/", "**/", "*/**")


class Layout:
    """`files` are relative to the top of the repository."""

    def __init__(self, files: Sequence[str] = ()) -> None:
        self.files = files

    def describe(self, room: int = _FOLDERS_CHARS) -> dict[str, Any]:
        """Return the commonest extensions, the top files, and the main folders that fit `room` characters."""
        if not self.files:
            return {}
        extensions = Counter(PurePosixPath(file).suffix for file in self.files)
        del extensions[""]
        sizes = Counter(file[: slash.end()] for file in self.files for slash in re.finditer("/", file))
        folders = []
        for folder in sorted(sizes, key=lambda name: (name.count("/") > 1, -sizes[name], name)):
            room -= len(folder) + 8  # its count and JSON's punctuation
            if room < 0:
                break
            folders.append(folder)
        return {
            "file_types": dict(extensions.most_common(_EXTENSIONS)),
            "top_files": [file for file in self.files if "/" not in file][:_TOP_FILES],
            "folders": {folder: sizes[folder] for folder in sorted(folders)},
        }

    def mentioned(self, text: str) -> list[str]:
        """Return the whole paths of the files that a text names, perhaps by their last part alone."""
        found = []
        for name in dict.fromkeys(re.findall(r"[\w./-]+", text, re.ASCII)):
            ending = "/" + name.rstrip(".").removeprefix("./")
            if "." not in ending:
                continue
            namesakes = self._by_name.get(ending.rpartition("/")[2], [])
            files = [file for file in namesakes if f"/{file}".endswith(ending)]
            if len(files) <= _NAMESAKES:
                found += files
        return list(dict.fromkeys(found))[:_MENTIONS]

    def usable_globs(self, globs: Iterable[str]) -> list[str]:
        """Return the globs that match some file, except any that is written to match them all."""
        everything = Action(tuple(self.files))
        narrow = (glob for glob in globs if glob not in _EVERY_FILE)
        return [glob for glob in narrow if matching_paths(Memory(content="", paths=(glob,)), everything)]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for file in self.files:
            by_name[file.rpartition("/")[2]].append(file)
        return by_name


def of(folder: Path) -> Layout:
    """Return the layout of the repository around a folder, less what git ignores. Outside one it is empty."""
    if (root := repository_root(folder)) is None:
        return Layout()
    listing = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
    files = set(listing.split("\0")) - {""}
    return Layout(sorted(file for file in files if not file.startswith(".memora/")))
