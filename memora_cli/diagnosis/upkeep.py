"""`Memora.upkeep`: the health of an installation, its indexes and its models."""

from dataclasses import dataclass, field
from pathlib import Path

from memora_cli.errors import ModelError, StoreError
from memora_cli.learning import background
from memora_cli.memories import indexing
from memora_cli.memories.projects import Projects
from memora_cli.memory import Status
from memora_cli.models.llm import Llm
from memora_cli.models.service import ModelInfo, Models, WorkerStatus
from memora_cli.recall.calibration import calibration
from memora_cli.repository import checkout_of
from memora_cli.settings import tiers
from memora_cli.store import enrichments, index, memories, projects, transcripts, vectors
from memora_cli.store.check import faults
from memora_cli.store.filters import Filter
from memora_cli.sync.report import SourceState
from memora_cli.sync.sources import Sources
from memora_cli.text.safe import count
from memora_cli.version import __version__
from memora_cli.workspace import Workspace

_PROBE_SECONDS = 5


@dataclass(kw_only=True)
class Health:
    """The state of an installation, as `memora status` reports it."""

    version: str = __version__
    home: Path
    db: Path
    config: Path
    cache: Path
    project: str | None
    project_off: bool = False
    history_followed: bool = False
    """Whether `init` has set up the recall of this project's past sessions and commits."""
    history_enabled: bool = True
    tier: str
    llm: str | None
    learning: background.Spending | None = None
    """None unless this project goes on learning in the background."""
    models: list[ModelInfo]
    worker: WorkerStatus | None
    store_error: str | None = None
    size_bytes: int = 0
    memories: int = 0
    by_status: dict[str, int] = field(default_factory=dict)
    views: int = 0
    pending_vectors: int = 0
    pending_passages: int = 0
    """The memories of an earlier release whose passages have yet to be indexed."""
    vectors_made_by: str | None = None
    sources: list[SourceState] = field(default_factory=list)
    differing: list[str] = field(default_factory=list)
    """The URIs of the memories that were corrected in the store, and so differ from their files."""
    faults: list[str] | None = None
    """What a full check found, or None where there was none."""
    problems: list[str] = field(default_factory=list)
    """Each with its remedy."""


class Upkeep:
    """Check the store, rebuild its indexes, and manage the models."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def status(self, *, check: bool = False) -> Health:
        """Return what is there, and what to do about anything wrong. `check` reads the whole store."""
        workspace = self._workspace
        settings = workspace.loaded.settings
        models = Models(settings, workspace.paths.cache, waits=False, environ=workspace.environ)
        checkout = checkout_of(workspace.folder)
        health = Health(
            **workspace.paths._asdict(),
            project=settings.scope.project or (checkout and (checkout.origin or checkout.name)),
            history_enabled=settings.history.enabled,
            tier=tiers.label(settings),
            llm=settings.llm.name,
            models=[model for model in models.installed() if model.configured],
            worker=models.worker_status(),
            problems=[*workspace.loaded.problems],
        )
        fingerprint = None
        if settings.embedding.provider != "none":
            try:
                fingerprint = models.fingerprint()
                if settings.embedding.provider == "openai":
                    models.embed(["Is anyone there?"], timeout=_PROBE_SECONDS)
            except ModelError as error:
                health.problems.append(str(error))
        if problem := Llm(settings.llm, workspace.environ).problem():
            health.problems.append(problem)
        if health.worker and not health.worker.responsive:
            health.problems.append("the worker does not answer. `memora model unload` ends it.")
        try:
            if workspace.paths.db.exists():
                health.size_bytes = workspace.paths.db.stat().st_size
                _examine_store(workspace, health, fingerprint, check=check)
        except StoreError as error:
            health.store_error = str(error)
            health.problems.append(str(error))
        return health

    def reindex(self) -> int:
        """Derive views, vectors, words and graph again, and return the number of memories."""
        return indexing.reindex(self._workspace)

    def fill_vectors(self) -> int:
        """Embed only the views that lack a vector, and return their number."""
        return indexing.fill_vectors(self._workspace)

    def pull_model(self, *, reranker: bool = False) -> ModelInfo:
        """Download and prepare the embedder or the reranker, or verify and repair it."""
        pulled = self._workspace.models.pull(reranker=reranker)
        if not reranker:
            calibration(self._workspace)
        return pulled

    def list_models(self) -> list[ModelInfo]:
        """Return the models that are configured or downloaded."""
        return self._workspace.models.installed()

    def unload_models(self) -> bool:
        """Stop the worker, and return whether one was running."""
        return self._workspace.models.unload()


def _examine_store(workspace: Workspace, health: Health, fingerprint: str | None, *, check: bool) -> None:
    db, embedding = workspace.db, workspace.loaded.settings.embedding
    named = workspace.project_named(workspace.loaded.settings.scope.project)
    health.project = named or workspace.project_of(workspace.folder)
    health.project_off = health.project in projects.silenced(db)
    health.history_followed = transcripts.is_followed(db, health.project)
    advice = Projects(workspace).merge_advice()
    health.problems += _within_scope(workspace, advice, "with this repository's project")
    if check:
        health.faults = faults(db)
        health.problems += health.faults
    if not (workspace.loaded.problems or health.faults):
        followed = Sources(workspace).status()
        health.sources, health.differing = followed.sources, followed.differing
        health.problems += _within_scope(workspace, followed.problems, "with sources")
    health.by_status = {status.value: memories.count(db, Filter(statuses=(status,))) for status in Status}
    health.memories = sum(health.by_status.values())
    health.views, health.pending_vectors = vectors.count(db), vectors.count_pending(db, with_episodes=True)
    if stored := vectors.embedder(db):
        health.vectors_made_by = stored.name
        if fingerprint and stored.fingerprint != fingerprint:
            health.problems.append(f"{stored.unlike(embedding.model)}. Run `memora reindex`.")
    if reason := enrichments.failure(db):
        health.problems.append(f"enriching in the background failed: {reason}")
    if not workspace.loaded.problems:
        health.learning = background.spending(workspace)
    if health.learning and health.learning.failure:
        health.problems.append(
            f"learning in the background failed, and will try again: {health.learning.failure}"
        )
    health.pending_passages = len(index.outdated(db))
    if health.pending_vectors and embedding.provider != "none":
        lacking = count(health.pending_vectors, "view")
        health.problems.append(f"no vector yet for {lacking}. `memora reindex` fills them in.")


def _within_scope(workspace: Workspace, problems: list[str], subject: str) -> list[str]:
    """Return the problems or, for an agent, only their number: they may name what its scope cannot see."""
    if workspace.confined and problems:
        return [f"{count(len(problems), 'problem')} {subject}. `memora status` tells the user more."]
    return problems
