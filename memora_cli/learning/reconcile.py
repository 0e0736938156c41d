"""Setting a find against what is remembered or proposed, and storing it."""

from collections.abc import Sequence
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


def reconciled(workspace: Workspace, find: Find, waiting: Sequence[Find]) -> tuple[Find, list[str]]:
    """Set a find against the memories, and against the finds that wait in its scope. Nothing is written.

    Return it, with a doubt where a person must approve it, and the ids of the waiting finds that it replaces.
    """
    replaced = []
    if not is_by_rules(find):  # a model's find takes the place of what the rules made of the same messages
        replaced = [other for other in waiting if is_by_rules(other) and _share_evidence(find, other)]
    others = {other.memory.id: other for other in waiting if other not in replaced}
    for other in replaced:
        find = find._replace(evidence={**other.evidence, **find.evidence})

    named = others.get(find.target.id) if find.target else None
    if named and find.action is FindAction.NOTHING:
        find, earlier = _repeating(workspace, find, named)
    elif named:
        find, earlier = _succeeding(workspace, find, named)
    else:
        find, earlier = _unless_waiting(workspace, _against_store(workspace, find), list(others.values()))
    if earlier:
        replaced.append(earlier)
        find = _against_store(workspace, find)

    if find.action is FindAction.NOTHING:
        find = find._replace(doubt=None)
    elif find.target:
        doubts = filter(None, (find.doubt, _objection(workspace.db, find, find.target)))
        find = find._replace(doubt="; ".join(doubts) or None)
    return find, [other.memory.id for other in replaced]


def _repeating(workspace: Workspace, find: Find, earlier: Find) -> tuple[Find, Find | None]:
    """Return a find as more evidence for a waiting one or, if that is all it waited for, in its place."""
    if earlier.doubt in (NOT_TYPED, ONE_FAILURE) and find.doubt in (None, ONE_FAILURE):
        # Words that were taken for pasted must not count now.
        trusted = {place: quote for place, quote in earlier.evidence.items() if place.fix}
        grown = earlier._replace(evidence={**trusted, **find.evidence}, doubt=None)
        if not doubt_about(workspace, grown):
            return grown._replace(memory=replace(earlier.memory, id=new_id())), earlier
    return find._replace(action=FindAction.NOTHING, target=earlier.memory), None


def _succeeding(workspace: Workspace, find: Find, earlier: Find) -> tuple[Find, Find | None]:
    """Return a find that updates or reverses a waiting one: in its place if it may, else beside it."""
    if earlier.doubt == EDITED or _was_said_later(workspace.db, earlier.memory, find):
        doubt = find.doubt or "it would replace a find that waits for review"
        return find._replace(action=FindAction.ADD, target=None, doubt=doubt), None
    if find.action is FindAction.UPDATE:
        memory = with_lists_of(find.memory, earlier.memory, names=_GATHERED)
        find = Find(memory, {**earlier.evidence, **find.evidence}, doubt=find.doubt)
        if earlier.doubt == ONE_FAILURE and find.doubt in (None, ONE_FAILURE):
            find = find._replace(doubt=doubt_about(workspace, find))
        else:  # it carries the earlier text, which no person has approved
            find = find._replace(doubt=find.doubt or earlier.doubt)
    return find._replace(action=earlier.action, target=earlier.target), earlier


def _unless_waiting(workspace: Workspace, find: Find, waiting: Sequence[Find]) -> tuple[Find, Find | None]:
    """Return a find as a repetition if a waiting one says the same. A surer find replaces that one."""
    if find.action is FindAction.NOTHING:
        return find, None
    new, *olds = claims_of(workspace, [other.memory.content for other in (find, *waiting)])
    for other, old in zip(waiting, olds, strict=True):
        has_grown = find.doubt == REPEATED and _share_evidence(find, other)
        if not has_grown and stance(new, old, 0) is not Stance.REPEATS:
            continue
        if find.doubt:
            return _repeating(workspace, find, other)
        if other.doubt != EDITED:
            return find._replace(evidence={**other.evidence, **find.evidence}), other
    return find, None


