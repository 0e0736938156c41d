"""Through the SDK's own client, over the standard streams of a real `memora mcp`."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from filelock import FileLock
from mcp import Client, StdioServerParameters
from model_fixtures import MEMORA, eventually, models_of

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
            "status",
        }
        assert all(50 < len(tool.description) < 2000 for tool in tools.values())
        assert [name for name in tools if not tools[name].annotations.read_only_hint] == [
            "remember",
            "update",
            "archive",
        ]
        assert hub.requests == []

        assert "word search only" in agent.text("remember", content=RULE, uri="project://refunds")
        assert RULE in agent.text("recall_long_term_memory", query="project://refunds")
        assert hub.weights_asked_for.wait(60)
        hub.flowing.set()
        eventually(lambda: cli.json("model", "list")[0]["ready"])
        assert "note:" not in agent.text("recall_long_term_memory", query="project://refunds")
    with FileLock(home / "memora.db.hooks" / "lock"):
        assert hub.downloads("model.safetensors") == 1


def test_standard_output_holds_only_protocol(no_embedder):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    call = {"name": "remember", "arguments": {"content": "分词器会在加载时说话。"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    with subprocess.Popen([*MEMORA, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write("".join(json.dumps({"jsonrpc": "2.0"} | one) + "\n" for one in messages).encode())
        server.stdin.flush()
        answers = [json.loads(server.stdout.readline()) for _ in range(2)]
        rest, _ = server.communicate(timeout=60)
    assert ([answer["id"] for answer in answers], rest, server.returncode) == ([1, 2], b"", 0)
    assert not answers[1]["result"]["isError"]
