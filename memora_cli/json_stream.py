"""Reading the entries of a JSON file of any size, one at a time: JSON Lines, or a document of lists."""

import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, AnyStr, cast

from memora_cli.errors import InputError

LISTS = ("messages", "conversations", "conversation", "history", "contents")
"""The keys under which an object wraps its entries."""
MAX_DEPTH = 64
TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep. Flatten it."

_LARGEST_FILE = 1_000_000_000
_LONGEST_LINE, _LONGEST_PARSED = 32_000_000, 8_000_000
"""With its pictures, and without. Parsing can take ten times a line's size in memory."""
_PICTURE = re.compile(rb'("(?:data|base64)": ?"|;base64,)[A-Za-z0-9+/=]{4096,}+')
_LONGEST_ENTRY = 32_000_000
_OPENING_LINES, _PROBED_LINE = 4, 4_000_000
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK = 1 << 18
_INVALID = "this is not valid JSON: {}. Mend it or get a whole copy, and import it again."
_MARK = re.compile(r"[^\s,\ufeff]")
"""Commas count as space, so that one too many does no harm."""


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, or its contents if it is compressed, as Codex's older sessions are."""
    with path.open("rb") as file:
        if not file.peek(4).startswith(_ZSTD_MAGIC):
            yield file
            return
        import zstandard

        try:
            contents = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            yield io.BufferedReader(cast(io.RawIOBase, contents))
        except zstandard.ZstdError as error:
            raise InputError(f"{path} is damaged: {error}. Get a whole copy.") from None


