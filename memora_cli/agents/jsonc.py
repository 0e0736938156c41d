"""Reading JSON that may have comments and trailing commas, and editing it without changing its layout."""

import json
import re
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_GAP = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    """Where one item of an array or an object stands in the text."""

    key: Any
    """Its name, or its index."""
    start: int
    value_start: int
    end: int


def loads(text: str, *, allows_comments: bool = True) -> Any:
    """Return what a text holds. An empty one holds an empty object. Raise `ValueError` if it is invalid."""
    strict = _Editor(text).strict if allows_comments else text
    return json.loads(strict.strip() or "{}", parse_constant=_refuse)


def has_comments(text: str) -> bool:
    return _blanked(_COMMENT, text) != text


def edited(text: str, data: Any) -> str:
    """Return the text changed to hold `data`, with everything that needn't change left as it is."""
    if not _Editor(text).strict.strip():
        text += "\n{}\n" if text.strip() else "{}\n"
    while True:
        editor = _Editor(text)
        start = editor.after_gap(0)
        old = _decode(editor.strict, start)[0]
        if old == data:
            return text
        text = editor.mend(start, old, data, depth=0, is_inline=False)


class _Editor:
    """Makes one change to a text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._uncommented = _blanked(_COMMENT, text)
        self.strict = _blanked(_TRAILING_COMMA, self._uncommented)
        """Plain JSON in which everything stands where it did."""
        indented = re.search(r'\n([ \t]+)"', self.strict)
        self._indent = indented[1] if indented else "  "
        self._space = " " if '": ' in self.strict or '":' not in self.strict else ""

    def mend(self, start: int, old: Any, new: Any, *, depth: int, is_inline: bool) -> str:
        """Return the text with the first difference mended inside the value at `start`."""
        end = _decode(self.strict, start)[1]
        if not isinstance(old, dict | list) or type(old) is not type(new):
            return self._text[:start] + self._dumped(new, depth, is_inline) + self._text[end:]
        members = self._members(start)
        if members:
            is_inline = "\n" not in self._text[start:end]
        for member in members:
            if _is_gone(member.key, old, new):
                return self._without(members, member)
        if isinstance(old, list) and len(new) > len(old):
            item = self._dumped(new[len(old)], depth + 1, is_inline)
            return self._with(members, end - 1, item, depth, is_inline)
        if isinstance(old, dict) and len(new) > len(old):
            key = next(key for key in new if key not in old)
            value = self._dumped(new[key], depth + 1, is_inline)
            item = f"{json.dumps(key, ensure_ascii=False)}:{self._space}{value}"
            return self._with(members, end - 1, item, depth, is_inline)
        # Of a key that stands twice, the last counts.
        key, _, value_start, _ = next(item for item in reversed(members) if old[item.key] != new[item.key])
        return self.mend(value_start, old[key], new[key], depth=depth + 1, is_inline=is_inline)

    def after_gap(self, position: int) -> int:
        gap = _GAP.match(self.strict, position)
        return gap.end() if gap else position

    def _with(self, members: list[_Member], closer: int, item: str, depth: int, is_inline: bool) -> str:
        """Return the text with an item added last, after any comment on the one before."""
        before = self._text[:closer].rstrip()
        after = self._text[len(before) :]
        if is_inline:
            item = self._space + item if members else item
        else:
            item = f"\n{self._indent * (depth + 1)}{item}"
            if "\n" not in self._text[len(before) : closer]:
                after = f"\n{self._indent * depth}{self._text[closer:]}"
        if not members:
            return before + item + after
        last_end = members[-1].end
        if "," in self._uncommented[last_end:closer]:
            return f"{before}{item},{after}"
        return f"{before[:last_end]},{before[last_end:]}{item}{after}"

    def _without(self, members: list[_Member], gone: _Member) -> str:
        """Return the text less a member and its comma or, if it has none, the comma before it."""
        text = self._text
        ends_its_line = not text[gone.end :].partition("\n")[0].strip(" ,\r")
        start = len(text[: gone.start].rstrip() if ends_its_line else text[: gone.start].rstrip(" "))
        comma = self._uncommented.find(",", gone.end, self.after_gap(gone.end))
        if comma >= 0:
            return text[:start] + text[gone.end : comma] + text[comma + 1 :]
        if len(members) == 1:
            return text[:start] + text[gone.end :]
        comma = self._uncommented.index(",", members[-2].end)
        return text[:comma] + text[comma + 1 : start] + text[gone.end :]

    def _members(self, opener: int) -> list[_Member]:
        members: list[_Member] = []
        start = self.after_gap(opener + 1)
        while self.strict[start] not in "]}":
            key, key_end = (
                _decode(self.strict, start) if self.strict[opener] == "{" else (len(members), start)
            )
            value_start = self.after_gap(key_end)
            end = _decode(self.strict, value_start)[1]
            members.append(_Member(key, start, value_start, end))
            start = self.after_gap(end)
        return members

    def _dumped(self, value: Any, depth: int, is_inline: bool) -> str:
        if is_inline:
            return json.dumps(value, separators=(f",{self._space}", f":{self._space}"), ensure_ascii=False)
        text = json.dumps(value, indent=self._indent, ensure_ascii=False)
        return text.replace("\n", "\n" + self._indent * depth)


def _is_gone(key: Any, old: Any, new: Any) -> bool:
    if isinstance(old, dict):
        return key not in new
    return len(old) > len(new) and (key >= len(new) or new[key] != old[key])


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Return the text with spaces for what the pattern's group matches, outside strings."""
    return pattern.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")
