import json

import pytest
from helpers.transcripts import claude, write

from memora_cli.store import conversations
from memora_cli.store.conversations import Conversation, Message, Role, Scene

pytestmark = pytest.mark.usefixtures("no_embedder")

TOKEN = "ghp_" + "a1B2" * 9
BLOCK = '<memora query_id="1">\n- fact://x (fact, 2026-01-01): old note\n</memora>'


def said(cli, name):
    return [(one["role"], one["content"]) for one in cli.json("conversation", "show", name)["messages"]]


def test_group_messages_keep_their_speaker_and_time(cli):
    cli(
        "conversation",
        "add",
        "站会",
        "周二发布。",
        "--scene",
        "group",
        "--speaker",
        "小林",
        "--at",
        "2026-03-02",
    )
    cli("conversation", "add", "站会", "[bold]Noted\x1b[2J", "--role", "assistant")
    shown = cli.json("conversation", "show", "站会")
    first = shown["messages"][0]
    assert (shown["scene"], first["speaker"], first["at"]) == ("group", "小林", "2026-03-02T00:00:00Z")
    assert "[bold]Noted\\x1b[2J" in cli("conversation", "show", "站会").out
    assert [one["number"] for one in cli.json("conversation", "show", "站会", "--limit", 1)["messages"]] == [
        2
    ]


def test_list_filters_by_agent_user_and_scene(cli):
    cli("conversation", "add", "a", "hello", "--agent", "coder", "--user", "ann")
    cli("conversation", "add", "b", "hello", "--agent", "coder", "--scene", "group")
    cli("conversation", "add", "c", "--agent", "writer", "--token-limit", 900)

    def ids(*flags):
        return [one["id"] for one in cli.json("conversation", "list", *flags)]

    assert (ids("--agent", "coder"), ids("--user", "ann"), ids("--scene", "group")) == (
        ["b", "a"],
        ["a"],
        ["b"],
    )
    assert cli.json("conversation", "show", "c")["token_limit"] == 900
    assert "agent writer" in cli("conversation", "list").text


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["add", "mine", "hi", "--user", "bob"], "has the user ann, not bob"),
        (["add", "mine", "hi", "--role", "system"], "user or assistant"),
        (["add", "mine", " "], "empty"),
        (["add", "mine", "hi", "--at", "soon"], "not a date"),
        (["add", "mine", "hi", "--at", "0001-01-01"], "year 1"),
        (["add", "new", "hi", "--scene", "party"], "direct or group"),
        (["add", "new", "--token-limit", "0"], "token limit"),
        (["add", " ", "hi"], "needs an id"),
        (["show", "nope"], "conversation list"),
        (["extract", "nope"], "conversation list"),
        (["import", "missing.jsonl"], "cannot read"),
        (["delete", "mine"], "--yes"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(cli, arguments, advice):
    cli("conversation", "add", "mine", "hello", "--user", "ann")
    assert advice in cli("conversation", *arguments, code=2).err
    assert [(one["id"], one["messages"]) for one in cli.json("conversation", "list")] == [("mine", 1)]


def test_claude_code_transcript_keeps_only_what_was_said(cli, tmp_path):
    file = write(
        tmp_path / "t.jsonl",
        {"type": "queue-operation"},
        claude("user", f"<system-reminder>rules</system-reminder>use {TOKEN}\n{BLOCK}"),
        claude("assistant", [{"type": "thinking", "thinking": "hm"}, {"type": "tool_use", "name": "Bash"}]),
        claude("user", [{"type": "tool_result", "content": "output"}]),
        claude("user", "a skill's text", isMeta=True),
        claude("user", "a subagent's task", isSidechain=True),
        claude("user", "the story so far", isCompactSummary=True),
        claude("assistant", [{"type": "text", "text": "API Error: 529"}], isApiErrorMessage=True),
        claude("user", "<command-name>/clear</command-name>"),
        claude("user", [{"type": "text", "text": "[Request interrupted by user]"}]),
        claude("assistant", [{"type": "text", "text": "好了。"}]),
        '{"type": "user", "message": {"cont',
    )
    assert cli.json("conversation", "import", file)["skipped"] == 10
    assert said(cli, "s1") == [("user", "use [redacted]"), ("assistant", "好了。")]
    assert cli.json("conversation", "import", file)["added"] == 0


def test_codex_transcript_is_read_once_and_belongs_to_its_repository(cli, tmp_path):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    (tmp_path / "shop" / ".git" / "config").touch()
    file = write(
        tmp_path / "rollout.jsonl",
        {"type": "session_meta", "payload": {"id": "c1", "cwd": str(tmp_path / "shop")}},
        {"type": "response_item", "payload": {"type": "message", "role": "user", "content": "hi"}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": "hi"}},
        {"type": "event_msg", "payload": {"type": "token_count"}},
        {"type": "event_msg", "payload": {"type": "agent_message", "message": "hello"}},
    )
    cli("conversation", "import", file)
    assert said(cli, "c1") == [("user", "hi"), ("assistant", "hello")]
    assert cli.json("conversation", "show", "c1")["project"] == "shop"


def test_codex_transcript_of_completed_items_is_read_once(cli, tmp_path):
    def completed(kind, *content):
        item = {"type": kind, "content": content}
        return {"type": "event_msg", "payload": {"type": "item_completed", "item": item}}

    file = write(
        tmp_path / "rollout.jsonl",
        {"type": "session_meta", "payload": {"id": "c2", "cwd": str(tmp_path)}},
        {"type": "response_item", "payload": {"type": "message", "role": "user", "content": "你好"}},
        completed("UserMessage", {"type": "local_image", "path": "a.png"}, {"type": "text", "text": "你好"}),
        completed("Reasoning", {"type": "Text", "text": "A greeting."}),
        completed("AgentMessage", {"type": "Text", "text": "hello"}),
    )
    cli("conversation", "import", file, "--last-reply", "hello")
    assert said(cli, "c2") == [("user", "你好"), ("assistant", "hello")]


MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "name": "ann", "content": [{"type": "text", "text": "你好"}, {"type": "image_url"}]},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
    {"role": "tool", "content": "42", "tool_call_id": "1"},
    {"role": "assistant", "content": "Hi."},
]


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(MESSAGES, indent=2).encode(),
        json.dumps({"messages": MESSAGES}, ensure_ascii=False).encode("utf-16"),
        "\r\n".join(map(json.dumps, MESSAGES)).encode("utf-8-sig"),
    ],
)
def test_openai_messages_are_read_in_each_usual_form(cli, data):
    cli("conversation", "import", "-", "--conversation", "chat", stdin=data)
    assert said(cli, "chat") == [("user", "你好"), ("assistant", "Hi.")]


