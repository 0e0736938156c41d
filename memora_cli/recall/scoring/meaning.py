"""How close memories and their passages are to a query in meaning."""

from collections.abc import Collection, Sequence
from itertools import accumulate, chain
from typing import TYPE_CHECKING, NamedTuple

from memora_cli.recall.calibration import matrix
from memora_cli.recall.query import Query
from memora_cli.store.vectors import Stored
from memora_cli.text.tokens import han_share

if TYPE_CHECKING:
    from memora_cli.recall.calibration import Floats


class Close(NamedTuple):
    """One view, against the window of the query that it is closest to."""

    similarity: float = 0
    """0 for an unrelated note, and 1 for one that helps."""
    centred: float = 0
    """The cosine, once what the store's memories have in common is taken from both."""
    cosine: float = 0
    kind: str = ""
    text: str = ""
    han: float = 0
    """The window's share of Chinese."""


class Examples(NamedTuple):
    """Some examples against the query, less what all examples have in common."""

    nearest: float = 0
    mean: float = 0


class Meaning(NamedTuple):
    best: Close = Close()
    """Among all views of its text and its question."""
    gist: float = 0
    subject: float = 0
    """The centred cosine of the mean of its views."""
    chunks: int = 0
    """Beyond the gist. Each is one more chance of being close by accident."""
    term: Close | None = None
    passages: dict[str, Close] | None = None
    examples: dict[str, Examples] | None = None
    """By the passage that they name, and under the empty key those that name none."""

    @property
    def cosine(self) -> float | None:
        """Of the best view. None without vectors to compare."""
        return self.best.cosine if self.best.kind else None


def meanings(query: Query, views: Sequence[Stored]) -> dict[str, Meaning]:
    """Return the meaning of each memory that has vectors. Its views stand together."""
    import numpy as np

    views = [view for view in views if view.vector]
    if not (views and query.calibration and query.centres):
        return {}
    vectors = matrix([view.vector or b"" for view in views])
    asked, centres = matrix(query.vectors), query.centres
    hans = [han_share(window.text) for window in query.windows]
    cosines = vectors @ matrix(query.centred).T
    scaled = np.stack([query.calibration.closeness(cosines[:, at], han) for at, han in enumerate(hans)], 1)
    is_example = np.array([view.kind == "example" for view in views])
    own = _unit(vectors - matrix([centres.notes, centres.examples])[is_example.astype(int)])
    axis = matrix([query.calibration.language_axis])
    own[is_example] = _unit(own[is_example] - (own[is_example] @ axis.T) * axis)
    as_notes, as_examples = (
        _unit(moved - (moved @ axis.T) * axis)
        for moved in (asked - matrix([centres.queries]), asked - matrix([centres.example_queries]))
    )
    centred = np.where(is_example, (own @ as_examples.T).max(1), (own @ as_notes.T).max(1))
    columns = (scaled.max(1), centred, (vectors @ asked.T).max(1), scaled.argmax(1))
    closes = [
        Close(similarity, centred, cosine, view.kind, view.text, hans[window])
        for view, similarity, centred, cosine, window in zip(
            views, *(one.tolist() for one in columns), strict=True
        )
    ]
    texts: dict[str, list[int]] = {}
    groups: dict[tuple[str, str], list[int]] = {}
    terms: dict[str, Close] = {}
    passages: dict[str, dict[str, Close]] = {}
    for at, (view, close) in enumerate(zip(views, closes, strict=True)):
        if view.kind == "example":
            groups.setdefault((view.memory_id, view.passage or ""), []).append(at)
        elif view.kind == "term":
            terms[view.memory_id] = max(close, terms.get(view.memory_id, close))
        else:
            texts.setdefault(view.memory_id, []).append(at)
            best = passages.setdefault(view.memory_id, {})
            if view.passage:
                best[view.passage] = max(close, best.get(view.passage, close))
    examples: dict[str, dict[str, Examples]] = {}
    for (memory_id, key), mean in zip(groups, _of_means(own, groups.values(), as_examples), strict=True):
        nearest = max(closes[at].centred for at in groups[memory_id, key])
        examples.setdefault(memory_id, {})[key] = Examples(nearest, mean)
    return {
        memory_id: Meaning(
            max(map(closes.__getitem__, rows)),
            closes[rows[0]].similarity,
            subject,
            sum(views[at].kind in ("chunk", "passage") for at in rows),
            terms.get(memory_id),
            passages[memory_id],
            examples.get(memory_id, {}),
        )
        for (memory_id, rows), subject in zip(
            texts.items(), _of_means(own, texts.values(), as_notes), strict=True
        )
    }


def _of_means(vectors: "Floats", groups: Collection[list[int]], queries: "Floats") -> list[float]:
    """Return the cosine of the mean of each group of rows to the nearest query."""
    import numpy as np

    if not groups:
        return []
    starts = [0, *accumulate(map(len, groups))][:-1]
    totals = np.add.reduceat(vectors[list(chain(*groups))], starts)
    return list((_unit(totals) @ queries.T).max(1).tolist())


def _unit(rows: "Floats") -> "Floats":
    import numpy as np

    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, 1e-6)[:, None]
