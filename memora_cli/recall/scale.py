"""From signals to a relevance: each adds evidence, and the evidence must clear the prompt's bar.

`benchmarks/fit.py` fits the figures of `WITH_MEANING`, but for those in `BY_HAND`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memora_cli.settings.schema import Settings

MAX_RELEVANCE = 0.91
"""Leaves room for the bonuses, so that strong matches don't all tie at 1."""
AT_THE_BAR = 0.535
"""With the bonuses of an ordinary recent memory, this just reaches the default threshold."""
CROWD = 10
"""The rank whose evidence tells how crowded the field is."""

HALFWAY = 5.0
"""This much evidence beyond the bar gives half of what remains."""

PARTS = {
    "exact": ("uri", "alias", "term", "identifier"),
    "glossary": ("synonym",),
    "semantic": ("meaning", "gist", "language", "length"),
    "lexical": ("words", "phrase", "coverage", "heading"),
    "expanded": ("neighbours",),
    "context": ("period", "preference"),
}
PART_OF = {signal: part for part, signals in PARTS.items() for signal in signals}


class Scale(NamedTuple):
    evidence: Mapping[str, float]
    """What one unit of each signal of a memory is worth, at the default weights."""
    bar: Mapping[str, float]
    """What one unit of each signal of the prompt adds to its bar."""
    background: float
    """The evidence of a memory that is merely there. No rank counts as less, unless it is empty."""

    def weigh(self, signals: Mapping[str, float], emphasis: Mapping[str, float]) -> dict[str, float]:
        worth = {
            name: value * self.evidence.get(name, 0) * emphasis.get(PART_OF[name], 1)
            for name, value in signals.items()
        }
        return {name: value for name, value in worth.items() if value}

    def at_rank(self, totals: Sequence[float], rank: int) -> float:
        """`totals` are the candidates' evidence, best first."""
        return max(self.background, totals[rank - 1]) if rank <= len(totals) else 0

    def bar_for(self, prompt: Mapping[str, float], totals: Sequence[float]) -> dict[str, float]:
        signals = {"base": 1, **prompt, "best": self.at_rank(totals, 1), "crowd": self.at_rank(totals, CROWD)}
        return {name: value * self.bar[name] for name, value in signals.items() if value and name in self.bar}


_EXPLICIT = {"uri": 40, "alias": 24, "term": 6, "synonym": 4}
BY_HAND = (*_EXPLICIT, "filler", "meaning")
"""`meaning` fixes the unit. The others are too rare to fit, and are set so that a user's word is obeyed."""

WITH_MEANING = Scale(
    evidence={
        **_EXPLICIT,
        "identifier": 3.86,
        "meaning": 15,
        "gist": 4.28,
        "language": 2.15,
        "length": -2.17,
        "words": 2.11,
        "phrase": 14.34,
        "coverage": 4.8,
        "heading": 2.75,
        "neighbours": 0.56,
        "period": 1.94,
        "preference": 3.8,
    },
    bar={
        "base": 15.25,
        "generic": 4.24,
        "chatty": 1.96,
        "small_talk": 13.46,
        "filler": 20,
        "best": 0.04,
        "crowd": 0.22,
        "wording": 2.19,
        "foreign": -1.72,
    },
    background=7,
)
WORDS_ALONE = Scale(
    evidence={
        **_EXPLICIT,
        "identifier": 4,
        "words": 10,
        "coverage": 6,
        "heading": 1.5,
        "neighbours": 0.3,
        "period": 2,
    },
    bar={"base": 6.5, "filler": 30, "best": 0.15, "crowd": 0.15},
    background=0,
)


def stage_weights(settings: Settings) -> dict[str, float]:
    weights = settings.recall.weights
    return {
        "exact": weights.w_exact,
        "glossary": weights.w_glossary_semantic,
        "semantic": weights.w_dense,
        "lexical": weights.w_lexical,
    }


def emphasis(settings: Settings) -> dict[str, float]:
    """Twice a stage's default weight doubles its evidence."""
    defaults = stage_weights(Settings())
    return {stage: weight / defaults[stage] for stage, weight in stage_weights(settings).items()}


def relevance(surplus: float) -> float:
    """Steep at the bar, so that bonuses decide only close calls, and never flat, so that order is kept."""
    reach = MAX_RELEVANCE - AT_THE_BAR if surplus > 0 else AT_THE_BAR
    return AT_THE_BAR + reach * surplus / (abs(surplus) + HALFWAY)


def surplus(relevance: float) -> float:
    """The inverse of `relevance`."""
    beyond = relevance - AT_THE_BAR
    reach = MAX_RELEVANCE - AT_THE_BAR if beyond > 0 else AT_THE_BAR
    return HALFWAY * beyond / max(reach - abs(beyond), 1e-6)


def shares(relevance: float, evidence: Mapping[str, float]) -> dict[str, float]:
    """The relevance, divided among the parts by the evidence that each brought."""
    brought: dict[str, float] = {}
    for signal, worth in evidence.items():
        brought[PART_OF[signal]] = brought.get(PART_OF[signal], 0) + worth
    total = sum(worth for worth in brought.values() if worth > 0)
    return {part: relevance * worth / total for part, worth in brought.items() if worth > 0} or {
        "base": relevance
    }
