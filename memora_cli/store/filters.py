"""Which memories a query is about."""

from datetime import datetime
from typing import Any, NamedTuple

from memora_cli.memory import Collection, MemoryType, Scope, Status, SubmoduleScope, iso


class Filter(NamedTuple):
    """A condition that is left unset holds for every memory."""

    asker: Scope | None = None
    """Only what this caller may see, global memories included."""
    owner: Scope = Scope()
    """Only memories that carry each part set here."""
    statuses: tuple[Status, ...] = ()
    types: tuple[MemoryType, ...] = ()
    collections: tuple[Collection, ...] = (Collection.MEMORIES,)
    conversation: str | None = None
    domain: str | None = None
    tag: str | None = None
    max_priority: int | None = None
    created_since: datetime | None = None
    happened: tuple[datetime, datetime] | None = None
    """From the first time until before the second, by `event_at` or else `created_at`."""
    valid_at: datetime | None = None
    """Not expired at this time and, for a fact, already in force."""
    tree: str | None = None
    """The asker's working tree. Rules that only other trees' files hold are left out."""

    @property
    def is_for_episodes(self) -> bool:
        return self.collections == (Collection.EPISODES,)

    def sql(self) -> tuple[str, dict[str, Any]]:
        """Return a condition on `memories AS m`, and its named parameters."""
        conditions: list[str] = []
        parameters: dict[str, Any] = {}

        def require(condition: str, *values: Any) -> None:
            names = [f"filter{len(parameters) + offset}" for offset in range(len(values))]
            parameters.update(zip(names, values, strict=True))
            conditions.append(condition.format(*(f":{name}" for name in names)))

        if self.collections and Collection.EPISODES not in self.collections:
            require("m.collection != 'episodes'")  # as an index spells it, which spares a scan their rows
        if self.asker and self.is_for_episodes:
            require("(m.agent IS NULL OR m.agent = {}) AND m.user IS {} AND m.project = {}", *self.asker)
        elif self.asker:
            agent, user, project = self.asker
            inner = self.asker.submodule_project if isinstance(self.asker, SubmoduleScope) else None
            require("(m.agent IS NULL OR m.agent = {})", agent)
            require("(m.user IS NULL OR m.user = {})", user)
            require("(m.project IS NULL OR m.project = {} OR m.project = {})", project, inner)
            require(_IN_TREE, self.tree)
        for column, allowed in (
            ("status", self.statuses),
            ("type", self.types),
            ("collection", self.collections),
        ):
            if allowed:
                require(f"m.{column} IN ({', '.join(['{}'] * len(allowed))})", *map(str, allowed))
        optional = {
            **{f"m.{column} = {{}}": value for column, value in self.owner._asdict().items()},
            "m.conversation = {}": self.conversation,
            "instr(m.uri, {} || '://') = 1": self.domain and self.domain.removesuffix("://"),
            "{} COLLATE NOCASE IN (SELECT value FROM json_each(m.tags))": self.tag,
            "m.priority <= {}": self.max_priority,
            "m.created_at >= {}": self.created_since and iso(self.created_since),
            _VALID_AT: self.valid_at and iso(self.valid_at),
        }
        for condition, value in optional.items():
            if value is not None:
                require(condition, value)
        if self.happened:
            require(_HAPPENED, *map(iso, self.happened))
        return " AND ".join(conditions) or "TRUE", parameters


_IN_TREE = """m.key NOT IN (SELECT memory FROM elsewhere
    WHERE tree = ifnull((SELECT tree FROM sources WHERE tree = {} LIMIT 1), ''))"""
_HAPPENED = "ifnull(m.event_at, m.created_at) >= {} AND ifnull(m.event_at, m.created_at) < {}"
_VALID_AT = """(m.expires_at IS NULL OR m.expires_at > {0})
    AND (m.collection != 'facts' OR m.event_at IS NULL OR m.event_at <= {0})"""
