"""Keeping users' text from acting as anything but text."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any

from memora_cli.memory import iso

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SCALARS = frozenset({str, int, float, bool, type(None)})
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, such as escapes and direction overrides."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Replace the lone surrogates and NULs that JSON and arguments can carry. Call it where text enters."""
    return text.encode(errors="replace").decode().replace("\0", " ")


def ends_of(text: str, limit: int, gap: str = "\n") -> str:
    """Return a text or, of one that is too long, its start and its end with a gap between."""
    return text if len(text) <= limit else text[: limit // 2] + gap + text[-(limit // 2) :]


def one_line(text: str, limit: int | None = None) -> str:
    """Collapse white space, and end with an ellipsis where the text is longer than `limit`."""
    line = " ".join(text.split())
    return line if limit is None or len(line) <= limit else line[: limit - 1].rstrip() + "…"


def dump_json(value: Any, *, indent: int | None = None) -> str:
    """Return JSON with readable Chinese, and nothing in it that a terminal or a line reader would act on."""
    text = json.dumps(plain(value), ensure_ascii=False, indent=indent)
    return _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match.group()):04x}", text)


def plain(value: Any) -> Any:
    """Turn memora's data types into JSON's. A type's own `to_json` comes first."""
    if type(value) in _SCALARS:
        return value
    if type(value) is dict:  # most of a logged recall, so it goes first
        return {key: item if type(item) in _SCALARS else plain(item) for key, item in value.items()}
    if hasattr(value, "to_json"):
        return plain(value.to_json())
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return iso(value)
    return str(value) if isinstance(value, PurePath) else value


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Spell a number with its noun: `1 memory`, `3,024 memories`."""
    many = plural or (noun[:-1] + "ies" if noun.endswith("y") and noun[-2] not in "aeou" else noun + "s")
    return f"{number:,} {noun if number == 1 else many}"


def some(names: Sequence[str], most: int = 3) -> str:
    """Spell the first few names, and how many more there are."""
    first = ", ".join(names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first
