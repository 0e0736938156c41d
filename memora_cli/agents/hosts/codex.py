"""OpenAI's Codex."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from memora_cli.agents.hosts.base import Host, Payload, Servers, existing, first_bytes, read, same_names
from memora_cli.settings.schema import Settings

_PROJECT_BYTES = 32 * 1024
_PROJECT_BYTES_SETTING = re.compile(r"(?m)^project_doc_max_bytes *= *(\d+(?:_\d+)*)")
_FALLBACK_SETTING = re.compile(r"(?m)^project_doc_fallback_filenames *= *\[([^]]*)")


class Codex(Host):
    name, title, programs = "codex", "Codex", ("codex",)
    folder_variable, hooks_name = "CODEX_HOME", "hooks.json"
    events = same_names(
        "SessionStart", "SubagentStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"
    )
    tools = "Bash|apply_patch|spawn_agent"
    allows_comments, reads_by_shell = False, True
    rule_names = ("AGENTS.override.md", "AGENTS.md")

    @property
    def servers(self) -> list[Servers]:
        return [Servers(self.settings_folder / "config.toml", ("mcp_servers",))]

    def server(self, entry: dict[str, Any], table: Servers, settings: Settings) -> dict[str, Any]:
        """Name the variables that the server needs. Codex passes on no others."""
        mirror = "HF_ENDPOINT" if "HF_ENDPOINT" in self.environ else ""
        variables = sorted({settings.embedding.api_key_env, settings.llm.api_key_env, mirror} - {""})
        return entry | ({"env_vars": variables} if variables else {})

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        features = servers.get("features")
        if isinstance(features, Mapping) and False in (features.get("hooks"), features.get("codex_hooks")):
            yield f"Hooks are turned off under [features] in {self.servers[0].file}. Turn them on."
        if self.here:
            yield "Trust this project when Codex asks: it reads .codex/ only then."
        yield "Start Codex and trust memora's hooks under /hooks. Until then it skips them."

    def personal_files(self) -> list[Path]:
        return self._first_in(self.user_folder)

    def project_files(self) -> list[Path]:
        setting = _FALLBACK_SETTING.search(read(self.user_folder / "config.toml"))
        fallbacks = re.findall(r"""["']([^"']+)["']""", setting[1]) if setting else []
        return [file for folder in self.folders() for file in self._first_in(folder, *fallbacks)]

    def loaded_rules(self) -> dict[Path, str]:
        """Cut the project's files off where Codex does: they share one allowance, from the top down."""
        setting = _PROJECT_BYTES_SETTING.search(read(self.user_folder / "config.toml"))
        room = int(setting[1]) if setting else _PROJECT_BYTES
        texts = self.texts_of(self.personal_files())
        for file, text in self.texts_of(self.project_files()).items():
            texts[file] = first_bytes(text, room)
            room -= len(text.encode())
        return texts

    def _first_in(self, folder: Path, *fallbacks: str) -> list[Path]:
        return existing(folder / name for name in (*self.rule_names, *fallbacks))[:1]
