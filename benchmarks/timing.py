"""Timing whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

MEMORA = Path(sys.executable).with_name("memora")
BASELINE = sys.executable, "-c", "import typer, rich.console, rich.table"

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode


def timed(*command: object, stdin: str = "", env: Mapping[str, str] | None = None) -> tuple[float, str]:
    """The milliseconds that a process takes, and what it prints. A failure ends the benchmark."""
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), input=stdin.encode(), capture_output=True, env=env, check=False
    )
    took = (time.perf_counter() - start) * 1000
    if done.returncode or ("hook" in command and done.stderr):
        sys.exit(f"{stdin[:200]}\n{done.stderr.decode()}")
    return took, done.stdout.decode()


def peak_megabytes(*command: object) -> float:
    """Of one process. It is started from a small one, since a child inherits its parent's peak."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(timed(sys.executable, "-c", measure, *command)[1]) / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
