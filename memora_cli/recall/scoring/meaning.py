"""How close memories are to a prompt in meaning."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.recall.query import Query
from memora_cli.store import nearest
from memora_cli.store.database import Database
from memora_cli.text.tokens import han_share


class Close(NamedTuple):
    """One view, against the window of the prompt that it is closest to."""

    similarity: float = 0
    cosine: float = 0
    kind: str = ""
    text: str = ""
    han: float = 0
    """The window's share of Chinese."""


class Meaning(NamedTuple):
    best: Close = Close()
    """Among the gist, the chunks and the questions."""
    gist: float = 0
    chunks: int = 0
    """Beyond the gist. Each is one more chance of being close by accident."""
    term: Close | None = None

    @property
    def cosine(self) -> float | None:
        """Of the best view. None without vectors to compare."""
        return self.best.cosine if self.best.kind else None


def meanings(db: Database, query: Query, memory_ids: Iterable[str]) -> dict[str, Meaning]:
    """For each of the memories that has vectors."""
    if not (calibration := query.calibration):
        return {}
    hans = [han_share(window.text) for window in query.windows]
    views: dict[str, list[Close]] = {}
    for view in nearest.compare(db, query.centred + query.vectors, memory_ids):
        closeness, han = max(
            (calibration.closeness(view.cosines[at], han), han) for at, han in enumerate(hans)
        )
        close = Close(closeness, max(view.cosines[len(hans) :]), view.kind, view.text, han)
        views.setdefault(view.memory_id, []).append(close)
    found = {}
    for memory_id, every in views.items():
        if texts := [view for view in every if view.kind != "term"]:
            gist = next((view for view in texts if view.kind == "gist"), texts[0])
            term = max((view for view in every if view.kind == "term"), default=None)
            found[memory_id] = Meaning(
                max(texts), gist.similarity, sum(view.kind == "chunk" for view in texts), term
            )
    return found
