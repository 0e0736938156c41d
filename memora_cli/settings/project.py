"""The git repository that a folder lies in. `store.projects` decides which project that is.

Git's files are read directly: starting `git` would slow every recall, and it may not be installed.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

_URL_OF = r'^\s*\[remote "{}"\][^\[]*?^\s*url\s*=\s*"?([^"\n]+?)"?\s*$'
_REMOTE = r"^(?:[\w+.-]+://)?(?:[^/]*@)?([^/:]*)(?::\d+(?=/))?[:/]*(.*?)(?:\.git)?/*$"


class Checkout(NamedTuple):
    """A repository on this machine, together with its worktrees."""

    folder: str
    created_ns: int | None
    """When git made it. That outlasts a move, and differs for a new repository in the same place."""
    origin: str | None
    upstream: str | None
    name: str
    """The name of its folder."""


def repository_root(folder: Path) -> Path | None:
    """Return the top of the working tree that holds a folder, or None outside a repository."""
    folder = folder.absolute()
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def checkout_of(folder: Path) -> Checkout | None:
    """Return what git's files say of the repository that holds a folder, or None outside one."""
    try:
        if (root := repository_root(folder)) is None:
            return None
        git = _shared_git_folder(root)
        config = (git / "config").read_text(encoding="utf-8", errors="replace")
    except (OSError, ValueError):
        return None
    main = git.parent if git.name == ".git" else root
    remotes = _remote(config, "origin"), _remote(config, "upstream")
    return Checkout(storable(main.resolve()), _created_ns(git), *remotes, storable(main.name))


def normalise_remote(url: str) -> str:
    """Return `host/team/app` for both `git@host:Team/App.git` and `https://token@host/team/app`."""
    parts = re.match(_REMOTE, url.strip())
    return "/".join(filter(None, parts.groups())).lower() if parts else url


def _remote(config: str, name: str) -> str | None:
    url = f'"{name}"' in config and re.search(_URL_OF.format(name), config, re.MULTILINE)
    return normalise_remote(url[1]) if url else None


def _created_ns(git: Path) -> int | None:
    try:
        return (git / "description").stat().st_mtime_ns  # git writes this file once
    except OSError:
        return None


def storable(path: Path | str) -> str:
    """Return a path as valid Unicode, whatever bytes it is made of."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _shared_git_folder(root: Path) -> Path:
    git = root / ".git"
    if git.is_file():  # a worktree or a submodule
        git = root / git.read_text(encoding="utf-8").partition(":")[2].strip()
    common = git / "commondir"
    return (git / common.read_text(encoding="utf-8").strip()).resolve() if common.exists() else git
