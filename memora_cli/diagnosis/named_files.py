"""Finding the files that a memory names and its repository lacks."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from memora_cli.memories import layout
from memora_cli.memory import Memory
from memora_cli.recall.action import Action, matching_paths
from memora_cli.text.passages import split

_URL = re.compile(r"[a-z][\w+.-]*://[^\s)>`]*", re.IGNORECASE)
_LINK = re.compile(r"\[[^\[\]\n]*\]\((?:<([^<>\n]*)>|((?:[^()\s]|\([^()\s]*\))*))\)")
_ELSEWHERE = re.compile(r"^[/~]|[:$*{]")
"""A link's target that is a URL, an absolute path or a template."""
_PLAIN_NAME = r"[A-Za-z0-9_.][A-Za-z0-9_.+-]*"
_NAME = rf"(?:(?<=/)[+@])?{_PLAIN_NAME}(?:[&@]{_PLAIN_NAME})*|\([\w-]+\)(?=/)"
"""One part of a path in prose, such as `api.py`, `Q&A.md`, `logo@2x.png`, `+page.svelte` or `(shop)`."""
_PATH = r"""(?<![A-Za-z0-9_./~$@*<>{{}}\[\]\\=+-]) ((?:(?:{name})/){{0,20}}(?:{name})?)
    (?![A-Za-z0-9_./*<{{\[$(+-])"""
_QUOTED = re.compile(r"`([\w.](?:[\w.+/@-]|&(?!&)|(?<=/)\([\w-]+\))*)`")
"""Only between backticks can a name in Chinese that git has never seen be told from the words around it."""
_QUOTED_WITH_SPACES = re.compile(r"`(?![\w./-]*bin/)([\w-][\w./-]*/[\w-]+(?: \w[\w&/-]*)+\.[a-z]\w*)`")
"""Such as `docs/Release Notes.md`. `scripts/run.sh config.yaml` and `bin/run config.yaml` are commands."""
_FILE = re.compile(r"[^/]\.[a-z][a-z0-9]{0,7}$")
_HOST = re.compile(r"[\w.-]+\.(?:com|org|net|io|dev|ai|cn|in)/")
_TWO_NAMES = re.compile(r"[\w-]+\.\w+/|[A-Z]\w+/[A-Z][a-z]+\.js$")
"""Such as `go.mod/go.sum` and `React/Next.js`."""
_VERSIONED = re.compile(r"@v?\d+[./]")
"""Such as `lodash@4.17.21/fp.js`, which is in a package."""
_PLACEHOLDER = re.compile(
    r"path/to|(?<!\[)\.\.\.|(?<![a-z])(?:foo|bar|baz|xxx+|your|my)(?![a-z])|NNN|YYYY|XXX"
)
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
        names = {name for name in self._present | self._former if "/" not in name}
        self._unusual_names = [name for name in names if not re.fullmatch(_PLAIN_NAME, name)]

    def unusual_names_in(self, text: str) -> list[str]:
        """Return the known names in a text that hold spaces, brackets, Chinese or the like, longest first."""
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
    texts = [passage.text for passage in split(memory.content) if passage.key not in hidden_passages]
    missing: list[str] = []
    for text in (*texts, *memory.facts):
        if _KNOWN_GONE.search(text):
            continue
        for path, is_certain in _paths_in(text, repository):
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


def _paths_in(text: str, repository: WorkingTree) -> Iterator[tuple[str, bool]]:
    """Yield each word that may be a path, and whether it can be nothing but one of the repository."""
    for start, word in _words(text.replace("\\ ", " "), repository):
        path = re.sub(r"^(?:\.\.?/)*|\.+$", "", word)
        if path.strip("./") and ("/" in path or _FILE.search(path)) and "../" not in path:
            is_example = _SAMPLE_CODE.search(text) or _EXAMPLE.search(text[max(0, start - 80) : start])
            yield path, _is_plainly_a_file(path) and not is_example


def _words(text: str, repository: WorkingTree) -> Iterator[tuple[int, str]]:
    """Yield the place and text of links' targets, then of names between backticks, then of those in prose."""
    for link in _LINK.finditer(text):
        target = unquote(re.split("[#?]", link[1] or link[2] or "")[0])
        if not _ELSEWHERE.search(target):
            yield link.start(), target
    text = _URL.sub(_blank, _LINK.sub(_blank, text))
    for quoted in _QUOTED_WITH_SPACES.finditer(text):
        if repository.lacks(quoted[1].split()[0]):  # else that is a program, and the rest its arguments
            yield quoted.start(), quoted[1]
            text = text.replace(quoted[0], _blank(quoted))
    for quoted in _QUOTED.finditer(text):
        yield quoted.start(), quoted[1]
    text = _QUOTED.sub(_blank, text)
    # Prose does not say where a name with a space or a bracket ends, but the repository does.
    name = "|".join([*map(re.escape, repository.unusual_names_in(text)), _NAME])
    for word in re.finditer(_PATH.format(name=name), text, re.VERBOSE):
        yield word.start(), word[1]


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _is_plainly_a_file(path: str) -> bool:
    if _HOST.match(path) or _TWO_NAMES.match(path) or _VERSIONED.search(path) or _PLACEHOLDER.search(path):
        return False
    return "/" in path and bool(_FILE.search(path))


def _endings(files: Sequence[str]) -> set[str]:
    """Return every run of parts within the paths, since a text may name a file from any folder above it."""
    return {
        "/".join(parts[start:end])
        for parts in (file.split("/") for file in files)
        for start in range(len(parts))
        for end in range(start + 1, len(parts) + 1)
    }
