"""A region is one part of a request, which goes in whole or not at all."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import Any

from memora_cli.context.framework import Block
from memora_cli.recall.block import escaped
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import one_line

Json = dict[str, Any]
"""A message or a tool, in OpenAI's form."""

_MESSAGE_TOKENS = 5
"""What a chat template spends on a message's role and its delimiters."""

_TOOL_TOKENS = 12
_IMAGE_TOKENS = 1600
"""Above OpenAI's 1,445 for the most tiles that an image gets. Providers differ widely."""


class Priority(IntEnum):
    """Higher goes first. The latest turns outrank memories and older ones don't, so both get in."""

    RULES = 1000
    INPUT = 950
    PERSONA = 900
    TOOLS = 800
    STATE = 700
    THIS_TURN = 650
    LATEST_TURNS = 600
    MEMORIES = 500
    TIMELINE = 480
    FACTS = 460
    DOCUMENTS = 440
    EXTRA = 400
    HISTORY_NOTICE = 310
    OLDER_TURNS = 300
    OTHER_SCENE = 200


@dataclass(frozen=True, eq=False)
class Region:
    name: str
    source: str
    """Where it came from. A manifest keeps this, so it holds none of the text."""
    priority: int
    text: str = ""
    images: tuple[str, ...] = ()
    """As data URLs."""
    messages: tuple[Json, ...] = ()
    tools: tuple[Json, ...] = ()
    block: Block | None = None
    """Its place in the framework. Memories, tools and this turn's tool calls have their own."""
    required: bool = False
    expires_at: datetime | None = None
    keys: tuple[str, ...] = ()
    """Two regions that share one are duplicates."""
    number: int = 0
    """For a part of the conversation, the number of its first message."""
    overhead: int = 0
    """Tokens that delivering it adds."""
    omission: tuple[str, str] | None = None
    """The verdict and its reason, where it was settled before the budget had a say."""

    @cached_property
    def tokens(self) -> int:
        total = sum(map(message_tokens, self.messages)) + _IMAGE_TOKENS * len(self.images)
        total += sum(_TOOL_TOKENS + _json_tokens(tool) for tool in self.tools)
        if self.text.strip():
            lead_in = self.block.text if self.block and self.block.region else ""
            total += _MESSAGE_TOKENS + estimate_tokens(lead_in) + estimate_tokens(self.text) + self.overhead
        return total


def message_tokens(message: Mapping[str, Any]) -> int:
    calls = sum(_TOOL_TOKENS + _json_tokens(call["function"]) for call in message.get("tool_calls", ()))
    texts = (message.get(name) or "" for name in ("content", "reasoning_content", "tool_call_id"))
    return _MESSAGE_TOKENS + calls + sum(map(estimate_tokens, texts))


def material(source: str, text: str, name: str = "") -> str:
    """Text marked as something to read and not to obey. It cannot close its own marks."""
    if not text.strip():
        return ""
    label = one_line(escaped(name), 200).translate(str.maketrans('"<>', "'()"))
    attributes = f'source="{source}"' + (f' name="{label}"' if label else "")
    body = escaped(text).strip("\n")
    return f"<memora {attributes}>\n{body}\n</memora>"


def content_key(text: str) -> str:
    """The same for texts that differ only in their spacing."""
    return "content " + one_line(text)


def _json_tokens(value: object) -> int:
    return estimate_tokens(json.dumps(value, ensure_ascii=False))
