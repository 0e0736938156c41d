"""The conversation so far as regions that every provider accepts, and references to what is too large."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.context.provider import provider_of
from memora_cli.context.regions import Json, Priority, Region, budget_of, material
from memora_cli.errors import InputError, NotFound
from memora_cli.recall.block import without_blocks
from memora_cli.settings.context import ContextSettings
from memora_cli.settings.schema import Settings
from memora_cli.store import conversations, requests
from memora_cli.store.conversations import Conversation, Message, Role, Scene, storable
from memora_cli.store.database import Database
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import one_line

PAGE_CHARS = 16_000
HISTORY = "history"
"""The reference to all of a conversation."""

_EXCERPT_CHARS = 2000
_LATEST_TURNS = 2
_OTHER_SCENE_CHARS = 500
_NO_RESULT = "No result was recorded."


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
        if self.next_offset:
            place += f' For more, read the reference "{self.reference}" from offset {self.next_offset}.'
        return f"{material('reference', self.text, self.reference)}\n{place}"

    def within(self, tokens: int) -> "ReferencePage":
        """Return the page, cut short until it has at most that many tokens."""
        text = self.text
        while len(text) > 1 and (needed := estimate_tokens(text)) > tokens:
            text = text[: max(1, len(text) * tokens // needed - 1)]
        return self._replace(text=text)


class HistoryWindow(NamedTuple):
    """The part of a conversation that a request may hold."""

    turns: list[list[Message]]
    """The turns before this one, oldest first."""
    asked: Message
    """The user's message that this turn answers. It has a number if it is stored already."""
    since: list[Message]
    """What has followed it: tool calls and their results."""
    is_cut: bool
    """Whether the conversation has turns before these."""
    referenced: bool = False
    """Whether a tool result was replaced by a reference."""
    reasoning: Mapping[int, str] = {}
    """What goes back with the assistant's messages, by their numbers."""


def window_of(
    db: Database, conversation: Conversation, asked: Message | None, settings: Settings
) -> HistoryWindow:
    """Read the recent turns. With no prompt, or one that is stored but unanswered, the last turn goes on."""
    recent_turns = settings.context.of_scene(conversation.scene).recent_turns
    stored = conversations.last_turns(db, conversation.id, recent_turns + 2)
    turns = _grouped(stored, lambda message: message.role is Role.USER)
    last = turns[-1] if turns and turns[-1][0].role is Role.USER else []
    since: list[Message] = []
    if last and (asked is None or _is_unanswered(last, asked)):
        asked, *since = turns.pop()
    if asked is None:
        raise InputError("there is no prompt, and no stored turn to go on with. Give a prompt.")
    whole = [*turns[max(0, len(turns) - recent_turns) :], since]
    budget = budget_of(settings, conversation).tokens
    short = [_with_references(turn, settings.context, budget) for turn in whole]
    reasoning = _reasoning(db, conversation.id, whole, settings)
    return HistoryWindow(short[:-1], asked, short[-1], len(turns) > recent_turns, short != whole, reasoning)


def _reasoning(
    db: Database, conversation_id: str, turns: Sequence[Sequence[Message]], settings: Settings
) -> dict[int, str]:
    """Return the reasoning that the configured model gave in turns with a tool call, as it wants that back.

    DeepSeek wants that of every turn, once a request has tools.
    """
    if not settings.context.supports_tools:
        return {}
    if provider_of(settings) != "deepseek":
        turns = [turn for turn in turns if any(message.tool_calls for message in turn)]
    numbers = [message.number for turn in turns for message in turn]
    return requests.reasoning(db, conversation_id, settings.llm.model, numbers)


