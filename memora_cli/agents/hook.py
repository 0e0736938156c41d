"""`memora hook`: whatever happens, it ends in time and exits 0, so that it never stands in an agent's way."""

import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.agents import hosts
from memora_cli.agents.event import LARGEST_EVENT, Event, parse_event, parse_payload
from memora_cli.agents.launch import Call, parse_arguments
from memora_cli.agents.responses import Hook
from memora_cli.deadline import Deadline
from memora_cli.errors import InputError, MemoraError, ModelLate
from memora_cli.facade import Memora
from memora_cli.settings.paths import locate
from memora_cli.text.safe import printable
from memora_cli.upgrade import ANY_COMMAND
from memora_cli.worker import faults, jobs

_WORKING_SHARE = 0.95
"""Of the deadline. The rest is for noting that it has passed."""


class HookAnswer(NamedTuple):
    stdout: str = ""
    stderr: str = ""


def main(arguments: Sequence[str], read_ahead: bytes = b"", waited: float = 0) -> int:
    """Answer the event on standard input in this process, and return the exit code.

    `read_ahead` was taken from standard input already, and `waited` seconds were lost on the worker.
    """
    is_own_process = sys.stdout is sys.__stdout__  # a program that swaps the streams is only calling us
    # The start counts by its work: twenty hooks at once would spend their deadline queueing for a core.
    started = time.monotonic() - waited - (time.process_time() if is_own_process else 0)
    stdin = sys.stdin

    def read() -> bytes:
        return b"" if stdin.isatty() else read_ahead + stdin.buffer.read(LARGEST_EVENT + 1)

    result = answer(arguments, read, os.environ, Path(), started=started)
    for stream, text in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        with suppress(OSError):
            print(text, end="", file=stream, flush=True)
    if is_own_process:
        os._exit(0)  # an orderly exit would wait for work that is late
    return 0


def answer(
    arguments: Sequence[str],
    event: bytes | Callable[[], bytes],
    environ: Mapping[str, str],
    folder: Path,
    *,
    started: float | None = None,
    on_output: Callable[[str], None] | None = None,
) -> HookAnswer:
    """Return what a hook prints for an event. It never raises, and reads nothing of its own process.

    `event` is UTF-8, or a function that reads it within the deadline. `environ` and `folder` are the
    caller's, and `started` is when the caller began, by `time.monotonic`. `on_output` hears all that is
    printed so far, before the slower bookkeeping.
    """
    call = parse_arguments(arguments, folder)
    silence = hosts.silence_of_unread_event(call, environ)
    if environ.get("MEMORA_NESTED"):  # the agent is only standing in for memora's LLM
        return HookAnswer(silence)
    printed: list[str] = []
    started = started or time.monotonic()

    def read() -> Event | None:
        nonlocal silence
        payload = parse_payload(event() if callable(event) else event)
        host = hosts.sender(call.channel, payload, environ, folder)
        silence = host.silence(payload)
        return parse_event(payload, host, call.hook)

    def write(text: str) -> None:
        printed.append(text)
        if on_output:
            on_output("".join(printed))

    try:
        if call.mistake:
            raise InputError(f"the hook {call.mistake}. See `memora hook --help`.")
        places: dict[str, Any] = {"db": call.db, "config": call.config, "folder": folder, "environ": environ}
        memora = Memora(**places, settings=call.settings, channel=call.channel, patient=False)
        warning = " ".join(_respond_in_time(memora, call, read, write, started))
    except MemoraError as error:
        warning = str(error)
    except Exception as error:
        warning = f"{type(error).__name__}: {error}"
    return HookAnswer("".join(printed) or silence, warning and _report(call, warning, environ))


def _respond_in_time(
    memora: Memora, call: Call, read: Callable[[], Event | None], write: Callable[[str], None], started: float
) -> Sequence[str]:
    """Answer the event on a thread that is left behind at the deadline, and return the warnings."""
    workspace, is_opening = memora.workspace, threading.Event()
    timeout_ms = workspace.settings.recall.safety.timeout_ms
    deadline = started + timeout_ms / 1000 * _WORKING_SHARE

    def respond() -> Sequence[str]:
        with memora:
            if (event := read()) is None:
                return ()
            is_opening.set()
            hook = Hook(memora, call, event, write, deadline)  # opens the store
            is_opening.clear()
            return hook.respond()

    try:
        return Deadline(deadline - time.monotonic(), "the hook").run(respond)
    except ModelLate:
        if is_opening.is_set():  # a large store of an earlier release, whose upgrade any command finishes
            jobs.start(workspace, ANY_COMMAND, rest_seconds=jobs.RETRY_SECONDS)
        return [f"it passed recall.safety.timeout_ms ({timeout_ms}). Raise that if this is frequent."]


def _report(call: Call, message: str, environ: Mapping[str, str]) -> str:
    """Keep a fault for `status`, and return its line for standard error."""
    with suppress(Exception):
        faults.record(
            locate(db=call.db, environ=environ).db, call.channel, f"hook {call.hook}".strip(), message
        )
    return f"memora: {printable(message)}\n"
