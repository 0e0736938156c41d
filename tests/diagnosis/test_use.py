"""Counting which shown memories helped."""

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")

REFUNDS, WIFI = "project://pay/refund_callback", "team://office/wifi"


@pytest.fixture
def query_id(cli):
    cli("add", "Refund callbacks are retried three times.", "--uri", REFUNDS, "--term", "refund callback")
    cli("add", "The wifi password is on the fridge.", "--uri", WIFI)
    recall = cli.json("recall", "refund callback")
    assert [one["uri"] for one in recall["shown"]] == [REFUNDS]
    return recall["query_id"]


def used(cli):
    return cli.json("analytics")["used"]


def test_a_shown_memory_counts_once_however_it_is_reported(cli, query_id):
    assert cli.json("use", query_id, REFUNDS, REFUNDS) == [
        {"uri": REFUNDS, "outcome": "counted"},
        {"uri": REFUNDS, "outcome": "already_counted"},
    ]
    cli("get", REFUNDS, "--query-id", query_id)
    assert used(cli) == 1


def test_get_counts_a_use_only_with_a_query_id(cli, query_id):
    cli("get", REFUNDS)
    assert used(cli) == 0
    cli("get", REFUNDS, "--query-id", query_id)
    assert used(cli) == 1


def test_a_memory_that_was_not_shown_never_counts(cli, query_id):
    assert f"did not show {WIFI}" in cli("use", query_id, WIFI).text
    cli("get", WIFI, "--query-id", query_id)
    assert used(cli) == 0


def test_each_recall_counts_its_own_uses(cli, query_id):
    cli("use", query_id[:6], REFUNDS)
    cli("recall", "refund callback")
    cli("use", "last", cli.json("get", REFUNDS)["id"])
    assert used(cli) == 2


def test_an_unknown_name_counts_nothing(cli, query_id):
    assert "no memory has" in cli("use", query_id, REFUNDS, "project://typo", code=2).err
    assert "analytics queries" in cli("use", "nosuchid", REFUNDS, code=2).err
    assert used(cli) == 0


@pytest.mark.parametrize("name", [REFUNDS, "project://pay/retries"])
def test_a_moved_memory_counts_under_its_old_or_new_uri(cli, query_id, name):
    cli("update", REFUNDS, "--uri", "project://pay/retries")
    assert cli.json("use", query_id, name)[0]["outcome"] == "counted"


def test_a_uri_means_the_memory_that_was_shown_whoever_reports_it(memora):
    for project in ("shop", "blog"):
        memora.add(
            f"Deploy {project} with make ship.", uri="team://deploy", terms=["deploy"], project=project
        )
    recall = memora.recall("deploy", project="shop")
    assert memora.analytics.use(recall.query_id, "team://deploy")[0].outcome == "counted"
    assert [one.id for one in memora.analytics.stats().most_used] == [recall.shown[0].id]
