"""Figures over many logged recalls."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.memory import iso
from memora_cli.store.database import Database, Row, json_list
from memora_cli.store.filters import Filter
from memora_cli.store.log import BRIEFINGS

MIN_USED = 3
MIN_SHOWN = 5
"""Quartiles of fewer scores mislead."""
BANDS = 20


class LogFilter(NamedTuple):
    """Which recalls a figure is about. A condition that is left unset holds for all."""

    since: datetime | None = None
    until: datetime | None = None
    channel: str | None = None
    agent: str | None = None
    project: str | None = None
    actions: bool | None = None
    """Only recalls for actions, or only those for prompts. Of the tables, just `recalls` tells them apart."""

    def sql(self) -> tuple[str, dict[str, Any]]:
        """Return a condition on a table of the log, or on `feedback`, as `r`, and its named parameters."""
        conditions, values = ["TRUE"], {}
        if self.since:
            conditions.append("r.at > :since")
            values["since"] = iso(self.since)
        if self.until:
            conditions.append("r.at <= :until")
            values["until"] = iso(self.until)
        for name in ("channel", "agent", "project"):
            if getattr(self, name):
                conditions.append(f"r.{name} = :{name}")
                values[name] = getattr(self, name)
        if self.actions is not None:
            conditions.append(f"r.action NOT IN {BRIEFINGS}" if self.actions else "r.action IS NULL")
        return " AND ".join(conditions), values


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


class DailyCounts(NamedTuple):
    """The recalls of one local day."""

    date: str
    queries: int
    shown: int
    used: int


class MemoryUsage(NamedTuple):
    """How often one memory or episode was shown, what that cost, and what came of it."""

    id: str
    uri: str
    shown: int
    used: int
    tokens: int
    helped: int
    """Its uses, and the other showings that a model found helpful."""
    wrong: int


class ActionCounts(NamedTuple):
    """The recalls for one kind of action on one channel. A session's silent actions aren't logged."""

    channel: str
    kind: str
    queries: int
    shown: int
    used: int
    latency_p50_ms: float


class LoggedRecall(NamedTuple):
    """One logged recall, in brief."""

    query_id: str
    at: str
    channel: str
    agent: str | None
    user: str | None
    project: str | None
    preset: str
    outcome: str
    elapsed_ms: float
    merged: int
    shown: int
    used: int
    prompt: str | None


_GIVEN = "recalls AS r CROSS JOIN shown AS s ON s.recall = r.key"
_SHOWN = f"{_GIVEN} AND NOT s.is_episode"
_EPISODES = "shown AS s CROSS JOIN recalls AS r ON r.key = s.recall AND s.is_episode"
_USED = "(SELECT count(*) FROM shown WHERE recall = r.key AND used_at IS NOT NULL AND NOT is_episode)"
_RECALLABLE = """m.collection = 'memories' AND m.status = 'active' AND ifnull(m.expires_at > :now, TRUE)
    AND ifnull(m.agent = :asker, TRUE) AND ifnull(m.project = :place, TRUE)"""
_NOT_LOADED = """m.key NOT IN (SELECT memory FROM holdings WHERE (tree, path) IN (
    SELECT tree, path FROM holdings WHERE memory IN (SELECT memory FROM spared)))"""
"""A file that an agent loads by itself has no need to be recalled."""
_IN_CHANNELS = "r.channel IN (SELECT value FROM json_each(:channels))"


def totals(db: Database, period: LogFilter) -> dict[str, Any]:
    """Return the number of recalls and what they took, by the names that a report gives them."""
    names = "queries", "merged", "skipped", "degraded", "llm_calls", "latency_p50_ms", "latency_p95_ms"
    sql = """SELECT count(*), ifnull(sum(merged), 0), count(*) FILTER (WHERE outcome = 'skipped'),
        count(*) FILTER (WHERE outcome = 'degraded'), ifnull(sum(llm_calls), 0),
        round(percentile(elapsed_ms, 50), 1), round(percentile(elapsed_ms, 95), 1)
        FROM recalls AS r WHERE {}"""
    return dict(zip(names, _rows(db, sql, period)[0], strict=True))


def presets(db: Database, period: LogFilter) -> dict[str, int]:
    """Count the recalls under each preset, the most frequent first."""
    sql = "SELECT preset, count(*) FROM recalls AS r WHERE {} GROUP BY 1 ORDER BY 2 DESC"
    return dict(_rows(db, sql, period))


def actions(db: Database, period: LogFilter) -> list[ActionCounts]:
    """Count the recalls for actions by channel and kind, the most frequent first."""
    sql = f"""SELECT channel, action, count(*), sum(r.shown), sum({_USED}),
        round(percentile(elapsed_ms, 50), 1)
        FROM recalls AS r WHERE {{}} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"""
    return [ActionCounts(*row) for row in _rows(db, sql, period._replace(actions=True))]


def verdicts(db: Database, period: LogFilter, *, by_model: bool) -> dict[str, int]:
    """Count a model's verdicts, or all others, by name. Prompts and actions count alike."""
    sql = "SELECT verdict, count(*) FROM feedback AS r WHERE {} AND by_model = :by_model GROUP BY 1"
    return dict(_rows(db, sql, period._replace(actions=None), by_model=by_model))


