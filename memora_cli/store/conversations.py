"""Conversations: their messages, what happened at the agent's tools, and the marks of deleted ones."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from memora_cli.errors import NotFound
from memora_cli.memory import Scope, iso, utc_now
from memora_cli.store.database import Database, Parameters, Row
from memora_cli.text.digests import digest
from memora_cli.text.safe import encodable, one_line
from memora_cli.text.secrets import redact

_NOT_TYPED = re.compile(
    r'\{(?=[^\n]*"task_id")(?=[^\n]*"task_type")[^\n]*\}\Z|<(?:teammate-message|scheduled-task)[ >]'
    r"|Operation stopped by hook|Stop hook feedback:|The user wants to clarify these questions"
    r"|Another Claude session sent|This session is being continued from|Base directory for this skill:"
    r"|Implement the following plan:\n\n#|System: Please continue\."
)
"""What agents write in the user's name. Release 0.2 stored some of it, so it is told by its text."""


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
        """Whether a person said it, or it was said to one. The work of tools and of agents' own is not."""
        if self.role is Role.USER and _NOT_TYPED.match(self.content):
            return False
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


class IncidentKind(StrEnum):
    REFUSAL = "refusal"
    INTERRUPTION = "interruption"
    FIX = "fix"


class Incident(NamedTuple):
    """A refusal, an interruption, or a failed command with its fix."""

    kind: IncidentKind
    command: str = ""
    """The command that was refused, was interrupted or failed."""
    file: str = ""
    """The file of a stopped action or, for a fix, the first one that was edited to make the command work."""
    error: str = ""
    fix: str = ""
    """The command that then worked."""
    at: datetime | None = None
    number: int = 0
    """The user's message that explains it or, for a fix, the message before it."""

    def redacted(self) -> "Incident":
        command, file, error, fix = map(storable, (self.command, self.file, self.error, self.fix))
        return self._replace(command=command, file=file, error=error, fix=fix)

    def __str__(self) -> str:
        if not self.fix:
            return self.command or self.file
        return f"$ {one_line(self.command)}\n{self.error}\n$ {one_line(self.fix)}"


KEY = "(SELECT key FROM conversations WHERE id = ?)"
"""SQL for a conversation's key, given its id."""

_COLUMNS = ", ".join(f"c.{name}" for name in Conversation._fields)
_MESSAGES = f"""SELECT {", ".join(f"m.{name}" for name in Message._fields)}
    FROM messages AS m JOIN conversations AS c ON c.key = m.conversation"""
SPOKEN = "m.role != 'tool' AND m.tool_calls IS NULL AND m.content != ''"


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
        f"""SELECT {_COLUMNS}, count(m.key), ifnull(sum(m.pending = 1), 0), max(m.at)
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
            f"""INSERT INTO conversations ({", ".join(Conversation._fields)})
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id)
            DO UPDATE SET token_limit = ifnull(excluded.token_limit, token_limit) RETURNING key""",
            (conversation.id, *conversation.scope, str(conversation.scene), conversation.token_limit),
        )
        last = last_number(db, conversation.id)
        now = utc_now()
        stored = [
            message._replace(number=number, at=message.at or now)
            for number, message in enumerate(new, last + 1)
        ]
        db.run_many(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(key, *_row(message)) for message in stored],
        )
    return stored


def storable(text: str) -> str:
    """Return a text as the store will hold it: encodable, and without credentials."""
    return redact(encodable(text)).text


def mark_deleted(db: Database, conversation_id: str) -> None:
    """Keep a conversation that is about to be removed from being imported again. The marks are digests."""
    name = digest(conversation_id)
    marks = {name}
    for message in stream(db, conversation_id):
        marks.add(_mark_of(message, dated=True))
        if message.role is Role.ASSISTANT:
            marks.add(_mark_of(message, dated=False))
    db.run_many("INSERT OR IGNORE INTO deleted_conversations VALUES (?, ?)", ((name, mark) for mark in marks))


def remove(db: Database, conversation_id: str) -> int:
    """Delete a conversation, and return how many messages went with it."""
    removed = db.run(f"DELETE FROM messages WHERE conversation = {KEY}", (conversation_id,))
    db.run("DELETE FROM conversations WHERE id = ?", (conversation_id,))
    db.run("INSERT INTO message_words (message_words) VALUES ('optimize')")  # until then its words stay
    return removed


def last_number(db: Database, conversation_id: str) -> int:
    sql = f"SELECT ifnull(max(number), 0) FROM messages WHERE conversation = {KEY}"
    return int(db.value(sql, (conversation_id,)))


def was_deleted(db: Database, conversation_id: str) -> bool:
    return _has_mark(db, digest(conversation_id))


def repeats_deleted(db: Database, message: Message, *, follows_deleted: bool) -> bool:
    """Tell whether a deleted conversation held this message, with the same time.

    A reply that a hook handed over has the hook's time, so after a deleted message its text is enough.
    """
    if follows_deleted and _has_mark(db, _mark_of(message, dated=False)):
        return True
    return message.at is not None and _has_mark(db, _mark_of(message, dated=True))


def forget_deletion(db: Database, conversation_id: str) -> None:
    """Let a deleted conversation be imported again."""
    if was_deleted(db, conversation_id):
        db.run("DELETE FROM deleted_conversations WHERE conversation = ?", (digest(conversation_id),))


def messages(db: Database, conversation_id: str, limit: int = 0) -> list[Message]:
    """Return the latest `limit` messages, or all, oldest first."""
    return _messages(db, "c.id = ? ORDER BY m.number DESC LIMIT ?", (conversation_id, limit or -1))[::-1]


def stream(db: Database, conversation_id: str, after: int = 0) -> Iterator[Message]:
    """Yield the messages after a number one at a time, for a conversation of any length."""
    sql = f"{_MESSAGES} WHERE c.id = ? AND m.number > ? ORDER BY m.number"
    return map(_message, db.stream(sql, (conversation_id, after)))


def last_reply(db: Database, conversation_id: str) -> Message | None:
    condition = f"c.id = ? AND m.role = 'assistant' AND {SPOKEN} ORDER BY m.number DESC LIMIT 1"
    return next(iter(_messages(db, condition, (conversation_id,))), None)


def message(db: Database, conversation_id: str, number: int) -> Message | None:
    return next(iter(_messages(db, "c.id = ? AND m.number = ?", (conversation_id, number))), None)


def last_turns(db: Database, conversation_id: str, turns: int, *, tools: bool = True) -> list[Message]:
    """Return the latest turns, oldest first. A turn is a user's message and all until their next."""
    if turns <= 0:
        return []
    return _messages(
        db,
        f"""c.id = ?1 AND {"TRUE" if tools else SPOKEN} AND m.number >= ifnull((
            SELECT number FROM messages WHERE conversation = c.key AND role = 'user'
            ORDER BY number DESC LIMIT 1 OFFSET ?2
        ), 0) ORDER BY m.number""",
        (conversation_id, turns - 1),
    )


