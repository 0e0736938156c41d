"""Guards hold for the usual ways of doing what they name, and agents get the answers that they need."""

import json
import threading

import pytest

from memora_cli.agents import event as events
from memora_cli.agents import guards

SECRETS = "Never change .env by hand."
MIGRATIONS = "Never edit an applied migration."
PUSH = "Never force-push."


@pytest.fixture(autouse=True)
def project(no_embedder, tmp_path, monkeypatch, memora):
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")
    root = tmp_path / "pay"
    for name in (".git/config", ".env", "db/applied/001.sql", "docs/a.md"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    memora.add(SECRETS, paths=[".env"], guard=True, project="pay")
    memora.add(MIGRATIONS, paths=["db/applied/*.sql"], guard=True, project="pay")
    memora.add(PUSH, commands=["git push --force"], guard=True, project="pay", uri="team://push")
    return root


@pytest.fixture
def before(cli, project):
    """Sends a tool call in a session of its own, and returns what the hook prints."""
    sessions = iter(range(1000))

    def before(tool_input, tool="Bash", channel="claude-code", name="PreToolUse"):
        event = {"session_id": f"s{next(sessions)}", "cwd": str(project), "hook_event_name": name}
        event |= {"tool_name": tool, "tool_input": tool_input}
        done = cli("hook", "tool", "--channel", channel, stdin=json.dumps(event))
        assert done.err == ""
        return done.out

    return before


WRITES = {
    SECRETS: r"""
        echo A=1 >> .env
        echo A=1>"./.env"
        make 2>.env
        > .env
        echo A=1 | sudo tee -a .env > /dev/null
        sed -i s/a/b/ .env
        sed -i '' -e s/a/b/ .env
        sed -Ei.bak s/a/b/ .env
        perl -pi -e 's/a/b/' .env
        awk -i inplace '{print}' .env
        cp .env.example .env
        mv .env /tmp/old
        rm -f .en*
        dd if=/dev/zero of=.env
        curl -so .env localhost
        git checkout -- .env
        bash -c 'echo A=1 > "$PWD/.env"'
        F=.env; echo A=1 > $F
        for f in a .env; do rm "$f"; done
        Set-Content -Path .\.env -Value A=1
    """,
    MIGRATIONS: """
        cd db/applied && echo x >> 001.sql
        cd db; cd applied; touch 002.sql
        (cd docs && ls); sed -i s/a/b/ db/applied/001.sql
        cp docs/new.sql db/applied
        cp -t db/applied new.sql
        rm -rf db
        git -C db rm applied/001.sql
    """,
    "": """
        cat .env
        grep A .env > found.txt 2>&1
        sed -n 1p .env
        sed -i 's/.env/x/' docs/a.md
        perl -Mstrict -ne print .env
        wc -l < .env
        cp .env .env.bak
        cp .env /tmp/
        echo 'x > .env'
        git rm --cached .env
        cd docs && rm -r db/applied/001.sql
        rm -rf docs
    """,
}


@pytest.mark.parametrize("rule", WRITES)
def test_a_command_that_changes_a_guarded_path_is_turned_back_and_one_that_reads_it_passes(before, rule):
    for line in WRITES[rule].strip().splitlines():
        answer = before({"command": line.strip()})
        assert rule in answer and bool(answer) == bool(rule), line


def test_a_commands_own_folder_counts(before):
    assert MIGRATIONS in before({"command": "rm 001.sql", "dir_path": "db/applied"}, "run_shell_command")
    assert MIGRATIONS in before({"command": ["bash", "-lc", "cd db && rm applied/001.sql"]}, "shell")


@pytest.mark.parametrize(
    ("agent", "tool", "tool_input"),
    [
        ("claude-code", "Monitor", {"command": "git push -f"}),
        ("claude-code", "PowerShell", {"command": "git.exe push -f"}),
        ("qwen", "monitor", {"command": "git push -f"}),
        ("copilot", "write_bash", {"input": "git push -f\n"}),
    ],
)
def test_every_tool_that_runs_commands_is_hooked_and_guarded(cli, before, agent, tool, tool_input):
    hooks_file = cli.json("agent", "connect", agent)["files"][0]["path"]
    with open(hooks_file, encoding="utf-8") as file:  # noqa: PTH123
        assert f"|{tool}|" in file.read()
    assert PUSH in before(tool_input, tool, agent)


def test_vs_codes_terminal_and_tasks_are_guarded(before):
    assert PUSH in before({"command": "git push -f"}, "send_to_terminal", "copilot")
    assert PUSH in before(
        {"task": {"command": "git", "args": ["push", "-f"]}}, "create_and_run_task", "copilot"
    )


def test_status_asks_to_connect_again_where_a_tool_is_not_hooked(cli, tmp_path):
    cli("agent", "connect", "claude-code")
    file = tmp_path / "user/.claude/settings.json"
    settings = json.loads(file.read_text().replace("Monitor|", ""))
    settings["hooks"]["PreToolUse"][0]["hooks"].append({"command": "mine"})
    file.write_text(json.dumps(settings))
    assert "has no hook for Monitor. Run `memora agent connect claude-code`" in cli("agent", "status").text
    cli("agent", "connect", "claude-code")
    theirs, ours = json.loads(file.read_text())["hooks"]["PreToolUse"]
    assert ["Monitor" in group["matcher"] for group in (theirs, ours)] == [False, True]
    assert cli.json("agent", "status")["problems"] == []


def test_a_guard_holds_for_a_huge_call_and_an_event_over_the_limit_names_it(cli, before, monkeypatch):
    assert SECRETS in before({"content": "A=1\n" * 8_000_000, "file_path": ".env"}, "Write")
    monkeypatch.setattr(events, "LARGEST_EVENT", 1_000_000)
    assert "over the limit of 1 MB" in cli("hook", "prompt", stdin=json.dumps({"prompt": "x" * 10**6})).err


def test_a_guard_that_came_too_late_to_be_heard_holds_for_the_next_call(cli, project, monkeypatch):
    event = {"session_id": "s1", "cwd": str(project), "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    stdin = json.dumps(event | {"tool_input": {"command": "git push -f"}})
    released, match, threads = threading.Event(), guards.guards_against, set(threading.enumerate())
    monkeypatch.setattr(guards, "guards_against", lambda *given: released.wait() and match(*given))
    assert cli("hook", "tool", "--set=recall.safety.timeout_ms=300", stdin=stdin).out == ""
    released.set()
    for late in set(threading.enumerate()) - threads:
        late.join()
    assert PUSH in cli("hook", "tool", stdin=stdin).out


@pytest.mark.parametrize("channel", ["cursor", "claude-code"])
def test_cursor_gets_json_without_a_verdict_for_a_call_that_may_go_on(before, channel):
    for tool in ("Shell", "Unknown"):
        assert before({"command": "ls"}, tool, channel, "preToolUse") == "{}\n"


def test_cursor_gets_json_even_from_a_hook_that_fails(cli):
    assert cli("hook", "tool", "--channel", "cursor", "--set", "recall.colour=red", stdin="{}").out == "{}\n"
