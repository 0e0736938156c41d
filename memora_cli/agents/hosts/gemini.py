"""Google's Gemini CLI."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from memora_cli.agents.hosts.base import Host, Payload

_EVENTS = {
    "SessionStart": "SessionStart",
    "PreCompress": "PreCompact",
    "BeforeAgent": "UserPromptSubmit",
    "BeforeTool": "PreToolUse",
    "AfterTool": "PostToolUse",
    "AfterAgent": "Stop",
}
_TAG = re.compile(r"<(/?memora\b[^<>]*)>")
_LIKE_A_TAG = re.compile(r"\[(?=\s*/?\s*memora)", re.IGNORECASE)


class Gemini(Host):
    name, title, programs = "gemini", "Gemini CLI", ("gemini",)
    events = _EVENTS
    tools = "^(run_shell_command|read_file|write_file|replace|grep_search|invoke_agent)$"
    fails_closed = follows_imports = True
    names_subagents = False
    rule_names = ("GEMINI.md",)

    @property
    def user_folder(self) -> Path:
        return Path(self.environ.get("GEMINI_CLI_HOME") or self.home) / ".gemini"

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        return {"name": "memora"} | super().handler(words, seconds * 1000)

    def matcher(self, event: str) -> str | None:
        """The automatic PreCompress comes before every request, whether or not anything is compressed."""
        return "manual" if event == "PreCompress" else super().matcher(event)

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        if isinstance(switches := hooks.get("hooksConfig"), Mapping) and switches.get("enabled") is False:
            yield f"hooksConfig.enabled is false in {self.hooks_file}. Turn it on."
        yield "Restart Gemini CLI in a folder that it trusts. /hooks and /mcp then list memora."

    def translate(self, payload: Payload, hook: str) -> Payload | None:
        if payload.get("trigger") == "auto":
            return None
        reply = {"last_assistant_message": payload["prompt_response"]} if "prompt_response" in payload else {}
        return super().translate({**payload, **reply}, hook)

    def context(self, payload: Payload, event: str, text: str) -> Payload:
        return super().context(payload, str(payload.get("hook_event_name") or event), with_square_tags(text))

    def refusal(self, payload: Payload, reason: str) -> Payload:
        return {"decision": "deny", "reason": reason}


def with_square_tags(text: str) -> str:
    """Return a block as `[memora]…[/memora]`, for an agent that escapes every angle bracket in context."""
    return _TAG.sub(r"[\1]", _LIKE_A_TAG.sub("&#91;", text))
