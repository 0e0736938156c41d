"""Recall beside another tool and as the store grows: whole processes, timed in turns.

    python benchmarks/speed.py [--memories FILE] [--keep DIR] [--no-peer] [--sizes N ...] [--million]

It installs MemPalace beside memora to compare with. The first run takes about a quarter of an hour.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import corpus
import peer
from timing import MEMORA, fresh_worker, report, report_worker, timed

from memora_cli import Memora
from memora_cli.recall.calibration import calibration
from memora_cli.store import vectors
from memora_cli.store.filters import Filter
from memora_cli.text.tokens import han_share, has_han

MEMORIES = 3024
SIZES = (1000, 10_000, 100_000)
PROMPTS = {
    "English": [prompt for prompt in corpus.PROMPTS if not has_han(prompt)][:20],
    "Chinese": [prompt for prompt in corpus.PROMPTS if has_han(prompt)][:20],
}


def importing(folder: Path, texts: list[str]) -> Path:
    """Time an import against embedding its texts, and return the store."""
    home = folder / "imported"
    shutil.rmtree(home, ignore_errors=True)
    with Memora(home) as memora:
        views, start = corpus.view_texts(texts), time.perf_counter()
        memora.workspace.models.embed(views)
        alone = time.perf_counter() - start
    file = corpus.write(folder / "memories.jsonl", texts)
    took = timed(MEMORA, "import", file, "--db", home / "memora.db")[0] / 1000
    print(f"\nimport of {len(texts):,} memories: {took:.1f} s, {took / alone:.2f}x embedding ({alone:.1f} s)")
    return home / "memora.db"


def beside_peer(folder: Path, db: Path) -> None:
    search, environment = peer.search_command(folder / "peer", folder / "memories.jsonl")
    fresh_worker()
    for language, prompts in PROMPTS.items():
        ours, theirs = [], []
        for prompt in prompts:
            ours.append(timed(MEMORA, "recall", prompt, "--db", db)[0])
            theirs.append(timed(*search, prompt, env=environment)[0])
        print(f"\n{language} prompts: {median(theirs) / median(ours):.1f} times as fast as MemPalace")
        report("memora recall", ours, theirs, "mempalace search")


def without_worker(db: Path) -> None:
    timed(MEMORA, "model", "unload")
    alone, times = os.environ | {"MEMORA_WORKER__ENABLED": "false"}, defaultdict(list)
    for prompts in zip(*PROMPTS.values(), strict=False):
        for language, prompt in zip(PROMPTS, prompts, strict=True):
            times[language].append(timed(MEMORA, "recall", prompt, "--db", db, env=alone)[0])
    print("\nmemora recall, no worker")
    for language, taken in times.items():
        report(language, taken, times["English"], "English")


def scaling(homes: dict[int, Path]) -> None:
    fresh_worker()
    times, stages = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for prompt in corpus.PROMPTS:
        for number, (size, home) in enumerate(homes.items()):
            # The number keeps the worker from answering with the vector that it made for the store before.
            recall = MEMORA, "recall", f"{prompt} {number}", "--require-model", "--db", home / "memora.db"
            times[size].append(timed(*recall)[0])
    for size, home in homes.items():
        for prompt in corpus.PROMPTS[::3]:
            recall = MEMORA, "recall", f"{prompt} {size}", "--json", "--db", home / "memora.db"
            for stage, spent in json.loads(timed(*recall)[1])["timings"].items():
                stages[stage][size].append(spent)
    print("\nmemora recall, by size")
    for size in homes:
        report(f"{size:,} memories", times[size], times[min(homes)], f"at {min(homes):,}")
    report_worker()
    print(f"\n{'by stage, ms':<26}" + "".join(f"{size:>11,}" for size in homes))
    for stage, spent in stages.items():
        print(f"  {stage:<24}" + "".join(f"{median(spent[size] or [0]):>11.1f}" for size in homes))


def agreement(home: Path) -> str:
    """Describe how much of the exact scan's ten nearest memories the search through sketches finds."""
    with Memora(home) as memora:
        db, centred, prompts = memora.workspace.db, calibration(memora.workspace).centred, corpus.PROMPTS
        shares = []
        for vector in map(
            centred, memora.workspace.models.embed(prompts, query=True), map(han_share, prompts)
        ):
            quick, exact = (
                vectors.nearest(db, [vector], Filter(), 10, exact=exact) for exact in (False, True)
            )
            shares.append(len(set(quick) & set(exact)) / 10)
        return f"{vectors.count(db):,} views: {mean(shares):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--memories", type=Path, help="real memories, in place of spliced model-written ones")
    parser.add_argument("--keep", type=Path, help="keep the large stores and the peer here for the next run")
    parser.add_argument("--no-peer", action="store_true", help="leave MemPalace out")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="of the stores to compare")
    parser.add_argument("--million", action="store_true", help="add a store of 1,000,000 memories")
    arguments = parser.parse_args()
    if arguments.memories:
        texts = corpus.column(arguments.memories, "content")
    else:
        texts = list(corpus.spliced(corpus.column(corpus.SCHOOL / "memories.jsonl", "content"), MEMORIES))
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update(MEMORA_HOME=scratch, MEMORA_WORKER__ENABLED="true")
        fresh_worker()
        homes = {size: folder / f"grown-{size}" for size in arguments.sizes}
        for size, home in homes.items():
            if not home.exists():
                corpus.grow(home, texts, size)
        if arguments.million:
            homes[1_000_000] = folder / "grown-1000000"
            if not homes[1_000_000].exists():
                corpus.multiply(homes[100_000], homes[1_000_000], 10)
        db = importing(folder, texts)
        if not arguments.no_peer:
            beside_peer(folder, db)
        without_worker(db)
        scaling(homes)
        print("\nten nearest as by the exact scan")
        for home in (db.parent, *homes.values()):
            print(f"  {agreement(home)}", flush=True)


if __name__ == "__main__":
    main()
