"""Putting memora's hooks and MCP server into an agent's settings, taking them out, and checking them."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.agents import hosts, launch, repairs
from memora_cli.agents.hosts.base import HOOK_OF, Host
from memora_cli.agents.settings_file import HookFile, Leftovers, SettingsFile, is_connected
from memora_cli.errors import InputError, MemoraError
from memora_cli.files import write_text
from memora_cli.memory import utc_now
from memora_cli.repository import git
from memora_cli.store import sessions
from memora_cli.text.commands import command
from memora_cli.worker import faults
from memora_cli.workspace import Workspace

Texts = dict[Path, str | None]
"""What each file should hold. None stands for no file."""

SERVER = "memora"
_SPARE_SECONDS = 8
"""The agent's own limit on a hook lies this far beyond the hook's, for a machine that is swamped."""
_END_SECONDS = 3
"""The limit on the hook at a session's end. Codex warns of a longer one."""
_MARK = "# personal agent settings, written by memora"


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


class Connection(NamedTuple):
    agent: str
    project: Path | None
    """None where it holds for every project."""
    hooks: list[str]
    mcp: bool


class AgentStatus(NamedTuple):
    connections: list[Connection]
    last_recalls: dict[str, datetime]
    """By channel."""
    last_error: faults.Fault | None
    problems: list[str]
    """Each with its remedy. The last error is one for a day, or until its channel recalls again."""


class AgentFiles:
    """All the files that connecting one agent changes. Each is read and checked before any is written."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.hooks = HookFile(host)
        self.servers = {table: self._open(table.file) for table in host.servers}
        self.documents = {file.path: file for file in (self.hooks.document, *self.servers.values())}

    def _open(self, file: Path) -> SettingsFile:
        if file == self.host.hooks_file:
            return self.hooks.document
        return SettingsFile(file, allows_comments=self.host.allows_comments)

    def with_memora(self, workspace: Workspace) -> Texts:
        """Install the hooks and the server, and return the text that each file should have."""
        host = self.host
        seconds = workspace.settings.recall.safety.timeout_ms // 1000 + _SPARE_SECONDS
        for event, meaning in host.events.items():
            words = launch.hook_words(workspace.paths, HOOK_OF[meaning], host.name)
            self.hooks.install(
                event, host.handler(words, _END_SECONDS if meaning == "SessionEnd" else seconds)
            )
        for table, document in self.servers.items():
            entry = host.server(launch.server_entry(workspace.paths, host.name), table, workspace.settings)
            _add_server(document, (*table.keys, SERVER), entry)
        return {path: document.edited() for path, document in self.documents.items()}

    def without_memora(self) -> Texts:
        """Remove the hooks and the server, and return the text that each file should have."""
        self.hooks.uninstall()
        for table, document in self.servers.items():
            if SERVER in document.find(table.keys):
                with document.editing(table.keys) as servers:
                    del servers[SERVER]
        return {path: document.edited() for path, document in self.documents.items()}

    def changes(self, texts: Texts) -> list[FileChange]:
        roles = [(self.hooks.document, "hooks"), *((file, "MCP server") for file in self.servers.values())]
        return [FileChange(file.path, holds, file.outcome(texts[file.path])) for file, holds in roles]

    def save(self, texts: Texts, *, connected: bool) -> None:
        for path, text in texts.items():
            self.documents[path].save(text)
        if files := self.host.files_in_project:
            _exclude(self.host.root, files, undo=not connected)
        for file in files:
            with suppress(OSError):  # the folders that held nothing but ours
                for folder in file.relative_to(self.host.root).parents[:-1]:
                    (self.host.root / folder).rmdir()


def connect(workspace: Workspace, agent: str, *, here: bool = False, dry_run: bool = False) -> Wiring:
    """Install the hooks and the server, or bring them up to date. Return what changed and what is left."""
    host = hosts.host(workspace, agent, here=here)
    _refuse_shared_files(host)
    originals = AgentFiles(host).without_memora()
    files = AgentFiles(host)
    texts = files.with_memora(workspace)
    wiring = Wiring(agent, files.changes(texts), dry_run, list(_left_to_do(workspace, files)))
    if dry_run:
        return wiring
    files.save(texts, connected=True)
    for path, disconnected in AgentFiles(host).without_memora().items():
        if originals[path] == files.documents[path].saved:  # else the first connection has left the note
            Leftovers(workspace.paths.home).note(path, originals[path], disconnected)
    return wiring


def disconnect(workspace: Workspace, agent: str, *, here: bool = False, dry_run: bool = False) -> Wiring:
    """Remove the hooks and the server, and return what changed. The memories stay."""
    files = AgentFiles(hosts.host(workspace, agent, here=here))
    texts = files.without_memora()
    for path, text in texts.items():
        if text != files.documents[path].saved:
            texts[path] = Leftovers(workspace.paths.home).restored(path, text)
    to_do = []
    if _is_connected_at_other_level(files.host):
        flags, where = ([], "everywhere") if here else (["--here"], "in this project")
        to_do.append(f"It is still connected {where}: `{command('agent', 'disconnect', agent, *flags)}`.")
    wiring = Wiring(agent, files.changes(texts), dry_run, to_do)
    if not dry_run:
        files.save(texts, connected=False)
    return wiring


def status(workspace: Workspace) -> AgentStatus:
    """Return the state of every connection. Nothing is raised: it is wanted most when things are broken."""
    result = AgentStatus([], {}, faults.last(workspace.paths.db), [])
    for host in _hosts(workspace):
        try:
            _examine(host, result)
        except InputError as error:
            result.problems.append(str(error).removesuffix(" and try again. Nothing was changed.") + ".")
    with suppress(MemoraError):
        if workspace.paths.db.exists():
            result.last_recalls.update(sessions.last_recalls(workspace.db))
    if (fault := result.last_error) and _is_current(fault, result.last_recalls):
        result.problems.append(f"`{fault.command}` had trouble in {fault.channel}: {fault.message}")
    return result._replace(problems=list(dict.fromkeys(result.problems)))


def _is_current(fault: faults.Fault, last_recalls: Mapping[str, datetime]) -> bool:
    has_recalled_since = last_recalls.get(fault.channel, fault.at) > fault.at
    return not has_recalled_since and utc_now() - fault.at < timedelta(days=1)


def _hosts(workspace: Workspace) -> Iterator[hosts.Host]:
    for agent in hosts.AGENTS:
        everywhere, here = hosts.host(workspace, agent), hosts.host(workspace, agent, here=True)
        yield everywhere
        if here.hooks_file != everywhere.hooks_file:  # in the home folder they are one
            yield here


def _examine(host: hosts.Host, result: AgentStatus) -> None:
    files = AgentFiles(host)
    installed = files.hooks.ours()
    found = (document.find((*table.keys, SERVER)) for table, document in files.servers.items())
    servers = [server.get("command") for server in found if server]
    if installed or servers:
        answering = {HOOK_OF[host.events[event]] for event in installed}
        hooks = [hook for hook in launch.HOOKS if hook in answering]
        result.connections.append(
            Connection(host.name, host.root if host.here else None, hooks, bool(servers))
        )
    programs = [hook.words[0] for hook in installed.values()]
    programs += [server[0] if isinstance(server, list) else server for server in servers if server]
    again = command("agent", "connect", host.name) + (" --here" if host.here else "")
    for program in programs:
        if not shutil.which(str(program)):
            result.problems.append(f"{host.name} runs {program}, which is gone. Run `{again}`.")
    if any(launch.is_outdated(hook.words) for hook in installed.values()):
        result.problems.append(f"{host.name} looks for memora where it was installed before. Run `{again}`.")
    missing = [event for event in host.events if event not in installed]
    for event, hook in installed.items():
        missing += files.hooks.missed_tools(event, hook)
    if installed and missing:
        names = ", ".join(dict.fromkeys(missing))
        result.problems.append(f"{host.name} has no hook for {names}. Run `{again}` to upgrade it.")


def _add_server(document: SettingsFile, keys: Sequence[str], entry: dict[str, Any]) -> None:
    """Write the server's settings. What the user has added to an earlier entry stays."""
    earlier = document.find(keys)
    if isinstance(named := earlier.get("env_vars"), list):
        entry["env_vars"] = [*named, *(name for name in entry.get("env_vars", ()) if name not in named)]
    if "tools" in earlier:
        entry.pop("tools", None)
    for key, value in entry.items():
        if isinstance(value, dict):
            _add_server(document, (*keys, key), value)
        elif earlier.get(key) != value:
            with document.editing(keys) as table:
                table[key] = value


