import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.repositories import Repositories

from memora_cli import Example, InputError
from memora_cli.store import origins
from memora_cli.sync import trees

pytestmark = pytest.mark.usefixtures("no_embedder")

NPM, TUESDAY, JSON = (
    "We install packages with npm.",
    "Releases go out on Tuesday.",
    "Log in JSON, a line each.",
)
RULES = f"# Rules\n\n## Packages\n{NPM}\n\n## Releases\n{TUESDAY}\n\n## Logging\n{JSON}\n"
STYLE = (
    "# Rules\n\n## Style\n- Format with Prettier before a commit.\n- Use tabs.\n\n## Git\n- Squash first.\n"
)


def long_section(*numbers):
    padding = "This holds for every service, and reviewers check it before they approve a change. " * 4
    return "# Rules\n\n## Style\n\n" + "".join(
        f"- Rule {number}: do thing{number}. {padding}\n" for number in numbers
    )


def rules_in(memories):
    return sorted(int(line[7]) for memory in memories for line in memory.content.split("\n"))


@pytest.fixture
def repositories(tmp_path):
    with Repositories(tmp_path) as made:
        yield made


@pytest.fixture
def app(repositories, monkeypatch):
    clone = repositories.new()
    monkeypatch.chdir(clone.root)
    clone.follow("CLAUDE.md", RULES)
    return clone


def test_status_and_check_name_what_is_behind_until_a_sync(app, cli):
    assert "CLAUDE.md (3 memories, current)" in cli("sync", "--check").text
    app.edit("CLAUDE.md", "npm", "pnpm")
    assert "CLAUDE.md has changed" in cli("sync", "--check", code=1).text
    assert cli.json("status")["sources"][0]["state"] == "behind"
    assert NPM in app.texts()
    assert cli.json("sync")["changes"] == [{"uri": "note://CLAUDE/packages", "outcome": "updated"}]
    app.write("CLAUDE.md", app.read("CLAUDE.md") + "\n")
    assert cli.json("sync", "--check")["problems"] == []


def test_a_refresh_reads_nothing_until_a_source_changes(app):
    app.write("docs/a.md", "# A\nFirst.\n")
    app.follow("docs")
    assert not app.memora.sources.may_be_behind()
    app.write("docs/new/b.md", "# B\nSecond.\n")
    assert app.memora.sources.refresh()
    assert "Second." in app.texts()
    assert not app.memora.sources.may_be_behind()
    app.write("docs/many.md", "".join(f"## Topic {number}\nRule {number}.\n" for number in range(50)))
    assert not app.memora.sources.refresh()
    assert app.memora.sources.refresh(hurried=False)
    assert len(app.texts()) == 55


def test_looking_for_changes_imports_no_reader(app):
    code = "import sys, memora_cli; assert memora_cli.Memora().sources.refresh(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"memora_cli.sync.formats", "memora_cli.memories.writer", "filelock"} & set(loaded.split())


def test_a_memory_follows_its_text_through_edits_headings_and_order(app):
    before = app.update("note://CLAUDE/packages", add_terms=["lockfile"])
    app.update("note://CLAUDE/releases", status="suppressed")
    app.write(
        "CLAUDE.md",
        f"# R\n\n## Packages\n{TUESDAY}\n\n## Releases\n{NPM.replace('npm', 'pnpm')}\n\n## Logs\n{JSON}",
    )
    assert app.sync().created == 0
    after = app.get("note://CLAUDE/releases")
    assert (after.id, after.terms, after.status) == (before.id, ("lockfile",), "active")
    assert app.get("note://CLAUDE/packages").status == "suppressed"
    assert app.get("note://CLAUDE/logging").uri == "note://CLAUDE/logs"


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5, 6), (1, 2, 3, 4, 0, 5, 6), (4, 5, 1, 2, 3, 6, 0)])
def test_suppressed_rules_of_a_long_section_stay_so_and_no_other_joins_them(app, order):
    app.follow("CLAUDE.md", long_section(1, 2, 3, 4, 5, 6), prune=True)
    hidden = app.update("note://CLAUDE/style#2", status="suppressed")
    app.follow("CLAUDE.md", long_section(*order), prune=True)
    assert rules_in(app.active()) == [0, 1, 2, 3]
    assert (rules_in([app.get(hidden.uri)]), app.get(hidden.uri).status) == ([4, 5, 6], "suppressed")
    assert app.sync().changes == []


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 5, 6), (1, 2, 3, 7, 8, 9)])
def test_a_new_rule_is_no_edit_of_a_suppressed_one_for_the_phrases_that_all_share(app, order):
    app.follow("CLAUDE.md", long_section(1, 2, 3, 4, 5, 6), prune=True)
    app.update("note://CLAUDE/style#2", status="suppressed")
    app.follow("CLAUDE.md", long_section(*order).replace("do thing5", "always do thing5"), prune=True)
    assert rules_in(app.active()) == sorted(set(order) - {5, 6})


