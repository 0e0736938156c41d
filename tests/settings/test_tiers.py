"""Tiers, presets and routing."""

import pytest
from helpers.model_hub import bert_files

from memora_cli.settings.tiers import TIERS

PROMPT = "invoice export"
ENGINE = "recall_engine.injection_"
FILLER = "This sentence is only here to take up some room in the body. "


def sets(**values):
    return [part for key, value in values.items() for part in ("--set", f"{ENGINE}{key}={value}")]


@pytest.fixture
def invoices(memora, no_embedder):
    """Seven long memories that all match, each in its last sentence."""
    with type(memora)() as opened:
        for n in range(7):
            details = {"facts": [f"Fact {n}"], "topics": [f"Topic {n}"], "participants": [f"Person {n}"]}
            opened.add(
                f"{FILLER * 3}The invoice export runs at {n}:00.", uri=f"t://{n}", terms=[PROMPT], **details
            )


def test_a_fresh_install_is_balanced(cli):
    report = cli.json("tier", "show")
    assert (report["tier"], report["exact"], report["warnings"]) == ("balanced", True, [])


@pytest.mark.parametrize("tier", TIERS)
def test_a_tier_never_depends_on_the_one_before(cli, tier):
    cli("tier", "set", tier, "--config", "direct.toml")
    for before in (["quality", "--auto"], ["low-cost", "--lean", "--auto"]):
        cli("tier", "set", *before)
        cli("tier", "set", tier)
        assert cli.json("config", "list") == cli.json("config", "list", "--config", "direct.toml")
    assert cli("tier", "show").out.startswith(tier)


def test_setting_a_tier_prints_before_and_after_and_keeps_the_rest(cli, home):
    home.mkdir()
    (home / "config.toml").write_text("# ours\n[recall.display]\nmin_display_score = 0.7\n")
    assert "cost_control.mode balanced quality" in cli("tier", "set", "quality", "--dry-run").text
    assert cli("config", "get", "cost_control.mode").out == "balanced\n"
    cli("tier", "set", "quality", "--auto", "--lean")
    assert (
        (home / "config.toml").read_text().startswith("# ours\n[recall.display]\nmin_display_score = 0.7\n")
    )
    assert cli("config", "get", f"{ENGINE}hybrid_min_preset").out == "balanced\n"
    assert cli("tier", "show").out.startswith("quality --auto --lean")
    assert "low_cost" in cli("tier", "set", "cheap", code=2).err


def test_quality_says_how_to_get_the_reranker_and_downloads_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "cache"))
    said = cli("tier", "set", "quality").text
    for expected in ("more of the right memories", "times as long", "490 MB", "memora model pull --reranker"):
        assert expected in said
    assert not (tmp_path / "cache").exists()


@pytest.fixture
def judge(hub, monkeypatch):
    """A hub with the reranker that memora is set to use."""
    hub.models["team/judge"] = bert_files(scores=True)
    monkeypatch.setenv("MEMORA_RERANKER__MODEL", "team/judge")
    return hub


def test_quality_with_yes_fetches_the_reranker_once(cli, judge):
    cli("tier", "set", "quality", "--yes", "--dry-run")
    cli("tier", "set", "low_cost", "--yes")
    assert judge.requests == []
    assert cli.json("tier", "set", "quality", "--yes")["tier"] == "quality"
    assert "model pull" not in cli("tier", "set", "quality", "--yes").text
    assert judge.downloads("model.safetensors") == 1


@pytest.mark.parametrize(("reply", "downloads"), [("y", 1), ("n", 0)])
def test_quality_asks_at_a_terminal_before_it_fetches(cli, judge, monkeypatch, reply, downloads):
    monkeypatch.setattr("memora_cli.cli.config.has_terminal", lambda: True)
    assert "Download the reranker now?" in cli("tier", "set", "quality", stdin=f"{reply}\n").err
    assert judge.downloads("model.safetensors") == downloads
    assert cli.json("tier", "show")["tier"] == "quality"


def test_quality_stays_set_when_the_download_fails(cli, judge):
    judge.models.clear()
    assert "could not download team/judge" in cli("tier", "set", "quality", "--yes", code=3).err
    assert cli.json("tier", "show")["tier"] == "quality"


def test_show_names_the_nearest_tier_and_the_traps(cli):
    cli("config", "set", "cost_control.mode", "quality")
    cli("config", "set", "reranker.strategy", "llm")
    shown = cli("tier", "show").text
    for expected in (
        "nearest to balanced",
        "reranker.strategy llm mmr",
        "allowance of 0",
        "out of step",
        "no LLM",
    ):
        assert expected in shown


@pytest.mark.parametrize("provider", ["command", "claude-code"])
def test_an_llm_that_is_no_endpoint_is_not_called_missing(cli, provider):
    assert "no LLM is configured" in cli("tier", "set", "quality", "--dry-run").text
    cli("config", "set", "llm.provider", provider)
    cli("config", "set", "llm.command", "cat")
    cli("config", "set", "topic_segmentation.strategy", "strategy_d")
    for printed in (cli("tier", "set", "quality").text, cli("tier", "show").text):
        assert f"llm.provider is {provider}, and recall calls only an endpoint" in printed
        assert "no llm is configured" not in printed.lower()


