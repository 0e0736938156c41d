"""Reaching the worker: starting it on demand, and never depending on it."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from memora_cli.deadline import Deadline
from memora_cli.errors import ModelLate
from memora_cli.models import channel

SUPPORTED = os.name == "posix" and bool(sys.executable)

_ACKNOWLEDGE_SECONDS = 0.75
_STUCK_SECONDS = 5.0
"""A worker that starts, or loads a library, can be silent for a while, but not for this long."""


class Unavailable(Exception):
    """The worker cannot do this job, so the caller must."""


class _HungUp(Unavailable):
    """The worker was leaving, or outdated, when the job came."""


class Client:
    def __init__(self, cache: Path, model: str, idle_seconds: int) -> None:
        self._cache = cache
        self._model = model
        self._idle_seconds = idle_seconds

    def ask(self, job: dict[str, Any], deadline: Deadline) -> Any:
        """The job's answer. Raises `ModelLate` or `Unavailable`."""
        try:
            return self._ask(job, deadline)
        except _HungUp:
            return self._ask(job, deadline)

    def tell(self, job: dict[str, Any]) -> None:
        """Leave a job with the worker, if one can be had at once."""
        with suppress(Unavailable, ModelLate, OSError):
            deadline = Deadline(_ACKNOWLEDGE_SECONDS, "the worker")
            with self._connect(self._address(), deadline) as connection:
                connection.sendall(self._envelop(job))

    def status(self) -> dict[str, Any] | None:
        """What the worker says of itself, or just its pid if it says nothing."""
        address = channel.address(self._cache, self._model, create=False)
        if address is None or (connection := _dial(address)) is None:
            return None
        with connection:
            try:
                answer: dict[str, Any] = _exchange(connection, channel.encode({"do": "status"}), address)
            except TimeoutError:
                return {"pid": _recorded_pid(address), "responsive": False}
            except Unavailable:
                return None
        return answer

    def _ask(self, job: dict[str, Any], deadline: Deadline) -> Any:
        address = self._address()
        try:
            with self._connect(address, deadline) as connection:
                try:
                    return _exchange(connection, self._envelop(job), address, deadline)
                except TimeoutError:
                    if _is_stuck(address):
                        _evict(address, connection)
                    raise
        except OSError as error:
            deadline.left()
            raise Unavailable(str(error)) from error

    def _envelop(self, job: dict[str, Any]) -> bytes:
        return channel.encode(job | {"build": channel.build(), "idle_seconds": self._idle_seconds})

    def _address(self) -> Path:
        if address := channel.address(self._cache, self._model, create=True):
            return address
        raise Unavailable("there is no private folder for its socket")

    def _connect(self, address: Path, deadline: Deadline) -> socket.socket:
        give_up = time.monotonic() + _ACKNOWLEDGE_SECONDS
        while (connection := _dial(address)) is None:
            if started := _start(address, self._idle_seconds):
                return started
            if time.monotonic() > give_up:
                if _is_stuck(address):
                    _evict(address, None)
                raise Unavailable("another holds its lock but does not listen")
            time.sleep(min(0.005, deadline.left() or 1))
        return connection


def stop_all(cache: Path) -> bool:
    """End every worker on this cache. Whether there was one."""
    stopped = False
    for address in channel.addresses(cache):
        if connection := _dial(address):
            stopped = True
            with connection:
                with suppress(Unavailable, TimeoutError):
                    _exchange(connection, channel.encode({"do": "stop"}), address)
                _evict(address, connection)
        else:
            _evict(address, None)
    return stopped


def _dial(address: Path) -> socket.socket | None:
    connection = None
    try:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_ACKNOWLEDGE_SECONDS)
        connection.connect(str(address))
    except OSError:
        if connection:
            connection.close()
        return None
    return connection


def _exchange(connection: socket.socket, job: bytes, address: Path, deadline: Deadline | None = None) -> Any:
    """Send a job and read its answer. Raises `TimeoutError` when the worker is silent or time is up."""
    end = time.monotonic() + ((deadline and deadline.left()) or float("inf"))
    silence = _ACKNOWLEDGE_SECONDS if _recorded_pid(address) else _STUCK_SECONDS
    received, acknowledged = bytearray(), False
    try:
        connection.settimeout(max(min(silence, end - time.monotonic()), 1e-3))
        connection.sendall(job)
        while not received.endswith(b"\n"):
            if not (chunk := connection.recv(1 << 20)):
                raise ConnectionResetError
            received += chunk if received else chunk.lstrip(b"\n")
            acknowledged = True
            if (left := end - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(min(_STUCK_SECONDS, left))
        return json.loads(received)["answer"]
    except ConnectionError as error:
        raise (Unavailable if acknowledged else _HungUp)("it hung up") from error
    except (ValueError, LookupError, TypeError) as error:
        raise Unavailable("it gave no answer") from error


def _start(address: Path, idle_seconds: int) -> socket.socket | None:
    """Start the worker and connect to it, unless another holds the lock.

    We listen on its behalf, so that callers can queue from the first moment and nobody polls.
    """
    import fcntl
    import subprocess

    with channel.lock_of(address).open("ab", buffering=0) as lock, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        lock.truncate(0)
        os.utime(lock.fileno())
        address.unlink(missing_ok=True)
        listener.bind(str(address))
        listener.listen(socket.SOMAXCONN)
        handed = listener.fileno(), lock.fileno()
        # -P and the root folder: code in the caller's folder must not be imported, nor the folder kept busy.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "memora_cli.models.worker", *map(str, (*handed, idle_seconds))],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=handed,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()  # a long-lived caller leaves no zombie
        return _dial(address)


def _recorded_pid(address: Path) -> int:
    """0 while the worker is still starting."""
    try:
        return int(channel.lock_of(address).read_bytes())
    except (OSError, ValueError):
        return 0


def _is_stuck(address: Path) -> bool:
    try:
        return time.time() - channel.lock_of(address).stat().st_mtime >= _STUCK_SECONDS
    except OSError:
        return True


def _evict(address: Path, connection: socket.socket | None) -> None:
    """Clear the way for a new worker. One that cannot be ended leaves when it finds its socket gone."""
    import signal

    with suppress(OSError):
        # A pid from a file alone could be anyone's by now, or belong to another container.
        if connection and (pid := _recorded_pid(address)) and pid == _peer_pid(connection):
            os.kill(pid, signal.SIGKILL)
    for file in (address, channel.lock_of(address)):
        with suppress(OSError):
            file.unlink()


def _peer_pid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder)
    return connection.getsockopt(0, 2) if sys.platform == "darwin" else 0  # SOL_LOCAL, LOCAL_PEERPID
