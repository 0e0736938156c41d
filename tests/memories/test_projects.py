import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")

PORT = "ops://port"
ORIGIN, FORK = "git@example.com:team/app.git", "https://example.com/ann/app"


def git(*arguments):
    subprocess.run(
        ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments],
        check=True,
        capture_output=True,
    )


@pytest.fixture
def repository(tmp_path):
    """Go to a repository, which is made if it is not there."""

    def enter(name, origin=None):
        if not (tmp_path / name).exists():
            git("init", tmp_path / name)
        os.chdir(tmp_path / name)
        if origin:
            git("remote", "add", "origin", origin)

    return enter


def remember(cli, text="The staging port is 8443.", *flags):
    return cli.json("add", text, "--uri", PORT, "--here", *flags)


def sees(cli):
    return PORT in cli.shown(PORT)


def test_a_project_stays_itself_when_a_remote_is_added_changed_or_forked(cli, repository):
    repository("app")
    remember(cli)
    for change in (
        ["add", "origin", ORIGIN],
        ["set-url", "origin", "git@example.com:team/renamed.git"],
        ["rename", "origin", "upstream"],
        ["add", "origin", FORK],
        ["remove", "origin"],
    ):
        git("remote", *change)
        assert sees(cli), change
        assert cli.json("list", "--here")[0]["project"] == "app"
    assert cli.json("status")["problems"] == []
    repository("second-clone", ORIGIN)
    assert sees(cli)
    assert cli.json("list", "--project", "example.com/team/app")[0]["uri"] == PORT


def test_a_clone_of_a_fork_joins_the_project_of_its_upstream(cli, repository):
    repository("app", ORIGIN)
    remember(cli)
    repository("fork", FORK)
    assert not sees(cli)
    git("remote", "add", "upstream", ORIGIN)
    assert sees(cli)


def test_a_project_with_nothing_in_it_takes_the_name_of_its_new_remote(cli, repository):
    repository("app")
    assert cli.json("project", "show")["name"] == "app"
    git("remote", "add", "origin", ORIGIN)
    assert remember(cli)["project"] == "example.com/team/app"


def test_clones_of_one_local_path_are_one_project_however_it_is_spelled(cli, repository):
    repository("a", "/srv/git/a/../app.git")
    remember(cli)
    repository("b", "/srv/git/app.git")
    assert sees(cli)


def test_namesake_folders_are_two_projects(cli, repository):
    repository("work/app")
    remember(cli)
    repository("home/app")
    assert not sees(cli)
    assert remember(cli, "The port is 80.")["project"] == "home/app"
    assert cli.json("status")["problems"] == []
    assert [one["name"] for one in cli.json("project", "list")] == ["app", "home/app"]


def test_a_moved_folder_and_a_worktree_stay_in_the_project_and_a_copy_does_not(cli, repository, tmp_path):
    repository("app")
    remember(cli)
    os.chdir(tmp_path)
    Path("app").rename("moved")
    repository("moved")
    assert sees(cli)
    git("commit", "--allow-empty", "-m", "Start")
    git("worktree", "add", "../branch")
    repository("branch")
    assert sees(cli)
    shutil.copytree(tmp_path / "moved", tmp_path / "copy")
    repository("copy")
    assert not sees(cli)


def test_another_repository_in_the_same_place_is_another_project(cli, repository, tmp_path):
    repository("app", ORIGIN)
    remember(cli)
    os.chdir(tmp_path)
    shutil.rmtree("app")
    repository("app", "git@example.com:other/tool.git")
    assert not sees(cli)


def test_namesakes_that_shared_a_released_project_still_see_it(cli, memora, repository):
    for name in ("work/app", "home/app"):
        repository(name)
    memora.add("The staging port is 8443.", uri=PORT, project="app")
    memora.workspace.db.run("INSERT INTO projects VALUES ('app', 0, ?)", (2**62,))  # as the migration does
    for name in ("home/app", "work/app"):
        repository(name)
        assert sees(cli)
    assert cli.json("project", "rename", "private", "--detach")["memories"] == 0
    assert not sees(cli)
    repository("home/app")
    assert sees(cli)


def test_status_names_memories_left_under_an_earlier_name_and_one_command_brings_them(
    cli, memora, repository
):
    cli("add", "The staging port is 8443.", "--uri", PORT, "--project", "app")
    repository("app", ORIGIN)
    assert "memora project merge app" in cli("status").text
    memora.workspace.confined = True
    [told_to_an_agent] = memora.upkeep.status().problems
    assert "app" not in told_to_an_agent
    cli("project", "merge", "app")
    assert sees(cli)
    assert cli.json("status", "--check")["problems"] == []


