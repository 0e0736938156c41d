"""A lesson in a file is one memory, which arrives with its date and its remedy."""

import pytest
from helpers.repositories import Repositories

from memora_cli.sync.formats import lessons

pytestmark = pytest.mark.usefixtures("no_embedder")

PATH = ".learnings/2026-02-07-uploads.md"
URI = "lesson://.learnings/2026-02-07-uploads"
LESSON = """\
---
symptoms:
  - The upload hangs at 99 percent
applies_when: Changing the gateway settings
tags: [nginx]
---
# Proxy buffering

**Date:** 2026-02-08
**Area**: gateway

## Original Prompt

> make it work please

## Problem

The gateway holds each request body, and logs `upstream timed out while reading`.

Only large files are affected.

## Solution

Turn request buffering off in `deploy/gateway.conf`.

## Prevention

Send a large file in the smoke test.

## Key Files

- `scripts/smoke.sh`
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    with Repositories(tmp_path) as repositories:
        clone = repositories.new()
        monkeypatch.chdir(clone.root)
        yield clone


def dated(app):
    return sorted((str(memory.event_at)[:10], memory.content) for memory in app.active())


def test_a_lesson_is_known_by_its_headings_wherever_it_lies(app):
    app.follow(
        "notes/a.md", "# Ports\nDate: 2026-03-02\n## What I Learned\nPin them.\n## Key Files\n- a/b.py\n"
    )
    assert dated(app) == [("2026-03-02", "## What I Learned\n\nPin them.")]


def test_a_lesson_file_is_one_memory_with_cues_and_no_scaffolding(app):
    app.follow(PATH, LESSON)
    [lesson] = app.active()
    assert (lesson.uri, lesson.title, str(lesson.event_at)[:10]) == (URI, "Proxy buffering", "2026-02-08")
    assert [example.text for example in lesson.examples] == [
        "The upload hangs at 99 percent",
        "Changing the gateway settings",
        "upstream timed out while reading",
    ]
    assert lesson.tags == ("nginx", "gateway", "scripts/smoke.sh")
    assert lesson.content == LESSON[LESSON.index("## Problem") : LESSON.index("\n\n## Key Files")]


@pytest.mark.parametrize(
    "log",
    [
        "# Learnings\nWhat we found out so far.\n"
        "## [LRN-20260301-001] a\n**Logged**: 2026-03-01T10:00:00Z\n**Status**: pending\n"
        "### Summary\nFreeze time.\n### Metadata\n- Source: user\n"
        "## [LRN-20260302-001] b\n**Priority**: high\n### Summary\nPin ports.\n",
        "# Lessons\n## Tests\n### 2026-03-01 Clocks\nFreeze time.\n### Ports (2026-03-02)\nPin ports.\n",
        "## 2026-03-01\n### Clocks\nFreeze time.\n## 2026-03-02\n### Ports\nPin ports.\n",
        "# 经验\n## 时钟\n日期：2026年3月1日\n\nFreeze time.\n## 端口\n日期：2026年3月2日\n\nPin ports.\n",
        "# Lessons\n- 2026-03-01: Freeze time.\n- **2026-03-02** Pin ports.\n",
    ],
)
@pytest.mark.parametrize("path", ["LEARNINGS.md", ".learnings/testing.md"])
def test_a_log_gives_a_memory_for_each_dated_lesson(app, path, log):
    app.follow(path, log)
    (first_day, first), (second_day, second) = dated(app)
    assert (first_day, second_day) == ("2026-03-01", "2026-03-02")
    assert first.endswith("Freeze time.")
    assert second.endswith("Pin ports.")
    assert "**Priority" not in second


def test_the_block_dates_a_lesson_and_names_its_files_that_have_gone(app):
    app.write("deploy/gateway.conf", "")
    app.write("tools/scripts/smoke.sh", "")
    app.follow(PATH, LESSON)
    assert "(lesson, 2026-02-08)" in app.memora.recall("the upload hangs at 99 percent").block
    (app.root / "deploy/gateway.conf").unlink()
    block = app.memora.recall("the upload hangs at 99 percent").block
    assert "(lesson, 2026-02-08; gone or missing: deploy/gateway.conf)" in block


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ("## Problem\n", "## Notes\nFILLER\n## Solution\n"),
        ("## 错误做法\n", "## 备注\nFILLER\n## 正确做法\n"),
        ("## Drivers\n**Wrong:** ", "**Right:** "),
        ("## Drivers\n- ❌ ", "- ✅ "),
        ("## Drivers\n- ", "- **Solution:** "),
        ("## Drivers\n- Never do this. ", "- Use the pool instead. "),
    ],
)
def test_a_fault_never_shows_without_its_remedy(app, fault, remedy):
    filler = "\n\n".join(f"Remark number {number} is about something else." for number in range(60))
    text = f"{fault}Opening the zebra socket twice deadlocks.\n\n{remedy}Share one handle.\n\n## More\nFILLER"
    app.follow("docs/solutions/sockets.md", "# Sockets\n" + text.replace("FILLER", filler))
    block = app.memora.recall("opening the zebra socket twice deadlocks").block
    assert "zebra socket" in block
    assert "Share one handle." in block


def test_a_rule_s_wrong_and_right_stay_together_and_remain_a_rule(app):
    app.follow("CLAUDE.md", "## Money\n### Wrong\nFloats.\n### Right\nCents.\n## Logs\nLog in JSON.\n")
    assert app.get("note://CLAUDE/money").content == "## Wrong\n\nFloats.\n\n## Right\n\nCents."
    assert len(app.active()) == 2


@pytest.mark.parametrize("name", ["CLAUDE.md", "docs/style.md"])
def test_lists_of_rules_are_no_lesson(app, name):
    app.follow(name, "# Style\n## Do\n- Use cents.\n## Don't\n- Use floats.\n## Logs\nLog in JSON.\n")
    assert app.texts() == ["- Use cents.", "- Use floats.", "Log in JSON."]


def test_sync_joins_a_lesson_that_was_cut_up_and_keeps_what_a_person_added(app):
    with pytest.MonkeyPatch.context() as release_0_2:
        release_0_2.setattr(lessons, "is_one", lambda *_: False)
        release_0_2.setattr(lessons, "in_log", lambda found, name: ([], found))
        app.follow(PATH, LESSON)
    old = URI.replace("lesson", "note", 1)
    app.update(f"{old}/solution", content="Turn buffering off for that route only.", terms=["buffering"])
    app.update(f"{old}/key_files", paths=["deploy/**"], guard=True)
    app.memora.memories.set_status(f"{old}/prevention", "suppressed")
    app.memora.memories.set_status(f"{old}/problem", "suppressed", passage="The gateway holds")
    for _ in range(2):
        assert app.sync().conflicts == []
        [lesson] = app.active()
        assert (lesson.uri, lesson.terms, lesson.paths) == (URI, ("buffering",), ("deploy/**",))
        assert lesson.guard
        assert "The gateway holds" in lesson.content
        assert "for that route only" in lesson.content
        assert "gateway.conf" not in lesson.content
        assert not {"smoke", "Prevention"} & {*lesson.content.split()}
        assert ["gateway holds" in hidden.text for hidden in app.memora.memories.hidden_passages(URI)] == [
            True
        ]


@pytest.mark.parametrize(
    "generated",
    [
        "<claude-mem-context>\n# Recent Activity\n\n| #41 | Looked around |\n</claude-mem-context>",
        "<!-- BEGIN AUTO-GENERATED -->\n## Index\n- 40 files\n<!-- END AUTO-GENERATED -->",
    ],
)
def test_another_tool_s_generated_block_is_no_memory(app, generated):
    manual = "<!-- MANUAL ADDITIONS START -->\nUse cents.\n<!-- MANUAL ADDITIONS END -->"
    app.follow("CLAUDE.md", f"{generated}\n{manual}\n")
    assert app.texts() == ["Use cents."]


@pytest.mark.parametrize("skill", [".cursor/skills/react", "skills/react"])
def test_a_skill_s_rules_are_not_tied_to_its_folder(app, skill):
    app.write(f"{skill}/SKILL.md", "Read AGENTS.md.")
    app.follow(f"{skill}/AGENTS.md", "List items take a stable key.")
    assert [memory.paths for memory in app.active()] == [()]


RECORDS = {
    "1.rst": "Use Redis\n#########\n\n:Date: 2026-01-05\n:Status: Superseded by 2\n\nDecision\n********\n\n"
    "Keep ``sid`` there.\n\n.. include:: ../key.txt\n\n.. raw:: html\n   :file: ../key.txt\n\n"
    ".. csv-table::\n   :file: ../key.txt\n\n.. code:: sh\n\n   # start it\n",
    "1.adoc": "= Use Redis\n:revdate: 2026-01-05\n:status: Superseded by 2\n\n== Decision\n\n"
    "Keep `sid` there.\n\ninclude::../key.txt[]\n\n[source,sh]\n----\n# start it\n----\n",
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_decision_record_in_another_markup_is_read_and_brings_in_no_file(app, name):
    app.write("key.txt", "hunter")
    app.write("docutils.conf", "[general]\nfile_insertion_enabled: yes\nraw_enabled: yes\n")
    app.write(f"adr/{name}", RECORDS[name])
    app.follow("adr")
    [record] = app.memora.memories.list()
    assert (record.title, record.type, record.status) == ("Use Redis", "DECISION", "archived")
    assert str(record.event_at)[:10] == "2026-01-05"
    assert " ".join(record.content.split()).endswith("## Decision Keep `sid` there. ``` # start it ```")
