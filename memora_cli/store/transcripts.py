"""Keeping conversations in step with the transcripts that they were read from."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.memory import iso
from memora_cli.store.conversations import KEY, Conversation, Message
from memora_cli.store.database import Database, Row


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
    db.run(
        "REPLACE INTO bookmarks SELECT ?, key, ?, ?, ?, ?, ?, ? FROM conversations WHERE id = ?",
        (path, *bookmark, conversation_id),
    )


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


def is_copy(db: Database, conversation: Conversation, message: Message) -> bool:
    """Tell whether another conversation of the same scope has this message, with the same time."""
    sql = """SELECT 1 FROM messages AS m JOIN conversations AS c ON c.key = m.conversation
        WHERE m.role = ? AND m.at = ? AND m.content = ?
        AND c.id != ? AND c.agent IS ? AND c.user IS ? AND c.project IS ? LIMIT 1"""
    return bool(db.value(sql, (*_sameness(message), conversation.id, *conversation.scope)))


def _sameness(message: Message) -> Row:
    return (message.role.value, message.at and iso(message.at), message.content)
