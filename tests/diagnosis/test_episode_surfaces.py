"""Every command that knows of memories in a recall knows of episodes too, and counts them apart."""

import json
import shlex
from pathlib import Path

import pytest
from helpers.repositories import Repositories
from rich.cells import cell_len

from memora_cli.agents.tools import Tools
from memora_cli.errors import NotFound
from memora_cli.history.commits import index_commits
from memora_cli.history.episodes import index_conversations, of_conversation
from memora_cli.store import log
from memora_cli.text.estimate import estimate_tokens

PROMPT = "Change how invoice totals are rounded for the ledger export"
LIKE_PROMPT = "Change how the invoice totals get rounded for ledger export"
REJECTED = "I could round each invoice line with ordinary half-up rounding before the ledger export."
DECIDED = "Invoice totals are rounded once, half to even, since the ledger export must match the bank."
COMMIT = (
    "Cap webhook retries at four\n\nThe gateway bans a sender after five failed webhook deliveries an hour."
)
WEBHOOKS = "Raise the cap on webhook retries to the gateway"


@pytest.fixture
def episode(tmp_path, monkeypatch, memora):
    """The URI of a session's decision, in a project that also has a commit with a reason."""
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")
    with Repositories(tmp_path) as repositories:
        clone = repositories.new("pay")
        clone.git("commit", "-q", "--allow-empty", "-m", COMMIT)
    monkeypatch.chdir(clone.root)
    turns = [
        ("user", "How should invoice totals be rounded in the ledger export?"),
        ("assistant", REJECTED),
        ("user", "No, round the invoice totals only once, and half to even."),
        ("assistant", DECIDED),
    ]
    for role, text in turns:
        memora.conversations.add("past", text, role=role, at="2026-03-04T12:00:00Z", project="pay")
    index_conversations(memora.workspace, ["past"])
    index_commits(memora.workspace)
    [episode] = of_conversation(memora.workspace.db, "past")
    return episode.uri


@pytest.fixture
def tools():
    return Tools("mcp", db=None, config=None, settings={})


def quoted(cli, *arguments):
    return [episode["uri"] for episode in cli.json("recall", *arguments)["episodes"]]


def test_a_quoted_episode_is_logged_without_its_text_and_counted_apart(cli, memora, episode):
    cli("recall", PROMPT)
    assert "Counted" in cli("use", "last", episode).out
    replayed = memora.replay("last")
    assert [(found.uri, found.status, found.text) for found in replayed.episodes] == [(episode, "used", "")]
    assert "half to even" not in log.trace(memora.workspace.db, replayed.query_id)
    assert f"{episode} used" in cli("trace", "--query-id", "last").text
    report = cli.json("analytics")
    assert [report[name] for name in ("queries", "merged", "shown", "used", "costliest")] == [1, 0, 0, 0, []]
    assert report["episodes"] == {"shown": 1, "helped": 1, "wrong": 0}
    assert report["cost"]["by_kind"]["episodes"] == report["cost"]["tokens"] > 0
    case = json.loads(cli("analytics", "queries", "--as-cases").out)
    assert (case["prompt"], case["expect"]) == (PROMPT, [episode])


def test_get_opens_the_whole_but_only_for_its_own_project_and_user(cli, memora, tools, episode, monkeypatch):
    block = tools.recall_long_term_memory(PROMPT)
    assert DECIDED in block and REJECTED not in block
    opened = json.loads(tools.get(episode, query_id=memora.replay("last").query_id))
    assert REJECTED in opened["content"] and opened["event_at"].startswith("2026-03-04")
    assert memora.replay("last").episodes[0].status == "used"
    assert REJECTED in cli("get", episode).text
    assert memora.get(quoted(cli, WEBHOOKS)[0]).content == COMMIT
    for name in (episode, opened["id"]):
        for other in (["--project", "shop"], ["--user", "ann"]):
            assert "has the id or URI" in cli("get", name, *other, code=2).err
    with pytest.raises(NotFound, match="cannot be changed"):
        tools.archive(episode)
    monkeypatch.setenv("MEMORA_SCOPE__PROJECT", "shop")
    with pytest.raises(NotFound, match="no episode"):
        tools.get(episode)


def test_an_episode_becomes_a_dated_memory_which_then_shows_in_its_place(cli, episode):
    memory = cli.json("add", "--from", episode, "--term", "ledger export")
    assert (memory["content"], memory["project"], memory["conversation"]) == (DECIDED, "pay", "past")
    assert (memory["type"], memory["event_at"][:10]) == ("DECISION", "2026-03-04")
    assert (cli.shown(PROMPT), quoted(cli, PROMPT)) == ([memory["uri"]], [])
    reworded = cli.json("add", "--from", episode, "发票总额只取整一次。")
    assert (reworded["content"], reworded["conversation"]) == ("发票总额只取整一次。", "past")
    assert "no episode" in cli("add", "--from", memory["uri"], code=2).err
    assert "TEXT" in cli("add", code=2).err


