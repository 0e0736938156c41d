"""The weights are few, come from the fit, and never count a likeness against a memory."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from memora_cli.recall.scoring.features import FEATURES
from memora_cli.recall.scoring.model import WEIGHTS

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_there_are_at_most_sixty_weights_and_every_feature_has_one():
    tables = [table for weights in WEIGHTS.values() for table in weights]
    assert sum(map(len, tables)) <= 60
    weighed = {name for table in tables for name, weight in table.items() if weight}
    assert weighed | {"synonym"} == FEATURES.keys()


def test_no_evidence_counts_against_a_memory():
    for weights in WEIGHTS.values():
        assert min(weights.evidence.values()) >= 0
        assert 0 <= weights.bar["crowd"] < 1


@pytest.mark.parametrize(
    ("content", "prompt", "examples"),
    [
        (
            "Store money as integer cents, never as floating point.",
            "is a double ok for storing currency?",
            [
                "add a discount column",
                "算一下手续费",
                "the totals are off by one",
                "show the price",
                "add tax",
            ],
        ),
        (
            "生产数据库每天凌晨三点自动备份，保留三十天。",
            "数据库多久备份一次",
            [
                "I dropped a table by mistake",
                "误删了订单怎么办",
                "the disk is full",
                "审计要什么材料",
                "restore it",
            ],
        ),
    ],
)
def test_adding_examples_never_lowers_a_score(memora, example, content, prompt, examples):
    uri = memora.add(content).uri

    def score():
        return next(found.score for found in memora.recall(prompt).shown if found.uri == uri)

    without = score()
    for count in (1, 4, 5):
        memora.memories.update(uri, examples=examples[:count])
        assert score() >= without - 1e-6


def test_the_fit_measures_each_set_without_it(tmp_path):
    for name in ("school", "depot"):
        memories, cases = (
            (BENCHMARKS / name / file).read_text(encoding="utf-8").splitlines()
            for file in ("memories.jsonl", "cases.jsonl")
        )
        uris = {json.loads(line)["uri"] for line in memories[:5]}
        kept = [line for line in cases if uris.intersection(json.loads(line)["expect"])]
        (tmp_path / name).mkdir()
        (tmp_path / name / "memories.jsonl").write_text("\n".join(memories[:5]), encoding="utf-8")
        (tmp_path / name / "cases.jsonl").write_text("\n".join(kept[:4]), encoding="utf-8")
    command = [sys.executable, BENCHMARKS / "fit.py", "--stores", "stores", "--leave-out", "school", "depot"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line.split()[:2] for line in done.stdout.splitlines()[-2:]] == [
        ["depot", "1.000"],
        ["school", "1.000"],
    ]
