"""A rule is found and given as a passage, however long the memory around it."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli.text.passages import find, split

TOPICS = """fonts icons tooltips colours margins spinners banners menus tabs avatars badges charts maps
sliders toasts
dialogs tables footers headers links cards lists forms buttons toggles pagers crumbs chips grids videos tours
polls feeds quotes ratings tags steps trees panels""".split()  # noqa: SIM905
CURRENCY = "Store money as integer cents, never as floating point."
RULES = [f"- Take {topic} from the shared design kit, and keep their spacing as it is." for topic in TOPICS]
LONG_LIST = "\n".join([*RULES[:25], f"- {CURRENCY}", *RULES[25:]])
MONEY = "should the price be a float or an integer number of cents?"
RECORD = f"""# 7. Date format

## Status

Accepted

## Context

{"Exports write dates as DD/MM/YYYY with slashes, which the first customers asked for. " * 14}

## Decision

We use ISO 8601 everywhere.

## Consequences

Old spreadsheets need converting.
"""


def texts(content):
    return [passage.text for passage in split(content)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("- one thing\n  - its child\n- another", ["- one thing\n  - its child", "- another"]),
        ("Run it with:\n\n```sh\nmake\n```\n\nDone.", ["Run it with:\n```sh\nmake\n```", "Done."]),
        (
            "A sentence that was wrapped by an editor goes\non here.\n\nNext.",
            ["A sentence that was wrapped by an editor goes on here.", "Next."],
        ),
        (
            "数据库迁移必须先在预发环境跑一遍，\n再上生产。\n\n另一条。",
            ["数据库迁移必须先在预发环境跑一遍，再上生产。", "另一条。"],
        ),
        ("Use tabs.\nPrefer small commits.", ["Use tabs.", "Prefer small commits."]),
        ("1、先备份。\n2、再迁移。", ["1、先备份。", "2、再迁移。"]),
        (
            "Push freely.\n\nBut never to main.\n\nTag releases.",
            ["Push freely.\nBut never to main.", "Tag releases."],
        ),
        ("Real text.\n\n```\n```\n\n1.\n\n---\n\nMore.", ["Real text.\n```\n```", "More."]),
        ("## Never force-push\n\n## Style\n\nUse tabs.", ["## Never force-push", "Use tabs."]),
    ],
)
def test_a_memory_is_divided_by_its_structure(content, expected):
    assert texts(content) == expected
    assert texts(content.replace("\n", "\r\n")) == expected


def test_a_row_has_its_header_and_an_item_its_lead_in_and_heading():
    row, item = split(
        "| Task | Command |\n|---|---|\n| lint  | ruff |\n\n## Git\n\n**Never:**\n\n- force-push"
    )
    assert (row.lead, row.text) == (("| Task | Command |",), "| lint | ruff |")
    assert (item.heading, item.lead, item.text) == ("Git", ("**Never:**",), "- force-push")


def test_a_key_follows_the_words_and_the_lead_in_but_not_the_place():
    def key(content):
        return find(split(content), "use tabs").key

    assert key("1. Use **tabs**.\n2. Other") == key("# Style\n\n- Other\n- use tabs")
    assert key("Do:\n- use tabs\n- more") != key("Don't:\n- use tabs\n- more")


@given(
    st.lists(
        st.sampled_from(
            [
                "# ",
                "- ",
                "  ",
                "1. ",
                "```",
                "|",
                "-|-",
                ">",
                ":",
                "<a>",
                "</a>",
                "word",
                "词",
                "\n",
                "\n\n",
                "\r",
            ]
        )
    )
)
def test_any_text_has_passages_that_lie_within_it_in_order(pieces):
    content = "".join(pieces)
    ends = [end for passage in split(content) for end in (passage.start, passage.end)]
    assert ends
    assert ends == sorted(ends)
    assert ends[-1] <= len(content)


@pytest.mark.parametrize("provider", ["local", "none"])
def test_one_bullet_among_forty_is_found_and_given_whole(cli, provider):
    options = ["--set", f"embedding.provider={provider}"]
    cli("add", "--uri", "t://style", *options, "--", LONG_LIST)
    result = cli.json("recall", MONEY, *options)
    assert result["candidates"][0]["passage"] == f"- {CURRENCY}"
    assert len(result["block"]) <= 1200
    lines = [line.strip(" …") for line in result["shown"][0]["text"].splitlines()]
    assert f"- {CURRENCY}" in lines
    assert [line for line in LONG_LIST.splitlines() if line in lines] == list(filter(None, lines))


def test_a_memory_that_fits_is_given_whole(memora):
    content = "\n".join([*RULES[:8], f"- {CURRENCY}"])
    memora.add(content)
    assert memora.recall(MONEY).shown[0].text == content


def test_an_item_never_comes_without_the_lead_in_that_turns_it_round(memora, no_embedder):
    memora.add("\n".join(["Always:", *RULES, "", "Never:", "", "- store prices as floating point numbers"]))
    assert (
        "Never:\n- store prices as floating" in memora.recall("store prices as floating point?").shown[0].text
    )


def test_a_decision_record_gives_its_decision(cli, tmp_path):
    (tmp_path / "0007-date-format.md").write_text(RECORD, encoding="utf-8")
    cli("import", "0007-date-format.md")
    block = cli("recall", "write the export's dates as DD/MM/YYYY with slashes", "--format", "block").out
    assert "We use ISO 8601 everywhere." in block


def test_a_rule_copied_into_several_files_shows_once_and_as_a_rule(cli, tmp_path, no_embedder):
    (tmp_path / "rules").mkdir()
    for name in ("CLAUDE", "AGENTS", "GEMINI"):
        text = f"## Package manager\n\n- Install packages with pnpm, not npm.\n- This file is for {name}.\n"
        (tmp_path / "rules" / f"{name}.md").write_text(text, encoding="utf-8")
    cli("import", "rules")
    result = cli.json("recall", "install packages with pnpm or npm?")
    assert result["block"].count("pnpm") == 1
    assert [one["reason"] for one in result["candidates"]] == [None, "duplicate", "duplicate"]
    assert re.search(r"\(rule\):[^:]*- Install", result["block"])


def test_a_session_gets_another_passage_of_a_memory_but_none_twice(cli, no_embedder):
    logs = "Write logs as logfmt lines on standard error."
    cli("add", "--", f"{LONG_LIST}\n- {logs}")

    def context(prompt):
        event = json.dumps({"session_id": "s", "hook_event_name": "UserPromptSubmit", "prompt": prompt})
        return cli("hook", "prompt", stdin=event).out

    first, second = context(MONEY), context("write the logs as logfmt lines?")
    assert (CURRENCY in first, logs in first) == (True, False)
    assert (CURRENCY in second, logs in second) == (False, True)
    assert context(MONEY) == ""


def test_the_block_dates_an_event_by_the_users_own_day(cli, no_embedder, monkeypatch):
    import time

    cli("add", "The outage began.", "--uri", "log://a", "--event-at", "2026-12-24T07:00+08:00")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST-8")
        time.tzset()
        block = cli("recall", "log://a", "--format", "block").out
    time.tzset()
    assert "(fact, 2026-12-24)" in block


def test_a_suppressed_passage_is_no_evidence_for_its_neighbours(cli, no_embedder):
    cli("add", "--uri", "t://a", "--", "- Format with Prettier before committing.\n- Never log card numbers.")
    cli("suppress", "t://a", "--passage", "Prettier")
    assert cli.shown("format with Prettier before committing") == []
    assert cli.shown("can I log card numbers?") == ["t://a"]


def test_the_examples_of_a_rule_that_is_gone_bring_nothing(memora, no_embedder):
    example = {"text": "tidy up the whitespace", "for": "Format it all with prettier now"}
    rules = ["- Format it all with Prettier.", "- Never log card numbers.", "- We use pnpm."]
    uri = memora.add("\n".join(rules), examples=[example]).uri
    assert memora.recall(example["text"]).shown
    memora.memories.update(uri, content="\n".join(rules[1:]))
    assert not memora.recall(example["text"]).shown
