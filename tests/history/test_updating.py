"""A project's history: what `init` reads, what keeps it current, and what stops or erases it."""

import json
import os
import subprocess
from datetime import timedelta

import pytest
from filelock import FileLock
from helpers.model_fixtures import eventually
from helpers.transcripts import claude, write

from memora_cli.history import episodes, following, updating
from memora_cli.memory import utc_now
from memora_cli.store import memories
from memora_cli.worker import jobs

INIT = ("init", "--yes", "--no-connect")
NOW = utc_now()


def git(*arguments, **environ):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, env=os.environ | environ)


def commit(subject, **environ):
    git(
        "commit",
        "--allow-empty",
        "-m",
        f"{subject}\n\nThe gateway drops slower calls, so we must.",
        **environ,
    )


@pytest.fixture(autouse=True)
def shop(no_embedder, tmp_path, monkeypatch):
    git("init", "-b", "main", "shop")
    monkeypatch.chdir("shop")
    commit("okapi", GIT_AUTHOR_DATE="2009-01-01T00:00Z", GIT_COMMITTER_DATE="2009-01-01T00:00Z")
    return tmp_path / "shop"


@pytest.fixture
def session(shop, tmp_path):
    def session(name, *subjects, days_ago=1):
        at = {"timestamp": (NOW - timedelta(days=days_ago)).isoformat()}
        entries = []
        for subject in subjects or [name]:
            request = f"How often should the {subject} exporter retry a failed upload to the archive bucket?"
            reply = f"We settled on seven retries for the {subject} exporter, because that fits the window."
            entries += [claude("user", request), claude("assistant", reply)]
        own = (entry | at | {"sessionId": name, "cwd": str(shop)} for entry in entries)
        return write(tmp_path / f"user/.claude/projects/shop/{name}.jsonl", *own)

    return session


@pytest.fixture
def recallable(memora):
    """Returns the animals that the stored episodes name."""

    def recallable():
        text = " ".join(
            episode.content for episode in memories.matching(memora.workspace.db, episodes.EPISODES)
        )
        return {name for name in ("okapi", "tapir", "lemur", "quoll", "dingo") if name in text}

    return recallable


@pytest.fixture
def starts_job(cli, shop, monkeypatch):
    """Sends a hook's event, and returns whether it started the history's job."""
    started = []
    monkeypatch.setattr(jobs, "start", lambda workspace, command, **options: started.append(command))

    def starts_job(name="SessionStart", *flags, **fields):
        hook = {"SessionStart": "start", "UserPromptSubmit": "prompt", "Stop": "stop"}[name]
        event = {"hook_event_name": name, "session_id": "current", "cwd": str(shop), "prompt": "hi"} | fields
        started.clear()
        assert not cli("hook", hook, "--channel", "claude-code", *flags, stdin=json.dumps(event)).err
        return following.JOB in started

    return starts_job


def stored(cli):
    return {conversation["id"] for conversation in cli.json("conversation", "list")}


def test_nothing_is_read_or_started_before_init_and_status_asks_for_it(cli, session, starts_job, recallable):
    session("tapir")
    assert not starts_job()
    assert "memora init" in cli("conversation", "update").out
    assert stored(cli) == set()
    cli("conversation", "learn")
    assert (stored(cli), recallable()) == ({"tapir"}, set())
    assert "Run `memora init`" in cli("status").text
    assert "New ones are read in the background" in cli(*INIT).text
    assert recallable() == {"okapi", "tapir"}
    assert "Run `memora init`" not in cli("status").text


def test_an_update_follows_grown_and_new_sessions_and_commits(cli, session, recallable):
    session("a", "tapir")
    commit("dingo")
    cli(*INIT)
    session("a", "tapir", "lemur")
    git("reset", "--hard", "HEAD~")
    commit("quoll")
    done = cli.json("conversation", "update")
    assert (done["sessions"], done["messages"], done["commit_episodes"]) == (1, 2, 1)
    assert recallable() == {"okapi", "tapir", "lemur", "quoll"}
    assert cli.json("conversation", "update")["session_episodes"] == 0


