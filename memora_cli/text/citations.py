"""Telling a reply that relies on a memory from one that names it only to set it aside."""

import re
from collections.abc import Collection

_CLAUSE_END = re.compile(
    r"[\n。！？；]|[.!?;](?=\s|$)|,? \b(?:but|whereas|while|however|though|although)\b|但是?|不过|[，,]而"
)
_IT = "\0"
"""Stands for the memory's URI in a clause."""
_NOTE = r"(?:(?:the|this|that|these|those|your|saved|recalled|old|memory|memories|notes?|rule|in|at|from) )*"
_SUBJECT = rf"(?:{_IT}|\b(?:it|this|that|they|these|both)\b(?: (?:one|note|memory|rule)s?)?)"
_LISTED = rf"(?:[ ,、]*(?:and|or|nor|和|与|及|或)? *(?:{_IT}|\S+://\S+))*"
_NOT = r"(?:not|n't|never|no longer)"
_USELESS = r"""(?:irrelevant|unrelated|inapplicable|unhelpful|off[- ]topic|outdated|out[- ]of[- ]date
    |obsolete|stale|wrong|incorrect|superseded|misleading|ignored|disregarded
    |about\ (?:something|a\ different|another))"""
_USEFUL = r"(?:relevant|related|applicable|useful|helpful|accurate|correct|pertinent)"
_FILLER = r"(?:(?:really|actually|quite|clearly|directly|very|now|also|all|both|just|probably|seem|to|be)\ )*"
_ENGLISH_AFTER = rf"""
    (?:,?\ (?:which|that|note|memory|rule|here|it))* ,?\ ?(?:
        (?:is|are|was|were|seems?|looks?|appears?|'s|[:—–-])?\ ?{_FILLER}{_USELESS}\b
        | (?:is|are|was|were|does|do|did|'s|[:—–-])?\ ?{_NOT}\ {_FILLER}
            (?:{_USEFUL}|appl(?:y|ies)|matter|help|hold|fit|(?:needed|used)(?:\ here|\ ?$|,))(?![a-z])
        | (?:has|have|had)\ (?:nothing\ to\ do|no\ bearing)
    )"""
_CHINESE_USELESS = """无关|不相关|没有?关系|不适用|不适合|用不[上到]|没有?用|没有?帮助
    |过时|过期|失效|不准确|不对|有误|是错的"""
_CHINESE_AFTER = rf"""
    \ ?(?:[这那]一?[条个](?:记忆|笔记|规则|记录)?|的(?:内容|说法|记录))?[，：]?
    (?:[与和跟同对在][^，]{{0,16}}?)?(?:已经?|并|也|都|完全|其实|似乎|这里|此处)*(?:{_CHINESE_USELESS})"""
_BEFORE = rf"""(?:
        \b(?:ignor(?:e|ed|ing)|disregard(?:ed|ing)?|dismiss(?:ed|ing)?|skip(?:ped|ping)?|unlike|despite
            |contrary\ to|set(?:ting)?\ aside|{_USELESS}:?)
        | {_NOT}\ (?:going\ to\ |be\ )?(?:us(?:e|ed|ing)|need(?:ed)?|follow(?:ed|ing)?|apply(?:ing)?
            |rely(?:ing)?\ on|relevant:?)
        | 忽略了?|无视|(?:没有?|未|不会?|无需|不需要)(?:使用|采用|参考|用到|用)
    )\ ?(?:[这那]条)?(?:记忆|笔记)?\ ?{_NOTE.replace(" ", "[ ]")}(?:\S+://\S+,?\ (?:and\ |or\ )?)*"""
_AFTER = f"(?:{_ENGLISH_AFTER}|{_CHINESE_AFTER})"
_DISMISSED = re.compile(
    rf"{_BEFORE}{_IT} | {_IT}{_LISTED.replace(' *', '[ ]*')}{_AFTER}", re.IGNORECASE | re.VERBOSE
)
_TAKEN_BACK = re.compile(
    rf"\W*(?:{_SUBJECT.replace(' ', '[ ]')}{_ENGLISH_AFTER} | 它?{_CHINESE_AFTER}"
    r"| (?:I\ |I'm\ |I'll\ )?(?:ignor|disregard)\w+\ (?:it|that|them)\b)",
    re.IGNORECASE | re.VERBOSE,
)
_MARKUP = re.compile(r"[`*\"“”()\[\]<>（）「」]")
_REACH = 200
"""Characters read on each side of a URI."""


def relied_on(reply: str, cited: Collection[str]) -> set[str]:
    """Return those of the URIs that a reply cites which it doesn't dismiss wherever it names them.

    It goes by the words next to the URI, such as "ignoring X" or "X doesn't apply here".
    """
    return {uri for uri in cited if not _is_dismissed(reply, uri)}


def _is_dismissed(reply: str, uri: str) -> bool:
    mentions = list(re.finditer(rf"(?a){re.escape(uri)}(?![-_./]*[^\W_])", reply))
    for mention in mentions:
        start, end = mention.span()
        before = _CLAUSE_END.split(_bare(reply[max(0, start - _REACH) : start]))[-1]
        after, following, *_ = *_CLAUSE_END.split(_bare(reply[end : end + _REACH])), ""
        if not (_DISMISSED.search(f"{before}{_IT}{after}") or _TAKEN_BACK.match(following)):
            return False
    return bool(mentions)


def _bare(text: str) -> str:
    return re.sub(r"[ \t]+", " ", _MARKUP.sub("", text)).replace("\u2019", "'")
