"""How an action meets the paths and commands of memories: their cues, and those in their text."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.action import MOST_FOR_AN_ACTION, Action, matching_commands, matching_paths
from memora_cli.text import shell

_CODE = re.compile(r"(?ms)^[ \t]*(?:```|~~~)[^\n]*\n(.*?)(?:^[ \t]*(?:```|~~~)|\Z)|`([^`\n]+)`")
_PATH = re.compile(r"(?a)[\w.*-]*(?:/[\w.*-]*)+|[\w*-][\w.*-]*\.[a-z]\w*|\.\w{2,}|[A-Z][a-z]+file")
_ARGUMENT = re.compile(r"(?a)[\w:=./@-]+")
_BROAD = re.compile(r"(?:^|/)(?:\*\*|\*(?:\.[\w{},]+)?)?$")
"""A glob for a whole folder, or for every file of a type."""
_LONGEST_TEXT = 20_000
_RULES_PER_MEMORY = 8


class Triggered(NamedTuple):
    """Each is 1 for the only memory that the action meets in that way, and less the more there are."""

    path: float = 0
    command: float = 0
    named_file: float = 0
    spelled_command: float = 0
    """Only the discount: `spelled_command()` says how fully each passage spells it."""
    targeted: bool = False
    """Whether the memory has paths or commands, and the action is of a kind that could meet any."""


def triggered(action: Action, memories: Collection[Memory]) -> dict[str, Triggered]:
    """Return how an action meets each memory, by id."""
    paths = {one.id: globs for one in memories if (globs := matching_paths(one, action))}
    broad = {key for key, globs in paths.items() if all(map(_BROAD.search, globs))}
    # A folder's rule file is many rules, whether it has many sections or one long one.
    rules = len(paths) + sum(
        one.content.count("\n") // _RULES_PER_MEMORY for one in memories if one.id in broad
    )
    commands = _holders({one.id: matching_commands(one, action) for one in memories})
    files = _holders({one.id: _named_files(action, one.content) for one in memories})
    spelled = [one.id for one in memories if spelled_command(action, one.content)]
    return {
        one.id: Triggered(
            0
            if one.id not in paths
            else _cue(rules, 0.75)
            if one.id in broad
            else _cue(len(paths) - len(broad)),
            _cue(commands[one.id]) if one.id in commands else 0,
            files[one.id] ** -0.5 if one.id in files else 0,
            len(spelled) ** -0.5 if one.id in spelled else 0,
            bool((one.paths or one.commands) and (action.files or action.command)),
        )
        for one in memories
    }


def _cue(holders: int, fall: float = 0.5) -> float:
    """A cue counts in full while all the memories that it brings can show."""
    return 1.0 if holders <= MOST_FOR_AN_ACTION else 0.8 * math.pow(holders, -fall)


def _holders(met: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return, by id, how many memories have the rarest of a memory's names."""
    counts = Counter(name for names in met.values() for name in names)
    return {key: min(counts[name] for name in names) for key, names in met.items() if names}


def spelled_command(action: Action, text: str) -> float:
    """Return how fully a text spells out a command of the action: 1 with all its words, less with some."""
    return max(
        (
            _agreement(run, spelled, is_code)
            for run in action.commands
            if run[0] in text
            for spelled, is_code in _commands_in(text, run[0])
        ),
        default=0,
    )


def _agreement(run: shell.Words, spelled: shell.Words, is_code: bool) -> float:
    agreed = next(count for count in range(len(spelled), 0, -1) if shell.starts_with(run, spelled[:count]))
    if agreed == 1:
        return 0.5 * (is_code and len(spelled) == 1)
    # Prose runs on after a command, so there any two words are taken for all of it, unless an option follows.
    if agreed == len(spelled) or not (is_code or spelled[agreed].startswith("-")):
        return 1
    return 0.25


@lru_cache(maxsize=4096)
def _commands_in(text: str, program: str) -> list[tuple[shell.Words, bool]]:
    """Return each use of a program in a text, and whether it is marked as code."""
    text = text[:_LONGEST_TEXT]
    lines = (
        line for fence, span in _CODE.findall(text) for line in (fence or span).split("\n") if program in line
    )
    found = [
        (_literal(words), True)
        for line in lines
        for words in shell.simple_commands(re.split(r"[<\[]", line.strip().removeprefix("$ "))[0])
        if words[0] == program
    ]
    prose = re.findall(rf"(?a)(?<![\w./-]){re.escape(program)}(?: [\w:=./@-]+){{1,4}}", _CODE.sub("\n", text))
    return found + [((program, *one[len(program) :].rstrip(".:").split()), False) for one in prose]


def _literal(words: shell.Words) -> shell.Words:
    """Return a spelled command as far as its first placeholder or quoted text."""
    end = next((at for at, word in enumerate(words) if at and not _ARGUMENT.fullmatch(word)), len(words))
    return words[:end]


def _named_files(action: Action, text: str) -> list[str]:
    """Return the paths in a text that name a file of the action: by its end, a glob or its own folder."""
    if not action.files:
        return []
    return [path for path in _paths_in(text) if any(_names(path, f"/{file}") for file in action.files)]


def _names(path: str, file: str) -> bool:
    if "*" in path:
        return len(path.replace("*", "")) > 2 and fnmatchcase(file, f"*/{path}")
    return file.endswith(f"/{path}") or file.rpartition("/")[0].endswith(f"/{path}")


@lru_cache(maxsize=4096)
def _paths_in(text: str) -> frozenset[str]:
    words = re.findall(r"(?a)[\w./*-]{3,200}", re.sub(r"(?<!/)\*\*(?!/)", " ", text[:_LONGEST_TEXT]))
    paths = (word.rstrip(".").removeprefix("./") for word in words)
    return frozenset(filter(None, (path.strip("/") for path in paths if _PATH.fullmatch(path))))
