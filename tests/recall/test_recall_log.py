"""Replaying logged recalls, and the bounds on the log."""

from datetime import timedelta

import pytest

from memora_cli.memory import utc_now

pytestmark = pytest.mark.usefixtures("no_embedder")

URIS = [f"team://deploy/step_{letter}" for letter in "abcdef"]


@pytest.fixture(autouse=True)
def store(no_embedder, memora):
    for uri in URIS:
        memora.add(f"Deploy needs check {uri[-1] * 3}.", uri=uri, terms=["deploy"])


def statuses(recall):
    return [(one["id"], one["status"]) for one in recall["candidates"]]


def test_a_replay_is_the_recall_as_it_was(cli):
    recall = cli.json("recall", "deploy")
    for name in (recall["query_id"], recall["query_id"][:5], "last"):
        replay = cli.json("trace", "--query-id", name)
        for field in ("query_id", "prompt", "candidates", "preset", "threshold", "elapsed_ms"):
            assert replay[field] == recall[field]


def test_a_replay_tells_used_from_shown_and_withheld_after_the_memories_went(cli):
    recall = cli.json("recall", "deploy")
    first, second = (one["id"] for one in recall["shown"][:2])
    cli("use", "last", first)
    cli("update", second, "--uri", "team://moved", "--content", "Something else.")
    cli("delete", first, "--yes")
    assert statuses(cli.json("trace", "--query-id", "last")) == [(first, "used"), *statuses(recall)[1:]]
    printed = cli("trace", "--query-id", "last").text
    for word in ("Query", "Exact", "Lexical", "Merged", "Shown", "used", "shown", "withheld"):
        assert word in printed


def test_only_real_recalls_are_logged(cli):
    cli("trace", "deploy")
    cli("recall", "deploy", "--no-log")
    cli("why", "deploy", URIS[-1])
    assert cli.json("analytics", "queries") == []
    assert "analytics queries" in cli("trace", "--query-id", "last", code=2).err


def test_a_prefix_of_several_query_ids_is_refused(cli, memora):
    starts = [memora.recall("deploy").query_id[0] for _ in range(17)]
    assert "Give more of it" in cli("trace", "--query-id", max(starts, key=starts.count), code=2).err


@pytest.mark.parametrize(("retention", "kept"), [(90, ["new", "89"]), (30, ["new"])])
def test_recalls_older_than_the_retention_are_dropped(cli, monkeypatch, retention, kept):
    for days in (91, 89):
        with monkeypatch.context() as patch:
            then = utc_now() - timedelta(days=days)
            patch.setattr("memora_cli.recall.pipeline.utc_now", lambda then=then: then)
            cli("recall", f"deploy {days}")
    cli("recall", "deploy new", "--set", f"log.retention_days={retention}")
    assert [one["prompt"].split()[1] for one in cli.json("analytics", "queries")] == kept


def test_the_row_cap_keeps_every_shown_memory_and_the_true_count(cli):
    recall = cli.json("recall", "deploy", "--set", "log.max_candidates=1")
    replay = cli.json("trace", "--query-id", "last")
    assert 1 < len(replay["candidates"]) == len(recall["shown"]) < len(URIS)
    assert cli.json("analytics")["merged"] == len(URIS)


def test_without_prompts_no_word_of_one_is_stored(cli, home):
    cli("recall", "deploy zanzibar", "--set", "log.keep_prompts=false")
    cli("use", "last", URIS[0])
    assert not any(b"zanzibar" in file.read_bytes() for file in home.iterdir() if file.is_file())
    assert "zanzibar" not in cli("trace", "--query-id", "last", "--json").out
    assert "(not kept)" in cli("analytics", "queries").text
    assert cli.json("analytics")["used"] == 1
    assert cli("analytics", "queries", "--as-cases").out == ""
