from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")

FENCE = "```sh\n# not a heading\n\nmake test\n```"
RULES = f"# Shop\n\n## Tests\n\n### Unit\n\nRun them with:\n\n{FENCE}\n\n## Deploys\n\nNever on a Friday.\n"
RECORD = "# 4. 存储\n\n日期: 2024/05/31\n\n## 状态\n\n{}\n\n## 背景\n\n单文件\n\n## 决策\n\n用它\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return path


def by_uri(cli, *flags):
    return {memory["uri"]: memory for memory in cli.json("list", "--limit", "0", *flags)}


def test_a_rules_file_gives_a_memory_a_topic(cli):
    cli("import", write("shop/CLAUDE.md", RULES))
    assert {uri: (one["title"], one["content"]) for uri, one in by_uri(cli).items()} == {
        "note://shop/CLAUDE/tests/unit": ("Shop > Tests > Unit", f"Run them with:\n\n{FENCE}"),
        "note://shop/CLAUDE/deploys": ("Shop > Deploys", "Never on a Friday."),
    }


def test_a_long_section_is_cut_between_blocks_and_never_in_a_fence(cli):
    fence = "```\n" + "code\n\n" * 400 + "```"
    cli("import", write("d/a.md", "# Long\n\n" + "A rule of some length. " * 40 + f"\n\n{fence}\n\nThe end."))
    parts = [one["content"] for one in by_uri(cli).values()]
    assert len(parts) > 1
    assert any(fence in part for part in parts)


def test_prompt_tags_count_as_headings(cli):
    cli("import", write("d/a.md", "<workflow>\nPlan first.\n</workflow>\n\n<git>\nSign commits.\n</git>\n"))
    assert {one["title"]: one["content"] for one in by_uri(cli).values()} == {
        "workflow": "Plan first.",
        "git": "Sign commits.",
    }


@pytest.mark.parametrize(("state", "status"), [("已通过", "active"), ("已弃用", "archived")])
def test_a_decision_record_is_one_decision(cli, state, status):
    cli("import", write("adr/0004.md", RECORD.format(state)))
    [one] = by_uri(cli).values()
    assert (one["type"], one["title"], one["status"]) == ("DECISION", "4. 存储", status)
    assert (one["event_at"], one["content"]) == ("2024-05-31T00:00:00Z", RECORD.format(state).strip())


def test_front_matter_gives_fields(cli):
    front = "uri: user://tone\ntype: preference\ntags: a, b\ndescription: Answering\nglobs: *.py"
    cli("import", write("d/tone.md", f"---\n{front}\n---\nBe brief.\n"))
    one = cli.json("get", "user://tone")
    assert (one["content"], one["type"], one["tags"], one["trigger"]) == (
        "Be brief.",
        "PREFERENCE",
        ["a", "b"],
        "Answering",
    )


def test_markdown_belongs_to_its_repository_unless_global(cli):
    for clone in ("one", "two"):
        write(f"{clone}/.git/config", '[remote "origin"]\n\turl = git@example.com:team/shop.git\n')
        write(f"{clone}/AGENTS.md", RULES)
    assert "--global" in cli("import", "one").err
    assert cli.json("import", "two/AGENTS.md")["unchanged"] == 2
    assert cli.json("get", "note://AGENTS/deploys")["project"] == "example.com/team/shop"
    assert cli.json("import", "one", "--global", "--prune")["archived"] == 0
    assert cli.json("get", "note://shop/AGENTS/deploys")["project"] is None


def test_an_edited_file_updates_and_does_not_duplicate(cli):
    cli("import", write("shop/CLAUDE.md", RULES))
    ids = {one["id"] for one in by_uri(cli).values()}
    edited = RULES.replace("Friday", "holiday").replace("### Unit", "### Quick")
    assert cli.json("import", write("shop/CLAUDE.md", edited))["updated"] == 2
    assert {one["id"] for one in by_uri(cli).values()} == ids
    assert set(by_uri(cli)) == {"note://shop/CLAUDE/tests/quick", "note://shop/CLAUDE/deploys"}


def test_prune_archives_what_left_and_its_return_revives_it(cli):
    cli("add", "Not from the file.")
    cli("import", write("shop/CLAUDE.md", RULES))
    write("shop/CLAUDE.md", RULES.partition("## Deploys")[0])
    assert "--prune" in cli("import", "shop/CLAUDE.md").err
    cli("import", "shop/CLAUDE.md", "--prune")
    assert list(by_uri(cli, "--status", "archived")) == ["note://shop/CLAUDE/deploys"]
    cli("archive", "note://shop/CLAUDE/tests/unit")
    cli("import", write("shop/CLAUDE.md", RULES))
    assert list(by_uri(cli, "--status", "archived")) == ["note://shop/CLAUDE/tests/unit"]


def test_a_folder_is_pruned_of_deleted_files_and_keeps_namesakes_apart(cli):
    for path in ("docs/a/notes/README.md", "docs/b/notes/README.md", "docs/node_modules/x.md", "docs2/c.md"):
        write(path, f"From {path}")
    assert cli.json("import", "docs", "docs2")["created"] == 3
    Path("docs/a/notes/README.md").unlink()
    report = cli.json("import", "docs", "--prune")
    assert (report["unchanged"], report["archived"]) == (1, 1)


def test_a_suffix_in_capitals_is_markdown_too(cli):
    Path("notes").mkdir()
    Path("notes/RULES.MD").write_text("# Tests\n\nRun them before pushing.\n")
    assert cli.json("import", "notes")["created"] == cli.json("import", "notes/RULES.MD")["unchanged"] == 1
    assert ".MD" not in cli.json("list")[0]["uri"]
