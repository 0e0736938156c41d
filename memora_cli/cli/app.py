"""The `memora` command: which module holds each subcommand, and how errors end."""

import os
import sys
from collections.abc import Iterator, MutableMapping, Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer._click.exceptions import NoSuchOption
from typer.core import TyperGroup

from memora_cli.cli import shared
from memora_cli.cli.render import terminal
from memora_cli.errors import InputError, MemoraError
from memora_cli.version import __version__

PANELS = {
    "Recall": "init add enrich recall trace why use feedback tier",
    "Measure": "analytics eval lint",
    "Memories": "get list search update archive suppress activate delete history rollback graph "
    "review evolve",
    "Agents": "agent hook mcp conversation context knowledge ask",
    "Store": "import sync export backup restore reindex status project config model",
}
_PANEL_OF = {name: panel for panel, names in PANELS.items() for name in names.split()}
_SHARED_MODULES = {
    "edit": "add update archive suppress activate delete history rollback",
    "browse": "get list search graph",
    "recall": "trace",
    "diagnose": "why lint eval",
    "analytics": "use feedback",
    "sync": "import export",
    "upkeep": "status reindex model backup restore",
    "config": "tier",
    "review": "evolve",
    "context": "ask",
    "agent": "hook mcp",
}
_MODULE_OF = {name: module for module, names in _SHARED_MODULES.items() for name in names.split()}
"""Any other command is in the module of its own name."""

_FIRST_STEPS = {
    "init": "Import this repository's rules and connect your agents",
    'add "TEXT"': "Store a decision, fact or preference",
    'recall "PROMPT"': "See what an agent would be given",
    'trace "PROMPT"': "See why each memory showed or didn't",
    "status": "Check that all is well",
}
_OTHER_NAMES = {
    "forget remove rm erase": "`memora archive URI` retires a memory, and `memora delete URI` erases it",
    "remember save store note new": '`memora add "TEXT"` stores a memory',
    "doctor check health info": "`memora status --check` says what is wrong and what to do",
    "setup install start": "`memora init` sets up a repository",
    "connect disconnect": "`memora agent connect NAME` and `memora agent disconnect NAME` do that",
    "ls": "`memora list` lists memories",
    "show": "`memora get URI` prints a memory",
    "find query": '`memora search "WORDS"` finds memories',
    "edit": "`memora update URI --edit` opens a memory in your editor",
    "help": "`memora --help` explains each command",
}
"""What people type from habit, which no spelling check would lead to the right command."""


class _Commands(MutableMapping[str, Any]):
    """Subcommands, each imported when it is asked for: building all of them takes longer than a recall."""

    def __init__(self) -> None:
        self._built: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        panel = _PANEL_OF[name]
        if name not in self._built:
            module = _MODULE_OF.get(name, name)
            self._built |= typer.main.get_group(import_module(f"memora_cli.cli.{module}").app).commands
        command = self._built[name]
        command.rich_help_panel = panel
        _add_shared_options(command)
        return command

    def __setitem__(self, name: str, command: Any) -> None:
        self._built[name] = command

    def __delitem__(self, name: str) -> None:
        del self._built[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_PANEL_OF)

    def __len__(self) -> int:
        return len(_PANEL_OF)


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _Commands()

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for names, advice in _OTHER_NAMES.items():
            if args[0] in names.split() and not ctx.resilient_parsing:
                raise InputError(f"there is no command {args[0]}. {advice}.")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except NoSuchOption as error:
            if not error.possibilities:
                error.message += "\nText that starts with a dash goes last, after --, as in: -- '- a bullet'"
            raise
        except BrokenPipeError:  # the reader has what it wanted, as with `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _add_shared_options(command: Any) -> None:
    shared.add_shared_options(command)
    for subcommand in getattr(command, "commands", {}).values():
        _add_shared_options(subcommand)


def _print_first_steps() -> None:
    terminal.say(("memora", "bold"), " is long-term memory for AI agents. Start with these:\n")
    terminal.table(
        ["", ""],
        [([(f"  memora {name}", "bold cyan")], use) for name, use in _FIRST_STEPS.items()],
    )
    terminal.say()
    terminal.pairs((panel, ", ".join(names.split())) for panel, names in PANELS.items())
    terminal.say("\n`memora --help` explains each, and `memora COMMAND --help` gives an example.")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"memora {__version__}")
        raise typer.Exit


app = typer.Typer(cls=_Root, context_settings={"help_option_names": ["--help", "-h"]})


@app.callback()
def memora(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Long-term memory for AI agents: the few memories that help with a prompt, or none.

    Example: memora add "We use pnpm, not npm." && memora recall "npm or pnpm?"
    """


@cache
def root() -> Any:
    command = typer.main.get_command(app)
    shared.add_shared_options(command)
    return command


def main(arguments: Sequence[str]) -> int:
    if not arguments and "_MEMORA_COMPLETE" not in os.environ:
        _print_first_steps()
        return 0
    try:
        root().main(arguments, prog_name="memora", obj=shared.Invocation(), windows_expand_args=False)
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except MemoraError as error:
        terminal.complain("failed" if error.exit_code == 1 else "error", str(error))
        return error.exit_code
    except OverflowError:
        terminal.complain("error", "a number or a date in the arguments is out of range. Give a nearer one.")
        return InputError.exit_code
    except OSError as error:
        terminal.complain("error", f"{error.filename or 'output'}: {error.strerror or error}.")
        return MemoraError.exit_code
    return 0
