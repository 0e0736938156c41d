"""Through the SDK's own client, over the standard streams of a real `memora mcp`."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from filelock import FileLock
from helpers.model_fixtures import MEMORA, eventually, models_of
from mcp import Client, StdioServerParameters

from memora_cli.agents.tools import Tools
from memora_cli.errors import InputError, NotFound

RULE = "A failed refund callback is retried five times with exponential backoff."
QUESTION = "How often is a failed refund callback retried?"


class Agent:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def text(self, tool, *, fails=False, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        assert result.is_error is fails, result
        return result.content[0].text

    def __call__(self, tool, **arguments):
        return json.loads(self.text(tool, **arguments).splitlines()[0])


@contextmanager
def connected(command, *arguments, env):
    server = StdioServerParameters(command=command, args=list(arguments), env=env, cwd=str(Path.cwd()))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Agent(portal, client)


def served():
    return connected(*MEMORA, "mcp", "--channel", "cursor", env=dict(os.environ))


@pytest.fixture(autouse=True)
def project(home, tmp_path, monkeypatch):
    (tmp_path / "pay" / ".git").mkdir(parents=True)
    (tmp_path / "pay" / ".git" / "config").touch()
    monkeypatch.chdir(tmp_path / "pay")


def test_the_whole_loop_from_connect_to_analytics(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.setenv("MEMORA_HOME", str(tmp_path / "it's my 记忆"))
    cli("config", "set", "worker.enabled", "false")
    cli("config", "set", "recall.safety.timeout_ms", "60000")
    models_of().fingerprint()
    cli("agent", "connect", "claude-code")
    server = json.loads((tmp_path / "user" / ".claude.json").read_text())["mcpServers"]["memora"]
    hooks = json.loads((tmp_path / "user" / ".claude" / "settings.json").read_text())["hooks"]
    [[hook]] = [group["hooks"] for group in hooks["UserPromptSubmit"]]

    with connected(server["command"], *server["args"], env=server["env"]) as agent:
        uri = agent("remember", content=RULE, type="DECISION")["uri"]
        event = json.dumps({"session_id": "s1", "cwd": str(Path.cwd()), "prompt": QUESTION}).encode()
        done = subprocess.run(
            hook["command"], shell=True, input=event, capture_output=True, env=server["env"]
        )
        block = json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]
        assert uri in block
        assert agent("get", uri=uri, query_id=re.search(r'query_id="(\w+)"', block)[1])["content"] == RULE
        assert uri in agent.text("recall_long_term_memory", query=QUESTION)
        assert "No saved note" in agent.text("recall_long_term_memory", query="今天午饭吃什么")

    [channel] = [one for one in cli.json("analytics")["channels"] if one["channel"] == "claude-code"]
    assert (channel["created"], channel["shown"], channel["used"]) == (1, 2, 1)
    assert "claude-code" in cli.json("agent", "status")["last_recalls"]


def test_changes_are_scoped_attributed_and_never_final(no_embedder, memora):
    memora.add("Another team's refund callback.", project="other")
    memora.add("A refund callback best forgotten.", uri="core://hidden", status="suppressed")
    with served() as agent:
        local = agent("remember", content=RULE, terms=["退款回调"], uri="project://refunds")
        everywhere = agent("remember", content="回复用中文。", type="preference", scope="global")
        assert (local["project"], everywhere.get("project")) == ("pay", None)
        assert agent("remember", content=RULE)["outcome"] == "unchanged"

        agent("update", uri="project://refunds", content=RULE.replace("five", "seven"))
        assert agent("get", uri=local["id"])["terms"] == ["退款回调"]
        assert agent("archive", uri="project://refunds")["status"] == "archived"
        assert agent("archive", uri="core://hidden")["status"] == "suppressed"
        assert [one["id"] for one in agent("search", query="refund callback")] == [local["id"]]
        assert "No saved note" in agent.text("recall_long_term_memory", query="project://refunds")
        assert agent("status")["project"] == "pay"

    assert [version.channel for version in memora.memories.history(local["id"])] == ["cursor"] * 3
    assert memora.memories.rollback(local["id"], 1).content == RULE


def test_mistakes_come_back_as_words_and_the_server_carries_on(no_embedder, memora, home):
    memora.add("长" * 9000, uri="core://long", project="pay")
    with served() as agent:
        assert "no memory has" in agent.text("get", uri="core://nothing", fails=True)
        assert "content" in agent.text("remember", content=" ", fails=True)
        assert "priority" in agent.text("remember", content=RULE, priority="high", fails=True)
        assert "already holds" in agent.text("remember", content=RULE, uri="core://long", fails=True)
        assert "nothing to change" in agent.text("update", uri="core://long", fails=True)
        assert "content" in agent.text("update", uri="core://long", content="", fails=True)
        assert "no parameter 'project'" in agent.text("remember", content=RULE, project="shop", fails=True)
        assert "not recorded" in agent.text("get", uri="core://long", query_id="made-up")
        assert "Redacted" in agent.text("remember", content="Release with ghp_" + "a1B2" * 9)

        first = agent("get", uri="core://long")
        rest = agent("get", uri="core://long", offset=first["next_offset"])
        assert (first["content"] + rest["content"], rest.get("next_offset")) == ("长" * 9000, None)

        (home / "config.toml").write_text("[broken")
        assert "not valid TOML" in agent.text("search", query="anything", fails=True)
        assert "not valid TOML" in agent("status")["problems"][0]


def test_it_starts_without_a_model_and_never_waits_for_a_download(hub, cli, home):
    hub.flowing.clear()
    with served() as agent:
        tools = agent.tools()
        assert set(tools) == {
            "recall_long_term_memory",
            "search",
            "get",
            "remember",
            "update",
            "archive",
            "feedback",
            "status",
        }
        assert all(50 < len(tool.description) < 2000 for tool in tools.values())
        assert [name for name in tools if not tools[name].annotations.read_only_hint] == [
            "remember",
            "update",
            "archive",
            "feedback",
        ]
        assert [name for name in tools if tools[name].annotations.destructive_hint] == ["update", "archive"]
        assert hub.requests == []

        assert "word search only" in agent.text("remember", content=RULE, uri="project://refunds")
        assert RULE in agent.text("recall_long_term_memory", query="project://refunds")
        assert hub.weights_asked_for.wait(60)
        hub.flowing.set()
        eventually(lambda: cli.json("model", "list")[0]["ready"])
        assert "note:" not in agent.text("recall_long_term_memory", query="project://refunds")
    with FileLock(home / "memora.db.hooks" / "lock"):
        assert hub.downloads("model.safetensors") == 1


def exchange(*calls):
    """Send raw calls one after another, and return their results. Nothing but protocol may come back."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    with subprocess.Popen([*MEMORA, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"] if "id" in message else None

        send(id=0, method="initialize", params=hello)
        send(method="notifications/initialized")
        results = [
            send(id=number, method="tools/call", params={"name": name, "arguments": arguments})
            for number, (name, arguments) in enumerate(calls, 1)
        ]
        assert (server.communicate(timeout=60)[0], server.returncode) == (b"", 0)
    return results


