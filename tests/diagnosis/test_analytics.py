"""Figures over the recall log, and the advice that follows from them."""

import csv
import io
import json
import shlex
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from rich.cells import cell_len

from memora_cli import Memora
from memora_cli.memory import utc_now
from memora_cli.recall.log import record
from memora_cli.recall.result import Candidate, Hit
from memora_cli.store import feedback

pytestmark = pytest.mark.usefixtures("no_embedder")

GOOD, NOISY, IDLE = "team://good", "team://noisy", "team://idle"


@pytest.fixture
def log(no_embedder, memora):
    """Logs a recall with a chosen score, which no prompt could be relied on to get."""
    stored = {
        uri: memora.add(f"About {uri}.", uri=uri, created_at="2020-01-01") for uri in (GOOD, NOISY, IDLE)
    }

    def log(score=0.8, *, uri=GOOD, used=False, channel="bot", days=0, prompt="a prompt", asker=None, **more):
        judged = more.pop("judged", None)
        verdict = {"status": "shown"} if score >= 0.6 else {"reason": "threshold"}
        found = Candidate(stored[uri].id, uri, score, score, {}, {"semantic": Hit(0.8)}, rank=1, **verdict)
        recall = replace(
            memora.trace(prompt, **asker or {}),
            **{"candidates": (found,), "at": utc_now() - timedelta(days=days), "outcome": "complete", **more},
        )
        with Memora(channel=channel) as caller:
            record(caller.workspace, recall)
        if used:
            memora.analytics.use(recall.query_id, uri)
        if judged:
            db = memora.workspace.db
            feedback.put(db, recall.query_id, found.id, judged, keep_prompt=True, by_model=True)

    return log


def channel(report, name="bot"):
    return next(one for one in report["channels"] if one["channel"] == name)


def advice(cli):
    """The command for each symptom in the log."""
    given = cli.json("analytics")["advice"]
    return {one["symptom"]: one["command"] for one in given if one["symptom"] != "no_cues"}


def follow(cli, command):
    return cli(*shlex.split(command)[1:])


def test_an_empty_log_explains_how_to_fill_it(cli):
    assert "memora agent connect" in cli("analytics").text
    assert "memora agent connect" in cli("analytics", "queries").text
    report = cli.json("analytics")
    assert [report[name] for name in ("queries", "merged", "shown", "used", "channels")] == [0, 0, 0, 0, []]
    assert cli.json("analytics", "stats")["retrieval_effectiveness"] is None


@pytest.mark.parametrize("command", [["analytics"], ["analytics", "queries"]])
def test_a_filter_that_matches_nothing_is_not_taken_for_an_empty_log(cli, no_embedder, command):
    cli("recall", "pnpm", "--channel", "codex")
    assert "passes these filters" in cli(*command, "--channel", "codx").text


def test_totals_are_those_of_the_recalls(cli):
    cli("add", "We use pnpm.", "--uri", GOOD, "--term", "pnpm")
    cli("add", "We use tabs in makefiles.", "--uri", NOISY)
    recalls = [cli.json("recall", prompt) for prompt in ("weather on Mars", "use pnpm", "pnpm")]
    cli("use", "last", GOOD)
    report = cli.json("analytics")
    assert report["queries"] == report["degraded"] == report["presets"]["balanced"] == 3
    assert report["merged"] == sum(len(one["candidates"]) for one in recalls)
    assert report["shown"] == sum(len(one["shown"]) for one in recalls)
    assert 1 == report["used"] < report["shown"] <= report["merged"]


def test_separation_is_between_interpolated_quartiles(cli, log):
    used, ignored = [0.7, 0.8, 0.93, 0.99], [0.61, 0.65, 0.72]
    for score in used + ignored:
        log(score, used=score in used)
    row = channel(cli.json("analytics"))
    low, high = np.percentile(used, 25), np.percentile(ignored, 75)
    assert (row["used_p25"], row["unused_p75"], row["separation"]) == pytest.approx((low, high, low - high))
    assert advice(cli) == {}


