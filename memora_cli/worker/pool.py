"""The worker's runners: one for each command in hand, so that none waits for another."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from memora_cli import channel

_KEPT_IDLE = 2


class Runner(NamedTuple):
    pid: int
    line: socket.socket


class Pool:
    """Threads may share it. The runners end when this process does."""

    _template: subprocess.Popen[bytes]
    _line: socket.socket
    _ready: bool

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Runner] = []
        self._start_template()

    def run(
        self, job: dict[str, Any], caller: socket.socket, meanwhile: Callable[[], None]
    ) -> dict[str, Any]:
        """Return a runner's reply to a command. The work stops if the caller goes, or `meanwhile` raises."""
        if (runner := self._take()) is None:
            return {"failed": "the worker is still starting"}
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
                [sys.executable, "-P", "-X", "utf8", "-m", "memora_cli.worker.runner", str(theirs.fileno())],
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
