"""A prompt, made ready for the stages."""

from typing import NamedTuple

from memora_cli.recall.calibration import Calibration
from memora_cli.recall.result import Reading
from memora_cli.text.periods import Period
from memora_cli.text.tokens import Analysis, han_share

_WORDS_IN_TRACE = 40


class Window(NamedTuple):
    """One text to search for."""

    text: str
    analysis: Analysis
    vector: bytes | None = None
    centred: bytes | None = None
    """The vector less what all prompts share, which is the one searched with."""


class Query(NamedTuple):
    prompt: str
    windows: tuple[Window, ...]
    """Parts of the prompt, then whatever rewriting added."""
    intent: str = "lookup"
    period: Period | None = None
    calibration: Calibration | None = None
    """Of the embedder, once the windows have vectors."""

    @property
    def words(self) -> dict[str, str]:
        """Each token, with the way that the prompt spelled it."""
        analyses = [window.analysis for window in self.windows]
        return {word: analysis.spelled.get(word, word) for analysis in analyses for word in analysis.words}

    @property
    def grams(self) -> list[str]:
        return list({gram: None for window in self.windows for gram in window.analysis.grams})

    @property
    def han_share(self) -> float:
        return han_share(" ".join(window.text for window in self.windows))

    @property
    def vectors(self) -> list[bytes]:
        return [window.vector for window in self.windows if window.vector]

    @property
    def centred(self) -> list[bytes]:
        return [window.centred for window in self.windows if window.centred]

    def embedded(self, vectors: list[bytes], calibration: Calibration) -> "Query":
        windows = (
            window._replace(vector=vector, centred=calibration.centred(vector, han_share(window.text)))
            for window, vector in zip(self.windows, vectors, strict=True)
        )
        return self._replace(windows=tuple(windows), calibration=calibration)

    def reading(self) -> Reading:
        period = self.period and f"{self.period.start:%Y-%m-%d} until {self.period.end:%Y-%m-%d}"
        words = tuple(self.words.values())[:_WORDS_IN_TRACE]
        return Reading(tuple(window.text for window in self.windows), words, self.intent, period)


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
