"""A project's rules and guards hold in every layout that git allows."""

import json
import os
import re

import pytest
from helpers.repositories import Repositories

from memora_cli import Memora
from memora_cli.store.database import UPGRADE_STEP

pytestmark = pytest.mark.usefixtures("no_embedder")


@pytest.fixture
def repositories(tmp_path):
    with Repositories(tmp_path) as made:
        yield made


@pytest.fixture
def app(repositories):
    made = repositories.new("app")
    made.commit()
    return made


@pytest.fixture
def is_guarded(cli):
    """Tell whether an agent in a folder is turned back from editing a file."""
    sessions = iter(range(100))

    def edit(folder, file):
        event = {"session_id": str(next(sessions)), "cwd": str(folder), "hook_event_name": "PreToolUse"}
        event |= {"tool_name": "Edit", "tool_input": {"file_path": str(file)}}
        return "deny" in cli("hook", "tool", "--channel", "claude-code", stdin=json.dumps(event)).out

    return edit


def guard(folder, path, text=None):
    with Memora(folder=folder) as memora:
        text = text or f"Ask before changing {path}."
        return memora.add(text, project=project_of(folder), paths=[path], guard=True)


def project_of(folder):
    with Memora(folder=folder) as memora:
        return memora.projects.show().name


def add_submodule(repositories, outer, name, path):
    inner = repositories.new(name)
    inner.commit()
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", inner.root, path)
    return repositories.at(outer.root / path)


def test_a_submodule_is_a_part_of_the_project_however_deep_and_in_any_worktree(repositories, app, is_guarded):
    geo = add_submodule(repositories, app, "geo", "vendor/geo")
    maps = add_submodule(repositories, geo, "maps", "maps")
    side = repositories.worktree(app)
    side.git("-c", "protocol.file.allow=always", "submodule", "update", "--init")
    guard(app.root, "vendor/geo/**")
    guard(app.root, "api/**")
    for folder in (geo.root, maps.root, side.root / "vendor/geo"):
        assert project_of(folder) == "app"
        assert is_guarded(folder, folder / "main.c")
        assert is_guarded(app.root, folder / "main.c")
        assert is_guarded(folder, app.root / "api/users.py")


def test_a_submodule_s_own_memories_count_only_inside_it(cli, repositories, app, is_guarded, monkeypatch):
    geo = add_submodule(repositories, app, "geo", "vendor/geo")
    geo.git("clone", app.root.with_name("geo"), app.root.with_name("geo-clone"))
    own = guard(app.root.with_name("geo-clone"), "src/**", "Longitude comes first.")
    guard(app.root, "api/**")
    assert is_guarded(geo.root, geo.root / "src/map.c")
    assert not is_guarded(geo.root, app.root / "src/map.c")
    assert not is_guarded(geo.root, geo.root / "api/map.c")
    monkeypatch.chdir(geo.root)
    assert cli.shown(own.uri) == [own.uri]
    monkeypatch.chdir(app.root)
    assert own.uri not in cli.shown(own.uri)


def test_a_file_that_release_0_2_followed_in_a_submodule_is_still_followed(repositories, app):
    geo = add_submodule(repositories, app, "geo", "vendor/geo")
    with pytest.MonkeyPatch.context() as release_0_2:
        release_0_2.setattr("memora_cli.repository._is_submodule", lambda inner, outer: False)
        geo.follow("AGENTS.md", "# Geo\nLongitude comes first.\n")
        [rule] = geo.active()
    geo.memora.workspace.db.run("INSERT INTO meta VALUES (?, 0)", (UPGRADE_STEP,))
    geo.memora.close()
    geo.edit("AGENTS.md", "Longitude", "Latitude")
    geo.sync()
    assert [(memory.id, memory.content) for memory in geo.active()] == [(rule.id, "Latitude comes first.")]


def test_a_repository_that_only_lies_inside_another_is_its_own_project(repositories, app):
    assert project_of(repositories.new("app/scratch/tool").root) == "tool"


def test_a_file_meets_its_guard_from_any_worktree_and_through_a_link(repositories, app, is_guarded, tmp_path):
    inside, beside = repositories.worktree(app, "app/.worktrees/fix"), repositories.worktree(app, "side")
    (app.root / "docs").mkdir()
    (tmp_path / "link").symlink_to(beside.root)
    (tmp_path / "docs-link").symlink_to(app.root / "docs")
    guard(app.root, "api/**")
    trees = (app.root, inside.root, beside.root, tmp_path / "link")
    for folder in (*trees, tmp_path / "docs-link"):
        assert all(is_guarded(folder, tree / "api/users.py") for tree in trees), folder
    assert not is_guarded(app.root, inside.root / "web/api/users.py")


