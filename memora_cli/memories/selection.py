"""The one way to resolve a name, to select by filters and to erase, in every collection."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TypedDict

from memora_cli.errors import Conflict, InputError, NotFound, StoreError
from memora_cli.fields import choices
from memora_cli.memory import Collection, Memory, Scope, utc_now
from memora_cli.store import erasing, memories
from memora_cli.store.filters import Filter
from memora_cli.workspace import Workspace

_MOST_DAYS = 100_000


class Where(TypedDict, total=False):
    """The filters of listing, searching, exporting and deleting."""

    types: Sequence[str]
    statuses: Sequence[str]
    agent: str | None
    user: str | None
    project: str | None
    visible: bool
    """Take the scope as a caller's, as recall does: what it may see, global memories included."""
    conversation: str | None
    domain: str | None
    tag: str | None
    days: int | None
    """Created within so many days."""


def resolve(
    workspace: Workspace,
    name: str,
    collection: Collection = Collection.MEMORIES,
    *,
    asker: Scope | None = None,
    visible_only: bool = False,
) -> Memory:
    """Return what an id or URI means to the asker, who by default is the caller.

    Where the caller's working tree words a rule differently, its URI means that tree's copy.
    With `visible_only`, and always for an agent, what the asker cannot see counts as missing.
    """
    return memories.resolve(
        workspace.db,
        name,
        asker or workspace.scope(),
        collection,
        tree=workspace.tree(),
        visible_only=visible_only or workspace.confined,
    )


def resolve_recalled(
    workspace: Workspace, name: str, *also: Collection, asker: Scope | None = None, visible_only: bool = False
) -> Memory:
    """Return the memory that a name means, or else the episode, which only its project and user see."""
    misses = {}
    for collection in (Collection.MEMORIES, Collection.EPISODES, *also):
        try:
            return resolve(workspace, name, collection, asker=asker, visible_only=visible_only)
        except NotFound as miss:
            misses[collection] = miss
    raise misses[Collection.EPISODES if name.startswith(memories.EPISODE_URIS) else Collection.MEMORIES]


def resolve_all(workspace: Workspace, names: Sequence[str], *, asker: Scope | None = None) -> list[Memory]:
    """Return the memories that some ids or URIs mean, each of them once."""
    return list(dict.fromkeys(resolve(workspace, name, asker=asker) for name in names))


def filter_of(workspace: Workspace, where: Where, collection: Collection = Collection.MEMORIES) -> Filter:
    """Check a caller's filters, and return them as the store takes them."""
    if unknown := where.keys() - Where.__optional_keys__:
        raise InputError(
            f"{min(unknown)} is not a filter. The filters are {', '.join(Where.__annotations__)}."
        )
    project = workspace.project_named(where.get("project"))
    scope = Scope(where.get("agent") or None, where.get("user") or None, project)
    days = where.get("days")
    filter = Filter(
        collections=(collection,),
        types=choices("type", where.get("types", ())),
        statuses=choices("status", where.get("statuses", ())),
        conversation=where.get("conversation"),
        domain=where.get("domain"),
        tag=where.get("tag"),
        created_since=None if days is None else utc_now() - timedelta(days=min(days, _MOST_DAYS)),
    )
    if where.get("visible") or workspace.confined:
        return filter._replace(asker=workspace.scope(*scope), tree=workspace.tree())
    return filter._replace(owner=scope)


def select(workspace: Workspace, names: Sequence[str], where: Where) -> list[Memory]:
    """Return the named memories, those that pass the filters, or with both the named ones that pass."""
    if not where:
        return resolve_all(workspace, names)
    for name, value in where.items():
        if not value:  # an unset shell variable must not widen a delete
            raise InputError(f"the filter {name} is empty, and would let every memory pass. Give a value.")
    passing = list(memories.matching(workspace.db, filter_of(workspace, where)))
    if not names:
        return passing
    selected = []
    for name in names:
        named = [memory for memory in passing if name in (memory.id, memory.uri)]
        with suppress(NotFound, Conflict):  # it may be a former URI, or mean this working tree's copy
            meant = resolve(workspace, name)
            if meant.uri != name and meant in passing:
                named = [meant]
        if not named:
            raise NotFound(f"no memory that passes these filters has the id or URI {name}.")
        selected += named
    return list(dict.fromkeys(selected))


def erase(workspace: Workspace, doomed: Sequence[Memory]) -> None:
    """Delete rows of any collection for good: from the store, its log and its file."""
    if doomed:
        erasing.erase(workspace.db, doomed, channel=workspace.channel)
        sweep(workspace)


def sweep(workspace: Workspace) -> None:
    """Clear what is left of deleted text in the file and in the worker. Call it outside a transaction."""
    workspace.models.restart_worker()
    try:
        if not erasing.sweep(workspace.db):
            workspace.notify(
                "Another process is reading the store. The text leaves the disk when that one closes it."
            )
    except StoreError as error:
        workspace.notify(f"Pieces of the text may stay in unused space until the next delete: {error}")
