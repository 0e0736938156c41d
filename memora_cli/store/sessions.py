"""The record of agents' sessions: what each has had, and what one of its hooks leaves for a later one."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from memora_cli.memory import Memory, iso, utc_now
from memora_cli.store import memories
from memora_cli.store.database import Database
from memora_cli.store.feedback import QueryKey
from memora_cli.store.filters import Filter

WAIT_MS = 200
"""A hook would rather give a memory twice than wait longer for another writer."""
_HANDOVER_LIFE = timedelta(days=1)

FileKind = Literal["assumed", "reported", "file"]
"""A rule file that the session starts with, by the agent's rules or by its word; or any other file."""


class Showing(NamedTuple):
    query_id: str
    memory_id: str
    uri: str


class LoadedFile(NamedTuple):
    kind: FileKind
    path: str
    lines: bytes


def known(db: Database, session: str) -> list[str]:
    """Return the names of the passages that a session has."""
    sql = "SELECT name FROM session_record WHERE session = ? AND kind = 'passage'"
    return [name for (name,) in db.rows(sql, (session,))]


def give_passages(db: Database, session: str, passages: Sequence[tuple[str, str]]) -> None:
    """Record passages, each as its memory's id and its name. The caller holds a transaction."""
    db.run_many(
        "REPLACE INTO session_record SELECT ?, 'passage', ?, key, ?, NULL FROM memories WHERE id = ?",
        [(session, name, iso(utc_now()), memory_id) for memory_id, name in passages],
    )


def loaded_files(db: Database, session: str) -> list[LoadedFile]:
    """Return the files that a session has loaded. Of two records of one file, the newer comes last."""
    sql = """SELECT kind, name, lines FROM session_record WHERE session = ? AND memory IS NULL
        ORDER BY at, kind = 'file'"""
    return [LoadedFile(*row) for row in db.rows(sql, (session,))]


def load_files(db: Database, session: str, files: Sequence[LoadedFile]) -> None:
    """Record the files that an agent has loaded by itself."""
    with db.write(wait_ms=WAIT_MS, durable=False):
        db.run_many(
            "REPLACE INTO session_record VALUES (?, ?, ?, NULL, ?, ?)",
            [(session, file.kind, file.path, iso(utc_now()), file.lines) for file in files],
        )


def unmet_guards(db: Database, session: str, filter: Filter) -> list[Memory]:
    """Return the guards that have not turned back an action of this session yet."""
    condition, parameters = filter.sql()
    unmet = "m.id NOT IN (SELECT name FROM session_record WHERE session = :session AND kind = 'guard')"
    guards = "m.key IN (SELECT key FROM memories WHERE guard = 1)"
    return memories.where(db, f"{guards} AND {unmet} AND {condition}", parameters | {"session": session})


def meet_guards(db: Database, session: str, guards: Sequence[Memory], wait_ms: int) -> list[Memory]:
    """Record that a session has met these guards, and return those that a parallel call had not."""
    sql = """INSERT OR IGNORE INTO session_record
        SELECT ?, 'guard', id, key, ?, NULL FROM memories WHERE id = ?"""
    with db.write(wait_ms=wait_ms, durable=False):
        return [guard for guard in guards if db.run(sql, (session, iso(utc_now()), guard.id))]


def forget(db: Database, session: str, keep_since: datetime, *, only_passages: bool) -> None:
    """Start a session afresh, and drop what has outlived the retention.

    The files that the agent reported stay. It loads those again, and may have said so a moment earlier.
    """
    with db.write(wait_ms=WAIT_MS):
        sql = """DELETE FROM session_record
            WHERE (session = ? AND kind != 'reported' AND (kind != 'guard' OR NOT ?)) OR at < ?"""
        db.run(sql, (session, only_passages, iso(keep_since)))
        if not only_passages:
            db.run("DELETE FROM handovers WHERE session = ? OR at < ?", (session, iso(keep_since)))


def leave(db: Database, session: str, kind: str, text: str = "") -> None:
    """Keep a text for a later hook of the session."""
    now = utc_now()
    with db.write(wait_ms=WAIT_MS, durable=False):
        db.run("DELETE FROM handovers WHERE at < ?", (iso(now - _HANDOVER_LIFE),))
        db.run("INSERT INTO handovers VALUES (NULL, ?, ?, ?, ?)", (session, kind, text, iso(now)))


def waiting(db: Database, session: str, kind: str) -> str | None:
    """Return the oldest text of a kind that was left for the session, and leave it there."""
    sql = "SELECT text FROM handovers WHERE session = ? AND kind = ? ORDER BY key LIMIT 1"
    text: str | None = db.value(sql, (session, kind))
    return text


def take(db: Database, session: str, kind: str) -> str | None:
    """Remove the oldest text of a kind that was left for the session, and return it."""
    if waiting(db, session, kind) is None:
        return None
    sql = """DELETE FROM handovers WHERE key = (SELECT min(key) FROM handovers WHERE session = ? AND kind = ?)
        RETURNING text"""
    with db.write(wait_ms=WAIT_MS, durable=False):
        return next((str(text) for (text,) in db.rows(sql, (session, kind))), None)


def drop_handovers(db: Database, session: str) -> None:
    """Remove the texts left for a session. Word of a compaction stays."""
    with db.write(wait_ms=WAIT_MS, durable=False):
        db.run("DELETE FROM handovers WHERE session = ? AND text != ''", (session,))


def showings(db: Database, session: str, channel: str) -> list[Showing]:
    """Return each memory that the session was shown, with the last recall that showed it.

    A tool call names no session, so those on the channel since the session's last prompt count as its own.
    """
    sql = """SELECT query_id, memory_id, uri, max(key) FROM (
            SELECT key, query_id FROM recalls WHERE session = ?1
            UNION ALL SELECT key, query_id FROM recalls
            WHERE key > (SELECT max(key) FROM recalls WHERE session = ?1 AND action IS NULL)
            AND session IS NULL AND channel = ?2
        ) JOIN shown ON recall = key GROUP BY memory_id"""
    return [Showing(*row[:3]) for row in db.rows(sql, (session, channel))]


def last_prompt_key(db: Database, session: str) -> QueryKey | None:
    """Return the words and the vector of the last prompt that a session recalled for."""
    sql = """SELECT words, embedder, vector FROM recalls JOIN query_keys ON recall = key
        WHERE session = ? AND action IS NULL ORDER BY key DESC LIMIT 1"""
    for words, embedder, vector in db.rows(sql, (session,)):
        return QueryKey(json.loads(words), embedder, vector)
    return None


def last_recalls(db: Database) -> dict[str, datetime]:
    """Return when each channel last recalled, the latest first."""
    rows = db.rows(
        "SELECT channel, max(at) AS last FROM recalls GROUP BY channel ORDER BY last DESC, channel"
    )
    return {channel: datetime.fromisoformat(at) for channel, at in rows}
