import json

import numpy as np
import pytest
from helpers.llm_server import Fault

from memora_cli.learning import relations
from memora_cli.memory import Scope

READONLY, ACTIVE = (f"--set=memory_evolution.mode={mode}" for mode in ("readonly", "active"))
OLD, NEW = "The order service uses PostgreSQL.", "The order service moved from PostgreSQL to MySQL."
OUTAGE = {
    "log://cause": "The checkout outage began when the TLS certificate expired.",
    "log://fix": "Mei renewed the certificate, which ended the checkout outage.",
}


@pytest.fixture(autouse=True)
def enabled(home, monkeypatch):
    monkeypatch.setenv("MEMORA_MEMORY_EVOLUTION__ENABLED", "true")


@pytest.fixture
def outage(memora):
    for uri, text in OUTAGE.items():
        memora.add(text, uri=uri, event_at="2026-03-04", topics=["outage"])


@pytest.fixture
def moved(cli):
    """The id of the relation by which db://new supersedes db://old."""
    cli("add", OLD, "--uri", "db://old")
    cli("add", NEW, "--uri", "db://new")
    [relation] = cli.json("evolve", ACTIVE)["relations"]
    return relation["id"]


def standing(cli):
    """With evolution off, this derives nothing new."""
    return cli.json("evolve", "--all")


@pytest.mark.parametrize("off", [[], [ACTIVE, "--set=memory_evolution.enabled=false"]])
def test_disabled_evolution_derives_nothing(cli, outage, off):
    assert "Evolution is off" in cli("evolve", *off).out
    assert standing(cli)["relations"] == []


@pytest.mark.parametrize(
    ("older", "newer", "expected"),
    [
        (OLD, NEW, [("supersedes", "waiting")]),
        ("The API timeout is 30 seconds.", "The API timeout is 60 seconds.", [("contradicts", "waiting")]),
        ("用户喜欢喝咖啡。", "用户不喜欢喝咖啡。", [("contradicts", "waiting")]),
        (OLD, "The order service uses PostgreSQL because it needs transactions.", [("supports", "accepted")]),
        (
            OLD,
            "订单服务的数据库是 PostgreSQL。",
            [("related", "accepted")],
        ),
        (OLD, "My cat is allergic to chicken.", []),
    ],
)
def test_rules_relate_a_newer_memory_to_an_older_one(cli, older, newer, expected):
    cli("add", older)
    cli("add", newer)
    before = cli.json("list")
    relations = cli.json("evolve", READONLY)["relations"]
    assert [(one["kind"], one["state"]) for one in relations] == expected
    assert all(one["source"]["content"] == newer for one in relations)
    assert cli.json("list") == before
    assert cli.json("evolve", READONLY)["examined"] == 0


def test_a_denial_somewhere_in_a_long_text_disputes_nothing(cli):
    notes = "Builds run on Linux, macOS and Windows runners, upload wheels, sign tags, post release notes, "
    cli("add", notes + "cache compilers between nightly jobs, and publish the documentation site.")
    cli("add", notes + "and cache compilers between nightly jobs. Forks do not publish the site.")
    assert [one["kind"] for one in cli.json("evolve", ACTIVE)["relations"]] == ["related"]


def test_a_replacement_counts_only_when_accepted_and_active(cli, moved):
    prompt = "Does the order service use PostgreSQL?"
    assert "db://old" in cli.shown(prompt, ACTIVE)
    assert "supersedes" in cli("review").out
    cli("review", "accept", moved)
    assert cli.shown(prompt, ACTIVE) == ["db://new"]
    assert cli.shown(prompt, READONLY) == cli.shown(prompt)
    assert "would hold back db://old: superseded by db://new" in cli("trace", prompt, READONLY).text


def test_a_memory_is_back_once_its_successor_is_archived(cli, moved):
    cli("review", "accept", moved)
    cli("archive", "db://new")
    assert cli.shown("Does the order service use PostgreSQL?", ACTIVE) == ["db://old"]


def test_a_rejected_relation_is_not_proposed_again(cli, moved):
    cli("review", "reject", moved)
    cli("add", "The order service uses PostgreSQL for its orders.")
    again = cli.json("evolve", ACTIVE, "--all")["relations"]
    assert ("db://new", "db://old") not in [(one["source"]["uri"], one["target"]["uri"]) for one in again]


def test_a_projects_memory_replaces_a_global_one_only_in_that_project(cli):
    cli("add", OLD, "--uri", "db://old")
    cli("add", NEW, "--uri", "db://new", "--project", "shop")
    cli("evolve", ACTIVE)
    cli("review", "accept", "--all")
    assert cli.shown(OLD, ACTIVE, "--project", "shop") == ["db://new"]
    assert cli.shown(OLD, ACTIVE, "--project", "blog") == ["db://old"]


def test_an_episode_is_summed_up_with_its_sources_and_recalled_only_when_active(cli, outage):
    [summary] = cli.json("evolve", READONLY)["projections"]
    assert summary["content"].endswith("Sources: log://cause, log://fix")
    assert cli.json("evolve", READONLY)["projections"] == []
    prompt = "What happened with the certificate in the checkout outage?"
    assert summary["uri"] in cli.shown(prompt, ACTIVE)
    assert cli.shown(prompt, READONLY) == cli.shown(prompt)
    assert f"would bring in {summary['uri']}" in cli("trace", prompt, READONLY).text
    assert len(cli.json("list")) == 2


