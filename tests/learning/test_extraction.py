"""Extraction by an LLM. The scripted one answers only for the messages that it was shown."""

import json
import threading

import pytest
from helpers.llm_server import Fault, Slow

from memora_cli import Memora
from memora_cli.errors import Conflict
from memora_cli.store import personas

TALK = [
    "Which database should the order service use?",
    "PostgreSQL fits the order service: it needs transactions.",
    "好，订单服务就用 PostgreSQL 16，不用 MySQL。",
    "明白，订单服务的数据库定为 PostgreSQL 16。",
    "我明天去杭州出差，帮我看看高铁。",
    "上海到杭州的高铁大约一小时。",
    "For the business trip to Hangzhou I want a window seat on the train.",
    "I'll look for a window seat on the high-speed train to Hangzhou.",
    "My cat Mochi is allergic to chicken.",
    "Then choose cat food made of fish.",
    "猫粮以后只买三文鱼的。",
    "好的，给 Mochi 只买三文鱼猫粮。",
]
TOPICS = [
    (
        {
            "type": "DECISION",
            "title": "订单数据库",
            "trigger": "choosing a database",
            "terms": ["database", "数据库"],
        },
        {1: "The order service needs a database.", 3: "订单服务使用 PostgreSQL 16。"},
    ),
    (
        {"type": "FACT", "title": "杭州出差", "trigger": "booking a train", "terms": ["Hangzhou", "杭州"]},
        {
            5: "用户明天坐高铁去杭州出差。",
            7: "For the business trip to Hangzhou the user wants a window seat on the train.",
        },
    ),
    (
        {
            "type": "PREFERENCE",
            "title": "Cat food",
            "trigger": "buying cat food",
            "terms": ["cat food", "猫粮"],
        },
        {9: "The cat Mochi is allergic to chicken.", 11: "猫粮只买三文鱼的。"},
    ),
]


def entry(facts, **fields):
    return {
        "content": " ".join(facts.values()),
        "facts": list(facts.values()),
        "messages": list(facts),
    } | fields


def asked(request):
    return json.loads(request.messages[1]["content"])


def numbers(request):
    return [message["number"] for message in asked(request)["messages"]]


def model(request):
    if "divide a conversation" in request.text:
        return {"topics": [{"first": 1, "last": 3}, {"first": 5, "last": 8}, {"first": 9, "last": 99}]}
    seen = [(fields, facts) for fields, facts in TOPICS if facts.keys() <= set(numbers(request))]
    if "single statement" in request.text:
        seen = [(fields, {number: facts[number]}) for fields, facts in seen for number in facts]
    return {"memories": [entry(facts, **fields, topics=[fields["title"]]) for fields, facts in seen]}


def flags(strategy, allowance=0, mode="quality", **more):
    settings = {
        "topic_segmentation.strategy": strategy,
        "cost_control.mode": mode,
        "cost_control.max_extra_llm_calls_per_turn": allowance,
        "llm.max_retries": 0,
    }
    settings |= {name.replace("__", "."): value for name, value in more.items()}
    return [f"--set={name}={value}" for name, value in settings.items()]


@pytest.fixture
def talk(cli, llm):
    llm.default = model
    messages = [
        {"role": ("user", "assistant")[at % 2], "content": text, "timestamp": "2026-03-04T12:00:00Z"}
        for at, text in enumerate(TALK)
    ]
    cli("conversation", "import", "-", "--conversation", "c", stdin=json.dumps(messages))
    return lambda *arguments, **options: cli.json("conversation", "extract", "c", *arguments, **options)


