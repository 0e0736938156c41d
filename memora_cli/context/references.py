"""Text that is too large for a request, and is read from the store in pages instead."""

import re
from typing import NamedTuple

from memora_cli.context.regions import material
from memora_cli.errors import InputError, NotFound
from memora_cli.store import conversations
from memora_cli.store.conversations import Message, Role
from memora_cli.store.database import Database
from memora_cli.text.estimate import estimate_tokens

PAGE_CHARS = 16_000
HISTORY = "history"
"""The reference to all of a conversation."""

_EXCERPT_CHARS = 2000


class Page(NamedTuple):
    reference: str
    text: str
    offset: int
    total_chars: int

    @property
    def next_offset(self) -> int | None:
        end = self.offset + len(self.text)
        return end if end < self.total_chars else None

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"next_offset": self.next_offset}

    def for_model(self) -> str:
        place = f"Characters {self.offset} to {self.offset + len(self.text)} of {self.total_chars}."
        onward = f' For more, read the reference "{self.reference}" from offset {self.next_offset}.'
        return (
            f"{material('reference', self.text, self.reference)}\n{place}{onward if self.next_offset else ''}"
        )

    def within(self, tokens: int) -> "Page":
        """The page, cut short until it has at most that many tokens."""
        text = self.text
        while len(text) > 1 and (needed := estimate_tokens(text)) > tokens:
            text = text[: max(1, len(text) * tokens // needed - 1)]
        return self._replace(text=text)


def excerpt(result: Message, tokens: int) -> str:
    """What stands in a request for a very large tool result."""
    page = Page(f"tool-result:{result.number}", result.content[:_EXCERPT_CHARS], 0, len(result.content))
    return page.within(tokens).for_model()


def read(
    db: Database, conversation_id: str, reference: str, offset: int = 0, limit: int = PAGE_CHARS
) -> Page:
    """A reference means something only within its own conversation."""
    text = _text(db, conversation_id, reference.strip())
    if not 0 <= offset <= len(text) or limit < 1:
        raise InputError(f"the offset must be from 0 to {len(text)}, and the limit at least 1.")
    return Page(reference.strip(), text[offset : offset + limit], offset, len(text))


def line(message: Message) -> str:
    """A message as a transcript shows it."""
    calls = [
        f"[calls {call['function']['name']} {call['function']['arguments']}]" for call in message.tool_calls
    ]
    return f"{message.speaker or message.role}: {' '.join(filter(None, [message.content, *calls]))}"


def _text(db: Database, conversation_id: str, reference: str) -> str:
    if reference == HISTORY:
        return "\n".join(map(line, conversations.messages(db, conversation_id)))
    number = re.fullmatch(r"tool-result:([0-9]{1,15})", reference)
    message = conversations.message(db, conversation_id, int(number[1])) if number else None
    if not message or message.role is not Role.TOOL:
        raise NotFound(
            f"conversation {conversation_id} has no reference {reference!r}. "
            f"A reference is {HISTORY}, or tool-result:N as a request gives it."
        )
    return message.content
