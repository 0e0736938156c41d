"""Rerankers, rewriting and generated views, and what they may cost."""

import json

import pytest
from helpers.llm_server import Fault, HangUp, Raw, Slow

PROMPT = "How should a failed refund callback be retried?"
REFUNDS = "project://pay/refund_callback"


def rating(favourite):
    """An LLM that rewrites nothing, and likes only the notes with a word in them."""

    def answer(request):
        data = json.loads(request.messages[-1]["content"])
        if "notes" not in data:
            return {"intent": "lookup", "queries": [], "time": None}
        ratings = [10 if favourite in note else 0 for note in data["notes"]]
        return f"<think>hm</think>```json\n{json.dumps({'ratings': ratings})}\n```"

    return answer


def strategy(name):
    return ["--set", f"reranker.strategy={name}"]


@pytest.fixture
def reranker(memora):
    memora.upkeep.pull_model(reranker=True)


@pytest.mark.parametrize(("tier", "calls"), [("low_cost", 0), ("balanced", 0), ("quality", 2)])
def test_each_tier_makes_the_calls_it_promises(cli, example, llm, tier, calls):
    llm.default = rating("退款")
    cli("tier", "set", tier)
    result = cli.json("recall", PROMPT, *strategy("hybrid"))
    assert llm.calls == result["llm_calls"] == calls
    assert [one["uri"] for one in result["shown"]] == [REFUNDS]


@pytest.mark.parametrize(
    ("mode", "allowed", "allowance", "calls"),
    [("balanced", True, 1, 1), ("balanced", False, 1, 0), ("balanced", True, 0, 0), ("low_cost", True, 5, 0)],
)
def test_mode_flag_and_allowance_must_all_pass(cli, example, llm, mode, allowed, allowance, calls):
    llm.default = rating("退款")
    values = {
        "mode": mode,
        "allow_llm_reranker_in_passive_recall": allowed,
        "max_extra_llm_calls_per_turn": allowance,
    }
    for key, value in values.items():
        cli("config", "set", f"cost_control.{key}", value)
    result = cli.json("recall", PROMPT, *strategy("llm"))
    assert (llm.calls, result["reranker"]) == (calls, "llm" if calls else "mmr")
    assert calls or "cost_control" in result["downgrades"][0]


def test_the_llm_can_veto_a_match(cli, example, llm):
    llm.default = rating("Friday")
    cli("tier", "set", "quality")
    result = cli.json("recall", PROMPT, *strategy("llm"))
    assert result["candidates"][0]["uri"] == "project://release/window"
    assert REFUNDS not in result["block"]


@pytest.mark.parametrize(
    ("fault", "spent"),
    [(Fault(500), 0), (HangUp(), 0), (Slow(30), 0), ("no JSON", 2), (Raw("{}"), 2), ([1], 2)],
)
def test_no_provider_fault_fails_a_recall(cli, example, llm, fault, spent):
    llm.default = fault
    cli("tier", "set", "quality")
    quick = ["--set", "llm.recall_timeout_ms=300", "--set", "llm.max_retries=0"]
    result = cli.json("recall", PROMPT, *quick, *strategy("llm"), "--expect", REFUNDS)
    assert (result["reranker"], result["llm_calls"], len(result["downgrades"])) == ("mmr", spent, 2)


def test_mmr_puts_a_chinese_repeat_behind_something_new_and_keeps_scores(cli):
    texts = [
        "订单超过三十分钟未支付会自动取消。",
        "订单超过三十分钟没支付就会自动取消。",
        "取消未支付的订单时要释放库存并退回优惠券。",
    ]
    for n, text in enumerate(texts):
        cli("add", text, "--uri", f"t://{n}")
    prompt = "未支付的订单多久自动取消"
    plain = cli.json("recall", prompt, "--set", "reranker.enabled=false")["shown"]
    diverse = cli.json("recall", prompt)["shown"]
    assert (plain[2]["uri"], diverse[1]["uri"]) == ("t://2", "t://2")
    assert sorted(one["score"] for one in plain) == sorted(one["score"] for one in diverse)


