"""Reading files as text, and writing them whole or not at all."""

import codecs
import io
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from memora_cli.errors import InputError, StoreError
from memora_cli.memory import MAX_TEXT_BYTES, Notify

_SUFFIX = ".memora-part"
_ABANDONED_AFTER_S = 3600


def create_private(path: Path) -> None:
    """SQLite would make the file readable by all. Its WAL takes the same permissions."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}. Check MEMORA_HOME and --db.") from None


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """An empty file that takes the target's place, safely on disk, if the block ends well."""
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}{_SUFFIX}")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        draft.touch(mode=0o600, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StoreError(f"cannot write {target}: {error.strerror}. Check the path and the disk.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _remove_abandoned(folder: Path) -> None:
    """A killed process leaves its draft, and SQLite's journal for it. One in use was written lately."""
    for draft in folder.glob(f".*{_SUFFIX}*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_S:
                draft.unlink()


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


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit // 1_000_000} MB. Give a smaller file.")
    return data


def read_text(path: Path, notify: Notify, encoding: str | None = None) -> str:
    return as_text(read_bytes(path), str(path), notify, encoding)


def as_text(data: bytes, name: str, notify: Notify, encoding: str | None = None) -> str:
    text = decoded(BytesIO(data), name, encoding, notify).read()
    if "\0" in text:
        raise InputError(f"{name} is binary data, not text. Give a text file.")
    return text
