"""Measuring recall against cases."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

REFUNDS, PNPM, WIFI = "project://pay/refunds", "team://tools/pnpm", "team://office/wifi"
HIT = {"prompt": "how are refund callbacks retried?", "expect": [REFUNDS]}
MISS = {"prompt": "is the blue heron job stuck?", "expect": [WIFI]}
QUIET = {"prompt": "write a haiku about autumn", "expect": []}
NOISY = {"prompt": "do we use pnpm?", "expect": []}


@pytest.fixture(autouse=True)
def store(memora):
    memora.add("Refund callbacks are retried three times.", uri=REFUNDS, terms=["refund callback"])
    memora.add("We use pnpm, not npm.", uri=PNPM, terms=["pnpm"])
    memora.add("The wifi password is on the fridge.", uri=WIFI)


def cases(*lines):
    Path("cases.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "cases.jsonl"


def test_figures_follow_their_definitions(cli):
    half = HIT | {"expect": [REFUNDS, "project://absent"]}
    lines = (HIT, half, MISS, QUIET, NOISY, NOISY | {"allow": [PNPM]})
    done = cli("eval", cases(*lines), "--json")
    figures = json.loads(done.out)["figures"]
    recalls = [cli.json("trace", line["prompt"]) for line in lines]
    rank = next(one["rank"] for one in recalls[2]["candidates"] if one["uri"] == WIFI)
    expected = {
        "recall@10": (1 + 0.5 + 1) / 3,
        "mrr": (1 + 1 + 1 / rank) / 3,
        "hit": 2 / 3,
        "quiet": 2 / 3,
        "precision": 3 / 4,
        "characters": sum(len(one["block"]) for one in recalls) / 6,
        "llm_calls": 0,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert 0 < figures["latency_p50_ms"] <= figures["latency_p95_ms"]
    assert "project://absent" in done.err
    assert cli.json("analytics")["queries"] == 0


def test_recall_at_k_expects_no_more_than_k(cli):
    figures = cli.json("eval", cases(HIT | {"expect": [REFUNDS, PNPM, WIFI]}), "--k", 1)["figures"]
    assert (figures["recall@1"], figures["quiet"]) == (1, None)


def test_each_failure_is_listed_with_its_cause(cli):
    printed = cli("eval", cases(HIT, MISS, QUIET, NOISY)).text
    assert f"{MISS['prompt']} missed {WIFI}: rank" in printed
    assert f"{NOISY['prompt']} showed {PNPM}" in printed
    assert HIT["prompt"] not in printed
    assert "2 of 4 cases passed" in printed


@pytest.mark.parametrize(
    ("minimum", "code"), [("hit=0.5", 0), ("hit=0.9", 1), ("recall=1", 0), ("quiet=0", 1)]
)
def test_a_minimum_that_is_not_met_or_not_measured_exits_1(cli, minimum, code):
    done = cli("eval", cases(HIT, MISS), "--min", minimum, code=code)
    assert (minimum.split("=")[0] in done.err) == bool(code)


def test_a_degraded_recall_is_never_judged(cli):
    done = cli("eval", cases(HIT), "--save", "base.json", "--set", "embedding.provider=none", code=3)
    assert "whole pipeline" in done.err
    assert not done.out
    assert not Path("base.json").exists()


def test_a_baseline_shows_what_a_change_fixed_and_broke(cli):
    cli("eval", cases(HIT, MISS, QUIET), "--save", "base.json")
    cli("why", MISS["prompt"], WIFI, "--apply")
    cli("archive", REFUNDS)
    printed = cli("eval", cases(HIT, MISS, NOISY), "--baseline", "base.json", "--save", "base.json")
    assert f"Fixed 1 {MISS['prompt']}" in printed.text
    assert f"Broken 1 {HIT['prompt']}" in printed.text
    assert "1 new, 1 dropped" in printed.err
    again = cli.json("eval", "cases.jsonl", "--baseline", "base.json")["baseline"]
    assert again["fixed"] == again["broken"] == []


def test_junit_holds_every_case_and_minimum_even_when_one_fails(cli):
    odd = QUIET | {"prompt": "<a> & \x1b \uffff 秋天"}
    cli("eval", cases(HIT, MISS, odd), "--junit", "out.xml", "--min", "hit=1", code=1)
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert [test.get("name") for test in suite if len(test)] == [MISS["prompt"], "hit"]


def test_tiers_are_compared_without_changing_the_settings(cli, memora, monkeypatch, llm):
    monkeypatch.setattr(
        "memora_cli.models.service.Models.rerank", lambda _, query, texts, **__: [0] * len(texts)
    )
    memora.memories.update(REFUNDS, content="Refund callbacks are retried three times. " * 45)
    llm.reply({"queries": []}, {"ratings": [10, 0, 0]})
    tiers = cli.json("eval", cases(HIT), "--tiers")["tiers"]
    assert tiers["low_cost"]["characters"] < tiers["balanced"]["characters"] < tiers["quality"]["characters"]
    assert [tier["llm_calls"] for tier in tiers.values()] == [0, 0, 2]
    assert cli.json("trace", HIT["prompt"])["preset"] == "balanced"


def test_a_sweep_gives_what_each_threshold_would_and_recommends_one(cli):
    path = cases(HIT, MISS, QUIET, {"prompt": "which package manager, yarn?", "expect": [PNPM]})
    sweep = cli.json("eval", path, "--sweep", "--set", "recall.display.min_display_score=0.01")["sweep"]
    assert sweep["current"] == 0.01 < sweep["recommended"]
    for row in sweep["thresholds"][::4]:
        real = cli.json("eval", path, "--set", f"recall.display.min_display_score={row.pop('threshold')}")
        assert row == {name: real["figures"][name] for name in row}
    assert "Keep 0.6" in cli("eval", cases(HIT, QUIET), "--sweep").text
    assert "none can be recommended" in cli("eval", cases(QUIET), "--sweep").text


def test_expected_text_is_delivered_only_if_the_block_holds_all_of_it(cli, memora):
    filler = "".join(f"- Invoice template {n} has a margin of {n} millimetres.\n" for n in range(60))
    memora.memories.update(REFUNDS, content=f"- Refund callbacks are **retried** `three`\n  times.\n{filler}")
    given = {"prompt": HIT["prompt"], "expect_text": "callbacks are retried three times"}
    cut = HIT | {"expect_text": [given["expect_text"], "template 41 has"]}
    absent = {"prompt": HIT["prompt"], "expect_text": ["never written"]}
    flags = "--min", "delivered=0.5", "--junit", "out.xml", "--sweep", "--save", "base.json"
    result = cli.json("eval", cases(given, cut, absent, QUIET), *flags, code=1)
    assert [result["figures"][name] for name in ("delivered", "hit", "quiet")] == [pytest.approx(1 / 3), 1, 1]
    assert [one["delivered"] for one in result["outcomes"]] == [True, False, False, None]
    assert max(row["delivered"] for row in result["sweep"]["thresholds"]) >= 1 / 3
    problems = [failure.text for failure in ElementTree.parse("out.xml").iter("failure")]
    assert problems[0] == f'lacks "template 41 has": {REFUNDS} showed without that part'
    assert "no stage found" in problems[1]
    assert "delivered is 0.333" in problems[2]
    cli("archive", REFUNDS)
    [broken] = cli.json("eval", "cases.jsonl", "--baseline", "base.json")["baseline"]["broken"]
    assert broken["case"]["expect_text"] == [given["expect_text"]]


def test_a_sweep_over_expected_texts_alone_recommends_a_threshold(cli):
    path = cases({"prompt": HIT["prompt"], "expect_text": ["three times"]}, QUIET)
    assert cli.json("eval", path, "--sweep")["sweep"]["recommended"] == 0.6


def test_a_rejected_memory_fails_its_case_beside_an_expected_one(memora):
    both = {"prompt": "refund callback and pnpm", "expect": [REFUNDS]}
    plain, strict = memora.diagnosis.evaluate([both, both | {"reject": [PNPM]}]).outcomes
    assert (plain.passed, strict.passed) == (True, False)
    assert strict.case != plain.case


def test_a_case_may_be_an_action(cli):
    cli("update", PNPM, "--add-command", "npm install", "--add-path", "package.json")
    lines = [
        {"command": "cd web && npm install left-pad", "expect": [PNPM]},
        {"file": "web/package.json", "expect_text": "pnpm, not npm"},
        {"command": "ls -la", "error": "ls: cannot open directory", "expect": []},
    ]
    assert "3 of 3 cases passed" in cli("eval", cases(*lines), "--junit", "out.xml").text
    assert ElementTree.parse("out.xml").find(".//testcase[2]").get("name") == "file: web/package.json"


def test_a_case_is_asked_in_its_own_scope_and_may_name_ids(memora):
    memory = memora.memories.update(REFUNDS, project="shop")
    lines = [HIT | {"expect": memory.id, "project": "shop"}, HIT]
    passed = [one.passed for one in memora.diagnosis.evaluate(lines, project="blog").outcomes]
    assert passed == [True, False]


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        ([], "", "no cases"),
        ([HIT, {"prompt": "x"}], "", 'line 2: a case needs "expect"'),
        ([HIT | {"allow": [1]}], "", '"allow" must be a list'),
        ([HIT | {"expect_text": ["**"]}], "", '"expect_text" must be a list of texts'),
        ([HIT | {"user": 7}], "", '"user" must be a name'),
        ([HIT], "--min hit", "FIGURE=SHARE"),
        ([HIT], "--min hit=90", "from 0 to 1"),
        ([HIT], "--min speed=1", "one of recall@10"),
        ([HIT], "--baseline absent.json", "cannot read"),
        ([HIT], "--baseline cases.jsonl", "not a saved evaluation"),
        ([HIT], "--save cases.jsonl", "Name another file"),
        ([HIT], "--junit absent/out.xml", "folder that exists"),
    ],
)
def test_bad_input_is_explained(cli, lines, flags, message):
    assert message in cli("eval", cases(*lines), *flags.split(), code=2).err


def test_too_many_cases_and_too_large_a_baseline_are_refused_with_the_limit(no_embedder, cli):
    case = '{"prompt": "hello", "expect": []}\n'
    assert "limit of 10,000" in cli("eval", "-", stdin=case * 10_001, code=2).err
    with Path("baseline.json").open("wb") as baseline:
        baseline.truncate(32_000_001)
    assert "limit of 8 MB" in cli("eval", "baseline.json", code=2).err
    assert "limit of 8 MB" in cli("eval", "-", stdin=" " * 8_000_001, code=2).err
    assert "limit of 32 MB" in cli("eval", "-", "--baseline", "baseline.json", stdin=case, code=2).err
