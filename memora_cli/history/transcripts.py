"""Reading the entries of a transcript: what was said, and what happened at the agent's tools.

The formats of Claude Code, Codex and Gemini CLI are internal and change, so what is unknown is skipped.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.history import chats
from memora_cli.history.chats import said, text_of, time_of
from memora_cli.history.tool_use import ToolTracker, ToolUse
from memora_cli.store.conversations import Incident, IncidentKind, Message, Role
from memora_cli.text.safe import encodable

AGENT_MARK = re.compile(rb'"(?:sessionId|leafUuid|messageId|payload)" ?:')
"""Near the start of a file, this shows that an agent wrote it, and so that it is UTF-8."""

_NOT_SAID = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage")
_CODEX_ROLES = {
    "user_message": Role.USER,
    "UserMessage": Role.USER,
    "agent_message": Role.ASSISTANT,
    "AgentMessage": Role.ASSISTANT,
}
"""Codex logs a message as an event of its own, or from version 0.147 on as a completed item."""
_INTERRUPTION = "[Request interrupted by user"
_NOT_TYPED = ("Operation stopped by hook", "Stop hook feedback:", "The user wants to clarify these questions")
"""Claude Code writes these as if the user had."""
_REFUSAL = re.compile(
    r"The user doesn't want to|(?:The tool use was|Permission for this tool use was) (?:rejected|denied)"
    r"|.{0,30}(?:rejected by user|User denied|User did not allow)"
)
_REASON = re.compile(r"(?:the user said|reason for the rejection):\s*", re.IGNORECASE)
_EXIT_CODE = re.compile(r'(?im)(?:^exit code:?|^process exited with code|"exit_code":) ?(-?\d{1,9})')
_SLASH_COMMAND = re.compile(r"/[\w:-]+(?:\s|$)")
_GEMINI_FILES = "--- Content from referenced files ---"
_IDE_REQUEST = "## My request for Codex:"
_MOST_QUEUED = 100


class Origin(NamedTuple):
    """Which session the messages that follow belong to."""

    session: str
    folder: str | None = None
    """Where the agent worked."""


Event = Origin | Message | Incident | ToolUse
"""An incident follows the message that it belongs to."""


class TranscriptReader:
    """Turns entries into events. It is given a file's entries in order, from a point that was `settled`."""

    def __init__(self, *, keep_tools: bool = False) -> None:
        self.origin: Origin | None = None
        self.skipped = 0
        """Entries in which nobody said anything: tools, metadata and unreadable lines."""
        self.recognised = False
        """Whether any entry looked like a part of a conversation."""
        self.unknown_roles: set[str] = set()
        self._keep_tools = keep_tools
        self._tools = ToolTracker()
        self._stopped: Incident | None = None
        """The refusal or interruption that the user's next message explains."""
        self._queue: deque[tuple[str, datetime | None]] = deque(maxlen=_MOST_QUEUED)
        """What the user typed while Claude Code worked, and it has yet to take."""
        self._taken: deque[str] = deque(maxlen=_MOST_QUEUED)
        """What it took from the queue, and may log once more as an attachment."""
        self._seen: set[str] = set()
        """The ids of Gemini CLI's messages and calls. It writes one again each time that it changes."""
        self._may_repeat = self._goes_on = False

    @property
    def settled(self) -> bool:
        """Whether a new reader that went on from here would give the same events."""
        return not (self._stopped or self._queue or self._taken or self._may_repeat or self._tools.busy)

    def go_on(self, origin: Origin | None, skipped: int) -> None:
        """Take over from a reader that stopped at a settled point."""
        self.origin, self.skipped = origin, skipped
        self._goes_on = True

    def read(self, entry: Any) -> list[Event]:
        events = list(self._events(entry)) if isinstance(entry, dict) else []
        self.skipped += not any(isinstance(event, Message) for event in events)
        return events

    def left_in_queue(self) -> Iterator[Event]:
        """Yield what the user typed and the transcript never showed again."""
        while self._queue:
            yield from self._typed_mid_turn(*self._queue.popleft())

    def _events(self, entry: dict[str, Any]) -> Iterator[Event]:
        if not self.origin and (origin := origin_of(entry)):
            self.origin = origin
            yield origin
        self.recognised |= "sessionId" in entry or "payload" in entry
        if any(entry.get(flag) for flag in _NOT_SAID):
            return
        match entry:
            case {"type": "event_msg" | "response_item", "payload": dict(payload)}:
                yield from self._codex(payload, entry.get("timestamp"))
            case {"type": "queue-operation" | "attachment"}:
                yield from self._claude_queue(entry)
            case {"type": kind, "message": {"content": content}} if role := chats.role_named(kind):
                self.recognised = True
                yield from self._claude(role, content, entry)
            case {"type": "user" | "gemini", "id": str(), "timestamp": _, "content": _}:
                self.recognised = True
                yield from self._gemini(entry)
            case {"$set": {"messages": list(items)}} if not self._goes_on:  # it repeats the whole history
                for item in items:
                    if isinstance(item, dict) and "id" in item:
                        yield from self._events(item)
            case {"sessionId": _} if "role" not in entry:
                return
            case _:
                yield from self._chat(entry)

    def _chat(self, entry: dict[str, Any]) -> Iterator[Event]:
        if conversation := chats.exported(entry):
            self.recognised = True
            name, messages = conversation
            if name:
                yield Origin(name)
            yield from filter(None, messages)
            self.skipped += messages.count(None)
        elif role := chats.role_name(entry):
            self.recognised = True
            if message := (self._keep_tools and chats.tool_message(entry)) or chats.message(entry):
                yield message
            elif chats.is_unknown(role) and len(self.unknown_roles) < 5:
                self.unknown_roles.add(role)

    def _claude(self, role: Role, content: Any, entry: Mapping[str, Any]) -> Iterator[Event]:
        when = entry.get("timestamp")
        for block in content if isinstance(content, list) else ():
            match block:
                case {"type": "tool_use", "id": str(call), "name": str(name), "input": dict(arguments)}:
                    yield from self._tools.called(call, name, arguments, entry.get("cwd"))
                case {"type": "tool_result"}:
                    failed = bool(block.get("is_error"))
                    output = text_of(block.get("content")) if failed else ""
                    yield from self._result(str(block.get("tool_use_id")), output, failed, when)
        yield from self._spoken(role, text_of(content), when)

    def _claude_queue(self, entry: Mapping[str, Any]) -> Iterator[Event]:
        """A message that leaves the queue by `remove` went to the agent mid-turn, and gets no user entry."""
        queue, at = self._queue, time_of(entry.get("timestamp"))
        text = said(text_of(entry.get("content")))
        match entry:
            case {"operation": "enqueue"}:
                queue.append((text, at))
            case {"operation": "dequeue"} if queue:
                queue.popleft()
            case {"operation": "popAll"}:  # back into the editor
                queue.clear()
            case {"operation": "remove"} if queue:
                taken = next((queued for queued in queue if queued[0] == text), queue[0])
                queue.remove(taken)
                self._taken.append(taken[0])
                yield from self._typed_mid_turn(*taken)
            case {"attachment": {"type": "queued_command", "prompt": prompt} as attachment}:
                if (text := said(text_of(prompt))) in self._taken:
                    self._taken.remove(text)
                    return
                self._forget_queued(text)
                if attachment.get("commandMode", "prompt") == "prompt" and not attachment.get("isMeta"):
                    yield from self._typed_mid_turn(text, at)

    def _forget_queued(self, text: str) -> None:
        """Blank a queued message that has shown up. Its place stays, since `remove` may not name it."""
        for place, (queued, at) in enumerate(self._queue):
            if queued == text:
                self._queue[place] = ("", at)
                return

    def _typed_mid_turn(self, text: str, at: datetime | None) -> Iterator[Event]:
        if text and not _SLASH_COMMAND.match(text):
            yield Message(Role.USER, text, at=at)
            yield self._tools.incident(IncidentKind.INTERRUPTION)

    def _codex(self, payload: Mapping[str, Any], when: object) -> Iterator[Event]:
        match payload:
            case {"type": str(kind), "message": content} | {
                "type": "item_completed",
                "item": {"type": str(kind), "content": content},
            } if kind in _CODEX_ROLES:
                yield from self._spoken(_CODEX_ROLES[kind], text_of(content).split(_IDE_REQUEST)[-1], when)
            case {"type": "turn_aborted"}:
                self._stopped = self._stopped or self._tools.incident(IncidentKind.INTERRUPTION)
            case {"type": "function_call" | "custom_tool_call", "call_id": str(call), "name": str(name)}:
                yield from self._tools.called(call, name, _codex_arguments(payload))
            case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(call)}:
                output = text_of(payload.get("output"))
                yield from self._result(call, output, _exited_badly(output), when)
            case {"type": "item_completed", "item": {"type": "CommandExecution", "id": str(call)} as item}:
                yield from self._tools.called(call, "shell", item)
                declined = item.get("status") == "declined"
                output = "rejected by user" if declined else text_of(item.get("aggregated_output"))
                yield from self._result(call, output, declined or bool(item.get("exit_code")), when)

    def _gemini(self, entry: Mapping[str, Any]) -> Iterator[Event]:
        when, role = entry["timestamp"], Role.USER if entry["type"] == "user" else Role.ASSISTANT
        text = text_of(entry.get("displayContent") or entry["content"]).partition(_GEMINI_FILES)[0]
        self._may_repeat |= role is Role.ASSISTANT
        is_command = role is Role.USER and _SLASH_COMMAND.match(text)
        if said(text) and self._is_first_sight(entry["id"]) and not is_command:
            self._may_repeat = role is Role.ASSISTANT
            yield from self._spoken(role, text, when)
        for item in calls if isinstance(calls := entry.get("toolCalls"), list) else ():
            match item:
                case {"id": str(call), "name": str(name), "args": dict(arguments), "status": status} if (
                    status in ("success", "error", "cancelled") and self._is_first_sight(call)
                ):
                    yield from self._tools.called(call, name, arguments)
                    output = "User denied" if status == "cancelled" else _gemini_output(item.get("result"))
                    yield from self._result(call, output, status != "success" or _exited_badly(output), when)

    def _is_first_sight(self, name: str) -> bool:
        is_new = name not in self._seen
        self._seen.add(name)
        return is_new

    def _result(self, call: str, output: str, failed: bool, when: object) -> Iterator[Event]:
        """Only an error can be a refusal: a file that the agent read may hold the same words."""
        if not (failed and _REFUSAL.match(output)):
            yield from self._tools.finished(call, output if failed else None, when)
            return
        refusal = self._tools.incident(IncidentKind.REFUSAL, call)
        text = said(output[reason.end() :]) if (reason := _REASON.search(output, 0, 400)) else ""
        if text and not text.startswith(_NOT_TYPED):
            self._stopped = None
            yield from (Message(Role.USER, text, at=time_of(when)), refusal)
        else:
            self._stopped = self._stopped or refusal

    def _spoken(self, role: Role, text: str, when: object) -> Iterator[Event]:
        text = said(text)
        if text.startswith(_INTERRUPTION):
            self._stopped = self._stopped or self._tools.incident(IncidentKind.INTERRUPTION)
            text = text.partition("]")[2].strip()
        if not text or text.startswith(_NOT_TYPED):
            return
        if role is Role.USER:
            self._forget_queued(text)
            self._taken.clear()
            while self._queue and not self._queue[0][0]:
                self._queue.popleft()
        yield Message(role, text, at=time_of(when))
        if role is Role.USER:
            if self._stopped:
                yield self._stopped
            self._stopped, self._tools = None, ToolTracker()


def origin_of(entry: Any) -> Origin | None:
    """Return the session that an entry names, if it is one that tells where the agent worked."""
    match entry:
        case {"sessionId": str(session), "cwd": str(folder)}:
            return Origin(encodable(session), encodable(folder))
        case {"type": "session_meta", "payload": {"id": str(session), "cwd": str(folder)}}:
            return Origin(encodable(session), encodable(folder))
        case {"sessionId": str(session), "projectHash": _}:
            return Origin(encodable(session))
    return None


def _exited_badly(output: str) -> bool:
    code = _EXIT_CODE.search(output)
    return (
        int(code[1]) != 0 if code else bool(_REFUSAL.match(output)) or output.startswith("Command blocked by")
    )


def _codex_arguments(payload: Mapping[str, Any]) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(str(payload.get("arguments"))), dict):
            return arguments
    return {"input": payload.get("input")}


def _gemini_output(result: Any) -> str:
    match result:
        case [{"functionResponse": {"response": {"output": str(output)} | {"error": str(output)}}}, *_]:
            return output
    return ""
