"""The command lines by which an agent starts memora, whatever its PATH, environment and shell."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memora_cli import channel as lean
from memora_cli.settings.paths import Paths, locate

MEMORA = (sys.executable, "-P", "-m", "memora_cli")
"""-P, so that nothing is imported from the folder that an agent works in."""

_SHELL_OPERATORS = {"&&", "||", "|", ";"}
_POSIX_SUCCESS, _POWERSHELL_SUCCESS = " || true", "; exit 0"
_POWERSHELL_QUOTE = "['\u2018-\u201b]"


def hook_words(paths: Paths, hook: str, channel: str) -> list[str]:
    """Return a hook's command. The frequent ones start Python with as little as it can do with."""
    program = lean.lean_command() if lean.SUPPORTED and hook in ("prompt", "tool") else _program()
    return [*program, "hook", hook, "--channel", channel, "--tools", *_places(paths)]


def server_entry(paths: Paths, channel: str) -> dict[str, Any]:
    """Return the MCP server in the form that most clients take. They hand it few of the shell's variables."""
    words = [*_program(), "mcp", "--channel", channel, *_places(paths)]
    cache = {"env": {"MEMORA_CACHE": str(paths.cache)}} if _any_set("MEMORA_CACHE", "XDG_CACHE_HOME") else {}
    return {"command": words[0], "args": words[1:]} | cache


def posix_line(words: Sequence[str], *, never_fails: bool = False) -> str:
    return shlex.join(words) + _POSIX_SUCCESS * never_fails


def powershell_line(words: Sequence[str], *, never_fails: bool = False) -> str:
    """Return a line for PowerShell. Where no word needs quotes, cmd and bash read it alike."""
    line = " ".join(
        word
        if re.fullmatch(r"[\w/:.-]+", word)
        else "'" + re.sub(_POWERSHELL_QUOTE, r"\g<0>\g<0>", word) + "'"
        for word in words
    )
    # Without `&`, it would take a quoted program for a text to print.
    return "& " * ("'" in line) + line + _POWERSHELL_SUCCESS * never_fails


def our_words(command: object) -> list[str]:
    """Return the words of a hook of ours, from any installation. Any other command gives none.

    So does a hook of ours inside a script of the user's.
    """
    words = [str(word) for word in command] if isinstance(command, list) else _split(command)
    if "hook" not in words[1:] or not _SHELL_OPERATORS.isdisjoint(words):
        return []
    start = words[: words.index("hook", 1)]
    is_ours = start[1:] == list(MEMORA[1:]) or (len(start) == 1 and Path(start[0]).stem == "memora")
    return words if is_ours or lean.is_lean_command(start) else []


def is_outdated(words: Sequence[str]) -> bool:
    """Tell whether a lean command names a folder that memora has left, as after an upgrade of Python."""
    return lean.is_lean_command(words) and words[0] == sys.executable and words[:3] != lean.lean_command()


def _split(line: object) -> list[str]:
    if not isinstance(line, str):
        return []
    if line.startswith("& "):
        found = re.findall(r"'((?:[^']|'')*)'|([^\s';]+|;)", line[2:].removesuffix(_POWERSHELL_SUCCESS))
        return [bare or re.sub(rf"({_POWERSHELL_QUOTE})\1", r"\1", quoted) for quoted, bare in found]
    try:
        return shlex.split(line.removesuffix(_POSIX_SUCCESS).removesuffix(_POWERSHELL_SUCCESS))
    except ValueError:
        return []


def _program() -> list[str]:
    # Links are not followed: an installer's link outlives the upgrades that move its target.
    script = Path(sys.executable).with_name("memora.exe" if os.name == "nt" else "memora")
    for path in (Path(sys.argv[0]), script):
        if path.name == script.name and path.is_absolute() and path.is_file():
            return [path.as_posix()]
    return [Path(MEMORA[0]).as_posix(), *MEMORA[1:]]


def _places(paths: Paths) -> list[str]:
    """Return flags for the store and settings, unless an agent would find them without."""
    if paths == locate() and not _any_set("MEMORA_HOME", "XDG_DATA_HOME"):
        return []
    return ["--db", paths.db.as_posix(), "--config", paths.config.as_posix()]


def _any_set(*variables: str) -> bool:
    return any(map(os.environ.get, variables))
