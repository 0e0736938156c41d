import pytest

from memora_cli import Example, InputError

pytestmark = pytest.mark.usefixtures("no_embedder")

URI = "team://git/push"
TOKEN = "ghp_" + "a1B2c3D4e5" * 4


def test_flags_store_cues_and_get_shows_them(cli):
    cues = ["--example", "推到主分支", "--path", "./src/**", "--command", "git push", "--guard"]
    cli("add", "Never force-push.", "--uri", URI, *cues)
    stored = cli.json("get", URI)
    assert [stored[name] for name in ("examples", "paths", "commands", "guard")] == [
        ["推到主分支"],
        ["src/**"],
        ["git push"],
        True,
    ]
    assert "Examples 推到主分支 Paths src/** Commands git push Guard turns back" in cli("get", URI).text


def test_cues_are_edited_one_by_one_and_rolled_back(cli, memora):
    named = {"text": "Ship it", "for": "Never force-push"}
    first = memora.add(
        "Never force-push.", uri=URI, examples=[named, "publish"], paths="Makefile", guard=True
    )
    assert first.examples == (Example("Ship it", "Never force-push"), Example("publish"))
    assert cli.json("get", URI)["examples"] == [named, "publish"]
    done = cli("update", URI, "--remove-example", "ship it", "--add-path", "makefile", "--no-guard")
    assert "- example: Ship it (for: Never force-push)" in done.text
    assert not done.err
    second = memora.get(URI)
    assert (second.examples, second.paths, second.guard) == (
        (Example("publish"),),
        ("Makefile", "makefile"),
        False,
    )
    back = memora.memories.rollback(URI)
    assert (back.examples, back.paths, back.guard) == (first.examples, first.paths, True)
    cli("status", "--check")


def test_adding_a_known_text_adds_its_examples_and_keeps_its_guard(memora):
    memora.add("Never force-push.", examples=["publish"], guard=True)
    again = memora.add("Never force-push.", examples=[Example("ship it"), "publish"])
    assert ([one.text for one in again.examples], again.guard) == (["publish", "ship it"], True)


def test_secrets_in_cues_are_redacted(memora):
    examples = [{"text": f"use {TOKEN}", "for": TOKEN}]
    memory = memora.add("Log in first.", examples=examples, commands=[f"gh auth {TOKEN}"])
    assert memory.examples == (Example("use [redacted]", "[redacted]"),)
    assert memory.commands == ("gh auth [redacted]",)


def test_delete_erases_cues_and_passages_from_the_file(memora, home):
    memora.add(
        "- Never force-push.\n- Ask the quokka first.",
        uri=URI,
        examples=["overwrite the zebra branch"],
        paths=["okapi/**"],
    )
    memora.add("- Use tabs.\n- Use pnpm.", examples=["indent this"])
    memora.recall("please overwrite the zebra branch")
    memora.memories.delete(URI)
    memora.close()
    left = b"".join(path.read_bytes() for path in home.glob("*.db*"))
    assert b"zebra" not in left
    assert b"quokka" not in left
    assert b"okapi" not in left


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"examples": [{"prompt": "x"}]}, 'an object with "text"'),
        ({"examples": [["x"]]}, "must be text, not a list"),
        ({"paths": ["src\\"]}, "must be a glob"),
        ({"commands": ["git\npush"]}, "must be one line"),
        ({"guard": "maybe"}, "true or false"),
    ],
)
def test_a_bad_cue_is_refused(memora, fields, message):
    with pytest.raises(InputError, match=message):
        memora.add("Never force-push.", **fields)
