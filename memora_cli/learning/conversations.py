"""Storing conversations, and extracting memories from them."""

import builtins
from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.fields import quoted
from memora_cli.history import chats
from memora_cli.history.messages import opened, scene_of
from memora_cli.history.transcripts import Origin
from memora_cli.memory import MAX_TEXT_BYTES, Scope
from memora_cli.settings.paths import StrPath
from memora_cli.store import conversations, erasing, memories, message_search, review_queue
from memora_cli.store.conversations import Conversation, ConversationSummary, Message
from memora_cli.store.filters import Filter
from memora_cli.store.message_search import MessageMatch
from memora_cli.text.safe import encodable
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.history.past_sessions import PastSession, RecentEvent
    from memora_cli.learning.extraction import Extraction
    from memora_cli.learning.learning import Learned, LearningPlan


class MessagesAdded(NamedTuple):
    """What adding a message or importing a file did."""

    conversation: str
    """Of a file that holds several conversations, the first."""
    added: int
    known: int = 0
    """Messages that the conversation already had."""
    skipped: int = 0
    """Entries of a file in which nobody said anything."""
    extraction: "Extraction | None" = None
    """Where `extraction.auto` made one due."""

    @staticmethod
    def total(each: "Sequence[MessagesAdded]") -> "MessagesAdded":
        """Add up the results for the conversations of one file."""
        return each[0]._replace(added=sum(one.added for one in each), known=sum(one.known for one in each))


class ConversationRecord(NamedTuple):
    """A conversation with its messages."""

    conversation: Conversation
    messages: list[Message]
    memories: dict[int, list[str]]
    """By message number, the URIs of the memories that rest on it."""

    def to_json(self) -> dict[str, Any]:
        messages = [one._asdict() | {"memories": self.memories.get(one.number, [])} for one in self.messages]
        return self.conversation._asdict() | {"messages": messages}


class ConversationDeleted(NamedTuple):
    """How many messages went with a conversation, and how many of its memories stay."""

    conversation: str
    messages: int
    memories_kept: int


