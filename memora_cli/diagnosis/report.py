"""What the recalls of a period found, showed and had used."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import MemoryType, Scope, Status, iso, utc_now
from memora_cli.store import memories, usage
from memora_cli.store.database import Database
from memora_cli.store.feedback import VERDICTS
from memora_cli.store.filters import Filter
from memora_cli.store.usage import ActionCounts, DailyCounts, LogFilter, LoggedRecall, MemoryUsage, Scores
from memora_cli.workspace import Workspace

MIN_USED = 3
MIN_SHOWN = 5
"""Quartiles of fewer scores mislead."""
BANDS = 20
LISTED = 5

_MOST_USED = 10
_NOISY_FROM = 3
_NOISY_SHARE = 0.75


class ChannelFigures(NamedTuple):
    """What one runtime was shown for its prompts, used and changed."""

    channel: str
    queries: int
    shown: int
    used: int
    created: int
    updated: int
    deleted: int
    used_p25: float | None
    unused_p75: float | None
    separation: float | None
    """How far the weaker used memories score above the stronger ignored ones."""
    status: str
    """`measured`, `too_few`, or `unmeasured` where the channel has never reported a use."""


class ScoreBand(NamedTuple):
    """The shown memories that scored from `score` up to the next band."""

    score: float
    used: int
    ignored: int

    def reaches(self, threshold: float) -> bool:
        """Whether a score in this band can show."""
        return round(self.score + 1 / BANDS, 6) > threshold


class UnshownMemory(NamedTuple):
    """A memory that no recall of the period showed."""

    id: str
    uri: str


class Advice(NamedTuple):
    """A symptom in a report, what it means, and the command that acts on it."""

    symptom: str
    text: str
    command: str


@dataclass(frozen=True, kw_only=True)
class PeriodFigures:
    """The totals of one period. All but `actions` and `feedback` are about prompts alone."""

    since: datetime | None
    until: datetime | None
    queries: int
    merged: int
    shown: int
    used: int
    channels: list[ChannelFigures]
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    skipped: int
    degraded: int
    llm_calls: int
    presets: dict[str, int]
    actions: list[ActionCounts]
    feedback: dict[str, int]
    """The number of verdicts: `helped`, `wrong` and `missed`."""


@dataclass(frozen=True, kw_only=True)
class Report(PeriodFigures):
    """A period's totals with their details, and the advice that follows."""

    threshold: float
    daily: list[DailyCounts]
    histogram: list[ScoreBand]
    """Of the channels that report use, as `noisiest` is."""
    noisiest: list[MemoryUsage]
    never_shown: list[UnshownMemory]
    never_shown_total: int
    recent: list[LoggedRecall]
    previous: PeriodFigures | None = None
    advice: tuple[Advice, ...] = ()


def report(workspace: Workspace, period: LogFilter, previous: LogFilter | None = None) -> Report:
    db = workspace.db
    measured = usage.measured(db)
    current = _figures(db, period, measured)
    unshown = usage.never_shown(db, period, utc_now()) if current.queries else []
    return Report(
        **vars(current),
        threshold=workspace.settings.recall.display.min_display_score,
        daily=usage.days(db, period),
        histogram=_histogram(usage.spread(db, period, measured, BANDS)),
        noisiest=_noisiest(usage.tallies(db, period, measured)),
        never_shown=[UnshownMemory(*memory) for memory in unshown[:LISTED]],
        never_shown_total=len(unshown),
        recent=usage.past(db, period, LISTED),
        previous=_figures(db, previous, measured) if previous else None,
    )