def test_a_suppressed_rule_that_leaves_and_returns_is_still_suppressed(app):
    app.follow("CLAUDE.md", long_section(1, 2, 3, 4, 5, 6), prune=True)
    app.update("note://CLAUDE/style#2", status="suppressed")
    for order in ((1, 2, 3, 4, 5), (6, 1, 2, 3, 4, 5)):
        app.follow("CLAUDE.md", long_section(*order), prune=True)
        assert rules_in(app.active()) == [1, 2, 3]


def test_another_rule_under_a_suppressed_heading_is_active(app):
    app.update("note://CLAUDE/packages", status="suppressed")
    app.edit("CLAUDE.md", NPM, "Never commit generated code.")
    app.sync()
    assert app.get("note://CLAUDE/packages").status == "active"
    app.write("CLAUDE.md", RULES.replace("npm", "pnpm"))
    app.sync()
    assert app.texts() == [JSON, TUESDAY]


def test_rules_that_came_by_an_export_keep_their_tuning_when_their_file_is_imported(app, repositories):
    app.update("note://CLAUDE/packages", add_terms=["lockfile"])
    app.memora.files.export(app.root / "all.jsonl")
    again = repositories.at("app", "new-home")
    again.follow("all.jsonl")
    again.follow("CLAUDE.md", RULES.replace("npm", "pnpm"))
    assert (again.sync().changes, again.get("note://CLAUDE/packages").terms) == ([], ("lockfile",))
    assert len(again.active()) == 3


def test_tuning_goes_with_the_rules_when_a_section_is_cut_anew(app):
    app.follow("CLAUDE.md", long_section(1, 2, 3, 4, 5, 6), prune=True)
    app.update("note://CLAUDE/style", examples=[Example("third?", "Rule 3: do thing3")])
    app.update("note://CLAUDE/style#2", terms=["late"])
    app.follow("CLAUDE.md", long_section(0, 1, 2, 3, 4, 5, 6), prune=True)
    tuning = {rules_in([one])[0]: (one.terms, [each.text for each in one.examples]) for one in app.active()}
    assert tuning == {0: ((), []), 3: (("late",), ["third?"]), 6: (("late",), [])}


def test_a_renamed_file_keeps_its_memories(app, cli):
    ids = {memory.id for memory in app.active()}
    Path("CLAUDE.md").rename("AGENTS.md")
    cli("import", "AGENTS.md", "--prune")
    cli("import", "CLAUDE.md", "--prune")
    assert {memory.id for memory in app.active()} == ids
    Path("docs").mkdir()
    Path("AGENTS.md").rename("docs/规则.md")
    assert app.memora.sources.refresh()
    assert {memory.id for memory in app.active()} == ids
    assert app.get("note://CLAUDE/logging").uri == "note://docs/规则/logging"
    assert [source.path for source in app.sync().sources] == ["docs/规则.md"]


def test_a_deleted_file_is_named_then_archived_and_returns(app, cli):
    app.update("note://CLAUDE/logging", status="archived")
    Path("CLAUDE.md").unlink()
    assert "CLAUDE.md has gone" in cli("status").text
    assert (app.sync().archived, app.texts(), app.sync(dry_run=True).problems) == (2, [], [])
    app.write("CLAUDE.md", RULES)
    app.sync()
    assert app.texts() == [TUESDAY, NPM]


def test_a_correction_stays_until_the_file_changes_too(app, cli):
    uri = "note://CLAUDE/logging"
    app.update(uri, content="Log in logfmt.")
    app.edit("CLAUDE.md", "npm", "pnpm")
    assert app.follow("CLAUDE.md").differing == cli.json("status")["differing"] == [uri]
    app.edit("CLAUDE.md", "JSON", "CBOR")
    assert app.memora.sources.refresh()
    assert uri in cli("sync", "--check", code=1).text
    assert [version.memory.content[:11] for version in app.memora.memories.history(uri)[1:]] == [
        "Log in logf",
        "Log in CBOR",
    ]
    cli("rollback", uri)
    assert cli.json("sync", "--check")["differing"] == [uri]
    cli("sync", "--accept", uri)
    assert "CBOR" in app.get(uri).content


