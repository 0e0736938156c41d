"""Judging one recall against its case, and summing many up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, quantiles

from memora_cli.diagnosis.cases import Case, comparable
from memora_cli.recall.result import Candidate, Recall
from memora_cli.text.safe import one_line

Figures = dict[str, float | None]
"""By name. None where no case applies."""


@dataclass(frozen=True)
class Outcome:
    """How one case fared."""

    case: Case
    passed: bool
    """What is expected showed and nothing rejected did, or else nothing showed outside `allow`."""
    shown: tuple[str, ...]
    unexpected: tuple[str, ...]
    ranks: dict[str, int | None]
    """Of each expected memory among the candidates."""
    problem: str | None
    elapsed_ms: float
    characters: int
    llm_calls: int
    delivered: bool | None = None
    """Whether the block holds all of `expect_text`. None where the case has none."""


def judge(case: Case, recall: Recall) -> Outcome:
    """Compare a recall with what its case expects."""
    fine = {*case.expect, *case.allow}
    fine |= {one.uri for one in recall.shown if any(_holds(one, text) for text in case.expect_text)}
    unexpected = [one for one in recall.shown if one.uri not in fine or one.uri in case.reject]
    block = comparable(recall.block)
    lacking = [text for text in case.expect_text if comparable(text) not in block]
    problems = [_lacking(text, recall) for text in lacking]
    if case.expect and not any(one.uri in case.expect for one in recall.shown):
        problems.insert(0, _missed(case, recall))
    if noise := [one for one in unexpected if one.uri in case.reject or not case.answerable]:
        problems.append("showed " + ", ".join(f"{one.uri} ({one.score:.2f})" for one in noise))
    places = {one.uri: one.rank for one in reversed(recall.candidates)}
    return Outcome(
        case,
        passed=not problems,
        shown=tuple(one.uri for one in recall.shown),
        unexpected=tuple(one.uri for one in unexpected),
        ranks={uri: places.get(uri) for uri in case.expect},
        problem="; ".join(problems) or None,
        elapsed_ms=recall.elapsed_ms,
        characters=len(recall.block),
        llm_calls=recall.llm_calls,
        delivered=not lacking if case.expect_text else None,
    )


def shares(k: int) -> tuple[str, ...]:
    """Return the names of the figures that run from 0 to 1, where more is better."""
    return f"recall@{k}", "mrr", "hit", "delivered", "quiet", "precision"


def figures(outcomes: Sequence[Outcome], k: int) -> Figures:
    """Sum outcomes up. The figures about URIs count only the cases that expect URIs."""
    by_uri = [one for one in outcomes if one.case.expect]
    found = [[rank for rank in one.ranks.values() if rank] for one in by_uri]
    times = [one.elapsed_ms for one in outcomes]
    percentiles = quantiles(times, n=100, method="inclusive") if len(times) > 1 else times * 99
    return {
        f"recall@{k}": _mean(
            sum(rank <= k for rank in ranks) / min(k, len(one.ranks))
            for one, ranks in zip(by_uri, found, strict=True)
        ),
        "mrr": _mean(1 / min(ranks) if ranks else 0 for ranks in found),
        "hit": _mean(any(uri in one.case.expect for uri in one.shown) for one in by_uri),
        "delivered": _mean(one.delivered for one in outcomes if one.delivered is not None),
        "quiet": _mean(one.passed for one in outcomes if not one.case.answerable),
        "precision": _mean(uri not in one.unexpected for one in outcomes for uri in one.shown),
        "latency_p50_ms": round(percentiles[49], 1),
        "latency_p95_ms": round(percentiles[94], 1),
        "characters": _mean(one.characters for one in outcomes),
        "llm_calls": sum(one.llm_calls for one in outcomes),
    }


def _holds(candidate: Candidate, text: str) -> bool:
    memory = candidate.source
    whole = "\n".join((memory.title or "", memory.content, *memory.facts))
    return comparable(text) in comparable(whole)


def _missed(case: Case, recall: Recall) -> str:
    if best := next((one for one in recall.candidates if one.uri in case.expect), None):
        return f"missed {best.uri}: rank {best.rank}, {best.detail}"
    return f"missed {', '.join(case.expect)}: no stage found it"


def _lacking(text: str, recall: Recall) -> str:
    holder = next((one for one in (*recall.shown, *recall.candidates) if _holds(one, text)), None)
    if holder is None:
        cause = "no stage found a memory that says it"
    elif holder.reason is None:
        cause = f"{holder.uri} showed without that part"
    else:
        cause = f"{holder.uri} has rank {holder.rank}, {holder.detail}"
    return f'lacks "{one_line(text, 60)}": {cause}'


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