def tokens(db: Database, period: LogFilter) -> list[tuple[str, str | None, str | None, int, int]]:
    """Sum the tokens of all blocks by local day, session and action, with the part that episodes took.

    A subagent's count for its session. Memories and episodes share their block's tags by their sizes.
    """
    sql = """SELECT date(at, 'localtime'), substr(session, 1, instr(session || '/', '/') - 1), action,
        sum(tokens), ifnull(sum((
            SELECT r.tokens * sum(s.tokens * s.is_episode) / sum(s.tokens) FROM shown AS s
            WHERE recall = r.key
        )), 0) FROM recalls AS r WHERE {} AND tokens IS NOT NULL GROUP BY 1, 2, 3"""
    return _rows(db, sql, period._replace(actions=None))


def spared(db: Database, period: LogFilter) -> int:
    """Return the tokens that were left out because the agent had loaded them."""
    sql = "SELECT ifnull(sum(tokens), 0) FROM spared AS r WHERE {}"
    return int(_rows(db, sql, period._replace(actions=None))[0][0])


def channels(db: Database, period: LogFilter) -> list[ChannelFigures]:
    """Return the figures of each channel, the busiest first. SQLite's `percentile` interpolates linearly."""
    sql = """SELECT r.channel, count(DISTINCT r.key), count(s.recall), count(s.used_at),
        round(percentile(s.score, 25) FILTER (WHERE s.used_at IS NOT NULL), 4),
        round(percentile(s.score, 75) FILTER (WHERE s.used_at IS NULL), 4)
        FROM recalls AS r LEFT JOIN shown AS s ON s.recall = r.key AND NOT s.is_episode WHERE {} GROUP BY 1"""
    recalled = {name: figures for name, *figures in _rows(db, sql, period)}
    sql = """SELECT channel, sum(kind = 'created'), sum(kind = 'updated'), sum(kind = 'deleted')
        FROM changes AS r WHERE {} GROUP BY 1"""
    changed = {name: counts for name, *counts in _rows(db, sql, period._replace(actions=None))}
    reporting, found = channels_with_use(db), []
    for name in recalled | changed:
        queries, shown, used, low, high = recalled.get(name, (0, 0, 0, None, None))
        status = "measured"
        if used < MIN_USED or shown < MIN_SHOWN:
            low, high, status = None, None, "too_few" if name in reporting else "unmeasured"
        separation = None if high is None else round(low - high, 4)
        counts = (queries, shown, used, *changed.get(name, (0, 0, 0)))
        found.append(ChannelFigures._make((name, *counts, low, high, separation, status)))
    return sorted(found, key=lambda channel: (-channel.queries, channel.channel))


def channels_with_use(db: Database) -> list[str]:
    """Return the channels that have ever reported a use. Only there does a lack of use mean anything."""
    sql = """SELECT DISTINCT r.channel FROM shown AS s CROSS JOIN recalls AS r ON r.key = s.recall
        WHERE s.used_at IS NOT NULL AND NOT s.is_episode"""
    return [channel for (channel,) in db.rows(sql)]


def channels_with_model(db: Database) -> set[str]:
    """Return the channels whose sessions a model judges."""
    return {channel for (channel,) in db.rows("SELECT DISTINCT channel FROM feedback WHERE by_model")}


def channels_to_judge_by_use(db: Database) -> set[str]:
    """Return the channels where a lack of use is the best sign of noise. A model's verdicts are better."""
    return set(channels_with_use(db)) - channels_with_model(db)


def days(db: Database, period: LogFilter) -> list[DailyCounts]:
    """Return the counts for each local day that had a recall."""
    sql = f"""SELECT date(r.at, 'localtime'), count(*), sum(r.shown), sum({_USED})
        FROM recalls AS r WHERE {{}} GROUP BY 1 ORDER BY 1"""
    return [DailyCounts(*row) for row in _rows(db, sql, period)]


def score_bands(db: Database, period: LogFilter, channels: Iterable[str]) -> list[ScoreBand]:
    """Count the used and the ignored in equal bands of score, from the lowest that has any to the highest."""
    sql = f"""SELECT min(CAST(s.score * {BANDS} + 1e-9 AS INTEGER), {BANDS - 1}),
        count(s.used_at), sum(s.used_at IS NULL) FROM {_SHOWN} WHERE {{}} AND {_IN_CHANNELS} GROUP BY 1"""
    counts = {band: rest for band, *rest in _rows(db, sql, period, channels=json_list(channels))}
    bands = range(min(counts, default=BANDS), max(counts, default=0) + 1)
    return [ScoreBand(band / BANDS, *counts.get(band, (0, 0))) for band in bands]