@pytest.fixture
def learn(cli, llm):
    """Say something, and have the LLM make this of it. `about` names the known memory that it means."""

    def learn(text, content=None, *, about=None, at=None, name="c", **fields):
        def answer(request):
            target = next(
                (entry["id"] for entry in asked(request)["known"] if about and about in str(entry)), None
            )
            return {
                "memories": [
                    {"content": content or text, "messages": numbers(request), "target": target} | fields
                ]
            }

        llm.reply(answer)
        cli("conversation", "add", name, text, *(["--at", at] if at else []))
        return cli.json("conversation", "extract", name)

    return learn


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        (flags("a", 9), 1),
        (flags("b", 9), 1),
        (flags("a_b_hybrid", 9), 1),
        (flags("c", 9), 3),
        (flags("c", 1), 2),
        (flags("strategy_d", 9), 4),
        (flags("strategy_d", 2), 3),
        (flags("strategy_d", 1), 2),
        (flags("strategy_d", 0), 1),
        (flags("c", 9, "low_cost"), 1),
        (flags("strategy_d", 9, "balanced"), 1),
        (flags("strategy_d", 9, "balanced", cost_control__allow_llm_topic_strategy_d=True), 4),
    ],
)
def test_three_topics_yield_three_memories_in_the_calls_that_the_gate_allows(talk, llm, settings, calls):
    done = talk(*settings)
    assert sorted(one["messages"] for one in done["memories"]) == [[1, 3], [5, 7], [9, 11]]
    assert llm.calls == done["llm_calls"] == calls
    read = [
        number
        for request in llm.requests
        if '"known"' in request.messages[1]["content"]
        for number in numbers(request)
    ]
    assert sorted(read) == list(range(1, 13))


def test_memories_are_complete_traceable_recalled_and_extracted_once(talk, cli, llm):
    assert talk("--dry-run")["count"] == 3
    assert cli.json("list") == []
    database, trip, _ = talk()["memories"]
    assert {name: database[name] for name in TOPICS[0][0]} == TOPICS[0][0]
    assert "明天（2026-03-05）" in trip["content"]
    assert cli.json("conversation", "show", "c")["messages"][2]["memories"] == [database["uri"]]
    assert cli.shown("订单服务用什么数据库？") == [database["uri"]]
    assert (talk()["count"], llm.calls) == (0, 2)
    assert len(cli.json("list", "--from-conversation", "c")) == 3


def test_hybrid_splits_a_memory_in_which_the_llm_mixed_topics(talk, llm):
    facts = {number: fact for _, facts in TOPICS for number, fact in facts.items()}
    del facts[1]
    mixed = {"memories": [entry(facts, terms=["PostgreSQL", "杭州", "猫粮"])]}
    llm.reply(mixed, mixed)
    assert talk(*flags("a"), "--dry-run")["count"] == 1
    assert [(one["messages"], one["terms"]) for one in talk()["memories"]] == [
        ([3], ["PostgreSQL"]),
        ([5, 7], ["杭州"]),
        ([9, 11], ["猫粮"]),
    ]


@pytest.mark.parametrize("parallel", [1, 2])
def test_batches_run_no_more_at_once_than_allowed(talk, llm, parallel, no_embedder):
    together = threading.Barrier(parallel, timeout=20)

    def waits(request):
        together.wait()
        return Slow(0.05, model)

    llm.reply(model, waits, waits)
    talk(*flags("strategy_d", 9, cost_control__max_reflection_parallel_llm_calls=parallel))
    assert llm.peak == parallel


@pytest.mark.parametrize(
    "failure",
    [
        Fault(500),
        "Error: quota exceeded",
        {"error": "busy"},
        {"error": {"code": 429}, "description": "Too many requests"},
        {"message": "Overloaded", "details": []},
        ["Rate limit reached"],
        {"memories": [{"action": "add"}]},
        "",
    ],
)
def test_a_failed_call_leaves_its_messages_pending_and_no_memory(talk, cli, llm, failure, no_embedder):
    llm.reply(failure)
    assert talk(*flags("a"), code=3)["pending"] == 12
    assert cli.json("list") == cli.json("review")["finds"] == []
    assert talk()["count"] == 3


