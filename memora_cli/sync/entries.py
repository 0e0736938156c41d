"""Reading files into checked entries, which wait on disk. Nothing is written to the store here."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields, unknown_field
from memora_cli.files import open_text
from memora_cli.memories import writer
from memora_cli.memories.writer import Fields
from memora_cli.memory import FIELDS, LIST_FIELDS, Scope, union
from memora_cli.repository import repository_root
from memora_cli.store import origins
from memora_cli.store.database import Database
from memora_cli.store.sources import Location
from memora_cli.store.staging import Staged, Staging
from memora_cli.sync import discovery, merging
from memora_cli.sync.formats import reading, records
from memora_cli.sync.formats.records import LINKS, REVISIONS, Format, Options, Record
from memora_cli.sync.matching import Entry
from memora_cli.sync.places import InputFile
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.text.safe import plain
from memora_cli.workspace import Workspace

PROBLEMS_NAMED = 10
PIPE = Location("", "", "")
"""The place of entries that came from no file."""

_MADE_IF_EMPTY = ("id", "uri", "created_at", "updated_at")
_ADDRESS = {"uri", *Scope._fields}
_MOST_LEFT_OUT = 20
_POINTER = re.compile(r"[-*] \[[^\]]*\]\(([\w./-]+\.md)\)")


class Reader:
    """Fills a staging area from files."""

    def __init__(self, workspace: Workspace, staging: Staging, *, is_sync: bool) -> None:
        self._workspace, self._staging, self._is_sync = workspace, staging, is_sync
        self._project_named = cache(workspace.project_named)
        self._left_out: set[str] = set()
        self._unknown_keys: set[str] = set()
        self._secrets: set[str] = set()
        self._projects: set[str] = set()
        self.files: list[InputFile] = []

    def read(self, file: InputFile, options: Options) -> None:
        """Stage a file's good records, and note in `file` what is wrong with the others."""
        self.files.append(file)
        for problem in self._stage_file(file, options):
            file.problem_count += 1
            if file.problem_count <= PROBLEMS_NAMED:
                file.problems.append(problem)
        file.is_skipped = file.is_unreadable or bool(file.problems and not options.skip_invalid)

    def entry(self, staged: Staged) -> Entry:
        file = self.files[staged.file]
        kind: origins.Kind = "rule" if file.is_prose else "record"
        fields = clean_fields(staged.fields)
        return Entry(
            file.place or PIPE, file.name, kind, fields, revisions=staged.revisions, moves=staged.moves
        )

    def entries(self, *, prose: bool) -> Iterator[Entry]:
        """Yield the entries of the Markdown that people wrote, or else those of the other files."""
        wanted = {
            index for index, file in enumerate(self.files) if file.is_prose == prose and not file.is_skipped
        }
        if wanted:
            yield from (self.entry(staged) for staged in self._staging if staged.file in wanted)

    def report(self, *, has_new: bool) -> None:
        """Tell the user what was decided for them."""
        writer.report_secrets(self._workspace, self._secrets)
        if has_new and self._workspace.channel != "init":
            for project in sorted(self._projects):
                self._workspace.notify(
                    f"Scoped to the project {project}. `memora import --global` imports for every project."
                )

    def _stage_file(self, file: InputFile, options: Options) -> Iterator[str]:
        """Stage each record, and yield the problems."""
        workspace = self._workspace
        open_projects: set[str | None] = set()
        if self._is_sync and file.place and file.place.tree:
            # Unasked, a repository's file writes only to its own project and to those that it already has.
            own_project = workspace.project_of(Path(file.place.tree))
            open_projects = {own_project, *origins.projects_at(workspace.db, file.place)}
        try:
            for record, scope in self._records(file, options):
                try:
                    self._stage(record, scope, options, open_projects)
                except InputError as error:
                    yield f"{file.label} line {record.line}: {error}"
        except InputError as error:
            file.is_unreadable = True
            yield str(error)

    def _records(self, file: InputFile, options: Options) -> Iterator[tuple[Record, Scope]]:
        """Yield each record with the scope that it gets. A fault of the whole file raises `InputError`."""
        workspace = self._workspace
        with _opened(file) as data:
            size = data.seek(0, os.SEEK_END)
            reading.check_size(file.label, size, None)
            with open_text(data, file.label, workspace.notify, options.encoding) as text:
                kind = options.format or reading.format_of(text, reading.format_named(file.path))
                reading.check_size(file.label, size, kind)
                try:
                    contents = reading.read(text, kind, file.name, self._leave_out)
                except InputError as error:
                    raise InputError(f"{file.label} {error}") from None
                file.is_prose = contents.is_prose and file.place is not None
                if file.is_prose:
                    place = file.place if self._is_sync else None
                    refuse_conflict_markers(workspace.db, Path(file.path), file.label, place)
                for number, record in enumerate(self._in_place(contents.records, file), 1):
                    if number % 1000 == 0:
                        workspace.progress(f"Checking {file.label}", data.tell(), size)
                    if kind is Format.MARKDOWN and file.project and "project" not in record.fields:
                        self._projects.add(file.project)
                        yield record, options.scope._replace(project=file.project)
                    else:
                        yield record, options.scope

    def _in_place(self, given: Iterator[Record], file: InputFile) -> Iterator[Record]:
        """Yield the records with what the file's place says about them."""
        path = Path(file.path)
        folder = discovery.nested_folder(path) if file.is_prose else None
        is_index = file.is_prose and path.name == "MEMORY.md"
        is_in_repository = file.place and repository_root(path.absolute().parent)
        is_untracked = cache(lambda: _is_untracked_export(path))
        for record in _naming_faults(given, file):
            fields = discovery.anchored(path, record.fields) if file.is_prose else dict(record.fields)
            if folder:
                fields = discovery.within(folder, fields)
            if is_index:
                fields["content"] = _without_pointers(fields["content"], path.parent)
                if not fields["content"]:
                    continue
            is_foreign = (
                "guard" in fields and is_in_repository and not (REVISIONS in fields and is_untracked())
            )
            if is_foreign and str(fields.pop("guard")).lower() in ("true", "yes", "1"):
                self._leave_out(
                    "guard, which a repository's file cannot set. `memora update URI --guard` does."
                )
            yield record._replace(fields=fields)

    def _leave_out(self, what: str) -> None:
        """Name each thing once, in the first file that has it."""
        if what not in self._left_out and len(self._left_out) < _MOST_LEFT_OUT:
            self._left_out.add(what)
            self._workspace.notify(f"Left out of {self.files[-1].label}: {what}")

    def _stage(self, record: Record, scope: Scope, options: Options, open_projects: set[str | None]) -> None:
        if record.problem:
            raise InputError(record.problem)
        fields = self._fields(record.fields, scope, options)
        if open_projects and fields.get("project") not in open_projects:
            raise InputError(
                f"it is for {fields.get('project') or 'every project'}, not for this repository. "
                f"`{command('import', self.files[-1].path)}` allows that."
            )
        key = _identity(fields)
        if earlier := self._staging.get(key):
            fields = self._joined(earlier, fields)
        elif "id" in fields and self._staging.has_id(fields["id"]):
            del fields["id"]  # a line that was copied to make another memory
        stored = None
        if "id" in fields or "content" not in fields:
            stored = merging.target(self._workspace.db, fields)
        if stored is None and "content" not in fields:
            raise InputError('there is no content. A memory needs at least {"content": "…"}.')
        if open_projects and stored and stored.project not in open_projects:
            raise InputError("its id is that of a memory outside this project. Remove the id.")
        moves = bool(stored) and any(
            fields[name] != getattr(stored, name) for name in fields.keys() & _ADDRESS
        )
        revisions = _revisions(record.fields.get(REVISIONS))
        for kind, uri in records.links_in(record.fields.get(LINKS), self._leave_out):
            self._staging.link(key, kind, uri)
        self._staging.put(Staged(key, len(self.files) - 1, record.line, plain(fields), revisions, moves))

    def _fields(self, given: Mapping[str, Any], scope: Scope, options: Options) -> Fields:
        for name in given.keys() - {*FIELDS, REVISIONS, LINKS} - self._unknown_keys:
            if len(self._unknown_keys) < _MOST_LEFT_OUT:
                self._unknown_keys.add(name)
                self._leave_out(unknown_field(name))
        known = records.with_lists({name: value for name, value in given.items() if name in FIELDS})
        for part, value in scope._asdict().items():
            if value and not known.get(part):
                known |= {part: value, "id": None}  # a copy for that scope; the original stays where it is
        fields = {
            name: value for name, value in clean_fields(known).items() if value or name not in _MADE_IF_EMPTY
        }
        if fields.get("project"):
            fields["project"] = self._project_named(fields["project"])
        if self._is_sync:
            fields.pop("guard", None)  # only a person sets one
        return fields if options.keep_secrets else writer.without_secrets(fields, self._secrets)

    def _joined(self, earlier: Staged, fields: Fields) -> Fields:
        """Return two records of one memory as one. Two texts under one URI would lose one of them."""
        first = clean_fields(earlier.fields)
        if "content" in first and fields.get("content", first["content"]) != first["content"]:
            raise InputError(
                f"{fields['uri']} has another text in {self.files[earlier.file].label} "
                f"line {earlier.line}. Remove one, or give it a URI of its own."
            )
        joined = first | {name: value for name, value in fields.items() if value is not None and name != "id"}
        for name in first.keys() & fields.keys() & {*LIST_FIELDS}:
            joined[name] = union(first[name], fields[name])
        return joined


