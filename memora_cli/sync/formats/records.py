"""What every reader yields, and the names that people give to fields."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from memora_cli.fields import quoted
from memora_cli.memory import FIELDS, LIST_FIELDS, MAX_TEXT_BYTES, Notify, Scope

REVISIONS = "revisions"
"""An export adds this key to a memory's fields: a digest of each state that it has had."""
LINKS = "links"
"""And this one where the memory links to others: `KIND URI` for each."""

LONGEST_LINE = 13 * MAX_TEXT_BYTES  # an escape takes six characters for one byte
FENCE = re.compile(r"```[a-z]*")
"""A line above or below data that was copied from a chat."""


_ALIASES = {
    "content": "text body memory 内容 正文",
    "title": "标题",
    "type": "类型",
    "tags": "tag 标签",
    "terms": "term keywords 术语 关键词",
    "facts": "fact",
    "topics": "topic 主题",
    "participants": "participant",
    "trigger": "触发条件",
    "priority": "优先级",
    "status": "状态",
    "project": "项目",
    "event_at": "date 日期",
    "expires_at": "expires",
    "examples": "example 示例",
    "paths": "globs 路径",
    "commands": "命令",
}
_NAMES = {name.replace("_", ""): name for name in (*FIELDS, REVISIONS, LINKS)} | {
    alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()
}
_SENTENCES = r"[^;；\n]+"
_ITEM = {
    "facts": _SENTENCES,
    "examples": _SENTENCES,
    "commands": r"(?:[^;；,，、\n]|,(?! ))+",
    LINKS: r"(?:[^;；,，\n]|,(?! ))+",
    "paths": r"(?:\{[^{}]*\}|[^;；,，、|\n])+",
}
"""What one item of a list looks like in text, for the fields whose items may hold a comma."""


class Format(StrEnum):
    JSONL = "jsonl"
    JSON = "json"
    CSV = "csv"
    TSV = "tsv"
    MARKDOWN = "markdown"


SUFFIXES = {f".{kind}": kind for kind in Format} | {
    ".ndjson": Format.JSONL,
    ".md": Format.MARKDOWN,
    ".mdc": Format.MARKDOWN,
}


class Options(NamedTuple):
    """How to import. `Files.import_file` explains each."""

    format: Format | None = None
    encoding: str | None = None
    scope: Scope = Scope()
    unscoped: bool = False
    skip_invalid: bool = False
    keep_secrets: bool = False


class Record(NamedTuple):
    """One memory as a file gives it, unchecked, or the reason why that line gives none."""

    line: int
    fields: Mapping[str, Any] = {}
    problem: str | None = None

    def known_fields(self) -> dict[str, Any]:
        """Return those of its keys that are fields of a memory, with their lists split."""
        return with_lists({name: value for name, value in self.fields.items() if name in FIELDS})


@lru_cache(maxsize=256)
def field_named(key: str) -> str | None:
    """Return the field that a column or key means, whatever its case and spacing."""
    return _NAMES.get(re.sub(r"[\s_\ufeff-]+", "", key).lower())


def by_field(given: Mapping[str, Any]) -> dict[str, Any]:
    """Put the fields' own names on the keys. Where two keys mean one field, the exact name has it."""
    named: dict[str, Any] = {}
    for key, value in given.items():
        name = field_named(key) or key
        named[key if name in named or name in given else name] = value
    return named


def with_lists(given: Mapping[str, Any]) -> dict[str, Any]:
    """Split each list that was typed as one text."""
    typed = (name for name in LIST_FIELDS if isinstance(given.get(name), str))
    return {**given, **{name: split_list(name, given[name]) for name in typed}}


def links_in(value: object, left_out: Notify) -> Iterator[tuple[str, str]]:
    """Yield the kind and URI of each link: `KIND URI`, a URI alone, or an object with `kind` and `uri`."""
    items = split_list(LINKS, value) if isinstance(value, str) else value or []
    for item in items if isinstance(items, list) else [items]:
        written = str(item)
        if isinstance(item, dict):
            target = item.get("uri") or item.get("target") or item.get("to")
            written = f"{item.get('kind') or item.get('type') or ''} {target}"
        if link := re.fullmatch(r"(?:([\w-]+):?\s+)?((?!https?:)[^\s:/]+://\S+)", written.strip()):
            yield link[1] or "related", link[2]
        else:
            left_out(f'the link {quoted(item)}. A link is a kind and a URI, like "related team://ci/cache".')


def split_list(name: str, text: str) -> list[Any]:
    """Return the items of a list that was typed as one text: a JSON array, or items with separators."""
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
    return [item.strip() for item in re.findall(_ITEM.get(name, r"[^;；,，、|\n]+"), text) if item.strip()]
