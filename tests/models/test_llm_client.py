import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.llm_server import OVERFLOW, Call, Fault, HangUp, Raw, Slow

from memora_cli import Memora
from memora_cli.errors import ModelLate, ProviderError
from memora_cli.models import endpoint
from memora_cli.models.endpoint import ContextOverflow
from memora_cli.models.llm import Denied, Gate, Llm, Purpose
from memora_cli.models.replies import parse_json

HELLO = [{"role": "user", "content": "Hello"}]
TOKEN = "ghp_" + "a1B2" * 9


def client(**settings):
    return Llm(Memora(settings={f"llm.{key}": it for key, it in settings.items()}).workspace.settings.llm)


def gate(**settings):
    dotted = {f"cost_control.{key}": value for key, value in settings.items()}
    return Gate(Memora(settings=dotted).workspace.settings.cost_control)


def events(*deltas, end="data: [DONE]\n\n"):
    lines = [f"data: {json.dumps({'choices': [{'delta': delta}]})}\r\n\r\n" for delta in deltas]
    return Raw("".join(lines) + end, "text/event-stream")


def test_a_request_names_the_model_carries_the_key_and_holds_no_secret(llm, monkeypatch):
    monkeypatch.setenv("THE_KEY", " key-of-the-test\n")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,+{TOKEN}"}}
    messages = [{"role": "user", "content": [{"type": "text", "text": f"用 {TOKEN} 发布"}, image]}]
    llm.reply("好的")
    assert client(api_key_env="THE_KEY").complete(messages, model="other") == "好的"
    [request] = llm.requests
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", "other")
    assert request.headers["Authorization"] == "Bearer key-of-the-test"
    text, sent_image = request.messages[0]["content"]
    assert TOKEN not in text["text"]
    assert sent_image == image


@pytest.mark.parametrize("ending", ["/", "/chat/completions"])
def test_the_address_may_be_pasted_whole(llm, ending):
    client(base_url=llm.url + ending).complete(HELLO)
    assert llm.requests[0].path == "/v1/chat/completions"
    assert "Authorization" not in llm.requests[0].headers


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_url": ""}, "no LLM is configured"),
        ({"base_url": "my server"}, "llm.base_url must be an address"),
        ({"api_key_env": "NEVER_SET"}, "llm.api_key_env names is unset"),
    ],
)
def test_settings_that_cannot_work_are_named_before_any_call(llm, settings, message):
    with pytest.raises(ProviderError, match=message):
        client(**settings).complete(HELLO)
    assert llm.calls == 0


def test_a_proxy_setting_that_cannot_work_is_an_error_but_not_for_this_machine(llm, monkeypatch):
    monkeypatch.setenv("all_proxy", llm.url.replace("http", "gopher"))
    monkeypatch.setenv("no_proxy", "")
    assert client().complete(HELLO) == "OK"
    monkeypatch.setattr(endpoint, "_LOOPBACK", "none")
    with pytest.raises(ProviderError, match="ALL_PROXY"):
        client().complete(HELLO)


def test_passing_faults_are_retried_with_growing_pauses(llm, pauses):
    llm.reply(Fault(503), HangUp(), "at last")
    assert client().complete(HELLO) == "at last"
    assert pauses == [0.25, 0.5]


def test_retry_after_is_honoured(llm, pauses):
    llm.reply(Fault(429, retry_after=7))
    assert client().complete(HELLO) == "OK"
    assert pauses == [7]


def test_retries_are_bounded_in_number_and_in_time(llm, pauses):
    llm.default = Fault(500, "on fire")
    with pytest.raises(ProviderError, match="HTTP 500: on fire"):
        client(max_retries=3).complete(HELLO)
    assert llm.calls == 4
    llm.default = Fault(429, retry_after=3600)
    pauses.clear()
    with pytest.raises(ProviderError, match="HTTP 429"):
        client(timeout_ms=60_000).complete(HELLO)
    assert llm.calls == 6
    assert sum(pauses) <= 30


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (Fault(401, "bad key key-of-the-test\x1b[2J"), ProviderError, "llm.api_key_env"),
        (Fault(404), ProviderError, "llm.base_url and llm.model"),
        (Fault(501, "not supported"), ProviderError, "not supported"),
        (OVERFLOW, ContextOverflow, "context length"),
        (Fault(400, "Range of input length should be [1, 30720]"), ContextOverflow, "input length"),
        (Raw('{"error": {"code": 402, "message": "No credits"}}'), ProviderError, "402: No credits"),
        (Raw('{"choices": [{"error": {"code": 502, "message": "Down"}}]}'), ProviderError, "502: Down"),
        (Raw('{"error": {"code": 400, "message": "maximum context is 8k"}}'), ContextOverflow, "8k"),
        (Raw('{"choices": [{"message": {}, "finish_reason": "length"}]}'), ProviderError, "max_tokens"),
    ],
)
def test_a_lasting_fault_is_explained_and_not_retried(llm, monkeypatch, fault, error, message):
    monkeypatch.setenv("THE_KEY", "key-of-the-test")
    llm.default = fault
    with pytest.raises(error, match=message) as raised:
        client(api_key_env="THE_KEY").complete(HELLO)
    assert llm.calls == 1
    assert "key-of-the-test" not in str(raised.value)
    assert str(raised.value).isprintable()