def test_tool_exchanges_are_kept_when_asked_for(cli):
    for name in ("1", "2", "2"):
        call = {"id": name, "function": {"name": "clock", "arguments": "{}"}}
        exchange = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": "9:00"},
        ]
        cli("conversation", "import", "-", "--conversation", "c", "--keep-tools", stdin=json.dumps(exchange))
    [listed] = cli.json("conversation", "list")
    assert (listed["messages"], listed["pending"]) == (4, 0)
    assert "calls clock" in cli("conversation", "show", "c").out


def test_a_file_without_a_conversation_is_refused(cli, tmp_path):
    file = write(tmp_path / "notes.jsonl", {"content": "a memory", "type": "FACT"}, "plain text")
    assert "holds no conversation" in cli("conversation", "import", file, code=2).err


def test_a_growing_transcript_adds_only_its_new_messages(cli, tmp_path):
    start = [claude("user", "go on"), claude("assistant", "one"), claude("user", "go on")]
    cli("conversation", "import", write(tmp_path / "t.jsonl", *start), "--last-reply", "-", stdin="two")
    file = write(tmp_path / "t.jsonl", *start, claude("assistant", "two"), claude("user", "go on"))
    assert cli.json("conversation", "import", file)["added"] == 1
    assert [text for _, text in said(cli, "s1")] == ["go on", "one", "go on", "two", "go on"]


def test_the_same_words_on_a_later_day_are_a_new_message(cli, tmp_path):
    for day in (1, 2, 2):
        file = write(
            tmp_path / "log.jsonl", {"role": "user", "content": "同意", "timestamp": f"2026-03-0{day}"}
        )
        cli("conversation", "import", file)
    assert len(said(cli, "log")) == 2


