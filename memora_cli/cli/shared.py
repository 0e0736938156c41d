"""What every command does alike: the options it accepts anywhere, opening memora, and answering."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from memora_cli.cli.render import terminal
from memora_cli.errors import InputError, MemoraError
from memora_cli.memory import MAX_TEXT_BYTES
from memora_cli.text.safe import dump_json, one_line, printable

if TYPE_CHECKING:
    from memora_cli.facade import Memora

T = TypeVar("T")


@dataclass
class Invocation:
    """One run of a command: the shared options, wherever they stood, and where its notices go."""

    json: bool = False
    db: Path | None = None
    config: Path | None = None
    settings: dict[str, str] = field(default_factory=dict)
    reporter: terminal.Reporter = field(default_factory=terminal.Reporter)


def command_group(parent: typer.Typer, name: str, help: str, *, example: str) -> typer.Typer:
    """Add a group of subcommands to `parent`, and return it."""
    group = typer.Typer(no_args_is_help=True, help=f"{help}\n\nExample: {example}")
    parent.add_typer(group, name=name)
    return group


def add_shared_options(command: Any) -> None:
    """Let a command take --json, --db, --config and --set."""
    command.params += [option for option in _shared_options() if option not in command.params]


@contextmanager
def open_memora(
    ctx: typer.Context, channel: str = "cli", *, settings: Mapping[str, object] = {}, **options: Any
) -> Iterator["Memora"]:
    """Open the store that the shared options name. `settings` come before those of --set."""
    from memora_cli.facade import Memora
    from memora_cli.store.database import UNREADABLE

    given: Invocation = ctx.obj
    with given.reporter as reporter:
        if given.db and not given.db.expanduser().exists():
            reporter.notify(f"There is no store at {given.db} yet, so it starts empty.")
        if given.config and not given.config.expanduser().exists():
            reporter.notify(f"There are no settings at {given.config} yet, so they start from the defaults.")
        with Memora(
            db=given.db,
            config=given.config,
            settings={**given.settings, **settings},
            channel=one_line(channel) or "cli",
            notify=reporter.notify,
            progress=reporter.progress,
            **options,
        ) as memora:
            try:
                yield memora
            except UNREADABLE:
                _raise_if_damaged(memora)
                raise


def notify(ctx: typer.Context, notices: Iterable[str]) -> None:
    """Print those notices that this command has not printed yet."""
    for notice in notices:
        ctx.obj.reporter.notify(notice)


def wants_json(ctx: typer.Context) -> bool:
    return bool(ctx.obj.json)


def one_format(given: Mapping[str, bool]) -> None:
    """Refuse more than one of these flags."""
    flags = [flag for flag, is_given in given.items() if is_given]
    if len(flags) > 1:
        raise InputError(f"{' and '.join(flags)} each choose what is printed. Give one of them.")


def show(ctx: typer.Context, value: T, render: Callable[[T], object]) -> None:
    """Print a result: as one line of JSON under --json, else for a person."""
    if wants_json(ctx):
        print(dump_json(value))
    else:
        render(value)


def text_or_stdin(argument: str) -> str:
    """Return the argument as it was typed, or standard input where it is `-`."""
    if argument != "-":
        return argument
    from memora_cli.files import as_text

    data = sys.stdin.buffer.read(4 * MAX_TEXT_BYTES + 1)
    if len(data) > 4 * MAX_TEXT_BYTES:
        raise InputError("standard input is over the limit of 1 MB. Give a part of it.")
    return as_text(data, "standard input", terminal.notice).strip()


def has_terminal() -> bool:
    """Tell whether someone is there to ask."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str, *, yes: bool, default: bool = False) -> None:
    """Go on only with --yes, or with a yes from someone at the terminal."""
    if yes:
        return
    if not has_terminal():
        raise InputError(f"{question} There is no terminal to ask at, so pass --yes. Nothing was changed.")
    if not ask(question, default=default):
        raise InputError("cancelled. Nothing was changed.")


def ask(question: str, *, default: bool = False) -> bool:
    """Return the answer of someone at the terminal to a yes-or-no question."""
    try:
        return typer.confirm(printable(question), default=default, err=True)
    except typer.Abort:  # it would exit 1, which means a failed check
        print(file=sys.stderr)
        raise KeyboardInterrupt from None


def _raise_if_damaged(memora: "Memora") -> None:
    """Look for the cause of an unexpected error in the store, whose rows any part of memora may decode."""
    from memora_cli.store.check import faults

    if memora.paths.db.exists():
        faults(memora.workspace.db)


def _keep(ctx: typer.Context, param: typer.CallbackParam, value: Any) -> None:
    """Note a shared option's value in the `Invocation`."""
    if not value or ctx.obj is None:
        return
    if param.name != "settings":
        setattr(ctx.obj, str(param.name), value)
        return
    for assignment in value:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as recall_engine.top_k=8, not {assignment!r}.")
        ctx.obj.settings[key.strip()] = text


@cache
def _shared_options() -> list[Any]:
    def option(flag: str, help: str, **more: Any) -> Any:
        return typer.Option(
            flag, help=help, callback=_keep, expose_value=False, rich_help_panel="Anywhere", **more
        )

    holder = typer.Typer(add_completion=False)

    @holder.command()
    def options(
        json: Annotated[bool, option("--json", "Print JSON.")] = False,
        db: Annotated[Path | None, option("--db", "Use this store.", metavar="FILE")] = None,
        config: Annotated[Path | None, option("--config", "Use these settings.", metavar="FILE")] = None,
        settings: Annotated[
            list[str] | None, option("--set", "Override a setting.", metavar="KEY=VALUE")
        ] = None,
    ) -> None:
        """Never run: Typer makes options only from a function."""

    return list(typer.main.get_command(holder).params)


@contextmanager
def edited(text: str, name: str) -> Iterator[Path]:
    """Let the user edit text, and yield the file. If the edit cannot be used, the error says where it is."""
    from shutil import rmtree
    from tempfile import mkdtemp

    draft = Path(mkdtemp(prefix="memora-"), name)
    draft.write_bytes(text.encode())
    try:
        edit_file(draft)
        yield draft
    except MemoraError as error:
        if draft.exists() and draft.read_bytes() != text.encode():
            raise type(error)(f"{error} Nothing was changed. Your edit is in {draft}.") from None
        rmtree(draft.parent)
        raise
    rmtree(draft.parent)


def edit_file(path: Path) -> None:
    """Open a file in the user's editor, and wait until that ends."""
    named = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not named and not sys.stdin.isatty():
        raise InputError("there is no terminal to edit in, and EDITOR is not set. Set it, or use flags.")
    editor = named or ("notepad" if os.name == "nt" else "vi")
    try:
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), str(path)], check=True)
    except subprocess.CalledProcessError as error:
        raise InputError(f"the editor {editor} failed with exit code {error.returncode}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"the editor {editor} failed to start: {error}. Check VISUAL and EDITOR.") from None
