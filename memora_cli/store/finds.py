"""What learning keeps: which messages it has read, the finds that wait for review, and all evidence."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from memora_cli.errors import Conflict
from memora_cli.memory import Memory, Scope, Status, iso
from memora_cli.store import memories
from memora_cli.store.conversations import KEY
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter

EXTRACTED = "extracted"
"""The action, in a memory's history, of a version that no person wrote or approved."""
SUPERSEDED = "superseded"
RETIRED = "retired: "
"""The start of the action by which a lesson was archived. The reason follows."""
REJECTED = "you rejected it"
"""The doubt of a find that waits no more. It is kept so that it is not learned again."""
HABIT = "habit"
"""The tag of a one-line memory that a session needs before any prompt or command calls for it."""
HABIT_CHARS = 200
_HABIT_SESSIONS = 3

_UNTOUCHED = f"""m.key NOT IN (SELECT memory FROM holdings) AND NOT EXISTS (SELECT 1 FROM versions
    WHERE memory = m.key AND action NOT IN ('{EXTRACTED}', '{SUPERSEDED}', 'enriched')
    AND action NOT LIKE '{RETIRED}%')"""
"""No person has written, approved or shared the memory `m`."""


class Mark(IntEnum):
    """How far learning has read a message or a fix."""

    READ = 0
    UNREAD = 1
    SKIMMED = 2
    """The rules have looked at it, and a model has yet to."""


class Place(NamedTuple):
    """A message or, where `fix` is set, the fixed command that followed it."""

    conversation: str
    number: int
    fix: str = ""


class FindAction(StrEnum):
    """What storing a find does to the memories."""

    ADD = "add"
    UPDATE = "update"
    SUPERSEDE = "supersede"
    NOTHING = "nothing"


class Find(NamedTuple):
    """Something worth remembering, and how it stands to what is already known."""

    memory: Memory
    evidence: Mapping[Place, str]
    """Each place that it rests on, with the words that were quoted from there, if any."""
    action: FindAction = FindAction.ADD
    target: Memory | None = None
    """The memory that it updates, supersedes or repeats."""
    doubt: str | None = None
    """Why a person should judge it first."""

    @property
    def messages(self) -> tuple[int, ...]:
        """The numbers of the messages that it rests on in its own conversation."""
        own = (place for place in self.evidence if place.conversation == self.memory.conversation)
        return tuple(sorted(place.number for place in own if not place.fix))

    @property
    def sessions(self) -> int:
        """The number of conversations that it rests on."""
        return len({place.conversation for place in self.evidence})

    def to_json(self) -> dict[str, Any]:
        verdict = {"action": self.action, "target": self.target, "doubt": self.doubt}
        return self.memory.to_json() | {"uri": self.memory.uri or None, "messages": self.messages} | verdict


class Extraction(NamedTuple):
    """What one extraction read and found."""

    conversation: str
    dry_run: bool
    read: int
    pending: int
    """The messages that a failure left for next time."""
    finds: list[Find]
    llm_calls: int
    error: str | None

    @property
    def memories(self) -> list[Find]:
        """All that is new, whether it is stored or waits for review."""
        return [find for find in self.finds if find.action is not FindAction.NOTHING]

    @property
    def stored(self) -> list[Find]:
        return [find for find in self.memories if not find.doubt]

    @property
    def waiting(self) -> list[Find]:
        return [find for find in self.finds if find.doubt]

    @property
    def known(self) -> list[Find]:
        return [find for find in self.finds if find.action is FindAction.NOTHING]

    def to_json(self) -> dict[str, Any]:
        lists = {
            "count": len(self.memories),
            "stored": len(self.stored),
            "waiting": len(self.waiting),
            "memories": self.memories,
            "known": self.known,
        }
        return {name: value for name, value in self._asdict().items() if name != "finds"} | lists


class SessionRecall(NamedTuple):
    query_id: str
    at: datetime
    prompt: str | None
    action: str | None
    """The kind of action, where it was not for a prompt."""
    shown: list[str]


def habits(db: Database, filter: Filter) -> list[Memory]:
    """Return the active habits that a filter lets through: the most repeated first, and else the latest.

    A short lesson that keeps coming up, and that no file calls for, is one even without the tag.
    """
    condition, parameters = filter._replace(statuses=(Status.ACTIVE,)).sql()
    tagged = f"'{HABIT}' COLLATE NOCASE IN (SELECT value FROM json_each(m.tags))"
    sessions = "(SELECT count(DISTINCT conversation) FROM evidence WHERE memory = m.key)"
    repeated = f"length(m.content) <= {HABIT_CHARS} AND m.paths = '[]' AND {sessions} >= {_HABIT_SESSIONS}"
    return memories.where(
        db,
        f"""{condition} AND (m.conversation IS NOT NULL OR m.tags LIKE '%{HABIT}%')
        AND ({tagged} OR (m.conversation IS NOT NULL AND {repeated}))
        ORDER BY {sessions} DESC, m.event_at DESC, m.key""",
        parameters,
    )


