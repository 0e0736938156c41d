"""Having a model say when each memory is needed."""

from dataclasses import dataclass
from typing import Unpack

from memora_cli.errors import SettingsError
from memora_cli.memories.enrichment import automatic, cues
from memora_cli.memories.enrichment import running as enrichment
from memora_cli.memories.enrichment.running import Job
from memora_cli.memories.selection import Where, filter_of, resolve_all
from memora_cli.memory import Memory, Status, utc_now
from memora_cli.models.llm import NOT_CONFIGURED, Llm
from memora_cli.store import memories
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace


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

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def plan(self, *names: str, redo: bool = False, limit: int = 0, **where: Unpack[Where]) -> EnrichmentPlan:
        """Return what `run` would send. It calls no model and changes nothing."""
        job, settings = self._job(names, redo, limit, where), self._workspace.settings.llm
        sent = [need for need in job.needs if need.parts]
        return EnrichmentPlan(
            len(sent),
            sum(len(need.parts) for need in sent),
            len(job.batches),
            job.tokens(),
            Llm(settings).recipient(settings.view_model) if settings.configured else None,
            bool(sent and job.layout.files),
            tuple(need.memory.uri for need in sent),
        )

    def run(self, *names: str, redo: bool = False, limit: int = 0, **where: Unpack[Where]) -> Enriched:
        """Write cues for at most `limit` memories that lack them, or with `redo` for all. It doesn't ask.

        Answers are stored as they come, so after a `ModelError` another call goes on with the rest.
        """
        job = self._job(names, redo, limit, where)
        llm = Llm(self._workspace.settings.llm, self._workspace.environ)
        if job.batches and not llm.configured:
            raise SettingsError(llm.problem() or NOT_CONFIGURED)
        job.run()
        return _gains([(one.before, one.after) for one in job.changes if one.before], job.calls)

    def undo(self, *names: str, **where: Unpack[Where]) -> Enriched:
        """Remove every cue, trigger and term that `run` wrote, and return what went."""
        changes = enrichment.undo(self._workspace, self._chosen(names, where)[0])
        return _gains([(one.after, one.before) for one in changes if one.before], 0)

    def run_queued(self) -> None:
        """Enrich the memories that `llm.enrich_in_background` has queued. memora calls this by itself."""
        automatic.drain(self._workspace)

    def agents(self) -> list[str]:
        """Return the values of `llm.provider` whose agent is installed."""
        from memora_cli.models.programs import installed_agents

        return installed_agents(self._workspace.environ)

    def _job(self, names: tuple[str, ...], redo: bool, limit: int, where: Where) -> Job:
        workspace = self._workspace
        chosen, elsewhere = self._chosen(names, where)
        if waiting := [memory for memory in elsewhere if not memory.examples]:
            workspace.notify(
                f"Passed over {count(len(waiting), 'memory')} of other projects. "
                "Run `memora enrich` in their repositories, or give --project."
            )
        needs = cues.needs(workspace.db, chosen, redo=redo)[: limit or None]
        is_here = {need.memory.project for need in needs} <= {None, workspace.scope().project}
        return Job(workspace, needs, workspace.folder if is_here else None)

    def _chosen(self, names: tuple[str, ...], where: Where) -> tuple[list[Memory], list[Memory]]:
        """Return the memories meant, those that matter most first, and those left to other projects."""
        workspace = self._workspace
        db, scope = workspace.db, workspace.scope(where.get("agent"), where.get("user"), where.get("project"))
        if names:
            return resolve_all(workspace, names, asker=scope), []
        wanted = filter_of(workspace, where)
        wanted = wanted._replace(statuses=wanted.statuses or (Status.ACTIVE,), valid_at=utc_now())
        found, own = list(memories.matching(db, wanted, order="priority")), (None, scope.project)
        return [one for one in found if one.project in own], [one for one in found if one.project not in own]


def _gains(pairs: list[tuple[Memory, Memory]], requests: int) -> Enriched:
    """Count what the second of each pair has and the first lacks."""
    changed = [(less, more) for less, more in pairs if less != more]
    examples, paths, commands, terms = (
        sum(len(set(getattr(more, name)) - set(getattr(less, name))) for less, more in changed)
        for name in ("examples", *cues.LISTS)
    )
    triggers = sum(less.trigger != more.trigger for less, more in changed)
    uris = tuple(more.uri for _, more in changed)
    return Enriched(len(changed), examples, paths, commands, terms, triggers, requests, uris)
