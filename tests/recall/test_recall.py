"""What shows for a prompt, and what stays away."""

import json
from pathlib import Path

import pytest

UNSEEN = Path(__file__).parents[2] / "benchmarks" / "depot"
"""No fit may use this set."""
REFUNDS = "project://pay/refund_callback"
SMALL_TALK = ["ok", "继续", "thanks!", "好的", "go ahead", "👍"]
OFF_TOPIC = ["what is the tallest mountain in Africa?", "红烧鱼怎么做才不腥"]


def shown(memora, prompt, **options):
    return [one.uri for one in memora.recall(prompt, **options).shown]


@pytest.mark.parametrize(
    ("content", "prompts"),
    [
        (
            "We use pnpm instead of npm for all frontend packages.",
            ["which package manager do we use?", "前端用什么包管理器？"],
        ),
        (
            "生产数据库每天凌晨三点自动备份，保留三十天。",
            ["数据库多久备份一次", "how often is the production database backed up?"],
        ),
    ],
)
def test_the_only_memory_shows_in_either_language_and_only_when_it_helps(memora, content, prompts):
    uri = memora.add(content).uri
    assert [shown(memora, prompt) for prompt in prompts] == [[uri], [uri]]
    assert [prompt for prompt in SMALL_TALK + OFF_TOPIC if shown(memora, prompt)] == []


def test_small_talk_shows_nothing_even_when_a_memory_has_its_words(memora):
    memora.add("导出功能做了一半，下周继续。", trigger="继续开发导出功能时")
    memora.add("On a soft error, log it and go ahead: that is ok.")
    assert [prompt for prompt in SMALL_TALK if shown(memora, prompt)] == []


def test_showing_nothing_names_the_nearest_miss(cli, example):
    miss = cli.json("recall", OFF_TOPIC[0])["candidates"][0]
    assert f"Nearest miss: {miss['uri']} at {miss['score']:.2f}" in cli("recall", OFF_TOPIC[0]).text


def test_the_example_passes_its_own_cases(cli, example):
    cases = Path(__file__).parents[2] / "examples" / "cases.jsonl"
    cli("eval", cases, "--min", "hit=1", "--min", "quiet=1", "--min", "precision=0.8")


def test_accuracy_on_unseen_cases_holds_a_year_later_and_among_unrelated_memories(cli):
    def verdicts(*options):
        lines = cli("recall", "--batch", UNSEEN / "cases.jsonl", "--no-log", *options).out.splitlines()
        return [{one["uri"] for one in json.loads(line)["shown"]} for line in lines]

    cli("import", UNSEEN / "memories.jsonl")
    cases = [json.loads(line) for line in (UNSEEN / "cases.jsonl").read_text(encoding="utf-8").splitlines()]
    fresh = verdicts()
    assert sum(bool(got & set(case["expect"])) for got, case in zip(fresh, cases, strict=True)) >= 25
    assert sum(bool(got) for got, case in zip(fresh, cases, strict=True) if not case["expect"]) <= 4
    things = ["heron", "oak", "basalt", "comet", "otter", "fern", "杜鹃", "花岗岩", "海豚", "银杏"]
    places = ["the northern valley", "a salt marsh", "the high plateau", "河口湿地", "西边的山脊"]
    notes = [{"content": f"{thing}: observed at {place}."} for thing in things for place in places]
    cli("import", "-", stdin="\n".join(map(json.dumps, notes)))
    later = verdicts("--as-of", f"{int(cli.json('list')[0]['created_at'][:4]) + 1}-12-31")
    assert sum(one != other for one, other in zip(fresh, later, strict=True)) <= len(cases) // 8


def test_the_end_of_a_long_memory_is_found_and_is_what_shows(memora):
    filler = " ".join(
        f"Meeting note {n}: the design group discussed colours, icons and spacing." for n in range(60)
    )
    ending = "The staging certificate is renewed by the platform team every March."
    memora.add(f"{filler} {ending}")
    [found] = memora.recall("who renews the TLS cert for staging?").shown
    assert ending in found.text


