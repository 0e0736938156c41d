"""What a model wrote for each memory, and the memories that wait for one."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from memora_cli.store import meta
from memora_cli.store.database import Database, json_list

LISTS = ("paths", "commands", "terms")

_FAILURE = "enrichment_failure"


@dataclass
class Cues:
    """What a model wrote for one memory."""

    examples: dict[str, list[str]] = field(default_factory=dict)
    """By the key of their part. A part that needs none has an empty list."""
    paths: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    trigger: str | None = None

    def add(self, other: "Cues") -> None:
        """Take in the answer for further parts of the same memory."""
        self.examples |= other.examples
        self.trigger = self.trigger or other.trigger
        for name in LISTS:
            getattr(self, name).extend(getattr(other, name))


class Queued(NamedTuple):
    key: int
    memory_id: str
    folder: str


def written(db: Database, memory_ids: Iterable[str]) -> dict[str, Cues]:
    """Return what a model has written for each of these memories, where it has."""
    sql = """SELECT m.id, e.written FROM enrichments AS e JOIN memories AS m ON m.key = e.memory
        WHERE m.id IN (SELECT value FROM json_each(?))"""
    return {key: Cues(**json.loads(record)) for key, record in db.rows(sql, (json_list(memory_ids),))}


def put(db: Database, memory_id: str, record: Cues) -> None:
    text = json.dumps(asdict(record), ensure_ascii=False)
    db.run("REPLACE INTO enrichments SELECT key, ? FROM memories WHERE id = ?", (text, memory_id))


def enqueue(db: Database, memory_ids: Iterable[str], folder: str) -> None:
    sql = "REPLACE INTO enrichment_queue (memory, folder) SELECT key, ? FROM memories WHERE id = ?"
    db.run_many(sql, [(folder, memory_id) for memory_id in memory_ids])


def queued(db: Database) -> list[Queued]:
    """Return what waits, oldest first."""
    sql = "SELECT q.key, m.id, q.folder FROM enrichment_queue AS q JOIN memories AS m ON m.key = q.memory"
    return [Queued(*row) for row in db.rows(f"{sql} ORDER BY q.key")]


def dequeue(db: Database, done: Iterable[Queued]) -> None:
    """Remove these entries. A memory that was queued again since has another key, and stays."""
    db.run_many("DELETE FROM enrichment_queue WHERE key = ?", [(entry.key,) for entry in done])


def failure(db: Database) -> str | None:
    """Return why the last run in the background failed, unless a run has succeeded since."""
    reason: str | None = meta.get(db, _FAILURE)
    return reason


def set_failure(db: Database, reason: str | None) -> None:
    if reason != failure(db):
        with db.write():
            meta.put(db, _FAILURE, reason)


def latest_prompts(db: Database, project: str | None, limit: int) -> list[str]:
    """Return the starts of a project's latest logged prompts, which tell what languages it is worked in."""
    sql = """SELECT substr(prompt, 1, 200) FROM recalls
        WHERE prompt IS NOT NULL AND action IS NULL AND project IS ? ORDER BY key DESC LIMIT ?"""
    return [prompt for (prompt,) in db.rows(sql, (project, limit))]
