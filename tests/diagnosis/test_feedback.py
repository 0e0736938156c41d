"""Verdicts on recalls: giving, keeping, listing and resetting them, and what they change."""

import json
import shlex
from dataclasses import replace
from datetime import timedelta

import pytest
from helpers.repositories import Repositories

from memora_cli import Memora, NotFound
from memora_cli.diagnosis import cases
from memora_cli.memory import Scope, utc_now
from memora_cli.recall.log import record

REFUNDS, WIFI, NIGHTLY = "project://pay/refund_callback", "team://office/wifi", "project://pay/reconciliation"
PROMPT = "rename the refund callback dashboard for zanzibar"


@pytest.fixture
def store(memora):
    memora.add("Refund callbacks are retried three times.", uri=REFUNDS)
    memora.add("The wifi password is on the fridge.", uri=WIFI)
    memora.add("Reconciliation starts at 02:00 and is safe to rerun.", uri=NIGHTLY)


@pytest.fixture
def query_id(no_embedder, store, memora):
    recall = memora.recall(PROMPT)
    assert [one.uri for one in recall.shown] == [REFUNDS]
    return recall.query_id


def verdicts(cli, *flags):
    return {one["uri"]: one["verdict"] for one in cli.json("feedback", "--list", *flags)}


def stored_bytes(home):
    return b"".join(file.read_bytes() for file in home.glob("*.db*"))


@pytest.mark.parametrize("provider", ["local", "none"])
def test_feedback_changes_like_prompts_at_once_and_leaves_unlike_ones(cli, monkeypatch, request, provider):
    monkeypatch.setenv("MEMORA_EMBEDDING__PROVIDER", provider)
    request.getfixturevalue("store")
    like, unlike = f"please {PROMPT}", "how many times are refund callbacks retried?"
    assert cli.shown(like) == cli.shown(PROMPT) == [REFUNDS]
    cli("feedback", "last", "--wrong", REFUNDS, "--missed", NIGHTLY)
    assert cli.shown(like) == cli.shown(PROMPT) == [NIGHTLY]
    assert cli.shown(unlike) == [REFUNDS]
    assert "feedback" in cli("trace", like).text.partition("Query")[0].lower()
    why = cli.json("why", like, REFUNDS)
    assert "feedback" in why["because"].lower()
    cli(*shlex.split(why["feedback"][0])[1:])
    assert set(cli.shown(like)) == {REFUNDS, NIGHTLY}


@pytest.mark.parametrize("logged", [True, False])
def test_why_offers_the_feedback_that_stops_a_memory(cli, store, logged):
    if logged:
        cli("recall", PROMPT)
    cli("recall", "where is the wifi password?")
    commands = cli.json("why", PROMPT, REFUNDS)["feedback"]
    assert commands[-1] in cli("why", PROMPT, REFUNDS).out
    for command in commands:
        cli(*shlex.split(command)[1:])
    assert cli.shown(PROMPT) == []


def test_feedback_works_without_keeping_a_word_of_the_prompt(cli, store, home):
    cli("config", "set", "log.keep_prompts", "false")
    cli("recall", PROMPT)
    [given] = cli.json("feedback", "last", "--wrong", REFUNDS)
    assert given["prompt"] is None
    assert cli.shown(PROMPT) == []
    assert b"zanzibar" not in stored_bytes(home)


def test_a_verdict_that_nothing_can_recognise_says_so(cli, query_id):
    done = cli("feedback", query_id, "--wrong", REFUNDS, "--set", "log.keep_prompts=false")
    assert "cannot be recognised" in done.err
    assert cli.json("feedback")[0]["prompt"] is None


def test_a_recall_that_had_no_embedder_gets_its_vector_with_the_verdict(cli, store, memora):
    cli("recall", PROMPT, "--set", "embedding.provider=none")
    cli("feedback", "last", "--wrong", REFUNDS)
    assert memora.workspace.db.value("SELECT vector FROM feedback")


def test_one_users_verdict_leaves_another_user_alone(cli, query_id):
    cli("recall", PROMPT, "--user", "ann")
    cli("feedback", "last", "--wrong", REFUNDS)
    assert (cli.shown(PROMPT, "--user", "ann"), cli.shown(PROMPT, "--user", "bob")) == ([], [REFUNDS])


def test_use_and_helped_are_one_thing_and_the_later_verdict_stands(cli, query_id):
    cli("use", query_id, REFUNDS)
    assert verdicts(cli) == {REFUNDS: "helped"}
    cli("feedback", query_id, "--wrong", REFUNDS, "--missed", WIFI, "--missed", NIGHTLY)
    cli("get", REFUNDS, "--query-id", query_id)  # opening it doesn't overrule what was said
    report = cli.json("analytics")
    assert (report["used"], report["feedback"]) == (0, {"helped": 0, "wrong": 1, "missed": 2})
    cli("recall", PROMPT)
    cli("feedback", "last", "--helped", WIFI)
    cli("feedback", query_id, "--helped", REFUNDS)
    assert "2 helped, 0 wrong, 1 missed" in cli("analytics").text
    assert cli.json("trace", "--query-id", query_id)["candidates"][0]["status"] == "used"


