"""One reader for each agent's transcript format. Each turns an entry into the steps of a session.

The formats are internal and change, so what is unknown is skipped.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.history.chats import said, text_of
from memora_cli.models.replies import as_object, parse_json
from memora_cli.store.conversations import Role

Entry = Mapping[str, Any]

_NOT_SAID = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage")
_COMMAND_TAG = re.compile(r"<command-(name|args)>((?:[^<]++|<(?!/?command-))*+)</command-\1>")
_SLASH_COMMAND = re.compile(r"/([\w:-]+)(?:\s+|$)")
_SETTING_COMMANDS = {"add-dir", "chat", "config", "directory", "mcp", "model", "plugin", "rename", "resume"}
_MOST_QUEUED = 100
_CODEX_ROLES = {
    "user_message": Role.USER,
    "UserMessage": Role.USER,
    "agent_message": Role.ASSISTANT,
    "AgentMessage": Role.ASSISTANT,
}
"""Codex logs a message as an event of its own, or from version 0.147 on as a completed item."""
_IDE_REQUEST = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_COPYING_SECONDS = 0.5
_REFERENCED_FILES = "--- Content from referenced files ---"
_USER_QUERY = re.compile(r"<user_query>((?:[^<]++|<(?!/?user_query>))*+)</user_query>")


class Said(NamedTuple):
    """Text in the user's or the agent's name."""

    role: Role
    text: str
    when: object = None
    key: object = None
    """The name by which a rewind may go back to it."""
    mid_turn: bool = False


class Called(NamedTuple):
    """The start of a tool call."""

    call: str
    tool: str
    arguments: Entry


class Finished(NamedTuple):
    """The result of a tool call."""

    call: str
    output: str
    failed: bool | None
    """None where only the output tells."""
    answers: object = None
    """What the user answered, if the call asked and the output is not all that there is."""


class Interrupted:
    """The user stopped the agent."""


class Rewound(NamedTuple):
    """The user took back a message with all that follows it, or else so many turns."""

    key: object = None
    turns: int = 0


Step = Said | Called | Finished | Interrupted | Rewound


class Reader:
    """Reads one format. It is given a file's entries in order."""

    def __init__(self, *, resumed: bool) -> None:
        self.resumed = resumed
        """Whether the file's start was left to an earlier reader."""

    def read(self, entry: Entry) -> Iterator[Step]:
        raise NotImplementedError


class _TreeReader(Reader):
    """Reads a format whose entries name their parents. A rewind shows as a second prompt under one parent."""

    def __init__(self, *, resumed: bool) -> None:
        super().__init__(resumed=resumed)
        self._has_prompt: dict[str, bool] = {}
        """By the id of each entry so far."""

    def _place(self, entry: Entry, *, is_prompt: bool) -> Iterator[Step]:
        name, parent = entry.get("uuid"), entry.get("parentUuid")
        if not isinstance(name, str) or name in self._has_prompt:
            return
        self._has_prompt[name] = False
        if is_prompt and isinstance(parent, str):
            if self._has_prompt.get(parent, self.resumed):
                yield Rewound(parent)
            self._has_prompt[parent] = True


class ClaudeCode(_TreeReader):
    def __init__(self, *, resumed: bool) -> None:
        super().__init__(resumed=resumed)
        self.queue: deque[Said] = deque(maxlen=_MOST_QUEUED)
        """What the user typed while the agent worked, and it has yet to take."""
        self._taken: deque[str] = deque(maxlen=_MOST_QUEUED)
        """What it took from the queue, and may log once more as an attachment."""

    def read(self, entry: Entry) -> Iterator[Step]:
        steps = [] if any(entry.get(flag) for flag in _NOT_SAID) else list(self._steps(entry))
        is_prompt = any(isinstance(step, Said) and step.key for step in steps)
        yield from self._place(entry, is_prompt=is_prompt)
        yield from steps

    def _steps(self, entry: Entry) -> Iterator[Step]:
        when = entry.get("timestamp")
        match entry:
            case {"type": "queue-operation" | "attachment"}:
                yield from self._queued(entry)
            case {"message": {"model": "<synthetic>"}}:
                return
            case {"type": "user", "planContent": str(plan)}:  # the agent wrote it in the session before
                yield Said(Role.ASSISTANT, plan, when)
            case {"type": "assistant", "message": {"content": content}}:
                yield from self._tools(content, entry)
                yield Said(Role.ASSISTANT, text_of(content), when)
            case {"type": "user", "message": {"content": content}}:
                yield from self._tools(content, entry)
                text = text_of(content)
                if tags := dict(_COMMAND_TAG.findall(text)):
                    typed_command = f"/{tags.get('name', '').lstrip('/')} {tags.get('args', '')}"
                    text = said(text) or _without_command(typed_command)
                if text and _is_from_person(entry):
                    self._forget_queued(said(text))
                    self._taken.clear()
                    while self.queue and not self.queue[0].text:
                        self.queue.popleft()
                    yield Said(Role.USER, text, when, key=entry.get("parentUuid"))

    def _tools(self, content: Any, entry: Entry) -> Iterator[Step]:
        for block in content if isinstance(content, list) else ():
            match block:
                case {"type": "tool_use", "id": str(call), "name": str(tool), "input": dict(arguments)}:
                    yield Called(call, tool, arguments)
                case {"type": "tool_result", "tool_use_id": str(call)}:
                    output, failed = text_of(block.get("content")), bool(block.get("is_error"))
                    yield Finished(call, output, failed, _field(entry, "toolUseResult", "answers"))

    def _queued(self, entry: Entry) -> Iterator[Step]:
        """A message that leaves the queue by `remove` went to the agent mid-turn, and gets no user entry."""
        queue = self.queue
        content = _field(entry, "attachment", "prompt") or entry.get("content")
        text = _without_command(said(text_of(content)))
        message = Said(Role.USER, text, entry.get("timestamp"), mid_turn=True)
        match entry:
            case {"operation": "enqueue"}:
                queue.append(message)
            case {"operation": "dequeue"} if queue:
                queue.popleft()
            case {"operation": "popAll"}:  # back into the editor
                queue.clear()
            case {"operation": "remove"} if queue:
                taken = next((queued for queued in queue if queued.text == text), queue[0])
                queue.remove(taken)
                self._taken.append(taken.text)
                yield taken
            case {"attachment": {"type": "queued_command"}} if text in self._taken:
                self._taken.remove(text)
            case {"attachment": {"type": "queued_command"} as attachment}:
                self._forget_queued(text)
                if attachment.get("commandMode", "prompt") == "prompt" and _is_from_person(attachment):
                    yield message

    def _forget_queued(self, text: str) -> None:
        """Blank a queued message that has shown up. Its place stays, since `remove` may not name it."""
        for place, queued in enumerate(self.queue):
            if queued.text == text:
                self.queue[place] = queued._replace(text="")
                return


