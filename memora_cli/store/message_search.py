"""Finding past messages by their words.

The index has a tokeniser of its own, so that indexing months of transcripts needs no Chinese segmenter:
SQLite stems English words, each Han character is a token, and a query asks for pairs of them.
"""

import re
import unicodedata
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from memora_cli.memory import Scope
from memora_cli.store.conversations import Role
from memora_cli.store.database import Database
from memora_cli.text.safe import one_line
from memora_cli.text.tokens import STOPWORDS

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002ffff"
_HAN_RUN = re.compile(f"[{_HAN}]+")
_TERM = re.compile(rf"([{_HAN}]+)|([^\W{_HAN}]+(?:[-./:@][^\W{_HAN}]+)*)")
_BATCH_MESSAGES, _BATCH_CHARS = 2000, 2_000_000
_MOST_TERMS = 64
_QUERY_CHARS = 2000
_EXCERPT_CHARS = 300
_STEM_CHARS = 5
"""So much of a word is enough to find the place where one of its forms stands."""


class MessageMatch(NamedTuple):
    """A past message that has the words of a query."""

    conversation: str
    number: int
    role: Role
    speaker: str | None
    at: datetime
    excerpt: str
    outcome: str | None
    """The start of the assistant's last reply in the same turn, where that is another message."""


def index_new(db: Database) -> None:
    """Index the messages that were stored since the last call. Keys are never used twice, so they tell."""
    sql = """SELECT key, content FROM messages WHERE role != 'tool'
        AND key > ifnull((SELECT rowid FROM message_words ORDER BY rowid DESC LIMIT 1), 0)
        ORDER BY key LIMIT ?"""
    while db.rows(sql, (1,)):
        with db.write(durable=False):
            batch, chars = [], 0
            for key, content in db.stream(sql, (_BATCH_MESSAGES,)):
                batch.append((key, _spaced(content)))
                if (chars := chars + len(content)) > _BATCH_CHARS:
                    break
            db.run_many("INSERT INTO message_words (rowid, text) VALUES (?, ?)", batch)


def search(db: Database, query: str, asker: Scope, limit: int) -> list[MessageMatch]:
    """Return the best matches in the conversations that the asker may see. A limit of 0 means all."""
    if not (terms := _terms(query)):
        return []
    index_new(db)
    # Inside quotes FTS5 reads no operators, and a term holds no quote.
    expression = " OR ".join(f'"{_spaced(term)}"' for term in terms)
    keys = db.rows(
        """SELECT m.key FROM message_words CROSS JOIN messages AS m ON m.key = message_words.rowid
        CROSS JOIN conversations AS c ON c.key = m.conversation
        WHERE message_words MATCH ? AND (c.agent IS NULL OR c.agent = ?) AND (c.user IS NULL OR c.user = ?)
            AND (c.project IS NULL OR c.project = ?)
        ORDER BY bm25(message_words), m.at DESC LIMIT ?""",
        (expression, *asker, limit or -1),
    )
    return [match for (key,) in keys for match in _matches(db, key, terms)]


def _matches(db: Database, key: int, terms: list[str]) -> list[MessageMatch]:
    rows = db.rows(
        """SELECT c.id, m.number, m.role, m.speaker, m.at, m.content, (
            SELECT substr(content, 1, ?2) FROM messages
            WHERE conversation = c.key AND role = 'assistant' AND number > m.number AND number < ifnull((
                SELECT min(number) FROM messages
                WHERE conversation = c.key AND role = 'user' AND number > m.number
            ), 1 << 62) ORDER BY number DESC LIMIT 1
        ) FROM messages AS m JOIN conversations AS c ON c.key = m.conversation WHERE m.key = ?1""",
        (key, 2 * _EXCERPT_CHARS),
    )
    return [
        MessageMatch(
            name,
            number,
            Role(role),
            speaker,
            datetime.fromisoformat(at),
            _excerpt(content, terms),
            one_line(outcome or "", _EXCERPT_CHARS) or None,
        )
        for name, number, role, speaker, at, content, outcome in rows
    ]


def _spaced(text: str) -> str:
    return _HAN_RUN.sub(lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFKC", text))


def _terms(query: str) -> list[str]:
    """Return a query's words and pairs of Han characters. Stop words count only where it has no others."""
    terms = []
    for han, word in _TERM.findall(unicodedata.normalize("NFKC", query[:_QUERY_CHARS]).lower()):
        terms += list(map("".join, pairwise(han))) or [han or word]
    telling = [
        term for term in terms if term not in STOPWORDS and (term.isascii() or not set(term) <= STOPWORDS)
    ]
    return list(dict.fromkeys(telling or terms))[:_MOST_TERMS]


def _excerpt(content: str, terms: list[str]) -> str:
    """Return the part of a message in which the most different terms stand."""
    text = one_line(content)
    pattern = "|".join(
        rf"(?<![a-z]){re.escape(term[:_STEM_CHARS] if term.isalpha() else term)}" if term.isascii() else term
        for term in terms
    )

    def different_terms(start: int) -> int:
        return len(set(re.findall(pattern, text[start : start + _EXCERPT_CHARS - 10].lower())))

    start = max(range(0, max(1, len(text) - _EXCERPT_CHARS // 2), _EXCERPT_CHARS // 4), key=different_terms)
    if start and (space := text.find(" ", start - 10, start)) >= 0:
        start = space + 1
    return one_line(("…" if start else "") + text[start : start + _EXCERPT_CHARS + 1], _EXCERPT_CHARS)
