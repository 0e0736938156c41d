"""`memora context persona`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import open_memora, show, text_or_stdin

if TYPE_CHECKING:
    from memora_cli.store.personas import Persona

persona = typer.Typer(
    no_args_is_help=True,
    help="Say who an agent is, and who its users are.\n\n"
    'Example: memora context persona set "You look after releases." --agent mia',
)


@persona.command("set")
def set_persona(
    ctx: typer.Context,
    text: Annotated[str, Argument(help="The persona, or - to read it from standard input.")],
    agent: options.Agent = None,
    user: options.User = None,
) -> None:
    """Set an agent's persona, a user's, or with both names a user's for that agent. '*' means any.

    Example: memora context persona set "Likes short answers." --user '*'
    """
    with open_memora(ctx) as memora:
        stored = memora.context.personas.set(text_or_stdin(text), agent=agent, user=user)
    show(ctx, stored, lambda one: terminal.say("Set the persona of ", (one.subject, "bold")))


@persona.command("list")
def list_personas(ctx: typer.Context) -> None:
    """List the personas.

    Example: memora context persona list
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.context.personas.list(), _print_personas)


@persona.command()
def remove(ctx: typer.Context, agent: options.Agent = None, user: options.User = None) -> None:
    """Remove a persona, and print what it was.

    Example: memora context persona remove --agent mia
    """
    with open_memora(ctx) as memora:
        removed = memora.context.personas.remove(agent=agent, user=user)
    show(
        ctx,
        removed,
        lambda one: terminal.say("Removed the persona of ", (one.subject, "bold"), f": {one.text}"),
    )


def _print_personas(personas: list["Persona"]) -> None:
    if personas:
        rows = [((one.subject, "bold"), one.text) for one in personas]
        terminal.table([Column("Of", share=1), Column("Persona", share=2)], rows)
    else:
        terminal.say(("No personas. `memora context persona set TEXT --agent NAME` sets one.", "dim"))
