"""An agent's settings files, changed without disturbing what else they hold."""

import codecs
import json
import re
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from memora_cli.agents import jsonc
from memora_cli.errors import InputError
from memora_cli.files import write_text

Table = MutableMapping[str, Any]


class SettingsFile:
    """A JSON or TOML file, which need not exist. Change `data`, then `save`."""

    def __init__(self, path: Path, *, allows_comments: bool = False) -> None:
        self.path = path
        self._allows_comments = allows_comments
        self._is_toml = path.suffix == ".toml"
        try:
            self._raw = path.read_bytes() if path.exists() else b""
            self._text = self._raw.decode("utf-8-sig").replace("\r\n", "\n")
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

    @property
    def outcome(self) -> str:
        """What saving does to the file: `unchanged`, `created`, `updated` or `removed`."""
        if not self._is_changed():
            return "unchanged"
        if not self.path.exists():
            return "created"
        text = self._dump()
        if self._is_toml and _plain(tomlkit.parse(text)) != _plain(self.data):
            raise self.refusal("is laid out so that an edit would change other settings")
        is_empty = not (text.strip() if self._is_toml else self.data or self._has_comments)
        return "removed" if is_empty and not self.path.is_symlink() else "updated"

    def save(self) -> None:
        if (outcome := self.outcome) == "removed":
            self.path.unlink()
        elif outcome != "unchanged":
            text = "\ufeff" * self._raw.startswith(codecs.BOM_UTF8) + self._dump()
            write_text(self.path, text.replace("\n", "\r\n") if b"\r\n" in self._raw else text)

    @property
    def _has_comments(self) -> bool:
        return self._allows_comments and not jsonc.is_plain(self._text)

    def _is_changed(self) -> bool:
        return _plain(self.data) != _plain(self._parse())

    def _new_table(self, top: str) -> Table:
        """Among dotted keys, a table with a header would swallow the keys that follow it."""
        is_dotted = self._is_toml and re.search(rf"(?m)^\s*{re.escape(top)}\s*\.", self._text)
        return tomlkit.inline_table() if is_dotted else {}

    def _parse(self) -> Table:
        if self._is_toml:
            return tomlkit.parse(self._text)
        parsed: Table = (jsonc.loads if self._allows_comments else json.loads)(self._text.strip() or "{}")
        return parsed

    def _dump(self) -> str:
        if self._is_toml:
            text = tomlkit.dumps(self.data)
        else:
            indent = found[1] if (found := re.search(r'\n([ \t]+)"', self._text)) else "  "
            if self._has_comments:
                text = jsonc.edited(self._text, self.data, indent)
            else:
                text = json.dumps(self.data, indent=indent, ensure_ascii=False)
            text = text.encode(errors="backslashreplace").decode()  # JavaScript writes lone surrogates
        ending = self._text[len(self._text.rstrip("\n")) :] if self._text.strip() else "\n"
        return text.rstrip("\n") + ending


def _plain(table: Table) -> Table:
    """tomlkit's own tables don't compare reliably."""
    return table.unwrap() if isinstance(table, tomlkit.TOMLDocument) else table
