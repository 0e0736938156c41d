"""A store's file: opening and migrating it, its queries and transactions, and why it failed."""

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import apsw

from memora_cli.errors import InputError, StoreDamaged, StoreError
from memora_cli.files import create_private

Parameters = Sequence[Any] | Mapping[str, Any]
Row = tuple[Any, ...]

BUSY_TIMEOUT_MS = 30_000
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


class Database:
    """An open store, created or migrated as needed. Use it from one thread at a time.

    With `keep_format` an older store, such as a backup, stays in its format.
    """

    def __init__(
        self, path: Path, *, busy_timeout_ms: int = BUSY_TIMEOUT_MS, keep_format: bool = False
    ) -> None:
        self.path = path
        self._busy_timeout_ms = busy_timeout_ms
        create_private(path)
        self._opened_file = self._file_id()
        with explained(self.path):
            self.connection = connect(path, busy_timeout_ms)
            try:
                self._prepare(keep_format)
            except BaseException:
                self.connection.close()
                raise

    def close(self) -> None:
        self.connection.close()

    def rows(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        with explained(self.path):
            return self.connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[Row]:
        with explained(self.path):
            yield from self.connection.execute(sql, parameters)

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Execute a change and return how many rows it touched."""
        self.rows(sql, parameters)
        return self.connection.changes()

    def run_many(self, sql: str, rows: Iterable[Parameters]) -> None:
        with explained(self.path):
            self.connection.executemany(sql, rows)

    @contextmanager
    def write(self, *, wait_ms: int | None = None, durable: bool = True) -> Iterator[None]:
        """Open a transaction, or join the one that is open. Keep it short: no model calls inside.

        One that is not `durable` doesn't wait for the disk, so a power cut may undo it, though never half.
        """
        if self.connection.in_transaction:
            yield
            return
        self.rows(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        try:
            with self.waiting(self._busy_timeout_ms if wait_ms is None else wait_ms):
                self.run("BEGIN IMMEDIATE")
            if self._file_id() != self._opened_file:  # SQLite would write to the old file, for nobody to read
                raise StoreError(f"{self.path} was replaced or removed while it was open. Start again.")
            yield
            self.run("COMMIT")
        finally:
            if self.connection.in_transaction:
                self.run("ROLLBACK")

    @contextmanager
    def read(self) -> Iterator[None]:
        """Let several queries see the store as it is at one moment. No writer waits for this."""
        if self.connection.in_transaction:
            yield
            return
        self.run("BEGIN")
        try:
            yield
        finally:
            if self.connection.in_transaction:
                self.run("ROLLBACK")

    @contextmanager
    def waiting(self, wait_ms: int) -> Iterator[None]:
        """Wait only so long for other processes' locks."""
        self.connection.set_busy_timeout(wait_ms)
        try:
            yield
        finally:
            self.connection.set_busy_timeout(self._busy_timeout_ms)

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Raise TimeoutError from any query that runs past a `time.monotonic` deadline."""
        self.connection.set_progress_handler(lambda: time.monotonic() > deadline, 20_000)
        try:
            yield
        finally:
            self.connection.set_progress_handler(None)

    def _prepare(self, keep_format: bool) -> None:
        version = version_of(self.connection, self.path)
        self.rows("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        if version < FORMAT and not keep_format:
            self._use_wal()
            with self.write():
                if 0 < version_of(self.connection, self.path) < FORMAT:  # unless another was first
                    self._back_up()
                migrate(self.connection)

    def _back_up(self) -> None:
        from memora_cli.store import snapshots

        snapshots.take(self.path, snapshots.dated(self.path, snapshots.folder_of(self.path), "migration"))

    def _file_id(self) -> int | None:
        return self.path.stat().st_ino if self.path.exists() else None

    def _use_wal(self) -> None:
        # SQLite doesn't wait for the lock that this needs, and others may be creating the store too.
        give_up = time.monotonic() + self._busy_timeout_ms / 1000
        while True:
            try:
                self.connection.pragma("page_size", 16_384)  # ten vectors a page, where 4096 holds two
                self.connection.pragma("journal_mode", "wal")
                return
            except apsw.BusyError:
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.01)


def json_list(values: Iterable[Any]) -> str:
    """Return a list as one parameter, for `IN (SELECT value FROM json_each(?))`."""
    return json.dumps(list(values), ensure_ascii=False)


def connect(path: Path, busy_timeout_ms: int = BUSY_TIMEOUT_MS) -> apsw.Connection:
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
