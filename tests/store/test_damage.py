"""One flipped bit is reported as damage, and costs no other row."""

import json
import random
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")


@pytest.fixture
def store(memora, home):
    for number in range(3):
        memora.add(f"Rule {number} about 退款 callbacks.", uri=f"pay://{number}", tags=[f"tag{number}"])
    memora.close()
    return home / "memora.db"


def row_of_the_second(data):
    """The span from its id to the end of its text."""
    end = data.index(b'["tag1"][]')
    return data.rindex(b"memoriesactive", 0, end) - 12, data.index(b"callbacks.", end) + 10


def flip(store, data, position, bit):
    store.write_bytes(data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :])


@pytest.mark.parametrize(("where", "bit"), [(b"Rule", 7), (b'["tag', 0), (b"FACT", 1), (b"memories", 0)])
def test_an_unreadable_row_exits_3_and_export_saves_the_others(cli, store, where, bit):
    data = store.read_bytes()
    flip(store, data, data.index(where, row_of_the_second(data)[0]), bit)
    assert "is damaged" in cli("status", "--check", code=3).err
    if where != b"memories":  # then it is in no collection that they read
        assert "is damaged" in cli("list", code=3).err
        assert "is damaged" in cli("recall", "pay://1", code=3).err
    assert "1 memory could not be read" in cli("export", "saved.jsonl", code=3).err
    saved = Path("saved.jsonl").read_text("utf-8").splitlines()
    assert [json.loads(line)["uri"] for line in saved] == ["pay://0", "pay://2"]


def test_an_export_with_rows_missing_replaces_no_earlier_one(cli, store):
    cli("export", "saved.jsonl")
    whole, data = Path("saved.jsonl").read_bytes(), store.read_bytes()
    flip(store, data, data.index(b"Rule", row_of_the_second(data)[0]), 7)
    cli("export", "saved.jsonl", code=3)
    assert Path("saved.jsonl").read_bytes() == whole


def test_no_flipped_bit_in_a_row_gives_a_traceback_or_passes_the_check(cli, store):
    data, chance = store.read_bytes(), random.Random(1)
    start, end = row_of_the_second(data)
    for position in chance.sample(range(start - 30, end), 20):
        flip(store, data, position, chance.randrange(8))
        assert cli("status", "--check", code=None).code in (1, 3), position - start
        for command in (["list"], ["recall", "退款 callbacks", "--no-log"], ["export"]):
            assert cli(*command, code=None).code in (0, 3)
