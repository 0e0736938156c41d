"""Redacting the conversations and the log that an earlier release stored, in a store of any format.

Memories stay as they are: whoever wrote one may have asked to keep its secret.
"""

import json
from collections.abc import Callable
from typing import Any

from memora_cli.store import log
from memora_cli.store.database import Database
from memora_cli.text.secrets import redact, redact_values

_TEXT_COLUMNS = {
    "messages": ("content", "speaker"),
    "reasoning": ("text",),
    "incidents": ("command", "file", "error", "fix"),
    "evidence": ("fix", "quote"),
    "studied": ("fix",),
    "finds": ("doubt",),
    "recalls": ("prompt",),
    "feedback": ("prompt",),
    "handovers": ("text",),
}
_JSON_COLUMNS = {"messages": ("tool_calls",), "finds": ("record",), "manifests": ("manifest",)}

_COPIES = {
    "recalls": "DELETE FROM query_keys WHERE recall = ?",
    "traces": "DELETE FROM query_keys WHERE recall = ?",
    "feedback": "UPDATE feedback SET words = '[]', embedder = NULL, vector = NULL WHERE key = ?",
}
"""What removes the words and the vector of a redacted prompt. No rule knows a secret by those alone."""


def redact_stored(db: Database) -> None:
    """Redact every text of a conversation or of the log. The old text stays in free pages until a sweep."""
    for table, columns in _TEXT_COLUMNS.items():
        for column in columns:
            _rewrite(db, table, column, lambda text: redact(text).text)
    for table, columns in _JSON_COLUMNS.items():
        for column in columns:
            _rewrite(db, table, column, _redact_json)
    _rewrite(db, "traces", "trace", _redact_trace)
    with db.write():
        if _columns(db, "message_words"):  # the next search indexes the messages again
            db.run("INSERT INTO message_words (message_words) VALUES ('delete-all')")


def _rewrite(db: Database, table: str, column: str, change: Callable[[Any], Any]) -> None:
    """Pass each value of a column through `change` and store what differs."""
    columns = _columns(db, table)
    if column not in columns:
        return
    keys = [name for name, is_key in columns.items() if is_key] or ["rowid"]
    key, key_marks = ", ".join(keys), ", ".join("?" for _ in keys)
    # With OR REPLACE, two rows that differed only in a secret become one.
    update = f"UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ? AND ({key}) = ({key_marks})"
    rows = db.stream(f"SELECT {column}, {key} FROM {table}")  # no writer waits for this
    changed = [(new, *row) for row in rows if row[0] and (new := change(row[0])) != row[0]]
    with db.write(durable=False):
        db.run_many(update, changed)
        if table in _COPIES and _columns(db, "query_keys"):
            db.run_many(_COPIES[table], [row[2:] for row in changed])


def _columns(db: Database, table: str) -> dict[str, int]:
    """Return a table's columns, with whether each is part of its key. A missing table has none."""
    return dict(db.rows("SELECT name, pk FROM pragma_table_info(?)", (table,)))


def _redact_json(text: str) -> str:
    value = json.loads(text)
    redacted = redact_values(value, skip=("id",))
    return text if redacted == value else json.dumps(redacted, ensure_ascii=False)


def _redact_trace(packed: bytes) -> bytes:
    """Return a trace without its secrets. One that had any loses the single words of its prompt too."""
    trace = json.loads(log.unpacked(packed))
    redacted = redact_values(trace)
    if redacted == trace:
        return packed
    redacted["reading"] |= {"windows": [], "words": []}
    for candidate in redacted.get("candidates", ()):
        for matched in (candidate, *candidate["stages"].values()):
            matched["cues"] = []
    return log.packed(json.dumps(redacted, ensure_ascii=False, separators=(",", ":")))
