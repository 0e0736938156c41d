import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from memora_cli.cli import shared

RULES = """\
# Packages

Install dependencies with `pnpm install`, never with `npm install`. The lock file is in git, and CI installs
with `--frozen-lockfile`, so a second lock file from another tool stops every build until someone removes it.

# 退款

退款回调失败后重试三次，之后转人工。
"""
DECISION = "# 1. Use PostgreSQL\n\n## Status\n\nAccepted\n\n## Decision\n\nOrders are stored in PostgreSQL.\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


@pytest.fixture(autouse=True)
def repository(home, tmp_path, monkeypatch, no_embedder):
    """A repository with rules, on a machine whose only program is git."""
    subprocess.run(["git", "init", "-q", "shop"], check=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir("shop")
    write("CLAUDE.md", RULES)
    write("docs/adr/0001-use-postgresql.md", DECISION)
    write("docs/guide.md", "# Guide\n\nThis is no rule file.\n")


@pytest.fixture
def claude(repository):
    """Claude Code, with the user's own rules, a note of its own and a past session."""
    folder = Path.home() / ".claude"
    project = folder / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(Path.cwd()))
    write(folder / "CLAUDE.md", "# Language\n\nAnswer in British English.\n")
    write(project / "memory" / "ports.md", "---\nname: Ports\n---\nThe staging port is 8443.\n")
    call = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "npm install left-pad"}}
    turns = [("user", "退款回调失败后重试几次？"), ("assistant", [call])]
    common = {"sessionId": "s1", "cwd": str(Path.cwd()), "timestamp": "2026-03-04T10:00:00Z"}
    lines = [
        common | {"type": role, "uuid": f"u{at}", "message": {"role": role, "content": content}}
        for at, (role, content) in enumerate(turns)
    ]
    write(project / "s1.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    return folder


def files_of(tmp_path):
    """Every file but the store's own, whose bytes change as it is opened."""
    files = (path for path in tmp_path.rglob("*") if path.is_file() and not path.name.startswith("memora.db"))
    return {path: path.read_bytes() for path in files}


def test_with_no_agent_it_imports_the_rules_and_the_decisions(cli):
    done = cli("init", "--yes")
    assert "Rule files CLAUDE.md Decisions 1 record in docs/adr" in done.text
    assert "memora agent connect NAME" in done.out
    stored = cli.json("list", "--here")
    assert len(stored) == 3
    assert not any("no rule file" in one["content"] for one in stored)


def test_it_connects_the_agent_and_brings_in_its_notes_and_sessions(cli, claude):
    done = cli.json("init", "--yes")
    assert [(one["name"], one["outcome"]) for one in done["agents"]] == [("claude-code", "connected")]
    assert "memora" in (claude / "settings.json").read_text()
    projects = {one["content"]: one["project"] for one in cli.json("list")}
    assert (projects["Answer in British English."], projects["The staging port is 8443."]) == (None, "shop")
    assert [one["id"] for one in cli.json("conversation", "list")] == ["s1"]
    assert cli.json("analytics", "queries") == []


def test_it_ends_with_the_users_own_prompts_and_what_is_loaded_anyway(cli, claude):
    write("memory-bank/refunds.md", "退款回调失败后重试之前，先查对账单。\n")
    write("memory-bank/padding.md", "Do not run `npm install left-pad`: strings have padStart.\n")
    text = cli("init", "--yes").text
    assert "You said 退款回调失败后重试几次？ 退款回调失败后重试之前" in text
    assert "The command npm install left-pad Do not run" in text
    assert "Claude Code: 4 of 7 memories, from memory-bank, " in text
    assert "CLAUDE.md by Claude Code: about" in text
    assert "could move out: Packages." in text


def test_it_says_so_where_it_adds_nothing_to_what_the_agent_loads(cli):
    shutil.rmtree("docs")
    (Path.home() / ".claude").mkdir(parents=True)
    write("GEMINI.md", RULES)
    write("api/CLAUDE.md", "Handlers return typed errors.")
    assert "Claude Code: nothing yet. It already loads all" in cli("init", "--yes").text


def test_it_follows_folders_of_notes_and_names_what_it_passes_over(cli, tmp_path):
    folders = [".learnings", "docs/solutions/ci", "memory-bank", ".serena/memories", ".trae/rules"]
    for folder in folders:
        write(f"{folder}/note.md", f"A note in {folder}.")
    write(".learnings/README.md", "Write one file for each lesson.")
    write(".gitignore", ".serena\n")
    write("CONTRIBUTING.md", "Sign your commits.")
    write(tmp_path / "shared/dates.md", "Store times in UTC.")
    Path(".claude/rules").mkdir(parents=True)
    Path(".claude/rules/team").symlink_to(tmp_path / "shared")
    passed_over = cli("init", "--yes").out.partition("Not imported\n")[2].partition("\n\n")[0]
    write(".learnings/later.md", "A later lesson.")
    cli("sync")
    stored = {memory["content"] for memory in cli.json("list")}
    assert {"A later lesson.", *(f"A note in {folder}." for folder in folders)} <= stored
    assert not {"Write one file for each lesson.", "Sign your commits.", "Store times in UTC."} & stored
    for line in passed_over.splitlines():
        cli(*shlex.split(line, comments=True)[1:])
    assert {"Sign your commits.", "Store times in UTC."} <= {memory["content"] for memory in cli.json("list")}
    assert "Not imported" not in cli("init", "--yes").out


def test_gemini_s_and_qwen_s_notes_on_this_project_are_imported(cli):
    for name, root in (("shop", Path.cwd()), ("shop-1", "/elsewhere/shop")):
        write(Path.home() / f".gemini/tmp/{name}/.project_root", str(root))
        write(Path.home() / f".gemini/tmp/{name}/memory/MEMORY.md", f"Gemini's note in {name}.")
    qwen = Path.home() / ".qwen/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(Path.cwd()))
    write(qwen / "memory/feedback/tests.md", "Qwen's note.")
    cli("init", "--yes", "--no-connect")
    notes = {
        memory["content"]: memory["project"] for memory in cli.json("list") if "'s note" in memory["content"]
    }
    assert notes == {"Gemini's note in shop.": "shop", "Qwen's note.": "shop"}


def test_a_dry_run_and_a_run_without_consent_change_nothing(cli, claude, tmp_path, home):
    before = files_of(tmp_path)
    assert "Claude Code: to connect" in cli("init", "--dry-run").text
    assert "pass --yes" in cli("init", code=2).err
    assert files_of(tmp_path) == before
    assert not (home / "memora.db").exists()


def test_a_second_run_changes_nothing(cli, claude, tmp_path):
    cli("init", "--yes")
    before = files_of(tmp_path), cli.json("list"), cli.json("conversation", "list")
    assert "Nothing to change" in cli("init", "--yes").out
    assert (files_of(tmp_path), cli.json("list"), cli.json("conversation", "list")) == before


def undo_steps(done):
    """The printed commands, without the last, which only silences the hooks."""
    lines = done.out.partition("To undo it")[2].splitlines()
    return [words[1:] for words in (shlex.split(line, comments=True) for line in lines) if words][:-1]


def test_the_commands_that_it_prints_undo_it(cli, claude):
    kept = cli.json("add", "Use tabs.")
    steps = undo_steps(cli("init", "--yes"))
    write("CLAUDE.md", f"{RULES}\n# Logs\n\nLog in JSON.\n".replace("三次", "五次"))
    cli("sync")
    for step in steps:
        cli(*step)
    assert (cli.json("list"), cli.json("conversation", "list")) == ([kept], [])
    assert (cli.json("agent", "status")["connections"], cli.json("status")["sources"]) == ([], [])
    assert not Path(".memora").exists()
    assert "no run" in cli(*steps[-1], code=2).err

    again = cli.json("init", "--yes")
    assert (again["imported"]["created"], len(cli.json("conversation", "list"))) == (6, 1)


def test_the_undo_leaves_what_was_there_before_and_what_a_person_did_since(cli, claude, tmp_path):
    cli("import", claude / "CLAUDE.md", "docs/adr/0001-use-postgresql.md")
    [step] = undo_steps(cli("init", "--yes", "--no-connect"))
    cli("update", "note://CLAUDE/packages", "--command", "npm install", "--guard")
    cli("add", "Use tabs.", "--shared")
    cli("config", "set", "log.keep_prompts", "false")
    subprocess.run(["git", "init", "-q", tmp_path / "other"], check=True)
    os.chdir(tmp_path / "other")
    cli("add", "Use spaces.", "--here")

    assert "Kept what has been changed since: note://CLAUDE/packages" in cli(*step).text
    starts = {memory["content"].split()[0] for memory in cli.json("list")}
    assert (len(cli.json("list")), starts >= {"Answer", "Install", "Use"}) == (5, True)
    assert "false" in cli("config", "get", "log.keep_prompts").out
    os.chdir(tmp_path / "shop")
    assert list(Path(".memora").rglob("*tabs*"))
    write(claude / "CLAUDE.md", "# Language\n\nAnswer in Welsh.\n")
    write("docs/adr/0001-use-postgresql.md", DECISION.replace("Orders", "Invoices"))
    assert cli.json("sync")["updated"] == 2


def test_the_undo_leaves_a_teams_folder_that_was_there(cli, tmp_path, monkeypatch):
    cli("add", "Use tabs.", "--shared")
    monkeypatch.setenv("MEMORA_HOME", str(tmp_path / "teammate"))
    before = files_of(Path(".memora"))
    cli("init", "--yes")
    cli("init", "--undo", "last")
    assert (cli.json("list"), files_of(Path(".memora"))) == ([], before)


def test_yes_calls_no_model_unless_one_is_named(cli, claude, llm, monkeypatch):
    monkeypatch.setenv("MEMORA_LLM__GENERATE_VIEWS", "true")
    assert "memora enrich --llm openai" in cli("init", "--yes").out
    assert llm.calls == 0
    llm.default = "no JSON here"
    done = cli("init", "--yes", "--llm", "openai", code=3)
    assert "That sends" in done.err
    assert "All else is set up" in done.err
    assert llm.calls


@pytest.mark.parametrize(("answers", "is_sent"), [([True, False, False], False), ([True, True, False], True)])
def test_at_a_terminal_it_asks_before_it_sends(cli, llm, monkeypatch, answers, is_sent):
    monkeypatch.setattr(shared, "has_terminal", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *question, **options: answers.pop(0))
    assert "That sends" in cli("init", code=None).err
    assert (bool(llm.calls), answers) == (is_sent, [])


def test_an_llm_that_cannot_work_is_refused_before_any_change(cli):
    assert "Nothing was changed" in cli("init", "--yes", "--llm", "codex", code=2).err
    assert not Path(".memora").exists()


def test_broken_settings_of_an_agent_and_a_bad_file_stop_nothing_else(cli, claude):
    write(claude / "settings.json", "{ not json")
    Path("AGENTS.md").write_bytes(bytes(range(256)))
    done = cli("init", "--yes")
    assert "Skipped Claude Code" in done.out
    assert "AGENTS.md" in done.err
    assert (claude / "settings.json").read_text() == "{ not json"
    assert len(cli.json("list", "--here")) == 4


def test_outside_a_repository_it_connects_and_imports_only_the_users_rules(cli, claude, tmp_path):
    os.chdir(tmp_path)
    assert "in no git repository" in cli("init", "--yes").text
    assert [one["content"] for one in cli.json("list")] == ["Answer in British English."]
