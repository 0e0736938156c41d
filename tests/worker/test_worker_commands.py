"""Hooks and `recall` as the worker runs them, against the same commands without it."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.model_fixtures import (
    eventually,
    is_running,
    models_of,
    turn_worker_on,
    warm_worker,
    worker_cache,
)

from memora_cli import channel

pytestmark = pytest.mark.skipif(not channel.SUPPORTED, reason="this platform has no worker")

PROMPT = "How often is a refund callback retried?"
RULE = "Refund callbacks are retried five times."
PATIENT = "--set=recall.safety.timeout_ms=60000"


@pytest.fixture(scope="module")
def cache():
    with worker_cache() as folder:
        yield folder


@pytest.fixture(autouse=True)
def worker(home, cache, cli, monkeypatch):
    """One worker serves test after test, as it serves caller after caller."""
    turn_worker_on(cache, monkeypatch)
    cli("add", RULE, "--uri", "note://refunds")
    return warm_worker()


def run(*arguments, stdin="", served=True, cwd=None, **variables):
    """What a real process gives. With `served`, it must not have done the work itself."""
    python, *lean = channel.lean_command()
    command = [python, "-X", "importtime", *lean, *arguments]
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, cwd=cwd, env=os.environ | variables, timeout=90
    )
    assert served in (None, "memora_cli.cli.fallback" not in done.stderr)
    return done.returncode, steady(done.stdout), re.sub(r"import time:.*\n", "", done.stderr)


def steady(text):
    return re.sub(r"\b[0-9a-f]{12}\b|\d+ ms", "…", text)


def hook(prompt=PROMPT, session="", **how):
    return run("hook", "prompt", PATIENT, stdin=json.dumps({"prompt": prompt, "session_id": session}), **how)


def has_no_reader(pipe):
    try:
        return not pipe.write(b"\n")
    except BrokenPipeError:
        return True


def test_the_answer_is_the_same_without_the_worker(cli):
    cli("add", "退款回调失败后转人工队列，" * 6)
    for arguments, stdin in (
        (["recall", PROMPT], ""),
        (["recall", "-", "--format", "block"], "退款回调失败了怎么办"),
        (["recall", "ok", "--fail-empty"], ""),
        (["recall", PROMPT, "--as-of", "whenever"], ""),
        (["hook", "prompt", PATIENT], json.dumps({"prompt": PROMPT})),
        (["hook", "prompt"], "not JSON"),
    ):
        alone = cli(*arguments, "--set=worker.enabled=false", stdin=stdin, code=None)
        assert run(*arguments, stdin=stdin) == (alone.code, steady(alone.out), alone.err)


def test_each_call_has_its_own_folder_variables_flags_and_store(cli, tmp_path):
    subprocess.run(["git", "init", "-q", "shop"], check=True)
    cli(
        "add",
        "Refund callbacks of the shop are retried nine times.",
        "--project",
        "shop",
        "--db",
        "shop/s.db",
    )
    elsewhere = "recall", PROMPT, "--db", "s.db", "--project", "shop"
    assert "nine times" in run(*elsewhere, cwd=tmp_path / "shop")[1]
    assert "Nothing shown" in run("recall", PROMPT, MEMORA_HOME=str(tmp_path / "empty"))[1]
    assert "Nothing shown" in run("recall", PROMPT, MEMORA_RECALL__DISPLAY__MIN_DISPLAY_SCORE="1")[1]
    assert "\x1b[" in run("recall", PROMPT, FORCE_COLOR="1", TERM="xterm")[1]
    assert RULE not in run("recall", PROMPT, COLUMNS="30")[1]
    assert RULE in run("recall", PROMPT)[1]
    assert RULE in run("recall", PROMPT, "--set", "worker.enabled=false", served=False)[1]


def test_the_table_has_the_width_and_colour_of_the_callers_terminal(monkeypatch):
    import termios

    monkeypatch.delenv("COLUMNS")
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 36))
    subprocess.run([*channel.lean_command(), "recall", PROMPT], stdin=terminal, stdout=terminal, check=True)
    printed = os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)
    assert "\x1b[1mnote://refunds" in printed
    assert "are retried\r\n" in printed


def test_it_notices_settings_writes_restores_and_a_removed_store(cli, home, worker):
    backup = cli.json("backup", "saved.db")["path"]
    cli("update", "note://refunds", "Refund callbacks are retried twice.")
    assert "twice" in hook()[1]
    cli("config", "set", "recall.display.min_display_score", "1")
    assert hook()[1] == ""
    assert not [file for file in Path(f"/proc/{worker.pid}/fd").glob("*") if home in file.resolve().parents]
    shutil.rmtree(home)
    assert hook()[1] == ""
    cli("restore", backup, "--yes")
    warm_worker()
    assert RULE in hook()[1]


def test_twenty_calls_at_once_are_answered_while_another_hangs():
    os.mkfifo("stuck.toml")  # reading it lasts as long as we keep it open
    hanging = subprocess.Popen([*channel.lean_command(), "recall", PROMPT, "--config", "stuck.toml"])
    try:
        with Path("stuck.toml").open("wb", 0) as settings, ThreadPoolExecutor(20) as pool:
            answers = list(pool.map(lambda n: hook(session=f"s{n}", served=None), range(20)))
            assert all(RULE in answer[1] for answer in answers)
            hanging.kill()
            eventually(lambda: has_no_reader(settings))  # the work stops once its caller has gone
    finally:
        hanging.kill()
        hanging.wait()


def test_callers_at_once_each_get_the_answer_of_their_own_store(cli, tmp_path):
    for shop in range(4):
        cli("add", f"{RULE} This holds for shop {shop}.", "--db", tmp_path / f"shop{shop}" / "memora.db")

    def ask(shop):
        return run("recall", PROMPT, "--db", "memora.db", cwd=tmp_path / f"shop{shop}", served=None)[1]

    shops = [*range(4)] * 3
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(ask, shops))
    assert [re.findall(r"shop\s+(\d)", answer) for answer in answers] == [[str(shop)] for shop in shops]


def test_a_caller_whose_worker_is_killed_does_the_work_itself(worker):
    os.kill(worker.pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(hook, served=False)
        os.kill(worker.pid, signal.SIGKILL)
    assert RULE in answer.result()[1]


def test_an_event_that_comes_slowly_is_read_whole():
    command = [*channel.lean_command(), "hook", "prompt", PATIENT]
    command[1:1] = ["-X", "importtime"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True) as caller:
        print('{"prompt": ', file=caller.stdin, flush=True)
        next(line for line in caller.stderr if "fallback" in line)
        assert RULE in caller.communicate(json.dumps(PROMPT) + "}")[0]


def test_no_worker_outlives_a_delete_with_the_erased_text(cli, worker):
    assert RULE in hook()[1]
    cli("delete", "note://refunds", "--yes")
    eventually(lambda: not is_running(worker.pid))
    assert models_of().worker_status().pid != worker.pid