def test_a_rename_takes_everything_along_and_the_old_name_keeps_working(cli, memora, repository):
    repository("app")
    remember(cli)
    cli("update", PORT, "The staging port is 9443.")
    cli("conversation", "add", "talk", "hello")
    cli("recall", PORT)
    cli("export", "before.jsonl")
    renamed = cli.json("project", "rename", "商店")
    assert (renamed["memories"], renamed["conversations"], renamed["aliases"]) == (1, 1, ["app"])
    assert cli.json("analytics", "queries")[0]["project"] == "商店"
    assert cli.json("rollback", PORT, "1")["project"] == "商店"
    cli("import", "before.jsonl")
    assert [one["project"] for one in cli.json("list", "--project", "app")] == ["商店"]
    assert cli.json("project", "rename", "商店", "app")["aliases"] == ["商店"]
    assert sees(cli)
    cli("status", "--check")


def test_a_rename_keeps_the_relations_between_memories(cli, repository, monkeypatch):
    monkeypatch.delenv("MEMORA_EMBEDDING__PROVIDER")
    monkeypatch.setenv("MEMORA_MEMORY_EVOLUTION__ENABLED", "true")
    monkeypatch.setenv("MEMORA_MEMORY_EVOLUTION__MODE", "active")
    repository("app")
    for seconds in (30, 60):
        cli("add", f"The API timeout is {seconds} seconds.", "--here")
    [relation] = cli.json("evolve")["relations"]
    cli("project", "rename", "shop")
    assert [one["id"] for one in cli.json("review", "list")["relations"]] == [relation["id"]]
    cli("update", relation["source"]["id"], "Cats sleep a lot.")
    assert cli.json("review", "list")["relations"] == []


def test_a_merge_loses_no_text_and_doubles_none(cli, memora):
    for project, text, term in (("a", "Port 1.", "first"), ("b", "Port 2.", "second")):
        memora.add(text, uri=PORT, project=project)
        memora.add("Use tabs.", uri="style://tabs", project=project, terms=[term])
    done = cli.json("project", "merge", "a", "b")
    assert (done["doubles"], done["renamed"]) == (["style://tabs"], {PORT: f"{PORT}~2"})
    active = {one.uri: one for one in memora.memories.list(project="b", statuses=["active"])}
    assert sorted(one.content for one in active.values()) == ["Port 1.", "Port 2.", "Use tabs."]
    assert active["style://tabs"].terms == ("second", "first")
    assert Path(done["backup"]).exists()
    cli("status", "--check")


def test_off_silences_the_hooks_of_one_project(cli, repository):
    def hook():
        return cli("hook", "prompt", stdin=json.dumps({"prompt": PORT, "cwd": str(Path.cwd())})).out

    cli("add", "The staging port is 8443.", "--uri", PORT)
    repository("app")
    cli("project", "off")
    git("remote", "add", "origin", ORIGIN)
    assert not hook()
    assert "are off" in cli("status").text
    assert sees(cli)
    repository("other")
    assert "8443" in hook()
    cli("project", "on", "app")
    repository("app")
    assert "8443" in hook()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show", "in no git repository"),
        ("off nowhere", "no project nowhere"),
        ("rename a b", "memora project merge a b"),
        ("merge a a", "one project already"),
    ],
)
def test_a_mistake_is_explained(cli, memora, arguments, message):
    for project in "ab":
        memora.add("Use tabs.", project=project)
    assert message in cli("project", *arguments.split(), code=2).err


def test_add_says_when_a_memory_is_global_and_how_to_keep_it_here(cli, repository):
    assert cli("add", "Use tabs.").err == ""
    repository("app")
    added = cli("add", "The staging port is 8443.", "--uri", PORT)
    assert "global" in added.out
    cli(*added.err.rpartition("memora ")[2].split())
    assert cli.json("get", PORT)["project"] == "app"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("../x.git", "../x.git"),
        ("x.git", "x.git"),
        ("/srv/git/App.git", "/srv/git/app.git"),
        ("git@one.example.com:team/app.git", "git@two.example.com:team/app.git"),
        ("ssh://git@example.com:2222/team/app.git", "ssh://git@example.com:2223/team/app.git"),
        ("http://localhost/team/app", "http://localhost:3000/team/app"),
    ],
)
def test_repositories_whose_origins_only_look_alike_are_two_projects(cli, repository, ours, theirs):
    repository("work/app", ours)
    remember(cli)
    repository("home/app", theirs)
    assert not sees(cli)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("../x.git", "../../work/x"), (ORIGIN, "ssh://git@example.com:22/team/app")]
)
def test_two_spellings_of_an_origin_are_one_project(cli, repository, ours, theirs):
    repository("work/app", ours)
    remember(cli)
    repository("home/app", theirs)
    assert sees(cli)


def test_memories_under_a_name_without_the_port_go_to_the_first_repository_that_fits(cli, repository):
    cli("add", "The staging port is 8443.", "--uri", PORT, "--project", "example.com/team/app")
    for folder, port, is_seen in (("first", 2222, True), ("clone", 2222, True), ("other", 2223, False)):
        repository(folder, f"ssh://git@example.com:{port}/team/app.git")
        assert sees(cli) is is_seen
