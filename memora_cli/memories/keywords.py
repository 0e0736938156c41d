"""The keyword arguments that several methods of the API share."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import TypedDict

from memora_cli.memory import Example, MemoryType, Status
from memora_cli.settings.paths import StrPath

Examples = Sequence[str | Example | Mapping[str, str]]


class ScopeOptions(TypedDict, total=False):
    """Whom a memory is for, or who is asking."""

    agent: str | None
    user: str | None
    project: str | None


class MemoryFields(ScopeOptions, total=False):
    """The fields of a `Memory` as a caller gives them. None or an empty value stands for the default."""

    id: str | None
    uri: str | None
    title: str | None
    type: MemoryType | str | None
    tags: Sequence[str] | None
    facts: Sequence[str] | None
    topics: Sequence[str] | None
    trigger: str | None
    terms: Sequence[str] | None
    priority: int | None
    status: Status | str | None
    conversation: str | None
    participants: Sequence[str] | None
    event_at: date | str | None
    expires_at: date | str | None
    created_at: date | str | None
    updated_at: date | str | None
    examples: Examples | None
    paths: Sequence[str] | None
    commands: Sequence[str] | None
    guard: bool | None


class AddOptions(MemoryFields, total=False):
    """A new memory's fields, and the options of `memories.add`."""

    supersedes: str | None
    passage: str | None
    shared: bool
    keep_secrets: bool


class RecallOptions(ScopeOptions, total=False):
    """The options of `Memora.recall`."""

    file: StrPath | None
    command: str | None
    error: str | None
    from_conversation: str | None
    types: Sequence[str]
    as_of: datetime | str | None
    session: str | None
    tools: bool
    headroom: int | None
    top_k: int | None
    known: Sequence[str]
    loaded: Mapping[str, str] | None
    asked: bool
