"""One memory as a file that people edit: its fields as front matter, then its text.

Each key stands by itself between blank lines, so that git merges changes to different fields.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields
from memora_cli.files import as_text, unheard
from memora_cli.memory import FIELDS, Example, Memory, iso
from memora_cli.store.versions import BOOKKEEPING
from memora_cli.sync.formats import front_matter
from memora_cli.sync.formats.records import with_lists
from memora_cli.text.safe import dump_json

MEMORY_KEYS = (
    *("uri", "title", "type", "status", "priority", "trigger", "terms", "tags", "topics", "facts"),
    *("examples", "paths", "commands", "agent", "event_at", "expires_at", "supersedes"),
)
"""Those of a shared memory. None is personal, and none changes unless someone means it to."""
CUE_KEYS = ("uri", "file", "begins", "trigger", "terms", "examples", "paths", "commands")
"""Those of the cues for one section of a rule file. Such a file has no text."""

_FORM_KEYS = tuple(name for name in FIELDS if name not in (*BOOKKEEPING, "content"))
_SUPERSEDES = "supersedes"
_NEEDS_QUOTES = re.compile(r"^[^\w./(]|:(?: |$)| #| $|^(?:null|\.\.\.)$")


def render(fields: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Return the file for these fields, with every one of `keys` in their order, and `content` below."""
    front = "\n".join(_entry(key, fields.get(key)) for key in keys)
    return f"---\n{front}---\n{_body(fields.get('content'))}"


def parse(text: str, keys: Sequence[str]) -> dict[str, Any]:
    """Return every one of `keys`, typed, and `content` where there is text. Other keys are ignored.

    `supersedes` holds an `Example` of each URI and the words of its passage. Raises `InputError`.
    """
    text = text.replace("\r\n", "\n")
    given, body, _ = front_matter.split_own(text) if _has_keys(text) else front_matter.FrontMatter({}, text)
    fields = {key: given.get(key) for key in keys if key in FIELDS}
    fields = clean_fields(with_lists(fields) | ({"content": body} if body.strip() else {}))
    for key in keys:
        if key == _SUPERSEDES:
            fields[key] = _superseded(given.get(key) or [])
        elif key not in FIELDS:
            fields[key] = str(given.get(key) or "")
    return fields


def edited(text: str, changes: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Return the file with these fields replaced. Its other lines, comments and line ends stay."""
    plain = text.replace("\r\n", "\n")
    plain = plain if _has_keys(plain) else render({"content": plain.strip()}, keys)
    entries = {key: _entry(key, changes[key]) for key in keys if key in changes}
    result = front_matter.replaced(
        plain, entries, _body(changes["content"]) if "content" in changes else None
    )
    return result.replace("\n", "\r\n") if "\r\n" in text else result


def form_of(memory: Memory) -> str:
    """Return the file that `memora edit` opens. Nobody merges it, so it has no blank lines."""
    front = "".join(_entry(key, getattr(memory, key)) for key in _FORM_KEYS)
    return f"---\n{front}---\n{memory.content}\n"


def changes_in(path: Path, memory: Memory) -> dict[str, Any]:
    """Return only the fields that a form changes, so that what someone else changed meanwhile stays."""
    given, body, _ = front_matter.split_own(as_text(path.read_bytes(), str(path), unheard, "utf-8"))
    fields = clean_fields(with_lists(given | {"content": body}))
    return {name: value for name, value in fields.items() if value != getattr(memory, name)}


def _has_keys(text: str) -> bool:
    return text.lstrip().startswith("---")


def _body(content: str | None) -> str:
    return f"\n{content}\n" if content else ""


def _entry(key: str, value: object) -> str:
    if not isinstance(value, list | tuple):
        return f"{key}: {_scalar(value)}\n" if value not in (None, "") else f"{key}:\n"
    lines = [f"{key}:\n"]
    for item in value:
        written = item.to_json() if isinstance(item, Example) else item
        if isinstance(written, dict):
            first = "uri" if key == _SUPERSEDES else "text"
            lines.append(f"- {first}: {_scalar(written['text'])}\n  for: {_scalar(written['for'])}\n")
        else:
            lines.append(f"- {_scalar(written)}\n")
    return "".join(lines)


def _scalar(value: object) -> str:
    """Return a value as one line of YAML, which takes JSON's quoting."""
    if isinstance(value, bool):
        return str(value).lower()
    text = iso(value) if isinstance(value, datetime) else str(value)
    if text.isprintable() and not _NEEDS_QUOTES.search(text):
        return text
    return re.sub("[\ufeff\ufffe\uffff]", lambda char: f"\\u{ord(char[0]):x}", dump_json(text))


def _superseded(items: object) -> tuple[Example, ...]:
    found = []
    for item in items if isinstance(items, list) else [items]:
        given = item if isinstance(item, dict) else {"uri": item}
        if not (uri := clean_fields({"uri": given.get("uri")})["uri"]):
            raise InputError('each of supersedes must be a URI, or an object with "uri" and "for".')
        found.append(Example(uri, str(given.get("for") or "") or None))
    return tuple(found)
