"""The models of this process, each loaded once, and the jobs that they do.

A job and its answer are plain JSON, and `serve` is the only way to run one. That is why results
are the same in the worker and without it.
"""

import threading
from typing import TYPE_CHECKING, Any

from memora_cli.deadline import Check, native_step
from memora_cli.models.prepared import Prepared
from memora_cli.text.tokens import analyse

if TYPE_CHECKING:
    from memora_cli.models.runtime import Engine

Job = dict[str, Any]
"""`do` names it. `model` (a manifest) and `han` say what it needs loaded."""

_engines: dict[str, "Engine"] = {}
_loading = {part: threading.Lock() for part in ("embedder", "reranker", "segmenter")}
_segmenter_loaded = threading.Event()


def serve(job: Job, check: Check) -> Any:
    engine = _engine(Prepared(**job["model"])) if job.get("model") else None
    if job.get("han"):
        _load_segmenter()
    if job["do"] == "analyse":
        return [_analyse(text, check) for text in job["texts"]]
    if engine and job["do"] == "embed":
        return [vector.hex() for vector in engine.embed(job["texts"], job["query"], check)]
    if engine and job["do"] == "rerank":
        return engine.rerank(job["query"], job["texts"], check)
    return None


def loaded() -> list[str]:
    names = [engine.model.name for engine in list(_engines.values())]
    return [*names, "jieba"] if _segmenter_loaded.is_set() else names


def _engine(model: Prepared) -> "Engine":
    with _loading[model.role]:
        engine = _engines.get(model.folder)
        # A repaired model has its old fingerprint, but the engine has the damaged files mapped.
        if engine is None or engine.model != model:
            with native_step():
                from memora_cli.models import runtime

            engine = _engines[model.folder] = runtime.load(model)
        return engine


def _load_segmenter() -> None:
    with _loading["segmenter"]:  # or callers who come at once would each build the dictionary
        analyse("汉字")
        _segmenter_loaded.set()


def _analyse(text: str, check: Check) -> Any:
    check()
    return analyse(text)
