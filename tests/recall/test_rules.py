"""What a user said outright is obeyed, and `trace` and `why` name the rule."""

import pytest

URI = "t://nightly"
TEXT = "Reconciliation starts at 02:00 and is safe to rerun."


@pytest.mark.parametrize(
    ("cue", "query", "rule"),
    [
        ([], [f"tidy up the garden, as {URI} says"], "uri"),
        (["--term", "heron"], ["who feeds the heron?"], "term"),
        (["--example", "why is the ledger late"], ["why is the ledger late?"], "same_example"),
        (["--path", "ledger/close.py"], ["--file", "ledger/close.py"], "path"),
        (["--command", "make close"], ["--command", "make close"], "command"),
    ],
)
def test_a_rule_shows_its_memory_and_is_named(cli, no_embedder, cue, query, rule):
    cli("add", TEXT, "--uri", URI, *cue)
    [candidate] = cli.json("recall", *query)["candidates"]
    assert (candidate["status"], candidate["rules"]) == ("shown", {rule: 1})
    assert candidate["score"] == pytest.approx(sum(candidate["parts"].values()), abs=1e-3)
    assert f"(rule {rule}" in cli("trace", *query).text
    assert f"(rule {rule}" in cli.json("why", *query, URI)["because"]


def test_a_term_that_a_long_prompt_only_mentions_is_no_rule(memora, no_embedder):
    memora.add("Stock is counted on Mondays.", terms=["stock"])
    prompt = "make the table header of the stock page stay fixed while the list scrolls sideways"
    assert memora.recall(prompt).candidates[0].rules == {}


def test_a_command_that_many_memories_share_is_no_rule(memora, no_embedder):
    for thing in ("icons", "fonts", "tables"):
        memora.add(f"Check the {thing} first.", commands=["make release"])
    assert [found.rules for found in memora.recall(command="make release").candidates] == [{}] * 3


def test_feedback_on_the_same_prompt_overrules_a_term_and_a_link(cli, no_embedder):
    cli("add", TEXT, "--uri", URI, "--term", "heron")
    cli("add", f"The heron is fed at noon. See [[{URI}]].", "--uri", "t://feeding", "--term", "heron")
    assert URI in cli.shown("heron")
    cli("feedback", "last", "--wrong", URI)
    assert cli.shown("heron") == ["t://feeding"]
    assert "(rule feedback_wrong)" in cli.json("why", "heron", URI)["because"]


def test_a_reranker_leaves_what_a_rule_shows(cli, example):
    cli("add", TEXT, "--uri", URI, "--term", "heron")
    by_cosine = ["--set", "reranker.strategy=embedding_similarity"]
    assert URI in cli.shown("heron refund retries", *by_cosine)


def test_the_same_example_brings_its_own_passage_to_an_action(memora, no_embedder):
    rules = [f"- Invoice template {number} has a margin of {number} millimetres." for number in range(40)]
    rules[25] = f"- {TEXT}"
    memora.add("\n".join(rules), examples=[{"text": "heron: nest is locked", "for": TEXT}])
    assert TEXT in memora.recall(command="make", error="heron: nest is locked").block