def test_embedding_similarity_leans_on_the_cosine_within_its_candidates(cli, example):
    def order(*options):
        return [one["uri"] for one in cli.json("recall", "lunch on Friday", *options)["candidates"]]

    plain = order("--set", "reranker.enabled=false")
    assert order(*strategy("embedding_similarity")) != plain
    assert order(*strategy("embedding_similarity"), "--set", "reranker.candidates=2")[2:] == plain[2:]


def test_the_cross_encoder_lifts_the_answer_near_the_bar_and_leaves_the_rest(cli, reranker):
    cli("add", "Snapshots are retained for 90 days.", "--uri", "t://answer")
    cli("add", "The backup job is owned by the platform team.", "--uri", "t://other")
    prompt = "How long do we keep old backups?"
    plain = {one["uri"]: one["score"] for one in cli.json("recall", prompt)["candidates"]}
    result = cli.json("recall", prompt, *strategy("hybrid"))
    gains = {one["uri"]: one["score"] - plain[one["uri"]] for one in result["candidates"]}
    assert result["reranker"] == "cross_encoder"
    assert "no LLM is configured" in result["downgrades"][0]
    assert gains["t://answer"] > gains["t://other"] >= 0


@pytest.mark.parametrize(
    ("name", "trouble", "reason"),
    [
        ("cross_encoder", "reranker.model=org/not-fetched", "memora model pull --reranker"),
        ("cross_encoder", "reranker.timeout_ms=1", "did not answer"),
        ("embedding_similarity", "embedding.provider=none", "no vector"),
        ("llm", "llm.model=", "no LLM"),
    ],
)
def test_a_strategy_without_its_model_degrades_to_mmr_with_a_reason(
    cli, example, reranker, name, trouble, reason
):
    result = cli.json("recall", "refund callback in a release", *strategy(name), "--set", trouble)
    assert result["reranker"] == "mmr"
    assert reason in result["downgrades"][0]
    assert result["shown"]


def test_the_llm_rewrite_adds_queries(cli, example, llm):
    llm.reply({"intent": "temporal", "queries": ["退款回调重试"], "time": None})
    cli("tier", "set", "quality")
    result = cli.json("recall", "the thing we talked about", *strategy("mmr"))
    assert (result["shown"][0]["uri"], result["reading"]["intent"]) == (REFUNDS, "temporal")


@pytest.mark.parametrize(("words", "first"), [("last week", "t://12-10"), ("上个月", "t://11-05")])
def test_a_time_expression_prefers_its_period(cli, words, first):
    for day in ("06-01", "11-05", "12-10"):
        cli("add", "The login service had an outage.", "--uri", f"t://{day}", "--event-at", f"2030-{day}")
    options = [f"login outage {words}", "--as-of", "2030-12-18"]
    assert cli.shown(*options)[0] == first
    assert cli.shown(*options, "--set", "recall_engine.query_rewrite_enabled=false")[0] == "t://06-01"


@pytest.mark.parametrize(
    ("prompt", "shows"),
    [
        ("Remind me what we settled last week about how the payment client retries", True),
        ("Workers hang on long jobs since last week's restart. Fix the order in which they drain.", False),
        ("上周重启之后，队列里的任务一直卡着不动，帮我把排空的顺序改一下", False),
    ],
)
def test_a_time_that_a_task_only_mentions_prefers_nothing(cli, prompt, shows):
    cli("add", "The client retries a failed request at most four times.", "--event-at", "2030-12-10")
    for subject in ("Invoices are rounded once.", "Logs are kept for a month.", "Deploys need a review."):
        cli("add", subject, "--event-at", "2030-06-01")
    result = cli.json("recall", prompt, "--as-of", "2030-12-18")
    assert (bool(result["reading"]["period"]), bool(result["shown"])) == (shows, shows)


@pytest.mark.parametrize("follow_up", ["tell me more about that one", "上次那个再说一下"])
def test_recent_context_resolves_a_reference_within_its_session(cli, example, follow_up):
    on = ["--set", "recall_engine.inject_with_recent_context=true", "--no-log"]
    cli("recall", PROMPT, "--session", "s")
    assert cli.shown(follow_up, "--session", "s", *on) == [REFUNDS]
    assert cli.shown(follow_up, "--session", "other", *on) == []
    assert cli.shown(follow_up, "--session", "s", "--no-log") == []
    cli("conversation", "add", "stored", PROMPT)
    assert cli.shown(follow_up, "--session", "stored", *on) == [REFUNDS]
