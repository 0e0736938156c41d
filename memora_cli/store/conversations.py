"""Conversations and their messages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from memora_cli.errors import NotFound
from memora_cli.memory import Scope, iso, utc_now
from memora_cli.store.database import Database, Parameters, Row, json_list
from memora_cli.text.safe import encodable
from memora_cli.text.secrets import redact


class Scene(StrEnum):
    """Whether a conversation is with one person or in a group."""

    DIRECT = "direct"
    GROUP = "group"


class Role(StrEnum):
    """Who sent a message."""

    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class Conversation(NamedTuple):
    """A conversation's id, scope and scene."""

    id: str
    agent: str | None = None
    user: str | None = None
    project: str | None = None
    scene: Scene = Scene.DIRECT
    token_limit: int | None = None
    """A budget for its compiled context, where that is less than the model's window."""

    @property
    def scope(self) -> Scope:
        return Scope(self.agent, self.user, self.project)


class Message(NamedTuple):
    """One message of a conversation. Its number and a missing time are filled in when it is stored."""

    role: Role
    content: str
    speaker: str | None = None
    at: datetime | None = None
    tool_calls: tuple[Mapping[str, Any], ...] = ()
    """An assistant's calls, in OpenAI's form."""
    tool_call_id: str | None = None
    """The call that a tool's result answers."""
    number: int = 0

    @property
    def spoken(self) -> bool:
        """Whether it says something to a person, as opposed to working a tool."""
        return self.role is not Role.TOOL and not self.tool_calls and bool(self.content)


class ConversationSummary(NamedTuple):
    """A conversation with the number of its messages, and of those that extraction has yet to read."""

    conversation: Conversation
    messages: int
    pending: int
    updated_at: datetime | None

    def to_json(self) -> dict[str, Any]:
        counts = {"messages": self.messages, "pending": self.pending, "updated_at": self.updated_at}
        return self.conversation._asdict() | counts


class Bookmark(NamedTuple):
    """Where the last import of a transcript stopped."""

    position: int
    """The bytes that have been read."""
    number: int
    """The conversation's last message that comes from those bytes."""
    messages: int
    skipped: int
    session: str | None
    digest: bytes = b""
    """Of the first and last of those bytes."""


KEY = "(SELECT key FROM conversations WHERE id = ?)"
"""SQL for a conversation's key, given its id."""

_COLUMNS = ", ".join(f"c.{name}" for name in Conversation._fields)
_MESSAGES = f"""SELECT {", ".join(f"m.{name}" for name in Message._fields)}
    FROM messages AS m JOIN conversations AS c ON c.key = m.conversation"""
_SPOKEN = "m.role != 'tool' AND m.tool_calls IS NULL AND m.content != ''"


def find(db: Database, conversation_id: str) -> Conversation | None:
    rows = db.rows(f"SELECT {_COLUMNS} FROM conversations AS c WHERE id = ?", (conversation_id,))
    return _conversation(rows[0]) if rows else None


def get(db: Database, conversation_id: str) -> Conversation:
    if found := find(db, conversation_id):
        return found
    raise NotFound(f"there is no conversation {conversation_id}. `memora conversation list` shows them.")


def overviews(
    db: Database, owner: Scope, scene: Scene | None = None, limit: int = 0
) -> list[ConversationSummary]:
    """Return the conversations that have each part set in `owner`, the latest first. 0 is no limit."""
    rows = db.rows(
        f"""SELECT {_COLUMNS}, count(m.key), ifnull(sum(m.pending), 0), max(m.at)
        FROM conversations AS c LEFT JOIN messages AS m ON m.conversation = c.key
        WHERE (?1 IS NULL OR c.agent = ?1) AND (?2 IS NULL OR c.user = ?2)
            AND (?3 IS NULL OR c.project = ?3) AND (?4 IS NULL OR c.scene = ?4)
        GROUP BY c.key ORDER BY max(m.at) DESC, max(m.key) DESC LIMIT ?5""",
        (*owner, scene and scene.value, limit or -1),
    )
    return [
        ConversationSummary(_conversation(tuple(row)), messages, pending, at and datetime.fromisoformat(at))
        for *row, messages, pending, at in rows
    ]


