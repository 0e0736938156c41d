"""Reading files as text, and writing them whole or not at all."""

import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from memora_cli.errors import InputError, StoreError
from memora_cli.memory import MAX_TEXT_BYTES, Notify

DRAFT_SUFFIX = ".memora-part"
_ABANDONED_AFTER_S = 3600
_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "gb18030",
    "cp1252",
]
_LARGEST_GUESSED = 20_000_000
"""Guessing holds a file in memory several times over. Programs write the larger ones, in UTF-8."""
_NOT_TEXT = {
    b"SQLite format 3\0": "is a database. `memora restore` reads a backup",
    b"PK\3\4": "is a workbook or an archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "is an Office file. Save it as CSV",
    b"\x1f\x8b": "is compressed. Unpack it",
    b"%PDF-": "is a PDF. Save its text as Markdown",
}


def unheard(notice: str) -> None:
    """Stand in for `notify` where nobody is listening."""


def create_private(path: Path) -> None:
    """Create an empty file that only its owner can read. SQLite would make it readable by all."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}. Check MEMORA_HOME and --db.") from None


@contextmanager
def draft_of(target: Path, *, private: bool = True, folder: Path | None = None) -> Iterator[Path]:
    """Yield an empty file that replaces the target, safely on disk, if the block raises nothing.

    A link is written through. Only the owner can read the file and a new folder, unless `private` is off.
    The draft lies in `folder`, or else beside the target.
    """
    target = target.resolve()
    draft = (folder or target.parent) / f".{target.name}.{os.urandom(4).hex()}{DRAFT_SUFFIX}"
    try:
        target.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        draft.touch(mode=0o600 if private else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StoreError(f"cannot write {target}: {error.strerror}. Check the path and the disk.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def writing(path: Path, encoding: str = "utf-8", *, private: bool = True) -> Iterator[IO[str]]:
    """Yield a text stream that replaces the file, keeping its permissions. Line ends stay as written."""
    with draft_of(path, private=private) as draft, draft.open("w", encoding=encoding, newline="") as out:
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield out


def write_text(path: Path, text: str, *, private: bool = True) -> None:
    """Replace a file with UTF-8 text, whole or not at all. Raises `StoreError` where it cannot."""
    with writing(path, private=private) as out:
        out.write(text)


def _remove_abandoned(folder: Path) -> None:
    """Delete the drafts and journals that killed processes left. One in use was written lately."""
    for draft in folder.glob(f".*{DRAFT_SUFFIX}*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_S:
                draft.unlink()


@contextmanager
def open_text(file: IO[bytes], name: str, notify: Notify, encoding: str | None = None) -> Iterator[IO[str]]:
    """Yield the text of a seekable file, with plain line ends and no byte-order mark, and close it after.

    This is the one place where bytes become text. Reading bytes that don't decode raises `InputError`.
    """
    file.seek(0)
    head = file.read(16)
    for magic, advice in _NOT_TEXT.items():
        if head.startswith(magic):
            raise InputError(f"{name} {advice}.")
    if not encoding:
        encoding = _encoding_of(file)
        if not encoding.startswith("utf"):
            advice = "If that is wrong, convert it to UTF-8 or, for an import, give --encoding."
            notify(f"{name} is not UTF-8 and was read as {encoding}. {advice}")
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding)
    except (LookupError, ValueError):
        raise InputError(f"{encoding} is not an encoding. Try utf-8, gb18030, big5 or cp1252.") from None
    with text:
        try:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeDecodeError:
            advice = "Save it as UTF-8, or name its encoding with --encoding."
            raise InputError(f"{name} is not {encoding.upper()} text. {advice}") from None


def _encoding_of(file: IO[bytes]) -> str:
    """Return the codec that chardet names for all of a file's bytes. What it takes for binary gets UTF-8."""
    if file.seek(0, os.SEEK_END) > _LARGEST_GUESSED:
        return "utf-8"
    import chardet

    file.seek(0)
    data = file.read()
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) or 1, compat_names=False)
    return (found["encoding"] or "utf-8").replace("ascii", "utf-8")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return a file's bytes. Raises `InputError` if it cannot be read or is over the limit."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit // 1_000_000} MB. Give a smaller file.")
    return data


def read_text(path: Path, notify: Notify, encoding: str | None = None) -> str:
    """Return the text of a file of at most 1 MB."""
    return as_text(read_bytes(path), str(path), notify, encoding)


def as_text(data: bytes, name: str, notify: Notify, encoding: str | None = None) -> str:
    """Return bytes as text. `name` stands for them in messages."""
    with open_text(io.BytesIO(data), name, notify, encoding) as stream:
        text = stream.read()
    if "\0" in text:
        raise InputError(f"{name} is binary data, not text. Give a text file.")
    return text
