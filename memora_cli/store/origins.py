"""Which file holds each imported memory, and what that file last said of it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from memora_cli.fields import clean_fields
from memora_cli.memory import Memory
from memora_cli.store import memories
from memora_cli.store.database import Database, Row, json_list
from memora_cli.store.sources import Location
from memora_cli.text.safe import plain

Kind = Literal["rule", "shared", "record"]
"""From Markdown that people wrote, from a file of the team's folder, or from a row of data."""

_KEY = "(SELECT key FROM memories WHERE id = {})"
_BELOW = """h.tree = :tree AND h.scope = :scope
    AND h.path BETWEEN iif(:path = '.', '', :path) AND iif(:path = '.', char(0x10ffff), :path || '0')
    AND (:path IN (h.path, '.') OR substr(h.path, 1, length(:path) + 1) = :path || '/')"""
"""A place and all below it. The range lets the primary key find them."""
_HOLDINGS = """SELECT h.tree, h.path, h.scope, m.id, h.name, h.cue_file
    FROM holdings AS h JOIN memories AS m ON m.key = h.memory"""
_PROSE = f"{_HOLDINGS} JOIN bases AS b ON b.memory = m.key WHERE b.kind != 'record'"
_BASES = """SELECT m.id, b.kind, b.fields, o.id, b.departed, b.pruned, b.conflicts, b.corrections
    FROM bases AS b JOIN memories AS m ON m.key = b.memory LEFT JOIN memories AS o ON o.key = b.original"""


class Holding(NamedTuple):
    """A file holds a memory."""

    place: Location
    memory_id: str
    name: str = ""
    """Stands for the file in URIs."""
    cue_file: str | None = None
    """The file of the team's folder that has the memory's cues."""


class Base(NamedTuple):
    """What a memory's file last said of it, against which both sides' changes are told."""

    kind: Kind
    fields: dict[str, Any]
    original: str | None = None
    """For a working tree's own copy of a memory, the id of that memory."""
    departed: bool = False
    """No file holds it any more."""
    pruned: bool = False
    """It was archived because it departed."""
    conflicts: Mapping[str, Any] = {}
    """The fields that both sides had changed, with the values that won."""
    corrections: Mapping[str, str] = {}
    """The corrected texts that a conflict displaced, by the digest of the text that each corrected."""


class Held(NamedTuple):
    """A memory with the Markdown file that holds it."""

    memory: Memory
    base: Base
    holding: Holding


def hold(db: Database, holding: Holding) -> None:
    db.run(
        "INSERT OR REPLACE INTO holdings SELECT ?1, ?2, ?3, key, ?5, ?6 FROM memories WHERE id = ?4",
        (*holding.place, holding.memory_id, holding.name, holding.cue_file),
    )


def release(db: Database, holding: Holding) -> None:
    db.run(
        f"DELETE FROM holdings WHERE tree = ? AND path = ? AND scope = ? AND memory = {_KEY.format('?')}",
        (*holding.place, holding.memory_id),
    )


def holdings_of(db: Database, memory_id: str) -> list[Holding]:
    return list(map(_holding, db.rows(f"{_HOLDINGS} WHERE m.id = ?", (memory_id,))))


def prose_in(db: Database, tree: str) -> list[Holding]:
    """Return what a working tree's rule files and team folder hold, oldest memory first."""
    return list(map(_holding, db.rows(f"{_PROSE} AND h.tree = ? ORDER BY m.key", (tree,))))


def held_in(db: Database, tree: str) -> list[Held]:
    """Return the same with each memory and its base."""
    holdings = prose_in(db, tree)
    bases = bases_of(db, [holding.memory_id for holding in holdings])
    found = memories.by_ids(db, bases)
    return [Held(found[holding.memory_id], bases[holding.memory_id], holding) for holding in holdings]


def prose_at(db: Database, file: Location) -> list[Holding]:
    """Return what one Markdown file holds."""
    return list(map(_holding, db.rows(f"{_PROSE} AND h.tree = ? AND h.path = ? AND h.scope = ?", file)))


def rule_files(db: Database) -> list[Location]:
    """Return the places of the Markdown files that hold any rule."""
    sql = """SELECT DISTINCT h.tree, h.path, h.scope
        FROM bases AS b CROSS JOIN holdings AS h ON h.memory = b.memory WHERE b.kind = 'rule'"""
    return [Location(*row) for row in db.rows(sql)]


