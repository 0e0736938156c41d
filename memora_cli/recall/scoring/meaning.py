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
    term: Close | None = None
    passages: dict[str, Close] | None = None
    examples: dict[str, Examples] | None = None
    """By the passage that they name, and under the empty key those that name none."""

    @property
    def cosine(self) -> float | None:
        """Of the best view. None without vectors to compare."""
        return self.best.cosine if self.best.kind else None


def meanings(query: Query, views: Sequence[Stored]) -> dict[str, Meaning]:
    """Return the meaning of each memory that has vectors. Its views stand together, the gist first."""
    import numpy as np

    views = [view for view in views if view.vector]
    calibration, centres = query.calibration, query.centres
    if not (views and calibration and centres):
        return {}
    vectors, asked = matrix([view.vector or b"" for view in views]), matrix(query.vectors)
    # Each of these has a row for each view, and a column for each window of the query.
    hans = [han_share(window.text) for window in query.windows]
    cosines = vectors @ matrix(query.centred).T
    similarities = np.stack([calibration.closeness(cosines[:, at], han) for at, han in enumerate(hans)], 1)

    axis = matrix([calibration.language_axis])
    is_example = np.array([view.kind == "example" for view in views])
    centred = _unit(vectors - matrix([centres.notes, centres.examples])[is_example.astype(int)])
    centred[is_example] = _without(centred[is_example], axis)
    for_notes = _without(asked - matrix([centres.queries]), axis)
    for_examples = _without(asked - matrix([centres.example_queries]), axis)

    columns = zip(
        views,
        similarities.max(1).tolist(),
        np.where(is_example, (centred @ for_examples.T).max(1), (centred @ for_notes.T).max(1)).tolist(),
        (vectors @ asked.T).max(1).tolist(),
        similarities.argmax(1).tolist(),
        strict=True,
    )
    closes = [
        Close(similarity, centred_cosine, cosine, view.kind, view.text, hans[window])
        for view, similarity, centred_cosine, cosine, window in columns
    ]

    text_rows: dict[str, list[int]] = {}
    example_rows: dict[tuple[str, str], list[int]] = {}
    terms: dict[str, Close] = {}
    passages: dict[str, dict[str, Close]] = {}
    for row, (view, close) in enumerate(zip(views, closes, strict=True)):
        if view.kind == "example":
            example_rows.setdefault((view.memory_id, view.passage or ""), []).append(row)
        elif view.kind == "term":
            terms[view.memory_id] = max(close, terms.get(view.memory_id, close))
        else:
            text_rows.setdefault(view.memory_id, []).append(row)
            best = passages.setdefault(view.memory_id, {})
            if view.passage:
                best[view.passage] = max(close, best.get(view.passage, close))

    examples: dict[str, dict[str, Examples]] = {}
    means = _of_means(centred, example_rows.values(), for_examples)
    for ((memory_id, key), rows), mean in zip(example_rows.items(), means, strict=True):
        examples.setdefault(memory_id, {})[key] = Examples(max(closes[row].centred for row in rows), mean)
    subjects = _of_means(centred, text_rows.values(), for_notes)
    return {
        memory_id: Meaning(
            best=max(closes[row] for row in rows),
            gist=closes[rows[0]].similarity,
            subject=subject,
            term=terms.get(memory_id),
            passages=passages[memory_id],
            examples=examples.get(memory_id, {}),
        )
        for (memory_id, rows), subject in zip(text_rows.items(), subjects, strict=True)
    }


def _of_means(vectors: "Floats", groups: Collection[list[int]], queries: "Floats") -> list[float]:
    """Return the cosine of the mean of each group of rows to the nearest query."""
    import numpy as np

    if not groups:
        return []
    starts = [0, *accumulate(map(len, groups))][:-1]
    totals = np.add.reduceat(vectors[list(chain(*groups))], starts)
    return list((_unit(totals) @ queries.T).max(1).tolist())


def _without(rows: "Floats", axis: "Floats") -> "Floats":
    """Return unit vectors that have nothing along an axis."""
    return _unit(rows - (rows @ axis.T) * axis)


def _unit(rows: "Floats") -> "Floats":
    import numpy as np

    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, 1e-6)[:, None]
