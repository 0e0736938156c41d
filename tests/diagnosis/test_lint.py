"""Checking how memories are written."""

import re
import shlex
import subprocess
import textwrap
from pathlib import Path

import pytest

from memora_cli.diagnosis.lint import RULES

WELL_WRITTEN = {
    "content": "Refund callbacks are retried three times. After that the refund goes to a manual queue.",
    "uri": "project://pay/refund_callback",
    "trigger": "When a refund callback fails",
    "terms": ["refund callback", "退款回调"],
}


@pytest.fixture
def rules(cli, memora):
    """Adds a well-written memory with some fields changed, and gives the rules that the store breaks."""

    def rules(**fields):
        memora.add(**WELL_WRITTEN | fields)
        return [finding["rule"] for finding in cli.json("lint")["findings"]]

    return rules


def test_a_well_written_memory_passes_the_check(cli, rules):
    assert cli("lint", "--check").text == "Checked 0 memories: no findings."
    assert rules() == []
    assert cli("lint", "--check").text == "Checked 1 memory: no findings."


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        *(
            ({"uri": f"project://{path}"}, "dated-path")
            for path in ("pay/fix_2025_03_14", "20250314_retro", "2025/plan", "okr_q3_2025", "3月14日会议")
        ),
        *(({"uri": f"project://{path}"}, "vague-path") for path in ("misc", "pay/notes_2", "临时笔记", "7")),
        *(
            ({"uri": f"project://{path}"}, None)
            for path in ("iso_27001", "port_2049", "notes/oauth", "test_data_seeding")
        ),
        ({"trigger": None}, "no-trigger"),
        ({"trigger": "When refunding or deploying"}, "either-or-trigger"),
        ({"trigger": "退款或部署时"}, "either-or-trigger"),
        ({"trigger": "When an order errors"}, None),
        ({"terms": []}, "no-terms"),
        ({"terms": ["退款回调"]}, "one-language"),
        ({"type": "TASK_PROGRESS", "updated_at": "2020-01-01"}, "stale-progress"),
        ({"type": "TASK_PROGRESS"}, None),
        ({"updated_at": "2020-01-01"}, None),
        ({"terms": [], "status": "archived"}, None),
        ({"content": "Deploys are on Tuesdays. Also, the wifi password changed."}, "several-topics"),
    ],
)
def test_each_flaw_is_found_by_its_rule_alone(no_embedder, rules, fields, rule):
    assert rules(**fields) == ([rule] if rule else [])


@pytest.mark.parametrize(
    ("content", "several"),
    [
        ("Deploys happen on Tuesdays. Alice prefers dark mode in her editor.", True),
        ("退款回调重试三次。团队午餐订在周五中午。", True),
        ("Deploys happen on Tuesdays. Releases never ship before a weekend.", False),
    ],
)
def test_unrelated_sentences_are_several_topics(rules, content, several):
    assert ("several-topics" in rules(content=content)) == several


def test_the_other_language_is_asked_for_once_it_is_in_use(no_embedder, cli, rules):
    assert rules(terms=["refund callback"]) == []
    assert "no Chinese term" in cli("lint", "--rule", "one-language").text
    cli("recall", "退款回调")
    assert "no Chinese term" in cli("lint").text


def test_priorities_beyond_their_limit_are_inflated(no_embedder, cli, rules):
    for name in "abcde":
        assert rules(content=f"Rule {name}.", uri=f"core://rule_{name}", priority=0) == []
    assert rules(content="Rule f.", uri="core://rule_f", priority=0, project="shop") == []
    assert rules(content="Rule g.", uri="core://rule_g", priority=0) == ["inflated-priority"]
    cli(*shlex.split(cli.json("lint")["findings"][0]["command"])[1:])
    cli("lint", "--check")


