"""The vectors of views: storing them with the name of their model, and finding the nearest."""

import json
from collections.abc import Iterable, Mapping, Sequence
from math import isqrt
from typing import NamedTuple

from memora_cli.store import meta, sketches
from memora_cli.store.database import Database, Row, json_list
from memora_cli.store.filters import Filter
from memora_cli.text.digests import digest

_TRIED_PER_MEMORY = 16
_SHORTLIST = 3
"""Times the root of their number: the views with the nearest sketches, whose exact vectors then decide."""
_SHORTEST = 240
_VIEWS_PER_MEMORY = 8
"""For each memory that is asked for, the shortlist has at least so many."""


class Near(NamedTuple):
    """A memory, and the cosine of its best view."""

    memory_id: str
    cosine: float


class Embedder(NamedTuple):
    name: str
    fingerprint: str

    def unlike(self, configured: str) -> str:
        """Return what to say when the store's vectors are this model's and the configured one is another."""
        made_by = "another build of it" if self.name == configured else self.name
        return f"the embedding model is {configured}, but the store's vectors were made by {made_by}"


class Stored(NamedTuple):
    """A view as the store has it."""

    memory_id: str
    kind: str
    text: str
    passage: str | None
    words: str | None
    vector: bytes | None


def embedder(db: Database) -> Embedder | None:
    """Return the model behind the store's vectors, or None while it has no vector."""
    if not db.value("SELECT 1 FROM views WHERE vector IS NOT NULL LIMIT 1"):
        return None
    return Embedder(meta.get(db, "embedder.name"), meta.get(db, "embedder.fingerprint"))


def claim(db: Database, model: Embedder) -> bool:
    """Inside a transaction: tell whether this model's vectors may be stored. The first to ask may."""
    if current := embedder(db):
        return current.fingerprint == model.fingerprint
    meta.put(db, "embedder.name", model.name)
    meta.put(db, "embedder.fingerprint", model.fingerprint)
    return True


def clear(db: Database) -> None:
    db.run("UPDATE views SET vector = NULL WHERE vector IS NOT NULL")
    sketches.clear(db)


def known(db: Database, texts: Iterable[str]) -> dict[str, bytes]:
    """Return the vectors that the store already has for any of these texts."""
    sql = "SELECT vector FROM views WHERE digest = ? AND vector IS NOT NULL LIMIT 1"
    return {text: vector for text in texts if (vector := db.value(sql, (digest(text),)))}


def count(db: Database) -> int:
    """Count the views, with or without a vector."""
    return int(db.value("SELECT count(*) FROM views"))


def count_pending(db: Database, *, with_episodes: bool = False) -> int:
    sql = "SELECT count(*) FROM views WHERE vector IS NULL AND (? OR NOT of_episode)"
    return int(db.value(sql, (with_episodes,)))


def pending(db: Database, limit: int) -> list[str]:
    sql = "SELECT text FROM views WHERE vector IS NULL ORDER BY of_episode LIMIT ?"
    return [text for (text,) in db.rows(sql, (limit,))]


def fill(db: Database, vectors: Mapping[str, bytes]) -> None:
    db.run_many(
        "UPDATE views INDEXED BY views_by_digest SET vector = ? WHERE digest = ? AND vector IS NULL",
        [(vector, digest(text)) for text, vector in vectors.items()],
    )
    sketches.complete(db)


def gists(db: Database, memory_ids: Iterable[str]) -> dict[str, bytes]:
    """Return the vector that stands for each memory as a whole."""
    return dict(
        db.rows(
            """SELECT m.id, v.vector FROM memories AS m JOIN views AS v ON v.memory = m.key
            WHERE m.id IN (SELECT value FROM json_each(?)) AND v.kind = 'gist' AND v.vector IS NOT NULL""",
            (json_list(memory_ids),),
        )
    )


def of_memories(db: Database, memory_ids: Iterable[str], *, with_vectors: bool) -> list[Stored]:
    """Return the views of these memories, each memory's together and its gist first."""
    rows = db.rows(
        """SELECT m.id, v.kind, v.text, v.passage, v.words, iif(?, v.vector, NULL)
        FROM memories AS m CROSS JOIN views AS v INDEXED BY views_by_memory ON v.memory = m.key
        WHERE m.id IN (SELECT value FROM json_each(?))""",
        (with_vectors, json_list(memory_ids)),
    )
    return list(map(Stored._make, rows))


def sample(db: Database, filter: Filter, memories: int, examples: int) -> list[tuple[str, bytes]]:
    """Return the kind and vector of the gists of some memories, and of a few examples of each.

    They are the first by digest: as good as random, and the same however the store came to be.
    """
    condition, parameters = filter.sql()
    parameters |= {"memories": memories, "tried": memories * _TRIED_PER_MEMORY}
    first = f"""SELECT m.key
    FROM (SELECT key, digest FROM memories ORDER BY digest, key LIMIT :tried) AS tried
    CROSS JOIN memories AS m ON m.key = tried.key WHERE {condition}
    ORDER BY tried.digest, tried.key LIMIT :memories"""
    keys = db.rows(first, parameters)
    if len(keys) < memories and db.value("SELECT max(key) > :tried FROM memories", parameters):
        # The filter hides most, and reading every row in order is far quicker than by digest.
        index = "memories_by_project" if filter.is_for_episodes else "memories_without_episodes"
        scan = f"SELECT key FROM memories AS m INDEXED BY {index} WHERE {condition}"
        keys = db.rows(f"{scan} ORDER BY digest, key LIMIT :memories", parameters)
    return db.rows(
        """SELECT v.kind, v.vector FROM json_each(?) AS chosen CROSS JOIN views AS v ON v.key IN (
            SELECT key FROM views WHERE memory = chosen.value AND kind IN ('gist', 'example')
            ORDER BY kind DESC, digest LIMIT ?
        ) WHERE v.vector IS NOT NULL""",
        (json_list(key for (key,) in keys), 1 + examples),
    )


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
    if filter.is_for_episodes:
        family = "episode" if family == "text" else "none"
    if db.value("SELECT 1 FROM sketches WHERE family = ? LIMIT 1", (family,)) is None:
        return []
    centre = sketches.centre(db)
    if exact or centre is None:
        return _first_visible(db, _ranked(db, vectors, family, None), filter, limit)
    views = sketches.count(db, of_episodes=filter.is_for_episodes)
    size = max(_SHORTLIST * isqrt(views), _VIEWS_PER_MEMORY * limit, _SHORTEST)
    if views < sketches.FROM_VIEWS and not filter.is_for_episodes:  # only its episodes make the store large
        size = sketches.FROM_VIEWS
    among: list[int] | None = None
    while True:
        keys = sketches.shortlist(db, centre, family, vectors, size, among)
        ranked = _ranked(db, vectors, family, keys)
        if len(keys) < size:
            return _first_visible(db, ranked, filter, limit)
        # Towards the end of the shortlist, ever more of the views that belong there are missing.
        trusted = ranked[: max(limit, len(ranked) // 3)]
        found = _first_visible(db, trusted, filter, limit)
        if len(found) == limit:
            return found
        if among is not None or len(found) > len(trusted) / 2:  # a few long memories filled the list
            size *= 4
            continue
        among = _visible_views(db, filter)  # only now, since it costs more than the scan
        if len(among) <= size:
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
            WHERE v.vector IS NOT NULL AND v.family = :family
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
