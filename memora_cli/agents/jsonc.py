"""Reading and editing JSON that has comments and trailing commas, as several agents' settings may."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_GAP = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    """Where one item of an array or an object stands in the text."""

    key: Any
    """Its name, or its index."""
    start: int
    value: int
    end: int


def loads(text: str) -> Any:
    return json.loads(_strict(text).strip() or "{}")


def is_plain(text: str) -> bool:
    return _strict(text) == text


def edited(text: str, data: Any, indent: str) -> str:
    """Return the text changed to hold `data`, with everything that needn't change left as it is."""
    if not _strict(text).strip():
        text += "\n{}"
    while (old := loads(text)) != data:
        text = _edit_once(text, _after_gap(_strict(text), 0), old, data, indent, 0)
    return text


def _edit_once(text: str, at: int, old: Any, new: Any, indent: str, depth: int) -> str:
    """Mend the first difference inside the value that starts at `at`."""
    strict = _strict(text)
    end = json.JSONDecoder().raw_decode(strict, at)[1]
    if not (isinstance(old, dict | list) and type(old) is type(new)):
        return text[:at] + _dumped(new, indent, depth) + text[end:]
    members = _members(strict, at)
    if isinstance(old, dict):
        gone = [one for one in members if one.key not in new]
        added = [
            f"{_dumped(key, indent, 0)}: {_dumped(new[key], indent, depth + 1)}"
            for key in new
            if key not in old
        ]
    else:
        gone = [one for one in members if len(old) > len(new) and new[one.key :][:1] != [old[one.key]]]
        added = [_dumped(item, indent, depth + 1) for item in new[len(old) :]]
    if gone:
        return _without(text, members, gone[0])
    if added:
        return _with(text, members, end - 1, f"\n{indent * (depth + 1)}{added[0]}", f"\n{indent * depth}")
    last = {one.key: one for one in members}  # of a key that stands twice, the last counts
    changed = next(one for one in last.values() if old[one.key] != new[one.key])
    return _edit_once(text, changed.value, old[changed.key], new[changed.key], indent, depth + 1)


def _with(text: str, members: Sequence[_Member], closer: int, member: str, last_line: str) -> str:
    """Add a member last, after any comment on the one before."""
    before = text[:closer].rstrip()
    rest = text[len(before) :] if "\n" in text[len(before) : closer] else last_line + text[closer:]
    if not members:
        return before + member + rest
    if "," in _blanked(_COMMENT, text)[members[-1].end : closer]:
        return f"{before}{member},{rest}"
    return f"{before[: members[-1].end]},{before[members[-1].end :]}{member}{rest}"


def _without(text: str, members: Sequence[_Member], gone: _Member) -> str:
    """Remove a member with its comma or, if it has none, with the comma before it."""
    bare = _blanked(_COMMENT, text)
    comma = bare.find(",", gone.end, _after_gap(bare, gone.end))
    if comma < 0 and len(members) > 1:
        comma = bare.index(",", members[-2].end)
    start = (
        len(text[: gone.start].rstrip())
        if not text[gone.end :].partition("\n")[0].strip(" ,")
        else gone.start
    )
    for first, last in sorted([(start, gone.end), *[(comma, comma + 1)] * (comma >= 0)], reverse=True):
        text = text[:first] + text[last:]
    return text


def _members(strict: str, opener: int) -> list[_Member]:
    decode, members = json.JSONDecoder().raw_decode, list[_Member]()
    start = _after_gap(strict, opener + 1)
    while strict[start] not in "]}":
        key, value = decode(strict, start) if strict[opener] == "{" else (len(members), start)
        value = _after_gap(strict, value)
        members.append(_Member(key, start, value, decode(strict, value)[1]))
        start = _after_gap(strict, members[-1].end)
    return members


def _after_gap(strict: str, at: int) -> int:
    gap = _GAP.match(strict, at)
    return gap.end() if gap else at


def _strict(text: str) -> str:
    """Return plain JSON in which everything stands where it did."""
    return _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def _dumped(value: Any, indent: str, depth: int) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", "\n" + indent * depth)
