"""A file is one source, however it came in."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers.repositories import Repositories

from memora_cli.sync import places

pytestmark = pytest.mark.usefixtures("no_embedder")

RULES = "# Rules\n\n## Packages\nInstall with npm.\n\n## Releases\nShip on Tuesday.\n"
CORRECTED = ["Install with pnpm.", "Ship on Tuesday."]
INIT = ("init", "--yes", "--no-connect")


@pytest.fixture
def repositories(tmp_path):
    with Repositories(tmp_path) as made:
        yield made


@pytest.fixture
def app(repositories, monkeypatch):
    clone = repositories.new()
    monkeypatch.chdir(clone.root)
    return clone


def rules_at(path):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(RULES)
    return path


def tune(app, memory=None):
    memory = memory or next(memory for memory in app.active() if "npm" in memory.content)
    fields = {"terms": ["lockfile"], "trigger": "adding a package", "commands": ["npm"], "guard": True}
    return app.update(memory.id, content=CORRECTED[0], **fields)


def assert_kept(app, tuned):
    now = app.get(tuned.id)
    assert (now.status, now.content, now.guard) == ("active", CORRECTED[0], True)
    assert (now.terms, now.trigger, now.commands) == (tuned.terms, tuned.trigger, tuned.commands)
    assert (app.texts(), app.memora.memories.count()) == (CORRECTED, 2)
    again = app.sync()
    assert (again.changes, again.problems) == ([], [])
    assert [source.memories for source in again.sources if source.path != ".memora"] in ([2], [2, 2])


@pytest.mark.parametrize("flags", [(), ("--here",), ("--global",)])
@pytest.mark.parametrize("path", ["CLAUDE.md", "~/.claude/CLAUDE.md", ".claude/rules/js.md"])
def test_init_after_import_keeps_the_same_memories(app, cli, path, flags):
    file = rules_at(path)
    cli("import", file, *flags)
    tuned = tune(app)
    cli(*INIT)
    assert_kept(app, tuned)
    assert app.get(tuned.id).project == tuned.project
    file.write_text(RULES.replace("Tuesday", "Friday"))
    assert app.memora.sources.refresh()
    assert app.texts() == [CORRECTED[0], "Ship on Friday."]


def test_a_link_and_its_target_are_one_file(app, cli, tmp_path):
    Path("CLAUDE.md").symlink_to(rules_at(tmp_path / "dotfiles/rules.md"))
    cli("import", "../dotfiles/../dotfiles/rules.md")
    tuned = tune(app)
    cli(*INIT)
    assert_kept(app, tuned)


def test_scope_flags_move_a_files_memories_in_every_worktree(app, cli, repositories):
    cli("import", rules_at("CLAUDE.md"))
    side, tuned = repositories.worktree(app), tune(app)
    side.sync()
    assert cli.json("import", "CLAUDE.md", "--global", "--dry-run")["created"] == 0
    for flags, project in ((["--global"], None), ([], None), (["--here"], "app")):
        cli("import", "CLAUDE.md", *flags)
        side.sync()
        assert app.get(tuned.id).project == project
        assert side.texts() == CORRECTED
        assert_kept(app, tuned)


def test_one_file_can_serve_two_projects_that_never_meet(app, cli, tmp_path):
    file = rules_at(tmp_path / "common/rules.md")
    for project in ("app", "bank"):
        assert cli.json("import", file, "--project", project)["created"] == 2
    assert (app.sync().changes, len(app.active())) == ([], 2)


def test_an_agents_notes_are_one_source_whether_named_by_folder_or_by_init(app, cli):
    name = re.sub(r"[^A-Za-z0-9]", "-", str(app.root.resolve()))
    folder = rules_at(f"~/.claude/projects/{name}/memory/js.md").parent
    cli("import", folder)
    tuned = tune(app)
    cli(*INIT)
    assert (app.get(tuned.id).project, app.texts(), app.sync().changes) == ("app", CORRECTED, [])
    shutil.rmtree(folder)
    assert "has gone" in cli("sync", "--check", code=1).text
    assert (app.sync().archived, app.texts()) == (2, [])


@pytest.mark.parametrize("tuned_copy", [0, -1])
@pytest.mark.parametrize(
    ("path", "flags"), [("CLAUDE.md", ["--here"]), ("CLAUDE.md", ["--global"]), ("~/.claude/CLAUDE.md", [])]
)
def test_sync_heals_what_release_0_2_doubled(app, cli, path, flags, tuned_copy):
    with pytest.MonkeyPatch.context() as release_0_2:
        release_0_2.setattr(places.Imports, "doubled_by", lambda *arguments: [])
        release_0_2.setattr("memora_cli.sync.planning._set_doubles_aside", lambda known: set())
        cli("import", rules_at(path), *flags)
        first = next(memory for memory in app.active() if "npm" in memory.content)
        cli(*INIT)
    copies = [memory for memory in app.memora.memories.list() if "npm" in memory.content]
    assert len(copies) == 2
    tuned = tune(app, sorted(copies, key=lambda memory: memory.id != first.id)[tuned_copy])
    app.sync()
    assert app.texts() == CORRECTED
    assert_kept(app, replace(tuned, id=first.id))


@pytest.mark.parametrize("folder", [".claude/rules", "~/notes/agent/memory"])
@pytest.mark.parametrize("named", ["", "a.md"])
def test_a_removed_folder_is_archived_as_a_deleted_file_is(app, cli, folder, named):
    folder = rules_at(f"{folder}/a.md").parent
    cli("import", folder / named)
    shutil.rmtree(folder.parent)
    assert "has gone, and 2 memories of it can still show" in cli("sync", "--check", code=1).text
    assert app.memora.sources.refresh()
    assert (app.texts(), cli.json("sync", "--check")["problems"]) == ([], [])


@pytest.mark.parametrize("path", ["/Volumes/absent-disk/notes.md", "/mnt/absent-disk/notes/a.md"])
def test_a_file_on_a_disk_that_is_not_mounted_was_not_removed(path):
    assert not places.is_removed(places.Location("", path, "global"))
