"""Learning from past sessions, and going through the finds."""

import hashlib
import sys

import pytest
from helpers.llm_server import Fault
from helpers.sessions import asked, fixed, on, refusal, repository, review
from helpers.transcripts import call, claude, codex, gemini, write

from memora_cli.text.estimate import estimate_tokens

pytestmark = pytest.mark.usefixtures("no_embedder")


def model(request):
    """Writes the pnpm lesson once, and afterwards points to it."""
    data = asked(request)
    cited = [item["number"] for item in data["messages"] if "pnpm" in item.get("user", "")]
    grounds = {"messages": cited, "quotes": ["Use  pnpm, not npm", "words that nobody said"]}
    if known := [entry["id"] for entry in data["known"] if "pnpm" in str(entry)]:
        return {"memories": [{"action": "nothing", "target": known[0]} | grounds]}
    lesson = {"content": "Use pnpm, not npm.", "type": "PREFERENCE", "guard": True}
    cues = {"commands": ["npm install"], "paths": ["package.json", "gone/**"]}
    cues["examples"] = ["add lodash", "install the date library"]
    return {"memories": [lesson | grounds | cues] if cited else []}


def texts(llm):
    return [item.get("user") for request in llm.requests for item in asked(request)["messages"]]


ONE_SESSION_A_CALL = ("--set", "extraction.max_input_tokens=200")


def test_only_this_projects_sessions_are_found_in_all_three_agents(cli, shop, memora, session, tmp_path):
    user, hello = tmp_path / "user", claude("user", "hello")
    session("here", hello, folder=shop / "removed" / "worktree")
    session("clone", hello, folder=repository(tmp_path / "copy", "https://example.com/team/shop"))
    session("namesake", hello, folder=repository(tmp_path / "other" / "shop"))
    session("subagent", hello | {"isSidechain": True})
    for name, meta in {
        "codex": {"cwd": str(shop)},
        "moved": {"cwd": "/gone", "git": {"repository_url": "https://example.com/team/shop.git"}},
        "helper": {"cwd": str(shop), "source": {"subagent": "review"}},
        "elsewhere": {"cwd": str(tmp_path)},
    }.items():
        entries = (
            codex("session_meta", id=name, **meta),
            codex("event_msg", type="user_message", message="hi"),
        )
        write(user / ".codex" / "sessions" / "2026" / "03" / f"rollout-{name}.jsonl", *entries)
    for name, folder in {
        "old": hashlib.sha256(bytes(shop)).hexdigest(),
        "new": "shop",
        "not": "blog",
    }.items():
        entries = {"sessionId": name, "projectHash": "0"}, gemini("1", "user", "你好")
        write(user / ".gemini" / "tmp" / folder / "chats" / "session-1.jsonl", *entries)
    write(user / ".gemini" / "tmp" / "shop" / ".project_root", str(shop))
    ours = {"here", "clone", "codex", "moved", "old", "new"}
    assert {one.id for one in memora.conversations.sessions()} == ours
    assert cli.json("conversation", "learn")["messages"] == 6
    assert {one["id"] for one in cli.json("conversation", "list", "--here")} == ours


def test_recent_gives_the_latest_prompts_and_actions(session, memora, shop):
    session("a", *refusal("No."), call("e", "Edit", file_path=str(shop / "app.py")))
    assert [tuple(one) for one in memora.conversations.recent(3)] == [
        ("", "app.py", ""),
        ("No.", "", ""),
        ("install the date library", "", ""),
    ]


def test_without_an_llm_what_was_corrected_repeatedly_is_one_find_and_ranks_first(cli, session):
    session("rule", claude("user", "From now on write commit messages in English."))
    session("once", *refusal("Don't touch the changelog."), *fixed("tests/a.py"))
    session("opposite", *refusal("No, use npm, not pnpm."), *fixed("tests/b.py"))
    for name, reason in enumerate(
        ["No, use pnpm, not npm.", "we use pnpm here, never npm", "用 pnpm，不要用 npm"]
    ):
        session(str(name), *refusal(reason))
    assert cli.json("conversation", "learn")["count"] == 3
    pnpm, fix, rule = cli.json("review")["finds"]
    assert [one["sessions"] for one in (pnpm, fix, rule)] == [3, 2, 1]
    assert {one["conversation"] for one in pnpm["evidence"]} == {"0", "1", "2"}
    assert pnpm["commands"] == ["npm install"]
    assert ("uv run pytest" in fix["content"], fix["commands"]) == (True, ["pytest"])
    assert "in 3 sessions" in cli("review").out
    assert cli.json("list") == []


