"""What a memory earns whatever the prompt: a little for its priority, and a little for being fresh."""

from datetime import datetime

from memora_cli.memory import Memory
from memora_cli.settings.recall import RecallSettings


def bonuses(memory: Memory, settings: RecallSettings, now: datetime) -> dict[str, float]:
    priority = max(0.0, settings.bonus.priority_base - settings.bonus.priority_step * memory.priority)
    recency = settings.recency
    if not recency.enabled:
        return {"priority": priority, "recency": 0.0}
    exempt = memory.priority <= recency.priority_exempt
    days = 0 if exempt else max(0, (now - (memory.updated_at or now)).days)
    return {"priority": priority, "recency": recency.max_bonus * 2 ** (-days / recency.half_life_days)}


def final(relevance: float, parts: dict[str, float]) -> float:
    """The score that is ranked, shown and compared with the threshold."""
    return min(1.0, max(0.0, relevance + parts["priority"] + parts["recency"]))
