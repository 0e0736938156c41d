from pathlib import Path

import pytest
from helpers.turns import region, text_of

DOCUMENTS = ("--set", "knowledge.documents.auto_recall=true")
FACTS = ("--set", "knowledge.facts.auto_recall=true")
HANDBOOK = """\
---
owner: ops
---
# Office handbook

How the Lisbon office works from day to day.

## Parking

Bicycles are parked in the basement, behind the blue door.

## 报销

差旅报销需要在三十天内提交发票。
"""


@pytest.fixture
def handbook(cli):
    Path("handbook.md").write_text(HANDBOOK, "utf-8")
    return lambda *arguments: cli.json("knowledge", "doc", "add", "handbook.md", *arguments)[0]


def test_a_document_is_recalled_with_its_summary_only_once_that_is_on(cli, handbook):
    handbook()
    prompt = "差旅报销的发票要在几天内提交？"
    assert "三十天" not in text_of(cli.json("context", "compile", prompt, *FACTS))
    request = cli.json("context", "compile", prompt, *DOCUMENTS)
    sent = text_of(request, "user")
    assert "doc://handbook.md (Office handbook): How the Lisbon office works" in sent
    assert "三十天" in sent and "Bicycles" not in sent and request["manifest"]["hits"]["documents"] == 1
    assert "Lisbon" not in text_of(cli.json("context", "compile", "Sort a list in Rust", *DOCUMENTS))


def test_knowledge_stays_apart_from_memories(cli, handbook):
    handbook()
    cli("knowledge", "fact", "add", "Bicycles need a parking permit.")
    assert cli.json("recall", "Where are bicycles parked?", *DOCUMENTS, *FACTS)["candidates"] == []
    assert cli.json("list") == []


def test_only_facts_that_hold_now_and_for_this_agent_are_recalled(cli):
    for price, flags in {
        10: ("--valid-from", "2020-01-01", "--expires", "2021-01-01"),
        20: ("--valid-from", "2021-01-01", "--expires", "2999-01-01"),
        30: ("--valid-from", "2999-01-01"),
        40: ("--agent", "bo"),
    }.items():
        cli(
            "knowledge",
            "fact",
            "add",
            f"Express shipping costs {price} euros.",
            "--term",
            "express shipping",
            *flags,
        )

    def prices(*arguments):
        sent = text_of(cli.json("context", "compile", "What does express shipping cost?", *arguments))
        return [price for price in (10, 20, 30, 40) if f"{price} euros" in sent]

    assert prices(*DOCUMENTS) == []
    assert prices(*FACTS) == [20]
    assert prices(*FACTS, "--as-of", "2020-06-01") == [10]
    assert [one["state"] for one in cli.json("knowledge", "fact", "list")] == [
        "valid",
        "upcoming",
        "valid",
        "expired",
    ]


def test_a_long_passage_is_cut_when_room_is_short(cli):
    Path("long.txt").write_text("Nothing happens here at all. " * 30 + "Bicycles are parked in the basement.")
    cli("knowledge", "doc", "add", "long.txt", "--summary", "Notes.")
    words = ("--set", "recall.display.min_display_score=0.3")
    request = cli.json(
        "context", "compile", "bicycles parked basement", *DOCUMENTS, *words, "--token-limit", 400
    )
    assert region(request, "documents")["verdict"] == "selected"
    assert "Bicycles are parked" in text_of(request) and text_of(request).count("Nothing happens") < 30


