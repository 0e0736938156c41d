import json
from pathlib import Path

import pytest
from helpers.turns import assert_calls_are_answered, chat, region, store, stored, text_of, tool_use
from hypothesis import given
from hypothesis import strategies as st

from memora_cli.context.regions import Budget, Region, judge, message_tokens, selected
from memora_cli.errors import InputError
from memora_cli.memory import utc_now
from memora_cli.store.conversations import Message, Role

pytestmark = pytest.mark.usefixtures("no_embedder")


def test_the_budget_is_the_window_less_the_reserve_or_a_smaller_limit(cli, memora):
    store(memora, "small", token_limit=900)
    store(memora, "large", token_limit=90_000)
    model = ("--set", "context.window_tokens=8000", "--set", "context.output_tokens=1000")
    budgets = [
        cli.json("context", "compile", "hi", "--conversation", name, *model)["manifest"]["budget"]
        for name in ("new", "small", "large")
    ]
    assert budgets == [7000, 900, 7000]


def test_each_dropped_region_has_its_reason(cli):
    regions = [
        {"name": "blank", "content": " \n"},
        {"name": "old", "content": "Yesterday's menu.", "expires_at": "2020-01-01"},
        {"name": "copy", "content": "The  build is green."},
        {"name": "first", "content": "The build is green.", "priority": 450, "key": "ci"},
        {"name": "rival", "content": "The build is red.", "key": "ci"},
        {"name": "huge", "content": "word " * 900, "priority": 999},
        {"name": "small", "content": "It still fits.", "priority": 1},
    ]
    Path("r.jsonl").write_text("\n".join(map(json.dumps, regions)))
    arguments = ("context", "compile", "hi", "--region", "r.jsonl", "--token-limit", 500)
    request = cli.json(*arguments)
    assert {one["name"]: region(request, one["name"])["verdict"] for one in regions} == {
        "blank": "empty",
        "old": "expired",
        "copy": "duplicate",
        "first": "selected",
        "rival": "duplicate",
        "huge": "budget_exceeded",
        "small": "selected",
    }
    assert "It still fits." in text_of(request, "user") and "menu" not in text_of(request)
    assert "huge (over budget)" in cli(*arguments).err


def test_a_required_region_goes_before_a_higher_priority(memora):
    wanted = {"name": "wanted", "content": "one " * 200, "priority": 999}
    needed = {"name": "needed", "content": "two " * 200, "priority": 0, "required": True}
    text = str(memora.context.compile("hi", regions=[wanted, needed], token_limit=450).messages)
    assert "two two" in text and "one one" not in text


def test_required_regions_that_do_not_fit_are_named(cli):
    Path("big.txt").write_text("word " * 900)
    done = cli("context", "compile", "hi", "--attach", "big.txt", "--token-limit", 300, code=2)
    assert "attachment (big.txt)" in done.err and "rules" in done.err and "budget is 300" in done.err
    assert not done.out and cli.json("context", "manifest") == []


@pytest.mark.parametrize("limit", range(300, 1500, 150))
def test_the_oldest_turns_leave_first_and_a_call_leaves_with_its_result(cli, memora, limit):
    for n in range(8):
        asked, answered = Message(Role.USER, f"question {n}."), Message(Role.ASSISTANT, "ok " * (90 - 10 * n))
        store(memora, "c", asked, *tool_use(f"call{n}", f"result {n}."), answered)
    request = cli.json("context", "compile", "next", "--conversation", "c", "--token-limit", limit)
    kept = [n for n in range(8) if f"question {n}." in text_of(request)]
    assert kept == list(range(kept[0], 8)) == [n for n in range(8) if f"result {n}." in text_of(request)]
    assert_calls_are_answered(request["messages"])
    assert sum(map(message_tokens, request["messages"])) <= request["manifest"]["tokens"] <= limit
    assert request["manifest"]["compression_applied"] == (kept[0] > 0)
    assert len(stored(memora, "c")) == 32


def test_a_notice_points_to_the_turns_that_left(cli, memora):
    store(memora, "c", *chat(10, filler=100))
    request = cli.json("context", "compile", "next", "--conversation", "c", "--token-limit", 1000, "--tools")
    assert "Earlier messages" in text_of(request) and "question 1." not in text_of(request)
    assert "user: question 1." in cli("context", "read", "history", "--conversation", "c").out


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9))), st.integers(1, 200))
def test_the_selection_keeps_to_the_budget_and_wastes_no_room(shapes, tokens):
    regions = [Region("extra", "test", priority, "word " * words) for words, priority in shapes]
    judged = judge(regions, Budget(tokens, "window"), utc_now())
    left = tokens - sum(one.tokens for one in selected(judged))
    assert left >= 0 and len(judged) == len(regions)
    assert all(one.tokens > left for one in judged if one.verdict == "budget_exceeded")


def test_the_budget_fits_ollamas_default_window_unless_a_window_is_set(cli):
    ollama = ("--set", "llm.base_url=http://localhost:11434/v1", "--set", "llm.model=qwen3")
    assert cli.json("context", "preview", "Hello", *ollama)["budget"] == 3072
    larger = ("--set", "context.window_tokens=16000")
    assert cli.json("context", "preview", "Hello", *ollama, *larger)["budget"] == 16000 - 4096


@pytest.mark.parametrize(
    ("flag", "megabytes", "files"),
    [("--attach", 20, 1), ("--attach", 20, 2), ("--region", 1, 1), ("--own-tools", 1, 1)],
)
def test_an_input_over_its_limit_is_refused_by_that_limit(cli, tmp_path, flag, megabytes, files):
    file = tmp_path / "large.png"
    file.write_bytes(b"\x89PNG" + bytes(megabytes * 1_000_000 // files))
    given = [flag, file] * files
    assert f"limit of {megabytes} MB" in cli("context", "preview", "Hello", *given, code=2).err


def test_a_framework_over_its_limit_is_not_saved(memora):
    with pytest.raises(InputError, match="limit of 1 MB"):
        memora.context.frameworks.edit("#" * 1_000_001)
    assert [listed.state for listed in memora.context.frameworks.list()] == ["active"]
