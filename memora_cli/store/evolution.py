"""What evolution derives from memories: relations, and the sources of projections."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from memora_cli.memory import Memory, Scope
from memora_cli.store import memories
from memora_cli.store.database import Database, Parameters, json_list
from memora_cli.store.filters import Filter

_KEY = "(SELECT key FROM memories WHERE id = {})"
_KEYS = "(SELECT key FROM memories WHERE id IN (SELECT value FROM json_each({})))"


class RelationKind(StrEnum):
    """What a newer memory does to an older one."""

    RELATED = "related"
    SUPPORTS = "supports"
    SAME_EPISODE = "same_episode"
    UPDATES = "updates"
    CONTRADICTS = "contradicts"
    SUPERSEDES = "supersedes"

    @property
    def disputes(self) -> bool:
        """Whether it puts the older memory in question, which only a person may do."""
        return self in (RelationKind.UPDATES, RelationKind.CONTRADICTS, RelationKind.SUPERSEDES)


class RelationState(StrEnum):
    """Whether a relation waits for review, takes part in recall, or was ruled out."""

    WAITING = "waiting"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class Relation(NamedTuple):
    """What a newer memory, the source, does to an older one."""

    id: str
    source: Memory
    target: Memory
    kind: RelationKind
    confidence: float
    state: RelationState


class Projection(NamedTuple):
    """A summary of memories that belong together."""

    memory: Memory
    sources: list[str]
    """The ids of the memories that it sums up."""

    def to_json(self) -> dict[str, Any]:
        return self.memory.to_json() | {"sources": self.sources}


def unexamined(db: Database) -> list[str]:
    """Return the ids of the active memories whose relations have not been looked for, oldest first."""
    rows = db.rows(
        """SELECT id FROM memories WHERE collection = 'memories' AND status = 'active'
        AND key NOT IN examined ORDER BY key"""
    )
    return [memory_id for (memory_id,) in rows]


def gists(db: Database) -> Iterator[tuple[str, Scope, bytes]]:
    """Yield the id, scope and vector of each active memory that has a vector."""
    rows = db.stream(
        """SELECT m.id, m.agent, m.user, m.project, v.vector
        FROM memories AS m JOIN views AS v ON v.memory = m.key
        WHERE m.collection = 'memories' AND m.status = 'active' AND v.kind = 'gist' AND v.vector IS NOT NULL
        ORDER BY m.key"""
    )
    return ((memory_id, Scope(*scope), vector) for memory_id, *scope, vector in rows)


def mark_examined(db: Database, memory_ids: Iterable[str]) -> None:
    db.run(f"INSERT OR IGNORE INTO examined SELECT * FROM {_KEYS.format('?')}", (json_list(memory_ids),))


def ages(db: Database, memory_ids: Iterable[str]) -> dict[str, tuple[str, int]]:
    """Return a key for each memory that sorts from the oldest to the newest, even within a second."""
    rows = db.rows(
        f"SELECT id, ifnull(event_at, created_at), key FROM memories WHERE key IN {_KEYS.format('?')}",
        (json_list(memory_ids),),
    )
    return {memory_id: (at, key) for memory_id, at, key in rows}


def relate(db: Database, relation: Relation) -> bool:
    """Store a relation, and return whether it is new."""
    name, source, target, kind, confidence, state = relation
    sql = f"INSERT OR IGNORE INTO relations VALUES (NULL, ?, {_KEY.format('?')}, {_KEY.format('?')}, ?, ?, ?)"
    return db.run(sql, (name, source.id, target.id, kind.value, confidence, state.value)) > 0


def settle(db: Database, relation: Relation, state: RelationState) -> None:
    """Record a person's verdict. The projections that it may make wrong go, to be derived again."""
    db.run("UPDATE relations SET state = ? WHERE id = ?", (state.value, relation.id))
    citing = f"SELECT projection FROM citations WHERE source IN {_KEYS.format('?')}"
    ends = json_list([relation.source.id, relation.target.id])
    db.run(f"DELETE FROM memories WHERE status = 'active' AND key IN ({citing})", (ends,))


def relations(db: Database, *states: RelationState) -> list[Relation]:
    return _relations(db, "r.state IN (SELECT value FROM json_each(?))", (json_list(states),))


def relations_starting(db: Database, start: str) -> list[Relation]:
    """Return the relations in any state whose id starts with these characters."""
    return _relations(db, "r.id >= ?1 AND r.id < ?1 || 'g'", (start,))


def relations_of(db: Database, memory_ids: Iterable[str]) -> list[Relation]:
    """Return the relations in any state that have one of these memories at either end."""
    keys = _KEYS.format("?1")
    return _relations(db, f"r.source IN {keys} OR r.target IN {keys}", (json_list(memory_ids),))


def in_force(db: Database, memory_ids: Iterable[str], filter: Filter) -> list[Relation]:
    """Return the accepted relations of these memories, where the filter lets both ends through."""
    keys = _KEYS.format(":ids")
    condition, parameters = filter.sql()
    return _relations(
        db,
        f"""(r.source IN {keys} OR r.target IN {keys}) AND r.state = 'accepted'
        AND (SELECT count(*) FROM memories AS m WHERE m.key IN (r.source, r.target) AND {condition}) = 2""",
        parameters | {"ids": json_list(memory_ids)},
    )


def cite(db: Database, projection: Projection) -> None:
    db.run(
        f"INSERT OR IGNORE INTO citations SELECT {_KEY.format('?')}, * FROM {_KEYS.format('?')}",
        (projection.memory.id, json_list(projection.sources)),
    )


def projections(db: Database, ids: Iterable[str] | None = None) -> list[Projection]:
    """Return the projections with these ids, or all. The rejected ones are suppressed."""
    sources: dict[str, list[str]] = {}
    for projection, source in db.rows(
        f"""SELECT p.id, s.id FROM citations AS c
        JOIN memories AS p ON p.key = c.projection JOIN memories AS s ON s.key = c.source
        {"" if ids is None else f"WHERE c.projection IN {_KEYS.format('?')}"} ORDER BY p.key, s.key""",
        () if ids is None else (json_list(ids),),
    ):
        sources.setdefault(projection, []).append(source)
    found = memories.by_ids(db, sources)
    return [Projection(found[name], cited) for name, cited in sources.items() if name in found]


def has_projections(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM citations LIMIT 1"))


def _relations(db: Database, condition: str, parameters: Parameters) -> list[Relation]:
    rows = db.rows(
        f"""SELECT r.id, s.id, t.id, r.kind, r.confidence, r.state FROM relations AS r
        JOIN memories AS s ON s.key = r.source JOIN memories AS t ON t.key = r.target
        WHERE {condition} ORDER BY r.key""",
        parameters,
    )
    found = memories.by_ids(db, {end for row in rows for end in row[1:3]})
    return [
        Relation(name, found[source], found[target], RelationKind(kind), confidence, RelationState(state))
        for name, source, target, kind, confidence, state in rows
        if source in found and target in found
    ]