class Codex(Reader):
    _copying_at: float | None = None
    """While a fork writes its copy of the history, which it does all at once: the time that it has got to."""

    def read(self, entry: Entry) -> Iterator[Step]:
        payload, when = entry["payload"], entry.get("timestamp")
        if self._is_copy(entry):
            return
        match payload:
            case {"type": str(kind), "message": content} | {
                "type": "item_completed",
                "item": {"type": str(kind), "content": content},
            } if kind in _CODEX_ROLES and entry["type"] == "event_msg":
                yield Said(_CODEX_ROLES[kind], _IDE_REQUEST.split(text_of(content))[-1], when)
            case {"type": "turn_aborted"}:
                yield Interrupted()
            case {"type": "thread_rolled_back", "num_turns": int(turns)} if turns > 0:
                yield Rewound(turns=turns)
            case {"type": "function_call" | "custom_tool_call", "call_id": str(call), "name": str(tool)}:
                arguments = as_object(parse_json(str(payload.get("arguments"))))
                yield Called(call, tool, arguments or {"input": payload.get("input")})
            case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(call)}:
                yield Finished(call, text_of(payload.get("output")), failed=None)
            case {"type": "item_completed", "item": {"type": "CommandExecution", "id": str(call)} as item}:
                yield Called(call, "shell", item)
                declined = item.get("status") == "declined"
                output = "rejected by user" if declined else text_of(item.get("aggregated_output"))
                yield Finished(call, output, declined or bool(item.get("exit_code")))

    def _is_copy(self, entry: Entry) -> bool:
        previous, self._copying_at = self._copying_at, None
        if previous or entry["payload"].get("forked_from_id"):
            with suppress(ValueError, OverflowError):
                now = datetime.fromisoformat(str(entry.get("timestamp"))).timestamp()
                if previous is None or now - previous < _COPYING_SECONDS:
                    self._copying_at = max(now, previous or now)
        return self._copying_at is not None


class Gemini(Reader):
    def __init__(self, *, resumed: bool) -> None:
        super().__init__(resumed=resumed)
        self._seen: set[str] = set()
        """The ids of messages and calls. One is written again each time that it changes."""

    def read(self, entry: Entry) -> Iterator[Step]:
        match entry:
            case {"$rewindTo": str(name)}:
                yield Rewound(name)
            case {"$set": {"messages": list(items)}} if not self.resumed:  # it repeats the whole history
                for item in items:
                    if isinstance(item, dict) and "id" in item:
                        yield from self.read(item)
            case {"type": "user" | "gemini", "id": str(name), "content": content}:
                role = Role.USER if entry["type"] == "user" else Role.ASSISTANT
                text = said(text_of(entry.get("displayContent") or content).partition(_REFERENCED_FILES)[0])
                if role is Role.USER:
                    text = _without_command(text)
                if name not in self._seen:
                    yield Said(role, text, entry.get("timestamp"), key=name)
                    if text:
                        self._seen.add(name)
                if isinstance(calls := entry.get("toolCalls"), list):
                    yield from self._tools(calls)

    def _tools(self, calls: list[Any]) -> Iterator[Step]:
        for item in calls:
            match item:
                case {"id": str(call), "name": str(tool), "args": dict(arguments), "status": status} if (
                    status in ("success", "error", "cancelled") and call not in self._seen
                ):
                    self._seen.add(call)
                    yield Called(call, tool, arguments)
                    yield _function_result(call, item.get("result"), status)


