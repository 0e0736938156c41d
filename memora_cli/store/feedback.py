"""Verdicts on memories, each with what it takes to recognise a prompt like the judged one."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from memora_cli.memory import iso, utc_now
from memora_cli.store import log
from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter
from memora_cli.store.usage import LogFilter

VerdictName = Literal["helped", "wrong", "missed"]
VERDICTS: tuple[VerdictName, ...] = ("helped", "wrong", "missed")

_INFERRED_KEPT = 50
"""For each memory, the newest. They pile up by themselves, and every recall compares with them."""
_MEMORY = "(SELECT key FROM memories WHERE id = :id)"
_JOINED = "feedback AS r CROSS JOIN memories AS m ON m.key = r.memory"
_OWN = "(r.user IS NULL OR r.user = :judge)"
"""One user's verdicts never steer another's recalls."""
_SAME_PROMPT = f"""SELECT f.key FROM feedback AS f, recalls AS r LEFT JOIN query_keys AS k ON k.recall = r.key
    WHERE f.memory = {_MEMORY} AND r.query_id = :query AND f.user IS r.user AND f.project IS r.project
    AND (f.query_id = r.query_id OR f.prompt = r.prompt OR f.vector = k.vector)"""


class QueryKey(NamedTuple):
    """What a prompt is recognised by."""

    words: Sequence[str] = ()
    """Its tokens."""
    embedder: str | None = None
    """The fingerprint of the model that made the vector."""
    vector: bytes | None = None
    kind: str = "prompt"
    """`prompt` or `action`."""


class Judgement(NamedTuple):
    """A verdict as scoring needs it."""

    memory_id: str
    verdict: VerdictName
    inferred: bool
    key: QueryKey


class Verdict(NamedTuple):
    """A verdict as it is listed."""

    query_id: str
    id: str
    uri: str
    verdict: VerdictName
    inferred: bool
    """Nobody stated it: it comes from a citation, from opening the memory, or from a model."""
    at: str
    channel: str
    """Of the recall that was judged, as the scope is."""
    agent: str | None
    user: str | None
    project: str | None
    kind: str
    prompt: str | None
    """None where `log.keep_prompts` was off."""
    by_model: bool
    """The model that read the session gave it."""


def keep_key(db: Database, query_id: str, key: QueryKey, *, keep_words: bool) -> None:
    """Store a logged recall's key, so that a later verdict needs neither its prompt nor a model."""
    db.run(
        "INSERT OR REPLACE INTO query_keys SELECT key, ?, ?, ?, ? FROM recalls WHERE query_id = ?",
        (key.kind, json_list(key.words if keep_words else ()), key.embedder, key.vector, query_id),
    )


def put(
    db: Database,
    query_id: str,
    memory_id: str,
    verdict: VerdictName,
    *,
    keep_prompt: bool,
    inferred: bool = False,
    by_model: bool = False,
) -> None:
    """Store a verdict on a logged recall, in place of those on that memory for the same prompt.

    It replaces no stronger one: a stated verdict goes before a citation, and that before a model's.
    """
    values = {"id": memory_id, "query": query_id, "verdict": verdict}
    kind = {"inferred": inferred or by_model, "by_model": by_model}
    with db.write():
        db.run(
            f"""DELETE FROM feedback WHERE memory = {_MEMORY} AND inferred >= :inferred
            AND by_model >= :by_model AND key IN ({_SAME_PROMPT})""",
            values | kind,
        )
        db.run(
            f"""INSERT INTO feedback (memory, query_id, verdict, inferred, by_model, at, channel,
                agent, user, project, kind, embedder, vector, words, prompt)
            SELECT m.key, r.query_id, :verdict, :inferred, :by_model, :at, r.channel,
                r.agent, r.user, r.project, ifnull(k.kind, 'prompt'), k.embedder, k.vector,
                iif(:keep, ifnull(k.words, '[]'), '[]'), iif(:keep, r.prompt, NULL)
            FROM memories AS m, recalls AS r LEFT JOIN query_keys AS k ON k.recall = r.key
            WHERE m.id = :id AND r.query_id = :query AND NOT EXISTS ({_SAME_PROMPT})""",
            values | kind | {"at": iso(utc_now()), "keep": keep_prompt},
        )
        db.run(
            f"""DELETE FROM feedback WHERE key IN (SELECT key FROM feedback
            WHERE memory = {_MEMORY} AND inferred ORDER BY key DESC LIMIT -1 OFFSET {_INFERRED_KEPT})""",
            values,
        )
        if verdict == "wrong" and not by_model:
            db.run(
                """UPDATE shown SET used_at = NULL
                WHERE memory_id = :id AND recall = (SELECT key FROM recalls WHERE query_id = :query)""",
                values,
            )


def infer_use(db: Database, query_id: str, memory_ids: Iterable[str], *, keep_prompt: bool) -> int:
    """Count shown memories that were cited or opened as used and as helped. Return how many are new.

    A memory that was called wrong for this recall stays so.
    """
    with db.write():
        stated = [given for given in listed(db, query_id=query_id) if not given.inferred]
        wrong = {given.id for given in stated if given.verdict == "wrong"}
        used = 0
        for memory_id in memory_ids:
            if memory_id not in wrong and log.mark_used(db, query_id, [memory_id]):
                put(db, query_id, memory_id, "helped", keep_prompt=keep_prompt, inferred=True)
                used += 1
    return used


