"""Finding a rule file by its text, after it was renamed or moved."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.files import read_text
from memora_cli.sync.formats.reading import format_named
from memora_cli.sync.formats.records import Format
from memora_cli.sync.importing import TooMuch
from memora_cli.sync.matching import wording
from memora_cli.sync.rule_files import is_rule_name
from memora_cli.sync.walking import files_at

_QUICK_FOLDERS = 400
"""More than this are searched only in a repository, and never by a hook."""


class Search:
    """Looks through a working tree or, without one, through the folder that a file was in."""

    def __init__(self, tree: str, is_read: Callable[[Path], bool], *, hurried: bool) -> None:
        self._tree, self._is_read, self._hurried = tree, is_read, hurried
        self._words, self._files_below = cache(_words_of), cache(self._walk)

    def new_place(self, old: Path, source: Path, rules: set[str]) -> Path | None:
        """Return the file that has most of a missing file's rules, unless it is being read anyway.

        Where a whole `source` folder was renamed, return its new name, so that later files are followed too.
        """
        best = self._best(_rule_files_in(old.parent), old, rules)
        best = best or self._best(self._files_below(Path(self._tree or source.parent)), old, rules)
        if best is None or self._is_read(best):
            return None
        below = old.relative_to(source).parts
        if below and not source.exists() and best.parts[-len(below) :] == below:
            folder = best.parents[len(below) - 1]
            return best if folder in source.parents else folder
        return best

    def _best(self, files: Iterable[Path], old: Path, rules: set[str]) -> Path | None:
        shares = {file: sum(len(rule) for rule in rules if rule in self._words(file)) for file in files}
        likely = [file for file, share in shares.items() if 2 * share >= sum(map(len, rules)) > 0]
        return max(
            likely, key=lambda file: (shares[file], self._is_read(file), file.name == old.name), default=None
        )

    def _walk(self, top: Path) -> list[Path]:
        if (self._hurried or not self._tree) and _is_large(top):
            if self._tree:
                raise TooMuch
            return []
        with suppress(InputError):  # it holds no Markdown
            return [file for file in map(Path, files_at(str(top))) if not file.is_symlink()]
        return []


def is_rule_file(file: Path) -> bool:
    """Tell whether a path leads to Markdown, or to a file that agents load by its name."""
    real = Path(os.path.realpath(file))
    return real.is_file() and (format_named(real.name) is Format.MARKDOWN or is_rule_name(real.name))


def _rule_files_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [file for file in sorted(folder.iterdir()) if is_rule_file(file) and not file.is_symlink()]
    return []


def _words_of(file: Path) -> str:
    with suppress(InputError):
        return wording(read_text(file, lambda notice: None))
    return ""


def _is_large(top: Path) -> bool:
    for number, (_, below, _) in enumerate(os.walk(top)):
        below[:] = set(below) - {".git", ".venv", "node_modules"}
        if number > _QUICK_FOLDERS:
            return True
    return False
