"""Reading agents' transcripts and chat exports, whole and in steps."""

import json
import tracemalloc

import pytest
from helpers.transcripts import REFUSED, call, claude, codex, gemini, queued, result, said, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memora_cli import json_stream
from memora_cli.history import importing
from memora_cli.store import conversations

pytestmark = pytest.mark.usefixtures("no_embedder")


def attached(text, mode="prompt"):
    return {
        "type": "attachment",
        "attachment": {"type": "queued_command", "commandMode": mode, "prompt": text},
    }


def happened(memora, name="s1"):
    return [
        (one.kind, one.number, one.command or one.file, one.fix)
        for one in conversations.incidents(memora.workspace.db, name)
    ]


BUSY_SESSION = [
    claude("user", "Add the export button."),
    call("t1", command="npm install papaparse"),
    result("t1", f"{REFUSED} To tell you how to proceed, the user said:\nFrom now on use pnpm.", failed=True),
    queued("enqueue", "Remember that exports must be UTF-8."),
    call("t2", command="pytest -q tests/export"),
    result("t2", "Exit code 127\npytest: command not found", failed=True),
    queued("remove"),
    attached("Remember that exports must be UTF-8."),
    call("t3", command="uv run pytest -q tests/export"),
    result("t3", "3 passed"),
    queued("enqueue", "go on"),
    claude("assistant", "好了。"),
    queued("dequeue"),
    claude("user", "go on"),
    call("t4", "Edit", file_path="/gen/api.ts"),
    result("t4", f"{REFUSED} STOP what you are doing.", failed=True),
    claude("user", "[Request interrupted by user for tool use]"),
    claude("user", "go on"),
    claude("assistant", "好了。"),
]
BUSY_MESSAGES = [
    ("user", "Add the export button."),
    ("user", "From now on use pnpm."),
    ("user", "Remember that exports must be UTF-8."),
    ("assistant", "好了。"),
    ("user", "go on"),
    ("user", "go on"),
    ("assistant", "好了。"),
]
BUSY_INCIDENTS = [
    ("refusal", 2, "npm install papaparse", ""),
    ("interruption", 3, "pytest -q tests/export", ""),
    ("fix", 3, "pytest -q tests/export", "uv run pytest -q tests/export"),
    ("refusal", 6, "/gen/api.ts", ""),
]


def test_corrections_typed_mid_turn_and_reasons_for_refusing_become_finds(cli, memora, tmp_path):
    cli("conversation", "import", write(tmp_path / "t.jsonl", *BUSY_SESSION))
    assert said(memora) == BUSY_MESSAGES
    assert happened(memora) == BUSY_INCIDENTS
    assert cli.json("conversation", "extract", "s1")["count"] == 2


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(cuts=st.lists(st.floats(0.05, 1), max_size=5), batch=st.integers(1, 9))
def test_a_transcript_imported_as_it_grows_ends_like_one_imported_whole(
    memora, tmp_path, monkeypatch, cuts, batch
):
    monkeypatch.setattr(importing, "_BATCH_EVENTS", batch)
    file = write(tmp_path / "t.jsonl", *BUSY_SESSION)
    whole = file.read_bytes()
    for share in [*sorted(cuts), 1, 1]:
        file.write_bytes(whole[: max(whole.index(b"\n"), int(len(whole) * share))])
        done = memora.conversations.import_(file)
    try:
        assert sorted(said(memora)) == sorted(BUSY_MESSAGES)
        assert (done.added, done.known, done.skipped) == (0, 7, 12)
        assert [one[2:] for one in happened(memora) if one[0] == "fix"] == [BUSY_INCIDENTS[2][2:]]
    finally:
        memora.conversations.delete("s1")


