"""How much of a query's wording a memory, a passage or an example shares."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memora_cli.recall.query import Query
from memora_cli.store.words import Indexed

PEERS = 30
"""A word is rare if few of this many nearest memories hold it. The rest of the store has no say."""

_USUAL_LENGTH, _LONGEST = 20, 150
_SATURATION, _LENGTH_EFFECT = 1.2, 0.6  # BM25's k1 and b


class Overlap(NamedTuple):
    words: float = 0
    """Shared words by their rarity, against the square root of all that the query has."""
    coverage: float = 0
    """The share of the query that the text holds: of its words or, in Chinese, of its characters."""
    heading: float = 0
    """The share of the memory's title or speaker that the query names."""
    tokens: tuple[str, ...] = ()
    """The shared ones, the rarest first."""


NO_OVERLAP = Overlap()


class Wording:
    """A query's words, each with its rarity among some memories."""

    def __init__(self, query: Query, peers: Sequence[Indexed]) -> None:
        self._asked, self._han = frozenset(query.words), query.han_share
        self._characters = frozenset(gram for gram in query.grams if len(gram) == 1)
        self._spelled = query.words
        peers = peers[:PEERS]
        self._rarity = _rarities(self._asked, map(self._held, peers), floor=0.5)
        characters = (self._characters.intersection(peer.grams) for peer in peers)
        self._character_rarity = _rarities(self._characters, characters, floor=1)
        self._total = sum(self._rarity.values()) or 1
        self._character_total = sum(self._character_rarity.values()) or 1
        self._norm = math.sqrt(math.fsum(self._rarity.values()) * _rarity(0)) or 1

    def overlap(self, text: Indexed) -> Overlap:
        """Return what a text shares with the query."""
        held, characters, rarity = self._held(text), self._characters.intersection(text.grams), self._rarity
        if not (held or characters):
            return NO_OVERLAP
        shared = sorted(held, key=lambda token: (-rarity[token], token))
        length = len(text.words)
        weight = sum(rarity[token] * _saturated(text.words.count(token) or 1, length) for token in shared)
        coverage = (1 - self._han) * math.fsum(map(rarity.__getitem__, shared)) / self._total
        if characters:
            of_characters = math.fsum(map(self._character_rarity.__getitem__, characters))
            coverage += self._han * of_characters / self._character_total
        heading = (
            len(self._asked.intersection(text.heading)) / len(set(text.heading)) if text.heading else 0.0
        )
        return Overlap(weight / self._norm, coverage, heading, tuple(shared))

    def cues(self, overlap: Overlap) -> tuple[str, ...]:
        """Return the shared words as the query spelled them, less the parts of a longer Chinese one."""
        longer = [token for token in overlap.tokens if len(token) > 2 and not token.isascii()]
        whole = (token for token in overlap.tokens if not any(token in other != token for other in longer))
        return tuple(self._spelled[token] for token in whole)

    def _held(self, text: Indexed) -> frozenset[str]:
        """A word of the query may lie inside a longer one of the text, where only the pairs show it."""
        return self._asked.intersection(text.words + text.grams if text.grams else text.words)


def _rarities(tokens: Iterable[str], holders: Iterable[frozenset[str]], floor: float) -> dict[str, float]:
    held_by = Counter(token for held in holders for token in held)
    return {token: floor + _rarity(held_by[token]) for token in tokens}


def _rarity(holders: int) -> float:
    return math.log((PEERS + 1) / (holders + 0.5))


def _saturated(times: int, length: int) -> float:
    damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * min(length, _LONGEST) / _USUAL_LENGTH)
    return times * (_SATURATION + 1) / (times + damping)
