"""What extraction finds: the finds that wait for review, and the messages behind those that were kept."""

import json
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from memora_cli.memory import Memory
from memora_cli.store import memories
from memora_cli.store.database import Database, json_list

EXTRACTED = "extracted"
"""The action, in a memory's history, of a version that no person wrote or approved."""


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


def waiting(db: Database) -> list[Find]:
    """Return the waiting finds, oldest first. One whose target is gone has become a plain addition."""
    rows = db.rows(
        """SELECT f.record, f.messages, iif(m.id IS NULL, 'add', f.action), m.id, f.doubt
        FROM finds AS f LEFT JOIN memories AS m ON m.key = f.target ORDER BY f.key"""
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
    """End a find's wait, and say whether it was still waiting."""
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
