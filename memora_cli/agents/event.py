"""Reading the event that an agent hands a hook on standard input."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memora_cli.agents import hosts
from memora_cli.agents.actions import action_of, as_read, command_folder
from memora_cli.agents.hosts.base import HOOK_OF
from memora_cli.agents.launch import HOOKS
from memora_cli.errors import InputError
from memora_cli.recall.action import Action
from memora_cli.repository import repository_root
from memora_cli.text.safe import encodable

LARGEST_EVENT = 64_000_000
"""In bytes. Only a tool's output or a pasted text comes near it: no model writes a call of that size."""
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
    command_folder: Path
    """Where the action's command runs."""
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


def parse_payload(data: bytes) -> hosts.Payload:
    """Return the fields of an event as the agent sent them."""
    if len(data) > LARGEST_EVENT:
        raise InputError(
            f"the event is over the limit of {LARGEST_EVENT // 1_000_000} MB, so it was passed over."
        )
    try:
        payload = json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise InputError("the event on standard input is not a JSON object. See `memora hook --help`.")
    return payload


def parse_event(payload: hosts.Payload, host: hosts.Host, hook: str) -> Event | None:
    """Read an agent's event, or return None for one that calls for no answer."""
    fields = host.translate(payload, hook)
    if fields is None:
        return None
    if hook == "prompt" and not isinstance(fields.get("prompt"), str):
        raise InputError(
            'the event on standard input is not a JSON object with a "prompt". See `memora hook --help`.'
        )
    name = _text(fields, "hook_event_name")
    folders = [host.folder / folder for folder in _folders(fields, host.environ)]
    action, subagent_type = None, _text(fields, "agent_type")
    if hook == "tool":
        if (action := action_of(fields)) is None:
            return None
        if action.command and host.reads_by_shell:  # a guard may name the command itself
            action = as_read(action, folders[0], keeps_command=name == "PreToolUse")
        action = replace(action, files=tuple(str(folders[0] / file) for file in action.files))
        task = fields.get("tool_input")
        subagent_type = _text(task, "subagent_type") or _text(task, "agent_type")
    return Event(
        name=name if HOOK_OF.get(name) == hook else HOOKS[hook],
        host=replace(host, folder=_project_folder(folders, action)),
        payload=payload,
        session=_text(fields, "session_id"),
        subagent=_text(fields, "agent_id"),
        subagent_type=subagent_type,
        prompt=_text(fields, "prompt"),
        action=action,
        command_folder=folders[0].absolute() / command_folder(fields),
        source=_text(fields, "source"),
        reply=_text(fields, "last_assistant_message"),
        transcript=_text(fields, "transcript_path") if host.has_known_transcript else "",
        continued=fields.get("stop_hook_active") is True,
    )


def _text(fields: object, name: str) -> str:
    """Return a field. One that is missing, null or not text counts as empty."""
    value = fields.get(name) if isinstance(fields, Mapping) else None
    return encodable(value) if isinstance(value, str) else ""


def _folders(fields: hosts.Payload, environ: Mapping[str, str]) -> list[str]:
    """Return the working folder, then an editor's open folders and the one that the agent names."""
    roots = fields.get("workspace_roots")
    opened = [encodable(root) for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
    if os.name == "nt":  # Cursor writes /c:/Users
        opened = [re.sub("^/(?=[A-Za-z]:)", "", root) for root in opened]
    named = [environ[variable] for variable in PROJECT_VARIABLES if environ.get(variable)]
    return list(filter(None, [_text(fields, "cwd"), *opened, *named])) or [""]


def _project_folder(folders: Sequence[Path], action: Action | None) -> Path:
    """Return the first folder that is in a repository. Among several, an action's file decides."""
    if action and action.files:
        file = Path(os.path.normpath(action.files[0]))
        holder = next((folder for folder in folders if file.is_relative_to(folder)), None)
        if holder and (root := repository_root(file)):
            return holder if repository_root(holder) else root
    return next(filter(repository_root, folders), folders[0])
