"""CSV and TSV, as spreadsheets save and open them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

from memora_cli.errors import InputError
from memora_cli.memory import FIELDS, LIST_FIELDS
from memora_cli.sync.formats.records import (
    FENCE,
    LINKS,
    LONGEST_LINE,
    REVISIONS,
    Record,
    by_field,
    field_named,
    split_list,
)
from memora_cli.text.safe import dump_json, printable

_HEADER_WITHIN = 30
_NO_HEADER = "no row names a content column. Put a header such as uri,content,tags above the memories."
_NEEDS_GUARD = r"""'*[=+\-@＝＋－＠]|'+\""""
"""A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""


def read_table(text: IO[str]) -> Iterator[Record]:
    """Yield a record for each row below the header, or what is wrong with it."""
    csv.field_size_limit(LONGEST_LINE)  # `clean_fields` holds the real limit, and explains it
    unread = _lines(text)
    top = list(islice(unread, _HEADER_WITHIN))
    if not (found := find_header(top)):
        if any(line.strip() for line in top):
            yield Record(1, problem=_NO_HEADER)
        return
    above, delimiter = found
    header = _cells(top[above], delimiter)
    names = [field_named(cell) for cell in header]
    if twice := next((cell for cell in header if field_named(cell) and header.count(cell) > 1), None):
        yield Record(above + 1, problem=f"two columns are named {twice}. Remove or rename one.")
        return
    header = header[: max(index for index, cell in enumerate(header) if cell) + 1]
    lines = chain(top[above + 1 :], unread)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = above + 2 + rows.line_num
        try:
            row = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error:
            advice = 'Put the whole cell in quotes, and write a quote inside it as "".'
            yield Record(line, problem=f"a quote is not closed, or text follows it. {advice}")
            continue
        is_header_again = [field_named(cell) for cell in row] == names
        if any(row) and not is_header_again and not FENCE.fullmatch("".join(row)):
            yield _record(line, header, row, delimiter)


def find_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """Return the index and delimiter of the line that names the most fields, content among them."""
    best, most = None, 0
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",\t;|，":
            names = set(filter(None, map(field_named, _cells(line[:2000], delimiter))))
            if "content" in names and len(names) > most:
                best, most = (index, delimiter), len(names)
    return best


def starts_a_table(lines: Sequence[str]) -> bool:
    """Tell a table from prose in which a word such as `text` happens to stand between commas."""
    if not (found := find_header(lines)):
        return False
    cells = list(filter(None, _cells(lines[found[0]][:2000], found[1])))
    is_terse = all(len(cell.split()) <= 3 and not cell.endswith((".", "。")) for cell in cells)
    return sum(map(bool, map(field_named, cells))) > 1 or (is_terse and (found[0] == 0 or len(cells) > 1))


def write_table(records: Iterable[Mapping[str, Any]], out: IO[str], delimiter: str = ",") -> None:
    columns = (*FIELDS, REVISIONS, LINKS)
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([guarded(_flat(name, record.get(name))) for name in columns] for record in records)


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError("has a row over the limit of 1 MB for a memory. Split it.")
        yield line


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _record(line: int, header: list[str], row: list[str], delimiter: str) -> Record:
    named = len(header)
    if any(row[named:]):
        advice = f"Put quotes around a cell that holds {json.dumps(delimiter, ensure_ascii=False)}."
        return Record(line, problem=f"the row has {len(row)} cells and the header {named}. {advice}")
    fields = by_field({name: _unguarded(cell) for name, cell in zip(header, row, strict=False) if name})
    lists = {name: split_list(name, fields[name]) for name in (*LIST_FIELDS, LINKS) if name in fields}
    return Record(line, fields | lists)


def _flat(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else ""
    if not isinstance(value, list):
        return "" if value is None else str(value)
    joined = "; ".join(map(str, value))
    return joined if split_list(name, joined) == value else dump_json(value)


def guarded(text: str) -> str:
    """Return a cell that neither a spreadsheet nor a terminal acts on, and that `_unguarded` gives back."""
    if printable(text) != text:
        return "'" + dump_json(text)
    return "'" + text if re.match(_NEEDS_GUARD, text) else text


def _unguarded(cell: str) -> str:
    if cell.startswith("'\""):
        with suppress(ValueError):
            return str(json.loads(cell[1:]))
    return cell[1:] if cell.startswith("'") and re.match(_NEEDS_GUARD, cell[1:]) else cell
