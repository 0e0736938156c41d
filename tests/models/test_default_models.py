"""The graphs that memora writes, against sentence-transformers 6.3 on PyTorch 2.13 in float32."""

import numpy as np
import pytest
from helpers.model_fixtures import models_of
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer as LibraryTokenizer
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

from memora_cli.errors import ModelLate
from memora_cli.models.vocabulary import Tokenizer, write_tokenizer

TEXTS = [
    "How should a failed refund callback be retried?",
    "数据库迁移上线前要注意什么",
    "重跑 gen-itgc 后 atomic_write_json() 正常 🎉  Ünïcode\n\ttabs",
    " ".join(f"Step {n}: deploy 服务 {n * 7} and check the logs." for n in range(24)),  # past local attention
]
EVERY_48TH_DIMENSION = [
    [-0.0826, 0.0511, 0.0161, -0.0301, -0.0843, -0.0378, 0.0348, -0.0546],
    [-0.0229, 0.0458, 0.0086, -0.0022, -0.055, -0.0012, 0.005, -0.0439],
    [-0.048, 0.0074, 0.0038, -0.0336, -0.093, 0.0202, 0.0324, 0.0291],
    [-0.0317, 0.0351, 0.0154, -0.028, -0.0521, -0.0028, 0.0022, -0.058],
]
QUERY = "退款回调失败怎么重试? retry"
LOGITS = [0.596, -9.959, -6.663, -5.409]


def vectors(texts):
    return np.array([np.frombuffer(vector, "<f4") for vector in models_of().embed(texts)])


def test_the_embedder_gives_the_reference_vectors():
    found = vectors(TEXTS)
    assert found.shape == (4, 384)
    assert found[:, ::48] == pytest.approx(np.array(EVERY_48TH_DIMENSION), abs=2e-4)


def test_the_reranker_gives_the_reference_logits():
    loaded = models_of()
    loaded.pull(reranker=True)
    assert loaded.rerank(QUERY, TEXTS) == pytest.approx(LOGITS, abs=5e-3)


def test_a_vector_does_not_depend_on_the_texts_beside_it():
    assert vectors(TEXTS[:3]) == pytest.approx(np.vstack([vectors([text]) for text in TEXTS[:3]]), abs=1e-5)


def test_any_text_has_a_unit_vector():
    found = vectors(["", " ", "\0\1", "half a pair \ud83d", "<|endoftext|>", "long " * 100_000])
    assert np.linalg.norm(found, axis=1) == pytest.approx(1, abs=1e-5)


def test_a_late_embedder_is_given_up_on_and_answers_the_next_time():
    with pytest.raises(ModelLate, match="the embedder did not answer"):
        models_of(patient=False).embed(TEXTS, timeout=0.001)
    assert len(models_of().embed(TEXTS[:1], timeout=60)) == 1


def trained(kind):
    if kind == "bpe":
        tokenizer = LibraryTokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=["<s>"], initial_alphabet=alphabet, show_progress=False)
    else:
        tokenizer = LibraryTokenizer(models.Unigram())
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(
            special_tokens=["<s>", "<unk>"], unk_token="<unk>", show_progress=False
        )
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 0)])
    return tokenizer


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_the_narrowed_vocabulary_gives_the_tokens_of_the_whole(kind, tmp_path):
    whole = trained(kind)
    whole.save(str(tmp_path / "whole.json"))
    write_tokenizer(tmp_path / "whole.json", tmp_path)
    narrowed = Tokenizer(tmp_path, 10_000)
    assert (tmp_path / "vocabulary.txt").exists()
    pieces = st.sampled_from([*" ".join(TEXTS).split(), " ", "\0", "\1", "ｆ", "新"]) | st.text(max_size=3)
    texts = st.lists(pieces, max_size=8).map("".join)

    @given(texts, texts)
    def compare(query, text):
        assert narrowed.encode([text])[0].ids == whole.encode(text).ids
        assert narrowed.encode([text], after=query)[0].ids == whole.encode(query, text).ids

    compare()
