"""Judging what memora is unsure of, and deriving relations and summaries."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from memora_cli.errors import Conflict, NotFound
from memora_cli.memory import Status
from memora_cli.store import conversations, evolution, review_queue
from memora_cli.store.conversations import Message
from memora_cli.store.evolution import Projection, Relation, RelationState
from memora_cli.store.review_queue import Find, FindAction
from memora_cli.workspace import Workspace
from memora_cli.write import writer

if TYPE_CHECKING:
    from memora_cli.evolution import Evolved

Item = Find | Relation | Projection


class PendingFind(NamedTuple):
    """A find that waits, with the messages to judge it by."""

    find: Find
    evidence: list[Message]

    def to_json(self) -> dict[str, Any]:
        return self.find.to_json() | {"evidence": self.evidence}


class Review(NamedTuple):
    """What waits for a person."""

    finds: list[PendingFind]
    relations: list[Relation]


class ReviewOutcome(NamedTuple):
    """What accepting or rejecting one item did."""

    id: str
    kind: str
    """`find`, `relation` or `projection`."""
    outcome: str
    """`accepted` or `rejected`; for a find that was accepted, its action."""
    uris: list[str]
    """The memories concerned, the newer first."""


class Learning:
    """Reviewing finds and relations, and deriving relations and summaries."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def review(self) -> Review:
        """What waits for a person, oldest first. None of it takes part in recall."""
        db = self._workspace.db
        held = []
        for find in review_queue.waiting(db):
            cited = (
                conversations.message(db, find.memory.conversation or "", number) for number in find.messages
            )
            held.append(PendingFind(find, list(filter(None, cited))))
        return Review(held, evolution.relations(db, RelationState.WAITING))

    def accept(self, *ids: str, everything: bool = False, keep_both: bool = False) -> list[ReviewOutcome]:
        """Accept by id, or by the start of one. With `keep_both`, a find replaces no memory."""
        return [self._accept(item, keep_both) for item in self._chosen(ids, everything)]

    def reject(self, *ids: str, everything: bool = False) -> list[ReviewOutcome]:
        """Reject by id. That also withdraws a relation or a summary which was accepted."""
        return [self._reject(item) for item in self._chosen(ids, everything)]

    def evolve(self, *, everything: bool = False) -> "Evolved":
        """Derive relations and summaries. Returns the new ones or, with `everything`, all that stand."""
        from memora_cli.evolution import evolve

        db, new = self._workspace.db, evolve(self._workspace)
        if not everything:
            return new
        standing = [one for one in evolution.projections(db) if one.memory.status is Status.ACTIVE]
        return new._replace(
            relations=evolution.relations(db, RelationState.ACCEPTED, RelationState.WAITING),
            projections=standing,
        )

    def _chosen(self, ids: Sequence[str], everything: bool) -> list[Item]:
        db = self._workspace.db
        if everything:
            return [*review_queue.waiting(db), *evolution.relations(db, RelationState.WAITING)]
        items: list[Item] = [
            *review_queue.waiting(db),
            *evolution.relations(db, *RelationState),
            *evolution.projections(db),
        ]
        chosen = {}
        for name in ids:
            matching = [item for item in items if name and _id(item).startswith(name)]
            if not matching:
                raise NotFound(f"nothing to review has the id {name}. `memora review` lists what waits.")
            if len(matching) > 1:
                raise Conflict(f"{name} starts {len(matching)} ids. Give more of it.")
            chosen[_id(matching[0])] = matching[0]
        return list(chosen.values())

    def _accept(self, item: Item, keep_both: bool) -> ReviewOutcome:
        if not isinstance(item, Find):
            return self._settle(item, RelationState.ACCEPTED)
        from memora_cli.extraction.reconcile import approved, store_finds

        find = approved(
            self._workspace.db, item._replace(action=FindAction.ADD, target=None) if keep_both else item
        )
        [kept] = store_finds(self._workspace, [find], "accepted", partial(self._release, item))
        uris = [memory.uri for memory in (kept.memory, kept.target) if memory and memory.uri]
        return ReviewOutcome(item.memory.id, "find", kept.action, list(dict.fromkeys(uris)))

    def _reject(self, item: Item) -> ReviewOutcome:
        if not isinstance(item, Find):
            return self._settle(item, RelationState.REJECTED)
        with self._workspace.db.write():
            self._release(item)
        return ReviewOutcome(item.memory.id, "find", RelationState.REJECTED, [])

    def _settle(self, item: Relation | Projection, state: RelationState) -> ReviewOutcome:
        if isinstance(item, Relation):
            with self._workspace.db.write():
                evolution.settle(self._workspace.db, item, state)
            return ReviewOutcome(item.id, "relation", state, [item.source.uri, item.target.uri])
        status = Status.ACTIVE if state is RelationState.ACCEPTED else Status.SUPPRESSED
        writer.update(self._workspace, item.memory, {"status": status})
        return ReviewOutcome(item.memory.id, "projection", state, [item.memory.uri])

    def _release(self, find: Find) -> None:
        if not review_queue.release(self._workspace.db, find.memory.id):
            raise Conflict(f"{find.memory.id} has just been reviewed by someone else.")


def _id(item: Item) -> str:
    return item.id if isinstance(item, Relation) else item.memory.id
