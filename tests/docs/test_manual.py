"""The help and the docs keep up with the code."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import memora_cli
from memora_cli.cli.app import PANELS
from memora_cli.cli.render import terminal
from memora_cli.memory import FIELDS
from memora_cli.settings.load import values_in
from memora_cli.settings.schema import KEYS

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))
COMMANDS = dict(GENERATOR["every_command"]())
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[be]*/README.md")])


def test_the_generated_references_are_current():
    stale = [path.name for path, text in GENERATOR["generated"]().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make docs`"


def test_the_example_settings_are_the_defaults():
    text = re.sub(r"(?m)^# (?=\w+ = )", "", (ROOT / "config.example.toml").read_text("utf-8"))
    assert values_in(text) == {dotted: key.default for dotted, key in KEYS.items()}


def test_help_groups_the_commands_into_panels(cli):
    lines = cli("--help").out.splitlines()
    assert [line for line in lines if line in PANELS] == list(PANELS)
    assert lines[lines.index("Start here") + 1].split()[0] == "init"
    assert max(map(len, lines)) <= 80
    assert cli("--version").out == f"memora {memora_cli.__version__}\n"


@pytest.mark.parametrize("path", COMMANDS)
def test_a_command_has_an_example_of_itself_and_explains_each_parameter(cli, path):
    assert "Example: " in cli(*path.split()[1:], "--help").text
    assert path in COMMANDS[path].help.partition("Example: ")[2]
    assert [each.name for each in COMMANDS[path].params if not (each.help or each.hidden)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_flags_and_settings_that_exist(page):
    text = page.read_text("utf-8")
    for line in re.findall(r"\bmemora ([a-z][^`\n|#&]*)", text):
        words = shlex.split(line.replace("\\", " ").replace("'", "")) if line.count('"') % 2 == 0 else []
        paths = [path for count in (3, 2, 1) if (path := " ".join(["memora", *words[:count]])) in COMMANDS]
        options = COMMANDS[paths[0]].params if paths else []
        flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert not paths or {word for word in words if word.startswith("--")} <= flags | {"--help"}, line
    sections = "|".join({key.partition(".")[0] for key in KEYS})
    for key in re.findall(rf"`((?:{sections})\.[a-z_.]*[a-z])[` ]", text) * (page.stem != "python-api"):
        assert any(known == key or known.startswith(f"{key}.") for known in KEYS) or key.endswith(".py"), key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


def test_the_shell_completes_commands(cli, monkeypatch):
    monkeypatch.setenv("_MEMORA_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "memora tier s")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert cli().out.split() == ["set", "show"]


def test_every_export_resolves():
    assert all(getattr(memora_cli, name) for name in memora_cli.__all__)
    assert not hasattr(memora_cli, "Workspace")


def test_every_type_that_the_api_takes_or_returns_is_exported():
    public = GENERATOR["API"]["public_classes"]()
    assert [one for one in public if getattr(memora_cli, one.__name__, None) is not one] == []


def test_every_public_method_has_a_docstring():
    api = GENERATOR["API"]
    services = filter(api["is_service"], api["public_classes"]())
    methods = [one for owner in services for one in api["members"](owner) if one.function]
    assert [one.function.__qualname__ for one in methods if not one.doc] == []


def test_typed_keywords_name_every_field():
    assert set(memora_cli.MemoryFields.__annotations__) == set(FIELDS) - {"content"}


def test_every_dependency_has_both_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["dev"]
    assert [one for one in requirements if not re.search(">=.+,<", one)] == []


def test_bare_memora_lists_only_the_commands_to_start_with(cli):
    assert re.findall(r"(?m)^  (\w+)  ", cli().out) == PANELS["Start here"].split()


@pytest.mark.parametrize(
    ("typed", "meant"), [("forget", "delete"), ("remember", "add"), ("doctor", "status")]
)
def test_a_command_from_habit_suggests_the_right_one(cli, typed, meant):
    assert f"memora {meant}" in cli(typed, "something", code=2).err


def test_two_dashes_protect_a_file_name(cli, no_embedder):
    Path("-notes.jsonl").write_text('{"content": "Use tabs."}')

    cli("import", "--", "-notes.jsonl")
    assert len(cli.json("list")) == 1


def test_progress_never_runs_backwards(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", -1)
    with terminal.Reporter() as reporter:
        for done, total in [(5, 10), (6, 20), (20, 20), (1, 4)]:
            reporter.progress("Fetching", done, total)
    assert capsys.readouterr().err.splitlines() == [*["Fetching: 50%"] * 2, "Fetching: 100%", "Fetching…"]
