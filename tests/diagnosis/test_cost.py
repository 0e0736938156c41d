"""What memora adds to an agent's context, and what it spares it."""

import json

import pytest
from rich.cells import cell_len

from memora_cli.memory import utc_now
from memora_cli.store import consents
from memora_cli.text.estimate import estimate_tokens

REFUNDS, PUSH, RULE = "project://pay/退款回调", "team://push", "team://language"
LOADED = "Run `make migrate-check` before every schema migration."


@pytest.fixture
def project(no_embedder, tmp_path, monkeypatch, memora):
    monkeypatch.setenv("MEMORA_RECALL__SAFETY__TIMEOUT_MS", "60000")
    root = tmp_path / "pay"
    (root / ".git").mkdir(parents=True)
    (root / ".git" / "config").touch()
    monkeypatch.chdir(root)
    memora.add("Refund callbacks are retried three times.", uri=REFUNDS, terms=["refund callback"])
    memora.add("Never force-push.", uri=PUSH, commands=["git push --force"], guard=True)
    memora.add("Answer in English.", uri=RULE, priority=0)
    return root


@pytest.fixture
def hook(cli, project):
    """Sends an event of Claude Code, and returns the text that its model gets."""

    def hook(name, event, session="one", **fields):
        payload = {"session_id": session, "cwd": str(project), "hook_event_name": event, **fields}
        done = cli("hook", name, "--channel", "claude-code", stdin=json.dumps(payload))
        assert done.err == ""
        answer = json.loads(done.out or "{}").get("hookSpecificOutput", {})
        return answer.get("additionalContext") or answer.get("permissionDecisionReason", "")

    return hook


def test_all_that_reaches_a_context_is_on_the_bill_and_the_four_numbers_count_prompts(cli, hook):
    push = {"tool_name": "Bash", "tool_input": {"command": "git push --force"}}
    given = {
        "opening": [
            hook("start", "SessionStart", source="startup"),
            hook("start", "SubagentStart", agent_id="helper"),
            hook("start", "SessionStart", session="two", source="startup"),
        ],
        "memories": [hook("prompt", "UserPromptSubmit", prompt="is a refund callback retried?")],
        "guards": [hook("tool", "PreToolUse", **push)],
    }
    assert all(text for texts in given.values() for text in texts)
    tokens = {kind: sum(map(estimate_tokens, texts)) for kind, texts in given.items()}
    total = sum(tokens.values())
    cli("use", "last", REFUNDS)

    report = cli.json("analytics")
    cost = report["cost"]
    assert cost["by_kind"] == tokens | {"episodes": 0}
    assert (cost["sessions"], cost["tokens_per_session"]) == (2, round(total / 2))
    assert cost["tokens"] == cost["tokens_per_day"] == total
    assert [report[name] for name in ("queries", "shown", "used", "actions")] == [1, 1, 1, []]
    costs = {memory["uri"]: (memory["shown"], memory["helped"]) for memory in report["costliest"]}
    assert costs == {RULE: (3, 0), REFUNDS: (1, 1), PUSH: (1, 0)}
    for flags in ([], ["--compare"]):
        page = cli("analytics", *flags)
        assert f"A session {round(total / 2)} (2 sessions)" in page.text
        assert max(map(cell_len, page.out.splitlines())) <= 80


def test_learning_is_on_the_bill_and_ends_the_advice_to_start_it(cli, hook, memora):
    hook("prompt", "UserPromptSubmit", prompt="is a refund callback retried?")
    assert "init --keep-learning" in cli("analytics").text
    consents.put(memora.workspace.db, "pay", consents.Consent("codex", utc_now()))
    budget = cli.json("analytics")["learning"]["budget"]
    page = cli("analytics").text
    assert f"through codex, 0 of {budget:,} tokens sent today" in page
    assert "init --keep-learning" not in page


def test_a_loaded_rule_is_spared_once_a_session_and_needs_no_advice(cli, hook, project):
    (project / "CLAUDE.md").write_text(f"## Migrations\n\n{LOADED}\n\n## Style\n\nIndent with two spaces.\n")
    cli("import", "CLAUDE.md")
    prompt = "run make migrate-check before the schema migration"
    assert LOADED in cli("trace", prompt).text
    for session in ("one", "one", "two"):
        assert hook("prompt", "UserPromptSubmit", session, prompt=prompt) == ""
    report = cli.json("analytics")
    assert report["cost"]["spared_tokens"] == 2 * estimate_tokens(LOADED)
    assert {memory["uri"] for memory in report["never_shown"]} == {REFUNDS, PUSH, RULE}
    assert cli.json("analytics", "--channel", "codex")["cost"]["spared_tokens"] == 0
