import json
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

FILES = {
    "claude-code": (".claude/settings.json", ".claude.json"),
    "codex": (".codex/hooks.json", ".codex/config.toml"),
}
THEIR_HOOKS = {
    "model": "大模型",
    "hooks": {
        "Stop": [{"hooks": [{"type": "command", "command": "say done && memora hook stop"}]}],
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "prompt", "prompt": "Is it safe?"}]}],
    },
}
THEIR_SERVERS = {
    "claude-code": json.dumps({"cut": "\ud83d", "mcpServers": {"docs": {"command": "docs"}}}, indent=2),
    "codex": '# mine\nmodel = "big"  # for now\n\n[mcp_servers.docs]\ncommand = "d"\n\n[tui]\nbell = true\n',
}
both = pytest.mark.parametrize("agent", FILES)


@pytest.fixture(autouse=True)
def user(home, tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "user").mkdir()
    return tmp_path / "user"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (tmp_path / "app" / "src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "app" / "src")
    git("init", "..")
    return tmp_path / "app"


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def put(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(text.encode())


def commands(file):
    events = json.loads(file.read_bytes())["hooks"]
    return {
        event: [one.get("command") for group in events[event] for one in group["hooks"]] for event in events
    }


def server(file):
    if file.suffix == ".toml":
        return tomllib.loads(file.read_text())["mcp_servers"]["memora"]
    return json.loads(file.read_bytes())["mcpServers"]["memora"]


@both
def test_connect_installs_the_hooks_and_the_server_by_absolute_path(cli, user, agent):
    told = cli("agent", "connect", agent).text
    hooks, servers = (user / name for name in FILES[agent])
    for event, hook in {"SessionStart": "start", "UserPromptSubmit": "prompt", "Stop": "stop"}.items():
        [command] = commands(hooks)[event]
        assert f" hook {hook} --channel {agent} " in command
        assert shlex.split(command)[0] == server(servers)["command"]
    assert Path(server(servers)["command"]).is_absolute()
    assert f"mcp --channel {agent}" in " ".join(server(servers)["args"])
    assert ("trust memora's hooks under /hooks" in told) is (agent == "codex")
    assert cli.json("agent", "status")["connections"] == [
        {"agent": agent, "project": None, "hooks": ["start", "prompt", "tool", "stop"], "mcp": True}
    ]


@both
@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["lf", "crlf"]
)
def test_the_users_settings_are_kept_and_disconnect_restores_them_to_the_byte(cli, user, agent, saved):
    hooks, servers = (user / name for name in FILES[agent])
    put(hooks, saved(json.dumps(THEIR_HOOKS, indent=4, ensure_ascii=False) + "\n"))
    put(servers, saved(THEIR_SERVERS[agent]))
    servers.chmod(0o640)
    before = contents(user)

    cli("agent", "connect", agent)
    connected = contents(user)
    assert len(commands(hooks)["Stop"]) == 2
    assert "is already connected" in cli("agent", "connect", agent).out
    assert contents(user) == connected != before

    cli("agent", "disconnect", agent)
    assert contents(user) == before
    assert servers.stat().st_mode & 0o777 == 0o640
    assert "nothing to remove" in cli("agent", "disconnect", agent).out


@both
def test_a_dry_run_changes_nothing_and_disconnect_leaves_no_file(cli, user, agent):
    assert cli("agent", "connect", agent, "--dry-run").out.count("would create") == 2
    assert list(user.iterdir()) == []
    cli("agent", "connect", agent)
    assert cli("agent", "disconnect", agent, "--dry-run").out.count("would remove") == 2
    assert len(contents(user)) == 2
    cli("agent", "disconnect", agent)
    assert contents(user) == {}


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude-code", ".claude/settings.json", '{"model": "big",} // mine'),
        ("claude-code", ".claude/settings.json", '{"hooks": []}'),
        ("claude-code", ".claude/settings.json", '{"hooks": {"Stop": {"command": "say"}}}'),
        ("claude-code", ".claude.json", "[]"),
        ("codex", ".codex/config.toml", "[mcp_servers\n"),
        ("codex", ".codex/config.toml", "mcp_servers = 3\n"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused_and_nothing_is_written(cli, user, agent, name, text):
    put(user / name, text)
    for command in ("connect", "disconnect"):
        assert str(user / name) in cli("agent", command, agent, code=2).err
    assert contents(user) == {user / name: text.encode()}
    assert str(user / name) in cli.json("agent", "status")["problems"][0]


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { docs = { command = "docs" } }\n',
        'mcp_servers.docs.command = "docs"\nmodel = "big"\n',
        '[mcp_servers.a]\ncommand = "a"\n[tui]\nbell = true\n[mcp_servers.b]\ncommand = "b"',
        '[mcp_servers]\ndocs.command = "docs"\n',
    ],
)
def test_every_way_of_writing_toml_tables_survives(cli, user, text):
    put(file := user / ".codex" / "config.toml", text)
    cli("agent", "connect", "codex")
    connected = tomllib.loads(file.read_text())
    assert connected["mcp_servers"].pop("memora")["env"]["MEMORA_CACHE"]
    assert connected == tomllib.loads(text)
    cli("agent", "disconnect", "codex")
    assert tomllib.loads(file.read_text()) == tomllib.loads(text)


