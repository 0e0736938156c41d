"""Recall without an embedder, and the tokeniser behind it."""

import json
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memora_cli.text.sentences import chunks, sentences
from memora_cli.text.tokens import analyse

pytestmark = pytest.mark.usefixtures("no_embedder")

FINDS = {
    "身份": "用户身份验证改用JWT",
    "itgc": "重跑gen-itgc后正常",
    "atomic_write_json": "Call atomic_write_json, never open().",
    "DEC-0054": "DEC-0054 chose the queue.",
    "@scope/pkg": "Import it from @scope/pkg only.",
    "C++": "The engine is written in C++.",
    "v1.2": "v1.2 dropped the old flag.",
    "資料庫連線": "资料库连线池上限是二十",
    "ＲＥＤＩＳ": "Sessions are in redis.",
    "deployed": "Deploying needs two approvals.",
}
DECOYS = [
    "DEC-0055 chose the cache.",
    "The driver is written in C.",
    "v1.3 added a flag.",
    "用户头像改用圆形",
]


def test_each_kind_of_word_finds_its_memory_first(memora):
    for content in [*FINDS.values(), *DECOYS]:
        memora.add(content)
    first = {prompt: [one.text for one in memora.recall(prompt).shown[:1]] for prompt in FINDS}
    assert first == {prompt: [content] for prompt, content in FINDS.items()}


@pytest.mark.parametrize(
    "prompt", ['"a', "a AND", "why?", "*", "🙂🙂", "", " ", "NEAR(a b)", "x:y", "'; --", "继续"]
)
def test_no_prompt_is_a_syntax_error(cli, prompt):
    cli("add", "下周继续做导出")
    assert cli.json("recall", prompt)["shown"] == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text() | st.text('"*():^+-_./@# aA1身份\0'))
def test_any_text_can_be_a_prompt(memora, prompt):
    memora.add("a_1 身份 a/a")
    assert all(0 <= one.score <= 1 for one in memora.trace(prompt).candidates)


@given(st.text() | st.text("aB1_-./@+# 身份验證，"))
def test_tokens_survive_the_index_as_they_are(text):
    analysis = analyse(text)
    for token in analysis.words + analysis.grams:
        assert token.split() == [token]
        assert '"' not in token


@given(st.text("abcXYZ 019-_", max_size=30))
def test_width_makes_no_difference(text):
    wide = "".join(chr(ord(char) + 0xFEE0) if char != " " else char for char in text)
    assert analyse(wide).words == analyse(text).words


@given(st.text("ab .!\n。，中", max_size=200), st.integers(5, 50))
def test_cutting_text_loses_nothing(text, size):
    assert "".join(sentences(text, size)) == text
    assert all(len(piece) <= size for piece in chunks(text, size))
    assert "".join("".join(chunks(text, size)).split()) == "".join(text.split())


def test_many_near_matches_in_one_project_do_not_hide_the_one_in_another(cli):
    crowd = [{"content": f"Refund callback retry policy {n}", "project": "big"} for n in range(5000)]
    lone = {"content": "Callback failures for a refund get one retry.", "project": "small", "uri": "t://lone"}
    cli("import", "-", stdin="\n".join(map(json.dumps, [*crowd, lone])))
    assert cli.shown("refund callback retry", "--project", "small") == ["t://lone"]
    found = cli.json("recall", "policy for a refund", "--project", "small")["candidates"]
    assert [one["uri"] for one in found] == ["t://lone"]


def test_composed_and_decomposed_accents_give_the_same_tokens():
    text = "Le café est fermé. " * 50
    assert analyse(unicodedata.normalize("NFD", text)) == analyse(unicodedata.normalize("NFC", text))
