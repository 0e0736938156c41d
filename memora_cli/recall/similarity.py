"""How alike two stored texts are, on a scale that means the same under every embedder."""

from typing import NamedTuple

from memora_cli.memory import Memory, Status
from memora_cli.recall.calibration import calibration
from memora_cli.store import memories, vectors
from memora_cli.store.filters import Filter
from memora_cli.workspace import Workspace


class Similar(NamedTuple):
    memory: Memory
    similarity: float


def similarity(workspace: Workspace, cosine: float) -> float:
    """0 for the cosine that unrelated texts get from this embedder, and 1 for the same text."""
    return calibration(workspace).similarity(cosine)


def similar_to_vector(workspace: Workspace, vector: bytes, filter: Filter, limit: int = 5) -> list[Similar]:
    """The memories most like an embedded text, best first."""
    near = vectors.nearest(workspace.db, [vector], filter, limit)
    found = memories.by_ids(workspace.db, [one.memory_id for one in near])
    return [
        Similar(found[one.memory_id], similarity(workspace, one.cosine))
        for one in near
        if one.memory_id in found
    ]


def similar(workspace: Workspace, memory: Memory, limit: int = 5) -> list[Similar]:
    """The active memories in sight of a stored one that are most like it. None while it has no vector."""
    if (vector := vectors.gists(workspace.db, [memory.id]).get(memory.id)) is None:
        return []
    filter = Filter(
        asker=memory.scope, statuses=(Status.ACTIVE,), collections=(memory.collection,), tree=workspace.tree()
    )
    return [
        one for one in similar_to_vector(workspace, vector, filter, limit + 1) if one.memory.id != memory.id
    ][:limit]
