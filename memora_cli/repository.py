"""The git repository that a folder lies in. `store.projects` decides which project that is.

Git's files are read directly where that will do: starting `git` would slow every recall.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_REMOTE_URL = r'^\s*\[remote "{}"\][^\[]*?^\s*url\s*=\s*"?([^"\n]+?)"?\s*$'
_SUBMODULE_PATH = r'^\s*path\s*=\s*"?([^"\n]+?)/?"?\s*$'
_URL_PARTS = r"(?:[\w+.-]+://)?(?:[^/]*@)?([^/:]*)(?::(\d+)(?=/))?[:/]*(.*?)(?:\.git)?/*$"
_GIT_SETTINGS = (
    "core.fsmonitor=false",
    "core.quotePath=false",
    "log.showSignature=false",
    "i18n.logOutputEncoding=UTF-8",
)
_USUAL_PORTS = (None, "22", "80", "443", "9418")


class Checkout(NamedTuple):
    """A repository on this machine, together with its worktrees."""

    folder: str
    """The folder that holds `.git`. Where git's own folder is bare or lies apart, that folder."""
    created_ns: int | None
    """When git made it. That outlasts a move, and differs for a new repository in the same place."""
    origin: str | None
    upstream: str | None
    name: str
    """The name of its folder."""
    tree: str
    """The top of the working tree from which it was seen."""
    short_origin: str | None
    """The origin in lower case, with no port and a relative path as it is written. It may be ambiguous."""


def repository_root(folder: Path) -> Path | None:
    """Return the top of the working tree that holds a folder, or None outside a repository.

    A submodule is a part of the working tree around it.
    """
    root = None
    for tree in _trees_around(folder):
        if root and not _is_submodule(root, tree):
            break
        root = tree
    return root


def checkout_of(folder: Path) -> Checkout | None:
    """Return what git's files say of the repository that holds a folder, or None outside one."""
    try:
        root = repository_root(folder.resolve()) or repository_root(folder)
    except (OSError, ValueError):
        return None
    return checkout_at(root) if root else None


def checkout_at(top: Path) -> Checkout | None:
    """Return the repository whose working tree or bare folder is exactly this one, if there is one."""
    try:
        top = top.resolve()
        git = _shared_git_folder(top)
        config = _read(git / "config")
    except (OSError, ValueError):
        return None
    # `.git`, or the `.bare` of a folder that holds nothing but worktrees
    main = git.parent if git.name in (".git", ".bare") else git
    origin, upstream = _remote_url(config, "origin"), _remote_url(config, "upstream")
    is_linked = (_git_folder(top) / "commondir").exists()
    return Checkout(
        folder=storable(main),
        created_ns=_created_ns(git),
        origin=origin and normalise_remote(origin, main),
        upstream=upstream and normalise_remote(upstream, main),
        name=storable(main.name.removesuffix(".git") if is_linked else top.name),
        tree=storable(top),
        short_origin=origin and _address(origin, with_port=False),
    )


def submodule_around(folder: Path) -> Path | None:
    """Return the top of the innermost submodule that holds a folder, or None."""
    nearest = next(_trees_around(folder), None)
    return nearest if nearest != repository_root(folder) else None


def path_from_top(file: str, folder: Path) -> str:
    """Return a file's path from the top of whichever worktree of a folder's repository holds it.

    Outside a repository the folder is the top. Any other file keeps its absolute path.
    """
    folder = folder.resolve()
    root = repository_root(folder)
    written = Path(os.path.normpath(folder / file))
    for path in (written, Path(os.path.realpath(folder / file))):
        if root is None and path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
        for tree in _trees_around(path):
            if root and _share_repository(tree, root):
                return path.relative_to(tree).as_posix()
    return written.as_posix()


def normalise_remote(url: str, folder: Path = Path(os.sep)) -> str:
    """Return `host/team/app` for both `git@host:Team/App.git` and `https://token@host/team/app`.

    An unusual port is kept, since it may be another server. A relative path starts from `folder`.
    """
    url = url.strip().removeprefix("file://")
    if ":" not in url.partition("/")[0]:  # as git tells a local path from an address
        path = os.path.normpath(folder / os.path.expanduser(url))  # noqa: PTH111
        return storable(Path(path).as_posix()).removesuffix(".git").strip("/")
    return _address(url, with_port=True)


def git(root: Path, *arguments: str, stdin: str = "") -> str | None:
    """Return what git prints, or None if it fails or is not installed.

    A repository's own configuration could name a program to run: as its file monitor, to check signatures,
    or to fetch what a partial clone lacks. None of them runs.
    """
    import subprocess

    command = ["git", "--no-pager"]
    for setting in _GIT_SETTINGS:
        command += ["-c", setting]
    environ = os.environ | {"GIT_ALLOW_PROTOCOL": ""}
    try:
        done = subprocess.run(
            [*command, *arguments],
            cwd=root,
            env=environ,
            input=stdin.encode(),
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace")


def flattened(folder: Path | str) -> str:
    """Return the name under which Claude Code and Qwen keep a folder's sessions and notes."""
    return re.sub("[^A-Za-z0-9]", "-", str(folder))


def storable(path: Path | str) -> str:
    """Return a path as valid Unicode, whatever bytes it is made of."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _trees_around(path: Path) -> Iterator[Path]:
    """Yield the tops of the working trees that hold a path, the innermost first."""
    parts = path.absolute().parts  # a hook asks twenty times, and a Path for each parent is slow to make
    for length in range(len(parts), 0, -1):
        # Path.exists would also raise for a name that is too long.
        if os.path.exists(os.path.join(*parts[:length], ".git")):  # noqa: PTH110, PTH118
            yield Path(*parts[:length])


def _is_submodule(inner: Path, outer: Path) -> bool:
    try:
        listed = re.findall(_SUBMODULE_PATH, _read(outer / ".gitmodules"), re.MULTILINE)
    except OSError:
        return False
    return inner.relative_to(outer).as_posix() in listed


def _share_repository(tree: Path, other: Path) -> bool:
    try:
        return tree == other or _shared_git_folder(tree) == _shared_git_folder(other)
    except (OSError, ValueError):
        return False


def _git_folder(top: Path) -> Path:
    git = top / ".git"
    if git.is_file():  # a worktree, a submodule, or a git folder that lies apart
        return top / _read(git).partition(":")[2].strip()
    return git if git.exists() else top


def _shared_git_folder(top: Path) -> Path:
    """Return the git folder that all worktrees of a repository have in common."""
    git = _git_folder(top)
    if (git / "commondir").exists():
        git /= _read(git / "commondir").strip()
    return git.resolve()


def _created_ns(git: Path) -> int | None:
    try:
        return (git / "description").stat().st_mtime_ns  # git writes this file once
    except OSError:
        return None


def _remote_url(config: str, name: str) -> str | None:
    if f'"{name}"' not in config:  # compiling the pattern takes longer than all the rest
        return None
    found = re.search(_REMOTE_URL.format(name), config, re.MULTILINE)
    return storable(found[1]) if found else None


def _address(url: str, *, with_port: bool) -> str:
    """Return a remote's host and path in lower case."""
    if (parts := re.match(_URL_PARTS, url)) is None:
        return url.lower()
    host, port, path = parts.groups()
    server = f"{host}:{port}" if with_port and port not in _USUAL_PORTS else host
    return f"{server}/{path}".strip("/").lower()


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes())
