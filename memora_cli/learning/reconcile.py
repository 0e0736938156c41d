"""Setting finds against what is remembered or proposed, and storing them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from memora_cli.errors import Conflict, ModelError
from memora_cli.learning.drafts import BY_RULES, EDITED, REPEATED
from memora_cli.learning.grounds import NOT_TYPED, ONE_FAILURE, doubt_about
from memora_cli.memories import writer
from memora_cli.memories.similarity import (
    NEARLY_THE_SAME,
    SAME_SUBJECT,
    Stance,
    by_meaning,
    by_words,
    claims_of,
    short_sentences,
    stance,
)
from memora_cli.memories.writer import Change
from memora_cli.memory import Collection, Memory, Scope, Status, new_id, utc_now, with_lists_of
from memora_cli.models.llm import Gate
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.search import Similar, similar_to_vector
from memora_cli.settings.models import CostControl
from memora_cli.store import conversations, finds, graph, hidden, memories
from memora_cli.store.conversations import Role
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.store.finds import Find, FindAction
from memora_cli.text.safe import one_line
from memora_cli.workspace import Workspace

_NEAREST = 5
_SHARED_WORDS = 0.5
_GATHERED = ("tags", "terms", "topics", "participants", "examples", "paths", "commands")


class Reconciliation:
    """What the finds of one batch come to, taken one at a time. Nothing is written until `store`."""

    def __init__(self, workspace: Workspace, waiting: Sequence[Find]) -> None:
        self.settled: list[Find] = []
        """Each with its action, and with a doubt where a person must approve that action."""
        self._workspace = workspace
        self._waiting = {find.memory.id: find for find in waiting}
        self._found_again: list[tuple[str, Find]] = []
        """The ids of waiting finds, each with the find that repeats it."""
        self.replaced: list[str] = []
        """The ids of the waiting finds whose place another has taken."""

    def add(self, find: Find) -> None:
        if find.target and not find.target.uri:  # it names an earlier find, and no memory
            if find.action is FindAction.NOTHING:
                self._repeat(find.target.id, self._succeeding_rules(find))
                return
            if earlier := self._waiting.get(find.target.id):
                find = self._succeeding(find, earlier)
            else:  # that one was judged or replaced just now
                find = find._replace(action=FindAction.ADD, target=None)
        find = self._succeeding_rules(_against_store(self._workspace, find))
        if find.action is FindAction.NOTHING:
            self.settled.append(find._replace(doubt=None))
            return
        if earlier_id := self._repeated(find):
            self._repeat(earlier_id, find)
            return
        if find.target:
            doubts = filter(None, (find.doubt, self._objection(find, find.target)))
            find = find._replace(doubt="; ".join(doubts) or None)
        self.settled.append(find)

    def store(self, mark_read: Callable[[], None]) -> list[Find]:
        """Write it all in one transaction with the read marks, and return the finds as they are stored."""
        db = self._workspace.db

        def also() -> None:
            mark_read()
            for find_id, find in self._found_again:
                finds.add_evidence(db, find_id, find.evidence)
            for find_id in self.replaced:
                finds.remove(db, find_id)

        return store_finds(self._workspace, self.settled, finds.EXTRACTED, also)

    def _repeat(self, earlier_id: str, find: Find) -> None:
        """Give an earlier find the evidence of one that repeats it. That may be all that it waited for."""
        earlier = self._waiting.get(earlier_id)
        if earlier and earlier.doubt in (NOT_TYPED, ONE_FAILURE) and find.doubt in (None, ONE_FAILURE):
            # Words that were taken for pasted must not count now.
            trusted = {place: quote for place, quote in earlier.evidence.items() if place.fix}
            grown = earlier._replace(evidence={**trusted, **find.evidence}, doubt=None)
            if not doubt_about(self._workspace, grown):
                self._replace(earlier)
                self.add(grown._replace(memory=replace(earlier.memory, id=new_id())))
                return
        self._found_again.append((earlier_id, find))

    def _succeeding(self, find: Find, earlier: Find) -> Find:
        """Return a find that updates or reverses a waiting one: in its place if it may, else beside it."""
        db = self._workspace.db
        if earlier.doubt == EDITED or _was_said_later(db, earlier.memory, find):
            doubt = find.doubt or "it would replace a find that waits for review"
            return find._replace(action=FindAction.ADD, target=None, doubt=doubt)
        self._replace(earlier)
        if find.action is FindAction.UPDATE:
            memory = with_lists_of(find.memory, earlier.memory, names=_GATHERED)
            find = Find(memory, {**earlier.evidence, **find.evidence}, doubt=find.doubt)
            if earlier.doubt == ONE_FAILURE and find.doubt in (None, ONE_FAILURE):
                find = find._replace(doubt=doubt_about(self._workspace, find))
            else:  # it carries the earlier text, which no person has approved
                find = find._replace(doubt=find.doubt or earlier.doubt)
        return find._replace(action=earlier.action, target=earlier.target)

    def _succeeding_rules(self, find: Find) -> Find:
        """Give a model's find the place and evidence of what the rules made of the same messages."""
        if is_by_rules(find):
            return find
        for earlier in list(self._waiting.values()):
            if is_by_rules(earlier) and _share_evidence(find, earlier):
                self._replace(earlier)
                find = find._replace(evidence={**earlier.evidence, **find.evidence})
        return find

    def _repeated(self, find: Find) -> str | None:
        """Return the id of an earlier find that says the same. A surer find replaces that one instead."""
        others = [*self.settled, *self._waiting.values()]
        others = [other for other in others if other.action is not FindAction.NOTHING]
        new, *olds = claims_of(self._workspace, [other.memory.content for other in (find, *others)])
        for other, old in zip(others, olds, strict=True):
            has_grown = find.doubt == REPEATED and _share_evidence(find, other)
            if not has_grown and stance(new, old, 0) is not Stance.REPEATS:
                continue
            if other.doubt and not find.doubt:
                if other.memory.id in self._waiting and other.doubt != EDITED:
                    self._replace(other)
                    self._found_again.append((_stored_id(find), other))
                continue
            return other.memory.id if other.doubt else _stored_id(other)
        return None

    def _replace(self, earlier: Find) -> None:
        del self._waiting[earlier.memory.id]
        self.replaced.append(earlier.memory.id)

    def _objection(self, find: Find, target: Memory) -> str | None:
        """Return why only a person may let this find replace its target, if that is so."""
        db = self._workspace.db
        if target.scope != find.memory.scope:
            return f"it would replace a memory of a wider scope ({target.scope})"
        if not finds.only_extracted(db, target.id):
            return "it would replace a memory that a person wrote or approved"
        if _was_said_later(db, target, find):
            return "it would replace a memory that was said later"
        rivals = [other.target for other in self.settled if other.action is not FindAction.NOTHING]
        if target in rivals or memories.by_id(db, target.id) != target:
            return "something else has just changed the memory that it would replace"
        return None


