"""What memora needs to know of an agent. The defaults are Claude Code's forms, which most others follow."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from memora_cli.agents import launch
from memora_cli.repository import repository_root
from memora_cli.settings.schema import Settings

Payload = Mapping[str, Any]
"""An event's fields."""

HOOK_OF = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "PreCompact": "start",
    "InstructionsLoaded": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "tool",
    "PostToolUse": "tool",
    "PostToolUseFailure": "tool",
    "Stop": "stop",
    "SessionEnd": "stop",
}
"""The events that memora answers, by Claude Code's names, and the hook that answers each."""

_IMPORT = re.compile(r"(?<!\S)@([\w~./-]+\w)")
_CODE = re.compile(r"(?s)```.*?```|`[^`\n]*`")
_TAIL_BYTES = 200_000


class Servers(NamedTuple):
    """A table of MCP servers in a settings file."""

    file: Path
    keys: tuple[str, ...] = ("mcpServers",)


def same_names(*events: str) -> dict[str, str]:
    return {event: event for event in events}


@dataclass(frozen=True)
class Host:
    """An agent, as seen from one folder. This class itself stands for any agent that memora doesn't know."""

    environ: Mapping[str, str]
    folder: Path
    here: bool = False
    """Whether the settings meant are this project's, and not those for every project."""

    name: ClassVar[str] = ""
    title: ClassVar[str] = ""
    programs: ClassVar[tuple[str, ...]] = ()
    folder_variable: ClassVar[str] = ""
    """The environment variable that moves its settings for every project."""
    hooks_name: ClassVar[str] = "settings.json"
    events: ClassVar[Mapping[str, str]] = {}
    """The agent's name for each event that `connect` installs, and Claude Code's name for it."""
    tools: ClassVar[str] = ""
    """The matcher for the tools whose calls are actions."""
    groups_hooks: ClassVar[bool] = True
    """Whether an event lists groups of hooks, each with a matcher, or the hooks themselves."""
    allows_comments: ClassVar[bool] = True
    """Whether its JSON files may hold comments."""
    fails_closed: ClassVar[bool] = False
    """Whether a hook that cannot be started would stop the agent."""
    reads_by_shell: ClassVar[bool] = False
    """Whether it has no tool for reading a file."""
    names_subagents: ClassVar[bool] = True
    """Whether the events of a subagent differ from those of its session."""
    has_known_transcript: ClassVar[bool] = True
    """Whether `conversation import` reads its transcripts."""
    unheard_starts: ClassVar[tuple[str, ...]] = ()
    """The sources of a session's start for which it throws the hook's context away."""
    rule_names: ClassVar[tuple[str, ...]] = ()
    """The rule files that it loads from the working folder and those above."""
    follows_imports: ClassVar[bool] = False
    """Whether `@path` in a rule file loads that file too."""
    nested_names: ClassVar[tuple[str, ...]] = ()
    """The rule files that it loads from a folder further down, once it works on a file there."""
    path_rules: ClassVar[str] = ""
    """The folder of its rules that load once it works on a file which their paths match."""
    loading_actions: ClassVar[tuple[str, ...]] = ("read", "edit")
    """The kinds of action that load those two. A `command` does where it only prints files."""
    bare_subagents: ClassVar[tuple[str, ...]] = ()
    """The types of subagent that start without any rule file."""

    @property
    def home(self) -> Path:
        return Path(self.environ.get("USERPROFILE" if os.name == "nt" else "HOME") or Path.home())

    @property
    def root(self) -> Path:
        """The project's folder."""
        return repository_root(self.folder) or self.folder.absolute()

    @property
    def start_folder(self) -> Path:
        """Where the session was started, which decides what it loads."""
        return self.folder.absolute()

    @property
    def user_folder(self) -> Path:
        """Where the agent keeps its settings for every project."""
        return Path(self.environ.get(self.folder_variable) or self.home / f".{self.name}")

    @property
    def settings_folder(self) -> Path:
        return self.root / f".{self.name}" if self.here else self.user_folder

    @property
    def hooks_file(self) -> Path:
        return self.settings_folder / self.hooks_name

    @property
    def servers(self) -> list[Servers]:
        return [Servers(self.hooks_file)]

    @property
    def files_in_project(self) -> list[Path]:
        """The files that connecting writes inside the repository."""
        files = dict.fromkeys([self.hooks_file, *(table.file for table in self.servers)])
        return list(files) if self.here else []

    def other_level(self) -> Self:
        """Return the agent with this project's settings in place of those for all, or the other way round."""
        return replace(self, here=not self.here)

    def is_installed(self) -> bool:
        from shutil import which

        path = self.environ.get("PATH", "")
        return self.user_folder.is_dir() or any(which(program, path=path) for program in self.programs)

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        """Return the settings of one hook that runs a command."""
        line = launch.powershell_line if os.name == "nt" else launch.posix_line
        return {"type": "command", "command": line(words, never_fails=self.fails_closed), "timeout": seconds}

    def matcher(self, event: str) -> str | None:
        return self.tools if HOOK_OF[self.events[event]] == "tool" else None

    def server(self, entry: dict[str, Any], table: Servers, settings: Settings) -> dict[str, Any]:
        """Return the MCP server's settings, given its `command`, `args` and perhaps `env`."""
        return entry

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        """Yield what the user must still do after connecting, given the two settings files."""
        if hooks.get("disableAllHooks"):
            yield f"disableAllHooks is set in {self.hooks_file}. Remove it."
        yield f"Restart {self.title}. /hooks and /mcp then list memora."

    @classmethod
    def may_have_sent(cls, payload: Payload) -> bool:
        """Tell whether an event has this agent's form. One in Claude Code's is answered so on any channel."""
        return True

    def translate(self, payload: Payload, hook: str) -> Payload | None:
        """Return an event in Claude Code's field names, or None if the agent would drop the answer."""
        name = str(payload.get("hook_event_name"))
        return {**payload, "hook_event_name": self.events.get(name, name)}

    def context(self, payload: Payload, event: str, text: str) -> Payload:
        """Return the output that puts a text before the model. `payload` is the event as it was sent."""
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    def refusal(self, payload: Payload, reason: str) -> Payload:
        """Return the output that turns a tool call back."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    def shows_messages(self, payload: Payload) -> bool:
        """Tell whether the user sees the `systemMessage` of the answer to a start or a prompt."""
        return True

    def unannounced_compaction(self, transcript: str) -> str:
        """Return a name for a session's latest compaction that no event told of, or nothing."""
        return ""

    def silence(self, payload: Payload) -> str:
        """Return what to print for an event where there is nothing to say."""
        return ""

    def personal_files(self) -> list[Path]:
        """Return the user's own rule files, which the agent loads in every project."""
        return existing(self.user_folder / name for name in self.rule_names[:1])

    def memory_files(self) -> list[Path]:
        """Return the notes that the agent itself keeps on this project."""
        return []

    def project_files(self) -> list[Path]:
        """Return the project's rule files that the agent loads as a session starts."""
        return existing(folder / name for folder in self.folders() for name in self.rule_names)

    def nested_files(self, folder: Path) -> list[Path]:
        """Return the rule files that load once the agent works in a folder below the working one."""
        return existing(folder / name for name in self.nested_names)

    def loaded_rules(self) -> dict[Path, str]:
        """Return the text that a session starts with from each rule file, by its real path."""
        return self.texts_of(self.personal_files() + self.project_files())

    def loaded_notes(self) -> dict[Path, str]:
        """Return the text that a session starts with from the agent's own notes."""
        return {}

    def texts_of(self, files: Iterable[Path]) -> dict[Path, str]:
        """Return the text of some rule files and of those that they import, by their real paths."""
        texts: dict[Path, str] = {}
        waiting = list(files)
        for file in waiting:  # the list grows while it is read
            if (real := file.resolve()) in texts:
                continue
            texts[real] = read(real)
            if self.follows_imports:
                for name in _IMPORT.findall(_CODE.sub(" ", texts[real])):
                    waiting += existing([self.home / name[2:] if name[:2] == "~/" else real.parent / name])
        return texts

    def folders(self) -> list[Path]:
        """Return the project's folder and those below it, down to the working folder."""
        folder, root = self.start_folder, self.root
        return [step for step in (*reversed(folder.parents), folder) if step.is_relative_to(root)]


