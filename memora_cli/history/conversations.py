"""Storing conversations, and reading them back."""

import builtins
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

from memora_cli.errors import Conflict, InputError
from memora_cli.fields import clean_fields, quoted
from memora_cli.history import chats, episodes, past_sessions
from memora_cli.history.importing import Import
from memora_cli.history.past_sessions import PastSession, RecentEvent
from memora_cli.history.transcripts import Origin
from memora_cli.memories import selection
from memora_cli.memory import MAX_TEXT_BYTES, Scope
from memora_cli.settings.paths import StrPath
from memora_cli.store import conversations, erasing, finds, memories, message_search, transcripts
from memora_cli.store.conversations import Conversation, ConversationSummary, Message, Scene
from memora_cli.store.filters import Filter
from memora_cli.store.finds import Extraction
from memora_cli.store.message_search import MessageMatch
from memora_cli.text.safe import encodable
from memora_cli.workspace import Workspace

MAX_TOKEN_LIMIT = 100_000_000


class MessagesAdded(NamedTuple):
    """What adding a message or importing a file did."""

    conversation: str
    """Of a file that holds several conversations, the first."""
    added: int
    known: int = 0
    """Messages that the conversation already had."""
    skipped: int = 0
    """Entries of a file in which nobody said anything."""
    extraction: Extraction | None = None
    """Where `extraction.auto` made one due."""
    conversations: tuple[str, ...] = ()
    """All that a file's messages went to."""


class ConversationRecord(NamedTuple):
    """A conversation with its messages."""

    conversation: Conversation
    messages: list[Message]
    memories: dict[int, list[str]]
    """By message number, the URIs of the memories that rest on it."""

    def to_json(self) -> dict[str, Any]:
        messages = [
            message._asdict() | {"memories": self.memories.get(message.number, [])}
            for message in self.messages
        ]
        return self.conversation._asdict() | {"messages": messages}


class ConversationDeleted(NamedTuple):
    """How many messages went with a conversation, and how many of its memories stay."""

    conversation: str
    messages: int
    memories_kept: int


