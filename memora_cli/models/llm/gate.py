"""The cost gate: which extra LLM calls one turn (a user's message and the answer to it) may make."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from memora_cli.errors import ModelError
from memora_cli.settings.models import CostControl


class Purpose(StrEnum):
    REWRITE = "rewrite"
    RERANK = "rerank"
    TOPIC_STRATEGY_D = "topic_strategy_d"
    REFLECTION_BATCH = "reflection_batch"
    PERSONA = "persona"


class Denied(ModelError):
    """The mode or the turn's allowance forbids an extra call."""


_BALANCED_SWITCHES = {
    Purpose.RERANK: "allow_llm_reranker_in_passive_recall",
    Purpose.TOPIC_STRATEGY_D: "allow_llm_topic_strategy_d",
    Purpose.REFLECTION_BATCH: "allow_llm_topic_strategy_d",
}


class Gate:
    """One turn's allowance. A call needs both the mode's permission and a free slot."""

    def __init__(self, cost_control: CostControl) -> None:
        self._settings = cost_control
        self._allowance = cost_control.max_extra_llm_calls_per_turn
        self._lock = threading.Lock()
        self._taken = 0
        self._used = 0

    @property
    def used(self) -> int:
        """The calls that a provider has answered."""
        return self._used

    @property
    def remaining(self) -> int:
        """The slots that are neither used nor reserved."""
        return self._allowance - self._taken

    def refusal(self, purpose: Purpose) -> str | None:
        """Return why a call would be denied now, or None if it would pass."""
        mode, switch = self._settings.mode, _BALANCED_SWITCHES.get(purpose)
        if mode == "low_cost" or (mode == "balanced" and switch is None):
            return f"cost_control.mode is {mode}"
        if mode == "balanced" and switch and not getattr(self._settings, switch):
            return f"cost_control.mode is balanced and cost_control.{switch} is off"
        if self.remaining <= 0:
            spent = ", and this turn has spent that" if self._allowance else ""
            return f"cost_control.max_extra_llm_calls_per_turn is {self._allowance}{spent}"
        return None

    @contextmanager
    def reserve(self, purpose: Purpose) -> Iterator[None]:
        """Hold a slot for one call. It is spent if the block ends normally, and freed otherwise.

        Parse the reply after the block, so that an unusable answer still counts.
        """
        with self._lock:
            if reason := self.refusal(purpose):
                raise Denied(reason)
            self._taken += 1
        try:
            yield
        except BaseException:
            with self._lock:
                self._taken -= 1
            raise
        with self._lock:
            self._used += 1