def test_feedback_outlives_the_log(cli, memora, no_embedder, store):
    old = record(memora.workspace, replace(memora.trace(PROMPT), at=utc_now() - timedelta(days=900)))
    cli("feedback", old.query_id, "--wrong", REFUNDS)
    assert cli.shown(PROMPT) == []
    cli("trace", "--query-id", old.query_id, code=2)
    assert verdicts(cli, old.query_id[:8]) == {REFUNDS: "wrong"}
    assert cli.shown(PROMPT) == []
    cli("status", "--check")


def test_feedback_goes_with_delete_and_so_does_the_prompt(cli, query_id, home):
    cli("feedback", query_id, "--wrong", REFUNDS, "--missed", WIFI)
    cli("delete", REFUNDS, "--yes")
    assert verdicts(cli) == {WIFI: "missed"}
    assert b"zanzibar" not in stored_bytes(home)


def test_verdicts_are_listed_and_reset_by_memory_by_recall_or_all(cli, query_id):
    cli("feedback", query_id, "--wrong", REFUNDS, "--missed", WIFI)
    cli("recall", "对账任务几点跑")
    cli("feedback", "last", "--missed", NIGHTLY, "--wrong", WIFI)
    assert f"对账任务几点跑 missed {NIGHTLY} wrong {WIFI}" in cli("feedback").text
    assert "Removed 2 verdicts" in cli("feedback", "--reset", "--memory", WIFI).out
    cli("feedback", "last", "--reset")
    assert "--yes" in cli("feedback", "--reset", code=2).err
    assert verdicts(cli) == {REFUNDS: "wrong"}
    cli("feedback", "--reset", "--yes")
    assert "no verdicts" in cli("feedback").out


def test_verdicts_become_cases(cli, query_id):
    cli("feedback", query_id, "--wrong", REFUNDS)
    cli("recall", "who feeds the heron?")
    cli("feedback", "last", "--missed", NIGHTLY)
    cases = map(json.loads, cli("analytics", "queries", "--as-cases").out.splitlines())
    assert list(cases) == [
        {"prompt": "who feeds the heron?", "expect": [NIGHTLY]},
        {"prompt": PROMPT, "expect": [], "reject": [REFUNDS]},
    ]


def test_what_a_recall_cannot_see_cannot_be_judged(memora, query_id):
    memora.add("Deploy with make ship.", uri="team://deploy", project="shop")
    with pytest.raises(NotFound):
        memora.feedback.give(query_id, missed="team://deploy")
    theirs = memora.recall("deploy", project="shop").query_id
    with pytest.raises(NotFound), Memora() as other:
        other.feedback.give(theirs, wrong=[WIFI], asker=Scope(project="blog"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("last", "give --helped"),
        (f"--wrong {WIFI}", "name the recall"),
        (f"nosuchid --wrong {WIFI}", "analytics queries"),
        (f"last --wrong {WIFI} --missed project://typo", "no memory has"),
        (f"last --wrong {WIFI} --helped {WIFI}", "cannot be both"),
        (f"last --wrong {WIFI} --reset", "one at a time"),
    ],
)
def test_bad_input_records_nothing(cli, query_id, arguments, message):
    assert message in cli("feedback", *arguments.split(), code=2).err
    assert verdicts(cli) == {}


def test_in_a_worktree_a_rule_means_the_wording_that_was_shown(tmp_path):
    uri, prompt = "note://AGENTS/packages", "install packages with pnpm"
    with Repositories(tmp_path) as repositories:
        main = repositories.new()
        main.follow("AGENTS.md", "## Packages\nInstall packages with npm.\n\n## Logs\nLog as JSON.\n")
        side = repositories.worktree(main)
        side.edit("AGENTS.md", "npm", "pnpm")
        side.sync()
        copy, recall = side.get(uri), side.memora.recall(prompt)
        assert [shown.id for shown in recall.shown] == [copy.id] != [main.get(uri).id]
        assert side.memora.diagnosis.why(prompt, uri).id == side.memora.graph.show(uri).id == copy.id
        assert main.memora.analytics.use(recall.query_id, uri)[0].outcome == "counted"
        for clone in (side, main):
            assert clone.memora.feedback.give(recall.query_id, wrong=[uri])[0].id == copy.id
        assert (len(side.memora.feedback.list(uri)), main.memora.feedback.list(uri)) == (1, [])
        other = side.memora.recall("good morning to you all").query_id
        assert side.memora.feedback.give(other, missed=[uri])[0].id == copy.id
        [case] = cases.load(side.memora.workspace, [{"prompt": prompt, "expect": [uri]}], Scope())
        assert case.expect == (copy.uri,)
        assert [memory.id for memory in side.memora.memories.select(uri, statuses=["active"])] == [copy.id]
