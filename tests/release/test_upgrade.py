"""What the upgrade does to a store of an earlier release, after its tables have been migrated."""

import json
import re
import sqlite3
import zlib
from contextlib import chdir, closing
from pathlib import Path

import pytest
from release import pinned, tour

from memora_cli import Memora, upgrade
from memora_cli.files import DRAFT_SUFFIX
from memora_cli.store import redacting
from memora_cli.worker import jobs

pytestmark = pytest.mark.usefixtures("no_embedder")

FRAGMENTS = ("tr0ub4dor", "kettle9", "moss41", "otter", "lantern3", "heron")
"""Of `tour.PASSWORDS`, as the word indexes have them."""


@pytest.fixture
def old_store(home):
    pinned.unpack("0.2")
    pinned.install(home)
    return home / "memora.db"


@pytest.fixture
def started_jobs(monkeypatch):
    started = []
    monkeypatch.setattr(jobs, "start", lambda workspace, command, **options: started.append(tuple(command)))
    return started


def leaked(store):
    """Return the passwords in any byte of a store or its WAL, or in its compressed traces."""
    data = b"".join(file.read_bytes() for file in store.parent.glob(f"{store.name}*"))
    with closing(sqlite3.connect(store)) as connection:
        data += b"".join(
            zlib.decompress(trace) for (trace,) in connection.execute("SELECT trace FROM traces")
        )
    return [fragment for fragment in FRAGMENTS if fragment.encode() in data.lower()]


def hook(cli, name, **event):
    event |= {"session_id": "new", "cwd": "."}
    return cli("hook", name, "--channel", "claude-code", stdin=json.dumps(event)).out


def test_no_password_is_left_in_the_store_or_in_the_backup_made_of_it(cli, old_store):
    assert leaked(old_store) == list(FRAGMENTS)
    with Memora() as memora:  # an open connection keeps the WAL
        [backup] = [memora.memories.list(), *memora.backups.list()][1:]
        assert leaked(old_store) == leaked(backup.path) == []
    assert "mysql -u app -p" in cli("conversation", "search", "load the orders", "--project", "shop").text
    assert cli.json("status", "--check")["faults"] == []


def test_a_verdict_on_a_redacted_prompt_is_known_by_its_other_words(old_store, memora):
    [words] = memora.workspace.db.rows("SELECT words FROM feedback WHERE prompt LIKE '%curl%'")[0]
    assert "refund" in json.loads(words)


def test_a_restored_backup_is_redacted_and_the_user_hears_of_those_that_are_not(cli, old_store, home):
    (home / "backups").mkdir()
    earlier = Path("backup.db").rename(home / "backups" / "memora-20260101T000000Z.db")
    assert "Earlier backups" in cli("list").err
    cli("restore", earlier, "--yes")
    cli("list")
    assert leaked(old_store) == []
    assert leaked(earlier) == list(FRAGMENTS)


@pytest.mark.parametrize("killed_after", range(len(upgrade.STEPS)))
def test_an_interrupted_upgrade_resumes_with_the_step_that_it_was_in(old_store, monkeypatch, killed_after):
    ran = []

    def watched(number, step):
        def run(workspace):
            step(workspace)
            ran.append(number)
            if ran == list(range(killed_after + 1)):
                raise KeyboardInterrupt

        return run

    monkeypatch.setattr(upgrade, "STEPS", [watched(*numbered) for numbered in enumerate(upgrade.STEPS)])
    with pytest.raises(KeyboardInterrupt), Memora() as memora:
        memora.memories.list()
    for _ in range(2):
        with Memora() as memora:
            assert memora.upkeep.status(check=True).faults == []
    assert ran == sorted([killed_after, *range(len(upgrade.STEPS))])
    assert leaked(old_store) == []


def test_an_interrupted_redaction_is_finished_by_the_next_command(old_store, monkeypatch):
    read = []

    def redact_until_the_fifth(text, redact=redacting.redact):
        read.append(text)
        if len(read) == 5:
            raise KeyboardInterrupt
        return redact(text)

    monkeypatch.setattr(redacting, "redact", redact_until_the_fifth)
    with pytest.raises(KeyboardInterrupt), Memora() as memora:
        memora.memories.list()
    with Memora() as memora:
        memora.memories.list()
    assert leaked(old_store) == []


def test_a_backup_that_a_killed_migration_left_half_made_is_removed(cli, old_store, home):
    draft = home / "backups" / f".memora-20260101T000000Z-before-migration.db.0a1b2c3d{DRAFT_SUFFIX}"
    draft.parent.mkdir()
    draft.write_bytes(old_store.read_bytes())
    cli("list")
    assert not draft.exists()


def test_a_hook_answers_and_guards_at_once_and_leaves_the_upgrade_to_a_job(cli, old_store, started_jobs):
    tour.prepare()
    assert "five times" in hook(cli, "prompt", hook_event_name="UserPromptSubmit", prompt=tour.REFUNDS)
    push = {
        "hook_event_name": "PreToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": "git push --force"},
    }
    assert re.search("deny.*forced push", hook(cli, "tool", **push))
    assert upgrade.ANY_COMMAND in started_jobs
    assert leaked(old_store)
    cli(*upgrade.ANY_COMMAND)
    assert leaked(old_store) == []
    started_jobs.clear()
    hook(cli, "tool", **push)
    assert upgrade.ANY_COMMAND not in started_jobs


def test_a_step_that_fails_holds_up_no_command(cli, old_store):
    cli("backup", "--list")
    with closing(sqlite3.connect(old_store)) as connection, connection:
        connection.execute("UPDATE traces SET trace = x'00' WHERE recall = 1")
    listed = cli("list")
    assert tour.REFUNDS in listed.out
    assert "upgrade is not finished" in listed.err


def test_a_sync_mends_the_rules_that_release_0_2_stored_garbled(cli, old_store):
    assert "â€" in cli("export").out
    tour.prepare()
    cli("sync")
    assert "â€" not in cli("export").out


def test_a_file_that_release_0_1_imported_is_not_doubled_by_an_import_from_elsewhere(cli, home, tmp_path):
    pinned.unpack("0.1")
    pinned.install(home)
    (tmp_path / "shop").mkdir()
    with chdir("shop"):
        tour.prepare(tour.FILES | {"CLAUDE.md": tour.RULES.replace("Biome", "Prettier")})
    imported = cli.json("import", "shop/CLAUDE.md")
    assert (imported["created"], imported["updated"], imported["unchanged"]) == (0, 1, 1)


def test_files_that_release_0_1_imported_are_followed_once_memora_runs_in_their_repository(cli, home):
    pinned.unpack("0.1")
    pinned.install(home)
    cli("list")
    tour.prepare(tour.FILES | {"CLAUDE.md": tour.RULES.replace("Biome", "Prettier")})
    cli("sync")
    rules = [
        memory["content"]
        for memory in cli.json("list", "--status", "active")
        if "Format" in memory["content"]
    ]
    assert rules == ["Format every file with Prettier."]
