"""Sessions to learn from, and what a scripted model is asked about them."""

import json
import os
import subprocess
import sys

import pytest
from helpers.transcripts import REFUSED, call, claude, result


def repository(folder, origin=None):
    subprocess.run(["git", "init", "-q", folder], check=True)
    if origin:
        subprocess.run(["git", "-C", folder, "remote", "add", "origin", origin], check=True)
    return folder


def refusal(reason, prompt="install the date library", command="npm install dayjs"):
    refused = result("t", f"{REFUSED} To tell you how to proceed, the user said:\n{reason}", failed=True)
    reply = claude(
        "assistant", "Understood. I will go on in that way, and tell you as soon as all of it is done."
    )
    return [claude("user", prompt), call("t", command=command), refused, reply]


def fixed(test):
    failed = result("a", "Exit code 127\npytest: command not found", failed=True)
    worked = [call("b", command=f"uv run pytest {test}"), result("b", "ok")]
    return [claude("user", "run the tests"), call("a", command=f"pytest {test}"), failed, *worked]


def asked(request):
    return json.loads(request.messages[1]["content"])


def on(day, entries):
    return [entry | {"timestamp": f"2026-03-{day:02}T10:00:{at:02}Z"} for at, entry in enumerate(entries)]


def review(*answers, **environ):
    """Run `memora review` at a terminal, and return what it printed."""
    keyboard, terminal = pytest.importorskip("pty").openpty()
    os.write(keyboard, "".join(f"{answer}\n" for answer in answers).encode() + b"\x04")
    command = [sys.executable, "-m", "memora_cli", "review"]
    done = subprocess.run(
        command, stdin=terminal, stdout=terminal, stderr=subprocess.PIPE, env=os.environ | environ, check=True
    )
    os.close(terminal)
    os.close(keyboard)
    return done.stderr.decode()
