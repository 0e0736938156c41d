"""The models of this process, each loaded once, and the jobs that they do.

A job and its answer are plain data, and `serve` is the only way to run one. That is why results
are the same in the worker and without it.
"""

import threading
import time
from typing import TYPE_CHECKING, Any

from memora_cli.deadline import Check, native_step
from memora_cli.models.prepared import Prepared

if TYPE_CHECKING:
    from memora_cli.models.runtime import Engine

Job = dict[str, Any]
"""`do` names it. `model` is the manifest of what it needs loaded."""

is_worker = threading.Event()
"""Set in the worker, whose commands use its models directly."""

_engines: dict[str, "Engine"] = {}
_last_used: dict[str, float] = {}
_loading = {part: threading.Lock() for part in ("embedder", "reranker")}


def serve(job: Job, check: Check) -> Any:
    """Load what a job needs, do it, and return its answer."""
    engine = _engine(Prepared(**job["model"])) if job["model"] else None
    if engine and job["do"] == "embed":
        return engine.embed(job["texts"], check, query=job["query"])
    if engine and job["do"] == "rerank":
        return engine.rerank(job["query"], job["texts"], check)
    return None


def loaded() -> list[str]:
    """Return the names of the loaded models."""
    return [engine.model.name for engine in list(_engines.values())]


def release_unused(seconds: float) -> None:
    """Unload each model that went unused for so long while another was in use, as after a change of model."""
    uses = _last_used.copy()
    for folder, used in uses.items():
        if used < max(uses.values()) - seconds:
            _engines.pop(folder, None)
            _last_used.pop(folder, None)


def _engine(model: Prepared) -> "Engine":
    engine = _engines.get(model.folder)
    # A repaired model has its old fingerprint, but the engine has the damaged files mapped.
    if engine is None or engine.model != model:
        with _loading[model.role]:
            if (engine := _engines.get(model.folder)) is None or engine.model != model:
                with native_step():
                    from memora_cli.models import runtime

                engine = _engines[model.folder] = runtime.load(model)
    _last_used[model.folder] = time.monotonic()
    return engine
