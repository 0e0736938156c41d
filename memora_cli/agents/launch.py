"""The command lines by which an agent starts memora: writing them for any shell, and reading them."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli import channel as lean
from memora_cli.settings.paths import Paths, locate

MEMORA = (sys.executable, "-P", "-m", "memora_cli")
"""-P, so that nothing is imported from the folder that an agent works in."""

HOOKS = {"start": "SessionStart", "prompt": "UserPromptSubmit", "tool": "PostToolUse", "stop": "Stop"}
"""Each hook, and the event that it takes an unnamed one for."""

_SWITCHES = ("hook", "--tools", "--json")
_FLAGS_WITH_VALUE = ("--channel", "--set", "--db", "--config")
_SHELL_OPERATORS = {"&&", "||", "|", ";"}
_POSIX_SUCCESS, _POWERSHELL_SUCCESS = " || true", "; exit 0"
_POWERSHELL_QUOTE = "['\u2018-\u201b]"


class Call(NamedTuple):
    """The arguments of `memora hook`."""

    hook: str
    channel: str
    tools: bool
    db: Path | None
    config: Path | None
    settings: dict[str, str]
    mistake: str
    """What is wrong with the arguments. The rest is read all the same, to know where to say so."""


def parse_arguments(arguments: Sequence[str], folder: Path) -> Call:
    """Read a hook's arguments, with or without the word `hook`. Paths are taken from `folder`.

    This is done by hand, since argparse is slow to import and exits on a mistake.
    """
    hook, mistake = "", ""
    values: dict[str, str] = {}
    settings: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _FLAGS_WITH_VALUE and not equals:
            value = next(words, "")
        if flag == "--set" and value:
            key, _, text = value.partition("=")
            settings[key.strip()] = text
        elif flag in _FLAGS_WITH_VALUE and value:
            values[flag] = value
        elif word in HOOKS and not hook:
            hook = word
        elif word not in _SWITCHES and not mistake:
            mistake = f"cannot use {word!r}"
    if not hook and not mistake:
        mistake = "needs start, prompt, tool or stop"

    def path(flag: str) -> Path | None:
        return folder / Path(values[flag]).expanduser() if flag in values else None

    channel = values.get("--channel", "hook")
    return Call(hook, channel, "--tools" in arguments, path("--db"), path("--config"), settings, mistake)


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
    return shlex.join(words) + (_POSIX_SUCCESS if never_fails else "")


def powershell_line(words: Sequence[str], *, never_fails: bool = False) -> str:
    """Return a line for PowerShell. Where no word needs quotes, cmd and bash read it alike."""
    line = " ".join(map(_powershell_word, words))
    if "'" in line:  # without `&`, it would take a quoted program for a text to print
        line = f"& {line}"
    return line + (_POWERSHELL_SUCCESS if never_fails else "")


def _powershell_word(word: str) -> str:
    if re.fullmatch(r"[\w/:.-]+", word):
        return word
    return "'" + re.sub(_POWERSHELL_QUOTE, r"\g<0>\g<0>", word) + "'"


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
