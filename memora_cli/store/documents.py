"""A document is a row for its summary, and a row for each passage, whose URI adds `#` and a number."""

from memora_cli.memory import Collection, Memory, Scope
from memora_cli.store import memories
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter

PASSAGE = "#"


def heads(db: Database, owner: Scope) -> list[Memory]:
    """Return the summaries of the documents that carry each part set here."""
    condition, parameters = Filter(owner=owner, collections=(Collection.DOCUMENTS,)).sql()
    return memories.where(db, f"{condition} AND NOT instr(m.uri, '{PASSAGE}') ORDER BY m.uri", parameters)


def head_of(db: Database, row: Memory) -> Memory | None:
    return memories.by_uri(db, row.uri.partition(PASSAGE)[0], row.scope, Collection.DOCUMENTS)


def passages(db: Database, head: Memory) -> list[Memory]:
    return memories.where(
        db,
        f"""m.uri BETWEEN ?1 || '{PASSAGE}0' AND ?1 || '{PASSAGE}:'
        AND m.agent IS ? AND m.user IS ? AND m.project IS ? AND m.collection = ?""",
        (head.uri, *head.scope, Collection.DOCUMENTS.value),
    )
