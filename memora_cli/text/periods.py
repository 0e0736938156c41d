"""Finding the stretch of time that a prompt speaks of, such as `last week` or `2023年5月`."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from memora_cli.text.dates import MONTHS


class Period(NamedTuple):
    start: datetime
    end: datetime
    """The first moment after it."""
    phrase: str
    """The words that named it, as they were typed."""


_Span = tuple[datetime, datetime]

_UNITS = {
    spelling: unit
    for unit, spellings in {
        "day": "天",
        "week": "周 週 星期 礼拜 禮拜",
        "month": "月",
        "year": "年",
    }.items()
    for spelling in (unit, *spellings.split())
}
_COUNTS = {
    word: number
    for words in ("one two three four five six seven eight nine ten", "一 二 三 四 五 六 七 八 九")
    for number, word in enumerate(words.split(), 1)
} | {"a": 1, "两": 2, "兩": 2, "couple": 2, "few": 3, "几": 3, "幾": 3}
_NAMED = {
    phrase: (unit, shift)
    for unit, shift, phrases in (
        ("day", -3, "大前天"),
        ("day", -2, "day before yesterday,前天"),
        ("day", -1, "yesterday,last night,昨天,昨日,昨晚"),
        ("day", 0, "today,tonight,this morning,this afternoon,今天,今日,今早,今晚"),
        ("day", 1, "tomorrow,明天"),
        ("year", -2, "前年"),
        ("year", -1, "去年"),
        ("year", 0, "今年"),
        ("year", 1, "明年"),
    )
    for phrase in phrases.split(",")
}
_SHIFTS = {"last": -1, "this": 0, "next": 1, "上上": -2, "上": -1, "本": 0, "这": 0, "這": 0, "下": 1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})\b\.?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(count for count in _COUNTS if count.isascii())})(?: of)?"
_UNIT = r"(?P<unit>day|week|month|year)"
_HAN_COUNT = r"(?:\d{1,3}|[一二两兩三四五六七八九十几幾]{1,3})"
_HAN_UNIT = r" ?[个個]?(?P<unit>天|周|週|星期|礼拜|禮拜|月|年)"
_HAN_DATE = rf"(?P<month>{_HAN_COUNT}) ?月份?(?: ?(?P<day>{_HAN_COUNT}) ?[日号號])?"
_ALONE = r"(?<![\w./-])"  # not the tail of a version, a path or a name


def _number(text: str) -> int:
    if text.isdecimal():
        return int(text)
    tens, ten, ones = text.partition("十")
    if ten:
        return 10 * _COUNTS.get(tens, 1) + _COUNTS.get(ones, 0)
    return MONTHS.get(text) or _COUNTS[text]


def _whole(unit: str, shift: int, now: datetime) -> _Span:
    """The calendar day, week, month or year that lies `shift` of them from the present one."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)

    def start(steps: int) -> datetime:
        if unit == "day":
            return midnight + timedelta(days=steps)
        if unit == "week":
            return midnight + timedelta(days=-now.weekday(), weeks=steps)
        months = now.month - 1 + steps if unit == "month" else 12 * steps
        return midnight.replace(year=now.year + months // 12, month=months % 12 + 1, day=1)

    return start(shift), start(shift + 1)


def _date(parts: dict[str, str], now: datetime) -> _Span:
    """A date without a year is the latest one that has begun."""
    year = now.year + _NAMED[parts["named"]][1] if "named" in parts else int(parts.get("year", now.year))
    first = now.replace(year=year, month=_number(parts.get("month", "1")), day=_number(parts.get("day", "1")))
    is_current = parts.get("shift") == "last" and first.month == now.month
    if not parts.keys() & {"year", "named"} and (first > now or is_current):
        first = first.replace(year=year - 1)
    return _whole("day" if "day" in parts else "month" if "month" in parts else "year", 0, first)


def _named(parts: dict[str, str], now: datetime) -> _Span:
    return _whole(*_NAMED[parts["named"]], now)


def _shifted(parts: dict[str, str], now: datetime) -> _Span:
    start, end = _whole(_UNITS[parts["unit"]], _SHIFTS[parts["shift"]], now)
    if "weekend" in parts:
        return end - timedelta(days=2), end
    if "weekday" in parts:
        return _whole("day", "一二三四五六日".index(parts["weekday"].replace("天", "日")), start)
    return start, end


def _last_weekday(parts: dict[str, str], now: datetime) -> _Span:
    return _whole("day", -((now.weekday() - _WEEKDAYS.index(parts["weekday"])) % 7 or 7), now)


def _ago(parts: dict[str, str], now: datetime) -> _Span:
    unit = _UNITS[parts["unit"]]
    if parts["count"] in ("few", "几", "幾"):
        return _whole(unit, -6, now)[0], _whole(unit, -2, now)[1]
    return _whole(unit, -_number(parts["count"]), now)


def _lately(parts: dict[str, str], now: datetime) -> _Span:
    days = {"day": 1, "week": 7, "month": 30, "year": 365}[_UNITS[parts["unit"]]]
    return _whole("day", -days * _number(parts.get("count", "1")), now)[0], _whole("day", 0, now)[1]


_HAN_UNITS = tuple(unit for unit in _UNITS if not unit.isascii())
_A_MONTH = ("<month>",)  # stands for a month's name as a whole word, since "mar" and "dec" are everywhere
_RULES: tuple[tuple[tuple[str, ...], str, Callable[[dict[str, str], datetime], _Span]], ...] = (
    # Telltales spare most prompts from compiling any pattern. The most exact forms come first.
    (("19", "20"), rf"{_ALONE}{_YEAR}([-/])(?P<month>\d\d?)\2(?P<day>\d\d?)(?![\d/-]|\.\w)", _date),
    (("年",), rf"(?<!\d)(?:{_YEAR} ?年|(?P<named>[前去今明]年))的? ?{_HAN_DATE}", _date),
    (("月",), rf"(?<![\d.十第]){_HAN_DATE}", _date),
    (_A_MONTH, rf"{_ALONE}{_DAY} (?:of )?{_MONTH},? {_YEAR}\b", _date),
    (_A_MONTH, rf"\b{_MONTH}(?: {_DAY})?(?:,| of)? {_YEAR}\b", _date),
    (_A_MONTH, rf"\b(?:on )?(?!(?<!on )may \d+ \w){_MONTH} {_DAY}(?![.:]\d)", _date),
    (_A_MONTH, rf"\bon (?:the )?{_DAY} (?:of )?{_MONTH}", _date),
    (_A_MONTH, rf"\b(?P<shift>in|during|last) (?!jan\b|(?-i:may) [a-z]){_MONTH}(?<!\.)", _date),
    (("年",), rf"(?<!\d){_YEAR} ?年", _date),
    (("19", "20"), rf"\b(?:in|during) {_YEAR}\b(?![./-]\w| ?(?:ms|px|[a-z]+(?<![aiu])s)\b)", _date),
    ((" ago",), rf"{_ALONE}{_COUNT} {_UNIT}s? ago\b", _ago),
    (("前",), rf"(?<![\d.])(?P<count>{_HAN_COUNT}){_HAN_UNIT}[之以]?前", _ago),
    (("last ", "past "), rf"\b(?:past|last(?= \w+ (?:of )?\w+s\b)) (?:{_COUNT} )?{_UNIT}s?\b", _lately),
    (
        ("近", "过去", "過去", "这", "這", "前"),
        rf"(?:最?近|[过過]去|[这這]|(?<!提)前)的? ?(?P<count>{_HAN_COUNT}){_HAN_UNIT}",
        _lately,
    ),
    (("last ",), rf"\blast (?P<weekday>{'|'.join(_WEEKDAYS)})\b", _last_weekday),
    (
        ("week", "month", "year"),
        rf"\b(?P<shift>last|this|next) (?!day){_UNIT}(?P<weekend>end)?\b(?! of)",
        _shifted,
    ),
    (
        _HAN_UNITS,
        r"(?<![线線以马馬加一版成脚腳])(?P<shift>上上|[上本这這下])一?[个個]?(?P<unit>周|週|星期|礼拜|禮拜|月)"
        r"(?![期围圍边邊])(?:(?P<weekend>末)|(?<!月)(?P<weekday>[一二三四五六日天])(?![直共些起次个個志气]))?",
        _shifted,
    ),
    (
        tuple(_NAMED),
        rf"(?<![\w./-](?=[a-z]))(?<![目之以提当當如过過](?=[前今去]))"
        rf"(?P<named>{'|'.join(_NAMED)})(?!(?<=[a-z])[\w(])",
        _named,
    ),
)


def find_period(text: str, now: datetime) -> Period | None:
    """The most exact period that a text names. Days are those of the zone of `now`; Monday starts a week."""
    lowered = text.lower()
    if not MONTHS.keys().isdisjoint(re.findall("[a-z]+", lowered)):
        lowered += _A_MONTH[0]
    for telltales, pattern, span in _RULES:
        if not any(telltale in lowered for telltale in telltales):
            continue
        for match in re.finditer(pattern, text, re.ASCII | re.IGNORECASE):
            parts = {name: part.lower() for name, part in match.groupdict().items() if part}
            try:
                return Period(*span(parts, now), match[0])
            except (KeyError, ValueError, OverflowError):
                continue  # it only looked like a date: 13月, February 30
    return None
