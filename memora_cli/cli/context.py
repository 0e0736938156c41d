"""`memora context`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.framework import framework
from memora_cli.cli.render import terminal
from memora_cli.cli.render.requests import print_manifest, print_manifests, print_preview, summary
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import open_memora, show, text_or_stdin
from memora_cli.text.safe import dump_json, printable

if TYPE_CHECKING:
    from memora_cli.context.arrange import Compiled
    from memora_cli.context.tools import ReferencePage
    from memora_cli.store.personas import Persona

app = typer.Typer()
context = typer.Typer(
    no_args_is_help=True,
    help="Compile the whole request for a turn of your own agent.\n\n"
    'Example: memora context preview "when can we deploy?"',
)
persona = typer.Typer(
    no_args_is_help=True,
    help="Say who an agent is, and who its users are.\n\n"
    'Example: memora context persona set "You look after releases." --agent mia',
)
app.add_typer(context, name="context")
context.add_typer(persona, name="persona")
context.add_typer(framework, name="framework")


@context.command("compile")
def compile_request(
    ctx: typer.Context,
    prompt: options.TurnPrompt = None,
    conversation: options.Conversation = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    scene: options.Scene = None,
    speaker: options.Speaker = None,
    attach: options.Attach = None,
    regions: options.Regions = None,
    state: options.State = None,
    tools: options.Tools = False,
    own_tools: options.OwnTools = None,
    token_limit: options.TokenLimit = None,
    as_of: options.AsOf = None,
    channel: options.Channel = "cli",
) -> None:
    """Print OpenAI-style messages and tools, ready to send, and store their manifest.

    Example: memora context compile "when can we deploy?" --agent mia --conversation c1
    """
    given = options.turn_of(ctx.params)
    with open_memora(ctx, given.pop("channel")) as memora:
        show(ctx, memora.context.compile(**given), _print_request)


@context.command()
def preview(
    ctx: typer.Context,
    prompt: options.TurnPrompt = None,
    conversation: options.Conversation = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    scene: options.Scene = None,
    speaker: options.Speaker = None,
    attach: options.Attach = None,
    regions: options.Regions = None,
    state: options.State = None,
    tools: options.Tools = False,
    own_tools: options.OwnTools = None,
    token_limit: options.TokenLimit = None,
    as_of: options.AsOf = None,
) -> None:
    """Show what a model would get, and store nothing.

    Example: memora context preview "when can we deploy?" --conversation c1
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.context.preview(**options.turn_of(ctx.params)), print_preview)


@context.command()
def manifest(
    ctx: typer.Context,
    id: Annotated[
        str | None, Argument(help="Its id, the start of one, or last. Without one, list the latest.")
    ] = None,
    limit: options.Limit = 20,
) -> None:
    """Show what went into a request, what didn't, and why.

    Example: memora context manifest last
    """
    with open_memora(ctx) as memora:
        if id is None:
            show(ctx, memora.context.manifests(limit), print_manifests)
        else:
            show(ctx, memora.context.manifest(id), print_manifest)


@context.command()
def read(
    ctx: typer.Context,
    reference: Annotated[str, Argument(help="tool-result:N as a request gives it, or history.")],
    conversation: Annotated[str, Option(help="The conversation.", metavar="ID")],
    offset: Annotated[int, Option(min=0, help="The character to start at.", metavar="N")] = 0,
    chars: Annotated[int, Option(min=1, help="At most this many characters.", metavar="N")] = 16_000,
) -> None:
    """Read a page of text that was too large for a request.

    Example: memora context read tool-result:3 --conversation c1 --offset 2000
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.context.read(conversation, reference, offset, chars), _print_page)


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


def _print_request(compiled: "Compiled") -> None:
    print(dump_json(compiled.request, indent=2), flush=True)
    terminal.notice(summary(compiled.manifest))


def _print_page(page: "ReferencePage") -> None:
    print(printable(page.text), flush=True)
    if page.next_offset:
        terminal.notice(f"It has {page.total_chars:,} characters. Go on with --offset {page.next_offset}.")
