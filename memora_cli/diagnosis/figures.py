"""Judging one recall against its case, and summing many up."""

from collections.abc import Iterable, Sequence
from statistics import fmean, quantiles
from typing import NamedTuple

from memora_cli.diagnosis.cases import Case
from memora_cli.recall.result import Recall

Figures = dict[str, float | None]
"""By name. None where no case applies."""


class Outcome(NamedTuple):
    case: Case
    passed: bool
    """An expected memory showed or, where none is expected, nothing outside `allow` did."""
    shown: tuple[str, ...]
    unexpected: tuple[str, ...]
    ranks: dict[str, int | None]
    """Of each expected memory among the candidates."""
    problem: str | None
    elapsed_ms: float
    characters: int
    llm_calls: int


def judge(case: Case, recall: Recall) -> Outcome:
    shown = tuple(one.uri for one in recall.shown)
    unexpected = tuple(uri for uri in shown if uri not in case.expect + case.allow)
    passed = any(uri in case.expect for uri in shown) if case.expect else not unexpected
    places = {one.uri: one.rank for one in reversed(recall.candidates)}
    return Outcome(
        case,
        passed,
        shown,
        unexpected,
        ranks={uri: places.get(uri) for uri in case.expect},
        problem=None if passed else _problem(case, recall),
        elapsed_ms=recall.elapsed_ms,
        characters=len(recall.block),
        llm_calls=recall.llm_calls,
    )


def shares(k: int) -> tuple[str, ...]:
    """The figures that run from 0 to 1, where more is better."""
    return f"recall@{k}", "mrr", "hit", "quiet", "precision"


def figures(outcomes: Sequence[Outcome], k: int) -> Figures:
    answerable = [one for one in outcomes if one.case.expect]
    found = [[rank for rank in one.ranks.values() if rank] for one in answerable]
    times = [one.elapsed_ms for one in outcomes]
    percentiles = quantiles(times, n=100, method="inclusive") if len(times) > 1 else times * 99
    return {
        f"recall@{k}": _mean(
            sum(rank <= k for rank in ranks) / min(k, len(one.ranks))
            for one, ranks in zip(answerable, found, strict=True)
        ),
        "mrr": _mean(1 / min(ranks) if ranks else 0 for ranks in found),
        "hit": _mean(one.passed for one in answerable),
        "quiet": _mean(one.passed for one in outcomes if not one.case.expect),
        "precision": _mean(uri not in one.unexpected for one in outcomes for uri in one.shown),
        "latency_p50_ms": round(percentiles[49], 1),
        "latency_p95_ms": round(percentiles[94], 1),
        "characters": _mean(one.characters for one in outcomes),
        "llm_calls": sum(one.llm_calls for one in outcomes),
    }


def _problem(case: Case, recall: Recall) -> str:
    if not case.expect:
        noise = (f"{one.uri} ({one.score:.2f})" for one in recall.shown if one.uri not in case.allow)
        return f"showed {', '.join(noise)}"
    if best := next((one for one in recall.candidates if one.uri in case.expect), None):
        return f"missed {best.uri}: rank {best.rank}, {best.detail}"
    return f"missed {', '.join(case.expect)}: no stage found it"


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
