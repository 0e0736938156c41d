"""The `memora` command: which module holds each subcommand, and how errors end."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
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
    "Start here": "init recall add list get review analytics tier status",
    "Improve recall": "trace why feedback use enrich lint eval",
    "Manage memories": "search update archive suppress activate delete history rollback graph evolve",
    "Agents and their sessions": "agent conversation hook mcp",
    "Files and upkeep": "import export sync backup restore project config model reindex",
    "Build your own agent": "context ask knowledge",
}
_NAMES = " ".join(PANELS.values()).split()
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


class _Commands(Mapping[str, Any]):
    """Subcommands, each imported when it is asked for: building all of them takes longer than a recall."""

    def __getitem__(self, name: str) -> Any:
        if name not in _NAMES:
            raise KeyError(name)
        return _built(f"memora_cli.cli.{_MODULE_OF.get(name, name)}").commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


class _Root(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return _NAMES

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _print_commands(list(PANELS))
        terminal.heading("Options")
        flags = {f"  {', '.join(flag.opts)} {flag.metavar or ''}": flag for flag in self.get_params(ctx)}
        terminal.pairs((usage, getattr(flag, "help", "")) for usage, flag in flags.items())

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


@cache
def _built(module: str) -> Any:
    return _with_shared_options(typer.main.get_group(import_module(module).app))


def _with_shared_options(command: Any) -> Any:
    command.params += shared.OPTIONS
    for subcommand in getattr(command, "commands", {}).values():
        _with_shared_options(subcommand)
    return command


def _print_commands(panels: Sequence[str]) -> None:
    terminal.paragraph(root().help)
    for panel in panels:
        terminal.heading(panel)
        for name in PANELS[panel].split():
            terminal.say((f"  {name:<14}", "bold"), root().commands[name].help.partition("\n")[0])
    terminal.say("\n`memora COMMAND --help` explains a command, and gives an example.")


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
    """memora is long-term memory for AI agents: what your team decided and corrected, when it is needed.

    Example: cd my-repository && memora init
    """


@cache
def root() -> Any:
    command = _with_shared_options(typer.main.get_command(app))
    command.commands = _Commands()
    return command


def main(arguments: Sequence[str]) -> int:
    if not arguments and "_MEMORA_COMPLETE" not in os.environ:
        _print_commands(["Start here"])
        terminal.say(f"`memora --help` lists all {len(_NAMES)} commands.")
        return 0
    run = shared.Invocation()
    shared.invocation.set(run)
    try:
        with run.reporter, run.opened:
            root().main(arguments, prog_name="memora", windows_expand_args=False)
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
