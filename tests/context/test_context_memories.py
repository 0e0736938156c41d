import json
from pathlib import Path

import pytest
from helpers.turns import assert_calls_are_answered, chat, region, roles_of, store, text_of

from memora_cli.context.regions import message_tokens
from memora_cli.errors import StoreError

PROMPT = "How often do we retry the refund callback?"
MEMORY = "A failed refund callback is retried three times, a minute apart."
OVERRIDE = "recall_engine.injection_delivery_override"


@pytest.fixture
def compiled(cli, memora):
    memora.add(MEMORY, uri="pay://retries", terms=["refund callback"])

    def run(*arguments, prompt=PROMPT, **settings):
        flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        return cli.json("context", "compile", prompt, *arguments, *flags)

    return run


def test_memories_come_as_material_and_their_recall_is_logged(cli, memora, compiled):
    request = compiled()
    manifest = request["manifest"]
    assert f'{PROMPT}\n\n<memora query_id="{manifest["query_id"]}">' in text_of(request, "user")
    assert manifest["hits"]["memories"] == 1
    assert [one.uri for one in memora.replay(manifest["query_id"]).shown] == ["pay://retries"]
    assert [one["uri"] for one in cli.json("context", "preview", PROMPT)["memories"]] == ["pay://retries"]
    assert MEMORY in text_of(compiled(**{"recall.display.style": "pointers"}))
    assert MEMORY not in text_of(compiled(prompt="Write a haiku on autumn leaves."))


def test_a_manifest_holds_no_word_of_a_memory_or_the_prompt(memora, compiled):
    event = memora.add(
        "Refund callback outage lasted two hours.", terms=["refund callback"], event_at="2024-05-02"
    )
    manifest = json.dumps(compiled()["manifest"])
    assert event.id in manifest and "refund" not in manifest.lower()


@pytest.mark.parametrize(
    ("override", "provider", "resolved", "roles", "holder"),
    [
        ("auto", "openai", "extra_user_content", ["user"], 0),
        ("user_message_before", "other", "user_message_before", ["user", "user"], 0),
        ("user_message_after", "other", "user_message_after", ["user", "user"], 1),
        ("fake_tool_call", "openai", "fake_tool_call", ["user", "assistant", "tool"], 2),
        ("fake_tool_call", "deepseek", "fake_tool_call", ["user", "assistant", "tool"], 2),
        ("fake_tool_call", "gemini", "user_message_before", ["user", "user"], 0),
        ("fake_tool_call", "other", "extra_user_content", ["user"], 0),
    ],
)
def test_delivery_degrades_with_a_reason_and_is_never_the_system(
    compiled, override, provider, resolved, roles, holder
):
    request = compiled(**{OVERRIDE: override, "context.provider": provider})
    delivery = request["manifest"]["delivery"]
    assert delivery["resolved"] == resolved
    assert bool(delivery["reason"]) == (override not in ("auto", resolved))
    assert roles_of(request) == ["system", *roles]
    assert [MEMORY in one["content"] for one in request["messages"]] == [
        n == holder for n in range(-1, len(roles))
    ]
    assert ("reasoning_content" in str(request["messages"])) == (provider == "deepseek")
    assert_calls_are_answered(request["messages"])
    assert sum(map(message_tokens, request["messages"])) <= request["manifest"]["tokens"]


def test_the_provider_is_read_from_the_models_name_and_tools_may_be_missing(compiled):
    def resolved(**settings):
        return compiled(**{OVERRIDE: "fake_tool_call"}, **settings)["manifest"]["delivery"]["resolved"]

    assert resolved(**{"llm.model": "google/Gemini-2.5-pro"}) == "user_message_before"
    assert resolved(**{"llm.model": "deepseek-chat"}) == "fake_tool_call"
    assert (
        resolved(**{"llm.model": "deepseek-chat", "context.supports_tools": "false"}) == "extra_user_content"
    )


def test_memories_join_an_image_as_a_further_part(compiled):
    Path("a.gif").write_bytes(b"GIF89a" + bytes(20))
    parts = compiled("--attach", "a.gif", **{"context.supports_images": "true"})["messages"][-1]["content"]
    assert [part["type"] for part in parts] == ["image_url", "text", "text"] and MEMORY in parts[2]["text"]


