"""Finding the names of files in prose."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from glob import escape
from pathlib import Path
from urllib.parse import unquote

_URL = re.compile(r"[a-z][\w+.-]*://[^\s)>`]*", re.IGNORECASE)
_LINK = re.compile(r"\[[^\[\]\n]*\]\((?:<([^<>\n]*)>|((?:[^()\s]|\([^()\s]*\))*))\)")
_ELSEWHERE = re.compile(r"^[/~]|[:$*{]")
"""A link's target that is a URL, an absolute path or a template."""
PLAIN_NAME = r"[A-Za-z0-9_.][A-Za-z0-9_.+-]*"
_NAME = rf"(?:(?<=/)[+@])?{PLAIN_NAME}(?:[&@]{PLAIN_NAME})*|\([\w-]+\)(?=/)"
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


def paths_in(
    text: str, unusual_names: Sequence[str] = (), lacks: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, bool]]:
    """Yield each word that may be a path, and whether it can be nothing but one of the repository.

    `unusual_names` are its names with spaces or the like. A text that says a file has gone yields none.
    """
    if _KNOWN_GONE.search(text):
        return
    for start, word in _words(text.replace("\\ ", " "), unusual_names, lacks):
        path = re.sub(r"^(?:\.\.?/)*|\.+$", "", word)
        if path.strip("./") and ("/" in path or _FILE.search(path)) and "../" not in path:
            is_example = _SAMPLE_CODE.search(text) or _EXAMPLE.search(text[max(0, start - 80) : start])
            yield path, _is_plainly_a_file(path) and not is_example


def files_named(text: str) -> list[str]:
    """Return the paths that a text plainly gives as the repository's own files. Code may be a mere sample."""
    lines = re.sub(r"(?s)```.*?(?:```|$)", "", text).split("\n")
    return list(dict.fromkeys(path for line in lines for path, is_certain in paths_in(line) if is_certain))


def is_gone(tree: str, path: str) -> bool:
    """Tell without git whether a working tree lacks a file, which may be named from a folder near its top."""
    if os.path.lexists(Path(tree, path)):
        return False
    return not any(any(Path(tree).glob(above + escape(path))) for above in ("*/", "*/*/"))


def _words(
    text: str, unusual_names: Sequence[str], lacks: Callable[[str], bool]
) -> Iterator[tuple[int, str]]:
    """Yield the place and text of links' targets, then of names between backticks, then of those in prose."""
    for link in _LINK.finditer(text):
        target = unquote(re.split("[#?]", link[1] or link[2] or "")[0])
        if not _ELSEWHERE.search(target):
            yield link.start(), target
    text = _URL.sub(_blank, _LINK.sub(_blank, text))
    for quoted in _QUOTED_WITH_SPACES.finditer(text):
        if lacks(quoted[1].split()[0]):  # else that is a program, and the rest its arguments
            yield quoted.start(), quoted[1]
            text = text.replace(quoted[0], _blank(quoted))
    for quoted in _QUOTED.finditer(text):
        yield quoted.start(), quoted[1]
    text = _QUOTED.sub(_blank, text)
    # Prose does not say where a name with a space or a bracket ends, but the repository does.
    name = "|".join([*map(re.escape, unusual_names), _NAME])
    for word in re.finditer(_PATH.format(name=name), text, re.VERBOSE):
        yield word.start(), word[1]


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _is_plainly_a_file(path: str) -> bool:
    if _HOST.match(path) or _TWO_NAMES.match(path) or _VERSIONED.search(path) or _PLACEHOLDER.search(path):
        return False
    return "/" in path and bool(_FILE.search(path))