def test_only_the_failed_batch_stays_pending(talk, llm, no_embedder):
    llm.default = lambda request: (
        Fault() if '"known"' in request.messages[1]["content"] and 5 in numbers(request) else model(request)
    )
    done = talk(*flags("strategy_d", 9), code=3)
    assert (done["count"], done["pending"], done["llm_calls"]) == (2, 4, 3)
    llm.default = model
    assert [one["messages"] for one in talk()["memories"]] == [[5, 7]]


def test_a_failed_division_falls_back_to_one_batch(talk, llm, no_embedder):
    llm.reply("no idea")
    assert (talk(*flags("strategy_d", 9))["count"], llm.calls) == (3, 2)


def test_a_long_conversation_is_read_in_rounds(talk, llm, no_embedder):
    llm.default = {"memories": []}
    assert talk(*flags("a", extraction__max_input_tokens=200))["pending"] == 0
    assert llm.calls > 1
    assert [number for request in llm.requests for number in numbers(request)] == list(range(1, 13))


def test_no_more_memories_are_kept_than_the_setting_allows(talk, no_embedder):
    assert talk(*flags("a", extraction__max_memories=2))["count"] == 2


def test_two_extractions_at_once_store_the_memories_once(talk, memora, llm, no_embedder):
    def rival_is_quicker(request):
        with Memora() as rival:
            rival.conversations.extract("c")
        return model(request)

    llm.reply(rival_is_quicker)
    with pytest.raises(Conflict):
        memora.conversations.extract("c")
    assert memora.memories.count() == 3


def test_a_failure_during_automatic_extraction_is_only_a_notice(talk, cli, llm, no_embedder):
    llm.reply(Fault())
    done = cli("conversation", "add", "c", "bye", *flags("a", extraction__auto=True))
    assert "13 messages could not be read" in done.err


@pytest.mark.parametrize(
    ("claim", "doubt"),
    [
        ({"content": "The user is a vegetarian.", "messages": [3]}, "vegetarian"),
        ({"content": "订单服务使用 PostgreSQL 17。", "messages": [3]}, '"17"'),
        ({"content": "PostgreSQL fits the order service.", "messages": [2]}, "nothing that a user said"),
        ({"content": "The user is a vegetarian.", "messages": [77]}, "nothing that a user said"),
    ],
)
def test_what_the_messages_do_not_support_waits_for_review(talk, cli, llm, claim, doubt):
    llm.reply({"memories": [claim]})
    assert talk()["stored"] == 0
    assert doubt in cli("review").text


@pytest.mark.parametrize(
    "text", ["Hi, how are you?", "Hello! Which database do we use?", "好的，谢谢", "用哪个数据库？"]
)
def test_a_copied_greeting_or_question_waits_for_review(cli, llm, text):
    cli("conversation", "add", "chat", text)
    llm.reply({"memories": [{"content": text, "messages": [1]}]})
    assert cli.json("conversation", "extract", "chat", *flags("a"))["stored"] == 0
    assert "not a statement" in cli("review").text


CAT = "The cat Mochi is allergic to chicken."


@pytest.mark.parametrize(
    "reply",
    [
        [{"content": CAT}],
        {"content": CAT, "messages": ["#9"]},
        {"memories": [CAT]},
        {"memories": [{"summary": CAT, "keyFacts": [CAT], "source_messages": [9]}, {"note": "that is all"}]},
        {"memory": [{"text": CAT, "messages": [77], "action": "ADD"}]},
        {"result": {"items": [{"Content": CAT, "terms": {"en": ["cat"], "zh": ["猫"]}}]}, "skipped": []},
        f'```json\n[{{"content": "{CAT}", "messages": [9,],}},]\n```',
        f'Sure! I found [1] thing:\n{{"memories": [{{"content": "{CAT}"}}]}}\nAnything else?',
    ],
)
def test_an_answer_that_strays_from_the_form_is_still_read_and_traced(talk, llm, reply):
    llm.reply(reply)
    [memory] = talk()["memories"]
    assert (memory["content"], memory["messages"], memory["doubt"]) == (CAT, [9], None)


