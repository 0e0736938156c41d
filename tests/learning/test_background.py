import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from helpers import transcripts
from helpers.llm_server import Fault
from helpers.model_fixtures import MEMORA, eventually

from memora_cli.cli import shared
from memora_cli.learning import background
from memora_cli.memory import iso, utc_now
from memora_cli.worker import jobs

CORRECTION = "No, open pull requests as drafts."
HABIT = "Open pull requests as drafts."
NEWS = "memora found 1 new lesson in your past sessions. See `memora review`."


def model(request):
    """Finds the habit wherever the user typed the correction, and writes cues for any memory."""
    data = json.loads(request.messages[-1]["content"])
    if "messages" not in data:
        cues = {"trigger": "when it matters", "examples": ["one prompt", "another", "a third"]}
        return {"memories": [cues | {"id": memory["id"]} for memory in data["memories"]]}
    numbers = [item["number"] for item in data["messages"] if item.get("user") == CORRECTION]
    lesson = {
        "content": HABIT,
        "habit": True,
        "examples": ["open a PR", "push this for review", "ship it"],
        "messages": numbers,
        "quotes": ["open pull requests as drafts"],
    }
    return {"memories": [lesson] if numbers else []}


@pytest.fixture(autouse=True)
def project(llm, no_embedder, monkeypatch):
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")
    monkeypatch.setenv("MEMORA_LLM__MAX_RETRIES", "0")
    llm.default = model
    for name in ("shop", "other"):
        subprocess.run(["git", "init", "-q", name], check=True)
    monkeypatch.chdir("shop")


@pytest.fixture
def hook(cli):
    def send(name, event, session="next", channel="claude-code", **fields):
        payload = {"session_id": session, "cwd": str(Path.cwd()), "hook_event_name": event} | fields
        return json.loads(cli("hook", name, "--channel", channel, stdin=json.dumps(payload)).out or "{}")

    return send


@pytest.fixture
def run_jobs(cli, monkeypatch):
    """Holds back the jobs that are started, and runs them in this process when it is called."""
    started = []
    monkeypatch.setattr(jobs, "start", lambda workspace, command, **options: started.append(command))

    def run():
        while started:
            cli(*started.pop(0))

    return run


@pytest.fixture
def finish(hook, run_jobs):
    """Writes a session, ends it, and runs what that starts."""

    def finish(name, *prompts):
        write_session(name, *prompts)
        hook("stop", "SessionEnd", name)
        run_jobs()

    return finish


def write_session(name, *prompts, minutes_ago=-1):
    folder = Path.home() / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(Path.cwd()))
    at = iso(utc_now() - timedelta(minutes=minutes_ago))
    common = {"sessionId": name, "cwd": str(Path.cwd()), "timestamp": at}
    entries = []
    for prompt in prompts:
        entries += [transcripts.claude("user", prompt), transcripts.claude("assistant", "Done.")]
    return transcripts.write(folder / f"{name}.jsonl", *(entry | common for entry in entries))


def agree(cli, *flags):
    return cli("init", "--yes", "--no-connect", "--keep-learning", *flags)


def later(monkeypatch, **time):
    monkeypatch.setattr(background, "utc_now", lambda: utc_now() + timedelta(**time))


def test_a_correction_in_one_session_opens_the_next_and_the_user_is_told_once(cli, hook, llm):
    agree(cli)
    write_session("first", "Open a PR.", CORRECTION)
    assert hook("stop", "SessionEnd", "first") == {}
    eventually(lambda: cli.json("status")["learning"]["spent"])

    start = hook("start", "SessionStart", source="startup")
    assert f"\n- {HABIT}\n" in start["hookSpecificOutput"]["additionalContext"]
    assert start["systemMessage"] == NEWS
    assert "systemMessage" not in hook("start", "SessionStart", "third", source="startup")
    assert llm.calls == 1


def test_the_news_waits_for_an_agent_that_shows_it(cli, hook, finish):
    agree(cli)
    finish("first", CORRECTION)
    assert "systemMessage" not in hook("start", "sessionStart", channel="cursor")
    assert hook("tool", "PostToolUse", tool_name="Bash", tool_input={"command": "ls"}) == {}
    assert hook("prompt", "UserPromptSubmit", prompt="ok") == {"systemMessage": NEWS}


def test_a_session_is_read_once_and_not_before_it_has_ended_or_gone_idle(
    cli, hook, run_jobs, llm, monkeypatch
):
    agree(cli)
    write_session("first", CORRECTION)
    hook("start", "SessionStart")
    run_jobs()
    assert (llm.calls, len(cli.json("conversation", "list"))) == (0, 1)
    later(monkeypatch, hours=1)
    for _ in range(2):
        cli("conversation", "update")
        run_jobs()
        assert llm.calls == 1


def test_a_resumed_session_is_unfinished_again(cli, hook, finish, run_jobs, llm):
    agree(cli)
    finish("first", "Open a PR.")
    hook("prompt", "UserPromptSubmit", "first", prompt=CORRECTION)
    write_session("first", "Open a PR.", CORRECTION)
    cli("conversation", "update")
    run_jobs()
    assert llm.calls == 1


@pytest.mark.parametrize("flags", [[], ["--llm", "openai"], ["--no-keep-learning"]])
def test_without_the_flag_a_script_leaves_nothing_that_calls_a_model(cli, finish, llm, flags):
    cli("init", "--yes", "--no-connect", *flags)
    cli("add", "Use tabs.", "--here")
    finish("first", CORRECTION)
    cli("conversation", "learn", "--in-background", "--llm", "openai")
    assert (llm.calls, cli.json("status")["learning"]) == (0, None)


