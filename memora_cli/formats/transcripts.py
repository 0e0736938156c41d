"""Reading what was said from OpenAI-style messages and from Claude Code and Codex transcripts.

The agents' formats are internal and change, so whatever is not recognised is skipped.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.recall.block import without_blocks
from memora_cli.store.conversations import Message, Role
from memora_cli.text.dates import parse_time

_TELLTALES = {"role", "message", "payload", "sessionId"}
_NOT_SAID = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage")
_CODEX_ROLES = {
    "user_message": Role.USER,
    "UserMessage": Role.USER,
    "agent_message": Role.ASSISTANT,
    "AgentMessage": Role.ASSISTANT,
}
"""Codex logs a message as an event of its own, or from version 0.147 on as a completed item."""
_WRAPPER = re.compile(
    r"<(system-reminder|task-notification|user-prompt-submit-hook|environment_context|user_instructions"
    r"|(?:local-)?command-[a-z]+|bash-(?:input|stdout|stderr)|ide_[a-z_]+)>.*?</\1>",
    re.DOTALL,
)
_INTERRUPTION = "[Request interrupted by user"


class Transcript(NamedTuple):
    messages: list[Message]
    skipped: int
    """Entries in which nobody said anything: tools, metadata and unreadable lines."""
    session: str | None = None
    folder: str | None = None
    """Where the agent worked."""


def read(text: str, name: str, *, tools: bool = False) -> Transcript:
    entries = list(_entries(text))
    if entries and not any(isinstance(entry, dict) and _TELLTALES & entry.keys() for entry in entries):
        raise InputError(
            f'{name} holds no conversation. Give JSON messages like {{"role": "user", "content": "…"}}, '
            "or a Claude Code or Codex transcript. `memora import` is for memories."
        )
    messages = [message for entry in entries if (message := (tools and _tool_use(entry)) or _message(entry))]
    session, folder = next(filter(None, map(_origin, entries)), (None, None))
    return Transcript(messages, len(entries) - len(messages), session, folder)


def said(text: str) -> str:
    """A message less what memora and the agent's own machinery put into it."""
    text = _WRAPPER.sub("", without_blocks(text)).strip()
    return "" if text.startswith(_INTERRUPTION) else text


def sent_at(text: str) -> datetime:
    """Programs write the year 1 or 9999 for "no time", and those overflow in other zones."""
    if not 1970 <= (moment := parse_time(text)).year < 9999:
        raise InputError(f"no message was sent in the year {moment.year}. Give its real date.")
    return moment


def _entries(text: str) -> Iterator[Any]:
    whole = _parsed(text)
    # Not splitlines, which also breaks at U+2028 inside a string.
    for value in [_parsed(line) for line in text.split("\n") if line.strip()] if whole is None else [whole]:
        match value:
            case [*entries] | {"messages": [*entries]}:
                yield from entries
            case _:
                yield value


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _message(entry: Any) -> Message | None:
    match entry:
        case {
            "type": "event_msg",
            "payload": {"type": str(kind), "message": content}
            | {"type": "item_completed", "item": {"type": str(kind), "content": content}},
        } if kind in _CODEX_ROLES:
            role = _CODEX_ROLES[kind]
        case {"type": "user" | "assistant" as kind, "message": {"content": content}}:
            role = Role(kind)
        case {"role": "user" | "assistant" as kind, "content": content}:
            role = Role(kind)
        case _:
            return None
    if any(entry.get(flag) for flag in _NOT_SAID) or not (text := said(_text(content))):
        return None
    speaker = entry.get("name") or entry.get("speaker")
    return Message(role, text, speaker if isinstance(speaker, str) else None, _time(entry))


def _tool_use(entry: Any) -> Message | None:
    match entry:
        case {"role": "tool", "tool_call_id": str(call_id), "content": content}:
            return Message(Role.TOOL, _text(content), at=_time(entry), tool_call_id=call_id)
        case {"role": "assistant", "tool_calls": list(given)} if calls := tuple(
            filter(None, map(_call, given))
        ):
            return Message(Role.ASSISTANT, _text(entry.get("content")), at=_time(entry), tool_calls=calls)
    return None


def _call(entry: Any) -> dict[str, Any] | None:
    match entry:
        case {"id": str(call_id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return None


def _text(content: Any) -> str:
    match content:
        case str():
            return content
        case list():
            return "\n".join(filter(None, map(_text, content)))
        case {"type": "text" | "Text" | "input_text" | "output_text", "text": str(text)}:
            return text
    return ""


def _time(entry: dict[str, Any]) -> datetime | None:
    if value := entry.get("timestamp") or entry.get("at") or entry.get("created_at"):
        with suppress(InputError):
            return sent_at(str(value))
    return None


def _origin(entry: Any) -> tuple[str, str] | None:
    match entry:
        case {"sessionId": str(session), "cwd": str(folder)}:
            return session, folder
        case {"type": "session_meta", "payload": {"id": str(session), "cwd": str(folder)}}:
            return session, folder
    return None
