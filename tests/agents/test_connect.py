import json
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli import Memora
from memora_cli.agents import hosts, jsonc, launch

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
def user(home, tmp_path):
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
        assert Path(shlex.split(command)[0]).parent == Path(server(servers)["command"]).parent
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


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "permissions": {"allow": ["Bash(make:*)", "Read"]},\n  "model": "sonnet"\n}',
        '{"model":"\\u5927","limit":1.50,"hooks":{"Stop":[{"hooks":[{"command":"say"}]}]}}',
        '{ "hooks": { "Stop": [] }, "mcpServers": {}, "a": [1,\r\n 2] }\n\n',
        '{\n\t"version": 1,\n\t"hooks": {\n\t}\n}\n',
        "{}\n",
        "",
    ],
)
@pytest.mark.parametrize("file", [".claude/settings.json", ".gemini/settings.json", ".cursor/hooks.json"])
def test_a_file_keeps_its_layout_and_comes_back_to_the_byte(cli, user, file, text):
    agent = file.partition("/")[0][1:].replace("claude", "claude-code")
    put(user / file, text)
    cli("agent", "connect", agent)
    connected = (user / file).read_bytes().decode()
    assert "hook prompt" in connected
    remaining = iter(connected)
    assert all(character in remaining for character in text.replace("{ ", "{").replace(" }", "}"))
    if text.startswith('{"model"'):
        assert "\n" not in connected
    cli("agent", "connect", agent, "--set", "recall.safety.timeout_ms=9000")
    cli("agent", "disconnect", agent)
    assert contents(user) == {user / file: text.encode()}


def test_a_change_made_while_connected_outlasts_disconnect(cli, user):
    put(file := user / ".claude/settings.json", '{"model": "small", "hooks": {}}')
    cli("agent", "connect", "claude-code")
    file.write_text(file.read_text().replace("small", "big"))
    cli("agent", "disconnect", "claude-code")
    assert file.read_text() == '{"model": "big"}'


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
    assert file.read_text() == text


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


@pytest.mark.parametrize("flags", [[], ["--here"]], ids=["everywhere", "here"])
@pytest.mark.parametrize("agent", ["cursor", "gemini", "qwen", "copilot", "opencode"])
def test_every_agent_connects_shows_in_status_and_leaves_no_trace(cli, user, repository, agent, flags):
    before = contents(repository)
    assert {file["outcome"] for file in cli.json("agent", "connect", agent, *flags)["files"]} == {"created"}
    assert "is already connected" in cli("agent", "connect", agent, *flags).out
    status = cli.json("agent", "status")
    [connection] = status["connections"]
    assert (connection["hooks"], connection["mcp"]) == (["start", "prompt", "tool", "stop"], True)
    assert (connection["agent"], status["problems"], git("status", "--porcelain")) == (agent, [], "")
    cli("agent", "disconnect", agent, *flags)
    assert (contents(repository), contents(user)) == (before, {})


def test_a_connection_without_the_tool_hook_is_due_and_connecting_upgrades_it(cli, user):
    events = {"SessionStart": "start", "UserPromptSubmit": "prompt", "Stop": "stop"}
    line = f"{Path(sys.executable).with_name('memora')} hook {{}} --channel claude-code --tools"
    hooks = {event: [{"hooks": [{"command": line.format(hook)}]}] for event, hook in events.items()}
    put(file := user / ".claude" / "settings.json", json.dumps({"hooks": hooks}))
    assert "Run `memora agent connect claude-code` to upgrade it." in cli("status").text
    cli("agent", "connect", "claude-code")
    assert {len(lines) for lines in commands(file).values()} == {1}
    assert "Bash|" in json.loads(file.read_text())["hooks"]["PostToolUseFailure"][0]["matcher"]
    assert cli.json("agent", "status")["problems"] == []

    file.write_text(file.read_text().replace('sys.path.append(\\"', 'sys.path.append(\\"/old'))
    assert "where it was installed before" in cli("agent", "status").text


