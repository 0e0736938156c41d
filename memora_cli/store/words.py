"""Finding memories by their tokens, terms and URIs."""

from collections.abc import Iterable, Mapping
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
    heading: list[str]


def search(db: Database, held_by: Mapping[str, int], filter: Filter, limit: int) -> list[str]:
    """The ids of the memories that hold any of the tokens, best first. `held_by` is from `frequencies`."""
    tokens = sorted(held_by, key=lambda token: (held_by[token], token))
    postings = accumulate(held_by[token] for token in tokens)
    rarest = tokens[: max(1, sum(total <= _POSTINGS for total in postings))]
    found = _search(db, rarest, filter, limit) if tokens else []
    if rarest != tokens and len(found) < min(limit, held_by[rarest[-1]]):
        return _search(db, tokens, filter, limit)  # the filter hides much, so what it leaves is quick to rank
    return found


def _search(db: Database, tokens: Iterable[str], filter: Filter, limit: int) -> list[str]:
    # Inside quotes FTS5 reads no operators, and a token holds no quote.
    expression = " OR ".join(f'"{token}"' for token in tokens)
    condition, parameters = filter.sql()
    rows = db.rows(
        f"""SELECT m.id FROM words CROSS JOIN memories AS m ON m.key = words.rowid
        WHERE words MATCH :expression AND {condition} ORDER BY bm25(words, 1.0, 0.3), m.key LIMIT :limit""",
        parameters | {"expression": expression, "limit": limit},
    )
    return [memory_id for (memory_id,) in rows]


def indexed(db: Database, memory_ids: Iterable[str]) -> dict[str, Indexed]:
    rows = db.rows(
        """SELECT m.id, words.tokens, words.grams, words.heading
        FROM memories AS m CROSS JOIN words ON words.rowid = m.key
        WHERE m.id IN (SELECT value FROM json_each(?))""",
        (json_list(memory_ids),),
    )
    return {memory_id: Indexed(*map(str.split, columns)) for memory_id, *columns in rows}


def frequencies(db: Database, tokens: Iterable[str]) -> dict[str, int]:
    """How many memories hold each token. A token that none holds is left out."""
    sql = "SELECT term, doc FROM vocabulary WHERE term IN (SELECT value FROM json_each(?))"
    return dict(db.rows(sql, (json_list(set(tokens)),)))


def total(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM memories"))


def terms_within(db: Database, phrase: str, filter: Filter, limit: int) -> list[tuple[str, str, str]]:
    """The memory, name and label of each term that is part of a phrase, longest first."""
    condition, parameters = filter.sql()
    return db.rows(
        f"""SELECT m.id, n.name, n.label FROM json_each(:units) AS unit
        CROSS JOIN nodes AS n ON n.name >= unit.value AND n.name < unit.value || '!'
        CROSS JOIN memories AS m ON m.key = n.memory
        WHERE n.kind = 'term' AND instr(:phrase, ' ' || n.name || ' ') AND {condition}
        ORDER BY length(n.name) DESC, m.key LIMIT :limit""",
        parameters | {"units": json_list(set(phrase.split())), "phrase": f" {phrase} ", "limit": limit},
    )


def with_uris(db: Database, uris: Iterable[str], filter: Filter) -> list[tuple[str, str]]:
    """The id and URI of the memories that have any of these URIs."""
    condition, parameters = filter.sql()
    return db.rows(
        f"""SELECT m.id, m.uri FROM memories AS m
        WHERE m.uri IN (SELECT value FROM json_each(:uris)) AND {condition}""",
        parameters | {"uris": json_list(uris)},
    )


def domains(db: Database) -> list[str]:
    """Every URI domain in use, by one index seek each."""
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
