"""Backups: whole, verified copies of a store, with the settings inside."""

import re
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import apsw

from memora_cli.errors import InputError, StoreError
from memora_cli.files import create_private, draft_of
from memora_cli.memory import utc_now
from memora_cli.store.database import DAMAGE, beside, connect, explained, version_of

_SETTINGS = "backup.settings"
_NAME = r"-(\d{8}T\d{6}Z)(?:-(\d+))?(?:-before-([a-z]+))?\.db"


class Backup(NamedTuple):
    """A dated backup."""

    path: Path
    at: datetime
    size_bytes: int
    before: str | None = None
    """For one that memora made unasked, what came next, such as `delete` or `migration`."""


class BackupContents(NamedTuple):
    memories: int
    settings: str | None
    """None where they weren't saved, as in a store that was copied by hand."""


def folder_of(store: Path) -> Path:
    """Return the folder of a store's dated backups."""
    return store.parent / "backups"


def dated(store: Path, folder: Path, before: str | None = None) -> Path:
    """Return a free name for a backup made now."""
    start = f"{store.stem}-{utc_now():%Y%m%dT%H%M%SZ}"
    end = f"-before-{before}.db" if before else ".db"
    path, number = folder / f"{start}{end}", 1
    while path.exists():
        number += 1
        path = folder / f"{start}-{number}{end}"
    return path


def listed(store: Path, folder: Path) -> list[Backup]:
    """Return a store's dated backups in a folder, newest first."""
    found = []
    for path in folder.glob("*.db"):
        if named := re.fullmatch(re.escape(store.stem) + _NAME, path.name):
            with suppress(ValueError, FileNotFoundError):
                stat = path.stat()
                backup = Backup(path, datetime.fromisoformat(named[1]), stat.st_size, named[3])
                found.append((backup.at, stat.st_mtime_ns, path, backup))
    return [backup for *_, backup in sorted(found, reverse=True)]


def take(store: Path, target: Path, settings: str | None = None) -> BackupContents:
    """Copy the store as it is at one moment, while others write. The target appears whole or not at all."""
    with draft_of(target) as draft, explained(store):
        try:
            with closing(connect(store)) as source:
                version_of(source, store)
                source.execute("VACUUM INTO ?", (str(draft),))
            with closing(connect(draft)) as copy:
                copy.execute("DELETE FROM meta WHERE name = ?", (_SETTINGS,))
                copy.execute("INSERT INTO meta SELECT ?1, ?2 WHERE ?2 IS NOT NULL", (_SETTINGS, settings))
                return _verified(copy)
        except (apsw.FullError, apsw.IOError) as error:
            raise StoreError(f"cannot write {target}: {error}. Check the disk and its free space.") from error


def verify(path: Path) -> BackupContents:
    """Read every page of a backup, and return what it holds."""
    if not path.is_file():
        raise InputError(f"there is no file {path}. `memora backup --list` shows the backups.")
    with explained(path):
        try:
            with closing(connect(path)) as backup:
                if not version_of(backup, path):
                    raise apsw.NotADBError
                return _verified(backup)
        except DAMAGE as error:
            cause = "is damaged" if isinstance(error, apsw.CorruptError) else "is not a memora backup"
            raise StoreError(f"{path} {cause}, so nothing was restored. Try another backup.") from error


def restore(path: Path, store: Path, settings: str | None) -> Path | None:
    """Replace the store with a verified backup. Return the copy of what was there, with its `settings`."""
    has_content = store.exists() and store.stat().st_size > 0
    safety = dated(store, folder_of(store), "restore") if has_content else None
    create_private(store)
    with explained(store):
        try:
            _overwrite(path, store, lambda: _save_copy(store, safety, settings) if safety else None)
        except DAMAGE:
            _swap(path, store, safety)
    return safety


def _overwrite(path: Path, store: Path, save_copy: Callable[[], None]) -> None:
    """Restore in one transaction on the live file, which other processes see as any other write."""
    with closing(connect(path)) as source, closing(connect(store)) as live:
        version_of(live, store)
        with live.backup("main", source, "main") as copying:
            copying.step(0)  # takes the write lock, so that no write falls between the two copies
            save_copy()
            copying.step()
        live.execute("PRAGMA journal_mode = wal; DELETE FROM meta WHERE name = ?", (_SETTINGS,)).fetchall()


def _swap(path: Path, store: Path, safety: Path | None) -> None:
    """Restore by replacing the file, for a store too damaged for SQLite to write to."""
    if safety:
        for source, copy in ((store, safety), (beside(store, "wal"), beside(safety, "wal"))):
            if source.exists():
                with draft_of(copy) as draft:
                    shutil.copyfile(source, draft)
    with draft_of(store) as draft:
        _overwrite(path, draft, lambda: None)
        for kind in ("wal", "shm", "journal"):
            beside(store, kind).unlink(missing_ok=True)


def _save_copy(store: Path, safety: Path, settings: str | None) -> None:
    """Back up the store that is being replaced. Raise SQLite's error for damage if it is too broken."""
    try:
        take(store, safety, settings)
    except StoreError as error:
        if not isinstance(error.__cause__, (*DAMAGE, apsw.ConstraintError, apsw.SQLError)):
            raise
        raise apsw.CorruptError from error


def _verified(connection: apsw.Connection) -> BackupContents:
    if connection.execute("PRAGMA integrity_check(1)").get != "ok":
        raise apsw.CorruptError
    return BackupContents(
        connection.execute("SELECT count(*) FROM memories WHERE collection = 'memories'").get,
        connection.execute("SELECT value FROM meta WHERE name = ?", (_SETTINGS,)).get,
    )
