"""The one validator of a memory's fields, whether they come from a flag, a tool call or a file."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import lru_cache, partial
from typing import Any

from memora_cli.errors import InputError
from memora_cli.memory import (
    FIELDS,
    LIST_FIELDS,
    MAX_TEXT_BYTES,
    TIME_FIELDS,
    Example,
    Memory,
    MemoryType,
    Status,
)
from memora_cli.text.dates import parse_time

MAX_PRIORITY = 100
MAX_ID_CHARS = 64
MAX_NAME_CHARS = 500
"""The longest URI, scope or conversation name."""

DEFAULTS = {field.name: field.default for field in fields(Memory) if field.name in FIELDS} | {"content": ""}

_CONTROLS = r"\x00-\x1f\x7f-\x9f"
_SWITCH_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_OTHER_WORDS = {"text": "content", "body": "content", "memory": "content", "date": "event_at"}


def clean_fields(raw: Mapping[str, object]) -> dict[str, Any]:
    """Return the fields, typed as `Memory` holds them. None or an empty value stands for the default."""
    cleaned = {name: _clean(name, value) for name, value in raw.items()}
    if cleaned.get("content") == "":
        raise InputError("content is empty. Give the text to remember.")
    size = sum(_size(value) for value in cleaned.values())
    if _size(cleaned.get("content")) > MAX_TEXT_BYTES or size > 2 * MAX_TEXT_BYTES:
        raise InputError(f"a memory holds at most 1 MB, and this one has {size:,} bytes. Split it by topic.")
    return cleaned


def choices(field: str, names: Sequence[str]) -> tuple[Any, ...]:
    """Return the types or statuses that some names stand for. One name may come without a list."""
    if isinstance(names, str):
        names = [names]
    return tuple(_clean(field, name) for name in names)


@lru_cache  # every row of a file may have the same one
def unknown_field(name: str) -> str:
    """Return the message for someone who gave a field that memories don't have."""
    from difflib import get_close_matches

    near = _OTHER_WORDS.get(name) or next(iter(get_close_matches(name.lower(), FIELDS, 1)), None)
    hint = f'Did you mean "{near}"?' if near else f"The fields are {', '.join(FIELDS)}."
    return f"{quoted(name)} is not a field of a memory. {hint}"


def quoted(value: object) -> str:
    """Spell a value as a message shows it: short, on one line and harmless to a terminal."""
    if isinstance(value, list | tuple | dict):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
    return text if len(text) <= 60 else f'{text[:58]}…"'


def _clean(name: str, value: object) -> object:
    if name not in _READERS:
        raise InputError(unknown_field(str(name)))
    if value is None or (isinstance(value, str) and not value.strip()):
        return DEFAULTS[name]
    return _READERS[name](name, value)


def _size(value: object) -> int:
    if isinstance(value, tuple):
        return sum(map(_size, value))
    return len(value.encode()) if isinstance(value, str) else 0


def _text(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | date):
        raise InputError(f"{name} must be text, not {quoted(value)}.")
    text = str(value)
    if "\0" in text:
        raise InputError(
            f"{name} holds a NUL character, so it is binary data or UTF-16. Give it as UTF-8 text."
        )
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{name} holds bytes that are not valid Unicode. Give it as UTF-8 text.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _name(name: str, value: object) -> str:
    text = _text(name, value)
    if len(text) > MAX_NAME_CHARS or re.search(f"[{_CONTROLS}]", text):
        raise InputError(
            f"{name} must be one line of at most {MAX_NAME_CHARS} characters, not {quoted(text)}."
        )
    return text


def _id(name: str, value: object) -> str:
    text = _text(name, value)
    if len(text) > MAX_ID_CHARS or "://" in text or re.search(rf"[\s{_CONTROLS}]", text):
        raise InputError(
            f'id must be at most {MAX_ID_CHARS} characters without spaces or "://", not {quoted(text)}. '
            "Leave it out to have one made."
        )
    return text


def _uri(name: str, value: object) -> str:
    text = _name(name, value)
    if not re.fullmatch(r"[^\s:/]+://\S+", text):
        raise InputError(
            f"uri must be domain://path without spaces, like project://pay/refunds, not {quoted(text)}."
        )
    return text


def _choice(kind: type[StrEnum], name: str, value: object) -> StrEnum:
    spelled = re.sub(r"[\s-]+", "_", _text(name, value)).upper()
    if spelled not in kind.__members__:
        *most, last = kind
        raise InputError(f"{name} must be {', '.join(most)} or {last}, not {quoted(value)}.")
    return kind[spelled]


def _priority(name: str, value: object) -> int:
    # A spreadsheet writes 2 as 2.0, 2,00 or 2.00E+00.
    whole = re.fullmatch(r"([+-]?\d{1,18})(?:[.,]0{1,2}|(?:[.,]0+)?[eE]\+?0+)?", str(value).strip())
    if not whole:
        raise InputError(f"priority must be a whole number, not {quoted(value)}.")
    if not 0 <= int(whole[1]) <= MAX_PRIORITY:
        raise InputError(f"priority must be from 0 (matters most) to {MAX_PRIORITY}, not {whole[1]}.")
    return int(whole[1])


def _list(read: Callable[[str, object], object], name: str, value: object) -> tuple[object, ...]:
    items = value if isinstance(value, list | tuple) and not isinstance(value, Example) else [value]
    cleaned = (read(f"each of {name}", item) for item in items if item is not None)
    return tuple(dict.fromkeys(filter(None, cleaned)))


def _example(name: str, value: object) -> Example | None:
    if isinstance(value, Example):
        value = value.to_json()
    given = value if isinstance(value, Mapping) else {"text": value}
    if given.get("text") is None or given.keys() - {"text", "for"}:
        raise InputError(f'{name} must be a text, or an object with "text" and perhaps "for".')
    text, passage = _text(name, given["text"]), _text(name, given.get("for") or "")
    return Example(text, passage or None) if text else None


def _glob(name: str, value: object) -> str:
    from pathspec import GitIgnoreSpec

    glob = _name(name, value).removeprefix("./")
    try:
        GitIgnoreSpec.from_lines([glob])
    except (ValueError, re.error):
        raise InputError(f"{name} must be a glob such as src/**/*.py, not {quoted(glob)}.") from None
    return glob


def _switch(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _SWITCH_WORDS:
        raise InputError(f"{name} must be true or false, not {quoted(value)}.")
    return _SWITCH_WORDS[word]


def _time(name: str, value: object) -> datetime:
    if isinstance(value, datetime) and value.tzinfo is UTC:
        return value.replace(microsecond=0)
    text = _text(name, value)
    try:
        return parse_time(text)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


_READERS: dict[str, Callable[[str, object], object]] = {
    "id": _id,
    "uri": _uri,
    "type": partial(_choice, MemoryType),
    "status": partial(_choice, Status),
    "priority": _priority,
    **dict.fromkeys(("content", "title", "trigger"), _text),
    **dict.fromkeys(("agent", "user", "project", "conversation"), _name),
    **dict.fromkeys(LIST_FIELDS, partial(_list, _text)),
    "examples": partial(_list, _example),
    "paths": partial(_list, _glob),
    "commands": partial(_list, _name),
    "guard": _switch,
    **dict.fromkeys(TIME_FIELDS, _time),
}
