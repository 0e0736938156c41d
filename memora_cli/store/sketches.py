"""Bit sketches of vectors, which spare a large store the scan of every float.

A bit says on which side of the store's centre a dimension lies. Without the centre, most bits
would be the same for every text, since an embedder's vectors all point much the same way.
"""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from memora_cli.store import meta
from memora_cli.store.database import Database

FROM_VIEWS = 1500
"""Below this the exact scan is as quick."""
FAMILY = "iif(v.kind IN ('term', 'example'), v.kind, 'text')"
"""In SQL, the family of `views AS v`. Each family is searched on its own."""

_CENTRE = "sketch.centre"
_SAMPLE = 500
_BLOCK_KEYS = 4096  # as in the schema's triggers


class Block(NamedTuple):
    """The sketches of views whose keys lie close together."""

    first_key: int
    slots: bytes
    """For each view, its key less the first, in two big-endian bytes."""
    bits: bytes


def centre(db: Database) -> bytes | None:
    """Return the vector that the sketches are taken around, or None while the store has no sketches."""
    found: bytes | None = meta.get(db, _CENTRE)
    return found


def blocks(db: Database, middle: bytes, family: str) -> Iterator[Block]:
    """Yield the sketches of one family of views. A block that has changed is packed afresh."""
    for block, slots, bits in db.stream(
        "SELECT block, slots, bits FROM sketches WHERE family = ?", (family,)
    ):
        if slots is None:
            slots, bits = _pack(db, middle, block, family)
        if slots:
            yield Block(block * _BLOCK_KEYS, slots, bits)


def complete(db: Database) -> None:
    """Inside a transaction: once the store is large, pack each block whose views have changed."""
    if middle := centre(db) or _find_centre(db):
        for block, family in db.rows("SELECT block, family FROM sketches WHERE slots IS NULL"):
            db.run(
                "UPDATE sketches SET slots = ?, bits = ? WHERE family = ? AND block = ?",
                (*_pack(db, middle, block, family), family, block),
            )


def clear(db: Database) -> None:
    """Inside a transaction: drop the sketches and their centre."""
    db.run("UPDATE sketches SET slots = NULL, bits = NULL")
    meta.put(db, _CENTRE, None)


def _pack(db: Database, middle: bytes, block: int, family: str) -> tuple[bytes, bytes]:
    """Return a block's slots and bits. A vector of another length, which only damage makes, is left out."""
    rows = db.rows(
        f"""SELECT key - :first, vec_quantize_binary(vec_sub(vector, :centre)) FROM views AS v
        WHERE key BETWEEN :first AND :first + :size - 1 AND {FAMILY} = :family
        AND length(vector) = length(:centre)""",
        {"first": block * _BLOCK_KEYS, "size": _BLOCK_KEYS, "family": family, "centre": middle},
    )
    return b"".join(slot.to_bytes(2) for slot, _ in rows), b"".join(bits for _, bits in rows)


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
