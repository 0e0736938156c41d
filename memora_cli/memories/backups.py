"""Backing up the store and its settings, and restoring them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import Conflict, InputError, SettingsError
from memora_cli.files import write_text
from memora_cli.models.service import Models
from memora_cli.settings.load import read_text
from memora_cli.settings.paths import StrPath
from memora_cli.store import snapshots
from memora_cli.store.database import is_part_of
from memora_cli.store.snapshots import Backup
from memora_cli.workspace import Workspace


class Saved(NamedTuple):
    """A backup that was just made."""

    path: Path
    memories: int
    size_bytes: int
    removed: list[Path]
    """The older backups that rotation took away."""


class Restored(NamedTuple):
    """What a restore brought back."""

    path: Path
    memories: int
    settings_changed: bool
    safety_copy: Path | None
    """What the backup replaced, if there was anything."""


class Backups:
    """Back up the store with its settings, and restore them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store = workspace.paths.db

    def create(self, path: StrPath | None = None, *, keep: int | None = None, force: bool = False) -> Saved:
        """Write a verified snapshot to a file, or under a dated name into a folder.

        `keep` leaves only so many dated backups there, not counting those that memora made unasked.
        """
        place = self._absolute(path)
        is_folder = path is None or place.is_dir() or os.fspath(path).endswith(("/", os.sep))
        if keep is not None and (keep < 1 or not is_folder):
            raise InputError("--keep takes 1 or more, and rotates dated backups. Give a folder or no path.")
        if not self._store.exists():
            raise InputError(f"there is no store at {self._store} to back up. Check MEMORA_HOME and --db.")
        target = snapshots.dated(self._store, place) if is_folder else place
        self._refuse_own_file(target)
        if target.exists() and not force:
            raise Conflict(f"{target} exists. Choose another path, or pass --force to replace it.")
        contents = snapshots.take(self._store, target, self._read_settings())
        older = [backup.path for backup in self.list(place) if not backup.before and backup.path != target]
        removed = older[keep - 1 :] if keep else []
        for old in removed:
            old.unlink(missing_ok=True)
        return Saved(target, contents.memories, target.stat().st_size, removed)

    def before(self, action: str) -> Path:
        """Make a backup that rotation leaves alone, and return its path. `action` goes into its name."""
        target = snapshots.dated(self._store, self._absolute(None), action)
        snapshots.take(self._store, target, self._read_settings())
        return target

    def list(self, folder: StrPath | None = None) -> list[Backup]:
        """Return the dated backups, newest first."""
        return snapshots.listed(self._store, self._absolute(folder))

    def restore(
        self, path: StrPath, *, keep_settings: bool = False, approve: Callable[[int], None] | None = None
    ) -> Restored:
        """Verify a backup, keep a copy of the present store and settings, and then replace them.

        Before a store is replaced, `approve` gets the backup's number of memories and may raise.
        """
        source, config, ours = self._absolute(path), self._workspace.paths.config, self._read_settings()
        if not source.exists() and (named := self._absolute(None) / path).is_file():
            source = named
        self._refuse_own_file(source)
        memories, theirs = snapshots.verify(source)
        if approve and self._store.exists():
            approve(memories)
        self._workspace.close()
        safety = snapshots.restore(source, self._store, ours)
        # Not the workspace's models, which bad settings would stop: a restore may be what mends those.
        Models(
            self._workspace.loaded.settings, self._workspace.paths.cache, environ=self._workspace.environ
        ).restart_worker()
        changed = not keep_settings and theirs is not None and theirs != ours
        if changed:
            if config.exists():  # a store that was missing or damaged has no safety copy to hold them
                write_text(config.with_name(f"{config.name}.before-restore"), ours or "")
            write_text(config, theirs or "")
        return Restored(source, memories, changed, safety)

    def _absolute(self, path: StrPath | None) -> Path:
        """Return a path in full. None is the folder of the dated backups."""
        return snapshots.folder_of(self._store) if path is None else Path(path).expanduser().absolute()

    def _refuse_own_file(self, path: Path) -> None:
        if is_part_of(self._store, path):
            raise InputError(f"{path} is the store itself. Name another file.")

    def _read_settings(self) -> str | None:
        try:
            return read_text(self._workspace.paths.config)
        except SettingsError as error:
            self._workspace.notify(f"The settings were not backed up: {error}")
            return None
