"""Measuring every candidate on every signal, whichever stage found it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from memora_cli.memory import Memory, MemoryType
from memora_cli.recall.meaning import Meaning, meanings, vagueness
from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.recall.wording import Overlap, overlaps
from memora_cli.store import memories, words
from memora_cli.store.database import Database
from memora_cli.text.periods import Period
from memora_cli.text.tokens import han_share, is_filler

_ONE_WORD = 0.35
"""About the overlap that one shared word gives an ordinary prompt. It is often chance."""
_TOLD_WITHIN = timedelta(days=3)
"""People often record a thing a little after it happened."""


class Measured(NamedTuple):
    memory: Memory
    signals: dict[str, float]
    cosine: float | None
    """None without vectors to compare."""


def measure(db: Database, query: Query, found: Mapping[str, Hits], ids: Iterable[str]) -> dict[str, Measured]:
    stored = memories.by_ids(db, ids)
    peers = [*(found.get("semantic") or found.get("lexical") or ())]
    close = meanings(db, query, stored)
    shared = overlaps(query, words.indexed(db, {*stored, *peers}), peers)
    exact = found.get("exact", {})
    holders = Counter(cue for hit in exact.values() for cue in hit.cues)
    dated = {key for key, memory in stored.items() if query.period and _happened_in(memory, query.period)}
    measured = {}
    for key, memory in stored.items():
        signals = {
            **(_by_meaning(close[key]) if key in close else {}),
            **(_by_wording(shared[key]) if key in shared else {}),
            **(_by_exact(query, memory, exact[key], holders) if key in exact else {}),
            "period": (key in dated) * (1 - len(dated) / len(stored)),  # one that fits all tells nothing
            "preference": memory.type is MemoryType.PREFERENCE,
        }
        measured[key] = Measured(memory, signals, close[key].best.cosine if key in close else None)
    return measured


def of_prompt(query: Query, best: Sequence[Measured]) -> dict[str, float]:
    """The signals that move the bar for all candidates alike. `best` are the leading ones."""
    return {
        "filler": all(map(is_filler, query.words)),
        # Shared words tell which memory is best more surely than whether any helps.
        "wording": max(one.signals.get("words", 0) for one in best),
        "foreign": min(one.signals.get("language", 0) for one in best),
        **(vagueness(query) if query.vectors else {}),
    }


def _by_meaning(meaning: Meaning) -> dict[str, float]:
    best, term = meaning.best, meaning.term
    return {
        "meaning": best.closeness,
        "gist": meaning.gist,
        "language": abs(best.han - han_share(best.text)),
        "length": math.log(1 + min(meaning.chunks, 3)),
        "synonym": max(0, term.closeness - max(1, best.closeness)) if term else 0,
    }


def _by_wording(overlap: Overlap) -> dict[str, float]:
    return {
        "words": overlap.words,
        "phrase": max(0, overlap.words - _ONE_WORD),
        "coverage": overlap.coverage,
        "heading": overlap.heading,
    }


def _by_exact(query: Query, memory: Memory, hit: Hit, holders: Mapping[str, int]) -> dict[str, float]:
    if hit.view == "uri":
        return {"uri": 1}
    terms = [cue for cue in hit.cues if cue in memory.terms]
    names = [1 / math.sqrt(holders[cue]) for cue in hit.cues if cue not in terms]
    signals = {"identifier": max(names, default=0)}
    if terms:
        said = sum(len(word.encode()) for word in query.words.values())
        share = math.sqrt(min(1, sum(len(term.encode()) for term in terms) / max(1, said)))
        # The other stages see a term that is in the text. Only this one knows of an alias.
        is_alias = any(term.casefold() not in memory.content.casefold() for term in terms)
        signals["alias" if is_alias else "term"] = share
    return signals


def _happened_in(memory: Memory, period: Period) -> bool:
    moment = memory.event_at or memory.created_at
    return moment is not None and period.start <= moment < period.end + _TOLD_WITHIN
