"""Reading and writing the rows of memories. Writes belong inside `memories.writer`'s transaction."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal
from unicodedata import normalize

from memora_cli.errors import Conflict, NotFound, StoreDamaged
from memora_cli.memory import FIELDS, LIST_FIELDS, Collection, Memory, Scope, Status, iso, utc_now
from memora_cli.store import versions
from memora_cli.store.database import UNREADABLE, Database, Parameters, Row, damaged, json_list
from memora_cli.store.filters import Filter
from memora_cli.text.digests import digest

PASSAGE_MARK = "#"
"""A document is a row for its summary, and a row for each passage, whose URI adds this and a number."""

_COLUMNS = (*FIELDS, "collection")
_CONTENT = _COLUMNS.index("content")
_MOST_CACHED = 4000
"""The characters of the longest content whose row is kept decoded."""
_SELECT = f"SELECT {', '.join(f'm.{column}' for column in _COLUMNS)} FROM memories AS m"
_IN_SCOPE = "m.agent IS ? AND m.user IS ? AND m.project IS ? AND m.collection = ?"
_NAMED = "(m.id = ?1 OR m.uri IN (?1, ?2, ?3)) AND m.collection = ?4"
_ONCE_NAMED = "m.key IN (SELECT memory FROM former_uris WHERE uri = ?) AND m.collection = ?"
_COPY_IN_TREE = """m.key IN (SELECT b.memory FROM bases AS b JOIN holdings AS h USING (memory)
    WHERE h.tree = ? AND b.original = (SELECT key FROM memories WHERE id = ?))"""
_MOST_NORMALISED = 2000
"""Normalising a run of combining marks takes quadratic time."""
EPISODE_URIS = ("session://", "commit://")
_NOT_FOUND = {
    Collection.MEMORIES: ("memory", "`memora search WORDS` finds memories by their text."),
    Collection.EPISODES: ("episode", "`memora recall WORDS` finds those of this project."),
    Collection.FACTS: ("fact", "`memora knowledge fact list` shows them."),
    Collection.DOCUMENTS: ("document", "`memora knowledge doc list` shows them."),
}
_LATEST_EVENT = "AND m.event_at IS NOT NULL ORDER BY m.event_at DESC, m.key DESC"
_ORDERS = {
    "stored": "m.key",  # needs no sorting, so the first come at once
    "newest": "m.created_at DESC, m.key DESC",
    "uri": "m.uri, m.project, m.agent, m.user",
    "priority": "m.priority, m.updated_at DESC, m.uri",
}


def by_id(db: Database, memory_id: str) -> Memory | None:
    return _first(db, "m.id = ?", (memory_id,))


def by_ids(db: Database, ids: Iterable[str]) -> dict[str, Memory]:
    found = where(db, "m.id IN (SELECT value FROM json_each(?))", (json_list(ids),))
    return {memory.id: memory for memory in found}


def by_uri(
    db: Database, uri: str, scope: Scope, collection: Collection = Collection.MEMORIES
) -> Memory | None:
    """Return the memory that has this URI in exactly this scope."""
    return _first(
        db,
        f"m.uri IN (?, ?, ?) AND {_IN_SCOPE} ORDER BY m.uri != ?1",
        (*_spellings(uri), *scope, collection.value),
    )


def by_content(
    db: Database, text: str, scope: Scope, collection: Collection = Collection.MEMORIES
) -> Memory | None:
    """Return the oldest memory that has this content in exactly this scope."""
    return _first(
        db,
        f"m.digest IN (?, ?, ?) AND {_IN_SCOPE} ORDER BY m.key",
        (*map(digest, _spellings(text)), *scope, collection.value),
    )


def suppressed_with(db: Database, text: str, scope: Scope) -> Memory | None:
    """Return a suppressed memory that has this content in exactly this scope."""
    condition = f"m.digest IN (?, ?, ?) AND {_IN_SCOPE} AND m.status = 'suppressed'"
    return _first(db, condition, (*map(digest, _spellings(text)), *scope, Collection.MEMORIES.value))


def current(db: Database, memory: Memory) -> Memory:
    """Return the present state of a memory that was read earlier. Raise `NotFound` if it is gone."""
    if found := by_id(db, memory.id):
        return found
    raise NotFound(f"{memory.uri} was deleted meanwhile. Nothing was written.")


def resolve(
    db: Database,
    name: str,
    asker: Scope,
    collection: Collection = Collection.MEMORIES,
    *,
    tree: str | None = None,
    visible_only: bool = False,
) -> Memory:
    """Return the memory that an id or URI means: the most specific that the asker sees, else the only one."""
    named = where(db, _NAMED, (*_spellings(name), collection.value))
    named = [memory for memory in named if name in (memory.id, memory.uri)] or named
    if collection is Collection.EPISODES:
        named = [memory for memory in named if (memory.user, memory.project) == (asker.user, asker.project)]
    visible = [memory for memory in named if asker.sees(memory.scope)]
    if not visible:
        former = where(db, _ONCE_NAMED, (name, collection.value))
        visible = _active_if_any([memory for memory in former if asker.sees(memory.scope)])
        named = named or _active_if_any(former)
    if visible:
        fewest_unset = min(memory.scope.count(None) for memory in visible)
        named = [memory for memory in visible if memory.scope.count(None) == fewest_unset]
    elif visible_only or not named:
        noun, advice = _NOT_FOUND.get(collection, _NOT_FOUND[Collection.MEMORIES])
        if collection is Collection.MEMORIES and name.startswith(EPISODE_URIS):
            advice = "An episode cannot be changed. `memora feedback QUERY_ID --wrong URI` quiets one."
        raise NotFound(f"no {noun} has the id or URI {name}. {advice}")
    if len(named) > 1:
        choices = ", ".join(f"{memory.id} ({memory.scope})" for memory in named)
        raise Conflict(f"{name} means {len(named)} memories. Give the id of one: {choices}.")
    [memory] = named
    if tree and name != memory.id:
        return _first(db, _COPY_IN_TREE, (tree, memory.id)) or memory
    return memory


def copies_named(db: Database, uri: str) -> set[str]:
    """Return the ids of the copies that working trees have of the rule with this URI."""
    sql = """SELECT m.id FROM memories AS rule JOIN bases AS b ON b.original = rule.key
        JOIN memories AS m ON m.key = b.memory WHERE rule.uri = ?"""
    return {memory_id for (memory_id,) in db.rows(sql, (uri,))}


def matching(db: Database, filter: Filter, *, order: str = "newest", limit: int = 0) -> Iterator[Memory]:
    """Stream what the filter lets through. A limit of 0 means all."""
    condition, parameters = filter.sql()
    sql = f"{_SELECT} WHERE {condition} ORDER BY {_ORDERS[order]} LIMIT :limit"
    return (_memory(db, row) for row in db.stream(sql, parameters | {"limit": limit or -1}))


def readable(db: Database, filter: Filter, lost: list[int]) -> Iterator[Memory]:
    """Stream by URI what the filter lets through, past any damage. Unreadable rows' keys go to `lost`."""
    condition, parameters = filter.sql()
    condition = f"(({condition}) OR m.collection NOT IN {tuple(map(str, Collection))})"
    try:
        sql = f"SELECT m.key FROM memories AS m NOT INDEXED WHERE {condition} ORDER BY {_ORDERS['uri']}"
        keys = [key for (key,) in db.stream(sql, parameters)]
    except StoreDamaged:  # a page of the table is broken, and an index still knows what lies beyond it
        keys = [key for (key,) in db.stream("SELECT key FROM memories INDEXED BY memories_by_uri")]
    for key in keys:
        try:
            found = where(db, f"m.key = :key AND {condition}", parameters | {"key": key})
        except StoreDamaged:
            lost.append(key)
        else:
            yield from found


