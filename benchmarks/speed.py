"""The figures of docs/performance.md: whole processes, timed in turns so that all meet the same load.

    python benchmarks/speed.py [--memories FILE] [--keep DIR] [--no-peer]

It installs MemPalace beside memora to compare with, and takes about a quarter of an hour.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import corpus
import peer
from timing import BASELINE, MEMORA, peak_megabytes, timed

from memora_cli import Memora
from memora_cli.recall.calibration import calibration
from memora_cli.store import nearest
from memora_cli.store.filters import Filter
from memora_cli.text.tokens import han_share, has_han

MEMORIES = 3024
SIZES = (1000, 10_000, 100_000)
ALL_PROMPTS = corpus.column(corpus.SCHOOL / "cases.jsonl", "prompt")
PROMPTS = {
    "English": [prompt for prompt in ALL_PROMPTS if not has_han(prompt)][:15],
    "Chinese": [prompt for prompt in ALL_PROMPTS if has_han(prompt)][:15],
}
STAGES = (
    "load",
    "query",
    "exact",
    "lexical",
    "embed",
    "glossary",
    "semantic",
    "merged",
    "expanded",
    "rerank",
    "select",
)


def importing(folder: Path, texts: list[str]) -> Path:
    """Time imports against embedding their texts, and return the store that holds all of them."""
    print("\nimport, worker warm")
    for count in (len(texts) // 4, len(texts)):
        home = folder / f"imported-{count}"
        shutil.rmtree(home, ignore_errors=True)
        with Memora(home) as memora:
            memora.upkeep.pull_model()
            memora.workspace.models.load(han=True)
            views, start = corpus.view_texts(texts[:count]), time.perf_counter()
            memora.workspace.models.embed(views)
            alone = time.perf_counter() - start
        file = corpus.write(folder / "memories.jsonl", texts[:count])
        took = timed(MEMORA, "import", file, "--db", home / "memora.db")[0] / 1000
        print(f"  {count:>7,} memories  {took:6.1f} s  {took / alone:.2f}x embedding alone ({alone:.1f} s)")
    return home / "memora.db"


def recalling(folder: Path, db: Path, with_peer: bool) -> None:
    search, environment = (
        peer.search_command(folder / "peer", folder / "memories.jsonl") if with_peer else ([], {})
    )
    for language, prompts in PROMPTS.items():
        times = defaultdict(list)
        for prompt in prompts:
            recall = MEMORA, "recall", prompt, "--db", db
            times["warm recall"].append(timed(*recall)[0])
            times["warm recall --json"].append(timed(*recall, "--json")[0])
            times["import typer, rich"].append(timed(*BASELINE)[0])
            times["recall with no worker"].append(timed(*recall, "--set", "worker.enabled=false")[0])
            if with_peer:
                times["mempalace search"].append(timed(*search, prompt, env=environment)[0])
        print(f"\n{language} prompts")
        for name, taken in times.items():
            print(f"  {name:<24}{median(taken):6.0f} ms")
    print(f"\npeak memory\n  command {peak_megabytes(MEMORA, 'recall', prompts[0], '--db', db):6.0f} MB")
    status = Path("/proc", str(json.loads(timed(MEMORA, "status", "--json")[1])["worker"]["pid"]), "status")
    if status.exists():
        kibibytes = int(re.search(r"VmHWM:\D*(\d+)", status.read_text())[1])
        print(f"  worker  {kibibytes * 1024 / 1e6:6.0f} MB")


def scaling(folder: Path, texts: list[str]) -> None:
    homes = {size: folder / f"grown-{size}" for size in SIZES}
    for size, home in homes.items():
        if not home.exists():
            corpus.grow(home, texts, size)
    times = defaultdict(list)
    for prompt in (prompt for prompts in PROMPTS.values() for prompt in prompts):
        for size, home in homes.items():
            took, printed = timed(
                MEMORA, "recall", prompt, "--json", "--require-model", "--db", home / "memora.db"
            )
            for stage, spent in {**json.loads(printed)["timings"], "whole process": took}.items():
                times[stage, size].append(spent)
    print(f"\n{'warm recall --json, ms':<26}" + "".join(f"{size:>9,}" for size in SIZES))
    for stage in (*STAGES, "whole process"):
        print(f"  {stage:<24}" + "".join(f"{median(times[stage, size]):>9.1f}" for size in SIZES))
    print(
        f"  {'top ten as by exact scan':<24}" + "".join(f"{agreement(home):>9.1%}" for home in homes.values())
    )


def agreement(home: Path, prompts: list[str] = ALL_PROMPTS) -> float:
    """The share of the exact scan's ten nearest memories that the search through sketches finds."""
    with Memora(home) as memora:
        db, centred = memora.workspace.db, calibration(memora.workspace).centred
        vectors = map(centred, memora.workspace.models.embed(prompts, query=True), map(han_share, prompts))
        shares = []
        for vector in vectors:
            quick, exact = (
                nearest.nearest(db, [vector], Filter(), 10, exact=exact) for exact in (False, True)
            )
            shares.append(len(set(quick) & set(exact)) / 10)
    return mean(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--memories", type=Path, help="real memories, in place of spliced model-written ones")
    parser.add_argument("--keep", type=Path, help="keep the large stores and the peer here for the next run")
    parser.add_argument("--no-peer", action="store_true", help="leave MemPalace out")
    arguments = parser.parse_args()
    if arguments.memories:
        texts = corpus.column(arguments.memories, "content")
    else:
        texts = list(corpus.spliced(corpus.column(corpus.SCHOOL / "memories.jsonl", "content"), MEMORIES))
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update(MEMORA_HOME=scratch, MEMORA_WORKER__ENABLED="true")
        recalling(folder, importing(folder, texts), not arguments.no_peer)
        scaling(folder, texts)


if __name__ == "__main__":
    main()