def refuse_conflict_markers(db: Database, file: Path, label: str, place: Location | None) -> None:
    """Raise `InputError` for a file in which git has left a conflict.

    In a code fence the markers may be an example, unless they are new since `place` was last read.
    """
    data = file.read_bytes()
    if not re.search(rb"(?m)^>{7}(?!\S)", data):
        return
    held = origins.prose_at(db, place) if place else []
    bases = origins.bases_of(db, [holding.memory_id for holding in held])
    earlier_text = "\n".join(base.fields["content"] for base in bases.values())
    is_fenced = False
    for number, line in enumerate(data.decode("utf-8-sig", "replace").split("\n"), 1):
        if re.match(r" *(?:```|~~~)", line):
            is_fenced = not is_fenced
        elif re.match(r"<{7}(?!\S)", line):
            is_new = earlier_text and line.strip() not in earlier_text
            if is_new or not is_fenced:
                raise InputError(f"{label} line {number}: git has left conflict markers here. Resolve them.")


@contextmanager
def _opened(file: InputFile) -> Iterator[IO[bytes]]:
    """Yield a seekable file. A pipe is copied first, up to just over the size limit."""
    with ExitStack() as stack:
        data: IO[bytes] = sys.stdin.buffer
        if file.path != discovery.STDIN:
            try:
                data = stack.enter_context(Path(file.path).open("rb"))
            except OSError as error:
                raise InputError(f"cannot read {file.label}: {error.strerror}. Check the path.") from None
        if file.place is None:
            pipe, data = data, stack.enter_context(TemporaryFile())
            while data.tell() <= reading.MAX_FILE_BYTES and (block := pipe.read(1 << 20)):
                data.write(block)
        yield data


def _naming_faults(given: Iterator[Record], file: InputFile) -> Iterator[Record]:
    try:
        yield from given
    except InputError as error:
        raise InputError(f"{file.label} {error}") from None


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


def _without_pointers(text: str, folder: Path) -> str:
    """Drop the lines of Claude Code's MEMORY.md that point to its other notes, which would show twice."""
    kept = []
    for line in text.split("\n"):
        pointer = _POINTER.match(line)
        if not (pointer and os.path.isfile(folder / pointer[1])):  # noqa: PTH113
            kept.append(line)
    return "\n".join(kept).strip()


def _is_untracked_export(export: Path) -> bool:
    """Tell an export that someone saved in their working tree from one that git brought."""
    export = export.absolute().parent.resolve() / export.name
    root = repository_root(export.parent)
    if root and discovery.folder_ruled(export, root):
        return False
    try:
        asking = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--", export.name]
        listed = subprocess.run(asking, cwd=export.parent, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.returncode == 0 and not listed.stdout
