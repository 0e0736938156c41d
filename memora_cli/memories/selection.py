"""The filters that listing, searching, exporting and deleting share."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypedDict

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields
from memora_cli.memory import Scope, utc_now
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


def filter_of(workspace: Workspace, where: Where) -> Filter:
    if unknown := where.keys() - Where.__optional_keys__:
        raise InputError(
            f"{min(unknown)} is not a filter. The filters are {', '.join(Where.__annotations__)}."
        )
    project = workspace.project_named(where.get("project"))
    scope = Scope(where.get("agent") or None, where.get("user") or None, project)
    visible = where.get("visible") or workspace.confined
    days = where.get("days")
    return Filter(
        asker=workspace.scope(*scope) if visible else None,
        owner=Scope() if visible else scope,
        tree=workspace.tree() if visible else None,
        types=choices("type", where.get("types", ())),
        statuses=choices("status", where.get("statuses", ())),
        conversation=where.get("conversation"),
        domain=where.get("domain"),
        tag=where.get("tag"),
        created_since=None if days is None else utc_now() - timedelta(days=min(days, _MOST_DAYS)),
    )


def choices(field: str, names: Sequence[str]) -> tuple[Any, ...]:
    return tuple(
        clean_fields({field: name})[field] for name in ([names] if isinstance(names, str) else names)
    )
