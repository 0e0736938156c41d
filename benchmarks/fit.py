"""Fit the figures of memora_cli/recall/scale.py to labelled prompts, and check how far they carry.

    python benchmarks/fit.py --stores DIR [--check] SET...

A set is a folder with memories.jsonl and cases.jsonl, the file that `memora eval` reads. Folders whose
names differ only after a dot count as one set. Each set should reach its goals in goals.toml.
The signals come from the real pipeline, so run it again after pasting what it prints.
"""

import argparse
import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memora_cli import Memora
from memora_cli.recall import scale
from memora_cli.recall.routing import PRESETS

FIGURES = ("recall", "hit", "quiet", "precision")
GOALS = tomllib.loads(Path(__file__).with_name("goals.toml").read_text(encoding="utf-8"))
SCALE = scale.WITH_MEANING
NAMES = [*SCALE.evidence, *SCALE.bar]
CURRENT = np.array([*SCALE.evidence.values(), *SCALE.bar.values()], float)
KEPT = 30
"""Candidates of each prompt that the fit may reorder."""
SHOWN = PRESETS["balanced"].max_items
BLUR = 0.3
"""While fitting, a candidate this near the bar counts as partly shown, so that luck earns nothing."""
PULL = 0.002
"""Towards the figures that the search starts from, against each figure's drifting to suit a few prompts."""


@dataclass
class Data:
    """One row a prompt, and in it one row a candidate."""

    sets: list[str]
    member: np.ndarray
    signals: np.ndarray
    prompt: np.ndarray
    bonus: np.ndarray
    expected: np.ndarray
    fine: np.ndarray
    wanted: np.ndarray


def gather(folders: list[Path], stores: Path) -> Data:
    sets = list(dict.fromkeys(folder.name.split(".")[0] for folder in folders))
    settings = {"reranker.enabled": False, "recall.safety.timeout_ms": 60_000}
    rows = []
    for folder in folders:
        with Memora(stores / folder.name, settings=settings) as memora:
            memora.files.import_file(folder / "memories.jsonl")
            for line in filter(str.strip, (folder / "cases.jsonl").read_text(encoding="utf-8").split("\n")):
                case = json.loads(line)
                member = [name == folder.name.split(".")[0] for name in sets]
                rows.append((member, *_row(memora.trace(case["prompt"]), case)))
    return Data(sets, *(np.array(column, np.float32) for column in zip(*rows, strict=True)))


def _row(recall, case):
    signals, (expected, fine) = np.zeros((KEPT, len(SCALE.evidence))), np.zeros((2, KEPT))
    bonus = np.full(KEPT, -9.0)  # so an empty place never shows
    for at, one in enumerate(recall.candidates[:KEPT]):
        signals[at] = [one.evidence.get(name, 0) / worth for name, worth in SCALE.evidence.items()]
        bonus[at] = one.parts["priority"] + one.parts["recency"]
        expected[at] = one.uri in case["expect"]
        fine[at] = expected[at] or one.uri in case.get("allow", ())
    prompt = [recall.bar.get(name, 0) / worth for name, worth in SCALE.bar.items()]
    return signals, prompt, bonus, expected, fine, len(case["expect"])


def outcomes(data: Data, figures: np.ndarray, blur: float = 0) -> np.ndarray:
    """For each prompt: recall@10, hit, quiet, fine ones shown, and all shown."""
    worth, bar = np.split(figures.astype(np.float32), [len(SCALE.evidence)])
    totals = data.signals @ worth
    ranked, prompt = -np.sort(-totals), data.prompt.copy()
    for name, rank in ("best", 1), ("crowd", scale.CROWD):
        prompt[:, list(SCALE.bar).index(name)] = np.maximum(ranked[:, rank - 1], SCALE.background)
    surplus = totals - (prompt @ bar)[:, None]
    reach = np.where(surplus > 0, scale.MAX_RELEVANCE - scale.AT_THE_BAR, scale.AT_THE_BAR)
    scores = scale.AT_THE_BAR + reach * surplus / (abs(surplus) + scale.HALFWAY) + data.bonus
    order = np.argsort(-scores)[:, :10]
    scores, expected, fine = (
        np.take_along_axis(each, order, 1) for each in (scores, data.expected, data.fine)
    )
    over = (scores[:, :SHOWN] - 0.60) * scale.HALFWAY / (scale.MAX_RELEVANCE / 2)
    shown = (1 + np.tanh(over / blur)) / 2 if blur else (over >= 0) * 1.0
    found = expected.sum(1) / np.clip(data.wanted, 1, 10)
    hit, wrong = (shown * expected[:, :SHOWN]).max(1), (shown * (1 - fine[:, :SHOWN])).max(1)
    return np.stack([found, hit, 1 - wrong, (shown * fine[:, :SHOWN]).sum(1), shown.sum(1)], 1)


