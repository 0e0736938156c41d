"""Choosing, by their sketches alone, the views whose exact vectors are worth reading.

Counting the bits that differ from the query's is quickest, and makes a long list. Weighing each of those
views' bits by the query's floats is more exact, and makes the short one.
"""

from collections.abc import Iterable, Sequence
from math import gcd, pi
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memora_cli.store.sketches import Block

Array = NDArray[Any]

_LONG_LIST = 8
"""Times the length of the short one."""
_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") * np.float32(2) - 1
"""For each value of a byte, its bits as 1 and -1, in the order in which sqlite-vec packs them."""


def shortlist(
    blocks: Iterable[Block], centre: bytes, vectors: Sequence[bytes], size: int, among: Sequence[int] | None
) -> list[int]:
    """Return the keys of the `size` views that seem nearest to any vector, in key order."""
    middle, asked = np.frombuffer(centre, "<f4"), np.array([np.frombuffer(one, "<f4") for one in vectors])
    along, reach = asked @ middle, float(middle @ middle)
    # Every view lies about as far along the centre as any other, so that direction says nothing.
    across = asked - np.outer(along / (reach or 1), middle)
    keys, bits = _fewest_differences(blocks, np.packbits(across > 0, 1, "little"), size * _LONG_LIST, among)
    if len(keys) > size:
        usual_offset = (2 / pi * max(0, 1 - reach) / len(middle)) ** 0.5  # of a dimension from the centre
        places = bits + np.arange(0, 256 * bits.shape[1], 256)
        tables = across.reshape(len(across), -1, 8) @ _SIGNS.T * usual_offset
        cosines = [table.take(places).sum(axis=1) + base for table, base in zip(tables, along, strict=True)]
        keys = keys[np.argpartition(np.max(cosines, axis=0), -size)[-size:]]
    return sorted(keys.tolist())


def _fewest_differences(
    blocks: Iterable[Block], asked: Array, size: int, among: Sequence[int] | None
) -> tuple[Array, Array]:
    """Return the keys and sketches of the `size` views that differ least from one of the asked sketches."""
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
        if (count := count + len(rows)) > 2 * size:
            kept, count = [_least(kept, size)], size
            cutoff = kept[0][2].max()
    return _least(kept, size)[:2]


def _least(parts: Sequence[tuple[Array, Array, Array]], size: int) -> tuple[Array, Array, Array]:
    keys, bits, differences = map(np.concatenate, zip(*parts, strict=True))
    best = np.argsort(differences, kind="stable")[:size]
    return keys[best], bits.take(best, axis=0), differences[best]
