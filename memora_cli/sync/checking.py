"""The first half of an import: every record is read and checked, and nothing is written to the store."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields, unknown_field
from memora_cli.memories import writer
from memora_cli.memories.writer import Fields
from memora_cli.memory import FIELDS, LIST_FIELDS, Scope
from memora_cli.store import origins
from memora_cli.store.database import Database
from memora_cli.store.sources import Location
from memora_cli.store.staging import Staged, Staging
from memora_cli.sync import finding, merging
from memora_cli.sync.formats.records import (
    LINKS,
    REVISIONS,
    Format,
    Options,
    Record,
    links_in,
    split_list,
    with_lists,
)
from memora_cli.sync.places import Source
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.text.safe import plain
from memora_cli.workspace import Workspace

_MADE_IF_EMPTY = ("id", "uri", "created_at", "updated_at")
_ADDRESS = {"uri", *Scope._fields}
_MOST_LEFT_OUT = 20


def identity(fields: Fields) -> str:
    what = fields.get("uri") or (digest(fields["content"]).hex() if "content" in fields else fields.get("id"))
    return json.dumps([what, *merging.scope_of(fields)])


def refuse_conflict_markers(db: Database, file: Path, label: str, place: Location | None) -> None:
    """Raise `InputError` for a file in which git has left a conflict.

    In a code fence the markers may be an example, unless they are new since `place` was last read.
    """
    data = file.read_bytes()
    if not re.search(rb"(?m)^>{7}(?!\S)", data):
        return
    held = [one.memory_id for one in origins.prose_in(db, place.tree) if one.place == place] if place else []
    texts = [base.fields["content"] for base in origins.bases_of(db, held).values()]
    for marker in re.finditer(rb"(?m)^(?:\xef\xbb\xbf)?(<{7}(?!\S).*)", data):
        is_fenced = len(re.findall(rb"(?m)^ *(?:```|~~~)", data[: marker.start()])) % 2
        line = marker[1].decode(errors="replace").strip()
        if not is_fenced or (texts and not any(line in text for text in texts)):
            number = data.count(b"\n", 0, marker.start()) + 1
            raise InputError(f"{label} line {number}: git has left conflict markers here. Resolve them.")


class Checker:
    """Fills a staging area from files."""

    def __init__(self, workspace: Workspace, staging: Staging, *, is_sync: bool) -> None:
        self._workspace, self._staging, self._is_sync = workspace, staging, is_sync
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
        self._project_named = cache(workspace.project_named)

    def check(self, source: Source, options: Options) -> Iterator[str]:
        """Stage a file's good records, and yield what is wrong with each of the others."""
        self.sources.append(source)
        projects = self._open_projects(source)
        try:
            for record, scope in self._read(source, options):
                try:
                    self._stage(record, scope, options, projects)
                except InputError as error:
                    yield f"{source.label} line {record.line}: {error}"
        except InputError as error:
            self.failed.add(len(self.sources) - 1)
            yield str(error)

    def report(self, *, has_new: bool) -> None:
        """Tell the user what was decided for them."""
        writer.report_secrets(self._workspace, self._secrets)
        for project in sorted(self._projects) if has_new and self._workspace.channel != "init" else ():
            self._workspace.notify(
                f"Scoped to the project {project}. `memora import --global` imports for every project."
            )

    def _open_projects(self, source: Source) -> set[str | None] | None:
        """Return the projects that a repository's file may write to unasked, or None where any will do."""
        if not (self._is_sync and source.origin and (place := source.origin.place).tree):
            return None
        return {self._workspace.project_of(Path(place.tree)), *origins.projects_at(self._workspace.db, place)}

    def _read(self, source: Source, options: Options) -> Iterator[tuple[Record, Scope]]:
        with finding.contents_of(self._workspace, source, options, self._leave_out) as contents:
            if contents.is_prose and source.origin:
                self.prose.add(len(self.sources) - 1)
                place = source.origin.place if self._is_sync else None
                refuse_conflict_markers(self._workspace.db, Path(source.path), source.label, place)
            for record in contents.records:
                scope = options.scope
                if contents.format is Format.MARKDOWN and source.project and "project" not in record.fields:
                    self._projects.add(source.project)
                    scope = scope._replace(project=source.project)
                yield record, scope

    def _leave_out(self, what: str) -> None:
        """Name each thing once, in the first file that has it."""
        if what not in self._left_out and len(self._left_out) < _MOST_LEFT_OUT:
            self._left_out.add(what)
            self._workspace.notify(f"Left out of {self.sources[-1].label}: {what}")

    def _stage(
        self, record: Record, scope: Scope, options: Options, projects: set[str | None] | None
    ) -> None:
        if record.problem:
            raise InputError(record.problem)
        fields = self._fields(record.fields, scope, options)
        if projects and fields.get("project") not in projects:
            raise InputError(
                f"it is for {fields.get('project') or 'every project'}, not for this repository. "
                f"`{command('import', self.sources[-1].path)}` allows that."
            )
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
        if projects and ours and ours.project not in projects:
            raise InputError("its id is that of a memory outside this project. Remove the id.")
        moves = ours is not None and any(
            fields[name] != getattr(ours, name) for name in fields.keys() & _ADDRESS
        )
        revisions = _revisions(record.fields.get(REVISIONS))
        for kind, uri in links_in(record.fields.get(LINKS), self._leave_out):
            self._staging.link(key, kind, uri)
        self._staging.put(Staged(key, len(self.sources) - 1, record.line, plain(fields), revisions, moves))
        self.staged += 1

    def _fields(self, given: Mapping[str, Any], scope: Scope, options: Options) -> Fields:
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
        if fields.get("project"):
            fields["project"] = self._project_named(fields["project"])
        if self._is_sync:
            fields.pop("guard", None)  # only a person sets one
        return fields if options.keep_secrets else writer.without_secrets(fields, self._secrets)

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
