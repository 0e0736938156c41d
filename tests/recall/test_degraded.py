"""Recall when the embedder is missing, late or another one."""

import pytest
from helpers.llm_server import Fault, Slow

TEXT, PROMPT = "The staging database is wiped every Sunday.", "when is the staging database wiped?"


@pytest.fixture
def endpoint(llm, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MEMORA_EMBEDDING__PROVIDER", "openai")
    monkeypatch.setenv("MEMORA_EMBEDDING__BASE_URL", llm.url)
    monkeypatch.setenv("MEMORA_EMBEDDING__MODEL", "first")
    return llm


def test_without_a_model_add_stores_recall_uses_words_and_vectors_come_later(cli):
    missing = ["--set", "embedding.model=./no-such-folder"]
    assert "vectors will be filled in later" in cli("add", TEXT, *missing).err
    done = cli("recall", PROMPT, *missing)
    assert TEXT in done.text
    assert "words alone" in done.err
    for check in (["--require-model"], ["--fail-empty"], ["--expect", "t://x"]):
        assert cli("recall", PROMPT, *missing, *check, code=3).out == ""
    assert "reindex" in cli("status").text
    assert cli.json("recall", "预发环境的数据库什么时候清空", "--require-model")["shown"]
    assert cli.json("status")["pending_vectors"] == 0


def test_another_model_of_equal_dimensions_is_noticed_until_reindex(cli, endpoint):
    cli("add", TEXT)
    cli("recall", PROMPT, "--require-model")
    second = ["--set", "embedding.model=second"]
    assert "made by first" in cli("recall", PROMPT, *second).err
    assert "memora reindex" in cli.json("status", *second)["problems"][0]
    cli("reindex", *second)
    assert cli.json("recall", PROMPT, "--require-model", *second)["shown"]


def test_an_interrupted_reindex_resumes(cli, endpoint, monkeypatch):
    monkeypatch.setattr("memora_cli.memories.indexing.BATCH", 2)
    texts = [f"Note number {n}." for n in range(4)]
    for text in texts:
        cli("add", text)
    monkeypatch.setenv("MEMORA_EMBEDDING__MODEL", "second")
    cli("model", "pull")
    vector = endpoint.vector
    endpoint.vector = lambda text: None if text == texts[3] else vector(text)
    assert "resume" in cli("reindex", code=3).err
    endpoint.vector = vector
    endpoint.embedding_requests.clear()
    cli("reindex")
    assert {text for request in endpoint.embedding_requests for text in request.body["input"]} == {*texts[2:]}


@pytest.mark.parametrize("trouble", [Slow(30), Fault(400)])
def test_a_late_or_failing_embedder_leaves_the_words(cli, endpoint, trouble):
    cli("add", TEXT)
    endpoint.reply_to_embeddings(trouble)
    result = cli.json("recall", PROMPT, "--set", "recall.safety.timeout_ms=1000")
    assert (result["outcome"], len(result["shown"])) == ("degraded", 1)
    assert "words alone" in result["notices"][0]


def test_recall_is_skipped_only_when_the_words_are_late_too(cli, no_embedder, monkeypatch):
    cli("add", TEXT)
    monkeypatch.setattr("memora_cli.recall.request.Clock.remaining", 0.0)
    result = cli.json("recall", PROMPT)
    assert (result["outcome"], result["shown"]) == ("skipped", [])
    assert "recall.safety.timeout_ms" in result["notices"][-1]
    assert "ran out of time" in cli("trace", "--query-id", "last").text


def test_a_damaged_calibration_is_measured_again(cli, endpoint, tmp_path, monkeypatch):
    cli("add", TEXT)
    before = cli.json("recall", PROMPT)["candidates"][0]["score"]
    [file] = (tmp_path / "cache" / "calibrations").iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-100] + bytes(100))
    monkeypatch.setattr("memora_cli.recall.calibration._known", {})
    assert cli.json("recall", PROMPT)["candidates"][0]["score"] == before
    assert len(file.read_bytes()) == len(whole)
    assert not file.read_bytes().endswith(bytes(100))
