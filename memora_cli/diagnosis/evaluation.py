"""Running cases through the real pipeline: as it is set, under each tier, and at other thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import harmonic_mean
from typing import NamedTuple

from memora_cli.diagnosis.cases import Case
from memora_cli.diagnosis.outcomes import Figures, Outcome, figures, judge, shares
from memora_cli.diagnosis.trials import with_settings
from memora_cli.errors import InputError, ModelError
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.recall.select import select
from memora_cli.settings import tiers
from memora_cli.workspace import Workspace

THRESHOLD = "recall.display.min_display_score"

_TIERS = ("low_cost", "balanced", "quality")
_SWEPT = [percent / 100 for percent in range(30, 95, 5)]
_SELECTION = ("hit", "delivered", "quiet", "precision")
_WORTH_A_CHANGE = 0.01


class Run(NamedTuple):
    case: Case
    request: Request
    recall: Recall


class Sweep(NamedTuple):
    """The figures at each of a range of thresholds."""

    current: float
    recommended: float | None
    """None where no threshold shows anything that is expected."""
    thresholds: list[Figures]


class Baseline(NamedTuple):
    figures: Figures
    passed: dict[Case, bool]


class BaselineComparison(NamedTuple):
    """What has been fixed and broken since a baseline was saved."""

    figures: Figures
    """The baseline's."""
    fixed: list[Outcome]
    broken: list[Outcome]
    new: int
    """Cases that the baseline lacks, or had with other expectations."""
    dropped: int


class MinimumCheck(NamedTuple):
    """Whether a figure reaches its minimum."""

    figure: str
    minimum: float
    value: float | None
    passed: bool

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.figure} must be at least {self.minimum:g}, but no case measures it."
        relation = "at least" if self.passed else "below"
        return f"{self.figure} is {self.value:.3f}, {relation} the minimum of {self.minimum:g}."


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The figures over some cases, and how each case fared."""

    figures: Figures
    checks: list[MinimumCheck]
    baseline: BaselineComparison | None
    tiers: dict[str, Figures] | None
    sweep: Sweep | None
    outcomes: list[Outcome]


def run(workspace: Workspace, asked: Sequence[tuple[Case, Request]], task: str = "Evaluating") -> list[Run]:
    """Recall for each case, unlogged. A degraded recall raises, so that half a pipeline is never judged."""
    runs = []
    for done, (case, request) in enumerate(asked):
        workspace.progress(task, done, len(asked))
        recall = pipeline.run(workspace, request)
        if recall.outcome != "complete":
            raise ModelError(f"eval needs the whole pipeline, and it did not run. {' '.join(recall.notices)}")
        runs.append(Run(case, request, recall))
    for downgrade in dict.fromkeys(reason for one in runs for reason in one.recall.downgrades):
        workspace.notify(f"{task}: {downgrade}")
    return runs


def outcomes_of(runs: Sequence[Run]) -> list[Outcome]:
    return [judge(one.case, one.recall) for one in runs]


def compare(baseline: Baseline, outcomes: Sequence[Outcome]) -> BaselineComparison:
    changed = [one for one in outcomes if baseline.passed.get(one.case, one.passed) != one.passed]
    cases = {one.case for one in outcomes}
    return BaselineComparison(
        baseline.figures,
        fixed=[one for one in changed if one.passed],
        broken=[one for one in changed if not one.passed],
        new=len(cases - baseline.passed.keys()),
        dropped=len(baseline.passed.keys() - cases),
    )


def by_tier(workspace: Workspace, current: Sequence[Run], k: int) -> dict[str, Figures]:
    """Return the figures under each tier. The runs at hand serve for the tier that is set."""
    found = {}
    for tier in map(tiers.Tier, _TIERS):
        runs = current
        if tiers.differences(workspace.settings, tier):
            with with_settings(workspace, tier.values()) as changed:
                runs = run(changed, [(one.case, one.request) for one in current], f"Evaluating {tier}")
        found[tier.name] = figures(outcomes_of(runs), k)
    return found


def sweep(workspace: Workspace, runs: Sequence[Run], k: int) -> Sweep:
    """Select again from each ranking. The best threshold has the highest harmonic mean of its figures."""
    current = workspace.settings.recall.display.min_display_score
    rows: dict[float, Figures] = {}
    for threshold in sorted({*_SWEPT, current}):
        settings = workspace.settings.changed({THRESHOLD: threshold})
        outcomes = []
        for case, request, recall in runs:
            unjudged = [replace(one, status="withheld", text="") for one in recall.candidates]
            candidates, block = select(unjudged, recall.routing, settings, request, recall.query_id)
            outcomes.append(judge(case, replace(recall, candidates=tuple(candidates), block=block)))
        measured = figures(outcomes, k)
        rows[threshold] = {name: measured[name] for name in (*_SELECTION, "characters")}
    merits = {
        threshold: harmonic_mean([value for name in _SELECTION if (value := row[name]) is not None])
        for threshold, row in rows.items()
        if row["hit"] or row["delivered"]
    }
    near_best = [one for one in merits if merits[one] > max(merits.values()) - _WORTH_A_CHANGE]
    recommended = min(near_best, key=lambda threshold: abs(threshold - current), default=None)
    return Sweep(current, recommended, [{"threshold": threshold, **row} for threshold, row in rows.items()])


def checked_minimums(minimums: Mapping[str, float], k: int) -> dict[str, float]:
    """Return the minimums by their figures' full names, or raise. `recall` stands for recall@k."""
    if k < 1:
        raise InputError(f"the k of recall@k is at least 1, not {k}.")
    named = {f"recall@{k}" if name == "recall" else name: value for name, value in minimums.items()}
    for name, value in named.items():
        if name not in shares(k):
            raise InputError(f"a minimum is for one of {', '.join(shares(k))}, not {name!r}.")
        if not 0 <= value <= 1:
            raise InputError(f"the minimum for {name} is a share from 0 to 1, such as 0.9, not {value:g}.")
    return named


def checks(measured: Figures, minimums: Mapping[str, float]) -> list[MinimumCheck]:
    return [
        MinimumCheck(name, minimum, value, value is not None and round(value, 9) >= minimum)
        for name, minimum in minimums.items()
        for value in [measured[name]]
    ]
