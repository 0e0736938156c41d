"""Finding the transcripts that Claude Code, Codex and Gemini CLI keep of a project's sessions."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli import json_stream
from memora_cli.errors import InputError
from memora_cli.files import open_text
from memora_cli.history.tool_use import ToolUse
from memora_cli.history.transcripts import TranscriptReader, origin_of
from memora_cli.repository import Checkout, checkout_of, normalise_remote, repository_root
from memora_cli.store.conversations import Message, Role, storable
from memora_cli.text.safe import encodable
from memora_cli.workspace import Workspace

_HEAD_LINES = 200
_RECENT_SESSIONS, _RECENT_BYTES = 10, 4_000_000

IsOurs = Callable[[str], bool]
"""Tells whether a folder belongs to the project."""


class PastSession(NamedTuple):
    """The transcript of an agent's session in this project."""

    agent: str
    """`claude-code`, `codex` or `gemini`."""
    id: str
    path: Path
    size: int
    modified: datetime


class RecentEvent(NamedTuple):
    """A prompt that the user typed, a file that the agent touched, or a command that it ran."""

    prompt: str = ""
    file: str = ""
    command: str = ""


def find(workspace: Workspace) -> list[PastSession]:
    """Return the sessions in any worktree or clone of the current repository, the newest first."""
    if (checkout := checkout_of(workspace.folder)) is None:
        return []
    environ, is_ours = workspace.environ, cache(partial(_is_within, checkout))
    home = Path(environ.get("HOME") or Path.home())
    here = {checkout.folder, str(repository_root(workspace.folder)), str(workspace.folder.resolve())}
    files = {
        "claude-code": _claude(Path(environ.get("CLAUDE_CONFIG_DIR") or home / ".claude"), is_ours),
        "codex": _codex(Path(environ.get("CODEX_HOME") or home / ".codex"), is_ours, checkout.origin),
        "gemini": _gemini(Path(environ.get("GEMINI_CLI_HOME") or home) / ".gemini", is_ours, here),
    }
    sessions = []
    for agent, found in files.items():
        for name, path in found:
            with suppress(OSError):
                stat = path.stat()
                modified = datetime.fromtimestamp(stat.st_mtime, UTC)
                sessions.append(PastSession(agent, encodable(name), path, stat.st_size, modified))
    return sorted(sessions, key=lambda session: (session.modified, session.path), reverse=True)


def recent(sessions: Iterable[PastSession], limit: int) -> list[RecentEvent]:
    """Return the latest prompts and actions, newest first, half of each where there are enough."""
    events: dict[RecentEvent, None] = {}
    for session in islice(sessions, _RECENT_SESSIONS):
        with suppress(OSError, InputError):
            events |= dict.fromkeys(reversed(deque(_last_events(session))))
        if sum(bool(event.prompt) for event in events) >= limit:
            break
    prompts = [event for event in events if event.prompt]
    actions = [event for event in events if not event.prompt]
    prompts = prompts[: max(limit - len(actions), (limit + 1) // 2)]
    kept = {*prompts, *actions[: limit - len(prompts)]}
    return [RecentEvent(*map(storable, event)) for event in events if event in kept]


def is_elsewhere(here: Path, folder: str | None) -> bool:
    """Tell whether a session's folder is in a repository on this machine, and that is not the current one."""
    ours = checkout_of(here)
    if not (ours and folder and Path(folder).is_absolute() and checkout_of(Path(folder))):
        return False
    return not _is_within(ours, folder)


def _is_within(checkout: Checkout, folder: str) -> bool:
    other = checkout_of(Path(folder)) if Path(folder).is_absolute() else None
    if other is None:
        return False
    return other.folder == checkout.folder or (other.origin is not None and other.origin == checkout.origin)


def _claude(config: Path, is_ours: IsOurs) -> Iterator[tuple[str, Path]]:
    """A folder's name is a path with dashes for its marks, which is ambiguous, so the entries decide."""
    for path in config.glob("projects/*/*.jsonl"):
        first: dict[str, Any] = next(filter(origin_of, _head(path)), {})
        if isinstance(first.get("cwd"), str) and not first.get("isSidechain") and is_ours(first["cwd"]):
            yield path.stem, path


def _codex(config: Path, is_ours: IsOurs, origin: str | None) -> Iterator[tuple[str, Path]]:
    for path in [*config.glob("sessions/**/*.jsonl"), *config.glob("archived_sessions/**/*.jsonl")]:
        match next(_head(path), None):
            case {"payload": {"source": {"subagent": _}}}:
                continue
            case {"payload": {"id": str(name), "cwd": str(folder)}} if is_ours(folder):
                yield name, path
            case {"payload": {"id": str(name), "git": {"repository_url": str(url)}}}:  # a removed worktree
                if normalise_remote(url) == origin:
                    yield name, path


def _gemini(config: Path, is_ours: IsOurs, here: set[str]) -> Iterator[tuple[str, Path]]:
    """A project's folder is named in a register, or in older versions by the hash of its path."""
    names = {hashlib.sha256(encodable(folder).encode()).hexdigest() for folder in here}
    with suppress(ValueError):
        match json.loads(_start(config / "projects.json", 1_000_000)):
            case {"projects": dict(register)}:
                names |= {str(name) for folder, name in register.items() if is_ours(folder)}
    for folder in config.glob("tmp/*"):
        if folder.name in names or is_ours(_start(folder / ".project_root").strip()):
            for path in [*folder.glob("chats/session-*.json"), *folder.glob("chats/session-*.jsonl")]:
                name = re.search(r'"sessionId":\s*"([^"]+)"', head := _start(path))
                if name and not re.search(r'"kind":\s*"subagent"', head):
                    yield name[1], path


def _head(path: Path) -> Iterator[Any]:
    with suppress(OSError), path.open("rb") as file:
        for entries, _ in islice(json_stream.lines(file), _HEAD_LINES):
            yield from entries


def _start(path: Path, size: int = 4096) -> str:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.read(size)
    return ""


def _last_events(session: PastSession) -> Iterator[RecentEvent]:
    reader = TranscriptReader()
    for entry in _last_entries(session):
        for event in reader.read(entry):
            if isinstance(event, ToolUse):
                yield RecentEvent(file=event.file, command=event.command)
            elif isinstance(event, Message) and event.role is Role.USER:
                yield RecentEvent(event.content)


def _last_entries(session: PastSession) -> Iterator[Any]:
    with session.path.open("rb") as file:
        if json_stream.is_lines(file):
            file.seek(max(0, session.size - _RECENT_BYTES))
            yield from (entry for entries, _ in json_stream.lines(file) for entry in entries)
        else:
            with open_text(file, session.id, lambda notice: None, "utf-8") as text:
                yield from json_stream.document(text, session.id)
