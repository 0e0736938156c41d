"""`memora hook`: whatever happens, it ends in time and exits 0, so that it never stands in an agent's way."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from memora_cli.agents import faults
from memora_cli.agents.event import Call, parse_call, read_event
from memora_cli.deadline import Deadline
from memora_cli.errors import InputError, MemoraError, ModelLate

_WORKING_SHARE = 0.95
"""Of the deadline. The rest is for noting that it has passed."""


def main(arguments: Sequence[str]) -> int:
    is_own_process = sys.stdout is sys.__stdout__  # a program that swaps the streams is only calling us
    started = time.monotonic() - (time.process_time() if is_own_process else 0)
    call = parse_call(arguments)
    try:
        _run(call, started)
    except MemoraError as error:
        _report(call, str(error))
    except Exception as error:
        _report(call, f"{type(error).__name__}: {error}")
    if is_own_process:
        os._exit(0)  # an orderly exit would wait for work that is late
    return 0


def _run(call: Call, started: float) -> None:
    from memora_cli.agents.responses import Hook
    from memora_cli.api import Memora

    if call.mistake:
        raise InputError(call.mistake)
    memora = Memora(
        db=call.db, config=call.config, settings=call.settings, channel=call.channel, patient=False
    )
    timeout_ms = memora.workspace.settings.recall.safety.timeout_ms
    deadline = started + timeout_ms / 1000 * _WORKING_SHARE
    stdin, stdout = sys.stdin, sys.stdout

    def work() -> Sequence[str]:
        with memora:
            return Hook(memora, call, read_event(stdin, call.hook), stdout, deadline).respond()

    try:
        notices = Deadline(deadline - time.monotonic(), "the hook").run(work)
    except ModelLate:
        notices = [f"it passed recall.safety.timeout_ms ({timeout_ms}). Raise that if this is frequent."]
    if notices:
        _report(call, " ".join(notices))


def _report(call: Call, message: str) -> None:
    from memora_cli.settings.paths import locate
    from memora_cli.text.safe import printable

    with suppress(Exception):
        faults.record(locate(db=call.db).db, call.channel, f"hook {call.hook}".strip(), message)
    with suppress(Exception):
        print(f"memora: {printable(message)}", file=sys.stderr, flush=True)
