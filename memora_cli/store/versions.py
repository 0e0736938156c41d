"""The states that a memory has had."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import CUE_FIELDS, Memory, iso, utc_now
from memora_cli.store.database import Database
from memora_cli.text.digests import digest

BOOKKEEPING = ("id", "created_at", "updated_at")
"""The fields in which two stores may differ about one state of a memory."""

_KEY = "(SELECT key FROM memories WHERE id = ?1)"


class Version(NamedTuple):
    """One state of a memory, with when and how it came about."""

    number: int
    at: datetime
    channel: str
    action: str
    memory: Memory


def revision(memory: Memory) -> str:
    """Return a short name for a state, the same in every store and release."""
    left_out = {*BOOKKEEPING, *(name for name in CUE_FIELDS if not getattr(memory, name))}
    said = {name: value for name, value in memory.to_json().items() if name not in left_out}
    return digest(json.dumps(said, sort_keys=True), 5).hex()


def append(db: Database, memory: Memory, *, channel: str, action: str) -> int:
    """Record a state as the memory's next version, and return its number."""
    learn(db, memory.id, [revision(memory)])
    number: int = db.value(
        f"""INSERT INTO versions SELECT {_KEY}, ifnull(max(number), 0) + 1, ?2, ?3, ?4, ?5
        FROM versions WHERE memory = {_KEY} RETURNING number""",
        (memory.id, iso(utc_now()), channel, action, json.dumps(memory.to_json(), ensure_ascii=False)),
    )
    return number


def history(db: Database, memory_id: str) -> list[Version]:
    """Return the versions, oldest first. The last is the present state."""
    sql = f"SELECT number, at, channel, action, record FROM versions WHERE memory = {_KEY} ORDER BY number"
    return [
        Version(number, datetime.fromisoformat(at), channel, action, Memory.from_json(json.loads(record)))
        for number, at, channel, action, record in db.rows(sql, (memory_id,))
    ]


def last_action(db: Database, memory_id: str) -> str | None:
    sql = f"SELECT action FROM versions WHERE memory = {_KEY} ORDER BY number DESC LIMIT 1"
    action: str | None = db.value(sql, (memory_id,))
    return action


def revisions(db: Database, memory_id: str) -> list[str]:
    """Return every state that the memory is known to have had, here or elsewhere, sorted."""
    sql = f"SELECT revision FROM revisions WHERE memory = {_KEY} ORDER BY revision"
    return [name for (name,) in db.rows(sql, (memory_id,))]


def learn(db: Database, memory_id: str, names: Iterable[str]) -> None:
    db.run_many(
        "INSERT OR IGNORE INTO revisions SELECT key, ?2 FROM memories WHERE id = ?1",
        [(memory_id, name) for name in names],
    )
