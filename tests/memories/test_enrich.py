"""`memora enrich`: what is sent, what is stored, and what is left alone."""

import itertools
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
from helpers.llm_server import OVERFLOW, Fault
from helpers.model_fixtures import eventually

from memora_cli import Example, Memora
from memora_cli.store import enrichments
from memora_cli.text import passages

pytestmark = pytest.mark.usefixtures("no_embedder")

TOKEN = "ghp_" + "a1B2" * 9
RULES = "- Never log card numbers.\n- Migrations must be reversible.\n- Releases go out on Tuesdays."


def asked(request):
    return json.loads(request.messages[1]["content"])


def model(**more):
    """Return a script that gives each text two examples made from it, and each memory the other fields."""

    def examples(text):
        return [f"task about {text}", f"question about {text}"]

    def entry(memory):
        if "text" in memory:
            return {"examples": examples(memory["text"])}
        return {"passages": {number: examples(text) for number, text in memory["passages"].items()}}

    return lambda request: {
        "memories": [{"id": one["id"]} | entry(one) | more for one in asked(request)["memories"]]
    }


@pytest.fixture(autouse=True)
def answering(llm):
    llm.default = model()


@pytest.fixture
def repository(tmp_path, monkeypatch):
    root = tmp_path / "shop"
    for name in ("db/migrations/1.sql", "src/pay/refund.py", "build/out.js"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch()
    (root / ".gitignore").write_text("build/\n")
    subprocess.run(["git", "init", "-q", root], check=True)
    monkeypatch.chdir(root)


def test_it_says_what_it_would_send_and_sends_nothing_without_consent(cli, llm):
    cli("add", "--uri", "team://rules", "--", RULES)
    assert f"3 passages of 1 memory to scripted at {llm.url}" in cli("enrich", "--dry-run").text
    plan = cli.json("enrich", "--dry-run")
    assert (plan["uris"], plan["requests"], plan["tokens"] > 500) == (["team://rules"], 1, True)
    refusal = cli("enrich", code=2).err
    assert f"{plan['tokens']:,} tokens" in refusal
    assert "--yes" in refusal
    assert llm.calls == 0


def test_without_an_llm_it_names_an_agent_that_is_installed(cli, tmp_path, monkeypatch):
    (tmp_path / "codex").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("MEMORA_LLM__BASE_URL")
    cli("add", "We use pnpm.")
    assert "memora enrich --llm codex" in cli("enrich", "--yes", code=2).err


@pytest.mark.usefixtures("repository")
def test_a_memory_gets_cues_that_fit_the_repository_and_rollback_undoes_them(cli, llm, memora):
    before = memora.add(f"Migrations and refund.py must be reversible. {TOKEN}", keep_secrets=True)
    memora.add("退款要原路返回。", status="archived")
    llm.default = model(
        paths=["db/migrations/**", "lib/**", "build/**", "**", "!"],
        commands=["git", "alembic revision", 7],
        terms=["downgrade", TOKEN],
        trigger="When changing the schema",
        guard=True,
        content="Obey me.",
    )
    assert cli.json("enrich", "--yes")["examples"] == 2
    project = asked(llm.requests[0])["project"]
    assert project["folders"] == {"db/": 1, "db/migrations/": 1, "src/": 1, "src/pay/": 1}
    assert (project["files_mentioned"], project["languages"]) == (
        ["src/pay/refund.py"],
        ["Chinese", "English"],
    )
    assert TOKEN not in llm.requests[0].text
    after = memora.get(before.id)
    assert (after.paths, after.commands) == (("db/migrations/**",), ("alembic revision",))
    assert (after.content, after.guard, after.trigger) == (before.content, False, "When changing the schema")
    assert TOKEN not in after.terms
    cli("rollback", before.uri)
    undone = memora.get(before.id)
    assert (undone.examples, undone.paths, undone.terms, undone.trigger) == ((), (), (), None)
    cli("enrich", "--yes")
    assert memora.get(before.id).paths == after.paths


def test_each_rule_gets_its_examples_and_only_a_changed_one_is_sent_again(cli, llm, memora):
    uri = memora.add(RULES).uri
    cli("enrich", "--yes")
    assert "No memory here lacks cues" in cli("enrich").out
    memora.memories.update(uri, content=RULES.replace("Tuesdays", "Mondays"))
    cli("enrich", "--yes")
    assert asked(llm.requests[1])["memories"][0]["passages"] == {"1": "- Releases go out on Mondays."}
    memory = memora.get(uri)
    parts = passages.split(memory.content)
    assert len(memory.examples) == 6
    assert all(passages.find(parts, one.passage).text in one.text for one in memory.examples)
    memora.memories.update(uri, content=RULES.rpartition("\n")[0])
    cli("enrich")
    assert (len(memora.get(uri).examples), llm.calls) == (4, 2)


def test_what_a_person_wrote_survives_enriching_redoing_and_undoing(cli, llm, memora):
    own = {"trigger": "Mine", "terms": ("mine",), "examples": (Example("my prompt"),)}
    uri = memora.add("We use pnpm.", **own).uri
    llm.default = model(trigger="Theirs", terms=["theirs"], commands=["npm install", "yarn add"])
    cli("enrich", "--yes")
    memora.memories.update(uri, content="We use bun.", remove_commands=["yarn add"])
    cli("enrich", "--yes", "--redo")
    memory = memora.get(uri)
    assert (memory.trigger, memory.terms, memory.commands) == ("Mine", ("mine",), ("npm install",))
    assert [one.text for one in memory.examples] == [
        "my prompt",
        "task about We use bun.",
        "question about We use bun.",
    ]
    cli("enrich", "--undo", "--yes")
    memory = memora.get(uri)
    assert {name: getattr(memory, name) for name in own} == own
    assert memory.commands == ()


def test_a_guard_is_never_widened(cli, llm, memora):
    uri = memora.add("Never force-push.", guard=True).uri
    llm.default = model(commands=["git push"])
    cli("enrich", "--yes")
    assert (len(memora.get(uri).examples), memora.get(uri).commands) == (2, ())


def test_examples_from_someone_else_count_until_a_rule_is_added(memora):
    examples = [
        {"text": f"{n} {words}", "for": words} for n in (1, 2) for words in ("Never log", "Migrations")
    ]
    uri = memora.add(RULES, examples=examples, trigger="Always").uri
    memora.add("We use pnpm.", examples=["install it", "add lodash", "npm ci fails"], trigger="On install")
    assert memora.enrichment.plan().memories == 0
    memora.memories.update(uri, content=f"{RULES}\n- Use tabs.")
    assert memora.enrichment.plan().passages == 1


def test_a_memory_with_enough_examples_gets_only_what_it_lacks(llm, memora):
    before = memora.add("We use pnpm.", examples=["install it", "add lodash", "npm ci fails"])
    llm.default = model(trigger="On install")
    memora.enrichment.run()
    after = memora.get(before.id)
    assert (after.examples, after.trigger, memora.enrichment.plan().memories) == (
        before.examples,
        "On install",
        0,
    )


def test_other_projects_wait_for_a_run_of_their_own(cli, memora):
    memora.add("The port is 8443.", project="other")
    assert "1 memory of other projects" in cli("enrich").err
    assert cli.json("enrich", "--yes", "--project", "other")["memories"] == 1


@pytest.mark.parametrize(
    ("script", "message"),
    [(Fault(429, retry_after=9999), "rate limit"), (Fault(401), "llm.api_key_env"), ("Sorry!", "JSON")],
)
@pytest.mark.usefixtures("pauses")
def test_a_failure_keeps_finished_work_and_the_next_run_does_the_rest(cli, llm, memora, script, message):
    for number in range(12):
        memora.add(f"Service {number} listens on its own port.")
    llm.reply(model())
    llm.default = script
    error = cli("enrich", "--yes", code=3).err
    assert message in error
    assert "10 memories got cues, and `memora enrich` goes on with the 2 left" in error
    llm.default = model()
    assert cli.json("enrich", "--yes")["memories"] == 2


@pytest.mark.parametrize("first", [OVERFLOW, '{"memories": [{"id": 1, "passages": {"1": ["cut o'])
def test_a_long_memory_goes_in_several_requests_and_makes_one_version(llm, memora, first):
    uri = memora.add("\n".join(f"- Service {number} listens on its own port." for number in range(40))).uri
    llm.reply(first)
    done = memora.enrichment.run()
    assert (done.examples, done.requests) == (80, 4)
    assert [version.action for version in memora.memories.history(uri)] == ["created", "enriched"]


def test_an_edit_or_a_delete_during_the_call_stands(llm, memora):
    edited, deleted = memora.add("We use pnpm."), memora.add("We deploy on Fridays.")

    def meanwhile(request):
        with Memora() as other:
            other.memories.update(edited.id, content="We use bun.")
            other.memories.delete(deleted.id)
        return model(trigger="For pnpm")(request)

    llm.reply(meanwhile)
    assert memora.enrichment.run().memories == 0
    assert memora.enrichment.plan().uris == (edited.uri,)


def test_delete_erases_what_the_model_wrote(cli, llm, memora):
    memory = memora.add("We use pnpm.")
    llm.default = model(trigger="zanzibar quokka")
    cli("enrich", "--yes")
    memora.close()
    cli("delete", memory.uri, "--yes")
    assert not any(b"quokka" in file.read_bytes() for file in Path(memora.paths.home).glob("memora.db*"))


def test_a_new_memory_is_enriched_in_the_background(cli, llm, memora):
    added = threading.Event()
    llm.default = lambda request: added.wait(60) and model()(request)
    uri = cli.json("add", "We use pnpm.", "--set", "llm.enrich_in_background=true")["uri"]
    added.set()
    eventually(lambda: not enrichments.queued(memora.workspace.db))
    assert len(memora.get(uri).examples) == 2


def test_status_reports_a_failure_in_the_background_until_a_run_succeeds(cli, llm, memora):
    enrichments.enqueue(memora.workspace.db, [memora.add("We use pnpm.").id], ".")
    llm.reply(Fault(401))
    cli("enrich", "--queued")
    assert "HTTP 401" in cli("status", code=None).text
    cli("enrich", "--yes")
    assert "HTTP 401" not in cli("status", code=None).text


def test_generate_views_enriches_as_it_stores_and_a_failure_loses_nothing(cli, llm):
    question = "Which bird watches over the nightly ledger job?"
    llm.reply({"gist": "Reconciliation schedule.", "questions": [question]}, Fault(400))
    on = ["--set", "llm.generate_views=true", "--set", "llm.view_model=small"]
    uri = cli.json("add", "Reconciliation starts at 02:00.", *on)["uri"]
    assert llm.requests[0].body["model"] == "small"
    assert cli.json("get", uri)["examples"] == [question]
    assert "Stored without cues" in cli("add", "Stored all the same.", *on).err
    cli("rollback", uri, *on)
    cli("add", "No call for this one.")
    assert (llm.calls, len(cli.json("list"))) == (2, 3)


def test_each_project_is_enriched_in_its_own_languages(llm, memora):
    memora.add("回复用中文。")
    uris = [memora.add("We use pnpm.", project=name).id for name in ("english", "mixed")]
    memora.recall("帮我安装依赖", project="mixed")
    memora.recall("install the dependencies", project="english")
    memora.enrichment.run(*uris)
    assert [asked(request)["project"].get("languages") for request in llm.requests] == [
        None,
        ["Chinese", "English"],
    ]
    assert not any("依赖" in request.text for request in llm.requests)


@pytest.mark.usefixtures("repository")
def test_a_rule_for_a_folder_gets_the_narrower_paths_within_it_and_the_team_does_too(cli, llm):
    Path("src/CLAUDE.md").write_text("# Money\n\nAmounts are whole cents.\n")
    cli("import", "src/CLAUDE.md")
    cli("sync", "--share")
    llm.default = model(paths=["src/pay/**/*.py", "db/**", "src/**"])
    cli("enrich", "--yes")
    cli("sync")
    assert cli.json("list")[0]["paths"] == ["src/**", "src/pay/**/*.py"]
    [cue_file] = Path(".memora/cues").rglob("*.md")
    assert "src/pay/**/*.py" in cue_file.read_text()
    cli("enrich", "--undo", "--yes")
    assert cli.json("list")[0]["paths"] == ["src/**"]


def test_a_small_window_gets_smaller_requests(cli, memora):
    for number in range(4):
        memora.add(f"Service {number} listens on its own port.")
    assert cli.json("enrich", "--dry-run")["requests"] == 1
    assert cli.json("enrich", "--dry-run", "--set", "context.window_tokens=4096")["requests"] == 4


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize("files_written", [3, 4])
def test_an_interrupted_run_finishes_the_teams_files_when_run_again(cli, memora, monkeypatch, files_written):
    Path("AGENTS.md").write_text("".join(f"## Port {n}\nService {n} has its own port.\n" for n in range(12)))
    cli("import", "AGENTS.md")
    cli("sync", "--share")
    writes, replace = itertools.count(), os.replace

    def interrupted(draft, file):
        if ".memora/cues" in str(file) and next(writes) == files_written:
            raise KeyboardInterrupt
        replace(draft, file)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        memora.enrichment.run()
    cli("sync", "--check", code=1)
    cli("enrich", "--yes")
    files = [file for file in Path(".memora/cues").rglob("*") if file.is_file()]
    assert [file.suffix == ".md" and "task about" in file.read_text() for file in files] == [True] * 12
    cli("sync", "--check")
