"""How much of a prompt's wording memories share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from memora_cli.recall.query import Query
from memora_cli.store.words import Indexed

PEERS = 30
"""A word is rare if few of this many nearest memories hold it. The rest of the store has no say."""

_USUAL_LENGTH, _LONGEST = 20, 150
_SATURATION, _LENGTH_EFFECT = 1.2, 0.6  # BM25's k1 and b


class Overlap(NamedTuple):
    words: float = 0
    """Shared words by their rarity, against the square root of all that the prompt has."""
    coverage: float = 0
    """The share of the prompt that the memory holds: of its words or, in Chinese, of its characters."""
    heading: float = 0
    """The share of the memory's title or speaker that the prompt names."""
    cues: tuple[str, ...] = ()


def overlaps(query: Query, indexed: Mapping[str, Indexed], peers: Iterable[str]) -> dict[str, Overlap]:
    asked, han = query.words, query.han_share
    characters = [gram for gram in query.grams if len(gram) == 1]
    # A prompt's word may lie inside a longer one of the memory, where only the pairs show it.
    held = {key: asked.keys() & {*one.words, *one.grams} for key, one in indexed.items()}
    held_characters = {key: set(characters).intersection(one.grams) for key, one in indexed.items()}
    peers = [key for key in peers if key in indexed][:PEERS]
    rarity = _rarities(asked, [held[key] for key in peers], floor=0.5)
    character_rarity = _rarities(characters, [held_characters[key] for key in peers], floor=1)
    norm = math.sqrt(sum(rarity.values()) * _rarity(0)) or 1
    found = {}
    for key, one in indexed.items():
        shared = sorted(held[key], key=lambda token: (-rarity[token], token))
        weight = sum(
            rarity[token] * _saturated(one.words.count(token) or 1, len(one.words)) for token in shared
        )
        coverage = (1 - han) * _share(shared, rarity) + han * _share(held_characters[key], character_rarity)
        heading = len(asked.keys() & one.heading) / len(set(one.heading)) if one.heading else 0
        found[key] = Overlap(weight / norm, coverage, heading, _cues(shared, asked))
    return found


def _cues(tokens: Sequence[str], spelled: Mapping[str, str]) -> tuple[str, ...]:
    """As the prompt spelled them, less the words that are parts of a longer Chinese one."""
    longer = [token for token in tokens if len(token) > 2 and not token.isascii()]
    return tuple(spelled[token] for token in tokens if not any(token in other != token for other in longer))


def _rarities(tokens: Iterable[str], holders: Sequence[set[str]], floor: float) -> dict[str, float]:
    held_by = Counter(token for held in holders for token in held)
    return {token: floor + _rarity(held_by[token]) for token in tokens}


def _rarity(holders: int) -> float:
    return math.log((PEERS + 1) / (holders + 0.5))


def _share(tokens: Iterable[str], rarity: Mapping[str, float]) -> float:
    return math.fsum(rarity[token] for token in tokens) / (sum(rarity.values()) or 1)


def _saturated(times: int, length: int) -> float:
    damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * min(length, _LONGEST) / _USUAL_LENGTH)
    return times * (_SATURATION + 1) / (times + damping)