def count(db: Database, filter: Filter) -> int:
    condition, parameters = filter.sql()
    return int(db.value(f"SELECT count(*) FROM memories AS m WHERE {condition}", parameters))


def ids(db: Database) -> list[str]:
    """Return the ids of every collection, oldest first."""
    return [memory_id for (memory_id,) in db.rows("SELECT id FROM memories ORDER BY key")]


def documents(db: Database, filter: Filter) -> list[Memory]:
    """Return by URI the summaries of the documents that a filter lets through."""
    condition, parameters = filter.sql()
    return where(db, f"{condition} AND NOT instr(m.uri, '{PASSAGE_MARK}') ORDER BY m.uri", parameters)


def document_of(db: Database, row: Memory) -> Memory:
    """Return the summary of the document that a row belongs to."""
    return by_uri(db, row.uri.partition(PASSAGE_MARK)[0], row.scope, Collection.DOCUMENTS) or row


def document_passages(db: Database, summary: Memory) -> list[Memory]:
    numbered = f"m.uri BETWEEN ?1 || '{PASSAGE_MARK}0' AND ?1 || '{PASSAGE_MARK}:'"
    return where(db, f"{numbered} AND {_IN_SCOPE}", (summary.uri, *summary.scope, summary.collection.value))


def where(db: Database, condition: str, parameters: Parameters) -> list[Memory]:
    """Return the memories for which a condition on `m` holds. It serves the store's other modules."""
    return [_memory(db, row) for row in db.rows(f"{_SELECT} WHERE {condition}", parameters)]


