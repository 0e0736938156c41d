"""Reading the entries of a transcript: what people typed, what the agent replied, and what its tools did."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from memora_cli.history import chats, readers
from memora_cli.history.chats import said, text_of, time_of
from memora_cli.history.readers import Called, Entry, Finished, Interrupted, Reader, Rewound, Said, Step
from memora_cli.history.tool_use import ToolTracker, ToolUse
from memora_cli.models.replies import as_object, parse_json
from memora_cli.store.conversations import Incident, IncidentKind, Message, Role
from memora_cli.text.safe import encodable

AGENT_MARK = re.compile(rb'"(?:sessionId|leafUuid|messageId|payload|directory)" ?:|<user_query>')
"""Near the start of a file, this shows that an agent wrote it, and so that it is UTF-8."""

_INTERRUPTION = "[Request interrupted by user"
_REFUSAL = re.compile(
    r"The user doesn't want to|(?:The tool use was|Permission for this tool use was) (?:rejected|denied)"
    r"|.{0,30}(?:rejected by user|User denied|User did not allow|The user rejected)"
)
_REASON = re.compile(r"(?:the user said|reason for the rejection|feedback):\s*", re.IGNORECASE)
_EXIT_CODE = re.compile(r'(?im)(?:^exit code:?|exited with (?:exit )?code|"exit_code":) ?(-?\d{1,9})')
_ASKING_TOOLS = {"AskUserQuestion", "request_user_input", "ask_user", "ask_user_question", "question"}
_ANSWER = re.compile(r"^(?:User (?:responded|selected)|\*\*.+?\*\*): (.+)", re.MULTILINE)
_OWN_REQUEST = re.compile(
    r"The (?:user's message is (?:JSON|a document):\sdata,|input is JSON\. It is material)"
)
"""All that memora asks of an LLM says this. `llm.command` may run an agent that keeps a session of it."""
_LONGEST_REWIND = 500


class Origin(NamedTuple):
    """Which session the messages that follow belong to."""

    session: str
    folder: str | None = None
    """Where the agent worked."""


class Rewind(NamedTuple):
    """The latest messages, which the user took back."""

    messages: list[Message]


Event = Origin | Message | Incident | ToolUse | Rewind
"""An incident follows the message that it belongs to."""


class TranscriptReader:
    """Turns entries into events. It is given a file's entries in order, from a point that was `settled`."""

    def __init__(self, *, keep_tools: bool = False, keep_scripted: bool = False) -> None:
        self.origin: Origin | None = None
        self.skipped = 0
        """Entries in which nobody said anything: tools, metadata and unreadable lines."""
        self.recognised = False
        """Whether any entry looked like a part of a conversation."""
        self.needs_start = False
        """Whether a rewind may reach back before the point that this reader went on from."""
        self.unknown_roles: set[str] = set()
        self._keep_tools, self._keep_scripted = keep_tools, keep_scripted
        self._resumed = self._is_scripted = self._begins_turn = False
        self._readers: dict[type[Reader], Reader] = {}
        self._tools = ToolTracker()
        self._stopped: Incident | None = None
        """The refusal or interruption that the user's next message explains."""
        self._questions: dict[str, Entry] = {}
        """The arguments of the calls that wait for the user's answer."""
        self._latest: deque[tuple[Said, Message]] = deque(maxlen=_LONGEST_REWIND)

    @property
    def settled(self) -> bool:
        """Whether a new reader could go on from here: in a plain chat, or where a turn has just begun."""
        return not self._readers or (self._begins_turn and not self._queued())

    def go_on(self, origin: Origin | None, skipped: int) -> None:
        """Take over from a reader that stopped at a settled point."""
        self.origin, self.skipped = origin, skipped
        self._resumed = True

    def read(self, entry: Any) -> list[Event]:
        self._begins_turn = False
        events = list(self._events(entry)) if isinstance(entry, dict) else []
        self.skipped += not any(isinstance(event, Message) for event in events)
        return events

    def left_in_queue(self) -> Iterator[Event]:
        """Yield what the user typed and the transcript never showed again."""
        for step in self._queued():
            yield from self._said(step)

    def _queued(self) -> list[Said]:
        reader = self._readers.get(readers.ClaudeCode)
        return list(reader.queue) if isinstance(reader, readers.ClaudeCode) and not self._is_scripted else []

    def _events(self, entry: Entry) -> Iterator[Event]:
        if (origin := origin_of(entry)) and not self.origin:
            self.origin = origin
            yield origin
        if not self._keep_scripted and (scripted := is_scripted(entry)) is not None:
            self._is_scripted = scripted
        if kind := _reader_of(entry):
            self.recognised = True
            if kind not in self._readers:
                self._readers[kind] = kind(resumed=self._resumed)
            for step in self._readers[kind].read(entry):
                if isinstance(step, Said) and _OWN_REQUEST.search(step.text, 0, 1000):
                    self._is_scripted = True
                if not self._is_scripted:
                    yield from self._step(step, entry)
        elif "role" not in entry and (origin or "sessionId" in entry or "payload" in entry):
            self.recognised = True
        else:
            yield from self._chat(entry)

    def _chat(self, entry: Entry) -> Iterator[Event]:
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

    def _step(self, step: Step, entry: Entry) -> Iterator[Event]:
        tools = self._tools
        match step:
            case Said():
                yield from self._said(step)
            case Called(call, tool, arguments):
                if tool in _ASKING_TOOLS:
                    self._questions[call] = arguments
                yield from self._tools.called(call, tool, arguments, entry.get("cwd"))
            case Finished():
                yield from self._finished(step, entry.get("timestamp"))
            case Interrupted():
                self._stopped = self._stopped or self._tools.incident(IncidentKind.INTERRUPTION)
            case Rewound():
                yield from self._rewound(step)
        self._begins_turn = isinstance(step, Said) and self._tools is not tools  # each turn has its own

    def _said(self, step: Said) -> Iterator[Event]:
        text = said(step.text)
        if text.startswith(_INTERRUPTION):
            self._stopped = self._stopped or self._tools.incident(IncidentKind.INTERRUPTION)
            text = text.partition("]")[2].strip()
        message = Message(step.role, text, at=time_of(step.when))
        if step.key or message.spoken:
            self._latest.append((step._replace(text=""), message))
        if not message.spoken:
            return
        yield message
        if step.mid_turn:
            yield self._tools.incident(IncidentKind.INTERRUPTION)
        elif step.role is Role.USER:
            if self._stopped:
                yield self._stopped
            self._stopped, self._tools = None, ToolTracker()
            self._questions.clear()

    def _finished(self, step: Finished, when: object) -> Iterator[Event]:
        """Only an error can be a refusal: a file that the agent read may hold the same words."""
        asked = self._questions.pop(step.call, None)
        failed = _shows_failure(step.output) if step.failed is None else step.failed
        if failed and _REFUSAL.match(step.output):
            refusal = self._tools.incident(IncidentKind.REFUSAL, step.call)
            reason = _REASON.search(step.output, 0, 400)
            reply = Said(Role.USER, said(step.output[reason.end() :]) if reason else "", when)
            is_explained = Message(Role.USER, reply.text).spoken
            self._stopped = refusal if is_explained else self._stopped or refusal
            yield from self._said(reply)
        elif asked is not None and not failed:
            for answer in _answers(asked, step):
                yield from self._said(answer._replace(when=when))
        else:
            yield from self._tools.finished(step.call, step.output if failed else None, when)

    def _rewound(self, step: Rewound) -> Iterator[Event]:
        latest = self._latest
        if step.turns:
            prompts = [place for place, (_, message) in enumerate(latest) if message.role is Role.USER]
            starts = prompts[-step.turns :]
        else:
            starts = [place for place, (earlier, _) in enumerate(latest) if earlier.key == step.key]
        self.needs_start |= self._resumed and len(starts) < max(step.turns, 1)
        if starts and (step.key or step.turns):
            taken_back = [latest.pop()[1] for _ in range(len(latest) - starts[0])]
            self._stopped, self._tools = None, ToolTracker()
            yield Rewind([message for message in taken_back if message.spoken])


