"""What the store holds, and how much of it gets used."""

from typing import NamedTuple

from memora_cli.memory import MemoryType, Scope, Status, iso, utc_now
from memora_cli.store import census, memories, usage
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.store.usage import Period, Tally

_MOST_USED = 10


class DateRange(NamedTuple):
    since: str | None
    until: str


class Stats(NamedTuple):
    total: int
    by_type: dict[str, int]
    by_status: dict[str, int]
    created: int
    """Within the date range, as everything below is."""
    most_used: list[Tally]
    shown: int
    used: int
    retrieval_effectiveness: float | None
    """Used ÷ shown."""
    date_range: DateRange


def stats(db: Database, period: Period) -> Stats:
    """An agent's statistics are of the memories that it owns and the recalls that it made."""
    only = Filter(owner=Scope(agent=period.agent))
    types, statuses = census.count_by(db, "type", only), census.count_by(db, "status", only)
    scores = usage.scores(db, period)
    shown, used = sum(one.shown for one in scores.values()), sum(one.used for one in scores.values())
    ever_used = [one for one in usage.tallies(db, period, scores) if one.used]
    firsts = [iso(period.since)] if period.since else [census.earliest(db, only), usage.earliest(db, period)]
    return Stats(
        total=sum(types.values()),
        by_type={kind.value: types.get(kind, 0) for kind in MemoryType},
        by_status={status.value: statuses.get(status, 0) for status in Status},
        created=memories.count(db, only._replace(created_since=period.since)),
        most_used=sorted(ever_used, key=lambda one: (-one.used, one.shown, one.uri))[:_MOST_USED],
        shown=shown,
        used=used,
        retrieval_effectiveness=round(used / shown, 4) if shown else None,
        date_range=DateRange(min(filter(None, firsts), default=None), iso(period.until or utc_now())),
    )
