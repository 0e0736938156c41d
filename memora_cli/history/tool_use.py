"""Following a transcript's tool calls, to notice a command that failed and the one that then worked."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from memora_cli.history.chats import said, time_of
from memora_cli.store.conversations import Incident, IncidentKind
from memora_cli.text.secrets import redact_ends
from memora_cli.text.shell import Words, simple_commands

_SHELLS = {"Bash", "PowerShell", "shell", "shell_command", "exec_command", "run_shell_command"}
_SHELLS |= {"bash", "powershell", "run_in_terminal"}
_EDITORS = {"Edit", "MultiEdit", "Write", "NotebookEdit", "apply_patch", "replace", "write_file"}
_EDITORS |= {"edit", "multiedit", "write", "create"}
_PATH_KEYS = ("file_path", "notebook_path", "absolute_path", "filePath")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)
_PREAMBLE = re.compile(
    r"(?im)^(?:exit code:? -?\d+$|(?:chunk id|wall time|original token count|command|directory|signal"
    r"|background pids|process group pgid):.*|process exited.*|error: \(none\)|output:"
    r"|</?untrusted_context>)\s*"
)
_NOT_RUN = re.compile(
    r"^(?:<tool_use_error>|Permission to use|Command blocked by|PreToolUse:)|This call has not run\."
)
"""The agent, a hook or one of memora's guards turned the call back."""
_ONLY_LOOKS = {"cd", "ls", "cat", "head", "tail", "grep", "rg", "find", "wc", "echo", "pwd", "which", "sed"}
_COMMAND_CHARS, _ERROR_CHARS = 600, 400
_LATER_COMMANDS = 4
"""A command that comes later than this after a failure is taken to be about something else."""
_SHARED_WORDS = 0.4
_MOST_OPEN = 100


class ToolUse(NamedTuple):
    """A command that the agent ran, or a file that it read or edited."""

    command: str = ""
    file: str = ""


class ToolTracker:
    """Follows the tool calls of one turn."""

    def __init__(self) -> None:
        self._open: dict[str, ToolUse] = {}
        self._last = ToolUse()
        self._failures: dict[int, Incident] = {}
        """By their place among the commands of the turn."""
        self._commands = 0

    def called(
        self, call: str, tool: str, arguments: Mapping[str, Any], folder: object = None
    ) -> Iterator[ToolUse]:
        """Note a call, and yield it if it runs a command or names a file."""
        command = _command(arguments) if tool in _SHELLS else ""
        if command.startswith("apply_patch"):
            tool, command, arguments = "apply_patch", "", {"input": command}
        self._last = ToolUse(command) if command else ToolUse(file=_file(arguments, folder))
        if tool in _EDITORS:
            # Each keeps the first file that was edited after it.
            for place, failure in self._failures.items():
                self._failures[place] = failure._replace(file=failure.file or self._last.file or "a file")
        if any(self._last) and call not in self._open:
            self._open[call] = self._last
            yield self._last
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]

    def finished(self, call: str, error: str | None, when: object) -> Iterator[Incident]:
        """Note a call's result, and yield a fix if it did what an earlier command failed to do."""
        if not (command := self._open.pop(call, ToolUse()).command):
            return
        self._commands += 1
        self._failures.pop(self._commands - _LATER_COMMANDS - 1, None)
        if error is not None:
            ran = not _NOT_RUN.search(error)
            error = redact_ends(_PREAMBLE.sub("", said(error)).strip(), _ERROR_CHARS, " […] ")
            if ran and error:
                self._failures[self._commands] = Incident(
                    IncidentKind.FIX, command, error=error, at=time_of(when)
                )
            return
        places = [place for place, failure in self._failures.items() if _is_retry(failure, command)]
        if not (retried := [self._failures.pop(place) for place in places]):
            return
        # The same command that works with nothing changed had only a passing fault.
        if retried[0].file or all(_words(failure.command) != _words(command) for failure in retried):
            yield retried[0]._replace(fix=command)

    def incident(self, kind: IncidentKind, call: str | None = None) -> Incident:
        """Return an incident at this call, or else at the latest one."""
        use = self._last if call is None else self._open.pop(call, ToolUse())
        return Incident(kind, use.command, use.file)


def _command(arguments: Mapping[str, Any]) -> str:
    match arguments.get("command") or arguments.get("cmd"):
        case str(line) | [_, "-lc" | "-c" | "-Command", str(line)]:
            return _start(line)
        case list(words):
            return _start(" ".join(map(str, words)))
    return ""


def _file(arguments: Mapping[str, Any], folder: object) -> str:
    path = next(filter(None, map(arguments.get, _PATH_KEYS)), None)
    if not isinstance(path, str):
        patched = _PATCHED_FILE.search(patch) if isinstance(patch := arguments.get("input"), str) else None
        path = patched[1] if patched else ""
    return _start(path.removeprefix(f"{folder}/").removeprefix(f"{folder}\\"))


def main_command(line: str) -> Words:
    """Return the first command of a line that does more than look at files, or () if there is none."""
    return next((words for words in simple_commands(line) if words[0] not in _ONLY_LOOKS), ())


def command_start(line: str) -> str:
    """Return a line's program with its subcommands and first long option, such as `git commit --amend`."""
    program, *rest = main_command(line) or ("",)
    start = [program]
    for word in rest[: 2 if program == "gh" or rest[:1] in (["run"], ["compose"]) else 1]:
        if not word.replace("-", "").replace(":", "").isalpha() or word.startswith("-"):
            break
        start.append(word)
    option = next(
        (word.partition("=")[0] for word in rest if word.startswith("--") and word[2:3].isalpha()), ""
    )
    return " ".join([*start, option]).strip()


def _is_retry(failed: Incident, command: str) -> bool:
    """Tell whether a command is the failed one, perhaps with more added, or is much like it."""
    before, after = _words(failed.command), _words(command)
    if "stash" in after - before:  # it ran on other code, to compare
        return False
    if not (main_command(failed.command) and main_command(command)):
        return False
    shared = len(before & after) / max(len(before), len(after), 1)
    return before <= after or shared >= _SHARED_WORDS


def _words(line: str) -> set[str]:
    """Return the words of a command line, without what only trims or redirects its output."""
    line = re.sub(r"\d?>[>&]? ?\S+|\| *(?:head|tail|grep|tee)\b[^|;&]*", " ", line)
    return set(re.findall(r"[\w./]+", line))


def _start(text: str) -> str:
    """Return the redacted start of a text."""
    text = redact_ends(text, 2 * _COMMAND_CHARS)
    return text.strip() if len(text) <= _COMMAND_CHARS else text[:_COMMAND_CHARS].rpartition(" ")[0] + " …"
