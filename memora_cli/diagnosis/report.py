"""What the recalls of a period found, showed, cost and had used."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from memora_cli.learning import background
from memora_cli.memory import utc_now
from memora_cli.store import usage
from memora_cli.store.database import Database
from memora_cli.store.feedback import VERDICTS
from memora_cli.store.usage import ActionCounts, DailyCounts, LogFilter, LoggedRecall, MemoryUsage, Scores
from memora_cli.workspace import Workspace

MIN_USED = 3
MIN_SHOWN = 5
"""Quartiles of fewer scores mislead."""
BANDS = 20
LISTED = 5
_NOISY_FROM = 3
_NOISY_SHARE = 0.75
_BRIEFING_KINDS = {"opening": "opening", "guard": "guards"}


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


class Cost(NamedTuple):
    """The estimated tokens that memora put into agents' contexts, for prompts and actions alike."""

    tokens: int
    by_kind: dict[str, int]
    """The tokens of the `opening`, `guards`, `memories` and `episodes`."""
    by_day: dict[str, int]
    sessions: int
    tokens_per_session: int | None
    tokens_per_day: int | None
    """Over the days on which anything was logged."""
    spared_tokens: int
    """What was left out because the agent had loaded it, once for each session."""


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
    """The totals of one period. Those before `actions` are about memories for prompts alone."""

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
    model_feedback: dict[str, int]
    """The same for the model that reads sessions, whose verdicts are not among those above."""
    episodes: dict[str, int]
    """How often they were `shown`, `helped` and were `wrong`."""
    cost: Cost


@dataclass(frozen=True, kw_only=True)
class Report(PeriodFigures):
    """A period's totals with their details, and the advice that follows."""

    threshold: float
    daily: list[DailyCounts]
    histogram: list[ScoreBand]
    """Of the channels that report use and that no model judges, as `noisiest` is."""
    noisiest: list[MemoryUsage]
    costliest: list[MemoryUsage]
    never_shown: list[UnshownMemory]
    never_shown_total: int
    recent: list[LoggedRecall]
    learning: background.Spending | None
    """What learning in the background has sent today. None unless the current project does that."""
    previous: PeriodFigures | None = None
    advice: tuple[Advice, ...] = ()


def report(workspace: Workspace, period: LogFilter, previous: LogFilter | None = None) -> Report:
    """Return the figures of a period, beside those of an earlier one if given."""
    db = workspace.db
    measured = usage.channels_with_use(db)
    current = _figures(db, period, measured)
    unshown = usage.never_shown(db, period, utc_now()) if current.queries else []
    reporting = usage.channels_to_judge_by_use(db)
    costs = usage.tallies(db, period._replace(actions=None))
    return Report(
        **vars(current),
        threshold=workspace.settings.recall.display.min_display_score,
        daily=usage.days(db, period),
        histogram=_histogram(usage.score_bands(db, period, reporting, BANDS)),
        noisiest=_noisiest(usage.tallies(db, period, reporting)),
        costliest=[memory for memory in costs[:LISTED] if memory.tokens],
        never_shown=[UnshownMemory(*memory) for memory in unshown[:LISTED]],
        never_shown_total=len(unshown),
        recent=usage.recalls(db, period, LISTED),
        learning=background.spending(workspace),
        previous=_figures(db, previous, measured) if previous else None,
    )


def _figures(db: Database, period: LogFilter, measured: list[str]) -> PeriodFigures:
    scores, changes = usage.scores(db, period), usage.changes(db, period)
    episodes = usage.tallies(db, period._replace(actions=None), of_episodes=True)
    queries: Counter[str] = Counter()
    presets: Counter[str] = Counter()
    for channel, preset, number in usage.queries(db, period):
        queries[channel] += number
        presets[preset] += number
    names = sorted({*queries, *(name for name, _ in changes)}, key=lambda name: (-queries[name], name))
    channels = [
        _channel(name, queries[name], scores.get(name, Scores()), changes, name in measured) for name in names
    ]
    no_verdicts: dict[str, int] = dict.fromkeys(VERDICTS, 0)
    return PeriodFigures(
        **usage.totals(db, period)._asdict(),
        since=period.since,
        until=period.until,
        shown=sum(channel.shown for channel in channels),
        used=sum(channel.used for channel in channels),
        channels=channels,
        presets=dict(presets.most_common()),
        actions=usage.actions(db, period),
        feedback=no_verdicts | usage.verdicts(db, period, by_model=False),
        model_feedback=no_verdicts | usage.verdicts(db, period, by_model=True),
        episodes={
            "shown": sum(episode.shown for episode in episodes),
            "helped": sum(episode.helped for episode in episodes),
            "wrong": sum(episode.wrong for episode in episodes),
        },
        cost=_cost(db, period, episode_tokens=sum(episode.tokens for episode in episodes)),
    )


def _cost(db: Database, period: LogFilter, episode_tokens: int) -> Cost:
    by_kind = {"opening": 0, "guards": 0, "memories": -episode_tokens, "episodes": episode_tokens}
    by_day: Counter[str] = Counter()
    by_session: Counter[str] = Counter()
    for day, session, action, tokens in usage.tokens(db, period):
        by_kind[_BRIEFING_KINDS.get(action or "", "memories")] += tokens
        by_day[day] += tokens
        if session:
            by_session[session] += tokens
    return Cost(
        tokens=by_day.total(),
        by_kind=by_kind,
        by_day=dict(by_day),
        sessions=len(by_session),
        tokens_per_session=round(by_session.total() / len(by_session)) if by_session else None,
        tokens_per_day=round(by_day.total() / len(by_day)) if by_day else None,
        spared_tokens=usage.spared(db, period),
    )


def _channel(
    name: str, queries: int, scores: Scores, changes: dict[tuple[str, str], int], measured: bool
) -> ChannelFigures:
    enough = scores.used >= MIN_USED and scores.shown >= MIN_SHOWN
    if enough:
        low, high, status = scores.used_p25, scores.unused_p75, "measured"
    else:
        low, high, status = None, None, "too_few" if measured else "unmeasured"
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
        status=status,
    )


def _histogram(spread: dict[int, tuple[int, int]]) -> list[ScoreBand]:
    if not spread:
        return []
    filled = range(min(spread), max(spread) + 1)
    return [ScoreBand(band / BANDS, *spread.get(band, (0, 0))) for band in filled]


def _noisiest(tallies: list[MemoryUsage]) -> list[MemoryUsage]:
    """Return the memories that were ignored most often, of those that are ignored as a rule."""
    noisy = [
        tally for tally in tallies if tally.shown - tally.used >= max(_NOISY_FROM, _NOISY_SHARE * tally.shown)
    ]
    return sorted(noisy, key=lambda tally: (tally.used - tally.shown, tally.uri))[:LISTED]
