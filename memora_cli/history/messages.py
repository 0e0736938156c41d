"""Getting messages into a conversation: which one is meant, and which messages are new to it."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime

from memora_cli.errors import Conflict, InputError
from memora_cli.fields import clean_fields, quoted
from memora_cli.memory import MAX_TEXT_BYTES, utc_now
from memora_cli.store import conversations, incidents
from memora_cli.store.conversations import Bookmark, Conversation, Message, Role, Scene, storable
from memora_cli.store.database import Database
from memora_cli.store.incidents import Incident
from memora_cli.workspace import Workspace

MAX_TOKEN_LIMIT = 100_000_000

_GAP = " […] ".encode()


def opened(
    workspace: Workspace,
    conversation_id: str,
    *,
    agent: str | None = None,
    user: str | None = None,
    project: str | None = None,
    scene: str | None = None,
    token_limit: int | None = None,
) -> Conversation:
    """Return the stored conversation, or else a new one in the caller's scope, which is not stored yet."""
    given = clean_fields({"conversation": conversation_id, "agent": agent, "user": user, "project": project})
    if not (name := given.pop("conversation")):
        raise InputError("a conversation needs an id. Give any name, such as standup.")
    scene = scene_of(scene)
    if token_limit is not None and not 0 < token_limit <= MAX_TOKEN_LIMIT:
        raise InputError(f"a token limit is from 1 to {MAX_TOKEN_LIMIT:,}, not {token_limit}.")
    if (stored := conversations.find(workspace.db, name)) is None:
        scope = workspace.scope(**given)
        if scene == Scene.GROUP:  # a group is nobody's in particular, unless told so
            scope = scope._replace(user=given["user"])
        return Conversation(name, *scope, scene or Scene.DIRECT, token_limit)
    for part, value in (given | {"scene": scene}).items():
        if value and value != (own := getattr(stored, part)):
            has = f"the {part} {own}" if own else f"no {part}"
            raise Conflict(f"conversation {name} has {has}, not {value}. Leave that out, or use another id.")
    return stored._replace(token_limit=token_limit or stored.token_limit)


def scene_of(name: str | None) -> Scene | None:
    if name not in (None, *Scene):
        raise InputError(f"a scene is direct or group, not {quoted(name)}.")
    return Scene(name) if name else None


class Appender:
    """Adds to a conversation those messages of a file that it lacks. What was said twice is kept twice.

    It holds a number and a hash for each stored message after the bookmark, and none of their text.
    """

    def __init__(
        self, db: Database, conversation: Conversation, bookmark: Bookmark | None, dry_run: bool = False
    ) -> None:
        self.conversation = conversation
        self.added = self.shortened = 0
        self.known = bookmark.messages if bookmark else 0
        self.unstored: list[Message | Incident] = []
        """What a dry run would have stored."""
        self._db, self._dry_run, self._goes_on = db, dry_run, bookmark is not None
        self._last_stored = self._last_read = self._highest_read = bookmark.number if bookmark else 0
        self._latest: datetime | None = None
        self._unmatched: dict[int, int] = {}
        """By identity, the first stored message that no message of the file has been matched with."""
        self._repeats: dict[int, deque[int]] = {}

    def append(self, events: Sequence[Message | Incident]) -> None:
        """Store the new messages, and each incident under the number of the message before it."""
        if not events:
            return
        prepared = [self._prepared(one) if isinstance(one, Message) else one for one in events]
        with self._db.read() if self._dry_run else self._db.write():
            self._catch_up()
            new: list[Message] = []
            happened: list[Incident] = []
            for event in prepared:
                if isinstance(event, Incident):
                    happened.append(event._replace(number=self._last_read))
                    continue
                self._last_read = self._match(event) or self._last_stored + len(new) + 1
                self._highest_read = max(self._highest_read, self._last_read)
                if self._last_read > self._last_stored:
                    new.append(event._replace(number=self._last_read))
            self._store(new, happened)

    def end_with(self, reply: str) -> None:
        """Add the assistant's latest message, unless the file had it already."""
        last = conversations.last_reply(self._db, self.conversation.id)
        if not (last and storable(reply).endswith(last.content)):
            self.append([Message(Role.ASSISTANT, reply)])

    def mark(self, path: str, bookmark: Bookmark) -> None:
        """Record that the file is in the conversation up to the last message that was appended."""
        if not self._dry_run:
            with self._db.write(durable=False):
                bookmark = bookmark._replace(number=self._highest_read)
                conversations.put_bookmark(self._db, path, self.conversation.id, bookmark)

    def _prepared(self, message: Message) -> Message:
        message = conversations.cleaned(message)
        if message.role is Role.TOOL or len(data := message.content.encode()) <= MAX_TEXT_BYTES:
            return message
        self.shortened += 1
        half = MAX_TEXT_BYTES // 2 - len(_GAP)
        return message._replace(content=(data[:half] + _GAP + data[-half:]).decode(errors="ignore"))

    def _catch_up(self) -> None:
        """Note the messages that were stored before, or that another process has stored meanwhile."""
        for message in conversations.stream(self._db, self.conversation.id, self._last_stored):
            if (identity := _identity(message)) in self._unmatched:
                self._repeats.setdefault(identity, deque()).append(message.number)
            else:
                self._unmatched[identity] = message.number
            self._last_stored = message.number
            self._latest = max(filter(None, (self._latest, message.at)))

    def _match(self, message: Message) -> int | None:
        """Return the number of the stored message that this is. The same words at a later time are new."""
        is_later = not self._goes_on and message.at and self._latest and message.at > self._latest
        if is_later or (number := self._unmatched.pop(identity := _identity(message), None)) is None:
            return None
        if repeats := self._repeats.get(identity):
            self._unmatched[identity] = repeats.popleft()
        self.known += 1
        return number

    def _store(self, new: Sequence[Message], happened: Sequence[Incident]) -> None:
        if self._dry_run:
            self.unstored += [one._replace(at=one.at or utc_now()) for one in new]
            self.unstored += map(Incident.redacted, happened)
        elif new or self._last_stored:
            conversations.insert(self._db, self.conversation, new)
            incidents.add(self._db, self.conversation.id, happened)
        self.added += len(new)
        self._last_stored += len(new)


def _identity(message: Message) -> int:
    calls = (call.get("id") for call in message.tool_calls)
    return hash((message.role, message.speaker, message.content, message.tool_call_id, *calls))
