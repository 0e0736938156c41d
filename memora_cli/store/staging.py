"""Where an import keeps its checked entries: on disk, so that memory use doesn't grow with the file."""

import pickle
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import apsw

from memora_cli.errors import StoreError
from memora_cli.store.database import Row

T = TypeVar("T")


class Staging(Generic[T]):
    """Values by their keys, in a private file that goes with this object, even if the process is killed."""

    def __init__(self) -> None:
        self._connection = apsw.Connection("")
        self._rows("PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE staged (key UNIQUE, value)")

    def __len__(self) -> int:
        return int(self._rows("SELECT count(*) FROM staged")[0][0])

    def __iter__(self) -> Iterator[T]:
        """Yield the values in the order in which they were put."""
        for (value,) in self._connection.execute("SELECT value FROM staged ORDER BY rowid"):
            yield pickle.loads(value)

    def get(self, key: str) -> T | None:
        rows = self._rows("SELECT value FROM staged WHERE key = ?", key)
        return pickle.loads(rows[0][0]) if rows else None

    def put(self, key: str, value: T) -> None:
        self._rows("REPLACE INTO staged VALUES (?, ?)", key, pickle.dumps(value))

    def _rows(self, sql: str, *parameters: Any) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise StoreError(
                f"cannot write to the temporary folder: {error}. Free some space, or set TMPDIR."
            ) from error
