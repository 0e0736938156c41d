"""The first half of an import: every record is read and checked, and nothing is written to the store."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields, unknown_field
from memora_cli.formats.records import (
    LINKS,
    REVISIONS,
    Format,
    Options,
    Record,
    links_in,
    split_list,
    with_lists,
)
from memora_cli.memory import FIELDS, LIST_FIELDS, Scope
from memora_cli.sources import finding, merging
from memora_cli.sources.finding import Source
from memora_cli.store import memories, origins
from memora_cli.store.origins import Origin
from memora_cli.store.staging import Staged, Staging
from memora_cli.text.digests import digest
from memora_cli.text.safe import plain
from memora_cli.workspace import Workspace
from memora_cli.write import writer
from memora_cli.write.writer import Fields

_MADE_IF_EMPTY = ("id", "uri", "created_at", "updated_at")
_ADDRESS = {"uri", *Scope._fields}
_MOST_LEFT_OUT = 20


def identity(fields: Fields) -> str:
    what = fields.get("uri") or (digest(fields["content"]).hex() if "content" in fields else fields.get("id"))
    return json.dumps([what, *merging.scope_of(fields)])


class Checker:
    """Fills a staging area from files."""

    def __init__(self, workspace: Workspace, staging: Staging, options: Options) -> None:
        self._workspace, self._staging, self._options = workspace, staging, options
        self._left_out: set[str] = set()
        self._unknown: set[str] = set()
        self._secrets: set[str] = set()
        self._projects: set[str] = set()
        self.sources: list[Source] = []
        self.prose: set[int] = set()
        """The indexes of the sources that were read as prose."""
        self.failed: set[int] = set()
        """And of those that could not be read, or not to their end."""
        self.staged = 0

    def check(self, source: Source) -> Iterator[str]:
        """Stage a file's good records, and yield what is wrong with each of the others."""
        self.sources.append(source)
        try:
            for record, scope in self._read(source):
                try:
                    self._stage(record, scope)
                except InputError as error:
                    yield f"{source.label} line {record.line}: {error}"
        except InputError as error:
            self.failed.add(len(self.sources) - 1)
            yield str(error)

    def report(self) -> None:
        """Tell the user what was decided for them."""
        writer.report_secrets(self._workspace, self._secrets)
        for project in sorted(self._projects):
            self._workspace.notify(f"Scoped to the project {project}. --global imports for every project.")

    def _read(self, source: Source) -> Iterator[tuple[Record, Scope]]:
        with finding.contents_of(self._workspace, source, self._options, self._leave_out) as contents:
            if contents.is_prose:
                self.prose.add(len(self.sources) - 1)
            for record in contents.records:
                scope = self._options.scope
                if contents.format is Format.MARKDOWN and source.project and "project" not in record.fields:
                    self._projects.add(source.project)
                    scope = scope._replace(project=source.project)
                yield record, scope
        if contents.format is Format.MARKDOWN and source.origin:
            self._follow_moves(source.origin)

    def _leave_out(self, what: str) -> None:
        """Name each thing once, in the first file that has it."""
        if what not in self._left_out and len(self._left_out) < _MOST_LEFT_OUT:
            self._left_out.add(what)
            self._workspace.notify(f"Left out of {self.sources[-1].label}: {what}")

    def _stage(self, record: Record, scope: Scope) -> None:
        if record.problem:
            raise InputError(record.problem)
        fields = self._fields(record.fields, scope)
        key = identity(fields)
        if earlier := self._staging.get(key):
            fields = self._joined(earlier, fields)
        elif "id" in fields and self._staging.has_id(fields["id"]):
            del fields["id"]  # a line that was copied to make another memory
        ours = (
            merging.target(self._workspace.db, fields) if "id" in fields or "content" not in fields else None
        )
        if ours is None and "content" not in fields:
            raise InputError('there is no content. A memory needs at least {"content": "…"}.')
        moves = ours is not None and any(
            fields[name] != getattr(ours, name) for name in fields.keys() & _ADDRESS
        )
        revisions = _revisions(record.fields.get(REVISIONS))
        for kind, uri in links_in(record.fields.get(LINKS), self._leave_out):
            self._staging.link(key, kind, uri)
        self._staging.put(Staged(key, len(self.sources) - 1, record.line, plain(fields), revisions, moves))
        self.staged += 1

    def _follow_moves(self, origin: Origin) -> None:
        """A text under a new URI, as after its heading was reworded, is the memory that it was before."""
        db = self._workspace.db
        for memory_id in origins.ids_from(db, origin):
            memory = memories.by_id(db, memory_id)
            if (
                memory is None
                or self._staging.get(identity(memory.to_json()))
                or self._staging.has_id(memory_id)
            ):
                continue
            for one in self._staging.with_content(memory.content):
                is_same_place = (
                    one.source == len(self.sources) - 1 and merging.scope_of(one.fields) == memory.scope
                )
                if is_same_place and "id" not in one.fields and not merging.target(db, one.fields):
                    self._staging.put(one._replace(fields=one.fields | {"id": memory_id}, moves=True))
                    break

    def _fields(self, given: Mapping[str, Any], scope: Scope) -> Fields:
        for name in given.keys() - {*FIELDS, REVISIONS, LINKS} - self._unknown:
            if len(self._unknown) < _MOST_LEFT_OUT:
                self._unknown.add(name)
                self._leave_out(unknown_field(name))
        known = with_lists({name: value for name, value in given.items() if name in FIELDS})
        if narrowed := {
            part: value for part, value in scope._asdict().items() if value and not known.get(part)
        }:
            known |= narrowed | {"id": None}  # a copy for that scope, which leaves the original where it is
        fields = {
            name: value for name, value in clean_fields(known).items() if value or name not in _MADE_IF_EMPTY
        }
        return fields if self._options.keep_secrets else writer.without_secrets(fields, self._secrets)

    def _joined(self, earlier: Staged, fields: Fields) -> Fields:
        """The same text twice is one memory. Two texts under one URI would lose one of them."""
        first = clean_fields(earlier.fields)
        if len({one["content"] for one in (first, fields) if "content" in one}) > 1:
            raise InputError(
                f"{fields['uri']} has another text in {self.sources[earlier.source].label} "
                f"line {earlier.line}. Remove one, or give it a URI of its own."
            )
        lists = {
            name: tuple(dict.fromkeys(first[name] + fields[name]))
            for name in LIST_FIELDS
            if name in first and name in fields
        }
        return (
            first
            | {name: value for name, value in fields.items() if value is not None and name != "id"}
            | lists
        )


def _revisions(value: object) -> list[str]:
    names = split_list(REVISIONS, value) if isinstance(value, str) else value or []
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isalnum() for name in names):
        raise InputError("revisions must stay as `memora export` wrote it. Remove it, or export again.")
    return names
