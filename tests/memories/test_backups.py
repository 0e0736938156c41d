import os
import threading
from pathlib import Path

import pytest

from memora_cli import Memora, StoreError
from memora_cli.store import snapshots

pytestmark = pytest.mark.usefixtures("no_embedder")


@pytest.fixture
def saved(cli):
    cli("add", "Before the backup.")
    cli("config", "set", "recall_engine.top_k", "7")
    cli("backup", "saved.db")
    cli("add", "After the backup.")
    cli("config", "set", "recall_engine.top_k", "9")
    return Path("saved.db")


def contents(cli, *flags):
    return sorted(memory["content"] for memory in cli.json("list", *flags))


def scribble(path, start, length):
    with path.open("rb+") as file:
        file.seek(start)
        file.write(b"\xab" * length)


DAMAGE = {
    "header": lambda path: scribble(path, 0, 100),
    "pages": lambda path: scribble(path, 3 * 16_384, 6 * 16_384),
    "truncated": lambda path: os.truncate(path, 40_000),
}


def test_restore_brings_back_memories_and_settings_and_can_be_undone(cli, saved):
    assert "--yes" in cli("restore", saved, code=2).err
    done = cli.json("restore", saved, "--yes")
    assert (contents(cli), cli("config", "get", "recall_engine.top_k").out) == (["Before the backup."], "7\n")
    cli("restore", Path(done["safety_copy"]).name, "--yes")
    assert (len(contents(cli)), cli("config", "get", "recall_engine.top_k").out) == (2, "9\n")


def test_restore_can_leave_the_settings(cli, saved):
    cli("restore", saved, "--yes", "--keep-settings")
    assert cli("config", "get", "recall_engine.top_k").out == "9\n"


def test_a_backup_sets_up_a_new_home(cli, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORA_HOME", str(tmp_path / "new"))
    assert "no store" in cli("backup", code=2).err
    assert cli.json("restore", saved)["safety_copy"] is None
    assert contents(cli) == ["Before the backup."]
    with Memora() as memora:
        assert memora.workspace.db.value("PRAGMA journal_mode") == "wal"


def test_a_backup_is_private_and_never_overwrites_unasked(cli, saved, home):
    before = saved.read_bytes()
    assert saved.stat().st_mode & 0o077 == 0
    assert "--force" in cli("backup", saved, code=2).err
    assert saved.read_bytes() == before
    assert cli.json("backup", saved, "--force")["memories"] == 2
    assert "store itself" in cli("backup", home / "memora.db", "--force", code=2).err


def test_rotation_keeps_the_newest_and_every_safety_copy(cli, saved, home):
    safety = cli.json("restore", saved, "--yes")["safety_copy"]
    (home / "backups" / "mine.db").touch()
    for number in range(4):
        cli("add", f"Note {number}")
        cli("backup", "--keep", "2")
    *dated, oldest = [one["path"] for one in cli.json("backup", "--list")]
    assert ([len(contents(cli, "--db", path)) for path in dated], oldest) == ([5, 4], safety)
    assert (home / "backups" / "mine.db").exists()
    assert Path(safety).name in cli("backup", "--list").out


def test_a_backup_taken_while_others_write_is_consistent(cli, memora):
    memora.add("First.")
    with memora.workspace.db.write():
        memora.add("Not committed yet.")
        assert cli.json("backup", "during.db")["memories"] == 1
    assert cli.json("status", "--check", "--db", "during.db")["faults"] == []


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_backup_is_refused_before_anything_changes(cli, saved, damage):
    DAMAGE[damage](saved)
    assert "nothing was restored" in cli("restore", saved, "--yes", code=3).err
    assert len(contents(cli)) == 2


@pytest.mark.parametrize("damage", DAMAGE)
def test_restore_mends_a_damaged_store_and_keeps_its_bytes(cli, saved, home, damage):
    DAMAGE[damage](home / "memora.db")
    damaged = (home / "memora.db").read_bytes()
    cli("backup", code=3)
    assert Path(cli.json("restore", saved, "--yes")["safety_copy"]).read_bytes() == damaged
    assert contents(cli) == ["Before the backup."]


def test_whoever_has_the_store_open_carries_on_after_a_restore(cli, saved, memora):
    assert memora.memories.count() == 2
    cli("restore", saved, "--yes")
    memora.add("Carried on.")
    assert contents(cli) == ["Before the backup.", "Carried on."]


def test_a_write_during_a_restore_is_not_lost(cli, saved, monkeypatch):
    def add():
        with Memora() as other:
            other.add("Meanwhile.")

    def take_then_write(*arguments, take=snapshots.take):
        take(*arguments)
        writer.start()
        writer.join(0.3)

    writer = threading.Thread(target=add)
    monkeypatch.setattr(snapshots, "take", take_then_write)
    cli("restore", saved, "--yes")
    writer.join()
    assert contents(cli) == ["Before the backup.", "Meanwhile."]


def test_a_write_to_a_store_that_was_replaced_is_refused(memora, saved):
    memora.memories.count()
    saved.replace(memora.paths.db)
    with pytest.raises(StoreError, match="replaced or removed"):
        memora.add("Into the void.")


def test_a_later_backup_clears_what_a_killed_one_left(memora):
    memora.add("Kept.")
    folder = memora.backups.create().path.parent
    abandoned, in_use = (folder / f".memora.db.{name}.memora-part" for name in ("00000000", "11111111"))
    abandoned.touch()
    in_use.touch()
    os.utime(abandoned, (0, 0))
    memora.backups.create()
    assert list(folder.glob(".*")) == [in_use]
