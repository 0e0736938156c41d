"""Qwen Code."""

import os
from pathlib import Path
from typing import Any

from memora_cli.agents.hosts.base import Host, Payload, notes_in, same_names, unconditional_rules
from memora_cli.agents.hosts.gemini import without_angle_brackets
from memora_cli.repository import flattened


class Qwen(Host):
    name, title, programs = "qwen", "Qwen Code", ("qwen",)
    folder_variable = "QWEN_HOME"
    # What SubagentStart gives reaches only a subagent whose prompt asks for ${hook_context}.
    events = same_names(
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "Stop",
        "SessionEnd",
    )
    tools = "^(run_shell_command|monitor|read_file|write_file|edit|notebook_edit|grep_search|agent|task)$"
    fails_closed = follows_imports = True
    has_known_transcript = False
    rule_names = ("QWEN.md", "AGENTS.md")
    path_rules = ".qwen/rules"

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        """Return a hook. Every version reads a timeout of 1000 or more as milliseconds."""
        shell = {"shell": "powershell"} if os.name == "nt" else {}
        return {"name": "memora"} | super().handler(words, seconds * 1000) | shell

    def translate(self, payload: Payload, hook: str) -> Payload | None:
        """Keep only what was typed. A tool's result is a prompt too, of the agent's own reminders."""
        prompt = payload.get("submitted_prompt") or payload.get("prompt")
        if isinstance(prompt, str):
            prompt = prompt.rpartition("</system-reminder>")[2]
        return {**payload, "prompt": prompt}

    def context(self, payload: Payload, event: str, text: str) -> Payload:
        return super().context(payload, event, without_angle_brackets(text))

    def memory_files(self) -> list[Path]:
        folder = self.user_folder / "projects" / flattened(self.root) / "memory"
        return notes_in(folder, "**/*.md", {self.root})

    def project_files(self) -> list[Path]:
        return super().project_files() + unconditional_rules(self.root / self.path_rules)
