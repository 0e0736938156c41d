"""Learning from conversations: from one with `extract`, and from a project's past sessions with `learn`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import Conflict, InputError
from memora_cli.history import following, updating
from memora_cli.history.conversations import StoredConversations
from memora_cli.history.importing import Appender
from memora_cli.history.updating import HistoryUpdate
from memora_cli.learning import backlog
from memora_cli.learning.backlog import Batch, Item
from memora_cli.learning.reading import Reader
from memora_cli.memory import Scope, Status
from memora_cli.models.llm import Gate
from memora_cli.settings.paths import StrPath
from memora_cli.store import conversations, finds
from memora_cli.store.filters import Filter
from memora_cli.store.finds import Extraction, Find, Mark
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace

_SMALLEST_BUDGET = 2000


class LearningPlan(NamedTuple):
    """What learning from past sessions would send to an LLM."""

    sessions: int
    stretches: int
    """The user's messages, and the failed commands with their fixes."""
    left: int
    """The stretches that the budget leaves for a later run."""
    calls: int
    tokens: int
    """An estimate that errs high, of all that is sent."""
    budget: int
    recipient: str | None
    """None where no LLM is configured."""

    def __str__(self) -> str:
        text = (
            f"what you typed in {count(self.sessions, 'past session')}, with the agent's replies, its failed "
            f"commands and related memories, to {self.recipient or 'an LLM'}: at most about "
            f"{self.tokens:,} tokens in {count(self.calls, 'request')}."
        )
        if self.left:
            text += (
                f" The budget of {self.budget:,} leaves {count(self.left, 'older message')} for a later run."
            )
        return text


class Learned(NamedTuple):
    """What learning from past sessions read and found."""

    sessions: int
    messages: int
    """Those that were new."""
    stretches: int
    """The user's messages, and the failed commands with their fixes, that were read."""
    left: int
    """The stretches that the budget, or a failure, left for a later run."""
    llm_calls: int
    tokens: int
    finds: list[Find]
    """The new ones, those from the most sessions first. Those with a doubt wait for review."""
    error: str | None

    def __str__(self) -> str:
        how = f"in {count(self.llm_calls, 'LLM call')}" if self.llm_calls else "without a model"
        read = f"{count(self.sessions, 'session')} ({count(self.messages, 'new message')})"
        waiting = sum(bool(find.doubt) for find in self.finds)
        outcome = f"{count(waiting, 'new find')} for review"
        if active := len(self.finds) - waiting:
            outcome = f"learned {count(active, 'lesson')}" + (f", and {outcome}" if waiting else "")
        return f"Read {read} {how}: {outcome}."

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"count": len(self.finds)}


class Conversations(StoredConversations):
    """Storing conversations and learning from them. A new one gets the given scope, else the default."""

    def extract(self, conversation: str, *, dry_run: bool = False, again: bool = False) -> Extraction:
        """Turn the pending messages, or all of them `again`, into memories.

        If an LLM call failed, the result's `error` says why, and its messages stay pending.
        """
        return _extract(self._workspace, conversation, dry_run=dry_run, again=again)

    def update(self) -> HistoryUpdate:
        """Read this project's new sessions and commits, if `init` was run here."""
        if not following.is_followed(self._workspace):
            return HistoryUpdate(followed=False)
        return updating.update(self._workspace)

    def plan_learning(self, *files: StrPath, budget: int | None = None) -> LearningPlan:
        """Return what `learn` would send to the LLM, without storing or sending anything."""
        budget = self._budget(budget)
        reader = Reader(self._workspace, budget=budget)
        sessions = sessions_here(self._workspace, updating.preview(self._workspace, list(map(Path, files))))
        batches, tokens = reader.plan(sessions)
        chosen = [item for batch in batches for item in batch]
        return LearningPlan(
            sessions=len({item.conversation for item in chosen}),
            stretches=_stretches(chosen),
            left=_stretches(backlog.unread(sessions)) - _stretches(chosen),
            calls=len(batches),
            tokens=tokens,
            budget=budget,
            recipient=reader.llm.recipient() if reader.llm.configured else None,
        )

    def learn(self, *files: StrPath, budget: int | None = None, use_llm: bool = True) -> Learned:
        """Import this project's past sessions, or these files and folders, and store what they teach.

        The LLM reads all that is unread or, beyond `budget` tokens, the latest of it. Without one, rules find
        explicit statements and repeated corrections. If an LLM call failed, the result's `error` says why.
        """
        workspace, budget = self._workspace, self._budget(budget)
        update = updating.update(workspace, list(map(Path, files)), commit_limit=updating.FIRST_COMMITS)
        learned = learn_from(workspace, sessions_here(workspace), budget=budget, use_llm=use_llm)
        return learned._replace(messages=update.messages)

    def _after_adding(self, conversation: str) -> Extraction | None:
        return extract_if_due(self._workspace, conversation)

    def _budget(self, given: int | None) -> int:
        budget = self._workspace.settings.extraction.learning_budget_tokens if given is None else given
        if budget < _SMALLEST_BUDGET:
            raise InputError(
                f"a budget of {budget:,} tokens is too small for a request. Give {_SMALLEST_BUDGET} or more."
            )
        return budget


