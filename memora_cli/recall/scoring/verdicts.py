"""What feedback on earlier queries says about a memory for this one."""

from collections.abc import Sequence
from typing import NamedTuple

from memora_cli.recall.query import Query
from memora_cli.store.feedback import Judgement

_INFERRED = 0.6
"""A citation says less than a verdict that someone stated."""
_RELATED, _LIKE, SAME = 0.1, 0.35, 0.6
"""The similarities at which two queries start to share a field, to share a subject, and to ask the same."""


class Verdicts(NamedTuple):
    wanted: float = 0
    """From 0 to 1, how like this query the nearest one is for which the memory helped or was missed."""
    wrong: float = 0
    """The same for those for which it was wrong."""
    same: float = 0
    """From -1 to 1, the verdict on the nearest query, as far as that asks much the same."""
    record: float = 0
    """From 0 to 1, how often it was wrong among the judged queries in the same field as this one."""


def verdicts(query: Query, judgements: Sequence[Judgement]) -> Verdicts:
    signed = [
        (query.similarity_to(one.key), -1 if one.verdict == "wrong" else _INFERRED if one.inferred else 1)
        for one in judgements
    ]
    like = [sign * beyond(similarity, _LIKE) for similarity, sign in signed]
    nearest, sign = max(signed)
    votes = [sign * min(1, max(0, similarity - _RELATED) / (_LIKE - _RELATED)) for similarity, sign in signed]
    record = -sum(vote for vote in votes if vote < 0) / (1 + sum(map(abs, votes)))
    return Verdicts(max(0, *like), -min(0, *like), sign * beyond(nearest, SAME), record)


def beyond(similarity: float, start: float) -> float:
    """Return how far a similarity has come from a starting level towards 1."""
    return max(0, similarity - start) / (1 - start)
