"""Cases for evaluation: a prompt, and the memories that it should bring."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.memory import Scope
from memora_cli.store import usage
from memora_cli.store.database import Database
from memora_cli.store.usage import Period


class Case(NamedTuple):
    prompt: str
    expect: tuple[str, ...]
    """Empty where nothing should show."""
    allow: tuple[str, ...] = ()
    """What may show without being expected."""
    scope: Scope = Scope()

    def to_json(self) -> dict[str, Any]:
        """A line of a file of cases."""
        optional = {"allow": self.allow, **self.scope._asdict()}
        return {"prompt": self.prompt, "expect": self.expect} | {
            name: value for name, value in optional.items() if value
        }


def case_of(record: Mapping[str, Any], where: str) -> Case:
    """Other fields, such as a comment, are left alone."""
    if not isinstance(record.get("prompt"), str):
        raise InputError(f'{where}: a case needs a "prompt", which is text.')
    if record.get("expect") is None:
        raise InputError(f'{where}: a case needs "expect": a list of URIs, or [] if nothing should show.')
    for part in Scope._fields:
        if not isinstance(record.get(part), str | None):
            raise InputError(f'{where}: "{part}" must be a name in quotes.')
    scope = Scope(*(record.get(part) for part in Scope._fields))
    return Case(record["prompt"], _uris(record, "expect", where), _uris(record, "allow", where), scope)


def from_uses(db: Database, period: Period) -> list[Case]:
    """Each logged prompt that led to a use, expecting what was used. Newest first."""
    used: dict[tuple[str, Scope], dict[str, None]] = {}
    for prompt, scope, uri in usage.uses(db, period):
        used.setdefault((prompt, scope), {})[uri] = None
    return [Case(prompt, tuple(uris), scope=scope) for (prompt, scope), uris in used.items()]


def _uris(record: Mapping[str, Any], field: str, where: str) -> tuple[str, ...]:
    value = record.get(field)
    uris = [] if value is None else [value] if isinstance(value, str) else value
    if not isinstance(uris, list | tuple) or not all(isinstance(uri, str) and uri.strip() for uri in uris):
        raise InputError(f'{where}: "{field}" must be a list of URIs, such as ["project://pay/refunds"].')
    return tuple(dict.fromkeys(uri.strip() for uri in uris))