@contextmanager
def open_seekable(source: Path | IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Open a file of at most 1 GB. What can be read only once, such as a pipe, is copied first."""
    try:
        with open_file(source) if isinstance(source, Path) else nullcontext(source) as file:
            is_plain = isinstance(source, Path) and file.seekable()
            with nullcontext(file) if is_plain else TemporaryFile() as whole:
                while not is_plain and whole.tell() <= _LARGEST_FILE and (block := file.read(_BLOCK)):
                    whole.write(block)
                if whole.seek(0, os.SEEK_END) > _LARGEST_FILE:
                    raise InputError(f"{name} is over the limit of 1 GB. Split it, and import the parts.")
                whole.seek(0)
                yield whole
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Check the path.") from None


def is_lines(file: IO[Any]) -> bool:
    """Tell whether a file, of bytes or of text, has an object on each line. Its position is kept."""
    start = file.tell()
    try:
        for number in range(_OPENING_LINES):
            line = file.readline(_PROBED_LINE)
            if len(line) == _PROBED_LINE:
                return False
            text = (
                (line if isinstance(line, str) else line.decode(errors="replace")).lstrip("\ufeff").rstrip()
            )
            if text.lstrip().startswith("["):
                return False
            if (number == 0 or text.startswith("{")) and isinstance(_parsed(text), dict):
                return True
            if text.endswith(("{", "[", ",")):  # a value that goes on in the next line
                return False
        return False
    finally:
        file.seek(start)


def lines(file: IO[AnyStr]) -> Iterator[tuple[list[Any], bool]]:
    """Yield each line's entries, and whether the line has ended. An unreadable line's entry is None."""
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            while line and not _has_ended(line):
                line = file.readline(_BLOCK)
            yield [None], bool(line)
        elif line.strip():
            yield _unwrapped(_parsed(line)), _has_ended(line)


def document(text: IO[str], name: str) -> Iterator[Any]:
    """Yield the items of a document's lists, and its other objects. Raise InputError at a syntax error."""
    scanner = Scanner(text, LISTS)
    try:
        yield from scanner
    except ValueError as error:
        raise InputError(f"{name} line {scanner.line}: {error}") from None


def _has_ended(line: str | bytes) -> bool:
    return line[-1:] in ("\n", b"\n")


def _parsed(line: str | bytes) -> Any:
    if isinstance(line, bytes) and len(line) > _LONGEST_PARSED:
        line = _PICTURE.sub(rb"\1", line)
    if len(line) > _LONGEST_PARSED:
        return None
    if isinstance(line, bytes):
        line = line.rstrip(b", \t\r\n").decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return json.loads(line.strip("\ufeff, \t\r\n"), strict=False)
    return None


def _unwrapped(value: Any) -> list[Any]:
    if isinstance(value, dict):
        for key in LISTS:
            if isinstance(items := value.get(key), list):
                return [value | {key: None}, *items] if _names_session(value) else items
    return value if isinstance(value, list) else [value]


def _names_session(wrapper: dict[str, Any]) -> bool:
    """Tell whether the object around a list of entries is an entry too, as in Gemini CLI and OpenCode."""
    return "sessionId" in wrapper or "info" in wrapper


class Scanner:
    """The entries of a JSON text, read through a window that holds little more than one of them.

    `lists` are the keys under which an object wraps its entries. A fault raises `ValueError`.
    """

    def __init__(self, text: IO[str], lists: Sequence[str] = ()) -> None:
        self._text, self._lists = text, lists
        self._window, self._at = "", 0
        self._passed = 0
        """The characters that have been read."""
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._lines_passed = 0
        self.line = 1
        """Where the last value began, or the fault lies."""

    def __iter__(self) -> Iterator[Any]:
        while mark := self._peek():
            if mark == "[":
                yield from self._items()
            elif mark == "{" and self._lists:
                yield from self._members()
            elif mark in "`#/":  # a code fence or a comment
                self._move_to(self._window.find("\n", self._at) + 1 or len(self._window))
            else:
                yield self._value()

    def _move_to(self, position: int) -> None:
        self._lines_passed += self._window.count("\n", self._at, position)
        self._passed += position - self._at
        self._at = position

    def _peek(self) -> str:
        """Return the next character that counts, or "" at the end."""
        while True:
            mark = _MARK.search(self._window, self._at)
            self._move_to(mark.start() if mark else len(self._window))
            self.line = self._lines_passed + 1
            if mark or not self._read_more():
                return mark[0] if mark else ""

    def _value(self) -> Any:
        if not self._peek():
            raise ValueError("the JSON never closes, so the file was cut short. Get a whole copy.")
        while True:
            try:
                value, end = self._decode(self._window, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    self.line += self._window.count("\n", self._at, error.pos)
                    raise ValueError(_INVALID.format(error.msg.removesuffix(" at"))) from None
            except ValueError:
                raise ValueError(_INVALID.format("a number is too long")) from None
            except RecursionError:
                raise ValueError(TOO_DEEP) from None
            else:
                if end < len(self._window) or not self._read_more():  # a number may go on
                    self._move_to(end)
                    return value

    def _items(self) -> Iterator[Any]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
        self._at += 1

    def _members(self) -> Iterator[Any]:
        """Yield an object or, where it wraps a list of entries, those."""
        self._at += 1
        found: dict[str, Any] = {}
        wraps, start = False, self._passed
        while self._peek() != "}":
            key = self._value()
            if self._peek() != ":" or not isinstance(key, str):
                raise ValueError(_INVALID.format("Expecting a name and ':'"))
            self._at += 1
            if key in self._lists and self._peek() == "[":
                if _names_session(found):
                    yield found
                yield from self._items()
                wraps, start = True, self._passed
            else:
                found[key] = self._value()
                _check_size(self._passed - start)
        self._at += 1
        if not wraps:
            yield found

    def _read_more(self) -> bool:
        held = len(self._window) - self._at
        _check_size(held)
        if more := self._text.read(max(_BLOCK, min(held, _LONGEST_ENTRY - held))):
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)


def _check_size(chars: int) -> None:
    if chars > _LONGEST_ENTRY:
        raise ValueError("an entry does not end within the limit of 32 MB. Mend or remove it, and try again.")
