"""Hooks and the MCP tool leave out what the agent has loaded by itself."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from memora_cli.agents.hosts.base import HOOK_OF
from memora_cli.agents.tools import Tools
from memora_cli.memories import writer
from memora_cli.models.service import Models

REFUNDS = "A failed refund callback is retried five times with exponential backoff."
ASK = "failed refund callback retried backoff"
SCHEMA = "Never edit an applied migration."


@pytest.fixture(autouse=True)
def project(no_embedder, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    subprocess.run(["git", "init", "-q", tmp_path / "pay"], check=True)
    monkeypatch.chdir(tmp_path / "pay")
    return tmp_path / "pay"


@pytest.fixture
def rule(cli):
    """Writes a file and imports it."""

    def rule(name, text):
        put(name, text)
        cli("import", str(name))

    return rule


@pytest.fixture
def send(cli, project):
    """Sends an event in Claude Code's form, and returns the context that it brings."""

    def send(event, *flags, agent="claude-code", **fields):
        payload = json.dumps({"session_id": agent, "cwd": str(project), "hook_event_name": event} | fields)
        done = cli("hook", HOOK_OF[event], "--channel", agent, *flags, stdin=payload)
        assert done.err == ""
        return json.loads(done.out or "{}").get("hookSpecificOutput", {}).get("additionalContext", "")

    return send


@pytest.fixture
def ask(send):
    return lambda *flags, prompt=ASK, **fields: send("UserPromptSubmit", *flags, prompt=prompt, **fields)


@pytest.fixture
def read(send):
    return lambda file, **fields: send(
        "PostToolUse", tool_name="Read", tool_input={"file_path": file}, **fields
    )


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("file", "loaders"),
    [
        ("CLAUDE.md", {"claude-code", "opencode"}),
        ("AGENTS.md", {"claude-code", "codex", "qwen", "opencode"}),
        ("GEMINI.md", {"gemini"}),
        (".claude/rules/refunds.md", {"claude-code"}),
    ],
)
def test_a_rule_reaches_only_the_agents_that_dont_load_its_file(rule, ask, file, loaders):
    rule(file, REFUNDS)
    agents = ("claude-code", "codex", "gemini", "qwen", "opencode")
    assert {agent for agent in agents if REFUNDS not in ask(agent=agent)} == loaders


def test_claude_code_reads_agents_md_only_without_a_file_of_its_own_or_by_an_import(rule, ask):
    rule("AGENTS.md", REFUNDS)
    put("CLAUDE.md", "Be brief. Other agents read `@AGENTS.md`.")
    assert REFUNDS in ask()
    put("CLAUDE.md", "Be brief.\n\n@AGENTS.md")
    assert ask(session_id="later") == ""


def test_codex_has_only_the_override_and_the_first_32_kib(rule, ask):
    rule("AGENTS.md", REFUNDS)
    put("AGENTS.override.md", "Be brief.")
    assert REFUNDS in ask(agent="codex")
    put("AGENTS.override.md", "Be brief.\n" * 3200 + REFUNDS)
    assert ask(agent="codex", session_id="within") == ""
    put("AGENTS.override.md", "Be brief.\n" * 3300 + REFUNDS)
    assert REFUNDS in ask(agent="codex", session_id="beyond")


