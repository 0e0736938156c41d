"""Fit memora_cli/recall/scoring/weights.json to labelled sets, or measure how far the fit carries.

    python benchmarks/fit.py --stores DIR [--words] [--write | --leave-out] SET...

labelled.py says what a set is, and costs.toml what a mistake on each costs. Without a flag, the sets are
only measured. To weigh a new feature, give it a weight of 0 in weights.json.
"""

import argparse
import json
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from labelled import Labelled, Tally
from regression import Problem, Rows, Weight, minimise

from memora_cli.recall.scoring import model

COSTS = tomllib.loads(Path(__file__).with_name("costs.toml").read_text(encoding="utf-8"))
BY_HAND = {
    *("uri", "alias", "term", "synonym", "trigger", "same_example", "filler", "few"),
    *("path", "command", "targeted", "named_file", "spelled_command"),
    *("feedback", "feedback_wrong", "feedback_same", "feedback_record"),
    *("rule_file", "neighbours", "foreign", "chatty"),
}
"""The first three rows see that a user's word is obeyed. A fit would use the last to tell sets apart."""
START = {"base": 8, "meaning": 6, "subject": 8, "words": 5}
"""A fit that leaves a set out starts from these and from zeros, so that nothing of that set is in it."""


def weights_of(suffix: str) -> dict[Weight, float]:
    return {
        Weight(kind + suffix, table, feature): value
        for kind in ("prompt", "action")
        for table in ("evidence", "with_examples", "bar")
        for feature, value in getattr(model.WEIGHTS[kind + suffix], table).items()
    }


def costs_of(labelled: Labelled, folders: int) -> dict[str, float]:
    """Return what each kind of mistake costs, shared among the set's cases so that size gives no say."""
    given = COSTS["sessions" if labelled.sessions else "cases"] | COSTS.get(labelled.family, {})
    given |= COSTS.get(labelled.name, {})
    scale = given["weight"] * 100 / folders / (len(labelled.cases) or 5 * len(labelled.sessions))
    return {kind: scale * cost for kind, cost in given.items()}


def by_hand(weight: Weight) -> bool:
    return weight.table != "with_examples" and weight.feature in BY_HAND


def fit(problems: Sequence[Problem], current: dict[Weight, float], *, afresh: bool) -> dict[Weight, float]:
    start = [
        value if by_hand(one) or not afresh else START.get(one.feature, 0) * (one.table != "with_examples")
        for one, value in current.items()
    ]
    values = minimise(problems, np.array(start, float), np.array([not by_hand(one) for one in current]))
    return dict(zip(current, values.round(2).tolist(), strict=True))


def use(weights: dict[Weight, float]) -> None:
    for one, value in weights.items():
        getattr(model.WEIGHTS[one.model], one.table)[one.feature] = value


def write() -> None:
    tables = {name: one._asdict() for name, one in model.WEIGHTS.items()}
    model.WEIGHTS_FILE.write_text(json.dumps({"version": model.VERSION + 1, **tables}, indent=2) + "\n")


def measure(sets: Iterable[Labelled], stores: Path, settings: dict, tally: Tally) -> Tally:
    for labelled in sets:
        for number, at, recall in labelled.recalls(stores, settings):
            tally.add(labelled, number, at, recall)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--stores", type=Path, required=True, help="where the imported sets are kept")
    parser.add_argument("--words", action="store_true", help="the weights for recall without an embedder")
    parser.add_argument("--write", action="store_true", help="fit, and write weights.json")
    parser.add_argument("--leave-out", action="store_true", help="measure each source by a fit without it")
    arguments = parser.parse_args()
    suffix, settings = ("_by_words", {"embedding.provider": "none"}) if arguments.words else ("", {})
    sets = [
        Labelled(folder, cues)
        for folder in arguments.sets
        for cues in ("", "cues", "half")[: 3 if (folder / "cues.jsonl").exists() else 1]
        if not (cues == "half" and (folder / "sessions.jsonl").exists())
    ]
    if not (arguments.write or arguments.leave_out):
        return measure(sets, arguments.stores, settings, Tally()).print("as it stands")
    current = weights_of(suffix)
    problems = [
        Problem(
            Rows(one, one.recalls(arguments.stores, settings), by_words=arguments.words),
            list(current),
            costs,
            suffix,
        )
        for one in sets
        if (costs := costs_of(one, sum(other.name == one.name for other in sets)))["weight"]
    ]
    if arguments.write:
        use(fit(problems, current, afresh=False))
        write()
        return measure(sets, arguments.stores, settings, Tally()).print("fitted")
    tally = Tally()
    for source in dict.fromkeys(map(source_of, sets)):
        use(fit([one for one in problems if source_of(one.rows.labelled) != source], current, afresh=True))
        measure((one for one in sets if source_of(one) == source), arguments.stores, settings, tally)
    return tally.print("left out of the fit")


def source_of(labelled: Labelled) -> str:
    """Sets that share their memories are left out together."""
    return COSTS["sources"].get(labelled.folder.name, labelled.family)


if __name__ == "__main__":
    main()
