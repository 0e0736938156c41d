"""Keeping personal settings out of a team's repository."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from memora_cli.settings.file import replace_text

_MARK = "# personal agent settings, written by memora"


def is_tracked(root: Path, file: Path) -> bool:
    return bool(_git(root, "ls-files", "--", str(file)))


def exclude(root: Path, files: Sequence[Path], *, undo: bool) -> None:
    """Have this clone ignore the files, or drop the lines that we wrote for that."""
    if not (place := _git(root, "rev-parse", "--git-path", "info/exclude")):
        return
    path = root / place
    try:
        before = text = path.read_text(encoding="utf-8") if path.exists() else ""
    except UnicodeDecodeError:
        return  # rewriting it could garble its other lines
    for file in files:
        lines = f"{_MARK}\n/{file.relative_to(root).as_posix()}\n"
        if undo:
            text = text.replace(lines, "")
        elif not _git(root, "check-ignore", "--", str(file)):
            text += lines if text.endswith("\n") or not text else f"\n{lines}"
    if text != before:
        path.parent.mkdir(exist_ok=True)
        replace_text(path, text)


def _git(root: Path, *arguments: str) -> str:
    """What git prints, or nothing where there is no git or no repository."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=False)
    except OSError:
        return ""
    return done.stdout.decode(errors="surrogateescape").strip()