@pytest.mark.parametrize("reply", [[], {"items": []}, {"memories": [{"content": CAT, "action": "NOOP"}]}])
def test_an_answer_that_keeps_nothing_is_no_failure(talk, llm, reply, no_embedder):
    llm.reply(reply)
    done = talk()
    assert (done["count"], done["pending"]) == (0, 0)


@pytest.mark.parametrize(
    "reply",
    [[{"start": 1}, {"start": "5"}, {"start": 9}], {"segments": [{"range": [n, n + 3]} for n in (1, 5, 9)]}],
)
def test_topics_are_read_under_other_names(talk, llm, reply, no_embedder):
    llm.reply(reply)
    assert talk(*flags("strategy_d", 9))["llm_calls"] == 4


def test_terms_in_one_string_are_split(learn, no_embedder):
    [memory] = learn("I am allergic to peanuts.", keywords="花生，peanut, allergy")["memories"]
    assert memory["terms"] == ["花生", "peanut", "allergy"]


def test_a_find_says_when_it_would_replace_a_memory_of_every_project(learn, cli):
    cli("add", "The API timeout is 30 seconds.")
    cli("conversation", "add", "c", "--project", "shop")
    [find] = learn("The API timeout is 60 seconds.")["memories"]
    assert "contradict" in find["doubt"] and "wider scope" in find["doubt"]


def test_faulty_details_are_left_out_and_secrets_too(learn):
    faulty = {"type": "OPINION", "event_at": "soon", "terms": [{"a": 1}], "action": "update", "priority": 0}
    [memory] = learn("Deploy with the blue pipeline.", title="ghp_" + "a1B2" * 9, **faulty)["memories"]
    assert (memory["type"], memory["terms"], memory["priority"], memory["action"]) == ("FACT", [], 2, "add")
    assert memory["title"] == "[redacted]"


def test_an_extracted_memory_is_updated_then_superseded(learn, cli):
    [first] = learn("The order service uses PostgreSQL.")["memories"]
    fuller = "The order service uses PostgreSQL with two replicas."
    assert learn(fuller, action="update", about="PostgreSQL")["memories"][0]["uri"] == first["uri"]
    assert cli.json("get", first["uri"])["content"] == fuller
    [new] = learn("The order service moved to MySQL.", action="supersede", about="PostgreSQL")["memories"]
    assert cli.json("get", first["uri"])["status"] == "archived"
    assert cli.shown("Which database does the order service use?") == [new["uri"]]


def test_a_change_to_a_part_of_a_long_memory_waits_beside_it(learn, cli, no_embedder):
    rules = "The order service uses PostgreSQL. " + "Keep every function short and plain. " * 50
    cli("add", rules, "--uri", "rules://all")
    [find] = learn("The order service moved to MySQL.", action="update", about="PostgreSQL")["memories"]
    assert (find["action"], find["doubt"]) == ("add", "it changes a part of rules://all")


@pytest.mark.parametrize("status", ["activate", "suppress"])
def test_a_repetition_adds_nothing_even_if_the_llm_says_add(learn, cli, status):
    cli("add", "The order service uses PostgreSQL in production.", "--uri", "db://orders")
    cli(status, "db://orders")
    done = learn("the order service uses PostgreSQL")
    assert (done["memories"], done["known"][0]["target"]["uri"]) == ([], "db://orders")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("We use pnpm, not npm.", "We use npm, not pnpm."),
        ("The API timeout is 30 seconds.", "The API timeout is 60 seconds."),
        ("Run the linter before the tests.", "Run the linter after the tests."),
        ("用户喜欢喝咖啡。", "用户不喜欢喝咖啡。"),
    ],
)
def test_a_contradiction_is_never_taken_for_a_repetition(learn, old, new):
    learn(old)
    [find] = learn(new)["memories"]
    assert "contradict" in find["doubt"]
    assert (find["action"], find["target"]["content"]) == ("supersede", old)


