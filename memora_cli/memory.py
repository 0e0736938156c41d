"""The plain data that every layer shares."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

MAX_TEXT_BYTES = 1_000_000
"""The most that one memory or prompt may hold."""

LIST_FIELDS = ("tags", "facts", "topics", "terms", "participants", "examples", "paths", "commands")
"""Each holds texts, except `examples`."""
CUE_FIELDS = ("examples", "paths", "commands", "guard")
"""They say when a memory is needed. Records of format 1 lack them."""
TIME_FIELDS = ("event_at", "expires_at", "created_at", "updated_at")

Notify = Callable[[str], None]
"""Told what the user should know, apart from the result."""

Progress = Callable[[str, int, int | None], None]
"""Told what is being done, how much of it is done, and the total where that is known."""


def no_progress(task: str, done: int, total: int | None) -> None:
    """The `Progress` of a caller who isn't watching."""


def utc_now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def new_id() -> str:
    return os.urandom(6).hex()


def iso(moment: datetime) -> str:
    """Return the one spelling of a time in the store and in JSON. It sorts as text."""
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


class MemoryType(StrEnum):
    """What kind of thing a memory says."""

    FACT = "FACT"
    DECISION = "DECISION"
    PREFERENCE = "PREFERENCE"
    TASK_PROGRESS = "TASK_PROGRESS"
    REFERENCE = "REFERENCE"


class Status(StrEnum):
    """Recall shows active memories. Search also finds archived ones, and nothing finds suppressed ones."""

    ACTIVE = "active"
    ARCHIVED = "archived"
    SUPPRESSED = "suppressed"


class Collection(StrEnum):
    """Knowledge, summaries and episodes are indexed and recalled like memories, but kept apart."""

    MEMORIES = "memories"
    PROJECTIONS = "projections"
    DOCUMENTS = "documents"
    FACTS = "facts"
    EPISODES = "episodes"


class Scope(NamedTuple):
    """Whom a memory is for, or who is asking."""

    agent: str | None = None
    user: str | None = None
    project: str | None = None

    def sees(self, owner: "Scope") -> bool:
        """Tell whether this asker may see an owner's memory: each part that the owner sets must match."""
        return all(theirs in (None, mine) for mine, theirs in zip(self, owner, strict=True))

    def __str__(self) -> str:
        return ", ".join(f"{part} {value}" for part, value in self._asdict().items() if value) or "global"


class SubmoduleScope(Scope):
    """An asker inside a submodule, who also sees the memories of the submodule's own project."""

    submodule_project: str | None = None
    submodule_path: str = ""
    """From the top of the working tree. The paths of those memories start there."""

    def sees(self, owner: Scope) -> bool:
        return super().sees(owner) or Scope(self.agent, self.user, self.submodule_project).sees(owner)


class Example(NamedTuple):
    """A prompt that should bring a memory."""

    text: str
    passage: str | None = None
    """Words of the passage that it calls for, or None for the whole memory. JSON calls it `for`."""

    def __str__(self) -> str:
        return f"{self.text} (for: {self.passage})" if self.passage else self.text

    def to_json(self) -> str | dict[str, str]:
        """Return the text alone, or an object where it names a passage."""
        return {"text": self.text, "for": self.passage} if self.passage else self.text

    @classmethod
    def from_json(cls, item: str | Mapping[str, str]) -> "Example":
        """Read what `to_json` wrote."""
        return cls(item) if isinstance(item, str) else cls(item["text"], item["for"])


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """One decision, fact or preference. The id, URI and dates are filled in when it is stored."""

    id: str = ""
    uri: str = ""
    content: str
    title: str | None = None
    type: MemoryType = MemoryType.FACT
    tags: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    trigger: str | None = None
    terms: tuple[str, ...] = ()
    priority: int = 2
    status: Status = Status.ACTIVE
    agent: str | None = None
    user: str | None = None
    project: str | None = None
    conversation: str | None = None
    participants: tuple[str, ...] = ()
    event_at: datetime | None = None
    expires_at: datetime | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    examples: tuple[Example, ...] = ()
    paths: tuple[str, ...] = ()
    """Gitignore-style globs, relative to the repository."""
    commands: tuple[str, ...] = ()
    """Starts of shell commands, such as `git commit`."""
    guard: bool = False
    """Whether it turns back the first matching action of a session."""
    collection: Collection = Collection.MEMORIES

    @property
    def scope(self) -> Scope:
        """Return whom it is for."""
        return Scope(self.agent, self.user, self.project)

    @property
    def expired(self) -> bool:
        """Tell whether its time has run out."""
        return self.expires_at is not None and self.expires_at <= utc_now()

    def to_json(self) -> dict[str, Any]:
        """Return the memory as `get`, `list` and `export` print it."""
        record = {name: getattr(self, name) for name in FIELDS}
        record |= {name: list(record[name]) for name in LIST_FIELDS}
        record["examples"] = [example.to_json() for example in self.examples]
        record |= {name: iso(record[name]) for name in TIME_FIELDS if record[name]}
        return record | {"type": self.type.value, "status": self.status.value}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Memory":
        """Read a record that `to_json` wrote, in this release or an earlier one."""
        values: dict[str, Any] = dict(
            record, type=MemoryType(record["type"]), status=Status(record["status"])
        )
        values |= {name: tuple(record.get(name, ())) for name in LIST_FIELDS}
        values["examples"] = tuple(map(Example.from_json, values["examples"]))
        values["guard"] = bool(record.get("guard"))
        values |= {name: datetime.fromisoformat(record[name]) for name in TIME_FIELDS if record[name]}
        return cls(**values)


FIELDS = tuple(field.name for field in fields(Memory) if field.name != "collection")
"""The fields of a memory in files and JSON, in their order."""


def union(*lists: Iterable[Any]) -> tuple[Any, ...]:
    """Return the items of several lists, each once, in the order in which they first come."""
    return tuple(dict.fromkeys(item for items in lists for item in items))


def with_lists_of(memory: Memory, *others: Memory, names: Sequence[str] = LIST_FIELDS) -> Memory:
    """Return a memory whose lists also hold what the others' do. Its own items come first."""
    lists: dict[str, Any] = {}
    for name in names:
        lists[name] = union(*(getattr(source, name) for source in (memory, *others)))
    return replace(memory, **lists)
