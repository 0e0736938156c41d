"""Bringing a project's history up to date: its sessions, its commits, and their episodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.history import commits, episodes, following, past_sessions
from memora_cli.history.conversations import opened
from memora_cli.history.importing import Appender, Import
from memora_cli.history.past_sessions import PastSession
from memora_cli.history.transcripts import Origin
from memora_cli.memories import selection
from memora_cli.memory import Scope, utc_now
from memora_cli.repository import git
from memora_cli.store import conversations, transcripts
from memora_cli.store.conversations import Conversation
from memora_cli.text.digests import digest
from memora_cli.worker import jobs
from memora_cli.workspace import Workspace

FIRST_SESSIONS, FIRST_COMMITS = 300, 2000
"""So many of the newest are worth waiting for."""

_INDEXED_AT_ONCE = 500
_EVER = datetime.fromtimestamp(0, UTC)


@dataclass
class HistoryUpdate:
    """What bringing a project's history up to date did."""

    followed: bool
    """Whether the project has episodes. That takes `memora init`."""
    sessions: int = 0
    """Those that had new messages."""
    messages: int = 0
    session_episodes: int = 0
    commit_episodes: int = 0
    expired: int = 0
    """The episodes that the retention removed."""
    is_partial: bool = False
    """Whether a limit left older sessions or commits for later."""


class _Stopped(Exception):
    """The work is wanted no more."""


def update(
    workspace: Workspace,
    paths: Sequence[Path] = (),
    *,
    session_limit: int | None = None,
    commit_limit: int | None = None,
) -> HistoryUpdate:
    """Import the project's new and grown sessions, or else the given files and folders.

    Where the project is followed, also index them and its commits, and drop what has expired.
    """
    done = HistoryUpdate(following.is_followed(workspace))
    with as_long_as(workspace, lambda: not done.followed or following.is_followed(workspace)):
        sessions = [] if paths else _sessions(workspace)
        if done.followed and not paths:
            done.is_partial = len(sessions[:session_limit]) < len(sessions)
            if commit_limit and git(workspace.folder, "rev-list", f"--skip={commit_limit}", "-1", "HEAD"):
                done.is_partial = True
            if not done.is_partial:
                following.watch(workspace, _watched(workspace, sessions))
        appenders = _import_files(workspace, paths) + _import_sessions(workspace, sessions[:session_limit])
        done.sessions = sum(appender.added > 0 for appender in appenders)
        done.messages = sum(appender.added for appender in appenders)
        if done.followed and (project := workspace.scope().project):
            _index_conversations(workspace, project, session_limit, done)
            done.commit_episodes = _index_commits(workspace, commit_limit)
            done.expired = _expire(workspace, project)
    return done


def preview(workspace: Workspace, paths: Sequence[Path] = ()) -> list[Appender]:
    """Return what `update` would add to each conversation, without storing anything."""
    if paths:
        return _import_files(workspace, paths, dry_run=True)
    return _import_sessions(workspace, _sessions(workspace), dry_run=True)


def stop(workspace: Workspace, project: str) -> None:
    """Stop following a project, wait for a running update to notice, and erase the project's episodes."""
    from filelock import FileLock

    transcripts.set_followed(workspace.db, project, is_followed=False)
    with FileLock(jobs.lock_file(workspace.paths.db, following.JOB)):
        episodes.forget(workspace, project)
        transcripts.mark_unindexed(workspace.db, project)


def drop(workspace: Workspace, conversation_ids: Iterable[str]) -> None:
    """Erase conversations and their episodes. Unlike those that a user deletes, they can be read again."""
    db = workspace.db
    with db.write():
        for conversation_id in conversation_ids:
            episodes.remove(workspace, episodes.of_conversation(db, conversation_id))
            conversations.remove(db, conversation_id)


@contextmanager
def as_long_as(workspace: Workspace, is_wanted: Callable[[], bool]) -> Iterator[None]:
    """End the work inside at its next report of progress, once an undo or `project off` has stopped it."""
    report = workspace.progress

    def progress(task: str, done: int, total: int | None) -> None:
        if not is_wanted():
            raise _Stopped
        report(task, done, total)

    workspace.progress = progress
    try:
        with suppress(_Stopped):
            yield
    finally:
        workspace.progress = report


def _sessions(workspace: Workspace) -> list[PastSession]:
    if not workspace.scope().project:
        raise InputError(
            "this folder is in no repository, so it has no past sessions. Run this in a project."
        )
    oldest = _oldest_kept(workspace) if following.is_followed(workspace) else _EVER
    return [session for session in past_sessions.find(workspace) if session.modified >= oldest]


