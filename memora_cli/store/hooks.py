"""What the hooks of an agent's session keep between events: handovers, and the guards that it has met."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from memora_cli.memory import Memory, iso, utc_now
from memora_cli.store import memories
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.store.sessions import WAIT_MS

_HANDOVER_LIFE = timedelta(days=1)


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


def unmet_guards(db: Database, session: str, filter: Filter) -> list[Memory]:
    """Return the guards that have not turned back an action of this session yet."""
    condition, parameters = filter.sql()
    unmet = "m.key NOT IN (SELECT memory FROM guards_met WHERE session = :session)"
    guards = "m.key IN (SELECT key FROM memories WHERE guard = 1)"
    return memories.where(db, f"{guards} AND {unmet} AND {condition}", parameters | {"session": session})


def meet_guards(db: Database, session: str, guards: Sequence[Memory]) -> list[Memory]:
    """Record that a session has met these guards, and return those that a parallel call had not."""
    sql = "INSERT OR IGNORE INTO guards_met SELECT ?, key, ? FROM memories WHERE id = ?"
    with db.write(wait_ms=WAIT_MS, durable=False):
        return [guard for guard in guards if db.run(sql, (session, iso(utc_now()), guard.id))]


def forget(db: Database, session: str, keep_since: datetime) -> None:
    """Start a session afresh, and drop what has outlived the retention."""
    with db.write(wait_ms=WAIT_MS, durable=False):
        for table in ("handovers", "guards_met"):
            db.run(f"DELETE FROM {table} WHERE session = ? OR at < ?", (session, iso(keep_since)))
