"""Projects: which one a repository is, and moving what one holds to another.

The store remembers each repository's project, so that it outlasts a new remote or a move.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import StoreError
from memora_cli.memory import Memory
from memora_cli.repository import Checkout, checkout_at
from memora_cli.store import memories
from memora_cli.store.database import Database

_WAIT_MS = 200
_KEY = "(SELECT key FROM memories WHERE id = ?)"
_REFERRING = ("holdings", "origins", "former_uris", "hidden_passages", "evidence", "feedback")
_REFERENCES = (*((table, "memory") for table in _REFERRING), ("links", "source"), ("links", "target"))


class Project(NamedTuple):
    """A project, and the repositories on this machine that belong to it."""

    name: str
    off: bool
    memories: int
    conversations: int
    aliases: list[str]
    """Its remotes and former names."""
    folders: list[str]


class _Recorded(NamedTuple):
    """A repository as it was last seen."""

    created_ns: int | None
    origin: str | None
    upstream: str | None
    project: str
    folder: str


def identify(db: Database, checkout: Checkout, *, remember: bool = True) -> str:
    """Return a repository's project. For one that is as it was last seen, that takes a single lookup."""
    recorded = _recorded(db, checkout)
    if recorded and recorded[:3] == (checkout.created_ns, checkout.origin, checkout.upstream):
        return recorded.project
    if remember:
        # A busy or read-only store gives the same answer, and is told on a later call.
        with suppress(StoreError), db.write(wait_ms=_WAIT_MS, durable=False):
            project = _decide(db, checkout)
            attach(db, checkout, project)
            return project
    return _decide(db, checkout)


def attach(db: Database, checkout: Checkout, project: str) -> None:
    """Record a repository as a project's. Its origin leads there too, unless that is another project."""
    recorded = _recorded(db, checkout)
    for earlier in _moved_from(db, checkout):
        db.run("DELETE FROM checkouts WHERE folder = ?", (earlier.folder,))
    folder = recorded.folder if recorded else checkout.folder
    row = (folder, checkout.created_ns, checkout.origin, checkout.upstream, project)
    db.run("INSERT OR REPLACE INTO checkouts VALUES (?, ?, ?, ?, ?)", row)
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
    """Return a project with its counts, its other names, and those of its folders that still exist."""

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


def split_repositories(db: Database) -> dict[Checkout, list[str]]:
    """Return each repository that is recorded by its worktrees, as release 0.2 did, with their projects.

    A project that another repository belongs to as well is left out.
    """
    found: dict[str, Checkout] = {}
    for (folder,) in db.rows("SELECT folder FROM checkouts ORDER BY folder"):
        checkout = checkout_at(Path(folder))
        if checkout and checkout.folder != folder:
            found.setdefault(checkout.folder, checkout)
    sql = """SELECT project FROM checkouts GROUP BY project HAVING min(created_ns IS ?)
        ORDER BY (SELECT count(*) FROM memories WHERE project = checkouts.project) DESC, project"""
    split = {}
    for checkout in found.values():
        own = {recorded.project for recorded in _records_of(db, checkout)}
        split[checkout] = [name for (name,) in db.rows(sql, (checkout.created_ns,)) if name in own]
    return split


def record_once(db: Database, checkout: Checkout, project: str) -> None:
    """Replace a project's records of a repository's worktrees by one of the repository."""
    for recorded in _records_of(db, checkout):
        if recorded.project == project or not is_in_use(db, recorded.project):
            db.run("DELETE FROM checkouts WHERE folder = ?", (recorded.folder,))
    attach(db, checkout._replace(tree=checkout.folder), project)


