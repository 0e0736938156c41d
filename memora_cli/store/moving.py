"""Moving all that the store holds of one project to another name. Call it inside a transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from memora_cli.memory import Memory
from memora_cli.store import memories, origins, projects
from memora_cli.store.database import Database

_KEY = "(SELECT key FROM memories WHERE id = ?)"
_REFERENCES = (
    *(
        (table, "memory")
        for table in ("holdings", "origins", "former_uris", "hidden_passages", "grounds", "feedback")
    ),
    ("links", "source"),
    ("links", "target"),
)


def clashes(db: Database, source: str, target: str) -> list[tuple[Memory, Memory]]:
    """Return each of the source's memories whose URI the target has too, with the target's."""
    rows = db.rows(
        """SELECT a.id, b.id FROM memories AS a JOIN memories AS b USING (uri, collection)
        WHERE a.project = ? AND b.project = ? AND a.agent IS b.agent AND a.user IS b.user ORDER BY a.key""",
        (source, target),
    )
    found = memories.by_ids(db, [memory_id for pair in rows for memory_id in pair])
    return [(found[ours], found[theirs]) for ours, theirs in rows]


def hand_over(db: Database, double: Memory, kept: Memory) -> None:
    """Give the files, messages, feedback and links of a memory to the one that says the same."""
    for table, column in _REFERENCES:
        db.run(
            f"UPDATE OR REPLACE {table} SET {column} = {_KEY} WHERE {column} = {_KEY}", (kept.id, double.id)
        )
    db.run("DELETE FROM links WHERE source = target")
    db.run(f"DELETE FROM elsewhere WHERE memory = {_KEY}", (kept.id,))
    db.run(f"UPDATE OR IGNORE bases SET memory = {_KEY} WHERE memory = {_KEY}", (kept.id, double.id))
    db.run(f"DELETE FROM bases WHERE memory = {_KEY}", (double.id,))


def move(db: Database, source: str, target: str, *, channel: str) -> None:
    """Rename a project everywhere. Each memory gets a version, and the old name leads to the new."""
    with _keeping_what_is_derived(db):
        for (memory_id,) in db.rows("SELECT id FROM memories WHERE project = ? ORDER BY key", (source,)):
            if memory := memories.by_id(db, memory_id):
                memories.put(db, replace(memory, project=target), channel=channel, action="moved")
    tables = """SELECT t.name FROM pragma_table_list AS t, pragma_table_info(t.name) AS c
        WHERE t.type = 'table' AND t.schema = 'main' AND c.name = 'project'"""
    for (table,) in db.rows(tables):
        db.run(f"UPDATE OR REPLACE {table} SET project = ? WHERE project = ?", (target, source))
    db.run(
        "UPDATE finds SET record = json_set(record, '$.project', ?) WHERE record ->> 'project' = ?",
        (target, source),
    )
    # Where either was off, the one that they become stays off.
    db.run(
        """INSERT INTO projects SELECT ?1, ifnull(max(off), 0), max(upgraded_ns) FROM projects
        WHERE name IN (?1, ?2)
        ON CONFLICT DO UPDATE SET off = excluded.off, upgraded_ns = excluded.upgraded_ns""",
        (target, source),
    )
    origins.rename_project(db, source, target)
    db.run("DELETE FROM projects WHERE name = ?", (source,))
    projects.add_alias(db, source, target)


@contextmanager
def _keeping_what_is_derived(db: Database) -> Iterator[None]:
    """Suspend the triggers that drop a memory's relations when its scope changes. These move together."""
    triggers = db.rows(
        "SELECT name, sql FROM sqlite_schema WHERE name IN ('forget_citations', 'forget_derived')"
    )
    for name, _ in triggers:
        db.run(f"DROP TRIGGER {name}")
    yield  # after an error the transaction's rollback puts them back
    for _, sql in triggers:
        db.run(sql)
