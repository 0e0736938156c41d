"""Making files that only their owner reads, and that appear whole or not at all."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memora_cli.errors import StoreError

_SUFFIX = ".memora-part"
_ABANDONED_AFTER_S = 3600


def create_private(path: Path) -> None:
    """SQLite would make the file readable by all. Its WAL takes the same permissions."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}. Check MEMORA_HOME and --db.") from None


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """An empty file that takes the target's place, safely on disk, if the block ends well."""
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}{_SUFFIX}")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        draft.touch(mode=0o600, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StoreError(f"cannot write {target}: {error.strerror}. Check the path and the disk.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _remove_abandoned(folder: Path) -> None:
    """A killed process leaves its draft, and SQLite's journal for it. One in use was written lately."""
    for draft in folder.glob(f".*{_SUFFIX}*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_S:
                draft.unlink()
