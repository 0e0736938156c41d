import re
import shlex
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest

URI = "team://ci/cache"


@pytest.fixture(autouse=True)
def cache_rule(cli, no_embedder):
    cli(
        "add",
        "The build cache lives in ccache.",
        "--uri",
        URI,
        "--term",
        "ccache",
        "--tag",
        "ci",
        "--title",
        "Cache",
    )


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """An editor that makes one replacement."""

    def replacing(old, new):
        script = "import sys, pathlib; file = pathlib.Path(sys.argv[1]); "
        script += f"file.write_text(file.read_text().replace({old!r}, {new!r}))"
        monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    return replacing


def test_update_changes_the_given_fields_and_the_index(cli):
    before = cli.json("get", URI)
    after = cli.json(
        "update",
        URI,
        "The build cache lives in sccache.",
        "--uri",
        "team://cache",
        "--title",
        "",
        "--term",
        "rust",
    )
    changed = {name for name in after if after[name] != before[name]} - {"updated_at"}
    assert changed == {"content", "uri", "title", "terms"}
    assert after["title"] is None
    assert cli.json("search", "sccache") == [after | {"score": ANY}]
    assert cli.json("search", "ccache") == []
    cli("get", URI, code=2)


def test_terms_and_tags_are_added_and_removed(cli):
    done = cli.json(
        "update",
        URI,
        "--add-term",
        "缓存",
        "--add-term",
        "CCACHE",
        "--remove-tag",
        "CI",
        "--add-tag",
        "build",
    )
    assert (done["terms"], done["tags"]) == (["ccache", "缓存"], ["build"])
    assert "not among its terms" in cli("update", URI, "--remove-term", "absent").err


def test_an_expiry_can_be_set_and_lifted(cli):
    assert cli.json("update", URI, "--expires", "30d")["expires_at"]
    assert cli.json("update", URI, "--expires", "never")["expires_at"] is None


def test_an_update_that_changes_nothing_makes_no_version(cli):
    assert "Nothing to change" in cli("update", URI, "--title", "Cache").out
    cli("update", URI, code=2)
    assert len(cli.json("history", URI)) == 1


def test_a_taken_uri_is_refused(cli):
    cli("add", "Another.", "--uri", "team://other")
    assert "is taken" in cli("update", URI, "--uri", "team://other", code=2).err


def test_a_new_text_warns_of_facts_that_may_be_stale(cli):
    cli("update", URI, "--fact", "It is ccache")
    assert "key facts" in cli("update", URI, "It is sccache now.").err


def test_the_editor_changes_text_and_fields(cli, editor, tmp_path):
    editor("ccache", "sccache")
    done = cli.json("update", URI, "--edit")
    assert (done["content"], done["terms"]) == ("The build cache lives in sccache.", ["sccache"])
    assert not list(tmp_path.glob("memora-*"))


def test_a_bad_edit_changes_nothing_and_is_kept(cli, editor):
    editor("priority: 2", "priority: high")
    error = cli("update", URI, "--edit", code=2).err
    assert "priority must be a whole number" in error
    assert "priority: high" in Path(re.search(r"is in (.*)\.", error)[1]).read_text()
    assert len(cli.json("history", URI)) == 1


@pytest.mark.parametrize(("command", "searchable"), [("archive", True), ("suppress", False)])
def test_a_retired_memory_is_never_recalled_until_activated(cli, command, searchable):
    cli(command, URI)
    assert cli.json("recall", "ccache")["candidates"] == []
    assert bool(cli.json("search", "ccache")) is searchable
    cli("activate", URI)
    assert cli.shown("ccache") == [URI]


def test_history_shows_diffs_and_channels(cli):
    cli("update", URI, "It lives in sccache.", "--priority", "1", "--channel", "codex")
    first, second = cli("history", URI).out.split("\n\n")
    assert "created · via cli" in first
    assert second.splitlines()[0].endswith("updated · via codex")
    assert second.splitlines()[1:] == [
        "  - The build cache lives in ccache.",
        "  + It lives in sccache.",
        "  - priority: 2",
        "  + priority: 1",
    ]


def test_rollback_is_a_new_version(cli):
    assert "never changed" in cli("rollback", URI, code=2).err
    cli("update", URI, "Second.", "--tag", "two")
    cli("update", URI, "Third.")
    assert cli.json("rollback", URI)["content"] == "Second."
    assert cli.json("rollback", URI, 1)["tags"] == ["ci"]
    assert [version["action"] for version in cli.json("history", URI)][3:] == [
        "rolled back to 2",
        "rolled back to 1",
    ]
    assert "versions 1 to 5" in cli("rollback", URI, 9, code=2).err


def test_several_memories_change_their_status_together_or_not_at_all(cli, memora, no_embedder):
    uris = [memora.add(text).uri for text in ("Use tabs.", "Use pnpm.")]
    cli("archive", *uris, "no://such", code=2)
    assert memora.memories.count(statuses=["archived"]) == 0
    assert [one["status"] for one in cli.json("suppress", *uris)] == ["suppressed"] * 2
    assert cli.json("activate", uris[0])["status"] == "active"


def test_composed_and_decomposed_accents_name_one_memory(memora, no_embedder):
    stored = memora.add("Le caf\u00e9 ferme.", uri="lieu://caf\u00e9")
    assert memora.get("lieu://cafe\u0301") == stored
    assert memora.add("Le cafe\u0301 ferme.") == stored
    assert memora.add("Le cafe\u0301 ferme.", uri="lieu://cafe\u0301") == stored
