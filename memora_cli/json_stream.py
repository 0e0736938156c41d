"""Reading the entries of a JSON file of any size, one at a time: JSON Lines, or a document of lists."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, AnyStr, cast

from memora_cli.errors import InputError

LISTS = ("messages", "conversations", "conversation", "history", "contents")
"""The keys under which an object wraps its entries."""

_LONGEST_LINE, _LONGEST_PARSED = 32_000_000, 8_000_000
"""With its pictures, and without. Parsing can take ten times a line's size in memory."""
_PICTURE = re.compile(rb'("(?:data|base64)": ?"|;base64,)[A-Za-z0-9+/=]{4096,}+')
_LONGEST_ENTRY = 32_000_000
_OPENING_LINES, _PROBED_LINE = 4, 4_000_000
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK = 1 << 18
_SPACE = re.compile(r"[\s,\ufeff]*")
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
    scanner = _Scanner(text, name)
    while mark := scanner.peek():
        if mark == "[":
            yield from scanner.items()
        elif mark == "{":
            yield from scanner.members()
        elif mark in "`#/":  # a code fence or a comment
            scanner.skip_line()
        else:
            yield scanner.value()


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


class _Scanner:
    """A window on a JSON text that holds little more than the value being read."""

    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self._name = text, name
        self._window, self._at, self._line = "", 0, 1
        self._passed = 0
        """The characters before the window."""
        self._decode = json.JSONDecoder(strict=False).raw_decode

    def peek(self) -> str:
        """Return the next character that counts, or "" at the end."""
        while True:
            self._at = space.end() if (space := _SPACE.match(self._window, self._at)) else self._at
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def skip_line(self) -> None:
        self._at = self._window.find("\n", self._at) + 1 or len(self._window)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._window, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise self._invalid(error.msg.removesuffix(" at"), error.pos) from None
            except (ValueError, RecursionError):
                raise self._invalid("a number is too long, or the nesting too deep", self._at) from None
            else:
                if end < len(self._window) or not self._read_more():  # a number may go on
                    self._at = end
                    return value

    def items(self) -> Iterator[Any]:
        self._at += 1
        while self.peek() != "]":
            yield self.value()
        self._at += 1

    def members(self) -> Iterator[Any]:
        """Yield an object or, where it wraps a list of entries, those."""
        self._at += 1
        found: dict[str, Any] = {}
        wraps, start = False, self._passed + self._at
        while self.peek() != "}":
            key = self.value()
            if self.peek() != ":" or not isinstance(key, str):
                raise self._invalid("Expecting a name and ':'", self._at)
            self._at += 1
            if key in LISTS and self.peek() == "[":
                yield from [found] if _names_session(found) else []
                yield from self.items()
                wraps, start = True, self._passed + self._at
            else:
                found[key] = self.value()
                self._check_size(self._passed + self._at - start)
        self._at += 1
        if not wraps:
            yield found

    def _read_more(self) -> bool:
        held = len(self._window) - self._at
        self._check_size(held)
        if more := self._text.read(max(_BLOCK, min(held, _LONGEST_ENTRY - held))):
            self._passed += self._at
            self._line += self._window.count("\n", 0, self._at)
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)

    def _check_size(self, chars: int) -> None:
        if chars > _LONGEST_ENTRY:
            line = self._line + self._window.count("\n", 0, self._at)
            raise InputError(
                f"{self._name} line {line}: an entry does not end within the limit of 32 MB. "
                "Mend or remove it, and import the file again."
            )

    def _invalid(self, reason: str, position: int) -> InputError:
        line = self._line + self._window.count("\n", 0, position)
        return InputError(
            f"{self._name} line {line}: this is not valid JSON: {reason}. Mend it or get a whole copy, "
            "and import it again."
        )