def test_automatic_recall_is_set_per_scene(compiled):
    off = {"context.group.auto_recall": "false"}
    assert MEMORY in text_of(compiled(**off))
    request = compiled("--scene", "group", **off)
    assert MEMORY not in text_of(request) and "auto_recall is off" in region(request, "memories")["detail"]


def test_headroom_feeds_preset_routing(compiled):
    auto = {"recall_engine.injection_routing_mode": "auto"}
    assert compiled(**auto)["manifest"]["preset"] != "low_cost"
    assert compiled("--token-limit", 400, **auto)["manifest"]["preset"] == "low_cost"


def test_tool_first_injects_nothing_where_the_model_can_call_the_tool(compiled):
    preset = {"recall_engine.injection_manual_preset": "tool_first"}
    assert MEMORY not in text_of(compiled("--tools", **preset))
    unasked = compiled(**preset)
    assert MEMORY not in text_of(unasked)
    assert [tool["function"]["name"] for tool in unasked["tools"]] == ["recall_long_term_memory"]
    assert MEMORY in text_of(compiled(**preset, **{"context.supports_tools": "false"}))


def test_memories_outrank_old_turns(memora, compiled):
    store(memora, "c", *chat(20, filler=60))
    text = text_of(compiled("--conversation", "c", "--token-limit", 800))
    assert MEMORY in text and "question 20." in text and "question 1." not in text


def test_a_block_that_is_denser_than_the_prompt_is_cut_to_fit_and_logged_as_sent(memora, compiled):
    for n in range(3):
        memora.add(f"第{n}条：" + "退款回调失败之后最多重试三次。" * 12, terms=["refund callback"])
    request = compiled("--token-limit", 520)
    manifest = request["manifest"]
    assert region(request, "memories")["verdict"] == "selected" and manifest["tokens"] <= 520
    shown = memora.replay(manifest["query_id"]).shown
    assert len(shown) == manifest["hits"]["memories"] < 4 and all(
        one.uri in text_of(request) for one in shown
    )
    assert region(compiled("--token-limit", 160), "memories")["verdict"] == "budget_exceeded"


def test_a_failed_recall_only_leaves_memories_out(cli, compiled, monkeypatch):
    def broken(*arguments):
        raise StoreError("the index is damaged.")

    monkeypatch.setattr("memora_cli.recall.pipeline.run", broken)
    assert "the index is damaged" in cli("context", "compile", PROMPT).err
    request = compiled()
    assert PROMPT in text_of(request) and region(request, "memories")["detail"] == "recall failed"


def test_an_event_brings_its_predecessor_and_the_latest_event(memora, compiled):
    events = {
        "2024-01-01": ("Lunch moved to noon.", {}),
        "2024-02-01": ("The office got new chairs.", {}),
        "2024-02-10": ("An archived picnic.", {"status": "archived"}),
        "2024-02-20": ("Bo's private party.", {"agent": "bo"}),
        "2024-03-01": ("The Zephyr cluster went down.", {"terms": ["Zephyr"]}),
        "2024-04-01": ("A cat visited.", {}),
        "2024-05-01": ("The choir sang.", {}),
        "2999-01-01": ("A planned parade.", {}),
    }
    for day, (text, fields) in events.items():
        memora.add(text, event_at=day, **fields)

    def told(*arguments, prompt="Why did the Zephyr cluster go down?", **settings):
        sent = text_of(compiled(*arguments, prompt=prompt, **settings))
        return [day for day, (text, _) in events.items() if text in sent]

    assert told() == ["2024-02-01", "2024-03-01", "2024-05-01"]
    assert told(**{"context.timeline": "off"}) == ["2024-03-01"]
    assert told(prompt=PROMPT) == []
    assert told(prompt=PROMPT, **{"context.timeline": "always"}) == ["2024-05-01"]
    needed = compiled(prompt="Why did the Zephyr cluster go down?")["manifest"]["tokens"]
    assert told("--token-limit", needed - 20) == ["2024-03-01", "2024-05-01"]