def approved(db: Database, find: Find) -> Find:
    """Return an accepted find without its doubt, checked against the store's present state."""
    twin = memories.by_content(db, find.memory.content, find.memory.scope)
    if twin and twin.status is Status.ACTIVE and not twin.expired:
        return find._replace(action=FindAction.NOTHING, target=twin, doubt=None)
    target = find.target and memories.by_id(db, find.target.id)
    if target and target.status is Status.ACTIVE:
        return find._replace(target=target, doubt=None)
    return Find(find.memory, find.evidence)


def without_rejected(workspace: Workspace, found: Sequence[Find], scope: Scope) -> list[Find]:
    """Drop the finds that say what a person has rejected. One on the same subject has to wait."""
    rejected = [memory.content for memory in finds.rejected(workspace.db, scope)]
    if not (rejected and found):
        return list(found)
    alike = by_meaning(workspace, [*rejected, *(find.memory.content for find in found)])
    kept = []
    for find in found:
        text = find.memory.content
        similarity, closest = max((alike(text, other), other) for other in rejected)
        new, old = claims_of(workspace, [text, closest])
        how = stance(new, old, similarity)
        if find.action is FindAction.NOTHING or similarity < SAME_SUBJECT:
            kept.append(find)
        elif how is not Stance.REPEATS and (how or similarity < NEARLY_THE_SAME):
            kept.append(find._replace(doubt=find.doubt or "it is like one that you rejected"))
    return kept


