from pathlib import Path

import pytest
from helpers.llm_server import OVERFLOW, Call, Fault
from helpers.turns import assert_calls_are_answered, chat, store, stored, tool_use

from memora_cli import Memora
from memora_cli.store.conversations import Message, Role

PROMPT = "How often do we retry the refund callback?"
MEMORY = "A failed refund callback is retried three times, a minute apart."
RECALL = Call("recall_long_term_memory", {"query": PROMPT})
TOOL_FIRST = ("--set", "recall_engine.injection_manual_preset=tool_first")


@pytest.fixture
def ask(llm, cli):
    return lambda *arguments, **options: cli("ask", *arguments, "--conversation", "c", **options)


@pytest.fixture
def remembered(memora):
    return memora.add(MEMORY, uri="pay://retries", terms=["refund callback"])


def test_the_answer_uses_memories_and_the_next_turn_has_this_one(llm, ask, memora, remembered):
    llm.reply("三次 (pay://retries).", "Yes.")
    assert ask(PROMPT).out == "三次 (pay://retries).\n"
    assert MEMORY in llm.requests[0].text and llm.requests[0].body["max_tokens"] == 4096
    assert memora.replay("last").shown[0].status == "used"
    ask("Sure?")
    assert [one["content"] for one in llm.requests[1].messages[1:3]] == [PROMPT, "三次 (pay://retries)."]
    assert len(memora.context.manifests()) == 2


def test_under_tool_first_the_model_recalls_for_itself(llm, ask, memora, remembered):
    llm.reply(RECALL, "Three times.")
    assert ask(PROMPT, *TOOL_FIRST).out == "Three times.\n"
    first, second = llm.requests
    assert MEMORY not in first.text and MEMORY in second.messages[-1]["content"]
    assert_calls_are_answered(second.messages)
    turn = stored(memora, "c")
    assert [one.role for one in turn] == ["user", "assistant", "tool", "assistant"]
    assert remembered.id in turn[2].content and "three times" not in turn[2].content


def test_recall_its_tool_and_extraction_share_one_allowance(llm, cli, remembered):
    answers = [RECALL, RECALL, "Three times."]
    llm.default = lambda request: (
        answers.pop(0) if request.body.get("stream") else {"queries": [], "memories": []}
    )
    settings = ["cost_control.mode=quality", "cost_control.max_extra_llm_calls_per_turn=2"]
    settings += ["extraction.auto=true", "extraction.every_turns=1", "topic_segmentation.strategy=strategy_d"]
    answer = cli.json("ask", PROMPT, *(word for one in settings for word in ("--set", one)))
    assert (answer["text"], answer["tool_calls"], answer["extra_llm_calls"]) == ("Three times.", 2, 2)
    assert answer["extraction"]["read"] == 2
    assert llm.calls == 3 + 2 + 1  # the answer's rounds, the allowance, and the base extraction


