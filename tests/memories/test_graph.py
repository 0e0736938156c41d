"""Links, shared names, and how far a match reaches through them."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")

LOOKUP, CHAIN = "zephyr gateway", "who runs zephyr gateway"


@pytest.fixture
def line(cli):
    """a is linked to b, b to c and c to d. Only a matches."""
    for name, text in zip("abcd", ["The zephyr gateway.", "Bravo.", "Charlie.", "Delta."], strict=True):
        cli(
            "add",
            text,
            "--uri",
            f"t://{name}",
            *(["--term", LOOKUP, "--topic", "edge"] if name == "a" else []),
        )
    for source, target in ("ab", "bc", "cd"):
        cli("graph", "link", f"t://{source}", f"t://{target}")


@pytest.fixture
def reached(cli):
    def run(prompt, *values):
        found = cli.json("recall", prompt, *(part for value in values for part in ("--set", value)))[
            "candidates"
        ]
        return {one["uri"][4:]: one["relevance"] for one in found if "expanded" in one["stages"]}

    return run


def test_hops_and_their_weights(line, reached):
    assert reached(LOOKUP).keys() == {"b"}
    assert (
        reached(LOOKUP, "graph_memory.enabled=false")
        == reached(LOOKUP, "graph_memory.expansion_hops=0")
        == {}
    )
    two = reached(LOOKUP, "graph_memory.expansion_hops=2")
    assert two["c"] / two["b"] == pytest.approx(0.4 / 0.7, abs=0.01)
    assert (
        reached(LOOKUP, "graph_memory.expansion_hops=2", "graph_memory.second_hop_weight=0.6")["c"] > two["c"]
    )


def test_a_question_about_relations_follows_a_chain(line, reached):
    assert reached(CHAIN).keys() == {"b", "c", "d"}
    assert reached(CHAIN, "recall_engine.max_chain_hops=2").keys() == {"b", "c"}
    assert reached(CHAIN, "recall_engine.chain_graph_expansion_enabled=false").keys() == {"b"}
    assert reached(CHAIN, "recall_engine.chain_hop_decay=0.9")["d"] > reached(CHAIN)["d"]


def test_a_chain_follows_topics(cli, line, reached):
    cli("add", "Echo.", "--uri", "t://e", "--topic", "edge", "--topic", "far")
    cli("add", "Foxtrot.", "--uri", "t://f", "--topic", "far")
    assert "f" in reached(CHAIN)
    assert "f" not in reached(CHAIN, "recall_engine.chain_topic_expansion_enabled=false")


def test_a_linked_memory_shows_and_the_trace_gives_the_path(cli, line):
    assert cli.shown(LOOKUP) == ["t://a", "t://b"]
    assert "t://a → link related → t://b" in cli("trace", LOOKUP, "--stage", "expanded").text
    cli("archive", "t://b")
    assert cli.shown(LOOKUP) == ["t://a"]


def test_a_term_that_half_the_store_shares_leads_nowhere(cli, reached):
    notes = [{"content": f"Note {n}.", "terms": ["backend"] * (n % 2)} for n in range(60)]
    notes.append({"content": "The zephyr gateway.", "terms": ["backend"]})
    cli("import", "-", stdin="\n".join(map(json.dumps, notes)))
    assert len(cli.shown(LOOKUP)) == 1
    assert reached(CHAIN) == {}


def test_show_draws_a_tree_and_a_link_can_be_removed(cli, line):
    cli("add", "Echo.", "--uri", "t://e", "--topic", "edge")
    assert cli("graph", "show", "t://a").out.splitlines() == [
        "t://a",
        "├── t://b  link related",
        "│   └── t://c  link related",
        "└── t://e  topic edge",
    ]
    cli("graph", "link", "t://b", "t://a", "--remove")
    assert [branch["uri"] for branch in cli.json("graph", "show", "t://a")["branches"]] == ["t://e"]
    assert "itself" in cli("graph", "link", "t://a", "t://a", code=2).err
