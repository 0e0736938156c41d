"""Deriving relations and projections from memories. The memories themselves are never changed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from memora_cli.errors import Conflict
from memora_cli.evolution import projections, relations
from memora_cli.evolution.projections import Group
from memora_cli.llm.chat import Llm
from memora_cli.memory import Memory, Status
from memora_cli.store import evolution, memories, vectors
from memora_cli.store.database import Database
from memora_cli.store.evolution import Projection, Relation
from memora_cli.workspace import Workspace
from memora_cli.write import indexing, writer

_BATCH = 32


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
    found = []
    for start in range(0, len(ids), _BATCH):
        workspace.progress("Relating memories", start, len(ids))
        found += _relate(workspace, list(memories.by_ids(db, ids[start : start + _BATCH]).values()), judge)
    return Evolved(settings.memory_evolution.mode, len(ids), found, list(_project(workspace, judge)))


def _relate(workspace: Workspace, batch: Sequence[Memory], judge: Llm | None) -> list[Relation]:
    db = workspace.db
    pairs = relations.pairs_around(workspace, batch)
    found = relations.by_llm(judge, pairs) if judge else relations.by_rules(workspace, pairs)
    embedded = vectors.gists(db, [memory.id for memory in batch])
    if len(embedded) < len(batch):
        workspace.notify(
            "Memories without a vector were compared by topic only, and will be looked at again."
        )
    with db.write():
        evolution.mark_examined(db, [one.id for one in batch if one.id in embedded and _unchanged(db, [one])])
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