def tools():
    """The tools without the server around them, which takes a second to start."""
    return Tools("cursor", None, None, {})


def repository(folder):
    (folder / ".git").mkdir(parents=True)
    (folder / ".git" / "config").touch()
    return str(folder)


@pytest.mark.parametrize("owner", [{"project": "shop"}, {"user": "ann"}, {"agent": "reviewer"}])
def test_what_the_scope_cannot_see_does_not_exist(no_embedder, memora, owner):
    theirs = memora.add("The database is called orders.", uri="team://db", **owner)
    mine = memora.recall("anything at all").query_id
    calls = (
        tools().get,
        tools().archive,
        lambda name: tools().update(name, content="Overwritten."),
        lambda name: tools().feedback(mine, missed=[name]),
    )
    for call, name in product(calls, (theirs.uri, theirs.id)):
        with pytest.raises(NotFound):
            call(name)
    assert tools().search("database orders").startswith("[]")
    assert "orders" not in tools().recall_long_term_memory("team://db")
    assert json.loads(tools().status())["by_status"]["active"] == 0
    assert theirs.id not in tools().remember("The database is called orders.", uri="team://db")
    with pytest.raises(NotFound):
        tools().feedback(memora.recall("team://db", **owner).query_id, wrong=[theirs.id])
    assert memora.memories.history(theirs.id)[-1].memory == theirs


def test_outside_a_repository_the_agent_or_the_call_names_the_project(no_embedder, tmp_path, monkeypatch):
    shop = repository(tmp_path / "shop")
    monkeypatch.chdir(tmp_path)
    assert "stored for all projects" in tools().remember("Tabs, not spaces.")
    assert "note: There is no project" not in tools().remember("回复用中文。", scope="global")
    assert '"project": "shop"' in tools().remember(RULE, uri="team://refunds", folder="shop")
    assert "Give `folder`" in tools().recall_long_term_memory("team://refunds")
    assert RULE in tools().recall_long_term_memory("team://refunds", folder=shop)
    with pytest.raises(InputError, match="not in a git repository"):
        tools().remember(RULE, folder="nowhere")

    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path / "pay"))
    assert '"project": "pay"' in tools().remember(RULE)
    with pytest.raises(InputError, match="outside this server's project"):
        tools().get("team://refunds", folder=shop)