def by_set(data: Data, each: np.ndarray, rows: np.ndarray) -> np.ndarray:
    member = data.member * rows[:, None]
    answerable, silent = member * (data.wanted > 0)[:, None], member * (data.wanted == 0)[:, None]
    sums = [each[:, 0] @ answerable, each[:, 1] @ answerable, each[:, 2] @ silent, each[:, 3] @ member]
    counts = np.array([answerable.sum(0), answerable.sum(0), silent.sum(0), each[:, 4] @ member])
    return (np.array(sums) / np.where(counts > 0, counts, np.nan)).T


def fit(data: Data, rows: np.ndarray, start: np.ndarray, generations: int = 120) -> np.ndarray:
    """An evolution strategy on the shortfall from the goals, which has no useful gradient."""
    tables = [GOALS.get(name, GOALS["default"]) for name in data.sets]
    goals = np.array([[table.get(figure, np.nan) for figure in FIGURES] for table in tables])
    weights = np.array([[table.get("weight", 1)] for table in tables])
    step = np.array(
        [
            0 if name in scale.BY_HAND else 0.15 * abs(value) + 0.02
            for name, value in zip(NAMES, start, strict=True)
        ]
    )

    def loss(figures: np.ndarray) -> float:
        short = goals + 0.01 - by_set(data, outcomes(data, figures, BLUR), rows)
        drift = ((figures - start) / np.maximum(step, 1e-9)) ** 2
        flipped = np.sum(figures * start < 0)  # a signal keeps its sense
        return (
            np.nansum(weights * 0.01 * np.logaddexp(0, np.nan_to_num(short / 0.01, nan=-99)))
            + PULL * drift.mean()
            + flipped
        )

    random, figures, spread = np.random.default_rng(0), start.copy(), np.diag(step**2)
    say = np.log(12.5) - np.log(np.arange(1, 13))
    say /= say.sum()
    for _ in range(generations):
        moves = random.multivariate_normal(np.zeros(len(start)), spread, 40) * (step > 0)
        best = moves[np.argsort([loss(figures + move) for move in moves])[: len(say)]]
        figures, spread = figures + say @ best, 0.88 * spread + 0.12 * (best.T * say) @ best
    return figures


def report(title: str, data: Data, each: np.ndarray) -> None:
    print(f"\n{title:<24}" + "".join(f"{figure:>10}" for figure in FIGURES))
    for name, row in zip(data.sets, by_set(data, each, np.ones(len(each))), strict=True):
        print(f"{name:<24}" + "".join(f"{value:>10.3f}".replace("nan", "  -") for value in row))


def check(data: Data) -> None:
    """Score each set with figures fitted without it, then see what is lost without each signal."""
    held_out = outcomes(data, CURRENT)
    neutral = np.array(
        [
            value if name in scale.BY_HAND else float(f"{value:.1g}")
            for name, value in zip(NAMES, CURRENT, strict=True)
        ]
    )
    for own in data.member.T > 0:
        held_out[own] = outcomes(data, fit(data, ~own, neutral))[own]
    report("leaving the set out", data, held_out)
    everyone = np.ones(len(data.wanted))
    whole = by_set(data, outcomes(data, CURRENT), everyone)
    print(f"\n{'mean change without':<24}" + "".join(f"{figure:>10}" for figure in FIGURES))
    for at, name in enumerate(NAMES):
        without = by_set(data, outcomes(data, CURRENT * (np.arange(len(NAMES)) != at)), everyone)
        print(f"{name:<24}" + "".join(f"{value:>+10.3f}" for value in np.nanmean(without - whole, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--stores", type=Path, required=True, help="where the imported sets are kept")
    parser.add_argument("--check", action="store_true", help="leave out each set, and each signal")
    arguments = parser.parse_args()
    data = gather([folder for folder in arguments.sets if folder.is_dir()], arguments.stores)
    report("as it stands", data, outcomes(data, CURRENT))
    if arguments.check:
        return check(data)
    fitted = fit(data, np.ones(len(data.wanted)), CURRENT)
    report("fitted", data, outcomes(data, fitted))
    return print(dict(zip(NAMES, fitted.round(2).tolist(), strict=True)))


if __name__ == "__main__":
    main()
