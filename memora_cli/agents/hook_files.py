"""Finding, adding and removing memora's hooks in the file where an agent keeps its hooks."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.agents import launch
from memora_cli.agents.hosts import Host
from memora_cli.agents.settings_file import SettingsFile
from memora_cli.errors import InputError

_PLUGIN_SETTINGS = re.compile(r"^const settings = (\{.*?\});$", re.MULTILINE | re.DOTALL)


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
