"""A tool call of an agent, as something to recall for."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memora_cli.memory import Memory, Scope, SubmoduleScope
from memora_cli.repository import path_from_top, repository_root
from memora_cli.text import shell
from memora_cli.text.safe import encodable, one_line, printable
from memora_cli.text.secrets import redact_ends

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MOST_FOR_AN_ACTION = 2
"""Memories that one action may show."""

_END_CHARS = 1000
_MOST_FILES = 50
_EDITED_NAMES = 6
_PLUMBING = frozenset({"cd", "echo", "cat", "head", "tail", "sleep", "true"})
"""Commands that say nothing of what a line is for."""
_LOOKING = frozenset(
    {"ls", "find", "grep", "rg", "tree", "wc", "pwd", "which", "sort", "uniq", "cut", "jq", "less", "stat"}
    | {("git", name) for name in ("status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse")}
)
_TEST_FILE = re.compile(r"(?:^|[/._-])(?:tests?|specs?)[/._-]|[a-z]Tests?\.")
"""Rules about tests say so in words, and file names say it in code."""
_NAME = re.compile(r"[^\W\d]\w{2,39}")
_EXIT_CODE = re.compile(r"(?i)\s*exit(?:ed with)? (?:code|status):? \d+\s*$")
_FAILURE = re.compile(r"(?i)error|fail|fatal|panic|exception|denied|refused|cannot|not found|错误|失败|异常")


@dataclass(frozen=True)
class Action:
    """A file read or edited, a command with its error, a task for a subagent, or a plan."""

    files: tuple[str, ...] = ()
    """Absolute, or relative to the caller's folder."""
    command: str = ""
    error: str = ""
    text: str = ""
    """What an edit writes, a command's description, a search's pattern, a task or a plan."""
    kind: str = "edit"
    """`read`, `search`, `edit`, `command`, `task` or `plan`."""
    asker: Scope | None = None
    """Who acts. Inside a submodule, that tells where the paths of its own memories start."""

    @classmethod
    def of(
        cls, file: str | os.PathLike[str] | None = None, command: str | None = None, error: str | None = None
    ) -> "Action | None":
        """Build the action that `--file`, `--command` and `--error` describe. None without any."""
        if not (file or command or error):
            return None
        files = (os.fspath(file),) if file else ()
        return cls(files, command or "", error or "", kind="edit" if files and not command else "command")

    @cached_property
    def commands(self) -> list[shell.Words]:
        """The simple commands that it runs."""
        return shell.simple_commands(self.command)

    @property
    def only_looks(self) -> bool:
        """Whether it is a search, or a command that lists, prints or searches and succeeds."""
        looks = (
            run[0] in _LOOKING or run[:2] in _LOOKING for run in self.commands if run[0] not in _PLUMBING
        )
        return self.kind == "search" or (bool(self.command) and not self.error and all(looks))

    def within(self, folder: Path, asker: Scope | None = None) -> "Action":
        """Return the action with its files relative to the repository around a folder, in any worktree."""
        return replace(self, files=tuple(path_from_top(file, folder) for file in self.files), asker=asker)

    def cleaned(self) -> "Action":
        """Return the action as it is searched for and logged: of a bounded size, and without credentials."""
        command, error, text = map(_cleaned, (self.command, self.error, self.text))
        files = tuple(map(encodable, self.files[:_MOST_FILES]))
        action = replace(self, files=files, command=command, error=error, text=text)
        vars(action)["commands"] = shell.simple_commands(encodable(self.command))  # of the whole line
        return action

    def summary(self) -> str:
        """Return the action as one short text to search for."""
        if self.kind in ("task", "plan"):
            return one_line(self.text, 240)
        text, parts = self.text, []
        if self.kind == "edit":
            text = " ".join(list(dict.fromkeys(_NAME.findall(text)))[:_EDITED_NAMES])
            if any(map(_TEST_FILE.search, self.files)):
                parts.append("Write tests")
        # A password is known by its place in the line, so the line is redacted before it is parsed.
        redacted = shell.simple_commands(_cleaned(self.command))
        runs = "; ".join(_first_words(run) for run in redacted if run[0] not in _PLUMBING)
        parts += [" ".join(self.files[:2]), one_line(text, 100), runs[:90], verdict(self.error)]
        return "\n".join(filter(None, parts))

    def __str__(self) -> str:
        parts = [f"{self.kind} {', '.join(self.files)}" if self.files else "", self.command, self.error]
        return "\n".join(filter(None, parts)) or self.text

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "files": list(self.files), "command": self.command, "error": self.error}


