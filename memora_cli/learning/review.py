"""Judging what memora is unsure of, and deriving relations and summaries."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from memora_cli.errors import Conflict, InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.learning.drafts import EDITED
from memora_cli.learning.grounds import Evidence, evidence_of
from memora_cli.learning.reconcile import approved, store_find
from memora_cli.memories import writer
from memora_cli.memories.keywords import MemoryFields
from memora_cli.memory import Collection, Memory, Status, utc_now
from memora_cli.store import evolution, finds, versions
from memora_cli.store.evolution import Relation, RelationState
from memora_cli.store.filters import Filter
from memora_cli.store.finds import Find, FindAction, Mark
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.learning.evolution import Evolved

Reviewable = Find | Relation | Memory
"""The memory is a lesson or a summary."""

_FIXED = {"id", "uri", "agent", "user", "project", "conversation"}
_LATELY = timedelta(days=30)


class PendingFind(NamedTuple):
    """A find that waits, or a lesson that became active by itself, with the messages to judge it by."""

    find: Find
    evidence: list[Evidence]

    @property
    def sessions(self) -> int:
        """The number of conversations that it rests on."""
        return self.find.sessions

    def to_json(self) -> dict[str, Any]:
        return self.find.to_json() | {"evidence": self.evidence, "sessions": self.sessions}


class Retired(NamedTuple):
    """A lesson that was archived by itself."""

    memory: Memory
    reason: str

    def to_json(self) -> dict[str, Any]:
        return self.memory.to_json() | {"reason": self.reason}


class Review(NamedTuple):
    """What waits for a person, and what learning did lately without one."""

    finds: list[PendingFind]
    relations: list[Relation]
    lessons: list[PendingFind]
    """They are active, and nobody has judged them. The newest come first."""
    retired: list[Retired]


class ReviewOutcome(NamedTuple):
    """What accepting or rejecting one item did."""

    id: str
    kind: str
    """`find`, `lesson`, `relation` or `projection`."""
    outcome: str
    """`accepted` or `rejected`; for a find that was accepted, its action."""
    uris: list[str]
    """The memories concerned, the newer first."""


class Learning:
    """Reviewing finds and relations, and deriving relations and summaries."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def review(self) -> Review:
        """Return what waits for a person, and what was learned or retired lately in this scope."""
        db = self._workspace.db
        with db.read():
            pending = [PendingFind(find, evidence_of(db, find)) for find in finds.waiting(db)]
            lessons, retired, since = [], [], utc_now() - _LATELY
            for find in finds.unreviewed(db, Filter(asker=self._workspace.scope())):
                memory = find.memory
                if memory.updated_at and memory.updated_at < since:
                    break
                if memory.status is Status.ACTIVE:
                    lessons.append(PendingFind(find, evidence_of(db, find)))
                else:
                    action = versions.last_action(db, memory.id) or ""
                    retired.append(Retired(memory, action.removeprefix(finds.RETIRED)))
            return Review(pending, evolution.relations(db, RelationState.WAITING), lessons, retired)

    def edit(self, find_id: str, /, *, content: str | None = None, **fields: Unpack[MemoryFields]) -> Find:
        """Change a lesson, or what a waiting find would store, and return it. A find goes on waiting."""
        [item] = self._chosen([find_id], everything=False)
        if isinstance(item, Relation) or _is_summary(item):
            raise InputError(f"{find_id} is not a find, so it can only be accepted or rejected.")
        if fixed := sorted(fields.keys() & _FIXED):
            raise InputError(f"a find's {fixed[0]} can be changed only once it is accepted.")
        changed = {**fields} if content is None else {**fields, "content": content}
        if isinstance(item, Memory):
            lesson = writer.update(self._workspace, item, changed).after
            return Find(lesson, finds.evidence_of(self._workspace.db, lesson.id))
        [cleaned] = writer.redacted(self._workspace, [clean_fields(changed)])
        find = item._replace(memory=replace(item.memory, **cleaned), doubt=EDITED)
        if not find.memory.content:
            raise InputError("a memory needs content. Reject the find to discard it.")
        with self._workspace.db.write():
            finds.rewrite(self._workspace.db, find)
        return find

    def accept(
        self, *ids: str, everything: bool = False, keep_both: bool = False, shared: bool = False
    ) -> list[ReviewOutcome]:
        """Store finds, keep lessons or bring retired ones back, and accept relations, by id or its start.

        `everything` means all that waits.
        With `keep_both`, a find replaces no memory. With `shared`, it is also written to `.memora/`, without
        any example that is a prompt of the user's. One that cannot be shared is only stored, with a notice.
        """
        outcomes = []
        for item in self._chosen(ids, everything):
            outcomes.append(self._accept(item, keep_both))
            if shared and outcomes[-1].kind in ("find", "lesson"):
                self._share(outcomes[-1].uris[0])
        return outcomes

    def reject(self, *ids: str, everything: bool = False) -> list[ReviewOutcome]:
        """Rule out finds and lessons for good, or withdraw relations and summaries, by id or its start."""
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

    def _chosen(self, ids: Sequence[str], everything: bool) -> list[Reviewable]:
        db = self._workspace.db
        if everything:
            return [*finds.waiting(db), *evolution.relations(db, RelationState.WAITING)]
        summaries = [summary.memory for summary in evolution.projections(db)]
        items: list[Reviewable] = [*finds.waiting(db), *finds.lessons(db), *summaries]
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
        kept = store_find(self._workspace, approved(self._workspace.db, find), [item.memory.id], "accepted")
        uris = [memory.uri for memory in (kept.memory, kept.target) if memory and memory.uri]
        return ReviewOutcome(item.memory.id, "find", kept.action, list(dict.fromkeys(uris)))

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
        db = self._workspace.db
        with db.write():
            finds.rewrite(db, item._replace(doubt=finds.REJECTED))
            finds.mark(db, item.evidence, Mark.READ)  # or the rules would count them again
        return ReviewOutcome(item.memory.id, "find", RelationState.REJECTED, [])

    def _settle(self, item: Relation | Memory, state: RelationState) -> ReviewOutcome:
        """Accept or reject what is stored. A lesson gets a version by which it is a person's from now on."""
        workspace, db = self._workspace, self._workspace.db
        if isinstance(item, Relation):
            with db.write():
                evolution.settle(db, item, state)
            return ReviewOutcome(item.id, "relation", state, [item.source.uri, item.target.uri])
        status = Status.ACTIVE if state is RelationState.ACCEPTED else Status.SUPPRESSED
        if writer.update(workspace, item, {"status": status}, action=state.value).outcome == "unchanged":
            with db.write():
                versions.append(db, item, channel=workspace.channel, action=state.value)
        if status is Status.SUPPRESSED and item.status is Status.ACTIVE:
            for older in finds.superseded_by(db, item.id):
                writer.update(workspace, older, {"status": Status.ACTIVE}, action="brought back")
                workspace.notify(f"{older.uri}, which it had replaced, is active again.")
        return ReviewOutcome(item.id, "projection" if _is_summary(item) else "lesson", state, [item.uri])


def _is_summary(item: Reviewable) -> bool:
    return isinstance(item, Memory) and item.collection is Collection.PROJECTIONS


def _id(item: Reviewable) -> str:
    return item.memory.id if isinstance(item, Find) else item.id