def _objection(db: Database, find: Find, target: Memory) -> str | None:
    """Return why only a person may let this find replace its target, if that is so."""
    if target.scope != find.memory.scope:
        return f"it would replace a memory of a wider scope ({target.scope})"
    if memories.by_id(db, target.id) != target:
        return "something else has just changed the memory that it would replace"
    if not finds.only_extracted(db, target.id):
        return "it would replace a memory that a person wrote or approved"
    if _was_said_later(db, target, find):
        return "it would replace a memory that was said later"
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


def store_find(workspace: Workspace, find: Find, replaced: Sequence[str], action: str) -> Find:
    """Store a find, or hold it if it has a doubt, and return it with its memory as stored.

    It takes the place of the waiting finds with the ids `replaced`. `action` is what history calls the write.
    """
    db = workspace.db
    is_written = not find.doubt and find.action is not FindAction.NOTHING

    def record(changes: Sequence[Change]) -> None:
        if conversations.find(db, find.memory.conversation or "") is None:
            raise Conflict(f"conversation {find.memory.conversation} has just been deleted.")
        for find_id in replaced:
            finds.remove(db, find_id)
        if find.doubt:
            finds.hold(db, find)
            return
        stays = find.action in (FindAction.UPDATE, FindAction.NOTHING)
        finds.add_evidence(db, find.target.id if find.target and stays else find.memory.id, find.evidence)
        _keep_prompts_private(db, find)
        if find.target and find.action is FindAction.SUPERSEDE:
            graph.link(db, find.memory.id, find.target.id, "supersedes")

    records: list[writer.Fields] = [{}] if is_written else []
    changes = writer.write(workspace, records, lambda _: _changes(db, find, action), also=record)
    return find._replace(memory=changes[0].after) if changes else find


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
    if find.target and not find.target.uri:  # a find that was judged or replaced just now
        find = find._replace(action=FindAction.ADD, target=None)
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
    if whole := _contradicted_in_part(workspace, memory.content, [other for other, _ in near]):
        return find._replace(doubt=find.doubt or f"it seems to contradict a part of {whole.uri}")
    return find


def _contradicted_in_part(workspace: Workspace, text: str, others: Sequence[Memory]) -> Memory | None:
    """Return an active memory with a sentence that a text contradicts in much the same words."""
    active = [other for other in others if other.status is Status.ACTIVE]
    holders = {sentence: other for other in active for sentence in short_sentences([other.content])}
    shared_words = by_words(workspace, [text, *holders])
    close = [sentence for sentence in holders if shared_words(text, sentence) >= _SHARED_WORDS]
    alike = by_meaning(workspace, [text, *close])
    new, *olds = claims_of(workspace, [text, *close])
    for sentence, old in zip(close, olds, strict=True):
        if stance(new, old, alike(text, sentence)) in (Stance.CONTRADICTS, Stance.REPLACES):
            return holders[sentence]
    return None


def _nearby_in_words(workspace: Workspace, text: str, scope: Scope) -> list[Similar]:
    no_extra_calls = Gate(CostControl())
    candidates = pipeline.run(workspace, Request(text, scope, utc_now()), no_extra_calls).candidates
    found = memories.by_ids(workspace.db, [candidate.id for candidate in candidates[:_NEAREST]]).values()
    found_memories = [memory for memory in found if memory.collection is Collection.MEMORIES]
    alike = by_words(workspace, [text, *(memory.content for memory in found_memories)])
    near = [Similar(memory, alike(text, memory.content)) for memory in found_memories]
    return sorted(near, key=lambda similar: -similar.similarity)


def _changes(db: Database, find: Find, action: str) -> list[Change]:
    if (target := find.target) is None:
        return [Change(None, find.memory, action)]
    if memories.by_id(db, target.id) != target:
        raise Conflict(f"{target.uri} was changed meanwhile. Nothing was written; try again.")
    if find.action is FindAction.UPDATE:
        new, both = find.memory, with_lists_of(target, find.memory, names=_GATHERED)
        title, trigger = target.title or new.title, target.trigger or new.trigger
        updated = replace(both, content=new.content, facts=new.facts, title=title, trigger=trigger)
        return [Change(target, updated, action)]
    retired = replace(target, status=Status.ARCHIVED) if target.status is Status.ACTIVE else target
    return [Change(None, find.memory, action), Change(target, retired, finds.SUPERSEDED)]