def test_codex_falls_back_on_the_files_that_its_settings_name(rule, ask, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    put(tmp_path / "codex/config.toml", 'project_doc_fallback_filenames = ["TEAM.md", "CLAUDE.md"]')
    rule("CLAUDE.md", REFUNDS)
    assert ask(agent="codex") == ""
    put("AGENTS.md", "Be brief.")
    assert REFUNDS in ask(agent="codex", session_id="later")


def test_its_own_notes_count_as_far_as_it_loads_them(memora, ask, project, tmp_path):
    memora.add(REFUNDS)
    notes = tmp_path / "claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(project)) / "memory"
    put(notes / "refunds.md", REFUNDS)
    put(notes / "MEMORY.md", "- A note.\n" * 200 + REFUNDS)
    assert REFUNDS in ask()
    put(notes / "MEMORY.md", "- A note.\n" * 199 + REFUNDS)
    assert ask(session_id="later") == ""


def test_a_twin_is_withheld_but_not_one_with_another_number(rule, ask):
    put("CLAUDE.md", f"{REFUNDS} Claude logs each retry.")
    twin = "Failed refund callbacks are retried five times, with exponential backoff. Gemini logs each retry."
    rule("GEMINI.md", twin)
    assert ask() == ""
    rule("GEMINI.md", twin.replace("five", "seven"))
    assert "seven times" in ask()


def test_a_rule_that_changed_in_the_store_or_after_it_was_loaded_is_new(rule, send, ask, memora):
    rule("CLAUDE.md", REFUNDS)
    send("SessionStart", source="startup")
    rule("CLAUDE.md", REFUNDS.replace("five", "seven"))
    assert "seven times" in ask()
    send("SessionStart", source="compact")
    assert ask() == ""
    [memory] = memora.memories.list()
    memora.memories.update(memory.id, content="A failed refund callback is retried with backoff.")
    assert "retried with backoff" in ask()


@pytest.mark.parametrize(
    ("file", "start"), [("db/CLAUDE.md", ""), (".claude/rules/db.md", "---\npaths: [db/*.sql]\n---\n")]
)
def test_a_nested_file_or_path_rule_counts_from_its_read_until_a_compaction(
    rule, send, ask, read, file, start
):
    rule(file, start + REFUNDS)
    assert REFUNDS in ask(session_id="untouched")
    assert (read("db/a.sql"), ask()) == ("", "")
    assert REFUNDS in read("db/a.sql", agent="gemini")
    send("SessionStart", source="compact")
    assert REFUNDS in ask()


def test_nested_files_load_below_where_the_session_started(rule, read, project, monkeypatch):
    rule("db/CLAUDE.md", SCHEMA)
    put("web/app.ts", "")
    assert SCHEMA in read(str(project / "db/a.sql"), cwd=str(project / "web"))
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    assert read(str(project / "db/a.sql"), cwd=str(project / "web"), session_id="after cd") == ""


def test_gemini_loads_the_files_that_its_settings_name(rule, ask):
    rule("AGENTS.md", REFUNDS)
    put(".gemini/settings.json", '{"context": {"fileName": ["CONTEXT.md", "AGENTS.md"]}}')
    assert ask(agent="gemini") == ""


def test_another_agents_path_rule_still_arrives(rule, read):
    put("CLAUDE.md", "Be brief.")
    rule(".cursor/rules/db.mdc", f"---\nglobs: db/*.sql\n---\n{SCHEMA}")
    assert SCHEMA in read("db/a.sql")


def test_a_document_that_was_read_whole_is_loaded(rule, send, ask, read):
    rule("docs/refunds.md", REFUNDS)
    assert (read("docs/refunds.md"), ask()) == ("", "")
    part = {"tool_name": "Read", "tool_input": {"file_path": "docs/refunds.md", "offset": 9}}
    assert REFUNDS in send("PostToolUse", **part, session_id="part") + ask(session_id="part")


@pytest.mark.parametrize("agent", ["codex", "claude-code"])
def test_the_lines_that_a_command_printed_are_loaded(rule, send, ask, agent):
    rule("docs/notes.md", f"{REFUNDS}\n\n# Schema\n\n{SCHEMA}")
    call = {"tool_input": {"command": "sed -n 1,2p docs/notes.md"}, "tool_response": f"{REFUNDS}\n\n"}
    assert REFUNDS not in send("PostToolUse", agent=agent, tool_name="Bash", **call) + ask(agent=agent)
    assert SCHEMA in ask(agent=agent, prompt="edit an applied migration")


def test_a_rule_that_the_agent_wrote_is_not_quoted_back_to_it(rule, send, ask):
    rule("CLAUDE.md", SCHEMA)
    send("SessionStart", source="startup")
    put("CLAUDE.md", f"{SCHEMA}\n\n{REFUNDS}")
    edit = {"file_path": "CLAUDE.md", "new_string": REFUNDS}
    assert send("PostToolUse", tool_name="Edit", tool_input=edit) == ""
    assert (ask(), ask(prompt="edit an applied migration")) == ("", "")


@pytest.mark.parametrize(("kind", "gets_it"), [("Explore", True), ("general-purpose", False)])
def test_a_subagent_that_skips_the_rule_files_gets_them(rule, send, kind, gets_it):
    rule("CLAUDE.md", REFUNDS)
    send("PreToolUse", tool_name="Agent", tool_input={"prompt": ASK, "subagent_type": kind})
    assert (REFUNDS in send("SubagentStart", agent_id="a1", agent_type=kind)) is gets_it


def test_the_agents_word_is_believed_even_if_it_comes_before_the_start(rule, send, ask, project):
    rule("CLAUDE.md", SCHEMA)
    rule("docs/managed.md", REFUNDS)
    report = {"file_path": str(project / "docs/managed.md"), "load_reason": "session_start"}
    assert send("InstructionsLoaded", **report) == ""
    send("SessionStart", source="startup")
    assert ask() == ""
    assert SCHEMA in ask(prompt="edit an applied migration")


def test_a_later_report_adds_to_the_files_of_the_start(rule, send, ask, project):
    rule("CLAUDE.md", SCHEMA)
    rule("db/CLAUDE.md", REFUNDS)
    send("InstructionsLoaded", file_path=str(project / "db/CLAUDE.md"), load_reason="nested_traversal")
    for name in ("gone.md", "\0", None):
        send("InstructionsLoaded", file_path=name, load_reason="session_start")
    assert (ask(), ask(prompt="edit an applied migration")) == ("", "")


def test_a_path_that_a_person_set_fires_and_one_that_a_model_wrote_does_not(rule, read, memora):
    rule("CLAUDE.md", SCHEMA)
    [memory] = memora.memories.list()
    writer.update(memora.workspace, memory, {"paths": ("db/*.sql",)}, action="enriched")
    assert read("db/a.sql") == ""
    memora.memories.update(memory.id, paths=["db/*.sql", "db/a.sql"])
    assert SCHEMA in read("db/a.sql")


def test_the_room_of_a_loaded_memory_goes_to_the_next(rule, ask, memora):
    rule("CLAUDE.md", REFUNDS)
    other = memora.add("A failed refund callback that was retried with backoff is logged in the ledger.")
    limits = "--set", "recall.display.max_display_items=1", "--set", "recall_engine.top_k=1"
    assert other.content in ask(*limits, prompt=REFUNDS)


def test_one_setting_brings_reminders_back(rule, ask):
    rule("CLAUDE.md", REFUNDS)
    assert REFUNDS in ask("--set", "recall.display.remind_of_loaded=true")


def test_the_tool_trace_and_why_say_loaded_and_a_shell_recalls_as_ever(rule, cli):
    rule("CLAUDE.md", REFUNDS)
    [shown] = cli.json("recall", ASK, "--channel", "claude-code")["shown"]
    assert "loaded already, from CLAUDE.md" in Tools("claude-code", None, None, {}).recall_long_term_memory(
        ASK
    )
    assert REFUNDS in Tools("gemini", None, None, {}).recall_long_term_memory(ASK)
    assert cli.json("trace", ASK, "--as-agent", "claude-code")["candidates"][0]["reason"] == "loaded"
    why = cli.json("why", ASK, shown["uri"], "--as-agent", "claude-code")
    assert (why["verdict"], why["proposals"]) == ("loaded", [])
    assert cli.json("why", ASK, shown["uri"], "--as-agent", "gemini")["verdict"] == "shown"


def test_the_same_action_brings_nothing_again_unless_a_memory_has_changed(send, memora):
    error = "refund callback failed: ledger timeout after {} s"
    notes = [memora.add(f"A refund callback failed on a ledger timeout in {town}.") for town in "ABCD"]

    def fail(seconds):
        call = {"command": "make refunds", "description": f"Try {seconds}"}
        return send("PostToolUseFailure", tool_name="Bash", tool_input=call, error=error.format(seconds))

    assert 0 < fail(1.5).count("\n- ") < len(notes)
    assert fail(2) == ""
    memora.memories.update(notes[0].id, content="A refund callback failed on a ledger timeout again.")
    assert "timeout again" in fail(3)


def test_the_guidance_comes_once_a_session(ask, memora):
    memora.add(REFUNDS)
    memora.add(SCHEMA)
    assert not ask().splitlines()[1].startswith("- ")
    assert ask(prompt="edit an applied migration").splitlines()[1].startswith("- ")


def test_a_long_uri_gives_way_to_an_id_that_opens_cites_and_judges_it(rule, send, ask, memora):
    rule(
        "docs/payments/handbook.md",
        f"# Operations\n\n## Callbacks and webhooks\n\n### Refund retries\n\n{REFUNDS}",
    )
    [memory] = memora.memories.list()
    block = ask()
    assert f"\n- {memory.id}: Refund retries: {REFUNDS}\n" in block
    query_id = re.search(r'query_id="(\w+)"', block)[1]
    send("Stop", last_assistant_message=f"Five times, per {memory.id}.")
    assert [candidate.status for candidate in memora.replay(query_id).shown] == ["used"]
    tools = Tools("claude-code", None, None, {})
    assert REFUNDS in tools.get(memory.id)
    assert memory.uri in tools.feedback(query_id, helped=[memory.id])


def test_a_command_that_a_person_set_still_fires_once_it_is_shared(rule, send, cli, memora):
    rule("CLAUDE.md", SCHEMA)
    [memory] = memora.memories.list()
    cli("update", memory.id, "--add-command", "make migrate", "--shared")
    assert SCHEMA in send("PostToolUse", tool_name="Bash", tool_input={"command": "make migrate"})


def test_an_action_that_only_loaded_rules_could_answer_is_not_embedded(cli, rule, send, monkeypatch):
    monkeypatch.setenv("MEMORA_EMBEDDING__PROVIDER", "local")
    rule("CLAUDE.md", REFUNDS)
    embedded, embed = [], Models.embed
    monkeypatch.setattr(Models, "embed", lambda *given, **how: embedded.append(how) or embed(*given, **how))
    edit = {"tool_name": "Edit", "tool_input": {"file_path": "refunds.py", "new_string": "retries = 3"}}
    send("PostToolUse", **edit)
    assert embedded == []
    cli("add", SCHEMA)
    send("PostToolUse", **edit)
    assert embedded[-1]["query"]
