"""`memora agent`, `hook` and `mcp`."""

import sys
from typing import Annotated

from typer import Argument, Option

from memora_cli.agents import connect, launch
from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, invocation, open_memora
from memora_cli.errors import InputError
from memora_cli.text.safe import dump_json

app = options.Commands()
agent = app.group(
    "agent", "Connect or disconnect a coding agent.", example="memora agent connect claude-code"
)

_AGENT_HELP = "claude-code, codex, cursor, gemini, qwen, copilot or opencode."
Here = Annotated[bool, Option("--here", help="For the current project only, in personal settings.")]
_PLANNED = {"created": "would create", "updated": "would update", "removed": "would remove"}


@agent.command("connect")
def connect_agent(
    name: Annotated[str | None, Argument(help=_AGENT_HELP, metavar="AGENT")] = None,
    here: Here = False,
    dry_run: options.DryRun = False,
    snippet: Annotated[
        bool, Option("--print", help="Only print MCP settings, for any other client.")
    ] = False,
) -> None:
    """Install the hooks and the MCP server in an agent's settings, or upgrade them.

    Example: memora agent connect claude-code
    """
    memora = open_memora(patient=False)
    if snippet:
        entry = launch.server_entry(memora.paths, name or "mcp")
        print(dump_json({"mcpServers": {connect.SERVER: entry}}, indent=2))
    elif name:
        wiring = connect.connect(memora.workspace, name, here=here, dry_run=dry_run)
        _print_wiring(answer(wiring), "Connected", "is already connected")
    else:
        raise InputError("name the agent, such as claude-code, or pass --print for any other client.")


@agent.command()
def disconnect(
    name: Annotated[str, Argument(help=_AGENT_HELP, metavar="AGENT")],
    here: Here = False,
    dry_run: options.DryRun = False,
) -> None:
    """Take memora out of an agent's settings. The memories stay.

    Example: memora agent disconnect codex --here
    """
    wiring = connect.disconnect(open_memora().workspace, name, here=here, dry_run=dry_run)
    _print_wiring(answer(wiring), "Disconnected", "has nothing to remove")


@agent.command()
def status() -> None:
    """Show what is connected, when each channel last recalled, and the last hook error.

    Example: memora agent status
    """
    overview = answer(connect.status(open_memora().workspace))
    terminal.pairs(rows(overview))
    terminal.problems(overview.problems)


@app.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def hook(
    event: Annotated[str, Argument(help="start, prompt, tool or stop.", show_default=False)] = "",
    channel: options.Channel = "hook",
    tools: options.Tools = False,
) -> None:
    """Answer an agent's event. Connected agents run this for you.

    The event comes as JSON on standard input. The exit code is always 0.

    Example: echo '{"prompt": "npm or pnpm?"}' | memora hook prompt
    """
    from memora_cli.agents import hook

    hook.main(sys.argv[1:])  # the parameters above are for the help: a hook reads its own arguments


@app.command()
def mcp(channel: options.Channel = "mcp") -> None:
    """Run the MCP server, over standard input and output.

    Example: memora mcp --channel cursor
    """
    from memora_cli.agents.server import serve
    from memora_cli.agents.tools import Tools

    given = invocation.get()
    serve(Tools(channel, given.db, given.config, given.settings))


def rows(overview: connect.AgentStatus) -> list[tuple[str, terminal.Cell | None]]:
    """Return the agents' lines of a status."""
    error = None
    if fault := overview.last_error:
        said_below = any(fault.message in problem for problem in overview.problems)
        error = f"{terminal.when(fault.at)}, {fault.channel}, {fault.command}"
        error += "" if said_below else f": {fault.message}"
    recalls = [f"{channel} at {terminal.when(at)}" for channel, at in overview.last_recalls.items()]
    return [
        ("Agents", "\n".join(map(_describe, overview.connections)) or "none connected"),
        ("Last recall", "\n".join(recalls)),
        ("Hook error", error),
    ]


def _describe(connection: connect.Connection) -> str:
    parts = []
    if connection.hooks:
        parts.append(f"hooks ({', '.join(connection.hooks)})")
    if connection.mcp:
        parts.append("MCP")
    return f"{connection.agent} {'here' if connection.project else 'everywhere'}: {' and '.join(parts)}"


def _print_wiring(wiring: connect.Wiring, done: str, nothing_to_do: str) -> None:
    if all(file.outcome == "unchanged" for file in wiring.files):
        terminal.say((wiring.agent, "bold"), f" {nothing_to_do}.")
    elif wiring.dry_run:
        terminal.say("A dry run. Nothing was changed.")
    else:
        terminal.say(f"{done} ", (wiring.agent, "bold"), ".")
    for file in wiring.files:
        outcome = _PLANNED.get(file.outcome, file.outcome) if wiring.dry_run else file.outcome
        terminal.say((f"  {file.holds:<12}", "dim"), f"{outcome} {file.path}")
    if wiring.to_do:
        terminal.heading("Left to do")
        terminal.table(["", ""], [("  -", step) for step in wiring.to_do], gap=1)
