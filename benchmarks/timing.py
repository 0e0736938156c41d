"""Timing whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median, quantiles

from memora_cli import Memora
from memora_cli.settings.paths import locate

MEMORA = Path(sys.executable).with_name("memora")
BASELINE = sys.executable, "-c", "pass"

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
os.environ.update(MEMORA_CACHE=str(locate().cache), MEMORA_WORKER__ENABLED="true")


def timed(
    *command: object, stdin: str = "", env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> tuple[float, str]:
    """Return the milliseconds that a process takes, and what it prints. A failure ends the benchmark."""
    words, data = list(map(str, command)), stdin.encode()
    start = time.perf_counter()
    done = subprocess.run(words, input=data, capture_output=True, env=env, cwd=cwd, check=False)
    took = (time.perf_counter() - start) * 1000
    if done.returncode or ("hook" in command and done.stderr):
        sys.exit(f"{words}\n{stdin[:200]}\n{done.stderr.decode()}")
    return took, done.stdout.decode()


def report(name: str, times: Sequence[float], beside: Sequence[float], other: str) -> None:
    """Print a median and a 95th percentile, each also as a multiple of the median beside it."""
    middle, late, unit = median(times), quantiles(times, n=20, method="inclusive")[-1], median(beside)
    print(
        f"  {name:<32}{middle:7.1f} ms {middle / unit:5.2f}x   95th {late:7.1f} ms {late / unit:5.2f}x"
        f"   {other} {unit:.1f} ms   n={len(times)}",
        flush=True,
    )


def report_worker() -> None:
    with Memora() as memora:
        worker = memora.workspace.models.worker_status()
    print(
        f"  the worker holds {worker.memory_bytes / 1e6:.0f} MB, with {' and '.join(worker.models)}",
        flush=True,
    )


def fresh_worker() -> None:
    """Start a worker that has seen no query, and wait until it has everything loaded."""
    with Memora() as memora:
        memora.upkeep.unload_models()
        memora.upkeep.pull_model()
        memora.workspace.models.load()
    timed(MEMORA, "recall", "预热 warm up", "--no-log")
