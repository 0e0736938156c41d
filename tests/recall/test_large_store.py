"""The search through bit sketches, against the exact scan that it stands in for."""

import json
from pathlib import Path

import numpy as np
import pytest

from memora_cli import Memora
from memora_cli.memory import Scope
from memora_cli.store import sketches
from memora_cli.store.filters import Filter
from memora_cli.store.vectors import nearest

SCHOOL = Path(__file__).parents[2] / "benchmarks" / "school"


@pytest.fixture
def shrink(monkeypatch):
    """Make a hundred views count as a large store, of which a third is shortlisted."""

    monkeypatch.setattr("memora_cli.recall.stages.LIMIT", 8)

    def apply():
        monkeypatch.setattr("memora_cli.store.sketches.FROM_VIEWS", 50)
        monkeypatch.setattr("memora_cli.store.vectors._VIEWS_PER_MEMORY", 4)
        monkeypatch.setattr("memora_cli.store.vectors._SHORTEST", 1)

    return apply


def test_sketches_find_what_the_exact_scan_finds(cli, shrink):
    def best():
        cases = (SCHOOL / "cases.jsonl").read_bytes().splitlines(keepends=True)[::3]
        lines = cli("recall", "--batch", "-", stdin=b"".join(cases)).out.splitlines()
        answers = [one for one in map(json.loads, lines) if one["shown"]]
        return {one["prompt"]: one["shown"][0]["uri"] for one in answers}

    cli("import", SCHOOL / "memories.jsonl")
    exact = best()
    shrink()
    cli("reindex")
    with Memora() as memora:
        assert sketches.centre(memora.workspace.db)
    assert len(best().items() & exact.items()) >= 0.9 * len(exact) > 6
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


class Crowd:
    """A store of 200 memories with 9,000 views, whose vectors are random but gather around subjects."""

    def __init__(self, memora):
        self.db, self._chance = memora.workspace.db, np.random.default_rng(0)
        self._subjects = self._chance.normal(size=(300, 384)) + self._chance.normal(size=384)
        lines = (
            json.dumps({"content": f"Note {n}.", "user": "ann" if n % 20 else "bob"}) for n in range(200)
        )
        Path("notes.jsonl").write_text("\n".join(lines))
        memora.files.import_file("notes.jsonl")
        with self.db.write():
            self.add([(n // 45 + 1, "example" if n % 3 else "passage", self.vector()) for n in range(9000)])
            sketches.complete(self.db)

    def vector(self):
        vector = self._chance.choice(self._subjects) + self._chance.normal(size=384)
        return (vector / np.linalg.norm(vector)).astype("<f4").tobytes()

    def add(self, views):
        sql = "INSERT INTO views (memory, kind, vector, digest, text) VALUES (?, ?, ?, x'', '')"
        self.db.run_many(sql, views)


@pytest.fixture
def crowd(no_embedder, memora):
    return Crowd(memora)


def test_the_ten_nearest_are_those_of_the_exact_scan(crowd):
    for within, count, examples in (
        (Filter(), 1, False),
        (Filter(), 2, True),
        (Filter(Scope(user="bob")), 1, True),
    ):
        shared = 0
        for _ in range(10):
            vectors = [crowd.vector() for _ in range(count)]
            quick, exact = (
                nearest(crowd.db, vectors, within, 10, examples=examples, exact=e) for e in (False, True)
            )
            shared += len(set(quick) & set(exact))
        assert shared >= 98


def test_sketches_follow_every_change_even_before_they_are_packed_again(crowd):
    def best():
        return nearest(crowd.db, [vector], Filter(), 3)[0].cosine

    vector = crowd.vector()
    with crowd.db.write():
        crowd.add([(1, "passage", vector)])
        assert best() == pytest.approx(1)
        sketches.complete(crowd.db)
    assert best() == pytest.approx(1)
    crowd.db.run("DELETE FROM memories WHERE key = 1")
    assert best() < 0.9
    assert crowd.db.rows("SELECT bits FROM sketches WHERE block = 0") == [(None,), (None,)]


def test_one_long_memory_does_not_fill_the_shortlist(crowd):
    vector = crowd.vector()
    crowd.add([(1, "passage", vector)] * 1000)
    assert len(nearest(crowd.db, [vector], Filter(), 10)) == 10
