"""An evaluation's files: the baseline, and the JUnit XML that CI systems display."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

from memora_cli.diagnosis.cases import case_of
from memora_cli.diagnosis.evaluation import Baseline, Evaluation
from memora_cli.errors import InputError
from memora_cli.settings.paths import StrPath
from memora_cli.text.safe import dump_json, one_line, printable

_SAVED = re.compile(rb'\s*(?:\{\s*"figures"|\Z)')
_XML = re.compile(rb"\s*(?:(?:<\?xml[^>]*>\s*)?<testsuite|\Z)")
_NOT_XML = re.compile("[\ufffe\uffff]")


def read_baseline(path: Path) -> Baseline:
    """Read what `eval --save` or `eval --json` wrote."""
    try:
        saved = json.loads(path.read_bytes())
        figures = {name: None if value is None else float(value) for name, value in saved["figures"].items()}
        passed = {case_of(one["case"], str(path)): bool(one["passed"]) for one in saved["outcomes"]}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. `memora eval --save` writes one.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is not a saved evaluation. `memora eval --save` writes one.") from None
    return Baseline(figures, passed)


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


def write(evaluation: Evaluation, save: StrPath | None, junit: StrPath | None) -> None:
    if save:
        Path(save).write_text(dump_json(evaluation, indent=1) + "\n", encoding="utf-8")
    if junit:
        Path(junit).write_text(_junit(evaluation), encoding="utf-8")


def _junit(evaluation: Evaluation) -> str:
    """Return XML with one test for each case, and one for each minimum."""
    tests = [
        ("cases", one_line(one.case.label, 200), one.elapsed_ms / 1000, one.problem)
        for one in evaluation.outcomes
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
