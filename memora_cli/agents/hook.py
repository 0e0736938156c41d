"""`memora hook`: whatever happens, it ends in time and exits 0, so that it never stands in an agent's way."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memora_cli.agents import faults
from memora_cli.agents.arguments import Call, parse_arguments
from memora_cli.agents.event import parse_event
from memora_cli.agents.responses import Hook
from memora_cli.api import Memora
from memora_cli.deadline import Deadline
from memora_cli.errors import InputError, MemoraError, ModelLate
from memora_cli.settings.paths import locate
from memora_cli.text.safe import printable

_LARGEST_EVENT = 32_000_000
_WORKING_SHARE = 0.95
"""Of the deadline. The rest is for noting that it has passed."""


class HookAnswer(NamedTuple):
    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0


def main(arguments: Sequence[str], started: float | None = None) -> int:
    """Answer the event on standard input in this process, and return the exit code."""
    is_own_process = sys.stdout is sys.__stdout__  # a program that swaps the streams is only calling us
    started = started or time.monotonic() - (time.process_time() if is_own_process else 0)
    stdin = sys.stdin

    def read() -> bytes:
        return b"" if stdin.isatty() else stdin.buffer.read(_LARGEST_EVENT)

    result = answer(arguments, read, os.environ, Path(), started=started)
    for stream, text in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        with suppress(OSError):
            print(text, end="", file=stream, flush=True)
    if is_own_process:
        os._exit(result.exit_code)  # an orderly exit would wait for work that is late
    return result.exit_code


def answer(
    arguments: Sequence[str],
    event: bytes | Callable[[], bytes],
    environ: Mapping[str, str],
    folder: Path,
    *,
    started: float | None = None,
    open_memora: Callable[..., Memora] = Memora,
) -> HookAnswer:
    """Return what a hook prints for an event. It never raises, and reads nothing of its own process.

    `event` is UTF-8, or a function that reads it within the deadline. `environ` and `folder` are the
    caller's, and `started` is when the caller began, by `time.monotonic`.
    """
    if environ.get("MEMORA_NESTED"):  # the agent is only standing in for memora's LLM
        return HookAnswer()
    started = started or time.monotonic()
    call, printed = parse_arguments(arguments, folder), list[str]()

    def run() -> Sequence[str]:
        if call.mistake:
            raise InputError(call.mistake)
        places = {"db": call.db, "config": call.config, "folder": folder, "environ": environ}
        memora = open_memora(**places, settings=call.settings, channel=call.channel, patient=False)
        timeout_ms = memora.workspace.settings.recall.safety.timeout_ms
        deadline = started + timeout_ms / 1000 * _WORKING_SHARE

        def respond() -> Sequence[str]:
            with memora:
                parsed = parse_event(event() if callable(event) else event, call, environ, folder)
                return Hook(memora, call, parsed, printed.append, deadline).respond() if parsed else ()

        try:
            return Deadline(deadline - time.monotonic(), "the hook").run(respond)
        except ModelLate:
            return [f"it passed recall.safety.timeout_ms ({timeout_ms}). Raise that if this is frequent."]

    try:
        warning = " ".join(run())
    except MemoraError as error:
        warning = str(error)
    except Exception as error:
        warning = f"{type(error).__name__}: {error}"
    return HookAnswer("".join(printed), warning and _report(call, warning, environ))


def _report(call: Call, message: str, environ: Mapping[str, str]) -> str:
    """Keep a fault for `status`, and return its line for standard error."""
    with suppress(Exception):
        faults.record(
            locate(db=call.db, environ=environ).db, call.channel, f"hook {call.hook}".strip(), message
        )
    return f"memora: {printable(message)}\n"
