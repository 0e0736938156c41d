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
from memora_cli.store.usage import LogFilter
from memora_cli.workspace import Workspace

LISTED = 5
_NOISY_FROM = 3
_NOISY_SHARE = 0.75
_BRIEFING_KINDS = {"opening": "opening", "guard": "guards"}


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
    channels: list[usage.ChannelFigures]
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    skipped: int
    degraded: int
    llm_calls: int
    presets: dict[str, int]
    actions: list[usage.ActionCounts]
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
    daily: list[usage.DailyCounts]
    histogram: list[usage.ScoreBand]
    """Of the channels that report use and that no model judges, as `noisiest` is."""
    noisiest: list[usage.MemoryUsage]
    costliest: list[usage.MemoryUsage]
    never_shown: list[usage.UnshownMemory]
    never_shown_total: int
    recent: list[usage.LoggedRecall]
    learning: background.Spending | None
    """What learning in the background has sent today. None unless the current project does that."""
    previous: PeriodFigures | None = None
    advice: tuple[Advice, ...] = ()


def report(workspace: Workspace, period: LogFilter, previous: LogFilter | None = None) -> Report:
    """Return the figures of a period, beside those of an earlier one if given."""
    db = workspace.db
    current = _figures(db, period)
    unshown = usage.never_shown(db, period, utc_now()) if current.queries else []
    reporting = usage.channels_to_judge_by_use(db)
    costs = usage.tallies(db, period._replace(actions=None))
    return Report(
        **vars(current),
        threshold=workspace.settings.recall.display.min_display_score,
        daily=usage.days(db, period),
        histogram=usage.score_bands(db, period, reporting),
        noisiest=_noisiest(usage.tallies(db, period, reporting)),
        costliest=[memory for memory in costs[:LISTED] if memory.tokens],
        never_shown=unshown[:LISTED],
        never_shown_total=len(unshown),
        recent=usage.recalls(db, period, LISTED),
        learning=background.spending(workspace),
        previous=_figures(db, previous) if previous else None,
    )


def _figures(db: Database, period: LogFilter) -> PeriodFigures:
    channels = usage.channels(db, period)
    episodes = usage.tallies(db, period._replace(actions=None), of_episodes=True)
    no_verdicts: dict[str, int] = dict.fromkeys(VERDICTS, 0)
    return PeriodFigures(
        **usage.totals(db, period),
        since=period.since,
        until=period.until,
        shown=sum(channel.shown for channel in channels),
        used=sum(channel.used for channel in channels),
        channels=channels,
        presets=usage.presets(db, period),
        actions=usage.actions(db, period),
        feedback=no_verdicts | usage.verdicts(db, period, by_model=False),
        model_feedback=no_verdicts | usage.verdicts(db, period, by_model=True),
        episodes={
            "shown": sum(episode.shown for episode in episodes),
            "helped": sum(episode.helped for episode in episodes),
            "wrong": sum(episode.wrong for episode in episodes),
        },
        cost=_cost(db, period),
    )


def _cost(db: Database, period: LogFilter) -> Cost:
    by_kind = dict.fromkeys(("opening", "guards", "memories", "episodes"), 0)
    by_day: Counter[str] = Counter()
    by_session: Counter[str] = Counter()
    for day, session, action, tokens, of_episodes in usage.tokens(db, period):
        by_kind[_BRIEFING_KINDS.get(action or "", "memories")] += tokens - of_episodes
        by_kind["episodes"] += of_episodes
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


def _noisiest(tallies: list[usage.MemoryUsage]) -> list[usage.MemoryUsage]:
    """Return the memories that were ignored most often, of those that are ignored as a rule."""
    noisy = [
        tally for tally in tallies if tally.shown - tally.used >= max(_NOISY_FROM, _NOISY_SHARE * tally.shown)
    ]
    return sorted(noisy, key=lambda tally: (tally.used - tally.shown, tally.uri))[:LISTED]
