"""Judging what memora is unsure of, and deriving relations and summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from memora_cli.errors import Conflict, InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.learning.drafts import EDITED
from memora_cli.learning.reconcile import approved, store_finds
from memora_cli.memories import writer
from memora_cli.memories.keywords import MemoryFields
from memora_cli.memory import Status
from memora_cli.store import conversations, evolution, finds, hidden
from memora_cli.store.conversations import Message, Role
from memora_cli.store.evolution import Projection, Relation, RelationState
from memora_cli.store.finds import Find, FindAction, Mark
from memora_cli.text.safe import one_line
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.learning.evolution import Evolved

Reviewable = Find | Relation | Projection

_FIXED = {"id", "uri", "agent", "user", "project", "conversation"}


class Evidence(NamedTuple):
    """A message that a find rests on. A failed command with its fix has the role `tool`."""

    role: Role
    content: str
    speaker: str | None
    at: datetime | None
    tool_calls: tuple[Mapping[str, Any], ...]
    tool_call_id: str | None
    number: int
    conversation: str
    action: str | None
    """The command or file at which the user refused or interrupted the agent."""
    quote: str | None
    """The words of it that a model cited."""


class PendingFind(NamedTuple):
    """A find that waits, with the messages to judge it by."""

    find: Find
    evidence: list[Evidence]

    @property
    def sessions(self) -> int:
        """The number of conversations that it rests on."""
        return len({evidence.conversation for evidence in self.evidence})

    def to_json(self) -> dict[str, Any]:
        return self.find.to_json() | {"evidence": self.evidence, "sessions": self.sessions}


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
        """Return what waits for a person: finds from the most sessions first, and else the oldest."""
        db = self._workspace.db
        with db.read():
            pending = [PendingFind(find, self._evidence(find)) for find in finds.waiting(db)]
            return Review(pending, evolution.relations(db, RelationState.WAITING))

    def edit(self, find_id: str, /, *, content: str | None = None, **fields: Unpack[MemoryFields]) -> Find:
        """Change what a waiting find would store, and return it. It goes on waiting."""
        [find] = self._chosen([find_id], everything=False)
        if not isinstance(find, Find):
            raise InputError(f"{find_id} is not a find, so it can only be accepted or rejected.")
        if fixed := sorted(fields.keys() & _FIXED):
            raise InputError(f"a find's {fixed[0]} can be changed only once it is accepted.")
        changed = {**fields} if content is None else {**fields, "content": content}
        [cleaned] = writer.redacted(self._workspace, [clean_fields(changed)])
        find = find._replace(memory=replace(find.memory, **cleaned), doubt=EDITED)
        if not find.memory.content:
            raise InputError("a memory needs content. Reject the find to discard it.")
        with self._workspace.db.write():
            if not finds.rewrite(self._workspace.db, find):
                raise Conflict(f"{find.memory.id} has just been reviewed by someone else.")
        return find

    def accept(
        self, *ids: str, everything: bool = False, keep_both: bool = False, shared: bool = False
    ) -> list[ReviewOutcome]:
        """Store finds and accept relations, by id or its start.

        With `keep_both`, a find replaces no memory. With `shared`, it is also written to `.memora/`, without
        any example that is a prompt of the user's. One that cannot be shared is only stored, with a notice.
        """
        outcomes = []
        for item in self._chosen(ids, everything):
            if isinstance(item, Find) and item.memory.examples:
                self._keep_prompts_private(item)
            outcomes.append(self._accept(item, keep_both))
            if shared and isinstance(item, Find):
                self._share(outcomes[-1].uris[0])
        return outcomes

    def reject(self, *ids: str, everything: bool = False) -> list[ReviewOutcome]:
        """Discard finds, or withdraw relations and summaries, by id or its start."""
        return [self._reject(item) for item in self._chosen(ids, everything)]

    def evolve(self, *, everything: bool = False) -> "Evolved":
        """Derive relations and summaries. Return the new ones or, with `everything`, all that stand."""
        from memora_cli.learning.evolution import evolve

        db, new = self._workspace.db, evolve(self._workspace)
        if not everything:
            return new
        active = [summary for summary in evolution.projections(db) if summary.memory.status is Status.ACTIVE]
        return new._replace(
            relations=evolution.relations(db, RelationState.ACCEPTED, RelationState.WAITING),
            projections=active,
        )

    def _evidence(self, find: Find) -> list[Evidence]:
        db, found = self._workspace.db, []
        for place, quote in find.evidence.items():
            name = place.conversation
            incidents = {
                (incident.number, incident.fix): incident for incident in conversations.incidents(db, name)
            }
            incident = incidents.get((place.number, place.fix))
            message, action = conversations.message(db, name, place.number), None
            if incident and incident.fix:
                message = Message(Role.TOOL, str(incident), at=incident.at, number=place.number)
            elif incident:
                action = str(incident) or None
            if message:
                found.append(Evidence(*message, conversation=name, action=action, quote=quote or None))
        return found

    def _chosen(self, ids: Sequence[str], everything: bool) -> list[Reviewable]:
        db = self._workspace.db
        if everything:
            return [*finds.waiting(db), *evolution.relations(db, RelationState.WAITING)]
        items: list[Reviewable] = [*finds.waiting(db), *evolution.projections(db)]
        chosen = {}
        for name in ids:
            related = evolution.relations_starting(db, name)
            matching = [item for item in (*items, *related) if name and _id(item).startswith(name)]
            if not matching:
                raise NotFound(f"nothing to review has the id {name}. `memora review` lists what waits.")
            if len(matching) > 1:
                raise Conflict(f"{name} starts {len(matching)} ids. Give more of it.")
            chosen[_id(matching[0])] = matching[0]
        return list(chosen.values())

    def _accept(self, item: Reviewable, keep_both: bool) -> ReviewOutcome:
        if not isinstance(item, Find):
            return self._settle(item, RelationState.ACCEPTED)
        find = item._replace(action=FindAction.ADD, target=None) if keep_both else item
        find = approved(self._workspace.db, find)
        [kept] = store_finds(self._workspace, [find], "accepted", lambda: self._release(item))
        uris = [memory.uri for memory in (kept.memory, kept.target) if memory and memory.uri]
        return ReviewOutcome(item.memory.id, "find", kept.action, list(dict.fromkeys(uris)))

    def _keep_prompts_private(self, find: Find) -> None:
        """Mark the examples that the user typed, so that sharing leaves them out, now or later."""
        db = self._workspace.db
        names = {place.conversation for place in find.evidence}
        typed = {
            one_line(message.content)
            for name in names
            for message in conversations.stream(db, name)
            if message.role is Role.USER
        }
        with db.write():
            for text in typed & {example.text for example in find.memory.examples}:
                hidden.keep_private(db, text)

    def _share(self, uri: str) -> None:
        from memora_cli.sync.sources import Sources

        try:
            file = Sources(self._workspace).share(uri)
        except InputError as error:
            self._workspace.notify(f"{uri} is stored, but not shared: {error}")
        else:
            self._workspace.notify(f"Shared as {file}. Commit it to give it to the team.")

    def _reject(self, item: Reviewable) -> ReviewOutcome:
        if not isinstance(item, Find):
            return self._settle(item, RelationState.REJECTED)
        with self._workspace.db.write():
            self._release(item)
            finds.mark(self._workspace.db, item.evidence, Mark.READ)  # or a later run would propose it again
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
        if not finds.remove(self._workspace.db, find.memory.id):
            raise Conflict(f"{find.memory.id} has just been reviewed by someone else.")


def _id(item: Reviewable) -> str:
    return item.id if isinstance(item, Relation) else item.memory.id
