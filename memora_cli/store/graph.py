"""Edges between memories: explicit links, and the terms, topics and participants they share."""

from typing import NamedTuple

from memora_cli.store.database import Database
from memora_cli.store.filters import Filter

_KEY = "(SELECT key FROM memories WHERE id = {})"


class Edge(NamedTuple):
    memory_id: str
    kind: str
    """`link`, `backlink`, `term`, `topic` or `participant`."""
    label: str
    """The link's kind, or the name that is shared."""
    shared_by: int = 2


def link(db: Database, source_id: str, target_id: str, kind: str) -> bool:
    """Link two memories, and return whether the link is new."""
    sql = f"INSERT OR IGNORE INTO links VALUES ({_KEY.format('?')}, {_KEY.format('?')}, ?)"
    return db.run(sql, (source_id, target_id, kind)) > 0


def unlink(db: Database, memory_id: str, other_id: str) -> bool:
    """Remove the links between two memories, either way round, and say whether there were any."""
    ends = f"({_KEY.format('?1')}, {_KEY.format('?2')})"
    return db.run(f"DELETE FROM links WHERE source IN {ends} AND target IN {ends}", (memory_id, other_id)) > 0


def links_from(db: Database, memory_id: str, filter: Filter) -> list[tuple[str, str]]:
    """Return the kind of each link and the URI that it leads to, sorted."""
    condition, parameters = filter.sql()
    sql = f"""SELECT DISTINCT kind, m.uri FROM links JOIN memories AS m ON m.key = target
        WHERE source = {_KEY.format(":id")} AND {condition} ORDER BY 1, 2"""
    return [(kind, uri) for kind, uri in db.rows(sql, parameters | {"id": memory_id})]


def edges(db: Database, memory_id: str, filter: Filter, most_shared: int) -> list[Edge]:
    """Return a memory's neighbours. A name that more than `most_shared` memories carry leads nowhere."""
    condition, parameters = filter.sql()
    parameters |= {"key": db.value("SELECT " + _KEY.format("?"), (memory_id,)), "most": most_shared}
    found = [
        Edge(*row)
        for row in db.rows(
            f"""SELECT m.id, edge.direction, edge.kind FROM (
                SELECT target AS other, 'link' AS direction, kind FROM links WHERE source = :key
                UNION ALL SELECT source, 'backlink', kind FROM links WHERE target = :key
            ) AS edge CROSS JOIN memories AS m ON m.key = edge.other WHERE {condition} ORDER BY m.key""",
            parameters,
        )
    ]
    for name, kind, label in db.rows("SELECT name, kind, label FROM nodes WHERE memory = :key", parameters):
        others = db.rows(
            f"""SELECT m.id FROM nodes AS n CROSS JOIN memories AS m ON m.key = n.memory
            WHERE n.name = :name AND n.kind = :kind AND n.memory != :key AND {condition} LIMIT :most""",
            parameters | {"name": name, "kind": kind},
        )
        if len(others) < most_shared:
            found += [Edge(other, kind, label, len(others) + 1) for (other,) in others]
    return found


def adjacent(db: Database, memory_id: str, filter: Filter, steps: int) -> list[str]:
    """Return the ids stored next after a memory in its conversation or, for negative steps, before it."""
    condition, parameters = filter.sql()
    side, order = (">", "ASC") if steps > 0 else ("<", "DESC")
    rows = db.rows(
        f"""SELECT m.id FROM memories AS own CROSS JOIN memories AS m INDEXED BY memories_by_conversation
        WHERE own.id = :id AND m.conversation = own.conversation AND m.key {side} own.key AND {condition}
        ORDER BY m.key {order} LIMIT :steps""",
        parameters | {"id": memory_id, "steps": abs(steps)},
    )
    return [other for (other,) in rows]
