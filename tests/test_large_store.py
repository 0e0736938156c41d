"""The search through bit sketches, against the exact scan that it stands in for."""

import json
from pathlib import Path

import pytest

from memora_cli import Memora
from memora_cli.store import sketches

SCHOOL = Path(__file__).parents[1] / "benchmarks" / "school"


@pytest.fixture
def shrink(monkeypatch):
    """Make a hundred views count as a large store, of which a third is shortlisted."""

    monkeypatch.setattr("memora_cli.recall.stages.LIMIT", 8)

    def apply():
        monkeypatch.setattr("memora_cli.store.sketches.FROM_VIEWS", 50)
        monkeypatch.setattr("memora_cli.store.nearest._VIEWS_PER_MEMORY", 4)

    return apply


def test_sketches_find_what_the_exact_scan_finds(cli, shrink):
    def best():
        lines = cli("recall", "--batch", SCHOOL / "cases.jsonl").out.splitlines()
        answers = [one for one in map(json.loads, lines) if one["shown"]]
        return {one["prompt"]: one["shown"][0]["uri"] for one in answers}

    cli("import", SCHOOL / "memories.jsonl")
    exact = best()
    shrink()
    cli("reindex")
    with Memora() as memora:
        assert sketches.centre(memora.workspace.db)
    assert len(best().items() & exact.items()) >= 0.9 * len(exact) > 20
    added = cli.json("add", "The cafeteria closes at half past two.")["uri"]
    assert cli.shown("食堂几点关门") == [added]
    cli("status", "--check")


def test_a_shortlist_full_of_another_project_does_not_hide_the_one_match(cli, shrink):
    shrink()
    crowd = [{"content": f"Refund callback {n} is retried three times.", "project": "big"} for n in range(80)]
    lone = {"content": "退款通知失败后会再发三次。", "project": "small", "uri": "t://1"}
    cli("import", "-", stdin="\n".join(map(json.dumps, [*crowd, lone])))
    [found] = cli.json("recall", "is a refund callback retried?", "--project", "small")["candidates"]
    assert (found["uri"], list(found["stages"])) == ("t://1", ["semantic"])


def test_a_text_is_embedded_once(cli, llm, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "cache"))
    for key, value in {"provider": "openai", "base_url": llm.url, "model": "m"}.items():
        cli("config", "set", f"embedding.{key}", value)
    cli("model", "pull")
    llm.embedding_requests.clear()
    copies = [{"content": "Same text.", "terms": ["same"], "project": name} for name in "ab"]
    cli("import", "-", stdin="\n".join(map(json.dumps, copies)))
    cli("add", "Same text.", "--project", "c")
    cli("reindex")
    assert sorted(text for one in llm.embedding_requests for text in one.body["input"]) == [
        "Same text.",
        "same",
    ]