def _oldest_kept(workspace: Workspace) -> datetime:
    days = workspace.settings.history.retention_days
    return max(utc_now() - timedelta(days=days), _EVER) if days else _EVER


def _watched(workspace: Workspace, sessions: Sequence[PastSession]) -> list[Path]:
    heads = git(workspace.folder, "rev-parse", "--git-path", "HEAD", "--git-path", "logs/HEAD") or ""
    paths = [(workspace.folder / head).resolve() for head in heads.splitlines()]
    return paths + past_sessions.growing_paths(workspace, sessions)


def _import_sessions(
    workspace: Workspace, sessions: Sequence[PastSession], *, dry_run: bool = False
) -> list[Appender]:
    """Import the sessions that have changed, the oldest first, so that an original comes before its fork."""
    db, is_followed = workspace.db, following.is_followed(workspace)
    changed = [session for session in reversed(sessions) if not transcripts.was_read(db, *session.stamp)]
    appenders: list[Appender] = []
    for number, session in enumerate(changed):
        workspace.progress("Reading sessions", number, len(changed))
        is_copy = is_followed and not conversations.find(db, session.id)
        choose = partial(_conversation_of, workspace, session)
        reading = Import(workspace, choose, dry_run=dry_run, default_time=session.modified)
        try:
            reading.read(session.source())
        except InputError as error:
            workspace.notify(f"Passed over: {error}")
        else:
            if not dry_run:
                transcripts.mark_read(db, *session.stamp)
        if is_copy and not dry_run:
            transcripts.mark_copy(db, session.id, is_copy=True)
        appenders += reading.appenders.values()
    return appenders


def _conversation_of(workspace: Workspace, session: PastSession, origin: Origin | None) -> Conversation:
    return opened(workspace, session.id, Scope())


def _import_files(workspace: Workspace, paths: Sequence[Path], *, dry_run: bool = False) -> list[Appender]:
    """Import files and folders. A folder's file that is bad, or another project's, is only named."""

    def choose(file: Path, origin: Origin | None) -> Conversation:
        # Two projects can have the same folder of transcripts, such as acme/api and acme-api.
        if origin and file not in paths and past_sessions.is_elsewhere(workspace.folder, origin.folder):
            raise InputError(f"{file} is a session of another project, in {origin.folder}.")
        return opened(workspace, origin.session if origin else file.stem, Scope())

    files = [file for path in paths for file in _files_in(path)]
    appenders: list[Appender] = []
    for number, file in enumerate(files):
        workspace.progress("Reading sessions", number, len(files))
        reading = Import(workspace, partial(choose, file), dry_run=dry_run)
        try:
            reading.read(file)
        except InputError as error:
            if file in paths:
                raise
            workspace.notify(f"Passed over: {error}")
        appenders += reading.appenders.values()
    return appenders


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for pattern in ("*.jsonl", "*.json", "*.jsonl.zst") for file in path.rglob(pattern)]
    return sorted(file for file in files if "subagents" not in file.relative_to(path).parts)


def _index_conversations(workspace: Workspace, project: str, limit: int | None, done: HistoryUpdate) -> None:
    """Index the project's conversations that have changed, however they were stored, the latest first."""
    db = workspace.db
    changed = transcripts.unindexed(db, project, _oldest_kept(workspace))
    chosen = changed[:limit]
    done.is_partial |= len(chosen) < len(changed)
    for start in range(0, len(chosen), _INDEXED_AT_ONCE):
        last_messages = dict(chosen[start : start + _INDEXED_AT_ONCE])
        done.session_episodes += episodes.index_conversations(workspace, last_messages)
        transcripts.mark_indexed(db, last_messages)


def _index_commits(workspace: Workspace, limit: int | None) -> int:
    """Index the commits unless no branch has moved, since listing a long history takes seconds."""
    name = ascii((workspace.tree(), workspace.scope()))
    state = digest(git(workspace.folder, "rev-parse", "HEAD", "--all") or "").hex() + f" {limit}"
    if transcripts.was_read(workspace.db, name, state):
        return 0
    indexed = commits.index_commits(workspace, limit)
    transcripts.mark_read(workspace.db, name, state)
    return indexed


def _expire(workspace: Workspace, project: str) -> int:
    """Erase the old episodes of sessions, and the copies that served nothing else. Commits don't age."""
    db, oldest = workspace.db, _oldest_kept(workspace)
    expired = episodes.forget(workspace, project, before=oldest)
    if copies := transcripts.unused_copies(db, project, oldest):
        drop(workspace, copies)
    if expired or copies:
        selection.sweep(workspace)
    return expired
