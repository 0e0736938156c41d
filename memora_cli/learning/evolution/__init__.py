"""Deriving relations and projections from memories. The memories themselves are never changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from memora_cli.errors import Conflict
from memora_cli.learning.evolution import neighbours, projections, relations
from memora_cli.learning.evolution.projections import Group
from memora_cli.memories import indexing, writer
from memora_cli.memory import Memory, Status
from memora_cli.models.llm import Llm
from memora_cli.recall.calibration import calibration
from memora_cli.store import evolution, memories, vectors
from memora_cli.store.database import Database
from memora_cli.store.evolution import Projection, Relation
from memora_cli.workspace import Workspace

_BATCH, _LLM_BATCH = 500, 32


class Evolved(NamedTuple):
    """How many memories `evolve` examined, and what it derived."""

    mode: str
    examined: int
    relations: list[Relation]
    projections: list[Projection]


def evolve(workspace: Workspace) -> Evolved:
    """Relate and sum up what is new or changed. Each batch is stored, so a run that failed resumes."""
    settings, db = workspace.settings, workspace.db
    if not settings.memory_evolution.on:
        return Evolved("disabled", 0, [], [])
    llm = Llm(settings.llm, workspace.environ)
    judge = llm if llm.configured and settings.cost_control.mode != "low_cost" else None
    ids = evolution.unexamined(db)
    if ids and vectors.count_pending(db):
        indexing.catch_up(workspace)
    found, near = [], _similarities(workspace, ids) if ids else {}
    size = _LLM_BATCH if judge else _BATCH
    for start in range(0, len(ids), size):
        workspace.progress("Relating memories", start, len(ids))
        found += _relate(
            workspace, list(memories.by_ids(db, ids[start : start + size]).values()), near, judge
        )
    return Evolved(settings.memory_evolution.mode, len(ids), found, list(_project(workspace, judge)))


def _similarities(workspace: Workspace, ids: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return how similar each of these memories that has a vector is to its closest few."""
    cosines = neighbours.closest(workspace.db, ids, relations.NEIGHBOURS)
    if not any(cosines.values()):
        return cosines
    scale = calibration(workspace).similarity
    return {name: {other: scale(cosine) for other, cosine in near.items()} for name, near in cosines.items()}


def _relate(
    workspace: Workspace, batch: Sequence[Memory], near: Mapping[str, Mapping[str, float]], judge: Llm | None
) -> list[Relation]:
    db = workspace.db
    pairs = relations.pairs_around(workspace, batch, near)
    found = relations.by_llm(judge, pairs) if judge else relations.by_rules(workspace, pairs)
    if any(memory.id not in near for memory in batch):
        workspace.notify(
            "Memories without a vector were compared by topic only, and will be looked at again."
        )
    with db.write():
        evolution.mark_examined(db, [one.id for one in batch if one.id in near and _unchanged(db, [one])])
        return [
            one for one in found if _unchanged(db, [one.source, one.target]) and evolution.relate(db, one)
        ]


def _project(workspace: Workspace, llm: Llm | None) -> Iterator[Projection]:
    db = workspace.db
    wanted = {group.uri: group for group in projections.groups(db)}
    with db.write():
        for memory, _ in evolution.projections(db):
            if not wanted.pop(memory.uri, None) and memory.status is Status.ACTIVE:
                memories.remove(db, memory, channel=workspace.channel)
    for number, group in enumerate(wanted.values()):
        workspace.progress("Summing up", number, len(wanted))
        with suppress(Conflict):  # the next run sums up what the sources have become
            yield _store(workspace, group, projections.summarise(workspace, group, llm))


def _store(workspace: Workspace, group: Group, projection: Projection) -> Projection:
    db, memory = workspace.db, projection.memory

    def plan(_: writer.Fields) -> list[writer.Change]:
        if writer.existing(db, memory):
            raise Conflict(f"{memory.uri} was just made by another process.")
        return [writer.Change(None, memory)]

    def cite(_: object) -> None:
        if not _unchanged(db, group.sources):
            raise Conflict(f"a source of {memory.uri} was changed meanwhile.")
        evolution.cite(db, projection)

    [change] = writer.write(workspace, [{}], plan, also=cite)
    return projection._replace(memory=change.after)


def _unchanged(db: Database, read: Sequence[Memory]) -> bool:
    return all(memories.by_id(db, memory.id) == memory for memory in read)
