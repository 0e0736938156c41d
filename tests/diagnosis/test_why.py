"""Where a memory stops, and the proposal that gets it shown."""

import shlex

import pytest

from memora_cli.models.service import Models

URI = "project://pay/refund_callback"
MATCHING = "how often are refund callbacks retried?"
UNRELATED = "is the blue heron job stuck?"


@pytest.fixture(autouse=True)
def store(cli):
    cli("add", "Refund callbacks are retried three times.", "--uri", URI, "--term", "refund callback")


def follow(cli, proposal):
    for command in proposal["commands"]:
        cli(*shlex.split(command)[1:])


def crowd(cli):
    """Four memories that fill the block for "deploy", and one that ranks behind them."""
    for name, priority in (("keys", 0), ("tags", 0), ("logs", 0), ("docs", 0), ("cache", 5)):
        cli("add", f"Deploy {name}.", "--uri", f"team://{name}", "--term", "deploy", "--priority", priority)
    return next(one["uri"] for one in cli.json("trace", "deploy")["candidates"] if one["rank"] == 5)


def test_a_shown_memory_is_explained_by_its_stages_and_parts(cli):
    why = cli.json("why", MATCHING, URI)
    assert (why["verdict"], why["proposals"]) == ("shown", [])
    assert why["candidate"] == cli.json("trace", MATCHING)["candidates"][0]
    printed = cli("why", MATCHING, URI).text
    assert "refund callback" in printed
    assert f"priority +{why['candidate']['parts']['priority']:.2f}" in printed


@pytest.mark.parametrize(
    ("change", "verdict", "detail"),
    [
        (["archive", URI], "status", "archived"),
        (["suppress", URI], "status", "suppressed"),
        (["update", URI, "--expires", "2020-06-15"], "expired", "2020-06"),
    ],
)
def test_status_and_expiry_stop_a_memory_and_the_commands_bring_it_back(cli, change, verdict, detail):
    cli(*change)
    why = cli.json("why", MATCHING, URI)
    assert why["verdict"] == verdict
    assert detail in why["detail"]
    assert cli.shown(MATCHING) == []
    follow(cli, why["proposals"][0])
    assert cli.shown(MATCHING) == [URI]


def test_another_scope_is_named_and_never_widened(cli):
    cli("update", URI, "--user", "mei")
    done = cli("why", MATCHING, URI, "--apply")
    assert "only for user mei" in done.text
    assert "nothing was changed" in done.err
    assert cli.json("get", URI)["user"] == "mei"
    [proposal] = cli.json("why", MATCHING, URI)["proposals"]
    assert cli.json(*shlex.split(proposal["commands"][0])[1:])["verdict"] == "shown"


def test_the_threshold_is_named_with_the_distance_to_it(cli):
    why = cli.json("why", UNRELATED, URI)
    assert why["verdict"] == "threshold"
    assert f"{0.6 - why['candidate']['score']:.2f} below" in why["detail"]


def test_a_memory_that_no_stage_found_gets_an_example_too(cli, no_embedder):
    why = cli.json("why", UNRELATED, URI)
    assert (why["verdict"], why["candidate"]) == ("not_found", None)
    follow(cli, why["proposals"][0])
    assert cli.shown(UNRELATED) == [URI]


def test_a_proposal_leaves_no_trace_in_the_store(cli, memora):
    db = memora.workspace.db
    before = db.value("PRAGMA data_version")
    assert cli.json("why", UNRELATED, URI)["proposals"]
    assert db.value("PRAGMA data_version") == before
    assert cli.shown(UNRELATED) == []


@pytest.mark.parametrize("prompt", [UNRELATED, "蓝鹭任务是不是卡住了"])
def test_apply_adds_the_prompt_as_an_example_and_gets_the_score_it_promised(cli, prompt):
    proposal = cli.json("why", prompt, URI)["proposals"][0]
    done = cli.json("why", prompt, URI, "--apply")
    assert (done["verdict"], done["applied"]) == ("shown", proposal)
    assert cli.json("recall", prompt)["shown"][0]["score"] == pytest.approx(proposal["score"], abs=0.002)
    memory = cli.json("get", URI)
    assert (memory["examples"], memory["terms"]) == ([prompt], ["refund callback"])
    cli("rollback", URI)
    assert cli.shown(prompt) == []


