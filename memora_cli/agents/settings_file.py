"""An agent's settings files, changed without disturbing what else they hold."""

import json
import re
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from memora_cli.agents import jsonc
from memora_cli.errors import InputError
from memora_cli.files import write_text
from memora_cli.text.digests import digest

Table = MutableMapping[str, Any]

_BOM = "\ufeff"
_PIECE = re.compile(r"\w+|\W")


class SettingsFile:
    """A JSON or TOML file, which need not exist. Change `data`, then `save`."""

    def __init__(self, path: Path, *, allows_comments: bool = False) -> None:
        self.path = path
        self._allows_comments = allows_comments
        self._is_toml = path.suffix == ".toml"
        try:
            self.saved = path.read_bytes().decode() if path.exists() else None
            """The file's text as it was read, with its byte-order mark and line ends."""
            self._text = (self.saved or "").removeprefix(_BOM)
            self._is_crlf = 0 < self._text.count("\r\n") == self._text.count("\n")
            if self._is_crlf:
                self._text = self._text.replace("\r\n", "\n")
            self.data = self._parse()
        except OSError as error:
            raise self.refusal(f"cannot be read ({error.strerror})") from None
        except (ValueError, RecursionError, TOMLKitError) as error:
            raise self.refusal(f"is not valid {path.suffix[1:].upper()} ({error})") from None
        if not isinstance(self.data, MutableMapping):
            raise self.refusal("does not hold an object")

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self.path} {problem}. Mend it and try again. Nothing was changed.")

    def find(self, keys: Sequence[str]) -> Table:
        """Return the table under these keys, or an empty one."""
        table = self.data
        for key in keys:
            if not isinstance(table := table.get(key, {}), MutableMapping):
                raise self.refusal(f"has something other than a table under {key}")
        return table

    @contextmanager
    def editing(self, keys: Sequence[str]) -> Iterator[Table]:
        """Yield the table under these keys, made if need be, and removed if the edit leaves it empty."""
        self.find(keys)
        tables = [self.data]
        for key in keys:
            if key not in tables[-1]:
                tables[-1][key] = self._new_table(keys[0])
            tables.append(tables[-1][key])
        yield tables[-1]
        for parent, key in reversed(list(zip(tables, keys, strict=False))):
            if not parent[key]:
                del parent[key]

    def edited(self) -> str | None:
        """Return the file's text after the changes, or None where no file should be left."""
        if not self._is_changed():
            return self.saved
        text = self._dump()
        if self._is_toml and _plain(tomlkit.parse(text)) != _plain(self.data):
            raise self.refusal("is laid out so that an edit would change other settings")
        holds_something = text.strip() if self._is_toml else self.data or jsonc.has_comments(self._text)
        if not holds_something and not self.path.is_symlink():
            return None
        if self._is_crlf:
            text = text.replace("\n", "\r\n")
        return _BOM + text if (self.saved or "").startswith(_BOM) else text

    def outcome(self, text: str | None) -> str:
        """Return what saving a text does to the file: `unchanged`, `created`, `updated` or `removed`."""
        if text == self.saved:
            return "unchanged"
        if self.saved is None:
            return "created"
        return "removed" if text is None else "updated"

    def save(self, text: str | None) -> None:
        if text is None:
            self.path.unlink(missing_ok=True)
        elif text != self.saved:
            write_text(self.path, text)

    def _is_changed(self) -> bool:
        return _plain(self.data) != _plain(self._parse())

    def _new_table(self, top: str) -> Table:
        """Return an empty table. Among dotted keys, one with a header would swallow the keys after it."""
        is_dotted = self._is_toml and re.search(rf"(?m)^\s*{re.escape(top)}\s*\.", self._text)
        return tomlkit.inline_table() if is_dotted else {}

    def _parse(self) -> Table:
        if self._is_toml:
            return tomlkit.parse(self._text)
        parsed: Table = jsonc.loads(self._text, allows_comments=self._allows_comments)
        return parsed

    def _dump(self) -> str:
        if not self._is_toml:
            return jsonc.edited(self._text, self.data).encode(errors="backslashreplace").decode()
        ending = self._text[len(self._text.rstrip("\n")) :] if self._text.strip() else "\n"
        return tomlkit.dumps(self.data).rstrip("\n") + ending


class Leftovers:
    """What taking memora out of a file would take along, such as a table that was there but empty.

    Connecting notes it, so that disconnecting can put it back. A note is named for the text that it
    completes, so a file that has changed meanwhile has none. It holds only the pieces that differ.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def note(self, path: Path, original: str | None, disconnected: str | None) -> None:
        from difflib import SequenceMatcher

        if original is None or original == disconnected:
            self._note_of(path, disconnected).unlink(missing_ok=True)
            return
        have, want = _PIECE.findall(disconnected or ""), _PIECE.findall(original)
        # Comparing is slow, and some of these files hold megabytes.
        start = _common_length(have, want)
        tail = _common_length(have[start:][::-1], want[start:][::-1])
        have, want = have[start : len(have) - tail], want[start : len(want) - tail]
        edits = []
        for kind, first, last, wanted_first, wanted_last in SequenceMatcher(None, have, want).get_opcodes():
            if kind != "equal":
                edits.append((start + first, start + last, want[wanted_first:wanted_last]))
        write_text(self._note_of(path, disconnected), json.dumps(edits))

    def restored(self, path: Path, disconnected: str | None) -> str | None:
        """Return a file's text as it was before connecting, if a note tells, and else as it is given."""
        try:
            edits = json.loads(self._note_of(path, disconnected).read_bytes())
        except (OSError, ValueError):
            return disconnected
        pieces = _PIECE.findall(disconnected or "")
        for first, last, replacement in reversed(edits):
            pieces[first:last] = replacement
        return "".join(pieces)

    def _note_of(self, path: Path, disconnected: str | None) -> Path:
        return self._folder / f"{digest(ascii([path, disconnected])).hex()}.json"


def _common_length(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _plain(table: Table) -> Table:
    """Return a table as a dictionary. tomlkit's own tables don't compare reliably."""
    return table.unwrap() if isinstance(table, tomlkit.TOMLDocument) else table