def stances_to_sentences(
    workspace: Workspace, text: str, others: Sequence[Memory]
) -> list[tuple[Memory, Stance | None]]:
    """Return what a text does to each sentence of these memories that has much the same words."""
    holders = {sentence: other for other in others for sentence in short_sentences([other.content])}
    shared_words = by_words(workspace, [text, *holders])
    close = [sentence for sentence in holders if shared_words(text, sentence) >= _SHARED_WORDS]
    if not close:
        return []
    alike = by_meaning(workspace, [text, *close])
    new, *olds = claims_of(workspace, [text, *close])
    return [
        (holders[sentence], stance(new, old, alike(text, sentence)))
        for sentence, old in zip(close, olds, strict=True)
    ]


def nearby(workspace: Workspace, texts: Sequence[str], scope: Scope) -> list[list[Similar]]:
    """Return the memories like each text, suppressed ones too, so that what was ruled out stays out."""
    try:
        workspace.embedder()
        vectors = workspace.models.embed(list(texts))
    except ModelError:
        return [_nearby_in_words(workspace, text, scope) for text in texts]
    statuses = (Status.ACTIVE, Status.SUPPRESSED)
    visible = Filter(asker=scope, statuses=statuses, valid_at=utc_now(), tree=workspace.tree())
    return [similar_to_vector(workspace, vector, visible, _NEAREST) for vector in vectors]


def store_finds(
    workspace: Workspace, found: Sequence[Find], action: str, also: Callable[[], None]
) -> list[Find]:
    """Store the finds without a doubt and hold the others. Each is returned with its memory as stored.

    `also` runs inside the transaction, and raises if another process has done this work meanwhile.
    `action` is what history calls the writes.
    """
    db = workspace.db
    sure = {
        find.memory.id: find for find in found if not find.doubt and find.action is not FindAction.NOTHING
    }

    def plan(fields: writer.Fields) -> list[Change]:
        return _changes(db, sure[fields["id"]], action)

    def record(changes: Sequence[Change]) -> None:
        for find in found:
            if conversations.find(db, find.memory.conversation or "") is None:
                raise Conflict(f"conversation {find.memory.conversation} has just been deleted.")
            if find.doubt:
                finds.hold(db, find)
                continue
            finds.add_evidence(db, _stored_id(find), find.evidence)
            _keep_prompts_private(db, find)
            if find.target and find.action is FindAction.SUPERSEDE:
                graph.link(db, find.memory.id, find.target.id, "supersedes")
        also()

    changes = writer.write(workspace, [{"id": name} for name in sure], plan, also=record)
    stored = {change.after.id: change.after for change in changes}
    return [
        find._replace(memory=stored[_stored_id(find)]) if find.memory.id in sure else find for find in found
    ]


def is_by_rules(find: Find) -> bool:
    return (find.doubt or "").startswith(BY_RULES)


def _keep_prompts_private(db: Database, find: Find) -> None:
    """Mark the examples that the user typed, so that sharing leaves them out, now or later."""
    if not (examples := {example.text for example in find.memory.examples}):
        return
    for name in {place.conversation for place in find.evidence}:
        messages = conversations.stream(db, name)
        typed = {one_line(message.content) for message in messages if message.role is Role.USER}
        for text in typed & examples:
            hidden.keep_private(db, text)


def _share_evidence(find: Find, other: Find) -> bool:
    return not find.evidence.keys().isdisjoint(other.evidence)


def _was_said_later(db: Database, memory: Memory, find: Find) -> bool:
    """Tell whether a memory, or a waiting find's, rests on a later message than a find does."""
    theirs = finds.last_said(db, finds.evidence_of(db, memory.id))
    ours = finds.last_said(db, find.evidence)
    return bool(theirs and ours and theirs > ours)