@pytest.mark.parametrize(
    ("entries", "typed"),
    [
        ([queued("enqueue", "a"), queued("enqueue", "b"), queued("remove"), queued("remove")], ["a", "b"]),
        ([queued("enqueue", "a"), attached("a")], ["a"]),
        ([queued("enqueue", "a"), attached("a"), queued("remove")], ["a"]),
        ([attached([{"type": "text", "text": "a"}, {"type": "image"}])], ["a"]),
        ([queued("enqueue", "a")], ["a"]),
        ([queued("enqueue", "a"), claude("user", "a")], ["a"]),
        ([queued("enqueue", "a"), queued("popAll", "a"), claude("user", "b")], ["b"]),
        ([queued("enqueue", "/model"), queued("remove"), attached("done", "task-notification")], []),
        ([result("t", f"{REFUSED} the user said:\nwords in a file that it read")], []),
        ([result("t", [{"type": "text", "text": f"{REFUSED} the user said: a"}], failed=True)], ["a"]),
    ],
)
def test_what_was_typed_while_the_agent_worked_is_kept_once(memora, tmp_path, entries, typed):
    memora.conversations.import_(write(tmp_path / "t.jsonl", claude("user", "start"), *entries))
    assert [text for _, text in said(memora)] == ["start", *typed]


def test_an_import_reads_only_what_was_added_unless_the_file_was_rewritten(memora, tmp_path, monkeypatch):
    old = [claude("user", f"message {number}") for number in range(50)]
    memora.conversations.import_(write(tmp_path / "t.jsonl", *old))
    parsed, parse = [], json_stream._parsed
    monkeypatch.setattr(json_stream, "_parsed", lambda line: parsed.append(line) or parse(line))
    done = memora.conversations.import_(write(tmp_path / "t.jsonl", *old, claude("user", "message 0")))
    assert (done.added, done.known) == (1, 50)
    assert len(parsed) < 5
    done = memora.conversations.import_(write(tmp_path / "t.jsonl", claude("user", "inserted"), *old * 2))
    assert (done.added, done.known) == (50, 51)
    assert memora.conversations.import_(tmp_path / "t.jsonl", "other").added == 101


@pytest.mark.parametrize("shape", ["{}", "[{}]", '{{"messages": [{}]}}'])
def test_a_large_file_is_never_held_whole(memora, tmp_path, shape):
    file, noise = tmp_path / "big.json", json.dumps({"role": "tool", "content": "x" * 100_000})
    lines = [noise] * 400 + ['{"role": "user", "content": "the end"}']
    file.write_text(shape.format(("\n" if shape == "{}" else ",").join(lines)))
    tracemalloc.start()
    try:
        assert memora.conversations.import_(file).added == 1
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size * 0.75
    finally:
        tracemalloc.stop()


def test_a_prompt_is_read_however_large_its_picture(memora, tmp_path):
    picture = {"type": "image", "source": {"type": "base64", "data": "QUJD" * 2_100_000}}
    prompt = claude("user", [picture, {"type": "text", "text": "Why is it red?"}])
    memora.conversations.import_(write(tmp_path / "t.jsonl", queued("dequeue"), prompt))
    assert said(memora) == [("user", "Why is it red?")]


def test_a_message_has_a_limit_of_one_megabyte(cli, memora, tmp_path):
    text = "头" + "长" * 400_000 + "尾"
    assert "at most 1 MB" in cli("conversation", "add", "c", "-", stdin=text, code=2).err
    file = write(tmp_path / "t.jsonl", claude("user", text))
    assert "limit of 1 MB" in cli("conversation", "import", file).err
    [(_, kept)] = said(memora)
    assert (kept[0], kept[-1], len(kept.encode()) <= 1_000_000) == ("头", "尾", True)


@pytest.mark.parametrize("opening", ["<memora>", "<system-reminder>", "<command-name>"])
def test_unclosed_tags_stay_text_and_swallow_nothing(memora, opening):
    closed = f"{opening}gone{opening.replace('<', '</')}"
    memora.conversations.add("c", f"{opening} x " * 40_000 + f"kept{closed}")
    assert said(memora, "c")[0][1] == f"{opening} x " * 40_000 + "kept"


