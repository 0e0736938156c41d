"""Finding memories by their tokens, terms and URIs."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.store.database import Database, json_list
from memora_cli.store.filters import Filter


class Match(NamedTuple):
    memory_id: str
    bm25: float
    words: list[str]
    grams: list[str]


def search(db: Database, tokens: Iterable[str], only: Filter, limit: int) -> list[Match]:
    """The memories that hold any of the tokens, best first."""
    # Inside quotes FTS5 reads no operators, and a token holds no quote.
    if not (expression := " OR ".join(f'"{token}"' for token in dict.fromkeys(tokens))):
        return []
    condition, parameters = only.sql()
    rows = db.rows(
        f"""SELECT best.id, best.score, words.tokens, words.grams FROM (
            SELECT m.key, m.id, -bm25(words, 1.0, 0.3) AS score
            FROM words CROSS JOIN memories AS m ON m.key = words.rowid
            WHERE words MATCH :expression AND {condition} ORDER BY score DESC, m.key LIMIT :limit
        ) AS best CROSS JOIN words ON words.rowid = best.key ORDER BY best.score DESC, best.key""",
        parameters | {"expression": expression, "limit": limit},
    )
    return [Match(memory_id, score, words.split(), grams.split()) for memory_id, score, words, grams in rows]


def frequencies(db: Database, tokens: Iterable[str]) -> dict[str, int]:
    """How many memories hold each token. A token that none holds is left out."""
    sql = "SELECT term, doc FROM vocabulary WHERE term IN (SELECT value FROM json_each(?))"
    return dict(db.rows(sql, (json_list(set(tokens)),)))


def total(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM memories"))


def terms_within(db: Database, phrase: str, only: Filter, limit: int) -> list[tuple[str, str, str]]:
    """The memory, name and label of each term that is part of a phrase, longest first."""
    condition, parameters = only.sql()
    return db.rows(
        f"""SELECT m.id, n.name, n.label FROM json_each(:units) AS unit
        CROSS JOIN nodes AS n ON n.name >= unit.value AND n.name < unit.value || '!'
        CROSS JOIN memories AS m ON m.key = n.memory
        WHERE n.kind = 'term' AND instr(:phrase, ' ' || n.name || ' ') AND {condition}
        ORDER BY length(n.name) DESC, m.key LIMIT :limit""",
        parameters | {"units": json_list(set(phrase.split())), "phrase": f" {phrase} ", "limit": limit},
    )


def with_uris(db: Database, uris: Iterable[str], only: Filter) -> list[tuple[str, str]]:
    """The id and URI of the memories that have any of these URIs."""
    condition, parameters = only.sql()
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
