"""The worker's own process. It runs the models, and passes commands on to its runners.

Its starter hands it a listening socket and the lock that makes it the only one. It holds nothing that
is not in a file, so ending it is harmless.
"""

import fcntl
import os
import re
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from memora_cli import channel
from memora_cli.deadline import Check, Task
from memora_cli.errors import ModelError
from memora_cli.models import client, local
from memora_cli.worker.pool import Pool

_SWITCH_SECONDS = 0.0005
"""How long a thread that segments or tokenises may keep the others waiting. Python's default is 5 ms."""


class Worker:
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
        self._pool = Pool()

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
        if job["do"] == "command":
            channel.send(caller, None)  # raises if the caller gave up on us, and has run the command itself
            reply = self._pool.run(job, caller, self._require_current)
            self._note_use(reply.get("idle_seconds"))
            return reply
        if job["do"] == "stop" or job["build"] != self._build != client.installed_build(rescan=True):
            self._retire()
            return None
        if job["build"] != self._build:  # such as an MCP server from before an upgrade
            return {"failed": "the caller is outdated"}
        if job["do"] == "loaded":
            return {"answer": local.loaded() + [local.COMMANDS] * self._pool.is_ready()}
        try:
            return _run_model(job, caller)
        finally:
            self._note_use(job["idle_seconds"])

    def _require_current(self) -> None:
        """Retire, and hang up on the caller, if memora has been upgraded since we started."""
        if client.installed_build() != self._build:
            self._retire()
            raise ConnectionAbortedError

    def _note_use(self, idle_limit: float | None) -> None:
        if idle_limit:
            self._idle_limit, self._last_job = float(idle_limit), time.time()

    def _status(self) -> dict[str, Any]:
        now = time.time()
        return {
            "pid": os.getpid(),
            "memory_bytes": _memory(self._pool.pids()),
            "idle_seconds": round(now - self._last_job, 1),
            "uptime_seconds": round(now - self._started, 1),
            "models": local.loaded(),
            "jobs": len(self._callers) - 1,
        }


def _run_model(job: local.Job, caller: socket.socket) -> dict[str, Any]:
    """Return the reply to a model's job. If the caller goes, the job stops at its next step."""
    abandoned = threading.Event()

    def check() -> None:
        if abandoned.is_set():
            raise ModelError("the caller has gone.")

    with suppress(OSError):  # whoever only warms the worker has hung up already
        channel.send(caller, None)
    task = Task(lambda: _outcome(job, check))
    try:
        while not task.wait(channel.PULSE_SECONDS):
            channel.send(caller, None)
        return task.result()
    finally:
        abandoned.set()


def _outcome(job: local.Job, check: Check) -> dict[str, Any]:
    try:
        return {"answer": local.serve(job, check)}
    except Exception as error:  # the caller then does the job itself, and meets the error first-hand
        return {"failed": str(error)}


def _memory(children: list[int]) -> int:
    """Return the resident bytes of the worker and its children, who count what they share once.

    Where the system has no /proc, it is the peak of this process alone.
    """
    if not Path("/proc/self/statm").exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    total = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    for pid in children:
        with suppress(OSError):
            shares = re.findall(r"\bPss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text())
            total += 1024 * sum(map(int, shares))
    return total


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # whatever the starter had made of it
    sys.setswitchinterval(_SWITCH_SECONDS)
    listener, lock, idle_limit = map(int, sys.argv[1:])
    Worker(socket.socket(fileno=listener), lock, idle_limit).run()
    os._exit(0)  # there is nothing to save, and a model may still be loading
