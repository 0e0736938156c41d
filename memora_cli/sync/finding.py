"""Opening the files that an import reads."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from memora_cli.errors import InputError
from memora_cli.files import open_text
from memora_cli.memory import Notify
from memora_cli.settings.project import repository_root
from memora_cli.sync import rule_files
from memora_cli.sync.formats import reading
from memora_cli.sync.formats.reading import Contents
from memora_cli.sync.formats.records import REVISIONS, Options, Record
from memora_cli.sync.places import Source
from memora_cli.sync.walking import STDIN
from memora_cli.workspace import Workspace

MAX_FILE_BYTES = 1_000_000_000


@contextmanager
def contents_of(
    workspace: Workspace, source: Source, options: Options, left_out: Notify
) -> Iterator[Contents]:
    """Open a source and yield its records, with what its place says about them.

    `left_out` is told of each part that is not used. A fault of the whole file raises `InputError`.
    """
    with _opened(source) as file:
        size = file.tell()
        with open_text(file, source.label, workspace.notify, options.encoding) as text:
            kind = options.format or reading.format_of(text, reading.format_named(source.path))
            try:
                contents = reading.read(text, kind, source.origin.name if source.origin else None, left_out)
            except InputError as error:
                raise InputError(f"{source.label} {error}") from None

            def records() -> Iterator[Record]:
                for number, record in enumerate(_in_place(contents, source, left_out), 1):
                    if number % 1000 == 0:
                        workspace.progress(f"Checking {source.label}", file.tell(), size)
                    yield record

            yield contents._replace(records=records())


def _in_place(contents: Contents, source: Source, left_out: Notify) -> Iterator[Record]:
    path = Path(source.path)
    folder = contents.is_prose and source.origin and rule_files.nested_folder(path)
    is_index = contents.is_prose and path.name == "MEMORY.md"
    is_in_repository = source.origin and repository_root(path.absolute().parent)
    is_personal = cache(lambda: _is_personal(path))
    for record in contents.records:
        fields = rule_files.within(folder, record.fields) if folder else dict(record.fields)
        if is_index and not (content := _without_pointers(fields["content"], path.parent)):
            continue
        if is_index:
            fields["content"] = content
        is_foreign = "guard" in fields and is_in_repository and not (REVISIONS in fields and is_personal())
        if is_foreign and str(fields.pop("guard")).lower() in ("true", "yes", "1"):
            left_out("guard, which a repository's file cannot set. `memora update URI --guard` does.")
        yield record._replace(fields=fields)


def _without_pointers(text: str, folder: Path) -> str:
    """Claude Code's MEMORY.md has a line for each of its other notes, which would show them twice."""
    lines = [(line, re.match(r"[-*] \[[^\]]*\]\(([\w./-]+\.md)\)", line)) for line in text.split("\n")]
    return "\n".join(line for line, link in lines if not (link and os.path.isfile(folder / link[1]))).strip()  # noqa: PTH113


def _is_personal(export: Path) -> bool:
    """Tell an export that someone saved in their working tree from one that git brought."""
    export = export.absolute().parent.resolve() / export.name
    root = repository_root(export.parent)
    if root and rule_files.folder_ruled(export, root):
        return False
    try:
        command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--", export.name]
        listed = subprocess.run(command, cwd=export.parent, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.returncode == 0 and not listed.stdout


@contextmanager
def _opened(source: Source) -> Iterator[IO[bytes]]:
    """Yield a seekable file within the size limit, at its end. A pipe is copied first."""
    with ExitStack() as stack:
        try:
            file = (
                sys.stdin.buffer
                if source.path == STDIN
                else stack.enter_context(Path(source.path).open("rb"))
            )
        except OSError as error:
            raise InputError(f"cannot read {source.label}: {error.strerror}. Check the path.") from None
        if source.origin is None:
            pipe, file = file, stack.enter_context(TemporaryFile())
            while file.tell() <= MAX_FILE_BYTES and (block := pipe.read(1 << 20)):
                file.write(block)
        if file.seek(0, os.SEEK_END) > MAX_FILE_BYTES:
            raise InputError(f"{source.label} is over the limit of 1 GB a file. Split it.")
        yield file