def sessions_here(workspace: Workspace, previewed: Sequence[Appender] = ()) -> list[Batch]:
    """Return the items of each of the project's conversations, with what a dry run has left unstored."""
    db, scope = workspace.db, workspace.scope()
    unstored = {appender.conversation.id: appender.unstored for appender in previewed}
    found = {overview.conversation for overview in conversations.overviews(db, Scope(project=scope.project))}
    found |= {appender.conversation for appender in previewed}
    ours = [chat for chat in found if chat.project == scope.project and scope.sees(chat.scope)]
    return backlog.load(db, ours, unstored)


def learn_from(
    workspace: Workspace, sessions: Sequence[Batch], *, budget: int | None = None, use_llm: bool = True
) -> Learned:
    """Store what these conversations teach, and import nothing."""
    reader = Reader(workspace, budget=budget)
    reader.run(sessions, use_llm=use_llm)
    new = {find.memory.id for find in reader.finds}
    current = [
        *finds.unreviewed(workspace.db, Filter(statuses=(Status.ACTIVE,))),
        *finds.waiting(workspace.db),
    ]
    current.sort(key=lambda find: -find.sessions)
    return Learned(
        sessions=len(sessions),
        messages=0,
        stretches=_stretches(reader.read),
        left=_stretches(reader.left),
        llm_calls=reader.llm_calls,
        tokens=reader.tokens,
        finds=[find for find in current if find.memory.id in new],
        error=reader.error,
    )


def extract_if_due(workspace: Workspace, conversation_id: str, gate: Gate | None = None) -> Extraction | None:
    """Extract if `extraction.auto` asks for it by now. A failure is only a notice."""
    settings = workspace.settings.extraction
    if not settings.auto or finds.unread_turns(workspace.db, conversation_id) < settings.every_turns:
        return None
    with suppress(Conflict):  # another process is at the same work
        done = _extract(workspace, conversation_id, gate=gate)
        if done.error:
            workspace.notify(
                f"{count(done.pending, 'message')} could not be read for memories yet: {done.error}"
            )
        return done
    return None


def _extract(
    workspace: Workspace,
    conversation_id: str,
    *,
    gate: Gate | None = None,
    dry_run: bool = False,
    again: bool = False,
) -> Extraction:
    db = workspace.db
    sessions = backlog.load(db, [conversations.get(db, conversation_id)])
    if again:
        sessions = [[item._replace(mark=Mark.UNREAD) for item in items] for items in sessions]
    if again and not dry_run:
        with db.write():
            finds.mark(db, [item.place for items in sessions for item in items], Mark.UNREAD)
    reader = Reader(workspace, gate=gate, dry_run=dry_run)
    reader.run(sessions)
    return Extraction(
        conversation_id,
        dry_run,
        read=_messages(reader.read),
        pending=_messages(reader.left),
        finds=reader.finds,
        llm_calls=reader.llm_calls,
        error=reader.error,
    )


def _stretches(items: Sequence[Item]) -> int:
    return sum(item.is_stretch for item in items)


def _messages(items: Sequence[Item]) -> int:
    return sum(not item.place.fix for item in items)