def test_a_file_of_an_unrelated_repository_meets_only_global_guards(cli, repositories, app, is_guarded):
    other = repositories.new("other")
    guard(app.root, "*.sql")
    cli("add", "Never edit secrets.", "--path", ".env", "--guard")
    assert not is_guarded(app.root, other.root / "schema.sql")
    assert is_guarded(app.root, other.root / ".env")


@pytest.mark.parametrize(
    ("worked_in", "owner"), [("acme/api", "acme/api"), ("acme-api", "acme-api"), (None, None)]
)
def test_notes_of_claude_code_go_only_to_the_folder_they_are_about(
    cli, repositories, tmp_path, worked_in, owner
):
    project = tmp_path / "user/.claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(tmp_path / "acme/api"))
    (project / "memory").mkdir(parents=True)
    (project / "memory/port.md").write_text("The staging port is 8443.")
    if worked_in:
        (project / "s1.jsonl").write_text(json.dumps({"type": "user", "cwd": str(tmp_path / worked_in)}))
    roots = {name: repositories.new(name).root for name in ("acme-api", "acme/api")}
    for name, root in roots.items():
        os.chdir(root)
        cli("init", "--yes", "--no-connect")
        assert len(cli.json("list", "--here")) == (name == owner)
    if owner is None:
        assert "--project" in cli("import", project / "memory/port.md", code=2).err


def bare_worktrees(app, git_folder):
    """Return the worktrees `main` and `fix` of a bare clone that has no remote."""
    shop = app.root.parent / "shop"
    app.git("clone", "--bare", ".", shop / git_folder)
    app.git("-C", shop / git_folder, "remote", "remove", "origin")
    if git_folder == ".bare":
        (shop / ".git").write_text("gitdir: ./.bare\n")
    app.git("-C", shop / git_folder, "worktree", "add", shop / "main", "main")
    app.git("-C", shop / git_folder, "worktree", "add", shop / "fix", "-b", "fix")
    return shop / "main", shop / "fix"


@pytest.mark.parametrize("git_folder", [".bare", ".git", "shop.git"])
def test_the_worktrees_of_a_bare_repository_are_one_project(app, is_guarded, git_folder):
    main, fix = bare_worktrees(app, git_folder)
    assert guard(main, "api/**").project == project_of(fix) == "shop"
    assert is_guarded(fix, main / "api/users.py")


def test_a_repository_whose_git_folder_lies_apart_is_one_project_with_its_worktrees(
    repositories, app, tmp_path
):
    app.git("init", "--separate-git-dir", tmp_path / "apart")
    side = repositories.worktree(app)
    assert guard(app.root, "api/**").project == project_of(side.root) == "app"


def test_the_upgrade_joins_the_projects_that_were_made_of_bare_worktrees(cli, app, is_guarded, monkeypatch):
    monkeypatch.setattr("memora_cli.worker.jobs.start", lambda *arguments, **options: None)
    main, fix = bare_worktrees(app, ".bare")
    removed = main.with_name("removed")
    created_ns = (main.parent / ".bare/description").stat().st_mtime_ns
    with Memora() as memora:  # as release 0.2 left it
        for tree in (main, fix, removed):
            memora.add(f"Ask about {tree.name}.", project=tree.name, paths=[f"{tree.name}.py"], guard=True)
            memora.add(f"The port is that of {tree.name}.", uri="ops://port", project=tree.name)
            row = (str(tree), created_ns, tree.name)
            memora.workspace.db.run("INSERT INTO checkouts VALUES (?, ?, NULL, NULL, ?)", row)
        memora.workspace.db.run("INSERT INTO meta VALUES (?, 0)", (UPGRADE_STEP,))
    assert is_guarded(main, main / "main.py")
    assert is_guarded(fix, fix / "fix.py")
    [project] = cli.json("project", "list")
    assert (project["memories"], project["folders"]) == (6, [str(main.parent)])
    for tree in (main, fix):
        assert all(is_guarded(tree, tree / name) for name in ("main.py", "fix.py", "removed.py"))
