"""A prompt, made ready for the stages."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from memora_cli.recall.action import Action
from memora_cli.recall.calibration import Calibration, Centres, across, cosine, cosines
from memora_cli.recall.result import Reading
from memora_cli.store.feedback import QueryKey
from memora_cli.text.periods import Period
from memora_cli.text.tokens import Analysis, han_share

_WORDS_IN_TRACE = 40
_SAME_REMARK = 0.45
"""Beyond this similarity to a piece of small talk, a prompt is more or less that remark."""


class Window(NamedTuple):
    """One text to search for."""

    text: str
    analysis: Analysis
    vector: bytes | None = None
    centred: bytes | None = None
    """The vector less what all prompts share, which is the one searched with."""


class Vagueness(NamedTuple):
    """How close a prompt comes to notes and small talk that have nothing to do with it."""

    generic: float = 0
    chatty: float = 0
    small_talk: float = 0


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
    follows_reply: bool = False
    """Whether the prompt only assents, so that the agent's last reply is searched for with it."""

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
    def vagueness(self) -> Vagueness:
        """The probe stands in for the rest of the store here, so one memory is judged as thousands are."""
        if self.action or not (calibration := self.calibration):
            return Vagueness()
        by_note = map(max, zip(*(cosines(vector, calibration.notes) for vector in self.centred), strict=True))
        talk = min(_top(cosines(vector, calibration.small_talk), 3) for vector in self.centred)
        remark = min(max(cosines(vector, calibration.small_talk)) for vector in self.vectors)
        return Vagueness(
            calibration.closeness(_top(by_note, 5), self.han_share),
            calibration.closeness(talk, self.han_share),
            max(0, calibration.similarity(remark) - _SAME_REMARK),
        )

    @cached_property
    def key(self) -> QueryKey:
        """What feedback recognises this query by."""
        return QueryKey(tuple(self.words), self.embedder, next(iter(self.vectors), None), self.kind)

    def embedded(
        self, vectors: list[bytes], calibration: Calibration, centres: Centres, embedder: str
    ) -> "Query":
        windows = (
            window._replace(
                vector=vector,
                centred=across(vector, centres.queries)
                if self.action
                else calibration.centred(vector, han_share(window.text)),
            )
            for window, vector in zip(self.windows, vectors, strict=True)
        )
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


def _top(values: Iterable[float], count: int) -> float:
    return sum(sorted(values)[-count:]) / count


def windows(prompt: str, size: int, most: int) -> list[str]:
    """A short prompt whole; a long one by its start, its end, and evenly spread parts between."""
    text = " ".join(prompt.split())
    needed = min(most, -(-len(text) // size))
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
