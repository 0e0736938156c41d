"""Where the worker listens, and what passes over its socket: one job to a connection, and its answer.

The worker acknowledges a job at once with a pulse, and sends another every `PULSE_SECONDS` until the
answer. So a caller can tell a busy worker from one that has stopped.

Every hook imports this module. `os`, `json`, `socket` and `typing` together take longer to import than
the worker takes to answer, so it uses only the built-in modules beneath them.
"""

import _socket
import marshal
import sys
import time

if sys.platform != "win32":
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

SUPPORTED = sys.platform != "win32" and bool(sys.executable)
PULSE_SECONDS = 0.25
ACKNOWLEDGE_SECONDS = 0.75
STUCK_SECONDS = 5.0
"""A worker that starts, or loads a library, can be silent for a while, but not for this long."""

PACKAGE = __file__.rpartition("/")[0]
_LONGEST_FOLDER = 70  # bytes: with its file name, a socket's path must stay near a hundred
_LEAN_ENTRY = "from memora_cli.__main__ import main; sys.exit(main())"

Connection = _socket.socket


class Unavailable(Exception):
    """The worker cannot do this job, so the caller must."""


class HungUp(Unavailable):
    """The worker was leaving, or outdated, when the job came."""


def lean_command() -> list[str]:
    """Return a command that does what `memora` does, and starts Python without its `site` module.

    It names no script, since Python exits 2 when one has gone, and that code makes an agent block its call.
    """
    folder = PACKAGE.rpartition("/")[0].replace("\\", "\\\\").replace('"', '\\"')
    return [sys.executable, "-ISc", f'import sys; sys.path.append("{folder}"); {_LEAN_ENTRY}']


def is_lean_command(words: "Sequence[str]") -> bool:
    """Tell whether a command starts with the `lean_command` of any installation."""
    return len(words) >= 3 and words[1] == "-ISc" and words[2].endswith(_LEAN_ENTRY)


def address(cache: str) -> str | None:
    """Return the socket of this installation's worker, or None while it has no private folder."""
    folder = next(filter(is_private, folders(cache)), None)
    return folder and f"{folder}/{family(cache)}-{_checksum(PACKAGE)}.sock"


def folders(cache: str) -> list[str]:
    """Return the folders that may hold a socket. TMPDIR is none: agents and shells disagree about it."""
    choices = f"{cache}/run-{posix.getuid()}", f"/tmp/memora-{posix.getuid()}"
    return [folder for folder in choices if len(folder.encode(errors="replace")) <= _LONGEST_FOLDER]


def is_private(folder: str) -> bool:
    """Tell whether this is a real folder that only we can enter."""
    try:
        status = posix.lstat(folder)
    except OSError:
        return False
    return status.st_mode & 0o170077 == 0o040000 and status.st_uid == posix.getuid()


def family(cache: str) -> str:
    """Return how the names of a cache's sockets start on this machine, since machines may share a disk."""
    parts = [part for part in cache.split("/") if part not in ("", ".")]
    return _checksum("/".join([posix.uname().nodename, *parts]))


def dial(address: str) -> Connection | None:
    """Connect to a worker. Return None if nobody listens."""
    connection = None
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(ACKNOWLEDGE_SECONDS)
        connection.connect(address)
    except OSError:
        if connection:
            connection.close()
        return None
    return connection


def lock_of(address: str) -> str:
    """Return the file that a worker holds locked, writes its pid into, and touches as a sign of life."""
    return address.removesuffix(".sock") + ".lock"


def exchange(connection: Connection, address: str, job: object, timeout: float | None = None) -> "Any":
    """Send a job and return its answer. Raise `TimeoutError` when the worker is silent, or time is up.

    If the worker fails after a provisional answer has come, that one stands.
    """
    end = time.monotonic() + (timeout or float("inf"))
    acknowledged, provisional = False, None
    try:
        connection.settimeout(max(min(_patience(address), end - time.monotonic()), 1e-3))
        send(connection, job)
        while (message := receive(connection)) is None or "provisional" in message:
            acknowledged = True
            if message:
                provisional = message["provisional"]
            if (left := end - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(min(STUCK_SECONDS, left))
        return message["answer"]
    except OSError as error:
        if provisional:
            return provisional
        if not isinstance(error, ConnectionError):
            raise
        if acknowledged:
            raise Unavailable("it hung up") from error
        raise HungUp("it hung up") from error
    except (ValueError, EOFError, LookupError, TypeError) as error:
        raise Unavailable("it gave no answer") from error


def send(connection: Connection, message: object) -> None:
    """Send plain data, after its length. None is a pulse."""
    data = marshal.dumps(message)  # type: ignore[arg-type]
    connection.sendall(len(data).to_bytes(4) + data)


def receive(connection: Connection) -> "Any":
    """Return the next message. Raise `ConnectionError` if the other side has gone."""
    return marshal.loads(_read(connection, int.from_bytes(_read(connection, 4))))


def _patience(address: str) -> float:
    """Return how long the first pulse may take. A worker that has not written its pid is still starting."""
    try:
        return ACKNOWLEDGE_SECONDS if posix.stat(lock_of(address)).st_size else STUCK_SECONDS
    except OSError:
        return ACKNOWLEDGE_SECONDS


def _read(connection: Connection, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := connection.recv(min(size - len(data), 1 << 18))):
            raise ConnectionResetError
        data += chunk
    return data


def _checksum(text: str) -> str:
    return f"{int.from_bytes(text.encode(errors='replace')) % 4_294_967_291:08x}"
