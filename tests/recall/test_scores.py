"""Every `recall.*` setting moves what it says it moves."""

import pytest

pytestmark = pytest.mark.usefixtures("example")

PROMPT = "How should a failed refund callback be retried?"
REFUNDS = "project://pay/refund_callback"


@pytest.fixture
def recall(cli):
    def run(prompt=PROMPT, *options, **values):
        sets = [
            part
            for key, value in values.items()
            for part in ("--set", f"recall.{key.replace('__', '.')}={value}")
        ]
        return cli.json("recall", prompt, *options, *sets)

    return run


def named(result, uri=REFUNDS):
    return next(one for one in result["candidates"] if one["uri"] == uri)


def test_a_score_is_its_parts_and_evidence_decides_against_the_bar(recall):
    result = recall()
    for one in result["candidates"]:
        assert one["score"] == pytest.approx(sum(one["parts"].values()), abs=1e-3)
        assert (sum(one["evidence"].values()) > sum(result["bar"].values())) == (one["uri"] == REFUNDS)


@pytest.mark.parametrize(
    ("key", "stage", "prompt"),
    [
        ("w_exact", "exact", PROMPT),
        ("w_glossary_semantic", "glossary", "refunds callbacks"),
        ("w_dense", "semantic", PROMPT),
        ("w_lexical", "lexical", PROMPT),
    ],
)
def test_a_weight_scales_its_stage_and_zero_turns_it_off(recall, key, stage, prompt):
    usual, heavy, off = (
        named(recall(prompt, **given)) for given in ({}, {f"weights__{key}": 0.9}, {f"weights__{key}": 0})
    )
    assert heavy["score"] > usual["score"]
    assert heavy["parts"][stage] > usual["parts"][stage]
    assert stage not in off["stages"] | off["parts"]


def test_the_priority_bonus(recall):
    assert named(recall())["parts"]["priority"] == 0.04
    assert named(recall(bonus__priority_base=0.08, bonus__priority_step=0.03))["parts"]["priority"] == 0.05
    assert named(recall(bonus__priority_step=0.5))["parts"]["priority"] == 0


def test_the_recency_bonus(cli, recall):
    cli(
        "import",
        "-",
        stdin='{"uri": "t://old", "content": "Refund callbacks are logged.", "updated_at": "2030-01-01"}',
    )

    def bonus(**values):
        return named(recall(PROMPT, "--as-of", "2030-06-30", **values), "t://old")["parts"]["recency"]

    assert bonus() == 0.02
    assert bonus(recency__half_life_days=90) == 0.01
    assert bonus(recency__max_bonus=0.1) == 0.05
    assert bonus(recency__priority_exempt=2) == 0.04
    assert bonus(recency__enabled=False) == 0


def test_the_threshold_the_cap_and_the_similarity_floor_each_give_their_reason(recall):
    assert named(recall(display__min_display_score=1))["reason"] == "threshold"
    capped = recall(display__min_display_score=0, display__max_display_items=2)
    assert [one["reason"] for one in capped["candidates"][:3]] == [None, None, "cap"]
    assert named(recall(similarity__threshold=0.99))["status"] == "shown"
    assert named(recall(similarity__threshold=0.99, similarity__enabled=True))["reason"] == "similarity"


@pytest.mark.parametrize("k", [1, 200])
def test_under_rrf_ranks_set_the_order_and_scores_still_decide_what_shows(cli, recall, k):
    prompt = "release the database migration"
    weighted = recall(prompt)
    fused = recall(prompt, "--set", "reranker.enabled=false", fusion__strategy="rrf", fusion__rrf_k=k)
    assert {one["uri"]: one["score"] for one in fused["candidates"]} == {
        one["uri"]: one["score"] for one in weighted["candidates"]
    }
    assert {one["uri"] for one in fused["shown"]} == {one["uri"] for one in weighted["shown"]}
    stages = [len(one["stages"]) for one in fused["candidates"]]
    assert stages[0] == max(stages)
    assert k == 1 or stages == sorted(stages, reverse=True)


def test_pointers_take_the_place_of_bodies(recall):
    assert "幂等" in recall()["block"]
    block = recall(display__style="pointers")["block"]
    assert "幂等" not in block
    assert f"| {REFUNDS} | refund callback" in block
