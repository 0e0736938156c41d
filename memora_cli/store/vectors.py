"""The vectors of views, and the record of which model made them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from memora_cli.store import meta, sketches
from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter
from memora_cli.text.digests import digest

_TRIED_PER_MEMORY = 16


class Embedder(NamedTuple):
    name: str
    fingerprint: str

    def unlike(self, configured: str) -> str:
        """What to say when the store's vectors are this model's and the configured one is another."""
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
    """The model behind the store's vectors, or None while it has no vector."""
    if not db.value("SELECT 1 FROM views WHERE vector IS NOT NULL LIMIT 1"):
        return None
    return Embedder(meta.get(db, "embedder.name"), meta.get(db, "embedder.fingerprint"))


def claim(db: Database, model: Embedder) -> bool:
    """Inside a transaction: whether this model's vectors may be stored. The first to ask may."""
    if current := embedder(db):
        return current.fingerprint == model.fingerprint
    meta.put(db, "embedder.name", model.name)
    meta.put(db, "embedder.fingerprint", model.fingerprint)
    return True


def clear(db: Database) -> None:
    db.run("UPDATE views SET vector = NULL WHERE vector IS NOT NULL")
    sketches.clear(db)


def known(db: Database, texts: Iterable[str]) -> dict[str, bytes]:
    """The vectors that the store already has for any of these texts."""
    sql = "SELECT vector FROM views WHERE digest = ? AND vector IS NOT NULL LIMIT 1"
    return {text: vector for text in texts if (vector := db.value(sql, (digest(text),)))}


def count(db: Database) -> int:
    """How many views there are, with or without a vector."""
    return int(db.value("SELECT count(*) FROM views"))


def count_pending(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM views WHERE vector IS NULL"))


def pending(db: Database, limit: int) -> list[str]:
    return [text for (text,) in db.rows("SELECT text FROM views WHERE vector IS NULL LIMIT ?", (limit,))]


def fill(db: Database, vectors: Mapping[str, bytes]) -> None:
    db.run_many(
        "UPDATE views INDEXED BY views_by_digest SET vector = ? WHERE digest = ? AND vector IS NULL",
        [(vector, digest(text)) for text, vector in vectors.items()],
    )
    sketches.complete(db)


def gists(db: Database, memory_ids: Iterable[str]) -> dict[str, bytes]:
    """The vector that stands for each memory as a whole."""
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
        scan = f"SELECT key FROM memories AS m NOT INDEXED WHERE {condition}"
        keys = db.rows(f"{scan} ORDER BY digest, key LIMIT :memories", parameters)
    return db.rows(
        """SELECT v.kind, v.vector FROM json_each(?) AS chosen CROSS JOIN views AS v ON v.key IN (
            SELECT key FROM views WHERE memory = chosen.value AND kind IN ('gist', 'example')
            ORDER BY kind DESC, digest LIMIT ?
        ) WHERE v.vector IS NOT NULL""",
        (json_list(key for (key,) in keys), 1 + examples),
    )
