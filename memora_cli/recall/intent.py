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
    length = len(re.findall(r"[a-z0-9]+|[^\W_]{1,2}", lowered))
    return bool(re.search(_REFERS_BACK, lowered) or (length <= _SHORT_PROMPT and re.search(_POINTS, lowered)))
