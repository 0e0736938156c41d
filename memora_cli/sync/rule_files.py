"""Where coding agents keep their rules and memories, and what a file's place says about its rules."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memora_cli.settings.project import repository_root
from memora_cli.sync.formats.reading import PROSE_NAMES

_OF_A_FOLDER = (
    *("claude.md", "claude.local.md", "agents.md", "agents.override.md", "agent.md", "gemini.md", "qwen.md"),
    *PROSE_NAMES,
)
"""Files whose rules hold in the folder that they lie in."""
PLACES = (
    *(".claude/CLAUDE.md", ".claude/rules", ".cursor/rules", ".gemini/GEMINI.md", ".qwen/rules"),
    *(".github/copilot-instructions.md", ".github/instructions", ".windsurf/rules", ".clinerules"),
    *(".roo/rules", ".kiro/steering"),
)
"""Files and folders whose rules hold in the folder that these paths start from."""
_DECISION_FOLDER = r"(?i)adrs?|decisions|(?:architectur(?:e|al)[-_])?decision[-_]records|决策(?:记录)?"


def folder_ruled(file: Path, root: Path) -> Path | None:
    """Return the folder, from the root, in which a rule file holds, or None for any other file."""
    path = file.relative_to(root)
    for place in PLACES:
        before, found, _ = f"/{path.as_posix()}/".partition(f"/{place}/")
        if found:
            return Path(before.lstrip("/"))
    return path.parent if is_rule_name(path.name) else None


def is_rule_name(name: str) -> bool:
    """Tell whether agents load a file of this name by themselves."""
    return name.lower() in _OF_A_FOLDER


def is_decision_record(file: Path, root: Path) -> bool:
    """Tell by its place and name whether a file is a decision record, and not their index or template."""
    is_filed = any(re.fullmatch(_DECISION_FOLDER, part) for part in file.relative_to(root).parts[:-1])
    return is_filed and not re.fullmatch(r"(?i)readme.*|_?index|toc|(?:adr[-_]|0+[-_])?template.*", file.stem)


def nested_folder(path: Path) -> str | None:
    """Return a glob for the folder that a rule file is confined to, or None where it isn't."""
    file = path.absolute().parent.resolve() / path.name
    folder = (root := repository_root(file.parent)) and folder_ruled(file, root)
    return re.sub(r"[\[\]*?\\]|^[!#]", r"\\\g<0>", folder.as_posix()) if folder and folder.parts else None


def within(folder: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a nested rule's fields with its paths from the root. It is not for every session's start."""
    paths = [_from_root(folder, glob) for glob in fields.get("paths") or ["**"]]
    kept = {name: value for name, value in fields.items() if (name, value) != ("priority", 0)}
    return kept | {"paths": paths}


def _from_root(folder: str, glob: str) -> str:
    if glob.startswith("!"):
        return "!" + _from_root(folder, glob[1:])
    if glob.startswith(f"{folder}/"):
        return glob
    is_anchored = glob == "**" or "/" in glob.rstrip("/")
    return f"{folder}/{'' if is_anchored else '**/'}{glob.lstrip('/')}"


def folder_remembered(file: Path) -> Path | None:
    """Return the folder that a file of Claude Code's own notes is about, if it is one and that exists."""
    place = re.search(r"/projects/([\w-]+)/memory(?:/|$)", file.absolute().as_posix())
    waiting = [Path(file.absolute().anchor)] if place else []
    # The name keeps only a path's letters and digits, so the folders on disk have to say what it was.
    while place and waiting:
        if (name := _claude_name(str(folder := waiting.pop()))) == place[1]:
            return folder
        if place[1].startswith(name):
            try:
                waiting += [
                    below for below in folder.iterdir() if place[1].startswith(_claude_name(str(below)))
                ]
            except OSError:
                continue
    return None


def _claude_name(folder: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", folder)
