"""Running the real pipeline as if something had changed, while nothing does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

from memora_cli.errors import ModelError
from memora_cli.memories import indexing
from memora_cli.memory import Memory
from memora_cli.models.llm import Gate
from memora_cli.models.service import Models
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.store import memories
from memora_cli.workspace import Workspace

_SLOW = ("embed", "rerank", "load")


class _Undo(Exception):
    """Leaves a transaction, so that it rolls back."""


class _Rehearsed:
    """Stands in for the models while the write lock is held, answering only what was worked out before.

    Any other call is noted and leaves the transaction, so that `catch_up` can make it without the lock.
    """

    def __init__(self, models: Models) -> None:
        self._models = models
        self._answers: dict[str, Any] = {}
        self._asked: dict[str, Callable[[], Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return partial(self._answer, name) if name in _SLOW else getattr(self._models, name)

    def catch_up(self) -> None:
        while self._asked:
            key, call = self._asked.popitem()
            try:
                self._answers[key] = call()
            except ModelError as error:
                self._answers[key] = error

    def _answer(self, name: str, *arguments: Any, **options: Any) -> Any:
        key = repr((name, arguments, options | {"timeout": None}))
        if key not in self._answers:
            self._asked[key] = partial(getattr(self._models, name), *arguments, **options)
            raise _Undo
        if isinstance(answer := self._answers[key], ModelError):
            raise answer
        return answer


@contextmanager
def with_settings(workspace: Workspace, values: Mapping[str, object]) -> Iterator[Workspace]:
    """Yield the same store under other settings."""
    loaded = workspace.loaded._replace(settings=workspace.settings.changed(values))
    with closing(replace(workspace, loaded=loaded)) as changed:
        yield changed


def recall_locally(workspace: Workspace, request: Request) -> Recall:
    """Recall without LLM calls, since trials are many."""
    closed = workspace.settings.changed({"cost_control.max_extra_llm_calls_per_turn": 0})
    return pipeline.run(workspace, request, Gate(closed.cost_control))


def recall_edited(workspace: Workspace, request: Request, edited: Memory) -> Recall:
    """Store and index an edit, recall, and take the edit back before anyone else can see it."""
    db, prepared = workspace.db, indexing.prepare(workspace, [edited])
    models, rehearsal = _Rehearsed(workspace.models), copy(workspace)
    rehearsal.models = cast("Models", models)
    recall = None
    while recall is None:
        models.catch_up()
        with suppress(_Undo), db.write():
            memories.put(db, edited, channel=workspace.channel, action="updated")
            prepared.store(db, [edited.id])
            recall = recall_locally(rehearsal, request)
            raise _Undo
    return recall
