"""Reading the event that an agent hands a hook on standard input."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memora_cli.agents import hosts
from memora_cli.agents.actions import action_of, as_read
from memora_cli.agents.arguments import HOOKS, Call
from memora_cli.agents.hosts.base import HOOK_OF
from memora_cli.errors import InputError
from memora_cli.recall.action import Action
from memora_cli.settings.project import repository_root
from memora_cli.text.safe import encodable

PROJECT_VARIABLES = ("CURSOR_PROJECT_DIR", "CLAUDE_PROJECT_DIR")
"""By these an agent names its project's folder."""


class Event(NamedTuple):
    """An event of any agent, in one form."""

    name: str
    """As Claude Code names it."""
    host: hosts.Host
    """The agent that sent it, seen from the folder that decides the project."""
    payload: hosts.Payload
    """The event as it was sent."""
    session: str
    subagent: str
    subagent_type: str
    """Of the subagent that starts, or that a task is for."""
    prompt: str
    action: Action | None
    source: str
    """Why a session starts: `startup`, `resume`, `fork`, `clear` or `compact`."""
    reply: str
    transcript: str
    continued: bool
    """Whether some stop hook has made the agent go on."""

    @property
    def context(self) -> str:
        """The name under which to record what this model was given. A subagent has a context of its own."""
        return f"{self.session}/{self.subagent}" if self.session and self.subagent else self.session


def parse_event(data: bytes, call: Call, environ: Mapping[str, str], folder: Path) -> Event | None:
    """Read an agent's event, or return None for one that calls for no answer.

    A field that is missing, null or not text counts as empty.
    """
    try:
        payload = json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise InputError("the event on standard input is not a JSON object. See `memora hook --help`.")
    host = hosts.sender(call.channel, payload, environ, folder)
    if (fields := host.translate(payload, call.hook)) is None:
        return None
    if call.hook == "prompt" and not isinstance(fields.get("prompt"), str):
        raise InputError(
            'the event on standard input is not a JSON object with a "prompt". See `memora hook --help`.'
        )
    action = action_of(fields) if call.hook == "tool" else None
    if call.hook == "tool" and action is None:
        return None

    def text(name: str, within: object = fields) -> str:
        value = within.get(name) if isinstance(within, Mapping) else None
        return encodable(value) if isinstance(value, str) else ""

    folders = [folder / one for one in _folders(text("cwd"), fields.get("workspace_roots"), environ)]
    if action and action.command and host.reads_by_shell:  # a guard may name the command itself
        action = as_read(action, folders[0], keeps_command=text("hook_event_name") == "PreToolUse")
    if action:
        action = replace(action, files=tuple(str(folders[0] / file) for file in action.files))
    name, task = text("hook_event_name"), fields.get("tool_input")
    return Event(
        name if HOOK_OF.get(name) == call.hook else HOOKS[call.hook],
        replace(host, folder=_project_folder(folders, action)),
        payload,
        text("session_id"),
        text("agent_id"),
        text("subagent_type", task) or text("agent_type", task) if action else text("agent_type"),
        text("prompt"),
        action,
        text("source"),
        text("last_assistant_message"),
        text("transcript_path") if host.has_known_transcript else "",
        fields.get("stop_hook_active") is True,
    )


def _folders(cwd: str, roots: object, environ: Mapping[str, str]) -> list[str]:
    """Return the working folder, then an editor's open folders and the one that the agent names."""
    opened = [encodable(root) for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
    if os.name == "nt":  # Cursor writes /c:/Users
        opened = [re.sub("^/(?=[A-Za-z]:)", "", root) for root in opened]
    named = [environ[variable] for variable in PROJECT_VARIABLES if environ.get(variable)]
    return list(filter(None, [cwd, *opened, *named])) or [""]


def _project_folder(folders: Sequence[Path], action: Action | None) -> Path:
    """Return the first folder that is in a repository. Among several, an action's file decides."""
    if action and action.files:
        file = Path(os.path.normpath(action.files[0]))
        holder = next((folder for folder in folders if file.is_relative_to(folder)), None)
        if holder and (root := repository_root(file)):
            return holder if repository_root(holder) else root
    return next(filter(repository_root, folders), folders[0])
