"""GitHub Copilot, on the command line and in VS Code. Both read the same hooks, and send different events."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memora_cli.agents import launch
from memora_cli.agents.hosts.base import Host, Payload, Servers, existing, last_reply
from memora_cli.settings.schema import Settings

_EVENTS = {
    "sessionStart": "SessionStart",
    "subagentStart": "SubagentStart",
    "preCompact": "PreCompact",
    "userPromptSubmitted": "UserPromptSubmit",  # only VS Code takes its output
    "userPromptTransformed": "UserPromptSubmit",  # only the command line has it
    "preToolUse": "PreToolUse",
    "postToolUse": "PostToolUse",
    "postToolUseFailure": "PostToolUseFailure",
    "agentStop": "Stop",
    "sessionEnd": "SessionEnd",
}


class Copilot(Host):
    name, title, programs = "copilot", "GitHub Copilot", ("copilot",)
    folder_variable = "COPILOT_HOME"
    events = _EVENTS
    tools = (
        "bash|powershell|write_bash|write_powershell|"
        "view|create|edit|str_replace_editor|apply_patch|grep|rg|task"
    )
    groups_hooks = has_known_transcript = False
    rule_names = (".github/copilot-instructions.md", "AGENTS.md", "CLAUDE.md")
    nested_names = ("AGENTS.md",)
    path_rules = ".github/instructions"

    @property
    def hooks_file(self) -> Path:
        return (self.root / ".github" if self.here else self.user_folder) / "hooks/memora.json"

    @property
    def servers(self) -> list[Servers]:
        own = self.root / ".github/mcp.json" if self.here else self.user_folder / "mcp-config.json"
        editor = self._editor_folder()
        if not editor.is_dir():
            return [Servers(own)]
        return [
            Servers(own),
            Servers((self.root / ".vscode" if self.here else editor) / "mcp.json", ("servers",)),
        ]

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        """Return a hook that never fails. A preToolUse hook that fails, or is gone, denies the call."""
        return {
            "type": "command",
            "bash": launch.posix_line(words, never_fails=True),
            "powershell": launch.powershell_line(words, never_fails=True),
            "timeoutSec": seconds,
        }

    def server(self, entry: dict[str, Any], table: Servers, settings: Settings) -> dict[str, Any]:
        return {"type": "stdio"} | entry | ({} if table.keys == ("servers",) else {"tools": ["*"]})

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        if self.here:
            yield "Trust this folder when Copilot asks: it reads .github/ only then."
        yield "Restart Copilot, or reload VS Code's window. Its MCP servers then include memora."

    @classmethod
    def may_have_sent(cls, payload: Payload) -> bool:
        is_claudes = Path(str(payload.get("transcript_path"))).parent.parent.name == "projects"
        marks = {"timestamp", "sessionId", "toolName", "transformedPrompt"}
        return not (is_claudes or payload.keys().isdisjoint(marks))

    def translate(self, payload: Payload, hook: str) -> Payload | None:
        fields = {re.sub("(?=[A-Z])", "_", key).lower(): value for key, value in payload.items()}
        if hook == "prompt" and fields.keys().isdisjoint({"hook_event_name", "transformed_prompt"}):
            return None  # the command line's userPromptSubmitted
        fields.setdefault("hook_event_name", _event_of(fields, hook))
        fields.setdefault("tool_input", fields.get("tool_args"))
        fields.setdefault("tool_response", fields.get("tool_result"))
        if self._is_cli(payload) and fields.get("agent_id"):  # there a subagent is a session of its own
            fields["session_id"] = fields.pop("agent_id")
            if fields["hook_event_name"] == "SubagentStart":
                fields["hook_event_name"] = "SessionStart"
        if hook == "stop":
            fields.setdefault("last_assistant_message", last_reply(fields.get("transcript_path"), _reply_in))
        return fields

    def context(self, payload: Payload, event: str, text: str) -> Payload:
        if "transformedPrompt" in payload:
            return {"modifiedTransformedPrompt": f"{payload['transformedPrompt']}\n\n{text}"}
        return {"additionalContext": text} if self._is_cli(payload) else super().context(payload, event, text)

    def refusal(self, payload: Payload, reason: str) -> Payload:
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return decision if self._is_cli(payload) else super().refusal(payload, reason)

    def shows_messages(self, payload: Payload) -> bool:
        return not self._is_cli(payload)

    def personal_files(self) -> list[Path]:
        return existing([self.user_folder / "copilot-instructions.md"])

    def _is_cli(self, payload: Payload) -> bool:
        return "COPILOT_CLI" in self.environ or payload.keys().isdisjoint(
            {"hook_event_name", "hookEventName"}
        )

    def _editor_folder(self) -> Path:
        usual = self.home / ("Library/Application Support" if sys.platform == "darwin" else ".config")
        moved = self.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME")
        return Path(moved or usual) / "Code/User"


def _event_of(fields: Payload, hook: str) -> str:
    """Return the name of one of the command line's own events, which carry none."""
    marks = {
        "tool": {"error": "PostToolUseFailure", "tool_result": "PostToolUse", "tool_name": "PreToolUse"},
        "start": {"trigger": "PreCompact", "agent_name": "SubagentStart"},
        "stop": {"reason": "SessionEnd"},
    }
    return next((event for field, event in marks.get(hook, {}).items() if field in fields), "")


def _reply_in(record: Any) -> object:
    return record["data"]["content"] if record["type"] == "assistant.message" else None
