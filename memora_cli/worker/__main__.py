"""The worker's own process. It runs the models, and one command at a time.

Its starter hands it a listening socket and the lock that makes it the only one. It holds nothing that
is not in a file, so ending it is harmless.
"""

import fcntl
import gc
import os
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from memora_cli import channel
from memora_cli.deadline import Check, Task
from memora_cli.errors import ModelError
from memora_cli.models import client, local

_SLOW_SECONDS = 0.3
"""Once a command has run for so long, those behind it are left to their callers."""
_LONGEST_QUEUE_SECONDS = 2.0
"""So is a command that has waited for this long behind quick ones."""
_SWITCH_SECONDS = 0.0005
"""How long a thread that tokenises may keep the others waiting. Python's default is 5 ms."""


class Worker:
    """Takes jobs from the socket, each on a thread of its own."""

    def __init__(self, listener: socket.socket, lock: int, idle_limit: float) -> None:
        self._listener = listener
        self._lock = lock
        self._idle_limit = idle_limit
        self._address = Path(listener.getsockname())
        self._inode = self._address.stat().st_ino
        self._build = client.build()
        self._started = self._last_job = time.time()
        self._callers: set[socket.socket] = set()
        self._retiring = threading.Lock()
        self._turn = threading.Lock()
        self._turn_started = time.monotonic()
        # Importing the command line takes a while, for which a model's job needn't wait.
        self._runner = Task(lambda: import_module("memora_cli.cli.runner"))

    def run(self) -> None:
        """Take jobs until the worker is idle, stopped or outdated, and then finish those in hand."""
        self._listener.listen(socket.SOMAXCONN)  # again, so that callers see our pid as their peer's
        self._listener.settimeout(channel.PULSE_SECONDS * 2)
        os.write(self._lock, str(os.getpid()).encode())
        while self._is_wanted():
            with suppress(OSError):
                os.utime(self._lock)
            try:
                caller, _ = self._listener.accept()
            except TimeoutError:
                local.release_unused(self._idle_limit)
                continue
            self._callers.add(caller)
            threading.Thread(target=self._attend, args=(caller,), daemon=True).start()
        self._retire()
        self._listener.close()
        while self._callers:
            time.sleep(0.02)

    def _is_wanted(self) -> bool:
        idle = not self._callers and time.time() - self._last_job > self._idle_limit
        return not idle and not self._retiring.locked() and self._is_reachable()

    def _is_reachable(self) -> bool:
        try:
            return self._address.stat().st_ino == self._inode
        except OSError:
            return False

    def _retire(self) -> None:
        """Make way for a successor."""
        if self._retiring.acquire(blocking=False):
            if self._is_reachable():
                self._address.unlink(missing_ok=True)
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _attend(self, caller: socket.socket) -> None:
        try:
            with caller, suppress(OSError, ValueError, EOFError, LookupError, TypeError):
                caller.settimeout(30)
                if reply := self._reply(channel.receive(caller), caller):
                    channel.send(caller, reply)
        finally:
            self._callers.discard(caller)

    def _reply(self, job: local.Job, caller: socket.socket) -> dict[str, Any] | None:
        """Do a job and return the reply. None hangs up, after which the caller starts a new worker."""
        if job["do"] == "status":
            return {"answer": self._status()}
        has_our_build = job.get("build", self._build) == self._build
        if job["do"] == "stop" or client.installed_build(rescan=not has_our_build) != self._build:
            self._retire()
            return None
        if not has_our_build:  # such as an MCP server from before an upgrade
            return {"failed": "the caller is outdated"}
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set():
                raise ModelError("the caller has gone.")

        try:
            channel.send(caller, None)
        except OSError:  # it has given up on us and done the job itself, or it only wanted to warm us
            abandoned.set()
        task = Task(lambda: self._do(job, caller, check))
        try:
            while not task.wait(channel.PULSE_SECONDS):
                channel.send(caller, None)
        except OSError:
            abandoned.set()
            # A model stops at its next step, but a command that hangs ends only with the process.
            if job["do"] == "command" and not task.wait(channel.STUCK_SECONDS):
                self._retire()
            return None
        return task.result()

    def _do(self, job: local.Job, caller: socket.socket, check: Check) -> dict[str, Any]:
        try:
            if job["do"] == "command":
                answer, idle_limit = self._run_in_turn(job, caller, check)
            else:
                answer, idle_limit = local.serve(job, check), job["idle_seconds"]
        except Exception as error:  # the caller then does the job itself, and meets the error first-hand
            return {"failed": str(error)}
        self._idle_limit, self._last_job = float(idle_limit), time.time()
        return {"answer": answer}

    def _run_in_turn(self, job: local.Job, caller: socket.socket, check: Check) -> Any:
        """Run a command when no other is running, since each takes over the folder, variables and streams."""
        runner = self._runner.result()
        give_up = time.monotonic() + _LONGEST_QUEUE_SECONDS
        while not self._turn.acquire(timeout=0.02):
            if time.monotonic() > min(give_up, self._turn_started + _SLOW_SECONDS):
                raise channel.Unavailable("it is busy with other commands")
        try:
            self._turn_started = time.monotonic()
            check()
            return runner.run(job, caller)
        finally:
            os.chdir("/")  # or the caller's folder would be kept busy
            self._turn.release()

    def _status(self) -> dict[str, Any]:
        now = time.time()
        return {
            "pid": os.getpid(),
            "memory_bytes": _resident_bytes(),
            "idle_seconds": round(now - self._last_job, 1),
            "uptime_seconds": round(now - self._started, 1),
            "models": local.loaded(),
            "jobs": len(self._callers) - 1,
        }


def _resident_bytes() -> int:
    """Return the memory that this process holds. Where the system has no /proc, that is its peak."""
    if (sizes := Path("/proc/self/statm")).exists():
        return int(sizes.read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # whatever the starter had made of it
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(100_000)  # a command makes little garbage
    local.is_worker.set()
    listener, lock, idle_limit = map(int, sys.argv[1:])
    Worker(socket.socket(fileno=listener), lock, idle_limit).run()
    os._exit(0)  # there is nothing to save, and a model may still be loading
