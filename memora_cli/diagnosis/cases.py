"""Cases for evaluation: a prompt, and the memories that it should bring."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.formats.prompts import read_prompt_records
from memora_cli.memory import Scope
from memora_cli.settings.paths import StrPath
from memora_cli.store import memories, usage
from memora_cli.store.database import Database
from memora_cli.store.usage import LogFilter
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace


class Case(NamedTuple):
    prompt: str
    expect: tuple[str, ...]
    """Empty where nothing should show."""
    allow: tuple[str, ...] = ()
    """What may show without being expected."""
    scope: Scope = Scope()

    def asked_by(self, default: Scope) -> Scope:
        return Scope(*(own or given for own, given in zip(self.scope, default, strict=True)))

    def to_json(self) -> dict[str, Any]:
        """A line of a file of cases."""
        optional = {"allow": self.allow, **self.scope._asdict()}
        return {"prompt": self.prompt, "expect": self.expect} | {
            name: value for name, value in optional.items() if value
        }


Cases = StrPath | Iterable[Case | Mapping[str, Any]]
"""A file of JSON Lines, or the cases themselves."""


def load(workspace: Workspace, source: Cases) -> list[Case]:
    """With URIs in place of ids, and a notice of any expected memory that doesn't exist."""
    if isinstance(source, str | os.PathLike):
        records = read_prompt_records(os.fspath(source), workspace.notify)
        cases = [case_of(record, where) for where, record in records]
    else:
        cases = [
            case if isinstance(case, Case) else case_of(case, f"case {number}")
            for number, case in enumerate(source, 1)
        ]
    if not cases:
        raise InputError("there are no cases. `memora analytics queries --as-cases` makes some from use.")
    db = workspace.db
    by_id = memories.by_ids(db, {name for case in cases for name in case.expect + case.allow})

    def uris(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(by_id[name].uri if name in by_id else name for name in names)

    cases = [case._replace(expect=uris(case.expect), allow=uris(case.allow)) for case in cases]
    if unknown := sorted({uri for case in cases for uri in case.expect if not memories.holders(db, uri)}):
        workspace.notify(f"The store lacks {count(len(unknown), 'expected memory')}, such as {unknown[0]}.")
    return cases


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


def from_uses(db: Database, period: LogFilter) -> list[Case]:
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
