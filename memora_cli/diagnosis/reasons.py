"""Saying in words why a memory scored as it did. `recall`, `trace` and `why` all say it this way."""

from collections.abc import Mapping, Sequence

from memora_cli.memory import Collection
from memora_cli.recall.result import Candidate, Recall
from memora_cli.recall.scoring.features import FEATURES
from memora_cli.recall.scoring.rules import RULES
from memora_cli.settings.schema import Settings
from memora_cli.text.passages import split
from memora_cli.text.safe import one_line

_CLAUSES = 2
_TELLING = 0.15
"""A smaller share of the evidence, or of the bar, is not worth a clause."""
_CUES = 3
_LATER_STEPS = {
    "graph": "a better match leads to it",
    "persona": "it means something to this agent",
    "superseded": "a later memory replaced it",
}
"""Nobody could guess these from reading the query and the memory, so they are always named."""
_OTHER_PARTS = {
    "rerank": "the reranker moved it",
    "priority": "its priority earns a bonus",
    "recency": "it was written or changed lately",
    "base": "what is left where nothing matches",
}


def because(candidate: Candidate) -> str:
    """Return a sentence on what speaks for a candidate, and on anything that holds it down."""
    clauses: list[str] = []
    against: list[str] = []
    for name in filter(RULES.__contains__, candidate.rules):
        side = clauses if RULES[name].pull > 0 else against
        side.append(_rule_clause(name, candidate))
    clauses += [_clause(name, candidate) for name in _telling_features(candidate)]
    for name, clause in _LATER_STEPS.items():
        if amount := candidate.parts.get(name):
            side = clauses if amount > 0 else against
            side.append(clause)
    sentence = _listed(clauses) or "nothing in it matches"
    if against:
        sentence += f", but {_listed(against)}"
    elif clauses and candidate.reason == "threshold":
        sentence = f"only weak signs speak for it: {sentence}"
    return f"{sentence[0].upper()}{sentence[1:]}."


def parts(candidate: Candidate) -> list[tuple[str, float, str]]:
    """Return the parts that add up to a candidate's score, largest first: name, amount and reason."""
    reasons = _LATER_STEPS | _OTHER_PARTS
    for stage, names in _by_stage(candidate.evidence).items():
        reasons[stage] = _clause(names[0], candidate)
    for name in filter(RULES.__contains__, candidate.rules):
        reasons[RULES[name].stage] = _rule_clause(name, candidate)
    largest_first = sorted(candidate.parts.items(), key=lambda pair: -pair[1])
    return [(part, amount, reasons.get(part, "")) for part, amount in largest_first if abs(amount) >= 0.005]


def matched_passage(candidate: Candidate) -> str | None:
    """Return the passage that matched best, which is all of a short memory. A replay has none."""
    if candidate.memory and candidate.memory.collection is Collection.EPISODES:
        return candidate.text or candidate.memory.title
    if candidate.memory and len(split(candidate.memory.content)) == 1:
        return candidate.memory.content
    return candidate.passage or None


def is_held_down_by_feedback(candidate: Candidate) -> bool:
    """Return whether feedback takes a telling share of a candidate's relevance away."""
    return -candidate.parts.get("feedback", 0) > _TELLING * candidate.relevance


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
    scores = [round(candidate.score, 2) for candidate in recall.shown]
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
    nothing = "No memory shown" if recall.episodes else "Nothing shown"
    if not recall.candidates:
        return f"{nothing}: no memory was found."
    miss = recall.candidates[0]
    return f"{nothing}. Nearest miss: {miss.uri} at {miss.score:.2f} ({miss.detail})."


def _telling_features(candidate: Candidate) -> list[str]:
    """Return the weightiest feature of the exact stage, and of each of the stages that brought most."""
    by_stage = _by_stage(candidate.evidence)
    totals = {stage: sum(candidate.evidence[name] for name in names) for stage, names in by_stage.items()}
    telling = [stage for stage in totals if totals[stage] >= _TELLING * sum(totals.values())]
    stages = sorted(telling, key=lambda stage: -totals[stage])[:_CLAUSES]
    return [by_stage[stage][0] for stage in dict.fromkeys(["exact", *stages]) if stage in by_stage]


def _by_stage(evidence: Mapping[str, float]) -> dict[str, list[str]]:
    """Group the features that speak for a memory, weightiest first. One of an old log stands alone."""
    stages: dict[str, list[str]] = {}
    for name in sorted(evidence, key=lambda name: -evidence[name]):
        if evidence[name] > 0:
            stages.setdefault(FEATURES[name].stage if name in FEATURES else name, []).append(name)
    return stages


def _clause(name: str, candidate: Candidate) -> str:
    if name not in FEATURES:
        return f"it had the signal {name}"
    feature = FEATURES[name]
    hit = candidate.hits.get(feature.stage) if feature.stage in ("exact", "lexical") else None
    cues = ", ".join(one_line(cue, 24) for cue in hit.cues[:_CUES]) if hit else ""
    return f"{feature.help} ({cues})" if cues else feature.help


def _rule_clause(name: str, candidate: Candidate) -> str:
    label = f"rule {name}"
    if name in ("term", "path", "command") and "exact" in candidate.hits and candidate.hits["exact"].cues:
        label += f": {one_line(candidate.hits['exact'].cues[0], 24)}"
    return f"{RULES[name].help} ({label})"


def _listed(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), *clauses[-1:])))
