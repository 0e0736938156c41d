"""Bit sketches of vectors, which spare a large store the scan of every float.

A bit says on which side of the store's centre a dimension lies. Without the centre, most bits
would be the same for every text, since an embedder's vectors all point much the same way.
"""

from array import array

from memora_cli.store import meta
from memora_cli.store.database import Database

FROM_VIEWS = 1500
"""Below this the exact scan is as quick."""

_CENTRE = "sketch.centre"
_SAMPLE = 500


def centre(db: Database) -> bytes | None:
    """None while the store has no sketches."""
    found: bytes | None = meta.get(db, _CENTRE)
    return found


def complete(db: Database) -> None:
    """Inside a transaction: once the store is large, give each vector that lacks it a sketch."""
    if middle := centre(db) or _find_centre(db):
        db.run(
            """UPDATE views INDEXED BY views_unsketched SET sketch = vec_quantize_binary(vec_sub(vector, ?))
            WHERE sketch IS NULL AND vector IS NOT NULL""",
            (middle,),
        )


def clear(db: Database) -> None:
    db.run("UPDATE views SET sketch = NULL WHERE sketch IS NOT NULL")
    meta.put(db, _CENTRE, None)


def _find_centre(db: Database) -> bytes | None:
    last = db.value("SELECT ifnull(max(key), 0) FROM views")
    if last < FROM_VIEWS:
        return None
    embedded = db.value("SELECT count(*) FROM views") - db.value(
        "SELECT count(*) FROM views WHERE vector IS NULL"
    )
    if embedded < FROM_VIEWS:
        return None
    sql = "SELECT vector FROM views WHERE key % ? = 0 AND vector IS NOT NULL"
    sample = [array("f", vector) for (vector,) in db.rows(sql, (embedded // _SAMPLE + 1,))]
    if not sample or len(sample[0]) % 8:  # sqlite-vec packs whole bytes only
        return None
    middle = array("f", (sum(column) / len(sample) for column in zip(*sample, strict=True))).tobytes()
    meta.put(db, _CENTRE, middle)
    return middle
