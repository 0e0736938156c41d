"""Rule files, decision records and folders as people have them."""

import subprocess
import tracemalloc
from pathlib import Path

import pytest

from memora_cli.sync import discovery
from memora_cli.sync.formats.markdown import read_markdown

pytestmark = pytest.mark.usefixtures("no_embedder")


def write(path, text="A rule."):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return path


def read(text, name="notes/a"):
    notes = []
    return [record.fields for record in read_markdown(text, name, notes.append)], " ".join(notes)


def by_uri(cli):
    return {memory["uri"]: memory for memory in cli.json("list", "--limit", "0")}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", "shop"], check=True)
    monkeypatch.chdir("shop")
    return tmp_path / "shop"


class TestFrontMatter:
    @pytest.mark.parametrize(
        ("front", "fields"),
        [
            ("description: Use when: editing, see #12", {"trigger": "Use when: editing, see #12"}),
            ("description: >\n  Two\n  lines\nglobs: *.sql", {"trigger": "Two lines", "paths": ("*.sql",)}),
            ("globs:\n  - **/*.css\n  # and\n  - '*.scss'", {"paths": ("**/*.css", "*.scss")}),
            ("globs: [*.ts, 'src/**']", {"paths": ("*.ts", "src/**")}),
            ("paths: **/*.go # all", {"paths": ("**/*.go",)}),
            ("applyTo: '**/*.{ts,tsx}, ./Makefile'", {"paths": ("**/*.ts", "**/*.tsx", "Makefile")}),
            ("description:\nglobs:\nalwaysApply: true", {"priority": 0}),
            ("trigger: always_on\ndescription: Tone", {"priority": 0, "trigger": "Tone"}),
            ("trigger: glob\nglobs: *.py,*.pyi\nalwaysApply: false", {"paths": ("*.py", "*.pyi")}),
            ("name: Step 2: invoices\ntype: feedback", {"title": "Step 2: invoices", "type": "PREFERENCE"}),
            (
                "title: {{title}}\n{% if x %}\ntags: [a, b]\n{% endif %}",
                {"title": "{{title}}", "tags": ("a", "b")},
            ),
            ("tags: &t [a]\ntopics: *t", {"tags": ("a",), "topics": ("a",)}),
            ("permalink: a\n---\n\n---\nname: cache", {"title": "cache"}),
            ("标签：甲，乙", {"tags": ("甲", "乙")}),
            ('{"title": "JSON"}', {"title": "JSON"}),
            ("memory: project", {}),
            ("", {}),
        ],
    )
    def test_it_is_read_whether_or_not_it_is_yaml(self, front, fields):
        expected = {"uri": "note://notes/a", "title": "", "content": "Be brief."} | fields
        assert read(f"---\n{front}\n---\nBe brief.\n") == ([expected], "")

    def test_toml_is_read_too(self):
        [one], _ = read('+++\ntitle = "Tone"\ndate = 2024-05-31\n+++\nBe brief.\n')
        assert (one["title"], one["event_at"].day, one["content"]) == ("Tone", 31, "Be brief.")

    @pytest.mark.parametrize(
        "line",
        ["priority: high", "date: 03/04/2024", 'project: "[[Shed]]"', "user: ann", "guard: true", "uri: /a"],
    )
    def test_a_key_that_cannot_be_used_is_left_out_with_a_note(self, line):
        [one], notes = read(f"---\n{line}\n---\nBe brief.\n")
        assert one == {"uri": "note://notes/a", "title": "", "content": "Be brief."}
        assert line.partition(":")[0] in notes

    def test_our_own_file_gives_a_scope_but_no_guard(self):
        [one], _ = read("---\nuri: user://tone\nuser: ann\nguard: true\ncommands: git push\n---\nAsk.\n")
        assert (one["user"], one["commands"], "guard" in one) == ("ann", ("git push",), False)

    @pytest.mark.parametrize(
        "text",
        [
            "---\nname: day\ndescription: We never deploy on a Friday.\n---\n",
            "---\ndescription: We never deploy on a Friday.\n---\n# Days\n<!-- to do -->\n",
            "---\nrule: We never deploy on a Friday.\n---\n",
            "---\nWe never deploy on a Friday.\n\n---\nMore.",
            "---\nImportant: We never deploy on a Friday.\n---\nMore.",
            "---\nname: day\n\n# Days\nWe never deploy on a Friday.\n\n---\nMore.",
            "---\nalwaysApply: true\n- We never deploy on a Friday.\n---\nMore.",
            "---\nglobs:\n\n# Days\n- We never deploy on a Friday.\n\n---\nMore.",
            "---\nname: day\nWe never deploy on a Friday.\n",
        ],
    )
    def test_it_never_swallows_text(self, text):
        assert any("We never deploy on a Friday." in one["content"] for one in read(text)[0])

    def test_nested_aliases_and_brackets_take_little_memory(self):
        levels = [f"k{n}: &k{n} [{f'*k{n - 1},' * 9}]" for n in range(1, 12)]
        front = "\n".join(
            ["k0: &k0 [a]", *levels, "tags: *k11", "terms: " + "[" * 5000, "globs: " + "{a,b}" * 40]
        )
        tracemalloc.start()
        [one], _ = read(f"---\n{front}\n---\nBe brief.\n")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert one["content"] == "Be brief."
        assert peak < 10_000_000


