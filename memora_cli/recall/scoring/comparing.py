"""Comparing memories and their passages with a query in every way, whichever stage found them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.recall.scoring.meaning import Close, Examples, Meaning, meanings
from memora_cli.recall.scoring.triggers import Triggered, spelled_command, triggered
from memora_cli.recall.scoring.wording import NO_OVERLAP, Overlap, Wording
from memora_cli.store import feedback, hidden, index, memories, vectors, words
from memora_cli.store.database import Database
from memora_cli.text.periods import Period

WHOLE = ""
"""Stands for a passage's key where a memory is compared as one piece."""

_TOLD_WITHIN = timedelta(days=3)
"""People often record a thing a little after it happened."""


class Exact(NamedTuple):
    uri: bool = False
    term_share: float = 0
    """The share of the prompt's words that the memory's terms make up."""
    is_alias: bool = False
    """Whether the memory's text lacks one of those terms."""
    identifier: float = 0
    """1 for an identifier that no other memory has, and less the more have it."""


class PassageComparison(NamedTuple):
    """One passage, compared with the query."""

    text: str
    close: Close
    overlap: Overlap
    examples: Examples
    """Those that name it or those that name no passage, whichever are closer."""
    example_overlap: Overlap
    example_likeness: float
    """From 0 to 1, how like the query the nearest example is: in meaning, or in the words of both."""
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
    judgements: Sequence[feedback.Judgement]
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
        """Compare some memories with the query, given all that the stages found."""
        query, stored = self.query, self.memories(sorted(ids))
        closeness, indexed = self.meanings(stored), self.words(stored)
        peers = self.words(found.get("semantic") or found.get("lexical") or ())
        wording = Wording(query, list(peers.values()))
        exact = found.get("exact", {})
        holders = Counter(cue for hit in exact.values() for cue in hit.cues)
        dated = {key for key, memory in stored.items() if _happened_in(memory, query.period)}
        met = triggered(query.action, stored.values()) if query.action else {}
        judged = feedback.of_memories(self.db, stored, query.embedder, self._user)
        from_rule_files = index.rule_ids(self.db, stored)
        compared = {}
        for key, memory in stored.items():
            meaning = closeness.get(key, Meaning())
            overlap = wording.overlap(indexed[key]) if key in indexed else NO_OVERLAP
            triggers = met.get(key, Triggered())
            passages = self._passages(memory, meaning, overlap, wording, triggers)
            left_out = frozenset(self._hidden.get(key, ()))
            if left_out:  # the memory's own words include those of its hidden passages
                overlap = max(passage.overlap for passage in passages.values())
            compared[key] = MemoryComparison(
                memory=memory,
                meaning=meaning,
                overlap=overlap,
                exact=_exact(query, memory, exact[key], holders) if key in exact else Exact(),
                period=1 - len(dated) / len(stored) if key in dated else 0,  # one that fits all tells nothing
                triggered=triggers,
                judgements=judged.get(key, ()),
                passages=passages,
                hidden=left_out,
                is_rule=key in from_rule_files,
            )
        return compared

    def _passages(
        self, memory: Memory, meaning: Meaning, overlap: Overlap, wording: Wording, triggers: Triggered
    ) -> dict[str, PassageComparison]:
        """Compare each passage of a memory, by key. A memory that has none is compared as one piece."""
        overlaps: dict[str, Overlap] = {}
        texts: dict[str, str] = {}
        example_overlaps: dict[str, Overlap] = {}
        example_shares: dict[str, float] = {}
        for view in self._views.get(memory.id, ()):
            if view.words is None:
                continue
            key = view.passage or WHOLE
            tokens, _, grams = view.words.partition("\t")
            indexed = words.Indexed(tokens.split(), grams.split(), heading=())
            shared = wording.overlap(indexed)
            if view.kind == "passage":  # a long passage has several views
                overlaps[key] = max(shared, overlaps.get(key, shared))
                texts[key] = texts.get(key, "") + view.text
            elif shared.tokens:
                example_overlaps[key] = max(shared, example_overlaps.get(key, shared))
                share = len(shared.tokens) / len(self.query.words.keys() | indexed.words)
                example_shares[key] = max(share, example_shares.get(key, 0))
        closes, by_passage = meaning.passages or {}, meaning.examples or {}
        if not overlaps:
            overlaps, closes, texts = {WHOLE: overlap}, {WHOLE: meaning.best}, {WHOLE: memory.content}
        passages = {}
        for key, shared in overlaps.items():
            owners = (key, WHOLE)  # an example that names no passage counts for all
            examples = max((by_passage[owner] for owner in owners if owner in by_passage), default=Examples())
            command = 0.0
            if self.query.action and triggers.spelled_command:
                command = triggers.spelled_command * spelled_command(self.query.action, texts[key])
            passages[key] = PassageComparison(
                text=texts[key],
                close=closes.get(key, Close()),
                overlap=shared,
                examples=examples,
                example_overlap=max(example_overlaps.get(owner, NO_OVERLAP) for owner in owners),
                example_likeness=max(examples.nearest, *(example_shares.get(owner, 0) for owner in owners)),
                command=command,
            )
        return passages


def _without_hidden(views: list[vectors.Stored], left_out: Mapping[str, set[str]]) -> list[vectors.Stored]:
    """Drop the views of suppressed passages, and any gist that may hold one, since they are no evidence."""
    touched = {view.memory_id for view in views if view.passage in left_out.get(view.memory_id, ())}
    return [
        view
        for view in views
        if view.memory_id not in touched
        or not (view.kind == "gist" or view.passage in left_out[view.memory_id])
    ]


def _exact(query: Query, memory: Memory, hit: Hit, holders: Mapping[str, int]) -> Exact:
    if hit.view == "uri":
        return Exact(uri=True)
    terms = [cue for cue in hit.cues if cue in memory.terms]
    prompt_bytes = sum(len(word.encode()) for word in query.words.values())
    return Exact(
        term_share=sum(len(term.encode()) for term in terms) / max(1, prompt_bytes),
        is_alias=any(term.casefold() not in memory.content.casefold() for term in terms),
        identifier=max((1 / math.sqrt(holders[cue]) for cue in hit.cues if cue not in terms), default=0),
    )


def _happened_in(memory: Memory, period: Period | None) -> bool:
    moment = memory.event_at or memory.created_at
    return bool(period and moment and period.start <= moment < period.end + _TOLD_WITHIN)
