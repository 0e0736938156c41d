"""What holds for the tokeniser whatever the text."""

import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memora_cli.text.tokens import analyse

PIECES = ["refund", "DEC-0054", "C++", "@scope/pkg", "v1.2", "用户", "验证", " AND ", *" \"'*():^-_./\n"]
TYPED = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
ANYTHING = TYPED | st.text(max_size=40)


@given(ANYTHING)
def test_a_token_is_never_empty_and_holds_no_query_syntax(text):
    analysis = analyse(text)
    assert all(re.fullmatch(r'[^\s"*():^]+', token) for token in analysis.words + analysis.grams)


@given(TYPED)
def test_case_width_and_script_do_not_change_the_phrase(text):
    wide = text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
    traditional = text.replace("用户", "用戶").replace("验证", "驗證")
    assert {analyse(one).phrase for one in (text.upper(), wide, traditional)} == {analyse(text).phrase}


@given(TYPED, TYPED)
def test_lines_are_read_independently(one, other):
    assert analyse(f"{one}\n{other}").words == analyse(one).words + analyse(other).words


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=TYPED.filter(lambda text: re.search(r"[a-z]|用户|验证", text)))
def test_a_memory_is_found_by_its_own_text(memora, no_embedder, text):
    memory = memora.add(text)
    assert memory in memora.memories.search(text, limit=0)
