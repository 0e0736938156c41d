"""What agents' sessions have been given, and when each channel last recalled."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import iso, utc_now
from memora_cli.store.database import Database

WAIT_MS = 200
"""A hook would rather give a memory twice than wait longer for another writer."""


class Showing(NamedTuple):
    query_id: str
    memory_id: str
    uri: str


def known(db: Database, session: str) -> list[str]:
    """Return what a session has: the names of passages and, from a store of format 1, ids of memories."""
    sql = """SELECT m.id FROM given JOIN memories AS m ON m.key = given.memory AND m.digest = given.digest
        WHERE session = ?1 UNION ALL SELECT passage FROM given_passages WHERE session = ?1"""
    return [name for (name,) in db.rows(sql, (session,))]


def give_passages(db: Database, session: str, passages: Sequence[tuple[str, str]]) -> None:
    """Inside a transaction: note passages, each as a memory's id and a key."""
    db.run_many(
        "INSERT OR REPLACE INTO given_passages SELECT ?, ?, key, ? FROM memories WHERE id = ?",
        [(session, key, iso(utc_now()), memory_id) for memory_id, key in passages],
    )


def forget(db: Database, session: str, keep_since: datetime) -> None:
    """Start a session afresh, and drop what has outlived the retention."""
    with db.write(wait_ms=WAIT_MS):
        for table in ("given", "given_passages"):
            db.run(f"DELETE FROM {table} WHERE session = ? OR at < ?", (session, iso(keep_since)))


def showings(db: Database, session: str, channel: str) -> list[Showing]:
    """Each memory that the session was shown, with the last recall that showed it.

    A tool call names no session, so those on the channel since the session's last prompt count as its own.
    """
    sql = """SELECT query_id, memory_id, uri, max(key) FROM (
            SELECT key, query_id FROM recalls WHERE session = ?1
            UNION ALL SELECT key, query_id FROM recalls
            WHERE key > (SELECT max(key) FROM recalls WHERE session = ?1 AND action IS NULL)
            AND session IS NULL AND channel = ?2
        ) JOIN shown ON recall = key GROUP BY memory_id"""
    return [Showing(*row[:3]) for row in db.rows(sql, (session, channel))]


def last_recalls(db: Database) -> dict[str, datetime]:
    """By channel, the latest first."""
    rows = db.rows(
        "SELECT channel, max(at) AS last FROM recalls GROUP BY channel ORDER BY last DESC, channel"
    )
    return {channel: datetime.fromisoformat(at) for channel, at in rows}
