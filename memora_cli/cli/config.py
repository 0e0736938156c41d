"""`memora config`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import shared
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import open_memora, show
from memora_cli.errors import SettingsError
from memora_cli.settings.fields import spelled

if TYPE_CHECKING:
    from memora_cli.config import Setting, SettingChange
    from memora_cli.facade import Memora

app = typer.Typer()
config = typer.Typer(
    no_args_is_help=True, help="Read and change settings.\n\nExample: memora config list recall"
)
app.add_typer(config, name="config")

Key = Annotated[str, Argument(help="A dotted key, such as recall.display.min_display_score.")]


@config.command()
def get(ctx: typer.Context, key: Key) -> None:
    """Print the value in force.

    Example: memora config get recall.display.min_display_score
    """
    with open_memora(ctx) as memora:
        if problems := [problem for problem in memora.config.problems if key in problem or "TOML" in problem]:
            raise SettingsError(problems[0])
        _mention_problems(memora)
        show(ctx, memora.config.get(key), lambda value: print(spelled(value)))


@config.command("set", context_settings={"ignore_unknown_options": True})  # a value may be negative
def set_value(ctx: typer.Context, key: Key, value: Annotated[str, Argument(help="The new value.")]) -> None:
    """Check a value and write it to the file, keeping its comments.

    Example: memora config set recall.display.min_display_score 0.65
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.config.set(key, value), _print_change)
        _mention_problems(memora)


@config.command()
def unset(ctx: typer.Context, key: Key) -> None:
    """Remove a key from the file, so that its default holds.

    Example: memora config unset recall.display.min_display_score
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.config.unset(key), _print_change)
        _mention_problems(memora)


@config.command("list")
def list_values(
    ctx: typer.Context,
    prefix: Annotated[str, Argument(help="Only keys that start with this, each with its help.")] = "",
    changed: Annotated[bool, Option("--changed", help="Only what differs from the default.")] = False,
) -> None:
    """List the settings in force, and where each comes from.

    Example: memora config list recall.display
    """
    with open_memora(ctx) as memora:
        _mention_problems(memora)
        listed = [one for one in memora.config.list(prefix) if not changed or one.value != one.default]
    show(ctx, listed, lambda listed: _print_list(listed, with_help=bool(prefix)))


@config.command()
def path(ctx: typer.Context) -> None:
    """Print where the settings file is.

    Example: memora config path
    """
    with open_memora(ctx) as memora:
        show(ctx, {"path": memora.paths.config}, lambda found: print(found["path"]))


@config.command()
def edit(ctx: typer.Context) -> None:
    """Open the settings file in $EDITOR, then check it.

    Example: memora config edit
    """
    from memora_cli.files import write_text
    from memora_cli.settings.example import example

    with open_memora(ctx) as memora:
        file = memora.paths.config
    if not file.exists():
        write_text(file, example())
    shared.edit_file(file)
    with open_memora(ctx) as memora:
        if memora.config.problems:
            raise SettingsError("\n".join(memora.config.problems))
    show(ctx, {"path": file}, lambda _: terminal.say(f"{file} is valid."))


def _mention_problems(memora: "Memora") -> None:
    for problem in memora.config.problems:
        terminal.notice(problem)


def _print_change(change: "SettingChange") -> None:
    before, after = (spelled(value) or '""' for value in (change.before, change.after))
    terminal.say(f"{change.key}: ", (before, "dim"), " → ", (after, "bold"))
    if change.key in ("embedding.provider", "embedding.model") and before != after != "none":
        terminal.notice("`memora reindex` makes the vectors for this model.")


def _print_list(settings: list["Setting"], *, with_help: bool) -> None:
    if not with_help:
        terminal.table(
            ["Key", Column("Value", share=2), Column("From", share=1)],
            [
                (one.key, spelled(one.value), "" if one.source == "default" else one.source)
                for one in settings
            ],
        )
    for one in settings if with_help else ():
        source = "" if one.source == "default" else f"  from {one.source}; default {spelled(one.default)}"
        terminal.say(f"{one.key} = ", (spelled(one.value) or '""', "bold"), (source, "dim"))
        terminal.paragraph((one.help, "dim"), indent=2)
