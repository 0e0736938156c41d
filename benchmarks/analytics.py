"""How long `memora analytics` takes over a large log. The target is two seconds for 100,000 recalls.

python benchmarks/analytics.py [RECALLS]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from statistics import median

from memora_cli import Memora
from memora_cli.memory import iso, utc_now
from memora_cli.store import log

MEMORIES = 1000
CHANNELS = ("claude-code", "codex", "mcp", "cli")
COMMANDS = ("analytics", "analytics --days 7 --compare", "analytics stats", "analytics queries --page 2000")
RUNS = 5


def fill(home: str, recalls: int) -> None:
    """Log recalls over the last 14 days. Each has a real trace and shows 0 to 4 memories, a third used."""
    chance = random.Random(0)
    with Memora(home, settings={"embedding.provider": "none", "worker.enabled": False}) as memora:
        db = memora.workspace.db
        with db.write():
            stored = [
                memora.add(f"Service {number} deploys on day {number % 7}.") for number in range(MEMORIES)
            ]
            model = log.find(db, memora.recall("Which day does the service deploy? " * 6).query_id)
            trace, start = log.trace(db, model.query_id), utc_now() - timedelta(days=13.9)
            for number in range(recalls - 1):
                at = iso(start + timedelta(days=13.8) * number / recalls)
                shown = [
                    log.Shown(
                        memory.id,
                        memory.uri,
                        chance.uniform(0.6, 1),
                        used_at=at if chance.random() < 1 / 3 else None,
                        tokens=60,
                    )
                    for memory in chance.sample(stored, chance.randint(0, 4))
                ]
                recall = model._replace(
                    query_id=chance.randbytes(6).hex(),
                    at=at,
                    channel=chance.choice(CHANNELS),
                    outcome="complete",
                    elapsed_ms=chance.lognormvariate(4, 0.5),
                    shown=len(shown),
                    session=f"session {number // 20}",
                    tokens=80 * len(shown),
                )
                log.append(db, recall, trace, shown, start - timedelta(days=1))


def run(home: str, command: str) -> tuple[float, str]:
    """The seconds that a whole process takes, and what it prints."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "memora_cli", *command.split()],
        env=os.environ | {"MEMORA_HOME": home},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    return time.perf_counter() - began, done.stdout


def main(recalls: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as home:
        fill(home, recalls)
        report = json.loads(run(home, "analytics --json")[1])
        print(f"{report['queries']:,} recalls, {report['shown']:,} shown, {report['used']:,} used")
        for command in COMMANDS:
            seconds = median(run(home, command)[0] for _ in range(RUNS))
            print(f"{seconds:5.2f} s  memora {command}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
