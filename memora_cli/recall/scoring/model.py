"""From named features to a score: each adds evidence, and the evidence must clear the query's bar."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.scoring.features import FEATURES
from memora_cli.recall.scoring.rules import RULES
from memora_cli.settings.recall import RecallSettings
from memora_cli.settings.schema import Settings

MAX_RELEVANCE = 0.91
"""Leaves room for the bonuses, so that strong matches don't all tie at 1."""
AT_THE_BAR = 0.535
"""With the bonuses of an ordinary recent memory, this just reaches the default threshold."""
HALFWAY = 5.0
"""This much evidence beyond the bar gives half of what remains."""
CROWD = 10
"""The evidence of the candidate at this rank tells how crowded the field is."""

Features = Mapping[str, float]


class WeightSet(NamedTuple):
    evidence: Mapping[str, float]
    """What one unit of each feature of a memory is worth. A feature that isn't here is only measured."""
    bar: Mapping[str, float]
    """What one unit of each feature of the query adds to its bar."""


class Score(NamedTuple):
    relevance: float
    parts: dict[str, float]
    """The share of the relevance that each stage accounts for."""


WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_stored = json.loads(WEIGHTS_FILE.read_bytes())
VERSION: int = _stored.pop("version")
WEIGHTS = {name: WeightSet(**tables) for name, tables in _stored.items()}
_USUAL_SETTINGS = Settings()


def emphasis(settings: Settings) -> dict[str, float]:
    """Return each stage's weight in `recall.weights` as a multiple of its default."""
    chosen, usual = settings.recall.weights, _USUAL_SETTINGS.recall.weights
    return {
        "exact": chosen.w_exact / usual.w_exact,
        "glossary": chosen.w_glossary_semantic / usual.w_glossary_semantic,
        "semantic": chosen.w_dense / usual.w_dense,
        "lexical": chosen.w_lexical / usual.w_lexical,
    }


def emphasised(weights: WeightSet, times: Mapping[str, float]) -> WeightSet:
    """Multiply the weights of each stage's features."""
    # A term is one more view, so what it adds to the closest other view is worth as much as that view.
    evidence = {**weights.evidence, "synonym": WEIGHTS["prompt"].evidence["meaning"]}
    for name in evidence:
        evidence[name] *= times.get(FEATURES[name].stage, 1)
    return weights._replace(evidence=evidence)


def weigh(features: Features, weights: Mapping[str, float]) -> dict[str, float]:
    """Return what each feature counts, leaving out those that count nothing."""
    return {name: value * weights[name] for name, value in features.items() if value and weights.get(name)}


def at_rank(values: Sequence[float], rank: int) -> float:
    """Return the value at a rank among values given best first, or 0 if it is missing or negative."""
    return max(0, values[rank - 1]) if rank <= len(values) else 0


def score(
    evidence: Features, bar: float, rules: Iterable[tuple[str, float]], times: Mapping[str, float]
) -> Score:
    """Measure a memory's evidence against the bar, and then apply the rules, each with its strength."""
    current = relevance(sum(evidence.values()) - bar)
    parts = _shares(current, evidence)
    for name, strength in rules:
        rule = RULES[name]
        # A stage at twice its usual weight applies its rule twice.
        pull = 1 - (1 - abs(rule.pull) * strength) ** times.get(rule.stage, 1)
        change = pull * (MAX_RELEVANCE - current) if rule.pull > 0 else -pull * current
        if change:
            parts[rule.stage] = parts.get(rule.stage, 0) + change
            current += change
    return Score(current, parts)


def relevance(surplus: float) -> float:
    """Turn the evidence beyond the bar into a relevance.

    The curve is steep at the bar, so that bonuses decide only close calls, and never flat, to keep the order.
    """
    reach = MAX_RELEVANCE - AT_THE_BAR if surplus > 0 else AT_THE_BAR
    return AT_THE_BAR + reach * surplus / (abs(surplus) + HALFWAY)


def surplus(relevance: float) -> float:
    """Return the evidence beyond the bar that gives a relevance."""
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


def _shares(relevance: float, evidence: Features) -> dict[str, float]:
    """Divide the relevance among the stages by the evidence that each brought."""
    brought: defaultdict[str, float] = defaultdict(float)
    for name, worth in evidence.items():
        brought[FEATURES[name].stage] += worth
    total = sum(worth for worth in brought.values() if worth > 0)
    shares = {stage: relevance * worth / total for stage, worth in brought.items() if worth > 0}
    return shares or {"base": relevance}