def _against_store(workspace: Workspace, find: Find) -> Find:
    """Choose a find's action by its wording, unless the LLM named a target and the text is new."""
    db, memory = workspace.db, find.memory
    if find.action is FindAction.NOTHING:
        return find
    twin = memories.by_content(db, memory.content, memory.scope)
    if twin and twin.status is not Status.ARCHIVED and not twin.expired:
        return find._replace(action=FindAction.NOTHING, target=twin)
    if find.target:
        return find
    if find.doubt == REPEATED:  # a person may have accepted it before, in other words
        for place in find.evidence:
            if resting := finds.resting_on(db, place.conversation).get(place):
                return find._replace(action=FindAction.NOTHING, target=resting[0])
    return _by_wording(workspace, find)


def _by_wording(workspace: Workspace, find: Find) -> Find:
    """Return a find with the action that its wording shows towards the memories that are like it."""
    memory = find.memory
    [near] = nearby(workspace, [memory.content], memory.scope)
    new, *olds = claims_of(workspace, [memory.content, *(other.content for other, _ in near)])
    stances = [
        (other, stance(new, old, similarity)) for (other, similarity), old in zip(near, olds, strict=True)
    ]
    for other, how in stances:
        if how is Stance.REPEATS:
            return find._replace(action=FindAction.NOTHING, target=other)
    for other, how in stances:
        if how is Stance.EXTENDS and other.status is Status.SUPPRESSED:
            return find._replace(doubt=find.doubt or "it repeats a memory that is suppressed")
        if how is Stance.EXTENDS:
            return find._replace(action=FindAction.UPDATE, target=other)
        if how and other.status is Status.ACTIVE:
            doubt = find.doubt or "it seems to contradict a memory"
            return find._replace(action=FindAction.SUPERSEDE, target=other, doubt=doubt)
    active = [other for other, _ in near if other.status is Status.ACTIVE]
    for other, how in stances_to_sentences(workspace, memory.content, active):
        if how in (Stance.CONTRADICTS, Stance.REPLACES):
            return find._replace(doubt=find.doubt or f"it seems to contradict a part of {other.uri}")
    return find


def _nearby_in_words(workspace: Workspace, text: str, scope: Scope) -> list[Similar]:
    no_extra_calls = Gate(CostControl())
    candidates = pipeline.run(workspace, Request(text, scope, utc_now()), no_extra_calls).candidates
    found = memories.by_ids(workspace.db, [candidate.id for candidate in candidates[:_NEAREST]]).values()
    found_memories = [memory for memory in found if memory.collection is Collection.MEMORIES]
    alike = by_words(workspace, [text, *(memory.content for memory in found_memories)])
    near = [Similar(memory, alike(text, memory.content)) for memory in found_memories]
    return sorted(near, key=lambda similar: -similar.similarity)


def _stored_id(find: Find) -> str:
    """Return the id of the memory that holds a find's text once it is stored."""
    stays = find.action in (FindAction.UPDATE, FindAction.NOTHING)
    return find.target.id if find.target and stays else find.memory.id


def _changes(db: Database, find: Find, action: str) -> list[Change]:
    if (target := find.target) is None:
        return [Change(None, find.memory, action)]
    if memories.by_id(db, target.id) != target:
        raise Conflict(f"{target.uri} was changed meanwhile. Nothing was written; try again.")
    if find.action is FindAction.UPDATE:
        return [Change(target, _updated(target, find.memory), action)]
    retired = replace(target, status=Status.ARCHIVED) if target.status is Status.ACTIVE else target
    return [Change(None, find.memory, action), Change(target, retired, finds.SUPERSEDED)]


def _updated(old: Memory, new: Memory) -> Memory:
    """Return the old memory with the new text and facts, and with the labels and cues of both."""
    return replace(
        with_lists_of(old, new, names=_GATHERED),
        content=new.content,
        facts=new.facts,
        title=old.title or new.title,
        trigger=old.trigger or new.trigger,
    )
