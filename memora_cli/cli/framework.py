"""`memora context framework`."""

from pathlib import Path
from typing import Annotated, TypedDict

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.requests import print_messages, version_name
from memora_cli.cli.shared import answer, confirm, edited, open_memora, text_or_stdin
from memora_cli.errors import Conflict
from memora_cli.files import read_text
from memora_cli.store.frameworks import FrameworkVersion
from memora_cli.text.commands import command
from memora_cli.text.safe import printable

framework = options.Commands(
    no_args_is_help=True,
    help="Change the rules and the order of a request's parts.\n\nExample: memora context framework edit",
)

_VERSION = "A version, or 0 for the built-in one."
Version = Annotated[int | None, Argument(min=0, help=f"{_VERSION} By default the draft, or the one in use.")]


class Target(TypedDict, total=False):
    """Which framework. Without either, the general one."""

    agent: options.Agent
    scene: options.Scene


@framework.command()
def edit(
    target: Target,
    file: Annotated[
        str | None, Option(help="The draft's file, or - for standard input.", metavar="FILE")
    ] = None,
) -> None:
    """Change the draft in your editor. It has no effect until it is published.

    Example: memora context framework edit --agent mia
    """
    frameworks = open_memora().context.frameworks
    if file is None:
        current = frameworks.get(**target)
        with edited(current.source, "framework.toml") as path:
            draft = frameworks.edit(read_text(path, terminal.notice), since=current, **target)
    else:
        source = text_or_stdin(file) if file == "-" else read_text(Path(file), terminal.notice)
        draft = frameworks.edit(source, **target)
    _print_draft(answer(draft))


@framework.command("show")
def show_source(target: Target, version: Version = None) -> None:
    """Print a framework's TOML.

    Example: memora context framework show 0 > framework.toml
    """
    print(printable(answer(open_memora().context.frameworks.get(version, **target)).source).rstrip("\n"))


@framework.command()
def preview(target: Target, version: Version = None) -> None:
    """Show the messages that a framework makes of sample data.

    Example: memora context framework preview --scene group
    """
    messages, _, manifest = answer(open_memora().context.frameworks.preview(version, **target))
    print_messages(messages)
    name = version_name(manifest.framework_version).capitalize()
    terminal.say((f"\n{name} with sample data: about {manifest.tokens:,} tokens", "dim"))


@framework.command()
def publish(target: Target) -> None:
    """Check the draft, and start using it as a new version.

    Example: memora context framework publish --agent mia
    """
    published = answer(open_memora().context.frameworks.publish(**target))
    terminal.say(f"Published version {published.version} for {published.target}")


@framework.command("list")
def list_frameworks() -> None:
    """List the drafts and the published versions.

    Example: memora context framework list
    """
    rows = []
    for edition, state in answer(open_memora().context.frameworks.list()):
        saved = terminal.when(edition.at) or "built in"
        rows.append((terminal.figure(edition.version), state, str(edition.target), saved))
    terminal.table(["Version", "State", "For", "Saved"], rows)


@framework.command()
def restore(
    version: Annotated[int, Argument(min=0, help=_VERSION)],
    target: Target,
    yes: options.Yes = False,
) -> None:
    """Replace the draft with a copy of an earlier version.

    Example: memora context framework restore 0
    """
    memora = open_memora()
    try:
        draft = memora.context.frameworks.restore(version, **target)
    except Conflict as unpublished:
        confirm(f"{unpublished} Replace it?", yes=yes)
        draft = memora.context.frameworks.restore(version, **target, discard=True)
    _print_draft(answer(draft))


@framework.command()
def remove(target: Target, yes: options.Yes = False) -> None:
    """Delete a framework with its versions, so that the more general one applies.

    Example: memora context framework remove --agent mia --yes
    """
    confirm("Delete this framework's draft and all its versions?", yes=yes)
    instead = answer(open_memora().context.frameworks.remove(**target))
    terminal.say(f"Deleted. In use instead: {version_name(instead.version)}")


def _print_draft(draft: FrameworkVersion) -> None:
    flags = [word for part, name in draft.target._asdict().items() if name for word in (f"--{part}", name)]
    terminal.say(f"Saved the draft for {draft.target}")
    terminal.say((f"`{command('context', 'framework', 'publish', *flags)}` starts using it.", "dim"))
