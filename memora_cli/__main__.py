"""The entry point. A hook runs before every prompt, so it goes around Typer and Rich."""

import atexit
import gc
import io
import os
import sys


def main() -> int:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale or code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = sys.argv[1:]
    if sys.getfilesystemencoding() == "ascii" and not "".join(arguments).isascii():
        # Python could not decode them, and only a new start changes how it reads arguments and paths.
        os.execv(sys.executable, [sys.executable, "-P", "-X", "utf8", "-m", "memora_cli", *arguments])
    # A command makes little garbage, and searching for it slows both the imports and the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        if arguments[:1] == ["hook"] and "--help" not in arguments:
            from memora_cli.agents import hook

            return hook.main(arguments[1:])
        from memora_cli.cli import app

        return app.main(arguments)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
