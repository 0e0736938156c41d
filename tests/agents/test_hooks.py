import json
import os
import re
import subprocess
import threading
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest
from filelock import FileLock
from helpers.llm_server import Slow
from helpers.model_fixtures import MEMORA, eventually, models_of

from memora_cli.agents.responses import GUIDE
from memora_cli.agents.tools import Tools
from memora_cli.errors import StoreError
from memora_cli.memory import iso, utc_now
from memora_cli.recall.block import cited
from memora_cli.worker import jobs

REFUNDS = "project://pay/refunds"
RULE = "A failed refund callback is retried five times with exponential backoff."
QUESTION = "How often is a failed refund callback retried?"


@pytest.fixture(autouse=True)
def ample_time(home, monkeypatch):
    """A hook's deadline covers loading the model, which is slow on a busy machine."""
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")


@pytest.fixture
def hook(cli):
    """Sends an event, and returns the context that the agent would get."""

    def send(name, *flags, **fields):
        event = json.dumps({"session_id": "s1", "cwd": str(Path.cwd())} | fields)
        if not (out := cli("hook", name, "--channel", "codex", *flags, stdin=event).out):
            return ""
        [(key, output)] = json.loads(out).items()
        event_name = {"prompt": "UserPromptSubmit", "start": "SessionStart"}[name]
        assert (key, output["hookEventName"]) == ("hookSpecificOutput", event_name)
        return output["additionalContext"]

    return send


@pytest.fixture
def refunds(memora):
    return memora.add(RULE, uri=REFUNDS)


def last_error(cli):
    return cli.json("agent", "status")["last_error"]


def used(memora, block):
    query_id = re.search(r'query_id="(\w+)"', block)[1]
    return [one.uri for one in memora.replay(query_id).candidates if one.status == "used"]


def run_hook(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 50} | options
    done = subprocess.run([*MEMORA, "hook", *arguments], **options)
    assert done.returncode == 0
    return done


def test_a_matching_prompt_gets_the_block_and_any_other_nothing(hook, cli, memora, refunds):
    memora.add("数据库迁移上线前要先在预发环境演练。", uri="team://迁移")
    assert RULE in hook("prompt", prompt=QUESTION)
    assert "team://迁移" in hook("prompt", prompt="数据库迁移上线前要注意什么")
    assert [hook("prompt", prompt=prompt, session_id="s2") for prompt in ("ok", "继续", " ")] == [""] * 3
    status = cli.json("agent", "status")
    assert (list(status["last_recalls"]), status["last_error"]) == (["codex"], None)


def test_a_background_tasks_report_is_no_prompt(hook, cli, refunds):
    report = f"<task-notification>\n<summary>{QUESTION}</summary>\n</task-notification>"
    assert hook("prompt", prompt=report) == ""
    assert cli.json("analytics")["queries"] == 0
    assert RULE in hook("prompt", prompt=f"{report}\n{QUESTION}")


def test_the_events_folder_decides_the_project(hook, memora, tmp_path):
    (tmp_path / "pay" / ".git").mkdir(parents=True)
    (tmp_path / "pay" / ".git" / "config").touch()
    memora.add(RULE, project="pay")
    assert hook("prompt", prompt=QUESTION) == ""
    assert RULE in hook("prompt", prompt=QUESTION, cwd=str(tmp_path / "pay" / "src"))


@pytest.mark.parametrize(("source", "again"), [("compact", True), ("clear", True), ("resume", False)])
def test_a_memory_is_not_repeated_until_the_context_is_lost(hook, refunds, source, again):
    assert RULE in hook("prompt", prompt=QUESTION)
    assert hook("prompt", prompt=QUESTION) == ""
    assert RULE in hook("prompt", prompt=QUESTION, session_id="s2")
    hook("start", source=source)
    assert (RULE in hook("prompt", prompt=QUESTION)) is again
    assert hook("prompt", prompt=QUESTION, session_id="s2") == ""


def test_a_changed_memory_is_given_again(hook, memora, refunds):
    hook("prompt", prompt=QUESTION)
    memora.memories.update(REFUNDS, content=RULE.replace("five", "seven"))
    assert "seven times" in hook("prompt", prompt=QUESTION)


def test_without_a_session_nothing_is_withheld(hook, refunds):
    assert all(RULE in hook("prompt", prompt=QUESTION, session_id=None) for _ in range(2))


