"""Finding memories by the cosine of their views' vectors."""

import json
from collections.abc import Iterable, Sequence
from math import isqrt
from typing import NamedTuple

from memora_cli.store import sketches
from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter

_SHORTLIST = 3
"""Times the root of their number: the views with the nearest sketches, whose exact vectors then decide."""
_VIEWS_PER_MEMORY = 8
"""For each memory that is asked for, the shortlist has at least so many."""


class Near(NamedTuple):
    """A memory, and the cosine of its best view."""

    memory_id: str
    cosine: float


class Compared(NamedTuple):
    """One view, with its cosine to each of some vectors."""

    memory_id: str
    kind: str
    text: str
    cosines: list[float]


def nearest(
    db: Database,
    vectors: Sequence[bytes],
    filter: Filter,
    limit: int,
    *,
    terms: bool = False,
    examples: bool = False,
    exact: bool = False,
) -> list[Near]:
    """Return the memories closest to any of the vectors, each by its best view, best first.

    The views are the memories' `terms`, or their `examples`, or else all the others. A large store is
    searched through its sketches, which can miss a few, unless `exact`.
    """
    family = "term" if terms else "example" if examples else "text"
    if db.value("SELECT 1 FROM sketches WHERE family = ? LIMIT 1", (family,)) is None:
        return []
    if exact or (centre := sketches.centre(db)) is None:
        return _measure(db, vectors, filter, limit, family, None)[0]
    from memora_cli.store.shortlist import shortlist

    views = db.value("SELECT ifnull(max(key), 0) FROM views")
    size, among = max(_SHORTLIST * isqrt(views), _VIEWS_PER_MEMORY * limit), None
    while True:
        keys = shortlist(sketches.blocks(db, centre, family), centre, vectors, size, among)
        found, visible = _measure(db, vectors, filter, limit, family, keys)
        if len(keys) < size:
            return found
        if among is None and visible < size / 2:
            # Testing the filter on every memory costs more than the scan, so it is done only now.
            if not (among := _visible_views(db, filter)):
                return []
        elif len(found) < limit:  # a few long memories filled the list
            size *= 4
        else:
            return found


def compare(db: Database, vectors: Sequence[bytes], memory_ids: Iterable[str]) -> list[Compared]:
    """Every view of the given memories that has a vector."""
    cosines = ", ".join(["1 - vec_distance_cosine(v.vector, ?)"] * len(vectors))
    rows = db.rows(
        f"""SELECT m.id, v.kind, v.text, {cosines}
        FROM memories AS m CROSS JOIN views AS v ON v.memory = m.key
        WHERE m.id IN (SELECT value FROM json_each(?)) AND v.vector IS NOT NULL""",
        (*vectors, json_list(memory_ids)),
    )
    return [Compared(memory_id, kind, text, cosines) for memory_id, kind, text, *cosines in rows]


def _measure(
    db: Database, vectors: Sequence[bytes], filter: Filter, limit: int, family: str, keys: list[int] | None
) -> tuple[list[Near], int]:
    """Return the nearest memories by the exact vectors of some views or all, and how many were visible."""
    condition, parameters = filter.sql()
    parameters |= {f"vector{at}": vector for at, vector in enumerate(vectors)}
    parameters |= {"limit": limit, "family": family, "keys": json_list(keys or ())}
    listed = "json_each(:keys) AS listed CROSS JOIN views AS v ON v.key = listed.value"
    distances = [f"vec_distance_cosine(v.vector, :vector{at})" for at in range(len(vectors))]
    rows = db.rows(
        f"""WITH measured AS MATERIALIZED (  -- or grouping would sort the vectors themselves
            SELECT v.memory, m.id, min(2.0, {", ".join(distances)}) AS distance
            FROM {"views AS v NOT INDEXED" if keys is None else listed}
            CROSS JOIN memories AS m ON m.key = v.memory
            WHERE v.vector IS NOT NULL AND {sketches.FAMILY} = :family AND {condition}
        )
        SELECT id, 1 - min(distance) AS cosine, (SELECT count(*) FROM measured) FROM measured
        GROUP BY memory ORDER BY cosine DESC, memory LIMIT :limit""",
        parameters,
    )
    return [Near(memory_id, cosine) for memory_id, cosine, _ in rows], rows[0][2] if rows else 0


def _visible_views(db: Database, filter: Filter) -> list[int]:
    condition, parameters = filter.sql()
    sql = f"""SELECT json_group_array(v.key) FROM memories AS m
    CROSS JOIN views AS v INDEXED BY views_by_memory ON v.memory = m.key WHERE {condition}"""
    return list(json.loads(db.value(sql, parameters)))
