"""Figures over many logged recalls."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.memory import Scope, iso
from memora_cli.store.database import Database, Row, json_list
from memora_cli.store.filters import Filter
from memora_cli.store.log import BRIEFINGS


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
            if getattr(self, name) is not None:
                conditions.append(f"r.{name} = :{name}")
                values[name] = getattr(self, name)
        if self.actions is not None:
            conditions.append(f"r.action NOT IN {BRIEFINGS}" if self.actions else "r.action IS NULL")
        return " AND ".join(conditions), values


class Totals(NamedTuple):
    """The recalls of a period, and what they cost."""

    queries: int
    merged: int
    skipped: int
    degraded: int
    llm_calls: int
    latency_p50_ms: float | None
    latency_p95_ms: float | None


class Scores(NamedTuple):
    """What one channel was shown."""

    shown: int = 0
    used: int = 0
    used_p25: float | None = None
    unused_p75: float | None = None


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


def totals(db: Database, period: LogFilter) -> Totals:
    sql = """SELECT count(*), ifnull(sum(merged), 0), count(*) FILTER (WHERE outcome = 'skipped'),
        count(*) FILTER (WHERE outcome = 'degraded'), ifnull(sum(llm_calls), 0),
        round(percentile(elapsed_ms, 50), 1), round(percentile(elapsed_ms, 95), 1)
        FROM recalls AS r WHERE {}"""
    return Totals(*_rows(db, sql, period)[0])


def queries(db: Database, period: LogFilter) -> list[tuple[str, str, int]]:
    """Count the recalls for each channel and preset."""
    return _rows(db, "SELECT channel, preset, count(*) FROM recalls AS r WHERE {} GROUP BY 1, 2", period)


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


def tokens(db: Database, period: LogFilter) -> list[tuple[str, str | None, str | None, int]]:
    """Sum the tokens of all blocks by local day, session and action. A subagent's count for its session."""
    sql = """SELECT date(at, 'localtime'), substr(session, 1, instr(session || '/', '/') - 1), action,
        sum(tokens) FROM recalls AS r WHERE {} AND tokens IS NOT NULL GROUP BY 1, 2, 3"""
    return _rows(db, sql, period._replace(actions=None))


def spared(db: Database, period: LogFilter) -> int:
    """Return the tokens that were left out because the agent had loaded them."""
    sql = "SELECT ifnull(sum(tokens), 0) FROM spared AS r WHERE {}"
    return int(_rows(db, sql, period._replace(actions=None))[0][0])


def changes(db: Database, period: LogFilter) -> dict[tuple[str, str], int]:
    """Count changes to memories by channel and kind: created, updated or deleted."""
    sql = "SELECT channel, kind, count(*) FROM changes AS r WHERE {} GROUP BY 1, 2"
    return {
        (channel, kind): number for channel, kind, number in _rows(db, sql, period._replace(actions=None))
    }


def scores(db: Database, period: LogFilter) -> dict[str, Scores]:
    """Return what each channel was shown and used. SQLite's `percentile` interpolates linearly."""
    sql = f"""SELECT r.channel, count(*), count(s.used_at),
        percentile(s.score, 25) FILTER (WHERE s.used_at IS NOT NULL),
        percentile(s.score, 75) FILTER (WHERE s.used_at IS NULL)
        FROM {_SHOWN} WHERE {{}} GROUP BY r.channel"""
    return {channel: Scores(*figures) for channel, *figures in _rows(db, sql, period)}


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


def score_bands(
    db: Database, period: LogFilter, channels: Iterable[str], steps: int
) -> dict[int, tuple[int, int]]:
    """Count the used and the ignored in each of `steps` equal bands of score, by the band's number."""
    sql = f"""SELECT min(CAST(s.score * :steps + 1e-9 AS INTEGER), :steps - 1),
        count(s.used_at), sum(s.used_at IS NULL) FROM {_SHOWN} WHERE {{}} AND {_IN_CHANNELS} GROUP BY 1"""
    rows = _rows(db, sql, period, steps=steps, channels=json_list(channels))
    return {band: (used, ignored) for band, used, ignored in rows}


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


def never_shown(db: Database, period: LogFilter, now: datetime) -> list[tuple[str, str]]:
    """Return the id and URI of each memory that could have shown and didn't, the most important first."""
    sql = f"""SELECT m.id, m.uri FROM memories AS m WHERE {_RECALLABLE} AND {_NOT_LOADED}
        AND m.id NOT IN (SELECT s.memory_id FROM {_SHOWN} WHERE {{}})
        ORDER BY m.priority, m.created_at, m.key"""
    either = period._replace(actions=None)
    return _rows(db, sql, either, now=iso(now), asker=period.agent, place=period.project)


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


def last_with_prompt(db: Database, prompt: str, scope: Scope) -> str | None:
    """Return the query id of the newest recall for this very prompt in this scope."""
    sql = """SELECT query_id FROM recalls WHERE prompt = ? AND agent IS ? AND user IS ? AND project IS ?
        ORDER BY key DESC LIMIT 1"""
    query_id: str | None = db.value(sql, (prompt, *scope))
    return query_id


def recalls(db: Database, period: LogFilter, limit: int, offset: int = 0) -> list[LoggedRecall]:
    """Return logged recalls, newest first. A limit of 0 means all."""
    columns = ", ".join(_USED if name == "used" else f"r.{name}" for name in LoggedRecall._fields)
    sql = f"""SELECT {columns} FROM recalls AS r WHERE {{}}
        ORDER BY r.at DESC, r.key DESC LIMIT :limit OFFSET :offset"""
    return [LoggedRecall(*row) for row in _rows(db, sql, period, limit=limit or -1, offset=offset)]


def uses(db: Database, period: LogFilter) -> list[tuple[str, str, str, Scope, str]]:
    """Return the time, query id, prompt and scope of each use, newest first, with the memory's URI today."""
    sql = f"""SELECT r.at, r.query_id, r.prompt, r.agent, r.user, r.project, m.uri
        FROM {_GIVEN} CROSS JOIN memories AS m ON m.id = s.memory_id
        WHERE {{}} AND s.used_at IS NOT NULL AND r.prompt IS NOT NULL
        ORDER BY r.at DESC, r.key DESC, s.score DESC"""
    rows = _rows(db, sql, period)
    return [(at, query_id, prompt, Scope(*scope), uri) for at, query_id, prompt, *scope, uri in rows]


def shown_uris(db: Database, query_id: str) -> list[str]:
    """Return the URIs that the memories and episodes which a recall showed have today."""
    sql = f"""SELECT m.uri FROM {_GIVEN} CROSS JOIN memories AS m ON m.id = s.memory_id
        WHERE r.query_id = ? ORDER BY s.score DESC"""
    return [uri for (uri,) in db.rows(sql, (query_id,))]


def _rows(db: Database, sql: str, period: LogFilter, **more: Any) -> list[Row]:
    """Run a query whose `{}` stands for the period's condition."""
    condition, parameters = period.sql()
    return db.rows(sql.format(condition), parameters | more)