def test_pointers_replace_bodies(hook, refunds):
    block = hook("prompt", "--set", "recall.display.style=pointers", prompt=QUESTION)
    assert f"| {REFUNDS}" in block
    assert "exponential" not in block


def test_tool_first_leaves_recall_to_an_agent_that_has_the_tool(hook, cli, refunds):
    cli("tier", "set", "tool_first")
    assert hook("prompt", "--tools", prompt=QUESTION) == ""
    assert RULE in Tools("codex", None, None, {}).recall_long_term_memory(QUESTION)
    assert RULE in hook("prompt", prompt=QUESTION)


def test_a_huge_or_broken_prompt_is_still_answered(hook, cli, refunds):
    assert RULE in hook("prompt", prompt=f"{REFUNDS} \ud83d\0 " + "日志 log line\n" * 150_000)
    assert last_error(cli) is None


def test_start_gives_the_guide_and_priority_zero_memories_once(hook, memora, refunds):
    assert hook("start", source="startup") == f"<memora>\n{GUIDE}\n</memora>"
    memora.memories.update(REFUNDS, priority=0)
    memora.add("Elsewhere, indent with tabs.", priority=0, project="other")
    memora.add("Once, we used spaces.", priority=0, status="archived")
    memora.add("An ordinary note.", priority=1)
    [entry] = hook("start", source="startup").splitlines()[2:-1]
    assert entry.endswith(RULE)
    assert hook("prompt", prompt=QUESTION) == ""
    assert RULE not in hook("start", source="resume")
    assert RULE in hook("start", source="compact")


@pytest.mark.parametrize(("tier", "budget"), [("low_cost", 800), ("balanced", 1200), ("quality", 2400)])
def test_start_keeps_to_the_presets_budget(no_embedder, hook, cli, memora, tier, budget):
    for n in range(20):
        memora.add(f"Rule {n} is never to write </memora>. " * 12, priority=0)
    cli("tier", "set", tier)
    text = hook("start")
    assert budget * 0.6 < len(text) <= budget
    assert text.count("</memora>") == 1


def test_start_gives_rules_whole_before_any_in_part_and_no_retired_passage(no_embedder, hook, memora):
    whole = "Deploy only from main. " * 14 + "That is all."
    memora.add(whole, priority=0)
    steps = "\n".join(f"- Step {n} of a release is never skipped, whoever asks for it." for n in range(40))
    memora.add(steps, priority=0, uri="team://release")
    memora.memories.set_status("team://release", "suppressed", passage="Step 1 of")
    text = hook("start")
    assert [part in text for part in (whole, "Step 0 ", "Step 1 ", "Step 2 ")] == [True, True, False, True]
    assert text.count("- Step") == text.count("whoever asks for it.") < 39
    rest = hook("prompt", prompt="team://release")
    assert ("- Step" in rest, "Step 2 " in rest) == (True, False)


def test_start_gives_the_beginning_of_a_rule_longer_than_the_budget(no_embedder, hook, memora):
    memora.add(" ".join(f"Point {n} holds everywhere." for n in range(200)), priority=0)
    assert "Point 0 holds" in (text := hook("start"))
    assert 900 < len(text) <= 1200


def test_start_leaves_out_what_this_agent_loads_by_itself(no_embedder, hook, cli, memora):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("AGENTS.md").write_text("# Style\n\n- Indent with tabs.\n- Log in JSON.\n")
    Path("CLAUDE.md").write_text("# Tests\n\nRun the tests first.\n")
    cli("import", "AGENTS.md", "CLAUDE.md")
    for memory in memora.memories.list():
        memora.memories.update(memory.id, priority=0, content=memory.content.replace("JSON", "logfmt"))
    text = hook("start")
    assert [words in text for words in ("with tabs", "logfmt", "tests first")] == [False, True, True]


def test_start_warms_the_worker(own_worker, hook, refunds):
    models_of().unload()
    hook("start")
    eventually(lambda: (status := models_of().worker_status()) and status.models)
    event = json.dumps({"prompt": f"退款回调 {QUESTION}"})
    assert REFUNDS in run_hook("prompt", input=event).stdout


