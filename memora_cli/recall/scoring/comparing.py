"""Comparing memories with a query in every way, whichever stage found them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.recall.scoring.meaning import Meaning, meanings
from memora_cli.recall.scoring.wording import Overlap, overlaps
from memora_cli.store import memories, words
from memora_cli.store.database import Database
from memora_cli.text.periods import Period

_TOLD_WITHIN = timedelta(days=3)
"""People often record a thing a little after it happened."""


class Exact(NamedTuple):
    uri: float = 0
    alias: float = 0
    term: float = 0
    identifier: float = 0


class Comparison(NamedTuple):
    """One memory, compared with the query."""

    memory: Memory
    meaning: Meaning
    overlap: Overlap
    exact: Exact
    period: float


class Comparer:
    """Reads each memory's views and words once, however many stages ask for them."""

    def __init__(self, db: Database, query: Query) -> None:
        self.db = db
        self.query = query
        self._meanings: dict[str, Meaning | None] = {}
        self._words: dict[str, words.Indexed | None] = {}

    def meanings(self, ids: Iterable[str]) -> dict[str, Meaning]:
        """Return the meaning of each memory that has vectors."""
        wanted = list(ids)
        if self.query.vectors and (new := set(wanted) - self._meanings.keys()):
            self._meanings |= dict.fromkeys(new) | meanings(self.db, self.query, new)
        return {key: meaning for key in wanted if (meaning := self._meanings.get(key))}

    def words(self, ids: Iterable[str]) -> dict[str, words.Indexed]:
        wanted = list(ids)
        if new := set(wanted) - self._words.keys():
            self._words |= dict.fromkeys(new) | words.indexed(self.db, new)
        return {key: indexed for key in wanted if (indexed := self._words[key])}

    def compare(self, found: Mapping[str, Hits], ids: Iterable[str]) -> dict[str, Comparison]:
        query, stored = self.query, memories.by_ids(self.db, ids)
        peers = [*(found.get("semantic") or found.get("lexical") or ())]
        close = self.meanings(stored)
        shared = overlaps(query, self.words({*stored, *peers}), peers)
        exact = found.get("exact", {})
        holders = Counter(cue for hit in exact.values() for cue in hit.cues)
        dated = {key for key, one in stored.items() if query.period and _happened_in(one, query.period)}
        return {
            key: Comparison(
                memory,
                close.get(key, Meaning()),
                shared.get(key, Overlap()),
                _exact(query, memory, exact[key], holders) if key in exact else Exact(),
                (key in dated) * (1 - len(dated) / len(stored)),  # a period that fits all tells nothing
            )
            for key, memory in stored.items()
        }


def _exact(query: Query, memory: Memory, hit: Hit, holders: Mapping[str, int]) -> Exact:
    if hit.view == "uri":
        return Exact(uri=1)
    terms = [cue for cue in hit.cues if cue in memory.terms]
    identifier = max((1 / math.sqrt(holders[cue]) for cue in hit.cues if cue not in terms), default=0)
    said = sum(len(word.encode()) for word in query.words.values())
    share = math.sqrt(min(1, sum(len(term.encode()) for term in terms) / max(1, said)))
    # The other stages see a term that is in the text. Only this one knows of an alias.
    is_alias = any(term.casefold() not in memory.content.casefold() for term in terms)
    return Exact(0, share * is_alias, share * (not is_alias), identifier)


def _happened_in(memory: Memory, period: Period) -> bool:
    moment = memory.event_at or memory.created_at
    return moment is not None and period.start <= moment < period.end + _TOLD_WITHIN
