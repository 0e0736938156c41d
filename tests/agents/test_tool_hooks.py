"""The tool hook, guards and subagents, and each agent's own form of events."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from memora_cli.agents.actions import action_of
from memora_cli.agents.hook import answer
from memora_cli.agents.hosts import AGENTS
from memora_cli.recall.action import Action
from memora_cli.recall.session import Session
from memora_cli.store import sessions

SCHEMA = "Never edit an applied migration."
PUSH = "Never force-push to a shared branch."
STANDING = "Answer in British English."
PATCH = "*** Begin Patch\n*** Update File: db/a.sql\n*** Move to: db/b.sql\n@@\n-old\n+new\n*** End Patch"
MISSING = "ls: cannot access 'x': No such file or directory"
READ = {"tool_name": "Read", "tool_input": {"file_path": "db/a.sql"}}
FORCE = {"tool_name": "Bash", "tool_input": {"command": "cd api && git push --force origin main"}}


@pytest.fixture(autouse=True)
def project(no_embedder, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")
    (tmp_path / "pay" / ".git").mkdir(parents=True)
    (tmp_path / "pay" / ".git" / "config").touch()
    return tmp_path / "pay"


@pytest.fixture
def rules(memora):
    memora.add(SCHEMA, uri="team://migrations", paths=["db/*.sql"], project="pay")
    memora.add(PUSH, uri="team://push", commands=["git push --force"], guard=True, project="pay")
    memora.add(STANDING, priority=0, project="pay")


@pytest.fixture
def send(cli):
    def send(channel, hook, payload):
        done = cli("hook", hook, "--channel", channel, "--tools", stdin=json.dumps(payload))
        assert done.err == ""
        return json.loads(done.out or "{}")

    return send


@pytest.fixture
def claude(send, project):
    """Sends one of Claude Code's events, and returns the context or the reason for a refusal."""
    hooks = {
        "SessionStart": "start",
        "SubagentStart": "start",
        "PreCompact": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
    }

    def claude(event, **fields):
        payload = {"session_id": "s1", "cwd": str(project), "hook_event_name": event} | fields
        if not (output := send("claude-code", hooks.get(event, "tool"), payload).get("hookSpecificOutput")):
            return ""
        assert output["hookEventName"] == event
        assert output.get("permissionDecision") == ("deny" if event == "PreToolUse" else None)
        return output.get("additionalContext") or output["permissionDecisionReason"]

    return claude


def ran(error=""):
    return Action(command="ls x", error=error, kind="command")


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "action"),
    [
        ("Read", {"file_path": "a.py"}, {}, Action(("a.py",), kind="read")),
        ("view", '{"path": "a.py"}', {}, Action(("a.py",), kind="read")),
        ("Grep", {"pattern": "x", "path": "db"}, {}, Action(("db",), text="x", kind="search")),
        (
            "edit",
            {"filePath": "a", "oldString": "x", "newString": "中\ud83d"},
            {},
            Action(("a",), text="中?"),
        ),
        (
            "MultiEdit",
            {"file_path": "a", "edits": [{"new_string": "x"}] * 2},
            {},
            Action(("a",), text="x\nx"),
        ),
        ("editFiles", {"files": ["a", "b"]}, {}, Action(("a", "b"))),
        ("apply_patch", {"command": PATCH}, {}, Action(("db/a.sql", "db/b.sql"), text="new")),
        ("apply_patch", PATCH, {}, Action(("db/a.sql", "db/b.sql"), text="new")),
        ("Agent", {"description": "Look", "prompt": "Why?"}, {}, Action(text="Look\nWhy?", kind="task")),
        ("Bash", {"command": "ls x"}, {"error": MISSING}, ran(MISSING)),
        ("Bash", {"command": "ls x"}, {"error": "Interrupted", "is_interrupt": True}, ran()),
        ("Bash", {"command": "ls x"}, {"tool_response": {"stdout": "error: in a log", "stderr": ""}}, ran()),
        ("Bash", {"command": ["ls", "x"]}, {"tool_response": MISSING}, ran(MISSING)),
        ("Bash", {"command": "ls x"}, {"tool_response": "errors.py\ntest_failures.py"}, ran()),
        ("Shell", {"command": "ls x"}, {"tool_response": '{"exitCode": 2, "stderr": "no"}'}, ran("no")),
        (
            "shell",
            {"command": "ls x"},
            {"tool_response": {"llmContent": "Exit Code: 2"}},
            ran("Exit Code: 2"),
        ),
        ("shell", {"command": "ls x"}, {"tool_response": {"llmContent": "Exit Code: 0"}}, ran()),
        ("shell", {"command": "ls x"}, {"tool_response": {"error": {"message": "no"}}}, ran("no")),
        (
            "bash",
            {"command": "ls x"},
            {"tool_response": {"textResultForLlm": "<shellId: 0 completed with exit code 2>"}},
            ran("<shellId: 0 completed with exit code 2>"),
        ),
        ("mcp__memora__get", {"path": "a.py"}, {}, None),
        ("Read", None, {}, None),
        ("Bash", {"command": 7}, {"error": 7, "tool_response": [7]}, None),
    ],
)
def test_every_agents_tool_call_becomes_an_action(tool, arguments, result, action):
    assert action_of({"tool_name": tool, "tool_input": arguments} | result) == action