def _reader_of(entry: Entry) -> type[Reader] | None:
    """Return the reader of the agent that writes entries of this shape."""
    match entry:
        case {"type": "session_meta" | "event_msg" | "response_item", "payload": dict()}:
            return readers.Codex
        case {"$set": _} | {"$rewindTo": _} | {"type": "user" | "gemini", "id": str(), "content": _}:
            return readers.Gemini
        case {"sessionId": _, "type": _, "message": {"parts": _}} | {"type": _, "systemPayload": _}:
            return readers.Qwen
        case (
            {"type": "user" | "assistant", "message": {"content": _}}
            | {"sessionId": _, "type": _}
            | {"type": "attachment" | "queue-operation"}
        ) if "role" not in entry:
            return readers.ClaudeCode
        case {"type": str(kind), "data": dict()} if "." in kind or kind == "abort":
            return readers.Copilot
        case {"role": "user" | "assistant", "message": {"content": list()}}:
            return readers.Cursor
        case {"info": {"role": "user" | "assistant"}, "parts": list()}:
            return readers.OpenCode
    return None


def origin_of(entry: Any) -> Origin | None:
    """Return the session that an entry names, if it is one that tells where the agent worked."""
    match entry:
        case (
            {"sessionId": str(session), "cwd": str(folder)}
            | {"type": "session_meta", "payload": {"id": str(session), "cwd": str(folder)}}
            | {"type": "session.start", "data": {"sessionId": str(session), "context": {"cwd": str(folder)}}}
            | {"info": {"id": str(session), "directory": str(folder)}}
        ):
            return Origin(encodable(session), encodable(folder))
        case {"sessionId": str(session), "projectHash": _} | {
            "type": "session.start",
            "data": {"sessionId": str(session)},
        }:
            return Origin(encodable(session))
    return None


