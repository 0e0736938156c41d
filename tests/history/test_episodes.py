"""Sessions and commits become episodes, which follow their source and stay apart from memories."""

import pytest
from helpers.past import BLURRY, LOCKOUT, LOGINS, THUMBNAILS, Past

from memora_cli import Memora
from memora_cli.history.commits import index_commits
from memora_cli.history.episodes import forget, index_conversations
from memora_cli.store import check

INVOICES = [
    "Invoice numbers skip whenever a payment is declined.",
    "Invoice numbers are now drawn only after the payment has settled, so none is skipped.",
]


@pytest.fixture
def past(memora, tmp_path):
    return Past(memora, tmp_path)


def test_a_session_is_divided_where_its_subject_changes(no_embedder, past):
    past.session("s1", ["commit and push", "Pushed.", *THUMBNAILS, *INVOICES, "yes", "Done."])
    first, second = past.stored()
    assert "quality 83" in first.content
    assert "Invoice" not in first.content
    assert second.content.startswith("User: Invoice numbers")
    assert (first.conversation, f"{first.event_at:%F}") == ("s1", "2025-03-04")


@pytest.mark.parametrize("request_", ["review this branch", "run the tests and commit", "帮我提交一下代码"])
def test_a_routine_exchange_makes_no_episode(no_embedder, past, request_):
    assert (
        past.session("s1", [request_, "I found three small faults in the parser, and mended them all."]) == 0
    )


def test_a_thread_that_grows_keeps_its_episode(no_embedder, past):
    past.session("s1", THUMBNAILS[:2])
    [before] = past.stored()
    assert past.session("s1", THUMBNAILS[2:]) == 1
    assert index_conversations(past.memora.workspace, ["s1"]) == 0
    [after] = past.stored()
    assert (after.id, after.uri) == (before.id, before.uri)
    assert "quality 83" in after.content


def test_a_commit_loses_its_trailers_and_credentials_and_a_bare_one_is_skipped(no_embedder, past):
    assert past.commit("fix lint\n\nCo-Authored-By: A Model <model@example.com>") == 0
    token = "ghp_" + "a1B2" * 9
    past.commit(
        f"{LOCKOUT}\nTried with {token}.\nNote: admins too.\n\nSigned-off-by: T <t@example.com>",
        "auth/login.py",
    )
    [episode] = past.stored()
    assert episode.content.endswith("Note: admins too.")
    assert token not in episode.content
    assert episode.tags == ("auth/login.py",)


def test_a_commit_is_recalled_only_where_it_is_checked_out_and_goes_with_its_branch(past):
    past.git("switch", "-q", "-c", "side")
    past.commit(LOCKOUT)
    assert "20 minutes" in past.given(LOGINS)
    past.git("switch", "-q", "main")
    index_commits(past.memora.workspace)
    assert past.given(LOGINS) == ""
    past.git("switch", "-q", "side")
    assert "20 minutes" in past.given(LOGINS)
    past.git("commit", "-q", "--amend", "-m", "Lock accounts")
    index_commits(past.memora.workspace)
    assert past.stored() == []


def test_another_clone_that_lacks_a_commit_does_not_drop_it(no_embedder, past, tmp_path):
    origin, clone = "https://example.com/acme/app.git", tmp_path / "second"
    past.git("remote", "add", "origin", origin)
    past.git("clone", "-q", ".", str(clone))
    past.git("-C", str(clone), "remote", "set-url", "origin", origin)
    past.commit(LOCKOUT)
    with Memora(folder=clone) as there:
        index_commits(there.workspace)
    assert "20 minutes" in past.given(LOGINS)


def test_a_repository_s_configuration_runs_no_program(no_embedder, past, tmp_path):
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    past.commit("Start again")
    signed = past.git("cat-file", "commit", "HEAD").partition("\n\n")[0]
    signed += f"\ngpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----\n\n{LOCKOUT}\n"
    past.clone.write("signed", signed)
    past.git("update-ref", "HEAD", past.git("hash-object", "-t", "commit", "-w", "signed").strip())
    past.git("config", "log.showSignature", "true")
    for key in ("gpg.program", "core.pager", "core.fsmonitor", "diff.external"):
        past.git("config", key, program)
    assert index_commits(past.memora.workspace) == 1
    assert not (tmp_path / "ran").exists()


def test_episodes_are_not_memories(no_embedder, past, cli):
    past.session("s1", THUMBNAILS)
    past.commit(LOCKOUT)
    assert cli.json("list") == []
    assert "WebP" not in cli("export").out
    cli("reindex")
    assert len(past.stored()) == 2
    assert check.faults(past.memora.workspace.db) == []


def test_episodes_follow_a_renamed_project_until_they_are_forgotten(past):
    past.session("s1", THUMBNAILS)
    past.memora.projects.rename(None, "photos")
    assert "quality 83" in past.given(BLURRY)
    assert forget(past.memora.workspace, "photos") == 1
    assert past.given(BLURRY) == ""


def test_deleting_a_conversation_erases_its_episodes_from_the_file_and_the_log(past):
    past.session("s1", THUMBNAILS)
    recall = past.memora.recall(BLURRY)
    past.memora.conversations.delete("s1")
    assert past.stored() == []
    assert past.memora.replay(recall.query_id).episodes[0].uri.startswith("deleted://")
    assert b"webp" not in past.memora.paths.db.read_bytes().lower()