def test_a_long_prompt_is_read_at_its_start_and_end(cli, example):
    prompt = (
        "Some background about the office move and the new desks. " * 12 + "How is a refund callback retried?"
    )
    assert REFUNDS in cli.shown(prompt)
    assert REFUNDS not in cli.shown(prompt, "--set", "recall.safety.max_query_windows=1")
    wide = ["--set", "recall.safety.max_query_windows=1", "--set", "recall.safety.max_query_chars=2000"]
    assert cli.json("recall", prompt, *wide)["reading"]["windows"] == [prompt]


def test_a_uri_or_an_alias_in_the_prompt_shows_its_memory(memora, example):
    uri = memora.add("Reconciliation starts at 02:00 and is safe to rerun.", terms=["heron"]).uri
    assert shown(memora, "who feeds the heron?") == [uri]
    assert shown(memora, f"have a look at {REFUNDS}, please")[0] == REFUNDS
    assert shown(memora, "pay/refund_callback")[0] == REFUNDS


def test_a_traditional_prompt_finds_a_simplified_memory(memora, example):
    assert shown(memora, "報表查詢應該連哪個資料庫") == ["project://db/read_replica"]


def test_scope_type_and_conversation_filter(cli):
    text = "The deploy script lives in tools/deploy.sh."
    for name in ("agent", "user", "project", "conversation"):
        cli("add", text, "--uri", f"t://{name}", f"--{name}", "one", "--type", "reference")
    cli("add", text, "--uri", "t://global")
    prompt = "where is the deploy script?"
    everyone = {"t://global", "t://conversation"}
    assert set(cli.shown(prompt)) == everyone
    for name in ("agent", "user", "project"):
        assert set(cli.shown(prompt, f"--{name}", "one")) == everyone | {f"t://{name}"}
        assert set(cli.shown(prompt, "--set", f"scope.{name}=one")) == everyone | {f"t://{name}"}
        assert set(cli.shown(prompt, f"--{name}", "two")) == everyone
    assert cli.shown(prompt, "--from-conversation", "one") == ["t://conversation"]
    assert cli.shown(prompt, "--type", "fact") == ["t://global"]
    assert "DECISION" in cli("recall", prompt, "--type", "idea", code=2).err


def test_the_current_project_is_the_repository_by_its_origin(cli, tmp_path, monkeypatch, no_embedder):
    for name, origin in (
        ("a", "git@example.com:Team/App.git"),
        ("b", "https://example.com/team/app"),
        ("c", "../x"),
    ):
        (tmp_path / name / ".git").mkdir(parents=True)
        (tmp_path / name / ".git" / "config").write_text(f'[remote "origin"]\n\turl = {origin}\n')
    monkeypatch.chdir(tmp_path / "a")
    assert cli.json("add", "Run migrate_all before tests.", "--here")["project"] == "example.com/team/app"
    monkeypatch.chdir(tmp_path / "b")
    assert cli.shown("migrate_all")
    monkeypatch.chdir(tmp_path / "c")
    assert not cli.shown("migrate_all")


def test_as_of_sets_the_clock_for_expiry(cli):
    cli("add", "The office is closed for repainting.", "--expires", "2031-05-01")
    assert cli.shown("is the office closed?", "--as-of", "2031-04-30")
    assert not cli.shown("is the office closed?", "--as-of", "2031-05-02")


def test_the_turn_after_a_matching_question_comes_along(memora):
    said = [f"Ann: the weather on day {n} was mild." for n in range(24)]
    said[10:12] = ["Ann: What did you name your new puppy?", "Ben: Biscuit, after my grandmother's baking."]
    lines = [
        json.dumps({"content": text, "uri": f"chat://{n}", "conversation": "c"})
        for n, text in enumerate(said)
    ]
    Path("chat.jsonl").write_text("\n".join(lines))
    memora.files.import_file("chat.jsonl")
    answer = memora.recall("what is the puppy called?").candidates[1]
    assert (answer.uri, answer.hits["expanded"].view) == ("chat://11", "turn")


def test_memories_that_only_share_a_conversation_do_not_bring_each_other(memora):
    uri = memora.add("订单服务的数据库用 PostgreSQL。", conversation="c").uri
    memora.add("The cat only eats salmon kibble.", conversation="c", type="PREFERENCE")
    assert shown(memora, "订单服务用什么数据库？") == [uri]
