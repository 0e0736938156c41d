"""A process that runs hooks and `recall` for the worker, one at a time.

It takes on each caller's folder, variables and streams, and then calls the code that the caller would have
run. That is why the answers are the same. It keeps no store and no settings from one command to the next.

Run as a module, this is the template: it imports everything once, and forks a runner whenever it is sent
a socket to serve.
"""

import gc
import io
import os
import pkgutil
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from memora_cli import channel
from memora_cli.agents import hook
from memora_cli.cli import app
from memora_cli.cli.fallback import configured
from memora_cli.models import client, local
from memora_cli.text.tokens import analyse

Output = list[tuple[int, bytes]]
"""What was written, in order, each with the number of its stream."""

_PACKAGES = ("memora_cli.recall", "memora_cli.store", "memora_cli.text")
_MODULES = """
memora_cli.agents.guards memora_cli.fields memora_cli.sync.sources memora_cli.cli.recall
memora_cli.diagnosis.reasons
encodings.utf_8_sig hashlib markdown_it.tree numpy pathspec platformdirs rich.console rich.padding tomllib
"""
_THREAD_SECONDS = 0.05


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


def serve(worker: socket.socket) -> None:
    """Run the worker's commands until one leaves something behind that could affect the next.

    An exception ends the runner. The caller then runs the command itself, and meets the error first-hand.
    """
    channel.send(worker, os.getpid())
    reusable = True
    while reusable and (caller := _receive_socket(worker)):
        with caller:
            reply = _run(channel.receive(worker), caller)
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(_THREAD_SECONDS)
        succeeded = not reply.get("answer", (0,))[0]
        reusable = succeeded and threading.active_count() == 1 and not local.loaded()
        channel.send(worker, reply | {"reusable": reusable})
        os.chdir("/")  # or the caller's folder would be kept busy
        gc.collect(0)


def _run(job: dict[str, Any], caller: socket.socket) -> dict[str, Any]:
    """Return the reply to a command: its exit code and output, or why the caller must run it itself."""
    started, arguments = time.monotonic() - job["elapsed"], job["arguments"]
    if not _enter(*job["folder"]):
        return {"failed": "the caller sees other files, as in a container"}
    if job["columns"] and not job["environ"].get(b"COLUMNS", b"").isdigit():
        job["environ"][b"COLUMNS"] = b"%d" % job["columns"]
    environ = _set_variables(tuple(job["environ"].items()))
    local.in_worker[:] = job["loaded"]
    settings, models = configured(arguments, environ)
    if not settings.worker.enabled:
        return {"failed": "the caller's settings turn the worker off"}
    if job["command"] == "hook":

        def hand_over(text: str) -> None:
            # The session has this as given, so if the worker were killed, a second run would withhold it.
            with suppress(OSError):
                caller.settimeout(channel.STUCK_SECONDS)
                channel.send(caller, {"provisional": (0, _encoded(text))})

        stdout, stderr, code = hook.answer(
            arguments, job["stdin"], environ, Path(), started=started, on_output=hand_over
        )
        output = _encoded(stdout, stderr)
    elif models.needs_download():
        return {"failed": "only the caller can show the progress of a download"}
    else:
        code, output = _run_command_line(arguments, job["stdin"], job["terminals"])
    return {"answer": (code, output), "idle_seconds": settings.worker.idle_seconds}


def _encoded(*streams: str) -> Output:
    return [(number, text.encode(errors="backslashreplace")) for number, text in enumerate(streams, 1)]


def _enter(folder: str, device: int, inode: int) -> bool:
    """Change to the caller's folder. Return False if that path is not the same folder here."""
    with suppress(OSError):
        os.chdir(folder)
        status = Path().stat()
        return (status.st_dev, status.st_ino) == (device, inode)
    return False


@lru_cache(maxsize=1)  # the next caller mostly has the same
def _set_variables(wanted: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    """Make these the variables of this process. Return a copy, which is quicker to read than `os.environ`."""
    os.environb.clear()
    os.environb.update(wanted)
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


def _import_everything() -> None:
    """Import what commands would import as they go, so that a new runner is quick from its first one."""
    for package in map(import_module, _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in _MODULES.split():
        import_module(name)
    app.root().commands["recall"]
    client.build()
    analyse("汉字")  # loads the dictionary
    gc.set_threshold(100_000)
    gc.freeze()  # a collection would touch every object, and so make each runner copy it


def _receive_socket(worker: socket.socket) -> socket.socket | None:
    """Return the next socket that the worker passes on, or None once the worker has closed its end."""
    for descriptor in socket.recv_fds(worker, 1, 1)[1]:
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)
    return None


def _fork_runners(worker: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that none is left a zombie
    channel.send(worker, "ready")
    while line := _receive_socket(worker):
        with line:
            if os.fork() == 0:
                try:
                    worker.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    serve(line)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    try:
        _import_everything()
        _fork_runners(socket.socket(fileno=int(sys.argv[1])))
    finally:
        # The worker has gone, so its callers run their commands themselves. No runner may finish one too.
        os.killpg(os.getpid(), signal.SIGKILL)
