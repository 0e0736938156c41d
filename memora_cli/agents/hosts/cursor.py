"""Cursor, the editor and its command-line agent."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memora_cli.agents.hosts.base import Host, Payload, Servers, existing, has_key, last_reply
from memora_cli.settings.schema import Settings

_EVENTS = {
    "sessionStart": "SessionStart",
    "preCompact": "PreCompact",
    "beforeSubmitPrompt": "UserPromptSubmit",
    "preToolUse": "PreToolUse",
    "postToolUse": "PostToolUse",
    "postToolUseFailure": "PostToolUseFailure",
    "afterAgentResponse": "Stop",
    # The command line may send only these two, and with --print only the last.
    "stop": "Stop",
    "sessionEnd": "SessionEnd",
}
NO_OPINION = "{}\n"
"""Cursor may block a call whose hook prints no JSON, and "allow" could skip the user's own approval."""


class Cursor(Host):
    name, title, programs = "cursor", "Cursor", ("cursor", "cursor-agent")
    hooks_name = "hooks.json"
    events = _EVENTS
    tools = "Shell|Read|Write|Delete|Grep|Task"
    groups_hooks = has_known_transcript = False
    rule_names = ("AGENTS.md", "CLAUDE.md", ".cursorrules")
    nested_names = ("AGENTS.md",)
    path_rules = ".cursor/rules"

    @property
    def servers(self) -> list[Servers]:
        return [Servers(self.settings_folder / "mcp.json")]

    def server(self, entry: dict[str, Any], table: Servers, settings: Settings) -> dict[str, Any]:
        """Name the project by a placeholder, since Cursor doesn't start a server there."""
        env = entry.get("env", {}) | {"CURSOR_PROJECT_DIR": "${workspaceFolder}"}
        return {"type": "stdio"} | entry | {"env": env}

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        yield "Restart Cursor. Its settings then list memora under Hooks and MCP."

    @classmethod
    def may_have_sent(cls, payload: Payload) -> bool:
        is_marked = not payload.keys().isdisjoint({"cursor_version", "workspace_roots", "generation_id"})
        return is_marked or str(payload.get("hook_event_name")) in cls.events

    def translate(self, payload: Payload, hook: str) -> Payload | None:
        name = str(payload.get("hook_event_name"))
        if name == "subagentStart":  # it takes no context there
            return None
        reply = payload.get("text")
        if hook == "stop" and not reply:
            reply = last_reply(payload.get("transcript_path"), _reply_in)
        return {
            **payload,
            "hook_event_name": self.events.get(name, name),
            "session_id": payload.get("conversation_id") or payload.get("session_id"),
            "tool_response": payload.get("tool_output"),
            "error": payload.get("error_message"),
            "last_assistant_message": reply,
        }

    def context(self, payload: Payload, event: str, text: str) -> Payload:
        return {"additional_context": text} | ({"continue": True} if event == "UserPromptSubmit" else {})

    def refusal(self, payload: Payload, reason: str) -> Payload:
        return {"permission": "deny", "agent_message": reason, "user_message": reason}

    def shows_messages(self, payload: Payload) -> bool:
        return False  # only with a refusal

    def silence(self, payload: Payload) -> str:
        return NO_OPINION if str(payload.get("hook_event_name")).lower() == "pretooluse" else ""

    def personal_files(self) -> list[Path]:
        return []  # they are kept in the account

    def project_files(self) -> list[Path]:
        rules = existing(sorted((self.root / self.path_rules).rglob("*.mdc")))
        return super().project_files() + [file for file in rules if has_key(file, r"alwaysApply:\s*true")]


def _reply_in(record: Any) -> str:
    if record["role"] != "assistant":
        return ""
    return "\n".join(part["text"] for part in record["message"]["content"] if part["type"] == "text")
