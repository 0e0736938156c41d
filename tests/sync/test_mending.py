"""Text arrives as it was saved, and what release 0.2 misread or left half-written is mended."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.repositories import Repositories

import memora_cli
from memora_cli import Example

pytestmark = pytest.mark.usefixtures("no_embedder")

RULES = "# Deploy 🚀\n## Flow → prod\n- Build — then ship.\n- Tag it.\n## 退款\n退款先验签\n## Style\nNo “x"
MIGRATION = Path(memora_cli.__file__).parent / "store/schema/3/c_sources.sql"


@pytest.fixture
def app(tmp_path, monkeypatch):
    with Repositories(tmp_path) as repositories:
        clone = repositories.new()
        monkeypatch.chdir(clone.root)
        yield clone


def follow_as_release_0_2(app, path, text):
    """Import a UTF-8 file misread as Windows-1252, with no encoding named, and then migrate."""
    with pytest.MonkeyPatch.context() as release_0_2:
        release_0_2.setattr("memora_cli.files._encoding_of", lambda file: "cp1252")
        app.follow(path, text)
    app.memora.workspace.db.run(MIGRATION.read_text())


@pytest.mark.parametrize("command", ["import", "add"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("A → B", "utf-8"),
        ("A → B", "utf-8-sig"),
        ("A → B", "utf-16"),
        ("退款回调必须先验签", "gbk"),
        pytest.param("x " * 120_000 + "Deploy 🚀", "utf-8", id="long-ascii-start"),
    ],
)
def test_piped_text_is_stored_as_it_was_saved(cli, command, text, encoding):
    cli(command, "-", stdin=f"{text}\n".encode(encoding))
    assert [memory["content"] for memory in cli.json("list")] == [text]


def test_a_hook_mends_garbled_rules_as_the_same_memories(app):
    follow_as_release_0_2(app, "CLAUDE.md", RULES)
    by_start = {memory.content[:2]: memory for memory in app.active()}
    flow, style = by_start.pop("- "), by_start.pop("No")
    (refunds,) = by_start.values()
    assert "â€”" in flow.content
    app.update(flow.id, examples=[Example("how to ship?", "Build â€” then")])
    app.update(refunds.id, terms=["refund"])
    app.update(style.id, content=f"{style.content} or y")
    assert app.memora.sources.refresh()
    flow, refunds, style = (app.get(memory.id) for memory in (flow, refunds, style))
    assert (flow.title, flow.content) == ("Deploy 🚀 > Flow → prod", "- Build — then ship.\n- Tag it.")
    assert flow.examples == (Example("how to ship?", "Build — then ship."),)
    assert (refunds.content, refunds.terms, style.content) == ("退款先验签", ("refund",), "No “x or y")
    assert (app.memora.memories.count(), app.sync().problems) == (3, [])


def test_sync_mends_garbled_rows_that_have_no_uri(app):
    follow_as_release_0_2(app, "notes.jsonl", json.dumps({"content": "A → B"}, ensure_ascii=False))
    garbled = app.update(app.active()[0].id, terms=["flow"])
    assert (garbled.content, app.sync().updated) == ("A â†’ B", 1)
    assert [(memory.id, memory.content, memory.terms) for memory in app.active()] == [
        (garbled.id, "A → B", ("flow",))
    ]


def test_cues_that_enrich_did_not_get_to_write_are_missed_and_then_written(app, cli, llm):
    app.follow("CLAUDE.md", "# Rules\n\n## Packages\nInstall with npm.\n")
    app.sync(share=True)
    app.update("note://CLAUDE/packages", terms=["my own"])
    llm.reply({"memories": [{"id": 1, "examples": ["add lodash"], "trigger": "installing"}]})
    with pytest.MonkeyPatch.context() as killed:
        killed.setattr("memora_cli.sync.sharing.after_write", lambda *arguments: None)
        cli("enrich", "--yes")
    assert "lacks the cues of note://CLAUDE/packages" in cli("sync", "--check", code=1).text
    assert app.sync().written == [".memora/cues/CLAUDE/packages.md"]
    (text,) = app.team_files().values()
    assert ("add lodash" in text, "installing" in text, "my own" in text) == (True, True, False)
    assert cli.json("sync", "--check")["problems"] == []


def test_a_killed_write_leaves_nothing_for_git_to_add(app):
    app.sync(share=True)
    app.commit()
    code = """import os, sys
from memora_cli.sync import publishing
os.fsync = lambda file: os._exit(9)
publishing.write(sys.argv[1], ".memora/cues/a.md", "text")"""
    assert subprocess.run([sys.executable, "-c", code, app.root.resolve()], check=False).returncode == 9
    assert (app.git("status", "--porcelain"), len(list(app.root.rglob("*.memora-part")))) == ("", 1)
    app.write(".memora/cues/.of-release-0.2.md.memora-part", "")
    app.sync()
    assert [file.name for file in app.root.glob(".memora/**/*") if file.is_file()] == ["project"]
