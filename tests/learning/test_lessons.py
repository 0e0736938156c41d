"""What becomes active by itself, undoing that, retiring, and the model's verdicts."""

import json
from datetime import timedelta

import pytest
from helpers.sessions import asked, fixed, on, review
from helpers.transcripts import call, claude, result

from memora_cli.learning import retiring
from memora_cli.memory import iso, utc_now
from memora_cli.store import finds
from memora_cli.store.filters import Filter

SQUASH = "Squash the commits before merging."
SAID = "please squash the commits before merging"
PYTEST = "`pytest` is not found. Run the tests with `uv run pytest`."


def known(request, words):
    return next(entry["id"] for entry in asked(request)["known"] if words in str(entry))


@pytest.fixture
def teach(cli, session, llm):
    """Have one more session, and have the model make an entry of all of it. `about` names a known entry."""
    days = iter(range(1, 29))

    def teach(said, content=None, *, about=None, beside=lambda request: {}, **fields):
        def answer(request):
            entry = {"content": content, "messages": [item["number"] for item in asked(request)["messages"]]}
            entry |= {"target": known(request, about)} if about else {}
            return {"memories": [entry | fields] if content or about else []} | beside(request)

        llm.reply(answer)
        day = next(days)
        session(f"s{day}", *on(day, [claude("user", said)] if isinstance(said, str) else said))
        return cli.json("conversation", "learn", "--yes")["finds"]

    return teach


def active(cli):
    return [memory["content"] for memory in cli.json("list") if memory["status"] == "active"]


@pytest.mark.parametrize(("is_habit", "facts"), [(True, [[]]), (False, [])])
def test_a_habit_stands_without_a_reason_that_nobody_gave(teach, cli, shop, is_habit, facts):
    teach(SAID, SQUASH, habit=is_habit, facts=["The audit of 2019 found 412 broken builds on Jenkins."])
    assert [memory["facts"] for memory in cli.json("list")] == facts


def test_a_typed_lesson_is_active_dated_personal_and_never_a_guard(teach, cli, shop, monkeypatch):
    monkeypatch.setenv("MEMORA_SCOPE__USER", "ann")
    cli("init", "--yes", "--no-connect")
    teach(SAID, SQUASH, quotes=["Squash the commits, before merging"], guard=True, priority=0, habit=True)
    cli("sync")
    [lesson] = cli.json("list")
    assert (lesson["status"], lesson["guard"], lesson["priority"]) == ("active", False, 2)
    assert (lesson["user"], lesson["project"].endswith("shop"), lesson["tags"]) == ("ann", True, ["habit"])
    assert lesson["event_at"].startswith("2026-03-01")
    assert not any("Squash" in file.read_text() for file in (shop / ".memora").rglob("*.md"))


@pytest.mark.usefixtures("no_embedder")
@pytest.mark.parametrize(
    "message",
    [
        f"what does this mean?\n```\n{SAID}\n```",
        f"what does this mean?\n> {SAID}",
        f"what does this mean?\n2026-03-04 10:00:01 {SAID}",
        f"what does this mean?\n<tool-output>\n{SAID}\n</tool-output>",
        f"the other agent said: {SAID}",
        f"I got this feedback on the branch:\n\nNice work.\n\n{SAID}",
        f'the ticket has "{SAID}" in it',
        f"Go ahead.\n\n# Plan\n\n{SAID}",
        f"日志如下：\n{SAID}",
        "look at this\n\n" + "Some long document. " * 90 + SAID,
    ],
)
def test_a_lesson_from_pasted_text_waits_even_with_a_real_quote(teach, cli, message):
    [find] = teach(message, SQUASH, quotes=[SAID, message.split("\n")[0]])
    assert (bool(find["doubt"]), active(cli)) == (True, [])


@pytest.mark.parametrize(
    ("said", "fields"),
    [
        (SAID, {"quotes": ["words that nobody said"]}),
        (SAID, {"quotes": [SAID], "pasted": True}),
        ([claude("user", "what is for lunch today"), claude("assistant", SQUASH)], {"quotes": ["for lunch"]}),
        ([claude("user", "hello there"), claude("assistant", SQUASH)], {"quotes": [SQUASH]}),
    ],
)
def test_a_lesson_that_the_users_own_words_do_not_bear_on_waits(teach, said, fields):
    [find] = teach(said, SQUASH, **fields)
    assert "nothing that a user said" in find["doubt"]


@pytest.mark.parametrize(
    ("said", "lesson"),
    [
        (f"it printed:\n```\nmerged 9 commits\n```\n{SAID}", SQUASH),
        (f"{SAID}, and sign the commit", "Before merging: 1) squash the commits; 2) sign the commit."),
        ("怎么又把好几个提交直接合进去了？合并前先压成一个", "合并前把提交压成一个。"),
    ],
)
def test_the_users_words_count_beside_a_paste_and_in_chinese(teach, cli, said, lesson):
    teach(said, lesson, quotes=[said[-8:]])
    assert active(cli) == [lesson]