def _figures(db: Database, period: LogFilter, measured: list[str]) -> PeriodFigures:
    scores, changes = usage.scores(db, period), usage.changes(db, period)
    verdicts = usage.verdicts(db, period)
    queries: Counter[str] = Counter()
    presets: Counter[str] = Counter()
    for channel, preset, number in usage.queries(db, period):
        queries[channel] += number
        presets[preset] += number
    names = sorted({*queries, *(name for name, _ in changes)}, key=lambda name: (-queries[name], name))
    channels = [
        _channel(name, queries[name], scores.get(name, Scores()), changes, name in measured) for name in names
    ]
    return PeriodFigures(
        **usage.load(db, period)._asdict(),
        since=period.since,
        until=period.until,
        shown=sum(channel.shown for channel in channels),
        used=sum(channel.used for channel in channels),
        channels=channels,
        presets=dict(presets.most_common()),
        actions=usage.actions(db, period),
        feedback={name: verdicts.get(name, 0) for name in VERDICTS},
    )


def _channel(
    name: str, queries: int, scores: Scores, changes: dict[tuple[str, str], int], measured: bool
) -> ChannelFigures:
    enough = scores.used >= MIN_USED and scores.shown >= MIN_SHOWN
    low, high = (scores.used_p25, scores.unused_p75) if enough else (None, None)
    return ChannelFigures(
        name,
        queries,
        scores.shown,
        scores.used,
        created=changes.get((name, "created"), 0),
        updated=changes.get((name, "updated"), 0),
        deleted=changes.get((name, "deleted"), 0),
        used_p25=low and round(low, 4),
        unused_p75=high and round(high, 4),
        separation=None if low is None or high is None else round(low - high, 4),
        status="measured" if enough else "too_few" if measured else "unmeasured",
    )


def _histogram(spread: dict[int, tuple[int, int]]) -> list[ScoreBand]:
    filled = range(min(spread), max(spread) + 1) if spread else ()
    return [ScoreBand(band / BANDS, *spread.get(band, (0, 0))) for band in filled]


def _noisiest(tallies: list[MemoryUsage]) -> list[MemoryUsage]:
    """Return the memories that were ignored most often, of those that are ignored as a rule."""
    noisy = [one for one in tallies if one.shown - one.used >= max(_NOISY_FROM, _NOISY_SHARE * one.shown)]
    return sorted(noisy, key=lambda one: (one.used - one.shown, one.uri))[:LISTED]


class DateRange(NamedTuple):
    """The first and the last time that statistics cover."""

    since: str | None
    until: str


class Stats(NamedTuple):
    """How many memories there are, and how much they are used."""

    total: int
    by_type: dict[str, int]
    by_status: dict[str, int]
    created: int
    """Within the date range, as everything below is."""
    most_used: list[MemoryUsage]
    shown: int
    used: int
    retrieval_effectiveness: float | None
    """Used ÷ shown, for prompts."""
    date_range: DateRange


def stats(db: Database, period: LogFilter) -> Stats:
    """Count memories and their use. An agent's figures are of the memories and recalls that are its own."""
    filter = Filter(owner=Scope(agent=period.agent))
    types, statuses = memories.count_by(db, "type", filter), memories.count_by(db, "status", filter)
    scores = usage.scores(db, period)
    shown, used = sum(one.shown for one in scores.values()), sum(one.used for one in scores.values())
    ever_used = [
        one for one in usage.tallies(db, period._replace(actions=None), usage.measured(db)) if one.used
    ]
    firsts = (
        [iso(period.since)] if period.since else [memories.earliest(db, filter), usage.earliest(db, period)]
    )
    return Stats(
        total=sum(types.values()),
        by_type={kind.value: types.get(kind, 0) for kind in MemoryType},
        by_status={status.value: statuses.get(status, 0) for status in Status},
        created=memories.count(db, filter._replace(created_since=period.since)),
        most_used=sorted(ever_used, key=lambda one: (-one.used, one.shown, one.uri))[:_MOST_USED],
        shown=shown,
        used=used,
        retrieval_effectiveness=round(used / shown, 4) if shown else None,
        date_range=DateRange(
            min((first for first in firsts if first), default=None), iso(period.until or utc_now())
        ),
    )
