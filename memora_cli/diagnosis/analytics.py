"""Recording use, and reading the recall log."""

from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from memora_cli.diagnosis.feedback import Use, record_uses
from memora_cli.errors import InputError
from memora_cli.memory import utc_now
from memora_cli.store import usage
from memora_cli.store.usage import LogFilter, LoggedRecall
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.diagnosis.cases import Case
    from memora_cli.diagnosis.report import Report, Stats

_MOST_DAYS = 36_500


class Analytics:
    """Reports on the recall log. `days` counts back from now, and the filters choose by who recalled."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def use(self, query_id: str, *uris: str) -> list[Use]:
        """Report that memories helped a recall, and return for each whether that counted.

        Only those that the recall showed count, once each. A use is also the feedback `helped`.
        """
        return record_uses(self._workspace, query_id, uris)

    def report(
        self,
        days: int = 14,
        *,
        channel: str | None = None,
        agent: str | None = None,
        project: str | None = None,
        compare: bool = False,
    ) -> "Report":
        """Return a period's figures and the advice that follows. `compare` adds the period before."""
        from memora_cli.diagnosis.advice import advise
        from memora_cli.diagnosis.report import report

        period = self._period(days, channel, agent, project)
        previous = None
        if compare and period.since:
            previous = period._replace(since=period.since - timedelta(days=days), until=period.since)
            if 2 * days > (kept := self._workspace.settings.log.retention_days):
                self._workspace.notify(
                    f"The log keeps {kept} days (log.retention_days), so the period before is incomplete."
                )
        with self._workspace.db.read():
            found = report(self._workspace, period, previous)
            return replace(found, advice=advise(self._workspace, period, found))

    def queries(
        self,
        days: int | None = None,
        *,
        channel: str | None = None,
        agent: str | None = None,
        project: str | None = None,
        limit: int = 20,
        page: int = 1,
        actions: bool = False,
    ) -> list[LoggedRecall]:
        """Return a page of the recalls for prompts or for `actions`, newest first. A limit of 0 is all."""
        if limit < 0 or page < 1 or limit * page >= 2**63:
            raise InputError(f"there is no page {page} of {limit} recalls each. Pages count from 1.")
        if not limit and page > 1:
            return []
        period = self._period(days, channel, agent, project, actions)
        return usage.past(self._workspace.db, period, limit, (page - 1) * limit)

    def cases(
        self,
        days: int | None = None,
        *,
        channel: str | None = None,
        agent: str | None = None,
        project: str | None = None,
        actions: bool = False,
    ) -> list["Case"]:
        """Return the uses and verdicts on prompts, or on `actions`, as cases for `diagnosis.evaluate`."""
        from memora_cli.diagnosis.cases import from_log

        return from_log(self._workspace.db, self._period(days, channel, agent, project, actions))

    def stats(self, days: int | None = None, *, agent: str | None = None) -> "Stats":
        """Count memories by type and status, and return that with the most used ones."""
        from memora_cli.diagnosis.report import stats

        with self._workspace.db.read():
            return stats(self._workspace.db, self._period(days, None, agent, None))

    def _period(
        self,
        days: int | None,
        channel: str | None,
        agent: str | None,
        project: str | None,
        actions: bool = False,
    ) -> LogFilter:
        if days is not None and not 1 <= days <= _MOST_DAYS:
            raise InputError(f"a period is from 1 to {_MOST_DAYS:,} days, not {days}.")
        now = utc_now()
        since = now - timedelta(days=days) if days else None
        project = self._workspace.project_named(project)
        return LogFilter(since, now, channel or None, agent or None, project, actions)