class TestDecisions:
    BODY = "\n\n## Context\n\nJobs pile up.\n\n## Decision\n\nWe use a queue.\n"

    @pytest.mark.parametrize(
        ("head", "is_retired"),
        [
            ("## Status\n\nAccepted\n\nSupersedes [2. Drop the deprecated runner](0002.md)", False),
            ("## Status\n\nAccepted\n\nIt replaces the deprecated runner.", False),
            ("## Status\n\nSuperceded by [5. Kafka](0005.md)\n\nAmends [1. Jobs](0001.md)", True),
            ("## Status\n\nSuperseded by [5. A/B/C tests](0005.md)", True),
            ("## Status\n\n~~Accepted~~ **Deprecated**", True),
            ("## Status\n\nAccepted, superseded by ADR 7", True),
            ("## Status\n\nAccepted, partly superseded by ADR 7", False),
            ("## Status\n\n2021-02-01 accepted\n\n2020-01-01 rejected", False),
            ("## Status: rejected", True),
            ("* Status: superseded by [ADR-0005](0005.md)\n* Date: 2024-05-31", True),
            ("- Status: [draft | proposed | rejected | accepted | deprecated] <!-- optional -->", False),
            ("**Status:** ❌ Rejected", True),
            ("| Status | Date |\n|---|---|\n| Deprecated | 2024-05-31 |", True),
            ("## 状态\n\n列表：提议/通过/完成/已弃用/已取代\n\n2017-11-22 提议", False),
            ("## 状态\n\n2017-11-22 提议\n\n2017-11-26 已弃用", True),
            ("状态：已被 [5. 消息](0005.md) 取代", True),
            ("状态：已通过，取代 [2. 已弃用的方案](0002.md)", False),
        ],
    )
    def test_the_status_line_says_whether_it_holds(self, head, is_retired):
        [one], _ = read(f"# 3. Queue\n\n{head}{self.BODY}")
        assert (one["type"], one.get("status")) == ("DECISION", "archived" if is_retired else None)

    @pytest.mark.parametrize(
        ("status", "expected"),
        [("superseded by [5](5.md)", "archived"), ('"{proposed | rejected | accepted}"', None)],
    )
    def test_the_status_may_stand_in_front_matter(self, status, expected):
        assert read(f"---\nstatus: {status}\n---\n# Queue{self.BODY}")[0][0].get("status") == expected

    @pytest.mark.parametrize("title", ["Rules", "Team notes"])
    @pytest.mark.parametrize("status", ["The old importer is deprecated.", "Deprecated calls go in May."])
    def test_rules_with_the_headings_of_a_record_stay_rules(self, title, status):
        found, _ = read(f"# {title}\n## Status\n{status}\n## Decision\nAsk first.\n", "notes/like-adr")
        assert [one.keys() & {"type", "status"} for one in found] == [set(), set()]

    def test_each_entry_of_a_log_has_its_own_status(self):
        log = "# Log\n## D1 npm\n- Status: superseded by D2\n## D2 pnpm\n- Status: accepted\n"
        assert [one.get("status") for one in read(log, "DECISIONS")[0]] == ["archived", None]


def test_a_heading_alone_is_a_rule_and_an_empty_label_is_named():
    found, notes = read("# Rules\n## Never force-push\n## Use tabs\n## 禁止强推\n## Notes\n")
    assert [one["content"] for one in found] == ["Never force-push", "Use tabs", "禁止强推"]
    assert "Notes" in notes


@pytest.mark.parametrize("name", [".cursorrules", "rules.txt"])
def test_prose_is_read_as_prose(cli, name):
    text = "Text, images and links are checked.\n\nAlways write type hints."
    cli("import", write(name, text))
    assert [one["content"] for one in by_uri(cli).values()] == [text]


def test_imports_are_followed_within_the_repository(cli, repository):
    write("../private.md", "Not for the project.")
    write(".env", "A=1")
    write("AGENTS.md", "Run `make check`. @CLAUDE.md")
    write("docs/git.md", "Squash.\n\n@../docs/deep.md")
    write("docs/deep.md", "Sign commits.")
    write("docs/quoted.md")
    text = "@AGENTS.md\n## Git\n@docs/git.md\n## Other\n@../private.md\nAsk @ann, see `@docs/quoted.md` @.env"
    notes = cli("import", write("CLAUDE.md", text)).err
    assert "@../private.md" in notes
    assert "@.env" in notes
    found = by_uri(cli)
    assert set(found) == {"note://AGENTS", "note://docs/git", "note://docs/deep", "note://CLAUDE/other"}
    assert found["note://docs/git"]["content"] == "Squash."


