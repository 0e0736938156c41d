"""What a user said outright, which is obeyed and not weighed.

A rule moves a memory's relevance most of the way to the top or to zero, whatever its evidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

from memora_cli.recall.query import Query
from memora_cli.recall.scoring.comparing import MemoryComparison, PassageComparison
from memora_cli.text.tokens import is_filler

PULL = 0.7
"""The share of the way. From any relevance it crosses the default threshold, and it keeps memories' order."""

_TERM_SHARE = 1 / 4
"""A term that is a smaller share of the prompt is only mentioned, and counts as a shared word."""
_ALIAS_SHARE = 1 / 8
"""The same for a term that the memory's text lacks, which has no other use than to bring it."""
_SAME_AS_EXAMPLE = 0.7
_LIKE_QUERY, _SAME_QUERY = 0.35, 0.9
"""The similarities at which two queries start to share a subject, and at which they ask the same."""
_INFERRED = 0.6
"""A citation says less than a verdict that someone stated."""


class Rule(NamedTuple):
    stage: str
    """The part of the score that it counts towards."""
    help: str
    pull: float = PULL
    """Negative for a rule that holds a memory down."""


RULES = {
    "filler": Rule("filler", "the prompt asks for nothing", -PULL),
    "term": Rule("exact", "the prompt names one of its terms"),
    "same_example": Rule("exact", "one of its examples asks much the same"),
    "path": Rule("exact", "the file matches one of its paths"),
    "command": Rule("exact", "the action runs one of its commands"),
    "feedback": Rule("feedback", "feedback asked for it on a like prompt"),
    "feedback_wrong": Rule("feedback", "feedback called it wrong for a like prompt", -PULL),
    "uri": Rule("exact", "the prompt holds its URI", 1),
}


def applying(query: Query, compared: MemoryComparison) -> Iterator[tuple[str, float]]:
    """Yield each rule that applies to a memory, with its strength from 0 to 1. Later ones overrule."""
    exact = compared.exact
    if all(map(is_filler, query.words)) and not query.action:
        yield "filler", 1
    if exact.term_share >= (_ALIAS_SHARE if exact.is_alias else _TERM_SHARE):
        yield "term", 1
    if any(map(has_same_example, compared.passages.values())):
        yield "same_example", 1
    if compared.triggered.path == 1:
        yield "path", 1
    if compared.triggered.command == 1:
        yield "command", 1
    yield from _verdicts(query, compared)
    if exact.uri:
        yield "uri", 1


def has_same_example(passage: PassageComparison) -> bool:
    return passage.example_likeness >= _SAME_AS_EXAMPLE


def _verdicts(query: Query, compared: MemoryComparison) -> Iterator[tuple[str, float]]:
    """Yield the strongest verdict for a memory and the strongest against it, the weaker of them first."""
    strengths = {"feedback": 0.0, "feedback_wrong": 0.0}
    for judgement in compared.judgements:
        likeness = (query.similarity_to(judgement.key) - _LIKE_QUERY) / (_SAME_QUERY - _LIKE_QUERY)
        strength = max(0, likeness) ** 2  # a query that merely shares the subject says little
        name = "feedback_wrong" if judgement.verdict == "wrong" else "feedback"
        strengths[name] = max(strengths[name], strength * (_INFERRED if judgement.inferred else 1))
    for name in sorted(strengths, key=strengths.__getitem__):
        if strengths[name]:
            yield name, min(1, strengths[name])
