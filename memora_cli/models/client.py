"""Reaching the worker: starting it on demand, and never depending on it."""

import os
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

from memora_cli import channel
from memora_cli.channel import ACKNOWLEDGE_SECONDS, STUCK_SECONDS, Connection, HungUp, Unavailable
from memora_cli.deadline import Deadline
from memora_cli.errors import ModelLate

WORKER_VARIABLES = dict.fromkeys(
    (b"OPENBLAS_NUM_THREADS", b"VECLIB_MAXIMUM_THREADS", b"ORT_DISABLE_TELEMETRY"), b"1"
)
"""They hold whichever command the worker runs. NumPy's own threads would spin on the embedder's cores."""


class Client:
    """The worker of one model cache."""

    def __init__(self, cache: Path, idle_seconds: int) -> None:
        self._cache = str(cache)
        self._idle_seconds = idle_seconds
        self.has_started_worker = False

    def ask(self, job: dict[str, Any], deadline: Deadline) -> Any:
        """Return a job's answer, from a worker started now if need be. Raise `ModelLate` or `Unavailable`."""
        try:
            return self._ask(job, deadline)
        except HungUp:
            return self._ask(job, deadline)

    def tell(self, job: dict[str, Any]) -> None:
        """Leave a job with the worker, if one can be had at once."""
        with suppress(Unavailable, ModelLate, OSError):
            deadline = Deadline(ACKNOWLEDGE_SECONDS, "the worker")
            with closing(self._connect(self._address(), deadline)) as connection:
                channel.send(connection, self._with_build(job))

    def loaded(self) -> list[str]:
        """Return the names of the worker's loaded models, without starting it or waiting for its start."""
        address = channel.address(self._cache)
        status = self.status() if address and _recorded_pid(address) else None
        return list(status.get("models", ())) if status else []

    def status(self) -> dict[str, Any] | None:
        """Return what the worker says of itself, only its pid if it is silent, or None if none runs."""
        address = channel.address(self._cache)
        if address is None or (connection := channel.dial(address)) is None:
            return None
        with closing(connection):
            try:
                return dict(channel.exchange(connection, address, {"do": "status"}))
            except TimeoutError:
                return {"pid": _recorded_pid(address), "responsive": False}
            except Unavailable:
                return None

    def stop(self) -> bool:
        """End this installation's worker. Return whether it was running."""
        address = channel.address(self._cache)
        return address is not None and _stop(address)

    def stop_all(self) -> bool:
        """End the workers of every installation that uses this cache. Return whether there was one."""
        stopped = False
        for folder in filter(channel.is_private, channel.folders(self._cache)):
            for address in list(Path(folder).glob(f"{channel.family(self._cache)}-*.sock")):
                stopped |= _stop(str(address))
        return stopped

    def _ask(self, job: dict[str, Any], deadline: Deadline) -> Any:
        address = self._address()
        try:
            with closing(self._connect(address, deadline)) as connection:
                try:
                    return channel.exchange(connection, address, self._with_build(job), deadline.left())
                except TimeoutError:
                    _evict_if_stuck(address, connection)
                    raise
        except OSError as error:
            deadline.left()
            raise Unavailable(str(error)) from error

    def _with_build(self, job: dict[str, Any]) -> dict[str, Any]:
        return job | {"build": build(), "idle_seconds": self._idle_seconds}

    def _address(self) -> str:
        """Return the socket's path, and make its folder if there is none."""
        for folder in channel.folders(self._cache):
            if not channel.is_private(folder):
                with suppress(OSError):
                    Path(folder).mkdir(mode=0o700, parents=True)
            if address := channel.is_private(folder) and channel.address(self._cache):
                return address
        raise Unavailable("there is no private folder for its socket")

    def _connect(self, address: str, deadline: Deadline) -> Connection:
        give_up = time.monotonic() + ACKNOWLEDGE_SECONDS
        while (connection := channel.dial(address)) is None:
            if started := _start(address, self._idle_seconds):
                self.has_started_worker = True
                return started
            if time.monotonic() > give_up:
                _evict_if_stuck(address, None)
                raise Unavailable("another holds its lock but does not listen")
            time.sleep(min(0.005, deadline.left() or 1))
        return connection


@cache
def build() -> int:
    """Return the `installed_build` that this process started with."""
    return installed_build()


def installed_build(*, rescan: bool = False) -> int:
    """Return a number that changes when memora's files are upgraded or edited, or with `rescan` added."""
    if rescan:
        _source_files.cache_clear()
    try:
        return sum(os.stat(file).st_mtime_ns for file in _source_files())  # noqa: PTH116
    except OSError:
        return 0


@cache
def _source_files() -> list[str]:
    tree = (entry for entry in os.walk(channel.PACKAGE) if not entry[0].endswith("__pycache__"))
    return [f"{folder}/{name}" for folder, _, names in tree for name in names if not name.startswith(".")]


def _start(address: str, idle_seconds: int) -> Connection | None:
    """Start the worker and connect to it, unless another holds the lock.

    We listen on its behalf, so that callers can queue from the first moment and nobody polls.
    """
    import fcntl
    import subprocess

    with _lock_of(address).open("ab", buffering=0) as lock, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        lock.truncate(0)
        os.utime(lock.fileno())
        Path(address).unlink(missing_ok=True)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        handed = listener.fileno(), lock.fileno()
        # -P and the root folder: code in the caller's folder must not be imported, nor the folder kept busy.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "memora_cli.worker", *map(str, (*handed, idle_seconds))],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=WORKER_VARIABLES | dict(os.environb),
            pass_fds=handed,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()  # a long-lived caller leaves no zombie
        return channel.dial(address)


def _stop(address: str) -> bool:
    if (connection := channel.dial(address)) is None:
        _evict(address, None)
        return False
    with closing(connection):
        with suppress(Unavailable, TimeoutError):
            channel.exchange(connection, address, {"do": "stop"})
        _evict(address, connection)
    return True


def _lock_of(address: str) -> Path:
    return Path(channel.lock_of(address))


def _recorded_pid(address: str) -> int:
    """Return the worker's pid, or 0 while it is still starting."""
    try:
        return int(_lock_of(address).read_bytes())
    except (OSError, ValueError):
        return 0


def _evict_if_stuck(address: str, connection: Connection | None) -> None:
    """End a worker that has long given no sign of life."""
    with suppress(OSError):
        if time.time() - _lock_of(address).stat().st_mtime < STUCK_SECONDS:
            return
    _evict(address, connection)


def _evict(address: str, connection: Connection | None) -> None:
    """Clear the way for a new worker. One that cannot be ended leaves when it finds its socket gone."""
    import signal

    with suppress(OSError):
        # A pid from a file alone could be anyone's by now, or belong to another container.
        if connection and (pid := _recorded_pid(address)) and pid == _peer_pid(connection):
            os.kill(pid, signal.SIGKILL)
    for file in (Path(address), _lock_of(address)):
        with suppress(OSError):
            file.unlink()


def _peer_pid(connection: Connection) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder)
    return connection.getsockopt(0, 2) if sys.platform == "darwin" else 0  # SOL_LOCAL, LOCAL_PEERPID
