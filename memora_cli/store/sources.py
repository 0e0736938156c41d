"""The files and folders that are followed, and what each working tree may see of their memories."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.store.database import Database, json_list


class Location(NamedTuple):
    """How the store knows a file or folder."""

    tree: str
    """The top of its git working tree where it belongs to that project, and else empty."""
    path: str
    """Relative to the tree, or absolute without one."""
    scope: str
    """Names what it was imported into."""

    @property
    def file(self) -> Path:
        return Path(self.tree, self.path)

    def holds(self, other: "Location") -> bool:
        """Tell whether another place is this one, or lies below it."""
        is_below = self.path in (other.path, ".") or other.path.startswith(f"{self.path.rstrip('/')}/")
        return is_below and self.is_beside(other)

    def is_beside(self, other: "Location") -> bool:
        """Tell whether another place is in the same working tree and scope."""
        return (self.tree, self.scope) == (other.tree, other.scope)


class Followed(NamedTuple):
    """A file or folder that was imported."""

    place: Location
    project: str | None
    options: dict[str, Any]
    stamps: dict[str, Any]
    """What `stat` said of its files when they were read. Empty while it waits to be read."""
    problems: list[str]

    @property
    def is_data(self) -> bool:
        """Whether it is a file of rows, and not of prose."""
        return bool(self.options.get("is_data"))


def everything(db: Database) -> list[Followed]:
    """Return all that is followed, oldest first."""
    return _where(db, "TRUE")


def in_trees(db: Database, *trees: str) -> list[Followed]:
    return _where(db, f"tree IN ({', '.join('?' * len(trees))})", *trees)


def of_project(db: Database, project: str | None) -> list[Followed]:
    """Return what is followed in the working trees of a project."""
    return _where(db, "tree != '' AND project = ?", project)


def is_followed_elsewhere(db: Database, project: str | None, repository: int | None) -> bool:
    """Tell whether a repository has sources in another worktree, or in the place that it was moved from."""
    sql = """SELECT 1 FROM sources WHERE project = ? AND options ->> 'repository' IS ?
        AND tree != '' AND options ->> 'is_data' IS NOT TRUE LIMIT 1"""
    return bool(db.value(sql, (project, repository)))


def follows_markdown(db: Database, memory_ids: Iterable[str]) -> bool:
    """Tell whether any of these memories comes from a rule file or the team's folder."""
    sql = """SELECT 1 FROM memories AS m CROSS JOIN bases AS b ON b.memory = m.key
        WHERE m.id IN (SELECT value FROM json_each(?)) AND b.kind != 'record' LIMIT 1"""
    return bool(db.value(sql, (json_list(memory_ids),)))


def put(db: Database, source: Followed) -> None:
    db.run(
        """INSERT INTO sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
        ON CONFLICT DO UPDATE SET project = ?4, options = ?5, stamps = ?6, problems = ?7""",
        (*source.place, source.project, *map(json.dumps, (source.options, source.stamps, source.problems))),
    )


def remove(db: Database, place: Location) -> None:
    db.run("DELETE FROM sources WHERE tree = ? AND path = ? AND scope = ?", place)


def mark_unread(db: Database, trees: Iterable[str]) -> None:
    db.run_many("UPDATE sources SET stamps = '{}' WHERE tree = ?", [(tree,) for tree in trees])


def set_elsewhere(db: Database, project: str, hidden: Iterable[tuple[str, str]]) -> None:
    """Replace the pairs of a working tree and the id of a memory of the project that it must not see."""
    db.run("DELETE FROM elsewhere WHERE (SELECT project FROM memories WHERE key = memory) = ?", (project,))
    db.run_many(
        "INSERT OR IGNORE INTO elsewhere SELECT ?, key FROM memories WHERE id = ? AND project = ?",
        [(*pair, project) for pair in hidden],
    )


def _where(db: Database, condition: str, *parameters: str | None) -> list[Followed]:
    rows = db.rows(f"SELECT * FROM sources WHERE {condition} ORDER BY rowid", parameters)
    return [Followed(Location(*row[:3]), row[3], *map(json.loads, row[4:])) for row in rows]