def append(db: Database, conversation: Conversation, new: Sequence[Message]) -> list[Message]:
    """Store messages without their secrets, and return them as stored.

    A conversation is created as given. One that exists keeps its owner and scene, and takes a new limit.
    """
    return insert(db, conversation, [cleaned(message) for message in new])


def insert(db: Database, conversation: Conversation, new: Sequence[Message]) -> list[Message]:
    """Do what `append` does, for messages that are `cleaned` already."""
    with db.write():
        key = db.value(
            """INSERT INTO conversations VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT (id)
            DO UPDATE SET token_limit = ifnull(excluded.token_limit, token_limit) RETURNING key""",
            (conversation.id, *conversation.scope, str(conversation.scene), conversation.token_limit),
        )
        last = db.value("SELECT ifnull(max(number), 0) FROM messages WHERE conversation = ?", (key,))
        now = utc_now()
        stored = [one._replace(number=number, at=one.at or now) for number, one in enumerate(new, last + 1)]
        db.run_many(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(key, *_row(message)) for message in stored],
        )
    return stored


def storable(text: str) -> str:
    """Return a text as the store will hold it: encodable, and without credentials."""
    return redact(encodable(text)).text


def remove(db: Database, conversation_id: str) -> int:
    """Delete a conversation, and return how many messages went with it."""
    key = db.value("SELECT key FROM conversations WHERE id = ?", (conversation_id,))
    removed = db.run("DELETE FROM messages WHERE conversation = ?", (key,))
    db.run("DELETE FROM conversations WHERE key = ?", (key,))
    db.run("INSERT INTO message_words (message_words) VALUES ('optimize')")  # until then its words stay
    return removed


def messages(db: Database, conversation_id: str, limit: int = 0) -> list[Message]:
    """Return the latest `limit` messages, or all, oldest first."""
    return _messages(db, "c.id = ? ORDER BY m.number DESC LIMIT ?", (conversation_id, limit or -1))[::-1]


def stream(db: Database, conversation_id: str, after: int = 0) -> Iterator[Message]:
    """Yield the messages after a number one at a time, for a conversation of any length."""
    sql = f"{_MESSAGES} WHERE c.id = ? AND m.number > ? ORDER BY m.number"
    return map(_message, db.stream(sql, (conversation_id, after)))


def last_reply(db: Database, conversation_id: str) -> Message | None:
    condition = f"c.id = ? AND m.role = 'assistant' AND {_SPOKEN} ORDER BY m.number DESC LIMIT 1"
    return next(iter(_messages(db, condition, (conversation_id,))), None)


def message(db: Database, conversation_id: str, number: int) -> Message | None:
    return next(iter(_messages(db, "c.id = ? AND m.number = ?", (conversation_id, number))), None)


def last_turns(db: Database, conversation_id: str, turns: int, *, tools: bool = True) -> list[Message]:
    """Return the latest turns, oldest first. A turn is a user's message and all until their next."""
    if turns <= 0:
        return []
    return _messages(
        db,
        f"""c.id = ?1 AND {"TRUE" if tools else _SPOKEN} AND m.number >= ifnull((
            SELECT number FROM messages WHERE conversation = c.key AND role = 'user'
            ORDER BY number DESC LIMIT 1 OFFSET ?2
        ), 0) ORDER BY m.number""",
        (conversation_id, turns - 1),
    )


def before(db: Database, conversation_id: str, number: int, limit: int) -> list[Message]:
    """Return what was said just before a message, oldest first."""
    condition = f"c.id = ? AND m.number < ? AND {_SPOKEN} ORDER BY m.number DESC LIMIT ?"
    return _messages(db, condition, (conversation_id, number, limit))[::-1]