@pytest.mark.parametrize(
    "pair",
    [
        [{"role": "User", "content": "你好"}, {"role": "ASSISTANT", "content": "Hi."}],
        [{"Role": " Human ", "Content": "你好"}, {"Role": "AI", "Content": "Hi."}],
        [{"role": "用户", "content": "你好"}, {"role": "助手", "content": "Hi."}],
        [{"sender": "human", "text": "你好"}, {"sender": "bot", "text": "Hi."}],
        [{"type": "human", "data": {"content": "你好"}}, {"type": "ai", "data": {"content": "Hi."}}],
        {"conversations": [{"from": "human", "value": "你好"}, {"from": "gpt", "value": "Hi."}]},
        {
            "contents": [
                {"role": "user", "parts": [{"text": "你好"}]},
                {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Hi."}]},
            ]
        },
    ],
)
def test_roles_are_read_in_any_case_and_spelling(cli, memora, pair):
    cli("conversation", "import", "-", "--conversation", "c", stdin=json.dumps(pair, indent=1))
    assert said(memora, "c") == [("user", "你好"), ("assistant", "Hi.")]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\r"), ("gb18030", "\r\n"), ("big5", "\n")])
def test_lines_are_read_as_people_save_them_and_a_broken_one_is_named(cli, memora, encoding, end):
    text = end.join(
        ['{"role": "User", "content": "生產環境不能直接改"}', '{"role": "us', '{"role": "ai"}', ""]
    )
    flags = ["--encoding", encoding] if encoding == "big5" else []
    done = cli("conversation", "import", "-", "--conversation", "c", *flags, stdin=text.encode(encoding))
    assert said(memora, "c") == [("user", "生產環境不能直接改")]
    assert "1 line that could not be read" in done.err


def test_a_trailing_comma_is_read_and_a_syntax_error_is_named(cli, memora):
    arguments = ("conversation", "import", "-", "--conversation", "c")
    broken = '[{"role": "user", "content": "a"},\n{"role": "user" "content": "b"}]'
    assert "line 2: this is not valid JSON" in cli(*arguments, stdin=broken, code=2).err
    cli(*arguments, stdin='[{"role": "user", "content": "a"},\n]')
    cli(
        *arguments,
        stdin='{"messages": [\n{"role": "user", "content": "a"},\n{"role": "ai", "content": "b"}]}',
    )
    assert said(memora, "c") == [("user", "a"), ("assistant", "b")]


def test_a_chatgpt_export_gives_each_conversation_the_branch_that_it_shows(cli, memora, tmp_path):
    def node(parent, role, *parts, **more):
        message = {"author": {"role": role}, "create_time": 1717150001.5, **more}
        return {"parent": parent, "message": {"content": {"content_type": "text", "parts": parts}} | message}

    nodes = {
        "root": {"parent": None, "message": None},
        "hidden": node("root", "user", "About me", metadata={"is_visually_hidden_from_conversation": True}),
        "ask": node("hidden", "user", {"content_type": "image_asset_pointer"}, "Which port?"),
        "search": node("ask", "assistant", "ports", recipient="web"),
        "answer": node("search", "assistant", "8443.\ue200cite\ue202turn0search1\ue201"),
        "regenerated": node("ask", "assistant", "80."),
    }
    export = [
        {"conversation_id": "c1", "current_node": "answer", "mapping": nodes},
        {"id": "c2", "mapping": {"loop": node("loop", "user", "你好")}},
        {"id": "empty", "mapping": {}},
    ]
    file = write(tmp_path / "conversations.json", export)
    assert "Added 3 messages to 2 conversations" in cli("conversation", "import", file).out
    assert said(memora, "c1") == [("user", "Which port?"), ("assistant", "8443.")]
    assert memora.conversations.show("c2").messages[0].at.year == 2024
    again = cli.json("conversation", "import", file)
    assert (again["added"], again["known"], again["conversations"]) == (0, 3, ["c1", "c2"])


def test_a_claude_ai_export_is_read_without_thoughts_and_tools(memora, tmp_path):
    blocks = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "8443."}, {"type": "tool_use"}]
    messages = [
        {"sender": "human", "text": "Which port?", "content": [], "created_at": "2024-05-31T10:00:00.123Z"},
        {"sender": "assistant", "text": "Hm 8443.", "content": blocks},
    ]
    memora.conversations.import_(
        write(tmp_path / "c.json", [{"uuid": "c1", "name": "Ports", "chat_messages": messages}])
    )
    assert said(memora, "c1") == [("user", "Which port?"), ("assistant", "8443.")]


