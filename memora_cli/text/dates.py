"""Reading a date as people and spreadsheets write it. What could mean two days is refused, not guessed."""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta

from memora_cli.errors import InputError

_LONGEST = 80
_WEEKDAY = r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?|\(?(?:星期|周|週)[一二三四五六日天]\)?"
_CLOCK = (
    r"(?:(?<=\d)t|\bat )?(?P<half>凌晨|早上|上午|中午|下午|晚上)? ?(?<!\d)(?P<hour>\d\d?)"
    r"(?:[:点點时時](?P<minute>\d\d?)(?:[:分](?P<second>\d\d?)(?:[.,]\d+)?秒?|分)?"
    r"|[点點时時]|(?= ?[ap]\.?m\b))"
    r" ?(?:(?P<meridiem>[ap])\.?m\b\.?)?"
    r" ?(?:z\b|utc|gmt)? ?(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?\b)?(?: utc)?"
)
_UNITS = {"h": "hours", "d": "days", "w": "weeks", "小时": "hours", "天": "days", "周": "weeks"}
_SPAN = r"\+?(\d{1,5}) ?(?:(h)(?:ours?)?|(d)(?:ays?)?|(w)(?:eeks?)?|(小时|天|周))"


def clock_of(as_of: date | str | None) -> datetime:
    """Return the time given, or else the present in the local zone, where "yesterday" is meant."""
    if as_of is None:
        return datetime.now().astimezone()
    if isinstance(as_of, datetime):
        return as_of.replace(tzinfo=as_of.tzinfo or UTC)
    return parse_time(str(as_of))


def parse_time(value: str) -> datetime:
    """Return the moment that a text names, in UTC and whole seconds. A text with no zone means UTC."""
    try:
        return _moment(value).astimezone(UTC).replace(microsecond=0)
    except (ValueError, OverflowError):
        raise InputError(
            f'"{value[:_LONGEST]}" is not a date. Write it like 2024-05-31 or 2024-05-31T14:00+08:00.'
        ) from None


def parse_expiry(value: str, now: datetime) -> datetime | None:
    """Read a date, or a span from now such as `12h`, `30d` or `2w`. Return None for `never`."""
    if _fold(value) == "never":
        return None
    if span := re.fullmatch(_SPAN, _fold(value)):
        unit = _UNITS[span[span.lastindex or 0]]
        return (now + timedelta(**{unit: int(span[1])})).astimezone(UTC).replace(microsecond=0)
    try:
        return parse_time(value)
    except InputError as error:
        raise InputError(f"{error} A span from now also works: 12h, 30d, 2w.") from None


def _fold(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", value).lower().split())


def _moment(value: str) -> datetime:
    text = _fold(value)
    if len(text) > _LONGEST:
        raise ValueError(text)
    if re.fullmatch(r"1\d{9}(?:\d{3}|\.\d+)?", text):  # Unix time, in seconds or milliseconds
        return datetime.fromtimestamp(int(text[:10]), UTC)
    if re.fullmatch(r"\d{8}t\d{4,6}(?:z|[+-]\d{4})?", text):
        moment = datetime.fromisoformat(text.upper())
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    text = re.sub(_WEEKDAY, " ", text)
    clock = re.search(_CLOCK, text)
    day = _day(text.replace(clock[0], " ") if clock else text, value.strip())
    return day + _since_utc_midnight(clock) if clock else day


def _since_utc_midnight(clock: re.Match[str]) -> timedelta:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if hour > 23 or minute > 59 or second > 59:
        raise ValueError(clock[0])
    half = clock["meridiem"] or clock["half"]
    if half == "晚上" and hour == 12:
        hour = 24
    elif half in ("p", "下午", "晚上") or (half == "中午" and hour < 11):
        hour = hour % 12 + 12
    elif half in ("a", "凌晨", "上午") and hour == 12:
        hour = 0
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    return timedelta(hours=hour, minutes=minute, seconds=second) - (
        -offset if clock["sign"] == "-" else offset
    )


def _day(text: str, spelled: str) -> datetime:
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|on)\b", " ", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", text)
    parts = re.findall(r"[^-/.,\s年月日号號]+", text)
    numbers = [part for part in parts if part not in MONTHS]
    if len(parts) not in (2, 3) or not all(number.isdecimal() for number in numbers):
        raise ValueError(text)
    years = [number for number in numbers if len(number) == 4]
    if len(years) != 1:
        raise InputError(f'"{spelled}" has no four-digit year. Write it like 2024-05-31.')
    rest = [int(number) for number in numbers if number != years[0]]
    named = [MONTHS[part] for part in parts if part in MONTHS]
    if len(named) > 1:
        raise ValueError(text)
    if len(rest) == 2 and parts[0] != years[0]:
        rest = _month_first(*rest, dotted="." in text, spelled=spelled, year=years[0])
    month, day, *_ = [*named, *rest, 1]
    return datetime(int(years[0]), month, day, tzinfo=UTC)


def _month_first(first: int, second: int, *, dotted: bool, spelled: str, year: str) -> list[int]:
    """Return the month and day of a date that ends in its year. Those who write dots put the day first."""
    if second > 12:
        return [first, second]
    if first > 12 or first == second or dotted:
        return [second, first]
    raise InputError(
        f'"{spelled}" could have its day or its month first. '
        f"Write {year}-{second:02}-{first:02} or {year}-{first:02}-{second:02}."
    )


_NAMES = "january february march april may june july august september october november december"

MONTHS = {
    spelling: number for number, name in enumerate(_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
"""Each month's number by its lower-case name or abbreviation."""
