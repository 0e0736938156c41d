"""Running the real pipeline as if something had changed, while nothing does."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from memora_cli.llm.gate import Gate
from memora_cli.memory import Memory
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.store import memories
from memora_cli.workspace import Workspace
from memora_cli.write import indexing


class _Undo(Exception):
    """Leaves a transaction, so that it rolls back."""


@contextmanager
def with_settings(workspace: Workspace, values: Mapping[str, object]) -> Iterator[Workspace]:
    """The same store under other settings."""
    loaded = workspace.loaded._replace(settings=workspace.settings.changed(values))
    with closing(replace(workspace, loaded=loaded)) as changed:
        yield changed


def recall_locally(workspace: Workspace, request: Request) -> Recall:
    """Without LLM calls: trials are many, and some hold the store's write lock."""
    closed = workspace.settings.changed({"cost_control.max_extra_llm_calls_per_turn": 0})
    return pipeline.run(workspace, request, Gate(closed.cost_control))


def recall_edited(workspace: Workspace, request: Request, edited: Memory) -> Recall:
    """Store and index an edit, recall, and take the edit back before anyone else can see it."""
    db = workspace.db
    prepared = indexing.prepare(workspace, [edited])
    with suppress(_Undo), db.write():
        memories.put(db, edited, channel=workspace.channel, action="updated")
        prepared.store(db, [edited.id])
        recall = recall_locally(workspace, request)
        raise _Undo
    return recall