@pytest.mark.parametrize(
    ("change", "relations"),
    [
        (["suppress", "log://fix"], 0),
        (["delete", "log://fix", "--yes"], 0),
        (["update", "log://fix", "Nobody knows what ended it."], 0),
        (["archive", "log://fix"], 1),
    ],
)
def test_derived_things_go_with_their_source(cli, outage, change, relations):
    [summary] = cli.json("evolve", ACTIVE)["projections"]
    cli(*change)
    left = standing(cli)
    assert (len(left["relations"]), left["projections"]) == (relations, [])
    assert summary["uri"] not in cli.shown("checkout outage certificate", ACTIVE)
    cli("status", "--check")


def test_a_summary_is_replaced_as_its_episode_grows_and_stays_rejected(cli, memora, outage):
    cli("evolve", ACTIVE)
    memora.add(
        "After the checkout outage we added an expiry alert.", event_at="2026-03-04", topics=["outage"]
    )
    [summary] = cli.json("evolve", ACTIVE, "--all")["projections"]
    assert len(summary["sources"]) == 3
    cli("review", "reject", summary["id"])
    assert cli.json("evolve", ACTIVE, "--all")["projections"] == []


def test_the_current_preference_waits_for_review_and_leaves_out_what_was_replaced(cli):
    cli("add", "The user drinks coffee in the morning.", "--type", "preference")
    cli("add", "The user no longer drinks coffee in the morning.", "--type", "preference")
    assert cli.json("evolve", ACTIVE)["projections"] == []
    cli("review", "accept", "--all")
    [summary] = cli.json("evolve", ACTIVE)["projections"]
    assert summary["content"].startswith("The user no longer drinks coffee in the morning.\nSources: ")
    assert len(summary["sources"]) == 2


def verdict(kind, confidence):
    return {"relations": [{"pair": 1, "kind": kind, "confidence": confidence}]}


@pytest.mark.parametrize(
    ("kind", "confidence", "states"),
    [
        ("supports", 0.9, ["accepted"]),
        ("related", 0.6, ["waiting"]),
        ("updates", 1, ["waiting"]),
        ("related", 0.2, []),
        ("none", 0.9, []),
    ],
)
def test_the_llm_judges_pairs_and_only_sure_harmless_ones_are_accepted(
    cli, llm, outage, kind, confidence, states
):
    llm.reply(verdict(kind, confidence))
    assert [one["state"] for one in cli.json("evolve", ACTIVE)["relations"]] == states
    assert len(json.loads(llm.requests[0].messages[1]["content"])) == 1


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        ([{"pair": "1", "relation": "Supports", "confidence": "0.9"}], "accepted"),
        ({"type": "related"}, "waiting"),
    ],
)
def test_a_verdict_is_read_in_other_forms_and_waits_without_a_confidence(cli, llm, outage, reply, state):
    llm.reply(reply)
    assert [one["state"] for one in cli.json("evolve", ACTIVE)["relations"]] == [state]


def test_an_accepted_update_comes_along_with_the_memory_it_updates(no_embedder, cli, memora, llm):
    memora.add("Invoices are sent by fax.", uri="a://old", topics=["billing"])
    memora.add("会计部门改用电子邮件。", uri="a://new", topics=["billing"])
    llm.reply(verdict("updates", 0.9))
    cli("evolve", ACTIVE)
    cli("review", "accept", "--all")
    no_graph = "--set=graph_memory.enabled=false"
    assert cli.shown("fax invoices", no_graph) == ["a://old"]
    assert sorted(cli.shown("fax invoices", no_graph, ACTIVE)) == ["a://new", "a://old"]


@pytest.mark.parametrize(
    ("summary", "used"),
    [("An expired certificate broke checkout until Mei renewed it.", True), ("Rate limit exceeded.", False)],
)
def test_the_llms_summary_is_used_only_if_its_sources_bear_it_out(cli, llm, outage, summary, used):
    llm.reply(verdict("same_episode", 0.9), {"summary": summary})
    [made] = cli.json("evolve", ACTIVE)["projections"]
    assert made["content"].startswith(summary if used else OUTAGE["log://cause"])


def test_a_failed_run_resumes_and_low_cost_calls_no_llm(cli, llm, outage):
    llm.reply(Fault(400))
    cli("evolve", ACTIVE, code=3)
    assert len(cli.json("evolve", ACTIVE, "--set=cost_control.mode=low_cost")["relations"]) == 1
    assert llm.calls == 1


def test_a_large_store_is_divided_and_still_gives_the_neighbours_of_its_scope(memora, monkeypatch):
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(200, 64)), 6, axis=0) + random.normal(size=(1200, 64)) * 0.3
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    users = [None, None, "ann", "ann", "bob", "bob"]
    rows = [(str(at), Scope(user=users[at % 6]), vector.tobytes()) for at, vector in enumerate(vectors)]
    monkeypatch.setattr(relations.evolution, "gists", lambda db: rows)
    monkeypatch.setattr(relations, "_GROUP", 100)
    asked = [str(at) for at in range(2, 1200, 6)]
    for exact_pairs in (10**9, 0):
        monkeypatch.setattr(relations, "_EXACT_PAIRS", exact_pairs)
        found = relations.closest(memora.workspace.db, asked, 3)
        right = [found[name].keys() == {str(int(name) + step) for step in (-2, -1, 1)} for name in asked]
        assert sum(right) >= (200 if exact_pairs else 196)
