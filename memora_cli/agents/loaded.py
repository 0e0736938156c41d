"""Which files an agent has loaded by itself: by its word where it gives one, and else by its host's rules."""

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from memora_cli.agents.actions import as_read
from memora_cli.agents.event import Event
from memora_cli.agents.hosts import Host
from memora_cli.agents.hosts.base import existing, read
from memora_cli.errors import StoreError
from memora_cli.recall.action import Action, any_matches
from memora_cli.repository import storable
from memora_cli.store import origins, sessions
from memora_cli.store.sessions import LoadedFile
from memora_cli.workspace import Workspace

_WHOLE_READ_BYTES = 40_000
"""Agents cut a longer file off as they read it."""
_STARTED = LoadedFile("assumed", "", b"")
"""Marks a session whose first files are on record, though it may have none."""


def without_session(workspace: Workspace, host: Host, action: Action | None = None) -> dict[str, str]:
    """Return the texts, by path, that an agent has as it starts here, and after an action if one is given."""
    texts = host.loaded_rules() | host.loaded_notes() | _loaded_by(workspace, host, action)
    return {str(file): text for file, text in texts.items()}


def in_session(workspace: Workspace, event: Event, *, is_new: bool = False) -> dict[str, str]:
    """Return the texts, by path, that an event's model has, and record the files that are new to it.

    A line that came into a file after it was loaded is left out. `is_new` says that it has just read them.
    """
    host = event.host
    files = [] if is_new else sessions.loaded_files(workspace.db, event.context)
    new = []
    if _STARTED not in files:
        new.append(_STARTED)
        if not (event.subagent and event.payload.get("agent_type") in host.bare_subagents):
            new += [*_noted("assumed", host.loaded_rules()), *_noted("file", host.loaded_notes())]
    had = {file.path for file in files}
    nested = _noted("file", _loaded_by(workspace, host, event.action))
    new += [file for file in nested if file.path not in had]
    files += new
    if any(file.kind == "reported" for file in files):
        files = [file for file in files if file.kind != "assumed"]
    texts = {file.path: _as_loaded(file) for file in files if file.path}
    seen = _noted("file", _read_or_written(event, texts))
    new += [file for file in seen if file not in files]
    if new and event.context:
        with suppress(StoreError):  # then the next event works them out again
            sessions.load_files(workspace.db, event.context, new)
    return texts | {file.path: _as_loaded(file) for file in seen}


def note_report(workspace: Workspace, event: Event) -> None:
    """Record a file that the agent says it has loaded."""
    name = event.payload.get("file_path")
    if event.context and isinstance(name, str):
        is_lazy = event.payload.get("load_reason") in ("nested_traversal", "path_glob_match")
        is_later = is_lazy or "trigger_file_path" in event.payload
        texts = {file.resolve(): read(file) for file in existing([event.host.folder / name])}
        sessions.load_files(workspace.db, event.context, _noted("file" if is_later else "reported", texts))


def _loaded_by(workspace: Workspace, host: Host, action: Action | None) -> dict[Path, str]:
    """Return the texts of the nested files and path rules that an action makes the agent load."""
    if not action or action.error or action.kind not in host.loading_actions:
        return {}
    if action.command:
        action = as_read(action, host.folder, keeps_command=False)
    start, rules = host.start_folder.resolve(), []
    files = [Path(os.path.realpath(host.folder / file)) for file in action.files if "\0" not in file]
    for folder in sorted({folder for file in files for folder in file.parents}):
        if start in folder.parents:
            rules += host.nested_files(folder)
    names = [name for name in action.within(host.folder).files if not Path(name).is_absolute()]
    if host.path_rules and names:
        personal = storable(host.user_folder / Path(host.path_rules).name)
        found = origins.path_rules(workspace.db, workspace.tree() or "", host.path_rules, personal)
        rules += existing(host.root / path for path, globs in found if any_matches(globs, names))
    return host.texts_of(rules)


def _read_or_written(event: Event, loaded: Mapping[str, str]) -> dict[Path, str]:
    """Return what the model has of each Markdown file that a call has just read or written."""
    action, arguments = event.action, event.payload.get("tool_input")
    if not action or action.error:
        return {}
    only_names_file = isinstance(arguments, dict) and len(arguments) == 1 and "command" not in arguments
    is_whole = action.kind == "read" and only_names_file
    if action.command:
        action = as_read(action, event.command_folder, keeps_command=False)
    texts = {}
    for file in existing(event.command_folder / name for name in action.files):
        if file.suffix in (".md", ".mdc") and file.stat().st_size <= _WHOLE_READ_BYTES:
            had = loaded.get(storable(file.resolve()), "").split("\n")
            call = json.dumps(event.payload if action.kind == "read" else action.text)
            texts[file.resolve()] = "\n".join(
                line
                for line in read(file).split("\n")
                if is_whole or line in had or json.dumps(line)[1:-1] in call
            )
    return texts


def _noted(kind: sessions.FileKind, texts: Mapping[Path, str]) -> list[LoadedFile]:
    """Return files as the record keeps them: with checksums for their lines, which may hold secrets."""
    return [
        LoadedFile(kind, storable(file), b"".join(map(_checksum, text.split("\n"))))
        for file, text in texts.items()
        if text
    ]


def _as_loaded(file: LoadedFile) -> str:
    return _only_lines(read(Path(file.path)), file.lines)


@lru_cache(maxsize=64)  # in the worker, every event of a session asks the same
def _only_lines(text: str, checksums: bytes) -> str:
    wanted = {checksums[at : at + 4] for at in range(0, len(checksums), 4)}
    return "\n".join(line for line in text.split("\n") if _checksum(line) in wanted)


def _checksum(line: str) -> bytes:
    return zlib.crc32(line.encode()).to_bytes(4)