@pytest.mark.usefixtures("no_embedder")
def test_a_pasted_lesson_becomes_active_once_the_user_says_it(teach, cli):
    teach(f"> {SAID}", SQUASH, quotes=[SAID])
    teach(f"> {SAID}", about=SQUASH, action="nothing", quotes=[SAID])
    assert active(cli) == []
    teach(SAID, about=SQUASH, action="nothing", quotes=[SAID])
    assert (active(cli), cli.json("review")["finds"]) == ([SQUASH], [])


@pytest.mark.usefixtures("no_embedder")
def test_a_failure_becomes_a_lesson_in_the_second_session_that_has_it(teach, cli):
    [find] = teach([claude("user", "go on"), *fixed("tests/a.py")[1:]], PYTEST)
    assert "only one session" in find["doubt"]
    other = [call("a", command="make docs"), result("a", "no rule", failed=True)]
    other += [call("b", command="make docs -C site"), result("b", "ok")]
    teach([claude("user", "next"), *other], about="pytest", action="nothing")
    assert active(cli) == []
    teach([claude("user", "more"), *fixed("tests/b.py")[1:]], about="pytest", action="nothing")
    assert (active(cli), cli.json("review")["finds"]) == ([PYTEST], [])


@pytest.mark.usefixtures("no_embedder", "review_all")
def test_a_setting_keeps_all_for_review(teach, cli):
    teach(SAID, SQUASH, quotes=[SAID])
    teach(SAID, about=SQUASH, action="nothing", quotes=[SAID])
    assert (active(cli), cli.json("review")["finds"][0]["sessions"]) == ([], 2)


@pytest.mark.usefixtures("no_embedder")
def test_habits_are_listed_by_their_sessions_and_a_long_text_is_none(teach, memora):
    teach(SAID, SQUASH, habit=True)
    teach("answer in short sentences", "Answer in short sentences.", habit=True)
    teach("keep the log tidy", "Keep the log tidy. " * 12, habit=True)
    teach("one commit, please", about=SQUASH, action="nothing")
    habits = finds.habits(memora.workspace.db, Filter())
    assert [habit.content for habit in habits] == [SQUASH, "Answer in short sentences."]


@pytest.mark.usefixtures("no_embedder")
def test_a_short_lesson_becomes_a_habit_in_its_third_session(teach, memora):
    teach(SAID, SQUASH)
    for habits in (0, 1):
        teach("one commit, please", about=SQUASH, action="nothing")
        assert len(finds.habits(memora.workspace.db, Filter())) == habits


@pytest.mark.usefixtures("no_embedder")
def test_the_rule_file_of_an_agent_that_is_not_used_neither_hides_nor_retires_a_lesson(teach, cli, shop, llm):
    teach(SAID, SQUASH)
    (shop / "GEMINI.md").write_text(f"# Git\n\n{SQUASH} Sign each of them.\n")
    cli("import", "GEMINI.md")
    teach("sign the commits")
    assert "Sign each" not in llm.requests[-1].text
    assert SQUASH in active(cli)


@pytest.mark.parametrize("named", [{}, {"about": "quash", "action": "supersede"}])
def test_what_contradicts_a_rule_file_waits_and_leaves_it_alone(teach, cli, shop, named):
    rule = "We keep a full history, since bisecting needs it. Never squash the commits before merging."
    (shop / "CLAUDE.md").write_text(f"# Git\n\n{rule} Each of them has to build and pass on its own.\n")
    cli("import", "CLAUDE.md")
    before = cli.json("list")
    [find] = teach(SAID, SQUASH, **named)
    assert (bool(find["doubt"]), cli.json("list")) == (True, before)


@pytest.mark.usefixtures("no_embedder")
@pytest.mark.parametrize("kept", [False, True])
def test_a_reversed_lesson_is_superseded_unless_a_person_kept_it(teach, cli, kept):
    [first] = teach(SAID, SQUASH)
    if kept:
        assert "Kept" in cli("review", "accept", first["id"]).out
    new = "Rebase the commits, and keep them apart."
    [second] = teach("rebase the commits now and keep them apart", new, about=SQUASH, action="supersede")
    assert active(cli) == [SQUASH if kept else new]
    cli("review", "reject", second["id"])
    assert active(cli) == [SQUASH]


@pytest.mark.parametrize("said", [SAID, f"> {SAID}"], ids=["active", "waiting"])
def test_what_was_rejected_is_not_learned_again_in_other_words(teach, cli, llm, said):
    [find] = teach(said, SQUASH)
    cli("review", "reject", find["id"])
    assert teach(SAID, "Before you merge, squash your commits.") == []
    assert [entry["rejected"] for entry in asked(llm.requests[-1])["known"]] == [SQUASH]
    assert teach(SAID, "Make one commit of a branch.", about=SQUASH, action="update") == []
    assert (active(cli), cli.json("review")["finds"]) == ([], [])