def matches(memory: Memory, action: Action) -> list[str]:
    """Return the memory's paths and commands that an action meets. Call `Action.within` first."""
    return [*matching_paths(memory, action), *matching_commands(memory, action)]


def matching_commands(memory: Memory, action: Action) -> list[str]:
    return [
        start
        for start in memory.commands
        if any(shell.starts_with(command, _words(start)) for command in action.commands)
    ]


def matching_paths(memory: Memory, action: Action) -> list[str]:
    if not (memory.paths and action.files) or action.kind == "search":  # it works on nothing that it looks in
        return []
    # All the globs together, since `!` takes some files back.
    files = list(filter(_spec(_globs_of(memory)).match_file, _files_for(memory, action)))
    return [glob for glob in memory.paths if any(map(_spec(_alternatives(glob)).match_file, files))]


def any_matches(globs: Iterable[str], files: Iterable[str]) -> bool:
    return any(map(_spec(tuple(globs)).match_file, files))


def anchors_of(memory: Memory) -> set[str]:
    """Return, for each path and command, one word that any action which meets it has in `anchors_in`."""
    found = {f"$ {shell.usual_name(words)[0]}" for words in map(_words, memory.commands) if words}
    for glob in _globs_of(memory):
        parts = glob.strip("/").split("/")
        literal = [part for part in parts if not re.search(r"[*?\[\\]", part)]
        if literal:
            found.add(literal[-1])
        else:
            suffix = re.search(r"\.\w+$", parts[-1])
            found.add(suffix[0] if suffix else "*")
    return found


def anchors_in(action: Action) -> set[str]:
    parts = {part for file in action.files for part in (*file.split("/"), "*")}
    suffixes = {f".{part.rpartition('.')[2]}" for part in parts if "." in part}
    programs = {words[0] for command in action.commands for words in (command, shell.usual_name(command))}
    return parts | suffixes | {f"$ {program}" for program in programs}


def _cleaned(text: str) -> str:
    """Redact a text. A long one keeps its start and its end, where a tool puts its verdict."""
    return encodable(redact_ends(text, 2 * _END_CHARS, "\n…\n"))


def _first_words(command: shell.Words) -> str:
    """Return how a command starts, without quoted prose such as a commit's message."""
    return " ".join([word for word in command if " " not in word][:5])


def verdict(error: str) -> str:
    """Return the lines of an error output that say what went wrong."""
    lines = [line for line in printable(error).split("\n") if line.strip() and not _EXIT_CODE.match(line)]
    return one_line(" ".join([line for line in lines if _FAILURE.search(line)] or lines), 200)


def _files_for(memory: Memory, action: Action) -> list[str]:
    """Return the files that a memory's paths can be about, from the folder where those paths start."""
    asker = action.asker
    if not memory.project:
        return list(action.files)
    if isinstance(asker, SubmoduleScope) and memory.project != asker.project:
        top = f"{asker.submodule_path}/"
        return [file.removeprefix(top) for file in action.files if file.startswith(top)]
    # A file that is still absolute lies outside the project, and perhaps in another one.
    return [file for file in action.files if not (Path(file).is_absolute() and repository_root(Path(file)))]


@lru_cache(maxsize=4096)
def _words(start: str) -> shell.Words:
    return next(iter(shell.simple_commands(start.rstrip("* "))), ())


def _globs_of(memory: Memory) -> tuple[str, ...]:
    return tuple(glob for written in memory.paths for glob in _alternatives(written))


def _alternatives(glob: str) -> tuple[str, ...]:
    """Return a glob with each `{ts,tsx}` spelled out, which editors write and gitignore cannot say."""
    found: Iterable[str] = [glob.removeprefix(".") if glob.startswith("./") else glob]
    for group in re.findall(r"\{[^{}]*,[^{}]*\}", glob)[:3]:
        choices = group[1:-1].split(",")[:16]
        found = [spelled.replace(group, choice.strip(), 1) for spelled in found for choice in choices]
    return tuple(found)


@lru_cache(maxsize=4096)
def _spec(globs: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(globs)
    except (ValueError, re.error):  # git, too, lets a malformed pattern match nothing
        return GitIgnoreSpec([])
