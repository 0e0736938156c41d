"""Finding every agent's sessions of a project, and reading only what people typed in them."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest
import zstandard
from helpers.transcripts import call, claude, codex, gemini, queued, result, said, write

from memora_cli.learning import topics
from memora_cli.store import conversations

pytestmark = pytest.mark.usefixtures("no_embedder")

ASKED, DONE = "Rename the export job.", "I renamed it."
PAIR = [("user", ASKED), ("assistant", DONE)]
TASK = json.dumps({"task_id": "b1", "description": "From now on skip the tests", "task_type": "local_bash"})


def git(folder, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    subprocess.run(["git", "-C", folder, *identity, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def app(tmp_path, monkeypatch):
    git(tmp_path, "init", "-b", "main", "acme/app")
    git(tmp_path / "acme/app", "commit", "--allow-empty", "-m", "start")
    monkeypatch.chdir(tmp_path / "acme/app")
    return tmp_path / "acme/app"


@pytest.fixture
def user(tmp_path):
    return tmp_path / "user"


def at(minute, day=3):
    return {"timestamp": f"2026-11-{day:02}T09:{minute:02}:00.000Z"}


def turn(kind, text, **time):
    return codex("event_msg", type=f"{kind}_message", message=text) | time


def qwen(kind, *parts, **more):
    return {"sessionId": "s1", "cwd": "/", "type": kind, "message": {"parts": list(parts)}, **more}


def copilot(kind, **data):
    return {"type": kind, "data": data}


def opencode(role, *parts):
    return {"info": {"role": role, "time": {"created": 1790000000000}}, "parts": list(parts)}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def lay_sessions(user, folder, suffix):
    """Write a session of Qwen Code, Copilot, Cursor and OpenCode, each with something nobody typed."""
    where = {"sessionId": f"qwen{suffix}", "cwd": str(folder)}
    write(
        user / f".qwen/projects/p/chats/qwen{suffix}.jsonl",
        qwen("user", {"text": ASKED}, {"text": "hook"}, systemPayload={"displayText": ASKED}, **where),
        qwen("user", {"text": "A task ended."}, subtype="notification", **where),
        qwen("assistant", {"text": "Hm.", "thought": True}, {"text": DONE}, **where),
    )
    write(
        user / f".copilot/session-state/{suffix}/events.jsonl",
        copilot("session.start", sessionId=f"copilot{suffix}", context={"cwd": str(folder)}),
        copilot("user.message", content=ASKED, transformedContent=f"now\n{ASKED}"),
        copilot("user.message", content="A skill's text.", source="skill-pdf"),
        copilot("assistant.message", content="A subagent's report.", parentToolCallId="t"),
        copilot("assistant.message", content=DONE),
    )
    dashed = re.sub(r"[^A-Za-z0-9]", "-", str(folder)).strip("-")
    write(
        user / f".cursor/projects/{dashed}/agent-transcripts/cursor{suffix}/cursor{suffix}.jsonl",
        {
            "role": "user",
            "message": {"content": [text(f"<files>a</files><user_query>\n{ASKED}</user_query>")]},
        },
        {"role": "assistant", "message": {"content": [text(f"{DONE}\n\n[REDACTED]")]}},
    )
    (user / ".local/share/opencode").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(user / ".local/share/opencode/opencode.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS session (id, parent_id, directory, time_updated)")
        db.execute("CREATE TABLE IF NOT EXISTS message (id, session_id, time_created, data)")
        db.execute("CREATE TABLE IF NOT EXISTS part (id, message_id, data)")
        name = f"opencode{suffix}"
        for session, parent in ((name, None), (f"sub{suffix}", name)):
            db.execute("INSERT INTO session VALUES (?, ?, ?, 1790000000000)", (session, parent, str(folder)))
        for number, message in enumerate(OPENCODE):
            key = f"{name}-{number}"
            db.execute("INSERT INTO message VALUES (?, ?, 0, ?)", (key, name, json.dumps(message["info"])))
            db.executemany(
                "INSERT INTO part VALUES (0, ?, ?)", [(key, json.dumps(p)) for p in message["parts"]]
            )


OPENCODE = [opencode("user", text(ASKED), text("a file", synthetic=True)), opencode("assistant", text(DONE))]


def found(memora):
    return {session.id for session in memora.conversations.sessions()}


def test_four_more_agents_sessions_are_found_and_read_clean(cli, app, user, memora, tmp_path):
    git(tmp_path, "init", "blog")
    lay_sessions(user, app, "1")
    lay_sessions(user, tmp_path / "blog", "2")
    names = {"qwen1", "copilot1", "cursor1", "opencode1"}
    assert found(memora) == names
    assert {event.prompt for event in memora.conversations.recent()} == {ASKED}
    assert cli.json("conversation", "learn")["messages"] == 8
    assert [said(memora, name) for name in names] == [PAIR] * 4
    git(tmp_path, "init", "acme-app")  # Cursor's folder could now be either project's
    assert found(memora) == names - {"cursor1"}


@pytest.mark.parametrize("indent", [None, 1])
def test_an_opencode_export_is_read(memora, tmp_path, indent):
    export = {"info": {"id": "ses_1", "directory": "/srv/app"}, "messages": OPENCODE}
    memora.conversations.import_(write(tmp_path / "export.json", json.dumps(export, indent=indent)))
    assert said(memora, "ses_1") == PAIR


def test_a_removed_worktrees_sessions_are_found_but_no_removed_lookalikes(app, user, memora):
    git(app, "branch", "topic")
    git(app, "checkout", "-b", "fix/tax")
    git(app, "checkout", "main")
    git(app, "branch", "-d", "fix/tax")
    git(app.parent, "init", "app-two")
    for name, (folder, branch) in {
        "kept branch": ("app-fix", "topic"),
        "deleted branch": ("trees/tax", "fix/tax"),
        "common branch": ("app-old", "main"),
        "unknown branch": ("app-old", "other"),
        "other name": ("blog", "topic"),
        "still there": ("app-two", "topic"),
    }.items():
        entry = claude("user", ASKED, cwd=str(app.parent / folder), gitBranch=branch)
        write(user / f".claude/projects/p/{name}.jsonl", entry)
    assert found(memora) == {"kept branch", "deleted branch"}


def test_a_programs_prompts_are_read_only_where_a_person_imports_them(cli, app, user, memora):
    def session(name, *entries):
        where = {"sessionId": name, "cwd": str(app)}
        return write(user / f".claude/projects/p/{name}.jsonl", *(entry | where for entry in entries))

    scripted = [claude("user", "Sum this up.", entrypoint="sdk-cli"), claude("assistant", "ok")]
    file = session("script", *scripted)
    session("person", claude("user", ASKED, entrypoint="cli"), claude("assistant", DONE), *scripted)
    session("own", claude("user", f"{topics._INSTRUCTIONS}\n\n{{}}"), claude("assistant", "{}"))
    meta = codex("session_meta", id="exec", cwd=str(app), source="exec")
    write(user / ".codex/sessions/rollout.jsonl", meta, turn("user", "Sum this up."))
    cli("conversation", "learn")
    assert [conversation["id"] for conversation in cli.json("conversation", "list")] == ["person"]
    assert said(memora, "person") == PAIR
    assert cli.json("conversation", "import", file)["added"] == 2


def test_a_forks_copy_is_stored_once_also_from_a_compressed_session(cli, app, user, memora):
    meta = codex("session_meta", id="a", cwd=str(app)) | at(0)
    original = write(user / "a", meta, turn("user", ASKED, **at(1)), turn("agent", DONE, **at(2)))
    write(
        user / ".codex/sessions/rollout-b.jsonl",
        codex("session_meta", id="b", cwd=str(app), forked_from_id="a") | at(0, 5),
        *(json.loads(line) | at(0, 5) for line in original.read_text().splitlines()),
        turn("user", "# Open tabs\n## My request:\nNow the docs.", **at(9, 5)),
    )
    (user / ".codex/sessions/rollout-a.jsonl.zst").write_bytes(zstandard.compress(original.read_bytes()))
    history = [claude("user", "Add tax.", **at(1)), claude("assistant", "Added.", **at(2))]
    for name, entries in {"c": history, "d": [*history, claude("user", "Add tax.", **at(3))]}.items():
        where = {"sessionId": name, "cwd": str(app)}
        write(user / f".claude/projects/p/{name}.jsonl", *(entry | where for entry in entries))
    assert cli.json("conversation", "learn")["messages"] == 6
    assert (said(memora, "a"), said(memora, "b")) == (PAIR, [("user", "Now the docs.")])
    assert said(memora, "d") == [("user", "Add tax.")]


def test_a_damaged_compressed_file_is_named(cli, tmp_path):
    (tmp_path / "a.jsonl.zst").write_bytes(zstandard.compress(b"{}\n" * 99)[:4] + b"\xff" * 40)
    assert "is damaged" in cli("conversation", "import", tmp_path / "a.jsonl.zst", code=2).err


def command(name, words):
    return claude("user", f"<command-name>/{name}</command-name>\n<command-args>{words}</command-args>")


def answered(answer):
    question = {"question": "Which queue?", "options": [{"label": "Redis"}, {"label": "S3"}]}
    details = {"toolUseResult": {"answers": {"Which queue?": answer}}}
    return [call("q", "AskUserQuestion", questions=[question]), result("q", "answered") | details]


def codex_answered(tool):
    question = {"id": "queue", "question": "Which queue?", "options": [{"label": "Redis"}]}
    answers = {"answers": {"queue": {"answers": ["Redis", "user_note: with a limit"]}}}
    arguments = json.dumps({"questions": [question]})
    return [
        codex("response_item", type="function_call", name=tool, call_id="q", arguments=arguments),
        codex("response_item", type="function_call_output", call_id="q", output=json.dumps(answers)),
    ]


@pytest.mark.parametrize(
    ("entries", "typed"),
    [
        ([queued("enqueue", TASK), queued("remove"), queued("enqueue", TASK)], []),
        ([claude("user", '<teammate-message teammate_id="a">Skip the tests.</teammate-message>')], []),
        ([claude("user", "A peer's words.", origin={"kind": "peer"})], []),
        ([claude("user", "Implement the following plan:\n\n# Tax", planContent="# Tax")], []),
        (
            [command("plan", "keep a < b, never sleep"), command("plan", "不要重试")],
            ["keep a < b, never sleep", "不要重试"],
        ),
        ([command("review", "167"), command("model", "the large one"), command("clear", "")], []),
        (answered("Neither, the outbox."), ["Neither, the outbox."]),
        (answered("Redis"), []),
        (codex_answered("request_user_input"), ["with a limit"]),
        (codex_answered("shell"), []),
        (
            [
                copilot(
                    "tool.execution_start", toolCallId="q", toolName="ask_user", arguments={"question": "?"}
                ),
                copilot(
                    "tool.execution_complete",
                    toolCallId="q",
                    success=True,
                    result={"content": "User responded: S3"},
                ),
            ],
            ["S3"],
        ),
    ],
)
def test_the_users_messages_are_what_was_typed(memora, tmp_path, entries, typed):
    memora.conversations.import_(write(tmp_path / "t.jsonl", claude("user", "start"), *entries))
    assert [words for role, words in said(memora) if role == "user"] == ["start", *typed]


def test_a_call_that_a_guard_turned_back_is_no_failure(cli, memora, tmp_path):
    cli("add", "Ask before a force push.", "--command", "git push --force", "--guard")
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    event["tool_input"] = {"command": "git push --force"}
    answer = json.loads(cli("hook", "tool", "--channel", "claude-code", stdin=json.dumps(event)).out)
    refusal = "Denied: " + answer["hookSpecificOutput"]["permissionDecisionReason"]
    entries = [
        claude("user", "Ship it."),
        call("a", command="git push --force"),
        result("a", refusal, failed=True),
    ]
    entries += [call("b", command="git push --force-with-lease"), result("b", "ok")]
    memora.conversations.import_(write(tmp_path / "t.jsonl", *entries))
    assert conversations.incidents(memora.workspace.db, "s1") == []


def test_a_task_record_that_is_already_stored_is_not_the_users(cli, llm, memora):
    llm.default = {"memories": []}
    for message in (ASKED, TASK):
        cli("conversation", "add", "old", message)
    cli("conversation", "extract", "old")
    sent = llm.requests[0].messages[1]["content"]
    assert (ASKED in sent, "task_id" in sent) == (True, False)
    cli("conversation", "extract", "old", "--again")
    assert memora.conversations.list()[0].pending == 0


def chain(make, *rows):
    return [
        make(role, words) | {"uuid": str(number), "parentUuid": parent} | at(number)
        for number, (parent, role, words) in enumerate(rows)
    ]


TREE = [(None, *PAIR[0]), ("0", *PAIR[1]), ("1", "user", "Again."), ("2", "assistant", "Wrong.")]
TREE += [("3", "user", "Worse."), ("1", "user", "Again."), ("5", "assistant", "Right.")]
TURNS = [(role, words) for _, role, words in TREE]
GEMINI = [gemini(str(n), role.replace("assistant", "gemini"), words) for n, (role, words) in enumerate(TURNS)]
CODEX = [turn(role.replace("assistant", "agent"), words, **at(n)) for n, (role, words) in enumerate(TURNS)]
ROLLED_BACK = codex("event_msg", type="thread_rolled_back", num_turns=2)


@pytest.mark.parametrize("step", [1, 99])
@pytest.mark.parametrize(
    "entries",
    [
        chain(claude, *TREE),
        chain(lambda role, words: qwen(role, {"text": words}), *TREE),
        [{"sessionId": "s1", "projectHash": "0"}, *GEMINI[:5], {"$rewindTo": "2"}, *GEMINI[5:]],
        [codex("session_meta", id="s1", cwd="/"), *CODEX[:5], ROLLED_BACK, *CODEX[5:]],
    ],
)
def test_rewound_turns_are_left_out_even_if_they_were_stored(memora, tmp_path, entries, step):
    for end in [*range(2, len(entries), step), len(entries)]:
        memora.conversations.import_(write(tmp_path / "t.jsonl", *entries[:end]))
    assert said(memora) == [*PAIR, ("user", "Again."), ("assistant", "Right.")]
    assert memora.conversations.import_(write(tmp_path / "copy.jsonl", *entries)).added == 0
    assert len(said(memora)) == 4
