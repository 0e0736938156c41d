from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli.errors import InputError
from memora_cli.memory import iso
from memora_cli.text.dates import parse_expiry, parse_time
from memora_cli.text.periods import find_period

NOW = datetime(2024, 3, 13, 15, 30, tzinfo=UTC)  # a Wednesday
SPELLINGS = {
    "2023-05-31T00:00:00Z": "2023-05-31|2023/5/31|2023.05.31|20230531|31.05.2023|5/31/2023|31/05/2023|"
    "May 31, 2023|31st of May 2023|31-May-2023|2023年5月31日|２０２３－０５－３１|Wednesday, May 31, 2023|"
    "5/31/2023 12:00:00 AM",
    "2023-05-31T14:05:00Z": "2023-05-31 14:05|2023-05-31T14:05:00.123Z|2023-05-31T22:05+08:00|"
    "2023-05-31 09:05:00 -0500|Wed, 31 May 2023 14:05:00 GMT|2:05 pm on 31 May, 2023|20230531T140500Z|"
    "2023年5月31日 下午2点05分|1685541900|1685541900000|2023-05-31 22:05 UTC+8",
    "2023-05-01T00:00:00Z": "2023-05|May 2023|2023年5月|01.05.2023",
}


@pytest.mark.parametrize("moment", SPELLINGS)
def test_usual_spellings_name_the_same_moment(moment):
    spellings = SPELLINGS[moment].split("|")
    assert {text: iso(parse_time(text)) for text in spellings} == dict.fromkeys(spellings, moment)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2024", "2024-02-01 or 2024-01-02"),
        ("5/31/23", "four-digit year"),
        ("2023-02-30", "not a date"),
        ("2023-05-31 25:00", "not a date"),
        ("2023-05-31 10:00 CST", "not a date"),
        ("soon", "not a date"),
    ],
)
def test_a_doubtful_date_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_time(text)


def test_expiry_takes_a_span_or_a_date():
    days = [iso(parse_expiry(text, NOW))[:13] for text in ("12h", "30d", "2 weeks", "3天", "2025-01-01")]
    assert days == ["2024-03-14T03", "2024-04-12T15", "2024-03-27T15", "2024-03-16T15", "2025-01-01T00"]


@given(st.datetimes(timezones=st.just(UTC)))
def test_a_stored_time_reads_back(moment):
    assert parse_time(iso(moment)) == moment.replace(microsecond=0)


@given(st.lists(st.sampled_from([*"0139-/.: 年月日前上周十", "2023", "may", "pm", "last ", " days ago"])))
def test_no_text_breaks_the_date_readers(pieces):
    text = "".join(pieces)
    with suppress(InputError):
        assert parse_time(text).tzinfo is UTC
    if period := find_period(text, NOW):
        assert period.start < period.end and period.phrase in text


PERIODS = {
    ("2024-03-12", "2024-03-13"): "Yesterday|昨天|last Tuesday|a day ago|本周二",
    ("2024-03-10", "2024-03-11"): "3 days ago|three days ago|三天前|大前天|上周日|on March 10|3月10号",
    ("2024-03-04", "2024-03-11"): "last week|上周|上个星期|上週",
    ("2024-03-09", "2024-03-11"): "last weekend|上周末",
    ("2024-03-06", "2024-03-14"): "past week|last 7 days|最近7天|过去一周",
    ("2024-02-01", "2024-03-01"): "last month|上个月|in February|今年二月|一个月前",
    ("2023-03-01", "2023-04-01"): "last March|去年3月",
    ("2023-05-01", "2023-06-01"): "May 2023|2023年5月|in May|五月份",
    ("2023-05-03", "2023-05-04"): "May 3, 2023|3 May 2023|3rd of May, 2023|2023-05-03|2023年5月3日",
    ("2023-01-01", "2024-01-01"): "last year|去年|in 2023|2023年",
}


@pytest.mark.parametrize("days", PERIODS)
def test_a_prompt_names_its_period(days):
    for phrase in PERIODS[days].split("|"):
        start, end, found = find_period(f"what broke {phrase}?", NOW)
        assert (iso(start)[:10], iso(end)[:10], found) == (*days, phrase)


@pytest.mark.parametrize(
    "prompt",
    [
        "this may break, and May I ask why",
        "logging in may fail; we may 2 times retry",
        "upgrade to 2023.5.3 or v1.2",
        "it answers in 2000 ms",
        "call date.today() in report-2023-05-03.md",
        "the last week of a sprint",
        "目前天气接口的版本周期",
        "13月",
    ],
)
def test_lookalikes_are_not_periods(prompt):
    assert find_period(prompt, NOW) is None
