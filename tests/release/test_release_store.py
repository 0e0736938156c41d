"""A store, backup or export that an earlier release made opens whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from release import pinned, tour

from memora_cli import Memory
from memora_cli.store import versions

FORMATS = {"0.1": 1, "0.2": 2}


@pytest.fixture(params=FORMATS)
def release(request):
    return request.param


@pytest.fixture
def held(release):
    """What the release said of the store. Its files are unpacked in the working folder."""
    return pinned.unpack(release)


@pytest.fixture(params=["store", "backup"])
def opened(request, held, home, cli):
    if request.param == "store":
        pinned.install(home)
    else:
        cli("restore", "backup.db", "--yes")


def differences(then, now, path=""):
    """Return where `now` differs from `then`. Added keys don't count, nor do texts that held a password."""
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        then, now = dict(enumerate(then)), dict(enumerate(now))
    if isinstance(then, dict) and isinstance(now, dict):
        found = []
        for key, value in then.items():
            found += differences(value, now.get(key), f"{path}/{key}")
        return found
    if isinstance(then, str) and now and any(password in then for password in tour.PASSWORDS):
        return []
    return [] if then in (None, now) else [f"{path}: {then!r} became {now!r}"]


def test_all_that_it_held_is_there(cli, held, opened):
    assert differences(held["memories"], cli.json("list")) == []
    assert differences(held["history"], cli.json("history", tour.REFUNDS)) == []
    assert differences(held["review"], cli.json("review", "list")) == []
    assert differences(held["manifest"], cli.json("context", "manifest", "last")) == []
    assert "db://replica" in cli("graph", "show", tour.REFUNDS).out
    assert cli.json("status", "--check")["faults"] == []


@pytest.mark.parametrize("release", ["0.2"])
def test_its_conversations_verdicts_guards_and_retired_passages_are_there(cli, held, opened):
    for name, conversation in held["conversations"].items():
        assert differences(conversation["messages"], cli.json("conversation", "show", name)["messages"]) == []
    assert differences(held["feedback"], cli.json("feedback", "--list")) == []
    assert "Fax" not in cli("recall", "team://release").out
    tour.prepare()
    event = {"session_id": "new", "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    event |= {"cwd": ".", "tool_input": {"command": "git push --force"}}
    assert "forced push" in cli("hook", "tool", "--channel", "claude-code", stdin=json.dumps(event)).out


def test_its_logged_recalls_replay(cli, held, opened):
    for query_id, recall in held["recalls"].items():
        replayed = cli.json("trace", "--query-id", query_id)
        kept = {key: recall[key] for key in ("query_id", "prompt", "shown")}
        assert differences(kept, replayed) == []
        printed = cli("trace", "--query-id", query_id).out
        assert all(memory["uri"] in printed for memory in recall["shown"])


def test_it_answers_and_takes_changes(cli, opened):
    assert cli.shown(tour.QUESTION) == [tour.REFUNDS]
    assert cli.json("update", tour.REFUNDS, "--example", "the provider keeps calling")["examples"]
    assert cli.json("rollback", tour.REFUNDS, "1")["examples"] == []
    cli("delete", tour.REFUNDS, "--yes")
    assert cli.json("status", "--check")["faults"] == []


def test_the_migration_loses_no_row_and_keeps_the_store_in_a_backup(release, held, opened, memora):
    db = memora.workspace.db
    tables = {name for (name,) in db.rows("SELECT name FROM pragma_table_list")}
    kept = {name: rows for name, rows in held["rows"].items() if name in tables - pinned.REBUILT}
    assert {name: db.value(f"SELECT count(*) FROM {name}") for name in kept} == kept
    [backup] = [backup.path for backup in memora.backups.list() if backup.before == "migration"]
    with closing(sqlite3.connect(backup)) as before:
        assert before.execute("PRAGMA user_version").fetchone() == (FORMATS[release],)


def test_its_project_stays_visible_when_the_remote_changes(cli, opened):
    tour.prepare()
    assert "db://replica" in cli.shown("db://replica")
    Path(".git/config").write_text('[remote "origin"]\n\turl = git@example.com:ann/shop.git\n')
    assert "db://replica" in cli.shown("db://replica")


def test_revisions_are_those_that_the_release_exported(held):
    for line in Path("export.jsonl").read_text("utf-8").splitlines():
        record = json.loads(line)
        exported = record.pop("revisions")
        record.pop("links", None)
        record.pop("hidden", None)
        assert versions.revision(Memory.from_json(record)) in exported


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "md"])
def test_an_export_imports_whole_and_matches_its_own_store(cli, held, no_embedder, suffix):
    again = cli.json("import", f"export.{suffix}", "--db", "memora.db")
    assert (again["unchanged"] + again["suppressed"], again["conflicts"]) == (len(held["memories"]), [])
    cli("import", f"export.{suffix}")
    then = {memory["uri"]: memory for memory in held["memories"]}
    now = {memory["uri"]: memory for memory in cli.json("list")}
    assert differences(then, now) == []
    assert "db://replica" in cli("graph", "show", tour.REFUNDS).out
