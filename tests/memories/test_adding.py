import pytest

from memora_cli import Conflict, InputError, Memora
from memora_cli.memories import indexing

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


def test_every_flag_lands_in_its_field(cli, no_embedder):
    flags = (
        "--uri team://pm --title Packages --type decision --trigger installing --term pnpm --term 包管理 "
        "--tag js --priority 1 --agent coder --user u1 --project shop --fact lockfile --topic tools "
        "--conversation c7 --participant ops --event-at 2024/5/31 --expires 2099-01-01 "
        "--path package.json --command npm --guard"
    )
    added = cli.json("add", "We use pnpm.", *flags.split(), "--example", "add lodash")
    assert added == cli.json("get", "team://pm") == cli.json("get", added["id"])
    assert {
        name: value for name, value in added.items() if name not in ("id", "created_at", "updated_at")
    } == {
        "uri": "team://pm",
        "content": "We use pnpm.",
        "title": "Packages",
        "type": "DECISION",
        "tags": ["js"],
        "facts": ["lockfile"],
        "topics": ["tools"],
        "trigger": "installing",
        "terms": ["pnpm", "包管理"],
        "priority": 1,
        "status": "active",
        "agent": "coder",
        "user": "u1",
        "project": "shop",
        "conversation": "c7",
        "participants": ["ops"],
        "examples": ["add lodash"],
        "paths": ["package.json"],
        "commands": ["npm"],
        "guard": True,
        "event_at": "2024-05-31T00:00:00Z",
        "expires_at": "2099-01-01T00:00:00Z",
    }
    printed = cli("get", "team://pm").text
    for value in (
        "Packages",
        "DECISION",
        "installing",
        "pnpm, 包管理",
        "js",
        "lockfile",
        "tools",
        "c7",
        "ops",
    ):
        assert value in printed
    assert "agent coder, user u1, project shop" in printed
    assert "Happened 2024-05-31 Expires 2099-01-01" in printed


def test_the_same_text_in_a_scope_is_one_memory(cli, no_embedder):
    assert cli("add", "We use pnpm.").out.startswith("Stored fact://we_use_pnpm_")
    assert cli("add", "-", stdin="We use pnpm.\r\n").out.startswith("Known already: ")
    assert "updated" in cli("add", "We use pnpm.", "--tag", "js").out
    cli("add", "We use pnpm.", "--project", "shop")
    assert [(one["project"], one["tags"]) for one in cli.json("list")] == [("shop", []), (None, ["js"])]


def test_the_same_text_added_meanwhile_by_another_process_is_still_one_memory(
    memora, no_embedder, monkeypatch
):
    def interrupted(*arguments):
        patch.undo()
        with Memora() as other:
            other.add("We use pnpm.", type="decision")
        return indexing.prepare(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(indexing, "prepare", interrupted)
        memora.add("We use pnpm.", tags=["js"])
    assert [(one.type, one.tags) for one in memora.memories.list()] == [("DECISION", ("js",))]


def test_another_text_under_a_taken_uri_points_to_update(cli, no_embedder):
    cli("add", "We use npm.", "--uri", "team://pm")
    assert "memora update team://pm" in cli("add", "We use pnpm.", "--uri", "team://pm", code=2).err
    assert cli.json("get", "team://pm")["content"] == "We use npm."


def test_a_uri_means_the_most_specific_visible_memory(memora, no_embedder):
    for scope in ({}, {"project": "shop"}, {"agent": "coder"}):
        memora.add(f"For {scope}", uri="team://x", **scope)
    assert memora.get("team://x").scope == (None, None, None)
    assert memora.get("team://x", project="shop").project == "shop"
    with pytest.raises(Conflict, match="means 2 memories"):
        memora.get("team://x", project="shop", agent="coder")


def test_a_very_similar_memory_is_mentioned_and_an_unrelated_one_is_not(cli):
    cli("add", "We use npm for packages.", "--uri", "team://npm")
    assert cli("add", "用户对花生过敏").err == ""
    assert "memora archive team://npm" in cli("add", "We moved to pnpm for packages.").err


def test_superseding_archives_the_old_memory_and_links_the_two(cli, no_embedder):
    cli("add", "We use npm.", "--uri", "team://npm")
    cli("add", "We use pnpm.", "--uri", "team://pnpm", "--supersedes", "team://npm")
    assert cli.json("get", "team://npm")["status"] == "archived"
    assert cli.json("history", "team://npm")[-1]["action"] == "superseded"
    assert "supersedes" in cli("graph", "show", "team://pnpm").out


def test_superseding_nothing_or_itself_stores_nothing(cli, no_embedder):
    cli("add", "We use npm.", "--uri", "team://npm")
    cli("add", "We use pnpm.", "--supersedes", "team://typo", code=2)
    cli("add", "We use npm.", "--supersedes", "team://npm", code=2)
    assert [one["status"] for one in cli.json("list")] == ["active"]


def test_saying_it_again_revives_an_archived_memory_but_not_a_suppressed_one(cli, no_embedder):
    uri = cli.json("add", "We use npm.")["uri"]
    cli("archive", uri)
    assert cli.json("add", "We use npm.")["status"] == "active"
    cli("suppress", uri)
    assert "memora activate" in cli("add", "We use npm.").err
    assert cli.json("get", uri)["status"] == "suppressed"


def test_a_credential_never_reaches_the_disk(cli, home, tmp_path, no_embedder):
    done = cli("add", f"The CI token is {TOKEN}", "--uri", "team://ci", "--fact", TOKEN)
    assert "GitHub token" in done.err
    cli("update", "team://ci", "--title", TOKEN, "--add-term", TOKEN)
    cli("import", "-", stdin=f'{{"content": "Imported {TOKEN}"}}')
    cli("recall", f"is {TOKEN} the CI token?")
    assert cli.json("get", "team://ci")["content"] == "The CI token is [redacted]"
    for file in home.glob("memora.db*"):
        assert TOKEN[4:24].lower().encode() not in file.read_bytes().lower()


def test_keep_secrets_stores_the_text_as_it_is(cli, no_embedder):
    assert cli.json("add", TOKEN, "--keep-secrets")["content"] == TOKEN


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"content": " "}, "content is empty"),
        ({"content": "x" * 1_000_001}, "at most 1 MB"),
        ({"uri": "no-domain"}, "domain://path"),
        ({"type": "opinion"}, "type must be"),
        ({"priority": -1}, "priority must be"),
        ({"event_at": "01/02/2024"}, "day or its month"),
        ({"tgas": ["a"]}, 'Did you mean "tags"'),
    ],
)
def test_a_bad_field_is_named(memora, no_embedder, fields, cause):
    with pytest.raises(InputError, match=cause):
        memora.add(**{"content": "Fine."} | fields)
    assert memora.memories.count() == 0