def test_an_overflow_is_recognised_under_any_status(llm, pauses):
    llm.default = Fault(500, "the request exceeds the available context size")
    with pytest.raises(ContextOverflow, match="context size"):
        client().complete(HELLO)


def test_a_reply_over_the_limit_is_refused_whole_or_streamed(llm, monkeypatch):
    monkeypatch.setattr(endpoint, "_MAX_REPLY_BYTES", 1_000_000)
    llm.default = Raw("data: " + "x" * 1_000_000, "text/event-stream")
    with pytest.raises(ProviderError, match="limit of 1 MB"):
        client().complete(HELLO)
    with pytest.raises(ProviderError, match="limit of 1 MB"):
        client().stream(HELLO, on_text=len)


@pytest.mark.parametrize("script", [Slow(60), Raw(" " * 6000, drip=0.01)], ids=["silent", "dripping"])
def test_the_timeout_covers_the_whole_call(llm, script):
    llm.reply(script)
    with pytest.raises(ModelLate, match="within 200 ms"):
        client(timeout_ms=200).complete(HELLO)


@pytest.mark.parametrize("body", ["<html>", "[]", '{"choices": []}', '{"choices": [{"message": null}]}'])
def test_an_answer_of_another_shape_is_empty(llm, body):
    llm.reply(Raw(body))
    assert client().complete(HELLO) == ""


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('{"a": 1}', {"a": 1}),
        ('Here you are:\n```json\n{"a": 1}\n```\nAnything else?', {"a": 1}),
        ('<think>Perhaps {"a": 0, "b": 0}?</think>\n{"a": 1}', {"a": 1}),
        ('Perhaps {"a": 0, "b": 0}?\n</think>\n{"a": 1}', {"a": 1}),
        ('See [1]. 结果是 {"a": [2, 3]}。', {"a": [2, 3]}),
        ('{"a": "two\nlines in ``` and <think>"}', {"a": "two\nlines in ``` and <think>"}),
        ('{"cut": [{"a": 1}, {"b":', None),
        ('<think>it never ends {"a": 1}', None),
        ("[" * 5000, None),
    ],
    ids=range(9),
)
def test_json_is_found_in_a_loose_reply(reply, value):
    assert parse_json(reply) == value


def test_a_stream_passes_the_answer_on_in_pieces_and_hides_reasoning(llm):
    llm.reply("<think>Let me see.</think>\n\n答案是\u2028 forty-two.")
    pieces = []
    reply = client().stream(HELLO, on_text=pieces.append)
    assert "".join(pieces) == reply.text == "答案是\u2028 forty-two."
    assert len(pieces) > 1


def test_streamed_tool_calls_are_put_together(llm):
    llm.reply([Call("recall", {"query": "数据库迁移"}), Call("get", {"uri": "team://ci"})])
    reply = client().stream(HELLO, tools=[{"type": "function"}], on_text=pytest.fail)
    assert [(call.name, parse_json(call.arguments)) for call in reply.tool_calls] == [
        ("recall", {"query": "数据库迁移"}),
        ("get", {"uri": "team://ci"}),
    ]
    assert set(reply.message()) == {"role", "content", "tool_calls"}


def test_reasoning_and_signatures_go_back_with_a_tool_call(llm):
    signature = {"signature": TOKEN}
    call = {"function": {"name": "recall", "arguments": {"query": "ci"}}, "extra_content": signature}
    llm.reply(events({"reasoning_content": "Look "}, {"reasoning_content": "it up."}, {"tool_calls": [call]}))
    client().complete([client().stream(HELLO, on_text=pytest.fail).message()])
    [sent] = llm.requests[1].messages
    assert sent["reasoning_content"] == "Look it up."
    assert sent["tool_calls"] == [
        {
            "id": "call_0",
            "type": "function",
            "function": {"name": "recall", "arguments": '{"query": "ci"}'},
            "extra_content": signature,
        }
    ]


