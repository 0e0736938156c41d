"""Reading what a chat model sends back, however loosely it keeps to the format."""

import json
import re
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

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


class Reply(NamedTuple):
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None
    reasoning: str = ""
    """What came as `reasoning_content`. Providers that send it want it back with the tool calls."""

    def message(self) -> dict[str, Any]:
        """The assistant's message, to go into the next request."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"extra_content": call.extra_content} if call.extra_content else {})
            for call in self.tool_calls
        ]
        extras = {"tool_calls": calls, "reasoning_content": self.reasoning} if calls else {}
        return {"role": "assistant", "content": self.text} | {key: it for key, it in extras.items() if it}


class Assembly:
    """A reply as it arrives. Text is passed on at once, except for reasoning before the answer."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._held = ""
        self._reasoning = ""
        self._said: list[str] = []
        self._calls: dict[Any, ToolCall] = {}
        self.finish_reason: str | None = None

    def add(self, event: Any) -> None:
        """Take a streamed chunk, or a whole completion."""
        choice = first_choice(event)
        delta = _table(choice.get("delta") or choice.get("message"))
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self._add_text(text_of(delta))
        if isinstance(reasoning := delta.get("reasoning_content"), str):
            self._reasoning += reasoning
        calls = delta.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            self._add_call(_table(call))

    def reply(self) -> Reply:
        if not self._said:
            self._say(strip_reasoning(self._held))
        calls = (call._replace(id=call.id or f"call_{n}") for n, call in enumerate(self._calls.values()))
        named = tuple(call for call in calls if call.name)
        return Reply("".join(self._said), named, self.finish_reason, self._reasoning)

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
        """Parts of one call share an index. Servers that give none send each call whole, or its id first."""
        function = _table(part.get("function"))
        index = part.get("index")
        if not isinstance(index, int):
            begins = part.get("id") or function.get("name") or not self._calls
            index = len(self._calls) if begins else next(reversed(self._calls))
        call = self._calls.get(index, ToolCall("", "", ""))
        arguments = function.get("arguments") or ""
        self._calls[index] = ToolCall(
            call.id or str(part.get("id") or ""),
            call.name or str(function.get("name") or ""),
            call.arguments + (arguments if isinstance(arguments, str) else json.dumps(arguments)),
            call.extra_content or part.get("extra_content"),
        )


def first_choice(event: Any) -> dict[str, Any]:
    choices = _table(event).get("choices")
    return _table(choices[0]) if isinstance(choices, list) and choices else {}


def text_of(message: Any) -> str:
    content = _table(message).get("content")
    if isinstance(content, list):
        content = "".join(
            str(part.get("text", "")) for part in map(_table, content) if part.get("type") == "text"
        )
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


def strip_reasoning(text: str) -> str:
    """The answer alone. Tags inside it are left, since it may be quoting them."""
    # Some chat templates write the opening tag themselves, so only the closing one comes back.
    if "<think>" not in text and (closing := re.search(r"(?m)^</think>|</think>$", text)):
        text = text[closing.end() :]
    return _after_reasoning(text).strip()


def parse_json(text: str) -> Any | None:
    """The JSON in a reply: all of it, or else a fenced block, or else the longest object or array in it."""
    answer = strip_reasoning(text)
    whole = [text, answer, *re.findall(r"(?is)```(?:json)?(.*?)```", answer)]
    for candidate in chain(whole, map(_without_trailing_commas, whole)):
        try:
            return json.loads(candidate, strict=False)
        except (ValueError, RecursionError):
            continue
    return _longest_embedded(_without_trailing_commas(answer))


def _without_trailing_commas(text: str) -> str:
    """Only after a value has closed, so that the text of a string is hardly ever touched."""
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


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
