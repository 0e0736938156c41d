"""A prompt, made ready for the stages: its windows, and what kind of question its wording makes it."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from memora_cli.recall.action import Action
from memora_cli.recall.calibration import Calibration, Centres, across, cosine, cosines
from memora_cli.recall.result import Reading
from memora_cli.store.feedback import QueryKey
from memora_cli.text.periods import Period
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import Analysis, han_share

_WORDS_IN_TRACE = 40
_SAME_REMARK = 0.45
"""Beyond this similarity to a piece of small talk, a prompt is more or less that remark."""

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
_ASKS = (
    r"[?？]|\b(?:what|which|who|recap|remind|recall|summar\w+|list|show|decided|decisions?|discussed|said)\b"
    "|什么|啥|哪|谁|怎么|吗|总结|回顾|决定|讨论|说的|定的"
)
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


class Window(NamedTuple):
    """One text to search for."""

    text: str
    analysis: Analysis
    vector: bytes | None = None
    centred: bytes | None = None
    """The vector less what all prompts share, which is the one searched with."""


@dataclass(frozen=True)
class Query:
    prompt: str
    windows: tuple[Window, ...]
    """Parts of the prompt, then whatever rewriting added."""
    intent: str = "lookup"
    period: Period | None = None
    calibration: Calibration | None = None
    """Of the embedder, once the windows have vectors."""
    embedder: str | None = None
    """Its fingerprint."""
    action: Action | None = None
    centres: Centres | None = None

    @property
    def kind(self) -> str:
        return "action" if self.action else "prompt"

    @cached_property
    def words(self) -> dict[str, str]:
        """Each token, with the way that the prompt spelled it."""
        analyses = [window.analysis for window in self.windows]
        return {word: analysis.spelled.get(word, word) for analysis in analyses for word in analysis.words}

    @cached_property
    def grams(self) -> list[str]:
        return list({gram: None for window in self.windows for gram in window.analysis.grams})

    @cached_property
    def han_share(self) -> float:
        return han_share(" ".join(window.text for window in self.windows))

    @cached_property
    def vectors(self) -> list[bytes]:
        return [window.vector for window in self.windows if window.vector]

    @cached_property
    def centred(self) -> list[bytes]:
        return [window.centred for window in self.windows if window.centred]

    @cached_property
    def small_talk(self) -> float:
        """How far every window comes beyond chance towards a stock remark, such as "thanks"."""
        if self.action or not self.calibration:
            return 0
        nearest = min(max(cosines(vector, self.calibration.small_talk)) for vector in self.vectors)
        return max(0, self.calibration.similarity(nearest) - _SAME_REMARK)

    @cached_property
    def key(self) -> QueryKey:
        """What feedback recognises this query by."""
        return QueryKey(tuple(self.words), self.embedder, next(iter(self.vectors), None), self.kind)

    def embedded(
        self, vectors: list[bytes], calibration: Calibration, centres: Centres, embedder: str
    ) -> "Query":
        """Return the query with a vector for each window."""
        windows = []
        for window, vector in zip(self.windows, vectors, strict=True):
            if self.action:
                centred = across(vector, centres.queries)
            else:
                centred = calibration.centred(vector, han_share(window.text))
            windows.append(window._replace(vector=vector, centred=centred))
        return replace(
            self, windows=tuple(windows), calibration=calibration, centres=centres, embedder=embedder
        )

    def similarity_to(self, other: QueryKey) -> float:
        """Return how like an earlier query this one is: 0 as like as any, and 1 for the same."""
        if other.vector and self.key.vector and self.centres:
            centre = self.centres.example_queries
            return cosine(across(self.key.vector, centre), across(other.vector, centre))
        return len(self.words.keys() & other.words) / (len(self.words.keys() | other.words) or 1)

    def reading(self) -> Reading:
        period = self.period and f"{self.period.start:%Y-%m-%d} until {self.period.end:%Y-%m-%d}"
        words = tuple(self.words.values())[:_WORDS_IN_TRACE]
        return Reading(tuple(window.text for window in self.windows), words, self.intent, period)


def windows(prompt: str, size: int, most: int) -> list[str]:
    """Return a short prompt whole, and of a long one its start, its end and evenly spread parts between."""
    text = " ".join(prompt.split())
    needed = min(most, math.ceil(len(text) / size))
    if needed <= 1:
        return [text[:size]] if text else []
    starts = (round(index * (len(text) - size) / (needed - 1)) for index in range(needed))
    return [_whole_words(text, start, start + size) for start in starts]


def _whole_words(text: str, start: int, end: int) -> str:
    """Widen a window to the words that its edges cut, so that abutting windows lose none."""

    def splits_a_word(position: int) -> bool:
        pair = text[position - 1 : position + 1]
        return 0 < position < len(text) and pair.isascii() and pair.isalnum()

    start = next((edge for edge in range(start, start - 20, -1) if not splits_a_word(edge)), start)
    end = next((edge for edge in range(end, end + 20) if not splits_a_word(edge)), end)
    return text[start:end].strip()


def classify(text: str) -> str:
    """Return the intent that a prompt's wording shows."""
    for intent, wording in _WORDING.items():
        if re.search(wording, text.lower()):
            return intent
    return "lookup"


def refers_back(text: str) -> bool:
    """Tell whether the prompt leans on earlier turns: by a set phrase, or by a pronoun and little else."""
    lowered = text.lower()
    return bool(
        re.search(_REFERS_BACK, lowered)
        or (_length(lowered) <= _SHORT_PROMPT and re.search(_POINTS, lowered))
    )


def asks_about(text: str, period: Period) -> bool:
    """Tell whether the prompt asks about a time. A task only mentions one: "it has failed since Monday"."""
    before, _, after = text.partition(period.phrase)
    around = " ".join(sentences(before)[-1:] + sentences(after)[:1])
    return _length(text.lower()) <= _SHORT_PROMPT or bool(re.search(_ASKS, around.lower()))


def without_reference(text: str) -> str:
    """Remove phrases such as "that one", whose words would match memories that they don't stand for."""
    return re.sub(_REFERS_BACK, "", text, flags=re.IGNORECASE).strip() or text


def assents(text: str) -> bool:
    """Tell whether the prompt says little more than yes to what the agent offered."""
    lowered = text.lower()
    return (
        _length(lowered) <= _SHORT_PROMPT
        and bool(re.search(_ASSENTS, lowered))
        and not re.search(_DECLINES, lowered)
    )


def _length(text: str) -> int:
    return len(re.findall(r"[a-z0-9]+|[^\W_]{1,2}", text))


def carries_on(text: str) -> bool:
    """Tell whether the prompt opens as a reply does, so that the agent likely knows its subject."""
    return bool(re.match(_CARRIES_ON, text.lower()))