def test_stop_counts_a_cited_memory_as_used_and_prints_nothing(hook, memora, refunds):
    block = hook("prompt", prompt=QUESTION)
    assert hook("stop", last_assistant_message="Five times.") == ""
    assert hook("stop", last_assistant_message=None) == ""
    assert hook("stop", last_assistant_message=f"I was told: {block}") == ""
    assert hook("stop", last_assistant_message=f"See {REFUNDS}.", session_id="s2") == ""
    assert used(memora, block) == []
    hook("prompt", prompt="ok")
    assert hook("stop", last_assistant_message=f"Five times (`{REFUNDS}`).", stop_hook_active=True) == ""
    assert used(memora, block) == [REFUNDS]


def test_stop_also_counts_what_the_agents_tool_recalled_in_this_turn(hook, cli, memora, refunds):
    hook("prompt", prompt="ok")
    blocks = [cli.json("recall", QUESTION, "--channel", channel)["block"] for channel in ("codex", "other")]
    hook("stop", last_assistant_message=f"见{REFUNDS}。")
    assert [used(memora, block) for block in blocks] == [[REFUNDS], []]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("See core://pay.", {"core://pay"}),
        ("根据core://pay的记录，_core://支付回调_ 说", {"core://pay", "core://支付回调"}),
        ("[it](core://支付)", {"core://支付"}),
        ("core://payroll core://pay_old core://pay/x core://pay.v2 score://pay", set()),
    ],
)
def test_only_a_whole_uri_is_a_citation(reply, expected):
    assert cited(reply, ["core://pay", "core://支付", "core://支付回调"]) == expected


def test_stop_captures_the_turn_in_the_background_when_asked_to(no_embedder, hook, cli, home, tmp_path):
    transcript = tmp_path / "transcript.jsonl"
    transcript.write_text(json.dumps({"type": "user", "message": {"role": "user", "content": QUESTION}}))
    event = {"transcript_path": str(transcript), "last_assistant_message": "重试五次。"}
    capture = "--set", "extraction.capture_turns=true"
    hook("stop", **event | {"session_id": "by default"})
    hook("stop", *capture, **event | {"session_id": "continued", "stop_hook_active": True})
    assert not (home / "memora.db.hooks").exists()

    with FileLock(jobs.lock_file(home / "memora.db", ["conversation", "import"])) as other_work:
        done = run_hook("stop", *capture, input=json.dumps(event | {"session_id": "s1"}))
        assert (done.stdout, cli.json("conversation", "list")) == ("", [])
    eventually(lambda: cli.json("conversation", "list"))
    with other_work:
        shown = cli("conversation", "show", "s1").text
    assert QUESTION in shown
    assert "重试五次。" in shown


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["prompt"], "{not JSON", "not a JSON object"),
        (["start"], b"\xff\x00\xfe", "not a JSON object"),
        (["stop"], "[]", "not a JSON object"),
        (["prompt"], "", "not a JSON object"),
        (["prompt"], '{"prompt": 7}', '"prompt"'),
        (["prompt", "--loud"], "{}", "'--loud'"),
        (["prompt", "--channel"], "{}", "'--channel'"),
        (["prompt", "--set", "recall.colour=red"], "{}", "no setting recall.colour"),
        (["finish"], "{}", "'finish'"),
        ([], "{}", "prompt, tool or stop"),
    ],
)
def test_bad_input_exits_zero_and_shows_in_status(cli, arguments, stdin, cause):
    assert cli("hook", *arguments, stdin=stdin).out == ""
    assert cause in last_error(cli)["message"]
    assert cause in cli("agent", "status").text.partition("problem:")[2]


@pytest.mark.parametrize("name", ["prompt", "start", "stop"])
@pytest.mark.parametrize(("file", "cause"), [("config.toml", "not valid TOML"), ("memora.db", "memora.db")])
def test_a_broken_file_exits_zero_and_shows_in_status(hook, cli, home, name, file, cause):
    home.mkdir()
    (home / file).write_text("[this is = not what it should be" * 100)
    assert hook(name, prompt=QUESTION, last_assistant_message=REFUNDS) == ""
    assert last_error(cli)["command"] == f"hook {name}"
    assert cause in last_error(cli)["message"]


def test_a_home_that_cannot_be_made_exits_zero(hook, home):
    home.write_text("a file in the way")
    assert hook("prompt", prompt=QUESTION) == ""


