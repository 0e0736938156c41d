"""A model as it lies in the cache, ready to run, and how to tell that it is whole."""

import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

Role = Literal["embedder", "reranker"]

MANIFEST = "manifest.json"
_LAYOUT = 1  # raise it when prepared files change, so that older ones are prepared again


class Prepared(NamedTuple):
    """The manifest of a prepared model."""

    folder: str
    name: str
    role: Role
    fingerprint: str
    graph: str
    pooling: str
    """cls, mean or last; score for a cross-encoder; fastembed for a model that fastembed runs."""
    max_tokens: int
    query_prefix: str
    passage_prefix: str
    files: dict[str, list[Any]]
    """Each file's size, modification time and digest."""
    origin: dict[str, list[int]]
    """The size and modification time of each file that was read from a local folder."""

    def save(self, folder: Path) -> None:
        draft = folder / f"{MANIFEST}.{os.urandom(4).hex()}"
        draft.write_text(json.dumps(self._replace(folder="")._asdict(), indent=1))
        draft.replace(folder / MANIFEST)


def canonical(name: str) -> str:
    """Return a model's name, with a local folder's made absolute. `a/b` always names a repository."""
    if name.startswith((".", "~")) or is_local(name):
        return os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111
    return name


def is_local(name: str) -> bool:
    return Path(name).is_absolute()


def folder_for(cache: Path, name: str, role: Role) -> Path:
    label = re.sub(r"[^\w.-]", "_", Path(name).name, flags=re.ASCII)[:60]
    return cache / f"{role}s" / f"{label}-{zlib.crc32(os.fsencode(f'{_LAYOUT} {name}')):08x}"


def read(folder: Path) -> Prepared | None:
    try:
        return Prepared(**json.loads((folder / MANIFEST).read_bytes()) | {"folder": str(folder)})
    except (OSError, ValueError, TypeError):
        return None


def everything(cache: Path) -> list[Prepared]:
    folders = [manifest.parent for manifest in sorted(cache.glob(f"*/*/{MANIFEST}"))]
    models = filter(None, map(read, folders))
    return [model for model in models if Path(model.folder) == folder_for(cache, model.name, model.role)]


def pull_command(role: Role) -> str:
    return "memora model pull --reranker" if role == "reranker" else "memora model pull"


def find(folder: Path, *, verify: bool = False) -> Prepared | None:
    """Return the model in `folder` if it is whole and current. `verify` reads even its untouched files."""
    model = read(folder)
    if model is None:
        return None
    try:
        if any(stamp(Path(model.name, name)) != known for name, known in model.origin.items()):
            return None
        files = {name: [*stamp(folder / name), known[2]] for name, known in model.files.items()}
        suspects = [name for name in files if verify or files[name] != model.files[name]]
        if any(digest(folder / name) != files[name][2] for name in suspects):
            return None
    except (OSError, LookupError, TypeError, AttributeError):
        return None
    if files != model.files:  # the cache was copied or restored: spare the next caller the reading
        model = model._replace(files=files)
        with suppress(OSError):
            model.save(folder)
    return model


def stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def digest(file: Path) -> str:
    import hashlib

    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
