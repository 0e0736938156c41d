"""Writing what is derived from a memory: its views, words and graph nodes."""

from collections.abc import Mapping
from typing import NamedTuple

from memora_cli.store.database import Database
from memora_cli.text.digests import digest


class View(NamedTuple):
    """One text that stands for a memory, and gets a vector."""

    kind: str
    text: str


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


def put(db: Database, memory_id: str, entry: IndexEntry, vectors: Mapping[str, bytes]) -> None:
    """Replace a memory's entry. A view whose text is not among `vectors` waits for its vector."""
    key = db.value("SELECT key FROM memories WHERE id = ?", (memory_id,))
    db.run("DELETE FROM views WHERE memory = ?", (key,))
    db.run("DELETE FROM nodes WHERE memory = ?", (key,))
    db.run_many(
        "INSERT INTO views (memory, kind, digest, vector, text) VALUES (?, ?, ?, ?, ?)",
        [(key, view.kind, digest(view.text), vectors.get(view.text), view.text) for view in entry.views],
    )
    db.run_many(
        "INSERT OR IGNORE INTO nodes VALUES (?, ?, ?, ?)",
        [(node.name, node.kind, key, node.label) for node in entry.nodes],
    )
    db.run(
        "INSERT OR REPLACE INTO words (rowid, tokens, grams, heading) VALUES (?, ?, ?, ?)",
        (key, " ".join(entry.words), " ".join(entry.grams), " ".join(entry.heading)),
    )