def test_an_action_gets_its_rule_once_and_again_after_compaction(claude, rules):
    assert claude("PreToolUse", **READ) == ""
    assert SCHEMA in claude("PostToolUse", **READ)
    assert claude("PostToolUseFailure", **READ, error="File does not exist.") == ""
    assert claude("PreCompact", trigger="auto") == ""
    assert STANDING in claude("SessionStart", source="compact")
    again = claude("PostToolUseFailure", **READ, error="File does not exist.")
    assert (SCHEMA in again, STANDING in again) == (True, False)


def test_a_file_decides_the_project_in_a_folder_of_repositories(claude, rules, project):
    read = {"tool_name": "Read", "tool_input": {"file_path": str(project / "db/a.sql")}}
    (project.parent / "shop" / ".git").mkdir(parents=True)
    assert claude("PostToolUse", **read, cwd=str(project.parent / "shop")) == ""
    assert SCHEMA in claude("PostToolUse", **read, cwd=str(project.parent))


def test_a_subagent_has_its_own_record_and_starts_with_what_its_task_needs(claude, rules):
    claude("SessionStart", source="startup")
    claude("PostToolUse", **READ)
    assert SCHEMA in claude("PostToolUse", **READ, agent_id="a1")
    assert claude("PostToolUse", **READ, agent_id="a1") == ""

    for kind, task in (("Plan", "Think it over."), ("Explore", "Check team://migrations.")):
        claude("PreToolUse", tool_name="Agent", tool_input={"prompt": task, "subagent_type": kind})
    explorer = claude("SubagentStart", agent_id="a2", agent_type="Explore")
    planner = claude("SubagentStart", agent_id="a3", agent_type="Plan")
    assert [STANDING in explorer, SCHEMA in explorer] == [True, True]
    assert [STANDING in planner, SCHEMA in planner] == [True, False]
    assert claude("PostToolUse", **READ) == ""


def test_the_last_reply_goes_with_the_next_prompt_only(claude, cli, memora, rules, monkeypatch):
    replies, recall = [], Session.recall

    def watched(session, request):
        replies.append(request.last_reply)
        return recall(session, request)

    monkeypatch.setattr(Session, "recall", watched)
    claude("Stop", last_assistant_message="An earlier reply.")
    claude("Stop", last_assistant_message="Shall I release with ghp_" + "a1B2" * 9)
    for _ in range(2):
        claude("UserPromptSubmit", prompt="go ahead")
    claude("Stop", last_assistant_message=SCHEMA)
    memora.memories.delete(memora.get("team://migrations", project="pay").id)
    claude("UserPromptSubmit", prompt="go ahead")
    cli("config", "set", "log.keep_prompts", "false")
    claude("Stop", last_assistant_message="Something private.")
    claude("UserPromptSubmit", prompt="go ahead")
    assert replies[0].startswith("Shall I release with")
    assert ("ghp_a1B2" in replies[0], replies[1:]) == (False, [""] * 3)


