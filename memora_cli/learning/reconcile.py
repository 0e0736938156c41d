"""Comparing finds with what is remembered (add, update, supersede or nothing), and storing them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from memora_cli.errors import Conflict, ModelError
from memora_cli.learning.drafts import said_at
from memora_cli.memories import writer
from memora_cli.memories.claims import Stance, claims_of, stance
from memora_cli.memories.similarity import by_words
from memora_cli.memories.writer import Change
from memora_cli.memory import Collection, Memory, Scope, Status, utc_now
from memora_cli.models.llm import Gate
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.search import Similar, similar_to_vector
from memora_cli.settings.models import CostControl
from memora_cli.store import graph, memories, review_queue
from memora_cli.store.conversations import Message, Role
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.store.review_queue import Find, FindAction
from memora_cli.workspace import Workspace

_NEAREST = 5
_MOST_KNOWN = 15
_WORTH_KNOWING = 0.25
_QUERY_CHARS = 600


def known_for(workspace: Workspace, scope: Scope, messages: Sequence[Message]) -> list[Memory]:
    """Return the memories that these messages may repeat or change, for the LLM to compare with."""
    texts = [message.content[:_QUERY_CHARS] for message in messages if message.role is Role.USER]
    near = [
        one for text in texts for one in _nearby(workspace, text, scope) if one.similarity >= _WORTH_KNOWING
    ]
    near.sort(key=lambda one: -one.similarity)
    active = {one.memory.id: one.memory for one in near if one.memory.status is Status.ACTIVE}
    return list(active.values())[:_MOST_KNOWN]


def reconciled(
    workspace: Workspace, found: Sequence[Find], messages: Sequence[Message], earlier: Sequence[Find]
) -> list[Find]:
    """Return each find with its action, and with a doubt where a person must approve that action.

    A find that repeats an earlier one is left out, unless it removes the doubt about that one.
    """
    settled: list[Find] = []
    for find in found:
        find = _against_store(workspace, find)
        others = [one for one in (*settled, *earlier) if find.doubt or not one.doubt]
        if find.action is not FindAction.NOTHING and _repeats(workspace, find, others):
            continue
        if find.action in (FindAction.UPDATE, FindAction.SUPERSEDE):
            doubts = filter(None, (find.doubt, _objection(workspace.db, find, messages, settled)))
            find = find._replace(doubt="; ".join(doubts) or None)
        settled.append(find)
    return settled


def approved(db: Database, find: Find) -> Find:
    """Return an accepted find without its doubt, checked against the store's present state."""
    twin = memories.by_content(db, find.memory.content, find.memory.scope)
    if twin and twin.status is Status.ACTIVE and not twin.expired:
        return find._replace(action=FindAction.NOTHING, target=twin, doubt=None)
    target = find.target and memories.by_id(db, find.target.id)
    if target and target.status is Status.ACTIVE:
        return find._replace(target=target, doubt=None)
    return Find(find.memory, find.messages)


def _against_store(workspace: Workspace, find: Find) -> Find:
    """Choose a find's action by its wording, unless the LLM named a target and the text is new."""
    memory = find.memory
    twin = memories.by_content(workspace.db, memory.content, memory.scope)
    if twin and twin.status is not Status.ARCHIVED and not twin.expired:
        return find._replace(action=FindAction.NOTHING, target=twin, doubt=None)
    if find.target:
        return find
    near = _nearby(workspace, memory.content, memory.scope)
    new, *olds = claims_of(workspace, [memory.content, *(one.memory.content for one in near)])
    stances = [(one.memory, stance(new, old, one.similarity)) for one, old in zip(near, olds, strict=True)]
    for other, how in stances:
        if how is Stance.REPEATS:
            return find._replace(action=FindAction.NOTHING, target=other, doubt=None)
    for other, how in stances:
        if how is Stance.EXTENDS and other.status is Status.SUPPRESSED:
            return find._replace(doubt=find.doubt or "it repeats a memory that is suppressed")
        if how is Stance.EXTENDS:
            return find._replace(action=FindAction.UPDATE, target=other)
        if how and other.status is Status.ACTIVE:
            doubt = find.doubt or "it seems to contradict a memory"
            return find._replace(action=FindAction.SUPERSEDE, target=other, doubt=doubt)
    return find


