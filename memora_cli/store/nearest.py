"""Finding memories by the cosine of their views' vectors."""

import json
from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

from memora_cli.store import sketches
from memora_cli.store.database import Database, Row, json_list
from memora_cli.store.filters import Filter

_SHORTLIST = 3
"""Times the root of their number: the views with the nearest sketches, whose exact vectors then decide."""
_SHORTEST = 240
_VIEWS_PER_MEMORY = 8
"""For each memory that is asked for, the shortlist has at least so many."""


class Near(NamedTuple):
    """A memory, and the cosine of its best view."""

    memory_id: str
    cosine: float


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
        return _first_visible(db, _ranked(db, vectors, family, None), filter, limit)
    from memora_cli.store.shortlist import shortlist

    views = db.value("SELECT ifnull(max(key), 0) FROM views")
    size, among = max(_SHORTLIST * isqrt(views), _VIEWS_PER_MEMORY * limit, _SHORTEST), None
    while True:
        keys = shortlist(sketches.blocks(db, centre, family), centre, vectors, size, among)
        ranked = _ranked(db, vectors, family, keys)
        if len(keys) < size:
            return _first_visible(db, ranked, filter, limit)
        # Towards the end of the shortlist, ever more of the views that belong there are missing.
        trusted = ranked[: max(limit, len(ranked) // 3)]
        if len(found := _first_visible(db, trusted, filter, limit)) == limit:
            return found
        if among is not None or len(found) > len(trusted) / 2:  # a few long memories filled the list
            size *= 4
        elif not (among := _visible_views(db, filter)):  # only now, since it costs more than the scan
            return []
        elif len(among) <= size:
            return _first_visible(db, _ranked(db, vectors, family, among), filter, limit)


def _ranked(db: Database, vectors: Sequence[bytes], family: str, keys: list[int] | None) -> list[Row]:
    """Return each memory's key and best cosine, best first, by the exact vectors of some views or all."""
    listed = "json_each(:keys) AS listed CROSS JOIN views AS v ON v.key = listed.value"
    named = {f"vector{at}": vector for at, vector in enumerate(vectors)}
    distances = ", ".join(f"vec_distance_cosine(v.vector, :{name})" for name in named)
    return db.rows(
        f"""WITH measured AS MATERIALIZED (  -- or grouping would sort the vectors themselves
            SELECT v.memory, min(2.0, {distances}) AS distance
            FROM {"views AS v NOT INDEXED" if keys is None else listed}
            WHERE v.vector IS NOT NULL AND {sketches.FAMILY} = :family
        )
        SELECT memory, 1 - min(distance) AS cosine FROM measured
        GROUP BY memory ORDER BY cosine DESC, memory""",
        named | {"family": family, "keys": json_list(keys or ())},
    )


def _first_visible(db: Database, ranked: Sequence[Row], filter: Filter, limit: int) -> list[Near]:
    """Return the first memories that pass the filter. The rest are never read."""
    condition, parameters = filter.sql()
    rows = db.rows(
        f"""SELECT m.id, listed.key FROM json_each(:keys) AS listed
        CROSS JOIN memories AS m ON m.key = listed.value
        WHERE {condition} ORDER BY listed.rowid LIMIT :limit""",
        parameters | {"keys": json_list(key for key, _ in ranked), "limit": limit},
    )
    return [Near(memory_id, ranked[place][1]) for memory_id, place in rows]


def _visible_views(db: Database, filter: Filter) -> list[int]:
    condition, parameters = filter.sql()
    sql = f"""SELECT json_group_array(v.key) FROM memories AS m
    CROSS JOIN views AS v INDEXED BY views_by_memory ON v.memory = m.key WHERE {condition}"""
    return list(json.loads(db.value(sql, parameters)))
