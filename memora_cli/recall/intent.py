"""What kind of question a prompt is, by its wording."""

import re

HISTORY_INTENTS = ("relationship", "temporal", "preference", "contextual")
"""Prompts that ask about the past. Anything else is a `lookup`."""

_REFERS_BACK = (
    r"\b(?:(?:that|this|the (?:same|other|last|previous)) (?:one|thing)"
    r"|as before|like before|what about (?:it|that))\b"
    "|上次那|刚才那|之前那|刚刚那|那个呢|同样的|还是那|老样子|那件事"
)
_POINTS = r"\b(?:it|that|those|them)\b|那个|这个|它"
_ASSENTS = (
    r"^\W*(?:y|yes|yeah|yep|yup|ok|okay|sure|please|lgtm|agreed|(?:option )?\d|both)\b"
    r"|\b(?:go ahead|go on|go for it|do (?:it|that|so|both)|proceed|continue|sounds good|let'?s do)\b"
    "|^(?:好|行|嗯|对|是的|可以|同意|没问题)|继续|开始吧|就这么|做吧|改吧|按你说的"
)
_CARRIES_ON = (
    r"\W*(?:(?:but|so|and|oh|ah|huh|no|nope|hmm+|ok|okay|yes|yeah|yep|well|wait)\b"
    "|但|所以|还有|那么|那就|哦|嗯|好的|不对|不是|对了|等等)"
)
_DECLINES = r"\b(?:no|not|don'?t|stop|wait|thanks|thank)\b|不|别|算了|谢谢"
_SHORT_PROMPT = 8
_WORDING = {
    "contextual": _REFERS_BACK,
    "relationship": (
        r"\b(?:who|whom|whose|related to|relationship|depends? on|connected to)\b|谁|关系|有关|依赖"
    ),
    "temporal": (
        r"\b(?:when (?:did|was|were|had|has)|how long ago|last time|previously|earlier|back then|used to)\b"
        "|什么时候|何时|哪天|多久以前|上次|上回|以前|当时|曾经|(?:^|我们?|你)之前"
    ),
    "preference": (
        r"\b(?:prefer(?:s|red|ences?)?|favou?rite|(?:do|did|would) (?:i|we) (?:usually |normally )?like)\b"
        "|喜欢|偏好|习惯|讨厌|最爱"
    ),
}


def classify(text: str) -> str:
    lowered = text.lower()
    return next((intent for intent, wording in _WORDING.items() if re.search(wording, lowered)), "lookup")


def refers_back(text: str) -> bool:
    """Whether the prompt leans on earlier turns: by a set phrase, or by a pronoun and little else."""
    lowered = text.lower()
    return bool(
        re.search(_REFERS_BACK, lowered)
        or (_length(lowered) <= _SHORT_PROMPT and re.search(_POINTS, lowered))
    )


def assents(text: str) -> bool:
    """Whether the prompt says little more than yes, so that what comes next is what the agent offered."""
    lowered = text.lower()
    return (
        _length(lowered) <= _SHORT_PROMPT
        and bool(re.search(_ASSENTS, lowered))
        and not re.search(_DECLINES, lowered)
    )


def _length(text: str) -> int:
    return len(re.findall(r"[a-z0-9]+|[^\W_]{1,2}", text))


def carries_on(text: str) -> bool:
    """Whether the prompt opens as a reply does, so that its subject is likely in the context already."""
    return bool(re.match(_CARRIES_ON, text.lower()))
