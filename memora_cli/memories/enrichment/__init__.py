"""Having a model write when each memory is needed: on request, or as memories are written."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Unpack

from memora_cli.deadline import Task
from memora_cli.errors import MemoraError, ModelError, ProviderError, SettingsError
from memora_cli.memories import layout, writer
from memora_cli.memories.enrichment import cues, requests
from memora_cli.memories.enrichment.cues import Need
from memora_cli.memories.enrichment.requests import Batch
from memora_cli.memories.memories import Sharing
from memora_cli.memories.selection import Where, filter_of, resolve_all
from memora_cli.memories.writer import Change
from memora_cli.memory import Collection, Memory, Status, utc_now
from memora_cli.models.llm import LONG_CALL, NOT_CONFIGURED, Llm
from memora_cli.repository import storable
from memora_cli.store import enrichments, memories
from memora_cli.store.enrichments import Cues
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import count
from memora_cli.worker import jobs
from memora_cli.workspace import Workspace

ACTION = "enriched"
"""What history calls the change."""

_MOST_CHARS = 12_000
"""Of memories in one request. A small window takes fewer, as some servers silently drop what is over."""
_BAD_ANSWERS_IN_A_ROW = 3
_BAD_ANSWER = "the LLM did not answer with the JSON that it was asked for. It may take a stronger model."


@dataclass(frozen=True)
class EnrichmentPlan:
    """What `enrichment.run` would send, and to whom."""

    memories: int
    passages: int
    requests: int
    tokens: int
    """An estimate for all the requests, with their instructions."""
    recipient: str | None
    """None where no LLM is configured."""
    layout: bool
    """Whether the requests name the repository's folders and some of its files."""
    uris: tuple[str, ...]


@dataclass(frozen=True)
class Enriched:
    """The memories that changed, and how many cues of each kind they gained or, by `undo`, lost."""

    memories: int
    examples: int
    paths: int
    commands: int
    terms: int
    triggers: int
    requests: int
    uris: tuple[str, ...]


class Enrichment:
    """Cues written by the configured LLM.

    Each method takes the ids or URIs of memories, or else the filters of `memories.list`. With neither, it
    means the active memories, except those of other projects than the current one.
    """

    def __init__(self, workspace: Workspace, load_sharing: Callable[[], Sharing]) -> None:
        self._workspace = workspace
        self._load_sharing = load_sharing

    def plan(self, *names: str, redo: bool = False, limit: int = 0, **where: Unpack[Where]) -> EnrichmentPlan:
        """Return what `run` would send. It calls no model and changes nothing."""
        job, settings = self._job(names, where, redo=redo, limit=limit), self._workspace.settings.llm
        sent = [need for need in job.needs if need.parts]
        return EnrichmentPlan(
            memories=len(sent),
            passages=sum(len(need.parts) for need in sent),
            requests=len(job.batches),
            tokens=job.planned_tokens(),
            recipient=Llm(settings).recipient(settings.view_model) if settings.configured else None,
            layout=any(job.layout_for(batch).files for batch in job.batches),
            uris=tuple(need.memory.uri for need in sent),
        )

    def run(self, *names: str, redo: bool = False, limit: int = 0, **where: Unpack[Where]) -> Enriched:
        """Write cues for at most `limit` memories that lack them, or with `redo` for all. It doesn't ask.

        Answers are stored as they come, so after a failure or an interrupt another call goes on with the
        rest, and writes the files that `.memora/` still lacks.
        """
        workspace, job = self._workspace, self._job(names, where, redo=redo, limit=limit)
        llm = Llm(workspace.settings.llm, workspace.environ)
        if job.batches and not llm.configured:
            raise SettingsError(llm.problem() or NOT_CONFIGURED)
        if (tree := workspace.tree()) and (written := self._load_sharing().catch_up(workspace, tree)):
            workspace.notify(f"Wrote {count(len(written), 'file')} that .memora/ still lacked.")
        job.run()
        return _gains([(before, after) for before, after, _ in job.changes if before], job.calls)

    def undo(self, *names: str, **where: Unpack[Where]) -> Enriched:
        """Remove every cue, trigger and term that `run` wrote, and return what went."""
        chosen, _ = self._chosen(names, where)
        records = enrichments.written(self._workspace.db, (memory.id for memory in chosen))
        changes = writer.revise(
            self._workspace, records, lambda memory: cues.without(memory, records[memory.id]), "unenriched"
        )
        return _gains([(after, before) for before, after, _ in changes if before], requests=0)

    def run_queued(self) -> None:
        """Enrich the memories that `llm.enrich_in_background` has queued. memora calls this by itself.

        A failure is kept for `status`, until a later run succeeds.
        """
        workspace, db = self._workspace, self._workspace.db
        while queued := enrichments.queued(db):
            folder = queued[0].folder
            taken = [entry for entry in queued if entry.folder == folder]
            found = memories.by_ids(db, (entry.memory_id for entry in taken)).values()
            try:
                Job(workspace, cues.needs(db, list(filter(_is_recalled, found))), Path(folder)).run()
            except MemoraError as error:
                enrichments.set_failure(db, str(error))
                return
            finally:  # tried once, so that a memory which always fails is not sent with every later one
                with db.write():
                    enrichments.dequeue(db, taken)

    def agents(self) -> list[str]:
        """Return the values of `llm.provider` whose agent is installed."""
        from memora_cli.models.programs import installed_agents

        return installed_agents(self._workspace.environ)

    def _job(self, names: Sequence[str], where: Where, *, redo: bool, limit: int) -> "Job":
        workspace = self._workspace
        chosen, elsewhere = self._chosen(names, where)
        if waiting := [memory for memory in elsewhere if not memory.examples]:
            workspace.notify(
                f"Passed over {count(len(waiting), 'memory')} of other projects. "
                "Run `memora enrich` in their repositories, or give --project."
            )
        return Job(workspace, cues.needs(workspace.db, chosen, redo=redo)[: limit or None], workspace.folder)

    def _chosen(self, names: Sequence[str], where: Where) -> tuple[list[Memory], list[Memory]]:
        """Return the memories meant, those that matter most first, and those left to other projects."""
        workspace = self._workspace
        scope = workspace.scope(where.get("agent"), where.get("user"), where.get("project"))
        if names:
            return resolve_all(workspace, names, asker=scope), []
        wanted = filter_of(workspace, where)
        wanted = wanted._replace(statuses=wanted.statuses or (Status.ACTIVE,), valid_at=utc_now())
        chosen, elsewhere = [], []
        for memory in memories.matching(workspace.db, wanted, order="priority"):
            if memory.project in (None, scope.project):
                chosen.append(memory)
            else:
                elsewhere.append(memory)
        return chosen, elsewhere