@pytest.mark.parametrize("answer", [True, False])
def test_at_a_terminal_it_asks_once_and_keeps_the_answer(cli, finish, llm, monkeypatch, answer):
    answers = [True, answer, True]
    monkeypatch.setattr(shared, "has_terminal", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *question, **options: answers.pop(0))
    offer = " ".join(cli("init", "--no-connect").err.split())
    assert f"to scripted at {llm.url}" in offer
    assert "at most 200,000 a day" in offer
    cli("init", "--no-connect")
    finish("first", CORRECTION)
    assert (answers, llm.calls) == ([], int(answer))


@pytest.mark.parametrize(
    "stop",
    [
        ["init", "--undo", "last"],
        ["init", "--yes", "--no-keep-learning"],
        ["project", "off"],
        ["config", "set", "extraction.daily_budget_tokens", "0"],
    ],
)
def test_it_can_be_stopped_even_while_a_job_waits(cli, hook, run_jobs, llm, stop):
    agree(cli)
    write_session("first", CORRECTION)
    hook("stop", "SessionEnd", "first")
    cli("conversation", "update")
    cli(*stop)
    run_jobs()
    assert (llm.calls, cli.json("status")["learning"]) == (0, None)


def test_consent_covers_neither_another_project_nor_what_came_before(cli, finish, llm, monkeypatch):
    write_session("old", "The old secret plan.", minutes_ago=600)
    agree(cli)
    monkeypatch.chdir("../other")
    cli("init", "--yes", "--no-connect")
    cli("add", "The other project's rule.", "--here")
    finish("elsewhere", "The other project's plan.")
    assert llm.calls == 0
    monkeypatch.chdir("../shop")
    finish("new", "A new plan.")
    [request] = llm.requests
    assert "A new plan." in request.text
    assert "other project" not in request.text
    assert "secret" not in request.text


def test_a_merge_does_not_extend_consent_to_the_other_project(cli):
    agree(cli)
    cli("add", "Use tabs.", "--project", "other")
    cli("project", "merge", "shop", "other", "--yes")
    assert cli.json("status")["learning"] is None


def test_the_flag_needs_a_model_and_a_repository(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert "repository" in cli("init", "--yes", "--keep-learning", code=2).err
    monkeypatch.chdir("shop")
    monkeypatch.delenv("MEMORA_LLM__BASE_URL")
    monkeypatch.setenv("PATH", "")
    assert "no LLM is configured" in cli("init", "--yes", "--keep-learning", code=2).err
    assert not Path(".memora").exists()


def test_a_rate_limit_loses_nothing_and_is_tried_again_after_a_pause(cli, finish, run_jobs, llm, monkeypatch):
    agree(cli)
    llm.reply(Fault(429, "slow down"))
    finish("first", CORRECTION)
    finish("second", "Fix the build.")
    assert llm.calls == 1
    assert "slow down" in cli("status").text
    later(monkeypatch, hours=1)
    cli("conversation", "update")
    run_jobs()
    assert [memory["content"] for memory in cli.json("list")] == [HABIT]
    assert cli.json("status")["learning"]["failure"] is None


def test_what_the_days_budget_leaves_is_read_the_next_day(cli, finish, run_jobs, llm, monkeypatch):
    monkeypatch.setenv("MEMORA_EXTRACTION__DAILY_BUDGET_TOKENS", "6000")
    agree(cli)
    for number in range(6):
        finish(f"s{number}", f"Do task {number}.")
    spent = cli.json("status")["learning"]["spent"]
    assert 0 < llm.calls < 6
    assert 3000 < spent <= 6000
    assert f"{spent:,} of 6,000 tokens" in cli("status").text
    later(monkeypatch, days=1)
    cli("conversation", "update")
    run_jobs()
    sent = " ".join(request.text for request in llm.requests)
    assert [sent.count(f"Do task {number}.") for number in range(6)] == [1] * 6


def test_new_memories_are_enriched_unless_the_user_takes_that_back(cli, memora, finish):
    old = memora.add("Use tabs.", project="shop", created_at="2020-01-01")
    agree(cli)
    new = memora.add("Log in JSON.", project="shop", created_at=utc_now() + timedelta(seconds=5))
    finish("first", "Hello.")
    assert [bool(memora.get(memory.id).examples) for memory in (old, new)] == [False, True]
    cli("enrich", "--undo", "--yes")
    finish("second", "Hello again.")
    assert not memora.get(new.id).examples


def test_a_session_that_memoras_own_request_began_is_not_learned_from(cli, memora, finish, llm):
    agree(cli)
    memora.add("Use tabs.", project="shop", created_at=utc_now() + timedelta(seconds=5))
    finish("first", CORRECTION)
    reading, enriching = llm.requests
    finish("nested", reading.text)
    finish("nested too", enriching.text)
    assert llm.calls == 2


def test_a_running_job_sends_no_further_request_once_it_is_stopped(cli, finish, llm, monkeypatch):
    monkeypatch.setenv("MEMORA_EXTRACTION__MAX_INPUT_TOKENS", "200")
    agree(cli)

    def stop_and_answer(request):
        subprocess.run([*MEMORA, "project", "off"], check=True, capture_output=True)
        return {"memories": []}

    llm.reply(stop_and_answer)
    finish("long", *(f"Do task {number}. " + "Take care. " * 30 for number in range(5)))
    assert llm.calls == 1