def of_memories(
    db: Database, memory_ids: Iterable[str], embedder: str | None, user: str | None
) -> dict[str, list[Judgement]]:
    """Return the verdicts on these memories that count for a user, by memory id, oldest first.

    A vector is left out unless `embedder`, a fingerprint, made it.
    """
    if _is_empty(db):
        return {}
    rows = db.rows(
        f"""SELECT m.id, r.verdict, r.inferred, r.words, iif(r.embedder = :embedder, r.vector, NULL), r.kind
        FROM memories AS m CROSS JOIN feedback AS r ON r.memory = m.key
        WHERE m.id IN (SELECT value FROM json_each(:ids)) AND {_OWN} ORDER BY r.key""",
        {"ids": json_list(memory_ids), "embedder": embedder, "judge": user},
    )
    found: dict[str, list[Judgement]] = {}
    for memory_id, verdict, inferred, words, vector, kind in rows:
        key = QueryKey(tuple(json.loads(words)), vector and embedder, vector, kind)
        found.setdefault(memory_id, []).append(Judgement(memory_id, verdict, bool(inferred), key))
    return found


def wanted_near(db: Database, key: QueryKey, filter: Filter, limit: int) -> dict[str, float]:
    """Return the memories that helped or were missed for the prompts most like a key's, best first.

    Each comes with the cosine of the two prompts or, where they have no vectors that compare, with the
    share of their words that they have in common. One with nothing in common is left out.
    """
    if _is_empty(db):
        return {}
    condition, parameters = filter.sql()
    rows = db.rows(
        f"""WITH compared AS MATERIALIZED (
            SELECT m.id, CASE WHEN r.embedder = :embedder AND r.vector IS NOT NULL AND :vector IS NOT NULL
                THEN 1 - vec_distance_cosine(r.vector, :vector)
                ELSE (SELECT 1.0 * count(*) / (json_array_length(r.words) + :many - count(*))
                    FROM json_each(r.words) WHERE value IN (SELECT value FROM json_each(:words)))
                END AS similarity
            FROM {_JOINED} WHERE r.verdict != 'wrong' AND {_OWN} AND {condition}
        )
        SELECT id, max(similarity) AS best FROM compared GROUP BY id HAVING best > 0
        ORDER BY best DESC, id LIMIT :limit""",
        parameters
        | {"embedder": key.embedder, "vector": key.vector, "limit": limit}
        | {"words": json_list(key.words), "many": len(set(key.words))}
        | {"judge": filter.asker and filter.asker.user},
    )
    return dict(rows)


def _is_empty(db: Database) -> bool:
    """Tell whether there is no verdict, as in most stores. It costs a tenth of preparing a comparison."""
    return db.value("SELECT 1 FROM feedback LIMIT 1") is None


def listed(
    db: Database,
    period: LogFilter = LogFilter(),  # noqa: B008
    *,
    query_id: str | None = None,
    memory_ids: Sequence[str] = (),
) -> list[Verdict]:
    """Return the verdicts of a period, newest first: all, or those on one recall or on some memories."""
    condition, parameters = period._replace(actions=None).sql()
    if period.actions is not None:
        condition += f" AND r.kind = '{'action' if period.actions else 'prompt'}'"
    if query_id is not None:
        condition += " AND r.query_id BETWEEN :query AND :query || '~'"
    if memory_ids:
        condition += " AND m.id IN (SELECT value FROM json_each(:ids))"
    columns = ", ".join(f"{'m' if name in ('id', 'uri') else 'r'}.{name}" for name in Verdict._fields)
    rows = db.rows(
        f"SELECT {columns} FROM {_JOINED} WHERE {condition} ORDER BY r.key DESC",
        parameters | {"query": query_id, "ids": json_list(memory_ids)},
    )
    return [
        verdict._replace(inferred=bool(verdict.inferred), by_model=bool(verdict.by_model))
        for verdict in map(Verdict._make, rows)
    ]


def remove(db: Database, verdicts: Iterable[Verdict]) -> None:
    with db.write():
        db.run_many(
            f"DELETE FROM feedback WHERE memory = {_MEMORY} AND query_id = :query",
            [{"id": verdict.id, "query": verdict.query_id} for verdict in verdicts],
        )


def is_recognisable(db: Database, query_id: str) -> bool:
    """Return whether the verdicts on a recall have a vector or words to compare other prompts with."""
    sql = "SELECT 1 FROM feedback WHERE query_id = ? AND (vector IS NOT NULL OR words != '[]')"
    return bool(db.value(sql, (query_id,)))


def prompts_without_key(db: Database, embedder: str | None) -> list[str]:
    """Return the judged prompts that lack their words, or a vector by the embedder if one is given."""
    sql = """SELECT DISTINCT prompt FROM feedback WHERE prompt IS NOT NULL
        AND iif(?1 IS NULL, words = '[]', embedder IS NOT ?1 OR vector IS NULL)"""
    return [prompt for (prompt,) in db.rows(sql, (embedder,))]


def fill_key(db: Database, prompt: str, key: QueryKey) -> None:
    db.run(
        """UPDATE feedback SET words = ?, embedder = ifnull(?, embedder), vector = ifnull(?, vector)
        WHERE prompt = ?""",
        (json_list(key.words), key.embedder, key.vector, prompt),
    )


def scrub(db: Database, quotes_erased_text: Callable[[str], bool]) -> None:
    """Drop all that other memories' verdicts hold of the prompts that quote a deleted memory."""
    prompts = db.rows("SELECT key, prompt FROM feedback WHERE prompt IS NOT NULL")
    db.run_many(
        "UPDATE feedback SET prompt = NULL, words = '[]', embedder = NULL, vector = NULL WHERE key = ?",
        [(key,) for key, prompt in prompts if quotes_erased_text(prompt)],
    )
