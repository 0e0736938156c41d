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
from memora_cli.text.tokens import normalised

if TYPE_CHECKING:
    from memora_cli.models.client import Client
    from memora_cli.models.endpoint import RemoteEmbedder

T = TypeVar("T")

_TEXTS_PER_JOB = 256
_TRUSTED_SECONDS = 1.0
"""How long a model that was found whole is taken to stay so. One recall asks many times."""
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
    """The embedder and the cross-encoder: in the worker if possible, else here.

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
        return self._run("embedder", {"do": "embed", "query": query}, texts, timeout)

    def rerank(self, query: str, texts: Sequence[str], *, timeout: float | None = None) -> list[float]:
        """Return the cross-encoder's logit for each text. It is never downloaded unasked."""
        return self._run("reranker", {"do": "rerank", "query": _composed(query)}, texts, timeout)

    def load(self, role: Role = "embedder") -> None:
        """If this instance waits, wait until a local model is loaded."""
        is_local = role == "reranker" or self._provider == "local"
        if is_local and self._waits_for_models:
            self._ask({"do": "load", "model": self._model(role)._asdict()}, Deadline(None, f"the {role}"))

    def is_loaded(self) -> bool:
        """Tell whether the embedder can answer at once. If it cannot, the worker starts loading it.

        An endpoint has nothing to load, but only the worker has its client at hand.
        """
        if self._provider == "local":
            worker = self._worker if self._uses_worker() else None
            is_loaded = self._names["embedder"] in (worker.loaded() if worker else local.loaded())
        else:
            is_loaded = self._provider == "openai" and local.is_worker.is_set()
        if not is_loaded and self._provider != "none":
            self.warm()
        return is_loaded

    def needs_download(self) -> bool:
        """Tell whether the embedder runs locally and has yet to be fetched."""
        return self._provider == "local" and prepared.find(self._folder("embedder")) is None

    def warm(self) -> bool:
        """Have the worker load the embedder, without waiting. Return whether it had to be started."""
        if not (self._settings.worker.enabled and self._worker):
            return False
        model = prepared.find(self._folder("embedder")) if self._provider == "local" else None
        self._worker.tell({"do": "load", "model": model and model._asdict()})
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

    def unload(self) -> bool:
        """Stop the workers of every installation that uses this cache. Return whether any ran."""
        return self._worker is not None and self._worker.stop_all()

    def restart_worker(self) -> None:
        """Replace the worker if one runs, so that no text that has passed through it stays in its memory."""
        if self._worker and self._worker.stop():
            self.warm()

    @cached_property
    def _remote(self) -> "RemoteEmbedder":
        from memora_cli.models.endpoint import RemoteEmbedder

        return RemoteEmbedder(self._settings.embedding, self._environ)

    @cached_property
    def _worker(self) -> "Client | None":
        from memora_cli.models.client import Client

        return Client(self._cache, self._settings.worker.idle_seconds) if channel.SUPPORTED else None

    def _uses_worker(self) -> bool:
        is_resting = time.monotonic() < self._skip_worker_until
        return self._settings.worker.enabled and not is_resting and not local.is_worker.is_set()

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

    def _run(self, role: Role, job: local.Job, texts: Sequence[str], timeout: float | None) -> list[Any]:
        """Return a local model's answer for each text."""
        job = job | {"model": self._model(role)._asdict()}
        if timeout is not None:
            self.load(role)
        deadline = Deadline(timeout, "the embedder" if role == "embedder" else "the cross-encoder")

        def in_parts(unique: list[str]) -> list[Any]:
            answers = []
            for start in range(0, len(unique), _TEXTS_PER_JOB):
                answers += self._ask(job | {"texts": unique[start : start + _TEXTS_PER_JOB]}, deadline)
            return answers

        return _for_distinct(texts, in_parts)

    def _ask(self, job: local.Job, deadline: Deadline) -> Any:
        """Return a job's answer. What the worker fails to do is done here."""
        if self._uses_worker() and self._worker:
            try:
                return self._worker.ask(job, deadline)
            except channel.Unavailable:
                self._skip_worker_until = time.monotonic() + _RETRY_SECONDS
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
