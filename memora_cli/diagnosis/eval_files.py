"""Writing an evaluation to files: as a baseline, and as the JUnit XML that CI systems display."""

import re
from pathlib import Path
from xml.etree import ElementTree

from memora_cli.diagnosis.evaluation import Evaluation
from memora_cli.errors import InputError
from memora_cli.settings.paths import StrPath
from memora_cli.text.safe import dump_json, one_line, printable

_SAVED = re.compile(rb'\s*(?:\{\s*"figures"|\Z)')
_XML = re.compile(rb"\s*(?:(?:<\?xml[^>]*>\s*)?<testsuite|\Z)")
_NOT_XML = re.compile("[\ufffe\uffff]")


def check_places(save: StrPath | None, junit: StrPath | None) -> None:
    """Before the long run. Only an earlier report is replaced, so that a slip can't cost the cases."""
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
    """One test for each case, and one for each minimum."""
    tests = [
        ("cases", one_line(one.case.prompt, 200), one.elapsed_ms / 1000, one.problem)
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
