import sys
from pathlib import Path

import pytest
from helpers.turns import chat, region, roles_of, store, text_of

from memora_cli import Conflict

pytestmark = pytest.mark.usefixtures("no_embedder")

INPUT = '[[block]]\nregion = "input"\n'


def saying(text):
    return f'[[block]]\ntext = "{text}"\n{INPUT}'


@pytest.fixture
def framework(cli):
    return lambda *arguments, **options: cli("context", "framework", *arguments, **options)


@pytest.fixture
def rules(cli):
    return lambda *arguments: text_of(cli.json("context", "compile", "hi", *arguments), "system")


def publish(memora, source, **target):
    memora.context.frameworks.edit(source, **target)
    return memora.context.frameworks.publish(**target).version


def test_a_draft_has_no_effect_until_it_is_published(cli, framework, rules):
    default = rules()
    framework("edit", "--file", "-", stdin=saying("你是{{ agent }}。"))
    assert rules() == default
    assert "你是sample-agent。" in framework("preview").out
    framework("publish")
    assert rules("--agent", "{{user}}") == "你是{{user}}。"
    assert cli.json("context", "manifest", "last")["framework_version"] == 1
    assert "no draft" in framework("publish", code=2).err


def test_restore_fills_the_draft_and_asks_before_losing_one(cli, memora, framework, rules):
    publish(memora, saying("one"))
    publish(memora, saying("two"))
    framework("restore", 1)
    assert rules() == "two"
    listed = [(one["version"], one["state"]) for one in cli.json("context", "framework", "list")]
    assert listed == [(None, "draft"), (2, "active"), (1, "replaced"), (0, "replaced")]
    framework("publish")
    assert rules() == "one"
    memora.context.frameworks.edit(saying("unsaved"))
    assert "--yes" in framework("restore", 0, code=2).err
    framework("restore", 0, "--yes")
    assert framework("show").out == framework("show", 0).out
    assert "no framework version" in framework("restore", 10**30, code=2).err


def test_the_most_specific_framework_applies(memora, framework, rules):
    publish(memora, saying("both"), agent="mia", scene="group")
    publish(memora, saying("agent"), agent="mia")
    publish(memora, saying("scene"), scene="group")
    publish(memora, saying("all"))
    asked = [(agent, scene) for agent in ("mia", "bo") for scene in ("group", "direct")]
    assert [rules("--agent", agent, "--scene", scene) for agent, scene in asked] == [
        "both",
        "agent",
        "scene",
        "all",
    ]
    framework("remove", "--agent", "mia", "--yes")
    assert rules("--agent", "mia") == "all"


def test_only_the_latest_thirty_versions_are_kept(memora):
    for n in range(32):
        publish(memora, saying(n))
    assert [one.edition.version for one in memora.context.frameworks.list()] == [*range(32, 2, -1), 0]


def test_the_framework_decides_what_is_used_and_in_which_order(cli, memora):
    store(memora, "c", *chat(1))
    memora.context.personas.set("A pirate.", agent="*")
    source = f"""{INPUT}
        [[block]]
        text = "Off."
        enabled = false
        [[block]]
        region = "agent_persona"
        role = "system"
        text = "Stay in role:"
    """
    publish(memora, source)
    request = cli.json("context", "compile", "hi", "--conversation", "c")
    assert roles_of(request) == ["user", "system"] and text_of(request) == "hi\nStay in role:\n\nA pirate."
    assert "no block" in region(request, "history")["detail"]


def test_preview_uses_sample_data_and_nothing_stored(cli, memora, framework):
    memora.add("Deploys are on Mondays.")
    memora.context.personas.set("A pirate.", agent="mia")
    shown = framework("preview", "--agent", "mia").text
    assert "You are mia" in shown and "Tuesdays" in shown and "Mondays" not in shown and "pirate" not in shown
    assert cli.json("context", "manifest") == []


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("[[block", "not valid TOML"),
        ("rules = 1", "list of [[block]]"),
        ('[[block]]\ntext = "hi"', 'region = "input"'),
        (INPUT * 2, "input 2 times"),
        (INPUT + 'scene = "group"', "in the direct scene"),
        (INPUT + '[[block]]\nregion = "history"', "history before input"),
        (INPUT + '[[block]]\nregion = "documents"\nrole = "system"', "never sent as system"),
        (INPUT + '[[block]]\nregion = "memories"', "region must be one of"),
        (INPUT + "[[block]]\ntxt = 1", "no key txt"),
        (INPUT + "[[block]]\ntext = 1", "text in quotes"),
        (INPUT + "[[block]]", "needs a text or a region"),
        (INPUT + 'text = "Q:"', "takes no text"),
        (saying("{{memories}}"), "no variable memories"),
    ],
)
def test_a_faulty_draft_is_kept_but_never_published(framework, source, complaint):
    assert complaint in framework("edit", "--file", "-", stdin=source).err
    assert complaint in framework("publish", code=2).err
    assert framework("show").out.strip() == source.strip()


def test_edit_hands_the_current_framework_to_the_editor(framework, monkeypatch):
    Path("editor.py").write_text(
        "import sys, pathlib\nfile = pathlib.Path(sys.argv[1])\n"
        "file.write_text(file.read_text().replace('You are', 'Thou art'))"
    )
    monkeypatch.setenv("VISUAL", f"{sys.executable} editor.py")
    assert "publish --agent mia" in framework("edit", "--agent", "mia").out
    assert "Thou art mia" in framework("preview", "--agent", "mia").out


def test_an_edit_does_not_overwrite_one_made_meanwhile(memora):
    frameworks = memora.context.frameworks
    began = frameworks.get()
    frameworks.edit(saying("theirs"))
    with pytest.raises(Conflict):
        frameworks.edit(saying("mine"), since=began)
    assert "theirs" in frameworks.get().source
