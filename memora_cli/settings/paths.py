"""Where memora keeps its files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

StrPath = str | os.PathLike[str]


class Paths(NamedTuple):
    """Where memora keeps its files."""

    home: Path
    db: Path
    config: Path
    cache: Path
    """Models, shared by all homes."""


def locate(
    home: StrPath | None = None,
    db: StrPath | None = None,
    config: StrPath | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Paths:
    """Return the paths: arguments first, then MEMORA_HOME and MEMORA_CACHE, then the platform's folders."""
    folder = _absolute(home or environ.get("MEMORA_HOME") or _platform_folder("data"))
    cache = _absolute(environ.get("MEMORA_CACHE") or _platform_folder("cache"))
    db, config = db or folder / "memora.db", config or folder / "config.toml"
    return Paths(folder, _absolute(db), _absolute(config), cache)


def _absolute(path: StrPath) -> Path:
    return Path(path).expanduser().absolute()


def _platform_folder(kind: str) -> str:
    import platformdirs

    find = platformdirs.user_data_dir if kind == "data" else platformdirs.user_cache_dir
    return find("memora", appauthor=False)