@pytest.mark.parametrize(
    "text",
    [
        '// mine\n{\n  "theme": "dark" // for now, "x"\n}\n',
        '{\n\t"url": "http://a/*b*/", /* c */\n\t"mcpServers": {\n\t\t// none yet\n\t\t"a": {},\n\t},\n}',
        '{\n  "hooks": {\n    "AfterTool": [\n      {"hooks": [{"command": "a"}]} // 我的\n    ]\n  }\n}\n',
    ],
)
def test_comments_stay_in_the_settings_of_an_agent_that_allows_them(cli, user, text):
    put(file := user / ".gemini" / "settings.json", text)
    cli("agent", "connect", "gemini")
    assert "gemini everywhere: hooks (start, prompt, tool, stop) and MCP" in cli("agent", "status").text
    cli("agent", "disconnect", "gemini")
    assert file.read_text() == text


values = st.recursive(
    st.sampled_from([None, 7, "a,", "// b", '"]']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@given(values, values)
def test_an_edit_among_comments_gives_exactly_the_wanted_data(old, new):
    text = json.dumps({"x": old}, indent=1).replace("\n", " // c,]\n")
    assert jsonc.loads(jsonc.edited(text, {"x": new})) == {"x": new}


def test_copilot_also_gets_the_server_into_vs_code_where_that_is_installed(cli, user, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    (editor := user / ".config/Code/User").mkdir(parents=True)
    cli("agent", "connect", "copilot")
    assert json.loads((editor / "mcp.json").read_text())["servers"]["memora"]["type"] == "stdio"
    assert server(user / ".copilot" / "mcp-config.json")["tools"] == ["*"]


@pytest.mark.parametrize("line", [launch.posix_line, launch.powershell_line])
def test_a_command_is_quoted_for_its_shell_and_known_again(line):
    words = ["C:/Users/O'Neil 李/$x/memora.exe", "hook", "tool", "--db", "D:/it’s; `a` & b.db"]
    assert launch.our_words(line(words)) == launch.our_words(line(words, never_fails=True)) == words
    assert launch.powershell_line(words[:3]) == "& 'C:/Users/O''Neil 李/$x/memora.exe' hook tool"
    plain = ["C:/bin/memora.exe", "hook", "tool"]
    assert (line(plain), launch.our_words(line(plain, never_fails=True))) == (" ".join(plain), plain)
    assert launch.our_words(f"{line(words)} ; say done") == []


def test_a_hook_that_is_gone_does_not_stop_an_agent_that_fails_closed(cli, user, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone" / "python"))
    for agent in ("gemini", "copilot"):
        cli("agent", "connect", agent)
    [copilot] = json.loads((user / ".copilot/hooks/memora.json").read_text())["hooks"]["preToolUse"]
    for line in (copilot["bash"], *commands(user / ".gemini" / "settings.json")["BeforeTool"]):
        assert subprocess.run(line, shell=True, capture_output=True).returncode == 0


def test_installed_agents_are_listed_with_the_files_that_each_loads_whole(user, repository, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (user / ".codex").mkdir()
    (repository / ".claude/rules").mkdir(parents=True)
    put(user / ".claude" / "CLAUDE.md", "Mine.")
    put(repository / "CLAUDE.md", "@AGENTS.md and me@example.com")
    put(repository / "AGENTS.md", "@CLAUDE.md")
    put(repository / ".claude/rules/all.md", "Always.")
    put(repository / ".claude/rules/db.md", "---\npaths: [db/**]\n---\nSometimes.")
    with Memora() as memora:
        loaded = {host.name: list(host.loaded_rules()) for host in hosts.installed(memora.workspace)}
    ours = [repository / name for name in ("CLAUDE.md", ".claude/rules/all.md", "AGENTS.md")]
    assert loaded == {"claude-code": [user / ".claude/CLAUDE.md", *ours], "codex": [repository / "AGENTS.md"]}
