"""Ridge logistic regression over bags of rows.

A row is one passage of one memory for one query. A bag of rows counts by its best, and each label says that
a bag should score above the bar, below it, or above another bag. Labels are taken to be wrong now and then,
which keeps a few hopeless cases from bending the weights.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from labelled import Labelled, holds, last_chances

from memora_cli import Recall
from memora_cli.recall.scoring.features import OF_MEMORY, OF_PASSAGE, OF_QUERY
from memora_cli.recall.scoring.model import CROWD
from memora_cli.recall.scoring.rules import RULES
from memora_cli.text.passages import split

NOISE = 0.2
RIDGE = 0.3
STEPS = 60
BAR = -1
"""Stands in a label for the bar, in place of a bag."""

_MOST_SHARE = 0.8
"""Of the crowd's evidence in the bar. Beyond 1, a closer match could raise its own bar more than it gains."""
_SETTLED = 30
"""A row that a rule settles is put so far from the bar that no weight gains by moving it."""


class Weight(NamedTuple):
    """Where one number stands in weights.json."""

    model: str
    table: str
    feature: str


class Label(NamedTuple):
    """One bag should score above another."""

    kind: str
    """Its row in costs.toml."""
    share: float
    higher: int
    lower: int


class Groups:
    """Runs of consecutive items."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.starts = np.cumsum([0, *sizes])
        self.owner = np.repeat(np.arange(len(sizes)), sizes)

    def best(self, values: np.ndarray) -> np.ndarray:
        """Return where each run has its greatest value."""
        tops = np.flatnonzero(values == np.maximum.reduceat(values, self.starts[:-1])[self.owner])
        return tops[np.diff(self.owner[tops], prepend=-1) > 0]

    def ranked(self, values: np.ndarray, rank: int) -> np.ndarray:
        """Return where each run has its value of a rank, or -1 where it is too short."""
        order, places = np.lexsort((-values, self.owner)), self.starts[:-1] + rank - 1
        return np.where(places < self.starts[1:], order[np.minimum(places, len(order) - 1)], -1)


class Rows:
    """One set's recalls as columns of features, and its labels. Nothing here depends on the weights."""

    def __init__(self, labelled: Labelled, recalls: Iterable[tuple[int, int, Recall]]) -> None:
        self.models: list[str] = []
        """For each query, the set of weights that judges it."""
        self.bags: list[list[int]] = []
        self.labels: list[Label] = []
        self._keys: list[str] = []
        self._contents: dict[str, str] = {}
        # By case or session, and then by URI: each event that found the memory, and its rows there.
        found: dict[int, dict[str, dict[int, range]]] = defaultdict(lambda: defaultdict(dict))
        asked, blocks, settled, counts = [], [], [], []
        for number, at, recall in recalls:
            scored = [candidate for candidate in recall.candidates if candidate.passage_features]
            if not scored:
                continue
            kind = "episode" if labelled.is_of_episodes else recall.key.kind
            self.models.append(kind if recall.key.vector else f"{kind}_by_words")
            asked.append([recall.features.get(feature.name, 0) for feature in OF_QUERY])
            counts.append(len(scored))
            for candidate in sorted(scored, key=lambda candidate: candidate.uri):
                passages = candidate.passage_features
                found[number][candidate.uri][at] = range(len(self._keys), len(self._keys) + len(passages))
                self._keys += passages
                self._contents[candidate.uri] = candidate.source.content
                own = [candidate.features.get(feature.name, 0) for feature in OF_MEMORY]
                rows = [
                    own + [row.get(feature.name, 0) for feature in OF_PASSAGE] for row in passages.values()
                ]
                blocks.append(np.array(rows, np.float32))
                last_rule = next(reversed(candidate.rules), None)
                settled.append(np.sign(RULES[last_rule].pull) if last_rule else 0)
        names = [feature.name for feature in (*OF_MEMORY, *OF_PASSAGE)]
        self.columns = dict(zip(names, np.concatenate(blocks).T, strict=True))
        self.columns["meaning"] += self.columns["synonym"]  # they share a weight
        self.asked = dict(zip((feature.name for feature in OF_QUERY), np.array(asked).T, strict=True))
        self.of_candidate = Groups([len(block) for block in blocks])
        self.of_query = Groups(counts)
        self.query = self.of_query.owner[self.of_candidate.owner]
        self.settled = np.array(settled)[self.of_candidate.owner]
        for number, case in enumerate(labelled.cases):
            self._label_case(case, {uri: events[0] for uri, events in found[number].items()})
        for number, session in enumerate(labelled.sessions):
            self._label_session(session, found[number])

    def _label_case(self, case: dict, found: Mapping[str, range]) -> None:
        texts = case.get("expect_text", ())
        expected = set(case.get("expect", ()))
        expected |= {uri for uri in found for text in texts if holds(self._contents[uri], text)}
        allowed = set(case.get("allow", ())) - expected
        right = {uri: rows for uri, rows in found.items() if uri in expected}
        wrong = [rows for uri, rows in found.items() if uri not in expected | allowed]
        wrong_bags = [self._bag([rows]) for rows in wrong]
        self._label("missed", self._bag(right.values()), BAR)
        for uri, rows in right.items():
            bag = self._bag([rows])
            self._label("incomplete", bag, BAR, share=1 / len(right))
            for other in wrong_bags:
                self._label("rank", bag, other, share=1 / len(right))
            for text in texts:
                self._label_passages(uri, rows, text)
        for uri in sorted(allowed & found.keys()):
            self._label("allowed", self._bag([found[uri]]), BAR, share=1 / len(allowed))
        for bag in wrong_bags:
            self._label("wrong", BAR, bag)
        if not (expected or texts):
            self._label("noise", BAR, self._bag(wrong))

    def _label_session(self, session: dict, found: Mapping[str, Mapping[int, range]]) -> None:
        for need in session["needs"]:
            uri, quote = need["uri"], need["quote"]
            events = found.get(uri, {})
            for kind, end in zip(("late", "missed"), last_chances(session, need), strict=True):
                in_time = [self._holding(uri, rows, quote) for at, rows in events.items() if at < end]
                self._label(kind, self._bag(in_time), BAR)
            if need["at"] in events:
                self._label_passages(uri, events[need["at"]], quote)
        for uri in sorted(found.keys() - {need["uri"] for need in session["needs"]}):
            bag = self._bag(found[uri].values())
            if uri in session["allow"]:
                self._label("allowed", bag, BAR)
            else:
                self._label("unwanted", BAR, bag)

    def _label_passages(self, uri: str, rows: range, words: str) -> None:
        needed = self._holding(uri, rows, words)
        bag = self._bag([needed])
        others = [row for row in rows if row not in needed]
        for row in others:
            self._label("passage", bag, self._bag([[row]]), share=1 / len(others))

    def _holding(self, uri: str, rows: range, words: str) -> list[int]:
        """Return those of a memory's rows whose passages hold some words."""
        if len(rows) == 1:
            return list(rows)
        passages = split(self._contents[uri])
        keys = {passage.key for passage in passages if holds("".join([*passage.lead, passage.text]), words)}
        return [row for row in rows if self._keys[row] in keys]

    def _bag(self, parts: Iterable[Iterable[int]]) -> int | None:
        """Keep a bag of rows and return its number, or None if it is empty."""
        rows = [row for part in parts for row in part]
        if not rows:
            return None
        self.bags.append(rows)
        return len(self.bags) - 1

    def _label(self, kind: str, higher: int | None, lower: int | None, share: float = 1) -> None:
        if higher is not None and lower is not None:
            self.labels.append(Label(kind, share, higher, lower))


