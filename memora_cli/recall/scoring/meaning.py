"""How close memories and their passages are to a query in meaning."""

from collections.abc import Sequence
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
    rows: dict[str, list[int]] = {}
    for at, view in enumerate(views):
        rows.setdefault(view.memory_id, []).append(at)

    def mean_of(chosen: list[int], queries: "Floats") -> float:
        total = own[chosen].sum(0)
        return float((queries @ total).max() / (float(total @ total) ** 0.5 or 1))

    def examples_of(chosen: list[int]) -> Examples:
        return Examples(max(closes[at].centred for at in chosen), mean_of(chosen, as_examples))

    found = {}
    for memory_id, every in rows.items():
        texts = [at for at in every if views[at].kind not in ("term", "example")]
        if not texts:
            continue
        passages: dict[str, Close] = {}
        groups: dict[str, list[int]] = {}
        for at in every:
            key = views[at].passage
            if views[at].kind == "example":
                groups.setdefault(key or "", []).append(at)
            elif key:
                passages[key] = max(closes[at], passages.get(key, closes[at]))
        found[memory_id] = Meaning(
            max(closes[at] for at in texts),
            closes[texts[0]].similarity,
            mean_of(texts, as_notes),
            sum(views[at].kind in ("chunk", "passage") for at in texts),
            max((closes[at] for at in every if views[at].kind == "term"), default=None),
            passages,
            {key: examples_of(chosen) for key, chosen in groups.items()},
        )
    return found


def _unit(rows: "Floats") -> "Floats":
    import numpy as np

    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, 1e-6)[:, None]
