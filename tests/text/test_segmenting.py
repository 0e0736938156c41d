"""The dictionary that memora reads lazily, against the table that jieba builds from the same file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli.text.tokens import STOPWORDS, _segmenter, analyse


@pytest.fixture(scope="module")
def jiebas_own():
    segmenter = type(_segmenter())()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


def test_every_han_word_has_jiebas_frequency(jiebas_own):
    ours = _segmenter()
    assert ours.total == jiebas_own.total
    differing = [word for word, frequency in jiebas_own.FREQ.items() if ours.FREQ[word] != frequency]
    assert differing == []


def test_chinese_is_segmented_as_jieba_does_it(jiebas_own):
    pieces = st.sampled_from(["数据库", "迁移", "上线前", "的", "南京市长江大桥", "杭研", "龥", "𠀀", "一"])

    @given(st.lists(pieces, max_size=12).map("".join))
    def compare(text):
        expected = [word for word in jiebas_own.cut_for_search(text) if word not in STOPWORDS]
        assert analyse(text).words == expected

    compare()
