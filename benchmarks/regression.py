"""Ridge logistic regression over bags of rows.

A row is one passage of one memory for one query. A label says that some row of a bag should show, or that
none should, so a bag counts by its best row. Labels are taken to be wrong now and then, which keeps a
few hopeless cases from bending the weights.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from labelled import Labelled, holds, last_chances

from memora_cli import Recall
from memora_cli.recall.scoring import model
from memora_cli.recall.scoring.features import OF_MEMORY, OF_PASSAGE, OF_QUERY
from memora_cli.text.passages import split

NOISE = 0.3
RIDGE = 0.05
STEPS = 30
_HOLD = {"base": 0.01, "enriched": 0.01, "best": 30, "crowd": 30, "reading": 25, "editing": 25}
"""Times the ridge. Intercepts go nearly free, while shares and flags that move many rows at once are held."""
_ROW_FEATURES = [one.name for one in (*OF_MEMORY, *OF_PASSAGE)]
_KEPT = 40
"""Candidates of each recall."""


class Weight(NamedTuple):
    """Where one number stands in weights.json."""

    model: str
    table: str
    feature: str


class Rows:
    """One set's recalls as columns of features, and its labels as bags of rows."""

    def __init__(
        self, labelled: Labelled, recalls: Iterable[tuple[int, int, Recall]], *, by_words: bool
    ) -> None:
        self.labelled, self.queries, self.candidates, self.keys, self.contents = labelled, [], [], [], {}
        blocks, asked, sizes = [], [], []
        for number, at, recall in recalls:
            scored = [one for one in recall.candidates if one.passage_features][:_KEPT]
            if bool(recall.key.vector) == by_words:
                continue  # another set of weights judges it
            for one in scored:
                self.candidates.append((len(self.queries), one.uri))
                self.contents[one.uri] = one.source.content
                self.keys += one.passage_features
                sizes.append(len(one.passage_features))
                own = [one.features.get(feature.name, 0) for feature in OF_MEMORY]
                rows = [
                    own + [row.get(feature.name, 0) for feature in OF_PASSAGE]
                    for row in one.passage_features.values()
                ]
                blocks.append(np.array(rows, np.float32))
            if scored:
                self.queries.append((number, at, "action" if recall.action else "prompt"))
                asked.append([recall.features.get(feature.name, 0) for feature in OF_QUERY])
        self.columns = dict(zip(_ROW_FEATURES, np.concatenate(blocks).T, strict=True))
        self.asked = dict(zip((one.name for one in OF_QUERY), np.array(asked).T, strict=True))
        self.of_candidate = Groups(sizes)
        self.of_query = Groups(np.bincount([query for query, _ in self.candidates]))
        self.query = self.of_query.owner[self.of_candidate.owner]
        self.bags: list[tuple[str, float, np.ndarray]] = []
        self.pairs: list[tuple[int, int, float]] = []
        """A passage that was needed, another of its memory, and the pair's share."""
        self._label()

    def _label(self) -> None:
        number, at = (
            np.array(column)[self.of_query.owner] for column in list(zip(*self.queries, strict=True))[:2]
        )
        uris = np.array([uri for _, uri in self.candidates])
        for index, case in enumerate(self.labelled.cases):
            self._label_case(case, {uris[one]: one for one in np.flatnonzero(number == index)})
        for index, session in enumerate(self.labelled.sessions):
            for need in session["needs"]:
                own = (number == index) & (uris == need["uri"])
                for kind, end in zip(("early", "needed"), last_chances(session, need), strict=True):
                    self._bag(kind, np.flatnonzero(own & (at < end)), words=need["quote"])
                self._pair(np.flatnonzero(own & (at == need["at"])), need["quote"])
            for uri in sorted(self.contents.keys() - {need["uri"] for need in session["needs"]}):
                self._bag(
                    "allowed" if uri in session["allow"] else "wrong",
                    np.flatnonzero((number == index) & (uris == uri)),
                )

    def _label_case(self, case: dict, found: Mapping[str, int]) -> None:
        texts = case.get("expect_text", ())
        holders = {
            uri for uri, content in self.contents.items() if any(holds(content, text) for text in texts)
        }
        expected, allowed = holders | set(case.get("expect", ())), set(case.get("allow", ()))
        right = [one for uri, one in found.items() if uri in expected]
        self._bag("needed", right, 0.7)
        for one in right:
            self._bag("needed", [one], 0.3 / len(right))
        for text in texts:
            self._pair(right, text)
        for uri, one in found.items():
            if uri not in expected:
                self._bag(*(("allowed", [one], 1 / len(allowed)) if uri in allowed else ("wrong", [one])))
        if not expected:
            self._bag("noise", [one for uri, one in found.items() if uri not in allowed])

    def _bag(self, kind: str, candidates: Iterable[int], share: float = 1, words: str = "") -> None:
        rows = [row for one in candidates for row in self._rows(one, words)]
        if rows:
            self.bags.append((kind, share, np.array(rows)))

    def _pair(self, candidates: Iterable[int], words: str) -> None:
        for one in candidates:
            needed = self._rows(one, words)
            others = [row for row in self._rows(one) if row not in needed]
            self.pairs += [(row, other, 1 / len(others)) for row in needed[:1] for other in others]

    def _rows(self, candidate: int, words: str = "") -> Sequence[int]:
        rows = range(*self.of_candidate.starts[candidate : candidate + 2])
        if not words or len(rows) == 1:
            return rows
        passages = split(self.contents[self.candidates[candidate][1]])
        keys = {one.key for one in passages if holds("".join([*one.lead, one.text]), words)}
        return [row for row in rows if self.keys[row] in keys]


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


