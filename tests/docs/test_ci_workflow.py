"""The workflow and the Python example of docs/ci.md run as the page prints them."""

import re
import shlex
import shutil
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "ci.md").read_text("utf-8")


def fenced(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_workflow_passes_on_the_example(cli):
    shutil.copytree(ROOT / "examples", "memory")
    for step in yaml.safe_load(fenced("yaml"))["jobs"]["check"]["steps"]:
        if step.get("run", "").startswith("memora "):
            cli(*shlex.split(step["run"])[1:])
    assert "<testsuite" in Path("memory.xml").read_text("utf-8")


def test_the_python_example_records_a_use(cli):
    exec(fenced("python"))
    assert cli.json("analytics")["used"] == 1
