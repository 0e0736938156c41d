"""Writing memories out, with all that an import needs to give them back."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from memora_cli.errors import Conflict, InputError, StoreDamaged
from memora_cli.fields import clean_fields
from memora_cli.files import open_text, unheard, writing
from memora_cli.memory import Notify
from memora_cli.store import graph, memories, projects, versions
from memora_cli.store.database import Database, is_part_of
from memora_cli.store.filters import Filter
from memora_cli.sync import merging
from memora_cli.sync.formats import reading, tables
from memora_cli.sync.formats.records import LINKS, REVISIONS, Format, Record
from memora_cli.text.commands import command
from memora_cli.text.safe import count, dump_json, one_line, printable, some

_HEAD_BYTES = 16_000_000
"""Enough for the longest first record."""


def to_stream(db: Database, wanted: Filter, kind: Format, out: IO[str], notify: Notify) -> int:
    """Write the memories that the filter lets through, and return their number.

    A damaged store raises `StoreDamaged` once every row that can be read is written.
    """
    users: Counter[str | None] = Counter()
    lost: list[int] = []

    def records() -> Iterator[dict[str, Any]]:
        for memory in memories.readable(db, wanted, lost):
            users[memory.user] += 1
            record: dict[str, Any] = memory.to_json() | {REVISIONS: []}
            with suppress(StoreDamaged):
                record[REVISIONS] = versions.revisions(db, memory.id)
                # A URI can quote its text, so a memory that the filter leaves out is not named either.
                if links := graph.links_from(db, memory.id, wanted):
                    record[LINKS] = [f"{kind} {uri}" for kind, uri in links]
            yield record

    with db.read():
        write(records(), kind, out)
    if personal := users.total() - users[None]:
        named = some(sorted(user for user in users if user))
        notify(f"The export holds {count(personal, 'personal memory')} (user {named}). Share it with care.")
    if lost:
        raise StoreDamaged(
            f"{db.path} is damaged: {count(len(lost), 'memory')} could not be read. "
            f"The other {users.total():,} were exported; `memora restore PATH` brings back a backup."
        )
    return users.total()


def to_file(db: Database, wanted: Filter, kind: Format, path: Path, notify: Notify, *, force: bool) -> int:
    """Write a file, and return the number of memories. An earlier export goes once the new one is whole."""
    if path.is_dir() or is_part_of(db.path, path):
        raise InputError(f"{path} is a folder or the store itself. Name a file, such as memories.jsonl.")
    if path.exists() and not path.is_file():  # a pipe or a device, which must stay one
        with path.open("w", encoding="utf-8", newline="") as out:
            return to_stream(db, wanted, kind, out, notify)
    if path.exists() and not force:
        _refuse_to_lose(db, path)
    # Excel reads a table as UTF-8 only if it starts with a byte-order mark.
    with writing(path, "utf-8-sig" if kind in (Format.CSV, Format.TSV) else "utf-8") as out:
        try:
            return to_stream(db, wanted, kind, out, notify)
        except StoreDamaged as error:
            damage = error  # raised once the rows that could be read are in place
            if path.exists() and not force:
                raise StoreDamaged(
                    f"{db.path} is damaged, and {path} may hold what it has lost. "
                    "Export to a new file, or pass --force."
                ) from None
    raise damage


def write(records: Iterable[Mapping[str, Any]], kind: Format, out: IO[str]) -> None:
    """Write records to a stream in one of the formats."""
    if kind is Format.JSONL:
        out.writelines(dump_json(record) + "\n" for record in records)
    elif kind is Format.JSON:
        out.write("[")
        out.writelines(f"{',' if index else ''}\n{dump_json(record)}" for index, record in enumerate(records))
        out.write("\n]\n")
    elif kind is Format.MARKDOWN:
        _write_markdown(records, out)
    else:
        tables.write_table(records, out, "\t" if kind is Format.TSV else ",")


def _write_markdown(records: Iterable[Mapping[str, Any]], out: IO[str]) -> None:
    """Write each text to be read and edited, with the other fields in a comment above it."""
    mark = reading.EXPORT_MARK
    for record in records:
        body = printable(record["content"]).replace(mark, mark.replace("<", "&lt;"))
        fields = {
            name: value for name, value in record.items() if value not in (None, []) and value is not False
        }
        if body == record["content"]:  # otherwise the comment holds the exact text
            del fields["content"]
        comment = dump_json(fields).replace(">", "\\u003e")
        heading = printable(one_line(record["title"] or record["uri"]))
        out.write(f"## {heading}\n{mark}{comment} -->\n\n{body}\n\n")


def _refuse_to_lose(db: Database, path: Path) -> None:
    """Raise `Conflict` unless the file is an export, and the store has seen all that it says."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if not head.strip(b"[]\r\n"):
                return
            if not re.search(rf'"{REVISIONS}": ?\[|(?:updated_at|guard).{REVISIONS}'.encode(), head):
                raise Conflict(
                    f"{path} exists and is not an export. Choose another path, or pass --force to replace it."
                )
            with open_text(file, str(path), unheard) as text, db.read():
                # By its text, since --format may have overruled the file's name.
                records = reading.read(text, reading.format_of(text, None), "", unheard).records
                unseen = [(row.line, row.fields.get("uri")) for row in records if not _is_seen(db, row)]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Pass --force to replace it.") from None
    if unseen:
        names = [one_line(str(uri or f"line {line}"), 80) for line, uri in unseen]
        raise Conflict(
            f"{path} holds {count(len(unseen), 'row')} that this store has never seen or has deleted: "
            f"{some(names)}. Run `{command('import', path)}` first, or pass --force to drop "
            f"{'it' if len(unseen) == 1 else 'them'}. The file is unchanged."
        )


def _is_seen(db: Database, record: Record) -> bool:
    """Tell whether a row is a state that one of the store's memories has had or has merged."""
    try:
        fields = clean_fields(record.known_fields())
    except InputError:
        return False
    if not fields.get("uri"):
        fields.pop("uri", None)
    if fields.get("project"):
        fields["project"] = projects.canonical(db, fields["project"])
    for ours in filter(None, [memories.by_id(db, fields.get("id", "")), merging.target(db, fields)]):
        theirs = replace(ours, **fields)
        # Import takes no guard from a repository's file.
        states = (theirs, replace(theirs, guard=ours.guard, project=ours.project))
        if set(map(versions.revision, states)) & set(versions.revisions(db, ours.id)):
            return True
    return False
