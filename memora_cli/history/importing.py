"""Importing a file of messages, a batch at a time and from where the last import stopped."""

import codecs
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TextIO, cast

from memora_cli import json_stream
from memora_cli.errors import InputError
from memora_cli.files import open_text
from memora_cli.history.messages import Appender
from memora_cli.history.transcripts import AGENT_MARK, Event, Origin, TranscriptReader
from memora_cli.store import conversations
from memora_cli.store.conversations import Bookmark, Conversation, Message
from memora_cli.store.incidents import Incident
from memora_cli.text.digests import digest
from memora_cli.text.safe import count, encodable
from memora_cli.workspace import Workspace

Choose = Callable[[Origin | None], Conversation]
"""Returns the conversation for a session's messages, or for those that name no session."""

_HEAD_BYTES = 1 << 16
_CHECKED_BYTES = 4096
_BATCH_EVENTS, _BATCH_CHARS = 2000, 2_000_000


@dataclass
class Import:
    """One reading of one file."""

    workspace: Workspace
    choose: Choose
    named: str | None = None
    """The conversation that takes every message, whichever session the file names."""
    keep_tools: bool = False
    encoding: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        self.appenders: dict[str, Appender] = {}
        """By conversation id, in the file's order."""
        self._reader = TranscriptReader(keep_tools=self.keep_tools)
        self._current: Appender | None = None
        self._batch: list[Message | Incident] = []
        self._batch_chars = self._messages = self._unreadable = 0
        self._path = ""
        self._file: IO[bytes] | None = None
        self._settled: Bookmark | None = None
        """The last place that a later import can go on from. Its `number` counts events of the batch."""

    @property
    def skipped(self) -> int:
        return self._reader.skipped

    def read(self, source: Path | IO[bytes], last_reply: str = "") -> None:
        """Store the messages that are new. Raise InputError if the file holds no conversation."""
        name = str(source) if isinstance(source, Path) else "standard input"
        if isinstance(source, Path) and source.is_file() and not self.keep_tools:
            self._path = encodable(str(source.resolve()))
        with _seekable(source, name) as file:
            for entry in self._entries(file, name):
                self._take(self._reader.read(entry))
        if self.skipped and not (self._reader.recognised or self._messages):
            raise InputError(
                f'{name} holds no conversation. Give JSON messages like {{"role": "user", "content": "…"}}, '
                "an agent's transcript or a chat export. `memora import` is for memories."
            )
        self._take(self._reader.left_in_queue())
        appender = self._flush()
        if last_reply:
            appender.end_with(last_reply)
        self._report(name)

    def _entries(self, file: IO[bytes], name: str) -> Iterator[Any]:
        by_agent = not self.encoding and AGENT_MARK.search(file.read(_HEAD_BYTES))
        file.seek(0)
        is_lines = json_stream.is_lines(file)
        if by_agent and is_lines:  # its last line may be cut in the middle of a character
            yield from self._lines(file)
            return
        with open_text(file, name, self.workspace.notify, self.encoding) as text:
            if is_lines and codecs.lookup(cast(TextIO, text).encoding).name == "utf-8":
                yield from self._lines(file)
            elif json_stream.is_lines(text):
                for entries, _ in json_stream.lines(text):
                    self._unreadable += entries == [None]
                    yield from entries
            else:
                yield from json_stream.document(text, name)

    def _lines(self, file: IO[bytes]) -> Iterator[Any]:
        """Yield the entries after the bookmark, and move it along."""
        self._file, reader = file, self._reader
        file.seek(self._resume(file))
        for entries, has_ended in json_stream.lines(file):
            self._unreadable += has_ended and entries == [None]
            yield from entries
            if self._path and has_ended and reader.settled:
                session = reader.origin and reader.origin.session
                self._settled = Bookmark(
                    file.tell(), len(self._batch), self._messages, reader.skipped, session
                )
        if self._messages:
            self._flush()
        self._settled = None

    def _resume(self, file: IO[bytes]) -> int:
        """Return the position to read from: that of a bookmark, if the file has only grown since."""
        for name, bookmark in conversations.bookmarks(self.workspace.db, self._path).items():
            origin = Origin(bookmark.session) if bookmark.session else None
            if bookmark.digest == _digest(file, bookmark.position) and self.choose(origin).id == name:
                self._switch(origin, bookmark)
                self._reader.go_on(origin, bookmark.skipped)
                self._messages = bookmark.messages
                return bookmark.position
        return 0

    def _take(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Origin):
                if self._current and not self.named:
                    self._path, self._settled = "", None  # a bookmark is for a file of one conversation
                    self._flush()
                if not (self._current and self.named):
                    self._switch(event)
            elif isinstance(event, Message | Incident):
                self._batch.append(event)
                if isinstance(event, Message):
                    self._messages += 1
                    self._batch_chars += len(event.content)
                if len(self._batch) >= _BATCH_EVENTS or self._batch_chars >= _BATCH_CHARS:
                    self._flush()

    def _switch(self, origin: Origin | None, bookmark: Bookmark | None = None) -> Appender:
        conversation = self.choose(origin)
        if conversation.id not in self.appenders:
            self.appenders[conversation.id] = Appender(
                self.workspace.db, conversation, bookmark, self.dry_run
            )
        self._current = self.appenders[conversation.id]
        return self._current

    def _flush(self) -> Appender:
        appender = self._current or self._switch(None)
        batch, self._batch, self._batch_chars = self._batch, [], 0
        settled, self._settled = self._settled, None
        if settled and self._file:
            appender.append(batch[: settled.number])
            appender.mark(self._path, settled._replace(digest=_digest(self._file, settled.position)))
            del batch[: settled.number]
        appender.append(batch)
        return appender

    def _report(self, name: str) -> None:
        notify, appenders = self.workspace.notify, self.appenders.values()
        if self._unreadable:
            lines = count(self._unreadable, "line")
            notify(f"{name} has {lines} that could not be read: not JSON, or over 8 MB.")
        if roles := self._reader.unknown_roles:
            notify(f"{name} has roles that are neither user nor assistant: {', '.join(sorted(roles))}.")
        if shortened := sum(one.shortened for one in appenders):
            notify(
                f"{name} has {count(shortened, 'message')} over the limit of 1 MB, kept without the middle."
            )


@contextmanager
def _seekable(source: Path | IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Open a file, or copy what can be read only once, such as a pipe, to a temporary one."""
    try:
        if isinstance(source, Path) and source.is_file():
            with source.open("rb") as file:
                yield file
            return
        with tempfile.TemporaryFile() as copy:
            if isinstance(source, Path):
                with source.open("rb") as pipe:
                    shutil.copyfileobj(pipe, copy)
            else:
                shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Check the path.") from None


def _digest(file: IO[bytes], position: int) -> bytes:
    """Return a digest of the first and last bytes before a position, to tell a rewritten file."""
    here, size, parts = file.tell(), min(position, _CHECKED_BYTES), []
    for start in (0, position - size):
        file.seek(start)
        parts.append(file.read(size))
    file.seek(here)
    return digest(b"".join(parts).hex())
