"""Choosing the reader or the writer for a format."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from memora_cli.formats import json_records, markdown_export, tables
from memora_cli.formats.records import FENCE, Format, Record
from memora_cli.text.digests import digest
from memora_cli.text.safe import dump_json

_PEEK = 8192


def format_of(text: IO[str], named: Format | None) -> Format:
    """The format that the name gives, else the text. JSON and JSON Lines go by each other's names."""
    start = text.tell()
    head = re.sub(f"^{FENCE.pattern}\n(?=[\\[{{])", "", text.read(_PEEK).lstrip())
    text.seek(start)
    if named in (Format.CSV, Format.TSV, Format.MARKDOWN):
        return named
    if re.match(r"\[\s*(?:[\[\]{\"]|$)|\{[ \t]*\n", head) or (
        named is Format.JSON and not re.match(r"\{.*\}\s*\n|\{.*$", head)
    ):
        return Format.JSON
    if named or head.startswith(("{", "<<<<<<<")):
        return Format.JSONL
    if re.match(r"#+ |---\s|<", head):
        return Format.MARKDOWN
    if tables.find_header(head.split("\n")):
        return Format.CSV
    return Format.MARKDOWN if re.search(r"(?m)^(?:#+|[-*]) ", head) else Format.JSONL


def read(text: IO[str], kind: Format, name: str | None) -> Iterator[Record]:
    """`name` stands for a Markdown file in the URIs of its memories. Without one, its text does."""
    if kind is Format.JSONL:
        return json_records.read_lines(text)
    if kind is Format.JSON:
        return json_records.read_document(text)
    if kind is not Format.MARKDOWN:
        return tables.read_table(text)
    if markdown_export.is_export(whole := text.read()):
        return markdown_export.read_export(whole)
    from memora_cli.formats.markdown import read_markdown

    return read_markdown(whole, name or f"pasted_{digest(whole).hex()[:4]}")


def write(records: Iterable[Mapping[str, Any]], kind: Format, out: IO[str]) -> None:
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
