"""The conversation so far as regions, in a form that every provider accepts."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from memora_cli.context.framework import FrameworkBlock
from memora_cli.context.provider import provider_of
from memora_cli.context.regions import Json, Priority, Region, material
from memora_cli.context.tools import excerpt, line
from memora_cli.errors import InputError
from memora_cli.recall.block import without_blocks
from memora_cli.settings.context import ContextSettings
from memora_cli.settings.schema import Settings
from memora_cli.store import conversations, requests
from memora_cli.store.conversations import Conversation, Message, Role, Scene, storable
from memora_cli.store.database import Database
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import one_line

_LATEST_TURNS = 2
_OTHER_SCENE_CHARS = 500
_NO_RESULT = "No result was recorded."


class HistoryWindow(NamedTuple):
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
    db: Database, conversation: Conversation, asked: Message | None, recent_turns: int
) -> HistoryWindow:
    """Read the recent turns. With no prompt, or one that is stored but unanswered, the last turn goes on."""
    stored = conversations.last_turns(db, conversation.id, recent_turns + 2)
    turns = _grouped(stored, lambda message: message.role is Role.USER)
    last = turns[-1] if turns and turns[-1][0].role is Role.USER else []
    since: list[Message] = []
    if last and (asked is None or _still_asks(last, asked)):
        asked, *since = turns.pop()
    if asked is None:
        raise InputError("there is no prompt, and no stored turn to go on with. Give a prompt.")
    kept = turns[max(0, len(turns) - recent_turns) :]
    return HistoryWindow(kept, asked, since, len(kept) < len(turns))


def with_reasoning(
    db: Database, window: HistoryWindow, conversation: Conversation, settings: Settings
) -> HistoryWindow:
    """Add the reasoning that the configured model gave in turns with a tool call, as it wants that back.

    DeepSeek wants that of every turn, once a request has tools.
    """
    turns = [
        turn
        for turn in (*window.turns, window.since)
        if provider_of(settings) == "deepseek" or any(message.tool_calls for message in turn)
    ]
    numbers = {message.number for turn in turns for message in turn}
    if not (numbers and settings.context.supports_tools):
        return window
    stored = requests.reasoning(db, conversation.id, settings.llm.model, min(numbers))
    return window._replace(reasoning={number: text for number, text in stored.items() if number in numbers})


def with_references(window: HistoryWindow, settings: ContextSettings, budget: int) -> HistoryWindow:
    """Replace large tool results by references. Results of calls made together share their room."""

    def shortened(result: Message, tokens: int) -> Message:
        fits = (
            len(result.content) <= settings.max_tool_result_chars
            and estimate_tokens(result.content) <= tokens
        )
        return result if fits else result._replace(content=excerpt(result, tokens // 2))

    def of(messages: Sequence[Message]) -> list[Message]:
        return [
            shortened(message, budget // max(4, 2 * (len(exchange) - 1)))
            if message.role is Role.TOOL
            else message
            for exchange in _exchanges(messages)
            for message in exchange
        ]

    turns, since = list(map(of, window.turns)), of(window.since)
    referenced = (turns, since) != (window.turns, window.since)
    return window._replace(turns=turns, since=since, referenced=referenced)


def turn_regions(
    window: HistoryWindow, conversation: Conversation, block: FrameworkBlock, *, tools: bool
) -> list[Region]:
    """Return a region for each earlier turn, so that a tool call is left out together with its result."""
    return [
        Region(
            "history",
            _numbers(turn),
            Priority.LATEST_TURNS if at >= len(window.turns) - _LATEST_TURNS else Priority.OLDER_TURNS,
            messages=_sendable(turn, conversation, tools, window.reasoning),
            block=block,
            number=turn[0].number,
        )
        for at, turn in enumerate(window.turns)
    ]


def exchange_regions(window: HistoryWindow, conversation: Conversation, *, tools: bool) -> list[Region]:
    """Return a region for each tool call of this turn with its results. The last one is required."""
    exchanges = _exchanges(window.since)
    return [
        Region(
            "this_turn",
            _numbers(exchange),
            Priority.THIS_TURN,
            messages=_sendable(exchange, conversation, tools, window.reasoning),
            required=exchange is exchanges[-1],
            number=exchange[0].number,
        )
        for exchange in exchanges
    ]


def spoken(message: Message, conversation: Conversation) -> str:
    """Return a message's text, which in a group starts with its speaker's name."""
    named = conversation.scene is Scene.GROUP and message.speaker
    return f"{message.speaker}: {message.content}" if named else message.content


def other_scene(messages: Sequence[Message], scene: Scene) -> str:
    said = (one_line(without_blocks(line(one)), _OTHER_SCENE_CHARS) for one in messages)
    lines = [f"- {one.at:%Y-%m-%d %H:%M} UTC, {text}" for one, text in zip(messages, said, strict=True)]
    other = "a direct conversation" if scene is Scene.GROUP else "a group conversation"
    return material("other_scene", "\n".join(lines), f"what was said lately in {other}")


def _still_asks(turn: Sequence[Message], asked: Message) -> bool:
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


def _numbers(messages: Sequence[Message]) -> str:
    first, last = messages[0].number, messages[-1].number
    return f"message {first}" if first == last else f"messages {first}–{last}"


def _sendable(
    messages: Sequence[Message], conversation: Conversation, tools: bool, reasoning: Mapping[int, str]
) -> tuple[Json, ...]:
    """Convert messages to OpenAI's form, where each call has a result and each result a call."""
    sendable: list[Json] = []
    for exchange in _exchanges(messages):
        head, results = exchange[0], [one for one in exchange if one.role is Role.TOOL]
        thought = {"reasoning_content": reasoning[head.number]} if head.number in reasoning else {}
        if head.tool_calls and tools:
            sendable.append(
                {"role": "assistant", "content": head.content, "tool_calls": list(head.tool_calls)} | thought
            )
            for call in head.tool_calls:
                result = next((one for one in results if one.tool_call_id == call["id"]), None)
                results = [one for one in results if one is not result]
                content = result.content if result else _NO_RESULT
                sendable.append({"role": "tool", "tool_call_id": call["id"], "content": content})
        elif head.role is not Role.TOOL and head.content.strip():
            plain = _plain(head, conversation)
            sendable.append(plain | thought if plain["role"] == "assistant" else plain)
        if text := material("tool_result", "\n\n".join(one.content for one in results)):
            sendable.append({"role": "user", "content": text})
    return tuple(sendable)


def _plain(message: Message, conversation: Conversation) -> Json:
    """Convert a message without tool calls. In a group, another agent's words go as a user's."""
    another = conversation.scene is Scene.GROUP and conversation.agent and message.speaker
    if message.role is Role.ASSISTANT and not (another and message.speaker != conversation.agent):
        return {"role": "assistant", "content": message.content}
    return {"role": "user", "content": spoken(message, conversation)}
