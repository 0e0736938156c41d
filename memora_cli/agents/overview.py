"""What is connected, and whether it works."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from memora_cli.agents import faults, hosts, launch
from memora_cli.agents.connect import SERVER, our_hooks, project_root
from memora_cli.agents.event import EVENTS
from memora_cli.agents.settings_file import SettingsFile
from memora_cli.errors import InputError, MemoraError
from memora_cli.memory import utc_now
from memora_cli.store import sessions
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
    """It raises nothing, since it is wanted most when something is broken."""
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
        result.problems.append(f"`memora {fault.command}` had trouble in {fault.channel}: {fault.message}")
    return result._replace(problems=list(dict.fromkeys(result.problems)))


def _is_current(fault: faults.Fault, last_recalls: Mapping[str, datetime]) -> bool:
    has_recalled_since = last_recalls.get(fault.channel, fault.at) > fault.at
    return not has_recalled_since and utc_now() - fault.at < timedelta(days=1)


def _hosts(workspace: Workspace) -> Iterator[hosts.Host]:
    for agent in hosts.AGENTS:
        everywhere, here = hosts.host(agent), hosts.host(agent, project_root(workspace))
        yield everywhere
        if here.hooks_file != everywhere.hooks_file:  # as it is for Codex in the home folder
            yield here


def _examine(host: hosts.Host, result: AgentStatus) -> None:
    document = SettingsFile(host.hooks_file)
    hooks = {hook: found[0] for hook, event in EVENTS.items() if (found := our_hooks(document, event))}
    server = SettingsFile(host.servers_file).find((*host.servers_keys, SERVER))
    if hooks or server:
        result.connections.append(Connection(host.name, host.root, list(hooks), bool(server)))
    programs = {server.get("command"), *(launch.hook_program(hook["command"]) for hook in hooks.values())}
    again = f"memora agent connect {host.name}{' --here' if host.root else ''}"
    for program in programs - {None}:
        if not shutil.which(str(program)):
            result.problems.append(f"{host.name} runs {program}, which is gone. Run `{again}`.")
