"""Bit sketches of vectors, which spare a large store the scan of every float.

A bit says on which side of the store's centre a dimension lies. Without the centre, most bits
would be the same for every text, since an embedder's vectors all point much the same way.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from math import gcd, pi
from typing import TYPE_CHECKING, Any, NamedTuple

from memora_cli.store import meta
from memora_cli.store.database import Database

if TYPE_CHECKING:  # a recall by words alone never loads numpy
    from numpy.typing import NDArray

    Array = NDArray[Any]

FROM_VIEWS = 1500
"""Below this the exact scan is as quick."""

_CENTRE = "sketch.centre"
_SAMPLE = 500
_BLOCK_KEYS = 4096  # as in the schema's triggers
_LONG_LIST = 8
"""Times the length of the shortlist."""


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


def has_episodes(db: Database) -> bool:
    """Tell whether the store has ever indexed an episode."""
    return bool(db.value("SELECT 1 FROM sketches WHERE family = 'episode' LIMIT 1"))


def count(db: Database, *, of_episodes: bool) -> int:
    """Count the sketches of episodes' views, or of all others. A block that has changed counts as full."""
    sql = "SELECT total(ifnull(length(slots) / 2, ?)) FROM sketches WHERE (family = 'episode') = ?"
    return int(db.value(sql, (_BLOCK_KEYS, of_episodes)))


def _blocks(db: Database, middle: bytes, family: str) -> Iterator[Block]:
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
        """SELECT key - :first, vec_quantize_binary(vec_sub(vector, :centre)) FROM views AS v
        WHERE key BETWEEN :first AND :first + :size - 1 AND family = :family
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


def shortlist(
    db: Database, middle: bytes, family: str, vectors: Sequence[bytes], size: int, among: Sequence[int] | None
) -> list[int]:
    """Return the keys of the `size` views whose sketches are nearest to any vector, in key order.

    Counting the bits that differ from the query's is quickest, and makes a long list. Weighing each of those
    views' bits by the query's floats is more exact, and makes the short one.
    """
    import numpy as np

    origin = np.frombuffer(middle, "<f4")
    asked = np.array([np.frombuffer(vector, "<f4") for vector in vectors])
    along, reach = asked @ origin, float(origin @ origin)
    # Every view lies about as far along the centre as any other, so that direction says nothing.
    across = asked - np.outer(along / (reach or 1), origin)
    asked_bits = np.packbits(across > 0, axis=1, bitorder="little")  # the order in which sqlite-vec packs
    keys, bits = _fewest_differences(_blocks(db, middle, family), asked_bits, size * _LONG_LIST, among)
    if len(keys) > size:
        usual_offset = (2 / pi * max(0, 1 - reach) / len(origin)) ** 0.5  # of a dimension from the centre
        bits_of_byte = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
        signs = bits_of_byte * np.float32(2) - 1
        # For each vector, a table of what each value of each byte adds to the cosine.
        tables = across.reshape(len(across), -1, 8) @ signs.T * usual_offset
        places = bits + np.arange(0, 256 * bits.shape[1], 256)
        cosines = [table.take(places).sum(axis=1) + base for table, base in zip(tables, along, strict=True)]
        keys = keys[np.argpartition(np.max(cosines, axis=0), -size)[-size:]]
    return sorted(keys.tolist())


def _fewest_differences(
    blocks: Iterable[Block], asked: "Array", size: int, among: Sequence[int] | None
) -> "tuple[Array, Array]":
    """Return the keys and sketches of the `size` views that differ least from one of the asked sketches."""
    import numpy as np

    width = asked.shape[1]
    word = np.dtype(f"u{gcd(width, 8)}")
    allowed = None if among is None else np.sort(among)
    kept = [(np.empty(0, np.int64), np.empty((0, width), np.uint8), np.empty(0, np.uint16))]
    count, cutoff = 0, width * 8 + 1
    for block in blocks:
        bits = np.frombuffer(block.bits, np.uint8).reshape(-1, width)
        columns = np.ascontiguousarray(bits.view(word).T)
        counts = np.bitwise_count(columns ^ asked.view(word)[:, :, None])
        differences = counts.sum(axis=1, dtype=np.uint16).min(axis=0)
        rows = np.flatnonzero(differences < cutoff)
        keys = np.frombuffer(block.slots, ">u2")[rows].astype(np.int64) + block.first_key
        if allowed is not None:
            is_allowed = allowed.take(allowed.searchsorted(keys), mode="clip") == keys
            rows, keys = rows[is_allowed], keys[is_allowed]
        kept.append((keys, bits.take(rows, axis=0), differences[rows]))
        count += len(rows)
        if count > 2 * size:
            kept, count = [_least(kept, size)], size
            cutoff = kept[0][2].max()
    return _least(kept, size)[:2]


def _least(parts: "Sequence[tuple[Array, Array, Array]]", size: int) -> "tuple[Array, Array, Array]":
    import numpy as np

    keys, bits, differences = map(np.concatenate, zip(*parts, strict=True))
    best = np.argsort(differences, kind="stable")[:size]
    return keys[best], bits.take(best, axis=0), differences[best]
