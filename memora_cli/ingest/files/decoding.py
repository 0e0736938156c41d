"""Reading a file as text, however it was saved."""

import codecs
import io
import re
from typing import IO

from memora_cli.errors import InputError
from memora_cli.ingest.files.records import Notify

_BLOCK = 1 << 16
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # it begins like UTF-16's, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"SQLite format 3\0": "is a database. `memora restore` reads a backup",
    b"PK\3\4": "is a workbook or an archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "is an Office file. Save it as CSV",
    b"\x1f\x8b": "is compressed. Unpack it",
    b"%PDF-": "is a PDF. Save its text as Markdown",
}


def decoded(file: IO[bytes], name: str, encoding: str | None, notify: Notify) -> IO[str]:
    """The text of a seekable file, with plain line ends and no byte-order mark. All of it decodes."""
    if encoding:
        _require(file, name, _known(encoding))
    else:
        encoding = _detect(file, name, notify)
    file.seek(0)
    text = io.TextIOWrapper(file, encoding)
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"{encoding} is not an encoding. Try utf-8, gb18030, big5 or cp1252.") from None
    return encoding


def _detect(file: IO[bytes], name: str, notify: Notify) -> str:
    file.seek(0)
    head = file.read(_BLOCK)
    for magic, advice in _NOT_TEXT.items():
        if head.startswith(magic):
            raise InputError(f"{name} {advice}.")
    marked = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    if not marked and head.count(0) > len(head) // 20 and re.search(rb"[\n -~]\0[\n -~]\0", head):
        marked = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if marked:
        return _require(file, name, marked)
    if (failure := _first_failure(file, "utf-8")) is None:
        return "utf-8"
    legacy = _legacy_encoding(failure[1])
    if legacy and _first_failure(file, legacy) is None:
        notify(f"{name} is not UTF-8 and was read as {legacy}. --encoding names another.")
        return legacy
    raise _undecodable(name, "UTF-8", failure[0])


def _legacy_encoding(sample: bytes) -> str | None:
    """Nearly any bytes decode as GB18030 and as Windows-1252, so the result has to look like text too."""
    high = sum(byte > 127 for byte in sample)
    if len(sample.decode(errors="ignore").encode()) - (len(sample) - high) > 0.8 * high:
        return None  # UTF-8 with a damaged spot
    common_han = re.findall(
        rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]", sample.decode("gb18030", "ignore").encode("gb2312", "ignore")
    )
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    if 2 * len(common_han) > 0.55 * high and (in_runs or not re.search(rb"[a-z][\xc0-\xff]", sample)):
        return "gb18030"
    return "cp1252" if in_runs < 0.2 * high else None


def _require(file: IO[bytes], name: str, encoding: str) -> str:
    if failure := _first_failure(file, encoding):
        raise _undecodable(name, encoding, failure[0])
    return encoding


def _undecodable(name: str, encoding: str, line: int) -> InputError:
    return InputError(
        f"{name} line {line}: this is not {encoding} text. Save the file as UTF-8, "
        "or name its encoding with --encoding."
    )


def _first_failure(file: IO[bytes], encoding: str) -> tuple[int, bytes] | None:
    """The first line that doesn't decode, and the bytes around it."""
    file.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    while True:
        block = file.read(_BLOCK)
        try:
            line += decoder.decode(block, final=not block).count("\n")
        except UnicodeError as error:
            around = getattr(error, "object", block)
            return line + around.count(b"\n", 0, getattr(error, "start", 0)), around + file.read(_BLOCK)
        if not block:
            return None