def test_list_compares_the_tiers(cli):
    assert "Characters injected 2400 1200 800 0" in cli("tier", "list").text
    assert cli.json("tier", "list")["quality"]["recall_engine.top_k"] == 8


@pytest.mark.parametrize(
    ("preset", "budget", "items", "present", "absent"),
    [
        ("low_cost", 800, 2, ["Fact 0"], ["runs at", "Topic"]),
        ("balanced", 1200, 4, ["runs at 0:00.", "Fact 0", "Topic 0"], ["Person"]),
        ("quality", 2400, 6, [f"{FILLER * 3}The invoice", "Fact 0", "Topic 0", "Person 0"], ["…"]),
    ],
)
def test_a_preset_sets_count_budget_and_detail(cli, invoices, preset, budget, items, present, absent):
    result = cli.json("recall", PROMPT, *sets(manual_preset=preset))
    assert (result["preset"], result["selected"], len(result["shown"])) == (preset, items, items)
    assert result["budget_used"] == len(result["block"]) <= budget
    assert all(text in result["block"] for text in present)
    assert not any(text in result["block"] for text in absent)


@pytest.mark.parametrize("budget", [1, 150, 260, 400, 700])
def test_the_block_never_exceeds_its_budget_and_keeps_the_matching_sentence(cli, invoices, budget):
    result = cli.json("recall", PROMPT, *sets(preset_overrides_enabled=True, budget_chars=budget))
    assert len(result["block"]) <= budget
    assert all("The invoice export runs at" in one["text"] for one in result["shown"])
    assert result["selected"] == 4 or result["candidates"][result["selected"]]["reason"] == "budget"


def test_overrides_count_only_when_enabled_and_have_a_ceiling(cli, invoices):
    overrides = sets(max_items=1, body_chars=50, budget_chars=9000)
    assert len(cli.shown(PROMPT, *overrides)) == 4
    result = cli.json("recall", PROMPT, *overrides, *sets(preset_overrides_enabled=True))
    assert [FILLER.strip() in one["text"] for one in result["shown"]] == [False]
    assert result["routing"]["budget_chars"] == 2400


def test_top_k_bounds_selection_but_never_below_the_preset(cli, invoices):
    def reasons(top_k):
        found = cli.json("recall", PROMPT, "--set", f"recall_engine.top_k={top_k}")["candidates"]
        return [one["reason"] for one in found]

    assert reasons(6) == [None] * 4 + ["cap"] * 2 + ["top_k"]
    assert reasons(1) == [None] * 4 + ["top_k"] * 3
    assert reasons(0) == ["top_k"] * 7


def test_tool_first_leaves_it_to_the_tool_or_falls_to_low_cost(cli, invoices):
    cli("tier", "set", "tool_first")
    overrides = sets(preset_overrides_enabled=True, max_items=5)
    skipped = cli.json("recall", PROMPT, "--tools", *overrides)
    assert (skipped["preset"], skipped["candidates"], skipped["block"]) == ("tool_first", [], "")
    fallen = cli.json("recall", PROMPT, *overrides)
    assert (fallen["preset"], fallen["selected"]) == ("low_cost", 2)
    assert "--tools" in cli("trace", PROMPT, "--stage", "shown").text


@pytest.mark.parametrize(
    ("prompt", "options", "preset"),
    [
        ("how is a refund callback retried?", [], "balanced"),
        ("上次说的退款回调怎么重试", [], "quality"),
        ("上次说的退款回调怎么重试", ["--headroom", 2000], "balanced"),
        ("how is a refund callback retried?", ["--headroom", 900], "low_cost"),
        ("ok", [], "low_cost"),
        ("ok", ["--tools"], "tool_first"),
        ("refund", ["--set", "embedding.provider=none", *sets(auto_fallback_preset="quality")], "quality"),
    ],
)
def test_auto_routing_reads_intent_headroom_and_confidence(cli, example, prompt, options, preset):
    routing = cli.json("recall", prompt, *options, *sets(routing_mode="auto"))["routing"]
    assert routing["resolved"] == preset
    assert routing["reasons"]


def test_hybrid_routing_keeps_to_its_range_around_its_base(cli, example):
    def routed(prompt):
        routing = cli.json("recall", prompt)["routing"]
        return routing["recommended"], routing["resolved"]

    cli("tier", "set", "low_cost", "--auto")
    assert routed("上次说的退款回调怎么重试") == ("quality", "balanced")
    assert routed("how is a refund callback retried?") == ("low_cost", "low_cost")
    cli("tier", "set", "quality", "--auto")
    assert routed("ok") == ("low_cost", "balanced")
    assert routed("how is a refund callback retried?") == ("quality", "quality")