def marks(db: Database, conversation_id: str) -> dict[Place, Mark]:
    """Return the read mark of each message and fix of a conversation."""
    rows = db.rows(
        f"""SELECT number, '', pending FROM messages WHERE conversation = {KEY}
        UNION ALL SELECT number, fix, pending FROM incidents WHERE conversation = {KEY} AND fix != ''""",
        (conversation_id, conversation_id),
    )
    return {Place(conversation_id, number, fix): Mark(mark) for number, fix, mark in rows}


def mark(db: Database, places: Iterable[Place], new: Mark) -> None:
    """Record how far these places have been read."""
    condition = f"conversation = {KEY} AND number = ?"
    for place in places:
        if place.fix:
            db.run(f"UPDATE incidents SET pending = {new.value} WHERE {condition} AND fix = ?", place)
        else:
            db.run(f"UPDATE messages SET pending = {new.value} WHERE {condition}", place[:2])


def unread_turns(db: Database, conversation_id: str) -> int:
    """Count the user's messages that neither a model nor the rules have read."""
    sql = f"SELECT count(*) FROM messages WHERE conversation = {KEY} AND role = 'user' AND pending = 1"
    return int(db.value(sql, (conversation_id,)))


def hold(db: Database, find: Find) -> None:
    """Keep a find for review, under the id that its memory would have."""
    memory = find.memory
    target_id = find.target.id if find.target else None
    db.run(
        f"""INSERT INTO finds (id, conversation, target, action, doubt, record)
        VALUES (?, {KEY}, (SELECT key FROM memories WHERE id = ?), ?, ?, ?)""",
        (memory.id, memory.conversation, target_id, find.action.value, find.doubt, _record(memory)),
    )
    add_evidence(db, memory.id, find.evidence)


def rewrite(db: Database, find: Find) -> None:
    """Store a waiting find's changed memory and doubt."""
    sql = "UPDATE finds SET record = ?, doubt = ? WHERE id = ?"
    if not db.run(sql, (_record(find.memory), find.doubt, find.memory.id)):
        raise Conflict(f"{find.memory.id} has just been reviewed by someone else.")


def remove(db: Database, find_id: str) -> None:
    """Drop a waiting find with its evidence."""
    if not db.run("DELETE FROM finds WHERE id = ?", (find_id,)):
        raise Conflict(f"{find_id} has just been reviewed by someone else.")


def waiting(db: Database, *, rejected: bool = False) -> list[Find]:
    """Return the waiting finds, or the rejected: those from the most conversations first, else the oldest.

    One whose target is gone has become a plain addition.
    """
    rows = db.rows(
        """SELECT f.id, f.record, iif(m.id IS NULL, 'add', f.action), m.id, f.doubt
        FROM finds AS f LEFT JOIN memories AS m ON m.key = f.target WHERE (f.doubt = ?) = ?
        ORDER BY (SELECT max(1, count(DISTINCT conversation)) FROM evidence WHERE find = f.key) DESC,
            f.key""",
        (REJECTED, rejected),
    )
    targets = memories.by_ids(db, [row[3] for row in rows])
    found = []
    for find_id, record, action, target_id, doubt in rows:
        memory = Memory.from_json(json.loads(record))
        found.append(
            Find(memory, evidence_of(db, find_id), FindAction(action), targets.get(target_id), doubt)
        )
    return found


def lessons(db: Database) -> list[Memory]:
    """Return the memories that came from conversations, whatever their status."""
    return memories.where(db, "m.conversation IS NOT NULL AND m.collection = 'memories'", ())


def superseded_by(db: Database, memory_id: str) -> list[Memory]:
    """Return the archived memories that this one has superseded."""
    linked = "SELECT target FROM links JOIN memories ON key = source WHERE id = ? AND kind = 'supersedes'"
    return memories.where(db, f"m.status = 'archived' AND m.key IN ({linked})", (memory_id,))


def unreviewed(db: Database, filter: Filter) -> list[Find]:
    """Return the lessons that became memories by themselves and that no person has touched, newest first."""
    condition, parameters = filter.sql()
    condition += f" AND m.conversation IS NOT NULL AND {_UNTOUCHED}"
    found = memories.where(db, f"{condition} ORDER BY m.updated_at DESC, m.key DESC", parameters)
    return [Find(memory, evidence_of(db, memory.id)) for memory in found]


