"""Finding the files that a memory names and its repository lacks."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from memora_cli.memories import layout
from memora_cli.memory import Memory
from memora_cli.recall.action import Action, matching_paths
from memora_cli.text.passages import split

_URL = re.compile(r"[a-z][\w+.-]*://[^\s)>`]*", re.IGNORECASE)
_LINK = re.compile(r"\[[^\[\]\n]*\]\(([^()\s]*)\)")
_PART = r"[A-Za-z0-9_.][A-Za-z0-9_.+-]*"
_PATH = re.compile(
    rf"""(?<![A-Za-z0-9_./~$@*<>{{}}\[\]\\=+-]) (?:\.\.?/)* ((?:{_PART}/){{0,20}}(?:{_PART})?)
    (?![A-Za-z0-9_./*<{{\[$(+-])""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"`(?:\.\.?/)*([\w.][\w.+/-]*)`")
"""Only between backticks can a name in Chinese be told from the words around it."""
_FILE = re.compile(r"[^/]\.[a-z][a-z0-9]{0,7}$")
_HOST = re.compile(r"[\w.-]+\.(?:com|org|net|io|dev|ai|cn|in)/")
_TWO_NAMES = re.compile(r"[\w-]+\.\w+/|[A-Z]\w+/[A-Z][a-z]+\.js$")
"""Such as `go.mod/go.sum` and `React/Next.js`."""
_PLACEHOLDER = re.compile(r"path/to|\.\.\.|(?<![a-z])(?:foo|bar|baz|xxx+|your|my)(?![a-z])|NNN|YYYY|XXX")
_EXAMPLE = re.compile(r"(?:e\.g\.|\bfor example|\bsuch as|例如|比如)[^。\n]{0,60}$", re.IGNORECASE)
_SAMPLE_CODE = re.compile(r"```(?!sh|bash|zsh|console)\w")
_KNOWN_GONE = re.compile(
    r"\b(?:was|were|been|we) (?:removed|deleted)\b|\bno longer exists?\b|已经?被?(?:删除|移除)", re.IGNORECASE
)
_COMMITS_READ = 5000


class WorkingTree:
    """The files that a working tree has, and those that git knows it once had."""

    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self._root, self._environ = root, environ
        deleted = self._git("ls-files", "-z", "--deleted")
        self.files = sorted(set(layout.of(root).files) - set(deleted))
        self._present = _endings(self.files)
        history = ("log", "-z", "--no-renames", "--diff-filter=D", "--name-only", "--format=")
        self._former = _endings([*deleted, *self._git(*history, f"--max-count={_COMMITS_READ}")])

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
        try:
            done = subprocess.run(
                ["git", "-c", "core.fsmonitor=false", *arguments],
                cwd=self._root,
                env=self._environ,
                input="\0".join(stdin).encode(),
                capture_output=True,
                check=False,
            )
        except OSError:
            return []
        return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def missing_files(
    repository: WorkingTree, memory: Memory, hidden_passages: Collection[str], *, is_its_own: bool
) -> list[str]:
    """Return the paths in a memory's text that lead nowhere.

    A bare name, a folder, an example, or anything in a memory that is not the repository's own may mean
    something elsewhere. Those count only where git knows that the repository once had them.
    """
    texts = [one.text for one in split(memory.content) if one.key not in hidden_passages]
    missing = {
        path: None
        for text in (*texts, *memory.facts)
        if not _KNOWN_GONE.search(text)
        for path, is_certain in _named(text)
        if repository.lacks(path) and (repository.had(path) or (is_certain and is_its_own))
    }
    ignored = repository.ignored(missing)
    return [path for path in missing if path not in ignored]


def unmatched_globs(repository: WorkingTree, memory: Memory) -> list[str]:
    """Return those of a memory's paths that match no file."""
    if not (memory.paths and repository.files):
        return []
    matched = matching_paths(memory, Action(files=tuple(repository.files)))
    unmatched = [glob for glob in memory.paths if glob not in matched and not glob.startswith("!")]
    ignored = repository.ignored([glob.lstrip("/") for glob in unmatched])
    return [glob for glob in unmatched if glob.lstrip("/") not in ignored]


def _named(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each word that may be a path, and whether it can be nothing but one of the repository."""
    text = _URL.sub(" ", _LINK.sub(r" \1 ", text))
    quoted = list(_QUOTED.finditer(text))
    rest = _QUOTED.sub(lambda match: " " * len(match[0]), text)
    for match in (*quoted, *_PATH.finditer(rest)):
        path = match[1].rstrip(".")
        if path.strip("./") and ("/" in path or _FILE.search(path)) and "../" not in path:
            is_doubtful = _HOST.match(path) or _TWO_NAMES.match(path) or _PLACEHOLDER.search(path)
            is_example = _SAMPLE_CODE.search(text) or _EXAMPLE.search(
                text[max(0, match.start() - 80) : match.start()]
            )
            yield path, "/" in path and bool(_FILE.search(path)) and not (is_doubtful or is_example)


def _endings(files: Sequence[str]) -> set[str]:
    """Return every run of parts within the paths, since a text may name a file from any folder above it."""
    return {
        "/".join(parts[start:end])
        for parts in (file.split("/") for file in files)
        for start in range(len(parts))
        for end in range(start + 1, len(parts) + 1)
    }
