"""The commands of the READMEs and the first page work as printed, in the shop of `make demo`."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from memora_cli.cli import shared

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples" / "demo.py"
ANSWERS = "y\nn\nn\nn\n"
"""Yes to setting up, and no to each offer of a model."""


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.chdir(runpy.run_path(str(DEMO))["make_shop"](Path.home()))
    monkeypatch.setattr(shared, "has_terminal", lambda: True)


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    """Return a page's commands without their comments. Those that install or build are not run."""
    lines = [line for block in blocks(page, "sh|console") for line in block.splitlines()]
    found = [line.removeprefix("$ ") for line in lines if line.startswith(("$ ", "memora ", "echo "))]
    return [shlex.split(line, comments=True) for line in found]


def run(cli, command):
    """Be as much of a shell as the pages need: memora, echo and redirection."""
    program, *words = command
    mode = {">": "w", ">>": "a"}.get(words[-2]) if len(words) > 1 else None
    arguments = words[:-2] if mode else words
    out = " ".join(arguments) + "\n" if program == "echo" else cli(*arguments, stdin=ANSWERS).out
    if mode:
        with Path(words[-1]).open(mode, encoding="utf-8") as file:
            file.write(out)
    return " ".join(out.split())


def steady(text):
    """Return a text without its wrapping, and without the ids, times and scores that vary."""
    return re.sub(r"\b[0-9a-f]{8,}\b|\d[\d.:-]+", "…", " ".join(text.split()))


def test_the_readme_works_as_printed(cli, shop):
    Path("cases.jsonl").write_text('{"prompt": "how do I run the tests?", "expect": ["note://CLAUDE/tests"]}')

    _, block, recalled, _, report, evaluated = (run(cli, command) for command in commands("README.md"))

    [sample] = blocks("README.md", "console")
    assert steady(block) == steady(sample.partition("\n")[2])
    assert "rounded once, half to even" in recalled
    assert "Episodes 2 shown" in report
    assert "1 of 1 case passed" in evaluated


def test_the_chinese_readme_has_the_same_commands_sample_and_pages():
    assert commands("README.zh.md") == commands("README.md")
    assert blocks("README.zh.md", "console") == blocks("README.md", "console")
    english, chinese = ((ROOT / name).read_text("utf-8") for name in ("README.md", "README.zh.md"))
    assert re.findall(r"docs/[\w-]+\.md", chinese) == re.findall(r"docs/[\w-]+\.md", english)


def test_the_first_week_works_as_printed(cli, shop, llm):
    printed = [(command[1], run(cli, command)) for command in commands("docs/first-week.md")]

    def outputs(name):
        return [out for command, out in printed if command == name]

    assert "Nothing is wrong" in outputs("status")[0]
    assert "rounded once, half to even" in outputs("recall")[0]
    assert "loaded already" in outputs("trace")[0]
    assert "Learning goes on" in outputs("init")[-1]
    before, after = outputs("eval")
    assert "2 of 3 cases passed" in before
    assert "Fixed 1" in after
    assert cli.json("analytics")["used"] == 1
    assert llm.calls == 0


def test_the_sample_episode_is_what_recall_prints(cli, shop):
    cli("init", "--yes")
    [sample] = blocks("docs/history.md", "console")
    command, _, shown = sample.partition("\n")
    assert steady(shown) in steady(run(cli, shlex.split(command)[1:]))


def test_the_demo_recalls_a_session_and_a_commit_and_leaves_nothing_behind(tmp_path):
    out = subprocess.run([sys.executable, DEMO], capture_output=True, encoding="utf-8", check=True).stdout

    _, _, from_session, from_commit, routine = out.split("$ memora ")
    assert "session://" in from_session
    assert "commit://" in from_commit
    assert "Nothing shown" in routine
    assert list(tmp_path.iterdir()) == []
