"""Importing and exporting memories."""

import os
from pathlib import Path
from typing import IO, TYPE_CHECKING, Unpack

from memora_cli.errors import InputError
from memora_cli.memories.selection import Where, filter_of
from memora_cli.memory import Scope
from memora_cli.settings.paths import StrPath
from memora_cli.sync.formats.records import SUFFIXES, Format, Options
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.sync.report import Imported


class Files:
    """Import memories from files, and export them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def import_file(
        self,
        *paths: StrPath,
        format: str | None = None,
        encoding: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        unscoped: bool = False,
        prune: bool = False,
        dry_run: bool = False,
        skip_invalid: bool = False,
        keep_secrets: bool = False,
    ) -> "Imported":
        """Read files, folders of Markdown or `-` for standard input, and return what came of each record.

        All is checked before any is stored. The paths are followed from then on: see `Sources`.
        `agent`, `user` and `project` go to the memories that name none. Markdown in a git repository
        belongs to that project unless `unscoped`. `prune` archives what has left the files.
        """
        from memora_cli.sync.importing import import_files
        from memora_cli.sync.syncing import sync_again

        if unscoped and project:
            raise InputError("--global leaves the project unset, so it cannot go with one. Give one of them.")
        scope = Scope(agent, user, project)
        options = Options(
            _format(format), encoding, scope, unscoped, prune, dry_run, skip_invalid, keep_secrets
        )
        expanded = [os.path.expanduser(path) for path in paths]  # noqa: PTH111
        report, outdated_trees = import_files(self._workspace, expanded, options)
        sync_again(self._workspace, outdated_trees)
        return report

    def export(
        self,
        target: StrPath | IO[str],
        *,
        format: str | None = None,
        force: bool = False,
        **where: Unpack[Where],
    ) -> int:
        """Write to a file or a text stream in the order of URIs, and return the number of memories.

        Only `force` replaces a file that is no export, or that has rows which the store has never seen.
        """
        from memora_cli.sync.formats import exporting
        from memora_cli.sync.rows import release_rows

        db, filter = self._workspace.db, filter_of(self._workspace, where)
        notify = self._workspace.notify
        if not isinstance(target, str | os.PathLike):
            return exporting.to_stream(db, filter, _format(format) or Format.JSONL, target, notify=notify)
        path = Path(target).expanduser()
        kind = _format(format) or SUFFIXES.get(path.suffix.lower(), Format.JSONL)
        written = exporting.to_file(db, filter, kind, path, force=force, notify=notify)
        release_rows(self._workspace, path)
        return written


def _format(name: str | None) -> Format | None:
    if name and f".{name.lower()}" not in SUFFIXES:
        raise InputError(f"a format is one of {', '.join(Format)}, not {name!r}.")
    return SUFFIXES[f".{name.lower()}"] if name else None
