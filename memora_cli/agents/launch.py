"""The command lines by which an agent starts memora, whatever its PATH and environment."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from memora_cli.agents.background import MEMORA
from memora_cli.settings.paths import Paths, locate

_SHELL_OPERATORS = {"&&", "||", "|", ";"}


def hook_command(paths: Paths, hook: str, channel: str) -> str:
    words = [*_program(), "hook", hook, "--channel", channel, "--tools", *_places(paths)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def server_entry(paths: Paths, channel: str) -> dict[str, Any]:
    """The MCP server in the form that most clients take. They hand it few of the shell's variables."""
    words = [*_program(), "mcp", "--channel", channel, *_places(paths)]
    cache = {"env": {"MEMORA_CACHE": str(paths.cache)}} if _any_set("MEMORA_CACHE", "XDG_CACHE_HOME") else {}
    return {"command": words[0], "args": words[1:]} | cache


def hook_program(command: object) -> str | None:
    """The program, if this is a hook of ours from any installation. One inside a user's script is not."""
    try:
        program, *arguments = shlex.split(command if isinstance(command, str) else "")
    except ValueError:
        return None
    start = ["hook"] if Path(program).stem == "memora" else [*MEMORA[1:], "hook"]
    return program if arguments[: len(start)] == start and _SHELL_OPERATORS.isdisjoint(arguments) else None


def _program() -> list[str]:
    # Links are not followed: an installer's link outlives the upgrades that move its target.
    script = Path(sys.executable).with_name("memora.exe" if os.name == "nt" else "memora")
    for path in (Path(sys.argv[0]), script):
        if path.name == script.name and path.is_absolute() and path.is_file():
            return [path.as_posix()]
    return [Path(MEMORA[0]).as_posix(), *MEMORA[1:]]


def _places(paths: Paths) -> list[str]:
    """Flags for the store and settings, unless an agent would find them without."""
    if paths == locate() and not _any_set("MEMORA_HOME", "XDG_DATA_HOME"):
        return []
    return ["--db", paths.db.as_posix(), "--config", paths.config.as_posix()]


def _any_set(*variables: str) -> bool:
    return any(map(os.environ.get, variables))