def test_learning_again_adds_evidence_and_never_brings_back_what_was_judged(cli, session):
    for name in "ab":
        session(name, *refusal("No, use pnpm, not npm."))
    cli("conversation", "learn")
    session("c", *refusal("Use pnpm, not npm!"))
    assert cli.json("conversation", "learn")["count"] == 0
    assert [one["sessions"] for one in cli.json("review")["finds"]] == [3]
    cli("review", "reject", "--all")
    session("d", *refusal("No, use pnpm, not npm."))
    assert cli.json("conversation", "learn")["count"] == 0


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.usefixtures("review_all")
def test_a_shared_find_takes_its_cues_but_no_prompt_to_the_teams_folder(cli, session, shop, llm, at_once):
    llm.default = model
    for name in "ab":
        session(name, *refusal("No, use pnpm, not npm."))
    assert "install the date library" in cli.json("conversation", "learn", "--yes")["finds"][0]["examples"]
    cli("review", "accept", "--all", *["--shared"] * at_once)
    [memory] = cli.json("list")
    if not at_once:
        cli("update", memory["uri"], "--shared")
    cli("sync")
    assert cli.json("get", memory["uri"])["examples"] == ["add lodash", "install the date library"]
    text = "".join(file.read_text() for file in (shop / ".memora").rglob("*pnpm*.md"))
    assert ("npm install" in text, "date library" in text) == (True, False)


def test_a_forked_session_is_no_repetition(cli, session):
    entries = [
        one | {"timestamp": f"2026-03-04T10:00:0{at}Z"} for at, one in enumerate(refusal("No, use pnpm."))
    ]
    session("a", *entries)
    session("fork", *entries, claude("user", "and now the docs"))
    assert cli.json("conversation", "learn")["count"] == 0


def test_nothing_is_stored_or_sent_before_the_user_agrees(cli, session, llm):
    session("a", *refusal("No, use pnpm, not npm."))
    assert "Would send what you typed in 1 past session" in cli("conversation", "learn", "--dry-run").text
    assert "--yes" in cli("conversation", "learn", code=2).err
    assert (cli.json("conversation", "list"), llm.calls) == ([], 0)
    assert (cli.json("conversation", "learn", "--llm", "none")["messages"], llm.calls) == (3, 0)


@pytest.mark.usefixtures("review_all")
def test_the_llm_gets_all_that_was_typed_and_its_finds_wait_with_cues_and_evidence(cli, session, llm):
    llm.default = model
    for name in "abc":
        session(name, claude("user", "too slow."), *refusal("No, use pnpm, not npm."))
    cli("conversation", "learn", "--llm", "none")
    done = cli.json("conversation", "learn", "--yes", *ONE_SESSION_A_CALL)
    assert (done["llm_calls"], done["stretches"], done["left"]) == (3, 9, 0)
    assert texts(llm).count("too slow.") == 3
    assert asked(llm.requests[0])["messages"][2]["refused"] == "npm install dayjs"
    [find] = cli.json("review")["finds"]
    assert (find["content"], find["sessions"], find["guard"]) == ("Use pnpm, not npm.", 3, False)
    assert (find["commands"], find["paths"]) == (["npm install"], ["package.json"])
    assert [evidence["quote"] for evidence in find["evidence"]] == ["Use pnpm, not npm"] * 3
    assert cli.json("conversation", "learn")["llm_calls"] == 0
    assert cli.json("conversation", "extract", "a")["llm_calls"] == 0
    cli("review", "accept", "--all")
    session("d", *refusal("No, use pnpm, not npm."))
    assert cli.json("conversation", "learn", "--yes")["count"] == 0
    [memory] = cli.json("list")
    assert memory["commands"] == ["npm install"]
    assert all(memory["uri"] in cli("conversation", "show", name).out for name in "abcd")


