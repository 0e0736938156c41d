"""Where an import keeps its checked records: on disk, so that memory use doesn't grow with the file."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import apsw

from memora_cli.errors import StoreError
from memora_cli.store.database import Row


class Staged(NamedTuple):
    identity: str
    """Equal for records that mean the same memory."""
    file: int
    """Its index among the files that were read."""
    line: int
    fields: dict[str, Any]
    revisions: list[str]
    moves: bool
    """Whether it gives a stored memory another URI or scope."""


class Staging:
    def __init__(self) -> None:
        self._connection = apsw.Connection("")  # private, and removed even if the process is killed
        self._rows(
            """PRAGMA journal_mode = OFF; BEGIN;
            CREATE TABLE records (identity UNIQUE, id UNIQUE, moves, staged);
            CREATE TABLE met (id TEXT PRIMARY KEY) WITHOUT ROWID;
            CREATE TABLE links (identity, kind, uri)"""
        )

    def close(self) -> None:
        self._connection.close()

    def __len__(self) -> int:
        return int(self._rows("SELECT count(*) FROM records")[0][0])

    def __iter__(self) -> Iterator[Staged]:
        """Yield the records in order, but moves first: another may want the URI that a move frees."""
        for moves in (True, False):
            sql = "SELECT staged FROM records WHERE moves = ? ORDER BY rowid"
            yield from (Staged(*json.loads(staged)) for (staged,) in self._connection.execute(sql, (moves,)))

    def get(self, identity: str) -> Staged | None:
        rows = self._rows("SELECT staged FROM records WHERE identity = ?", identity)
        return Staged(*json.loads(rows[0][0])) if rows else None

    def has_id(self, memory_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM records WHERE id = ?", memory_id))

    def put(self, staged: Staged) -> None:
        keys = (staged.identity, staged.fields.get("id"), staged.moves)
        self._rows(
            "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)",
            *keys,
            json.dumps(staged, ensure_ascii=False),
        )

    def link(self, identity: str, kind: str, uri: str) -> None:
        self._rows("INSERT INTO links VALUES (?, ?, ?)", identity, kind, uri)

    def links(self) -> Iterator[tuple[Staged, str, str]]:
        """Yield each link's record, its kind, and the URI that it leads to."""
        sql = "SELECT staged, kind, uri FROM links JOIN records USING (identity)"
        for staged, kind, uri in self._connection.execute(sql):
            yield Staged(*json.loads(staged)), kind, uri

    def meet(self, memory_id: str) -> None:
        """Note a stored memory that a record turned out to mean."""
        self._rows("INSERT OR IGNORE INTO met VALUES (?)", memory_id)

    def has_met(self, memory_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM met WHERE id = ?", memory_id))

    def _rows(self, sql: str, *parameters: Any) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise StoreError(
                f"cannot write to the temporary folder: {error}. Free some space, or set TMPDIR."
            ) from error
