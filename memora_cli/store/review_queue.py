"""What extraction finds: the finds that wait for review, and the messages behind those that were kept."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from memora_cli.memory import Memory
from memora_cli.store import memories
from memora_cli.store.database import Database, json_list

EXTRACTED = "extracted"
"""The action, in a memory's history, of a version that no person wrote or approved."""


_EVIDENCE = """SELECT f.id, c.id, e.number, e.fix FROM finds AS f
    JOIN evidence AS e ON e.find = f.key JOIN conversations AS c ON c.key = e.conversation"""


class FindAction(StrEnum):
    """What storing a find does to the memories."""

    ADD = "add"
    UPDATE = "update"
    SUPERSEDE = "supersede"
    NOTHING = "nothing"


class Find(NamedTuple):
    """Something worth remembering, and how it stands to what is already known."""

    memory: Memory
    messages: tuple[int, ...]
    """The numbers of the messages that it rests on."""
    action: FindAction = FindAction.ADD
    target: Memory | None = None
    """The memory that it updates, supersedes or repeats."""
    doubt: str | None = None
    """Why a person should judge it first."""

    def to_json(self) -> dict[str, Any]:
        verdict = {"action": self.action, "target": self.target, "doubt": self.doubt}
        return self.memory.to_json() | {"uri": self.memory.uri or None, "messages": self.messages} | verdict


class Place(NamedTuple):
    """A message or, where `fix` is set, the fixed command that followed it."""

    conversation: str
    number: int
    fix: str = ""


def hold(db: Database, find: Find) -> None:
    """Keep a find for review, under the id that its memory would have."""
    memory = find.memory
    db.run(
        """INSERT INTO finds VALUES (NULL, ?, (SELECT key FROM conversations WHERE id = ?),
        (SELECT key FROM memories WHERE id = ?), ?, ?, ?, ?)""",
        (
            memory.id,
            memory.conversation,
            find.target and find.target.id,
            find.action.value,
            find.doubt,
            json_list(find.messages),
            json.dumps(memory.to_json(), ensure_ascii=False),
        ),
    )
    add_evidence(db, memory.id, [Place(memory.conversation or "", number) for number in find.messages])


def rewrite(db: Database, memory: Memory) -> bool:
    """Change the memory that a find would become, and return whether the find still waits."""
    record = json.dumps(memory.to_json(), ensure_ascii=False)
    return db.run("UPDATE finds SET record = ? WHERE id = ?", (record, memory.id)) > 0


def replace(db: Database, find_id: str, successor_id: str) -> None:
    """Drop a find, and give its evidence to another."""
    add_evidence(db, successor_id, evidence(db, find_id))
    db.run("DELETE FROM finds WHERE id = ?", (find_id,))


def add_evidence(db: Database, find_id: str, places: Iterable[Place]) -> bool:
    """Add to what a find rests on. Return False if no find of this id waits."""
    if (key := db.value("SELECT key FROM finds WHERE id = ?", (find_id,))) is None:
        return False
    sql = "INSERT OR IGNORE INTO evidence SELECT ?1, key, ?3, ?4 FROM conversations WHERE id = ?2"
    db.run_many(sql, [(key, *place) for place in places])
    return True


def evidence(db: Database, find_id: str) -> list[Place]:
    """Return what a waiting find rests on, in its own conversation first."""
    sql = f"{_EVIDENCE} WHERE f.id = ? ORDER BY c.key != f.conversation, c.key, e.number"
    return [Place(*place) for _, *place in db.rows(sql, (find_id,))]


def finds_by_place(db: Database) -> dict[Place, str]:
    """Return the id of a waiting find for each place that one rests on."""
    return {Place(*place): find_id for find_id, *place in db.rows(f"{_EVIDENCE} ORDER BY f.key")}


def studied(db: Database) -> set[Place]:
    """Return the places that learning has sent to an LLM, or whose find a person has judged."""
    sql = "SELECT id, number, fix FROM studied JOIN conversations ON key = conversation"
    return {Place(*row) for row in db.rows(sql)}


def mark_studied(db: Database, places: Iterable[Place]) -> int:
    """Record that these places have been seen, and return how many of them had not."""
    sql = "INSERT OR IGNORE INTO studied SELECT key, ?2, ?3 FROM conversations WHERE id = ?1"
    return sum(db.run(sql, place) for place in places)


def waiting(db: Database) -> list[Find]:
    """Return the waiting finds: those from the most conversations first, and else the oldest.

    One whose target is gone has become a plain addition.
    """
    rows = db.rows(
        """SELECT f.record, f.messages, iif(m.id IS NULL, 'add', f.action), m.id, f.doubt
        FROM finds AS f LEFT JOIN memories AS m ON m.key = f.target
        ORDER BY (SELECT max(1, count(DISTINCT conversation)) FROM evidence WHERE find = f.key) DESC, f.key"""
    )
    targets = memories.by_ids(db, [row[3] for row in rows])
    return [
        Find(
            Memory.from_json(json.loads(record)),
            tuple(json.loads(numbers)),
            FindAction(action),
            targets.get(target),
            doubt,
        )
        for record, numbers, action, target, doubt in rows
    ]


def release(db: Database, find_id: str) -> bool:
    """End the wait of a find that a person has judged, and return whether it was still waiting."""
    mark_studied(db, evidence(db, find_id))
    return db.run("DELETE FROM finds WHERE id = ?", (find_id,)) > 0


def ground(db: Database, memory_id: str, conversation_id: str | None, numbers: Sequence[int]) -> None:
    db.run(
        """INSERT OR IGNORE INTO grounds SELECT memories.key, messages.key
        FROM memories, conversations JOIN messages ON messages.conversation = conversations.key
        WHERE memories.id = ? AND conversations.id = ? AND number IN (SELECT value FROM json_each(?))""",
        (memory_id, conversation_id, json_list(numbers)),
    )


def resting_on(db: Database, conversation_id: str) -> dict[int, list[str]]:
    """Return, by message number, the URIs of the memories that rest on it."""
    found: dict[int, list[str]] = {}
    for number, uri in db.rows(
        """SELECT number, uri FROM conversations JOIN messages ON messages.conversation = conversations.key
        JOIN grounds ON grounds.message = messages.key JOIN memories ON memories.key = grounds.memory
        WHERE conversations.id = ? ORDER BY memories.key""",
        (conversation_id,),
    ):
        found.setdefault(number, []).append(uri)
    return found


def only_extracted(db: Database, memory_id: str) -> bool:
    """Tell whether nobody but extraction has written this memory."""
    return not db.value(
        "SELECT 1 FROM versions JOIN memories ON memories.key = versions.memory WHERE id = ? AND action != ?",
        (memory_id, EXTRACTED),
    )


def last_said(db: Database, memory_id: str) -> datetime | None:
    """Return when the latest message behind a memory was sent."""
    at = db.value(
        """SELECT max(at) FROM memories JOIN grounds ON grounds.memory = memories.key
        JOIN messages ON messages.key = grounds.message WHERE memories.id = ?""",
        (memory_id,),
    )
    return datetime.fromisoformat(at) if at else None
