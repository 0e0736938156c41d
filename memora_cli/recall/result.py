"""What recall returns. The trace is this result, and the recall log is this result stored."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.memory import Memory, Scope
from memora_cli.recall.action import Action
from memora_cli.store.feedback import QueryKey
from memora_cli.text.passages import split

STAGES = ("exact", "glossary", "semantic", "lexical", "expanded")
"""The stages that find candidates, in the order that a trace shows them."""
_NAMED_PASSAGES = 10


class Hit(NamedTuple):
    """What one stage found out about one memory."""

    score: float
    """On the stage's own scale: a trace's Pre."""
    view: str = ""
    cues: tuple[str, ...] = ()
    passage: str = ""
    """The text that matched, which an excerpt should keep. It is never logged."""


Hits = dict[str, Hit]
"""A stage's findings by memory id, best first."""


@dataclass(frozen=True)
class Candidate:
    """A memory that a recall found, with its score and the verdict on it."""

    id: str
    uri: str
    score: float
    relevance: float
    """The score without its bonuses."""
    parts: Mapping[str, float]
    """The share of the score that each stage and bonus accounts for."""
    hits: Mapping[str, Hit]
    cosine: float | None = None
    evidence: Mapping[str, float] = field(default_factory=dict)
    """What each feature counts towards the recall's bar."""
    rules: Mapping[str, float] = field(default_factory=dict)
    """The rules that moved its relevance, in their order, each with its strength from 0 to 1."""
    rank: int = 0
    status: str = "withheld"
    """`shown`, `withheld` or, in a replay, `used`."""
    reason: str | None = None
    """Why not: `threshold`, `similarity`, `top_k`, `loaded`, `known`, `duplicate`, `cap` or `budget`."""
    detail: str | None = None
    """The reason in words, with its figures."""
    text: str = ""
    """As much of the memory as the block holds."""
    memory: Memory | None = field(default=None, repr=False)
    """None in a replay, which must not depend on what the store holds today."""
    features: Mapping[str, float] = field(default_factory=dict)
    """What was measured, before any weight."""
    passages: Mapping[str, float] = field(default_factory=dict)
    """By key, best first: how much less evidence each of its passages has than the best."""
    passage_features: Mapping[str, Mapping[str, float]] = field(default_factory=dict, repr=False)
    hidden: frozenset[str] = frozenset()
    """The keys of passages that were suppressed or archived by themselves."""
    loaded: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By a passage's key, the loaded file that says the same."""
    spared: str = ""
    """Its best passage, if that would have been in the block had it not been loaded."""
    is_rule: bool = False
    """Whether it follows a rule file or a decision record."""
    given: tuple[str, ...] = ()
    """The keys of the passages that the block holds."""

    @property
    def passage(self) -> str:
        """The text of the passage that matched best. Empty in a replay, and for a memory of one passage."""
        found = {passage.key: passage.text for passage in split(self.memory.content)} if self.memory else {}
        return next((found[key] for key in self.passages if key in found), "")

    @property
    def is_settled(self) -> bool:
        """Whether a rule applies in full, so that its evidence hardly matters."""
        return 1 in self.rules.values()

    @property
    def cues(self) -> tuple[str, ...]:
        """The words that matched."""
        found = (cue for stage in STAGES[:-1] if stage in self.hits for cue in self.hits[stage].cues)
        return tuple({cue.casefold(): cue for cue in found}.values())

    @property
    def lead(self) -> Hit | None:
        """The finding of the stage that contributed most."""
        if self.parts.get("graph"):
            return self.hits["expanded"]
        return self.hits[max(self.hits, key=lambda stage: self.parts.get(stage, 0))] if self.hits else None

    @property
    def source(self) -> Memory:
        """The memory, for steps of a live recall."""
        assert self.memory is not None
        return self.memory

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "uri": self.uri,
            "score": round(self.score, 4),
            "rank": self.rank,
            "status": self.status,
            "reason": self.reason,
            "detail": self.detail,
            "cues": list(self.cues),
            "relevance": round(self.relevance, 4),
            "cosine": self.cosine and round(self.cosine, 4),
            "parts": {name: round(value, 4) for name, value in self.parts.items()},
            "evidence": {name: round(value, 2) for name, value in self.evidence.items()},
            "features": {name: round(value, 4) for name, value in self.features.items()},
            "rules": {name: round(strength, 2) for name, strength in self.rules.items()},
            "passage": self.passage if self.status != "withheld" or self.rank <= _NAMED_PASSAGES else "",
            "stages": {
                stage: {"score": round(hit.score, 4), "view": hit.view, "cues": list(hit.cues)}
                for stage, hit in self.hits.items()
            },
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Candidate":
        hits = {
            stage: Hit(hit["score"], hit["view"], tuple(hit["cues"]))
            for stage, hit in record["stages"].items()
        }
        return cls(hits=hits, **_known(record, cls.__dataclass_fields__))