@pytest.mark.parametrize(("hours", "recalls", "is_problem"), [(1, 0, True), (1, 1, False), (25, 0, False)])
def test_an_error_is_a_problem_for_a_day_or_until_the_channel_recalls(
    no_embedder, hook, cli, home, hours, recalls, is_problem
):
    hook("prompt")
    file, at = home / "memora.db.hooks" / "last-error.json", iso(utc_now() - timedelta(hours=hours))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"at": at}))
    if recalls:
        hook("prompt", prompt=QUESTION)
    status = cli.json("agent", "status")
    assert (bool(status["problems"]), status["last_error"]["at"]) == (is_problem, at)
    assert cli("agent", "status").text.count("not a JSON object") == 1


def test_a_locked_store_still_gives_the_block(no_embedder, hook, cli, memora, refunds):
    with memora.workspace.db.write():
        assert RULE in hook("prompt", prompt=REFUNDS)
    assert "busy" in last_error(cli)["message"]


def test_it_ends_at_the_deadline_though_its_input_never_does(cli):
    reading, writing = os.pipe()
    assert run_hook("prompt", "--set=recall.safety.timeout_ms=200", stdin=reading).stdout == ""
    os.close(reading)
    os.close(writing)
    assert "recall.safety.timeout_ms (200)" in last_error(cli)["message"]


def test_a_hanging_embedder_leaves_the_words(hook, cli, llm):
    for key, value in {"provider": "openai", "base_url": llm.url}.items():
        cli("config", "set", f"embedding.{key}", value)
    cli("add", RULE, "--uri", REFUNDS)
    llm.reply_to_embeddings(Slow(60))
    assert RULE in hook("prompt", "--set=recall.safety.timeout_ms=2000", prompt=REFUNDS)
    assert "words alone" in last_error(cli)["message"]


def test_without_a_model_it_answers_from_words_and_the_rest_happens_in_the_background(hub, hook, cli, home):
    cli("add", RULE, "--uri", REFUNDS, "--set", "embedding.provider=none")
    hub.flowing.clear()
    for session in ("s1", "s2"):
        assert RULE in run_hook("prompt", input=json.dumps({"prompt": REFUNDS, "session_id": session})).stdout
    assert "not downloaded yet" in last_error(cli)["message"]
    hub.flowing.set()
    eventually(lambda: cli.json("model", "list")[0]["ready"])
    assert hub.downloads("model.safetensors") == 1

    hook("prompt", prompt=QUESTION)
    eventually(lambda: not cli.json("status")["pending_vectors"])
    with FileLock(jobs.lock_file(home / "memora.db", ["reindex"])):
        assert cli.json("recall", QUESTION)["outcome"] == "complete"


def test_a_failed_background_download_shows_in_status_and_is_not_tried_on_every_prompt(
    hub, hook, cli, monkeypatch
):
    hub.models.clear()
    hook("start")
    fault = eventually(lambda: last_error(cli))
    assert (fault["command"], fault["channel"]) == ("model pull", "codex")
    assert fault["message"].startswith("could not download")
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **how: pytest.fail("it started again"))
    hook("prompt", prompt=QUESTION)


def test_shared_options_may_come_before_the_command(no_embedder, cli, tmp_path):
    cli("add", RULE, "--uri", REFUNDS, "--db", tmp_path / "other.db")
    event = json.dumps({"prompt": REFUNDS})
    assert RULE in cli("--db", tmp_path / "other.db", "hook", "prompt", "--tools", stdin=event).out
    assert "'--loud'" in cli("--db", tmp_path / "other.db", "hook", "prompt", "--loud", stdin=event).err


def test_a_store_too_slow_to_upgrade_in_a_hook_is_upgraded_in_the_background(hook, monkeypatch):
    started, released = [], threading.Event()

    def upgrade(*arguments, **options):
        released.wait()
        raise StoreError("interrupted")

    monkeypatch.setattr("memora_cli.workspace.Database", upgrade)
    monkeypatch.setattr(subprocess, "Popen", lambda words, **how: started.append(words[-3:]) or Mock())
    for _ in range(2):
        assert hook("prompt", "--set=recall.safety.timeout_ms=500", prompt=QUESTION) == ""
    released.set()
    assert started == [["list", "--limit", "1"]]
