"""Reading an agent's tool call as an action. Agents name the same few tools and arguments differently."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from memora_cli.recall.action import Action
from memora_cli.text.safe import encodable, ends_of
from memora_cli.text.secrets import redact_ends

_TOOLS = {
    "read": "read readfile view notebookread",
    "search": "grep grepsearch rg searchfilecontent",
    "edit": "edit multiedit write notebookedit delete strreplace replace writefile create strreplaceeditor "
    "applypatch patch createfile editfiles editnotebookfile inserteditintofile replacestringinfile "
    "multireplacestringinfile",
    "command": "bash powershell monitor shell runshellcommand execcommand shellcommand writebash "
    "writepowershell runinterminal sendtoterminal createandruntask",
    "task": "task agent spawnagent invokeagent runsubagent",
    "plan": "exitplanmode",
}
_KIND_OF = {name: kind for kind, names in _TOOLS.items() for name in names.split()}
_FILE_KEYS = ("filepath", "path", "notebookpath", "absolutepath", "targetfile", "dirpath", "files")
_FOLDER_KEYS = ("workdir", "workingdirectory", "cwd", "dirpath", "directory")
_TEXT_KEYS = {
    "read": (),
    "search": ("pattern", "query"),
    "edit": ("newstring", "newstr", "content", "contents", "filetext", "newsource", "code", "newcode"),
    "command": ("description", "explanation"),
    "task": ("description", "prompt", "message"),
    "plan": ("plan",),
}
_PRINTERS = {"cat", "sed", "head", "tail", "nl", "bat", "type", "get-content"}
_PATCH_KEYS = ("command", "input", "patch", "patchtext")
_OUTPUT_KEYS = ("output", "stdout", "stderr", "llmcontent", "textresultforllm")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_EXIT_CODE = re.compile(r"(?im)^(?:<?[\w: ]{0,40} with )?(?:exit )?code:? (-?\d+)>?$")
_ERROR_LINE = re.compile(
    r"(?m)^(?:(?:--- )?FAIL|Traceback |npm (?:ERR|error)| ?ERR_|make\S*: \*\*\* |\S{1,200}:\d+:\d+: "
    r"|\S{0,200} ?\b(?i:error|fatal|panic)\b[^:\s]{0,12}(?: \w+)?: "
    r"|[\w.]{0,80}(?:Error|Exception): |\S{1,200}: .{0,300}(?:not found|No such file|denied))"
)
_TEXT_CHARS = 4000


def action_of(payload: Mapping[str, Any]) -> Action | None:
    """Return the action in an event with Claude Code's field names, or None for a tool of no interest."""
    kind = _KIND_OF.get(_plain(str(payload.get("tool_name"))).removeprefix("copilot"))
    if kind is None:
        return None
    arguments = _fields(payload.get("tool_input"), "input")
    if kind == "edit" and arguments.get("command") == "view":
        kind = "read"
    files = [] if kind in ("command", "task", "plan") else list(_texts(arguments, _FILE_KEYS))
    text = "\n".join(_texts(arguments, _TEXT_KEYS[kind]))
    command = _command(arguments) if kind == "command" else ""
    if kind == "edit" or command.startswith("apply_patch"):
        patch = "\n".join(_texts(arguments, _PATCH_KEYS))
        if patched := [name.strip() for name in _PATCHED_FILE.findall(patch)]:
            kind, files, command = "edit", patched, ""
            text = "\n".join(line[1:] for line in patch.splitlines() if line.startswith("+"))
    if not (files or command or text):
        return None
    error = "" if payload.get("is_interrupt") else _error(payload, kind)
    return Action(
        tuple(dict.fromkeys(map(encodable, files))),
        encodable(command),
        redact_ends(encodable(error.strip()), _TEXT_CHARS),
        encodable(text[:_TEXT_CHARS]),
        kind,
    )


def as_read(action: Action, folder: Path, *, keeps_command: bool) -> Action:
    """Return a command that only prints files, such as `sed -n 1,80p a.py`, as the reading of them."""
    if action.error or not all(run[0].lower() in _PRINTERS for run in action.commands):
        return action
    named = dict.fromkeys(word for run in action.commands for word in run[1:])
    files = tuple(word for word in named if os.path.isfile(folder / word))  # noqa: PTH113  # never raises
    if not files:
        return action
    return Action(files, action.command if keeps_command else "", kind="read")


def command_folder(payload: Mapping[str, Any]) -> str:
    """Return the folder that a tool call names for its command, if any."""
    return encodable(next(_texts(_fields(payload.get("tool_input"), "input"), _FOLDER_KEYS), ""))


def _command(arguments: Mapping[str, Any]) -> str:
    """Return a call's command line. It may come as a list of words, or inside one of VS Code's tasks."""
    if isinstance(arguments.get("task"), dict):
        return " ".join(_texts(arguments["task"], ("command", "args")))
    words = list(_texts(arguments, ("command", "cmd", "input")))
    return shlex.join(words) if isinstance(arguments.get("command"), list) else " ".join(words)


def _error(payload: Mapping[str, Any], kind: str) -> str:
    """Return what a failed call printed. Only some agents have an event for a failure."""
    response = _fields(payload.get("tool_response"), "output")
    for error in (payload.get("error"), response.get("error")):
        if message := "\n".join(_texts(_fields(error, "message"), ("message",))) or _text(error):
            return message
    if kind != "command":
        return ""
    printed = "\n".join(_texts(response, _OUTPUT_KEYS))  # returned whole, to be redacted before it is cut
    output = ends_of(printed, _TEXT_CHARS)
    codes = [response["exitcode"]] if "exitcode" in response else _EXIT_CODE.findall(output)
    if codes:
        return printed if str(codes[-1]) != "0" else ""
    # Codex and VS Code give the output alone, so a failure shows only by how that reads.
    is_bare = isinstance(payload.get("tool_response"), str)
    return printed if is_bare and _ERROR_LINE.search(output) else ""


def _fields(value: object, name_of_text: str) -> dict[str, Any]:
    """Return an object's fields under plain names. It may come as JSON in a text, or be only a text."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        return {_plain(name): item for name, item in value.items()}
    return {name_of_text: value} if isinstance(value, str) else {}


def _texts(fields: Mapping[str, Any], names: tuple[str, ...]) -> Iterator[str]:
    """Yield the texts under these names, also those of each part of an edit that has several."""
    lists = [value for value in fields.values() if isinstance(value, list)]
    for part in (fields, *(_fields(item, "") for items in lists for item in items if isinstance(item, dict))):
        for value in map(part.get, names):
            yield from filter(None, map(_text, value if isinstance(value, list) else [value]))


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
