"""`Memora.analytics`: recording use, and reading the recall log."""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple, TypedDict, Unpack

from memora_cli.diagnosis.advice import advise
from memora_cli.diagnosis.cases import Case, from_log
from memora_cli.diagnosis.feedback import Use, record_uses
from memora_cli.diagnosis.report import Report, report
from memora_cli.errors import InputError
from memora_cli.memory import MemoryType, Scope, Status, iso, utc_now
from memora_cli.store import memories, usage
from memora_cli.store.filters import Filter
from memora_cli.store.usage import LogFilter, LoggedRecall, MemoryUsage
from memora_cli.workspace import Workspace

_MOST_DAYS = 36_500
_MOST_USED = 10


class CallerOptions(TypedDict, total=False):
    """Whose recalls to look at."""

    channel: str | None
    agent: str | None
    project: str | None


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


class Analytics:
    """Reports on the recall log. `days` counts back from now, and the filters choose by who recalled."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def use(self, query_id: str, *uris: str) -> list[Use]:
        """Report that memories helped a recall, and return for each whether that counted.

        Only those that the recall showed count, once each. A use is also the feedback `helped`.
        """
        return record_uses(self._workspace, query_id, uris)

    def report(self, days: int = 14, *, compare: bool = False, **caller: Unpack[CallerOptions]) -> Report:
        """Return a period's figures and the advice that follows. `compare` adds the period before."""
        period = self._period(days, caller)
        previous = None
        if compare and period.since:
            previous = period._replace(since=period.since - timedelta(days=days), until=period.since)
            if 2 * days > (kept := self._workspace.settings.log.retention_days):
                self._workspace.notify(
                    f"The log keeps {kept} days (log.retention_days), so the period before is incomplete."
                )
        with self._workspace.db.read():
            figures = report(self._workspace, period, previous)
            return replace(figures, advice=advise(self._workspace, period, figures))

    def queries(
        self,
        days: int | None = None,
        *,
        limit: int = 20,
        page: int = 1,
        actions: bool = False,
        **caller: Unpack[CallerOptions],
    ) -> list[LoggedRecall]:
        """Return a page of the recalls for prompts or for `actions`, newest first. A limit of 0 is all."""
        if limit < 0 or page < 1 or limit * page >= 2**63:
            raise InputError(f"there is no page {page} of {limit} recalls each. Pages count from 1.")
        if not limit and page > 1:
            return []
        period = self._period(days, caller, actions=actions)
        return usage.recalls(self._workspace.db, period, limit, (page - 1) * limit)

    def cases(
        self, days: int | None = None, *, actions: bool = False, **caller: Unpack[CallerOptions]
    ) -> list[Case]:
        """Return the uses and verdicts on prompts, or on `actions`, as cases for `diagnosis.evaluate`."""
        return from_log(self._workspace.db, self._period(days, caller, actions=actions))

    def stats(self, days: int | None = None, *, agent: str | None = None) -> Stats:
        """Count memories and their use. An agent's figures are of its own memories and recalls."""
        db = self._workspace.db
        period = self._period(days, {"agent": agent})
        own = Filter(owner=Scope(agent=period.agent))
        with db.read():
            types, statuses = memories.count_by(db, "type", own), memories.count_by(db, "status", own)
            created = memories.count(db, own._replace(created_since=period.since))
            channels = usage.channels(db, period)
            tallies = usage.tallies(db, period._replace(actions=None), usage.channels_with_use(db))
            firsts = filter(None, [memories.earliest(db, own), usage.earliest(db, period)])
        since = iso(period.since) if period.since else min(firsts, default=None)
        shown, used = sum(channel.shown for channel in channels), sum(channel.used for channel in channels)
        tallies.sort(key=lambda tally: (-tally.used, tally.shown, tally.uri))
        return Stats(
            total=sum(types.values()),
            by_type={kind.value: types.get(kind, 0) for kind in MemoryType},
            by_status={status.value: statuses.get(status, 0) for status in Status},
            created=created,
            most_used=[tally for tally in tallies[:_MOST_USED] if tally.used],
            shown=shown,
            used=used,
            retrieval_effectiveness=round(used / shown, 4) if shown else None,
            date_range=DateRange(since, iso(period.until or utc_now())),
        )

    def _period(self, days: int | None, caller: CallerOptions, *, actions: bool = False) -> LogFilter:
        if days is not None and not 1 <= days <= _MOST_DAYS:
            raise InputError(f"a period is from 1 to {_MOST_DAYS:,} days, not {days}.")
        now = utc_now()
        since = now - timedelta(days=days) if days else None
        named = LogFilter(since, now, actions=actions, **caller)
        return named._replace(project=self._workspace.project_named(named.project))
