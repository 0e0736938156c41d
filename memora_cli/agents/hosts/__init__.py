"""The coding agents that memora connects to: one module for each one's settings and payloads."""

from collections.abc import Mapping
from pathlib import Path

from memora_cli.agents.hosts.base import Host, Payload
from memora_cli.agents.hosts.claude_code import ClaudeCode
from memora_cli.agents.hosts.codex import Codex
from memora_cli.agents.hosts.copilot import Copilot
from memora_cli.agents.hosts.cursor import NO_OPINION, Cursor
from memora_cli.agents.hosts.gemini import Gemini
from memora_cli.agents.hosts.opencode import OpenCode
from memora_cli.agents.hosts.qwen import Qwen
from memora_cli.agents.launch import Call
from memora_cli.errors import InputError
from memora_cli.workspace import Workspace

__all__ = ["AGENTS", "Host", "Payload", "host", "installed", "sender", "silence_of_unread_event"]

AGENTS: dict[str, type[Host]] = {
    kind.name: kind for kind in (ClaudeCode, Codex, Cursor, Gemini, Qwen, Copilot, OpenCode)
}


def host(workspace: Workspace, name: str, *, here: bool = False) -> Host:
    """Return an agent by its name, with its settings for every project or, with `here`, for this one."""
    if name not in AGENTS:
        raise InputError(
            f"memora connects to {', '.join(AGENTS)}, not {name!r}. "
            "`memora agent connect --print` gives the MCP settings for any other client."
        )
    return AGENTS[name](workspace.environ, workspace.folder, here=here)


def installed(workspace: Workspace) -> list[Host]:
    """Return the agents whose program is on the PATH or whose settings folder exists."""
    return [agent for agent in (host(workspace, name) for name in AGENTS) if agent.is_installed()]


def sender(channel: str, payload: Payload, environ: Mapping[str, str], folder: Path) -> Host:
    """Return the agent that sent an event. Cursor and Copilot run Claude Code's hooks too."""
    kinds = (Cursor, Copilot, ClaudeCode) if channel == ClaudeCode.name else (AGENTS.get(channel, Cursor),)
    return next((kind for kind in kinds if kind.may_have_sent(payload)), Host)(environ, folder)


def silence_of_unread_event(call: Call, environ: Mapping[str, str]) -> str:
    """Return what a hook prints if it fails before it knows its event. That may be Cursor's preToolUse."""
    may_be_cursor = call.channel == Cursor.name or "CURSOR_VERSION" in environ
    return NO_OPINION if call.hook == "tool" and may_be_cursor else ""
