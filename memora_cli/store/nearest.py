"""Finding memories by the cosine of their views' vectors."""

from array import array
from collections.abc import Iterable, Sequence
from math import isqrt
from operator import mul
from typing import NamedTuple

from memora_cli.store import sketches
from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter

_SHORTLIST = 12
"""Times the root of their number: the views with the nearest sketches, whose exact vectors then decide."""


class Near(NamedTuple):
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
    exact: bool = False,
) -> list[Near]:
    """The memories closest to any of the vectors, each by its best view: among terms, or among the others."""
    condition, parameters = filter.sql()
    parameters |= {f"vector{at}": vector for at, vector in enumerate(vectors)} | {"limit": limit}
    kind = "v.kind = 'term'" if terms else "v.kind != 'term'"
    if not exact and (centre := sketches.centre(db)):
        size = max(_SHORTLIST * isqrt(db.value("SELECT ifnull(max(key), 0) FROM views")), 4 * limit)
        keys = _shortlist(db, [_sketch(db, vector, centre) for vector in vectors], filter, terms, size)
        views = "json_each(:keys) AS listed CROSS JOIN views AS v ON v.key = listed.value"
        parameters["keys"] = json_list(sorted(keys))
    else:
        views = "views AS v NOT INDEXED"
    distance = _least(f"vec_distance_cosine(v.vector, :vector{at})" for at in range(len(vectors)))
    rows = db.rows(
        f"""WITH measured AS MATERIALIZED (  -- or grouping would sort the vectors themselves
            SELECT v.memory, m.id, {distance} AS distance
            FROM {views} CROSS JOIN memories AS m ON m.key = v.memory
            WHERE v.vector IS NOT NULL AND {kind} AND {condition}
        )
        SELECT id, 1 - min(distance) AS cosine FROM measured
        GROUP BY memory ORDER BY cosine DESC, memory LIMIT :limit""",
        parameters,
    )
    return [Near(*row) for row in rows]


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


def _shortlist(db: Database, asked: Sequence[bytes], filter: Filter, terms: bool, size: int) -> list[int]:
    """Testing the filter costs more than comparing bits, so it goes first only if it hides much."""
    condition, parameters = filter.sql()
    parameters |= {f"bits{at}": bits for at, bits in enumerate(asked)} | {"size": size}
    index, kind = ("term_sketches", "v.kind = 'term'") if terms else ("views_sketches", "v.kind != 'term'")
    distance = _least(
        f"vec_distance_hamming(vec_bit(v.sketch), vec_bit(:bits{at}))" for at in range(len(asked))
    )
    rest = f"{kind} AND v.sketch IS NOT NULL ORDER BY {distance} LIMIT :size"
    best = db.rows(
        f"""SELECT best.key, {condition}
        FROM (SELECT v.key, v.memory FROM views AS v INDEXED BY {index} WHERE {rest}) AS best
        CROSS JOIN memories AS m ON m.key = best.memory""",
        parameters,
    )
    visible = [key for key, passes in best if passes]
    if len(best) < size or len(visible) >= size / 2:
        return visible
    filtered = db.rows(
        f"""SELECT v.key FROM memories AS m CROSS JOIN views AS v INDEXED BY {index} ON v.memory = m.key
        WHERE {condition} AND {rest}""",
        parameters,
    )
    return [key for (key,) in filtered]


def _sketch(db: Database, vector: bytes, centre: bytes) -> bytes:
    """Every view lies about as far along the centre as any other, so that direction says nothing."""
    own, middle = array("f", vector), array("f", centre)
    along = sum(map(mul, own, middle)) / (sum(map(mul, middle, middle)) or 1)
    across = array("f", (value - along * part for value, part in zip(own, middle, strict=True)))
    return bytes(db.value("SELECT vec_quantize_binary(?)", (across.tobytes(),)))


def _least(expressions: Iterable[str]) -> str:
    first, *others = expressions
    return f"min({', '.join([first, *others])})" if others else first
