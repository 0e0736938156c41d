"""Keeping conversations in step with their transcripts, and noting how far their history has got."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import apsw

from memora_cli.memory import iso
from memora_cli.store.conversations import KEY, Conversation, Message
from memora_cli.store.database import Database, Row
from memora_cli.text.digests import digest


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


def bookmarks(db: Database, path: str) -> dict[str, Bookmark]:
    """Return a file's bookmark in each conversation that it was imported into."""
    columns = ", ".join(f"b.{name}" for name in Bookmark._fields)
    sql = f"SELECT id, {columns} FROM bookmarks AS b JOIN conversations ON key = conversation WHERE path = ?"
    return {name: Bookmark(*row) for name, *row in db.rows(sql, (path,))}


def put_bookmark(db: Database, path: str, conversation_id: str, bookmark: Bookmark) -> None:
    """Store a bookmark, unless the conversation has had no message yet."""
    sql = "REPLACE INTO bookmarks SELECT ?, key, ?, ?, ?, ?, ?, ? FROM conversations WHERE id = ?"
    with db.write(durable=False):
        db.run(sql, (path, *bookmark, conversation_id))


def take_back(db: Database, conversation_id: str, rewound: Iterable[Message]) -> list[int]:
    """Delete the stored messages that equal these, with what refers to them, and return their numbers."""
    numbers = []
    for message in rewound:
        number = db.value(
            f"""DELETE FROM messages WHERE key = (SELECT max(key) FROM messages WHERE conversation = {KEY}
            AND role = ? AND at = ? AND content = ?) RETURNING number""",
            (conversation_id, *_sameness(message)),
        )
        if number:
            numbers.append(number)
            for table in ("incidents", "evidence"):
                db.run(
                    f"DELETE FROM {table} WHERE conversation = {KEY} AND number = ?",
                    (conversation_id, number),
                )
            db.run(
                f"DELETE FROM bookmarks WHERE conversation = {KEY} AND number >= ?", (conversation_id, number)
            )
    return numbers


def is_duplicate(db: Database, conversation: Conversation, message: Message) -> bool:
    """Tell whether another conversation of the same scope has this message, with the same time."""
    sql = """SELECT 1 FROM messages AS m JOIN conversations AS c ON c.key = m.conversation
        WHERE m.role = ? AND m.at = ? AND m.content = ?
        AND c.id != ? AND c.agent IS ? AND c.user IS ? AND c.project IS ? LIMIT 1"""
    return bool(db.value(sql, (*_sameness(message), conversation.id, *conversation.scope)))


def is_followed(db: Database, project: str | None) -> bool:
    return bool(db.value("SELECT 1 FROM followed_projects WHERE project = ?", (project,)))


def set_followed(db: Database, project: str, *, is_followed: bool) -> None:
    with db.write():
        db.run("DELETE FROM followed_projects WHERE project = ?", (project,))
        if is_followed:
            db.run("INSERT INTO followed_projects VALUES (?)", (project,))


def was_read(db: Database, name: str, state: str) -> bool:
    """Tell whether a transcript, or a repository's log, was last read in this state."""
    return bool(db.value("SELECT state = ? FROM read_transcripts WHERE name = ?", (state, digest(name))))


def mark_read(db: Database, name: str, state: str) -> None:
    with db.write(durable=False):
        db.run("REPLACE INTO read_transcripts VALUES (?, ?)", (digest(name), state))


def mark_copy(db: Database, conversation_id: str, *, is_copy: bool) -> None:
    """Record whether a conversation is stored only for its episodes."""
    with db.write(durable=False):
        db.run("UPDATE conversations SET is_copy = ? WHERE id = ?", (is_copy, conversation_id))


def copies(db: Database, project: str | None) -> list[str]:
    """Return the ids of the conversations that are stored only for their episodes."""
    return [
        name for (name,) in db.rows("SELECT id FROM conversations WHERE is_copy AND project = ?", (project,))
    ]


def unused_copies(db: Database, project: str, before: datetime) -> list[str]:
    """Return the ids of the copies that ended before a time, and on which no memory or find rests."""
    sql = """SELECT id FROM conversations AS c WHERE is_copy AND project = ?
        AND (SELECT at FROM messages WHERE conversation = c.key ORDER BY number DESC LIMIT 1) < ?
        AND NOT EXISTS (SELECT 1 FROM evidence WHERE conversation = c.key)"""
    return [name for (name,) in db.rows(sql, (project, iso(before)))]


def unindexed(db: Database, project: str, since: datetime) -> list[tuple[str, int]]:
    """Return the conversations that are ahead of their episodes, latest first, with their last message."""
    sql = """SELECT c.id, m.key FROM conversations AS c JOIN messages AS m
        ON m.key = (SELECT key FROM messages WHERE conversation = c.key ORDER BY number DESC LIMIT 1)
        WHERE c.project = ? AND m.at >= ? AND m.key IS NOT c.indexed_message ORDER BY m.at DESC"""
    return [(name, key) for name, key in db.rows(sql, (project, iso(since)))]


def mark_indexed(db: Database, last_messages: Mapping[str, int]) -> None:
    with db.write(durable=False):
        db.run_many("UPDATE conversations SET indexed_message = ?2 WHERE id = ?1", last_messages.items())


def mark_unindexed(db: Database, project: str) -> None:
    with db.write():
        db.run("UPDATE conversations SET indexed_message = NULL WHERE project = ?", (project,))


def forget_readings(db: Database) -> None:
    """Have the next update look at every transcript again."""
    db.run("DELETE FROM read_transcripts")


def opencode_sessions(database: Path) -> Iterator[Row]:
    """Yield the id, folder, time in milliseconds and number of messages of each session but subagents'."""
    sql = """SELECT id, directory, time_updated, (SELECT count(*) FROM message WHERE session_id = session.id)
        FROM session WHERE parent_id IS NULL"""
    return _foreign_rows(database, sql)


def opencode_parts(database: Path, session_id: str) -> Iterator[Row]:
    """Yield each part of a session in order, after its message. Both are JSON."""
    sql = """SELECT message.data, part.data FROM message JOIN part ON part.message_id = message.id
        WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id"""
    return _foreign_rows(database, sql, session_id)


def _foreign_rows(database: Path, sql: str, *parameters: str) -> Iterator[Row]:
    """Yield the rows of a query of an agent's database, or none if it is missing or has other tables."""
    with suppress(apsw.Error), closing(apsw.Connection(str(database), apsw.SQLITE_OPEN_READONLY)) as db:
        db.set_busy_timeout(2000)
        yield from db.execute(sql, parameters)


def _sameness(message: Message) -> Row:
    return (message.role.value, message.at and iso(message.at), message.content)
