"""Telling a reply that relies on a memory from one that names it only to set it aside."""

import re
from collections.abc import Collection

_IT = "\0"
"""Stands for the memory's URI."""
_REACH = 200
"""Characters read on each side of it."""
_MARKUP = re.compile(r"[`*\"“”\[\]<>「」]")
_SENTENCE_END = re.compile(r"[\n。！？；]|[.!?;](?=\s|$)")
_CONTRAST = re.compile(r"\b(?:but|whereas|while|however|though|although)\b|但是?|不过|[，,]而")


def _any(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


_NOT = r"(?:not|n't|never|no longer)"
_NOTE = (
    r"(?:(?:the|this|that|your|saved|recalled|old|memory|memories|notes?|rule|in|at) |[这那]条|记忆|笔记)*"
)
_OTHER_URIS = r"(?:\S+://\S+,? (?:and |or )?)*"
_IS = r"(?:,? (?:which|that|one|note|memory|rule|is|are|was|were|seems?|can|be|now)\b|'s| ?[:—–])*"

_BESIDE_THE_POINT = _any(
    r"\b(?:irrelevant|unrelated|inapplicable|off[- ]topic|nothing to do|no (?:bearing|relevance))\b",
    rf"{_NOT} (?!only|just)(?:\w+ )?(?:to be )?"
    r"(?:relevant|related|applicable|pertinent|appl(?:y|ies)|matter)\b",
    r"(?:n't think|\bnone of|\bneither)\b.{0,80}\b(?:relevant|appl(?:y|ies))\b",
    r"\babout (?:something|a different|another)\b",
    "无关|不相关|没有?关系|不适用|用不[上到]|没有?帮助",
)
"""Said anywhere in the URI's sentence, these are about the memory."""
_BAD = _any(
    r"(?:outdated|out[- ]of[- ]date|obsolete|stale|wrong(?! to)|incorrect|superseded|misleading|ignored)\b",
    rf"{_NOT} (?:useful|helpful|help|true|accurate|correct|valid|needed|used(?! \w+ly))\b",
    "(?:已经?|并|也|都)*(?:过时|过期|失效|不准确|不对|有误|是错的|没有?用[，了]?$)",
)
"""These may as well be about what the memory warns of, so they count only where the memory is the subject."""
_PASS_OVER = _any(
    r"(?<!n't )(?<!not )(?<!never )\b(?:ignor(?:e|ed|ing)|disregard(?:ed|ing)?|skip(?:ped|ping)?|set aside)",
    rf"{_NOT} (?:going to |be )?(?:us(?:e|ed|ing)|need|follow(?:ing)?|apply(?:ing)?|rely(?:ing)? on)",
    r"\b(?:no need for|despite|contrary to)",
    "(?<![能要可别])忽略了?|无视|不需要|(?:没有?|未|不会?|无需)(?:使用|采用|参考|用到|用)",
)

_SET_ASIDE = re.compile(
    _any(
        rf"{_PASS_OVER} ?{_NOTE} ?\(?{_OTHER_URIS}{_IT}",
        rf"{_IT}\)?{_IS} ?(?:is|was|does|did|[这那]条(?:记忆)?)? ?{_BAD}",
    ),
    re.IGNORECASE,
)
_FOLLOWED = re.compile(
    _any(
        rf"(?:\b(?:per|according to|follow(?:ing|ed)|based on|because of|thanks to|see|used|using) {_NOTE}"
        rf"|(?:根据|按照?|依据|遵循|参考了?|见){_NOTE} ?){_IT}",
        rf"{_IT} ?(?:(?:says|said|states|requires|explains|notes that|warns)\b|要求|指出|规定|提到|说)",
    ),
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(
    _any(
        rf"(?:^|\b(?:but|however|though),? |但是?|不过)\W*(?:it|that|this (?:note|memory)|它|[这那]条)"
        rf"{_IS} ?(?:is|was|does|did)? ?{_any(_BESIDE_THE_POINT, _BAD)}",
        rf"{_PASS_OVER} ?(?:it\b|它)",
    ),
    re.IGNORECASE,
)


def relied_on(reply: str, cited: Collection[str]) -> set[str]:
    """Return those of the URIs that a reply cites which it doesn't dismiss wherever it names them.

    It goes by the words around the URI, such as "ignoring X" or "X doesn't apply here".
    """
    return {uri for uri in cited if not _is_dismissed(reply, uri)}


def _is_dismissed(reply: str, uri: str) -> bool:
    spans = [found.span() for found in re.finditer(rf"(?a){re.escape(uri)}(?![-_./]*[^\W_])", reply)]
    return bool(spans) and all(
        _dismisses(_bare(reply[max(0, start - _REACH) : start]), _bare(reply[end : end + _REACH]))
        for start, end in spans
    )


def _dismisses(before: str, after: str) -> bool:
    before = _CONTRAST.split(_SENTENCE_END.split(before)[-1])[-1]
    rest, following, *_ = *_SENTENCE_END.split(after), ""
    clause = before + _IT + _CONTRAST.split(rest)[0]
    if _SET_ASIDE.search(clause):
        return True
    if _FOLLOWED.search(clause):  # then "it" in what follows is mostly the thing that the memory is about
        return bool((turn := _CONTRAST.search(rest)) and _TAKEN_BACK.match(rest, turn.start()))
    later = (part for part in (rest, following) if "://" not in part)
    return bool(re.search(_BESIDE_THE_POINT, clause, re.IGNORECASE) or any(map(_TAKEN_BACK.search, later)))


def _bare(text: str) -> str:
    return re.sub(r"[ \t]+", " ", _MARKUP.sub("", text)).replace("\u2019", "'")
