"""Storing conversations, and extracting memories from them."""

import builtins
from collections.abc import Sequence
from datetime import datetime
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.fields import quoted
from memora_cli.files import decoded
from memora_cli.formats import transcripts
from memora_cli.memory import Scope
from memora_cli.settings.paths import StrPath
from memora_cli.settings.project import project_of
from memora_cli.store import conversations, erasing, memories, review_queue
from memora_cli.store.conversations import Conversation, ConversationSummary, Message, Role
from memora_cli.store.filters import Filter
from memora_cli.workspace import Workspace
from memora_cli.write.conversations import append_new, opened, scene_of

if TYPE_CHECKING:
    from memora_cli.extraction import Extraction


class MessagesAdded(NamedTuple):
    conversation: str
    added: int
    known: int = 0
    """Messages that the conversation already had."""
    skipped: int = 0
    """Entries of a file in which nobody said anything."""
    extraction: "Extraction | None" = None
    """Where `extraction.auto` made one due."""


class ConversationRecord(NamedTuple):
    conversation: Conversation
    messages: list[Message]
    memories: dict[int, list[str]]
    """By message number, the URIs of the memories that rest on it."""

    def to_json(self) -> dict[str, Any]:
        messages = [one._asdict() | {"memories": self.memories.get(one.number, [])} for one in self.messages]
        return self.conversation._asdict() | {"messages": messages}


class ConversationDeleted(NamedTuple):
    conversation: str
    messages: int
    memories_kept: int


class Conversations:
    """A new conversation belongs to the scope that is given, and else to recall's default scope."""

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
        """Append a message. Without a text, only create the conversation or set its token limit."""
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
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        scene: str | None = None,
    ) -> MessagesAdded:
        """Add what is new in a file of OpenAI-style messages, or in a Claude Code or Codex transcript.

        The conversation's id defaults to the transcript's session, and else to the file's name.
        `last_reply` is the assistant's latest message, for a transcript that may not hold it yet.
        `keep_tools` keeps the tool calls and results of OpenAI-style messages, for a compiled context.
        """
        workspace = self._workspace
        path, data = (
            (Path(file), _bytes_of(Path(file))) if isinstance(file, str | PathLike) else (None, file.read())
        )
        name = str(path or "standard input")
        transcript = transcripts.read(
            decoded(BytesIO(data), name, None, workspace.notify).read(), name, tools=keep_tools
        )
        if not (conversation := conversation or transcript.session or (path.stem if path else None)):
            raise InputError("these messages name no conversation. Give its id with --conversation.")
        is_new = conversations.find(workspace.db, conversation) is None
        if is_new and transcript.folder and not (project or workspace.settings.scope.project):
            project = project_of(Path(transcript.folder))
        meant = opened(workspace, conversation, agent=agent, user=user, project=project, scene=scene)
        messages = _ending_with(transcript.messages, transcripts.said(last_reply or ""))
        if not messages:
            workspace.notify(
                f'{name} holds no message whose role is "user" or "assistant", so nothing was stored.'
            )
        added = len(append_new(workspace.db, meant, messages)) if messages else 0
        return MessagesAdded(
            meant.id, added, len(messages) - added, transcript.skipped, self._extract_if_due(meant.id)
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
        """The latest first, in every scope unless one is given."""
        return conversations.overviews(
            self._workspace.db, Scope(agent, user, project), scene_of(scene), limit
        )

    def show(self, conversation: str, *, limit: int = 0) -> ConversationRecord:
        """A conversation with its latest messages, or with all of them."""
        db = self._workspace.db
        found = conversations.get(db, conversation)
        return ConversationRecord(
            found, conversations.messages(db, found.id)[-limit:], review_queue.resting_on(db, found.id)
        )

    def delete(self, conversation: str) -> ConversationDeleted:
        """Delete its messages and the finds that wait for review. The memories that came from it stay."""
        db = self._workspace.db
        with db.write():
            messages = conversations.remove(db, conversations.get(db, conversation).id)
        if not erasing.sweep(db):
            self._workspace.notify("Another process is reading the store, so pieces stay on disk for now.")
        return ConversationDeleted(
            conversation, messages, memories.count(db, Filter(conversation=conversation))
        )

    def extract(self, conversation: str, *, dry_run: bool = False, again: bool = False) -> "Extraction":
        """Turn the pending messages, or all of them `again`, into memories.

        If an LLM call failed, the result's `error` says why.
        """
        from memora_cli.extraction import extract

        return extract(self._workspace, conversation, dry_run=dry_run, again=again)

    def _extract_if_due(self, conversation: str) -> "Extraction | None":
        if not self._workspace.settings.extraction.auto:
            return None
        from memora_cli.extraction import extract_if_due

        return extract_if_due(self._workspace, conversation)


def _message(role: str, text: str, speaker: str | None, at: datetime | str | None) -> Message:
    if role not in (Role.USER, Role.ASSISTANT):
        raise InputError(f"a role is user or assistant, not {quoted(role)}.")
    if not (text := transcripts.said(text)):
        raise InputError("the message is empty. Give its text.")
    return Message(Role(role), text, speaker or None, transcripts.sent_at(str(at)) if at else None)


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _ending_with(messages: Sequence[Message], reply: str) -> Sequence[Message]:
    last = messages[-1] if messages else None
    if not reply or (last and last.role is Role.ASSISTANT and reply.endswith(last.content)):
        return messages
    return [*messages, Message(Role.ASSISTANT, reply)]
