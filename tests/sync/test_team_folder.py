import json
import re
import shlex
from pathlib import Path

import pytest
from helpers.repositories import Repositories

from memora_cli import Example, InputError
from memora_cli.memories import writer
from memora_cli.memories.enrichment import ACTION
from memora_cli.store import hidden

pytestmark = pytest.mark.usefixtures("no_embedder")

PAGE = (Path(__file__).parents[2] / "docs" / "teams.md").read_text("utf-8")
URI, FILE = "team://js/pm", ".memora/memories/team/js/pm.md"
RULE, CUES = "note://CLAUDE/packages", ".memora/cues/CLAUDE/packages.md"
RULES = "# Rules\n\n## Packages\n- Install with npm.\n- Pin every version.\n\n## Releases\nOn Tuesday.\n"
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def repositories(tmp_path):
    with Repositories(tmp_path) as made:
        yield made


@pytest.fixture
def ours(repositories, monkeypatch):
    clone = repositories.new()
    monkeypatch.chdir(clone.root)
    clone.follow("CLAUDE.md", RULES)
    clone.memora.add("We use pnpm.", uri=URI, shared=True)
    return clone


@pytest.fixture
def theirs(ours, repositories):
    clone = repositories.clone(ours)
    clone.sync()
    return clone


def pull(clone, other, check=True):
    other.commit()
    clone.commit()
    clone.git("pull", "-q", "--no-rebase", "--no-edit", other.root, "main", check=check)
    return clone.sync()


def test_a_clone_is_read_only_after_a_sync_there(ours, repositories, cli):
    assert (
        "Shared in .memora/memories/pay/退款.md"
        in cli("add", "先验签", "--uri", "pay://退款", "--shared").out
    )
    assert not ours.memora.sources.may_be_behind()
    theirs = repositories.clone(ours)
    theirs.follow(".")
    assert theirs.memora.sources.refresh()
    assert "is not read until" in theirs.memora.sources.status().problems[0]
    assert len(theirs.active()) == 2
    theirs.sync()
    assert theirs.texts() == ours.texts()
    ours.memora.memories.set_status(URI, "archived")
    ours.commit()
    theirs.git("pull", "-q")
    assert theirs.memora.sources.refresh()
    assert theirs.get(URI).status == "archived"


def test_changes_to_different_fields_merge_in_git(ours, theirs):
    ours.update(
        URI, content="We use pnpm 9.", type="decision", add_terms=["lockfile"], add_examples=["add a lib"]
    )
    theirs.update(URI, title="Packages", trigger="Installing", add_tags=["js"], add_paths=["package.json"])
    theirs.edit(FILE, "priority: 2", "priority: 0")
    assert pull(ours, theirs).problems == pull(theirs, ours).problems == []
    for memory in (ours.get(URI), theirs.get(URI)):
        assert (memory.content, memory.title, memory.priority) == ("We use pnpm 9.", "Packages", 0)
        assert (memory.terms, memory.tags, memory.paths) == (("lockfile",), ("js",), ("package.json",))
    assert not re.search(r"\d{4}|[0-9a-f]{8}", ours.read(FILE))


def test_conflict_markers_are_named_and_a_change_meanwhile_is_written_later(ours, theirs):
    ours.update(URI, content="We use yarn.")
    theirs.update(URI, content="We use bun.")
    assert f"{FILE} line" in pull(ours, theirs, check=False).problems[0]
    assert ours.update(URI, add_terms=["lockfile"]).content == "We use yarn."
    ours.git("checkout", "--theirs", FILE)
    assert ours.sync().written == [FILE]
    assert (ours.get(URI).content, "lockfile" in ours.read(FILE)) == ("We use bun.", True)


def test_an_update_never_overwrites_an_edit_that_was_not_read_yet(ours):
    ours.edit(FILE, "pnpm", "bun")
    ours.update(URI, content="We use yarn.", title="Packages")
    assert [one.uri for one in ours.sync().conflicts] == [URI]
    assert (ours.get(URI).content, ours.get(URI).title) == ("We use bun.", "Packages")
    ours.memora.memories.rollback(URI)
    assert "We use yarn." in ours.read(FILE)


