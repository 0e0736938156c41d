"""Finding the files that a memory names and its repository lacks."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from memora_cli.memories import layout
from memora_cli.memory import Memory
from memora_cli.recall.action import Action, matching_paths
from memora_cli.repository import git
from memora_cli.text.file_names import PLAIN_NAME, paths_in
from memora_cli.text.passages import split

_COMMITS_READ = 5000


class WorkingTree:
    """The files that a working tree has, and those that git knows it once had."""

    def __init__(self, root: Path) -> None:
        self._root = root
        deleted = self._git("ls-files", "-z", "--deleted")
        self.files = sorted(set(layout.of(root).files) - set(deleted))
        self._present = _endings(self.files)
        history = ("log", "-z", "--no-renames", "--diff-filter=D", "--name-only", "--format=")
        self._former = _endings([*deleted, *self._git(*history, f"--max-count={_COMMITS_READ}")])
        names = {name for name in self._present | self._former if "/" not in name}
        self._unusual_names = [name for name in names if not re.fullmatch(PLAIN_NAME, name)]

    def unusual_names_in(self, text: str) -> list[str]:
        """Return the known names in a text that hold spaces, brackets, Chinese or the like, longest first."""
        text = text.replace("\\ ", " ")
        return sorted((name for name in self._unusual_names if name in text), key=len, reverse=True)

    def lacks(self, path: str) -> bool:
        """Return whether no file or folder has this path, from the top or from any folder below."""
        return path.rstrip("/") not in self._present and not os.path.lexists(self._root / path)

    def had(self, path: str) -> bool:
        return path.rstrip("/") in self._former

    def ignored(self, paths: Collection[str]) -> set[str]:
        """Return those that .gitignore covers, such as build output, which a fresh clone rightly lacks."""
        return set(self._git("check-ignore", "-z", "--stdin", stdin=paths)) if paths else set()

    def _git(self, *arguments: str, stdin: Iterable[str] = ()) -> list[str]:
        """Return the names that git prints, or none where it isn't installed."""
        printed = git(self._root, *arguments, stdin="\0".join(stdin)) or ""
        return [name for name in printed.split("\0") if name]


def missing_files(
    repository: WorkingTree, memory: Memory, hidden_passages: Collection[str], *, is_its_own: bool
) -> list[str]:
    """Return the paths in a memory's text that lead nowhere.

    A bare name, a folder, an example, or anything in a memory that is not the repository's own may mean
    something elsewhere. Those count only where git knows that the repository once had them.
    """
    texts = [passage.text for passage in split(memory.content) if passage.key not in hidden_passages]
    missing: list[str] = []
    for text in (*texts, *memory.facts):
        for path, is_certain in paths_in(text, repository.unusual_names_in(text), repository.lacks):
            if repository.lacks(path) and (repository.had(path) or (is_certain and is_its_own)):
                missing.append(path)
    ignored = repository.ignored(missing)
    return [path for path in dict.fromkeys(missing) if path not in ignored]


def unmatched_globs(repository: WorkingTree, memory: Memory) -> list[str]:
    """Return those of a memory's paths that match no file."""
    if not (memory.paths and repository.files):
        return []
    matched = matching_paths(memory, Action(files=tuple(repository.files)))
    unmatched = [glob for glob in memory.paths if glob not in matched and not glob.startswith("!")]
    ignored = repository.ignored([glob.lstrip("/") for glob in unmatched])
    return [glob for glob in unmatched if glob.lstrip("/") not in ignored]


def _endings(files: Sequence[str]) -> set[str]:
    """Return every run of parts within the paths, since a text may name a file from any folder above it."""
    return {
        "/".join(parts[start:end])
        for parts in (file.split("/") for file in files)
        for start in range(len(parts))
        for end in range(start + 1, len(parts) + 1)
    }