def path_rules(db: Database, tree: str, folder: str, personal_folder: str) -> list[tuple[str, list[str]]]:
    """Return the rule files in a tree's folders of some name, or in one folder outside, with their globs."""
    sql = """SELECT DISTINCT h.path, b.fields -> 'paths' AS globs
        FROM holdings AS h CROSS JOIN bases AS b ON b.memory = h.memory
        WHERE ((h.tree = ?1 AND ?1 != '' AND instr('/' || h.path, '/' || ?2 || '/'))
            OR (h.tree = '' AND h.path BETWEEN ?3 || '/' AND ?3 || '0'))
        AND globs IS NOT NULL"""
    return [(path, json.loads(globs)) for path, globs in db.rows(sql, (tree, folder, personal_folder))]


def records_at(db: Database, place: Location) -> Iterator[Holding]:
    """Stream what the data files at a place hold of active memories."""
    sql = f"""{_HOLDINGS} LEFT JOIN bases AS b ON b.memory = m.key
        WHERE {_BELOW} AND ifnull(b.kind, 'record') = 'record' AND m.status = 'active'"""
    return map(_holding, db.stream(sql, place._asdict()))


def count_at(db: Database, place: Location) -> int:
    return int(db.value(f"SELECT count(*) FROM holdings AS h WHERE {_BELOW}", place._asdict()))


def projects_at(db: Database, place: Location) -> set[str | None]:
    """Return the projects of the memories that a place holds, with None for global ones."""
    sql = f"SELECT DISTINCT project FROM holdings AS h JOIN memories ON key = h.memory WHERE {_BELOW}"
    return {project for (project,) in db.rows(sql, place._asdict())}


def release_all(db: Database, place: Location) -> None:
    """Let go of the memories that a place holds. Those that no other file holds become ordinary ones."""
    db.run(
        f"""DELETE FROM bases WHERE memory IN (SELECT memory FROM holdings AS h WHERE {_BELOW})
        AND NOT EXISTS (SELECT 1 FROM holdings AS h WHERE h.memory = bases.memory AND NOT ({_BELOW}))""",
        place._asdict(),
    )
    db.run(f"DELETE FROM holdings AS h WHERE {_BELOW}", place._asdict())


def hand_over(db: Database, old_tree: str, new_tree: str) -> None:
    """Give what a vanished working tree held to another."""
    db.run("UPDATE OR IGNORE holdings SET tree = ? WHERE tree = ?", (new_tree, old_tree))
    db.run("DELETE FROM holdings WHERE tree = ?", (old_tree,))


def move_out(db: Database, source: Location, scope: str) -> None:
    """Have the files of a source hold their memories by their absolute paths, under another scope."""
    sql = f"""UPDATE OR REPLACE holdings AS h SET tree = '', path = tree || '/' || path, scope = :new
        WHERE {_BELOW}"""
    db.run(sql, source._asdict() | {"new": scope})


def name_of(db: Database, place: Location) -> str | None:
    sql = "SELECT name FROM holdings WHERE tree = ? AND path = ? AND scope = ? LIMIT 1"
    name: str | None = db.value(sql, place)
    return name


def paths_named(db: Database, scope: str, name: str) -> list[str]:
    sql = "SELECT DISTINCT path FROM holdings WHERE name = ? AND scope = ? AND tree = ''"
    return [path for (path,) in db.rows(sql, (name, scope))]


def files_of(db: Database, memory_ids: Iterable[str]) -> dict[str, str]:
    """Return the file that holds each memory, by id: relative to its repository, or else absolute."""
    sql = f"SELECT id, path FROM ({_HOLDINGS} WHERE m.id IN (SELECT value FROM json_each(?)))"
    return dict(db.rows(sql, (json_list(memory_ids),)))


def from_rule_files(db: Database) -> set[str]:
    """Return the ids of the memories that came from Markdown which people wrote."""
    rows = db.rows(
        """SELECT id FROM memories WHERE key IN (SELECT memory FROM bases WHERE kind = 'rule'
        UNION SELECT memory FROM origins WHERE path LIKE '%.md' OR path LIKE '%.mdc')"""
    )
    return {memory_id for (memory_id,) in rows}


def base_of(db: Database, memory_id: str) -> Base | None:
    return _bases(db, "m.id = ?", memory_id).get(memory_id)


def bases_of(db: Database, memory_ids: Iterable[str]) -> dict[str, Base]:
    return _bases(db, "m.id IN (SELECT value FROM json_each(?))", json_list(memory_ids))


def departed(db: Database, projects: Iterable[str | None]) -> list[str]:
    """Return the ids of some projects' memories that have left their Markdown files."""
    condition = "b.departed AND b.kind != 'record' AND m.project IS ?"
    return [memory_id for project in projects for memory_id in _bases(db, condition, project)]


def in_conflict(db: Database) -> dict[str, Base]:
    return _bases(db, "b.conflicts != '{}' AND NOT b.departed")