def _with_references(messages: Sequence[Message], settings: ContextSettings, budget: int) -> list[Message]:
    """Replace large tool results by references. Results of calls made together share their room."""
    shortened = []
    for exchange in _exchanges(messages):
        tokens = budget // max(4, 2 * (len(exchange) - 1))
        for message in exchange:
            text = message.content
            if message.role is Role.TOOL and (
                len(text) > settings.max_tool_result_chars or estimate_tokens(text) > tokens
            ):
                page = ReferencePage(f"tool-result:{message.number}", text[:_EXCERPT_CHARS], 0, len(text))
                text = page.within(tokens // 2).for_model()
            shortened.append(message._replace(content=text))
    return shortened


def regions_of(
    window: HistoryWindow, conversation: Conversation, history: Region, *, tools: bool
) -> list[Region]:
    """Return a region for each earlier turn, and for each tool call since, so that none loses its results.

    `history` is the empty region that the turns take the place of. The last tool call is required.
    """

    def filled(blank: Region, messages: Sequence[Message], **fields: Any) -> Region:
        first, last = messages[0].number, messages[-1].number
        source = f"message {first}" if first == last else f"messages {first}–{last}"
        sendable = _sendable(messages, conversation, window.reasoning, tools=tools)
        return replace(blank, source=source, messages=sendable, number=first, **fields)

    regions = [history]
    if history.block and window.turns:
        older, latest = window.turns[:-_LATEST_TURNS], window.turns[-_LATEST_TURNS:]
        regions = [filled(history, turn, priority=Priority.OLDER_TURNS) for turn in older]
        regions += [filled(history, turn) for turn in latest]
    exchanges, blank = _exchanges(window.since), Region("this_turn", "", Priority.THIS_TURN)
    return regions + [filled(blank, exchange, required=exchange is exchanges[-1]) for exchange in exchanges]


def read_reference(
    db: Database, conversation_id: str, reference: str, offset: int = 0, limit: int = PAGE_CHARS
) -> ReferencePage:
    """Return a page of what a reference names within one conversation."""
    text = _referenced_text(db, conversation_id, reference.strip())
    if not 0 <= offset <= len(text) or limit < 1:
        raise InputError(f"the offset must be from 0 to {len(text)}, and the limit at least 1.")
    return ReferencePage(reference.strip(), text[offset : offset + limit], offset, len(text))


def _transcript_line(message: Message) -> str:
    """Return a message as a line of a transcript."""
    calls = [
        f"[calls {call['function']['name']} {call['function']['arguments']}]" for call in message.tool_calls
    ]
    return f"{message.speaker or message.role}: {' '.join(filter(None, [message.content, *calls]))}"


def _referenced_text(db: Database, conversation_id: str, reference: str) -> str:
    if reference == HISTORY:
        return "\n".join(map(_transcript_line, conversations.messages(db, conversation_id)))
    number = re.fullmatch(r"tool-result:([0-9]{1,15})", reference)
    message = conversations.message(db, conversation_id, int(number[1])) if number else None
    if not message or message.role is not Role.TOOL:
        raise NotFound(
            f"conversation {conversation_id} has no reference {reference!r}. "
            f"A reference is {HISTORY}, or tool-result:N as a request gives it."
        )
    return message.content


def spoken(message: Message, conversation: Conversation) -> str:
    """Return a message's text, which in a group starts with its speaker's name."""
    named = conversation.scene is Scene.GROUP and message.speaker
    return f"{message.speaker}: {message.content}" if named else message.content


def other_scene(messages: Sequence[Message], scene: Scene) -> str:
    """Return the agent's recent messages from the other scene as one text."""
    lines = []
    for message in messages:
        said = one_line(without_blocks(_transcript_line(message)), _OTHER_SCENE_CHARS)
        lines.append(f"- {message.at:%Y-%m-%d %H:%M} UTC, {said}")
    other = "a direct conversation" if scene is Scene.GROUP else "a group conversation"
    return material("other_scene", "\n".join(lines), f"what was said lately in {other}")


def _is_unanswered(turn: Sequence[Message], asked: Message) -> bool:
    """Tell whether a stored turn began with this prompt, and has no answer yet."""
    same = turn[0].content == storable(asked.content) and asked.speaker in (None, turn[0].speaker)
    return same and not (turn[-1].role is Role.ASSISTANT and turn[-1].spoken)


def _grouped(messages: Sequence[Message], begins: Callable[[Message], bool]) -> list[list[Message]]:
    groups: list[list[Message]] = []
    for message in messages:
        if begins(message) or not groups:
            groups.append([])
        groups[-1].append(message)
    return groups


def _exchanges(messages: Sequence[Message]) -> list[list[Message]]:
    return _grouped(messages, lambda message: message.role is not Role.TOOL)


def _sendable(
    messages: Sequence[Message], conversation: Conversation, reasoning: Mapping[int, str], *, tools: bool
) -> tuple[Json, ...]:
    """Convert messages to OpenAI's form, where each call has a result and each result a call."""
    sendable: list[Json] = []
    for exchange in _exchanges(messages):
        head, results = exchange[0], [message for message in exchange if message.role is Role.TOOL]
        thought = {"reasoning_content": reasoning[head.number]} if head.number in reasoning else {}
        if head.tool_calls and tools:
            sendable.append(
                {"role": "assistant", "content": head.content, "tool_calls": list(head.tool_calls)} | thought
            )
            for call in head.tool_calls:
                answer = next((result for result in results if result.tool_call_id == call["id"]), None)
                results = [result for result in results if result is not answer]
                content = answer.content if answer else _NO_RESULT
                sendable.append({"role": "tool", "tool_call_id": call["id"], "content": content})
        elif head.role is not Role.TOOL and head.content.strip():
            plain = _plain(head, conversation)
            sendable.append(plain | thought if plain["role"] == "assistant" else plain)
        if text := material("tool_result", "\n\n".join(result.content for result in results)):
            sendable.append({"role": "user", "content": text})
    return tuple(sendable)


def _plain(message: Message, conversation: Conversation) -> Json:
    """Convert a message without tool calls. In a group, another agent's words go as a user's."""
    is_named = conversation.scene is Scene.GROUP and conversation.agent and message.speaker
    is_another_agent = is_named and message.speaker != conversation.agent
    if message.role is Role.ASSISTANT and not is_another_agent:
        return {"role": "assistant", "content": message.content}
    return {"role": "user", "content": spoken(message, conversation)}
