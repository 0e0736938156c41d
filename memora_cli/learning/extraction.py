"""Turning conversations into a few memories that can be traced back to their messages."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from memora_cli.errors import Conflict, ModelError
from memora_cli.learning import personas, rules
from memora_cli.learning.reconcile import reconciled, store_finds
from memora_cli.learning.rounds import Reader, in_rounds
from memora_cli.models.llm import Gate, Llm
from memora_cli.store import conversations, review_queue
from memora_cli.store.conversations import Conversation, Message, Role
from memora_cli.store.database import Database
from memora_cli.store.review_queue import Find, FindAction
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace


class Extraction(NamedTuple):
    """What one extraction read and found."""

    conversation: str
    dry_run: bool
    read: int
    pending: int
    """The messages that a failure left for next time."""
    finds: list[Find]
    llm_calls: int
    error: str | None

    @property
    def memories(self) -> list[Find]:
        """All that is new, whether it is stored or waits for review."""
        return [find for find in self.finds if find.action is not FindAction.NOTHING]

    @property
    def stored(self) -> list[Find]:
        return [find for find in self.memories if not find.doubt]

    @property
    def waiting(self) -> list[Find]:
        return [find for find in self.finds if find.doubt]

    @property
    def known(self) -> list[Find]:
        return [find for find in self.finds if find.action is FindAction.NOTHING]

    def to_json(self) -> dict[str, Any]:
        lists = {
            "count": len(self.memories),
            "stored": len(self.stored),
            "waiting": len(self.waiting),
            "memories": self.memories,
            "known": self.known,
        }
        return {name: value for name, value in self._asdict().items() if name != "finds"} | lists


def extract(
    workspace: Workspace,
    conversation_id: str,
    gate: Gate | None = None,
    *,
    dry_run: bool = False,
    again: bool = False,
) -> Extraction:
    """Read what is pending. A failed call is reported in the result, and its messages stay pending."""
    conversation = conversations.get(workspace.db, conversation_id)
    pending = _unread(workspace.db, conversation_id, dry_run, again)
    gate = gate or Gate(workspace.settings.cost_control)
    reader, used_before = Reader(workspace, conversation, gate), gate.used
    done: list[Find] = []
    read, error = 0, None
    for messages, found in _batches(workspace, conversation, pending, reader):
        if isinstance(found, ModelError):
            error = str(found)
            continue
        found = reconciled(
            workspace, found, pending, [*review_queue.waiting(workspace.db), *(done if dry_run else ())]
        )
        done += found if dry_run else _store(workspace, conversation, messages, found)
        read += len(messages)
    result = Extraction(conversation_id, dry_run, read, len(pending) - read, done, 0, error)
    if workspace.settings.extraction.persona_interpretation and not dry_run:
        personas.interpret(workspace, gate, result.stored)
    return result._replace(llm_calls=reader.base_calls + gate.used - used_before)


def extract_if_due(workspace: Workspace, conversation_id: str, gate: Gate | None = None) -> Extraction | None:
    """Extract if `extraction.auto` asks for it by now. A failure is only a notice."""
    settings = workspace.settings.extraction
    pending = conversations.pending(workspace.db, conversation_id) if settings.auto else []
    if sum(message.role is Role.USER for message in pending) < settings.every_turns:
        return None
    with suppress(Conflict):  # another process is at the same work
        done = extract(workspace, conversation_id, gate)
        if done.error:
            workspace.notify(
                f"{count(done.pending, 'message')} could not be read for memories yet: {done.error}"
            )
        return done
    return None


def _unread(db: Database, conversation_id: str, dry_run: bool, again: bool) -> list[Message]:
    if again and dry_run:
        return [message for message in conversations.messages(db, conversation_id) if message.spoken]
    if again:
        with db.write():
            conversations.mark_unread(db, conversation_id)
    return conversations.pending(db, conversation_id)


def _batches(
    workspace: Workspace, conversation: Conversation, pending: Sequence[Message], reader: Reader
) -> Iterator[tuple[Sequence[Message], list[Find] | ModelError]]:
    """Yield each batch of messages with its finds or its error. No round starts after a failed one."""
    if pending and not Llm(workspace.settings.llm, workspace.environ).configured:
        yield pending, rules.explicit_statements(conversation, pending)
        return
    rounds = in_rounds(pending, workspace.settings.extraction.max_input_tokens)
    for number, messages in enumerate(rounds):
        workspace.progress("Reading the conversation", number, len(rounds))
        results = [(batch.messages, found) for batch, found in reader.read(messages)]
        yield from results
        if any(isinstance(found, ModelError) for _, found in results):
            return


def _store(
    workspace: Workspace, conversation: Conversation, messages: Sequence[Message], found: Sequence[Find]
) -> list[Find]:
    def claim() -> None:
        numbers = [message.number for message in messages]
        if conversations.mark_read(workspace.db, conversation.id, numbers) != len(numbers):
            raise Conflict(f"another process has just read or deleted {conversation.id}. Try again.")

    return store_finds(workspace, found, review_queue.EXTRACTED, claim)