class Reading(NamedTuple):
    """How the prompt was understood."""

    windows: tuple[str, ...] = ()
    """The texts searched for: parts of the prompt, recent turns and rewrites."""
    words: tuple[str, ...] = ()
    intent: str = "lookup"
    period: str | None = None


class Routing(NamedTuple):
    """How much this recall may inject, and why."""

    mode: str
    configured: str
    recommended: str
    resolved: str
    reasons: tuple[str, ...]
    budget_chars: int
    max_items: int
    body_chars: int
    metadata_chars: int
    episode_chars: int = 0
    """The episodes' own budget."""


@dataclass(frozen=True, kw_only=True)
class Recall:
    """What a prompt or an action brought: every candidate with its verdict, and the block for a model."""

    query_id: str
    prompt: str
    scope: Scope
    at: datetime
    reading: Reading
    routing: Routing
    threshold: float
    bar: Mapping[str, float] = field(default_factory=dict)
    """The evidence that this prompt asks of a memory, by what makes it up."""
    candidates: tuple[Candidate, ...] = ()
    """The whole merged ranking in its final order."""
    episode_candidates: tuple[Candidate, ...] = ()
    """The best episodes, each with its verdict."""
    episode_bar: Mapping[str, float] = field(default_factory=dict)
    block: str = ""
    """The text for a model. Empty when nothing shows."""
    budget_used: int = 0
    """By the memories in the block."""
    outcome: str = "complete"
    """`degraded` without the embedder or some vectors; `skipped` past the deadline."""
    reranker: str | None = None
    """The steps that ran, which a downgrade makes differ from the setting."""
    downgrades: tuple[str, ...] = ()
    """Each step that did less than the settings ask, with its reason."""
    remarks: tuple[str, ...] = ()
    """What else a trace should say."""
    notices: tuple[str, ...] = ()
    llm_calls: int = 0
    timings: Mapping[str, float] = field(default_factory=dict)
    elapsed_ms: float = 0.0
    features: Mapping[str, float] = field(default_factory=dict)
    """What was measured of the query, before any weight."""
    model: int = 1
    """The version of the scoring model's weights."""
    action: Action | None = None
    key: QueryKey = field(default=QueryKey(), repr=False)
    """What feedback on this recall recognises a like query by. It is not part of the JSON."""

    @property
    def preset(self) -> str:
        return self.routing.resolved

    @property
    def shown(self) -> tuple[Candidate, ...]:
        return tuple(candidate for candidate in self.candidates if candidate.status != "withheld")

    @property
    def episodes(self) -> tuple[Candidate, ...]:
        """The episodes that the block quotes."""
        return tuple(episode for episode in self.episode_candidates if episode.status != "withheld")

    def to_json(self) -> dict[str, Any]:
        shown = list(map(_briefly, self.shown))
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "key"}
        head: dict[str, Any] = {
            "query_id": self.query_id,
            "prompt": self.prompt,
            "preset": self.preset,
            "shown": shown,
        }
        head["episodes"] = list(map(_briefly, self.episodes))
        bar = {name: round(value, 2) for name, value in self.bar.items()}
        features = {name: round(value, 4) for name, value in self.features.items()}
        return head | fields | {"bar": bar, "features": features, "selected": len(shown)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Recall":
        """Read a logged recall of any release: a field that it lacks takes its default."""
        action = record.get("action")
        values: dict[str, Any] = _known(record, cls.__dataclass_fields__) | {
            "scope": Scope(**_known(record["scope"], Scope._fields)),
            "at": datetime.fromisoformat(record["at"]),
            "reading": Reading(**_known(record["reading"], Reading._fields)),
            "routing": Routing(**_known(record["routing"], Routing._fields)),
            "candidates": tuple(map(Candidate.from_json, record.get("candidates", ()))),
            "episode_candidates": tuple(map(Candidate.from_json, record.get("episode_candidates", ()))),
            "action": action and Action(**_known(action, Action.__dataclass_fields__)),
        }
        return cls(**values)


def _briefly(given: Candidate) -> dict[str, Any]:
    return {"id": given.id, "uri": given.uri, "score": round(given.score, 4), "text": given.text}


def _known(record: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in record.items()
        if name in names
    }