def test_a_folder_follows_gitignore_and_names_what_it_passed_over(cli, repository):
    write(".gitignore", "vendor/\n/dist\n*.draft.md\n!keep.draft.md\n[\n")
    write("docs/.gitignore", "old.md")
    for path in (
        "vendor/README.md",
        "dist/a.md",
        "docs/old.md",
        "docs/a.draft.md",
        ".memora/a.md",
        "../out/b.md",
    ):
        write(path)
    for path in ("docs/dist/a.md", "docs/keep.draft.md", ".cursorrules"):
        write(path)
    Path("linked").symlink_to("../out")
    Path("docs/loop").symlink_to("..")
    Path("key.md").symlink_to(write("../id_rsa"))
    notes = cli("import", ".").err
    assert set(by_uri(cli)) == {"note://docs/dist/a", "note://docs/keep.draft", "note://.cursorrules"}
    for path in ("vendor/", "dist/", "docs/old.md", "linked/", "key.md"):
        assert path in notes
    assert discovery.files_at("docs") == ["docs/dist/a.md", "docs/keep.draft.md"]
    assert cli.json("import", "vendor")["created"] == 1


def test_a_folder_s_bad_file_is_named_and_the_rest_are_imported(cli):
    write("notes/good.md")
    Path("notes/bad.md").write_bytes(b"PK\3\4")
    done = cli("import", "notes")
    assert "notes/bad.md" in done.err
    assert list(by_uri(cli)) == ["note://notes/good"]


def test_what_is_linked_into_a_repository_belongs_to_it(cli, repository):
    write("../common/style.md")
    Path("CLAUDE.md").symlink_to(write("../rules.md", "Another rule."))
    Path("linked").symlink_to("../common")
    cli("import", "CLAUDE.md", "linked")
    assert {uri: one["project"] for uri, one in by_uri(cli).items()} == {
        "note://CLAUDE": "shop",
        "note://linked/style": "shop",
    }


def test_a_nested_rule_file_holds_in_its_folder(cli, repository):
    for path in ("CLAUDE.md", "app/[id]/AGENTS.md", "api/.claude/CLAUDE.md", "api/README.md"):
        write(path)
    write("web/.cursor/rules/a.mdc", "---\nglobs: *.css, src/**\n---\nA rule.")
    cli("import", ".")
    assert {uri: one["paths"] for uri, one in by_uri(cli).items()} == {
        "note://CLAUDE": [],
        "note://api/README": [],
        "note://app/[id]/AGENTS": [r"app/\[id\]/**"],
        "note://api/.claude/CLAUDE": ["api/**"],
        "note://web/.cursor/rules/a.mdc": ["web/*.css", "web/src/**"],
    }


def test_a_repository_s_rules_and_decisions_are_found(repository):
    write(".gitignore", "CLAUDE.local.md\nvendor")
    rules = [
        ".cursor/rules/a.mdc",
        ".github/copilot-instructions.md",
        "CLAUDE.local.md",
        "CLAUDE.md",
        "a/AGENTS.md",
    ]
    for path in (*rules, "README.md", "vendor/CLAUDE.md", "doc/adr/0001-a.md", "doc/adr/template.md"):
        write(path)
    Path("AGENTS.md").symlink_to("CLAUDE.md")
    assert discovery.documents(repository).rules == [repository / path for path in rules]
    assert discovery.documents(repository).decisions == [repository / "doc/adr/0001-a.md"]


def test_claude_code_s_own_notes_are_found_and_read_without_their_index(cli, repository, tmp_path):
    name = "".join(char if char.isalnum() else "-" for char in str(repository))
    folder = tmp_path / "user/.claude/projects" / name / "memory"
    write(folder / "MEMORY.md", "- [Lint](lint.md) — run it first\n- Staging is on 8443.\n")
    write(folder / "lint.md", "---\nname: Lint first\nmetadata:\n  type: feedback\n---\nRun `make lint`.")
    files = sorted(folder.iterdir())
    assert discovery.folders_remembered(files[0]) == {repository}
    cli("import", *files)
    assert {(one["title"], one["type"], one["content"]) for one in by_uri(cli).values()} == {
        (None, "FACT", "- Staging is on 8443."),
        ("Lint first", "PREFERENCE", "Run `make lint`."),
    }
    assert {one["project"] for one in by_uri(cli).values()} == {"shop"}
