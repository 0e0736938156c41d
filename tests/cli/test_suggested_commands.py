"""A suggested command can be pasted into a shell, whatever its arguments hold."""

import ast
import os
import re
import subprocess
from pathlib import Path

import pytest

import memora_cli
from memora_cli.text.commands import command

AWKWARD = [
    "team://$(echo hi)",
    "`echo hi`",
    "it's",
    "a\\'b\\",
    "~",
    "*",
    "a;b",
    "#1",
    "{a,b}",
    "=ls",
    "退款 回调",
    "",
]


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_a_shell_gets_each_argument_as_it_was():
    script = "memora() { printf '%s\\n' \"$@\"; }; " + command(*AWKWARD)
    done = subprocess.run(["sh", "-c", script], capture_output=True, encoding="utf-8", check=True)
    assert done.stdout.split("\n")[:-1] == AWKWARD


def test_no_message_puts_a_value_into_a_command_by_itself():
    spelled = []
    for path in Path(memora_cli.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.JoinedStr):
                text = "".join(part.value if isinstance(part, ast.Constant) else "\0" for part in node.values)
                spelled += [f"{path.name}:{node.lineno}"] * bool(re.search("(`|: )memora [^`.]*\0", text))
    assert spelled == []