@pytest.mark.parametrize(("used", "shown", "enough"), [(2, 9, False), (3, 4, False), (3, 5, True)])
def test_quartiles_need_three_used_and_five_shown(cli, log, used, shown, enough):
    for number in range(shown):
        log(used=number < used)
    row = channel(cli.json("analytics"))
    assert [row[name] is not None for name in ("used_p25", "unused_p75", "separation")] == [enough] * 3
    assert ("too few" in cli("analytics").out) != enough


def test_there_is_no_separation_where_everything_was_used(cli, log):
    for _ in range(5):
        log(used=True)
    row = channel(cli.json("analytics"))
    assert (row["used_p25"], row["unused_p75"], row["separation"]) == (0.8, None, None)


def test_changes_count_for_the_channel_that_made_them(cli):
    for uri in (GOOD, NOISY):
        cli("add", f"About {uri}.", "--uri", uri, "--channel", "bot")
    cli("update", GOOD, "--priority", "3", "--channel", "bot")
    cli("delete", NOISY, "--yes")
    report = cli.json("analytics")
    changes = {one["channel"]: [one["created"], one["updated"], one["deleted"]] for one in report["channels"]}
    assert changes == {"bot": [2, 1, 0], "cli": [0, 0, 1]}


def test_latency_outcomes_and_llm_calls_are_summed_up(cli, log):
    for elapsed in (10, 20, 30):
        log(elapsed_ms=elapsed, llm_calls=2)
    log(elapsed_ms=2000, outcome="skipped", candidates=())
    log(elapsed_ms=40, outcome="degraded")
    report = cli.json("analytics")
    names = ("latency_p50_ms", "latency_p95_ms", "skipped", "degraded", "llm_calls")
    assert [report[name] for name in names] == [30, 1608, 1, 1, 6]
    assert advice(cli)["degraded"] == "memora status"
    follow(cli, advice(cli)["skipped"])
    assert cli.json("config", "get", "recall.safety.timeout_ms") == 4000


@pytest.mark.parametrize(
    ("flags", "queries"),
    [("", 3), ("--days 30", 4), ("--days 1", 2), ("--channel ci", 1), ("--agent a", 2), ("--project p", 1)],
)
def test_filters_choose_the_recalls(cli, log, flags, queries):
    log(days=20)
    log(days=3, channel="ci")
    log(asker={"agent": "a"})
    log(asker={"agent": "a", "project": "p"})
    report = cli.json("analytics", *flags.split())
    assert report["queries"] == report["shown"] == sum(day["queries"] for day in report["daily"]) == queries
    assert len(cli.json("analytics", "queries", "--days", 14, *flags.split())) == queries


def test_compare_sets_the_period_before_beside_this_one(cli, log):
    for days in (15, 9, 8):
        log(days=days, used=True)
    log(days=1)
    report = cli.json("analytics", "--days", 7, "--compare")
    assert (report["queries"], report["previous"]["queries"], report["previous"]["used"]) == (1, 2, 2)
    assert "Queries 1 2" in cli("analytics", "--days", 7, "--compare").text
    assert "log.retention_days" in cli("analytics", "--days", 60, "--compare").err


def test_a_channel_that_never_reported_a_use_gets_wiring_advice_only(cli, log):
    for _ in range(25):
        log(uri=NOISY, channel="codex")
    log(channel="script")
    report = cli.json("analytics")
    assert channel(report, "codex")["status"] == "unmeasured"
    assert report["noisiest"] == report["histogram"] == []
    _, codex, script, never_shown = report["advice"]
    assert (codex["command"], never_shown["symptom"]) == ("memora init --keep-learning", "never_shown")
    assert "Counted" in follow(cli, script["command"]).out