def _refuse_shared_files(host: Host) -> None:
    for file in host.files_in_project:
        if git(host.root, "ls-files", "--", str(file)):
            raise InputError(
                f"{file} is in git, and the path of your memora would not work for others. "
                "Connect without --here. Nothing was changed."
            )


def _is_connected_at_other_level(host: Host) -> bool:
    other = host.other_level()
    return other.hooks_file != host.hooks_file and is_connected(other)


def _left_to_do(workspace: Workspace, files: AgentFiles) -> Iterator[str]:
    host = files.host
    yield from host.steps(files.hooks.document.data, files.servers[host.servers[0]].data)
    if _is_connected_at_other_level(host):
        undo = command("agent", "disconnect", host.name, "--here")
        yield f"It is connected both everywhere and here. Run `{undo}`."
    if repairs.lacks_model(workspace):
        yield "Run `memora model pull`, or the first session recalls from words alone while it downloads."


def _exclude(root: Path, files: Sequence[Path], *, undo: bool) -> None:
    """Have this clone ignore the files, or drop the lines that we wrote for that."""
    if not (place := git(root, "rev-parse", "--git-path", "info/exclude")):
        return
    path = root / place.strip()
    try:
        before = text = path.read_text(encoding="utf-8") if path.exists() else ""
    except UnicodeDecodeError:
        return  # rewriting it could garble its other lines
    for file in files:
        lines = f"{_MARK}\n/{file.relative_to(root).as_posix()}\n"
        if undo:
            text = text.replace(lines, "")
        elif not git(root, "check-ignore", "--", str(file)):
            text += lines if text.endswith("\n") or not text else f"\n{lines}"
    if text != before:
        write_text(path, text, private=False)