def follow(workspace: Workspace, changes: Sequence[Change]) -> None:
    """Enrich the memories whose text a write has set. They are stored already, so a failure is a notice."""
    db, settings, written = workspace.db, workspace.loaded.settings.llm, []
    for before, after, _ in changes:
        if _is_recalled(after) and (before is None or before.content != after.content):
            written.append(after)
    try:
        needs = [need for need in cues.needs(db, written) if not need.has_examples]
        if not needs:
            return
        if not settings.configured:
            workspace.notify(f"Stored without cues: {NOT_CONFIGURED}")
        elif workspace.waits_for_models and not settings.enrich_in_background:
            Job(workspace, needs, workspace.folder).run()
        else:
            with db.write():
                folder = storable(workspace.folder.absolute())
                enrichments.enqueue(db, (need.memory.id for need in needs), folder)
            jobs.start(workspace, ["enrich", "--queued", "--channel", workspace.channel])
    except (MemoraError, OSError) as error:
        workspace.notify(f"Stored without cues: {error}")


class Job:
    """Some memories to enrich from one folder. Nothing is sent before `run`."""

    def __init__(self, workspace: Workspace, needs: Sequence[Need], folder: Path) -> None:
        self.needs = needs
        self._room = min(_MOST_CHARS, workspace.settings.window_tokens // 2)
        self.batches = requests.batches(needs, self._room)
        self.changes: list[Change] = []
        self.calls = 0
        self.tokens = 0
        """Those of the requests that the LLM has answered."""
        self._workspace = workspace
        self._layout = cache(partial(layout.of, folder))
        configured = workspace.settings.scope.project
        self._project_here = workspace.project_named(configured) or workspace.project_of(folder)
        self._languages = cache(partial(requests.languages, workspace.db, project_here=self._project_here))
        self._parts_left = Counter({need.memory.id: len(need.parts) for need in needs})
        self._answered: dict[str, Cues] = {}
        self._bad_answers = 0

    def layout_for(self, batch: Batch) -> layout.Layout:
        """Return the folder's layout, or an empty one for the memories of another project."""
        return self._layout() if batch[0].memory.project in (None, self._project_here) else layout.Layout()

    def messages(self, batch: Batch) -> list[dict[str, str]]:
        languages = self._languages(batch[0].memory.project)
        return requests.messages(batch, self.layout_for(batch), languages, self._room)

    def planned_tokens(self) -> int:
        return sum(map(self._tokens_of, self.batches))

    def run(self) -> None:
        """Enrich the memories. Whatever ends the run, every answer that came is stored first."""
        self._store({need.memory.id: Cues() for need in self.needs if not need.parts})
        try:
            self._ask_all()
            if self._parts_left.total():
                raise ProviderError(
                    _BAD_ANSWER if self._bad_answers else "the LLM left some memories out of its answers."
                )
        except ModelError as error:
            left = sum(parts > 0 for parts in self._parts_left.values())
            done = sum(bool(need.parts) for need in self.needs) - left
            if not done:
                raise
            advice = f"{count(done, 'memory')} got cues, and `memora enrich` goes on with the {left:,} left."
            raise type(error)(f"{error} {advice}") from None
        finally:
            self._store(self._answered)
        enrichments.set_failure(self._workspace.db, None)

    def _tokens_of(self, batch: Batch) -> int:
        return sum(estimate_tokens(message["content"]) for message in self.messages(batch))

    def _ask_all(self) -> None:
        """Send every batch. After a failure no further call starts, but those under way are taken in."""
        settings, total = self._workspace.settings.llm, self._parts_left.total()
        llm, seconds = Llm(settings, self._workspace.environ), LONG_CALL * settings.timeout_ms / 1000
        complete = partial(llm.complete, model=settings.view_model or None, timeout=seconds)
        queue, failure = deque(self.batches), None
        running: deque[tuple[Batch, Task[str]]] = deque()
        while running or (queue and not failure):
            self._workspace.progress("Enriching", total - self._parts_left.total(), total)
            # The first call goes alone, so that a missing login is met once.
            most_running = settings.enrich_parallel_calls if self.calls else 1
            while queue and not failure and len(running) < most_running:
                batch = queue.popleft()
                running.append((batch, Task(partial(complete, self.messages(batch)))))
            self.calls += 1
            try:
                queue.extendleft(reversed(self._take(*running.popleft())))
            except ModelError as error:
                failure = failure or error
        if failure:
            raise failure
        self._workspace.progress("Enriching", total - self._parts_left.total(), total)

    def _take(self, batch: Batch, call: Task[str]) -> list[Batch]:
        """Store the memories that a reply completes, and return any batches to try in this one's place."""
        from memora_cli.models.endpoint import ContextOverflow

        try:
            reply = call.result()
        except ContextOverflow:
            if smaller := requests.halves(batch):
                return smaller
            raise
        self.tokens += self._tokens_of(batch)
        answers = requests.answers(reply, batch, self.layout_for(batch))
        self._bad_answers = 0 if answers else self._bad_answers + 1
        if not answers:
            if self._bad_answers >= _BAD_ANSWERS_IN_A_ROW:
                raise ProviderError(_BAD_ANSWER)
            return requests.halves(batch)  # a long answer may have been cut off
        for memory_id, answer in answers.items():
            self._answered.setdefault(memory_id, Cues()).add(answer)
            self._parts_left[memory_id] -= len(answer.examples)
        # A memory is stored once, so that one rollback undoes it.
        complete = [memory_id for memory_id in answers if self._parts_left[memory_id] <= 0]
        self._store({memory_id: self._answered.pop(memory_id) for memory_id in complete})
        return []

    def _store(self, answers: Mapping[str, Cues]) -> None:
        db = self._workspace.db
        records: dict[str, Cues] = {}

        def with_answer(memory: Memory) -> Memory:
            record = enrichments.written(db, [memory.id]).get(memory.id, Cues())
            after, records[memory.id] = cues.merged(memory, record, answers[memory.id])
            return after

        def keep_records(changes: Sequence[Change]) -> None:
            for change in changes:
                enrichments.put(db, change.after.id, records[change.after.id])

        if answers:
            self.changes += writer.revise(self._workspace, answers, with_answer, ACTION, also=keep_records)


def _is_recalled(memory: Memory) -> bool:
    return memory.collection is Collection.MEMORIES and memory.status is Status.ACTIVE


def _gains(pairs: list[tuple[Memory, Memory]], requests: int) -> Enriched:
    """Count what the second of each pair has and the first lacks."""
    changed = [(less, more) for less, more in pairs if less != more]

    def gained(field: str) -> int:
        return sum(len(set(getattr(more, field)) - set(getattr(less, field))) for less, more in changed)

    return Enriched(
        memories=len(changed),
        examples=gained("examples"),
        paths=gained("paths"),
        commands=gained("commands"),
        terms=gained("terms"),
        triggers=sum(less.trigger != more.trigger for less, more in changed),
        requests=requests,
        uris=tuple(more.uri for _, more in changed),
    )
