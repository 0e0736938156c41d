"""Finding the closest few memories of many memories at once, in about linear time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from memora_cli.memory import Scope
from memora_cli.store import evolution
from memora_cli.store.database import Database

Vectors = NDArray[np.float32]
Rows = NDArray[np.intp]

_EXACT_PAIRS = 200_000_000
"""Up to this many pairs, each is compared. That takes a few seconds."""
_GROUP, _DIVISIONS = 2048, 8
"""Beyond that, the memories are divided into groups of alike ones, in several different ways."""
_BLOCK_PAIRS = 4_000_000


def closest(db: Database, memory_ids: Sequence[str], limit: int) -> dict[str, dict[str, float]]:
    """Return the cosines of each memory's nearest active ones, among those that its scope sees.

    A memory without a vector is left out.
    """
    ids: list[str] = []
    by_scope: defaultdict[Scope, list[int]] = defaultdict(list)
    data = bytearray()
    for memory_id, scope, vector in evolution.gists(db):
        by_scope[scope].append(len(ids))
        ids.append(memory_id)
        data += vector
    if not ids:
        return {}
    vectors = np.frombuffer(data, np.float32).reshape(len(ids), -1)
    wanted = set(memory_ids)
    is_asked = np.array([memory_id in wanted for memory_id in ids])
    found: dict[str, dict[str, float]] = {memory_id: {} for memory_id in ids if memory_id in wanted}
    for scope, own in by_scope.items():
        asking = np.array(own)[is_asked[own]]
        if not len(asking):
            continue
        seen = np.array([row for owner in _seen_by(scope) for row in by_scope.get(owner, ())])
        for group in _groups(vectors, seen, len(asking)):
            for row, other, cosine in _nearest(vectors, group[np.isin(group, asking)], group, limit):
                found[ids[row]][ids[other]] = cosine
    return {name: dict(sorted(near.items(), key=lambda one: -one[1])[:limit]) for name, near in found.items()}


def _seen_by(scope: Scope) -> list[Scope]:
    agents, users, projects = (dict.fromkeys((None, part)) for part in scope)
    return [Scope(agent, user, project) for agent in agents for user in users for project in projects]


def _groups(vectors: Vectors, rows: Rows, asking: int) -> Iterator[Rows]:
    """Yield the groups within which to compare: all the rows, or the leaves of random projection trees."""
    if asking * len(rows) <= _EXACT_PAIRS:
        yield rows
        return
    random = np.random.default_rng(0)
    parts = [rows] * _DIVISIONS
    while parts:
        if len(part := parts.pop()) <= _GROUP:
            yield part
            continue
        one, other = vectors[random.choice(part, 2, replace=False)]
        pieces = np.array_split(part, len(part) // _GROUP)
        along = np.concatenate([vectors[piece] @ (one - other) for piece in pieces])
        parts += np.array_split(part[np.argsort(along)], 2)


def _nearest(vectors: Vectors, asking: Rows, among: Rows, limit: int) -> Iterator[tuple[int, int, float]]:
    others, most, step = vectors[among].T, min(limit + 1, len(among)), max(1, _BLOCK_PAIRS // len(among))
    for start in range(0, len(asking), step):
        rows = asking[start : start + step]
        cosines = vectors[rows] @ others
        best = np.argpartition(cosines, -most, axis=1)[:, -most:]
        values = np.take_along_axis(cosines, best, axis=1)
        for row, near, scores in zip(rows.tolist(), among[best].tolist(), values.tolist(), strict=True):
            yield from (
                (row, other, cosine) for other, cosine in zip(near, scores, strict=True) if other != row
            )