def test_words_scattered_through_a_memory_are_no_repetition(learn, cli):
    cli("add", "The API timeout is 30 seconds, and the database timeout is 60 seconds.")
    assert learn("The API timeout is 60 seconds.")["known"] == []


def test_what_has_expired_can_be_learned_again(learn, cli):
    cli("add", "The office is closed.", "--expires", "2020-01-01")
    assert learn("The office is closed.")["stored"] == 1


@pytest.mark.parametrize(("how", "status"), [([], "archived"), (["--keep-both"], "active")])
def test_replacing_what_a_person_wrote_waits_for_review(learn, cli, how, status):
    cli("add", "The order service uses PostgreSQL.", "--uri", "db://orders")
    [find] = learn("The order service moved to MySQL.", action="supersede", about="PostgreSQL")["memories"]
    assert "a person wrote" in find["doubt"]
    assert len(cli.json("list")) == 1
    cli("review", "accept", find["id"], *how)
    assert (cli.json("get", "db://orders")["status"], cli.json("get", find["id"])["status"]) == (
        status,
        "active",
    )


@pytest.mark.parametrize(("action", "left"), [("supersede", ["add"]), ("update", [])])
def test_a_deleted_memorys_text_does_not_live_on_in_a_find(learn, cli, action, left):
    cli("add", "The order service uses PostgreSQL.", "--uri", "db://orders")
    assert learn("The order service uses PostgreSQL 16.", action=action, about="PostgreSQL")["waiting"]
    cli("delete", "db://orders", "--yes")
    assert [one["outcome"] for one in cli.json("review", "accept", "--all")] == left


def test_what_rests_only_on_messages_read_before_is_not_found_again(learn):
    learn("The order service uses PostgreSQL.")
    done = learn("Thanks.", "PostgreSQL is the order database.", messages=[1])
    assert done["memories"] == []


def test_extraction_works_without_an_embedder_and_reading_again_adds_nothing(talk, no_embedder):
    assert talk()["count"] == 3
    again = talk("--again")
    assert (again["read"], again["count"], len(again["known"])) == (12, 0, 3)


def test_an_old_transcript_does_not_overrule_a_newer_memory(learn):
    learn("The order service uses PostgreSQL.", at="2026-03-01")
    done = learn(
        "The order service uses MySQL.", at="2025-01-01", name="old", action="supersede", about="Post"
    )
    assert "said later" in done["memories"][0]["doubt"]


def test_another_users_memories_never_reach_the_llm(learn, cli, llm):
    cli("add", "The order service uses Oracle.", "--user", "bob")
    assert learn("The order service uses PostgreSQL.")["count"] == 1
    assert "Oracle" not in llm.requests[0].text


@pytest.mark.parametrize(("on", "allowance", "calls"), [(True, 1, 2), (True, 0, 1), (False, 1, 1)])
def test_a_persona_reading_needs_its_setting_and_the_gate(talk, cli, memora, llm, on, allowance, calls):
    def reads(request):
        name = next(iter(asked(request)["memories"]))
        return {"readings": [{"memory": name, "agent": "dba", "text": "Plan the backups."}]}

    personas.put(memora.workspace.db, personas.Persona("dba", None, "You run the databases."))
    llm.reply(model, reads)
    talk(*flags("a", allowance, extraction__persona_interpretation=on))
    assert llm.calls == calls

    def block(agent):
        setting = "--set=extraction.persona_interpretation=true"
        return cli.json("recall", "订单服务用什么数据库？", "--agent", agent, setting)["block"]

    assert ("Plan the backups." in block("dba")) == (calls == 2)
    assert "PostgreSQL" in block("writer")
    assert "backups" not in block("writer")
