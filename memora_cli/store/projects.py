"""Which project a repository is. The store remembers that, so it outlasts a new remote or a move."""

import posixpath
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import StoreError
from memora_cli.settings.project import Checkout, checkout_of
from memora_cli.store.database import Database

_WAIT_MS = 200


class Project(NamedTuple):
    """A project, and the repositories on this machine that belong to it."""

    name: str
    off: bool
    memories: int
    conversations: int
    aliases: list[str]
    """Its remotes and former names."""
    folders: list[str]


def identify(db: Database, checkout: Checkout, *, remember: bool = True) -> str:
    """Return a repository's project. For one that is as it was last seen, that takes a single lookup."""
    seen: str | None = db.value(
        """SELECT project FROM checkouts
        WHERE folder = ? AND created_ns IS ? AND origin IS ? AND upstream IS ?""",
        checkout[:4],
    )
    if seen:
        return seen
    if remember:
        # A busy or read-only store gives the same answer, and is told on a later call.
        with suppress(StoreError), db.write(wait_ms=_WAIT_MS, durable=False):
            project = _decide(db, checkout)
            attach(db, checkout, project)
            return project
    return _decide(db, checkout)


def attach(db: Database, checkout: Checkout, project: str) -> None:
    """Record a repository as a project's. Its origin leads there too, unless that is another project."""
    for folder, _ in _moved_from(db, checkout):
        db.run("DELETE FROM checkouts WHERE folder = ?", (folder,))
    db.run("INSERT OR REPLACE INTO checkouts VALUES (?, ?, ?, ?, ?)", (*checkout[:4], project))
    if checkout.origin not in (None, project) and not is_in_use(db, canonical(db, checkout.origin)):
        add_alias(db, checkout.origin, project)


def detach(db: Database, checkout: Checkout, project: str) -> None:
    """Make one repository a new project. An origin that only led to the old one goes with it."""
    db.run("DELETE FROM project_aliases WHERE alias IN (?, ?)", (project, checkout.origin))
    db.run("INSERT OR IGNORE INTO projects (name) VALUES (?)", (project,))
    attach(db, checkout, project)


def add_alias(db: Database, alias: str, project: str) -> None:
    """Make a name, and whatever led to it, lead to a project."""
    db.run("DELETE FROM project_aliases WHERE alias IN (?, ?)", (alias, project))
    db.run("INSERT INTO project_aliases VALUES (?, ?)", (alias, project))
    for table in ("project_aliases", "checkouts"):
        db.run(f"UPDATE {table} SET project = ? WHERE project = ?", (project, alias))


def canonical(db: Database, name: str) -> str:
    """Return the project that a name means: itself, unless it is a remote or a former name of one."""
    return db.value("SELECT project FROM project_aliases WHERE alias = ?", (name,)) or name


def is_in_use(db: Database, project: str) -> bool:
    """Tell whether the store holds anything of a project that a change of its name would hide."""
    return bool(
        db.value(
            """SELECT EXISTS (SELECT 1 FROM memories WHERE project = ?1)
            OR EXISTS (SELECT 1 FROM conversations WHERE project = ?1)
            OR EXISTS (SELECT 1 FROM projects WHERE name = ?1)""",
            (project,),
        )
    )


def names(db: Database) -> list[str]:
    """Return the projects that are in use."""
    rows = db.rows(
        """SELECT project FROM memories WHERE project IS NOT NULL
        UNION SELECT project FROM conversations WHERE project IS NOT NULL UNION SELECT name FROM projects"""
    )
    return [name for (name,) in rows]


def describe(db: Database, project: str) -> Project:
    def column(sql: str) -> list[str]:
        return [value for (value,) in db.rows(f"{sql} WHERE project = ? ORDER BY 1", (project,))]

    return Project(
        project,
        project in silenced(db),
        db.value("SELECT count(*) FROM memories WHERE project = ? AND collection = 'memories'", (project,)),
        db.value("SELECT count(*) FROM conversations WHERE project = ?", (project,)),
        column("SELECT alias FROM project_aliases"),
        [folder for folder in column("SELECT folder FROM checkouts") if Path(folder).exists()],
    )


def silenced(db: Database) -> set[str]:
    """Return the projects that are off."""
    return {name for (name,) in db.rows("SELECT name FROM projects WHERE off")}


def set_off(db: Database, project: str, off: bool) -> None:
    db.run(
        "INSERT INTO projects (name, off) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET off = ?2", (project, off)
    )


def _decide(db: Database, checkout: Checkout) -> str:
    """Choose for a repository that is new or has changed: what it was, else by its remotes or its folder."""
    was = _earlier_project(db, checkout)
    tidy = checkout.origin and posixpath.normpath(checkout.origin)  # git keeps the `..` of a local path
    remotes = [canonical(db, remote) for remote in (checkout.origin, tidy, checkout.upstream) if remote]
    for project in filter(None, [was, *remotes]):
        if is_in_use(db, project):
            return project
    return canonical(db, tidy) if tidy else was or _name_by_folder(db, checkout)


def _earlier_project(db: Database, checkout: Checkout) -> str | None:
    here = db.rows("SELECT created_ns, origin, project FROM checkouts WHERE folder = ?", (checkout.folder,))
    if here and here[0][0] == checkout.created_ns:
        return str(here[0][2])
    if moved := _moved_from(db, checkout):
        return moved[0][1]
    # A repository that was put back in its place, as from a backup, has new dates but no new remote.
    return str(here[0][2]) if here and here[0][1] == checkout.origin else None


def _moved_from(db: Database, checkout: Checkout) -> list[tuple[str, str]]:
    """Return the folder and project of each earlier place of this repository. A copy has none."""
    rows = db.rows("SELECT folder, project FROM checkouts WHERE folder != ? AND created_ns = ?", checkout[:2])
    return [
        (folder, project)
        for folder, project in rows
        if (there := checkout_of(Path(folder))) is None or there[:2] != (folder, checkout.created_ns)
    ]


def _name_by_folder(db: Database, checkout: Checkout) -> str:
    """Return `app`, or where a namesake has that, `work/app` and then `work/app-2`."""

    def is_free(project: str) -> bool:
        return not db.value("SELECT 1 FROM checkouts WHERE project = ?", (project,))

    plain = canonical(db, checkout.name)
    upgraded_ns = db.value("SELECT upgraded_ns FROM projects WHERE name = ?", (plain,))
    if is_free(plain) or (checkout.created_ns or 0) < (upgraded_ns or 0):
        return plain
    longer = f"{Path(checkout.folder).parent.name}/{checkout.name}"
    names = chain([longer], (f"{longer}-{number}" for number in count(2)))
    return next(name for name in names if is_free(canonical(db, name)))