def part(call_id, name, arguments):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize("ids", [("a", "b"), ("", ""), ("a", "a")])
def test_parallel_calls_under_one_index_stay_apart(llm, ids):
    llm.reply(
        events(part(ids[0], "recall", '{"q": 1}'), part(ids[1], "recall", '{"q":'), part("", "", " 2}"))
    )
    calls = client().stream(HELLO, on_text=pytest.fail).tool_calls
    assert [parse_json(call.arguments) for call in calls] == [{"q": 1}, {"q": 2}]
    assert len({call.id for call in calls}) == 2


def test_a_name_that_is_repeated_in_each_part_makes_one_call(llm):
    llm.reply(events(*(part("a", "recall", piece) for piece in ("", '{"q":', " 1}", ""))))
    assert [call.arguments for call in client().stream(HELLO, on_text=pytest.fail).tool_calls] == ['{"q": 1}']


def test_extra_fields_go_with_every_request(cli, llm, home):
    home.mkdir()
    (home / "config.toml").write_text('[llm.extra_body]\nmodel = "no"\nthinking = {type = "disabled"}\n')
    client().complete(HELLO)
    assert llm.requests[0].body == {"model": "scripted", "messages": HELLO, "thinking": {"type": "disabled"}}
    cli("config", "set", "llm.extra_body", '{"reasoning_effort": "none"}')
    client().stream(HELLO, on_text=len)
    assert llm.requests[1].body["reasoning_effort"] == "none"
    assert "JSON object" in cli("config", "set", "llm.extra_body", "[1]", code=2).err


def test_a_server_that_does_not_stream_is_understood(llm):
    llm.reply(Raw('{"choices": [{"message": {"content": "whole"}}]}'))
    assert client().stream(HELLO, on_text=len).text == "whole"


@pytest.mark.parametrize(
    ("end", "message"), [("", "broke off"), ('data: {"error": "no room"}\n\n', "no room")]
)
def test_a_stream_that_fails_midway_is_an_error(llm, end, message):
    llm.reply(events({"content": "The first half"}, end=end))
    with pytest.raises(ProviderError, match=message):
        client().stream(HELLO, on_text=len)


def test_the_token_limit_goes_by_the_name_that_the_model_wants(llm):
    llm.reply(Fault(400, "Use 'max_completion_tokens' instead."))
    client().stream(HELLO, on_text=len, max_tokens=50)
    assert [request.body.get("max_completion_tokens") for request in llm.requests] == [None, 50]


@pytest.mark.parametrize(
    ("settings", "permitted"),
    [
        ({"mode": "low_cost", "allow_llm_reranker_in_passive_recall": True}, set()),
        ({"mode": "balanced"}, set()),
        ({"mode": "balanced", "allow_llm_reranker_in_passive_recall": True}, {Purpose.RERANK}),
        (
            {"mode": "balanced", "allow_llm_topic_strategy_d": True},
            {Purpose.TOPIC_STRATEGY_D, Purpose.REFLECTION_BATCH},
        ),
        ({"mode": "quality"}, set(Purpose)),
        ({"mode": "quality", "max_extra_llm_calls_per_turn": 0}, set()),
    ],
)
def test_the_mode_and_the_allowance_must_both_pass(settings, permitted):
    turn = gate(**{"max_extra_llm_calls_per_turn": 2} | settings)
    assert {purpose for purpose in Purpose if turn.refusal(purpose) is None} == permitted


def test_a_slot_is_freed_by_a_failure_or_cancellation_and_spent_by_any_answer(llm):
    turn = gate(mode="quality", max_extra_llm_calls_per_turn=1)
    llm.reply(Fault(400), Raw("not even JSON"))
    with pytest.raises(ProviderError), turn.reserve(Purpose.RERANK):
        client().complete(HELLO)
    with pytest.raises(KeyboardInterrupt), turn.reserve(Purpose.RERANK):
        raise KeyboardInterrupt
    assert (turn.used, turn.remaining) == (0, 1)
    with turn.reserve(Purpose.RERANK):
        client().complete(HELLO)
    with pytest.raises(Denied, match="has spent that"), turn.reserve(Purpose.RERANK):
        client().complete(HELLO)
    assert (turn.used, llm.calls) == (1, 2)


def test_the_gate_holds_under_concurrency(llm):
    turn, model = gate(mode="quality", max_extra_llm_calls_per_turn=3), client()
    start, all_have_asked = threading.Barrier(24), threading.Barrier(24)

    def ask(_):
        start.wait(60)
        try:
            with turn.reserve(Purpose.REWRITE):
                all_have_asked.wait(60)
                return model.complete(HELLO)
        except Denied:
            all_have_asked.wait(60)
            return "denied"

    with ThreadPoolExecutor(24) as pool:
        assert sorted(pool.map(ask, range(24))) == ["OK"] * 3 + ["denied"] * 21
    assert (llm.calls, turn.used, turn.remaining) == (3, 3, 0)