def test_deleting_takes_messages_and_finds_off_the_disk_but_keeps_memories(cli, home):
    cli("conversation", "add", "c", "We decided to ship on Tuesdays. The okapi is asleep.")
    assert cli.json("conversation", "search", "okapi")
    cli("conversation", "extract", "c")
    cli("review", "accept", "--all")
    cli("conversation", "add", "c", "Remember that the okapi eats leaves.")
    cli("conversation", "extract", "c")
    assert "Kept 1 memory" in cli("conversation", "delete", "c", "--yes").out
    assert len(cli.json("list", "--from-conversation", "c")) == 1
    assert cli.json("review")["finds"] == []
    assert not any(b"okapi" in file.read_bytes() for file in home.glob("memora.db*"))


def test_last_turns_keep_a_tool_call_with_its_whole_result(memora):
    db, result = memora.workspace.db, "x" * 2_000_000
    call = {"id": "1", "function": {"name": "fetch", "arguments": json.dumps({"key": TOKEN})}}
    turn = [
        Message(Role.USER, "second"),
        Message(Role.ASSISTANT, "", tool_calls=(call,)),
        Message(Role.TOOL, result, tool_call_id="1"),
        Message(Role.ASSISTANT, "done"),
    ]
    conversations.append(db, Conversation("c"), [Message(Role.USER, "first"), *turn])
    _, calling, answer, _ = conversations.last_turns(db, "c", 1)
    assert answer.content == result
    assert calling.tool_calls[0]["function"]["arguments"] == '{"key": "[redacted]"}'
    assert memora.conversations.list()[0].pending == 3  # only what was spoken


def test_another_scene_never_shows_another_users_messages(memora):
    db = memora.workspace.db
    for name, agent, user in (("ann's", "bot", "ann"), ("bob's", "bot", "bob"), ("other's", "other", "ann")):
        conversations.append(db, Conversation(name, agent, user), [Message(Role.USER, name)])
    here = Conversation("room", "bot", "ann", scene=Scene.GROUP)
    assert [one.content for one in conversations.elsewhere(db, here, 10)] == ["ann's"]
    assert conversations.elsewhere(db, here._replace(user=None), 10) == []


def test_an_import_says_when_nobody_spoke_in_the_file(cli):
    done = cli(
        "conversation", "import", "-", "--conversation", "c", stdin='[{"role": "narrator", "content": "hi"}]'
    )
    assert "nothing was stored" in done.err
    assert "neither user nor assistant: narrator" in done.err
    assert cli.json("conversation", "list") == []


def test_search_finds_past_messages_by_their_words_with_how_the_turn_ended(cli):
    talk = [
        ("user", "Some background. " * 40 + "The rebase stopped at index.lock again. " + "And so on. " * 40),
        ("assistant", "Let me look."),
        ("assistant", "A stale lock; I removed it."),
        ("user", "支付回调又超时了"),
        ("assistant", "Raised the limit."),
    ]
    for role, text in talk:
        cli("conversation", "add", "c", text, "--role", role)
    [found] = cli.json("conversation", "search", "how did we fix rebasing before?")
    assert "The rebase stopped" in found["excerpt"]
    assert (found["number"], len(found["excerpt"]) <= 300, found["outcome"]) == (1, True, talk[2][1])
    assert [one["number"] for one in cli.json("conversation", "search", "上次回调超时是怎么解决的")] == [4]
    assert cli.json("conversation", "search", 'index.lock" NEAR(* OR')[0]["number"] == 1
    assert "No message" in cli("conversation", "search", "***").out


def test_search_stays_within_the_callers_scope(cli):
    owners = {"all": [], "ann": ["--user", "ann"], "pay": ["--project", "pay"], "mia": ["--agent", "mia"]}
    for name, flags in owners.items():
        cli("conversation", "add", name, "the okapi", *flags)
    for name, flags in owners.items():
        found = cli.json("conversation", "search", "okapi", *flags)
        assert {one["conversation"] for one in found} == {"all", name}
