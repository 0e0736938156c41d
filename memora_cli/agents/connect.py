"""Putting memora's hooks and MCP server into an agent's settings, and taking them out."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.agents import background, hosts, launch
from memora_cli.agents.event import EVENTS
from memora_cli.agents.hosts import Host
from memora_cli.agents.settings_file import SettingsFile
from memora_cli.errors import InputError
from memora_cli.settings.file import replace_text
from memora_cli.settings.project import repository_root
from memora_cli.workspace import Workspace

SERVER = "memora"
_SPARE_SECONDS = 8
"""The agent's own limit on a hook lies this far beyond the hook's, for a machine that is swamped."""


class FileChange(NamedTuple):
    path: Path
    holds: str
    """`hooks` or `MCP server`."""
    outcome: str
    """`created`, `updated`, `removed` or `unchanged`."""


class Wiring(NamedTuple):
    agent: str
    files: list[FileChange]
    dry_run: bool
    to_do: list[str]


def connect(workspace: Workspace, agent: str, *, here: bool = False, dry_run: bool = False) -> Wiring:
    """Both files are read and checked before either is written."""
    host = hosts.host(agent, project_root(workspace) if here else None)
    _refuse_shared_files(host)
    hooks, servers = SettingsFile(host.hooks_file), SettingsFile(host.servers_file)
    timeout = workspace.settings.recall.safety.timeout_ms // 1000 + _SPARE_SECONDS
    for hook, event in EVENTS.items():
        command = launch.hook_command(workspace.paths, hook, agent)
        _add_hook(hooks, event, {"type": "command", "command": command, "timeout": timeout})
    _add_server(servers, host, _server_entry(workspace, agent))
    wiring = _wiring(host, hooks, servers, dry_run, list(_left_to_do(workspace, host, hooks, servers)))
    if not dry_run:
        _save(host, hooks, servers, connected=True)
    return wiring


def disconnect(workspace: Workspace, agent: str, *, here: bool = False, dry_run: bool = False) -> Wiring:
    """The memories stay."""
    host = hosts.host(agent, project_root(workspace) if here else None)
    hooks, servers = SettingsFile(host.hooks_file), SettingsFile(host.servers_file)
    for event in EVENTS.values():
        _remove_hooks(hooks, event, our_hooks(hooks, event))
    if SERVER in servers.find(host.servers_keys):
        with servers.editing(host.servers_keys) as table:
            del table[SERVER]
    to_do = []
    if _is_connected(hosts.host(agent, None if here else project_root(workspace)), besides=host):
        flag, where = ("", "everywhere") if here else (" --here", "in this project")
        to_do.append(f"It is still connected {where}: `memora agent disconnect {agent}{flag}`.")
    wiring = _wiring(host, hooks, servers, dry_run, to_do)
    if not dry_run:
        _save(host, hooks, servers, connected=False)
    return wiring


def project_root(workspace: Workspace) -> Path:
    return repository_root(workspace.folder) or workspace.folder.absolute()


def our_hooks(document: SettingsFile, event: str) -> list[dict[str, Any]]:
    groups = document.find(["hooks"]).get(event, [])
    if not _are_tables(groups) or not all(_are_tables(group.get("hooks", [])) for group in groups):
        raise document.refusal(f"has something other than a list of hooks under {event}")
    handlers = [handler for group in groups for handler in group.get("hooks", [])]
    return [handler for handler in handlers if launch.hook_program(handler.get("command"))]


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _add_hook(document: SettingsFile, event: str, handler: dict[str, Any]) -> None:
    """One that is there keeps its place: Codex knows the hooks that it trusts by their position."""
    if found := our_hooks(document, event):
        found[0].update(handler)
        _remove_hooks(document, event, found[1:])
    else:
        with document.editing(["hooks"]) as events:
            events.setdefault(event, []).append({"hooks": [handler]})


def _remove_hooks(document: SettingsFile, event: str, handlers: Sequence[dict[str, Any]]) -> None:
    if not handlers:
        return
    with document.editing(["hooks"]) as events:
        for group in list(events[event]):
            if held := group.get("hooks"):
                group["hooks"] = [one for one in held if not any(one is ours for ours in handlers)]
                if not group["hooks"]:
                    events[event].remove(group)
        if not events[event]:
            del events[event]


def _server_entry(workspace: Workspace, agent: str) -> dict[str, Any]:
    entry = launch.server_entry(workspace.paths, agent)
    if agent == "claude-code":
        return {"type": "stdio"} | entry
    settings = workspace.settings
    mirror = "HF_ENDPOINT" if "HF_ENDPOINT" in os.environ else ""
    variables = sorted({settings.embedding.api_key_env, settings.llm.api_key_env, mirror} - {""})
    return entry | ({"env_vars": variables} if variables else {})  # Codex passes on only those named


def _add_server(document: SettingsFile, host: Host, entry: dict[str, Any]) -> None:
    """What the user has added to an earlier entry stays."""
    keys = (*host.servers_keys, SERVER)
    variables = entry.pop("env", {})
    if isinstance(named := document.find(keys).get("env_vars"), list):
        entry["env_vars"] = [*named, *(name for name in entry.get("env_vars", ()) if name not in named)]
    for place, values in ((keys, entry), ((*keys, "env"), variables)):
        if values:
            with document.editing(place) as table:
                table.update({key: value for key, value in values.items() if table.get(key) != value})


def _refuse_shared_files(host: Host) -> None:
    for file in host.files_in_project:
        if host.root and is_tracked(host.root, file):
            raise InputError(
                f"{file} is in git, and the path of your memora would not work for others. "
                "Connect without --here. Nothing was changed."
            )


def _wiring(
    host: Host, hooks: SettingsFile, servers: SettingsFile, dry_run: bool, to_do: list[str]
) -> Wiring:
    files = [
        FileChange(hooks.path, "hooks", hooks.outcome),
        FileChange(servers.path, "MCP server", servers.outcome),
    ]
    return Wiring(host.name, files, dry_run, to_do)


def _save(host: Host, hooks: SettingsFile, servers: SettingsFile, *, connected: bool) -> None:
    hooks.save()
    servers.save()
    if host.root:
        exclude(host.root, host.files_in_project, undo=not connected)
        with suppress(OSError):
            host.hooks_file.parent.rmdir()  # if it held nothing but ours


def _is_connected(host: Host, *, besides: Host) -> bool:
    with suppress(InputError):
        return host.hooks_file != besides.hooks_file and bool(
            our_hooks(SettingsFile(host.hooks_file), EVENTS["prompt"])
        )
    return False


def _left_to_do(
    workspace: Workspace, host: Host, hooks: SettingsFile, servers: SettingsFile
) -> Iterator[str]:
    if host.name == "codex":
        if any(servers.find(["features"]).get(flag) is False for flag in ("hooks", "codex_hooks")):
            yield f"Hooks are turned off under [features] in {servers.path}. Turn them on."
        if host.root:
            yield "Trust this project when Codex asks: it reads .codex/ only then."
        yield "Start Codex and trust memora's three hooks under /hooks. Until then it skips them."
    else:
        if hooks.data.get("disableAllHooks"):
            yield f"disableAllHooks is set in {hooks.path}. Remove it."
        yield "Restart Claude Code. /hooks and /mcp then list memora."
    if _is_connected(hosts.host(host.name, None if host.root else project_root(workspace)), besides=host):
        yield f"It is connected both everywhere and here. Run `memora agent disconnect {host.name} --here`."
    if background.lacks_model(workspace):
        yield "Run `memora model pull`, or the first session recalls from words alone while it downloads."


_MARK = "# personal agent settings, written by memora"


def is_tracked(root: Path, file: Path) -> bool:
    return bool(_git(root, "ls-files", "--", str(file)))


def exclude(root: Path, files: Sequence[Path], *, undo: bool) -> None:
    """Have this clone ignore the files, or drop the lines that we wrote for that."""
    if not (place := _git(root, "rev-parse", "--git-path", "info/exclude")):
        return
    path = root / place
    try:
        before = text = path.read_text(encoding="utf-8") if path.exists() else ""
    except UnicodeDecodeError:
        return  # rewriting it could garble its other lines
    for file in files:
        lines = f"{_MARK}\n/{file.relative_to(root).as_posix()}\n"
        if undo:
            text = text.replace(lines, "")
        elif not _git(root, "check-ignore", "--", str(file)):
            text += lines if text.endswith("\n") or not text else f"\n{lines}"
    if text != before:
        path.parent.mkdir(exist_ok=True)
        replace_text(path, text)


def _git(root: Path, *arguments: str) -> str:
    """What git prints, or nothing where there is no git or no repository."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=False)
    except OSError:
        return ""
    return done.stdout.decode(errors="surrogateescape").strip()
