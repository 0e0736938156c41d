"""Claude Code."""

import os
from pathlib import Path
from typing import Any

from memora_cli.agents import launch
from memora_cli.agents.hosts.base import (
    HOOK_OF,
    Host,
    Servers,
    existing,
    first_bytes,
    notes_in,
    read,
    same_names,
    unconditional_rules,
)
from memora_cli.repository import checkout_of, flattened
from memora_cli.settings.schema import Settings

_NOTES_LINES, _NOTES_BYTES = 200, 25_000


class ClaudeCode(Host):
    name, title, programs = "claude-code", "Claude Code", ("claude",)
    events = same_names(*HOOK_OF)  # PreCompact is for the editors that run these hooks too
    tools = "Bash|PowerShell|Monitor|Read|Edit|MultiEdit|Write|NotebookEdit|Grep|Task|Agent|ExitPlanMode"
    rule_names = nested_names = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    path_rules = ".claude/rules"
    loading_actions = ("read", "edit", "command")
    bare_subagents = ("Explore", "Plan")
    follows_imports, allows_comments = True, False

    @property
    def start_folder(self) -> Path:
        """The folder of its events follows each `cd`, and this variable doesn't."""
        named = Path(self.environ.get("CLAUDE_PROJECT_DIR", ""))
        return named if named.is_absolute() and self.folder.is_relative_to(named) else self.folder.absolute()

    @property
    def user_folder(self) -> Path:
        return Path(self.environ.get("CLAUDE_CONFIG_DIR") or self.home / ".claude")

    @property
    def hooks_file(self) -> Path:
        return self.root / ".claude/settings.local.json" if self.here else self.user_folder / "settings.json"

    @property
    def servers(self) -> list[Servers]:
        state = Path(self.environ.get("CLAUDE_CONFIG_DIR") or self.home) / ".claude.json"
        project = ("projects", self.root.as_posix()) if self.here else ()
        return [Servers(state, (*project, "mcpServers"))]

    @property
    def files_in_project(self) -> list[Path]:
        return [self.hooks_file] if self.here else []

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        """Return a hook. On Windows it runs in Git's bash, and in PowerShell where there is no Git."""
        from shutil import which

        handler = super().handler(words, seconds)
        if os.name == "nt" and not which("git"):
            return handler | {"shell": "powershell"}
        return handler | {"command": launch.posix_line(words)}

    def server(self, entry: dict[str, Any], table: Servers, settings: Settings) -> dict[str, Any]:
        return {"type": "stdio"} | entry

    def personal_files(self) -> list[Path]:
        return super().personal_files() + unconditional_rules(self.user_folder / "rules")

    def memory_files(self) -> list[Path]:
        return notes_in(self._notes_folder(), "*.md", {self.root, self._main_worktree()})

    def project_files(self) -> list[Path]:
        files = self._own_files() or existing(folder / "AGENTS.md" for folder in self.folders())
        for folder in super().folders():
            files += unconditional_rules(folder / self.path_rules)
        return files

    def nested_files(self, folder: Path) -> list[Path]:
        files = super().nested_files(folder)
        if not files and existing([folder / "AGENTS.md"]) and not self._own_files():
            files = [folder / "AGENTS.md"]
        return files + unconditional_rules(folder / self.path_rules)

    def loaded_notes(self) -> dict[Path, str]:
        """Return the first lines of the index. It opens the other notes only when it wants them."""
        index = self._notes_folder() / "MEMORY.md"
        return {index: first_bytes("\n".join(read(index).split("\n")[:_NOTES_LINES]), _NOTES_BYTES)}

    def folders(self) -> list[Path]:
        """Return every folder above the working one too: it reads on past the repository."""
        return [*reversed(self.start_folder.parents), self.start_folder]

    def _own_files(self) -> list[Path]:
        """Return the project's CLAUDE.md files. Only without any does it read AGENTS.md."""
        personal = (self.user_folder, self.home / ".claude")
        return [file for file in super().project_files() if file.parent not in personal]

    def _notes_folder(self) -> Path:
        """Return the folder of its notes, which all worktrees of a repository share."""
        name = flattened(self._main_worktree())
        return self.user_folder / "projects" / name / "memory"

    def _main_worktree(self) -> Path:
        checkout = checkout_of(self.root)
        return Path(checkout.folder) if checkout else self.root
