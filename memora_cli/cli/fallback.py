"""What a caller does when no worker answers: start one, and run the command itself."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from memora_cli.errors import MemoraError

if TYPE_CHECKING:
    from memora_cli.models.service import Models
    from memora_cli.settings.schema import Settings


def run_here(command: str, arguments: list[str], read_ahead: bytes, waited: float) -> int:
    """Run a command and return its exit code.

    `read_ahead` was taken from standard input already, and `waited` seconds were lost on the worker.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale or code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.getfilesystemencoding() == "ascii" and not "".join(arguments).isascii():
        # Python could not decode them, and only a new start changes how it reads arguments and paths.
        os.execv(sys.executable, [sys.executable, "-P", "-X", "utf8", "-m", "memora_cli", *arguments])
    # A command makes little garbage, and searching for it slows both the imports and the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if command == "hook":
        from memora_cli.agents import hook

        return hook.main(arguments, read_ahead, waited)
    if read_ahead:
        sys.stdin = io.TextIOWrapper(io.BytesIO(read_ahead + sys.stdin.buffer.read()), "utf-8")
    from memora_cli.cli import app

    return app.main(arguments)


def start_worker(arguments: list[str]) -> bool:
    """Start the worker for the next call, if the settings want one. Return whether it fell to us to do so."""
    with suppress(MemoraError):  # the command will say so
        return not os.environ.get("MEMORA_NESTED") and configured(arguments, os.environ)[1].warm()
    return False


def configured(arguments: list[str], environ: Mapping[str, str]) -> tuple["Settings", "Models"]:
    """Return the settings and the models that a command will have."""
    from memora_cli.agents.launch import parse_arguments
    from memora_cli.models.service import Models
    from memora_cli.settings.load import load
    from memora_cli.settings.paths import locate

    call = parse_arguments(arguments, Path())
    paths = locate(config=call.config, environ=environ)
    settings = load(paths.config, call.settings, environ).settings
    return settings, Models(settings, paths.cache)
