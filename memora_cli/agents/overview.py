"""What is connected, and whether it works."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from memora_cli.agents import hosts, launch
from memora_cli.agents.arguments import HOOKS
from memora_cli.agents.connect import SERVER, AgentFiles
from memora_cli.agents.hosts.base import HOOK_OF
from memora_cli.errors import InputError, MemoraError
from memora_cli.memory import utc_now
from memora_cli.store import sessions
from memora_cli.text.commands import command
from memora_cli.worker import faults
from memora_cli.workspace import Workspace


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


def overview(workspace: Workspace) -> AgentStatus:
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
        yield (everywhere := hosts.host(workspace, agent))
        if (here := everywhere.other_level()).hooks_file != everywhere.hooks_file:  # not in the home folder
            yield here


def _examine(host: hosts.Host, result: AgentStatus) -> None:
    files = AgentFiles(host)
    installed = files.hooks.ours()
    found = (document.find((*table.keys, SERVER)) for table, document in files.servers.items())
    servers = [server.get("command") for server in found if server]
    if installed or servers:
        hooks = [hook for hook in HOOKS if any(HOOK_OF[host.events[event]] == hook for event in installed)]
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
