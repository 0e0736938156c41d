"""Where a worker listens, and what passes over its socket: lines of JSON, one job to a connection.

The worker acknowledges a job at once with an empty line, sends another every `PULSE_SECONDS` while
it works, and ends with the answer. So a caller can tell a busy worker from one that has stopped.
"""

import json
import os
import stat
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

PULSE_SECONDS = 0.25

_PACKAGE = Path(__file__).parents[1]
_LONGEST_FOLDER = 70  # bytes: with its file name, a socket's path must stay near a hundred


def encode(message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"


def address(cache: Path, model: str, *, create: bool) -> Path | None:
    """The socket of this installation's worker for this cache and model, in a folder only we can enter."""
    name = f"{_family(cache)}-{_short(_PACKAGE, model)}.sock"
    for folder in _folders(cache):
        if create:
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True)
        if _is_private(folder):
            return folder / name
    return None


def addresses(cache: Path) -> list[Path]:
    """The sockets of all our workers on this cache, whatever their model or installation."""
    private = filter(_is_private, _folders(cache))
    return [socket for folder in private for socket in folder.glob(f"{_family(cache)}-*.sock")]


def lock_of(socket: Path) -> Path:
    """A worker holds this file locked, writes its pid into it, and touches it as a sign of life."""
    return socket.with_suffix(".lock")


@cache
def build() -> str:
    """The code that this process started with."""
    return installed_build()


def installed_build() -> str:
    """Differs when the code that a worker runs has been upgraded or edited."""
    files = [entry for part in ("models", "text") for entry in os.scandir(_PACKAGE / part)]
    return _short(sorted((file.name, file.stat().st_mtime_ns) for file in files if file.name.endswith(".py")))


def _folders(cache: Path) -> list[Path]:
    # Not TMPDIR: an agent's hooks and its user's shell often disagree about it.
    folders = cache / f"run-{os.getuid()}", Path(f"/tmp/memora-{os.getuid()}")
    return [folder for folder in folders if len(os.fsencode(folder)) <= _LONGEST_FOLDER]


def _is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _family(cache: Path) -> str:
    return _short(os.uname().nodename, cache)  # a cache may be on a disk that several machines share


def _short(*parts: object) -> str:
    return f"{zlib.crc32(ascii(parts).encode()):08x}"
