"""Writing memories out, with all that an import needs to give them back."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from memora_cli.errors import Conflict, InputError
from memora_cli.files import writing
from memora_cli.formats import markdown_export, tables
from memora_cli.formats.records import LINKS, REVISIONS, Format
from memora_cli.store import graph, memories, versions
from memora_cli.store.connection import is_part_of
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.text.safe import dump_json

_HEAD_BYTES = 16_000_000
"""Enough for the longest first record."""


def to_stream(db: Database, filter: Filter, kind: Format, out: IO[str]) -> int:
    """Returns the number of memories."""
    with db.read():
        write(_records(db, filter), kind, out)
        return memories.count(db, filter)


def to_file(db: Database, filter: Filter, kind: Format, path: Path, *, force: bool) -> int:
    """An earlier export is replaced once the new one is whole."""
    if path.is_dir() or is_part_of(db.path, path):
        raise InputError(f"{path} is a folder or the store itself. Name a file, such as memories.jsonl.")
    if path.exists() and not path.is_file():  # a pipe or a device, which must stay one
        with path.open("w", encoding="utf-8", newline="") as out:
            return to_stream(db, filter, kind, out)
    if path.exists() and not force and not _is_export(path):
        raise Conflict(
            f"{path} exists and is not an export. Choose another path, or pass --force to replace it."
        )
    # Excel reads a table as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if kind in (Format.CSV, Format.TSV) else "utf-8"
    with writing(path, encoding) as out:
        return to_stream(db, filter, kind, out)


def write(records: Iterable[Mapping[str, Any]], kind: Format, out: IO[str]) -> None:
    """Write records to a stream in one of the formats."""
    if kind is Format.JSONL:
        out.writelines(dump_json(record) + "\n" for record in records)
    elif kind is Format.JSON:
        out.write("[")
        out.writelines(f"{',' * bool(index)}\n{dump_json(record)}" for index, record in enumerate(records))
        out.write("\n]\n")
    elif kind is Format.MARKDOWN:
        markdown_export.write_markdown(records, out)
    else:
        tables.write_table(records, out, "\t" if kind is Format.TSV else ",")


def _records(db: Database, filter: Filter) -> Iterator[dict[str, Any]]:
    for memory in memories.matching(db, filter, order="uri"):
        record = memory.to_json() | {REVISIONS: versions.revisions(db, memory.id)}
        # A URI can quote its text, so a memory that the filter leaves out is not named either.
        links = [f"{kind} {uri}" for kind, uri in graph.links_from(db, memory.id, filter)]
        yield record | {LINKS: links} if links else record


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return (
        not head.strip(b"[]\r\n")
        or re.search(rf'"{REVISIONS}": \[|(?:updated_at|guard).{REVISIONS}'.encode(), head) is not None
    )
