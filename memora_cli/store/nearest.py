"""Finding views by the cosine of their vectors."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter


class Near(NamedTuple):
    memory_id: str
    cosine: float
    kind: str
    text: str


def nearest(db: Database, vector: bytes, only: Filter, limit: int, *, terms: bool = False) -> list[Near]:
    """The closest memories, each by its best view: among terms, or among all other views."""
    condition, parameters = only.sql()
    rows = db.rows(
        f"""SELECT m.id, 1 - min(vec_distance_cosine(v.vector, :vector)) AS cosine, v.kind, v.text
        FROM views AS v JOIN memories AS m ON m.key = v.memory
        WHERE v.vector IS NOT NULL AND (v.kind = 'term') = :terms AND {condition}
        GROUP BY v.memory ORDER BY cosine DESC, v.memory LIMIT :limit""",
        parameters | {"vector": vector, "terms": terms, "limit": limit},
    )
    return [Near(*row) for row in rows]


def cosines(db: Database, vector: bytes, memory_ids: Iterable[str]) -> list[Near]:
    """Every view of the given memories."""
    rows = db.rows(
        """SELECT m.id, 1 - vec_distance_cosine(v.vector, ?), v.kind, v.text
        FROM memories AS m JOIN views AS v ON v.memory = m.key
        WHERE m.id IN (SELECT value FROM json_each(?)) AND v.vector IS NOT NULL""",
        (vector, json_list(memory_ids)),
    )
    return [Near(*row) for row in rows]
