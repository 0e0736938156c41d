"""Putting a question to a chat model, and reading its reply however loosely that keeps to the format."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from memora_cli.errors import ProviderError
from memora_cli.text.safe import dump_json, encodable
from memora_cli.text.secrets import redact

Entry = Mapping[str, Any]

_TAGS = ("think", "thinking", "reasoning", "thought")
_OPENING = rf"(?i)\s*<({'|'.join(_TAGS)})>"
_MAX_JSON_TRIES = 200


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, which may be faulty: read it with `parse_json`."""
    extra_content: Any = None
    """A signature that some providers want back with the call."""

    def to_json(self) -> dict[str, Any]:
        call = {
            "id": self.id,
            "type": "function",
            "function": {"name": self.name, "arguments": self.arguments},
        }
        return call | {"extra_content": self.extra_content} if self.extra_content else call


class Reply(NamedTuple):
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None
    reasoning: str = ""
    """What came as `reasoning_content`. Providers that send it want it back with the tool calls."""

    def message(self) -> dict[str, Any]:
        """Return the assistant's message, to go into the next request."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.tool_calls:
            message["tool_calls"] = [call.to_json() for call in self.tool_calls]
            if self.reasoning:
                message["reasoning_content"] = self.reasoning
        return message


class ReplyStream:
    """A reply as it arrives. Text is passed on at once, except for reasoning before the answer."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._held = ""
        self._reasoning = ""
        self._said: list[str] = []
        self._calls: list[ToolCall] = []
        self._open: dict[object, int] = {}
        """For each index of the stream, the place of the call that its parts belong to."""
        self.finish_reason: str | None = None

    def add(self, event: Any) -> None:
        """Take a streamed chunk, or a whole completion."""
        choice = first_choice(event)
        delta = as_object(choice.get("delta") or choice.get("message"))
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self._add_text(text_of(delta))
        if isinstance(reasoning := delta.get("reasoning_content"), str):
            self._reasoning += reasoning
        if isinstance(calls := delta.get("tool_calls"), list):
            for call in calls:
                self._add_call(as_object(call))

    def reply(self) -> Reply:
        if not self._said:
            self._say(strip_reasoning(self._held))
        calls: dict[str, ToolCall] = {}
        for number, call in enumerate(call for call in self._calls if call.name):
            call_id = call.id if call.id and call.id not in calls else f"call_{number}"
            calls[call_id] = call._replace(id=call_id)
        return Reply(
            "".join(self._said), tuple(calls.values()), self.finish_reason, encodable(self._reasoning)
        )

    def _add_text(self, text: str) -> None:
        if not self._said:
            self._held += text
            text = _after_reasoning(self._held).lstrip()
            if any(f"<{tag}>".startswith(text.lower()) for tag in _TAGS):
                return
        self._say(text)

    def _say(self, text: str) -> None:
        if text:
            self._said.append(text)
            self._on_text(text)

    def _add_call(self, part: dict[str, Any]) -> None:
        """Add a part to the call that is open at its index, or begin another call there.

        Gemini sends parallel calls under one index, and some servers send no index at all.
        """
        function, index = as_object(part.get("function")), str(part.get("index"))
        call_id, name = str(part.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        if index not in self._open or _begins_another(
            self._calls[self._open[index]], call_id, name, arguments
        ):
            self._open[index] = len(self._calls)
            self._calls.append(ToolCall("", "", ""))
        call = self._calls[self._open[index]]
        self._calls[self._open[index]] = ToolCall(
            call.id or call_id,
            call.name or name,
            call.arguments + arguments,
            call.extra_content or part.get("extra_content"),
        )


def _begins_another(call: ToolCall, call_id: str, name: str, arguments: str) -> bool:
    """Tell a new call from a further part, in which some servers repeat the name or change the id."""
    if not (name and call.name):
        return False
    if name != call.name:
        return True
    try:
        json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    return bool(arguments.strip()) or call_id not in ("", call.id)


def quotable(said: str) -> str:
    """Return a provider's words as one short line, without secrets or control characters."""
    printable = "".join(char if char.isprintable() else " " for char in redact(said[:4000]).text)
    return " ".join(printable.split())[:300].rstrip(".")


def first_choice(event: Any) -> dict[str, Any]:
    choices = as_object(event).get("choices")
    return as_object(choices[0]) if isinstance(choices, list) and choices else {}


def text_of(message: Any) -> str:
    content = as_object(message).get("content")
    if isinstance(content, list):
        content = "".join(
            str(part.get("text", "")) for part in map(as_object, content) if part.get("type") == "text"
        )
    return encodable(content) if isinstance(content, str) else ""


def strip_reasoning(text: str) -> str:
    """Return the answer without the reasoning before it. Tags inside the answer are left."""
    # Some chat templates write the opening tag themselves, so only the closing one comes back.
    if "<think>" not in text and (closing := re.search(r"(?m)^</think>|</think>$", text)):
        text = text[closing.end() :]
    return _after_reasoning(text).strip()


def parse_json(text: str) -> Any | None:
    """Return the JSON in a reply: all of it, a fenced block, or else its longest object or array."""
    answer = strip_reasoning(text)
    whole = [text, answer, *re.findall(r"(?is)```(?:json)?(.*?)```", answer)]
    for candidate in chain(whole, map(_without_trailing_commas, whole)):
        try:
            return json.loads(candidate, strict=False)
        except (ValueError, RecursionError):
            continue
    return _longest_embedded(_without_trailing_commas(answer))


def _without_trailing_commas(text: str) -> str:
    """Drop such commas only after a closed value, so that a string's text is hardly ever touched."""
    return re.sub(r'(?<=[\]}"\d]),(?=\s*[\]}])', "", text)


def _longest_embedded(text: str) -> Any | None:
    decoder, opening = json.JSONDecoder(strict=False), re.compile(r"[\[{]")
    best, longest, place = None, 0, 0
    for _ in range(_MAX_JSON_TRIES):
        if not (found := opening.search(text, place)):
            break
        try:
            value, place = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            place = max(error.pos, found.end())  # a piece of a broken or cut-off value is no answer
            continue
        except (ValueError, RecursionError):
            break
        if place - found.start() >= longest:
            best, longest = value, place - found.start()
    return best


def _after_reasoning(text: str) -> str:
    while opening := re.match(_OPENING, text):
        closing = re.search(f"(?i)</{opening[1]}>", text)
        text = text[closing.end() :] if closing else ""
    return text


def as_object(value: Any) -> dict[str, Any]:
    """Return a JSON object as it is, and an empty one for any other value."""
    return value if isinstance(value, dict) else {}


def chat(instructions: str, data: object) -> list[dict[str, str]]:
    """Build a request's messages. The data is JSON in its own message, so it can't pass for instructions."""
    return [{"role": "system", "content": instructions}, {"role": "user", "content": dump_json(data)}]


def entries_in(reply: str, name: str, *keys: str) -> list[Entry]:
    """Return the objects that have one of `keys`: listed under `name` or any key, bare, or just one.

    A plain value under `name` counts as a value of the first key.
    ProviderError for any other answer, so that an error's text is never taken for one.
    """
    if (entries := _entries(parse_json(reply), name, keys)) is None:
        raise ProviderError(f"the LLM's answer was not the list of {name} that it was asked for.")
    return entries


def field(entry: Entry, *names: str) -> Any:
    """Return the value under the first name that has one, however it is capitalised or joined."""
    given = {_plain(key): value for key, value in entry.items() if value not in (None, "", [])}
    return next((given[_plain(name)] for name in names if _plain(name) in given), None)


def numbers_in(value: object) -> list[int]:
    """Return the numbers in a value such as 3, "#3", "3-5" or a list of these."""
    return [int(number) for number in re.findall(r"\d{1,9}", str(value))]


def _entries(value: object, name: str, keys: tuple[str, ...], depth: int = 3) -> list[Entry] | None:
    if isinstance(value, list):
        found = [item for item in value if _is_entry(item, keys)]
        return found if found or not value else None
    if not isinstance(value, dict) or not depth or field(value, "error", "errors"):
        return None
    if isinstance(listed := value.get(name), list):
        entries = [item if isinstance(item, dict) else {keys[0]: item} for item in listed]
        return _entries(entries, name, keys)
    if _is_entry(value, keys):
        return [value]
    # An empty list says "nothing" only where it is all that the object holds.
    for inner in value.values():
        if inner or len(value) == 1:
            nested = _entries(inner, name, keys, depth - 1)
            if nested is not None:
                return nested
    return None


def _is_entry(value: object, keys: tuple[str, ...]) -> bool:
    """Tell an entry from an object that holds the entries under one of the keys."""
    held = field(as_object(value), *keys)
    first = held[0] if isinstance(held, list) else held
    return held is not None and not isinstance(first, dict)


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()