def has_unfollowed_files(db: Database, project: str | None = None) -> bool:
    """Tell whether release 0.1 imported files that nothing follows yet: of one project, or any at all."""
    sql = "SELECT 1 FROM origins WHERE ?1 IS NULL OR (path > ?1 || '/' AND path < ?1 || '0') LIMIT 1"
    return bool(db.value(sql, (project,)))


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
    """Rename a project, in a transaction. Each memory gets a version, and the old name leads to the new."""
    from memora_cli.store import origins  # not on a hook's way

    if is_in_use(db, target):  # neither one's consent covers the other's sessions
        db.run("DELETE FROM learning_consents WHERE project IN (?, ?)", (source, target))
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
    add_alias(db, source, target)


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


def _decide(db: Database, checkout: Checkout) -> str:
    """Choose for a repository that is new or has changed: what it was, else by its remotes or its folder."""
    earlier = _earlier_project(db, checkout)
    origin = checkout.origin and canonical(db, checkout.origin)
    upstream = checkout.upstream and canonical(db, checkout.upstream)
    # An older store or export has a shorter name for this origin, unless a repository has taken that.
    short = checkout.short_origin and canonical(db, checkout.short_origin)
    unclaimed = short if short and _has_no_repository(db, short) else None
    for project in (earlier, origin, unclaimed, upstream):
        if project and is_in_use(db, project):
            return project
    return origin or earlier or _name_by_folder(db, checkout)


def _earlier_project(db: Database, checkout: Checkout) -> str | None:
    here = _recorded(db, checkout)
    if here and here.created_ns == checkout.created_ns:
        return here.project
    if moved := _moved_from(db, checkout):
        return moved[0].project
    # A repository that was put back in its place, as from a backup, has new dates but no new remote.
    return here.project if here and here.origin == checkout.origin else None


def _recorded(db: Database, checkout: Checkout) -> _Recorded | None:
    """Return the repository's record. A worktree that has one of its own, until an upgrade, goes by that."""
    found = _select(
        db,
        "folder = ?1 OR (folder = ?2 AND created_ns IS ?3) ORDER BY folder = ?1",
        (checkout.folder, checkout.tree, checkout.created_ns),
    )
    return found[0] if found else None


def _moved_from(db: Database, checkout: Checkout) -> list[_Recorded]:
    """Return the records of this repository's earlier places. A copy has none."""
    moved = []
    for recorded in _select(db, "folder != ? AND created_ns = ?", (checkout.folder, checkout.created_ns)):
        there = checkout_at(Path(recorded.folder))
        if there is None or there.created_ns != checkout.created_ns:
            moved.append(recorded)
    return moved


def _records_of(db: Database, checkout: Checkout) -> list[_Recorded]:
    """Return the records of a repository and of its worktrees, removed ones included."""
    found = _moved_from(db, checkout)
    for recorded in _select(db, "created_ns IS ?", (checkout.created_ns,)):
        there = checkout_at(Path(recorded.folder))
        if there and there.folder == checkout.folder:
            found.append(recorded)
    return found


def _select(db: Database, condition: str, parameters: tuple[object, ...]) -> list[_Recorded]:
    sql = f"SELECT {', '.join(_Recorded._fields)} FROM checkouts WHERE {condition}"
    return [_Recorded(*row) for row in db.rows(sql, parameters)]


def _has_no_repository(db: Database, project: str) -> bool:
    return not db.value("SELECT 1 FROM checkouts WHERE project = ?", (project,))


def _name_by_folder(db: Database, checkout: Checkout) -> str:
    """Return `app`, or where a namesake has that, `work/app` and then `work/app-2`."""
    plain = canonical(db, checkout.name)
    upgraded_ns = db.value("SELECT upgraded_ns FROM projects WHERE name = ?", (plain,))
    was_shared = (checkout.created_ns or 0) < (upgraded_ns or 0)  # release 0.1 took namesakes for one project
    if was_shared or _has_no_repository(db, plain):
        return plain
    longer = f"{Path(checkout.folder).parent.name}/{checkout.name}"
    names = chain([longer], (f"{longer}-{number}" for number in count(2)))
    return next(name for name in names if _has_no_repository(db, canonical(db, name)))
