"""What the file promises, whatever state it is found in."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw
import pytest

from memora_cli import Memora, StoreError
from memora_cli.store import database

pytestmark = pytest.mark.usefixtures("no_embedder")

# Root may write anywhere, so the child gives that up, after a first run has imported what it needs.
AS_NOBODY = """
import os, sys
from memora_cli import Memora
def run():
    with Memora() as memora:
        recall = memora.recall("pnpm")
        return len(recall.shown), recall.notices[-1]
run()
folder = os.environ["MEMORA_HOME"]
os.chmod(folder + "/memora.db", 0o444)
os.chmod(folder, 0o555)
if os.getuid() == 0:
    os.setuid(65534)
print(*run())
"""
WITH_LITTLE_ROOM = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
runpy.run_module("memora_cli", run_name="__main__")
"""


@pytest.fixture
def store(cli, home):
    cli("add", "We use pnpm.", "--term", "pnpm")
    return home / "memora.db"


def execute(path, sql):
    connection = apsw.Connection(str(path))
    connection.execute(sql).fetchall()
    connection.close()


def test_the_store_is_private_and_in_wal_mode(memora, home):
    memora.add("Private.")
    assert memora.workspace.db.value("PRAGMA journal_mode") == "wal"
    files = [home, *home.glob("memora.db*")]
    assert (len(files), {path.stat().st_mode & 0o077 for path in files}) == (4, {0})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 99"), "newer memora"),
        (
            lambda path: (path.unlink(), execute(path, "CREATE TABLE theirs (a)")),
            "another program's database",
        ),
        (lambda path: path.write_text("A shopping list.\n" * 99), "not a memora store"),
        (lambda path: path.write_text("x"), "not a memora store"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "is damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 100), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_explained_and_untouched(cli, store, spoil, cause):
    spoil(store)
    before = store.read_bytes()
    for command in (["add", "More."], ["list"], ["recall", "pnpm"], ["backup"]):
        assert cause in cli(*command, code=3).err
    status = cli("status", code=3).text
    assert "Memories cannot be read" in status
    assert "(0 bytes)" not in status
    assert store.read_bytes() == before


def test_restore_leaves_a_newer_store_alone(cli, store):
    cli("backup", "saved.db")
    execute(store, "PRAGMA user_version = 99")
    assert "newer memora" in cli("restore", "saved.db", "--yes", code=3).err


def test_a_migration_backs_up_first_and_lands_whole_or_not_at_all(cli, store, monkeypatch, tmp_path):
    next_format = database.FORMAT + 1
    scripts = tmp_path / "schema" / str(next_format)
    scripts.mkdir(parents=True)
    monkeypatch.setattr(database, "SCHEMA", scripts.parent)
    monkeypatch.setattr(database, "FORMAT", next_format)
    migrate_with = (scripts / "change.sql").write_text

    migrate_with("UPDATE memories SET priority = priority + 1; SELECT no_such_function()")
    cli("list", code=3)
    migrate_with("UPDATE memories SET priority = priority + 1")
    assert cli.json("list")[0]["priority"] == cli.json("list")[0]["priority"] == 3
    backup = cli.json("backup", "--list")[0]
    assert backup["before"] == "migration"
    cli("restore", backup["path"], "--yes")
    assert cli.json("list")[0]["priority"] == 3


def test_a_full_disk_is_explained_and_loses_nothing(cli, memora, store):
    db = memora.workspace.db
    db.rows(f"PRAGMA max_page_count = {db.value('PRAGMA page_count')}")
    with pytest.raises(StoreError, match="disk is full"):
        memora.add("word " * 50_000)
    status = cli.json("status", "--check")
    assert (status["memories"], status["faults"]) == (1, [])


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
@pytest.mark.parametrize("command", [["backup", "out"], ["export", "out"], ["restore", "saved.db", "--yes"]])
def test_a_file_that_does_not_fit_replaces_nothing(cli, store, tmp_path, command):
    cli("add", "word " * 30_000)
    cli("backup", "saved.db")
    cli("add", "Later.")
    done = subprocess.run(
        [sys.executable, "-B", "-c", WITH_LITTLE_ROOM, *command], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "the disk" in done.stderr
    assert not [*tmp_path.glob("out"), *tmp_path.rglob("*-part*")]
    assert len(cli.json("list")) == 3


def test_recall_answers_while_another_process_holds_the_write_lock(memora, store):
    with memora.workspace.db.write(), Memora() as other:
        recall = other.recall("pnpm")
    assert len(recall.shown) == 1
    assert "not logged" in recall.notices[-1]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_recall_answers_from_a_read_only_store(cli, monkeypatch):
    with TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        monkeypatch.setenv("MEMORA_HOME", folder)
        cli("add", "We use pnpm.", "--term", "pnpm")
        done = subprocess.run([sys.executable, "-c", AS_NOBODY], capture_output=True, text=True, cwd=folder)
        assert done.stdout.startswith("1 This recall was not logged"), done
        assert "read-only" in done.stdout
        assert not list(Path(folder).glob("memora.db-*"))


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        ("DELETE FROM words", "missing from the word index"),
        ("DELETE FROM views", "without a view"),
        ("UPDATE views SET text = 'other'", "indexed under another text"),
    ],
)
def test_the_check_finds_an_index_that_disagrees_and_reindex_mends_it(cli, memora, store, sql, fault):
    memora.workspace.db.run(sql)
    assert fault in cli("status", "--check", code=1).text
    cli("reindex")
    assert cli.json("status", "--check")["faults"] == []


def test_the_check_finds_a_row_changed_from_outside(cli, memora, store):
    memora.workspace.db.run("UPDATE memories SET priority = 9")
    assert "unlike the last version" in cli("status", "--check", code=1).text


@pytest.mark.parametrize("opening", ["- Use tabs.\n- ", "No. ", "不行。"])
def test_the_check_accepts_a_text_whose_first_view_is_short(cli, no_embedder, opening):
    cli("add", "--", opening + "and so on " * 40)
    assert cli.json("status", "--check")["faults"] == []


def test_status_counts_the_memories_whose_passages_wait_to_be_indexed(cli, memora, store):
    memora.workspace.db.run("INSERT INTO outdated SELECT key FROM memories")
    assert "1 memory yet to be divided into passages" in cli("status").text
    memora.workspace.db.run("INSERT INTO meta VALUES (?, 0)", (database.UPGRADE_STEP,))
    assert cli.json("status", "--check")["pending_passages"] == 0


def test_the_check_finds_a_passage_that_the_word_index_lacks(cli, memora, no_embedder):
    memora.add("- Use tabs everywhere.\n- Install with pnpm.")
    memora.workspace.db.run("INSERT INTO view_words (view_words) VALUES ('delete-all')")
    assert "2 passages missing from the word index" in cli("status", "--check", code=1).text