def test_codex_refusals_and_fixes_are_noted(memora, tmp_path):
    def ran(name, command, output):
        arguments = json.dumps({"command": ["bash", "-lc", command]})
        return [
            codex("response_item", type="function_call", name="shell", call_id=name, arguments=arguments),
            codex("response_item", type="function_call_output", call_id=name, output=output),
        ]

    item = {"type": "CommandExecution", "id": "b", "command": "make test RACE=0", "exit_code": 0}
    entries = [
        codex("session_meta", id="s1", cwd="/"),
        codex("event_msg", type="user_message", message="# Open tabs\n## My request for Codex:\nTest it."),
        *ran("a", "make test", "Exit code: 2\nWall time: 1 seconds\nOutput:\n-race requires cgo"),
        codex("event_msg", type="item_completed", item=item),
        *ran("c", "git push", "exec command rejected by user"),
        codex("event_msg", type="turn_aborted"),
        codex("event_msg", type="user_message", message="I push myself."),
    ]
    memora.conversations.import_(write(tmp_path / "t.jsonl", *entries))
    assert said(memora) == [("user", "Test it."), ("user", "I push myself.")]
    assert happened(memora) == [("fix", 1, "make test", "make test RACE=0"), ("refusal", 2, "git push", "")]


def test_a_gemini_session_is_read_once_in_both_of_its_forms(memora, tmp_path):
    header = {"sessionId": "s1", "projectHash": "0"}
    refused = {"id": "c", "name": "run_shell_command", "args": {"command": "git push"}, "status": "cancelled"}
    messages = [
        gemini("0", "user", [{"text": "<session_context>files</session_context>"}]),
        gemini("1", "user", [{"text": "Ship it."}]),
        gemini("2", "gemini", "Pushing.", toolCalls=[refused]),
        gemini("3", "info", "Request cancelled."),
        gemini("4", "user", "不要推送。"),
    ]
    log = [header, {"$set": {"messages": messages[:2]}}, gemini("2", "gemini", "Pushing."), *messages[2:]]
    log += [{"$set": {"messages": messages}}, gemini("5", "gemini", "好。")]
    for end in range(2, len(log) + 1):
        memora.conversations.import_(write(tmp_path / "session.jsonl", *log[:end]))
    (tmp_path / "session.json").write_text(json.dumps(header | {"messages": messages}, indent=2))
    assert memora.conversations.import_(tmp_path / "session.json").added == 0
    assert [text for _, text in said(memora)] == ["Ship it.", "Pushing.", "不要推送。", "好。"]
    assert happened(memora) == [("refusal", 3, "git push", "")]


@pytest.mark.parametrize(
    ("between", "fixes"),
    [
        ([call("e", "Edit", file_path="a.go")], [("a.go", "go vet -v ./a")]),
        ([call("r", command="go vet ./a"), result("r", "ok")], []),
    ],
)
def test_a_fix_names_the_file_that_was_edited_and_a_plain_retry_is_none(memora, tmp_path, between, fixes):
    failed = [call("a", command="go vet ./a"), result("a", "Exit code 1\na.go: unused x", failed=True)]
    worked = [call("b", command="go vet -v ./a"), result("b", "ok")]
    memora.conversations.import_(
        write(tmp_path / "t.jsonl", claude("user", "go"), *failed, *between, *worked)
    )
    assert [(fix.file, fix.fix) for fix in conversations.incidents(memora.workspace.db, "s1")] == fixes


def test_what_is_over_a_limit_is_refused_or_skipped_by_its_name(cli, memora, tmp_path):
    huge = {"role": "user", "content": "x" * 33_000_000}
    transcript = write(tmp_path / "t.jsonl", {"sessionId": "s1"} | huge, claude("user", "after"))
    assert "limit of 8 MB" in cli("conversation", "import", transcript).err
    assert said(memora) == [("user", "after")]
    many_keys = {str(number): "x" * 1_000_000 for number in range(33)}
    for entry in ([huge], many_keys):
        assert (
            "limit of 32 MB" in cli("conversation", "import", write(tmp_path / "e.json", entry), code=2).err
        )
    with transcript.open("ab") as file:
        file.truncate(1_000_000_001)
    assert "limit of 1 GB" in cli("conversation", "import", transcript, code=2).err
