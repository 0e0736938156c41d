"""The recall log: writing it, and reading single recalls back."""

import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from memora_cli.errors import Conflict, NotFound
from memora_cli.memory import iso, utc_now
from memora_cli.store.database import Database, json_list

_PRUNED_AT_ONCE = 200
WAIT_MS = 400
"""A recall would rather go unlogged than wait longer for another writer."""
BRIEFINGS = ("opening", "guard")
"""The actions under which the blocks that need no recall are logged."""


class Logged(NamedTuple):
    """One row of `recalls`."""

    query_id: str
    at: str
    channel: str
    session: str | None
    agent: str | None
    user: str | None
    project: str | None
    preset: str
    outcome: str
    elapsed_ms: float
    llm_calls: int
    merged: int
    shown: int
    prompt: str | None
    tokens: int | None = None


class Shown(NamedTuple):
    """One memory or episode that a recall showed, under the URI that it had then."""

    memory_id: str
    uri: str
    score: float
    used_at: str | None = None
    tokens: int = 0
    is_episode: bool = False


COLUMNS = ", ".join(Logged._fields)
_KEY = "(SELECT key FROM recalls WHERE query_id = ?)"


def append(
    db: Database,
    recall: Logged,
    trace: str,
    shown: Sequence[Shown],
    keep_since: datetime,
    action: str | None = None,
) -> None:
    """Log a recall, and drop a few of those that have outlived the retention."""
    with db.write(wait_ms=WAIT_MS, durable=False):
        key = db.value(
            f"INSERT INTO recalls ({COLUMNS}, action) VALUES ({'?, ' * len(recall)}?) RETURNING key",
            (*recall, action),
        )
        db.run("INSERT INTO traces VALUES (?, ?)", (key, packed(trace)))
        db.run_many("INSERT INTO shown VALUES (?, ?, ?, ?, ?, ?, ?)", [(key, *row) for row in shown])
        for table in ("recalls", "changes", "spared"):
            prune(db, table, keep_since)


def prune(db: Database, table: str, keep_since: datetime) -> None:
    sql = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE at < ? LIMIT ?)"
    db.run(sql, (iso(keep_since), _PRUNED_AT_ONCE))


def note_spared(db: Database, recall: Logged, memory_id: str, digest: bytes, tokens: int) -> None:
    """Count a text that a recall left out because it is loaded, unless its session has counted it."""
    asker = recall.at, recall.channel, recall.agent, recall.project
    with db.write(wait_ms=WAIT_MS, durable=False):
        db.run(
            "INSERT OR IGNORE INTO spared SELECT ?, ?, key, ?, ?, ?, ?, ? FROM memories WHERE id = ?",
            (recall.session or recall.query_id, digest, tokens, *asker, memory_id),
        )


def find(db: Database, name: str) -> Logged:
    """Return the recall that a query id, the start of one, or `last` means."""
    if name == "last":
        is_recall = f"ifnull(action, '') NOT IN {BRIEFINGS}"
        rows = db.rows(f"SELECT {COLUMNS} FROM recalls WHERE {is_recall} ORDER BY key DESC LIMIT 1")
    else:
        rows = db.rows(
            f"SELECT {COLUMNS} FROM recalls WHERE query_id BETWEEN ?1 AND ?1 || '~' LIMIT 5", (name,)
        )
    if not rows or not name:
        raise NotFound(f"no logged recall has the query id {name!r}. `memora analytics queries` lists them.")
    if len(rows) > 1:
        raise Conflict(
            f"several query ids start with {name}: {', '.join(row[0] for row in rows)}. Give more of it."
        )
    return Logged(*rows[0])


def trace(db: Database, query_id: str) -> str:
    return unpacked(db.value(f"SELECT trace FROM traces WHERE recall = {_KEY}", (query_id,)))


def packed(trace: str) -> bytes:
    return zlib.compress(trace.encode())


def unpacked(trace: bytes) -> str:
    return zlib.decompress(trace).decode()


def shown(db: Database, query_id: str) -> list[Shown]:
    sql = f"SELECT {', '.join(Shown._fields)} FROM shown WHERE recall = {_KEY} ORDER BY score DESC"
    return [Shown(*row) for row in db.rows(sql, (query_id,))]


def mark_used(db: Database, query_id: str, memory_ids: Iterable[str]) -> int:
    """Count a use of those memories that the recall showed, once each. Return how many are new."""
    with db.write():
        return db.run(
            f"""UPDATE shown SET used_at = ? WHERE recall = {_KEY} AND used_at IS NULL
            AND memory_id IN (SELECT value FROM json_each(?))""",
            (iso(utc_now()), query_id, json_list(memory_ids)),
        )


def recent_prompts(db: Database, session: str, limit: int) -> list[str]:
    """Return a session's last prompts, oldest first."""
    sql = """SELECT prompt FROM recalls WHERE session = ? AND prompt IS NOT NULL AND action IS NULL
        ORDER BY key DESC LIMIT ?"""
    return [prompt for (prompt,) in reversed(db.rows(sql, (session, limit)))]