def test_small_sessions_share_a_request_with_the_last_replies_the_fixes_and_the_rule_files(
    cli, session, shop, llm
):
    (shop / "CLAUDE.md").write_text("# Releases\n\nShip on Tuesdays only.\n")
    cli("import", "CLAUDE.md")
    llm.default = {"memories": []}
    replies = [claude("assistant", "Let me look."), claude("assistant", "All pass.")]
    session("a", *on(1, [*fixed("tests/a.py"), *replies]))
    session("b", *on(2, [claude("user", "Start. " + "a pasted line\n" * 5000 + "End.")]))
    cli("conversation", "learn", "--yes")
    [data] = map(asked, llm.requests)
    prompt, fix, reply, paste = data["messages"]
    assert (prompt["user"], reply["agent"], paste["session"]) == ("run the tests", "All pass.", 2)
    assert (fix["failed"], fix["worked"]) == ("pytest tests/a.py", "uv run pytest tests/a.py")
    assert (paste["user"][:6], paste["user"][-4:], len(paste["user"]) < 7000) == ("Start.", "End.", True)
    assert "Ship on Tuesdays only." in data["known"][0]["rule"]


def test_a_forks_copy_of_its_history_is_not_sent_again(cli, session, llm):
    llm.default = {"memories": []}
    entries = [*refusal("No, use pnpm."), claude("user", "and now the docs")]
    session("original", *on(1, entries[:-1]))
    cli("conversation", "learn", "--yes")
    session("fork", *on(1, entries))
    cli("conversation", "learn", "--yes")
    assert (texts(llm).count("No, use pnpm."), texts(llm)[-1]) == (1, "and now the docs")


def test_two_stores_send_the_same_requests(cli, session, llm, tmp_path):
    llm.default = model
    for day, name in enumerate("abc", 1):
        session(name, *on(day, refusal("No, use pnpm, not npm.")))
    for store in ("first", "second"):
        cli("add", "Ship on Tuesdays.", "--here", "--db", tmp_path / store)
        cli("conversation", "learn", "--yes", "--db", tmp_path / store, *ONE_SESSION_A_CALL)
    sent = [request.text for request in llm.requests]
    assert (len(sent), sent[:3]) == (6, sent[3:])


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.usefixtures("review_all")
def test_a_reversed_find_gives_way_unless_a_person_edited_it(cli, memora, session, llm, edited):
    llm.reply(model)
    session("a", *on(1, refusal("No, use pnpm, not npm.")))
    [first] = cli.json("conversation", "learn", "--yes")["finds"]
    if edited:
        memora.learning.edit(first["id"], title="Mine")
    llm.reply({"memories": [{"content": "Use bun.", "messages": [1], "action": "supersede", "target": "k1"}]})
    session("b", *on(2, [claude("user", "we use bun now")]))
    cli("conversation", "learn", "--yes")
    waiting = {find["content"] for find in cli.json("review")["finds"]}
    assert waiting == ({"Use bun.", first["content"]} if edited else {"Use bun."})


def test_the_budget_goes_to_the_latest_sessions_and_the_next_run_goes_on(cli, session, llm):
    llm.default = model
    session(
        "old", *on(1, [claude("user", f"show table {number}, " + "in full " * 20) for number in range(12)])
    )
    session("new", *on(2, refusal("No, use pnpm, not npm.")))
    plan = cli.json("conversation", "learn", "--dry-run", "--budget", 2000)
    done = cli.json("conversation", "learn", "--yes", "--budget", 2000)
    assert (done["stretches"], done["left"]) == (plan["stretches"], plan["left"])
    assert sum(estimate_tokens(request.text) for request in llm.requests) <= plan["tokens"] <= 2000
    assert (done["count"], done["left"] > 0) == (1, True)
    assert cli.json("conversation", "learn", "--yes")["stretches"] == done["left"]


@pytest.mark.parametrize("failure", [Fault(401), "I am not sure."])
@pytest.mark.usefixtures("review_all")
def test_a_failed_call_keeps_the_finished_work_and_is_made_again(cli, session, llm, failure):
    llm.default = model
    llm.reply(model, model, failure)
    for name in "abc":
        session(name, *refusal("No, use pnpm, not npm."))
    cli("conversation", "learn", "--yes", *ONE_SESSION_A_CALL, code=3)
    assert [find["sessions"] for find in cli.json("review")["finds"]] == [2]
    cli("conversation", "learn", "--yes", *ONE_SESSION_A_CALL)
    assert [find["sessions"] for find in cli.json("review")["finds"]] == [3]
    assert llm.requests[2].text == llm.requests[3].text