@pytest.mark.usefixtures("no_embedder")
class TestKeeping:
    def test_adding_a_file_again_replaces_it(self, cli, memora, handbook):
        first = handbook()
        assert (first["passages"], first["outcome"]) == (3, "created")
        assert first["summary"] == "How the Lisbon office works from day to day. (Parking; 报销)"
        assert handbook()["outcome"] == "unchanged"
        Path("handbook.md").write_text(HANDBOOK.partition("## 报销")[0], "utf-8")
        second = handbook()
        assert (second["id"], second["passages"], second["outcome"]) == (first["id"], 2, "updated")
        assert "Parking" not in cli("knowledge", "doc", "list", "--agent", "bo").out

    def test_files_of_one_name_in_two_folders_are_two_documents(self, cli):
        for folder in ("a", "b"):
            Path(folder).mkdir()
            Path(folder, "README.txt").write_bytes(
                f"关于{folder}的说明，这是一段中文文本。".encode("gb18030") * 200
            )
        cli("knowledge", "doc", "add", "a/README.txt", "b/README.txt")
        listed = cli.json("knowledge", "doc", "list")
        assert [(one["uri"], one["passages"]) for one in listed] == [
            ("doc://a/README.txt", 3),
            ("doc://b/README.txt", 3),
        ]

    def test_removing_asks_first_and_leaves_nothing(self, cli, memora, handbook):
        handbook()
        fact = cli.json("knowledge", "fact", "add", "The lift is slow.")
        for kind, name in (("doc", "doc://handbook.md"), ("fact", fact["id"])):
            assert "--yes" in cli("knowledge", kind, "remove", name, code=2).err
            cli("knowledge", kind, "remove", name, "--yes")
            assert f"knowledge {kind} list" in cli("knowledge", kind, "remove", name, "--yes", code=2).err
        assert memora.workspace.db.value("SELECT count(*) FROM versions") == 0

    def test_the_llm_writes_the_summary_only_when_asked(self, llm, handbook):
        llm.reply("Parking and expenses.")
        assert "Lisbon" in handbook()["summary"] and llm.calls == 0
        assert handbook("--summarize")["summary"] == "Parking and expenses."

    def test_a_key_that_spans_passages_is_redacted(self, cli, memora):
        lines = [
            "-----BEGIN RSA " + "PRIVATE KEY-----",
            *["MIIEow" + "Ab3d" * 14] * 40,
            "-----END RSA PRIVATE KEY-----",
        ]
        Path("ops.txt").write_text("The deploy key:\n" + "\n".join(lines))
        assert "Redacted" in cli("knowledge", "doc", "add", "ops.txt").err
        assert not memora.workspace.db.value("SELECT count(*) FROM memories WHERE content LIKE '%MIIEow%'")

    @pytest.mark.parametrize(
        ("content", "complaint"),
        [
            (b" \n", "holds no text"),
            (b"%PDF-1.4", "is a PDF"),
            (b"a\0" + b"b" * 99, "binary"),
            (b"a" * 1_000_001, "1 MB"),
        ],
        ids=["empty", "pdf", "binary", "huge"],
    )
    def test_an_unusable_file_is_named(self, cli, content, complaint):
        Path("f.md").write_bytes(content)
        assert complaint in cli("knowledge", "doc", "add", "f.md", code=2).err

    def test_a_fact_cannot_expire_before_it_holds(self, cli):
        dates = ("--valid-from", "2025-02-01", "--expires", "2025-01-01")
        assert "before it is valid" in cli("knowledge", "fact", "add", "Odd.", *dates, code=2).err
        assert cli.json("knowledge", "fact", "list") == []


def test_a_document_is_removed_by_the_name_that_it_was_added_by(cli, tmp_path, no_embedder):
    (tmp_path / "my notes.md").write_text("Refunds take a week.")
    cli("knowledge", "doc", "add", "my notes.md")
    cli("knowledge", "doc", "remove", "my notes.md", "--yes")
    assert cli.json("knowledge", "doc", "list") == []


def on_disk(home):
    return b"".join(file.read_bytes() for file in home.glob("memora.db*")).lower()


def test_a_removed_fact_leaves_the_log_and_the_file(cli, home, no_embedder):
    text = "The zanzibar gate opens with a xylophone."
    uri = cli.json("knowledge", "fact", "add", text)["uri"]
    cli("recall", text)
    cli("context", "compile", "how does the zanzibar gate open?", *FACTS)
    cli("knowledge", "fact", "remove", uri, "--yes")
    assert b"zanzibar" not in on_disk(home)


def test_a_removed_document_takes_the_passages_of_its_earlier_texts_too(cli, home, handbook, no_embedder):
    handbook()
    cli("recall", "Bicycles are parked in the basement, behind the blue door.")
    cli("recall", "差旅报销需要在三十天内提交发票。")
    Path("handbook.md").write_text(HANDBOOK.partition("## 报销")[0], "utf-8")
    assert handbook()["outcome"] == "updated"
    cli("knowledge", "doc", "remove", "handbook.md", "--yes")
    assert [word for word in ("basement", "三十天") if word.encode() in on_disk(home)] == []


def test_knowledge_is_listed_under_a_former_name_of_its_project(cli, handbook, no_embedder):
    cli("add", "The port is 80.", "--project", "old")
    cli("knowledge", "fact", "add", "Shipping is free.", "--project", "old")
    handbook("--project", "old")
    cli("project", "rename", "old", "new")
    for kind in ("fact", "doc"):
        assert len(cli.json("knowledge", kind, "list", "--project", "old")) == 1


def test_never_takes_away_the_expiry_of_a_fact(cli, no_embedder):
    add = ("knowledge", "fact", "add", "Shipping is free.", "--expires")
    assert cli.json(*add, "30d")["expires_at"]
    assert cli.json(*add, "never")["expires_at"] is None
