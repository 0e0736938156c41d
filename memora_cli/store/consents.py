"""Whether a model may go on learning in each project, and the sessions that are ready for it."""

from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import Scope, iso
from memora_cli.store.database import Database
from memora_cli.store.sessions import WAIT_MS

ENDED = "ended"
"""The handover by which a hook says that its session is over."""


class Consent(NamedTuple):
    provider: str | None
    """The value of `llm.provider` that the user agreed to, or None where they said no."""
    since: datetime
    """Only sessions and memories that began from then on may be sent."""


def get(db: Database, project: str | None) -> Consent | None:
    """Return a project's answer, or None where none was given."""
    rows = db.rows("SELECT provider, since FROM learning_consents WHERE project = ?", (project,))
    return Consent(rows[0][0], datetime.fromisoformat(rows[0][1])) if rows else None


def put(db: Database, project: str, consent: Consent) -> None:
    with db.write():
        sql = "REPLACE INTO learning_consents (project, provider, since) VALUES (?, ?, ?)"
        db.run(sql, (project, consent.provider, iso(consent.since)))


def remove(db: Database, project: str) -> None:
    with db.write():
        db.run("DELETE FROM learning_consents WHERE project = ?", (project,))


def finished_sessions(db: Database, asker: Scope, since: datetime, idle_since: datetime) -> list[str]:
    """Return the project's unread conversations that began `since`, and have ended or gone idle."""
    sql = """SELECT c.id FROM conversations AS c JOIN messages AS m ON m.conversation = c.key
        WHERE ifnull(c.agent = ?, c.agent IS NULL) AND ifnull(c.user = ?, c.user IS NULL) AND c.project = ?
        GROUP BY c.key HAVING max(m.pending AND m.role = 'user') AND min(m.at) >= ?
            AND (max(m.at) < ? OR c.id IN (SELECT session FROM handovers WHERE kind = ?))"""
    return [name for (name,) in db.rows(sql, (*asker, iso(since), iso(idle_since), ENDED))]


def add_untold(db: Database, project: str | None, lessons: int) -> None:
    with db.write():
        db.run("UPDATE learning_consents SET untold = untold + ? WHERE project = ?", (lessons, project))


def take_untold(db: Database, project: str | None) -> int:
    """Return the number of lessons that the user has not heard of. Only one caller gets it."""
    sql = "SELECT untold FROM learning_consents WHERE project = ?"
    if not db.value(sql, (project,)):
        return 0
    with db.write(wait_ms=WAIT_MS, durable=False):
        lessons = int(db.value(sql, (project,)) or 0)
        db.run("UPDATE learning_consents SET untold = 0 WHERE project = ?", (project,))
    return lessons
