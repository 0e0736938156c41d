"""Finding memories by their tokens, terms and URIs."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter

_POSTINGS = 8000
"""Ranking costs time for each memory that holds a token, and the commonest tokens tell least."""


class Indexed(NamedTuple):
    """A memory's tokens."""

    words: list[str]
    grams: list[str]
    heading: Sequence[str]


def search(
    db: Database, tokens: Iterable[str], filter: Filter, limit: int, *, views: bool = False
) -> list[str]:
    """Return the ids of the memories that hold any of the tokens, best first.

    With `views`, each goes by its best passage or example, and one that has neither is left out.
    """
    tokens = sorted(set(tokens))
    if not tokens or (views and filter.is_for_episodes):
        return []
    index = "view_" if views else "episode_" if filter.is_for_episodes else ""
    entries = db.value(f"SELECT ifnull(max(key), 0) FROM {'views' if views else 'memories'}")
    if len(tokens) * entries <= _POSTINGS:
        return _search(db, tokens, filter, limit, index)  # too few entries for counting them to pay
    held_by = frequencies(db, tokens, index)
    tokens = sorted(held_by, key=lambda token: (held_by[token], token))
    postings = accumulate(held_by[token] for token in tokens)
    rarest = tokens[: max(1, sum(total <= _POSTINGS for total in postings))]
    found = _search(db, rarest, filter, limit, index) if tokens else []
    if rarest != tokens and len(found) < min(limit, held_by[rarest[-1]]):
        # The filter hides much, so what it leaves is quick to rank.
        return _search(db, tokens, filter, limit, index)
    return found


def _search(db: Database, tokens: Iterable[str], filter: Filter, limit: int, index: str) -> list[str]:
    # Inside quotes FTS5 reads no operators, and a token holds no quote.
    expression = " OR ".join(f'"{token}"' for token in tokens)
    condition, parameters = filter.sql()
    table = f"{index}words"
    if index == "view_":
        score = "bm25(view_words)"
        memory = "(SELECT memory FROM views WHERE key = found.key)"
        wanted = 4 * limit  # one memory may have several of the best views
    else:
        score = f"bm25({table}, 1.0, 0.3)"
        memory = "found.key"
        wanted = limit
    matches = f"SELECT rowid AS key, {score} AS score FROM {table} WHERE {table} MATCH :expression"
    joined = f"CROSS JOIN memories AS m ON m.key = {memory}"
    parameters |= {"expression": expression, "wanted": wanted}
    # Reading a memory costs more than ranking it, so at first only the best are put to the filter.
    best = db.rows(
        f"""SELECT m.id, {condition} FROM ({matches} ORDER BY score, key LIMIT 2 * :wanted) AS found {joined}
        ORDER BY score, found.key""",
        parameters,
    )
    found = [memory_id for memory_id, is_visible in best if is_visible][:wanted]
    if len(found) < wanted and len(best) == 2 * wanted:
        sql = f"SELECT m.id FROM ({matches}) AS found {joined} WHERE {condition} ORDER BY score, found.key"
        found = [memory_id for (memory_id,) in db.rows(f"{sql} LIMIT :wanted", parameters)]
    return list(dict.fromkeys(found))[:limit]


def anchored(db: Database, anchors: Iterable[str], filter: Filter, limit: int) -> list[str]:
    """Return the ids of the memories with a path or command that has one of these anchors."""
    if _is_empty(db, "anchors"):
        return []
    condition, parameters = filter.sql()
    rows = db.rows(
        f"""SELECT DISTINCT m.id FROM anchors CROSS JOIN memories AS m ON m.key = anchors.memory
        WHERE name IN (SELECT value FROM json_each(:anchors)) AND {condition} LIMIT :limit""",
        parameters | {"anchors": json_list(anchors), "limit": limit},
    )
    return [memory_id for (memory_id,) in rows]


def indexed(db: Database, memory_ids: Iterable[str]) -> dict[str, Indexed]:
    select = """SELECT m.id, w.tokens, w.grams, w.heading
        FROM memories AS m CROSS JOIN {} AS w ON w.rowid = m.key
        WHERE m.id IN (SELECT value FROM json_each(?1)) AND m.collection {} 'episodes' """
    sql = f"{select.format('words', '!=')} UNION ALL {select.format('episode_words', '=')}"
    rows = db.rows(sql, (json_list(memory_ids),))
    return {memory_id: Indexed(*map(str.split, columns)) for memory_id, *columns in rows}


def frequencies(db: Database, tokens: Iterable[str], index: str = "") -> dict[str, int]:
    """Return how many entries of an index, named by its prefix, hold each token that any holds."""
    sql = f"SELECT term, doc FROM {index}vocabulary WHERE term IN (SELECT value FROM json_each(?))"
    return dict(db.rows(sql, (json_list(set(tokens)),)))


def terms_within(db: Database, phrase: str, filter: Filter, limit: int) -> list[tuple[str, str, str]]:
    """Return the memory, name and label of each term that is part of a phrase, longest first."""
    if _is_empty(db, "nodes"):
        return []
    condition, parameters = filter.sql()
    return db.rows(
        f"""SELECT m.id, n.name, n.label FROM json_each(:units) AS unit
        CROSS JOIN nodes AS n ON n.name >= unit.value AND n.name < unit.value || '!'
        CROSS JOIN memories AS m ON m.key = n.memory
        WHERE n.kind = 'term' AND instr(:phrase, ' ' || n.name || ' ') AND {condition}
        ORDER BY length(n.name) DESC, m.key LIMIT :limit""",
        parameters | {"units": json_list(set(phrase.split())), "phrase": f" {phrase} ", "limit": limit},
    )


def with_uris(db: Database, uris: Collection[str], filter: Filter) -> list[tuple[str, str]]:
    """Return the id and URI of the memories that have any of these URIs."""
    if not uris:
        return []
    condition, parameters = filter.sql()
    return db.rows(
        f"""SELECT m.id, m.uri FROM memories AS m
        WHERE m.uri IN (SELECT value FROM json_each(:uris)) AND {condition}""",
        parameters | {"uris": json_list(uris)},
    )


def domains(db: Database) -> list[str]:
    """Return every URI domain in use, by one index seek each."""
    rows = db.rows(
        """WITH RECURSIVE found (domain) AS (
            SELECT ''
            UNION ALL
            SELECT (SELECT substr(uri, 1, instr(uri, '://') - 1) FROM memories
                    WHERE uri > iif(domain = '', '', domain || ':0') ORDER BY uri LIMIT 1)
            FROM found WHERE domain IS NOT NULL
        ) SELECT domain FROM found WHERE domain != ''"""
    )
    return [domain for (domain,) in rows]


def _is_empty(db: Database, table: str) -> bool:
    """Tell whether a table has no rows, which takes a tenth as long as preparing a query that joins it."""
    return db.value(f"SELECT 1 FROM {table} LIMIT 1") is None