def test_files_are_made_renamed_and_deleted_by_hand(ours):
    key = ours.get(URI).id
    ours.write(".memora/memories/ci/缓存.md", "Cache the store.\n")
    ours.edit(FILE, URI, "team://packages")
    ours.sync()
    assert (ours.get("team://packages").id, ours.get("team://ci/缓存").project) == (key, "app")
    (ours.root / FILE).unlink()
    assert ours.sync().archived == 1
    ours.memora.memories.delete("team://ci/缓存")
    assert (ours.team_files(), ours.sync().created) == ({}, 0)


def test_cues_of_a_rule_file_reach_a_clone_that_never_imported_it(ours, repositories):
    cues = {"examples": [Example("add lodash", "Pin every version")], "commands": ["npm install"]}
    ours.update(RULE, add_terms=["mine"])
    writer.update(ours.memora.workspace, ours.get(RULE), cues, action=ACTION)
    assert "mine" not in ours.read(CUES)
    ours.edit("CLAUDE.md", "## Packages", "## Dependencies")
    theirs = repositories.clone(ours)
    assert theirs.sync().written == ours.sync().written == [CUES]
    found = theirs.get("note://CLAUDE/dependencies")
    assert (list(found.examples), found.commands) == (cues["examples"], ("npm install",))
    ours.update(RULE, remove_commands=["npm install"])
    pull(theirs, ours)
    assert theirs.get(found.id).commands == ()
    theirs.edit(CUES, "paths:", "paths: [unclosed")
    assert CUES in theirs.sync().problems[0]
    assert theirs.get(found.id).examples == found.examples


LONG = "## Style\n- Format with Prettier.\n- Never log card numbers.\n- Pin every version.\n"
TONE = "## Tone\nBe kind.\n"
STYLE = {
    "trigger": "When writing code",
    "examples": [
        Example("tidy it", "Format with Prettier"),
        Example("print the request", "Never log card"),
        Example("add lodash", "Pin every"),
    ],
}


def cues_at(clone, uri):
    memory = clone.get(uri)
    return memory.trigger, [one.text for one in memory.examples]


def test_shared_cues_follow_a_rule_or_a_section_into_another_file(ours, repositories):
    ours.follow("AGENTS.md", TONE + LONG)
    ours.update("note://AGENTS/style", shared=True, **STYLE)
    ours.update(RULE, shared=True, trigger="On install")
    ours.edit("AGENTS.md", "- Never log card numbers.\n", "")
    ours.edit("CLAUDE.md", "On Tuesday.", "On Tuesday.\n\n- Never log card numbers.")
    assert ours.memora.sources.refresh()
    assert cues_at(ours, "note://CLAUDE/releases") == (None, ["print the request"])
    ours.write("CLAUDE.md", ours.read("CLAUDE.md") + ours.read("AGENTS.md").removeprefix(TONE))
    ours.write("AGENTS.md", TONE)
    ours.sync()
    theirs = repositories.clone(ours)
    theirs.sync()
    for clone in (ours, theirs):
        assert cues_at(clone, "note://CLAUDE/style") == ("When writing code", ["tidy it", "add lodash"])
        assert cues_at(clone, "note://CLAUDE/releases") == (None, ["print the request"])


def test_a_rule_that_outlives_its_section_keeps_only_its_own_cues(ours):
    ours.follow("CLAUDE.md", RULES + LONG)
    ours.update("note://CLAUDE/style", shared=True, **STYLE)
    ours.write("CLAUDE.md", f"{RULES}\n- Never log card numbers.\n")
    ours.sync()
    assert cues_at(ours, "note://CLAUDE/releases") == (None, ["print the request"])


def test_a_copy_in_another_file_takes_no_cues(ours):
    ours.follow("AGENTS.md", TONE + LONG)
    ours.update("note://AGENTS/style", shared=True, **STYLE)
    ours.write("CLAUDE.md", RULES + LONG)
    assert ours.memora.sources.refresh()
    assert cues_at(ours, "note://CLAUDE/style") == (None, [])


