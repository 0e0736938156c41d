"""The Markdown that `export` writes: text to read and edit, with the other fields in a comment above it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from memora_cli.fields import DEFAULTS
from memora_cli.sync.formats.records import Record
from memora_cli.text.safe import dump_json, one_line, printable

MARK = "<!-- memora "
_ENTRY = re.compile(rf"^(?:## .*\n+)?{MARK}(.*)", re.MULTILINE)


def is_export(text: str) -> bool:
    return _ENTRY.match(text.lstrip()) is not None


def write_markdown(records: Iterable[Mapping[str, Any]], out: IO[str]) -> None:
    for record in records:
        body = printable(record["content"]).replace(MARK, MARK.replace("<", "&lt;"))
        fields = {
            name: value for name, value in record.items() if value not in (None, []) and value is not False
        }
        if body == record["content"]:  # otherwise the comment holds the exact text
            del fields["content"]
        comment = dump_json(fields).replace(">", "\\u003e")
        heading = printable(one_line(record["title"] or record["uri"]))
        out.write(f"## {heading}\n{MARK}{comment} -->\n\n{body}\n\n")


def read_export(text: str) -> Iterator[Record]:
    entries = list(_ENTRY.finditer(text))
    line, counted = 1, 0
    for entry, end in zip(entries, [*(entry.start() for entry in entries[1:]), len(text)], strict=True):
        line, counted = line + text.count("\n", counted, entry.start(1)), entry.start(1)
        try:
            fields = {**json.loads(entry[1].rstrip().removesuffix("-->"))}
        except (ValueError, TypeError, RecursionError):
            yield Record(line, problem="the memora comment is not a JSON object. Mend it, or export again.")
        else:
            yield Record(line, dict.fromkeys(DEFAULTS) | {"content": text[entry.end() : end]} | fields)
