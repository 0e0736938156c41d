"""The deadline of one recall, and the time that each step took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, timeout_ms: float) -> None:
        self._started = time.monotonic()
        self.deadline = self._started + timeout_ms / 1000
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
