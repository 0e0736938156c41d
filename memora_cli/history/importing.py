"""Importing a file of messages, a batch at a time and from where the last import stopped."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, TextIO, cast

from memora_cli import json_stream
from memora_cli.errors import InputError
from memora_cli.files import open_text
from memora_cli.history.transcripts import AGENT_MARK, Event, Origin, Rewind, TranscriptReader
from memora_cli.memory import MAX_TEXT_BYTES, utc_now
from memora_cli.store import conversations, transcripts
from memora_cli.store.conversations import Conversation, Incident, Message, Role, storable
from memora_cli.store.transcripts import Bookmark
from memora_cli.text.digests import digest
from memora_cli.text.safe import count, encodable, ends_of
from memora_cli.workspace import Workspace

Choose = Callable[[Origin | None], Conversation]
"""Returns the conversation for a session's messages, or for those that name no session."""

Batch = Sequence[Message | Incident | Bookmark]
"""A bookmark follows the events that come from the bytes before it."""

_MAX_FILE_MESSAGES = 500_000
_HEAD_BYTES = 1 << 16
_CHECKED_BYTES = 4096
_BATCH_EVENTS, _BATCH_CHARS = 2000, 2_000_000
_GAP = " […] ".encode()


class Appender:
    """Adds to a conversation those messages of a file that it lacks. What was said twice is kept twice.

    It holds a number and a hash for each stored message after the bookmark, and none of their text.
    """

    def __init__(self, reading: "Import", conversation: Conversation, bookmark: Bookmark | None) -> None:
        self.conversation = conversation
        self.added = self.shortened = 0
        self.known = bookmark.messages if bookmark else 0
        self.unstored: list[Message | Incident] = []
        """What a dry run would have stored."""
        self.bookmark: Bookmark | None = None
        """The last one that was appended, with the number of the message before it."""
        self._db, self._dry_run, self._goes_on = reading.workspace.db, reading.dry_run, bookmark is not None
        self._last_stored = self._last_read = self._highest_read = bookmark.number if bookmark else 0
        self._restores, self._in_deleted = reading.restores, False
        self._may_be_copy = not (reading.restores or bookmark)
        """Whether this may still be the history that a forked or resumed session begins with."""
        self._has_copied_reply = False
        self._default_time = reading.default_time
        self._latest: datetime | None = None
        self._unmatched: dict[int, list[int]] = {}
        """By identity, the numbers of the stored messages that none of the file has been matched with."""

    def append(self, events: Batch) -> None:
        """Store the new messages, and each incident under the number of the message before it."""
        if not events:
            return
        prepared = [self._prepared(event) if isinstance(event, Message) else event for event in events]
        with self._db.read() if self._dry_run else self._db.write():
            if self._restores:
                conversations.forget_deletion(self._db, self.conversation.id)
            elif conversations.was_deleted(self._db, self.conversation.id):
                return
            self._catch_up()
            new: list[Message] = []
            happened: list[Incident] = []
            for event in self._without_copy(prepared) if self._may_be_copy else prepared:
                if isinstance(event, Bookmark):
                    self.bookmark = event._replace(number=self._highest_read)
                    continue
                if isinstance(event, Incident):
                    if not self._in_deleted:
                        happened.append(event._replace(number=self._last_read))
                    continue
                number = self._match(event)
                self._in_deleted = number is None and self._is_deleted(event)
                if self._in_deleted:
                    continue
                self._last_read = number or self._last_stored + len(new) + 1
                self._highest_read = max(self._highest_read, self._last_read)
                if number is None:
                    new.append(event._replace(number=self._last_read, at=event.at or self._default_time))
            self._store(new, happened)

    def take_back(self, rewound: Sequence[Message]) -> None:
        """Remove the messages that the user rewound, where an earlier import has stored them."""
        if self._dry_run:
            return
        self.bookmark = None
        prepared = [self._prepared(message) for message in rewound]
        with self._db.write():
            removed = transcripts.take_back(self._db, self.conversation.id, prepared)
            last = conversations.last_number(self._db, self.conversation.id)
        for identity in self._unmatched.keys() & map(_identity, prepared):
            self._unmatched[identity] = [kept for kept in self._unmatched[identity] if kept not in removed]
        self._last_stored, self._highest_read = min(self._last_stored, last), min(self._highest_read, last)

    def end_with(self, reply: str) -> None:
        """Add the assistant's latest message, unless the file had it already."""
        last = conversations.last_reply(self._db, self.conversation.id)
        if not (last and storable(reply).endswith(last.content)):
            self.append([Message(Role.ASSISTANT, reply)])

    def _prepared(self, message: Message) -> Message:
        if message.role is not Role.TOOL:
            # Redaction is slow. A credential that this cut parts lies in the middle, which goes below.
            message = message._replace(content=ends_of(message.content, 2 * MAX_TEXT_BYTES))
        message = conversations.cleaned(message)
        if message.role is Role.TOOL or len(data := message.content.encode()) <= MAX_TEXT_BYTES:
            return message
        self.shortened += 1
        half = MAX_TEXT_BYTES // 2 - len(_GAP)
        return message._replace(content=(data[:half] + _GAP + data[-half:]).decode(errors="ignore"))

    def _without_copy(self, events: Batch) -> Batch:
        """Return the events after those that another conversation has. A prompt alone may be chance."""
        copied = 0
        for place, event in enumerate(events, 1):
            if not isinstance(event, Message):
                if self._has_copied_reply:
                    copied = place
            elif transcripts.is_duplicate(self._db, self.conversation, event):
                self._has_copied_reply |= event.role is Role.ASSISTANT
                copied = place if self._has_copied_reply else 0
            elif event.role is Role.USER:
                self._may_be_copy = False
                break
        return events[copied:]

    def _is_deleted(self, message: Message) -> bool:
        """Tell whether a resumed session has copied this message from a conversation that was deleted."""
        if self._restores:
            return False
        return conversations.repeats_deleted(self._db, message, follows_deleted=self._in_deleted)

    def _catch_up(self) -> None:
        """Note the messages that were stored before, or that another process has stored meanwhile."""
        for message in conversations.stream(self._db, self.conversation.id, self._last_stored):
            self._unmatched.setdefault(_identity(message), []).append(message.number)
            self._last_stored = message.number
            self._latest = max(filter(None, (self._latest, message.at)))

    def _match(self, message: Message) -> int | None:
        """Return the number of the stored message that this is. The same words at a later time are new."""
        is_later = not self._goes_on and message.at and self._latest and message.at > self._latest
        if is_later or not (numbers := self._unmatched.get(_identity(message))):
            return None
        self.known += 1
        return numbers.pop(0)

    def _store(self, new: Sequence[Message], happened: Sequence[Incident]) -> None:
        if self._dry_run:
            self.unstored += [message._replace(at=message.at or utc_now()) for message in new]
            self.unstored += map(Incident.redacted, happened)
        elif new or self._last_stored:
            conversations.insert(self._db, self.conversation, new)
            conversations.add_incidents(self._db, self.conversation.id, happened)
        self.added += len(new)
        self._last_stored += len(new)


