"""Putting a question about users' text to the LLM, and reading an answer that keeps loosely to its form."""

import re
from collections.abc import Mapping
from typing import Any

from memora_cli.errors import ProviderError
from memora_cli.models.llm.replies import parse_json
from memora_cli.text.safe import dump_json

Entry = Mapping[str, Any]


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
        found = [one for one in value if _is_entry(one, keys)]
        return found if found or not value else None
    if not isinstance(value, dict) or not depth or field(value, "error", "errors"):
        return None
    if isinstance(listed := value.get(name), list):
        entries = [one if isinstance(one, dict) else {keys[0]: one} for one in listed]
        return _entries(entries, name, keys)
    if _is_entry(value, keys):
        return [value]
    # An empty list says "nothing" only where it is all that the object holds.
    inner = (_entries(one, name, keys, depth - 1) for one in value.values() if one or len(value) == 1)
    return next((found for found in inner if found is not None), None)


def _is_entry(value: object, keys: tuple[str, ...]) -> bool:
    """Tell an entry from an object that holds the entries under one of the keys."""
    told = field(value, *keys) if isinstance(value, dict) else None
    return told is not None and not isinstance(told[0] if isinstance(told, list) else told, dict)


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()
