"""Waiting for work no longer than its time, on the wall clock."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from memora_cli.errors import ModelLate

T = TypeVar("T")
Check = Callable[[], object]
"""Called between the steps of long work, and raises if nobody waits for the answer any more."""

_EXIT_SECONDS = 2.0
_in_native_code: set[object] = set()
_exiting = threading.Event()


class Deadline:
    """A moment by which `who` must answer. Without a timeout there is none."""

    def __init__(self, timeout: float | None, who: str) -> None:
        self._timeout = timeout
        self._who = who
        self._end = None if timeout is None else time.monotonic() + timeout

    def late(self) -> ModelLate:
        """Return the error for an answer that did not come in time."""
        return ModelLate(f"{self._who} did not answer within {max(self._timeout or 0, 0) * 1000:.0f} ms.")

    def left(self) -> float | None:
        """Return the seconds that remain. Raise `ModelLate` when none do."""
        if self._end is None:
            return None
        if (seconds := self._end - time.monotonic()) <= 0:
            raise self.late()
        return seconds

    def run(self, work: Callable[[], T]) -> T:
        """Return the work's result, or raise `ModelLate`. Late work runs on until it calls `left`."""
        seconds = self.left()
        if seconds is None:
            return work()
        task = Task(work)
        if not task.wait(seconds):
            raise self.late()
        return task.result()


class Task(Generic[T]):
    """Work on a thread of its own.

    `concurrent.futures` does not serve: its pools wait at exit for a thread that hangs, and importing it
    (with `logging`) would slow every hook.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._error: BaseException | None = None
        self._done = threading.Event()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        self._done.set()

    def wait(self, seconds: float) -> bool:
        """Wait for at most so long, and tell whether the work is done."""
        return self._done.wait(seconds)

    def result(self) -> T:
        self._done.wait()
        if self._error:
            raise self._error
        return self._value


@contextmanager
def native_step() -> Iterator[None]:
    """Mark a short call into C++. A process that exits while a thread is inside one aborts."""
    step = object()
    _in_native_code.add(step)
    try:
        if _exiting.is_set() and threading.current_thread().daemon:
            raise ModelLate("the process is exiting.")
        yield
    finally:
        _in_native_code.discard(step)


@atexit.register
def _let_native_steps_end() -> None:
    _exiting.set()
    end = time.monotonic() + _EXIT_SECONDS
    while _in_native_code and time.monotonic() < end:
        time.sleep(0.005)