def test_connecting_again_after_a_move_mends_the_paths_and_keeps_additions(cli, user, tmp_path, monkeypatch):
    cli("agent", "connect", "codex")
    hooks, servers = (user / name for name in FILES["codex"])
    program, before = server(servers)["command"], hooks.read_text()
    for file in (hooks, servers):
        file.write_text(file.read_text().replace(program, str(tmp_path / "old" / Path(program).name)))
    servers.write_text(
        servers.read_text().replace("args =", 'env_vars = ["MINE"]\ntool_timeout_sec = 9\nargs =')
    )
    assert "which is gone. Run `memora agent connect codex`" in cli("agent", "status").text

    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    cli("agent", "connect", "codex", "--set", "llm.api_key_env=LLM_KEY")
    assert hooks.read_text() == before
    entry = server(servers)
    assert (entry["command"], entry["env_vars"], entry["tool_timeout_sec"]) == (
        program,
        ["MINE", "LLM_KEY"],
        9,
    )


def test_without_the_script_the_interpreter_runs_the_module(cli, user, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    cli("agent", "connect", "claude-code")
    assert server(user / ".claude.json")["args"][:4] == ["-P", "-m", "memora_cli", "mcp"]
    cli("agent", "disconnect", "claude-code")
    assert contents(user) == {}


def test_the_default_store_needs_no_flags(cli, user, monkeypatch):
    monkeypatch.delenv("MEMORA_HOME")
    cli("agent", "connect", "claude-code")
    assert commands(user / ".claude" / "settings.json")["Stop"][0].endswith("--channel claude-code --tools")


def test_a_linked_settings_file_stays_linked(cli, user, tmp_path):
    (tmp_path / "dotfile.json").write_text("{}")
    (user / ".claude.json").symlink_to(tmp_path / "dotfile.json")
    cli("agent", "connect", "claude-code")
    assert server(tmp_path / "dotfile.json")
    cli("agent", "disconnect", "claude-code")
    assert ((user / ".claude.json").is_symlink(), (tmp_path / "dotfile.json").read_text()) == (True, "{}")


@pytest.mark.parametrize(
    ("agent", "variable"), [("claude-code", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")]
)
def test_a_moved_settings_folder_is_followed(cli, user, tmp_path, monkeypatch, agent, variable):
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    cli("agent", "connect", agent)
    assert {file.name for file in contents(tmp_path / "moved")} == {Path(name).name for name in FILES[agent]}
    assert contents(user) == {}


@both
def test_here_writes_personal_settings_that_git_does_not_see(cli, user, repository, agent):
    before = contents(repository)
    files = [Path(file["path"]) for file in cli.json("agent", "connect", agent, "--here")["files"]]
    if agent == "codex":
        assert files == [repository / name for name in FILES[agent]]
    else:
        assert files == [repository / ".claude" / "settings.local.json", user / ".claude.json"]
        assert "memora" in json.loads(files[1].read_text())["projects"][str(repository)]["mcpServers"]
    assert git("status", "--porcelain") == ""
    assert f"{agent} here: hooks (start, prompt, tool, stop) and MCP" in cli("agent", "status").text
    assert "still connected in this project" in cli("agent", "disconnect", agent).text

    cli("agent", "disconnect", agent, "--here")
    assert (contents(repository), contents(user)) == (before, {})
    assert not files[0].parent.exists()


def test_disconnect_stops_hiding_a_file_of_the_users_from_git(cli, repository):
    put(repository / ".codex" / "config.toml", 'model = "big"\n')
    for command in ("connect", "disconnect"):
        cli("agent", command, "codex", "--here")
    assert git("status", "--porcelain") == "?? .codex/\n"


def test_here_refuses_a_file_that_the_team_shares(cli, repository):
    put(repository / ".codex" / "config.toml", 'model = "big"\n')
    git("add", "..")
    assert "is in git" in cli("agent", "connect", "codex", "--here", code=2).err
    assert not (repository / ".codex" / "hooks.json").exists()


def test_what_would_keep_the_hooks_from_running_is_said(cli, user, tmp_path, monkeypatch):
    put(user / ".codex" / "config.toml", "[features]\nhooks = false\n")
    put(user / ".claude" / "settings.json", '{"disableAllHooks": true}')
    monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "empty"))
    assert "Hooks are turned off" in cli("agent", "connect", "codex").text
    told = cli("agent", "connect", "claude-code").text
    assert "disableAllHooks" in told
    assert "memora model pull" in told
    assert not (tmp_path / "empty").exists()


def test_print_gives_the_server_for_any_client_and_writes_nothing(cli, user):
    entry = json.loads(cli("agent", "connect", "cursor", "--print").out)["mcpServers"]["memora"]
    assert "mcp --channel cursor" in " ".join(entry["args"])
    assert (
        json.loads(cli("agent", "connect", "--print").out)["mcpServers"]["memora"]["command"]
        == entry["command"]
    )
    assert "--print" in cli("agent", "connect", "zed", code=2).err
    assert "--print" in cli("agent", "connect", code=2).err
    assert contents(user) == {}