def test_a_models_verdicts_count_apart_and_replace_the_advice_that_rests_on_citations(cli, log):
    log(used=True, channel="codex")
    for number in range(24):
        log(channel="codex", prompt=f"prompt {number}", judged="helped" if number < 20 else None)
    for number in range(3):
        log(uri=NOISY, channel="codex", prompt=f"prompt {number}", judged="wrong")
    report = cli.json("analytics")
    assert (report["used"], report["feedback"]["helped"], report["feedback"]["wrong"]) == (1, 1, 0)
    assert report["model_feedback"] == {"helped": 20, "wrong": 3, "missed": 0}
    costs = [
        (memory["uri"], memory["shown"], memory["helped"], memory["wrong"]) for memory in report["costliest"]
    ]
    assert costs == [(GOOD, 25, 21, 0), (NOISY, 3, 0, 3)]
    assert advice(cli).keys() == {"costly_memory", "never_shown"}
    assert NOISY in advice(cli)["costly_memory"]
    assert "By a model 20 helped, 3 wrong" in cli("analytics").text
    assert cli("feedback", "--list").out.count("(by a model)") == 23
    assert "Removed 23" in cli("feedback", "--reset", "--by-model").out
    assert [verdict["by_model"] for verdict in cli.json("feedback", "--list")] == [False]


def test_a_use_before_the_period_makes_a_channel_measured(cli, log):
    log(days=30, used=True)
    log()
    assert channel(cli.json("analytics"))["status"] == "too_few"


def test_noise_below_the_uses_leads_to_the_memory_and_then_the_threshold(cli, log):
    for _ in range(4):
        log(0.87, used=True)
    for _ in range(20):
        log(0.62, uri=NOISY)
    report = cli.json("analytics")
    assert [(one["uri"], one["shown"]) for one in report["noisiest"]] == [(NOISY, 20)]
    assert [one["uri"] for one in report["never_shown"]] == [IDLE]
    filled = [tuple(band.values()) for band in report["histogram"] if band["used"] + band["ignored"]]
    assert filled == [(0.6, 0, 20), (0.85, 4, 0)]
    commands = advice(cli)
    assert list(commands) == ["noisy_memory", "never_shown", "low_use"]
    assert "never used" in follow(cli, commands["noisy_memory"]).text
    assert IDLE in follow(cli, commands["never_shown"]).text
    follow(cli, commands["low_use"])
    assert cli.json("analytics")["threshold"] == 0.65
    assert "low_use" not in advice(cli)


def test_scores_that_do_not_separate_get_no_threshold_advice(cli, log):
    for number in range(24):
        log(0.65 if number < 4 else 0.9, used=number < 4)
    assert "low_separation" in advice(cli)
    assert not any("config" in command for command in advice(cli).values())


def test_a_repeated_near_miss_leads_to_why_until_the_memory_is_edited(cli, log):
    for _ in range(3):
        log(0.58, prompt="-rf isn't $SAFE", days=1, asker={"project": "p"})
    explained = json.loads(follow(cli, advice(cli)["near_miss"].replace(" why ", " why --json ")).out)
    assert (explained["prompt"], explained["uri"]) == ("-rf isn't $SAFE", GOOD)
    cli("update", GOOD, "--add-term", "rm")
    assert advice(cli) == {}


def test_chinese_prompts_that_match_no_word_lead_to_terms(cli, log):
    for _ in range(5):
        log(prompt="退款怎么重试", used=True)
    assert GOOD in follow(cli, advice(cli)["chinese_terms"]).text


def test_the_page_fits_80_columns_and_marks_the_threshold(cli, log):
    for number in range(6):
        log(0.62 + number / 20, used=number > 2, days=number, prompt="[red]退款回调\x1b[2J" * 9)
    out = cli("analytics", "--compare", "--set", "recall.display.min_display_score=0.7").out
    lines = out.splitlines()
    at = next(number for number, line in enumerate(lines) if "threshold ──" in line)
    assert (lines[at - 1][:5], lines[at + 1][:5]) == ("0.70+", "0.65+")
    assert "·········██████" in out
    assert max(map(cell_len, lines)) <= 80
    assert "[red]" in out
    assert "\x1b" not in out


def test_csv_holds_the_tables_and_no_formula(cli, log):
    log(channel="=cmd", prompt='=HYPERLINK("x"),\nmore')
    rows = list(csv.DictReader(io.StringIO(cli("analytics", "--csv").out)))
    assert (rows[0]["channel"], rows[0]["shown"], rows[0]["separation"]) == ("'=cmd", "1", "")
    [query] = csv.DictReader(io.StringIO(cli("analytics", "queries", "--csv").out))
    assert query["prompt"] == '\'=HYPERLINK("x"),\nmore'


