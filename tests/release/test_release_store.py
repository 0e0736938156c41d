"""A store, backup or export that release 0.1 made opens whole."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from release import surface, tour

from memora_cli import Memory
from memora_cli.store import versions


@pytest.fixture
def held(tmp_path):
    """What the release said of the store. Its files are unpacked in the working folder."""
    with tarfile.open(Path(__file__).parent / "0.1" / "store.tar.xz") as archive:
        for entry in archive:
            (tmp_path / entry.name).write_bytes(archive.extractfile(entry).read())
    return json.loads(Path("held.json").read_text("utf-8"))


@pytest.fixture(params=["store", "backup"])
def opened(request, held, home, cli):
    if request.param == "store":
        home.mkdir()
        Path("memora.db").rename(home / "memora.db")
    else:
        cli("restore", "backup.db", "--yes")


def changed(released, present):
    """What differs, keys that were added apart."""
    return surface.lost(_by_position(released), _by_position(present))


def _by_position(value):
    if isinstance(value, list):
        return {"length": len(value)} | dict(enumerate(map(_by_position, value)))
    return {key: _by_position(item) for key, item in value.items()} if isinstance(value, dict) else value


def test_all_that_it_held_is_there(cli, held, opened):
    assert changed(held["memories"], cli.json("list")) == []
    assert changed(held["history"], cli.json("history", tour.REFUNDS)) == []
    assert changed(held["review"], cli.json("review", "list")) == []
    assert changed(held["manifest"], cli.json("context", "manifest", "last")) == []
    assert "db://replica" in cli("graph", "show", tour.REFUNDS).out
    assert cli.json("status", "--check")["faults"] == []


def test_its_logged_recalls_replay(cli, held, opened):
    for query_id, recall in held["recalls"].items():
        assert changed(recall, cli.json("trace", "--query-id", query_id)) == []
        assert recall["shown"][0]["uri"] in cli("trace", "--query-id", query_id).out


def test_it_answers_and_takes_changes(cli, opened):
    assert cli.shown(tour.QUESTION) == [tour.REFUNDS]
    assert cli.json("update", tour.REFUNDS, "--example", "the provider keeps calling")["examples"]
    assert cli.json("rollback", tour.REFUNDS, "1")["examples"] == []
    cli("delete", tour.REFUNDS, "--yes")
    assert cli.json("status", "--check")["faults"] == []


def test_the_migration_loses_no_row_and_keeps_the_store_as_it_was_in_a_backup(cli, held, opened, memora):
    db = memora.workspace.db
    kept = {name: rows for name, rows in held["rows"].items() if not name.startswith(("words", "meta"))}
    assert {name: db.value(f"SELECT count(*) FROM {name}") for name in kept} == kept
    [backup] = [one.path for one in memora.backups.list() if one.before == "migration"]
    with closing(sqlite3.connect(backup)) as before:
        assert before.execute("PRAGMA user_version").fetchone() == (1,)


def test_its_project_stays_visible_when_the_remote_changes(cli, opened):
    tour.prepare(cli)
    assert "db://replica" in cli.shown("db://replica")
    Path(".git/config").write_text('[remote "origin"]\n\turl = git@example.com:ann/shop.git\n')
    assert "db://replica" in cli.shown("db://replica")


def test_revisions_are_those_that_the_release_exported(held):
    for line in Path("export.jsonl").read_text("utf-8").splitlines():
        record = json.loads(line)
        exported = record.pop("revisions")
        record.pop("links", None)
        assert versions.revision(Memory.from_json(record)) in exported


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "md"])
def test_an_export_imports_whole_and_matches_its_own_store(cli, held, no_embedder, suffix):
    again = cli.json("import", f"export.{suffix}", "--db", "memora.db")
    assert (again["unchanged"] + again["suppressed"], again["conflicts"]) == (len(held["memories"]), [])
    cli("import", f"export.{suffix}")
    by_uri = [{memory["uri"]: memory for memory in some} for some in (held["memories"], cli.json("list"))]
    assert changed(*by_uri) == []
    assert "db://replica" in cli("graph", "show", tour.REFUNDS).out
