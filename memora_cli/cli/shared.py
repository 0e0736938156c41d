"""What every command does alike: the options it accepts anywhere, opening memora, and answering."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any, TypeVar

import typer
from typer.core import TyperOption

from memora_cli.cli.render import terminal
from memora_cli.errors import InputError, MemoraError
from memora_cli.facade import Memora
from memora_cli.files import as_text
from memora_cli.memory import MAX_TEXT_BYTES
from memora_cli.store.database import UNREADABLE
from memora_cli.text.safe import dump_json, one_line, printable

T = TypeVar("T")


@dataclass
class Invocation:
    """One run of a command: the shared options, wherever they stood, and what it has opened."""

    json: bool = False
    db: Path | None = None
    config: Path | None = None
    settings: dict[str, str] = field(default_factory=dict)
    reporter: terminal.Reporter = field(default_factory=terminal.Reporter)
    opened: ExitStack = field(default_factory=ExitStack)


invocation: ContextVar[Invocation] = ContextVar("invocation")


def open_memora(
    channel: str = "cli", *, llm: str | None = None, settings: Mapping[str, object] = {}, patient: bool = True
) -> Memora:
    """Open the store that the shared options name, until the command ends. `settings` override --set."""
    if llm:
        settings = {**settings, "llm.provider": llm}
    given = invocation.get()
    if given.db and not given.db.expanduser().exists():
        given.reporter.notify(f"There is no store at {given.db} yet, so it starts empty.")
    if given.config and not given.config.expanduser().exists():
        given.reporter.notify(f"There are no settings at {given.config} yet, so the defaults apply.")
    memora = Memora(
        db=given.db,
        config=given.config,
        settings={**given.settings, **settings},
        channel=one_line(channel) or "cli",
        notify=given.reporter.notify,
        progress=given.reporter.progress,
        patient=patient,
    )
    return given.opened.enter_context(_closing(memora))


@contextmanager
def _closing(memora: Memora) -> Iterator[Memora]:
    """Close memora. Look for the cause of an unexpected error in the store, whose rows any part decodes."""
    with memora:
        try:
            yield memora
        except UNREADABLE:
            from memora_cli.store.check import faults

            if memora.paths.db.exists():
                faults(memora.workspace.db)
            raise


def wants_json() -> bool:
    return invocation.get().json


def answer(result: T) -> T:
    """Under --json, print the result and end the command. Otherwise return it, to be printed for a person."""
    if wants_json():
        print(dump_json(result), flush=True)
        raise typer.Exit
    return result


def show(result: T, render: Callable[[T], object]) -> None:
    """Print a result as JSON or for a person, where the command has a check or a note still to come."""
    if wants_json():
        print(dump_json(result))
    else:
        render(result)


def only_one(given: Mapping[str, object]) -> None:
    """Refuse more than one of these flags."""
    flags = [flag for flag, value in given.items() if value not in (None, False)]
    if len(flags) > 1:
        raise InputError(f"{' and '.join(flags)} do different things. Give one of them.")


def text_or_stdin(argument: str) -> str:
    """Return the argument as it was typed, or standard input where it is `-`."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(4 * MAX_TEXT_BYTES + 1)
    if len(data) > 4 * MAX_TEXT_BYTES:
        raise InputError("standard input is over the limit of 1 MB. Give a part of it.")
    return as_text(data, "standard input", terminal.notice).strip()


def assignments(given: Sequence[str] | None, flag: str, form: str) -> dict[str, str]:
    """Return the names and values of a repeated flag that takes NAME=VALUE."""
    values = {}
    for assignment in given or ():
        name, equals, value = assignment.partition("=")
        if not (equals and name.strip()):
            raise InputError(f"{flag} takes {form}, not {assignment!r}.")
        values[name.strip()] = value
    return values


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


def _keep(ctx: Any, option: Any, value: Any) -> None:
    """Note a shared option's value in the `Invocation`."""
    if option.name == "set":
        invocation.get().settings |= assignments(value, "--set", "KEY=VALUE, such as recall_engine.top_k=8")
    elif value:
        setattr(invocation.get(), option.name, value)


_option = partial(TyperOption, callback=_keep, expose_value=False, rich_help_panel="Anywhere")
OPTIONS = [
    _option(param_decls=["--json"], help="Print JSON.", is_flag=True),
    _option(param_decls=["--db"], help="Use this store.", type=Path, metavar="FILE"),
    _option(param_decls=["--config"], help="Use these settings.", type=Path, metavar="FILE"),
    _option(param_decls=["--set"], help="Override a setting.", multiple=True, metavar="KEY=VALUE"),
]
"""These work before and after any command."""


@contextmanager
def edited(text: str, name: str) -> Iterator[Path]:
    """Let the user edit text, and yield the file. If the edit cannot be used, the error says where it is."""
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