def test_hooks_start_the_job_only_when_something_is_new(cli, session, starts_job):
    session("tapir")
    session("current", "lemur")
    cli(*INIT)
    assert (starts_job(), starts_job("UserPromptSubmit"), starts_job("Stop")) == (False, False, False)
    own = session("current", "lemur", "quoll")
    assert (starts_job("UserPromptSubmit"), starts_job("Stop", transcript_path=str(own))) == (False, True)
    for change in (lambda: session("dingo"), lambda: session("tapir", "tapir", "x"), lambda: commit("quoll")):
        cli("conversation", "update")
        assert not starts_job()
        change()
        assert starts_job()


def test_a_setting_and_project_off_stop_it(cli, session, starts_job, recallable):
    cli(*INIT)
    session("tapir")
    disabled = ("--set", "history.enabled=false")
    assert (starts_job(), starts_job("SessionStart", *disabled)) == (True, False)
    cli("conversation", "update", *disabled)
    assert "left alone" in cli(*INIT, *disabled).text
    cli("project", "off")
    cli("conversation", "update")
    assert (starts_job(), stored(cli), recallable()) == (False, set(), {"okapi"})


def test_init_leaves_older_history_to_the_background(cli, home, session, recallable, monkeypatch):
    monkeypatch.setattr(updating, "FIRST_SESSIONS", 1)
    monkeypatch.setattr(updating, "FIRST_COMMITS", 1)
    os.utime(session("tapir"), (utc_now().timestamp() - 60,) * 2)
    session("lemur")
    commit("quoll")
    with FileLock(jobs.lock_file(home / "memora.db", following.JOB)) as turn:
        assert "Older and new ones are read in the background" in cli(*INIT).text
        assert (stored(cli), recallable()) == ({"lemur"}, {"lemur", "quoll"})
    eventually(lambda: recallable() == {"okapi", "tapir", "lemur", "quoll"})
    with turn:
        assert stored(cli) == {"lemur", "tapir"}


def test_the_undo_takes_the_history_back_and_stops_it(cli, session, starts_job, recallable):
    cli("conversation", "import", session("tapir"))
    session("lemur")
    cli(*INIT)
    session("quoll")
    cli("conversation", "update")
    cli("init", "--undo", "last")
    session("dingo")
    assert (stored(cli), recallable(), starts_job()) == ({"tapir"}, set(), False)
    cli(*INIT)
    assert recallable() == {"okapi", "tapir", "lemur", "quoll", "dingo"}


def test_a_running_update_stops_when_the_project_is_turned_off(cli, memora, session):
    cli(*INIT)
    for name in ("tapir", "lemur", "quoll"):
        session(name)
    memora.workspace.progress = lambda *_: cli("project", "off")
    assert (memora.conversations.update().session_episodes, len(stored(cli))) == (0, 1)


def test_old_sessions_expire_with_their_copies_but_commits_stay(cli, session, recallable):
    cli("conversation", "import", session("tapir", days_ago=100))
    session("lemur", days_ago=100)
    session("quoll")
    cli(*INIT)
    assert recallable() == {"okapi", "tapir", "lemur", "quoll"}
    for _ in range(2):
        cli("conversation", "update", "--set", "history.retention_days=30")
        assert (stored(cli), recallable()) == ({"tapir", "quoll"}, {"okapi", "quoll"})


def test_a_deleted_conversation_takes_its_episodes_and_stays_deleted(cli, home, session, recallable):
    session("a", "tapir")
    cli(*INIT)
    cli("conversation", "delete", "a", "--yes")
    session("a", "tapir", "lemur")
    cli("conversation", "update")
    assert (stored(cli), recallable()) == (set(), {"okapi"})
    assert b"tapir" not in (home / "memora.db").read_bytes()


def test_a_renamed_project_is_still_followed(cli, session, recallable):
    cli(*INIT)
    cli("project", "rename", "store")
    session("tapir")
    cli("conversation", "update")
    assert recallable() == {"okapi", "tapir"}
