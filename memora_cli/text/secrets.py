"""Taking recognisable credentials out of a text.

Every prompt passes through here, so a pattern is compiled only once its telltale is seen, and every
pattern is anchored or bounded so that the time stays linear.
"""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

MARK = "[redacted]"


class Redacted(NamedTuple):
    text: str
    kinds: tuple[str, ...]
    """What was taken out, in words for a notice, such as `GitHub token`."""


class _Rule(NamedTuple):
    kind: str
    telltales: tuple[str, ...]
    """One of these is in the lower-cased text wherever the pattern matches."""
    pattern: str
    """Its group `secret` is what goes."""


def _token(kind: str, telltales: str, shape: str) -> _Rule:
    return _Rule(kind, tuple(telltales.split()), rf"(?<![\w-])(?P<secret>{shape}[\w-]*+)")


_KEY_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_INSIDE_KEY = r"(?:(?!-----)[\s\S])"
# Names are made of words. A key has a long run that mixes digits with letters or cases.
_RANDOM = r"(?=[\w+/-]{0,60}?(?=[A-Za-z]{0,15}\d|[a-z]?[A-Z]{2}[a-z][A-Z])(?=\d{0,15}[A-Za-z])[^\W_]{16})"
_PLACEHOLDER = r"(?![$<{\[%*]|(?i:pass(?:word|wd)?|pwd|secret|token|x+|\.+)@)"
_PASSWORD = r"[!#-&*+\--:=?-Z^-z~]"  # printable ASCII, less what closes a value in code
_NO_NAME = (
    r"(?!(?i:argon2|sha-?\d|pbkdf2|md5|base64|utf-?8|aes-?\d|scram-|varchar|https?:|[~.]?/)|!|\w+\.\w+\.)"
)
_ENDS_LINE = rf"(?={_PASSWORD}{{0,64}}[\d!@#&])(?={_PASSWORD}{{6,128}}+(?:[ \t\r]{{0,40}}+(?:#|\n|\Z)))"
_MIXED = r"(?=[^\s\"'_]{0,32}?\d[A-Za-z!@#$%&*]{1,16}+\d)"  # digits in two places, unlike a name

_COLOUR = r"(?:\x1b|\\{1,4}(?:e|0?33|x1[bB]|u001[bB])|\^\[|%1[bB]|\u241b)?\[[\d;]{0,20}+[mK]|\x1b\(B"
_ESCAPE = (
    rf"(?P<colour>{_COLOUR})|(?:%(?:25){{0,2}}|\\{{1,4}}(?:x|u00)|=(?=3D|20))(?P<hex>[0-7][\dA-Fa-f])"
    r"|\\{1,8}+(?P<letter>[nrtfv\"'/])"
)
"""How a log, a URL or JSON spells a colour or a character, which hides where a credential starts."""