def test_a_deleted_memory_leaves_not_even_its_file_s_name_in_the_store(ours):
    memory = ours.memora.add("Xyzzy opens the vault.", shared=True)
    ours.memora.memories.delete(memory.id)
    assert not any(b"xyzzy" in file.read_bytes().lower() for file in ours.home.glob("memora.db*"))


def test_one_person_enriches_and_everyone_has_it(ours, repositories, cli, llm):
    def cues(memory):
        if "text" in memory:
            return {"examples": ["set up the project"]}
        return {"passages": {number: [f"task {number}"] for number in memory["passages"]}}

    llm.default = lambda request: {
        "memories": [
            {"id": one["id"]} | cues(one) for one in json.loads(request.messages[1]["content"])["memories"]
        ]
    }
    cli("enrich", "--yes")
    theirs = repositories.clone(ours)
    theirs.sync()
    for uri in (URI, RULE):
        assert theirs.get(uri).examples == ours.get(uri).examples != ()
    assert ours.sync().changes == []


def test_what_a_shared_memory_supersedes_is_retired_for_everyone(ours, theirs):
    theirs.follow("CLAUDE.md")
    ours.memora.add("Install with bun.", shared=True, supersedes=RULE, passage="npm")
    ours.memora.add("On Friday.", shared=True, supersedes="note://CLAUDE/releases")
    pull(theirs, ours)
    assert theirs.texts() == ours.texts()
    assert [one.text for one in theirs.memora.memories.hidden_passages(RULE)] == ["- Install with npm."]
    theirs.git("checkout", "-q", "HEAD~1")
    theirs.sync()
    assert "On Tuesday." in theirs.texts()
    assert theirs.memora.memories.hidden_passages(RULE) == []


def test_deleting_a_successor_brings_a_passage_back_for_all_but_who_suppressed_it(ours, theirs):
    theirs.follow("CLAUDE.md")
    theirs.memora.memories.set_status(RULE, "suppressed", passage="npm")
    successor = ours.memora.add("Install with bun.", shared=True, supersedes=RULE, passage="npm")
    pull(theirs, ours)
    ours.memora.memories.delete(successor.id)
    pull(theirs, ours)
    assert ours.memora.memories.hidden_passages(RULE) == []
    assert [one.status for one in theirs.memora.memories.hidden_passages(RULE)] == ["suppressed"]


def test_a_worktree_keeps_its_own_shared_memories(ours, repositories):
    side = repositories.worktree(ours)
    side.sync()
    side.update(URI, content="We use bun.")
    side.memora.add("Only here.", shared=True)
    assert (ours.get(URI).content, side.get(URI).content) == ("We use pnpm.", "We use bun.")
    assert "Only here." not in ours.texts()
    assert ours.git("status", "--short") == ""


def test_nothing_personal_is_written(ours):
    for fields in ({"user": "ann"}, {"project": "bank"}, {"title": TOKEN, "keep_secrets": True}):
        with pytest.raises(InputError, match="cannot be shared"):
            ours.memora.add("Private.", shared=True, **fields)
    assert "Private." not in [memory.content for memory in ours.memora.memories.list()]
    before = ours.team_files()
    hidden.keep_private(ours.memora.workspace.db, "my own prompt")
    ours.update(URI, add_examples=["my own prompt"], guard=True, conversation="s1", participants=["Ann"])
    ours.update(URI, title=TOKEN, keep_secrets=True)
    ours.sync()
    assert ours.team_files() == before
    ours.update(URI, user="ann")
    assert (ours.team_files(), ours.sync().archived) == ({}, 0)


def test_a_file_sets_no_guard_or_scope_and_takes_over_no_memory(ours):
    bank = ours.memora.add("The bank's.", uri="t://a", project="bank")
    mine = ours.memora.add("Mine.", uri="t://a", project="app", guard=True)
    front = f"uri: t://a\nid: {bank.id}\nproject: bank\nuser: ann\nguard: true"
    ours.write(".memora/memories/a.md", f"---\n{front}\n---\nTheirs.\n")
    ours.write(".memora/project", "bank\n")
    assert [one.id for one in ours.sync().conflicts] == [mine.id]
    theirs = ours.get("t://a")
    assert (theirs.content, theirs.scope, theirs.guard) == ("Theirs.", (None, None, "app"), False)
    assert (ours.get(bank.id), ours.get(mine.id).content) == (bank, "Mine.")
    assert "memora project merge app bank" in ours.memora.notices[-1]


