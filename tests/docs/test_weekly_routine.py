"""The weekly routine works as docs/analytics.md prints it."""

import re
import shlex
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "analytics.md"


def commands():
    section = PAGE.read_text(encoding="utf-8").partition("## The weekly routine")[2].partition("\n## ")[0]
    return [line for block in re.findall(r"```sh\n(.*?)```", section, re.S) for line in block.splitlines()]


def run(cli, line):
    """As much of a shell as the page needs: memora, echo and redirection."""
    program, *words = shlex.split(line)
    mode = {">": "w", ">>": "a"}.get(words[-2]) if len(words) > 1 else None
    arguments = words[:-2] if mode else words
    out = {"memora": lambda: cli(*arguments).out, "echo": lambda: " ".join(arguments) + "\n"}[program]()
    if mode:
        with Path(words[-1]).open(mode, encoding="utf-8") as file:
            file.write(out)
    return " ".join(out.split())


def test_the_weekly_routine_finds_a_miss_and_fixes_it(cli):
    printed = {line: run(cli, line) for line in commands()}
    before, after = (out for line, out in printed.items() if line.startswith("memora eval"))
    assert "2 of 3 cases passed" in before
    assert "Fixed 1" in after
    assert "3 of 3 cases passed" in after
    assert cli.json("analytics")["used"] == 1
