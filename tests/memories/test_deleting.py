import io
import json
import sys

import pytest

from memora_cli.cli import app
from memora_cli.store.check import faults


def on_disk(home):
    return b"".join(file.read_bytes() for file in home.glob("memora.db*")).lower()


def test_the_text_leaves_every_part_of_the_file(cli, memora, home):
    memora.add("The office opens at nine.", topics=["places"])  # and this connection keeps the WAL alive
    cli("recall", "Note this down: Zanzibar quokka sanctuary gate opens with xylophone.")
    secret = cli.json("add", "Zanzibar quokka sanctuary gate opens with xylophone.", "--topic", "places")
    cli("update", secret["id"], "Zanzibar quokka sanctuary 暗号是芝麻开门.", "--term", "marimba")
    assert secret["uri"] in cli.shown("how does the Zanzibar quokka sanctuary open? marimba")
    cli("recall", "芝麻开门")
    cli("recall", "when does the office open?")
    words = [word.encode() for word in ("zanzibar", "quokka", "xylophon", "marimba", "芝麻")]
    assert all(word in on_disk(home) for word in words)

    assert "still hold the text" in cli("delete", secret["uri"], "--yes").err

    assert [word for word in words if word in on_disk(home)] == []
    assert memora.replay("last").prompt == "when does the office open?"
    assert faults(memora.workspace.db) == []


def test_no_stale_copy_stays_in_a_store_whose_pages_have_split(cli, memora, home, no_embedder):
    lines = [{"uri": f"n://{n}", "content": f"word{n * 7919 % 1000:03}x " * (n % 40 + 1)} for n in range(600)]
    cli("import", "-", stdin="\n".join(map(json.dumps, lines)))
    memora.memories.delete(*(line["uri"] for line in lines[::9]), backup=False)
    disk = on_disk(home)
    assert [line for line in lines if line["content"].split()[0].encode() not in disk] == lines[::9]


def test_analytics_and_replays_outlive_a_deleted_memory(cli, memora, no_embedder):
    memory = memora.add("We use pnpm.", terms=["pnpm"])
    query_id = memora.recall("pnpm").query_id
    memora.memories.delete(memory.id)
    assert [one.uri for one in memora.replay(query_id).shown] == [f"deleted://{memory.id}"]
    assert cli.json("analytics")["shown"] == 1


def test_deleting_needs_a_yes_and_names_that_all_exist(cli, no_embedder):
    cli("add", "Stay.", "--uri", "a://stay")
    assert "--yes" in cli("delete", "a://stay", code=2).err
    cli("delete", "a://stay", "a://typo", "--yes", code=2)
    assert len(cli.json("list")) == 1


def test_deleting_several_backs_up_first(cli, no_embedder):
    for name in "abcde":
        cli("add", name, "--uri", f"n://{name}")
    assert cli.json("delete", "n://a", "--yes")["backup"] is None
    backup = cli.json("delete", "n://b", "n://c", "--yes")["backup"]
    assert len(cli.json("list", "--db", backup)) == 4
    assert cli.json("delete", "n://d", "n://e", "--yes", "--no-backup")["backup"] is None
    assert cli.json("list") == []


def test_ctrl_c_at_the_question_deletes_nothing_and_is_no_failed_check(cli, memora, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self, *size):
            raise KeyboardInterrupt

    memory = memora.add("Kept.")
    for stream in ("stdin", "stderr"):
        monkeypatch.setattr(sys, stream, Terminal())
    assert app.main(["delete", memory.uri]) == 130
    assert memora.get(memory.uri) == memory


def test_delete_takes_the_filters_of_list(cli, memora, no_embedder):
    for user in ("ann", "bob"):
        memora.add(f"{user} likes tea.", uri="user://drink", user=user)
        memora.add(f"{user} lives in Oslo.", user=user)
    assert "--yes" in cli("delete", "--user", "ann", code=2).err
    assert len(cli.json("delete", "--user", "ann", "--yes")["deleted"]) == 2
    assert cli.json("delete", "--user", "ann", "--yes")["deleted"] == []
    assert "passes these filters" in cli("delete", "user://drink", "--user", "ann", "--yes", code=2).err
    cli("delete", "user://drink", "--user", "bob", "--yes")
    assert [one.content for one in memora.memories.list()] == ["bob lives in Oslo."]


@pytest.mark.parametrize("arguments", [[], ["--user", ""], ["--user", "", "--type", "fact"]])
def test_no_filter_or_an_empty_one_deletes_nothing(cli, memora, no_embedder, arguments):
    memora.add("Use tabs.")
    cli("delete", *arguments, "--yes", code=2)
    assert memora.memories.count() == 1
