"""Using the models, in the worker or in this process. It is on every recall's path, so it imports little."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from memora_cli import channel
from memora_cli.deadline import Deadline
from memora_cli.errors import ModelError
from memora_cli.memory import Progress, no_progress
from memora_cli.models import local, prepared
from memora_cli.models.prepared import Prepared, Role
from memora_cli.settings.schema import Settings
from memora_cli.text.safe import encodable
from memora_cli.text.tokens import Analysis, analyse, has_han, normalised

if TYPE_CHECKING:
    from memora_cli.models.client import Client
    from memora_cli.models.endpoint import RemoteEmbedder

T = TypeVar("T")

_TEXTS_PER_JOB = 256
_TRUSTED_SECONDS = 1.0
"""How long a model that was found whole, or loaded, is taken to stay so. One recall asks many times."""
_RETRY_SECONDS = 120.0
"""How long a failed download, or a worker that could not be had, is left alone."""


class ModelInfo(NamedTuple):
    """A model that is configured or in the cache."""

    name: str
    role: Role
    ready: bool
    size_bytes: int
    path: Path | None
    """None for a model behind an endpoint."""
    configured: bool


class WorkerStatus(NamedTuple):
    """The background process that keeps the models loaded."""

    pid: int
    memory_bytes: int = 0
    idle_seconds: float = 0.0
    uptime_seconds: float = 0.0
    models: Sequence[str] = ()
    jobs: int = 0
    """Those in hand just now."""
    responsive: bool = True
    """Of a worker that does not answer, only the pid is known."""


class Models:
    """The embedder, the cross-encoder and the Chinese segmenter: in the worker if possible, else here.

    With `waits`, downloading and loading never count against a timeout. Without, nothing is
    downloaded and a timeout is kept on the wall clock. Threads may share an instance.
    """

    def __init__(
        self,
        settings: Settings,
        cache: Path,
        *,
        waits: bool = True,
        progress: Progress = no_progress,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._settings = settings
        self._provider = settings.embedding.provider
        self._cache = cache
        self._waits_for_models = waits
        self._progress = progress
        self._environ = environ
        self._names: dict[Role, str] = {
            "embedder": prepared.canonical(settings.embedding.model),
            "reranker": prepared.canonical(settings.reranker.model),
        }
        self._fetching = threading.Lock()
        self._failures: dict[Role, tuple[float, str]] = {}
        self._skip_worker_until = 0.0
        self._found: dict[Role, tuple[float, Prepared]] = {}
        self._seen_loaded: dict[str, float] = {}
        self._note_loaded(local.in_worker)

    def fingerprint(self) -> str:
        """Return a name for the embedder that is equal only where vectors can be compared."""
        if self._provider == "openai":
            return self._remote.fingerprint
        return self._model("embedder").fingerprint

    def embed(
        self, texts: Sequence[str], *, query: bool = False, timeout: float | None = None
    ) -> list[bytes]:
        """Return a unit vector of little-endian float32 for each text."""
        if self._provider == "openai":
            return _for_distinct(
                texts, lambda unique: self._remote.embed(unique, query=query, timeout=timeout)
            )
        job = {"do": "embed", "model": self._model("embedder")._asdict(), "query": query}
        return _for_distinct(texts, lambda unique: self._run(job, unique, timeout, "the embedder"))

    def rerank(self, query: str, texts: Sequence[str], *, timeout: float | None = None) -> list[float]:
        """Return the cross-encoder's logit for each text. It is never downloaded unasked."""
        job = {"do": "rerank", "model": self._model("reranker")._asdict(), "query": _composed(query)}
        return _for_distinct(texts, lambda unique: self._run(job, unique, timeout, "the cross-encoder"))

    def analyse(
        self, texts: Sequence[str], *, timeout: float | None = None, wait: bool = True
    ) -> list[Analysis]:
        """Return each text's tokens. Without `wait`, Chinese is segmented only if the segmenter is loaded."""
        han = list(dict.fromkeys(filter(has_han, texts)))
        if han and not wait and not self._has_loaded(local.SEGMENTER):
            return [analyse(text, segment=False) for text in texts]
        answers = self._run({"do": "analyse", "han": True}, han, timeout, "the Chinese segmenter")
        segmented = dict(zip(han, answers, strict=True))
        return [Analysis(*segmented[text]) if text in segmented else analyse(text) for text in texts]

    def load(self, *, han: bool = False) -> None:
        """If this instance waits, wait until the embedder is loaded, and with `han` the segmenter too."""
        model = None
        try:
            self.fingerprint()
            model = self._model("embedder")._asdict() if self._provider == "local" else None
        finally:  # recall goes on from words alone when there is no embedder
            job = {"model": model, "han": han}
            if self._waits_for_models and not self._was_just_loaded(local.needs(job)):
                self._dispatch(job, [{"do": "load"}], timeout=None, who="the embedder")

    def is_loaded(self) -> bool:
        """Tell whether the embedder can answer at once. If it cannot, the worker starts loading it.

        An endpoint has nothing to load, and counts as loaded once the worker is warm.
        """
        if self._provider == "none":
            return False
        return self._has_loaded(self._names["embedder"] if self._provider == "local" else local.SEGMENTER)

    def needs_download(self) -> bool:
        """Tell whether the embedder runs locally and has yet to be fetched."""
        return self._provider == "local" and prepared.find(self._folder("embedder")) is None

    def warm(self, *, han: bool = True) -> bool:
        """Have the worker load the embedder, and with `han` the segmenter, without waiting for it.

        Return whether it had to be started for that.
        """
        if not (self._settings.worker.enabled and self._worker):
            return False
        model = prepared.find(self._folder("embedder")) if self._provider == "local" else None
        self._worker.tell({"do": "load", "model": model and model._asdict(), "han": han})
        return self._worker.has_started_worker

    def pull(self, *, reranker: bool = False) -> ModelInfo:
        """Download and prepare a model, or check every byte of it and repair it."""
        role: Role = "reranker" if reranker else "embedder"
        if role == "embedder" and self._provider != "local":
            self.embed(["Is anyone there?"])
            return self._info(role)
        if not prepared.find(self._folder(role), verify=True):
            self._fetch(role)
        return self._info(role)

    def installed(self) -> list[ModelInfo]:
        """Return the configured models, downloaded or not, then the others in the cache."""
        roles = [role for role in self._names if role == "reranker" or self._provider != "none"]
        configured = [self._info(role) for role in roles]
        taken = {info.path for info in configured}
        others = [model for model in prepared.everything(self._cache) if Path(model.folder) not in taken]
        return configured + [
            _describe(model.name, model.role, Path(model.folder), configured=False) for model in others
        ]

    def worker_status(self) -> WorkerStatus | None:
        """Return the worker's state, or None if it is not running."""
        status = self._worker.status() if self._worker else None
        return WorkerStatus(**status) if status else None

    def worker_runs_commands(self) -> bool:
        """Tell whether the worker has started far enough to answer hooks and `recall`."""
        return self._worker is not None and local.COMMANDS in self._worker.loaded()

    def unload(self) -> bool:
        """Stop the workers of every installation that uses this cache. Return whether any ran."""
        self._seen_loaded.clear()
        return self._worker is not None and self._worker.stop_all()

    def restart_worker(self) -> None:
        """Replace the worker if one runs, so that no text that has passed through it stays in its memory."""
        if self._worker and self._worker.stop():
            self.warm()

    def close(self) -> None:
        """Forget what failed and what was found. Loaded models are shared, and stay."""
        for known in (self._failures, self._found, self._seen_loaded):
            known.clear()
        self._skip_worker_until = 0.0

    @cached_property
    def _remote(self) -> "RemoteEmbedder":
        from memora_cli.models.endpoint import RemoteEmbedder

        return RemoteEmbedder(self._settings.embedding, self._environ)

    @cached_property
    def _worker(self) -> "Client | None":
        from memora_cli.models.client import Client

        return Client(self._cache, self._settings.worker.idle_seconds) if channel.SUPPORTED else None

    def _has_loaded(self, name: str) -> bool:
        """Tell whether a model is loaded where its jobs would go. If it is not, warm the worker."""
        if not (self._settings.worker.enabled and self._worker):
            return name in local.loaded()
        if not self._was_just_loaded([name]):
            self._note_loaded(self._worker.loaded())
        if self._was_just_loaded([name]):
            return True
        self.warm()
        return False

    def _was_just_loaded(self, names: Sequence[str]) -> bool:
        return all(time.monotonic() < self._seen_loaded.get(name, 0) for name in names)

    def _note_loaded(self, names: Sequence[str]) -> None:
        self._seen_loaded |= dict.fromkeys(names, time.monotonic() + _TRUSTED_SECONDS)

    def _folder(self, role: Role) -> Path:
        return prepared.folder_for(self._cache, self._names[role], role)

    def _info(self, role: Role) -> ModelInfo:
        if role == "embedder" and self._provider == "openai":
            embedding = self._settings.embedding
            return ModelInfo(embedding.model, role, bool(embedding.base_url), 0, None, configured=True)
        return _describe(self._names[role], role, self._folder(role), configured=True)

    def _model(self, role: Role) -> Prepared:
        if role == "embedder" and self._provider == "none":
            raise ModelError('there is no embedder, because embedding.provider is "none".')
        if role in self._found and time.monotonic() < self._found[role][0]:
            return self._found[role][1]
        name, folder = self._names[role], self._folder(role)
        if model := prepared.find(folder):
            self._found[role] = time.monotonic() + _TRUSTED_SECONDS, model
            return model
        if not self._waits_for_models or (role == "reranker" and not prepared.is_local(name)):
            state = "is damaged or outdated" if folder.exists() else "is not downloaded yet"
            raise ModelError(f"the {role} {name} {state}. Run `{prepared.pull_command(role)}`.")
        with self._fetching:
            retry_at, failure = self._failures.get(role, (0.0, ""))
            if time.monotonic() < retry_at:
                raise ModelError(failure)
            return prepared.find(folder) or self._fetch(role)

    def _fetch(self, role: Role) -> Prepared:
        from memora_cli.models.prepare import prepare

        self._found.pop(role, None)
        try:
            return prepare(self._cache, self._names[role], role, self._progress)
        except ModelError as error:
            self._failures[role] = time.monotonic() + _RETRY_SECONDS, str(error)
            raise

    def _run(self, job: local.Job, texts: Sequence[str], timeout: float | None, who: str) -> list[Any]:
        parts = [{"texts": texts[n : n + _TEXTS_PER_JOB]} for n in range(0, len(texts), _TEXTS_PER_JOB)]
        return [row for answer in self._dispatch(job, parts, timeout, who) for row in answer]

    def _dispatch(self, job: local.Job, parts: list[local.Job], timeout: float | None, who: str) -> list[Any]:
        """Return the answer to each part of a job. What the worker fails to do is done here."""
        answers: list[Any] = []
        first_deadline, needed = Deadline(timeout, who), local.needs(job)

        def finish(ask: Callable[[local.Job, Deadline], Any]) -> None:
            deadline = first_deadline
            if self._waits_for_models and timeout is not None and not self._was_just_loaded(needed):
                ask(job | {"do": "load"}, Deadline(None, who))
                deadline = Deadline(timeout, who)
            for part in parts[len(answers) :]:
                answers.append(ask(job | part, deadline))
            self._note_loaded(needed)

        wanted = parts and self._settings.worker.enabled and time.monotonic() >= self._skip_worker_until
        if wanted and self._worker:
            try:
                finish(self._worker.ask)
            except channel.Unavailable:
                self._skip_worker_until = time.monotonic() + _RETRY_SECONDS
                self._seen_loaded.clear()
        if len(answers) < len(parts):
            finish(_serve_here)
        return answers


def _serve_here(job: local.Job, deadline: Deadline) -> Any:
    return deadline.run(lambda: local.serve(job, deadline.left))


def _for_distinct(texts: Sequence[str], work: Callable[[list[str]], list[T]]) -> list[T]:
    """Do the work for each distinct text, shortest first, and answer in the caller's order."""
    unique = sorted(dict.fromkeys(texts), key=len)
    answers = dict(zip(unique, work(list(map(_composed, unique))), strict=True))
    return [answers[text] for text in texts]


def _composed(text: str) -> str:
    """Return the text with its accents composed, since a model reads a decomposed one as another letter."""
    return normalised(encodable(text))


def _describe(name: str, role: Role, folder: Path, *, configured: bool) -> ModelInfo:
    model = prepared.find(folder)
    size = sum(file[0] for file in model.files.values()) if model else 0
    return ModelInfo(name, role, model is not None, size, folder, configured)
