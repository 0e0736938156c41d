"""Running cases as recall is set, under each tier and at other thresholds; baselines and JUnit XML."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple
from xml.etree import ElementTree

from memora_cli.diagnosis.cases import Case, Figures, Outcome, case_of, figures, judge, shares
from memora_cli.diagnosis.trials import with_settings
from memora_cli.errors import InputError, ModelError
from memora_cli.files import read_bytes
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.settings import tiers
from memora_cli.settings.paths import StrPath
from memora_cli.text.safe import one_line, printable
from memora_cli.workspace import Workspace

_THRESHOLD = "recall.display.min_display_score"
_TIERS = ("low_cost", "balanced", "quality")
_SWEPT = [percent / 100 for percent in range(30, 95, 5)]
_SELECTION = ("hit", "episode_hit", "delivered", "quiet", "precision")
_WORTH_A_CHANGE = 0.01
_LARGEST_BASELINE = 32_000_000
_SAVED = re.compile(rb'\s*(?:\{\s*"figures"|\Z)')
_XML = re.compile(rb"\s*(?:(?:<\?xml[^>]*>\s*)?<testsuite|\Z)")
_NOT_XML = re.compile("[\ufffe\uffff]")


class Sweep(NamedTuple):
    """The figures at each of a range of thresholds."""

    current: float
    recommended: float | None
    """None where no threshold shows anything that is expected."""
    thresholds: list[Figures]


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


Asked = Sequence[tuple[Case, Request]]
Baseline = tuple[Figures, dict[Case, bool]]
"""The figures of an earlier run, and whether each of its cases passed."""


def measure(workspace: Workspace, asked: Asked, k: int, *, sweep: bool) -> tuple[list[Outcome], Sweep | None]:
    """Return how each case fares and, with `sweep`, the figures at a range of thresholds."""
    current = workspace.settings.recall.display.min_display_score
    thresholds = sorted({*_SWEPT, current}) if sweep else []
    trial_settings = {value: workspace.settings.changed({_THRESHOLD: value}) for value in thresholds}
    outcomes = []
    swept: dict[float, list[Outcome]] = {threshold: [] for threshold in thresholds}
    for case, request, recall in _recall_each(workspace, asked, "Evaluating"):
        outcomes.append(judge(case, recall))
        for threshold, settings in trial_settings.items():
            swept[threshold].append(judge(case, pipeline.select_again(workspace, settings, request, recall)))
    return outcomes, _sweep(swept, current, k) if sweep else None


def _recall_each(workspace: Workspace, asked: Asked, task: str) -> Iterator[tuple[Case, Request, Recall]]:
    """Recall for each case, unlogged. A degraded recall raises, so that half a pipeline is never judged."""
    downgrades: list[str] = []
    for done, (case, request) in enumerate(asked):
        workspace.progress(task, done, len(asked))
        recall = pipeline.run(workspace, request)
        if recall.outcome != "complete":
            raise ModelError(f"eval needs the whole pipeline, and it did not run. {' '.join(recall.notices)}")
        downgrades += recall.downgrades
        yield case, request, recall
    for downgrade in dict.fromkeys(downgrades):
        workspace.notify(f"{task}: {downgrade}")


def by_tier(workspace: Workspace, asked: Asked, current: Figures, k: int) -> dict[str, Figures]:
    """Return the figures under each tier. The current ones serve for the tier that is set."""
    found = dict.fromkeys(_TIERS, current)
    for tier in map(tiers.Tier, _TIERS):
        if tiers.differences(workspace.settings, tier):
            with with_settings(workspace, tier.values()) as changed:
                recalls = _recall_each(changed, asked, f"Evaluating {tier}")
                found[tier.name] = figures([judge(case, recall) for case, _, recall in recalls], k)
    return found


def _sweep(outcomes: Mapping[float, Sequence[Outcome]], current: float, k: int) -> Sweep:
    """Compare thresholds. The best has the highest harmonic mean of its figures."""
    rows: list[Figures] = []
    merits = {}
    for threshold, judged in outcomes.items():
        measured = figures(judged, k)
        rows.append({"threshold": threshold} | {name: measured[name] for name in (*_SELECTION, "characters")})
        if measured["hit"] or measured["episode_hit"] or measured["delivered"]:
            values = [measured[name] for name in _SELECTION]
            merits[threshold] = harmonic_mean([value for value in values if value is not None])
    good_enough = max(merits.values(), default=0) - _WORTH_A_CHANGE
    near_best = [threshold for threshold, merit in merits.items() if merit > good_enough]
    recommended = min(near_best, key=lambda threshold: abs(threshold - current), default=None)
    return Sweep(current, recommended, rows)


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


def read_baseline(path: Path) -> Baseline:
    """Read what `eval --save` or `eval --json` wrote."""
    try:
        saved = json.loads(read_bytes(path, _LARGEST_BASELINE))
        figures = {name: None if value is None else float(value) for name, value in saved["figures"].items()}
        passed = {
            case_of(outcome["case"], str(path)): bool(outcome["passed"]) for outcome in saved["outcomes"]
        }
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"{path} is not a saved evaluation. `memora eval --save` writes one.") from None
    return figures, passed


def compare(baseline: Baseline, outcomes: Sequence[Outcome]) -> BaselineComparison:
    earlier_figures, passed = baseline
    cases = {outcome.case for outcome in outcomes}
    return BaselineComparison(
        earlier_figures,
        fixed=[outcome for outcome in outcomes if outcome.passed and passed.get(outcome.case) is False],
        broken=[outcome for outcome in outcomes if not outcome.passed and passed.get(outcome.case)],
        new=len(cases - passed.keys()),
        dropped=len(passed.keys() - cases),
    )


def check_places(save: StrPath | None, junit: StrPath | None) -> None:
    """Raise unless both files can be written. Only an earlier report is replaced, so no slip costs cases."""
    if save and junit and Path(save).resolve() == Path(junit).resolve():
        raise InputError(f"--save and --junit both name {save}. Give each a file of its own.")
    for name, start in ((save, _SAVED), (junit, _XML)):
        if not name:
            continue
        path = Path(name)
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"cannot write {path}. Name a file in a folder that exists.")
        if path.is_file():
            with path.open("rb") as file:
                if not start.match(file.read(100)):
                    raise InputError(f"{path} holds something other than such a report. Name another file.")


def junit_xml(evaluation: Evaluation) -> str:
    """Return XML with one test for each case, and one for each minimum."""
    tests = [
        ("cases", one_line(outcome.case.label, 200), outcome.elapsed_ms / 1000, outcome.problem)
        for outcome in evaluation.outcomes
    ]
    tests += [
        ("minimums", check.figure, 0.0, None if check.passed else str(check)) for check in evaluation.checks
    ]
    totals = {
        "tests": str(len(tests)),
        "failures": str(sum(problem is not None for *_, problem in tests)),
        "errors": "0",
        "time": f"{sum(seconds for _, _, seconds, _ in tests):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="memora eval")
    for group, name, seconds, problem in tests:
        test = ElementTree.SubElement(
            suite, "testcase", classname=f"memora.{group}", name=_legal(name), time=f"{seconds:.3f}"
        )
        if problem:
            ElementTree.SubElement(test, "failure", message=_legal(problem)).text = _legal(problem)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))
