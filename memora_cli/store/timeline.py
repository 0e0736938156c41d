"""Events in the order that they happened. An event is a memory with `event_at`."""

from datetime import datetime

from memora_cli.memory import Memory, iso
from memora_cli.store import memories
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter

_NEWEST = "ORDER BY m.event_at DESC, m.key DESC LIMIT 1"


def last(db: Database, only: Filter, now: datetime) -> Memory | None:
    """The latest event that has happened by now."""
    return _newest(db, only, "m.event_at <= :now", now=iso(now))


def before(db: Database, only: Filter, event: Memory) -> Memory | None:
    """Of events at the same time, the one stored first happened first."""
    earlier = "(m.event_at, m.key) < (SELECT event_at, key FROM memories WHERE id = :id)"
    return _newest(db, only, earlier, id=event.id)


def _newest(db: Database, only: Filter, bound: str, **values: str) -> Memory | None:
    condition, parameters = only.sql()
    found = memories.where(
        db, f"m.event_at IS NOT NULL AND {bound} AND {condition} {_NEWEST}", parameters | values
    )
    return found[0] if found else None
