"""Slow work that an agent must not wait for. It runs as ordinary `memora` commands, one at a time.

Run as a module, this is the detached process that waits for its turn and notes a failure.
"""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from memora_cli.agents import faults
from memora_cli.agents.launch import MEMORA
from memora_cli.errors import ModelError

if TYPE_CHECKING:
    from memora_cli.facade import Memora
    from memora_cli.workspace import Workspace

_REST_SECONDS = 300
"""Before the same repair is tried again. Offline, every prompt would otherwise start a download."""
_SYNC_REST_SECONDS = 10


def lacks_model(workspace: "Workspace") -> bool:
    """Tell whether the embedder has yet to be downloaded. A patient workspace would download it here."""
    if workspace.loaded.problems or workspace.settings.embedding.provider != "local":
        return False
    with suppress(ModelError):
        return not workspace.models.fingerprint()
    return True


def mend(workspace: "Workspace", settings: Mapping[str, str]) -> None:
    """Start fetching the embedder, or indexing what lacks passages or vectors, if either is needed."""
    from memora_cli.store import index, vectors

    if lacks_model(workspace):
        start_seldom(workspace, ["model", "pull"], settings)
    elif index.outdated(workspace.db, 1) or (vectors.count_pending(workspace.db) and _can_embed(workspace)):
        start_seldom(workspace, ["reindex", "--missing"], settings)


def follow_sources(memora: "Memora", settings: Mapping[str, str]) -> None:
    """Sync the files that memories follow: at once where little has changed, and else in the background."""
    if not memora.sources.refresh():
        start_seldom(memora.workspace, ["sync", "--changed"], settings, rest_seconds=_SYNC_REST_SECONDS)


def start_seldom(
    workspace: "Workspace",
    command: Sequence[str],
    settings: Mapping[str, str],
    *,
    rest_seconds: int = _REST_SECONDS,
) -> None:
    """Start a command, unless it was started a short while ago."""
    stamp = faults.made_folder(workspace.paths.db) / f"{command[0]}.started"
    if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > rest_seconds:
        stamp.touch()
        start(workspace, command, settings)


def start(
    workspace: "Workspace", command: Sequence[str], settings: Mapping[str, str], stdin: str = ""
) -> None:
    """Start a command detached. It holds none of our pipes, so the agent doesn't wait for it."""
    import subprocess
    import tempfile
    import threading

    paths = workspace.paths
    shared = ["--config", str(paths.config), *(f"--set={key}={value}" for key, value in settings.items())]
    with tempfile.TemporaryFile() as text:  # writing to a pipe could block
        text.write(stdin.encode())
        text.seek(0)
        process = subprocess.Popen(
            [*MEMORA[:-1], __name__, str(paths.db), workspace.channel, *command, *shared],
            stdin=text,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=workspace.folder if workspace.folder.is_dir() else None,
            env=workspace.environ,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # the MCP server leaves no zombie


def _can_embed(workspace: "Workspace") -> bool:
    """Tell whether the store's vectors are the configured model's. Only the user replaces another's."""
    with suppress(ModelError):
        return bool(workspace.embedder())
    return False


def _run_in_turn(db: str, channel: str, *command: str) -> None:
    import subprocess

    from filelock import FileLock, Timeout

    with suppress(Timeout), FileLock(faults.made_folder(Path(db)) / "lock", timeout=_REST_SECONDS):
        done = subprocess.run([*MEMORA, *command, "--db", db], capture_output=True, check=False)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
            faults.record(Path(db), channel, " ".join(command[:2]), said or f"exit code {done.returncode}.")


if __name__ == "__main__":
    _run_in_turn(*sys.argv[1:])
