"""Single values that describe the store."""

from typing import Any

from memora_cli.store.database import Database


def get(db: Database, name: str) -> Any:
    """Return a value, or None if it is not set."""
    return db.value("SELECT value FROM meta WHERE name = ?", (name,))


def put(db: Database, name: str, value: str | int | bytes | None) -> None:
    """Set a value. None removes it."""
    if value is None:
        db.run("DELETE FROM meta WHERE name = ?", (name,))
    else:
        db.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", (name, value))
