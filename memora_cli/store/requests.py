"""What is kept of requests to a model: their manifests as JSON, and the reasoning that came back."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from memora_cli.errors import Conflict, NotFound
from memora_cli.memory import iso
from memora_cli.store.database import Database, json_list
from memora_cli.store.log import WAIT_MS, prune


def append(db: Database, manifest_id: str, at: datetime, manifest: str, keep_since: datetime) -> None:
    """Store a manifest, and drop a few of those that have outlived the retention."""
    with db.write(wait_ms=WAIT_MS):
        db.run("INSERT INTO manifests VALUES (NULL, ?, ?, ?)", (manifest_id, iso(at), manifest))
        prune(db, "manifests", keep_since)


def latest(db: Database, limit: int) -> list[str]:
    """Return the latest manifests, newest first. A limit of 0 means all."""
    rows = db.rows("SELECT manifest FROM manifests ORDER BY key DESC LIMIT ?", (limit or -1,))
    return [manifest for (manifest,) in rows]


def find(db: Database, name: str) -> str:
    """Return the manifest that an id, the start of one, or `last` means."""
    if name == "last":
        found = latest(db, 1)
    else:
        rows = db.rows("SELECT manifest FROM manifests WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 2", (name,))
        found = [manifest for (manifest,) in rows]
    if not found or not name:
        raise NotFound(f"no manifest has the id {name!r}. `memora context manifest` lists them.")
    if len(found) > 1:
        raise Conflict(f"several manifest ids start with {name}. Give more of it.")
    return found[0]


def put_reasoning(db: Database, conversation_id: str, model: str, texts: Mapping[int, str]) -> None:
    """Store a model's reasoning for messages, given by their numbers."""
    db.run_many(
        """INSERT INTO reasoning SELECT m.key, ?, ? FROM messages AS m
        JOIN conversations AS c ON c.key = m.conversation WHERE c.id = ? AND m.number = ?""",
        [(model, text, conversation_id, number) for number, text in texts.items()],
    )


def reasoning(db: Database, conversation_id: str, model: str, numbers: Iterable[int]) -> dict[int, str]:
    """Return one model's reasoning for the messages with these numbers, by number."""
    sql = """SELECT m.number, r.text FROM reasoning AS r JOIN messages AS m ON m.key = r.message
        JOIN conversations AS c ON c.key = m.conversation WHERE c.id = ? AND r.model = ?
        AND m.number IN (SELECT value FROM json_each(?))"""
    return dict(db.rows(sql, (conversation_id, model, json_list(numbers))))