def test_apply_leaves_a_shown_memory_alone(cli):
    assert "nothing was changed" in cli("why", MATCHING, URI, "--apply").err
    assert len(cli.json("history", URI)) == 1


def test_an_edit_comes_before_a_lower_threshold(cli):
    prompt = "the money never reached the merchant webhook"
    score = cli.json("why", prompt, URI)["candidate"]["score"]
    cli("config", "set", "recall.display.min_display_score", round(score + 0.02, 2))
    edit, setting = cli.json("why", prompt, URI)["proposals"]
    assert (edit["kind"], list(edit["changes"]), setting["kind"]) == ("edit", ["examples"], "setting")
    follow(cli, setting)
    assert cli.shown(prompt) == [URI]


def test_the_cap_is_named_with_what_filled_it_and_a_tier_with_room(cli, no_embedder):
    last = crowd(cli)
    why = cli.json("why", "deploy", last)
    assert (why["verdict"], why["ahead"]) == ("cap", cli.shown("deploy"))
    follow(cli, why["proposals"][-1])
    assert last in cli.shown("deploy")


def test_the_budget_is_named_and_nothing_unproven_is_offered(cli):
    why = cli.json("why", MATCHING, URI, "--headroom", 20)
    assert (why["verdict"], why["proposals"]) == ("budget", [])


def test_a_credential_in_the_prompt_never_gets_into_an_example(cli, no_embedder):
    cli("why", "heron with sk-abcdefghijklmnopqrstuvwx1234", URI, "--apply")
    [example] = cli.json("get", URI)["examples"]
    assert example.startswith("heron with")
    assert "abcdefgh" not in example


def test_no_model_is_called_while_the_store_is_locked(memora, monkeypatch):
    locked, embed = [], Models.embed

    def watched(self, *arguments, **options):
        locked.append(memora.workspace.db.connection.in_transaction)
        return embed(self, *arguments, **options)

    monkeypatch.setattr(Models, "embed", watched)
    assert memora.diagnosis.why(UNRELATED, URI).proposals
    assert set(locked) == {False}


def test_an_example_can_be_tied_to_the_passage_that_is_wanted(cli):
    rules = [f"- Invoice template {number} has a margin of {number} millimetres." for number in range(40)]
    rules[25] = "- The nightly job is safe to **rerun**."
    cli("add", "-", "--uri", "team://rules", stdin="\n".join(rules))
    [proposal, *_] = cli.json("why", UNRELATED, "team://rules", "--passage", "safe to rerun")["proposals"]
    follow(cli, proposal)
    assert "nightly job" in cli.json("get", "team://rules")["examples"][0]["for"]
    assert "nightly job" in cli.json("recall", UNRELATED)["block"]
    assert "no passage" in cli("why", UNRELATED, "team://rules", "--passage", "unsaid", code=2).err


@pytest.mark.parametrize(
    ("action", "field", "cue"),
    [
        (["--file", "app/[id]/heron.ts"], "paths", "app/\\[id\\]/heron.ts"),
        (["--command", "cd ops && heron feed --all"], "commands", "heron feed"),
        (["--command", "make", "--error", "heron: nest is locked"], "examples", "heron: nest is locked"),
    ],
)
def test_an_action_gets_the_cue_that_fits_it(cli, action, field, cue):
    assert cli.json("why", URI, *action, "--apply")["verdict"] == "shown"
    assert cli.json("get", URI)[field] == [cue]
    assert "give a prompt and a URI" in cli("why", URI, code=2).err


def test_trials_spend_no_llm_calls(cli, llm):
    cli("tier", "set", "quality")
    cli("config", "set", "reranker.strategy", "mmr")
    llm.reply({"queries": []})
    assert cli.json("why", UNRELATED, URI)["proposals"]
    assert len(llm.requests) == 1


def test_an_unknown_memory_is_an_error(cli):
    assert "no memory has" in cli("why", MATCHING, "project://typo", code=2).err


def test_a_guard_is_never_widened(cli):
    cli("update", URI, "--command", "heron feed --all", "--guard")
    proposals = cli.json("why", URI, "--command", "heron feed")["proposals"]
    assert not any("commands" in proposal["changes"] for proposal in proposals)
