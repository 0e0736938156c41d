"""The tools that memora offers a model, and the pages that it reads of text too large for a request."""

import re
from typing import NamedTuple

from memora_cli.context.regions import Json, material
from memora_cli.errors import InputError, NotFound
from memora_cli.store import conversations
from memora_cli.store.conversations import Message, Role
from memora_cli.store.database import Database
from memora_cli.text.estimate import estimate_tokens

RECALL = "recall_long_term_memory"
READ = "read_reference"
PAGE_CHARS = 16_000
HISTORY = "history"
"""The reference to all of a conversation."""

_EXCERPT_CHARS = 2000


def _tool(name: str, description: str, properties: Json) -> Json:
    """Define a tool whose first property is required."""
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


RECALL_TOOL = _tool(
    RECALL,
    "Search long-term memory for earlier decisions, facts, preferences and events. "
    "Use it when the answer may depend on something from before this conversation.",
    {"query": {"type": "string", "description": "What to look for, in words that stand alone."}},
)
READ_TOOL = _tool(
    READ,
    "Read a page of text that this conversation gives only as a reference.",
    {
        "reference": {"type": "string"},
        "offset": {"type": "integer", "description": "The character to start at."},
        "limit": {"type": "integer", "description": "At most this many characters."},
    },
)


def name_of(tool: Json) -> str:
    return str(tool["function"]["name"])


class ReferencePage(NamedTuple):
    """A part of a text that a request gave only as a reference."""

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

    def within(self, tokens: int) -> "ReferencePage":
        """Return the page, cut short until it has at most that many tokens."""
        text = self.text
        while len(text) > 1 and (needed := estimate_tokens(text)) > tokens:
            text = text[: max(1, len(text) * tokens // needed - 1)]
        return self._replace(text=text)


def excerpt(result: Message, tokens: int) -> str:
    """Return what stands in a request for a very large tool result."""
    page = ReferencePage(
        f"tool-result:{result.number}", result.content[:_EXCERPT_CHARS], 0, len(result.content)
    )
    return page.within(tokens).for_model()


def read(
    db: Database, conversation_id: str, reference: str, offset: int = 0, limit: int = PAGE_CHARS
) -> ReferencePage:
    """Return a page of what a reference names within one conversation."""
    text = _text(db, conversation_id, reference.strip())
    if not 0 <= offset <= len(text) or limit < 1:
        raise InputError(f"the offset must be from 0 to {len(text)}, and the limit at least 1.")
    return ReferencePage(reference.strip(), text[offset : offset + limit], offset, len(text))


def line(message: Message) -> str:
    """Return a message as a line of a transcript."""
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