def test_a_guard_turns_back_the_first_matching_action_of_a_session(claude, memora, rules):
    memora.add("Pushes need a review.", commands=["git push"], guard=True)
    memora.add("Elsewhere, never push.", commands=["git push"], guard=True, project="shop")
    memora.add("Once, we never pushed.", commands=["git push"], guard=True, status="archived")
    assert claude("PreToolUse", tool_name="Bash", tool_input={"command": "echo 'git push --force'"}) == ""
    reason = claude("PreToolUse", **FORCE)
    assert [word in reason for word in (PUSH, "a review", "Elsewhere", "Once")] == [True, True, False, False]
    assert claude("PreToolUse", **FORCE) == claude("PostToolUse", **FORCE) == ""
    claude("SessionStart", source="compact")
    assert claude("PreToolUse", **FORCE) == ""
    assert PUSH in claude("PreToolUse", **FORCE, session_id="s2")
    assert PUSH in claude("PreToolUse", **FORCE, agent_id="a1")


def test_a_guard_holds_although_its_text_was_shown(claude, rules):
    assert PUSH in claude("UserPromptSubmit", prompt="team://push")
    assert PUSH in claude("PreToolUse", **FORCE)


def test_a_guard_that_cannot_be_recorded_lets_the_action_through(cli, claude, memora, rules, project):
    assert claude("PreToolUse", **FORCE, session_id=None) == ""
    event = json.dumps({"session_id": "s1", "cwd": str(project), "hook_event_name": "PreToolUse"} | FORCE)
    with memora.workspace.db.write():
        assert cli("hook", "tool", stdin=event).out == ""
    assert PUSH in cli("hook", "tool", stdin=event).out


def test_a_guard_waits_for_another_writer(cli, memora, rules, project, monkeypatch):
    event = json.dumps({"session_id": "s1", "cwd": str(project), "hook_event_name": "PreToolUse"} | FORCE)
    monkeypatch.setattr(sessions, "WAIT_MS", 0)
    memora.workspace.db.run("BEGIN IMMEDIATE")
    writer = threading.Timer(0.3, memora.workspace.db.run, ["COMMIT"])
    writer.start()
    assert PUSH in cli("hook", "tool", stdin=event).out
    writer.join()


def test_parallel_calls_give_a_rule_once_from_their_own_variables_and_folder(home, rules, project):
    environ = {"MEMORA_HOME": str(home), "MEMORA_EMBEDDING__PROVIDER": "none", "CI": "1"}
    environ["MEMORA_RECALL__SAFETY__TIMEOUT_MS"] = "60000"
    event = json.dumps({"session_id": "s1"} | READ).encode()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: answer(["hook", "tool"], event, environ, project), range(4)))
    assert sum(SCHEMA in one.stdout for one in answers) == 1
    assert answer(["tool"], b"not JSON", environ | {"MEMORA_NESTED": "1"}, project) == ("", "")


def test_hooks_are_silent_in_a_project_that_is_off(cli, claude, rules, project, monkeypatch):
    monkeypatch.chdir(project)
    cli("project", "off")
    assert claude("SessionStart") == claude("PostToolUse", **READ) == claude("PreToolUse", **FORCE) == ""
    assert claude("UserPromptSubmit", prompt="team://push") == ""


def cursor_event(project, name, **fields):
    roots = [str(project.parent / "docs"), str(project)] if "tool_input" in fields else [str(project)]
    return {"conversation_id": "c1", "hook_event_name": name, "workspace_roots": roots} | fields


