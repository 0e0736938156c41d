"""`memora backup` and `restore`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import confirm, open_memora, show
from memora_cli.errors import InputError
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.memories.backups import Restored, Saved
    from memora_cli.store.snapshots import Backup

app = typer.Typer()


@app.command()
def backup(
    ctx: typer.Context,
    path: Annotated[
        str | None, Argument(help="A file, or a folder for a dated file. By default `backups` in the home.")
    ] = None,
    keep: Annotated[
        int | None, Option(min=1, help="Leave only the newest N dated backups.", metavar="N")
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the dated backups instead.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Take a verified snapshot of the store and its settings. Others may write meanwhile.

    Example: memora backup --keep 7
    """
    if listing and (keep or force):
        raise InputError("--list makes no backup, so it takes neither --keep nor --force.")
    with open_memora(ctx) as memora:
        if listing:
            show(ctx, memora.backups.list(path), _print_backups)
        else:
            show(ctx, memora.backups.create(path, keep=keep, force=force), _print_saved)


@app.command()
def restore(
    ctx: typer.Context,
    path: Annotated[str, Argument(help="A backup's path, or its name in `backup --list`.")],
    keep_settings: Annotated[bool, Option("--keep-settings", help="Leave the settings as they are.")] = False,
    yes: options.Yes = False,
) -> None:
    """Replace the store and its settings with a backup's, keeping a copy of what was there.

    Example: memora restore ~/memora.backup --yes
    """
    with open_memora(ctx) as memora:

        def ask(memories: int) -> None:
            confirm(f"Replace the store with this backup of {count(memories, 'memory')}?", yes=yes)

        show(ctx, memora.backups.restore(path, keep_settings=keep_settings, approve=ask), _print_restored)


def _print_saved(saved: "Saved") -> None:
    terminal.say(
        f"Backed up {count(saved.memories, 'memory')} ({terminal.size(saved.size_bytes)}) to ",
        (str(saved.path), "bold"),
    )
    if saved.removed:
        terminal.say(f"Removed {count(len(saved.removed), 'older backup')}.")


def _print_backups(backups: Sequence["Backup"]) -> None:
    if not backups:
        terminal.say("There are no dated backups. `memora backup` makes one.")
        return
    terminal.say((str(backups[0].path.parent), "bold"))
    terminal.table(
        [Column("Name", share=1), "Made (UTC)", Column("Size", right=True)],
        [(one.path.name, f"{one.at:%Y-%m-%d %H:%M}", terminal.size(one.size_bytes)) for one in backups],
    )


def _print_restored(done: "Restored") -> None:
    settings = " and the settings" if done.settings_changed else ""
    terminal.say(f"Restored {count(done.memories, 'memory')}{settings} from {done.path}")
    if done.safety_copy:
        terminal.say(f"What was there before is in {done.safety_copy}")
