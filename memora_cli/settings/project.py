"""Naming the project that a folder belongs to.

Git's files are read directly: starting `git` would slow every recall, and it may not be installed.
"""

import re
from pathlib import Path

_ORIGIN = r'^\s*\[remote "origin"\][^\[]*?^\s*url\s*=\s*"?([^"\n]+?)"?\s*$'
_REMOTE = r"^(?:[\w+.-]+://)?(?:[^/]*@)?([^/:]*)(?::\d+(?=/))?[:/]*(.*?)(?:\.git)?/*$"


def repository_root(folder: Path) -> Path | None:
    folder = folder.absolute()
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def project_of(folder: Path) -> str | None:
    """The repository's normalised origin, else its folder's name; None outside a repository."""
    try:
        if (root := repository_root(folder)) is None:
            return None
        git = _shared_git_folder(root)
        config = (git / "config").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None
    if origin := re.search(_ORIGIN, config, re.MULTILINE):
        return normalise_remote(origin[1])
    return git.parent.name if git.name == ".git" else root.name


def normalise_remote(url: str) -> str:
    """`git@host:Team/App.git` and `https://token@host/team/app` are both `host/team/app`."""
    parts = re.match(_REMOTE, url.strip())
    return "/".join(filter(None, parts.groups())).lower() if parts else url


def _shared_git_folder(root: Path) -> Path:
    git = root / ".git"
    if git.is_file():  # a worktree or a submodule
        git = root / git.read_text(encoding="utf-8").partition(":")[2].strip()
    common = git / "commondir"
    return (git / common.read_text(encoding="utf-8").strip()).resolve() if common.exists() else git