def test_feedback_quiets_an_episode_for_like_prompts_until_it_is_reset(cli, episode):
    assert quoted(cli, LIKE_PROMPT) == quoted(cli, PROMPT) == [episode]
    cli("feedback", "last", "--wrong", episode)
    assert quoted(cli, LIKE_PROMPT) == []
    assert quoted(cli, WEBHOOKS)
    assert "Removed 1" in cli("feedback", "--reset", "--memory", episode).out
    assert quoted(cli, LIKE_PROMPT) == [episode]


def test_feedback_quiets_an_episode_that_came_when_a_file_was_read(cli, memora, episode):
    memora.conversations.add("past", "Where are invoice totals rounded for the ledger export?")
    memora.conversations.add("past", f"In rounding.py. {DECIDED}", role="assistant")
    index_conversations(memora.workspace, ["past"])

    def read(session):
        cli("recall", PROMPT, "--session", session)  # the session's task, though not given to it
        event = {"session_id": session, "cwd": str(Path.cwd()), "hook_event_name": "PostToolUse"}
        event |= {"tool_name": "Read", "tool_input": {"file_path": "rounding.py"}}
        return cli("hook", "tool", "--channel", "claude-code", stdin=json.dumps(event)).out

    assert episode in read("one")
    cli("feedback", "last", "--wrong", episode)
    assert read("two") == ""


def test_recall_and_trace_list_episodes_under_a_heading_of_their_own(cli, episode):
    table = cli("recall", PROMPT, "--expect", episode, "--fail-empty")
    assert f"{episode} 2026-03-04" in table.text and DECIDED in table.text
    assert episode in cli("recall", PROMPT, "--format", "pointers").out
    page = cli("trace", PROMPT)
    assert "No memory shown" in page.text and "Episodes 1 quoted" in page.text
    assert max(map(cell_len, page.out.splitlines())) <= 80
    assert "Passage:" in cli("trace", PROMPT, "--stage", "episodes").text


def test_why_names_where_an_episode_stopped_and_proposes_no_edit(cli, episode):
    low_cost = ["--set", "recall_engine.injection_manual_preset=low_cost"]
    asked = {"shown": [PROMPT], "routine": ["review this branch"], "threshold": [WEBHOOKS]}
    for verdict, arguments in (asked | {"budget": [PROMPT, *low_cost]}).items():
        explanation = cli.json("why", *arguments, episode, "--apply")
        assert (explanation["verdict"], explanation["applied"]) == (verdict, None)
        kinds = [proposal["kind"] for proposal in explanation["proposals"]]
        assert kinds == (["setting"] if verdict == "budget" else [])
    page = cli("why", WEBHOOKS, episode)
    assert "rewrite" not in page.text
    assert "Stored" in cli(*shlex.split(page.out.splitlines()[-1])[1:]).out


def test_a_case_may_expect_an_episode_which_moves_no_figure_of_memories(memora, episode):
    cases = [
        {"prompt": PROMPT, "expect": [episode], "expect_text": ["half to even"]},
        {"prompt": WEBHOOKS, "expect": [episode]},
        {"prompt": WEBHOOKS, "expect": []},
    ]
    evaluation = memora.diagnosis.evaluate(cases, sweep=True)
    assert [outcome.passed for outcome in evaluation.outcomes] == [True, False, False]
    names = "episode_hit", "delivered", "hit", "mrr", "precision"
    assert [evaluation.figures[name] for name in names] == [0.5, 1, None, None, None]
    [now] = [row for row in evaluation.sweep.thresholds if row["threshold"] == evaluation.sweep.current]
    assert (now["episode_hit"], now["delivered"]) == (0.5, 1)


def test_a_compiled_request_quotes_episodes_and_they_give_way_before_memories(cli, memora, llm, episode):
    memora.add("The ledger export runs at night.", terms=["ledger export"])
    manifest = memora.context.compile(PROMPT).manifest
    assert (manifest.hits.memories, manifest.hits.episodes) == (1, 1)
    preview = memora.context.preview(PROMPT)
    assert [found["uri"] for found in preview.episodes] == [episode]
    assert DECIDED in json.dumps(preview.messages)
    quote_tokens = estimate_tokens(preview.episodes[0]["text"])
    tight = memora.context.compile(PROMPT, token_limit=manifest.tokens - quote_tokens).manifest
    assert (tight.hits.memories, tight.hits.episodes) == (1, 0)
    llm.reply(f"Half to even, as in {episode}.")
    cli("ask", PROMPT, "--conversation", "now")
    assert memora.replay("last").episodes[0].status == "used"
