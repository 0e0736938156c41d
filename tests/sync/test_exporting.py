import csv
import json
import subprocess
from pathlib import Path

import pytest

from memora_cli import Conflict, Memora

pytestmark = pytest.mark.usefixtures("no_embedder")

FULL = {
    "uri": "team://全部",
    "title": "A --> title",
    "type": "decision",
    "tags": ["a; b", "c"],
    "facts": ["One, two."],
    "topics": ["t"],
    "trigger": "=1+1",
    "terms": ["C++"],
    "priority": 0,
    "status": "archived",
    "agent": "coder",
    "user": "u1",
    "project": "shop",
    "conversation": "c1",
    "participants": ["ops"],
    "event_at": "2024-05-31T14:00+08:00",
    "expires_at": "2099-01-01",
    "created_at": "2020-01-01",
    "updated_at": "2021-01-01",
    "examples": ["push it, now; please", {"text": "发布", "for": "quoted"}],
    "paths": ["*.{ts,tsx}", "[ab]/**"],
    "commands": ["git push", "cut -d, -f1"],
    "guard": True,
}


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "md"])
def test_an_export_gives_back_every_field(cli, memora, suffix):
    subprocess.run(["git", "init", "-q"], check=True)
    memora.add('## Heading\n\n"quoted",\ttabbed \x1b[31m\n<!-- memora {} -->', **FULL)
    memora.add("Bare.")
    memora.memories.update(memora.add("Hidden.", status="suppressed").id, content="Hidden, and changed.")
    memora.graph.link(memora.add("First.", uri="a://1").uri, memora.add("Last.", uri="z://a,b;c").uri)
    memora.add("Newer.", uri="a://2", supersedes="a://1")
    cli("export", f"all.{suffix}")
    cli("import", f"all.{suffix}", "--db", "empty.db")
    assert cli("export", "--db", "empty.db").out == cli("export").out
    assert cli.json("import", f"all.{suffix}")["unchanged"] == 6
    [newer] = [
        one
        for one in cli.json("graph", "show", "a://1", "--db", "empty.db")["branches"]
        if one["uri"] == "a://2"
    ]
    assert newer["via"] == ["backlink supersedes"]


def test_a_file_that_git_tracks_sets_no_guard_and_lifts_none(cli, memora):
    subprocess.run(["git", "init", "-q"], check=True)
    memora.add("Never force-push.", uri="team://push", commands=["git push"], guard=True)
    cli("export", "team.jsonl")
    cli("export", "CLAUDE.md")
    subprocess.run(["git", "add", "team.jsonl"], check=True)
    for file in ("team.jsonl", "CLAUDE.md"):
        assert "cannot set" in cli("import", file, "--db", f"{file}.db").err
        theirs = cli.json("list", "--db", f"{file}.db")[0]
        assert (theirs["commands"], theirs["guard"]) == (["git push"], False)
    cli("export", "team.jsonl", "--db", "team.jsonl.db")
    cli("import", "team.jsonl")
    assert memora.get("team://push").guard


def test_a_link_to_a_memory_outside_the_export_is_left_out(cli, memora):
    memora.graph.link(memora.add("Ours.", project="shop").id, memora.add("Private.").id)
    assert "private" not in cli("export", "--project", "shop").out
    [ours] = [line for line in cli("export").out.splitlines() if "Ours." in line]
    assert "Left out 1 link" in cli("import", "-", "--db", "other.db", stdin=ours).err


def test_one_change_is_one_changed_line(cli, memora):
    for name in "cab":
        memora.add(name, uri=f"n://{name}")
    before = cli("export").out.splitlines()
    assert [json.loads(line)["uri"] for line in before] == ["n://a", "n://b", "n://c"]
    memora.memories.update("n://b", content="changed")
    assert [old == new for old, new in zip(before, cli("export").out.splitlines(), strict=True)] == [
        True,
        False,
        True,
    ]


