"""OpenCode. It has no command hooks, so a plugin sends memora the events in Claude Code's form."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memora_cli.agents.hosts.base import Host, Payload, Servers, existing, same_names
from memora_cli.settings.schema import Settings


class OpenCode(Host):
    name, title, programs = "opencode", "OpenCode", ("opencode",)
    hooks_name = "plugins/memora.js"
    events = same_names("SessionStart", "PreCompact", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
    tools = "^(bash|read|write|edit|multiedit|patch|apply_patch|grep|task)$"
    groups_hooks = has_known_transcript = False

    @property
    def user_folder(self) -> Path:
        return Path(self.environ.get("XDG_CONFIG_HOME") or self.home / ".config") / "opencode"

    @property
    def servers(self) -> list[Servers]:
        """The file that OpenCode merges with an opencode.jsonc beside it."""
        return [Servers(self.settings_folder / "opencode.json", ("mcp",))]

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        return {"command": words, "timeout": seconds}

    def server(self, entry: dict[str, Any], table: Servers, settings: Settings) -> dict[str, Any]:
        variables = {"environment": entry["env"]} if "env" in entry else {}
        return {"type": "local", "command": [entry["command"], *entry["args"]]} | variables

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        yield "Restart OpenCode. `opencode mcp list` then lists memora."

    def personal_files(self) -> list[Path]:
        return existing([self.user_folder / "AGENTS.md", self.home / ".claude/CLAUDE.md"])[:1]

    def project_files(self) -> list[Path]:
        found = (existing(folder / name for folder in self.folders()) for name in ("AGENTS.md", "CLAUDE.md"))
        return next(filter(None, found), [])