def test_the_older_of_two_near_duplicates_is_to_be_archived(cli, rules):
    rules(content="Refund callbacks are retried three times, a minute apart.", updated_at="2020-01-01")
    assert rules(content="Payment callbacks are signed with HMAC.", uri="project://pay/signing") == []
    again = "A refund callback is retried 3 times at one minute intervals."
    assert rules(content=again, uri="project://pay/retries") == ["near-duplicate"]
    [finding] = cli.json("lint", "project://pay/retries")["findings"]
    assert finding["command"] == "memora archive project://pay/refund_callback"


def test_copies_are_duplicates_only_where_one_caller_sees_both(no_embedder, cli, rules):
    rules(project="shop", updated_at="2020-01-01")
    assert rules(project="blog") == []
    assert rules(updated_at="2019-01-01") == ["near-duplicate"]
    cli(*shlex.split(cli.json("lint")["findings"][0]["command"])[1:])
    assert [memory["project"] for memory in cli.json("list", "--status", "archived")] == [None]


def test_a_memory_is_never_used_only_where_use_is_reported(no_embedder, cli, memora, rules):
    memora.add(**WELL_WRITTEN | {"created_at": "2020-01-01"})
    for _ in range(5):
        memora.recall("refund callback")
    assert rules(content="We use pnpm.", uri="team://pnpm", terms=["pnpm", "包管理"]) == []
    memora.analytics.use(memora.recall("pnpm").query_id, "team://pnpm")
    assert "shown 5 times and never used" in cli("lint", "--check", code=1).text
    cli("update", WELL_WRITTEN["uri"], "--trigger", "When the bank rejects a refund callback")
    cli("lint", "--check")


def test_rules_and_memories_can_be_chosen(no_embedder, cli):
    for name in "abcdefg":
        cli("add", f"Rule {name}.", "--uri", f"team://rule_{name}", *["--project", "shop"] * (name == "g"))
    assert cli("lint", "--rule", "no-terms").text.count("--add-term") == 7
    assert (
        cli.json("lint", "--project", "shop")["checked"] == cli.json("lint", "team://rule_a")["checked"] == 1
    )
    assert "14 findings" in cli("lint", "--check", code=1).err
    cli("lint", "--check", "--ignore", "no-terms", "--ignore", "no-trigger")
    assert "The rules are" in cli("lint", "--rule", "typo", code=2).err


def test_what_enrich_mends_is_one_line_and_the_rest_is_listed(no_embedder, cli):
    for name in "abcdefg":
        cli("add", f"Rule {name}.", "--uri", f"team://{name}/misc")
    Path("CLAUDE.md").write_text("# Rules\n\n## Notes\n\nUse tabs.\n\n## Tests\n\nRun make test.\n")
    cli("import", "CLAUDE.md")
    findings = cli.json("lint")["findings"]
    assert {(one["rule"], one["needs"]) for one in findings} == {
        ("vague-path", "person"),
        ("vague-path", "nothing"),
        ("no-trigger", "enrich"),
        ("no-terms", "enrich"),
    }
    printed = cli("lint").text
    assert "and 2 more: memora lint --rule vague-path" in printed
    assert (
        "7 findings to act on. memora enrich writes the trigger or terms missing from 9 memories" in printed
    )
    assert "--add-term" not in printed
    assert cli("lint", "--rule", "vague-path").text.count("NEW_URI") == 8