class Conversations:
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
        meant = opened(
            self._workspace,
            conversation,
            agent=agent,
            user=user,
            project=project,
            scene=scene,
            token_limit=token_limit,
        )
        new = [] if text is None else [_message(role, text, speaker, at)]
        stored = conversations.append(self._workspace.db, meant, new)
        if [one.content for one in stored] != [one.content for one in new]:
            self._workspace.notify("A credential was redacted before storing.")
        return MessagesAdded(meant.id, len(stored), extraction=self._extract_if_due(meant.id))

    def import_(
        self,
        file: StrPath | IO[bytes],
        conversation: str | None = None,
        *,
        last_reply: str | None = None,
        keep_tools: bool = False,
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
        """
        each = self.import_each(
            file,
            conversation,
            last_reply=last_reply,
            keep_tools=keep_tools,
            encoding=encoding,
            agent=agent,
            user=user,
            project=project,
            scene=scene,
        )
        return MessagesAdded.total(each)

    def import_each(
        self,
        file: StrPath | IO[bytes],
        conversation: str | None = None,
        *,
        last_reply: str | None = None,
        keep_tools: bool = False,
        encoding: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        scene: str | None = None,
    ) -> builtins.list[MessagesAdded]:
        """Do what `import_` does, and return a result for each conversation of an export."""
        from memora_cli.history.importing import Import

        workspace = self._workspace
        source = Path(file) if isinstance(file, str | PathLike) else file

        def choose(origin: Origin | None) -> Conversation:
            default = source.stem if isinstance(source, Path) else None
            if not (name := conversation or (origin.session if origin else default)):
                raise InputError("these messages name no conversation. Give its id with --conversation.")
            owner = project or self._project_of(name, origin)
            return opened(workspace, name, agent=agent, user=user, project=owner, scene=scene)

        done = Import(workspace, choose, conversation, keep_tools, encoding)
        done.read(source, chats.said(last_reply or ""))
        every = [MessagesAdded(name, one.added, one.known) for name, one in done.appenders.items()]
        if not (spoken := [one for one in every if one.added or one.known]):
            workspace.notify("The file holds no message of a user or an assistant, so nothing was stored.")
        first, *others = spoken or every[:1]
        extraction = None if others else self._extract_if_due(first.conversation)
        return [first._replace(skipped=done.skipped, extraction=extraction), *others]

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
        return conversations.overviews(
            self._workspace.db,
            Scope(agent, user, self._workspace.project_named(project)),
            scene_of(scene),
            limit,
        )

    def show(self, conversation: str, *, limit: int = 0) -> ConversationRecord:
        """Return a conversation with its latest `limit` messages, or with all of them."""
        db = self._workspace.db
        found = conversations.get(db, conversation)
        return ConversationRecord(
            found, conversations.messages(db, found.id, limit), review_queue.resting_on(db, found.id)
        )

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
        """Delete a conversation with its messages and waiting finds. Its memories stay."""
        db = self._workspace.db
        with db.write():
            messages = conversations.remove(db, conversations.get(db, conversation).id)
        if not erasing.sweep(db):
            self._workspace.notify("Another process is reading the store, so pieces stay on disk for now.")
        self._workspace.models.restart_worker()  # its memory may hold the messages
        return ConversationDeleted(
            conversation, messages, memories.count(db, Filter(conversation=conversation))
        )

    def extract(self, conversation: str, *, dry_run: bool = False, again: bool = False) -> "Extraction":
        """Turn the pending messages, or all of them `again`, into memories.

        If an LLM call failed, the result's `error` says why.
        """
        from memora_cli.learning.extraction import extract

        return extract(self._workspace, conversation, dry_run=dry_run, again=again)

    def sessions(self) -> "builtins.list[PastSession]":
        """Return this project's transcripts from Claude Code, Codex and Gemini CLI, newest first."""
        from memora_cli.history import past_sessions

        return past_sessions.find(self._workspace)

    def recent(self, limit: int = 20) -> "builtins.list[RecentEvent]":
        """Return the latest prompts and actions of this project's sessions, newest first."""
        from memora_cli.history import past_sessions

        return past_sessions.recent(self.sessions(), limit)

    def plan_learning(self, *files: StrPath, budget: int | None = None) -> "LearningPlan":
        """Return what `learn` would send to the LLM, without storing or sending anything."""
        from memora_cli.learning import learning

        return learning.plan(self._workspace, [Path(file) for file in files], budget)

    def learn(self, *files: StrPath, budget: int | None = None, use_llm: bool = True) -> "Learned":
        """Import this project's past sessions, or these files and folders, and queue what they teach.

        The LLM gets the likeliest stretches, up to `budget` tokens. Without one, repeated corrections are
        proposed in the user's words. If an LLM call failed, the result's `error` says why.
        """
        from memora_cli.learning import learning

        return learning.learn(self._workspace, [Path(file) for file in files], budget, use_llm)

    def _project_of(self, conversation: str, origin: Origin | None) -> str | None:
        """Return the project in which a new conversation's agent worked, unless the settings name one."""
        workspace = self._workspace
        if not (origin and origin.folder) or workspace.settings.scope.project:
            return None
        return (
            None
            if conversations.find(workspace.db, conversation)
            else workspace.project_of(Path(origin.folder))
        )

    def _extract_if_due(self, conversation: str) -> "Extraction | None":
        if not self._workspace.settings.extraction.auto:
            return None
        from memora_cli.learning.extraction import extract_if_due

        return extract_if_due(self._workspace, conversation)


def _message(role: str, text: str, speaker: str | None, at: datetime | str | None) -> Message:
    if not (named := chats.role_named(role)):
        raise InputError(f"a role is user or assistant, not {quoted(role)}.")
    if len(encodable(text).encode()) > MAX_TEXT_BYTES:
        raise InputError("a message holds at most 1 MB. Give a part of it.")
    if not (text := chats.said(text)):
        raise InputError("the message is empty. Give its text.")
    return Message(named, text, speaker or None, chats.sent_at(str(at)) if at else None)
