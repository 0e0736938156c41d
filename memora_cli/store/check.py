"""Verifying a whole store: its pages, and that what is derived agrees with the memories."""

import json
import re

from memora_cli.memory import Collection, Memory
from memora_cli.store import log, memories
from memora_cli.store.database import UNREADABLE, Database, damaged
from memora_cli.store.filters import Filter
from memora_cli.text.safe import count

_REINDEX = "Run `memora reindex`."
_RESTORE = "`memora export` saves what can still be read, and `memora restore PATH` brings back a backup."

_DISAGREEMENTS = {
    ("memory", "missing from the word index", _REINDEX): """
        SELECT count(*) FROM memories WHERE key NOT IN (SELECT rowid FROM words)
        AND key NOT IN (SELECT rowid FROM episode_words)""",
    ("memory", "without a view", _REINDEX): """
        SELECT count(*) FROM memories WHERE key NOT IN (SELECT memory FROM views WHERE kind = 'gist')""",
    ("entry", "in the word index for no memory", _RESTORE): """
        SELECT count(*) FROM words WHERE rowid NOT IN (SELECT key FROM memories)""",
    ("passage", "missing from the word index", _RESTORE): """
        SELECT count(*) FROM views
        WHERE words IS NOT NULL AND NOT of_episode AND key NOT IN (SELECT id FROM view_words_docsize)""",
    ("entry", "in the word index for no passage", _RESTORE): """
        SELECT count(*) FROM view_words_docsize WHERE id NOT IN (SELECT key FROM views)""",
    ("vector", "of another length than the rest", _RESTORE): """
        SELECT sum(n) - max(n) FROM (
            SELECT count(*) AS n FROM views WHERE vector IS NOT NULL GROUP BY length(vector))""",
    ("row", "left behind by a deleted one", _RESTORE): "SELECT count(*) FROM pragma_foreign_key_check",
}


def faults(db: Database) -> list[str]:
    """Return what disagrees, each with its remedy, or raise StoreDamaged. It reads all and writes nothing."""
    with db.read():
        if damage := [line for (line,) in db.rows("PRAGMA integrity_check(3)") if line != "ok"]:
            raise damaged(db.path, " ".join("; ".join(damage).split()))
        try:
            _read_every_value(db)
            found = {fault: db.value(sql) for fault, sql in _DISAGREEMENTS.items()} | _changed_outside(db)
        except UNREADABLE as error:
            raise damaged(db.path, "a value in it cannot be read") from error
    return [
        f"{count(number, noun)} {fault}. {remedy}"
        for (noun, fault, remedy), number in found.items()
        if number
    ]


def _read_every_value(db: Database) -> None:
    """Decode all text, versions and traces. SQLite checks its pages, and not what they hold."""
    for (table,) in db.rows("SELECT name FROM pragma_table_list WHERE type = 'table' AND schema = 'main'"):
        for _ in db.stream(f'SELECT * FROM "{table}"'):
            pass
    for (record,) in db.stream("SELECT record FROM versions UNION ALL SELECT record FROM finds"):
        Memory.from_json(json.loads(record))
    for (trace,) in db.stream("SELECT trace FROM traces"):
        log.unpacked(trace)


def _changed_outside(db: Database) -> dict[tuple[str, str, str], int]:
    """Count the memories that differ from their last version or their views, which were written with them."""
    unversioned = stale = 0
    versioned = tuple(collection for collection in Collection if collection is not Collection.EPISODES)
    for memory in memories.matching(db, Filter(collections=versioned), order="uri"):
        [(record, gist)] = db.rows(
            """SELECT (SELECT record FROM versions WHERE memory = m.key ORDER BY number DESC LIMIT 1),
                (SELECT text FROM views WHERE memory = m.key AND kind = 'gist')
            FROM memories AS m WHERE m.id = ?""",
            (memory.id,),
        )
        if not record or Memory.from_json(json.loads(record)).to_json() != memory.to_json():
            unversioned += 1
        opening = re.split(r"[\n.!?;。！？；]", memory.content[:20])[0]  # a view may end with any sentence
        if gist is not None and _without_spaces(opening) not in _without_spaces(gist):
            stale += 1
    return {
        ("memory", "unlike the last version in its history", _RESTORE): unversioned,
        ("memory", "indexed under another text", _REINDEX): stale,
    }


def _without_spaces(text: str) -> str:
    return "".join(text.split())
