"""Every feature that a score can rest on. `weights.json` says what each is worth."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from memora_cli.memory import MemoryType
from memora_cli.recall.query import Query
from memora_cli.recall.scoring.comparing import Comparison
from memora_cli.text.tokens import han_share, is_filler

T = TypeVar("T")

_ONE_WORD = 0.35
"""About the overlap that one shared word gives an ordinary prompt. It is often chance."""


class Feature(NamedTuple, Generic[T]):
    name: str
    stage: str
    """The part of the score that it counts towards."""
    help: str
    measure: Callable[[T], float] | None = None
    """None for one that a later step works out from other candidates."""


class Ranking(NamedTuple):
    """A query with the features of its leading candidates."""

    query: Query
    leaders: Sequence[dict[str, float]]


def _synonym(match: Comparison) -> float:
    meaning = match.meaning
    return max(0, meaning.term.similarity - max(1, meaning.best.similarity)) if meaning.term else 0


OF_MEMORY: tuple[Feature[Comparison], ...] = (
    Feature("uri", "exact", "the prompt holds its URI", lambda one: one.exact.uri),
    Feature("alias", "exact", "the prompt holds a term that stands for it", lambda one: one.exact.alias),
    Feature("term", "exact", "the prompt holds one of its terms", lambda one: one.exact.term),
    Feature("identifier", "exact", "they share a rare identifier", lambda one: one.exact.identifier),
    Feature("synonym", "glossary", "one of its terms means what the prompt means", _synonym),
    Feature(
        "meaning", "semantic", "a part of it is close in meaning", lambda one: one.meaning.best.similarity
    ),
    Feature("gist", "semantic", "as a whole it is close in meaning", lambda one: one.meaning.gist),
    Feature(
        "language",
        "semantic",
        "it is in the other language, which the embedder undervalues",
        lambda one: abs(one.meaning.best.han - han_share(one.meaning.best.text)),
    ),
    Feature(
        "length",
        "semantic",
        "it is long, so it has more chances of being close by accident",
        lambda one: math.log(1 + min(one.meaning.chunks, 3)),
    ),
    Feature("words", "lexical", "they share rare words", lambda one: one.overlap.words),
    Feature(
        "phrase", "lexical", "they share several words", lambda one: max(0, one.overlap.words - _ONE_WORD)
    ),
    Feature("coverage", "lexical", "it holds much of the prompt", lambda one: one.overlap.coverage),
    Feature("heading", "lexical", "the prompt names its title or speaker", lambda one: one.overlap.heading),
    Feature("period", "context", "it dates from the time that the prompt names", lambda one: one.period),
    Feature(
        "preference",
        "context",
        "it is a preference, which prompts seldom spell out",
        lambda one: one.memory.type is MemoryType.PREFERENCE,
    ),
    Feature("neighbours", "expanded", "a message beside it in its conversation matches"),
)

_ADJUSTMENTS: tuple[Feature[Comparison], ...] = (
    Feature("graph", "graph", "a better match leads to it"),
    Feature("persona", "persona", "it means something to this agent"),
    Feature("superseded", "superseded", "a later memory replaced it"),
    Feature("rerank", "rerank", "the reranker moved it"),
)
ADJUSTMENTS = tuple(feature.name for feature in _ADJUSTMENTS)
"""What the steps after the merge add. Their values are evidence already, so they have no weights."""

OF_QUERY: tuple[Feature[Ranking], ...] = (
    Feature("base", "bar", "what any memory must bring", lambda _: 1),
    Feature("filler", "bar", "the prompt asks for nothing", lambda one: all(map(is_filler, one.query.words))),
    Feature(
        "wording",
        "bar",
        "shared words tell which memory is best more surely than whether any helps",
        lambda one: max(leader.get("words", 0) for leader in one.leaders),
    ),
    Feature(
        "foreign",
        "bar",
        "all the leading memories are in the other language",
        lambda one: min(leader.get("language", 0) for leader in one.leaders),
    ),
    Feature("generic", "bar", "the prompt is close to any note", lambda one: one.query.vagueness.generic),
    Feature("chatty", "bar", "the prompt sounds like small talk", lambda one: one.query.vagueness.chatty),
    Feature("small_talk", "bar", "the prompt is a stock remark", lambda one: one.query.vagueness.small_talk),
    Feature("best", "bar", "another memory is far better"),
    Feature("crowd", "bar", "many memories do about as well"),
)

_ALL: tuple[Feature[Any], ...] = (*OF_MEMORY, *_ADJUSTMENTS, *OF_QUERY)
FEATURES = {feature.name: feature for feature in _ALL}


def measure(table: Sequence[Feature[T]], subject: T) -> dict[str, float]:
    """Return the features of a table that aren't zero."""
    return {one.name: float(value) for one in table if one.measure and (value := one.measure(subject))}