_RULES = (
    _Rule(
        "private key",
        ("private key",),
        rf"(?P<secret>-----BEGIN {_KEY_LABEL}(?={_INSIDE_KEY}{{0,300}}?[A-Za-z0-9+/]{{20}})"
        rf"(?:{_INSIDE_KEY}*+-----END {_KEY_LABEL}|(?:(?:\s|\\n)*+[A-Za-z0-9+/=]{{20,}}+)++))",
    ),
    _token(
        "GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"(?:gh[pousr]_[^\W_]|github_pat_\w)\w{19}"
    ),
    _token("GitLab token", "glpat-", r"glpat-[\w-]{20}"),
    _token("API key", "sk-", rf"sk-(?:(?:ant|proj|svcacct|admin)-[\w-]{{24}}|[^\W_]{{20}}|{_RANDOM})"),
    _token("API key", "gsk_ xai- pplx- r8_", r"(?:gsk_|xai-|pplx-|r8_)[^\W_]{32}"),
    _token("AWS access key", "akia asia", r"A[KS]IA[A-Z0-9]{16}\b"),
    _token("Alibaba Cloud key", "ltai", r"LTAI[^\W_]{12}"),
    _token("Tencent Cloud key", "akid", r"AKID[^\W_]{32}"),
    _token("Google key", "aiza gocspx- ya29.", r"(?:AIza|GOCSPX-|ya29\.)[\w-]{28}"),
    _token("Slack token", "xox xapp-", r"(?:xox[abeprs]|xapp)-\d[\w-]{9}"),
    _token("Stripe key", "k_live_ k_test_ whsec_", r"(?:[sr]k_(?:live|test)|whsec)_[^\W_]{16}"),
    _token("Hugging Face token", "hf_", r"hf_[^\W_]{30}"),
    _token("npm token", "npm_", r"npm_[^\W_]{30}"),
    _token("PyPI token", "pypi-age", r"pypi-AgE[\w-]{30}"),
    _token("SendGrid key", "sg.", r"SG\.[\w-]{22}\.[\w-]{30}"),
    _token("JSON Web Token", ".eyj", r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8}"),
    _Rule("Slack webhook", ("hooks.slack",), r"hooks\.slack\.com/services/(?P<secret>T\w++/B\w++/\w{16,}+)"),
    _Rule(
        "authorization header",
        ("bearer ", "basic "),
        rf"(?i:\bbearer {_RANDOM}|authorization: basic (?=[\w+/=]{{12}}))(?P<secret>[\w+/=.~-]++)",
    ),
    _Rule(
        "secret value",
        ("key", "token", "secret"),
        r"(?i:(?:api|access|secret|account|private)[_-]?key|token|secret)[\"']? ?[=:] ?[\"']?"
        rf"(?=[\w+/-]{{20}})(?![A-Za-z]*+\d?[A-Za-z]*+[.(]){_RANDOM}(?P<secret>[\w+/=-]++)",
    ),
    _Rule(
        "password",
        ("password", "passwd"),
        rf"(?i:passw(?:or)?d)(?:=|[\"']? ?[=:] ?[\"']){_PLACEHOLDER}"
        rf"(?={_PASSWORD}{{0,64}}\d)(?P<secret>{_PASSWORD}{{6,128}}+)(?![(\[])",
    ),
    _Rule(  # unquoted, as in YAML or an INI file: it ends its line, or looks like no word
        "password",
        ("password", "passwd", "passphrase", "pwd", "密码"),
        rf"(?i:pass(?:word|wd|phrase)|_pwd|密码)[\"']?[ \t]{{0,40}}+[=:：][ \t]{{0,40}}+"
        rf"{_PLACEHOLDER}{_NO_NAME}(?:{_ENDS_LINE}|{_MIXED})(?P<secret>{_PASSWORD}{{6,128}}+)(?![(\[])",
    ),
    _Rule(
        "secret value",
        ("key", "token", "secret", "--pass"),
        r"(?i:(?:(?:api|access|secret|private)[_-]?key|token|secret)[\"']?[ \t]{0,40}+[=:]|--password )"
        rf"[ \t]{{0,40}}+[\"']?{_MIXED}(?P<secret>[^\W_]{{10,}}+[\w+/=-]*+)(?![(\[]|\.\w)",
    ),
    _Rule(
        "password in a URL",
        ("@",),
        rf"://[\w.%+@~-]{{0,128}}+:{_PLACEHOLDER}(?!\d{{1,5}}[?#,;)\"'])(?P<secret>[!-.0-~]{{1,256}})@(?=[\w\[])",
    ),
)


def redact(text: str) -> Redacted:
    """Replace each credential with a mark. Return the text, and which kinds there were."""
    kinds: dict[str, None] = {}
    text = _redacted(text, None, kinds)
    if any(sign in text for sign in ("\\", "%", "[", "\x1b", "=3D")):
        # A colour may stand inside `password=…`, or be all that parts a token from the word before it.
        for colour in ("", " ") if "[" in text else ("",):
            text = _redacted(text, colour, kinds)
    return Redacted(text, tuple(kinds))


def _redacted(text: str, colour: str | None, kinds: dict[str, None]) -> str:
    """Apply every rule: to the text as it is or, given what colours become, to its unescaped form."""
    plain = _Unescaped(text, colour)
    if colour is not None and plain.text == text:
        return text
    lowered = plain.text.lower()
    for rule in _RULES:
        if not any(telltale in lowered for telltale in rule.telltales):
            continue
        if matches := list(re.finditer(rule.pattern, plain.text, re.ASCII)):
            edges = [
                0,
                *(edge for match in matches for edge in plain.original(*match.span("secret"))),
                len(text),
            ]
            text = MARK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
            plain = _Unescaped(text, colour)
            kinds[rule.kind] = None
    return text


class _Unescaped:
    """A text with its escapes decoded, which knows where each of its spans came from."""

    def __init__(self, text: str, colour: str | None) -> None:
        self._colour = colour
        self._ends, self._shifts = [0], [0]  # after each escape: the position, and how far it has moved
        self._characters: set[int] = set()  # the escapes that are no colours
        self.text = text if colour is None else re.sub(_ESCAPE, self._decoded, text, flags=re.ASCII)

    def original(self, start: int, end: int) -> tuple[int, int]:
        """Return the span in the text as it was given, less the colours on either side."""
        first = start + self._shifts[bisect_right(self._ends, start) - 1]
        at = bisect_left(self._ends, end)
        ends_in_escape = at < len(self._ends) and self._ends[at] == end and at in self._characters
        return first, end + self._shifts[at if ends_in_escape else at - 1]

    def _decoded(self, escape: re.Match[str]) -> str:
        if escape["colour"]:
            decoded = self._colour or ""
        else:
            letter = escape["letter"]
            decoded = chr(int(escape["hex"], 16)) if escape["hex"] else "\n" if letter.isalpha() else letter
            self._characters.add(len(self._ends))
        self._shifts.append(self._shifts[-1] + len(escape[0]) - len(decoded))
        self._ends.append(escape.end() - self._shifts[-1])
        return decoded