def _repeats(workspace: Workspace, find: Find, others: Sequence[Find]) -> bool:
    texts = [one.memory.content for one in others if one.memory.scope == find.memory.scope]
    new, *olds = claims_of(workspace, [find.memory.content, *texts])
    return any(stance(new, old, 0) is Stance.REPEATS for old in olds)


def _objection(db: Database, find: Find, messages: Sequence[Message], settled: Sequence[Find]) -> str | None:
    target = find.target
    assert target
    if target.scope != find.memory.scope:
        return f"it would replace a memory of a wider scope ({target.scope})"
    if not review_queue.only_extracted(db, target.id):
        return "it would replace a memory that a person wrote or approved"
    cited = [message for message in messages if message.number in find.messages]
    if (last := review_queue.last_said(db, target.id)) and last > said_at(cited):
        return "it would replace a memory that was said later"
    rivals = [one.target for one in settled if one.action is not FindAction.NOTHING]
    if target in rivals or memories.by_id(db, target.id) != target:
        return "something else has just changed the memory that it would replace"
    return None


def _nearby(workspace: Workspace, text: str, scope: Scope) -> list[Similar]:
    """Return similar memories, suppressed ones too, so that what was ruled out doesn't come back."""
    try:
        workspace.embedder()
        [vector] = workspace.models.embed([text])
    except ModelError:
        return _nearby_in_words(workspace, text, scope)
    filter = Filter(asker=scope, statuses=(Status.ACTIVE, Status.SUPPRESSED), valid_at=utc_now())
    return similar_to_vector(workspace, vector, filter, _NEAREST)


def _nearby_in_words(workspace: Workspace, text: str, scope: Scope) -> list[Similar]:
    no_extra_calls = Gate(CostControl())
    candidates = pipeline.run(workspace, Request(text, scope, utc_now()), no_extra_calls).candidates
    found = memories.by_ids(workspace.db, [one.id for one in candidates[:_NEAREST]]).values()
    alike = by_words(workspace, [text, *(memory.content for memory in found)])
    near = [Similar(one, alike(text, one.content)) for one in found if one.collection is Collection.MEMORIES]
    return sorted(near, key=lambda one: -one.similarity)


_GATHERED = ("terms", "topics", "participants", "examples", "paths", "commands")


def store_finds(
    workspace: Workspace, found: Sequence[Find], action: str, claim: Callable[[], None]
) -> list[Find]:
    """Store the finds without a doubt and hold the others. Each is returned with its memory as stored.

    `claim` runs inside the transaction, and raises if another process has done this work meanwhile.
    `action` is what history calls the writes.
    """
    db = workspace.db
    sure = {
        find.memory.id: find for find in found if not find.doubt and find.action is not FindAction.NOTHING
    }

    def plan(fields: writer.Fields) -> list[Change]:
        return _changes(db, sure[fields["id"]], action)

    def also(changes: Sequence[Change]) -> None:
        claim()
        for find in found:
            if find.doubt:
                review_queue.hold(db, find)
                continue
            review_queue.ground(db, stored_id(find), find.memory.conversation, find.messages)
            if find.target and find.action is FindAction.SUPERSEDE:
                graph.link(db, find.memory.id, find.target.id, "supersedes")

    changes = writer.write(workspace, [{"id": name} for name in sure], plan, also=also)
    stored = {change.after.id: change.after for change in changes}
    return [
        find._replace(memory=stored[stored_id(find)]) if find.memory.id in sure else find for find in found
    ]


def stored_id(find: Find) -> str:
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
    return [Change(None, find.memory, action), Change(target, retired, "superseded")]


def _updated(old: Memory, new: Memory) -> Memory:
    """Return the old memory with the new text and facts, and with the labels and cues of both."""
    labels: dict[str, Any] = {
        name: tuple(dict.fromkeys(getattr(old, name) + getattr(new, name))) for name in _GATHERED
    }
    return replace(
        old,
        content=new.content,
        facts=new.facts,
        title=old.title or new.title,
        trigger=old.trigger or new.trigger,
        **labels,
    )
