"""An earlier evaluation, and what has been fixed and broken since."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memora_cli.diagnosis.cases import Case, case_of
from memora_cli.diagnosis.figures import Figures, Outcome
from memora_cli.errors import InputError


class Baseline(NamedTuple):
    figures: Figures
    passed: dict[Case, bool]


class Comparison(NamedTuple):
    figures: Figures
    """The baseline's."""
    fixed: list[Outcome]
    broken: list[Outcome]
    new: int
    """Cases that the baseline lacks, or had with other expectations."""
    dropped: int


def read(path: Path) -> Baseline:
    """What `eval --save` or `eval --json` wrote."""
    try:
        saved = json.loads(path.read_bytes())
        figures = {name: None if value is None else float(value) for name, value in saved["figures"].items()}
        passed = {case_of(one["case"], str(path)): bool(one["passed"]) for one in saved["outcomes"]}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. `memora eval --save` writes one.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is not a saved evaluation. `memora eval --save` writes one.") from None
    return Baseline(figures, passed)


def compare(baseline: Baseline, outcomes: Sequence[Outcome]) -> Comparison:
    changed = [one for one in outcomes if baseline.passed.get(one.case, one.passed) != one.passed]
    cases = {one.case for one in outcomes}
    return Comparison(
        baseline.figures,
        fixed=[one for one in changed if one.passed],
        broken=[one for one in changed if not one.passed],
        new=len(cases - baseline.passed.keys()),
        dropped=len(baseline.passed.keys() - cases),
    )
