"""From named features to a score: each adds evidence, and the evidence must clear the query's bar."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.scoring.features import ADJUSTMENTS, CROWD, FEATURES
from memora_cli.settings.recall import RecallSettings
from memora_cli.settings.schema import Settings

MAX_RELEVANCE = 0.91
"""Leaves room for the bonuses, so that strong matches don't all tie at 1."""
AT_THE_BAR = 0.535
"""With the bonuses of an ordinary recent memory, this just reaches the default threshold."""
HALFWAY = 5.0
"""This much evidence beyond the bar gives half of what remains."""
RANKS = {"best": 1, "crowd": CROWD}

Features = Mapping[str, float]


class WeightSet(NamedTuple):
    evidence: Mapping[str, float]
    """What one unit of each feature of a memory is worth. A feature that isn't here is only measured."""
    bar: Mapping[str, float]
    """What one unit of each feature of the query adds to its bar."""
    with_examples: Mapping[str, float]
    """What each feature is worth besides, as far as a memory is `enriched`."""

    def emphasised(self, settings: Settings) -> "WeightSet":
        """Apply `recall.weights`: twice a stage's default doubles its evidence."""
        chosen, usual = stage_weights(settings), _USUAL_STAGE_WEIGHTS
        times = {stage: chosen[stage] / usual[stage] for stage in usual}
        return self._replace(
            with_examples={
                name: worth * times.get(FEATURES[name].stage, 1) for name, worth in self.with_examples.items()
            },
            evidence={
                name: worth * times.get(FEATURES[name].stage, 1) for name, worth in self.evidence.items()
            },
        )


class Score(NamedTuple):
    evidence: dict[str, float]
    relevance: float
    parts: dict[str, float]
    """The share of the relevance that each stage and adjustment accounts for."""


WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_stored = json.loads(WEIGHTS_FILE.read_bytes())
VERSION: int = _stored.pop("version")
WEIGHTS = {name: WeightSet(**values) for name, values in _stored.items()}


def score(features: Features, weights: WeightSet, bar: float) -> Score:
    """Weigh one memory's features against a bar. Every score comes from here, in recall and in the fit."""
    evidence = nonzero(weigh(features, weights))
    total = sum(evidence.values()) - bar
    parts = _shares(relevance(total), evidence)
    for name in filter(features.__contains__, ADJUSTMENTS):
        parts[name] = relevance(total + features[name]) - relevance(total)
        evidence[name] = features[name]
        total += features[name]
    return Score(evidence, relevance(total), parts)


def weigh(features: Features, weights: WeightSet) -> dict[str, float]:
    """Return what each feature of a memory counts. The fit gives it whole columns of values."""
    own, further, enriched = weights.evidence, weights.with_examples, features.get("enriched", 0)
    return {
        name: value * (own.get(name, 0) + enriched * further.get(name, 0)) for name, value in features.items()
    }


def bar(features: Features, weights: WeightSet) -> dict[str, float]:
    """Return what each feature of a query adds to its bar."""
    return {name: value * weights.bar.get(name, 0) for name, value in features.items()}


def nonzero(values: Features) -> dict[str, float]:
    return {name: value for name, value in values.items() if value}


def behind(own: Features, passages: Mapping[str, Features], weights: WeightSet) -> dict[str, float]:
    """Return a memory's passages best first, each with the evidence that it has less than the best."""
    if len(passages) == 1:
        return dict.fromkeys(passages, 0.0)
    shared = {"enriched": own.get("enriched", 0)}
    totals = {key: sum(weigh({**one, **shared}, weights).values()) for key, one in passages.items()}
    best = max(totals.values())
    return {key: best - totals[key] for key in sorted(totals, key=lambda key: -totals[key])}


def standing(totals: Sequence[float]) -> dict[str, float]:
    """Return the features of the bar that follow from the candidates' evidence, given best first."""
    return {name: at_rank(totals, rank) for name, rank in RANKS.items()}


def at_rank(totals: Sequence[float], rank: int) -> float:
    return max(0, totals[rank - 1]) if rank <= len(totals) else 0


def relevance(surplus: float) -> float:
    """Steep at the bar, so that bonuses decide only close calls, and never flat, so that order is kept."""
    reach = MAX_RELEVANCE - AT_THE_BAR if surplus > 0 else AT_THE_BAR
    return AT_THE_BAR + reach * surplus / (abs(surplus) + HALFWAY)


def surplus(relevance: float) -> float:
    """The inverse of `relevance`."""
    beyond = relevance - AT_THE_BAR
    reach = MAX_RELEVANCE - AT_THE_BAR if beyond > 0 else AT_THE_BAR
    return HALFWAY * beyond / max(reach - abs(beyond), 1e-3)


def bonuses(memory: Memory, settings: RecallSettings, now: datetime) -> dict[str, float]:
    """Return what a memory earns whatever the query: a little for its priority, a little for being fresh."""
    priority = max(0.0, settings.bonus.priority_base - settings.bonus.priority_step * memory.priority)
    recency = settings.recency
    if not recency.enabled:
        return {"priority": priority, "recency": 0.0}
    exempt = memory.priority <= recency.priority_exempt
    days = 0 if exempt else max(0, (now - (memory.updated_at or now)).days)
    return {"priority": priority, "recency": recency.max_bonus * 2 ** (-days / recency.half_life_days)}


def stage_weights(settings: Settings) -> dict[str, float]:
    weights = settings.recall.weights
    return {
        "exact": weights.w_exact,
        "glossary": weights.w_glossary_semantic,
        "semantic": weights.w_dense,
        "lexical": weights.w_lexical,
    }


_USUAL_STAGE_WEIGHTS = stage_weights(Settings())


def _shares(relevance: float, evidence: Features) -> dict[str, float]:
    """Divide the relevance among the stages by the evidence that each brought."""
    brought: dict[str, float] = {}
    for name, worth in evidence.items():
        stage = FEATURES[name].stage
        brought[stage] = brought.get(stage, 0) + worth
    total = sum(worth for worth in brought.values() if worth > 0)
    shares = {stage: relevance * worth / total for stage, worth in brought.items() if worth > 0}
    return shares or {"base": relevance}
