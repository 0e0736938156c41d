"""Comparing memories and their passages with a query in every way, whichever stage found them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.recall.scoring.meaning import Close, Examples, Meaning, meanings
from memora_cli.recall.scoring.triggers import Triggered, spelled_command, triggered
from memora_cli.recall.scoring.verdicts import Verdicts, verdicts
from memora_cli.recall.scoring.wording import NO_OVERLAP, Overlap, Wording
from memora_cli.store import feedback, hidden, index, memories, vectors, words
from memora_cli.store.database import Database
from memora_cli.text.periods import Period

WHOLE = ""
"""Stands for a passage's key where a memory is compared as one piece."""

_TOLD_WITHIN = timedelta(days=3)
"""People often record a thing a little after it happened."""


class Exact(NamedTuple):
    uri: float = 0
    alias: float = 0
    term: float = 0
    identifier: float = 0


class PassageComparison(NamedTuple):
    """One passage, compared with the query."""

    text: str
    close: Close
    overlap: Overlap
    examples: Examples
    """Those that name it or those that name no passage, whichever are closer."""
    example_overlap: Overlap
    example_share: float
    """The most that an example and the query have in common, as a share of the words of both."""
    command: float
    """How much of the action's command it spells out."""


class MemoryComparison(NamedTuple):
    """One memory, compared with the query."""

    memory: Memory
    meaning: Meaning
    overlap: Overlap
    exact: Exact
    period: float
    triggered: Triggered
    verdicts: Verdicts
    passages: dict[str, PassageComparison]
    hidden: frozenset[str]
    is_rule: bool

    @property
    def is_message(self) -> bool:
        """Whether it is something said, stored as it was. A memory that was written up stands on its own."""
        return bool(self.memory.conversation) and not (self.memory.title or self.memory.trigger)


class Comparer:
    """Reads each memory, with its views and words, once, however many stages ask for it."""

    def __init__(self, db: Database, query: Query, user: str | None) -> None:
        self.db = db
        self.query = query
        self._user = user
        self._memories: dict[str, Memory] = {}
        self._views: dict[str, list[vectors.Stored]] = {}
        self._hidden: dict[str, set[str]] = {}
        self._meanings: dict[str, Meaning] = {}
        self._words: dict[str, words.Indexed] = {}

    def memories(self, ids: Iterable[str]) -> dict[str, Memory]:
        wanted = list(ids)
        if new := set(wanted) - self._memories.keys():
            self._memories |= memories.by_ids(self.db, new)
        return {key: self._memories[key] for key in wanted if key in self._memories}

    def meanings(self, ids: Iterable[str]) -> dict[str, Meaning]:
        """Return the meaning of each memory that has vectors. Ask only once the query has its own, if any."""
        wanted = list(ids)
        if new := set(wanted) - self._views.keys():
            views = vectors.of_memories(self.db, new, with_vectors=bool(self.query.vectors))
            if left_out := hidden.passage_keys(self.db, new):
                self._hidden |= left_out
                views = _without_hidden(views, left_out)
            self._views |= {key: list(own) for key, own in groupby(views, lambda view: view.memory_id)}
            self._meanings |= meanings(self.query, views) if self.query.vectors else {}
        return {key: self._meanings[key] for key in wanted if key in self._meanings}

    def words(self, ids: Iterable[str]) -> dict[str, words.Indexed]:
        wanted = list(ids)
        if new := set(wanted) - self._words.keys():
            self._words |= words.indexed(self.db, new)
        return {key: self._words[key] for key in wanted if key in self._words}

    def compare(self, found: Mapping[str, Hits], ids: Iterable[str]) -> dict[str, MemoryComparison]:
        query, stored = self.query, self.memories(sorted(ids))
        close, indexed = self.meanings(stored), self.words(stored)
        wording = Wording(query, [*self.words(found.get("semantic") or found.get("lexical") or ()).values()])
        exact = found.get("exact", {})
        holders = Counter(cue for hit in exact.values() for cue in hit.cues)
        dated = {key for key, one in stored.items() if query.period and _happened_in(one, query.period)}
        fired = triggered(query.action, stored.values()) if query.action else {}
        judged = feedback.of_memories(self.db, stored, query.embedder, self._user)
        rules = index.rule_ids(self.db, stored)
        compared = {}
        for key, memory in stored.items():
            meaning = close.get(key, Meaning())
            overlap = wording.overlap(indexed[key]) if key in indexed else NO_OVERLAP
            passages = self._passages(memory, meaning, overlap, wording, fired.get(key, Triggered()))
            left_out = frozenset(self._hidden.get(key, ()))
            if left_out:
                overlap = max(one.overlap for one in passages.values())
            compared[key] = MemoryComparison(
                memory,
                meaning,
                overlap,
                _exact(query, memory, exact[key], holders) if key in exact else Exact(),
                (key in dated) * (1 - len(dated) / len(stored)),  # a period that fits all tells nothing
                fired.get(key, Triggered()),
                verdicts(query, judged[key]) if key in judged else Verdicts(),
                passages,
                left_out,
                key in rules,
            )
        return compared

    def _passages(
        self, memory: Memory, meaning: Meaning, overlap: Overlap, wording: Wording, fired: Triggered
    ) -> dict[str, PassageComparison]:
        own: dict[str, Overlap] = {}
        texts: dict[str, str] = {}
        of_examples: dict[str, Overlap] = {}
        shares: dict[str, float] = {}
        for view in self._views.get(memory.id, ()):
            if view.words is None:
                continue
            key, (tokens, _, grams) = view.passage or WHOLE, view.words.partition("\t")
            indexed = words.Indexed(tokens.split(), grams.split(), ())
            shared = wording.overlap(indexed)
            if view.kind == "passage":
                own[key], texts[key] = max(shared, own.get(key, shared)), texts.get(key, "") + view.text
            elif shared.tokens:
                of_examples[key] = max(shared, of_examples.get(key, shared))
                share = len(shared.tokens) / len(self.query.words.keys() | indexed.words)
                shares[key] = max(share, shares.get(key, 0))
        closes, examples, action = meaning.passages or {}, meaning.examples or {}, self.query.action
        if not own:
            own, closes, texts = {WHOLE: overlap}, {WHOLE: meaning.best}, {WHOLE: memory.content}
        spelled = fired.spelled_command
        return {
            key: PassageComparison(
                texts[key],
                closes.get(key, Close()),
                shared,
                max(filter(None, map(examples.get, (key, WHOLE))), default=Examples()),
                max(of_examples.get(key, NO_OVERLAP), of_examples.get(WHOLE, NO_OVERLAP)),
                max(shares.get(key, 0), shares.get(WHOLE, 0)),
                spelled * spelled_command(action, texts[key]) if action and spelled else 0,
            )
            for key, shared in own.items()
        }


def _without_hidden(views: list[vectors.Stored], left_out: Mapping[str, set[str]]) -> list[vectors.Stored]:
    """A suppressed passage is no evidence for the rest of its memory, nor is a gist that may hold it."""
    touched = {view.memory_id for view in views if view.passage in left_out.get(view.memory_id, ())}
    return [
        view
        for view in views
        if view.memory_id not in touched
        or not (view.kind == "gist" or view.passage in left_out[view.memory_id])
    ]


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