def existing(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if os.path.isfile(file)]  # noqa: PTH113  # this one never raises


def read(file: Path) -> str:
    """Return a file's text as agents read it, which is as UTF-8, or nothing if it cannot be read."""
    with suppress(OSError):
        return file.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def first_bytes(text: str, size: int) -> str:
    return text.encode()[: max(0, size)].decode(errors="ignore")


def last_reply(transcript: object, reply_in: Callable[[Any], object]) -> object:
    """Return the last reply that `reply_in` finds in a line of a transcript, for an event that lacks it."""
    if not isinstance(transcript, str) or not existing([Path(transcript)]):
        return None
    with suppress(OSError), Path(transcript).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        for line in reversed(file.readlines()):
            with suppress(ValueError, LookupError, TypeError):
                if reply := reply_in(json.loads(line)):
                    return reply
    return None


def notes_in(folder: Path, pattern: str, roots: set[Path]) -> list[Path]:
    """Return an agent's notes on a project, unless they may be those of a folder with a like name."""
    from memora_cli.sync.discovery import folders_remembered

    if not folder.is_dir() or folders_remembered(folder) - roots:
        return []
    return [file for file in existing(sorted(folder.glob(pattern))) if file.name != "MEMORY.md"]


def has_key(file: Path, pattern: str) -> bool:
    """Tell whether a line of a file's front matter starts with a pattern."""
    text = read(file)
    return text.startswith("---") and bool(re.search(f"(?m)^{pattern}", text[3:].partition("\n---")[0]))


def unconditional_rules(folder: Path) -> list[Path]:
    """Return the rule files under a folder that are not kept for certain paths."""
    return [file for file in existing(sorted(folder.rglob("*.md"))) if not has_key(file, "paths:")]