class Qwen(_TreeReader):
    def read(self, entry: Entry) -> Iterator[Step]:
        parts, when = _field(entry, "message", "parts"), entry.get("timestamp")
        subtype, key = entry.get("subtype"), entry.get("parentUuid") or "start"
        is_typed = entry["type"] == "user" and entry.get("provenance", "real_user") == "real_user"
        yield from self._place(entry, is_prompt=is_typed and not subtype)
        if entry.get("isSidechain"):
            return
        if subtype == "rewind":
            yield Rewound(key)
        elif is_typed and subtype in (None, "mid_turn_user_message"):
            text = text_of(_field(entry, "systemPayload", "displayText") or parts)
            text = _without_command(text.partition(_REFERENCED_FILES)[0])
            yield Said(Role.USER, text, when, key, mid_turn=bool(subtype))
        elif entry["type"] == "assistant":
            yield Said(Role.ASSISTANT, text_of(parts), when)
        for part in parts if isinstance(parts, list) else ():
            match part:
                case {"functionCall": {"id": str(call), "name": str(tool), "args": dict(arguments)}}:
                    yield Called(call, tool, arguments)
                case {"functionResponse": {"id": str(call)}}:
                    yield _function_result(call, [part], _field(entry, "toolCallResult", "status"))


class Copilot(Reader):
    def read(self, entry: Entry) -> Iterator[Step]:
        data, when = entry["data"], entry.get("timestamp")
        if entry.get("agentId") or data.get("parentToolCallId"):  # a subagent
            return
        match entry["type"], data:
            case "user.message", {"content": str(text)}:
                if data.get("source") in (None, "user") and not data.get("isAutopilotContinuation"):
                    yield Said(Role.USER, text, when)
            case "assistant.message", {"content": str(text)}:
                yield Said(Role.ASSISTANT, text, when)
            case "abort", _:
                yield Interrupted()
            case "tool.execution_start", {"toolCallId": str(call), "arguments": dict(arguments)}:
                yield Called(call, str(data.get("toolName")), arguments)
            case "tool.execution_complete", {"toolCallId": str(call)}:
                output = text_of(_field(data, "error", "message") or _field(data, "result", "content"))
                yield Finished(call, output, None if data.get("success") else True)


class Cursor(Reader):
    def read(self, entry: Entry) -> Iterator[Step]:
        """Yield only what was said: its transcripts have no times, and no results of tools."""
        text = text_of(entry["message"]["content"])
        if entry["role"] == Role.ASSISTANT:
            yield Said(Role.ASSISTANT, text.removesuffix("[REDACTED]"), entry.get("timestamp"))
        else:
            yield Said(Role.USER, "\n".join(_USER_QUERY.findall(text)) or text, entry.get("timestamp"))


class OpenCode(Reader):
    def read(self, entry: Entry) -> Iterator[Step]:
        info, texts = entry["info"], []
        if info.get("summary") is True:  # of a compaction
            return
        for part in entry["parts"]:
            match part:
                case {"type": "text", "text": str(text)} if not (
                    part.get("synthetic") or part.get("ignored")
                ):
                    texts.append(text)
                case {"type": "tool", "callID": str(call), "state": {"input": dict(arguments)} as state}:
                    yield Called(call, str(part.get("tool")), arguments)
                    output = text_of(state.get("error") or state.get("output"))
                    failed = state.get("status") != "completed" or bool(_field(state, "metadata", "exit"))
                    yield Finished(call, output, failed, _field(state, "metadata", "answers"))
        is_being_written = "tokens" in info and not _field(info, "time", "completed")
        if not is_being_written:
            yield Said(Role(info["role"]), "\n".join(texts), _field(info, "time", "created"))


def _field(entry: Entry, outer: str, inner: str) -> Any:
    value = entry.get(outer)
    return value.get(inner) if isinstance(value, dict) else None


def _is_from_person(entry: Entry) -> bool:
    """Tell whether Claude Code takes a prompt for a person's. Earlier versions don't say."""
    is_automatic = entry.get("isMeta") or entry.get("promptSource") == "system"
    return not is_automatic and _field(entry, "origin", "kind") in (None, "human")


def _without_command(text: str) -> str:
    """Return the words after a leading slash command. A lone number, name or address says nothing."""
    if not (command := _SLASH_COMMAND.match(text)):
        return text
    words = text[command.end() :].strip()
    is_lone_value = words.isascii() and len(words.split()) < 2
    return "" if is_lone_value or command[1] in _SETTING_COMMANDS else words


def _function_result(call: str, parts: Any, status: object) -> Finished:
    """Return the result of a call in Gemini CLI or Qwen Code."""
    if status == "cancelled":
        return Finished(call, "User denied", failed=True)
    match parts:
        case [{"functionResponse": {"response": {"error": str(output)}}}, *_]:
            return Finished(call, output, failed=True)
        case [{"functionResponse": {"response": {"output": str(output)}}}, *_]:
            return Finished(call, output, True if status == "error" else None)
    return Finished(call, "", failed=status == "error")
