"""The connection to one store: opening it, transactions, and errors in plain words."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import apsw

from memora_cli.errors import StoreError
from memora_cli.store.migrations import APPLICATION_ID, MIGRATIONS, migrate

Parameters = Sequence[Any] | Mapping[str, Any]
Row = tuple[Any, ...]

BUSY_TIMEOUT_MS = 30_000

_ADVICE: dict[type[apsw.Error], str] = {
    apsw.BusyError: "is busy: another process holds its write lock. Try again when that one is done",
    apsw.CantOpenError: "cannot be opened. Check the path and its permissions",
    apsw.CorruptError: "is damaged. `memora restore PATH` brings back a backup",
    apsw.FullError: "cannot grow: the disk is full. Free some space and try again",
    apsw.IOError: "cannot be read or written. Check the disk and its free space",
    apsw.NotADBError: "is not a memora store. Name another file with --db, or `memora restore PATH`",
    apsw.ReadOnlyError: "is read-only. Check its permissions",
}


class Database:
    """An open store, created or migrated as needed. Use it from one thread at a time."""

    def __init__(self, path: Path, *, busy_timeout_ms: int = BUSY_TIMEOUT_MS) -> None:
        self.path = path
        self._busy_timeout_ms = busy_timeout_ms
        _create_private(path)
        with self.explained():
            self.connection = apsw.Connection(str(path))
            try:
                self._prepare()
            except BaseException:
                self.connection.close()
                raise

    def close(self) -> None:
        self.connection.close()

    def rows(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        with self.explained():
            return self.connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[Row]:
        with self.explained():
            yield from self.connection.execute(sql, parameters)

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Execute a change and return how many rows it touched."""
        self.rows(sql, parameters)
        return self.connection.changes()

    def run_many(self, sql: str, rows: Iterable[Parameters]) -> None:
        with self.explained():
            self.connection.executemany(sql, rows)

    @contextmanager
    def write(self, *, wait_ms: int | None = None) -> Iterator[None]:
        """One transaction, or a part of the one that is open. Keep it short: no model calls inside."""
        if self.connection.in_transaction:
            yield
            return
        self.connection.set_busy_timeout(self._busy_timeout_ms if wait_ms is None else wait_ms)
        try:
            self.run("BEGIN IMMEDIATE")
            yield
            self.run("COMMIT")
        finally:
            self.connection.set_busy_timeout(self._busy_timeout_ms)
            if self.connection.in_transaction:
                self.run("ROLLBACK")

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Raise TimeoutError from any query that runs past a `time.monotonic` deadline."""
        self.connection.set_progress_handler(lambda: time.monotonic() > deadline, 20_000)
        try:
            yield
        finally:
            self.connection.set_progress_handler(None)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn SQLite's errors into ours."""
        try:
            yield
        except apsw.InterruptError:
            raise TimeoutError from None
        except apsw.Error as error:
            advice = _ADVICE.get(type(error), f"failed: {error}. Run `memora status --check`")
            raise StoreError(f"{self.path} {advice}.") from error

    def _prepare(self) -> None:
        self.connection.set_busy_timeout(self._busy_timeout_ms)
        version = self._version()
        self.connection.enable_load_extension(True)
        self.connection.load_extension(_sqlite_vec())
        self.connection.enable_load_extension(False)
        self.rows("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        if version < len(MIGRATIONS):
            self._use_wal()
            with self.write():
                migrate(self.connection)

    def _version(self) -> int:
        """Read before anything is written, so that a file we must refuse stays untouched."""
        [(application, version, tables)] = self.rows(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or version or tables):
            raise apsw.NotADBError
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer memora (format {version}; this one reads up to "
                f"{len(MIGRATIONS)}). It is untouched. Upgrade memora to open it."
            )
        return int(version)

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
    """A list as one parameter, for `IN (SELECT value FROM json_each(?))`."""
    return json.dumps(list(values), ensure_ascii=False)


def _create_private(path: Path) -> None:
    """SQLite would make the file readable by all. Its WAL takes the same permissions."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}. Check MEMORA_HOME and --db.") from None


def _sqlite_vec() -> str:
    """Locate the extension without importing its package, which imports NumPy."""
    spec = PathFinder.find_spec("sqlite_vec")
    if spec is None or spec.origin is None:
        raise StoreError("the sqlite-vec package is missing. Install memora again.")
    return str(Path(spec.origin).with_name("vec0"))
