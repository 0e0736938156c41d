"""Finding the transcripts that coding agents keep of a project's sessions."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from memora_cli import json_stream
from memora_cli.errors import InputError
from memora_cli.files import open_text
from memora_cli.history.tool_use import ToolUse
from memora_cli.history.transcripts import TranscriptReader, is_scripted, origin_of
from memora_cli.models.replies import as_object, parse_json
from memora_cli.repository import Checkout, checkout_of, git, normalise_remote
from memora_cli.store import projects, transcripts
from memora_cli.store.conversations import Message, Role, storable
from memora_cli.store.database import Database
from memora_cli.text.safe import encodable
from memora_cli.workspace import Workspace

_HEAD_LINES = 200
_RECENT_SESSIONS, _RECENT_BYTES = 10, 4_000_000
_TRANSCRIPTS = {
    "claude-code": ("projects/*/*.jsonl",),
    "codex": ("sessions/**/*.jsonl*", "archived_sessions/**/*.jsonl*"),
    "qwen": ("projects/*/chats/*.jsonl",),
    "copilot": ("session-state/*/events.jsonl", "session-state/*.jsonl"),
}
"""Within each agent's folder. These transcripts say themselves where the agent worked."""
_SESSION_FOLDERS = {
    "codex": "sessions",
    "gemini": "tmp",
    "copilot": "session-state",
    "opencode": "opencode.db",
}
_WATCHED_SESSIONS = 5
_COMMON_BRANCHES = {"HEAD", "main", "master", "trunk", "dev", "develop", "development", "staging", "release"}
_NAMED_BRANCH = re.compile(
    r"(?m)(?:moving from |^merge |Merge branch '|Merge pull request \S+ from [^/\s]+/)([^\s':]+)"
)


class PastSession(NamedTuple):
    """The transcript of an agent's session in this project."""

    agent: str
    """As `memora agent connect` names it."""
    id: str
    path: Path
    size: int
    modified: datetime

    @property
    def stamp(self) -> tuple[str, str]:
        """What names the transcript, and what changes when it does."""
        return ascii((self.path, self.id)), f"{self.size} {self.modified.timestamp()}"

    def source(self) -> Path | IO[bytes]:
        """Return the transcript. OpenCode keeps all in one database, so its own is written out."""
        return _opencode_transcript(self) if self.agent == "opencode" else self.path


class RecentEvent(NamedTuple):
    """A prompt that the user typed, a file that the agent touched, or a command that it ran."""

    prompt: str = ""
    file: str = ""
    command: str = ""