class Problem:
    """One set's share of the loss. `costs` says what a mistake on each kind of label counts."""

    def __init__(self, rows: Rows, weights: Sequence[Weight], costs: Mapping[str, float]) -> None:
        self.rows = rows
        models = np.array(rows.models)
        # The evidence of a row, and the bar of a query, are these times the weights.
        self.evidence = np.zeros((len(rows.query), len(weights)), np.float32, order="F")
        self.bars = np.zeros((len(models), len(weights)))
        self.crowd_shares = np.zeros_like(self.bars)
        for column, (model, table, feature) in enumerate(weights):
            applies = models == model
            if table == "evidence":
                self.evidence[:, column] = rows.columns.get(feature, 0) * applies[rows.query]
            elif feature == "crowd":
                self.crowd_shares[:, column] = applies
            else:
                self.bars[:, column] = rows.asked[feature] * applies
        self.used = np.flatnonzero(self.evidence.any(axis=0))
        self.evidence = self.evidence[:, self.used]
        self.bags = Groups([len(bag) for bag in rows.bags])
        self.members = np.concatenate(rows.bags)
        self.costs = np.array([costs[label.kind] * label.share for label in rows.labels])
        self.higher, self.lower = np.array([(label.higher, label.lower) for label in rows.labels]).T

    def terms(self, values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, its gradient and its curvature."""
        surplus, slopes = self._of_bags(values)
        margins = surplus[self.higher] - surplus[self.lower]
        slopes = slopes[self.higher] - slopes[self.lower]
        right = (1 + np.tanh(margins / 2)) / 2
        likelihood = NOISE + (1 - NOISE) * right
        pull = self.costs * (1 - NOISE) * right * (1 - right) / likelihood
        curvature = pull * np.maximum(right, 0.05)
        return -self.costs @ np.log(likelihood), -slopes.T @ pull, (slopes.T * curvature) @ slopes

    def _of_bags(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each bag's evidence beyond its bar, and the derivative of that. The bar's own come last."""
        rows = self.rows
        totals = self.evidence @ values[self.used].astype(np.float32)
        best_rows = rows.of_candidate.best(totals)
        place = rows.of_query.ranked(totals[best_rows], CROWD)
        rival = best_rows[place]
        shares = self.crowd_shares * ((place >= 0) & (totals[rival] > 0))[:, None]
        bars = self.bars + shares * totals[rival, None]
        through_rival = np.zeros_like(bars)
        through_rival[:, self.used] = self.evidence[rival] * (shares @ values)[:, None]
        surplus = totals - (bars @ values)[rows.query] + _SETTLED * rows.settled
        chosen = self.members[self.bags.best(surplus[self.members])]
        slopes = -(bars + through_rival)[rows.query[chosen]]
        slopes[:, self.used] += self.evidence[chosen]
        return np.append(surplus[chosen], 0), np.vstack([slopes, np.zeros(len(values))])


def minimise(
    problems: Sequence[Problem], weights: Sequence[Weight], held: Mapping[Weight, float]
) -> np.ndarray:
    """Return the values with the least loss, by damped Newton steps from a fixed start. Some are held.

    No weight of evidence goes below zero, so that no similarity counts against a memory.
    """
    is_evidence = np.array([weight.table == "evidence" for weight in weights])
    is_base = np.array([weight.feature == "base" for weight in weights])
    is_share = np.array([weight.feature == "crowd" for weight in weights])
    lowest = np.where(is_evidence | is_share, 0, -np.inf)
    highest = np.where(is_share, _MOST_SHARE, np.inf)
    # A bar's constant goes nearly free, and a share of evidence is on a far smaller scale than the rest.
    ridge = RIDGE * np.select([is_base, is_share], [0.01, 30], default=1)
    values = np.select([is_evidence, is_base], [3.0, 8.0])
    for at, weight in enumerate(weights):
        if weight in held:
            values[at] = lowest[at] = highest[at] = held[weight]
    damping, best = 0.1, None
    for _ in range(STEPS):
        terms = [(ridge @ values**2 / 2, ridge * values, np.diag(ridge))]
        terms += [problem.terms(values) for problem in problems]
        loss, gradient, curvature = map(sum, zip(*terms, strict=True))
        if best and loss > best[0]:
            damping = 4 * damping + 0.02
        elif best and best[0] - loss < 1e-7 * loss:
            break
        else:
            best, damping = (loss, values, gradient, curvature), damping / 3
        _, values, gradient, curvature = best
        free = np.where(gradient > 0, values > lowest, values < highest)
        curvature = curvature[np.ix_(free, free)]
        damped = (1 + damping) * curvature + 0.1 * damping * np.diag(np.diag(curvature))
        values = values.copy()
        values[free] -= np.linalg.solve(damped, gradient[free])
        values = np.clip(values, lowest, highest)
    return best[1]
