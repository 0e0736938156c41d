"""What a caller asks of recall, and what the steps that answer it share."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import ModelError
from memora_cli.memory import Collection, MemoryType, Scope, Status
from memora_cli.models.llm import Gate, Llm, Purpose
from memora_cli.models.replies import parse_json
from memora_cli.recall.action import Action
from memora_cli.recall.scoring import model
from memora_cli.store.filters import Filter
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace


class Request(NamedTuple):
    prompt: str
    scope: Scope
    now: datetime
    """The clock for expiry, recency and words like "last week"."""
    session: str | None = None
    conversation: str | None = None
    """Only memories that came from this conversation."""
    types: tuple[MemoryType, ...] = ()
    collections: tuple[Collection, ...] = (Collection.MEMORIES,)
    tools: bool = False
    """Whether the caller's model can call the memory tool."""
    headroom: int | None = None
    """Characters that the caller's context still has room for."""
    top_k: int | None = None
    known: frozenset[str] = frozenset()
    """What the caller already has, and needn't be shown again: ids of memories, and keys of passages."""
    loaded: Mapping[str, str] = {}
    """The texts that the caller's model has from elsewhere, such as its rule files, by their paths."""
    is_lean: bool = False
    """The block is one of many in an agent's session, so it is spare with labels and addresses."""
    asked: bool = False
    """The model called the memory tool itself, so tool_first has nobody to leave it to."""
    within: Filter | None = None
    """Replaces the filter that scope, types and the clock would make."""
    action: Action | None = None
    """The tool call to recall for. The prompt may then be empty."""
    last_reply: str = ""
    """What the agent said before the prompt, which tells what a bare "go ahead" starts."""
    folder: Path | None = None
    """Where the action's files are relative to, if not the workspace's folder."""
    deadline: float | None = None
    """On the monotonic clock, if sooner than `recall.safety.timeout_ms` from now."""
    tree: str | None = None
    """The top of the caller's working tree, whose own rule files count. The pipeline fills it in."""

    @property
    def takes_episodes(self) -> bool:
        """Whether it asks for whatever helps in a project, and not for memories of some kind."""
        if self.action and name_of_action(self.action) in self.known:
            return False  # it has had the best for this action
        is_narrowed = self.within or self.types or self.conversation
        return bool(self.scope.project) and Collection.MEMORIES in self.collections and not is_narrowed

    @property
    def filter(self) -> Filter:
        """The memories that may be recalled."""
        return self.within or Filter(
            asker=self.scope,
            statuses=(Status.ACTIVE,),
            types=self.types,
            collections=self.collections,
            conversation=self.conversation,
            valid_at=self.now,
            tree=self.tree,
        )


def name_of_action(action: Action, content: str = "") -> str:
    """Name an action, or a memory's text with it, less what varies between runs: descriptions and timings."""
    text = "" if action.command else action.text
    error = re.sub(r"[\d.]+", "", action.error)
    return digest(repr((action.kind, action.files, action.command, text, error, content))).hex()


class RecallState:
    """The request with its deadline and its allowance of LLM calls. Steps add their bar and warnings."""

    def __init__(self, workspace: Workspace, request: Request, gate: Gate | None = None) -> None:
        self.workspace = workspace
        self.settings = workspace.settings
        self.request = request
        self.gate = gate or Gate(self.settings.cost_control)
        self.clock = Clock(self.settings.recall.safety.timeout_ms, request.deadline)
        self.outcome = "complete"
        self.notices: list[str] = []
        self.downgrades: list[str] = []
        self.llm_calls = 0
        self.features: dict[str, float] = {}
        self.bar: dict[str, float] = {}
        self.emphasis = model.emphasis(self.settings)
        self._weights = {
            name: model.emphasised(weights, self.emphasis) for name, weights in model.WEIGHTS.items()
        }

    def weights(self, *, has_meaning: bool) -> model.WeightSet:
        """Return the weights for a memory that could be compared by meaning, or only by words."""
        kind = "action" if self.request.action else "prompt"
        if not (has_meaning and self.emphasis["semantic"]):
            return self._weights[f"{kind}_by_words"]
        return self._weights["episode" if self.request.filter.is_for_episodes else kind]

    def degrade(self, notice: str) -> None:
        self.outcome = "degraded"
        self.notices.append(notice)

    def own_budget(self, timeout_ms: int) -> float:
        """Return the seconds for an optional step: at most half of what remains, for a caller in a hurry."""
        seconds = timeout_ms / 1000
        return seconds if self.workspace.waits_for_models else min(seconds, self.clock.remaining / 2)

    def ask_llm(self, purpose: Purpose, instructions: str, data: object) -> object:
        """Make one call through the gate and return the reply's JSON, or raise ModelError."""
        if not self.settings.llm.has_endpoint:
            raise ModelError(f"{self.settings.llm.why_no_endpoint} (llm.base_url and llm.model).")
        from memora_cli.models.replies import chat

        timeout = self.own_budget(self.settings.llm.recall_timeout_ms)
        with self.gate.reserve(purpose):
            reply = Llm(self.settings.llm, self.workspace.environ).complete(
                chat(instructions, data), timeout=timeout
            )
        self.llm_calls += 1
        return parse_json(reply)


class Clock:
    def __init__(self, timeout_ms: float, latest: float | None = None) -> None:
        self._started = time.monotonic()
        self.deadline = min(self._started + timeout_ms / 1000, latest or float("inf"))
        self.timings: dict[str, float] = {}

    @property
    def remaining(self) -> float:
        """Seconds until the deadline."""
        return max(0.0, self.deadline - time.monotonic())

    @property
    def elapsed_ms(self) -> float:
        return round((time.monotonic() - self._started) * 1000, 1)

    @contextmanager
    def step(self, name: str, *, counts: bool = True) -> Iterator[None]:
        """Time a step. One with a time budget of its own doesn't count against the deadline."""
        start = time.monotonic()
        try:
            yield
        finally:
            took = time.monotonic() - start
            self.timings[name] = round(self.timings.get(name, 0) + took * 1000, 1)
            if not counts:
                self.deadline += took
