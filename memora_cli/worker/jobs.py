"""Background jobs: ordinary `memora` commands that nobody waits for.

A job runs at low priority, and jobs of one kind, such as `reindex` or `conversation import`, run one at a
time. Run as a module, this is the detached process that waits for the job's turn and records a failure.
"""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from memora_cli.worker import faults

if TYPE_CHECKING:
    from memora_cli.workspace import Workspace

RETRY_SECONDS = 300
"""The usual rest between two tries of a repair. Offline, every prompt would otherwise start a download."""

_LONGEST_WAIT_SECONDS = 3600
_NICENESS = 10
_PYTHON = (sys.executable, "-P", "-m")
"""-P keeps a repository's own modules from being imported."""


def start(workspace: "Workspace", command: Sequence[str], *, stdin: str = "", rest_seconds: int = 0) -> None:
    """Start a command with the caller's store, settings and folder, and return at once.

    Nothing is started if a job of the same kind was started within the last `rest_seconds`.
    """
    import subprocess
    import tempfile
    import threading

    paths = workspace.paths
    if rest_seconds:
        stamp = faults.make_folder(paths.db) / f"{_kind(command)}.started"
        if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) <= rest_seconds:
            return
        stamp.touch()
    with tempfile.TemporaryFile() as text:  # writing to a pipe could block
        text.write(stdin.encode())
        text.seek(0)
        process = subprocess.Popen(
            [*_PYTHON, __name__, str(paths.db), str(paths.config), workspace.channel, *command],
            stdin=text,
            stdout=subprocess.DEVNULL,  # an agent waits for whoever holds its hook's pipes
            stderr=subprocess.DEVNULL,
            cwd=workspace.folder if workspace.folder.is_dir() else None,
            env=_variables(workspace),
            start_new_session=True,
            creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
        )
    threading.Thread(target=process.wait, daemon=True).start()  # a caller that lives on leaves no zombie


def lock_file(db: Path, command: Sequence[str]) -> Path:
    """Return the file that is locked while a job of this command's kind runs."""
    return faults.make_folder(db) / f"{_kind(command)}.lock"


def _kind(command: Sequence[str]) -> str:
    return "-".join(takewhile(str.isalpha, command[:2]))


def _variables(workspace: "Workspace") -> dict[str, str]:
    """Return the caller's environment, with its folders and the settings that it overrode."""
    from memora_cli.settings.fields import spelled
    from memora_cli.settings.load import ENV_PREFIX

    paths, loaded = workspace.paths, workspace.loaded
    variables = {**workspace.environ, "MEMORA_HOME": str(paths.home), "MEMORA_CACHE": str(paths.cache)}
    for key, source in loaded.sources.items():
        if source == "--set":
            variables[ENV_PREFIX + key.upper().replace(".", "__")] = spelled(loaded.settings[key])
    # A worker would do the job's embedding at full priority, and one that the job started would stay slow.
    variables["MEMORA_WORKER__ENABLED"] = "false"
    return variables


def _run_in_turn(db: Path, config: str, channel: str, command: Sequence[str]) -> None:
    """Run a command once no other of its kind is running, unless the very same one is waiting already."""
    import subprocess

    from filelock import FileLock, Timeout

    from memora_cli.text.digests import digest

    stdin = sys.stdin.buffer.read()
    job_name = digest(ascii([Path.cwd(), config, command, stdin])).hex()
    waiting = faults.make_folder(db) / f"{job_name}.waiting"
    turn = FileLock(lock_file(db, command), timeout=_LONGEST_WAIT_SECONDS)
    try:
        with FileLock(waiting, timeout=0):
            turn.acquire()
    except Timeout:
        return
    with suppress(OSError):
        waiting.unlink()
    arguments = [*_PYTHON, "memora_cli", *command, "--db", str(db), "--config", config]
    done = subprocess.run(arguments, input=stdin, capture_output=True, check=False)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        message = last_line.removeprefix("error: ") or f"exit code {done.returncode}."
        faults.record(db, channel, " ".join(command[:2]), message)
    turn.release()


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(_NICENESS)
        with suppress(OSError):  # Linux shares the cores among sessions first, and this one is the job's own
            Path("/proc/self/autogroup").write_text(str(_NICENESS), encoding="ascii")
    _run_in_turn(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])