@pytest.fixture
def missing(no_embedder, cli):
    """Makes a repository that has lost some files, and gives what lint says that a memory names in vain."""

    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)

    git("init", "-q")
    for name in ("src/pay/api.py", "scripts/deploy.sh", "legacy/cron.py", "文档/部署.md"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(name)
    Path(".gitignore").write_text("dist/\nhome/\n")
    git("add", ".")
    git("commit", "-qm", "Start")
    git("rm", "-rq", "legacy", "文档")
    git("commit", "-qm", "Tidy")
    Path("scripts/deploy.sh").unlink()

    def missing(content, *flags):
        uri = cli.json("add", content, *flags)["uri"]
        return [one["problem"] for one in cli.json("lint", uri, "--rule", "missing-file")["findings"]]

    return missing


def test_a_file_that_is_gone_is_found_however_it_is_named(missing):
    for content, path in {
        "Ship with ./scripts/deploy.sh.": "scripts/deploy.sh",
        "定时任务在cron.py里": "cron.py",
        "Leave `legacy/` alone.": "legacy/",
        "先读 `文档/部署.md`。": "文档/部署.md",
        "See [the guide](docs/guide.md#setup) and src/pay/api.py:40.": "docs/guide.md",
    }.items():
        assert missing(content, "--here") == [f"the repository has no {path}"]
    globs = "--path", "src/**/*.py", "--path", "legacy/**", "--path", "dist/**"
    assert missing("Keep it typed.", "--here", *globs) == ["no file matches its path legacy/**"]


UNUSUAL_PATHS = [
    "R&D/plan.md",
    "docs/Q&A.md",
    "Design Notes/api/auth.md",
    "docs/Release Notes (2024).md",
    "app/(shop)/cart/page.tsx",
    "app/[id]/edit/page.tsx",
    "app/[...slug]/route.ts",
    "src/routes/+page.svelte",
    "c++/lib/main.cc",
    "img/logo@2x.png",
    "@types/api/index.d.ts",
    "docs/部署v2/steps.md",
    "手册/退款（旧）.md",
]


def test_a_path_with_unusual_characters_is_read_whole(missing):
    for name in UNUSUAL_PATHS:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    subprocess.run(["git", "add", "."], check=True)
    forms = ["Read {} first.", "先读{}，再改。", "Read `{}`.", "Read [this](<{}>)."]
    texts = ["\n".join(f"* {form.format(name)}" for name in UNUSUAL_PATHS) for form in forms]
    for text in texts:
        assert missing(text, "--here") == []
    for name in UNUSUAL_PATHS:
        Path(name).unlink()
    for text in texts:
        [problem] = missing(text, "--here")
        assert set(problem.removeprefix("the repository has no ").split(", ")) == set(UNUSUAL_PATHS)


def test_an_unusual_path_that_git_never_saw_is_named_whole(missing):
    for content, path in {
        "Read R&D/plan.md first.": "R&D/plan.md",
        "Edit app/(shop)/cart/page.tsx.": "app/(shop)/cart/page.tsx",
        "Export img/logo@2x.png (and no other).": "img/logo@2x.png",
        "Edit src/routes/+page.svelte.": "src/routes/+page.svelte",
        "Read `docs/Release Notes.md`.": "docs/Release Notes.md",
        "Read [the notes](docs/Q&A%20Notes.md).": "docs/Q&A Notes.md",
        "Run src/pay/api.py&&tools/gone.sh.": "tools/gone.sh",
    }.items():
        assert missing(content, "--here") == [f"the repository has no {path}"]


def test_what_only_looks_like_a_lost_file_is_passed_over(missing):
    innocent = """
        - `pay/api.py` and api.py are built to dist/app.js, by Node.js and/or React/Next.js over TCP/IP.
        - See https://example.com/docs/a.md, github.com/acme/tool.js, ~/.config/tool.toml and /etc/app/a.conf.
        - Name them `src/<name>/test.py` or src/**/b.py, e.g. src/shop/test.py.
        - Run `.venv/bin/pytest src/pay/api.py`, with lodash@4.17.21/fp.js and @acme/ui/index.js.
        - legacy/cron.py was removed.
    """
    assert missing(textwrap.dedent(innocent), "--here") == []
    assert missing("Read docs/guide.md.", "--project", "another") == []
    assert missing("Read docs/guide.md, not legacy/cron.py.") == ["the repository has no legacy/cron.py"]


def test_the_guide_explains_every_rule():
    guide = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
    guide = guide.partition("## Lint rules")[2]
    assert re.findall(r"^\| `([a-z-]+)` \|", guide, re.MULTILINE) == list(RULES)


def test_the_example_store_is_written_as_lint_asks(cli, example):
    cli("lint", "--check")
