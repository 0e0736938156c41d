"""What the caller brings to a request: attachments, regions of its own, and tools."""

import base64
import json
import re
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Any

from memora_cli.context.regions import Json, Priority, Region, content_key, material
from memora_cli.errors import InputError
from memora_cli.fields import quoted
from memora_cli.files import as_text, read_bytes, read_text
from memora_cli.memory import Notify
from memora_cli.text.dates import parse_time
from memora_cli.text.safe import one_line

_MOST_ATTACHED_BYTES = 20_000_000
_IMAGES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}
_REGION_FIELDS: dict[str, tuple[type, str]] = {
    "name": (str, "text"),
    "content": (str, "text"),
    "priority": (int, "a whole number"),
    "required": (bool, "true or false"),
    "expires_at": (str, "a date in quotes"),
    "key": (str, "text"),
}


def attachment(path: Path, notify: Notify, *, images: bool) -> Region:
    """Build a file's region: a text whole, an image as media if the model takes it, the rest by name."""
    data = read_bytes(path, _MOST_ATTACHED_BYTES)

    def region(text: str, key: str = "", media: tuple[str, ...] = ()) -> Region:
        key = key or blake2b(data).hexdigest()
        marked = material("attachment", text, path.name)
        return Region("attachment", path.name, Priority.INPUT, marked, media, required=True, keys=(key,))

    if kind := next((kind for kind, magic in _IMAGES.items() if re.match(magic, data)), None):
        if images:
            url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
            return region("An image, given with this message.", media=(url,))
        notify(f"{path} goes by name only, since context.supports_images is off.")
        return region("An image, which you cannot see.")
    try:
        text = as_text(data, str(path), notify)
    except InputError:
        notify(f"{path} goes by name only, since it is neither text nor an image.")
        return region(f"A file of {len(data):,} bytes, which you cannot read.")
    return region(text, content_key(text))


def extra_regions(given: Path | Mapping[str, Any], notify: Notify) -> list[Region]:
    """Read the regions in a JSON or JSON Lines file. Any other file is the content of one."""
    if isinstance(given, Mapping):
        return [_extra(given, "caller")]
    text = read_text(given, notify)
    if given.suffix.lower() not in (".json", ".jsonl"):
        return [_extra({"content": text}, given.name)]
    records = _records(text, given)
    names = [given.name] if len(records) == 1 else [f"{given.name} #{n + 1}" for n in range(len(records))]
    return list(map(_extra, records, names))


def tool_definitions(given: Path | Mapping[str, Any], notify: Notify) -> list[Json]:
    """Return tools in OpenAI's form. A bare function, with its name at the top, is put into that form."""
    records = [given] if isinstance(given, Mapping) else _records(read_text(given, notify), given)
    functions = [record.get("function", record) for record in records]
    if not all(isinstance(one, Mapping) and isinstance(one.get("name"), str) for one in functions):
        raise InputError(
            f"{'a tool' if isinstance(given, Mapping) else given} must be like "
            '{"type": "function", "function": {"name": "…", "parameters": {…}}}.'
        )
    return [
        {"type": "function", "function": {k: v for k, v in one.items() if k != "type"}} for one in functions
    ]


def _records(text: str, path: Path) -> list[Mapping[str, Any]]:
    """Parse one JSON object, an array of them, or one after another."""
    records: list[Any] = []
    decoder, filled, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := filled.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        records += value if isinstance(value, list) else [value]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold a JSON object, or several.")
    return records


def _extra(record: Mapping[str, Any], origin: str) -> Region:
    given = {name: value for name, value in record.items() if value is not None}
    for name, value in given.items():
        if name not in _REGION_FIELDS:
            fields = ", ".join(_REGION_FIELDS)
            raise InputError(f"{origin}: {quoted(name)} is not a field of a region. The fields are {fields}.")
        kind, wanted = _REGION_FIELDS[name]
        if type(value) is not kind:
            raise InputError(f"{origin}: {name} must be {wanted}, not {quoted(value)}.")
    try:
        expires_at = parse_time(given["expires_at"]) if given.get("expires_at") else None
    except InputError as error:
        raise InputError(f"{origin}: expires_at: {error}") from None
    content, name = given.get("content", ""), one_line(given.get("name", ""), 80) or origin
    return Region(
        "extra",
        name,
        given.get("priority", Priority.EXTRA),
        material("extra", content, name),
        required=given.get("required", False),
        expires_at=expires_at,
        keys=(content_key(content), *([f"key {given['key']}"] if given.get("key") else [])),
    )