def tallies(
    db: Database, period: LogFilter, channels: Iterable[str] | None = None, *, of_episodes: bool = False
) -> list[MemoryUsage]:
    """Return the usage of each memory that still exists, or of each episode, the costliest first."""
    in_period, _ = period._replace(actions=None).sql()
    judged = f"SELECT count(*) FROM feedback AS r WHERE {in_period} AND r.memory = m.key"
    sql = f"""SELECT t.memory_id, ifnull(m.uri, ''), t.shown, t.used, t.tokens,
            t.used + ({judged} AND verdict = 'helped' AND by_model), ({judged} AND verdict = 'wrong')
        FROM (
            SELECT s.memory_id, count(*) AS shown, count(s.used_at) AS used, sum(s.tokens) AS tokens
            FROM {_EPISODES if of_episodes else _SHOWN}
            WHERE {{}} AND {"TRUE" if channels is None else _IN_CHANNELS} GROUP BY 1
        ) AS t {"LEFT" if of_episodes else "CROSS"} JOIN memories AS m ON m.id = t.memory_id
        ORDER BY t.tokens DESC, m.uri"""
    return [MemoryUsage(*row) for row in _rows(db, sql, period, channels=json_list(channels or ()))]


def ignored_since_edited(db: Database, channels: Iterable[str]) -> dict[str, int]:
    """Count the prompts that each memory showed for since its last change, if it has had no use since."""
    sql = f"""SELECT m.id, sum(r.action IS NULL)
        FROM {_SHOWN} CROSS JOIN memories AS m ON m.id = s.memory_id
        WHERE {_IN_CHANNELS} AND (r.at > m.updated_at OR m.updated_at = m.created_at)
        GROUP BY m.key HAVING count(s.used_at) = 0"""
    return dict(db.rows(sql, {"channels": json_list(channels)}))


def never_shown(db: Database, period: LogFilter, now: datetime) -> list[UnshownMemory]:
    """Return each memory that could have shown and didn't, the most important first."""
    sql = f"""SELECT m.id, m.uri FROM memories AS m WHERE {_RECALLABLE} AND {_NOT_LOADED}
        AND m.id NOT IN (SELECT s.memory_id FROM {_SHOWN} WHERE {{}})
        ORDER BY m.priority, m.created_at, m.key"""
    either = period._replace(actions=None)
    rows = _rows(db, sql, either, now=iso(now), asker=period.agent, place=period.project)
    return [UnshownMemory(*row) for row in rows]


def without_examples(db: Database, period: LogFilter, now: datetime) -> int:
    """Count the memories that could show, have no examples, and that `enrich` has yet to see."""
    sql = f"""SELECT count(*) FROM memories AS m
        WHERE {_RECALLABLE} AND {_NOT_LOADED}
        AND m.examples = '[]' AND m.key NOT IN (SELECT memory FROM enrichments)"""
    return int(db.value(sql, {"now": iso(now), "asker": period.agent, "place": period.project}))


def passes(db: Database, memory_id: str, filter: Filter) -> bool:
    """Return whether a filter lets one memory through."""
    condition, parameters = filter.sql()
    sql = f"SELECT 1 FROM memories AS m WHERE m.id = :id AND {condition}"
    return bool(db.value(sql, parameters | {"id": memory_id}))


def earliest(db: Database, period: LogFilter) -> str | None:
    """Return the time of the oldest recall."""
    first: str | None = _rows(db, "SELECT min(r.at) FROM recalls AS r WHERE {}", period)[0][0]
    return first


def last_shown(db: Database, period: LogFilter) -> Row:
    """Return the query id of the newest recall that showed a memory, and the URI of its best."""
    sql = f"SELECT r.query_id, s.uri FROM {_SHOWN} WHERE {{}} ORDER BY r.key DESC, s.score DESC LIMIT 1"
    return _rows(db, sql, period)[0]


def recalls(db: Database, period: LogFilter, limit: int, offset: int = 0) -> list[LoggedRecall]:
    """Return logged recalls, newest first. A limit of 0 means all."""
    columns = ", ".join(_USED if name == "used" else f"r.{name}" for name in LoggedRecall._fields)
    sql = f"""SELECT {columns} FROM recalls AS r WHERE {{}}
        ORDER BY r.at DESC, r.key DESC LIMIT :limit OFFSET :offset"""
    return [LoggedRecall(*row) for row in _rows(db, sql, period, limit=limit or -1, offset=offset)]


def shown_uris(db: Database, query_id: str) -> list[str]:
    """Return the URIs that the memories and episodes which a recall showed have today."""
    sql = f"""SELECT m.uri FROM {_GIVEN} CROSS JOIN memories AS m ON m.id = s.memory_id
        WHERE r.query_id = ? ORDER BY s.score DESC"""
    return [uri for (uri,) in db.rows(sql, (query_id,))]


def _rows(db: Database, sql: str, period: LogFilter, **more: Any) -> list[Row]:
    """Run a query whose `{}` stands for the period's condition."""
    condition, parameters = period.sql()
    return db.rows(sql.format(condition), parameters | more)
