"""Agents and commands as the LLM. The stand-ins print what the real programs printed for a scripted model."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from memora_cli import Memora
from memora_cli.errors import ModelLate, ProviderError
from memora_cli.models.llm import Llm
from memora_cli.models.replies import chat

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are POSIX scripts")

TOKEN = "ghp_" + "a1B2" * 9
PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini": "gemini", "command": "model"}
STAND_IN = """\
#!{python} -IS
import json, os, sys
call = dict(arguments=sys.argv[1:], stdin=sys.stdin.read(), folder=os.getcwd(), environ=dict(os.environ))
with open({log!r}, "a+") as log:
    print(json.dumps(call), file=log)
    log.seek(0)
    code, out, err = {outputs!r}[len(log.readlines()) - 1]
print(out)
print(err, file=sys.stderr)
sys.exit(code)
"""


def lines(*events):
    return "\n".join(map(json.dumps, events))


def codex_says(text):
    items = [
        {"type": "error", "message": "Code Mode is unavailable"},
        {"type": "agent_message", "text": text},
    ]
    return lines(*({"type": "item.completed", "item": item} for item in items), {"type": "turn.completed"})


def claude_fails(text):
    return 1, lines({"is_error": True, "subtype": "success", "result": text}), ""


def codex_fails(text):
    return 1, lines({"type": "turn.started"}, {"type": "turn.failed", "error": {"message": text}}), ""


def gemini_fails(text, code):
    error = json.dumps({"error": {"type": "Error", "message": text, "code": code}}, indent=2)
    return code % 256, "", f"    at async Turn.run {{\n  status: {code}\n}}\n{error}"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Put a stand-in on the PATH, and return a function that lists its calls."""
    folder, log = tmp_path / "bin", tmp_path / "calls.jsonl"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "cache"))
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)

    def install(provider, *outputs):
        path = folder / PROGRAMS[provider]
        path.write_text(STAND_IN.format(python=sys.executable, log=str(log), outputs=outputs))
        path.chmod(0o755)
        monkeypatch.setenv("MEMORA_LLM__PROVIDER", provider)
        monkeypatch.setenv("MEMORA_LLM__COMMAND", "model")
        return lambda: [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    return install


def ask(data="hello", **settings):
    memora = Memora(settings={f"llm.{key}": value for key, value in settings.items()})
    return Llm(memora.workspace.settings.llm).complete(chat("Answer briefly.", data))


@pytest.mark.parametrize(
    ("provider", "printed", "flags"),
    [
        ("claude-code", lines({"is_error": False, "result": "好"}), "--safe-mode --tools ''"),
        ("codex", codex_says("好"), "--disable hooks --disable shell_tool"),
        (
            "gemini",
            json.dumps({"response": "好"}, indent=2),
            "-e none --allowed-mcp-server-names none --policy",
        ),
    ],
)
def test_an_agent_answers_away_from_the_project_with_tools_and_hooks_off(program, provider, printed, flags):
    calls = program(provider, (0, printed, "a warning"))
    assert ask(f"see @notes.txt and {TOKEN}", model="small") == "好"
    [call] = calls()
    assert flags in shlex.join(call["arguments"])
    assert "--model small" in shlex.join(call["arguments"])
    assert call["environ"]["MEMORA_NESTED"] == "1"
    assert call["folder"] != str(Path.cwd())
    assert "@" not in call["stdin"]
    assert TOKEN not in call["stdin"]
    assert json.loads(call["stdin"].removeprefix("Answer briefly.")).startswith("see @notes.txt")


def test_a_command_gets_the_request_on_stdin(program):
    calls = program("command", (0, "<think>Hm.</think>好", ""))
    assert ask({"note": "你好"}, command="model --fast 'two words'") == "好"
    [call] = calls()
    assert call["arguments"] == ["--fast", "two words"]
    assert call["stdin"] == 'Answer briefly.\n\n{"note": "你好"}\n'


def test_codex_starts_no_mcp_server_and_drops_a_switch_that_it_does_not_know(program, tmp_path):
    config = tmp_path / "user" / ".codex" / "config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('[mcp_servers.memora]\ncommand = "memora"\n')
    refusal = "Error: unknown configuration field `features.goals` for -c/--config."
    calls = program("codex", (1, "", refusal), (0, codex_says("OK"), ""))
    assert ask() == "OK"
    first, second = (set(call["arguments"]) for call in calls())
    assert {one for one in first - second if "=false" in one} == {"features.goals=false"}
    assert "mcp_servers.memora.enabled=false" in second


@pytest.mark.parametrize(
    ("provider", "output", "message"),
    [
        ("claude-code", claude_fails("Not logged in · Please run /login"), "Run `claude auth login`"),
        ("claude-code", claude_fails("API Error: Request rejected (429)"), "rate limit.*Try again later"),
        ("claude-code", (0, "Welcome!", ""), "Claude Code failed: Welcome!"),
        ("codex", codex_fails("unexpected status 401 Unauthorized"), "Run `codex login`"),
        ("codex", codex_fails("exceeded retry limit, last status: 429"), "rate limit"),
        ("gemini", gemini_fails("you must specify the GEMINI_API_KEY", 41), "Run `gemini` to log in"),
        ("gemini", gemini_fails("Slow down", 429), "rate limit: Slow down"),
        ("command", (7, "", f"no such model \x1b[2J{TOKEN}"), r"failed: no such model .*exit code 7"),
        ("command", (0, "", ""), "gave no answer"),
    ],
)
def test_a_failure_names_its_cause_and_the_next_step(program, provider, output, message):
    program(provider, output)
    with pytest.raises(ProviderError, match=message) as raised:
        ask()
    assert str(raised.value).isprintable()
    assert TOKEN not in str(raised.value)


def test_a_missing_agent_or_command_is_named(program):
    with pytest.raises(ProviderError, match="`claude` is not on the PATH"):
        ask(provider="claude-code")
    with pytest.raises(ProviderError, match=r"set llm\.command"):
        ask(provider="command")


def test_a_command_that_hangs_is_ended():
    with pytest.raises(ModelLate, match=r"llm\.timeout_ms"):
        ask(provider="command", command="sleep 600 | cat", timeout_ms=20)