def test_an_export_takes_filters_and_replaces_only_an_export(cli, memora):
    memora.add("Ours.", project="shop")
    memora.add("Private.")
    for file in ("team.csv", "team.md", "team.jsonl") * 2:
        assert cli.json("export", file, "--project", "shop")["memories"] == 1
    Path("CLAUDE.md").write_text("# Rules")
    assert "--force" in cli("export", "CLAUDE.md", code=2).err
    cli("export", memora.paths.db, "--force", code=2)
    assert Path("CLAUDE.md").read_text() == "# Rules"


def test_a_formula_stays_text_in_a_spreadsheet(cli, memora):
    memora.add("=SUM(A1)", title="@cmd", tags=["-1+1"])
    [row] = csv.DictReader(cli("export", "--format", "csv").out.splitlines())
    assert (row["content"], row["title"], row["tags"]) == ("'=SUM(A1)", "'@cmd", "'-1+1")


def test_json_is_never_answered_with_another_format(cli, memora):
    memora.add("Ours.")
    assert "Give one of them" in cli("export", "--format", "csv", "--json", code=2).err
    assert cli.json("export", "team.txt", "--format", "csv")["memories"] == 1


class TestSharing:
    URI = "team://pm"

    @pytest.fixture
    def pair(self, tmp_path):
        with Memora(tmp_path / "one") as one, Memora(tmp_path / "two") as two:
            one.add("We use npm.", uri=self.URI, created_at="2024-01-01")
            self.send(one, two)
            yield one, two

    def send(self, source, target):
        source.files.export("team.jsonl")
        return target.files.import_file("team.jsonl")

    def edit(self, store, content, day):
        store.memories.update(self.URI, content=content, updated_at=f"2024-02-{day:02}")

    def test_a_change_on_one_side_arrives_and_an_old_export_does_not_undo_it(self, pair):
        one, two = pair
        self.edit(one, "We use yarn.", 1)
        self.edit(one, "We use pnpm.", 2)
        assert self.send(two, one).outdated == 1
        assert self.send(one, two).updated == 1
        assert one.get(self.URI) == two.get(self.URI)

    @pytest.mark.parametrize(
        ("our_day", "kept", "text"), [(1, "file", "We use pnpm."), (3, "store", "We use yarn.")]
    )
    def test_a_change_on_both_sides_is_reported_once_and_both_stay(self, pair, our_day, kept, text):
        one, two = pair
        self.edit(one, "We use pnpm.", 2)
        self.edit(two, "We use yarn.", our_day)
        assert [(clash.uri, clash.kept) for clash in self.send(one, two).conflicts] == [(self.URI, kept)]
        assert self.send(one, two).conflicts == self.send(two, one).conflicts == []
        assert one.get(self.URI).content == two.get(self.URI).content == text
        assert {text, two.memories.rollback(self.URI).content} == {"We use pnpm.", "We use yarn."}
        assert self.send(two, one).updated == 1

    def test_a_renamed_memory_stays_one_and_its_uri_can_be_reused(self, pair):
        one, two = pair
        one.memories.update(self.URI, uri="team://z_old")
        one.add("We use pnpm.", uri=self.URI)
        report = self.send(one, two)
        assert (report.created, report.updated, report.conflicts) == (1, 1, [])
        assert two.get("team://z_old").content == "We use npm."

    @pytest.mark.parametrize("file", ["team.jsonl", "team.json", "team.csv", "team.md"])
    def test_an_export_does_not_drop_what_the_store_has_never_seen(self, pair, file):
        one, two = pair
        one.add("Squash before merging.", uri="team://git")
        self.edit(one, "We use pnpm.", 1)
        one.files.export(file)
        with pytest.raises(Conflict, match=r"2 rows .* team://git, team://pm"):
            two.files.export(file)
        assert two.files.import_file(file).created == 1
        self.edit(two, "We use bun.", 2)
        assert two.files.export(file) == 2
        assert one.files.export(file, force=True) == 2

    def test_an_export_edited_by_hand_is_an_update(self, pair):
        one, _ = pair
        one.files.export("team.md")
        Path("team.md").write_text(Path("team.md").read_text().replace("use npm", "use bun"))
        assert one.files.import_file("team.md").updated == one.files.import_file("team.md").unchanged == 1
        assert one.get(self.URI).content == "We use bun."
