"""Reading files into checked entries, which wait on disk. Nothing is written to the store here."""

import json
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import IO

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields, unknown_field
from memora_cli.files import open_text
from memora_cli.json_stream import open_seekable
from memora_cli.memories import writer
from memora_cli.memories.writer import Fields
from memora_cli.memory import FIELDS, LIST_FIELDS, Scope, union
from memora_cli.repository import git, repository_root
from memora_cli.store import origins
from memora_cli.store.database import Database
from memora_cli.store.sources import Location
from memora_cli.store.staging import Staging
from memora_cli.sync import discovery, merging
from memora_cli.sync.formats import reading, records
from memora_cli.sync.formats.records import LINKS, REVISIONS, Format, Record
from memora_cli.sync.matching import Entry
from memora_cli.sync.places import InputFile
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace

PIPE = Location("", "", "")
"""The place of entries that came from no file."""

_MADE_IF_EMPTY = ("id", "uri", "created_at", "updated_at")
_ADDRESS = {"uri", *Scope._fields}
_MOST_LEFT_OUT = 20


class Reader:
    """Checks the records of files, and stages them as entries."""

    def __init__(self, workspace: Workspace, *, is_sync: bool) -> None:
        self._workspace, self._is_sync = workspace, is_sync
        self._project_named = cache(workspace.project_named)
        self._is_untracked = cache(_is_untracked)
        self._ids: Staging[bool] = Staging()
        self._left_out: set[str] = set()
        self._secrets: set[str] = set()
        self._projects: set[str] = set()
        self.entries: Staging[Entry] = Staging()
        self.files: list[InputFile] = []

    def read(self, file: InputFile) -> None:
        """Stage a file's good records, and note in `file` what is wrong with the others."""
        self.files.append(file)
        source = sys.stdin.buffer if file.path == discovery.STDIN else Path(file.path)
        try:
            with (
                open_seekable(source, file.label) as data,
                open_text(data, file.label, self._workspace.notify, file.options.encoding) as text,
            ):
                self._read_text(file, text, data)
        except InputError as error:
            file.is_unreadable = True
            file.note(str(error))
        file.is_skipped = file.is_unreadable or bool(file.problems and not file.options.skip_invalid)

    def report(self, *, has_new: bool) -> None:
        """Tell the user what was decided for them."""
        writer.report_secrets(self._workspace, self._secrets)
        if has_new and self._workspace.channel != "init":
            for project in sorted(self._projects):
                self._workspace.notify(
                    f"Scoped to the project {project}. `memora import --global` imports for every project."
                )

    def _read_text(self, file: InputFile, text: IO[str], data: IO[bytes]) -> None:
        """Stage each record. A fault of the whole file raises `InputError`."""
        workspace, size = self._workspace, os.fstat(data.fileno()).st_size
        kind = file.options.format or reading.format_of(text, reading.format_named(file.path))
        open_projects: set[str | None] = set()
        if self._is_sync and file.place and file.place.tree:
            # Unasked, a repository's file writes only to its own project and to those that it already has.
            own_project = workspace.project_of(Path(file.place.tree))
            open_projects = {own_project, *origins.projects_at(workspace.db, file.place)}
        try:
            is_prose, given = reading.read(text, kind, file.name, self._leave_out)
            if is_prose and file.place:
                file.is_prose, given = True, discovery.placed(Path(file.path), given)
                text.seek(0)
                refuse_conflict_markers(workspace.db, text.read(), file.place if self._is_sync else None)
            for number, record in enumerate(given, 1):
                if number % 1000 == 0:
                    workspace.progress(f"Checking {file.label}", data.tell(), size)
                try:
                    self._stage(file, record, self._fields(file, record, kind), open_projects)
                except InputError as error:
                    file.note(f"{file.label} line {record.line}: {error}")
        except InputError as error:
            raise InputError(f"{file.label} {error}") from None

    def _leave_out(self, what: str) -> None:
        """Name each thing once, in the first file that has it."""
        if what not in self._left_out and len(self._left_out) < _MOST_LEFT_OUT:
            self._left_out.add(what)
            self._workspace.notify(f"Left out of {self.files[-1].label}: {what}")

    def _fields(self, file: InputFile, record: Record, kind: Format) -> Fields:
        """Return a record's checked fields, with the scope that it gets."""
        if record.problem:
            raise InputError(record.problem)
        for name in record.fields.keys() - {*FIELDS, REVISIONS, LINKS}:
            self._leave_out(unknown_field(name))
        given, scope = record.known_fields(), file.options.scope
        if kind is Format.MARKDOWN and file.project and "project" not in given:
            self._projects.add(file.project)
            scope = scope._replace(project=file.project)
        for part, value in scope._asdict().items():
            if value and not given.get(part):
                given |= {part: value, "id": None}  # a copy for that scope; the original stays where it is
        fields = {
            name: value for name, value in clean_fields(given).items() if value or name not in _MADE_IF_EMPTY
        }
        if fields.get("project"):
            fields["project"] = self._project_named(fields["project"])
        if "guard" in fields and not self._is_own(file, record) and fields.pop("guard"):
            self._leave_out("guard, which this file cannot set. `memora update URI --guard` does.")
        return fields if file.options.keep_secrets else writer.without_secrets(fields, self._secrets)

    def _is_own(self, file: InputFile, record: Record) -> bool:
        """Tell whether a person imports a record of their own, and not one that git brought."""
        path = Path(file.path).absolute()
        if self._is_sync or not (file.place and repository_root(path.parent)):
            return not self._is_sync
        return REVISIONS in record.fields and self._is_untracked(path)

    def _stage(self, file: InputFile, record: Record, fields: Fields, open_projects: set[str | None]) -> None:
        if open_projects and fields.get("project") not in open_projects:
            raise InputError(
                f"it is for {fields.get('project') or 'every project'}, not for this repository. "
                f"`{command('import', file.path)}` allows that."
            )
        key, links = _identity(fields), list(records.links_in(record.fields.get(LINKS), self._leave_out))
        if earlier := self.entries.get(key):
            fields, links = _joined(earlier, fields), [*earlier.links, *links]
        elif "id" in fields and self._ids.get(fields["id"]):
            del fields["id"]  # a line that was copied to make another memory
        stored = None
        if "id" in fields or "content" not in fields:
            stored = merging.target(self._workspace.db, fields)
        if stored is None and "content" not in fields:
            raise InputError('there is no content. A memory needs at least {"content": "…"}.')
        if open_projects and stored and stored.project not in open_projects:
            raise InputError("its id is that of a memory outside this project. Remove the id.")
        entry = Entry(file.place or PIPE, file.name, "rule" if file.is_prose else "record", fields)
        entry.where, entry.links = f"{file.label} line {record.line}", links
        entry.revisions = _revisions(record.fields.get(REVISIONS))
        if stored:
            entry.moves = any(fields[name] != getattr(stored, name) for name in fields.keys() & _ADDRESS)
        if "id" in fields:
            self._ids.put(fields["id"], True)
        self.entries.put(key, entry)


