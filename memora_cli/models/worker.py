"""The background process that keeps models loaded. It never opens a store, so ending it is harmless.

Its starter hands it a listening socket and the lock that makes it the only one.
"""

import fcntl
import json
import os
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from memora_cli.deadline import Check, Task
from memora_cli.errors import ModelError
from memora_cli.models import channel, local


class Worker:
    def __init__(self, listener: socket.socket, lock: int, idle_limit: float) -> None:
        self._listener = listener
        self._lock = lock
        self._idle_limit = idle_limit
        self._address = Path(listener.getsockname())
        self._inode = self._address.stat().st_ino
        self._build = channel.build()
        self._started = self._last_job = time.time()
        self._callers: set[socket.socket] = set()
        self._retiring = threading.Lock()

    def run(self) -> None:
        self._listener.listen(socket.SOMAXCONN)  # again, so that callers see our pid as their peer's
        self._listener.settimeout(channel.PULSE_SECONDS * 2)
        os.write(self._lock, str(os.getpid()).encode())
        while self._is_wanted():
            with suppress(OSError):
                os.utime(self._lock)
            with suppress(TimeoutError):
                caller, _ = self._listener.accept()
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
        """Make way for a successor. Jobs in hand are still finished."""
        if self._retiring.acquire(blocking=False):
            if self._is_reachable():
                self._address.unlink(missing_ok=True)
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _attend(self, caller: socket.socket) -> None:
        try:
            with caller, suppress(OSError, ValueError, LookupError, TypeError):
                caller.settimeout(30)
                with caller.makefile("rb") as lines:
                    self._answer(caller, json.loads(lines.readline()))
        finally:
            self._callers.discard(caller)

    def _answer(self, caller: socket.socket, job: local.Job) -> None:
        if job["do"] == "status":
            caller.sendall(channel.encode({"answer": self._status()}))
        elif job["do"] == "stop" or (job["build"] != self._build != channel.installed_build()):
            self._retire()  # a caller who is hung up on starts a new worker
        elif job["build"] != self._build:  # such as an MCP server from before an upgrade
            caller.sendall(channel.encode({"failed": "the caller is outdated"}))
        else:
            self._idle_limit = float(job["idle_seconds"])
            try:
                self._work(caller, job)
            finally:
                self._last_job = time.time()

    def _work(self, caller: socket.socket, job: local.Job) -> None:
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set():
                raise ModelError("the caller has gone.")

        with suppress(OSError):  # whoever only warms the worker has hung up already
            caller.sendall(b"\n")
        task = Task(lambda: _outcome(job, check))
        try:
            while not task.wait(channel.PULSE_SECONDS):
                caller.sendall(b"\n")
            caller.sendall(channel.encode(task.result()))
        finally:
            abandoned.set()

    def _status(self) -> dict[str, Any]:
        now = time.time()
        return {
            "pid": os.getpid(),
            "memory_bytes": _memory(),
            "idle_seconds": round(now - self._last_job, 1),
            "uptime_seconds": round(now - self._started, 1),
            "models": local.loaded(),
            "jobs": len(self._callers) - 1,
        }


def _outcome(job: local.Job, check: Check) -> dict[str, Any]:
    try:
        return {"answer": local.serve(job, check)}
    except Exception as error:  # the caller then does the job itself, and meets the error first-hand
        return {"failed": str(error)}


def _memory() -> int:
    """Resident bytes now, or at their peak where the system tells only that."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # whatever the starter had made of it
    listener, lock, idle_limit = map(int, sys.argv[1:])
    Worker(socket.socket(fileno=listener), lock, idle_limit).run()
    os._exit(0)  # there is nothing to save, and a model may still be loading