def before(db: Database, conversation_id: str, number: int, limit: int) -> list[Message]:
    """Return what was said just before a message, oldest first."""
    condition = f"c.id = ? AND m.number < ? AND {SPOKEN} ORDER BY m.number DESC LIMIT ?"
    return _messages(db, condition, (conversation_id, number, limit))[::-1]


def elsewhere(db: Database, here: Conversation, limit: int, since: datetime | None = None) -> list[Message]:
    """Return what was last said with the same agent in the other scene, oldest first.

    Only conversations within this one's scope count, so one user's never reach another's.
    """
    found = _messages(
        db,
        f"""c.scene != ? AND c.agent IS ? AND (c.user IS NULL OR c.user = ?)
        AND (c.project IS NULL OR c.project = ?) AND m.at >= ? AND {SPOKEN}
        ORDER BY m.at DESC, m.key DESC LIMIT ?""",
        (str(here.scene), *here.scope, iso(since) if since else "", limit),
    )
    return found[::-1]


def add_incidents(db: Database, conversation_id: str, found: Iterable[Incident]) -> None:
    """Store the incidents that the conversation lacks, without their secrets. A fix is unread at first."""
    rows = []
    for incident in map(Incident.redacted, found):
        kind, *texts, at, number = incident
        rows.append((conversation_id, kind.value, *texts, at and iso(at), number, bool(incident.fix)))
    db.run_many(f"INSERT OR IGNORE INTO incidents VALUES ({KEY}, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def incidents(db: Database, conversation_id: str) -> list[Incident]:
    """Return a conversation's incidents in their order."""
    columns = ", ".join(Incident._fields)
    rows = db.rows(
        f"SELECT {columns} FROM incidents WHERE conversation = {KEY} ORDER BY number, rowid",
        (conversation_id,),
    )
    return [
        Incident(IncidentKind(kind), command, file, error, fix, at and datetime.fromisoformat(at), number)
        for kind, command, file, error, fix, at, number in rows
    ]


def cleaned(message: Message) -> Message:
    """Return a message as the store will hold it."""
    return message._replace(
        role=Role(message.role),
        content=storable(message.content),
        speaker=message.speaker and storable(message.speaker),
        tool_call_id=message.tool_call_id and encodable(message.tool_call_id),
        tool_calls=tuple(_storable_call(call) for call in message.tool_calls),
    )


def _mark_of(message: Message, *, dated: bool) -> bytes:
    time = iso(message.at) if dated and message.at else ""
    return digest(f"{message.role}\n{time}\n{message.content}")


def _has_mark(db: Database, mark: bytes) -> bool:
    return bool(db.value("SELECT 1 FROM deleted_conversations WHERE digest = ? LIMIT 1", (mark,)))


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
