"""What is held back from a memory: passages that recall leaves out, and examples that are never shared."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.memory import Status
from memora_cli.store.database import Database, json_list
from memora_cli.text.digests import digest

_KEY = "(SELECT key FROM memories WHERE id = {})"


class HiddenPassage(NamedTuple):
    """A passage that recall leaves out, while the rest of its memory can show."""

    key: str
    status: Status
    text: str
    successor: str | None = None
    """The id of the memory that supersedes it."""


def passage_keys(db: Database, memory_ids: Iterable[str]) -> dict[str, set[str]]:
    """Return the `Passage.key` of each hidden passage, by memory id. A memory with none is left out.

    A passage shows again while its successor is out of its file, as on a branch that lacks it.
    """
    found: dict[str, set[str]] = {}
    for memory_id, key in db.rows(
        """SELECT m.id, passage FROM memories AS m CROSS JOIN hidden_passages ON memory = m.key
        WHERE m.id IN (SELECT value FROM json_each(?))
        AND NOT EXISTS (SELECT 1 FROM bases AS b WHERE b.memory = successor AND b.departed)""",
        (json_list(memory_ids),),
    ):
        found.setdefault(memory_id, set()).add(key)
    return found


def passages_of(db: Database, memory_id: str) -> list[HiddenPassage]:
    """Return a memory's hidden passages, with those that only an earlier text of it had."""
    rows = db.rows(
        f"""SELECT passage, h.status, text, m.id FROM hidden_passages AS h
        LEFT JOIN memories AS m ON m.key = successor WHERE memory = {_KEY.format("?")}""",
        (memory_id,),
    )
    return [HiddenPassage(key, Status(status), text, successor) for key, status, text, successor in rows]


def superseded_by(db: Database, successor_id: str) -> list[tuple[str, HiddenPassage]]:
    """Return the passages that a memory supersedes, each after the id of the memory that holds it."""
    rows = db.rows(
        f"""SELECT m.id, passage, h.status, text FROM hidden_passages AS h
        JOIN memories AS m ON m.key = memory WHERE successor = {_KEY.format("?")}""",
        (successor_id,),
    )
    return [(id, HiddenPassage(key, Status(status), text, successor_id)) for id, key, status, text in rows]


def hide(db: Database, memory_id: str, passage: HiddenPassage) -> None:
    db.run(
        f"""INSERT OR REPLACE INTO hidden_passages
        SELECT key, ?2, ?3, ?4, {_KEY.format("?5")} FROM memories WHERE id = ?1""",
        (memory_id, passage.key, passage.status.value, passage.text, passage.successor),
    )


def reveal(db: Database, memory_id: str, key: str) -> None:
    db.run(f"DELETE FROM hidden_passages WHERE memory = {_KEY.format('?')} AND passage = ?", (memory_id, key))


def nearest_key(db: Database, memory_id: str, other_id: str) -> str | None:
    """Return the key of the other memory's passage whose vector is nearest to a memory's own."""
    key: str | None = db.value(
        f"""SELECT v.passage FROM views AS own, views AS v
        WHERE own.memory = {_KEY.format("?")} AND own.kind = 'gist' AND own.vector IS NOT NULL
        AND v.memory = {_KEY.format("?")} AND v.kind = 'passage' AND v.vector IS NOT NULL
        ORDER BY vec_distance_cosine(own.vector, v.vector) LIMIT 1""",
        (memory_id, other_id),
    )
    return key


def keep_private(db: Database, example: str) -> None:
    """Note that an example's text is a prompt of the user's, before it is added to a memory."""
    db.run("INSERT OR IGNORE INTO private_examples VALUES (?)", (_digest(example),))


def is_private(db: Database, example: str) -> bool:
    return bool(db.value("SELECT 1 FROM private_examples WHERE digest = ?", (_digest(example),)))


def _digest(example: str) -> bytes:
    return digest(" ".join(example.split()))
