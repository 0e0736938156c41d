"""Whether a project's history is kept current, and telling by `stat` alone when there is something new.

Hooks run this, so it imports next to nothing.
"""

import json
import os
import time
from collections.abc import Iterable
from pathlib import Path

from memora_cli.store import meta, transcripts
from memora_cli.worker import jobs
from memora_cli.workspace import Workspace

JOB = ("conversation", "update")

_LONGEST_REST_SECONDS = 3600
"""After this, the job runs anyway: for retention, and for sessions in a folder that wasn't watched."""


def is_followed(workspace: Workspace) -> bool:
    """Tell whether `init` was run in the current project, and neither a setting nor `project off` objects."""
    if not (workspace.settings.history.enabled and workspace.tree()):
        return False
    return transcripts.is_followed(workspace.db, workspace.scope().project) and not workspace.is_off()


def start(workspace: Workspace) -> None:
    """Have the history brought up to date in the background."""
    jobs.start(workspace, JOB)


def watch(workspace: Workspace, paths: Iterable[Path]) -> None:
    """Record the state of the files and folders that change when this working tree's history grows."""
    stamps = {str(path): _stamp(str(path)) for path in paths}
    with workspace.db.write(durable=False):
        meta.put(workspace.db, _key(workspace), json.dumps([time.time(), stamps]))


def has_news(workspace: Workspace, *, transcript: str = "", except_session: str = "") -> bool:
    """Tell whether a watched path or the given transcript has changed since the last update."""
    watched_at, stamps = json.loads(meta.get(workspace.db, _key(workspace)) or "[0, {}]")
    if abs(time.time() - watched_at) > _LONGEST_REST_SECONDS:
        return True
    if transcript:
        stamps.setdefault(transcript, None)
    paths = [path for path in stamps if not (except_session and except_session in path)]
    return any(_stamp(path) != stamps[path] for path in paths)


def _key(workspace: Workspace) -> str:
    return f"history of {workspace.tree()}"


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - pathlib takes three times as long
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]