@dataclass
class Problem:
    """One set's share of the loss. `costs` says what a mistake on each kind of bag counts."""

    rows: Rows
    weights: Sequence[Weight]
    costs: Mapping[str, float]
    suffix: str = ""

    def __post_init__(self) -> None:
        rows = self.rows
        models = np.array([kind + self.suffix for *_, kind in rows.queries])
        self.applies = np.array([models == one.model for one in self.weights]).T
        self.units = [
            model.WeightSet({}, {}, {})._replace(**{one.table: {one.feature: 1}}) for one in self.weights
        ]
        # Evidence is linear in the weights, so its derivative is the evidence under one weight of 1.
        self.evidence = np.zeros((len(rows.keys), len(self.weights)), np.float32)
        for at, (one, unit) in enumerate(zip(self.weights, self.units, strict=True)):
            if one.table != "bar":
                columns = {name: rows.columns[name] for name in (one.feature, "enriched")}
                self.evidence[:, at] = sum(model.weigh(columns, unit).values()) * self.applies[rows.query, at]
        self.bags = Groups([len(members) for *_, members in rows.bags])
        self.members = np.concatenate([members for *_, members in rows.bags])
        self.pairs = np.array(rows.pairs).reshape(-1, 3)

    def surplus(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's evidence beyond its bar, and the derivative of each query's bar."""
        rows, totals = self.rows, self.evidence @ values.astype(np.float32)
        best = rows.of_candidate.best(totals)
        asked, through_others = dict(rows.asked), 0
        for name, rank in model.RANKS.items():
            place = rows.of_query.ranked(totals[best], rank)
            asked[name] = np.maximum(totals[best[place]], 0) * (place >= 0)
            share = self.applies @ (values * [one[1:] == ("bar", name) for one in self.weights])
            through_others += self.evidence[best[place]] * (share * (asked[name] > 0))[:, None]
        bars = (
            np.array(
                [
                    sum(model.bar({one.feature: asked.get(one.feature, asked["base"])}, unit).values())
                    for one, unit in zip(self.weights, self.units, strict=True)
                ]
            ).T
            * self.applies
        )
        return totals - (bars @ values)[rows.query], bars + through_others

    def terms(self, values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, its gradient and its curvature."""
        surplus, bars = self.surplus(values)
        chosen = self.members[self.bags.best(surplus[self.members])]
        needed, other = self.pairs[:, :2].astype(int).T
        signs = np.array([-1 if kind in ("wrong", "noise") else 1 for kind, *_ in self.rows.bags])
        slopes = np.concatenate(
            [
                (self.evidence[chosen] - bars[self.rows.query[chosen]]) * signs[:, None],
                self.evidence[needed] - self.evidence[other],
            ]
        )
        margins = np.concatenate([surplus[chosen] * signs, surplus[needed] - surplus[other]])
        costs = np.concatenate(
            [
                [self.costs[kind] * share for kind, share, _ in self.rows.bags],
                self.costs["order"] * self.pairs[:, 2],
            ]
        )
        right = (1 + np.tanh(margins / 2)) / 2
        likelihood = NOISE + (1 - NOISE) * right
        trust = costs * (1 - NOISE) * right / likelihood
        curvature = trust * (1 - right) * np.maximum(right, 0.05)
        return -costs @ np.log(likelihood), -slopes.T @ (trust * (1 - right)), (slopes.T * curvature) @ slopes


def minimise(problems: Sequence[Problem], start: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return the weights with the least loss, by damped Newton steps."""
    ridge = RIDGE * free * [_HOLD.get(one.feature, 1) for one in problems[0].weights]
    values, damping, best = start, 0.1, None
    for _ in range(STEPS):
        own = (ridge @ values**2 / 2, ridge * values, np.diag(ridge))
        loss, gradient, curvature = map(sum, zip(own, *(one.terms(values) for one in problems), strict=True))
        if best and loss > best[0]:
            damping = 4 * damping + 0.02
        else:
            best, damping = (loss, values, gradient[free], curvature[np.ix_(free, free)]), damping / 3
        _, values, gradient, curvature = best
        values = values.copy()
        values[free] -= np.linalg.solve(
            (1 + damping) * curvature + 0.1 * damping * np.diag(np.diag(curvature)), gradient
        )
    return best[1]