def test_switching_branches_loses_no_tuning_or_correction(app):
    app.update("note://CLAUDE/releases", add_terms=["ship"])
    app.update("note://CLAUDE/logging", content="Log in logfmt.")
    before = [(one.id, one.content, one.terms) for one in app.active()]
    app.write("CLAUDE.md", "# Rules\n\n## Logging\nNever log bodies.\n")
    app.sync()
    assert app.texts() == ["Never log bodies."]
    app.write("CLAUDE.md", RULES)
    assert app.sync().problems == []
    assert [(one.id, one.content, one.terms) for one in app.active()] == before


def test_each_worktree_has_its_own_rules_until_they_agree_again(app, repositories):
    original = app.update("note://CLAUDE/packages", add_terms=["lockfile"])
    side = repositories.worktree(app)
    side.write("CLAUDE.md", RULES.replace("npm", "pnpm").replace(f"Releases\n{TUESDAY}", "Docs\nWrite some."))
    assert side.memora.sources.refresh()
    assert app.texts() == [JSON, TUESDAY, NPM]
    assert side.texts() == [JSON, NPM.replace("npm", "pnpm"), "Write some."]
    assert "Write some" not in app.memora.recall("write some docs").block
    assert side.update("note://CLAUDE/packages", add_terms=["yarn"]).terms == ("lockfile", "yarn")
    assert app.get("note://CLAUDE/packages").terms == ("lockfile", "yarn")
    app.edit("CLAUDE.md", "JSON", "CBOR")
    app.sync()
    assert JSON in side.texts()
    app.write("CLAUDE.md", side.read("CLAUDE.md"))
    app.sync()
    assert app.active() == side.active()
    assert side.get("note://CLAUDE/packages").id == original.id
    assert (app.memora.memories.count(), app.memora.upkeep.status(check=True).faults) == (4, [])


def test_a_removed_worktree_leaves_no_rule_and_a_moved_repository_is_followed(app, repositories):
    side = repositories.worktree(app)
    side.write("CLAUDE.md", RULES.replace("npm", "pnpm") + "\n## Docs\nWrite some.\n")
    side.sync()
    app.git("worktree", "remove", "--force", side.root)
    app.root.rename(app.root.with_name("moved"))
    moved = repositories.at("moved")
    moved.edit("CLAUDE.md", "Tuesday", "Friday")
    assert moved.memora.sources.refresh()
    assert moved.texts() == [JSON, "Releases go out on Friday.", NPM]
    assert moved.memora.memories.count(statuses=["active"]) == 3


def test_uris_do_not_depend_on_what_was_imported_before(app, repositories):
    other = repositories.new("other")
    other.follow("CLAUDE.md", RULES)
    assert {one.uri for one in other.active()} == {one.uri for one in app.active()}


def test_an_import_of_release_0_1_is_followed_and_its_uris_keep_resolving(repositories):
    app, old = repositories.new(), "note://CLAUDE~575f/packages"
    app.write("CLAUDE.md", RULES.replace("npm", "pnpm"))
    app.write("old.jsonl", json.dumps({"uri": old, "content": NPM, "project": "app"}))
    app.follow("old.jsonl")
    app.memora.sources.forget(app.root / "old.jsonl")
    app.memora.workspace.db.run(
        "INSERT INTO origins SELECT 'global', 'app/CLAUDE.md', key, 'CLAUDE~575f' FROM memories"
    )
    app.update(old, add_terms=["lockfile"])
    trees.follow_old_imports(app.memora.workspace)
    assert app.memora.sources.refresh()
    now = app.get(old)
    assert (now.uri, now.terms, "pnpm" in now.content) == ("note://CLAUDE/packages", ("lockfile",), True)
    assert len(app.active()) == 3


def test_a_forgotten_source_keeps_its_memories_and_is_not_read(app, cli):
    assert cli.json("sync", "--forget", "CLAUDE.md")["memories"] == 3
    Path("CLAUDE.md").unlink()
    assert (app.sync().sources, len(app.active())) == ([], 3)
    assert "not a source" in cli("sync", "--forget", "CLAUDE.md", code=2).err


def test_conflict_markers_keep_the_last_good_state_but_an_example_of_them_is_text(app):
    marked = "<<<<<<< HEAD\nnpm\n=======\npnpm\n>>>>>>> side\n"
    app.edit("CLAUDE.md", NPM, marked)
    assert "CLAUDE.md line 4: git has left conflict markers" in app.sync().problems[0]
    assert app.texts() == [JSON, TUESDAY, NPM]
    app.follow("CLAUDE.md", f"{RULES}\n## Merging\nNever commit:\n```\n{marked}```\n")
    assert (app.sync().problems, len(app.active())) == ([], 4)


