"""Taking credentials out of a text. The forms that they take are listed in secret_forms.py."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from memora_cli.text.safe import ends_of
from memora_cli.text.secret_forms import FORMS, Form

MARK = "[redacted]"

_MARGIN_CHARS = 4000  # more than a private key of 4,096 bits
_COLOUR = r"(?:\x1b|\\{1,4}(?:e|0?33|x1[bB]|u001[bB])|\^\[|%1[bB]|\u241b)?\[[\d;]{0,20}+[mK]|\x1b\(B"
_CONTINUATION = r"(?:\\|(?<= )[`^])\r?\n|\\{3}(?:r\\)?n|(?<= )[`^](?:\\r)?\\n"
_ESCAPE = (
    rf"(?P<colour>{_COLOUR})|(?P<continuation>{_CONTINUATION})"
    r"|(?:%(?:25){0,2}|\\{1,4}(?:x|u00)|=(?=3D|20))(?P<hex>[0-7][\dA-Fa-f])"
    r"|\\{1,8}+(?P<letter>[nrtfv\"'/])"
)
"""How a shell, a log, a URL or JSON spells a colour or a character, which hides a credential's edges."""

_WHITESPACE = {"n": "\n", "r": "\r", "t": "\t", "f": "\n", "v": "\n"}
_ESCAPE_SIGNS = ("\\", "%", "[", "\x1b", "=3D", " `\n", " `\r", " ^")


class Redacted(NamedTuple):
    text: str
    kinds: tuple[str, ...]
    """What was taken out, in words for a notice, such as `GitHub token`."""


class _Secret(NamedTuple):
    start: int
    end: int
    kind: str


def redact(text: str) -> Redacted:
    """Replace each credential with a mark. Return the text, and which kinds there were."""
    first = _redact_once(text)
    if not first.kinds:
        return first
    second = _redact_once(first.text)  # a token that was joined to another credential now stands free
    return Redacted(second.text, tuple(dict.fromkeys(first.kinds + second.kinds)))


def redact_ends(text: str, limit: int, gap: str = "\n") -> str:
    """Return the redacted ends of a text of any size, as `ends_of` does.

    More is redacted than is kept, because a credential that was cut is no longer recognised.
    """
    return ends_of(redact(ends_of(text, limit + 2 * _MARGIN_CHARS)).text, limit, gap)


def redact_values(value: Any, *, skip: tuple[str, ...] = ()) -> Any:
    """Return JSON-like data with each text in it redacted, except under the keys in `skip`."""
    if isinstance(value, str):
        return redact(value).text
    if isinstance(value, Mapping):
        return {key: part if key in skip else redact_values(part, skip=skip) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(part, skip=skip) for part in value]
    return value


def _redact_once(text: str) -> Redacted:
    secrets = list(_find(text))
    if any(sign in text for sign in _ESCAPE_SIGNS):
        # A colour may stand inside `password=…`, or be all that parts a token from the word before it.
        searched = {text}
        for colour in ("", " "):
            unescaped = _Unescaped(text, colour)
            if unescaped.text not in searched:
                searched.add(unescaped.text)
                secrets += map(unescaped.in_original, _find(unescaped.text))
    kept: list[str] = []
    kinds, position = [], 0
    for secret in sorted(secrets, key=lambda secret: secret.start):
        if secret.start > position or not kept:
            kept.append(text[position : secret.start])
            kinds.append(secret.kind)
        position = max(position, secret.end)
    return Redacted(MARK.join([*kept, text[position:]]), tuple(dict.fromkeys(kinds)))


def _find(text: str) -> Iterator[_Secret]:
    lowered = text.lower()
    for form in FORMS:
        # Every prompt comes here, so a pattern is compiled only once one of its keywords is seen.
        if any(keyword in lowered for keyword in form.keywords.split()):
            for match in _matches(form, text):
                if form.is_secret(match):
                    yield _Secret(*match.span("secret"), form.kind)


def _matches(form: Form, text: str) -> Iterator[re.Match[str]]:
    if form.within is None:
        yield from re.finditer(form.pattern, text, re.ASCII)
        return
    for command in re.finditer(form.within, text, re.ASCII):
        yield from re.compile(form.pattern, re.ASCII).finditer(text, *command.span())


class _Unescaped:
    """A text with its escapes decoded, which knows where each of its spans came from."""

    def __init__(self, text: str, colour: str) -> None:
        self._colour = colour
        self._ends, self._shifts = [0], [0]  # after each escape: the position, and how far it has moved
        self._characters: set[int] = set()  # the escapes that are no colours
        self.text = re.sub(_ESCAPE, self._decode, text, flags=re.ASCII)

    def in_original(self, secret: _Secret) -> _Secret:
        """Return a secret's place in the text as it was given, less the colours on either side."""
        start = secret.start + self._shifts[bisect_right(self._ends, secret.start) - 1]
        escape = bisect_left(self._ends, secret.end)
        ends_in_escape = escape in self._characters and self._ends[escape] == secret.end
        if not ends_in_escape:
            escape -= 1
        return _Secret(start, secret.end + self._shifts[escape], secret.kind)

    def _decode(self, escape: re.Match[str]) -> str:
        if escape["colour"]:
            decoded = self._colour
        elif escape["continuation"]:
            decoded = " "
        elif escape["hex"]:
            decoded = chr(int(escape["hex"], 16))
        else:
            decoded = _WHITESPACE.get(escape["letter"], escape["letter"])
        if not escape["colour"]:
            self._characters.add(len(self._ends))
        self._shifts.append(self._shifts[-1] + len(escape[0]) - len(decoded))
        self._ends.append(escape.end() - self._shifts[-1])
        return decoded
