"""Recording which shown memories helped."""

from collections.abc import Sequence
from typing import NamedTuple

from memora_cli.memory import Scope
from memora_cli.store import log, memories
from memora_cli.store.database import Database


class Use(NamedTuple):
    uri: str
    outcome: str
    """`counted`, `already_counted` or `not_shown`."""


def record(db: Database, query_id: str, names: Sequence[str]) -> list[Use]:
    """Count each memory that the recall showed, once. If a name means nothing, none is counted."""
    uses = []
    with db.write():
        recall = log.find(db, query_id)
        shown = log.shown(db, recall.query_id)
        for name in names:
            # The log comes first, since the memory may have been moved or deleted since.
            named = [(one.memory_id, one.uri) for one in shown if name in (one.memory_id, one.uri)]
            if not named:
                memory = memories.resolve(db, name, Scope(recall.agent, recall.user, recall.project))
                named = [(memory.id, memory.uri)]
            memory_id, uri = named[0]
            if log.mark_used(db, recall.query_id, [memory_id]):
                uses.append(Use(uri, "counted"))
            else:
                was_shown = any(one.memory_id == memory_id for one in shown)
                uses.append(Use(uri, "already_counted" if was_shown else "not_shown"))
    return uses
