"""An open store: its queries and transactions."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import apsw

from memora_cli.errors import StoreError
from memora_cli.files import create_private
from memora_cli.store.connection import FORMAT, connect, explained, migrate, version_of

Parameters = Sequence[Any] | Mapping[str, Any]
Row = tuple[Any, ...]

BUSY_TIMEOUT_MS = 30_000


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
        with self.explained():
            self.connection = connect(path, busy_timeout_ms)
            try:
                self._prepare(keep_format)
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
        """Return the first column of the first row, or None."""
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

    def explained(self) -> AbstractContextManager[None]:
        """Turn SQLite's errors into ours."""
        return explained(self.path)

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