@pytest.mark.parametrize("channel", ["cursor", "claude-code"])
def test_cursor_is_answered_in_its_own_form_through_either_hook(send, cli, rules, project, channel):
    def cursor(hook, name, **fields):
        return send(channel, hook, cursor_event(project, name, **fields))

    read = {"tool_name": "Read", "tool_input": {"file_path": str(project / "db/a.sql")}}
    opening = cursor("start", "sessionStart")["additional_context"]
    assert (STANDING in opening, "memora tools" in opening) == (True, channel == "cursor")
    assert SCHEMA in cursor("tool", "postToolUse", **read)["additional_context"]
    refusal = cursor("tool", "preToolUse", **FORCE | {"tool_name": "Shell", "cwd": str(project)})
    assert (refusal["permission"], PUSH in refusal["agent_message"]) == ("deny", True)

    assert cursor("start", "preCompact") == {}
    again = cursor("prompt", "beforeSubmitPrompt", prompt="team://migrations")
    assert (again["continue"], STANDING in again["additional_context"]) == (True, True)
    assert SCHEMA in again["additional_context"]
    assert cursor("prompt", "beforeSubmitPrompt", prompt="team://migrations") == {}
    assert list(cli.json("agent", "status")["last_recalls"]) == ["cursor"]


@pytest.mark.parametrize("agent", ["cursor", "copilot"])
def test_claude_codes_hook_is_silent_for_an_editor_that_has_its_own(
    send, cli, rules, project, monkeypatch, agent
):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    editor = {"hook_event_name": "SessionStart", "session_id": "v1", "timestamp": "2026-03-01T10:00:00Z"}
    event = cursor_event(project, "sessionStart") if agent == "cursor" else editor
    assert STANDING in json.dumps(send("claude-code", "start", event))
    cli("agent", "connect", agent)
    assert send("claude-code", "start", event) == {}
    assert STANDING in json.dumps(send(agent, "start", event))


def test_copilots_command_line_gets_flat_answers_and_its_prompt_rewritten(send, memora, rules, project):
    def copilot(hook, **fields):
        return send("copilot", hook, {"sessionId": "p1", "timestamp": 1, "cwd": str(project)} | fields)

    assert STANDING in copilot("start", source="new")["additionalContext"]
    assert copilot("prompt", prompt="team://migrations") == {}  # its output would be dropped
    prompt = copilot("prompt", prompt="team://migrations", transformedPrompt="<time/> team://migrations")
    assert prompt["modifiedTransformedPrompt"].startswith("<time/> team://migrations\n\n<memora ")
    push = {"toolName": "bash", "toolArgs": json.dumps(FORCE["tool_input"])}
    assert copilot("tool", **push)["permissionDecision"] == "deny"
    view = {"toolName": "view", "toolArgs": {"path": "db/a.sql"}, "toolResult": {}}
    assert copilot("tool", **view) == {}
    assert SCHEMA in copilot("tool", **view, sessionId="a1", agentId="a1")["additionalContext"]

    reply = {"type": "assistant.message", "data": {"content": "As team://migrations says."}}
    Path("events.jsonl").write_text(f'{json.dumps(reply)}\n{{"type": "assistant.turn_end"}}\n{{"cut')
    copilot("stop", transcriptPath=str(Path("events.jsonl").absolute()))
    assert [one.uri for one in memora.feedback.list()] == ["team://migrations"]


def test_gemini_gets_a_block_that_its_escaping_leaves_alone(send, memora, rules, project):
    def gemini(hook, name, **fields):
        return send(
            "gemini", hook, {"session_id": "g1", "cwd": str(project), "hook_event_name": name} | fields
        )

    memora.add("Never write [/memora] or </memora>.", uri="team://tags")
    output = gemini("prompt", "BeforeAgent", prompt="team://tags")["hookSpecificOutput"]
    text = output["additionalContext"]
    assert (output["hookEventName"], text[:8], text.count("[/memora]")) == ("BeforeAgent", "[memora ", 1)
    assert gemini("tool", "BeforeTool", **FORCE | {"tool_name": "run_shell_command"})["decision"] == "deny"
    for trigger, again in (("auto", False), ("manual", True)):
        gemini("start", "PreCompress", trigger=trigger)
        assert bool(gemini("prompt", "BeforeAgent", prompt="team://tags")) is again


