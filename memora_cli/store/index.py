"""Writing what is derived from a memory: its views, words and graph nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from memora_cli.store.database import Database, json_list
from memora_cli.text.digests import digest


class View(NamedTuple):
    """One text that stands for a memory, and gets a vector."""

    kind: str
    text: str
    passage: str | None = None
    """The key of the passage that it stands for, or that an example calls for."""
    words: str | None = None
    """The tokens of a passage or an example: words, a tab, and Han characters and pairs."""

    def worded(self, words: Sequence[str], grams: Sequence[str]) -> "View":
        return self._replace(words=" ".join(words) + "\t" + " ".join(dict.fromkeys(grams)))


class Node(NamedTuple):
    """A term, topic or participant, which memories can share."""

    kind: str
    name: str
    label: str


class IndexEntry(NamedTuple):
    """All that the indexes hold for one memory."""

    views: list[View]
    words: list[str]
    grams: list[str]
    heading: list[str]
    """The words of its title and its participants."""
    nodes: list[Node]
    anchors: set[str]
    """A word of each of its paths and commands."""


def put(db: Database, memory_id: str, entry: IndexEntry, vectors: Mapping[str, bytes]) -> None:
    """Replace a memory's entry. A view whose text is not among `vectors` waits for its vector."""
    sql = "SELECT key, collection = 'episodes' FROM memories WHERE id = ?"
    [(key, is_episode)] = db.rows(sql, (memory_id,))
    for table in ("views", "nodes", "anchors", "outdated"):
        db.run(f"DELETE FROM {table} WHERE memory = ?", (key,))
    db.run_many(
        """INSERT INTO views (memory, of_episode, digest, vector, kind, text, passage, words)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        [(key, is_episode, digest(view.text), vectors.get(view.text), *view) for view in entry.views],
    )
    db.run_many("INSERT INTO anchors VALUES (?, ?)", [(name, key) for name in entry.anchors])
    db.run_many(
        "INSERT OR IGNORE INTO nodes VALUES (?, ?, ?, ?)",
        [(node.name, node.kind, key, node.label) for node in entry.nodes],
    )
    table = "episode_words" if is_episode else "words"
    db.run(
        f"INSERT OR REPLACE INTO {table} (rowid, tokens, grams, heading) VALUES (?, ?, ?, ?)",
        (key, " ".join(entry.words), " ".join(entry.grams), " ".join(entry.heading)),
    )


def outdated(db: Database, limit: int = -1) -> list[str]:
    """Return the ids of memories whose passages have yet to be indexed, the newest first."""
    sql = """SELECT m.id FROM outdated CROSS JOIN memories AS m ON m.key = outdated.memory
        ORDER BY memory DESC LIMIT ?"""
    return [memory_id for (memory_id,) in db.rows(sql, (limit,))]


def rule_ids(db: Database, memory_ids: Iterable[str]) -> set[str]:
    """Return those of the memories that come from a rule file or a decision record."""
    rows = db.rows(
        """SELECT id FROM memories AS m WHERE id IN (SELECT value FROM json_each(?))
        AND EXISTS (SELECT 1 FROM bases WHERE memory = m.key AND kind = 'rule')""",
        (json_list(memory_ids),),
    )
    return {memory_id for (memory_id,) in rows}
