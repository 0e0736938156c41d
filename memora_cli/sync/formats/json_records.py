"""Reading memories and prompts from JSON Lines, a line at a time, and memories from JSON documents."""

import io
import json
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any

from memora_cli.errors import InputError
from memora_cli.fields import quoted
from memora_cli.files import as_text, read_bytes
from memora_cli.json_stream import MAX_DEPTH, TOO_DEEP, Scanner
from memora_cli.memory import Notify
from memora_cli.sync.formats.records import FENCE, LONGEST_LINE, Record

_LARGEST_PROMPT_FILE = 8_000_000


def read_lines(text: IO[str]) -> Iterator[Record]:
    """Yield a record for each line, or what is wrong with it."""
    for number in count(1):
        if not (line := text.readline(LONGEST_LINE)):
            return
        if len(line) == LONGEST_LINE and not line.endswith("\n"):
            yield Record(number, problem="a memory holds at most 1 MB, and this line is longer. Split it.")
            while line and not line.endswith("\n"):
                line = text.readline(LONGEST_LINE)
        # Joining files leaves their byte-order marks inside.
        elif (line := line.lstrip("\ufeff").strip()) and not FENCE.fullmatch(line):
            yield _line(number, line)


def read_document(text: IO[str]) -> Iterator[Record]:
    """Yield an array's objects, or objects that follow each other, up to the first syntax error."""
    scanner = Scanner(text)
    try:
        for value in scanner:
            yield _record(scanner.line, value)
    except ValueError as error:
        yield Record(scanner.line, problem=str(error))


def read_prompt_records(path: str, notify: Notify) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the place and object of each line with a prompt or an action. `-` is standard input."""
    name = "standard input" if path == "-" else path
    limit = _LARGEST_PROMPT_FILE
    data = sys.stdin.buffer.read(limit + 1) if path == "-" else read_bytes(Path(path), limit)
    if len(data) > limit:
        raise InputError(f"{name} is over the limit of {limit // 1_000_000} MB. Give a part of it.")
    for number, given, _ in read_lines(io.StringIO(as_text(data, name, notify))):
        record = dict(given)
        if record.keys() & {"file", "command", "error"}:
            record.setdefault("prompt", "")
        if not isinstance(record.get("prompt"), str):
            raise InputError(f'{name} line {number}: each line must be JSON like {{"prompt": "…"}}.')
        yield f"{name} line {number}", record


def _line(number: int, line: str) -> Record:
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        advice = "Keep the other side's lines: your own changes are in your store, and import compares them."
        return Record(number, problem=f"git left a conflict here. {advice}")
    try:
        return _record(number, json.loads(line.removesuffix(",")))
    except ValueError as error:
        return Record(number, problem=f"this is not valid JSON: {str(error).replace('line 1 ', '')}.")
    except RecursionError:
        return Record(number, problem=TOO_DEEP)


def _record(line: int, value: object) -> Record:
    if _is_deeper(value, MAX_DEPTH):
        return Record(line, problem=TOO_DEEP)
    if isinstance(value, dict):
        return Record(line, value)
    return Record(line, problem=f'a memory is an object like {{"content": "…"}}, not {quoted(value)}.')


def _is_deeper(value: object, levels: int) -> bool:
    inner = list(value.values()) if isinstance(value, dict) else value
    return isinstance(inner, list) and (not levels or any(_is_deeper(item, levels - 1) for item in inner))