def test_a_link_out_of_the_repository_is_read_only_if_it_was_imported_as_one(app, tmp_path):
    (tmp_path / "notes.md").write_text("# Mine\nPrivate.\n")
    Path("CLAUDE.md").unlink()
    Path("CLAUDE.md").symlink_to(tmp_path / "notes.md")
    assert "leads outside" in app.sync().problems[0]
    assert app.texts() == [JSON, TUESDAY, NPM]
    app.follow("CLAUDE.md", prune=True)
    assert [(one.content, one.project) for one in app.active()] == [("Private.", "app")]
    assert app.sync().problems == []


def test_a_data_file_is_followed_but_cannot_reach_further_by_itself(app):
    def rows(*records):
        app.write("team.jsonl", "".join(json.dumps({"project": "app"} | one) + "\n" for one in records))

    rows({"uri": "t://a", "content": "A."}, {"uri": "t://b", "content": "B."})
    app.follow("team.jsonl")
    app.update("t://a", content="A, corrected.")
    rows({"uri": "t://a", "content": "A.", "priority": 1, "guard": True})
    assert app.sync().archived == 1
    assert (app.get("t://a").content, app.get("t://a").priority, app.get("t://a").guard) == (
        "A, corrected.",
        1,
        False,
    )
    rows({"uri": "t://a", "content": "A."}, {"uri": "t://c", "content": "C.", "project": "bank"})
    assert "it is for bank" in app.sync().problems[0]
    Path("team.jsonl").unlink()
    app.sync()
    assert app.memora.memories.count(domain="t", statuses=["active"]) == 1


def test_sources_outside_a_repository_are_followed_until_their_folder_is_removed(repositories):
    nowhere = repositories.at(".")
    nowhere.follow("disk/notes.md", RULES)
    nowhere.edit("disk/notes.md", "npm", "pnpm")
    assert nowhere.sync().updated == 1
    assert set(
        origins.files_of(nowhere.memora.workspace.db, [one.id for one in nowhere.active()]).values()
    ) == {str(nowhere.root / "disk/notes.md")}
    shutil.rmtree(nowhere.root / "disk")
    assert "notes.md has gone, and 3 memories" in nowhere.sync(dry_run=True).problems[0]
    assert (nowhere.sync().archived, nowhere.texts()) == (3, [])


class TestOneRule:
    URI = "note://CLAUDE/style"

    def left_out(self, app, uri=URI):
        return [one.text for one in app.memora.memories.hidden_passages(uri)]

    def test_it_is_superseded_without_its_neighbours(self, app, cli):
        app.follow("CLAUDE.md", STYLE, prune=True)
        cli("add", "Biome does the formatting.", "--supersedes", self.URI, "--passage", "prettier")
        block = app.memora.recall(self.URI).block
        assert "Use tabs" in block
        assert "Prettier" not in block
        cli("activate", self.URI, "--passage", "Prettier")
        assert "Prettier" in app.memora.recall(self.URI).block

    def test_it_stays_suppressed_when_it_is_reworded_or_moved(self, app, cli):
        app.follow("CLAUDE.md", STYLE, prune=True)
        cli("suppress", self.URI, "--passage", "Prettier")
        app.edit("CLAUDE.md", "a commit.", "a push.")
        app.sync()
        rule = "- Format with Prettier before a push."
        assert self.left_out(app) == [rule]
        app.write("CLAUDE.md", app.read("CLAUDE.md").replace(f"{rule}\n", "") + rule)
        app.sync()
        assert (self.left_out(app), self.left_out(app, "note://CLAUDE/git")) == ([], [rule])

    def test_words_that_mean_no_one_passage_are_refused(self, app):
        app.follow("CLAUDE.md", STYLE, prune=True)
        for words, error in (("Black", "no passage"), ("t", "2 passages")):
            with pytest.raises(InputError, match=error):
                app.memora.add("New.", supersedes=self.URI, passage=words)
        assert "New." not in app.texts()

    def test_a_new_memory_names_the_rule_that_it_may_contradict(self, app, cli, monkeypatch):
        monkeypatch.delenv("MEMORA_EMBEDDING__PROVIDER")
        others = "- Name tests after behaviour.\n- Pin every dependency.\n- Never log tokens.\n- Use tabs."
        app.write("CLAUDE.md", STYLE.replace("- Use tabs.", others))
        cli("sync")
        note = " ".join(cli("add", "Format with Biome before a commit.", "--here").err.split())
        assert f"memora archive {self.URI} --passage 'Format with Prettier before a commit.'" in note
