import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")


def found(memora, text, **options):
    memora.conversations.add("c", text, **options)
    return memora.conversations.extract("c").waiting


@pytest.mark.parametrize(
    ("message", "kind", "content"),
    [
        ("Thanks. Remember that staging runs on port 8443.", "FACT", "staging runs on port 8443."),
        ("Please remember:\nmy timezone is CET", "FACT", "my timezone is CET"),
        ("Remember that we decided to drop Python 3.9.", "DECISION", "we decided to drop Python 3.9."),
        ("We decided to ship on Tuesdays. Can you fix the test?", "DECISION", None),
        ("ok, from now on use pnpm, not npm", "PREFERENCE", "from now on use pnpm, not npm"),
        (
            "By the way, remember that the deploy might take an hour.",
            "FACT",
            "the deploy might take an hour.",
        ),
        ("Can you remember that I'm vegetarian?", "FACT", "I'm vegetarian"),
        ("I want you to remember that prod is read-only.", "FACT", "prod is read-only."),
        ("Don't forget that prod is read-only.", "FACT", "prod is read-only."),
        ("From now on be brief, ok?", "PREFERENCE", "From now on be brief"),
        ("The team decided to use Postgres because Mongo might lose data.", "DECISION", None),
        ("麻烦你记住我的生日是三月五日。", "FACT", "我的生日是三月五日。"),
        ("你要记住这一点：部署可能需要一个小时。", "FACT", "部署可能需要一个小时。"),
        ("生产库不能直接改，记住。", "FACT", "生产库不能直接改"),
        ("提交信息以后都写英文，好吗？", "PREFERENCE", "提交信息以后都写英文"),
        ("我们最后还是决定用 Kafka。", "DECISION", None),
        ("Never commit to main directly.", "PREFERENCE", None),
        ("请记住：测试环境的端口是 8443。", "FACT", "测试环境的端口是 8443。"),
        ("以后都用中文写提交信息。", "PREFERENCE", None),
        ("以後提交之前都要跑測試。", "PREFERENCE", None),
        ("我们决定订单服务使用 PostgreSQL。你觉得呢？", "DECISION", "我们决定订单服务使用 PostgreSQL。"),
    ],
)
def test_explicit_statements_are_caught(memora, message, kind, content):
    [find] = found(memora, message)
    assert (find.memory.type, find.memory.content) == (kind, content or message.split(" Can")[0])


@pytest.mark.parametrize(
    "message",
    [
        "Do you remember that bug in the parser?",
        "I can't remember that flag's name.",
        "Can you remember that bug in the parser?",
        "I always remember that outage in May.",
        "From now on.",
        "我们还没决定用哪个队列。",
        "Remember to push the branch.",
        "Remember that.",
        "Please do this from now on.",
        "If we decided to use Redis, the cache would be shared.",
        "Implement the parser as we agreed earlier.",
        "We decided to skip the linter for now.",
        "Never mind the failing test.",
        "Always fails on the second run.",
        'Change the label to "From now on we bill monthly".',
        "```\n// we decided to inline this helper\n```",
        "> We decided to close the ticket.",
        "记住了，谢谢。",
        "记住密码的复选框坏了。",
        "重启以后都报错。",
        "以后再说吧，都不着急。",
        "以后都这样做。",
        "我们决定用 Redis 了吗",
    ],
)
def test_what_only_sounds_like_a_statement_is_left(memora, message):
    assert found(memora, message) == []


def test_the_assistants_words_are_not_the_users_rules(memora):
    assert found(memora, "From now on I will use pnpm everywhere.", role="assistant") == []


def test_a_find_gets_its_speaker_terms_trigger_and_dates(memora):
    text = "We decided yesterday to run `make lint` before merging next week."
    [find] = found(memora, text, speaker="Ann", scene="group", at="2026-03-04T12:00")
    memory = find.memory
    assert "yesterday (2026-03-03)" in memory.content
    assert "next week (2026-03-09 – 2026-03-15)" in memory.content
    assert (memory.participants, memory.terms, find.messages) == (("Ann",), ("make lint",), (1,))
    assert memory.trigger.startswith("before merging")


def test_a_find_is_recalled_only_once_it_is_accepted(cli):
    cli("conversation", "add", "c", "From now on install dependencies with pnpm.")
    assert "Found 1 memory in 1 message by rules." in cli("conversation", "extract", "c", "--dry-run").out
    done = cli.json("conversation", "extract", "c")
    assert (done["count"], done["stored"], done["waiting"]) == (1, 0, 1)
    assert cli.json("list") == []
    [find] = cli.json("review")["finds"]
    assert find["evidence"][0]["number"] == 1
    [uri] = cli.json("review", "accept", find["id"][:6])[0]["uris"]
    assert cli.shown("install dependencies with pnpm") == [uri]
    assert cli.json("conversation", "show", "c")["messages"][0]["memories"] == [uri]
    assert "Nothing waits" in cli("review").out


def test_a_rejected_find_is_gone_and_not_found_again(cli):
    cli("conversation", "add", "c", "We decided to ship on Tuesdays.")
    [find] = cli.json("conversation", "extract", "c")["memories"]
    cli("review", "reject", find["id"])
    cli("conversation", "extract", "c")
    assert cli.json("review")["finds"] == cli.json("list") == []
    assert "memora review" in cli("review", "accept", find["id"], code=2).err
    assert "either ids or --all" in cli("review", "reject", code=2).err


def test_saying_it_twice_makes_one_find_and_a_known_thing_makes_none(cli):
    cli("add", "Staging runs on port 8443.")
    for text in ("We decided to ship on Tuesdays.", "Remember that staging runs on port 8443") * 2:
        cli("conversation", "add", "c", text)
        cli("conversation", "extract", "c")
    assert [one["content"] for one in cli.json("review")["finds"]] == ["We decided to ship on Tuesdays."]


def test_auto_extraction_runs_every_few_turns(cli):
    auto = ("--set", "extraction.auto=true", "--set", "extraction.every_turns=2")
    texts = ("We decided to ship on Tuesdays.", "thanks", "hello", "bye")
    runs = [cli.json("conversation", "add", "c", text, *auto)["extraction"] for text in texts]
    assert [run and run["waiting"] for run in runs] == [None, 1, None, 0]


def test_a_statement_after_very_many_blank_lines_is_found(memora):
    [find] = found(memora, "Hello." + "\n" * 200_000 + "We decided to ship on Tuesdays.")
    assert find.memory.content == "We decided to ship on Tuesdays."


@pytest.mark.parametrize("day", ["today's date", "the last day of its month", "the next day"])
def test_a_day_that_is_meant_in_general_gets_no_date(memora, day):
    [find] = found(memora, f"From now on name each export after {day}.", at="2026-03-04T12:00")
    assert find.memory.content.endswith(f"after {day}.")
