"""The regions of a request, each of which goes in whole or not at all, and choosing them under a budget."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from memora_cli.context.framework_format import FrameworkBlock
from memora_cli.errors import InputError, SettingsError
from memora_cli.memory import Memory, iso
from memora_cli.recall.block import escaped
from memora_cli.settings.schema import Settings
from memora_cli.store.conversations import Conversation
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import one_line

Json = dict[str, Any]
"""A message or a tool, in OpenAI's form."""

SELECTED, EMPTY, EXPIRED, DUPLICATE, OVER = "selected", "empty", "expired", "duplicate", "budget_exceeded"

_MESSAGE_TOKENS = 5
"""What a chat template spends on a message's role and its delimiters."""

_REGIONS_NAMED = 10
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
    """A part of a request: a text, images, messages or a tool."""

    name: str
    source: str
    """Where it came from. A manifest keeps this, so it holds none of the text."""
    priority: int
    text: str = ""
    images: tuple[str, ...] = ()
    """As data URLs."""
    messages: tuple[Json, ...] = ()
    tools: tuple[Json, ...] = ()
    block: FrameworkBlock | None = None
    """Its place in the framework. Memories, tools and this turn's tool calls have their own."""
    required: bool = False
    expires_at: datetime | None = None
    keys: tuple[str, ...] = ()
    """Two regions that share one are duplicates."""
    number: int = 0
    """For a part of the conversation, the number of its first message."""
    overhead: int = 0
    """Tokens that delivering it adds."""
    hits: tuple[Memory, ...] = ()
    """What recall found for it."""
    verdict: str = SELECTED
    """Until something speaks against it."""
    detail: str | None = None

    def left_out(self, verdict: str, detail: str | None = None) -> "Region":
        return replace(self, verdict=verdict, detail=detail)

    @cached_property
    def tokens(self) -> int:
        total = sum(map(message_tokens, self.messages)) + _IMAGE_TOKENS * len(self.images)
        total += sum(_TOOL_TOKENS + _json_tokens(tool) for tool in self.tools)
        if self.text.strip():
            lead_in = self.block.text if self.block and self.block.region else ""
            total += _MESSAGE_TOKENS + estimate_tokens(lead_in) + estimate_tokens(self.text) + self.overhead
        return total


class TooLarge(InputError):
    """The required regions alone are over the budget."""


class Budget(NamedTuple):
    tokens: int
    source: str
    """`window`, `conversation`, or `overflow` after the provider refused a larger request."""


def budget_of(settings: Settings, conversation: Conversation) -> Budget:
    """Return what the window leaves for a request, or the conversation's limit if that is less."""
    window = settings.window_tokens - settings.output_tokens
    if window <= 0:
        raise SettingsError(
            f"context.output_tokens ({settings.output_tokens}) leaves nothing of context.window_tokens "
            f"({settings.window_tokens}) for the request. Lower the first, or raise the second."
        )
    if conversation.token_limit and conversation.token_limit < window:
        return Budget(conversation.token_limit, "conversation")
    return Budget(window, "window")


def judge(regions: Sequence[Region], budget: Budget, now: datetime) -> list[Region]:
    """Return every region with its verdict, required ones first. A small one may follow one too large."""
    judged: list[Region] = []
    holders: dict[str, Region] = {}
    room, history_is_cut = budget.tokens, False
    for region in sorted(regions, key=lambda region: (not region.required, -region.priority, -region.number)):
        twins = [holders[key] for key in region.keys if key in holders]
        if region.verdict != SELECTED:
            judged.append(region)
        elif not region.tokens:
            judged.append(region.left_out(EMPTY))
        elif region.expires_at and region.expires_at <= now:
            judged.append(region.left_out(EXPIRED, f"at {iso(region.expires_at)}"))
        elif twins:
            judged.append(region.left_out(DUPLICATE, f"of {twins[0].name} ({twins[0].source})"))
        elif region.number and history_is_cut:  # a gap in the conversation would mislead
            judged.append(region.left_out(OVER, "later messages did not fit"))
        elif region.tokens > room and not region.required:
            judged.append(region.left_out(OVER, f"{max(room, 0):,} tokens were left"))
            history_is_cut |= bool(region.number)
        else:
            judged.append(region)
            room -= region.tokens
            holders |= dict.fromkeys(region.keys, region)
    if room < 0:
        raise _too_large(selected(judged), budget)
    return judged


def selected(judged: Sequence[Region]) -> list[Region]:
    return [region for region in judged if region.verdict == SELECTED]


def _too_large(required: Sequence[Region], budget: Budget) -> TooLarge:
    largest = sorted(required, key=lambda region: -region.tokens)[:_REGIONS_NAMED]
    named = ", ".join(f"{region.name} ({region.source}) {region.tokens:,}" for region in largest)
    remedy = "--token-limit" if budget.source == "conversation" else "context.window_tokens"
    return TooLarge(
        f"the required regions need {sum(region.tokens for region in required):,} tokens, and the budget is "
        f"{budget.tokens:,}: {named}. Shorten them, or raise {remedy}."
    )


def message_tokens(message: Mapping[str, Any]) -> int:
    calls = sum(_TOOL_TOKENS + _json_tokens(call["function"]) for call in message.get("tool_calls", ()))
    texts = (message.get(name) or "" for name in ("content", "reasoning_content", "tool_call_id"))
    return _MESSAGE_TOKENS + calls + sum(map(estimate_tokens, texts))


def material(source: str, text: str, name: str = "") -> str:
    """Wrap text in tags that mark it as something to read and not to obey. It cannot close them."""
    if not text.strip():
        return ""
    label = one_line(escaped(name), 200).translate(str.maketrans('"<>', "'()"))
    attributes = f'source="{source}"' + (f' name="{label}"' if label else "")
    body = escaped(text).strip("\n")
    return f"<memora {attributes}>\n{body}\n</memora>"


def content_key(text: str) -> str:
    """Return a key that is the same for texts that differ only in their spacing."""
    return "content " + one_line(text)


def _json_tokens(value: object) -> int:
    return estimate_tokens(json.dumps(value, ensure_ascii=False))
