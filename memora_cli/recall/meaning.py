"""How close memories are to a prompt in meaning."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.recall.calibration import cosines
from memora_cli.recall.query import Query
from memora_cli.store import nearest
from memora_cli.store.database import Database
from memora_cli.text.tokens import han_share

_SAME_REMARK = 0.45
"""Beyond this likeness to a piece of small talk, a prompt is more or less that remark."""


class Close(NamedTuple):
    """One view, against the window of the prompt that it is closest to."""

    closeness: float
    cosine: float
    kind: str
    text: str
    han: float
    """The window's share of Chinese."""


class Meaning(NamedTuple):
    best: Close
    """Among the gist, the chunks and the questions."""
    gist: float
    chunks: int
    """Beyond the gist. Each is one more chance of being close by accident."""
    term: Close | None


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
                max(texts), gist.closeness, sum(view.kind == "chunk" for view in texts), term
            )
    return found


def vagueness(query: Query) -> dict[str, float]:
    """How close the prompt comes to notes and small talk that have nothing to do with it.

    The probe stands in for the rest of the store here, so one memory is judged as thousands are.
    """
    calibration = query.calibration
    assert calibration
    by_note = map(max, zip(*(cosines(vector, calibration.notes) for vector in query.centred), strict=True))
    talk = min(_top(cosines(vector, calibration.small_talk), 3) for vector in query.centred)
    remark = min(max(cosines(vector, calibration.small_talk)) for vector in query.vectors)
    return {
        "generic": calibration.closeness(_top(by_note, 5), query.han_share),
        "chatty": calibration.closeness(talk, query.han_share),
        "small_talk": max(0, calibration.similarity(remark) - _SAME_REMARK),
    }


def _top(values: Iterable[float], count: int) -> float:
    return sum(sorted(values)[-count:]) / count
