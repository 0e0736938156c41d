"""Saying in words why a memory scored as it did. `recall`, `trace` and `why` all say it this way."""

from collections.abc import Mapping, Sequence

from memora_cli.recall.result import Candidate, Recall
from memora_cli.recall.scoring.features import FEATURES
from memora_cli.settings.schema import Settings
from memora_cli.text.passages import split
from memora_cli.text.safe import one_line

_CLAUSES = 2
_TELLING = 0.15
"""A smaller share of the evidence, or of the bar, is not worth a clause."""
_ALWAYS_NAMED = ("feedback", "graph", "superseded", "persona")
"""The starts of the features that nobody could guess from reading the query and the memory."""
_CUES = 3
_BONUSES = {
    "priority": "its priority earns a bonus",
    "recency": "it was written or changed lately",
    "base": "what is left where nothing matches",
}


def because(candidate: Candidate) -> str:
    """Return a sentence on what speaks for a candidate, and on anything that holds it down."""
    for_it = {name: worth for name, worth in candidate.evidence.items() if worth > 0}
    by_stage = _by_stage(for_it)
    totals = {stage: sum(for_it[name] for name in names) for stage, names in by_stage.items()}
    telling = [stage for stage in totals if totals[stage] >= _TELLING * sum(totals.values())]
    named = [by_stage[stage][0] for stage in sorted(telling, key=lambda stage: -totals[stage])[:_CLAUSES]]
    named = by_stage.get("exact", [])[:1] + named
    named += [names[0] for names in by_stage.values() if names[0].startswith(_ALWAYS_NAMED)]
    clauses = [_clause(name, candidate) for name in dict.fromkeys(named)]
    sentence = _listed(clauses) or "nothing in it matches"
    if against := _against(candidate):
        sentence += f", but {_listed(against)}"
    elif clauses and candidate.reason == "threshold":
        sentence = f"there are only weak signs that {sentence}"
    return f"{sentence[0].upper()}{sentence[1:]}."


def parts(candidate: Candidate) -> list[tuple[str, float, str]]:
    """Return the parts that add up to a candidate's score, largest first: name, amount and reason."""
    by_stage = _by_stage(candidate.evidence)
    found = []
    for part, amount in sorted(candidate.parts.items(), key=lambda pair: -pair[1]):
        names = [name for name in by_stage.get(part, ()) if candidate.evidence[name] * amount > 0]
        reason = _clause(names[0], candidate) if names else _BONUSES.get(part, "")
        if abs(amount) >= 0.005:
            found.append((part, amount, reason))
    return found


def matched_passage(candidate: Candidate) -> str | None:
    """Return the passage that matched best, which is all of a short memory. A replay has none."""
    if candidate.memory and len(split(candidate.memory.content)) == 1:
        return candidate.memory.content
    return candidate.passage or None


def is_held_down_by_feedback(candidate: Candidate) -> bool:
    """Return whether feedback takes a telling share of a candidate's evidence away."""
    said = sum(worth for name, worth in candidate.evidence.items() if name.startswith("feedback"))
    return -said > _TELLING * sum(worth for worth in candidate.evidence.values() if worth > 0)


def raised_bar(recall: Recall) -> str | None:
    """Return a sentence on what makes a query harder than most for any memory, if something does."""
    usual = sum(worth for worth in recall.bar.values() if worth > 0)
    raising = {name: worth for name, worth in recall.bar.items() if name != "base" and name in FEATURES}
    name = max(raising, key=raising.__getitem__, default=None)
    if name is None or raising[name] < 2 * _TELLING * usual:
        return None
    return f"Every score is held down because {FEATURES[name].help}."


def out_of_order(recall: Recall, settings: Settings) -> str | None:
    """Return a sentence on why what shows is not in the order of its scores, where it isn't."""
    scores = [round(one.score, 2) for one in recall.shown]
    if scores == sorted(scores, reverse=True):
        return None
    if settings.recall.fusion.strategy == "rrf":
        return "The order follows the stages' ranks, not the scores (recall.fusion.strategy)."
    return "Not in order of score: a memory that repeats one above it is moved down."


def why_nothing(recall: Recall) -> str:
    """Return a sentence on why a recall showed nothing."""
    if recall.preset == "tool_first":
        return "Nothing shown: tool_first leaves recall to the model's memory tool."
    if recall.outcome == "skipped":
        return "Nothing shown: the recall ran out of time."
    if not recall.candidates:
        return "Nothing shown: no memory was found."
    miss = recall.candidates[0]
    return f"Nothing shown. Nearest miss: {miss.uri} at {miss.score:.2f} ({miss.detail})."


def _against(candidate: Candidate) -> list[str]:
    lowering = {name: worth for name, worth in candidate.evidence.items() if worth < 0}
    leading = [names[0] for names in _by_stage(lowering).values()]
    return [_clause(name, candidate) for name in leading if name.startswith(_ALWAYS_NAMED)]


def _by_stage(evidence: Mapping[str, float]) -> dict[str, list[str]]:
    """Group features, the weightiest first. One that only an old log knows is a stage of its own."""
    stages: dict[str, list[str]] = {}
    for name in sorted(evidence, key=lambda name: -abs(evidence[name])):
        stages.setdefault(FEATURES[name].stage if name in FEATURES else name, []).append(name)
    return stages


def _clause(name: str, candidate: Candidate) -> str:
    if name == "feedback_same":  # it counts either way, and the reader wants to know which
        name = "feedback" if candidate.evidence[name] > 0 else "feedback_wrong"
    if (feature := FEATURES.get(name)) is None:
        return f"it had the signal {name}"
    hit = candidate.hits.get(feature.stage) if feature.stage in ("exact", "lexical") else None
    cues = ", ".join(one_line(cue, 24) for cue in hit.cues[:_CUES]) if hit and name != "uri" else ""
    return f"{feature.help} ({cues})" if cues else feature.help


def _listed(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), *clauses[-1:])))