def corrected(db: Database) -> list[str]:
    """Return the ids of the memories whose text is not the one that their file has."""
    sql = """SELECT m.id FROM bases AS b JOIN memories AS m ON m.key = b.memory
        WHERE NOT b.departed AND b.fields ->> 'content' != m.content ORDER BY m.key"""
    return [memory_id for (memory_id,) in db.rows(sql)]


def copies_of(db: Database, memory_id: str) -> list[str]:
    """Return the ids of the copies that working trees have of a memory."""
    return list(_bases(db, f"b.original = {_KEY.format('?')}", memory_id))


def put_base(db: Database, memory_id: str, base: Base) -> None:
    parts = (base.conflicts, base.corrections, base.fields)
    texts = (json.dumps(plain(dict(part)), ensure_ascii=False) for part in parts)
    db.run(
        f"""INSERT OR REPLACE INTO bases
        SELECT key, ?2, {_KEY.format("?3")}, ?4, ?5, ?6, ?7, ?8 FROM memories WHERE id = ?1""",
        (memory_id, base.kind, base.original, base.departed, base.pruned, *texts),
    )


def keep_merged_state(db: Database, memory_id: str, theirs: Memory) -> None:
    """Note the state that an export gave, after it was merged into the memory's last version."""
    db.run(
        """INSERT OR REPLACE INTO merged_states SELECT memory, max(number), ? FROM versions
        WHERE memory = (SELECT key FROM memories WHERE id = ?)""",
        (json.dumps(theirs.to_json(), ensure_ascii=False), memory_id),
    )


def merged_state(db: Database, memory_id: str) -> tuple[int, Memory] | None:
    """Return how many versions came before the last merge with an export, and the state that it gave."""
    rows = db.rows(
        f"SELECT number, record FROM merged_states WHERE memory = {_KEY.format('?')}", (memory_id,)
    )
    return (rows[0][0] - 1, Memory.from_json(json.loads(rows[0][1]))) if rows else None


def keep_former_uri(db: Database, memory_id: str, uri: str) -> None:
    db.run("INSERT OR IGNORE INTO former_uris SELECT ?, key FROM memories WHERE id = ?", (uri, memory_id))


def copy_feedback(db: Database, from_id: str, to_id: str) -> None:
    columns = """query_id, verdict, inferred, by_model, at, channel, agent, user, project,
        kind, embedder, vector, words, prompt"""
    db.run(
        f"""INSERT OR IGNORE INTO feedback (memory, {columns})
        SELECT {_KEY.format("?")}, {columns} FROM feedback WHERE memory = {_KEY.format("?")}""",
        (to_id, from_id),
    )


def old_imports(db: Database) -> list[tuple[str, str]]:
    """Return the scope and path of each file that release 0.1 imported, and that hasn't been met since.

    The path of a file in a repository starts with the project's name.
    """
    return [(scope, path) for scope, path in db.rows("SELECT DISTINCT scope, path FROM origins")]


def take_old_import(db: Database, scope: str, path: str) -> list[tuple[str, str]]:
    """Remove what release 0.1 noted of a file, and return each memory's id with the file's name in URIs."""
    rows = db.rows(
        """DELETE FROM origins WHERE scope = ? AND path = ?
        RETURNING (SELECT id FROM memories WHERE key = memory), name""",
        (scope, path),
    )
    return [(memory_id, name) for memory_id, name in rows]


def rename_project(db: Database, old: str, new: str) -> None:
    """Rewrite the texts that have a project's name inside them, and have its working trees read again."""
    db.run("UPDATE sources SET stamps = '{}' WHERE tree != '' AND project = ?", (new,))
    db.run(
        "UPDATE bases SET fields = json_set(fields, '$.project', ?2) WHERE fields ->> 'project' = ?1",
        (old, new),
    )
    for table in ("origins", "sources", "holdings"):
        db.run(
            f"""UPDATE OR REPLACE {table} SET scope = substr(scope, 1, length(scope) - length(?1)) || ?2
            WHERE substr(scope, -length('project ' || ?1)) = 'project ' || ?1""",
            (old, new),
        )
    db.run(
        """UPDATE OR REPLACE origins SET path = ?2 || substr(path, length(?1) + 1)
        WHERE instr(path, ?1 || '/') = 1""",
        (old, new),
    )


def _holding(row: Row) -> Holding:
    return Holding(Location(*row[:3]), *row[3:])


def _bases(db: Database, condition: str, *parameters: str | None) -> dict[str, Base]:
    found = {}
    for row in db.rows(f"{_BASES} WHERE {condition} ORDER BY m.key", parameters):
        memory_id, kind, given, original, has_left, pruned, won, corrections = row
        fields, conflicts = (clean_fields(json.loads(text)) for text in (given, won))
        found[memory_id] = Base(
            kind, fields, original, bool(has_left), bool(pruned), conflicts, json.loads(corrections)
        )
    return found