def refuse_conflict_markers(db: Database, text: str, place: Location | None) -> None:
    """Raise `InputError`, whose message follows the file's name, where git has left a conflict.

    In a code fence the markers may be an example, unless they are new since `place` was last read.
    """
    if not re.search(r"(?m)^>{7}(?!\S)", text):
        return
    held = origins.prose_at(db, place) if place else []
    bases = origins.bases_of(db, [holding.memory_id for holding in held])
    earlier_text = "\n".join(base.fields["content"] for base in bases.values())
    is_fenced = False
    for number, line in enumerate(text.lstrip("\ufeff").split("\n"), 1):
        if re.match(r" *(?:```|~~~)", line):
            is_fenced = not is_fenced
        elif re.match(r"<{7}(?!\S)", line):
            is_new = earlier_text and line.strip() not in earlier_text
            if is_new or not is_fenced:
                raise InputError(f"line {number}: git has left conflict markers here. Resolve them.")


def _joined(earlier: Entry, fields: Fields) -> Fields:
    """Return two records of one memory as one. Two texts under one URI would lose one of them."""
    first = earlier.fields
    if "content" in first and fields.get("content", first["content"]) != first["content"]:
        raise InputError(
            f"{fields['uri']} has another text in {earlier.where}. Remove one, or give it a URI of its own."
        )
    joined = first | {name: value for name, value in fields.items() if value is not None and name != "id"}
    for name in first.keys() & fields.keys() & {*LIST_FIELDS}:
        joined[name] = union(first[name], fields[name])
    return joined


def _identity(fields: Fields) -> str:
    """Return a key that is equal for records which mean the same memory."""
    name = fields.get("uri")
    if not name:
        name = digest(fields["content"]).hex() if "content" in fields else fields.get("id")
    return json.dumps([name, *merging.scope_of(fields)])


def _revisions(value: object) -> list[str]:
    names = records.split_list(REVISIONS, value) if isinstance(value, str) else value or []
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isalnum() for name in names):
        raise InputError("revisions must stay as `memora export` wrote it. Remove it, or export again.")
    return names


def _is_untracked(export: Path) -> bool:
    """Tell an export that someone saved in their working tree from one that git brought."""
    export = export.parent.resolve() / export.name
    root = repository_root(export.parent)
    if root and discovery.folder_ruled(export, root):
        return False
    return git(export.parent, "--literal-pathspecs", "ls-files", "--", export.name) == ""
