"""Every feature that a score can rest on. `weights.json` says what each is worth."""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from memora_cli.memory import Collection, MemoryType
from memora_cli.recall.query import Query, carries_on
from memora_cli.recall.scoring.comparing import MemoryComparison, PassageComparison
from memora_cli.text.passages import is_directive
from memora_cli.text.safe import ends_of
from memora_cli.text.tokens import han_share

T = TypeVar("T")

_EXAMPLES_BY_CHANCE = 0.9
"""Examples on the same subject as a query come about this close to it, without asking for the same."""
_PREFERENCE_SCALE = 0.3
"""Keeps its weight modest under the fit's ridge, as the set that rewards it never asks for silence."""
_REASON = re.compile(
    r"(?i)\b(?:because|so that|otherwise|instead|rather than|never|always|must|only|not|no longer|don't)\b"
    "|因为|否则|而不是|必须|不能|不要|不行|只|一律"
)
_CODE_NAME = re.compile(r"`[^`]+`|\b[A-Za-z][a-z]+[A-Z]")
_COUNTED_CHARS = 1400


class Feature(NamedTuple, Generic[T]):
    name: str
    stage: str
    """The part of the score that it counts towards."""
    help: str
    measure: Callable[[T], float] | None = None
    """None for one that the merge or the reranker works out."""


def _synonym(memory: MemoryComparison) -> float:
    """Return how much closer a term is than any other view, and than a helpful note usually is."""
    meaning = memory.meaning
    return max(0, meaning.term.similarity - max(1, meaning.best.similarity)) if meaning.term else 0


def _shared_cue(memory: MemoryComparison) -> float:
    """Return the strength of the paths and commands that bring too many memories for a rule to show."""
    return sum(strength for strength in (memory.triggered.path, memory.triggered.command) if strength < 1)


def _elsewhere(memory: MemoryComparison) -> float:
    return -1 if memory.triggered.misses_all else 0


def _preference(memory: MemoryComparison) -> float:
    if memory.memory.type is not MemoryType.PREFERENCE:
        return 0
    return _PREFERENCE_SCALE * max(0, memory.meaning.subject)


def _is_commit(memory: MemoryComparison) -> bool:
    return memory.memory.collection is Collection.EPISODES and not memory.memory.conversation


def _reasoned(memory: MemoryComparison) -> float:
    is_episode = memory.memory.collection is Collection.EPISODES
    return _log_count(_REASON, memory.memory.content) if is_episode else 0


def _work_report(memory: MemoryComparison) -> float:
    is_episode = memory.memory.collection is Collection.EPISODES
    return -_log_count(_CODE_NAME, memory.memory.content) if is_episode else 0


@lru_cache(maxsize=4096)
def _log_count(pattern: re.Pattern[str], text: str) -> float:
    return math.log(1 + len(pattern.findall(ends_of(text, _COUNTED_CHARS, " "))))


def _language(passage: PassageComparison) -> float:
    return max(0, passage.close.similarity) * abs(passage.close.han - han_share(passage.close.text))


def _examples(passage: PassageComparison) -> float:
    """Return how much closer the examples are than by chance. Distant ones take nothing away."""
    closeness = passage.examples.nearest + passage.examples.mean + passage.example_overlap.words / 2
    return max(0, closeness - _EXAMPLES_BY_CHANCE)


def _detailed(query: Query) -> float:
    return math.log(1 + min(len(query.prompt.encode()), 1000) / 100)


def _action_is(kind: str) -> Callable[[Query], bool]:
    return lambda query: query.action is not None and query.action.kind == kind


OF_MEMORY: tuple[Feature[MemoryComparison], ...] = (
    Feature("identifier", "exact", "they share a rare identifier", lambda memory: memory.exact.identifier),
    Feature("shared_cue", "exact", "the action meets a path or command that it shares", _shared_cue),
    Feature("elsewhere", "exact", "its paths and commands are for other actions", _elsewhere),
    Feature("synonym", "glossary", "one of its terms means what the prompt means", _synonym),
    Feature("meaning", "semantic", "it is close in meaning", lambda memory: memory.meaning.best.similarity),
    Feature("subject", "semantic", "as a whole it is on this subject", lambda memory: memory.meaning.subject),
    Feature("preference", "semantic", "it is a preference on this subject", _preference),
    Feature("words", "lexical", "they share rare words", lambda memory: memory.overlap.words),
    Feature("coverage", "lexical", "it holds much of the prompt", lambda memory: memory.overlap.coverage),
    Feature(
        "heading", "lexical", "the prompt names its title or speaker", lambda memory: memory.overlap.heading
    ),
    Feature(
        "period", "context", "it dates from the time that the prompt names", lambda memory: memory.period
    ),
    Feature("commit", "context", "it is a commit message, written to be read later", _is_commit),
    Feature("reasoned", "context", "the episode gives reasons or limits", _reasoned),
    Feature("work_report", "context", "the episode lists names that the code shows anyway", _work_report),
    Feature("neighbours", "expanded", "a message beside it in its conversation matches"),
    Feature("answers", "rerank", "the reranker finds that it answers the prompt"),
)

OF_PASSAGE: tuple[Feature[PassageComparison], ...] = (
    Feature("spelled_command", "exact", "its text spells out the command", lambda passage: passage.command),
    Feature("detail", "semantic", "a passage is on this very point", lambda passage: passage.close.centred),
    Feature("language", "semantic", "it is close in meaning, though in the other language", _language),
    Feature("examples", "semantic", "its examples are like the prompt", _examples),
    Feature(
        "passage_words", "lexical", "one passage shares rare words", lambda passage: passage.overlap.words
    ),
    Feature(
        "example_words",
        "lexical",
        "an example shares rare words",
        lambda passage: passage.example_overlap.words,
    ),
    Feature(
        "directive", "context", "it says what to do or avoid", lambda passage: is_directive(passage.text)
    ),
)
"""A memory counts by the passage for which these come to most."""

OF_QUERY: tuple[Feature[Query], ...] = (
    Feature("base", "bar", "what any memory must bring", lambda _: 1),
    Feature(
        "question",
        "bar",
        "the prompt is a question",
        lambda query: query.prompt.rstrip().endswith(("?", "？")),
    ),
    Feature("small_talk", "bar", "the prompt is a stock remark", lambda query: query.small_talk),
    Feature(
        "carries_on",
        "bar",
        "the prompt carries on from what was just said",
        lambda query: carries_on(query.prompt[:40]),
    ),
    Feature("detailed", "bar", "the prompt is long", _detailed),
    Feature("reading", "bar", "the action only reads a file", _action_is("read")),
    Feature("editing", "bar", "the action edits a file", _action_is("edit")),
    Feature(
        "looking",
        "bar",
        "the action only looks around",
        lambda query: query.action is not None and query.action.only_looks,
    ),
    Feature("crowd", "bar", "many memories do about as well"),
)

_ALL: tuple[Feature[Any], ...] = (*OF_MEMORY, *OF_PASSAGE, *OF_QUERY)
FEATURES = {feature.name: feature for feature in _ALL}


def measure(table: Sequence[Feature[T]], subject: T) -> dict[str, float]:
    """Return the features of a table that aren't zero."""
    values = {feature.name: feature.measure(subject) for feature in table if feature.measure}
    return {name: float(value) for name, value in values.items() if value}
