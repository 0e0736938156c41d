"""`memora context framework`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.requests import print_messages, version_name
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import confirm, edited, open_memora, show, text_or_stdin
from memora_cli.errors import Conflict
from memora_cli.text.commands import command
from memora_cli.text.safe import printable

if TYPE_CHECKING:
    from memora_cli.context.arrange import Compiled
    from memora_cli.context.frameworks import ListedFramework
    from memora_cli.store.frameworks import FrameworkVersion

framework = typer.Typer(
    no_args_is_help=True,
    help="Change the rules and the order of a request's parts.\n\nExample: memora context framework edit",
)

Version = Annotated[
    int | None,
    Argument(min=0, help="A version, or 0 for the built-in one. Without one, the draft or what is in force."),
]


class Target(TypedDict, total=False):
    """Which framework. Without either, the general one."""

    agent: options.Agent
    scene: options.Scene


_STATE_STYLES = {"draft": "yellow", "active": "green", "replaced": "dim"}


@framework.command()
@options.grouped
def edit(
    ctx: typer.Context,
    file: Annotated[
        str | None, Option(help="Take the draft from here, or - for standard input.", metavar="FILE")
    ] = None,
    *,
    target: Target,
) -> None:
    """Change the draft in your editor. It has no effect until it is published.

    Example: memora context framework edit --agent mia
    """
    from memora_cli.files import read_text

    with open_memora(ctx) as memora:
        frameworks = memora.context.frameworks
        if file is None:
            current = frameworks.get(**target)
            with edited(current.source, "framework.toml") as path:
                draft = frameworks.edit(read_text(path, terminal.notice), since=current, **target)
        else:
            source = text_or_stdin(file) if file == "-" else read_text(Path(file), terminal.notice)
            draft = frameworks.edit(source, **target)
    show(ctx, draft, _print_draft)


@framework.command("show")
@options.grouped
def show_source(ctx: typer.Context, version: Version = None, *, target: Target) -> None:
    """Print a framework's TOML.

    Example: memora context framework show 0 > framework.toml
    """
    with open_memora(ctx) as memora:
        edition = memora.context.frameworks.get(version, **target)
    show(ctx, edition, lambda found: print(printable(found.source).rstrip("\n")))


@framework.command()
@options.grouped
def preview(ctx: typer.Context, version: Version = None, *, target: Target) -> None:
    """Show the messages that a framework makes of sample data.

    Example: memora context framework preview --scene group
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.context.frameworks.preview(version, **target), _print_sample)


@framework.command()
@options.grouped
def publish(ctx: typer.Context, *, target: Target) -> None:
    """Check the draft, and put it in force as a new version.

    Example: memora context framework publish --agent mia
    """
    with open_memora(ctx) as memora:
        published = memora.context.frameworks.publish(**target)
    show(ctx, published, lambda new: terminal.say(f"Published version {new.version} for {new.target}"))


@framework.command("list")
def list_frameworks(ctx: typer.Context) -> None:
    """List the drafts and the published versions.

    Example: memora context framework list
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.context.frameworks.list(), _print_list)


@framework.command()
@options.grouped
def restore(
    ctx: typer.Context,
    version: Annotated[int, Argument(min=0, help="A version, or 0 for the built-in one.")],
    *,
    target: Target,
    yes: options.Yes = False,
) -> None:
    """Replace the draft with a copy of an earlier version.

    Example: memora context framework restore 0
    """
    with open_memora(ctx) as memora:
        try:
            draft = memora.context.frameworks.restore(version, **target)
        except Conflict as unpublished:
            confirm(f"{unpublished} Replace it?", yes=yes)
            draft = memora.context.frameworks.restore(version, **target, discard=True)
    show(ctx, draft, _print_draft)


@framework.command()
@options.grouped
def remove(ctx: typer.Context, *, target: Target, yes: options.Yes = False) -> None:
    """Delete a framework with its versions, so that the more general one applies.

    Example: memora context framework remove --agent mia --yes
    """
    confirm("Delete this framework's draft and all its versions?", yes=yes)
    with open_memora(ctx) as memora:
        instead = memora.context.frameworks.remove(**target)
    show(
        ctx, instead, lambda other: terminal.say(f"Deleted. In force instead: {version_name(other.version)}")
    )


def _print_draft(draft: "FrameworkVersion") -> None:
    flags = [word for part, name in draft.target._asdict().items() if name for word in (f"--{part}", name)]
    terminal.say(f"Saved the draft for {draft.target}")
    terminal.say((f"`{command('context', 'framework', 'publish', *flags)}` puts it in force.", "dim"))


def _print_sample(compiled: "Compiled") -> None:
    print_messages(compiled.messages)
    version, tokens = compiled.manifest.framework_version, compiled.manifest.tokens
    terminal.say((f"\n{version_name(version).capitalize()} with sample data: about {tokens:,} tokens", "dim"))


def _print_list(listed: list["ListedFramework"]) -> None:
    terminal.table(
        [Column("Version", right=True), "State", "For", "Saved"],
        [
            (
                "" if edition.version is None else str(edition.version),
                (state, _STATE_STYLES[state]),
                str(edition.target),
                terminal.when(edition.at) if edition.at else "built in",
            )
            for edition, state in listed
        ],
    )
