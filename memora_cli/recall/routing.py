"""Choosing the preset: how many memories a prompt may get, and in how much detail."""

from typing import NamedTuple

from memora_cli.recall.action import MOST_FOR_AN_ACTION
from memora_cli.recall.query import HISTORY_INTENTS
from memora_cli.recall.request import Request
from memora_cli.recall.result import Routing
from memora_cli.settings.recall import PRESETS as RANKED
from memora_cli.settings.recall import EngineSettings
from memora_cli.settings.schema import Settings


class Preset(NamedTuple):
    budget_chars: int
    max_items: int
    body_chars: int
    metadata_chars: int
    ceiling_chars: int
    """The most that an override can make of the budget."""
    episode_chars: int = 0


PRESETS = {
    "tool_first": Preset(0, 0, 0, 0, 0),
    "low_cost": Preset(800, 2, 180, 0, 1200),
    "balanced": Preset(1200, 4, 300, 180, 2400, episode_chars=2000),
    "quality": Preset(2400, 6, 800, 300, 10_000, episode_chars=4000),
}
_HABIT_CHARS = {"tool_first": 0, "low_cost": 800, "balanced": 1500, "quality": 2400}

_UNKNOWN_HEADROOM = 13_000
_RELIABLE_SCORE = 0.30


def leaves_it_to_the_tool(settings: Settings, request: Request, intent: str) -> bool:
    """Tell whether, before any search, the preset is known to be tool_first."""
    engine = settings.recall_engine
    return engine.injection_routing_mode != "auto" and not route(settings, request, intent, None).max_items


def route(settings: Settings, request: Request, intent: str, confidence: float | None) -> Routing:
    """Choose the preset. `confidence` is the best score, or None where there is none to rely on."""
    engine = settings.recall_engine
    mode = engine.injection_routing_mode
    configured = {
        "manual": engine.injection_manual_preset,
        "auto": engine.injection_auto_fallback_preset,
        "hybrid": engine.injection_hybrid_base_preset,
    }[mode]
    name, reasons = configured, []
    if mode != "manual":
        usual = configured if mode == "hybrid" else "balanced"
        name, reason = _recommend(request, intent, confidence, usual, configured)
        reasons.append(reason)
    recommended = name
    if mode == "hybrid":
        bounds = engine.injection_hybrid_min_preset, engine.injection_hybrid_max_preset
        name = sorted([*bounds, name], key=RANKED.index)[1]  # the middle one is within the bounds
        if name != recommended:
            reasons.append(f"{recommended} is outside the hybrid range, so {name}")
    overridable = name != "tool_first"
    if name == "tool_first" and request.asked:
        name = "balanced"
        reasons.append("the memory tool was called under tool_first, so balanced")
    elif name == "tool_first" and request.action:
        name = "low_cost"
        reasons.append("a model can't know to ask before an action, so low_cost")
    elif name == "tool_first" and not request.tools:
        name = "low_cost"
        reasons.append("tool_first needs the memory tool (--tools), so low_cost")
    preset = _overridden(PRESETS[name], engine) if overridable else PRESETS[name]
    budget = preset.budget_chars
    if request.headroom is not None and request.headroom < budget:
        budget = max(0, request.headroom)
        reasons.append(f"the budget is cut to the headroom of {budget} characters")
    items = min(preset.max_items, settings.recall.display.max_display_items or preset.max_items)
    if request.action:
        items = min(items, MOST_FOR_AN_ACTION)
    return Routing(
        mode=mode,
        configured=configured,
        recommended=recommended,
        resolved=name,
        reasons=tuple(reasons),
        budget_chars=budget,
        max_items=items,
        body_chars=preset.body_chars,
        metadata_chars=preset.metadata_chars,
        episode_chars=preset.episode_chars,
    )


def habit_budget(settings: Settings, routing: Routing) -> int:
    """Return the characters that a session's opening may spend on habits."""
    chosen = settings.recall.display.habit_chars
    return _HABIT_CHARS[routing.resolved] if chosen < 0 else chosen


def _recommend(
    request: Request, intent: str, confidence: float | None, usual: str, fallback: str
) -> tuple[str, str]:
    headroom = _UNKNOWN_HEADROOM if request.headroom is None else request.headroom
    if intent in HISTORY_INTENTS and headroom >= PRESETS["quality"].budget_chars:
        return "quality", f"a {intent} question, with room to spare"
    if headroom < PRESETS["balanced"].budget_chars:
        return "low_cost", f"only {headroom} characters of headroom"
    if confidence is None:
        return fallback, "no score to rely on"
    if confidence >= _RELIABLE_SCORE:
        return usual, f"a reliable match ({confidence:.2f})"
    return "tool_first" if request.tools else "low_cost", f"no reliable match ({confidence:.2f})"


def _overridden(preset: Preset, engine: EngineSettings) -> Preset:
    if not engine.injection_preset_overrides_enabled:
        return preset
    return preset._replace(
        budget_chars=min(engine.injection_budget_chars or preset.budget_chars, preset.ceiling_chars),
        max_items=engine.injection_max_items or preset.max_items,
        body_chars=engine.injection_body_chars or preset.body_chars,
        episode_chars=engine.injection_episode_chars or preset.episode_chars,
    )