@pytest.mark.usefixtures("no_embedder")
class TestTheLoop:
    def test_the_answer_streams_and_starts_a_conversation(self, llm, cli):
        llm.default = "one two three \x1b[2J"
        pieces = []
        with Memora() as memora:
            answer = memora.context.ask("count", on_text=pieces.append)
            assert (
                len(pieces) > 3
                and "".join(pieces) == answer.text == stored(memora, answer.conversation)[1].content
            )
        done = cli("ask", "count")
        assert "\x1b" not in done.out and "Go on with --conversation" in done.err

    def test_extraction_waits_until_it_is_due(self, llm, cli):
        llm.default = lambda request: "Fine." if request.body.get("stream") else {"memories": []}
        due = ("--conversation", "c", "--set", "extraction.auto=true", "--set", "extraction.every_turns=2")
        assert cli.json("ask", "one", *due)["extraction"] is None
        assert cli.json("ask", "two", *due)["extraction"]["read"] == 4

    def test_a_turn_keeps_the_framework_that_it_began_with(self, llm, ask):
        def publish_meanwhile(request):
            with Memora() as other:
                other.context.frameworks.edit('[[block]]\ntext = "New rules."\n[[block]]\nregion = "input"')
                other.context.frameworks.publish()
            return RECALL

        llm.reply(publish_meanwhile)
        ask("one")
        ask("two")
        assert ["New rules." in request.text for request in llm.requests] == [False, False, True]

    def test_on_overflow_the_oldest_exchanges_leave_the_window_but_not_the_store(self, llm, ask, memora):
        for n in range(8):
            answered = Message(Role.ASSISTANT, "ok " * 100)
            store(memora, "c", Message(Role.USER, f"question {n}."), *tool_use(f"t{n}", "fine"), answered)
        llm.default = lambda request: OVERFLOW if len(request.messages) > 16 else "Fits."
        done = ask("next")
        assert done.out == "Fits.\n" and "too long" in done.err and llm.calls > 2
        assert "question 7." in llm.requests[-1].text and "question 0." not in llm.requests[-1].text
        assert_calls_are_answered(llm.requests[-1].messages)
        assert len(stored(memora, "c")) == 34

    def test_a_large_result_is_read_in_pages_and_earlier_pages_make_room(self, llm, ask, memora):
        log = "".join(f"line {n} is fine\n" for n in range(20_000))
        store(memora, "c", Message(Role.USER, "read"), *tool_use("t", log), Message(Role.ASSISTANT, "Long."))
        offsets = [log.index(f"line {n} ") for n in range(1000, 8000, 1000)]
        llm.reply(*(Call("read_reference", {"reference": "tool-result:3", "offset": at}) for at in offsets))
        ask("look further", "--token-limit", 3000)
        last = llm.requests[-1]
        assert (
            "line 7000 is" in last.messages[-1]["content"] and "from offset" in last.messages[-1]["content"]
        )
        assert "line 1000 is" not in last.text and "look further" in last.text
        assert_calls_are_answered(last.messages)

    def test_faulty_calls_are_answered_with_what_is_wrong(self, llm, ask):
        calls = [Call("recall_long_term_memory"), Call("launch"), Call("read_reference", {"offset": "x"})]
        llm.reply([*calls, Call("read_reference", {"reference": "tool-result:9"})])
        assert ask("hi").out == "OK\n"
        assert [one["content"][:6] for one in llm.requests[1].messages[-4:]] == ["Error:"] * 4

    def test_a_model_that_keeps_calling_loses_its_tools(self, llm, ask):
        llm.default = lambda request: RECALL if "tools" in request.body else "Done."
        assert ask("hi", "--set", "context.max_tool_rounds=2").out == "Done.\n" and llm.calls == 3

    def test_a_prompt_that_is_stored_already_is_not_stored_twice(self, ask, memora):
        store(memora, "c", *chat(1), Message(Role.USER, "and now?"))
        ask("and now?")
        assert [one.content for one in stored(memora, "c")[2:]] == ["and now?", "OK"]

    def test_an_attachment_is_sent_and_only_its_name_is_stored(self, llm, ask, memora):
        Path("a.txt").write_text("the contents")
        ask("read", "--attach", "a.txt")
        assert "the contents" in llm.requests[0].text
        assert stored(memora, "c")[0].content == "read\n\n(attached: a.txt)"

    @pytest.mark.parametrize(
        ("script", "complaint"),
        [
            (Fault(400, "bad day"), "bad day"),
            (Fault(400, "this model does not support tools"), "context.supports_tools"),
            (OVERFLOW, "Nothing more can be left out"),
            ("", "no answer"),
        ],
    )
    def test_a_failed_answer_stores_no_turn(self, llm, ask, memora, script, complaint):
        llm.default = script
        assert complaint in ask("hi", code=3).err
        assert stored(memora, "c") == []

    def test_without_an_llm_it_says_what_to_set(self, cli):
        assert "llm.base_url" in cli("ask", "hi", code=2).err