def is_scripted(entry: Any) -> bool | None:
    """Tell whether a program or another agent gives the prompts from here on. None where it isn't said."""
    match entry:
        case {"type": "user", "entrypoint": str(entrypoint)} if "toolUseResult" not in entry:
            is_program = entrypoint.startswith(("sdk", "mcp", "claude-code-github-action"))
            return is_program and entry.get("origin") != {"kind": "human"}
        case {"type": "session_meta", "payload": {"source": "exec" | "mcp" | {"subagent": _}}}:
            return True
        case {"type": "session_meta", "payload": {"originator": "codex_exec" | "codex_sdk_ts"}}:
            return True
        case {"projectHash": _, "kind": "subagent"} | {"subtype": "parent_session"}:
            return True
        case {"info": {"directory": _, "parentID": str()}}:
            return True
    return None


def _shows_failure(output: str) -> bool:
    if code := _EXIT_CODE.search(output):
        return int(code[1]) != 0
    return bool(_REFUSAL.match(output)) or output.startswith("Command blocked by")


def _answers(arguments: Entry, result: Finished) -> Iterator[Said]:
    """Yield each question with its answer. An option that was only picked is in the agent's words."""
    answers = result.answers or as_object(parse_json(result.output)).get("answers")
    if not isinstance(answers, dict):
        listed = answers if isinstance(answers, list) else _ANSWER.findall(result.output)
        answers = {str(place): answer for place, answer in enumerate(listed)}
    questions = arguments.get("questions")
    for place, question in enumerate(questions if isinstance(questions, list) else [arguments]):
        if not isinstance(question, dict):
            continue
        lines = [text_of(question.get("question"))]
        answer = answers.get(lines[0]) or answers.get(str(question.get("id", place)))
        typed = text_of(answer.get("answers") if isinstance(answer, dict) else answer)
        separator = ", " if question.get("multiSelect") else "\n"
        for label in _labels(question):
            if typed == label or typed.startswith(label + separator):
                lines.append(f"The user chose: {label}")
                typed = typed[len(label + separator) :]
        yield Said(Role.ASSISTANT, "\n".join(lines))
        yield Said(Role.USER, typed.removeprefix("None of the above\n").removeprefix("user_note: "))


def _labels(question: Entry) -> Iterator[str]:
    options = question.get("options") or question.get("choices")
    for option in options if isinstance(options, list) else ():
        yield text_of(option.get("label") if isinstance(option, dict) else option)
