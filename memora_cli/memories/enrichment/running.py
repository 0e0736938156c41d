"""Having a model write the cues of memories: what it is sent, and storing each answer as it comes."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from queue import SimpleQueue

from memora_cli.deadline import Task
from memora_cli.errors import ModelError, ProviderError
from memora_cli.memories import layout, writer
from memora_cli.memories.enrichment import cues, requests
from memora_cli.memories.enrichment.cues import Cues, Need
from memora_cli.memories.enrichment.requests import Batch
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Memory
from memora_cli.models.llm import LONG_CALL, Llm
from memora_cli.store import enrichments, memories
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace

ACTION = "enriched"
"""What history calls the change."""

_BAD_ANSWERS_IN_A_ROW = 3
_BAD_ANSWER = "the LLM did not answer with the JSON that it was asked for. It may take a stronger model."


def lacking(db: Database, found: Sequence[Memory]) -> list[Memory]:
    """Return those of some memories that `enrich` would send to the model."""
    return [need.memory for need in cues.needs(db, found) if need.parts]


@dataclass
class Job:
    """Some memories to enrich, as seen from one folder. Nothing is sent before `run`."""

    workspace: Workspace
    needs: Sequence[Need]
    folder: Path | None
    """Where the project's files are, if that is known."""
    changes: list[Change] = field(default_factory=list)
    """What has been stored."""
    calls: int = 0

    def __post_init__(self) -> None:
        self.batches = requests.batches(self.needs)
        self._waiting = Counter({need.memory.id: len(need.parts) for need in self.needs})
        self._answered: dict[str, Cues] = {}
        self._bad_answers = 0

    @cached_property
    def layout(self) -> layout.Layout:
        return layout.of(self.folder) if self.folder else layout.Layout()

    def messages(self, batch: Batch) -> list[dict[str, str]]:
        return requests.messages(batch, self.layout, self._languages)

    def tokens(self) -> int:
        """Estimate all that would be sent."""
        return sum(estimate_tokens(one["content"]) for batch in self.batches for one in self.messages(batch))

    def run(self) -> None:
        """Enrich the memories. Whatever ends the run, every answer that came is stored first."""
        self._store({need.memory.id: Cues() for need in self.needs if not need.parts})
        try:
            self._ask_all()
            if self._waiting.total():
                raise ProviderError(
                    _BAD_ANSWER if self._bad_answers else "the LLM left some memories out of its answers."
                )
        except ModelError as error:
            left = len(+self._waiting)
            done = sum(bool(need.parts) for need in self.needs) - left
            if not done:
                raise
            advice = f"{count(done, 'memory')} got cues, and `memora enrich` goes on with the {left:,} left."
            raise type(error)(f"{error} {advice}") from None
        finally:
            self._store(self._answered)
        enrichments.set_failure(self.workspace.db, None)

    @cached_property
    def _languages(self) -> list[str]:
        project = next((need.memory.project for need in self.needs if need.memory.project), None)
        return requests.languages(self.workspace.db, Filter(asker=self.workspace.scope(project=project)))

    def _ask_all(self) -> None:
        """After a failure no further call starts, but those under way are still taken in."""
        settings, total = self.workspace.settings.llm, self._waiting.total()
        llm, seconds = Llm(settings, self.workspace.environ), LONG_CALL * settings.timeout_ms / 1000
        complete = partial(llm.complete, model=settings.view_model or None, timeout=seconds)
        replies: SimpleQueue[tuple[Batch, str | BaseException]] = SimpleQueue()

        def ask(batch: Batch, messages: list[dict[str, str]]) -> None:
            try:
                replies.put((batch, complete(messages)))
            except BaseException as error:
                replies.put((batch, error))

        queue, running, failure = deque(self.batches), 0, None
        while running or (queue and not failure):
            self.workspace.progress("Enriching", total - self._waiting.total(), total)
            # The first call goes alone, so that a missing login is met once.
            while queue and not failure and running < (settings.enrich_parallel_calls if self.calls else 1):
                batch = queue.popleft()
                Task(partial(ask, batch, self.messages(batch)))
                running += 1
            batch, reply = replies.get()
            running, self.calls = running - 1, self.calls + 1
            try:
                queue.extendleft(reversed(self._take(batch, reply)))
            except ModelError as error:
                failure = failure or error
        if failure:
            raise failure
        self.workspace.progress("Enriching", total - self._waiting.total(), total)

    def _take(self, batch: Batch, reply: str | BaseException) -> list[Batch]:
        """Store the memories that a reply completes, and return any batches to try in this one's place."""
        from memora_cli.models.endpoint import ContextOverflow

        if isinstance(reply, ContextOverflow) and (smaller := requests.halves(batch)):
            return smaller
        if isinstance(reply, BaseException):
            raise reply
        try:
            answers = requests.answers(reply, batch, self.layout)
        except ProviderError:
            answers = {}
        self._bad_answers = 0 if answers else self._bad_answers + 1
        if not answers:
            if self._bad_answers >= _BAD_ANSWERS_IN_A_ROW:
                raise ProviderError(_BAD_ANSWER)
            return requests.halves(batch)  # a long answer may have been cut off
        for memory_id, answer in answers.items():
            self._answered.setdefault(memory_id, Cues()).add(answer)
            self._waiting[memory_id] -= len(answer.examples)
        # A memory is stored once, so that one rollback undoes it.
        self._store({one: self._answered.pop(one) for one in answers if self._waiting[one] <= 0})
        return []

    def _store(self, answers: Mapping[str, Cues]) -> None:
        db = self.workspace.db
        records: dict[str, Cues] = {}

        def plan(fields: Fields) -> list[Change]:
            if (memory := memories.by_id(db, fields["id"])) is None:
                return []
            record = cues.records(db, [memory.id]).get(memory.id, Cues())
            after, records[memory.id] = cues.merged(memory, record, answers[memory.id])
            return [Change(memory, after, ACTION)]

        def keep_records(changes: Sequence[Change]) -> None:
            for change in changes:
                enrichments.put(db, change.after.id, asdict(records[change.after.id]))

        if answers:
            self.changes += writer.write(
                self.workspace, [{"id": one} for one in answers], plan, also=keep_records
            )


def undo(workspace: Workspace, found: Sequence[Memory]) -> list[Change]:
    """Take out of some memories all that a model wrote, and return the changes."""
    db = workspace.db
    records = cues.records(db, (memory.id for memory in found))

    def plan(fields: Fields) -> list[Change]:
        memory = memories.by_id(db, fields["id"])
        return [Change(memory, cues.without(memory, records[memory.id]), "unenriched")] if memory else []

    changes = writer.write(workspace, [{"id": memory_id} for memory_id in records], plan)
    return [change for change in changes if change.outcome == "updated"]