def elsewhere(db: Database, here: Conversation, limit: int, since: datetime | None = None) -> list[Message]:
    """Return what was last said with the same agent in the other scene, oldest first.

    Only conversations within this one's scope count, so one user's never reach another's.
    """
    found = _messages(
        db,
        f"""c.scene != ? AND c.agent IS ? AND (c.user IS NULL OR c.user = ?)
        AND (c.project IS NULL OR c.project = ?) AND m.at >= ? AND {_SPOKEN}
        ORDER BY m.at DESC, m.key DESC LIMIT ?""",
        (str(here.scene), *here.scope, iso(since) if since else "", limit),
    )
    return found[::-1]


def pending(db: Database, conversation_id: str) -> list[Message]:
    """Return what was said and extraction has not read yet."""
    return _messages(db, "c.id = ? AND m.pending ORDER BY m.number", (conversation_id,))


def mark_read(db: Database, conversation_id: str, numbers: Sequence[int]) -> int:
    """Mark messages as read by extraction, and return how many of them were still pending."""
    return db.run(
        """UPDATE messages SET pending = FALSE WHERE pending AND number IN (SELECT value FROM json_each(?))
        AND conversation = (SELECT key FROM conversations WHERE id = ?)""",
        (json_list(numbers), conversation_id),
    )


def mark_unread(db: Database, conversation_id: str) -> None:
    db.run(
        f"""UPDATE messages AS m SET pending = TRUE
        WHERE conversation = (SELECT key FROM conversations WHERE id = ?) AND {_SPOKEN}""",
        (conversation_id,),
    )


def bookmarks(db: Database, path: str) -> dict[str, Bookmark]:
    """Return a file's bookmark in each conversation that it was imported into."""
    columns = ", ".join(f"b.{name}" for name in Bookmark._fields)
    sql = f"SELECT id, {columns} FROM bookmarks AS b JOIN conversations ON key = conversation WHERE path = ?"
    return {name: Bookmark(*row) for name, *row in db.rows(sql, (path,))}


def put_bookmark(db: Database, path: str, conversation_id: str, bookmark: Bookmark) -> None:
    """Store a bookmark, unless the conversation has had no message yet."""
    db.run(
        "REPLACE INTO bookmarks SELECT ?, key, ?, ?, ?, ?, ?, ? FROM conversations WHERE id = ?",
        (path, *bookmark, conversation_id),
    )


def cleaned(message: Message) -> Message:
    """Return a message as the store will hold it."""
    return message._replace(
        role=Role(message.role),
        content=storable(message.content),
        speaker=message.speaker and storable(message.speaker),
        tool_call_id=message.tool_call_id and encodable(message.tool_call_id),
        tool_calls=tuple(_storable_call(call) for call in message.tool_calls),
    )


def _storable_call(part: Any) -> Any:
    if isinstance(part, Mapping):
        return {name: value if name == "id" else _storable_call(value) for name, value in part.items()}
    return storable(part) if isinstance(part, str) else part


def _row(message: Message) -> Row:
    role, content, speaker, at, calls, call_id, number = message
    calls_json = json.dumps(calls) if calls else None
    return (number, message.spoken, role.value, at and iso(at), speaker, call_id, calls_json, content)


def _messages(db: Database, condition: str, parameters: Parameters) -> list[Message]:
    return list(map(_message, db.rows(f"{_MESSAGES} WHERE {condition}", parameters)))


def _message(row: Row) -> Message:
    role, content, speaker, at, calls, *rest = row
    calls = tuple(json.loads(calls)) if calls else ()
    return Message(Role(role), content, speaker, datetime.fromisoformat(at), calls, *rest)


def _conversation(row: Row) -> Conversation:
    conversation = Conversation(*row)
    return conversation._replace(scene=Scene(conversation.scene))
