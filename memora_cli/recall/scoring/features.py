"""Every feature that a score can rest on. `weights.json` says what each is worth."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from memora_cli.memory import MemoryType
from memora_cli.recall.query import Query, carries_on
from memora_cli.recall.scoring.comparing import MemoryComparison, PassageComparison
from memora_cli.recall.scoring.verdicts import SAME, beyond
from memora_cli.text.passages import is_directive
from memora_cli.text.tokens import han_share, is_filler

T = TypeVar("T")

CROWD = 10
"""The rank whose evidence tells how crowded the field is, and the number of leading candidates."""

_ONE_WORD = 0.35
"""About the overlap that one shared word gives an ordinary prompt. It is often chance."""
_ENOUGH_EXAMPLES = 4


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


def _synonym(one: MemoryComparison) -> float:
    meaning = one.meaning
    return max(0, meaning.term.similarity - max(1, meaning.best.similarity)) if meaning.term else 0


def _trigger(one: MemoryComparison) -> float:
    return one.meaning.best.similarity - max(passage.close.similarity for passage in one.passages.values())


def _enriched(one: MemoryComparison) -> float:
    """Examples stand in for the text only where there are enough to cover it."""
    return min(1, len(one.memory.examples) / _ENOUGH_EXAMPLES) if one.meaning.examples else 0


def _language(one: PassageComparison) -> float:
    return max(0, one.close.similarity) * abs(one.close.han - han_share(one.close.text))


def _same_example(one: PassageComparison) -> float:
    return beyond(max(one.examples.nearest, one.example_share), SAME)


OF_MEMORY: tuple[Feature[MemoryComparison], ...] = (
    Feature("uri", "exact", "the prompt holds its URI", lambda one: one.exact.uri),
    Feature("alias", "exact", "the prompt holds a term that stands for it", lambda one: one.exact.alias),
    Feature("term", "exact", "the prompt holds one of its terms", lambda one: one.exact.term),
    Feature("identifier", "exact", "they share a rare identifier", lambda one: one.exact.identifier),
    Feature("path", "exact", "the file matches one of its paths", lambda one: one.triggered.path),
    Feature("command", "exact", "the action runs one of its commands", lambda one: one.triggered.command),
    Feature(
        "targeted", "exact", "it has paths or commands to be judged by", lambda one: one.triggered.targeted
    ),
    Feature("named_file", "exact", "its text names the file", lambda one: one.triggered.named_file),
    Feature("synonym", "glossary", "one of its terms means what the prompt means", _synonym),
    Feature("gist", "semantic", "its opening is close in meaning", lambda one: one.meaning.gist),
    Feature("subject", "semantic", "as a whole it is on this subject", lambda one: one.meaning.subject),
    Feature("trigger", "semantic", "its trigger or name is closer than its text", _trigger),
    Feature(
        "length",
        "semantic",
        "it is long, so it has more chances of being close by accident",
        lambda one: math.log(1 + min(one.meaning.chunks, 3)),
    ),
    Feature("enriched", "semantic", "it has examples to be judged by", _enriched),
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
    Feature(
        "message", "context", "it is one message among many of a conversation", lambda one: one.is_message
    ),
    Feature("rule_file", "context", "it comes from a rule file", lambda one: one.is_rule),
    Feature(
        "feedback", "feedback", "feedback asked for it on a like prompt", lambda one: one.verdicts.wanted
    ),
    Feature(
        "feedback_wrong",
        "feedback",
        "feedback called it wrong for a like prompt",
        lambda one: one.verdicts.wrong,
    ),
    Feature(
        "feedback_same",
        "feedback",
        "feedback on much the same prompt settles it",
        lambda one: one.verdicts.same,
    ),
    Feature(
        "feedback_record",
        "feedback",
        "feedback has often called it wrong",
        lambda one: one.verdicts.record,
    ),
    Feature("neighbours", "expanded", "a message beside it in its conversation matches"),
)

OF_PASSAGE: tuple[Feature[PassageComparison], ...] = (
    Feature("meaning", "semantic", "it is close in meaning", lambda one: one.close.similarity),
    Feature("detail", "semantic", "a passage is on this very point", lambda one: one.close.centred),
    Feature(
        "language",
        "semantic",
        "it is in the other language, which the embedder undervalues",
        _language,
    ),
    Feature(
        "example", "semantic", "one of its examples is like the prompt", lambda one: one.examples.nearest
    ),
    Feature("examples", "semantic", "its examples are on this subject", lambda one: one.examples.mean),
    Feature("same_example", "exact", "one of its examples asks much the same", _same_example),
    Feature("spelled_command", "exact", "its text spells out the command", lambda one: one.command),
    Feature("passage_words", "lexical", "the shared words are in one passage", lambda one: one.overlap.words),
    Feature(
        "example_words", "lexical", "an example shares rare words", lambda one: one.example_overlap.words
    ),
    Feature("directive", "context", "it says what to do or avoid", lambda one: is_directive(one.text)),
)
"""A memory counts by the passage for which these come to most."""

_ADJUSTMENTS: tuple[Feature[MemoryComparison], ...] = (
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
    Feature(
        "question",
        "bar",
        "the prompt is a question",
        lambda one: one.query.prompt.rstrip().endswith(("?", "？")),
    ),
    Feature(
        "reply", "bar", "the subject comes from the agent's last reply", lambda one: one.query.follows_reply
    ),
    Feature(
        "reading",
        "bar",
        "the action only reads a file",
        lambda one: one.query.action is not None and one.query.action.kind == "read",
    ),
    Feature(
        "looking",
        "bar",
        "the action only looks around",
        lambda one: one.query.action is not None and one.query.action.only_looks,
    ),
    Feature(
        "editing",
        "bar",
        "the action edits a file",
        lambda one: one.query.action is not None and one.query.action.kind == "edit",
    ),
    Feature(
        "carries_on",
        "bar",
        "the prompt carries on from what was just said",
        lambda one: carries_on(one.query.prompt[:40]),
    ),
    Feature(
        "detailed",
        "bar",
        "the prompt is long",
        lambda one: math.log(1 + min(len(one.query.prompt.encode()), 1000) / 100),
    ),
    Feature(
        "few",
        "bar",
        "there are few memories, so few can be close by accident",
        lambda one: 1 - len(one.leaders) / CROWD,
    ),
    Feature("best", "bar", "another memory is far better"),
    Feature("crowd", "bar", "many memories do about as well"),
)

_ALL: tuple[Feature[Any], ...] = (*OF_MEMORY, *OF_PASSAGE, *_ADJUSTMENTS, *OF_QUERY)
FEATURES = {feature.name: feature for feature in _ALL}


def measure(table: Sequence[Feature[T]], subject: T) -> dict[str, float]:
    """Return the features of a table that aren't zero."""
    return {one.name: float(value) for one in table if one.measure and (value := one.measure(subject))}
