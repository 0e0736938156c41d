"""Counting memories."""

from typing import Literal

from memora_cli.store.database import Database
from memora_cli.store.filters import Filter


def count_by(db: Database, column: Literal["type", "status"], only: Filter) -> dict[str, int]:
    condition, parameters = only.sql()
    sql = f"SELECT m.{column}, count(*) FROM memories AS m WHERE {condition} GROUP BY 1"
    return dict(db.rows(sql, parameters))


def earliest(db: Database, only: Filter) -> str | None:
    """When the oldest of these memories was created."""
    condition, parameters = only.sql()
    first: str | None = db.value(f"SELECT min(m.created_at) FROM memories AS m WHERE {condition}", parameters)
    return first


def holders(db: Database, uri: str) -> int:
    """How many memories have this URI, each in a scope of its own."""
    return int(db.value("SELECT count(*) FROM memories WHERE uri = ? AND collection = 'memories'", (uri,)))
