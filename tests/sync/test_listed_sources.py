"""The team's folder lists the repository's sources, so that every clone has the same store."""

import pytest
from helpers.repositories import Repositories

from memora_cli.sync import team

pytestmark = pytest.mark.usefixtures("no_embedder")


@pytest.fixture
def repositories(tmp_path):
    with Repositories(tmp_path) as made:
        yield made


@pytest.fixture
def ours(repositories):
    clone = repositories.new()
    clone.write("手册/deploys.md", "Deploy on Tuesdays.")
    clone.follow("手册")
    clone.sync(share=True)
    return clone


def test_two_clones_add_sources_and_end_with_the_same_memories(repositories, ours):
    theirs = repositories.clone(ours)
    assert theirs.sync().written == []
    assert theirs.texts() == ["Deploy on Tuesdays."]
    for clone, name in ((ours, "a"), (theirs, "b")):
        clone.follow(f"{name}.md", f"Rule {name} holds.")
        clone.commit()
    theirs.git("pull", "-q", "--no-rebase", "--no-edit")
    ours.git("pull", "-q", theirs.root, "main")
    for clone in (ours, theirs):
        clone.memora.sources.refresh()
        assert clone.texts() == ["Deploy on Tuesdays.", "Rule a holds.", "Rule b holds."]
        assert (clone.sync(dry_run=True).problems, clone.git("status", "--porcelain")) == ([], "")


def test_nothing_personal_is_listed(ours, tmp_path):
    ours.write(".gitignore", "mine.md\n")
    for name in ("mine.md", "CLAUDE.local.md", "../outside.md"):
        ours.follow(name, f"This is {name}.")
    ours.follow("for-me.md", "I like tea.", user="me")
    ours.follow("everywhere.md", "Be brief.", unscoped=True)
    ours.sync(share=True)
    assert list(team.listed(ours.root)) == ["手册"]


@pytest.mark.parametrize(
    "name", ["../outside/a.md", "{top}/outside", "link", "link/a.md", ".git/a.md", "..", ".env", "mine"]
)
def test_a_listed_path_leads_to_nothing_but_the_repository_s_own_text(ours, tmp_path, name):
    for file in ("../outside/a.md", ".git/a.md", ".env", "mine/a.md"):
        ours.write(file, "This is private.")
    ours.write(".gitignore", "mine\n")
    (ours.root / "link").symlink_to(tmp_path / "outside")
    ours.write(".memora/sources/more.txt", name.format(top=tmp_path))
    problems = ours.sync().problems
    assert ours.texts() == ["Deploy on Tuesdays."]
    assert bool(problems) == (name not in (".env", "mine"))


def test_the_list_follows_a_rename_and_loses_what_is_forgotten(ours):
    (ours.root / "手册").rename(ours.root / "handbook")
    ours.sync()
    assert list(team.listed(ours.root)) == ["handbook"]
    ours.memora.sources.forget(ours.root / "handbook")
    assert (ours.sync().sources[0].path, team.listed(ours.root)) == (".memora", {})