class StoredConversations:
    """Stored conversations. A new one belongs to the given scope, else to the default one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def add(
        self,
        conversation: str,
        text: str | None = None,
        *,
        role: str = "user",
        speaker: str | None = None,
        at: datetime | str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        scene: str | None = None,
        token_limit: int | None = None,
    ) -> MessagesAdded:
        """Append a message of at most 1 MB. Without a text, create the conversation or set its limit."""
        meant = opened(self._workspace, conversation, Scope(agent, user, project), scene, token_limit)
        new = [] if text is None else [_message(role, text, speaker, at)]
        stored = conversations.append(self._workspace.db, meant, new)
        if new and stored[0].content != new[0].content:
            self._workspace.notify("A credential was redacted before storing.")
        return MessagesAdded(meant.id, len(stored), extraction=self._after_adding(meant.id))

    def import_(
        self,
        file: StrPath | IO[bytes],
        conversation: str | None = None,
        *,
        last_reply: str | None = None,
        keep_tools: bool = False,
        skip_deleted: bool = False,
        encoding: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        scene: str | None = None,
    ) -> MessagesAdded:
        """Add what is new in a file of chat messages, an agent's transcript or a chat export.

        The conversation's id defaults to the one that the file gives, and else to the file's name.
        `last_reply` is the assistant's latest message, for a transcript that may not hold it yet.
        `keep_tools` keeps the tool calls and results of OpenAI-style messages, for a compiled context.
        With `skip_deleted`, what was deleted stays so. Otherwise the file restores it.
        """
        workspace = self._workspace
        source = Path(file) if isinstance(file, str | PathLike) else file

        def choose(origin: Origin | None) -> Conversation:
            default = source.stem if isinstance(source, Path) else None
            if not (name := conversation or (origin.session if origin else default)):
                raise InputError("these messages name no conversation. Give its id with --conversation.")
            owner = project or self._project_of(name, origin)
            return opened(workspace, name, Scope(agent, user, owner), scene)

        done = Import(workspace, choose, keep_tools=keep_tools, encoding=encoding, restores=not skip_deleted)
        done.read(source, chats.said(last_reply or ""))
        appenders = done.appenders
        names = [name for name, appender in appenders.items() if appender.added or appender.known]
        if not skip_deleted:  # a person wants these, so no retention or undo takes them
            for name in names:
                transcripts.mark_copy(workspace.db, name, is_copy=False)
        if not names:
            workspace.notify("The file holds no message of a user or an assistant, so nothing was stored.")
            names = [next(iter(appenders))]
        return MessagesAdded(
            names[0],
            added=sum(appender.added for appender in appenders.values()),
            known=sum(appender.known for appender in appenders.values()),
            skipped=done.reader.skipped,
            extraction=self._after_adding(names[0]) if len(names) == 1 else None,
            conversations=tuple(names),
        )

    def list(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        scene: str | None = None,
        limit: int = 0,
    ) -> builtins.list[ConversationSummary]:
        """Return the conversations, the latest first, in every scope unless one is given."""
        owner = Scope(agent, user, self._workspace.project_named(project))
        return conversations.overviews(self._workspace.db, owner, _scene_named(scene), limit)

    def show(self, conversation: str, *, limit: int = 0) -> ConversationRecord:
        """Return a conversation with its latest `limit` messages, or with all of them."""
        db = self._workspace.db
        found = conversations.get(db, conversation)
        uris = {
            place.number: [memory.uri for memory in resting]
            for place, resting in finds.resting_on(db, found.id).items()
            if not place.fix
        }
        return ConversationRecord(found, conversations.messages(db, found.id, limit), uris)

    def search(
        self,
        query: str,
        *,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        limit: int = 10,
    ) -> builtins.list[MessageMatch]:
        """Return the past messages that best match a query's words, among those in the scope."""
        if not query.strip():
            raise InputError("the query is empty. Give some words of the message.")
        scope = self._workspace.scope(agent, user, project)
        return message_search.search(self._workspace.db, encodable(query), scope, limit)

    def delete(self, conversation: str) -> ConversationDeleted:
        """Delete a conversation with its messages, episodes and finds, for good. Its memories stay."""
        db = self._workspace.db
        with db.write():
            conversations.mark_deleted(db, conversations.get(db, conversation).id)
            erasing.erase(db, episodes.of_conversation(db, conversation), channel=self._workspace.channel)
            messages = conversations.remove(db, conversation)
        selection.sweep(self._workspace)
        return ConversationDeleted(
            conversation, messages, memories.count(db, Filter(conversation=conversation))
        )

    def sessions(self) -> builtins.list[PastSession]:
        """Return the transcripts of this project's sessions with any supported agent, newest first.

        Those whose conversation was deleted are left out.
        """
        workspace = self._workspace
        found = past_sessions.find(workspace)
        if not workspace.paths.db.exists():  # a preview must not create the store
            return found
        return [session for session in found if not conversations.was_deleted(workspace.db, session.id)]

    def recent(self, limit: int = 20) -> builtins.list[RecentEvent]:
        """Return the latest prompts and actions of this project's sessions, newest first."""
        return past_sessions.recent(self.sessions(), limit)

    def _project_of(self, conversation: str, origin: Origin | None) -> str | None:
        """Return the project in which a new conversation's agent worked, unless the settings name one."""
        workspace = self._workspace
        if not (origin and origin.folder) or workspace.settings.scope.project:
            return None
        if conversations.find(workspace.db, conversation):
            return None
        return workspace.project_of(Path(origin.folder))

    def _after_adding(self, conversation: str) -> Extraction | None:
        """Do nothing. `Conversations`, which also learns, extracts here if that is due."""
        return None


def opened(
    workspace: Workspace,
    conversation_id: str,
    owner: Scope,
    scene: str | None = None,
    token_limit: int | None = None,
) -> Conversation:
    """Return the stored conversation, or else a new one in the caller's scope, which is not stored yet."""
    given = clean_fields({"conversation": conversation_id, **owner._asdict()})
    if not (name := given.pop("conversation")):
        raise InputError("a conversation needs an id. Give any name, such as standup.")
    scene = _scene_named(scene)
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


def _scene_named(name: str | None) -> Scene | None:
    if name not in (None, *Scene):
        raise InputError(f"a scene is direct or group, not {quoted(name)}.")
    return Scene(name) if name else None


def _message(role: str, text: str, speaker: str | None, at: datetime | str | None) -> Message:
    if not (named := chats.role_named(role)):
        raise InputError(f"a role is user or assistant, not {quoted(role)}.")
    if len(encodable(text).encode()) > MAX_TEXT_BYTES:
        raise InputError("a message holds at most 1 MB. Give a part of it.")
    if not (text := chats.said(text)):
        raise InputError("the message is empty. Give its text.")
    return Message(named, text, speaker or None, chats.sent_at(str(at)) if at else None)