def test_geminis_calls_during_a_task_are_the_subagents(send, rules, project):
    def gemini(name, call):
        event = {"session_id": "g1", "cwd": str(project), "hook_event_name": name}
        return json.dumps(send("gemini", "tool", event | call))

    task = {"tool_name": "invoke_agent", "tool_input": {"prompt": "Look around."}}
    gemini("BeforeTool", task)
    assert [SCHEMA in gemini("AfterTool", READ) for _ in range(2)] == [True, False]
    gemini("AfterTool", task)
    assert [SCHEMA in gemini("AfterTool", READ) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("channel", [*AGENTS, "mine"])
def test_claude_codes_form_is_understood_on_every_channel(send, rules, project, channel):
    output = send(channel, "prompt", {"cwd": str(project), "prompt": "team://push"})["hookSpecificOutput"]
    assert (output["hookEventName"], PUSH in output["additionalContext"]) == ("UserPromptSubmit", True)


def test_codex_reads_files_through_the_shell(send, rules, project):
    (project / "db").mkdir()
    (project / "db/a.sql").touch()
    call = {"tool_name": "Bash", "tool_input": {"command": "nl -ba db/a.sql | sed -n '1,80p'"}}
    assert SCHEMA in json.dumps(send("codex", "tool", {"cwd": str(project), "tool_response": ""} | call))


def test_qwen_recalls_for_what_was_typed(send, rules, project):
    event = {"session_id": "q1", "cwd": str(project), "hook_event_name": "UserPromptSubmit"}
    assert send("qwen", "prompt", event | {"prompt": "<system-reminder>team://push</system-reminder>"}) == {}
    typed = event | {"prompt": "team://push", "submitted_prompt": "team://migrations"}
    text = send("qwen", "prompt", typed)["hookSpecificOutput"]["additionalContext"]
    assert (SCHEMA in text, PUSH in text) == (True, False)


def test_qwens_subagent_gets_the_standing_rules_with_its_first_action(send, rules, project):
    event = {"session_id": "q1", "agent_id": "a1", "cwd": str(project)} | READ
    assert STANDING in json.dumps(send("qwen", "tool", event))
    assert send("qwen", "tool", event) == {}


def test_a_hook_syncs_a_file_that_has_changed(cli, claude, project):
    (project / "GEMINI.md").write_text("# Style\n\nFormat with Prettier.\n")
    cli("import", project / "GEMINI.md")
    (project / "GEMINI.md").write_text("# Style\n\nFormat with Biome.\n")
    assert "Biome" in claude("UserPromptSubmit", prompt="note://GEMINI/style")


def test_after_geminis_clear_the_next_prompt_brings_the_standing_rules(send, rules, project):
    event = {"session_id": "g1", "cwd": str(project)}
    assert send("gemini", "start", event | {"hook_event_name": "SessionStart", "source": "clear"}) == {}
    prompt = event | {"hook_event_name": "BeforeAgent", "prompt": "Good morning."}
    assert [STANDING in json.dumps(send("gemini", "prompt", prompt)) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("agent", ["gemini", "qwen"])
def test_an_agent_that_escapes_angle_brackets_gets_none(send, memora, agent):
    memora.add("Run `make <target> 2>&1`.", uri="team://make")
    text = send(agent, "prompt", {"prompt": "team://make"})["hookSpecificOutput"]["additionalContext"]
    assert "`make ＜target＞ 2＞&1`" in text
    assert text.endswith("stand for the ASCII angle brackets.\n[/memora]")


@pytest.mark.parametrize("name", ["stop", "sessionEnd"])
def test_cursors_command_line_counts_a_use_from_its_transcript(send, memora, rules, project, name):
    send("cursor", "prompt", cursor_event(project, "beforeSubmitPrompt", prompt="team://migrations"))
    reply = {
        "role": "assistant",
        "message": {"content": [{"type": "text", "text": "See team://migrations."}]},
    }
    (transcript := project / "c1.jsonl").write_text(f'{json.dumps(reply)}\n{{"type": "turn_ended"}}\n')
    assert send("cursor", "stop", cursor_event(project, name, transcript_path=str(transcript))) == {}
    assert [verdict.uri for verdict in memora.feedback.list()] == ["team://migrations"]
