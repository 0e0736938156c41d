"""Fit memora_cli/recall/scoring/weights.json to labelled sets, or measure how far the fit carries.

    python benchmarks/fit.py --stores DIR [--write | --leave-out] [SET...]

labelled.py says what a set is, and costs.toml what each kind of mistake costs. Join sets that share their
memories with commas, so that they are left out together. Without any, the repository's own two are used.
Without a flag, the sets are only measured. To weigh a new feature, name it in weights.json with any number.
"""

import argparse
import json
import pickle
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from labelled import Labelled, Tally
from regression import Problem, Rows, Weight, minimise

from memora_cli.recall.scoring import model
from memora_cli.recall.scoring.features import FEATURES
from memora_cli.settings.tiers import Tier

HERE = Path(__file__).parent
COSTS = tomllib.loads((HERE / "costs.toml").read_text(encoding="utf-8"))
SETUPS = {
    "balanced": {},
    "words": {"embedding.provider": "none"},
    "quality": Tier("quality").values() | {"reranker.timeout_ms": 600_000},
    "low_cost": Tier("low_cost").values(),
}
"""The settings under which a set can be recalled."""
WEIGHTS = [
    Weight(name, table, feature)
    for name, tables in model.WEIGHTS.items()
    for table, features in tables._asdict().items()
    for feature in features
]
OF_RERANKER = [weight for weight in WEIGHTS if FEATURES[weight.feature].stage == "rerank"]


def sets_in(folders: str) -> list[Labelled]:
    """Return the sets in some folders that commas join: each without cues, and with them if it has any."""
    sets = []
    for folder in map(Path, folders.split(",")):
        sets.append(Labelled(folder))
        if (folder / "cues.jsonl").exists():
            sets.append(Labelled(folder, with_cues=True))
    return sets


def rows_of(labelled: Labelled, stores: Path, setup: str) -> Rows:
    """Return a set's features and labels, which are measured once and then kept beside its store."""
    file = stores / f"{labelled.store_name}.{setup}.rows"
    if not file.exists():
        file.write_bytes(pickle.dumps(Rows(labelled, labelled.recalls(stores, SETUPS[setup]))))
    return pickle.loads(file.read_bytes())


def problems_of(sets: Sequence[Labelled], stores: Path, setup: str) -> list[Problem]:
    """Return the sets' shares of the loss. Each set has the same say, whatever its size."""
    sizes = Counter()
    for labelled in sets:
        sizes[labelled.name] += labelled.size
    problems = []
    for labelled in sets:
        costs = {kind: cost * 100 / sizes[labelled.name] for kind, cost in COSTS.items()}
        problems.append(Problem(rows_of(labelled, stores, setup), WEIGHTS, costs))
    return problems


def fit(sets: Sequence[Labelled], stores: Path, *, with_reranker: bool) -> None:
    """Fit the weights afresh, and have recall in this process use them. Those that no set bears on stay."""
    # By words alone, episodes are judged by the weights of prompts, which are not fitted to them.
    of_memories = [labelled for labelled in sets if not labelled.is_of_episodes]
    problems = problems_of(sets, stores, "balanced") + problems_of(of_memories, stores, "words")
    judging = {name for problem in problems for name in problem.rows.models}
    solve(problems, [weight for weight in WEIGHTS if weight.model in judging and weight not in OF_RERANKER])
    if with_reranker:
        # The other weights decide which candidates it reads, so its own come last.
        of_prompts = [labelled for labelled in of_memories if labelled.cases and not labelled.with_cues]
        solve(problems_of(of_prompts, stores, "quality"), OF_RERANKER)


def solve(problems: Sequence[Problem], free: Sequence[Weight]) -> None:
    """Give some weights the values with the least loss, while the others keep theirs."""
    tables = {weight: getattr(model.WEIGHTS[weight.model], weight.table) for weight in WEIGHTS}
    held = {weight: tables[weight][weight.feature] for weight in WEIGHTS if weight not in free}
    for weight, value in zip(WEIGHTS, minimise(problems, WEIGHTS, held).tolist(), strict=True):
        tables[weight][weight.feature] = round(value, 2)


def write() -> None:
    """Write the weights in use to weights.json, with the next version if any has changed."""
    tables = {name: weights._asdict() for name, weights in model.WEIGHTS.items()}
    if json.loads(model.WEIGHTS_FILE.read_bytes()) != {"version": model.VERSION, **tables}:
        model.WEIGHTS_FILE.write_text(json.dumps({"version": model.VERSION + 1, **tables}, indent=2) + "\n")


def measure(sets: Iterable[Labelled], stores: Path, setup: str, tally: Tally) -> None:
    for labelled in sets:
        for number, at, recall in labelled.recalls(stores, SETUPS[setup]):
            tally.add(labelled, number, at, recall)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument(
        "--stores", type=Path, required=True, help="keeps stores and features; empty it when either changes"
    )
    parser.add_argument(
        "--under", choices=SETUPS, default="balanced", help="measure a tier, or recall by words alone"
    )
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--write", action="store_true", help="fit to all the sets, and write weights.json")
    task.add_argument("--leave-out", action="store_true", help="measure each set by a fit without it")
    arguments = parser.parse_args()
    stores, setup = arguments.stores, arguments.under
    if arguments.write and not arguments.sets:
        parser.error("--write needs the sets to fit to, which docs/accuracy.md lists")
    groups = [sets_in(folders) for folders in arguments.sets or (str(HERE / "school"), str(HERE / "depot"))]
    sets = [labelled for group in groups for labelled in group]
    tally = Tally()
    if arguments.write:
        fit(sets, stores, with_reranker=True)
        write()
    elif arguments.leave_out:
        if len(groups) < 2:
            parser.error("--leave-out needs at least two sets")
        for group in groups:
            others = [labelled for labelled in sets if labelled not in group]
            fit(others, stores, with_reranker=setup == "quality")
            measure(group, stores, setup, tally)
        tally.print("left out of the fit")
    else:
        measure(sets, stores, setup, tally)
        tally.print("as it stands")


if __name__ == "__main__":
    main()
