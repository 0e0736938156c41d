"""The worker's own process. It runs the models, and passes commands on to its runners.

Its starter hands it a listening socket and the lock that makes it the only one. It holds nothing that
is not in a file, so ending it is harmless.
"""

import fcntl
import os
import re
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli import channel
from memora_cli.deadline import Check, Task
from memora_cli.errors import ModelError
from memora_cli.models import client, local

_KEPT_IDLE = 2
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
            reply = self._pool.run(
                job | {"loaded": [*local.loaded(), local.COMMANDS]}, caller, self._require_current
            )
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


class Runner(NamedTuple):
    """A process that runs commands, and our socket to it."""

    pid: int
    line: socket.socket


class Pool:
    """The runners: one for each command in hand, so that none waits for another. They end when we do."""

    _template: subprocess.Popen[bytes]
    _line: socket.socket
    _ready: bool

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Runner] = []
        self._failures = 0
        self._start_template()

    def run(
        self, job: dict[str, Any], caller: socket.socket, meanwhile: Callable[[], None]
    ) -> dict[str, Any]:
        """Return a runner's reply to a command. The work stops if the caller goes, or `meanwhile` raises."""
        give_up = time.monotonic() + channel.STUCK_SECONDS
        while (runner := self._take()) is None:
            if time.monotonic() > give_up or self._failures:
                return {"failed": "the template has not started"}
            time.sleep(0.02)
            channel.send(caller, None)
        reusable = False
        try:
            socket.send_fds(runner.line, [b"."], [caller.fileno()])
            channel.send(runner.line, job)
            meanwhile()
            while not _is_readable(runner.line, channel.PULSE_SECONDS):
                channel.send(caller, None)
            reply: dict[str, Any] = channel.receive(runner.line)
            reusable = reply.pop("reusable")
            return reply
        finally:
            self._give_back(runner, reusable)

    def is_ready(self) -> bool:
        """Tell whether the template has done its imports. One that has died is started again."""
        with self._lock:
            if self._template.poll() is not None:
                self._failures += not self._ready  # it cannot import, so nobody should wait for it again
                self._line.close()
                self._start_template()
            if not self._ready and _is_readable(self._line, 0):
                with suppress(ConnectionError):
                    self._ready = bool(channel.receive(self._line))
            return self._ready

    def pids(self) -> list[int]:
        """Return the processes of the template and the idle runners."""
        return [self._template.pid, *(runner.pid for runner in list(self._idle))]

    def _start_template(self) -> None:
        self._ready = False
        self._line, theirs = socket.socketpair()
        with theirs:
            self._template = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", "memora_cli.cli.runner", str(theirs.fileno())],
                # NumPy's own threads would spin on the cores that the embedder needs.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def _take(self) -> Runner | None:
        """Return the runner that worked last, whose caches are warmest, or else a new one."""
        with self._lock:
            while self._idle:
                runner = self._idle.pop()
                if not _is_readable(runner.line, 0):
                    return runner
                runner.line.close()  # it was killed
        if not self.is_ready():
            return None
        ours, theirs = socket.socketpair()
        ours.settimeout(channel.STUCK_SECONDS)
        with theirs:
            socket.send_fds(self._line, [b"."], [theirs.fileno()])
        return Runner(channel.receive(ours), ours)

    def _give_back(self, runner: Runner, reusable: bool) -> None:
        with self._lock:
            if reusable and len(self._idle) < _KEPT_IDLE:
                self._idle.append(runner)
                return
        if not _is_readable(runner.line, 0):  # else it has ended, and its pid may be another's
            with suppress(ProcessLookupError):
                os.kill(runner.pid, signal.SIGKILL)
        runner.line.close()


def _is_readable(line: socket.socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(line, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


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
