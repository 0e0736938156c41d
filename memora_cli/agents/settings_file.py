"""An agent's settings files and memora's hooks in them, changed without disturbing what else they hold."""

import json
import re
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from memora_cli.agents import jsonc, launch
from memora_cli.agents.hosts import Host
from memora_cli.errors import InputError
from memora_cli.files import write_text
from memora_cli.text.digests import digest

Table = MutableMapping[str, Any]

_PLUGIN_SETTINGS = re.compile(r"^const settings = (\{.*?\});$", re.MULTILINE | re.DOTALL)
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

    def __init__(self, home: Path) -> None:
        self._folder = home / "leftovers"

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


class Installed(NamedTuple):
    """One hook of ours."""

    words: list[str]
    handler: dict[str, Any]
    entry: dict[str, Any]
    """What the event lists: the handler itself, or the group that holds it."""


class HookFile:
    """An agent's hooks. Changes go to `document`, which the caller saves."""

    def __init__(self, host: Host) -> None:
        self._host = host
        path = host.hooks_file
        self.document = (
            _Plugin(path)
            if path.suffix == ".js"
            else SettingsFile(path, allows_comments=host.allows_comments)
        )

    def ours(self) -> dict[str, Installed]:
        """Return memora's hook for each event that has one."""
        return {event: found[0] for event in self._host.events if (found := list(self._find(event)))}

    def install(self, event: str, handler: Mapping[str, Any]) -> None:
        """Add a hook, or bring ours up to date in its place: Codex knows trusted hooks by their position."""
        matcher = {"matcher": tools} if (tools := self._host.matcher(event)) else {}
        if not self._host.groups_hooks:
            self.document.data.setdefault("version", 1)
        found = list(self._find(event))
        is_shared = bool(found) and len(found[0].entry.get("hooks", ())) > 1
        # A matcher that the user's own hooks share stays as it is, so ours moves out if it needs more.
        if found and not (is_shared and self.missed_tools(event, found[0])):
            found[0].handler.update(handler)
            self._remove(event, found[1:])
            if not is_shared:
                found[0].entry.update(matcher)
            return
        self._remove(event, found)
        entry = {"hooks": [dict(handler)]} if self._host.groups_hooks else handler
        with self.document.editing(["hooks"]) as events:
            events.setdefault(event, []).append({**matcher, **entry})

    def missed_tools(self, event: str, hook: Installed) -> list[str]:
        """Return the tools that a hook should see and its matcher lacks. Without one it sees them all."""
        matched = re.findall(r"\w+", str(hook.entry.get("matcher") or ""))
        wanted = re.findall(r"\w+", self._host.matcher(event) or "")
        return [tool for tool in wanted if matched and tool not in matched]

    def uninstall(self) -> None:
        had_ours = bool(self.ours())
        for event in self._host.events:
            self._remove(event, list(self._find(event)))
        if had_ours and list(self.document.data) == ["version"]:
            del self.document.data["version"]

    def _find(self, event: str) -> Iterator[Installed]:
        entries = self.document.find(["hooks"]).get(event, [])
        if not _are_tables(entries) or not all(_are_tables(entry.get("hooks", [])) for entry in entries):
            raise self.document.refusal(f"has something other than a list of hooks under {event}")
        for entry in entries:
            for handler in entry.get("hooks", [entry]):
                if words := launch.our_words(handler.get("command") or handler.get("bash")):
                    yield Installed(words, handler, entry)

    def _remove(self, event: str, hooks: list[Installed]) -> None:
        for _, handler, entry in hooks:
            with self.document.editing(["hooks"]) as events:
                if others := [other for other in entry.get("hooks", ()) if other is not handler]:
                    entry["hooks"] = others
                elif others := [other for other in events[event] if other is not entry]:
                    events[event] = others
                else:
                    del events[event]


def is_connected(host: Host) -> bool:
    """Tell whether an agent's settings hold a hook of ours. Those that cannot be read hold none."""
    with suppress(InputError):
        return bool(HookFile(host).ours())
    return False


class _Plugin(SettingsFile):
    """A JavaScript file of memora's own, with the hooks in it as JSON."""

    def _parse(self) -> dict[str, Any]:
        if found := _PLUGIN_SETTINGS.search(self._text):
            return dict(json.loads(found[1]))
        if self._text.strip():
            raise self.refusal("is not the plugin that memora writes")
        return {}

    def edited(self) -> str | None:
        if not self.data:
            return None if self._parse() else self.saved
        template = (Path(__file__).parent / "hosts/opencode.js").read_text(encoding="utf-8")
        settings = f"const settings = {json.dumps(self.data, indent=2)};"
        return _PLUGIN_SETTINGS.sub(lambda _: settings, template)


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _common_length(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _plain(table: Table) -> Table:
    """Return a table as a dictionary. tomlkit's own tables don't compare reliably."""
    return table.unwrap() if isinstance(table, tomlkit.TOMLDocument) else table