def rejected(db: Database, asker: Scope) -> list[Memory]:
    """Return the finds that were rejected, and the lessons that were suppressed, in an asker's sight."""
    found = [find.memory for find in waiting(db, rejected=True)]
    found += [memory for memory in lessons(db) if memory.status is Status.SUPPRESSED]
    return [memory for memory in found if asker.sees(memory.scope)]


def last_used(db: Database, memory_id: str, *, is_habit: bool) -> datetime:
    """Return when a lesson was last written, said again or of help. A habit helps by being given."""
    at = db.value(
        """SELECT max(at) FROM (
            SELECT updated_at AS at, key AS memory FROM memories
            UNION ALL SELECT at, memory FROM evidence JOIN messages USING (conversation, number)
            UNION ALL SELECT at, memory FROM feedback WHERE verdict != 'wrong'
            UNION ALL SELECT at, memory FROM session_record WHERE :is_habit
        ) WHERE memory = (SELECT key FROM memories WHERE id = :id)""",
        {"id": memory_id, "is_habit": is_habit},
    )
    return datetime.fromisoformat(at)


def sessions_read(db: Database, scope: Scope, since: datetime) -> int:
    """Count a scope's conversations with a message since then that a model has read."""
    sql = """SELECT count(*) FROM conversations AS c WHERE (agent, user, project) IS (?, ?, ?) AND EXISTS (
        SELECT 1 FROM messages WHERE conversation = c.key AND role = 'user' AND pending = 0 AND at >= ?)"""
    return int(db.value(sql, (*scope, iso(since))))


def recalls_in(db: Database, session: str) -> list[SessionRecall]:
    """Return a session's logged recalls in their order, each with the ids of what it showed."""
    rows = db.rows(
        """SELECT query_id, at, prompt, action,
            (SELECT json_group_array(memory_id) FROM shown WHERE recall = r.key)
        FROM recalls AS r WHERE session = ? ORDER BY key""",
        (session,),
    )
    return [
        SessionRecall(query_id, datetime.fromisoformat(at), prompt, action, json.loads(shown))
        for query_id, at, prompt, action, shown in rows
    ]


def add_evidence(db: Database, owner_id: str, evidence: Mapping[Place, str]) -> None:
    """Add to what the memory or the waiting find with this id rests on. One that is gone gains nothing."""
    memory = db.value("SELECT key FROM memories WHERE id = ?", (owner_id,))
    find = None if memory else db.value("SELECT key FROM finds WHERE id = ?", (owner_id,))
    if memory or find:
        db.run_many(
            """INSERT INTO evidence SELECT ?1, ?2, key, ?4, ?5, ?6 FROM conversations WHERE id = ?3
            ON CONFLICT DO UPDATE SET quote = excluded.quote WHERE quote = ''""",
            [(memory, find, *place, quote) for place, quote in evidence.items()],
        )


def evidence_of(db: Database, owner_id: str) -> dict[Place, str]:
    """Return the places that a memory or a waiting find rests on, with their quotes, in the order found."""
    rows = db.rows(
        """SELECT c.id, number, fix, quote FROM evidence AS e JOIN conversations AS c ON c.key = conversation
        WHERE memory = (SELECT key FROM memories WHERE id = ?1)
            OR find = (SELECT key FROM finds WHERE id = ?1)
        ORDER BY e.rowid""",
        (owner_id,),
    )
    return {Place(*place): quote for *place, quote in rows}


def resting_on(db: Database, conversation_id: str) -> dict[Place, list[Memory]]:
    """Return the memories that rest on each place of a conversation."""
    rows = db.rows(
        f"""SELECT number, fix, id FROM evidence AS e JOIN memories AS m ON m.key = e.memory
        WHERE e.conversation = {KEY} ORDER BY m.key""",
        (conversation_id,),
    )
    by_id = memories.by_ids(db, [row[2] for row in rows])
    found: dict[Place, list[Memory]] = {}
    for number, fix, memory_id in rows:
        found.setdefault(Place(conversation_id, number, fix), []).append(by_id[memory_id])
    return found


def last_said(db: Database, places: Iterable[Place]) -> datetime | None:
    """Return when the latest of these messages was sent."""
    sql = f"SELECT at FROM messages WHERE conversation = {KEY} AND number = ?"
    times = [db.value(sql, (place.conversation, place.number)) for place in places]
    return max(map(datetime.fromisoformat, filter(None, times)), default=None)


def only_extracted(db: Database, memory_id: str) -> bool:
    """Tell whether no person has written, approved or shared this memory."""
    return bool(db.value(f"SELECT 1 FROM memories AS m WHERE id = ? AND {_UNTOUCHED}", (memory_id,)))


def _record(memory: Memory) -> str:
    return json.dumps(memory.to_json(), ensure_ascii=False)
