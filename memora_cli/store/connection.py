"""Opening a store's file, checking and migrating its format, and saying in plain words why it failed."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

import apsw

from memora_cli.errors import InputError, StoreDamaged, StoreError

FORMAT = 3
"""The scripts in `schema/N` take a store to format N. Those of a released format never change."""
SCHEMA = Path(__file__).with_name("schema")
UPGRADE_STEP = "upgrade.step"
"""Names the value that counts the steps which `upgrade` has done since a migration. It goes at the end."""
APPLICATION_ID = int.from_bytes(b"mmra")

DAMAGE = (apsw.CorruptError, apsw.NotADBError)
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, zlib.error)
"""What decoding a value raises after one of its bits has flipped, which SQLite does not notice."""

_ADVICE: dict[type[apsw.Error], str] = {
    apsw.BusyError: "is busy: another process holds its write lock. Try again when that one is done",
    apsw.CantOpenError: "cannot be opened. Check the path and its permissions",
    apsw.FullError: "cannot grow: the disk is full. Free some space and try again",
    apsw.IOError: "cannot be read or written. Check the disk and its free space",
    apsw.NotADBError: "is not a memora store. Name another file with --db, or `memora restore PATH`",
    apsw.ReadOnlyError: "is read-only. Check its permissions",
}


def connect(path: Path, busy_timeout_ms: int = 30_000) -> apsw.Connection:
    """Return a connection to a file that exists."""
    path = path.resolve()
    address = path.as_uri()
    is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if not is_writable and not beside(path, "wal").exists():
        # Reading would make a WAL, which a read-only folder forbids and a read-only file would be stuck with.
        address += "?immutable=1"
    connection = apsw.Connection(address, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(busy_timeout_ms)
    connection.enable_load_extension(True)
    connection.load_extension(_sqlite_vec())
    connection.enable_load_extension(False)
    return connection


def beside(path: Path, kind: str) -> Path:
    """Return the `wal`, `shm` or `journal` file that SQLite keeps next to a database."""
    return Path(f"{path.resolve()}-{kind}")


def is_part_of(store: Path, path: Path) -> bool:
    """Tell whether a path is the store's file, or one that SQLite keeps next to it."""
    return path.resolve() in (store.resolve(), beside(store, "wal"), beside(store, "shm"))


def version_of(connection: apsw.Connection, path: Path) -> int:
    """Return the store's format, 0 for an empty file. Ask first, so that a refused file is untouched."""
    application, version, tables, page_size = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema), page_size
        FROM pragma_application_id, pragma_user_version, pragma_page_size"""
    ).get
    if application != APPLICATION_ID and (application or version or tables):
        raise StoreError(f"{path} is another program's database. It is untouched. Name a memora store.")
    if version > FORMAT:
        raise StoreError(
            f"{path} was written by a newer memora (format {version}; this one reads up to "
            f"{FORMAT}). It is untouched. Upgrade memora to open it."
        )
    if _is_cut(path, page_size):
        raise apsw.CorruptError if version else apsw.NotADBError
    return int(version)


def migrate(connection: apsw.Connection) -> None:
    """Run the scripts that a store lacks. The caller holds a write transaction, so all land or none."""
    found = connection.pragma("user_version")
    for version in range(found + 1, FORMAT + 1):
        for script in sorted((SCHEMA / str(version)).glob("*.sql")):
            connection.execute(script.read_text(encoding="utf-8")).fetchall()
    if 0 < found < FORMAT:
        connection.execute("REPLACE INTO meta VALUES (?, 0)", (UPGRADE_STEP,))
    connection.pragma("application_id", APPLICATION_ID)
    connection.pragma("user_version", FORMAT)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into ours."""
    try:
        yield
    except apsw.InterruptError:
        raise TimeoutError from None
    except UnicodeEncodeError:
        raise InputError(
            "an argument holds bytes that are not valid Unicode. Give it as UTF-8 text."
        ) from None
    except (apsw.CorruptError, UnicodeDecodeError) as error:
        raise damaged(path) from error
    except apsw.Error as error:
        advice = _ADVICE.get(type(error), f"failed: {error}. Run `memora status --check`")
        raise StoreError(f"{path} {advice}.") from error


def damaged(path: Path, detail: str = "") -> StoreDamaged:
    """Return the error for a damaged store, with the ways out."""
    return StoreDamaged(
        f"{path} is damaged{f': {detail}' if detail else ''}. `memora export FILE` saves what can still be "
        "read, and `memora restore PATH` brings back a backup."
    )


def _is_cut(path: Path, page_size: int) -> bool:
    """Tell whether the file ends inside a page, which SQLite misses. That is normal while someone writes."""
    size = path.stat().st_size
    if size % page_size == 0:
        return False
    for log in (beside(path, "wal"), beside(path, "journal")):
        with suppress(FileNotFoundError):
            if log.stat().st_size:
                return False
    return path.stat().st_size == size


@cache
def _sqlite_vec() -> str:
    """Locate the extension without importing its package, which imports NumPy."""
    spec = PathFinder.find_spec("sqlite_vec")
    if spec is None or spec.origin is None:
        raise StoreError("the sqlite-vec package is missing. Install memora again.")
    return str(Path(spec.origin).with_name("vec0"))
