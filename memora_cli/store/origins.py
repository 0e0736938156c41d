"""Which file each imported memory came from."""

from collections.abc import Iterator
from typing import NamedTuple

from memora_cli.memory import Status
from memora_cli.store.database import Database


class Origin(NamedTuple):
    scope: str
    """What the file was imported into."""
    path: str
    """The same in every clone for a file in a git repository, and absolute for any other."""
    name: str = ""


def record(db: Database, origin: Origin, memory_id: str) -> None:
    db.run(
        "INSERT OR IGNORE INTO origins SELECT ?1, ?2, key, ?3 FROM memories WHERE id = ?4",
        (*origin, memory_id),
    )


def name_of(db: Database, scope: str, path: str) -> str | None:
    name: str | None = db.value(
        "SELECT name FROM origins WHERE scope = ? AND path = ? LIMIT 1", (scope, path)
    )
    return name


def paths_named(db: Database, scope: str, name: str) -> list[str]:
    sql = "SELECT DISTINCT path FROM origins WHERE scope = ? AND name = ?"
    return [path for (path,) in db.rows(sql, (scope, name))]


def ids_from(db: Database, place: Origin, status: Status | None = None) -> Iterator[str]:
    """The ids of the memories that came from a file, or from any file below a folder."""
    rows = db.stream(
        """SELECT DISTINCT m.id FROM origins AS o JOIN memories AS m ON m.key = o.memory
        WHERE o.scope = ?1 AND o.path >= ?2 AND o.path < ?2 || '0'
        AND (o.path = ?2 OR instr(o.path, ?2 || '/') = 1) AND m.status = ifnull(?3, m.status)""",
        (place.scope, place.path, status and status.value),
    )
    return (memory_id for (memory_id,) in rows)
