"""Taking recognisable credentials out of a text.

Every prompt passes through here, so a pattern is compiled only once its telltale is seen, and every
pattern is anchored or bounded so that the time stays linear.
"""

import re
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
    _Rule(
        "password in a URL",
        ("@",),
        rf"://[\w.%+@~-]{{0,128}}+:{_PLACEHOLDER}(?!\d{{1,5}}[?#,;)\"'])(?P<secret>[!-.0-~]{{1,256}})@(?=[\w\[])",
    ),
)


def redact(text: str) -> Redacted:
    """Replace each credential with a mark, and say which kinds there were."""
    lowered = text.lower()
    kinds: dict[str, None] = {}
    for rule in _RULES:
        if any(telltale in lowered for telltale in rule.telltales):
            text, found = re.subn(rule.pattern, _without_secret, text, flags=re.ASCII)
            if found:
                kinds[rule.kind] = None
    return Redacted(text, tuple(kinds))


def _without_secret(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    return match.string[match.start() : start] + MARK + match.string[end : match.end()]
