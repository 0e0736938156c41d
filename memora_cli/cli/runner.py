"""Running a hook or `recall` inside the worker.

It takes on the caller's folder, variables and streams, and then calls the code that the caller would have
run. That is why the answers are the same. It keeps no store and no settings from one command to the next.
"""

import io
import os
import socket
import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from memora_cli import channel
from memora_cli.agents import hook
from memora_cli.cli import app
from memora_cli.cli.fallback import configured
from memora_cli.models.client import WORKER_VARIABLES

Output = list[tuple[int, bytes]]
"""What was written, in order, each with the number of its stream."""


class _Recorder(io.BytesIO):
    """Stands in for one of the caller's streams, and adds what is written to the output."""

    def __init__(self, number: int, is_terminal: bool, output: Output) -> None:
        self._number = number
        self._is_terminal = is_terminal
        self._output = output

    def isatty(self) -> bool:
        return self._is_terminal

    def write(self, data: Any) -> int:
        self._output.append((self._number, bytes(data)))
        return len(data)


def run(job: dict[str, Any], caller: socket.socket) -> tuple[tuple[int, Output], int]:
    """Return a command's exit code and output, and its `worker.idle_seconds`.

    Raise `Unavailable` if the caller must run it itself.
    """
    # A hook's deadline doesn't run while it queues, or a crowd of other calls would let a guard pass.
    started = time.monotonic() - job["elapsed"]
    arguments, (folder, device, inode) = job["arguments"], job["folder"]
    os.chdir(folder)
    status = Path().stat()
    if (status.st_dev, status.st_ino) != (device, inode):
        raise channel.Unavailable("the caller sees other files, as in a container")
    if job["columns"] and not job["environ"].get(b"COLUMNS", b"").isdigit():
        job["environ"][b"COLUMNS"] = b"%d" % job["columns"]
    environ = _set_variables(tuple(job["environ"].items()))
    settings, models = configured(arguments, environ)
    if not settings.worker.enabled:
        raise channel.Unavailable("the caller's settings turn the worker off")
    if job["command"] == "hook":

        def hand_over(text: str) -> None:
            # The session has this as given, so if the worker were killed, a second run would withhold it.
            with suppress(OSError):
                channel.send(caller, {"provisional": (0, _encoded(text))})

        stdout, stderr = hook.answer(
            arguments, job["stdin"], environ, Path(folder), started=started, on_output=hand_over
        )
        code, output = 0, _encoded(stdout, stderr)
    elif models.needs_download():
        raise channel.Unavailable("only the caller can show the progress of a download")
    else:
        code, output = _run_command_line(arguments, job["stdin"], job["terminals"])
    return (code, output), settings.worker.idle_seconds


def _encoded(*streams: str) -> Output:
    return [(number, text.encode(errors="backslashreplace")) for number, text in enumerate(streams, 1)]


@lru_cache(maxsize=1)  # the next caller mostly has the same
def _set_variables(wanted: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    """Make these the variables of this process. Return a copy, which is quicker to read than `os.environ`."""
    variables = WORKER_VARIABLES | dict(wanted)
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
    time.tzset()
    return dict(os.environ)


def _run_command_line(arguments: list[str], stdin: bytes, terminals: tuple[bool, bool]) -> tuple[int, Output]:
    output: Output = []
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            _Recorder(number, is_terminal, output), "utf-8", "backslashreplace", write_through=True
        )
        for number, is_terminal in enumerate(terminals, 1)
    )
    return app.main(arguments), output
