"""Tiers: named sets of settings that trade recall's completeness against its cost."""

from typing import NamedTuple

from memora_cli.settings.fields import Value
from memora_cli.settings.schema import KEYS, Settings
from memora_cli.text.commands import command

_MODE = "cost_control.mode"
_PRESET = "recall_engine.injection_manual_preset"
_ROUTING = "recall_engine.injection_routing_mode"
_RANGE = tuple(f"recall_engine.injection_hybrid_{end}_preset" for end in ("min", "base", "max"))

_DEPARTURES: dict[str, dict[str, Value]] = {
    "quality": {
        _MODE: "quality",
        "cost_control.max_extra_llm_calls_per_turn": 2,
        "cost_control.allow_llm_reranker_in_passive_recall": True,
        _PRESET: "quality",
        "recall_engine.top_k": 8,
        "recall_engine.inject_with_recent_context": True,
        "reranker.strategy": "hybrid",
    },
    "balanced": {},
    "low_cost": {_MODE: "low_cost", _PRESET: "low_cost"},
    "tool_first": {_PRESET: "tool_first"},
}
_AUTO_RANGES = {
    "quality": ("balanced", "quality", "quality"),
    "balanced": ("low_cost", "balanced", "quality"),
    "low_cost": ("low_cost", "low_cost", "balanced"),
    "tool_first": ("tool_first", "tool_first", "balanced"),
}
_LEAN: dict[str, Value] = {
    "recall_engine.top_k": 3,
    "recall_engine.query_rewrite_enabled": False,
    "recall_engine.inject_with_recent_context": False,
    "recall_engine.max_chain_hops": 1,
    "recall_engine.chain_graph_expansion_enabled": False,
    "recall_engine.chain_topic_expansion_enabled": False,
}
_ALWAYS_DEFAULT = (
    "cost_control.allow_llm_topic_strategy_d",
    "recall_engine.injection_auto_fallback_preset",
    "recall_engine.injection_delivery_override",
    "recall_engine.injection_preset_overrides_enabled",
    "reranker.enabled",
)

HOW_TO_ADD_ENDPOINT = "An endpoint takes llm.base_url and llm.model, with llm.provider openai."
TIERS = tuple(_DEPARTURES)
TIER_KEYS = sorted({*_DEPARTURES["quality"], _ROUTING, *_RANGE, *_LEAN, *_ALWAYS_DEFAULT})
"""Every tier sets all of these, so the result never depends on the tier before."""


class Tier(NamedTuple):
    name: str
    auto: bool = False
    lean: bool = False

    def values(self) -> dict[str, Value]:
        values = {key: KEYS[key].default for key in TIER_KEYS} | _DEPARTURES[self.name]
        if self.auto:
            values |= {_ROUTING: "hybrid", **dict(zip(_RANGE, _AUTO_RANGES[self.name], strict=True))}
        return values | _LEAN if self.lean else values

    def __str__(self) -> str:
        return f"{self.name}{' --auto' if self.auto else ''}{' --lean' if self.lean else ''}"


class Difference(NamedTuple):
    """A setting whose value is not a tier's."""

    key: str
    current: Value
    tier: Value


def differences(settings: Settings, tier: Tier) -> list[Difference]:
    return [
        Difference(key, settings[key], value)
        for key, value in tier.values().items()
        if settings[key] != value
    ]


def nearest(settings: Settings) -> Tier:
    """Return the tier that differs least. Of two as near, the one whose preset is in use."""
    tiers = [Tier(name, auto, lean) for auto in (False, True) for lean in (False, True) for name in TIERS]
    return min(tiers, key=lambda tier: (len(differences(settings, tier)), tier.name != settings[_PRESET]))


def label(settings: Settings) -> str:
    """Return the tier in force, such as `quality --auto` or `near balanced`."""
    tier = nearest(settings)
    return f"near {tier}" if differences(settings, tier) else str(tier)


def traps(settings: Settings) -> list[str]:
    """Return a warning for each combination of settings that doesn't do what it seems to."""
    cost, engine = settings.cost_control, settings.recall_engine
    found = []
    if cost.mode == "quality" and cost.max_extra_llm_calls_per_turn == 0:
        found.append(
            "cost_control.mode is quality, but the allowance of 0 blocks every extra LLM call. "
            "Run `memora config set cost_control.max_extra_llm_calls_per_turn 2`."
        )
    preset = engine.injection_manual_preset
    if engine.injection_routing_mode == "manual" and preset not in (cost.mode, "tool_first"):
        found.append(
            f"cost_control.mode is {cost.mode} and the preset is {preset}: they are out of step, and neither "
            f"follows the other. `{command('tier', 'set', preset)}` sets both."
        )
    llm, reranker = settings.llm, settings.reranker
    if reranker.enabled and reranker.strategy in ("llm", "hybrid") and not llm.has_endpoint:
        found.append(
            f"reranker.strategy is {reranker.strategy}, but {llm.why_no_endpoint}, so its LLM step is left "
            f"out. {HOW_TO_ADD_ENDPOINT}"
        )
    if settings.topic_segmentation.strategy == "strategy_d" and not llm.configured:
        found.append(
            "topic_segmentation.strategy is strategy_d, but no LLM is configured, so its LLM step is left "
            "out. Set llm.provider, or llm.base_url and llm.model."
        )
    return found