def put(db: Database, memory: Memory, *, channel: str, action: str) -> int:
    """Insert or replace a memory, record this state as its next version, and return its key."""
    record = memory.to_json()
    values = record | {name: json_list(record[name]) for name in LIST_FIELDS}
    values |= {"collection": memory.collection.value, "digest": digest(memory.content)}
    key: int = db.value(
        f"""INSERT INTO memories ({", ".join(values)}) VALUES ({", ".join(f":{name}" for name in values)})
        ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = :{name}" for name in values)} RETURNING key""",
        values,
    )
    if memory.collection is not Collection.EPISODES:  # its source is its history
        number = versions.append(db, memory, channel=channel, action=action)
        _count_change(db, memory, channel, "created" if number == 1 else "updated")
    return key


def remove(db: Database, memory: Memory, *, channel: str) -> None:
    """Delete a memory's row, and with it its versions, links and index entries."""
    if db.run("DELETE FROM memories WHERE id = ?", (memory.id,)):
        _count_change(db, memory, channel, "deleted")


def _count_change(db: Database, memory: Memory, channel: str, kind: str) -> None:
    if memory.collection is Collection.MEMORIES:
        db.run(
            "INSERT INTO changes VALUES (?, ?, ?, ?, ?)",
            (iso(utc_now()), channel, kind, memory.agent, memory.project),
        )


def _active_if_any(found: list[Memory]) -> list[Memory]:
    return [memory for memory in found if memory.status is Status.ACTIVE] or found


def _first(db: Database, condition: str, parameters: Parameters) -> Memory | None:
    return next(iter(where(db, f"{condition} LIMIT 1", parameters)), None)


def _memory(db: Database, row: Row) -> Memory:
    try:
        return _decoded_lately(row) if len(row[_CONTENT]) <= _MOST_CACHED else _decoded(row)
    except UNREADABLE as error:
        raise damaged(db.path, f"memory {row[0]} cannot be read") from error


def _decoded(row: Row) -> Memory:
    record: dict[str, Any] = dict(zip(_COLUMNS, row, strict=True))
    if bytes in map(type, row) or not (record["content"] and record["uri"] and record["created_at"]):
        raise TypeError("a column has lost its type")
    record |= {name: () if record[name] == "[]" else json.loads(record[name]) for name in LIST_FIELDS}
    return Memory.from_json(record | {"collection": Collection(record["collection"])})


_decoded_lately = lru_cache(maxsize=256)(_decoded)  # recall reads the same few dozen rows again and again


def _spellings(text: str) -> tuple[str, str, str]:
    """Return a text as it is, with its accents composed, and with them decomposed."""
    if text.isascii() or len(text) > _MOST_NORMALISED:
        return text, text, text
    return text, normalize("NFC", text), normalize("NFD", text)


def count_by(db: Database, column: Literal["type", "status"], filter: Filter) -> dict[str, int]:
    condition, parameters = filter.sql()
    sql = f"SELECT m.{column}, count(*) FROM memories AS m WHERE {condition} GROUP BY 1"
    return dict(db.rows(sql, parameters))


def earliest(db: Database, filter: Filter) -> str | None:
    """Return when the oldest of these memories was created."""
    condition, parameters = filter.sql()
    first: str | None = db.value(f"SELECT min(m.created_at) FROM memories AS m WHERE {condition}", parameters)
    return first


def name_of(db: Database, memory_id: str, uri: str) -> str:
    """Return the name that works from any folder: the URI, or the id where the URI is shared."""
    sql = "SELECT count(*) FROM memories WHERE uri = ? AND collection IN ('memories', 'episodes')"
    holders = db.value(sql, (uri,))
    return uri if holders == 1 else memory_id


def last_event(db: Database, filter: Filter, now: datetime) -> Memory | None:
    """Return the latest event that has happened by now."""
    condition, parameters = filter.sql()
    return _first(db, f"m.event_at <= :now AND {condition} {_LATEST_EVENT}", parameters | {"now": iso(now)})


def event_before(db: Database, filter: Filter, event: Memory) -> Memory | None:
    """Return the event before another. Of those at the same time, the one stored first happened first."""
    condition, parameters = filter.sql()
    earlier = "(m.event_at, m.key) < (SELECT event_at, key FROM memories WHERE id = :id)"
    return _first(db, f"{earlier} AND {condition} {_LATEST_EVENT}", parameters | {"id": event.id})