def _identity(message: Message) -> int:
    calls = (call.get("id") for call in message.tool_calls)
    return hash((message.role, message.speaker, message.content, message.tool_call_id, *calls))


@dataclass
class Import:
    """One reading of one file."""

    workspace: Workspace
    choose: Choose
    keep_tools: bool = False
    encoding: str | None = None
    dry_run: bool = False
    restores: bool = False
    """Whether a person imports the file, and so gets all: also what was deleted, copied or scripted."""
    default_time: datetime | None = None
    """For the messages that have none."""
    uses_bookmarks: bool = True

    def __post_init__(self) -> None:
        self.appenders: dict[str, Appender] = {}
        """By conversation id, in the file's order."""
        self.reader = TranscriptReader(keep_tools=self.keep_tools, keep_scripted=self.restores)
        self._current: Appender | None = None
        self._batch: list[Message | Incident | Bookmark] = []
        self._batch_chars = self._messages = self._unreadable = 0
        self._path = ""
        """The file's name for its bookmark, or empty where it can have none."""

    def read(self, source: Path | IO[bytes], last_reply: str = "") -> None:
        """Store the messages that are new. Raise InputError if the file holds no conversation."""
        name = str(source) if isinstance(source, Path) else "standard input"
        if isinstance(source, Path) and source.is_file() and not self.keep_tools:
            self._path = encodable(str(source.resolve()))
        with json_stream.open_seekable(source, name) as file:
            for entry in self._entries(file, name):
                events = self.reader.read(entry)
                if self.reader.needs_start:
                    self.uses_bookmarks = False
                    self.__post_init__()
                    self.read(source, last_reply)
                    return
                self._take(events)
                del entry, events  # a large one must not be held while the next is parsed
                if self._messages > _MAX_FILE_MESSAGES:
                    raise InputError(
                        f"{name} is over the limit of {_MAX_FILE_MESSAGES:,} messages. Split it, and import "
                        "the rest."
                    )
        if self.reader.skipped and not (self.reader.recognised or self._messages):
            raise InputError(
                f'{name} holds no conversation. Give JSON messages like {{"role": "user", "content": "…"}}, '
                "an agent's transcript or a chat export. `memora import` is for memories."
            )
        self._take(self.reader.left_in_queue())
        appender = self._flush()
        if last_reply:
            appender.end_with(last_reply)
        self._report(name)

    def _entries(self, file: IO[bytes], name: str) -> Iterator[Any]:
        by_agent = not self.encoding and AGENT_MARK.search(file.read(_HEAD_BYTES))
        file.seek(0)
        is_lines = json_stream.is_lines(file)
        # An agent's first line may be too long to tell by, and its last may end within a character.
        if by_agent and (is_lines or name.endswith(".jsonl")):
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
        reader = self.reader
        file.seek(self._resume(file))
        for entries, has_ended in json_stream.lines(file):
            self._unreadable += has_ended and entries == [None]
            yield from entries
            if self._messages and has_ended and reader.settled:
                session = reader.origin and reader.origin.session
                self._take([Bookmark(file.tell(), 0, self._messages, reader.skipped, session)])
        if self._path and self._messages and not self.dry_run:
            appender = self._flush()
            if appender.bookmark:
                bookmark = appender.bookmark._replace(digest=_digest(file, appender.bookmark.position))
                transcripts.put_bookmark(self.workspace.db, self._path, appender.conversation.id, bookmark)

    def _resume(self, file: IO[bytes]) -> int:
        """Return the position to read from: that of a bookmark, if the file has only grown since."""
        for name, bookmark in transcripts.bookmarks(self.workspace.db, self._path).items():
            origin = Origin(bookmark.session) if bookmark.session else None
            is_same_file = self.uses_bookmarks and bookmark.digest == _digest(file, bookmark.position)
            if is_same_file and self.choose(origin).id == name:
                self._switch(origin, bookmark)
                self.reader.go_on(origin, bookmark.skipped)
                self._messages = bookmark.messages
                return bookmark.position
        return 0

    def _take(self, events: Iterable[Event | Bookmark]) -> None:
        for event in events:
            if isinstance(event, Origin):
                self._switch(event)
            elif isinstance(event, Rewind):
                self._rewind(event.messages)
            elif isinstance(event, Message | Incident | Bookmark):
                self._batch.append(event)
                if isinstance(event, Message):
                    self._messages += 1
                    self._batch_chars += len(event.content)
                if len(self._batch) >= _BATCH_EVENTS or self._batch_chars >= _BATCH_CHARS:
                    self._flush()

    def _rewind(self, rewound: Sequence[Message]) -> None:
        identities = set(map(id, rewound))
        self._batch = list(takewhile(lambda event: id(event) not in identities, self._batch))
        self._messages -= len(rewound)
        (self._current or self._switch(None)).take_back(rewound)

    def _switch(self, origin: Origin | None, bookmark: Bookmark | None = None) -> Appender:
        conversation = self.choose(origin)
        if self._current and self._current.conversation.id != conversation.id:
            self._path = ""  # a bookmark is for a file of one conversation
            self._flush()
        if conversation.id not in self.appenders:
            self.appenders[conversation.id] = Appender(self, conversation, bookmark)
        self._current = self.appenders[conversation.id]
        return self._current

    def _flush(self) -> Appender:
        appender = self._current or self._switch(None)
        appender.append(self._batch)
        self._batch, self._batch_chars = [], 0
        return appender

    def _report(self, name: str) -> None:
        notify, appenders = self.workspace.notify, self.appenders.values()
        if self._unreadable:
            lines = count(self._unreadable, "line")
            notify(f"{name} has {lines} that could not be read: not JSON, or over the limit of 8 MB.")
        if roles := self.reader.unknown_roles:
            notify(f"{name} has roles that are neither user nor assistant: {', '.join(sorted(roles))}.")
        if shortened := sum(appender.shortened for appender in appenders):
            notify(
                f"{name} has {count(shortened, 'message')} over the limit of 1 MB, kept without the middle."
            )


def _digest(file: IO[bytes], position: int) -> bytes:
    """Return a digest of the first and last bytes before a position, to tell a rewritten file."""
    size, parts = min(position, _CHECKED_BYTES), []
    for start in (0, position - size):
        file.seek(start)
        parts.append(file.read(size))
    return digest(b"".join(parts).hex())
