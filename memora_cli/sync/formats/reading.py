"""Telling a file's format, and reading it as records."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from memora_cli import json_stream
from memora_cli.errors import InputError
from memora_cli.fields import DEFAULTS
from memora_cli.memory import Notify
from memora_cli.sync.formats import json_records, markup, other_tools, tables
from memora_cli.sync.formats.records import FENCE, SUFFIXES, Format, Record, by_field
from memora_cli.text.digests import digest

PROSE_NAMES = (".cursorrules", ".windsurfrules", ".clinerules", ".roorules", ".goosehints", ".rules")

_MAX_EXPORT_CHARS = 100_000_000
"""A Markdown export is held in memory, at up to four bytes a character."""
_MAX_PROSE_BYTES, _MAX_PROSE_LINES = 5_000_000, 100_000
"""The parser makes several objects of each line, and all sections are matched with each other."""

EXPORT_MARK = "<!-- memora "
"""Opens the comment that has a memory's fields in a Markdown export."""
_EXPORTED = re.compile(rf"^(?:## .*\n+)?{EXPORT_MARK}(.*)", re.MULTILINE)

_PEEK = 8192
_ROLE_KEYS = ("role", "sender", "from", "author", "speaker", "角色")
_ASSISTANT = re.compile(r"(?i)as+is?tant|ai|model|bot|(?:chat)?gpt|claude|gemini|助手|助理")
_USER = re.compile(r"(?i)user|human|用户|用戶")
_CHAT_WITHIN = 20
_OF_A_MEMORY = {"uri", "memory", "revisions", "tags", "trigger", "terms"}
_OF_A_TRANSCRIPT = {"mapping", "chat_messages", "sessionId", "payload", *json_stream.LISTS} - {"conversation"}


class Contents(NamedTuple):
    is_prose: bool
    """Whether people wrote it as text, where an export in Markdown holds records."""
    records: Iterator[Record]


def format_named(path: str | PurePath) -> Format | None:
    """Return the format that a file's name promises, if any."""
    path = PurePath(path)
    if path.name.lower() in PROSE_NAMES or path.suffix.lower() in markup.SUFFIXES:
        return Format.MARKDOWN
    return SUFFIXES.get(path.suffix.lower())


def format_of(text: IO[str], named: Format | None) -> Format:
    """Return the format that the name gives, else the text. JSON and JSON Lines go by each other's names."""
    start = text.tell()
    head = re.sub(f"^{FENCE.pattern}\n(?=[\\[{{])", "", text.read(_PEEK).lstrip())
    text.seek(start)
    if named in (Format.CSV, Format.TSV, Format.MARKDOWN):
        return named
    envelope = rf'\{{[^{{\[]*"(?:{"|".join(other_tools.ENVELOPES)})": ?\['
    if re.match(rf"\[(?!\[[^\W\d])\s*(?:[\[\]{{\"]|$)|\{{[ \t]*\n|{envelope}", head):
        return Format.JSON
    if named is Format.JSON and not re.match(r"\{.*\}\s*\n|\{.*$", head):
        return Format.JSON
    lines = [line for line in head.split("\n") if line.strip()]
    objects = sum(line.startswith('{"') for line in lines)
    if named or re.match(r"\{(?![{%])|<<<<<<<", head):
        return Format.JSONL
    if re.match(r"#+ |---\s|<", head):
        return Format.MARKDOWN
    if 2 * objects >= len(lines) and "```" not in head:
        return Format.JSONL
    return Format.CSV if tables.starts_a_table(lines) else Format.MARKDOWN


def read(text: IO[str], kind: Format, name: str, left_out: Notify) -> Contents:
    """Start reading. `name` stands for prose in its URIs, and `left_out` is told what is not used.

    A file that holds no memories at all raises `InputError`, whose message follows the file's name.
    """
    if kind is not Format.MARKDOWN:
        readers = {Format.JSONL: json_records.read_lines, Format.JSON: json_records.read_document}
        records = _unless_a_chat(readers.get(kind, tables.read_table)(text))
        return Contents(False, other_tools.translate(records, left_out))
    if "\0" in (whole := text.read(_MAX_EXPORT_CHARS + 1)):
        raise InputError("is binary data, not text. Give a text file.")
    if _EXPORTED.match(whole.lstrip()) and len(whole) <= _MAX_EXPORT_CHARS:
        return Contents(False, _read_markdown_export(whole))
    if len(whole.encode()) > _MAX_PROSE_BYTES or whole.count("\n") > _MAX_PROSE_LINES:
        raise InputError("is over the limit of 5 MB or 100,000 lines, or 100 MB for an export. Split it.")
    from memora_cli.sync.formats.markdown import read_markdown

    name = name or f"pasted_{digest(whole).hex()[:4]}"
    return Contents(True, read_markdown(markup.as_markdown(whole, name), name, left_out))


def _read_markdown_export(text: str) -> Iterator[Record]:
    entries = list(_EXPORTED.finditer(text))
    line, counted = 1, 0
    for entry, end in zip(entries, [*(entry.start() for entry in entries[1:]), len(text)], strict=True):
        line, counted = line + text.count("\n", counted, entry.start(1)), entry.start(1)
        try:
            fields = {**json.loads(entry[1].rstrip().removesuffix("-->"))}
        except (ValueError, TypeError, RecursionError):
            yield Record(line, problem="the memora comment is not a JSON object. Mend it, or export again.")
        else:
            yield Record(line, dict.fromkeys(DEFAULTS) | {"content": text[entry.end() : end]} | fields)


def _unless_a_chat(records: Iterator[Record]) -> Iterator[Record]:
    first = list(islice(records, _CHAT_WITHIN))
    if _is_chat([record.fields for record in first]):
        raise InputError("holds a conversation, not memories. `memora conversation import` reads it.")
    return chain(first, records)


def _is_chat(entries: Sequence[Mapping[str, Any]]) -> bool:
    if any(_OF_A_MEMORY & entry.keys() for entry in entries):
        return False
    if any(_OF_A_TRANSCRIPT & entry.keys() and "content" not in by_field(entry) for entry in entries):
        return True
    # A note may have an author or a role too, but no assistant answers it.
    names: set[str] = set()
    for entry in entries:
        speakers = {
            key.lower(): str(value).strip() for key, value in entry.items() if key.lower() in _ROLE_KEYS
        }
        if _USER.fullmatch(speakers.get("role", "")) or _ASSISTANT.fullmatch(speakers.get("role", "")):
            return True
        names |= set(speakers.values())
    return any(map(_USER.fullmatch, names)) and any(map(_ASSISTANT.fullmatch, names))