def test_cues_are_stored_and_bring_a_memory_to_an_action_but_examples_are_never_shown(no_embedder, memora):
    cues = {"paths": ["db/**"], "commands": ["make migrate"], "examples": ["给订单表加一列"]}
    tools().remember("Never edit an applied migration.", uri="team://db", **cues)
    tools().update("team://db", examples=[{"text": "rename a column", "for": "applied migration"}])
    assert [one.text for one in memora.get("team://db").examples] == ["给订单表加一列", "rename a column"]
    assert "examples" not in tools().get("team://db")
    for action in ({"file": "db/0001.sql"}, {"command": "cd api && make migrate"}):
        assert "Never edit" in tools().recall_long_term_memory(**action)


def test_no_tool_makes_or_moves_a_guard(no_embedder, memora):
    guard = memora.add("Never force-push.", commands=["git push --force"], guard=True, project="pay")
    for change in (partial(tools().update, guard.uri), partial(tools().remember, guard.content)):
        with pytest.raises(InputError, match="only the user"):
            change(commands=["git"])
    with pytest.raises(InputError, match="only the user"):
        tools().archive(guard.uri)
    assert memora.get(guard.uri) == guard
    memora.memories.set_status(guard.uri, "archived")
    with pytest.raises(InputError, match="only the user"):
        tools().remember(guard.content)


def test_no_link_leads_out_of_the_scope(no_embedder, cli, memora):
    old = memora.add("Refunds are retried twice.", uri="team://old")
    theirs = memora.add("Shop retries refunds thrice.", uri="team://shop", project="shop", supersedes=old.id)
    memora.memories.set_status(old.id, "active")
    cli("tier", "set", "quality")
    told = [
        tools().recall_long_term_memory("team://old refunds"),
        tools().get(old.id),
        tools().search("refunds"),
    ]
    assert all("twice" in text for text in told)
    assert not any(word in text for text in told for word in (theirs.id, theirs.uri, "thrice"))


def test_feedback_is_recorded(no_embedder, memora):
    memora.add(RULE, uri="team://refunds")
    query_id = re.search(r'query_id="(\w+)"', tools().recall_long_term_memory("team://refunds"))[1]
    tools().feedback(query_id, wrong=["team://refunds"])
    assert [(one.uri, one.verdict) for one in memora.feedback.list()] == [("team://refunds", "wrong")]


def test_lists_as_text_nulls_and_half_an_emoji_are_taken(no_embedder, memora):
    answers = exchange(
        ("remember", {"content": "Cut at \ud83d, whole at \U0001f600.", "uri": "a://1", "title": "\udc00x"}),
        (
            "remember",
            {
                "content": "分词器会在加载时说话。We use ruff.",
                "uri": "a://2",
                "terms": "ruff, lint",
                "paths": "*.py",
            },
        ),
        ("remember", {"content": "We use mypy.", "uri": "a://3", "scope": None, "terms": ["mypy", None]}),
        ("search", {"query": "ruff", "limit": None}),
        ("remember", {"content": "Guard this.", "guard": True}),
        ("feedback", {"query_id": memora.recall("a linter").query_id, "missed": "a://2, a://3"}),
    )
    assert [answer["isError"] for answer in answers] == [False] * 4 + [True, False]
    assert memora.get("a://1").content == "Cut at ?, whole at \U0001f600."
    assert (memora.get("a://2").terms, memora.get("a://2").paths) == (("ruff", "lint"), ("*.py",))
    assert (memora.get("a://3").project, memora.get("a://3").terms) == ("pay", ("mypy",))


def test_a_shared_memory_is_written_to_the_teams_folder(no_embedder):
    answer = json.loads(tools().remember(RULE, shared=True).splitlines()[0])
    [file] = Path(".memora").rglob(Path(answer["file"]).name)
    assert RULE in file.read_text()
    with pytest.raises(InputError, match="only a project's memory"):
        tools().remember("回复用中文。", shared=True, scope="global")


def test_tools_follow_a_changed_file_and_retire_one_rule_of_it(no_embedder, cli):
    Path("CLAUDE.md").write_text("# Style\n\n- Format with Prettier.\n- Indent with tabs.\n")
    cli("import", "CLAUDE.md")
    Path("CLAUDE.md").write_text("# Style\n\n- Format with Biome.\n- Indent with tabs.\n")
    [found] = json.loads(tools().search("Biome").splitlines()[0])
    tools().archive(found["uri"], passage="with tabs")
    opened = json.loads(tools().get(found["uri"]))
    assert (opened["status"], opened["retired_passages"]) == ("active", ["- Indent with tabs."])
    [found] = json.loads(tools().search("Biome").splitlines()[0])
    assert "Biome" in found["content"]
    assert "tabs" not in found["content"]


def test_search_finds_the_past_messages_of_this_project_on_request(no_embedder, cli):
    for project in ("pay", "shop"):
        Path("chat.json").write_text(json.dumps([{"role": "user", "content": f"Flaky lock in {project}."}]))
        cli("conversation", "import", "chat.json", "--conversation", project, "--project", project)
    [found] = json.loads(tools().search("flaky lock", conversations=True))
    assert (found["conversation"], found["excerpt"]) == ("pay", "Flaky lock in pay.")
