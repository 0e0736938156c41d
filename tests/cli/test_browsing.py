import re

import pytest


@pytest.fixture
def stocked(memora, no_embedder):
    memora.add("Refunds take ten days.", uri="pay://refunds/old", status="archived", created_at="2020-01-01")
    memora.add(
        "Refunds take two days.", uri="pay://refunds/new", type="decision", project="shop", tags=["SLA"]
    )
    memora.add("Refunds are never paid.", uri="rumour://refunds", status="suppressed")
    memora.add("Answer refunds briefly.", uri="user://tone", user="u1", agent="bot", conversation="c1")


def uris(memories):
    return [memory["uri"] for memory in memories]


@pytest.mark.parametrize("command", [["list"], ["search", "refunds"]])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--type decision", {"pay://refunds/new"}),
        ("--status archived", {"pay://refunds/old"}),
        ("--project shop", {"pay://refunds/new"}),
        ("--user u1 --agent bot", {"user://tone"}),
        ("--conversation c1", {"user://tone"}),
        ("--domain pay", {"pay://refunds/old", "pay://refunds/new"}),
        ("--domain pay --days 7", {"pay://refunds/new"}),
        ("--tag sla", {"pay://refunds/new"}),
    ],
)
def test_list_and_search_take_the_same_filters(cli, stocked, command, flags, expected):
    assert set(uris(cli.json(*command, *flags.split()))) == expected


def test_list_is_newest_first_and_says_when_there_are_more(cli, stocked):
    assert uris(cli.json("list")) == [
        "user://tone",
        "rumour://refunds",
        "pay://refunds/new",
        "pay://refunds/old",
    ]
    done = cli("list", "--limit", "1")
    assert "Answer refunds briefly." in done.out
    assert "newest 1 of 4" in done.err


def test_the_tree_groups_by_domain_and_path(cli, stocked):
    assert cli("list", "--tree", "--domain", "pay").out.splitlines() == [
        "pay://",
        "└── refunds",
        "    ├── new  decision · project shop",
        "    └── old  fact · archived",
    ]


def test_search_covers_every_scope_and_the_archive_but_nothing_suppressed(cli, stocked):
    assert set(uris(cli.json("search", "refunds", "--limit", "0"))) == {
        "pay://refunds/old",
        "pay://refunds/new",
        "user://tone",
    }
    assert "memora list" in cli("search", "refunds", "--status", "suppressed", code=2).err


def test_a_caller_can_search_only_what_it_may_see(memora, stocked):
    found = memora.memories.search("refunds", visible=True, project="shop")
    assert {memory.uri for memory in found} == {"pay://refunds/old", "pay://refunds/new"}


def test_search_finds_by_meaning_and_leaves_out_the_unrelated(cli):
    cli("add", "生产环境的数据库是 PostgreSQL", "--uri", "team://db")
    cli("add", "Lunch is served at noon.")
    assert uris(cli.json("search", "which database runs in production")) == ["team://db"]
    assert cli.json("search", "medieval castle architecture") == []


def test_search_gives_the_score_that_recall_would(cli):
    cli("add", "生产环境的数据库是 PostgreSQL", "--uri", "team://db", "--type", "decision")
    query = "which database runs in production"
    [found] = cli.json("search", query)
    assert found["score"] == pytest.approx(cli.json("recall", query)["shown"][0]["score"], abs=0.001)
    assert re.match(r"team://db  0\.\d\d · decision · ", cli("search", query).out)


def test_empty_results_say_so_on_stderr(cli, no_embedder):
    assert cli("list")[1:] == ("", "note: There are no memories yet. Try `memora add`.\n")
    assert "No memory matches" in cli("search", "anything").err
    assert "memora search" in cli("get", "team://nothing", code=2).err


def test_a_stale_query_id_still_opens_the_memory(cli, stocked):
    done = cli("get", "user://tone", "--query-id", "feedbeef")
    assert "Answer refunds briefly." in done.out
    assert "not recorded" in done.err