def test_a_file_never_changes_what_a_guard_turns_back(ours):
    ours.update(URI, commands=["npm install"], guard=True)
    ours.edit(FILE, "- npm install", "- git")
    ours.edit(FILE, "We use pnpm.", "We use bun.")
    assert ours.sync().written == []
    assert (ours.get(URI).content, ours.get(URI).commands) == ("We use bun.", ("npm install",))
    assert any("is a guard" in notice for notice in ours.memora.notices)
    ours.update(URI, guard=False)
    ours.sync()
    assert ours.get(URI).commands == ("git",)


def test_no_link_or_cue_file_leads_out_of_the_repository(ours, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "notes.md").write_text("Private.\n")
    ours.write(".env", "Private.\n")
    for name, target in (("a.md", outside / "notes.md"), ("b.md", ours.root / ".env"), ("out", outside)):
        (ours.root / ".memora/memories" / name).symlink_to(target)
    for number, name in enumerate(("../outside/notes.md", outside / "notes.md", ".env")):
        ours.write(f".memora/cues/{number}.md", f"---\nfile: {name}\n---\n")
    assert len(ours.sync().problems) == 3
    assert "Private." not in ours.texts()
    with pytest.raises(InputError, match="link"):
        ours.memora.add("New.", uri="out://x", shared=True)
    ours.memora.add("Up.", uri="t://../../../../outside/x", shared=True)
    assert [file.name for file in outside.iterdir()] == ["notes.md"]


def test_an_export_merges_field_by_field(repositories):
    one, two = repositories.at(".", "one"), repositories.at(".", "two")

    def send(source, target):
        source.memora.files.export("team.jsonl", force=True)
        return target.memora.files.import_file("team.jsonl")

    one.memora.add("We use npm.", uri=URI)
    send(one, two)
    two.update(URI, add_terms=["lockfile"])
    for text in ("We use pnpm.", "We use bun."):
        one.update(URI, content=text, add_terms=["install"])
        assert send(one, two).conflicts == []
    assert send(two, one).updated == 1
    for memory in (one.get(URI), two.get(URI)):
        assert (memory.content, set(memory.terms)) == ("We use bun.", {"lockfile", "install"})


def test_the_manual_s_file_and_job_work_as_printed(ours, cli, monkeypatch):
    def run_job():
        monkeypatch.setenv("MEMORA_HOME", str(ours.home.with_name(f"ci{len(ours.read(FILE))}")))
        job = PAGE.partition("## Check the folder in CI")[2].partition("\n## ")[0]
        return [cli(*shlex.split(line), code=None).code for line in re.findall(r"(?m)^memora (.*)", job)]

    ours.write(FILE, re.search(r"```markdown\n(.*?)```", PAGE, re.DOTALL)[1])
    assert run_job() == [0, 0]
    assert cli.json("get", URI)["type"] == "DECISION"
    ours.edit(FILE, "DECISION", "?")
    assert run_job() == [0, 1]


def test_the_cues_of_a_personal_rule_file_are_never_shared(ours):
    ours.write(".gitignore", "notes.md\n")
    for name in ("CLAUDE.local.md", "notes.md"):
        ours.follow(name, f"# Mine\nMy sandbox is in {name}.\n")
        memory = ours.get(f"note://{name[:-3]}")
        writer.update(ours.memora.workspace, memory, {"terms": ["sandbox"]}, action=ACTION)
        with pytest.raises(InputError, match="git doesn't carry"):
            ours.memora.sources.share(memory.id)
    assert [ours.read(path) for path in ours.sync(share=True).written] == ["CLAUDE.md\n"]
    assert list(ours.team_files()) == [FILE]


def test_a_rule_file_that_turns_into_an_export_is_not_read(ours):
    mine = ours.memora.add("Mine.", project="app")
    ours.memora.files.export(ours.root / "CLAUDE.md", force=True)
    ours.edit("CLAUDE.md", "Mine.", "Theirs.")
    assert "holds records" in ours.sync().problems[0]
    assert ours.get(mine.id) == mine