def test_queries_page_from_the_newest(cli, log):
    for number in range(5):
        log(prompt=str(number), used=number == 2)
    pages = [cli.json("analytics", "queries", "--limit", 2, "--page", page) for page in (1, 2, 3, 4)]
    assert ["".join(one["prompt"] for one in page) for page in pages] == ["43", "21", "0", ""]
    assert [one["used"] for one in pages[1]] == [1, 0]
    assert "--page 2" in cli("analytics", "queries", "--limit", 2).text


def test_logged_use_becomes_cases(cli, log):
    log(prompt="one", used=True, asker={"project": "p"})
    log(prompt="ignored")
    log(prompt="two", used=True)
    log(prompt="two", uri=NOISY, used=True)
    log(prompt="gone", uri=IDLE, used=True)
    cli("update", NOISY, "--uri", "team://moved")
    cli("delete", IDLE, "--yes")
    assert list(map(json.loads, cli("analytics", "queries", "--as-cases").out.splitlines())) == [
        {"prompt": "two", "expect": ["team://moved", GOOD]},
        {"prompt": "one", "expect": [GOOD], "project": "p"},
    ]


def test_advice_leads_with_enrich_until_every_memory_has_examples(cli, log):
    log()
    first, second = cli.json("analytics")["advice"]
    assert (first["command"], second["symptom"]) == ("memora enrich", "unmeasured")
    assert "3 memories have none" in first["text"]
    for uri in (GOOD, NOISY, IDLE):
        cli("update", uri, "--add-example", f"what about {uri}?")
    assert [one["symptom"] for one in cli.json("analytics")["advice"]] == ["unmeasured"]


def test_actions_are_counted_apart_from_prompts(cli, log):
    log()
    before = cli.json("analytics")
    cli("update", IDLE, "--add-command", "git commit")
    cli("recall", "--command", "git commit -m wip", "--channel", "bot")
    cli("use", "last", IDLE)
    report = cli.json("analytics")
    for name in ("queries", "merged", "shown", "used", "recent", "daily"):
        assert report[name] == before[name]
    assert "Action Logged Shown Used p50 ms bot command 1 1 1" in cli("analytics").text
    assert IDLE not in [one["uri"] for one in report["never_shown"]]
    assert [one["prompt"] for one in cli.json("analytics", "queries", "--actions")] == ["git commit -m wip"]
    case = json.loads(cli("analytics", "queries", "--actions", "--as-cases").out)
    assert case == {"prompt": "", "expect": [IDLE], "command": "git commit -m wip"}


def test_stats_count_memories_and_their_use(cli, log):
    cli("add", "Ship on Tuesdays.", "--type", "decision", "--agent", "a")
    cli("archive", IDLE)
    log(days=20, used=True)
    log(days=20, used=True)
    log(uri=NOISY, used=True, asker={"agent": "a"})
    log(uri=NOISY)
    stats = cli.json("analytics", "stats")
    assert (stats["total"], stats["by_type"]["FACT"], stats["by_type"]["DECISION"]) == (4, 3, 1)
    assert stats["by_status"] == {"active": 3, "archived": 1, "suppressed": 0}
    assert [(one["uri"], one["used"]) for one in stats["most_used"]] == [(GOOD, 2), (NOISY, 1)]
    assert stats["retrieval_effectiveness"] == 0.75
    assert stats["date_range"]["since"] < "2020-01-02"
    week = cli.json("analytics", "stats", "--days", 7)
    assert (week["created"], week["retrieval_effectiveness"]) == (1, 0.5)
    agent = cli.json("analytics", "stats", "--agent", "a")
    assert (agent["total"], agent["retrieval_effectiveness"]) == (1, 1)
    assert "0.75 (3 used of 4 shown)" in cli("analytics", "stats").text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--days 99999999", "36,500 days"),
        ("--json --csv", "Give one of them"),
        ("--days 3 queries", "after queries"),
        (f"queries --page {2**63}", "no page"),
    ],
)
def test_bad_options_are_explained(cli, arguments, message):
    assert message in cli("analytics", *arguments.split(), code=2).err
