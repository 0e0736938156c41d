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

HERE = Path(__file__).parent
COSTS = tomllib.loads((HERE / "costs.toml").read_text(encoding="utf-8"))
EMBEDDERS = {"default": {}, "none": {"embedding.provider": "none"}}
"""Each set is recalled under both of these settings, since recall by words alone has weights of its own."""
WEIGHTS = [
    Weight(name, table, feature)
    for name, tables in model.WEIGHTS.items()
    for table, features in tables._asdict().items()
    for feature in features
]


def sets_in(folders: str) -> list[Labelled]:
    """Return the sets in some folders that commas join: each without cues, and with them if it has any."""
    sets = []
    for folder in map(Path, folders.split(",")):
        sets.append(Labelled(folder))
        if (folder / "cues.jsonl").exists():
            sets.append(Labelled(folder, with_cues=True))
    return sets


def rows_of(labelled: Labelled, stores: Path, embedder: str) -> Rows:
    """Return a set's features and labels, which are measured once and then kept beside its store."""
    file = stores / f"{labelled.store_name}.{embedder}.rows"
    if not file.exists():
        file.write_bytes(pickle.dumps(Rows(labelled, labelled.recalls(stores, EMBEDDERS[embedder]))))
    return pickle.loads(file.read_bytes())


def problems_of(sets: Sequence[Labelled], stores: Path) -> list[tuple[Labelled, Problem]]:
    """Return the sets' shares of the loss. Each set has the same say, whatever its size."""
    sizes = Counter()
    for labelled in sets:
        sizes[labelled.name] += labelled.size
    problems = []
    for labelled in sets:
        costs = {kind: cost * 100 / sizes[labelled.name] for kind, cost in COSTS.items()}
        # By words alone, episodes are judged by the weights of prompts, which are not fitted to them.
        for embedder in ["default"] if labelled.is_of_episodes else EMBEDDERS:
            problems.append((labelled, Problem(rows_of(labelled, stores, embedder), WEIGHTS, costs)))
    return problems


def fit(problems: Sequence[Problem]) -> None:
    """Fit the weights afresh, and have recall in this process use them. Those that no set bears on stay."""
    judging = {name for problem in problems for name in problem.rows.models}
    for weight, value in zip(WEIGHTS, minimise(problems, WEIGHTS).tolist(), strict=True):
        if weight.model in judging:
            getattr(model.WEIGHTS[weight.model], weight.table)[weight.feature] = round(value, 2)


def write() -> None:
    """Write the weights in use to weights.json, with the next version if any has changed."""
    tables = {name: weights._asdict() for name, weights in model.WEIGHTS.items()}
    if json.loads(model.WEIGHTS_FILE.read_bytes()) != {"version": model.VERSION, **tables}:
        model.WEIGHTS_FILE.write_text(json.dumps({"version": model.VERSION + 1, **tables}, indent=2) + "\n")


def measure(sets: Iterable[Labelled], stores: Path, embedder: str, tally: Tally) -> None:
    for labelled in sets:
        for number, at, recall in labelled.recalls(stores, EMBEDDERS[embedder]):
            tally.add(labelled, number, at, recall)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument(
        "--stores", type=Path, required=True, help="keeps stores and features; empty it when either changes"
    )
    parser.add_argument("--words", action="store_true", help="measure recall without an embedder")
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--write", action="store_true", help="fit to all the sets, and write weights.json")
    task.add_argument("--leave-out", action="store_true", help="measure each set by a fit without it")
    arguments = parser.parse_args()
    stores, embedder = arguments.stores, "none" if arguments.words else "default"
    if arguments.write and not arguments.sets:
        parser.error("--write needs the sets to fit to, which docs/accuracy.md lists")
    groups = [sets_in(folders) for folders in arguments.sets or (str(HERE / "school"), str(HERE / "depot"))]
    sets = [labelled for group in groups for labelled in group]
    tally = Tally()
    if arguments.write:
        fit([problem for _, problem in problems_of(sets, stores)])
        write()
    elif arguments.leave_out:
        if len(groups) < 2:
            parser.error("--leave-out needs at least two sets")
        problems = problems_of(sets, stores)
        for group in groups:
            fit([problem for labelled, problem in problems if labelled not in group])
            measure(group, stores, embedder, tally)
        tally.print("left out of the fit")
    else:
        measure(sets, stores, embedder, tally)
        tally.print("as it stands")


if __name__ == "__main__":
    main()
