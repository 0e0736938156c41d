"""Writing memories out, with all that an import needs to give them back."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from memora_cli.errors import Conflict, InputError, StoreDamaged
from memora_cli.fields import clean_fields
from memora_cli.files import open_text, unheard, writing
from memora_cli.memory import FIELDS, Notify, Scope
from memora_cli.store import graph, memories, projects, versions
from memora_cli.store.database import Database, is_part_of
from memora_cli.store.filters import Filter
from memora_cli.sync.formats import reading, tables
from memora_cli.sync.formats.records import LINKS, REVISIONS, Format, Record, with_lists
from memora_cli.text.commands import command
from memora_cli.text.safe import count, dump_json, one_line, printable

_HEAD_BYTES = 16_000_000
"""Enough for the longest first record."""
_MOST_NAMED = 3


@dataclass
class _Tally:
    users: Counter[str | None] = field(default_factory=Counter)
    """How many of the written memories each user has."""
    lost: list[int] = field(default_factory=list)
    """The rows that damage made unreadable."""


def to_stream(db: Database, filter: Filter, kind: Format, out: IO[str], *, notify: Notify = unheard) -> int:
    """Write the memories that the filter lets through, and return their number.

    A damaged store raises `StoreDamaged` once every row that can be read is written.
    """
    return _report(db, _write_store(db, filter, kind, out), notify)


def to_file(
    db: Database, filter: Filter, kind: Format, path: Path, *, force: bool, notify: Notify = unheard
) -> int:
    """Write a file, and return the number of memories. An earlier export goes once the new one is whole."""
    if path.is_dir() or is_part_of(db.path, path):
        raise InputError(f"{path} is a folder or the store itself. Name a file, such as memories.jsonl.")
    if path.exists() and not path.is_file():  # a pipe or a device, which must stay one
        with path.open("w", encoding="utf-8", newline="") as out:
            return to_stream(db, filter, kind, out, notify=notify)
    if path.exists() and not force:
        _refuse_to_lose(db, path)
    # Excel reads a table as UTF-8 only if it starts with a byte-order mark.
    with writing(path, "utf-8-sig" if kind in (Format.CSV, Format.TSV) else "utf-8") as out:
        tally = _write_store(db, filter, kind, out)
        if tally.lost and path.exists() and not force:
            raise StoreDamaged(
                f"{db.path} is damaged, and {path} may hold what it has lost. "
                "Export to a new file, or pass --force."
            )
    return _report(db, tally, notify)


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


def _write_store(db: Database, filter: Filter, kind: Format, out: IO[str]) -> _Tally:
    tally = _Tally()

    def records() -> Iterator[dict[str, Any]]:
        for memory in memories.readable(db, filter, tally.lost):
            tally.users[memory.user] += 1
            record: dict[str, Any] = memory.to_json() | {REVISIONS: []}
            with suppress(StoreDamaged):
                record[REVISIONS] = versions.revisions(db, memory.id)
                # A URI can quote its text, so a memory that the filter leaves out is not named either.
                if links := graph.links_from(db, memory.id, filter):
                    record[LINKS] = [f"{kind} {uri}" for kind, uri in links]
            yield record

    with db.read():
        write(records(), kind, out)
    return tally


def _report(db: Database, tally: _Tally, notify: Notify) -> int:
    """Warn of personal memories, raise for lost ones, and return the number written."""
    written = tally.users.total()
    if personal := written - tally.users[None]:
        users = _some(sorted(user for user in tally.users if user))
        notify(f"The export holds {count(personal, 'personal memory')} (user {users}). Share it with care.")
    if tally.lost:
        raise StoreDamaged(
            f"{db.path} is damaged: {count(len(tally.lost), 'memory')} could not be read. "
            f"The other {written:,} were exported; `memora restore PATH` brings back a backup."
        )
    return written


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
                unseen = [_named(record) for record in records if not _is_seen(db, record)]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Pass --force to replace it.") from None
    if unseen:
        raise Conflict(
            f"{path} holds {count(len(unseen), 'row')} that this store has never seen or has deleted: "
            f"{_some(unseen)}. Run `{command('import', path)}` first, or pass --force to drop "
            f"{'it' if len(unseen) == 1 else 'them'}. The file is unchanged."
        )


def _is_seen(db: Database, record: Record) -> bool:
    """Tell whether a row is a state that one of the store's memories has had or has merged."""
    try:
        fields = clean_fields(
            with_lists({name: value for name, value in record.fields.items() if name in FIELDS})
        )
    except InputError:
        return False
    project = fields.get("project")
    scope = Scope(fields.get("agent"), fields.get("user"), project and projects.canonical(db, project))
    candidates = (
        memories.by_id(db, fields.get("id", "")),
        memories.by_uri(db, fields["uri"], scope) if fields.get("uri") else None,
        None if fields.get("uri") else memories.by_content(db, fields.get("content", ""), scope),
    )
    for ours in filter(None, candidates):
        theirs = replace(ours, **{name: value for name, value in fields.items() if value or name != "uri"})
        # Import takes no guard from a repository's file, and gives a project its name in this store.
        states = (theirs, replace(theirs, guard=ours.guard, project=ours.project))
        if set(map(versions.revision, states)) & set(versions.revisions(db, ours.id)):
            return True
    return False


def _named(record: Record) -> str:
    return one_line(str(record.fields.get("uri") or f"line {record.line}"), 80)


def _some(names: list[str]) -> str:
    first = ", ".join(names[:_MOST_NAMED])
    return f"{first} and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else first