@pytest.mark.usefixtures("no_embedder")
def test_review_lists_new_lessons_to_keep_edit_share_or_reject(teach, cli, shop):
    for text in ("Use tabs in scripts.", "Answer in short sentences.", "Sort the imports.", SQUASH):
        teach(text.lower(), text, quotes=[text])
    cli("review", "reject", "--all")
    [newest, *_] = cli.json("review")["lessons"]
    assert (newest["content"], newest["evidence"][0]["quote"]) == (SQUASH, SQUASH)
    assert "4 lessons became active" in cli("review").text
    assert "[k]eep" in review("k", "h", "e", "Answer briefly.", "k", "r")
    assert set(active(cli)) == {SQUASH, "Sort the imports.", "Answer briefly."}
    assert "Sort the imports." in next((shop / ".memora").rglob("*sort*.md")).read_text()
    assert cli.json("review")["lessons"] == []


@pytest.mark.usefixtures("no_embedder")
@pytest.mark.parametrize("reworded", [False, True])
def test_a_lesson_that_the_rule_file_took_over_retires_and_can_come_back(teach, cli, shop, reworded):
    def covered(request):
        pair = {"lesson": known(request, "'lesson'"), "rule": known(request, "'rule'")}
        return {"covered": [pair] if reworded else []}

    [lesson] = teach(SAID, SQUASH)
    (shop / "CLAUDE.md").write_text(f"# Git\n\n{'A branch lands as one commit.' if reworded else SQUASH}\n")
    cli("import", "CLAUDE.md")
    teach("fix the typo", beside=covered)
    [retired] = cli.json("review")["retired"]
    assert (retired["id"], retired["status"], "says it" in retired["reason"]) == (
        lesson["id"],
        "archived",
        True,
    )
    cli("review", "accept", lesson["id"])
    teach("fix the other typo", beside=covered)
    assert cli.json("get", lesson["id"])["status"] == "active"


def hook(cli, name, session, shop, **fields):
    event = {"session_id": session, "cwd": str(shop)} | fields
    return cli("hook", name, "--channel", "claude-code", stdin=json.dumps(event)).out


@pytest.mark.usefixtures("no_embedder")
def test_an_unused_lesson_retires_but_no_habit_that_sessions_open_with(
    teach, cli, memora, session, shop, llm, monkeypatch
):
    teach(SAID, SQUASH, habit=True)
    teach("the staging host is slow on Mondays", "The staging host is slow on Mondays.")
    with memora.workspace.db.write():
        memora.workspace.db.run("UPDATE memories SET updated_at = ?", (iso(utc_now() - timedelta(days=91)),))
    assert SQUASH in hook(cli, "start", "today", shop, hook_event_name="SessionStart", source="startup")
    monkeypatch.setattr(retiring, "_FEWEST_SESSIONS", 2)
    llm.default = {"memories": []}
    for name, left in (("first", 2), ("second", 1)):
        session(name, claude("user", f"fix the {name} typo") | {"timestamp": iso(utc_now())})
        cli("conversation", "learn", "--yes")
        assert len(active(cli)) == left
    assert active(cli) == [SQUASH]
    assert "unused for 90 days" in cli("review").text


@pytest.mark.parametrize("stated", [False, True])
def test_the_models_verdicts_become_feedback_that_yields_to_a_persons(teach, cli, shop, llm, stated):
    prompt = "deploy the billing service"
    cli("add", "Deploy the billing service with the blue pipeline.", "--uri", "r://blue", "--here")
    cli("add", "Ask Finance before touching invoices.", "--uri", "r://finance", "--here")
    assert "blue" in hook(cli, "prompt", "s1", shop, hook_event_name="UserPromptSubmit", prompt=prompt)
    if stated:
        cli("feedback", "last", "--helped", "r://blue")

    def verdicts(request):
        [message] = asked(request)["messages"]
        blue, finance = known(request, "blue"), known(request, "Finance")
        assert message["shown"] == [blue]
        given = [(blue, "wrong"), (finance, "missed"), (blue, "missed"), (finance, "helped"), ("k9", "wrong")]
        return {"verdicts": [{"message": 1, "known": name, "verdict": verdict} for name, verdict in given]}

    teach(prompt, beside=verdicts)
    listed = {given["uri"]: (given["verdict"], given["by_model"]) for given in cli.json("feedback", "--list")}
    assert listed == {
        "r://blue": ("helped", False) if stated else ("wrong", True),
        "r://finance": ("missed", True),
    }
    assert llm.calls == 1
    cli("feedback", "--reset", "--yes")
    assert cli.json("feedback", "--list") == []


@pytest.mark.usefixtures("no_embedder")
def test_a_long_backlog_cuts_reports_and_pastes_but_nothing_typed(cli, session, llm):
    llm.default = {"memories": []}
    typed, talk = "Mind this. " * 60, "So it is settled. " * 30
    log = "```\n" + "a line of the log\n" * 200 + "```"
    report = claude("assistant", "Done.\n\n" + "I changed a file.\n" * 70)
    session("a", claude("user", f"{log}\n{typed}"), report, claude("user", "ok"), claude("assistant", talk))
    session("b", claude("user", "next"), report)
    cli("conversation", "learn", "--yes", "--set", "extraction.max_input_tokens=900")
    sent = " ".join(request.messages[1]["content"] for request in llm.requests)
    assert (typed.strip() in sent, talk.strip() in sent) == (True, True)
    assert sent.count("a line of the log") < 20 and sent.count("I changed a file") < 30
