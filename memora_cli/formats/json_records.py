"""JSON Lines, read a line at a time, and JSON documents."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate, count
from typing import IO

from memora_cli.fields import quoted
from memora_cli.formats.records import FENCE, Record
from memora_cli.memory import MAX_TEXT_BYTES

MAX_DEPTH = 64
_LONGEST_LINE = 13 * MAX_TEXT_BYTES  # an escape takes six characters for one byte
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep. A memory is one flat object."
_BETWEEN = re.compile(r"[\s,]*")


def read_lines(text: IO[str]) -> Iterator[Record]:
    for number in count(1):
        if not (line := text.readline(_LONGEST_LINE)):
            return
        if len(line) == _LONGEST_LINE and not line.endswith("\n"):
            yield Record(number, problem="a memory holds at most 1 MB, and this line is longer. Split it.")
            while line and not line.endswith("\n"):
                line = text.readline(_LONGEST_LINE)
        # Joining files leaves their byte-order marks inside.
        elif (line := line.lstrip("\ufeff").strip()) and not FENCE.fullmatch(line):
            yield _line(number, line)


def read_document(text: IO[str]) -> Iterator[Record]:
    """An array of objects, or objects one after another. Reading ends at the first syntax error."""
    document = re.sub(f"(?m)^{FENCE.pattern}$", "", text.read())
    if _too_deep(document):
        yield Record(1, problem=_TOO_DEEP)
        return
    opening = re.match(r"\s*(\[?)\s*", document)
    assert opening
    position, line, counted = opening.end(), 1, 0
    end = len(document.rstrip().removesuffix("]" if opening[1] else "").rstrip())
    decode = json.JSONDecoder().raw_decode
    while position < end:
        line, counted = line + document.count("\n", counted, position), position
        try:
            value, position = decode(document, position)
        except ValueError as error:
            yield Record(getattr(error, "lineno", line), problem=_invalid(error))
            return
        yield _record(line, value)
        position = between.end() if (between := _BETWEEN.match(document, position)) else position
    if opening[1] and not document.rstrip().endswith("]"):
        yield Record(line, problem="the array never closes, so the file was cut short. Get a whole copy.")


def _line(number: int, line: str) -> Record:
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        advice = "Keep the other side's lines: your own changes are in your store, and import compares them."
        return Record(number, problem=f"git left a conflict here. {advice}")
    if _too_deep(line):
        return Record(number, problem=_TOO_DEEP)
    try:
        return _record(number, json.loads(line.removesuffix(",")))
    except ValueError as error:
        return Record(number, problem=_invalid(error))


def _record(line: int, value: object) -> Record:
    if isinstance(value, dict):
        return Record(line, value)
    return Record(line, problem=f'a memory is an object like {{"content": "…"}}, not {quoted(value)}.')


def _invalid(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"this is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
    return "this is not valid JSON: a number is too long."


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    marks = re.finditer(r'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', text)
    return any(depth > MAX_DEPTH for depth in accumulate(bool(mark[1]) - bool(mark[2]) for mark in marks))