def test_a_deleted_conversation_comes_back_only_by_a_persons_import(cli, memora, session):
    history = [claude("user", "the okapi is asleep"), claude("assistant", "Let it sleep.")]
    file = session("a", *on(1, history[:1]))
    cli("conversation", "import", file, "--last-reply", "Let it sleep.")
    cli("conversation", "delete", "a", "--yes")
    session("a", *on(1, [*history, claude("user", "wake the okapi")]))
    session("resumed", *on(1, [*history, claude("user", "now the docs")]))
    cli("conversation", "learn")
    cli("conversation", "learn", file)
    cli("conversation", "import", file, "--conversation", "a", "--skip-deleted", "--last-reply", "okapi")
    assert [conversation["id"] for conversation in cli.json("conversation", "list")] == ["resumed"]
    assert [message.content for message in memora.conversations.show("resumed").messages] == ["now the docs"]
    assert [session.id for session in memora.conversations.sessions()] == ["resumed"]
    assert cli.json("conversation", "import", file)["added"] == 3
    assert len(memora.conversations.sessions()) == 2


@pytest.mark.parametrize("by_folder", [False, True])
def test_projects_whose_folders_have_one_dashed_name_keep_their_sessions(
    cli, session, tmp_path, monkeypatch, by_folder
):
    folders = {"nested": repository(tmp_path / "acme" / "api"), "dashed": repository(tmp_path / "acme-api")}
    files = [session(name, claude("user", name), folder=folder) for name, folder in folders.items()]
    for name, folder in folders.items():
        monkeypatch.chdir(folder)
        cli("conversation", "learn", *([files[0].parent] if by_folder else []))
        assert [conversation["id"] for conversation in cli.json("conversation", "list", "--here")] == [name]


def test_an_invented_lesson_says_so_and_a_known_one_is_not_proposed(cli, session, llm):
    cli("add", "Use pnpm, not npm.", "--here")
    session("a", *refusal("No, use pnpm, not npm."))
    lessons = ["Use pnpm, not npm.", "The staging port is 8443."]
    llm.reply({"memories": [{"content": text, "messages": [2]} for text in lessons]})
    [find] = cli.json("conversation", "learn", "--yes")["finds"]
    assert find["doubt"] == 'its evidence doesn\'t say "8443"'


def test_given_files_are_read_and_a_bad_one_in_a_folder_is_named(cli, shop, tmp_path):
    write(tmp_path / "saved" / "notes.json", {"content": "a memory"})
    write(tmp_path / "saved" / "a.jsonl", *refusal("From now on use pnpm."))
    done = cli("conversation", "learn", tmp_path / "saved")
    assert ("1 new find" in done.text, "notes.json holds no conversation" in done.err) == (True, True)
    assert "cannot read" in cli("conversation", "learn", "missing.jsonl", code=2).err


def test_review_at_a_terminal_goes_through_the_finds_one_at_a_time(cli, shop, tmp_path):
    for rule in ("ship on Tuesdays", "use tabs", "drop Python 3.9", "adopt Kafka", "hire a cat"):
        cli("conversation", "add", "c", f"We decided to {rule}.")
    cli("conversation", "extract", "c")
    assert "[a]ccept, [e]dit" in review("what", "h", "r", "s", "e", "我们用 Kafka。", "accept", "q")
    assert {one["content"] for one in cli.json("list")} == {
        "We decided to ship on Tuesdays.",
        "我们用 Kafka。",
    }
    [shared] = (shop / ".memora").rglob("*ship*.md")
    assert "ship on Tuesdays" in shared.read_text()
    editor = tmp_path / "editor.py"
    editor.write_text("import sys\nfile = open(sys.argv[1], 'a')\nfile.write('It is out of support.')")
    review("e", EDITOR=f"{sys.executable} {editor}")
    assert [one["content"] for one in cli.json("review")["finds"]] == [
        "We decided to drop Python 3.9.\nIt is out of support.",
        "We decided to hire a cat.",
    ]