class Repository:
    """Tells which of the folders that agents worked in belong to the current repository."""

    def __init__(self, checkout: Checkout, db: Database | None = None) -> None:
        self.checkout = checkout
        self._db = db
        self._held: dict[str, bool] = {}

    def holds(self, folder: str) -> bool:
        """Tell whether a folder is in this repository, one of its worktrees, or a clone of the project."""
        if folder not in self._held:
            other = checkout_of(Path(folder)) if Path(folder).is_absolute() else None
            self._held[folder] = other is not None and self._is_same(other)
        return self._held[folder]

    def had_worktree(self, folder: str, branch: object, remote: object) -> bool:
        """Tell whether a folder that is gone was a worktree. Git keeps no record of those.

        It was if it had our remote. Where the session names none, it was if it was on one of our own
        branches, and was named after that branch or this repository.
        """
        if os.path.exists(folder):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            return False
        if isinstance(remote, str):
            return normalise_remote(remote) == self.checkout.origin
        if not isinstance(branch, str) or branch in _COMMON_BRANCHES:
            return False
        is_namesake = f"-{_dashed(self.checkout.name)}-" in f"-{_dashed(folder)}-"
        is_named_for_branch = _dashed(Path(folder).name) in (_dashed(branch), _dashed(Path(branch).name))
        return (is_namesake or is_named_for_branch) and branch in self._branches

    def _is_same(self, other: Checkout) -> bool:
        ours, db = self.checkout, self._db
        if other.folder == ours.folder:
            return True
        if other.origin is None or other.origin != ours.origin:
            return False
        if db is None:
            return True
        # The user may have made a clone a project of its own.
        return len({projects.identify(db, clone, remember=False) for clone in (ours, other)}) == 1

    @cached_property
    def _branches(self) -> set[str]:
        """Return the branches that there are, and the deleted ones that a merge or a checkout names."""
        top = Path(self.checkout.tree)
        local = git(top, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads") or ""
        remote = git(top, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes") or ""
        merges = git(top, "log", "--merges", "-2000", "--format=%s") or ""
        moves = git(top, "reflog", "--format=%gs") or ""
        return {*local.split(), *remote.split(), *_NAMED_BRANCH.findall(merges + moves)}


def find(workspace: Workspace) -> list[PastSession]:
    """Return the sessions that people had in the current repository, the newest first."""
    if (checkout := checkout_of(workspace.folder)) is None:
        return []
    repository = Repository(checkout, workspace.db if workspace.paths.db.exists() else None)
    homes = _agent_folders(workspace)
    files = [
        (agent, _session_in(path, repository), path)
        for agent, patterns in _TRANSCRIPTS.items()
        for pattern in patterns
        for path in homes[agent].glob(pattern)
    ]
    files += [("gemini", *found) for found in _gemini(homes["gemini"], repository, workspace.folder)]
    files += [("cursor", path.stem, path) for path in _cursor(homes["cursor"], repository)]
    sessions = _opencode(homes["opencode"] / "opencode.db", repository)
    for agent, name, path in files:
        if name:
            with suppress(OSError):
                stat = path.stat()
                modified = datetime.fromtimestamp(stat.st_mtime, UTC)
                sessions.append(PastSession(agent, encodable(name), path, stat.st_size, modified))
    return sorted(sessions, key=lambda session: (session.modified, session.path), reverse=True)


def _agent_folders(workspace: Workspace) -> dict[str, Path]:
    """Return the folder in which each agent keeps its sessions of all projects."""
    variable = workspace.environ.get
    home = Path(variable("HOME") or Path.home())
    return {
        "claude-code": Path(variable("CLAUDE_CONFIG_DIR") or home / ".claude"),
        "codex": Path(variable("CODEX_HOME") or home / ".codex"),
        "gemini": Path(variable("GEMINI_CLI_HOME") or home) / ".gemini",
        "qwen": Path(variable("QWEN_RUNTIME_DIR") or variable("QWEN_HOME") or home / ".qwen"),
        "copilot": Path(variable("COPILOT_HOME") or home / ".copilot"),
        "cursor": home / ".cursor",
        "opencode": Path(variable("XDG_DATA_HOME") or home / ".local/share") / "opencode",
    }


def growing_paths(workspace: Workspace, sessions: Sequence[PastSession]) -> list[Path]:
    """Return the few files and folders that change when a session is added, or a recent one goes on."""
    paths = []
    for agent, home in _agent_folders(workspace).items():
        paths.append(home / _SESSION_FOLDERS.get(agent, "projects"))
        for path in [session.path for session in sessions if session.agent == agent][:_WATCHED_SESSIONS]:
            paths += [path, *(folder for folder in path.parents if home in folder.parents)]
    return paths


def recent(sessions: Iterable[PastSession], limit: int) -> list[RecentEvent]:
    """Return the latest prompts and actions, newest first, half of each where there are enough."""
    events: dict[RecentEvent, None] = {}
    for session in islice(sessions, _RECENT_SESSIONS):
        with suppress(OSError, InputError):
            events |= dict.fromkeys(reversed(list(_last_events(session))))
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
    return not Repository(ours).holds(folder)


def _session_in(path: Path, repository: Repository) -> str | None:
    """Return the id of a transcript's session, if a person had it in this repository.

    The name of its folder is a path with dashes for its marks, which is ambiguous, so the entries decide.
    """
    with suppress(OSError, InputError), json_stream.open_file(path) as file:
        entries = (entry for line, _ in islice(json_stream.lines(file), _HEAD_LINES) for entry in line)
        first: dict[str, Any] = next(filter(origin_of, entries), {})
        origin = origin_of(first)
        if not (origin and origin.folder) or first.get("isSidechain") or is_scripted(first):
            return None
        branch, remote = first.get("gitBranch"), None
        match first:
            case {"payload": {"git": dict(state)}} | {"data": {"context": dict(state)}}:
                branch, remote = state.get("branch"), state.get("repository_url")
        if repository.holds(origin.folder) or repository.had_worktree(origin.folder, branch, remote):
            return path.stem if "sessionId" in first else origin.session  # a resumed one begins with a copy
    return None


def _gemini(home: Path, repository: Repository, working_folder: Path) -> Iterator[tuple[str, Path]]:
    """A project's folder is named in a register, or in older versions by the hash of its path."""
    here = (repository.checkout.folder, repository.checkout.tree, str(working_folder.resolve()))
    names = {hashlib.sha256(encodable(folder).encode()).hexdigest() for folder in here}
    register = as_object(_settings_in(home / "projects.json").get("projects"))
    names |= {str(name) for folder, name in register.items() if repository.holds(folder)}
    for folder in home.glob("tmp/*"):
        if folder.name in names or repository.holds(_start(folder / ".project_root").strip()):
            for path in [*folder.glob("chats/session-*.json"), *folder.glob("chats/session-*.jsonl")]:
                name = re.search(r'"sessionId":\s*"([^"]+)"', head := _start(path))
                if name and not re.search(r'"kind":\s*"subagent"', head):
                    yield name[1], path


def _cursor(home: Path, repository: Repository) -> Iterator[Path]:
    """Only its dashed path names a project's folder, so every folder that this could mean must be ours."""
    top = Path(Path(repository.checkout.tree).anchor)
    for chats in home.glob("projects/*/agent-transcripts"):
        trusted = _settings_in(chats.parent / ".workspace-trusted").get("workspacePath")
        folders = [trusted] if trusted else list(_folders_called(_dashed(chats.parent.name), top))
        if folders and all(repository.holds(str(folder)) for folder in folders):
            yield from [*chats.glob("*.jsonl"), *chats.glob("*/*.jsonl")]


def _folders_called(dashed: str, folder: Path) -> Iterator[Path]:
    """Yield the folders at or below a folder whose paths have this dashed form."""
    own = _dashed(str(folder))
    if own == dashed and folder.is_dir():
        yield folder
    elif not own or dashed.startswith(f"{own}-"):
        with suppress(OSError):
            for child in folder.iterdir():
                if _dashed(child.name):
                    yield from _folders_called(dashed, child)


def _dashed(path: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", path.lower()).strip("-")


def _opencode(database: Path, repository: Repository) -> list[PastSession]:
    return [
        PastSession("opencode", name, database, messages, datetime.fromtimestamp(updated_ms / 1000, UTC))
        for name, folder, updated_ms, messages in transcripts.opencode_sessions(database)
        if repository.holds(folder)
    ]


def _opencode_transcript(session: PastSession) -> IO[bytes]:
    """Return a session's messages as `opencode export` has them, but with a line for each part."""
    transcript = io.BytesIO()
    for info, part in transcripts.opencode_parts(session.path, session.id):
        entry = {"info": parse_json(info), "parts": [parse_json(part)]}
        transcript.write(json.dumps(entry).encode() + b"\n")
    transcript.seek(0)
    return transcript


def _settings_in(path: Path) -> dict[str, Any]:
    return as_object(parse_json(_start(path, 1_000_000)))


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
    source = session.source()
    with json_stream.open_file(source) if isinstance(source, Path) else source as file:
        if session.path.suffix == ".json":
            with open_text(file, session.id, lambda notice: None, "utf-8") as text:
                yield from json_stream.document(text, session.id)
            return
        if file.seekable():
            file.seek(max(0, session.size - _RECENT_BYTES))
        yield from (entry for entries, _ in json_stream.lines(file) for entry in entries)
