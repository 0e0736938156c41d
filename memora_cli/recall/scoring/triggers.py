"""How an action meets the paths and commands of memories: their cues, and the commands in their text."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.recall.action import MOST_FOR_AN_ACTION, Action, matching_commands, matching_paths
from memora_cli.text import shell

_CODE = re.compile(r"(?ms)^[ \t]*(?:```|~~~)[^\n]*\n(.*?)(?:^[ \t]*(?:```|~~~)|\Z)|`([^`\n]+)`")
_ARGUMENT = re.compile(r"(?a)[\w:=./@-]+")
_BROAD = re.compile(r"(?:^|/)(?:\*\*|\*(?:\.[\w{},]+)?)?$")
"""A glob for a whole folder, or for every file of a type."""
_LONGEST_TEXT = 20_000
_LINES_PER_RULE = 8


class Triggered(NamedTuple):
    """Each is 1 for the only memory that the action meets in that way, and less the more there are."""

    path: float = 0
    command: float = 0
    spelled_command: float = 0
    """Only the discount: `spelled_command()` says how fully each passage spells it."""
    misses_all: bool = False
    """Whether the memory has paths or commands, and the action has a file or command that meets none."""


def triggered(action: Action, memories: Collection[Memory]) -> dict[str, Triggered]:
    """Return how an action meets each memory, by id."""
    paths = _paths(action, memories)
    commands = _holders({memory.id: matching_commands(memory, action) for memory in memories})
    spelled = {memory.id for memory in memories if spelled_command(action, memory.content)}
    met = {}
    for memory in memories:
        could_meet = bool((memory.paths or memory.commands) and (action.files or action.command))
        met[memory.id] = Triggered(
            path=paths.get(memory.id, 0),
            command=_cue(commands[memory.id]) if memory.id in commands else 0,
            spelled_command=len(spelled) ** -0.5 if memory.id in spelled else 0,
            misses_all=could_meet and memory.id not in paths and memory.id not in commands,
        )
    return met


def _paths(action: Action, memories: Collection[Memory]) -> dict[str, float]:
    """Return, by id, how much it says that the action meets a memory's paths."""
    narrow, broad = [], []
    for memory in memories:
        globs = matching_paths(memory, action)
        if globs and all(map(_BROAD.search, globs)):
            broad.append(memory)
        elif globs:
            narrow.append(memory)
    # A folder's rule file is many rules, whether it has many sections or one long one.
    rules = len(narrow) + sum(1 + memory.content.count("\n") // _LINES_PER_RULE for memory in broad)
    strengths = {memory.id: _cue(len(narrow)) for memory in narrow}
    return strengths | {memory.id: _cue(rules, fall=0.75) for memory in broad}


def _cue(holders: int, fall: float = 0.5) -> float:
    """Return 1 while all the memories that a cue brings can show, and less the more it brings."""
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
        return 0.5 if is_code and len(spelled) == 1 else 0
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
    return found + [((program, *use[len(program) :].rstrip(".:").split()), False) for use in prose]


def _literal(words: shell.Words) -> shell.Words:
    """Return a spelled command as far as its first placeholder or quoted text."""
    end = next((at for at, word in enumerate(words) if at and not _ARGUMENT.fullmatch(word)), len(words))
    return words[:end]
