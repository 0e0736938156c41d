"""`memora context` and `ask`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.framework import framework
from memora_cli.cli.render import terminal
from memora_cli.cli.render.requests import print_manifest, print_manifests, print_preview, summary
from memora_cli.cli.shared import command_group, open_memora, show, text_or_stdin, wants_json
from memora_cli.errors import InputError
from memora_cli.text.safe import count, dump_json, printable

if TYPE_CHECKING:
    from memora_cli.context.arrange import Compiled
    from memora_cli.context.ask import Answer
    from memora_cli.context.history import ReferencePage
    from memora_cli.store.personas import Persona

app = typer.Typer()
context = command_group(
    app,
    "context",
    "Compile the whole request for a turn of your own agent.",
    example='memora context preview "when can we deploy?"',
)
persona = command_group(
    context,
    "persona",
    "Say who an agent is, and who its users are.",
    example='memora context persona set "You look after releases." --agent mia',
)
context.add_typer(framework, name="framework")

TurnPrompt = Annotated[
    str | None,
    Argument(help="The prompt, or - for standard input. Without one, the conversation's last turn goes on."),
]
State = Annotated[
    list[str] | None, Option("--state", help="Something true now, such as the plan.", metavar="NAME=VALUE")
]


class Turn(options.Scope, total=False):
    """Who speaks in which conversation, and what comes with the prompt."""

    conversation: Annotated[str, Option(help="The conversation.", metavar="ID")]
    scene: options.Scene
    speaker: Annotated[str, Option(help="Who is talking, in a group.", metavar="NAME")]
    attach: Annotated[list[Path], Option(help="A file that comes with it.", metavar="FILE")]
    regions: Annotated[
        list[Path], Option("--region", help="More material: any text, or regions as JSON.", metavar="FILE")
    ]
    token_limit: Annotated[int, Option(help="A budget below the model's window.", metavar="N")]


class CompiledTurn(Turn, total=False):
    """A turn whose request the caller sends."""

    tools: options.Tools
    own_tools: Annotated[list[Path], Option(help="Your tools, as OpenAI-style JSON.", metavar="FILE")]
    as_of: options.AsOf


@context.command("compile")
@options.grouped
def compile_request(
    ctx: typer.Context,
    prompt: TurnPrompt = None,
    *,
    turn: CompiledTurn,
    state: State = None,
    channel: options.Channel = "cli",
) -> None:
    """Print OpenAI-style messages and tools, ready to send, and store their manifest.

    Example: memora context compile "when can we deploy?" --agent mia --conversation c1
    """
    with open_memora(ctx, channel) as memora:
        compiled = memora.context.compile(prompt and text_or_stdin(prompt), state=_state(state), **turn)
    show(ctx, compiled, _print_request)


@context.command()
@options.grouped
def preview(
    ctx: typer.Context, prompt: TurnPrompt = None, *, turn: CompiledTurn, state: State = None
) -> None:
    """Show what a model would get, and store nothing.

    Example: memora context preview "when can we deploy?" --conversation c1
    """
    with open_memora(ctx) as memora:
        previewed = memora.context.preview(prompt and text_or_stdin(prompt), state=_state(state), **turn)
    show(ctx, previewed, print_preview)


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
    show(ctx, stored, lambda new: terminal.say("Set the persona of ", (new.subject, "bold")))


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
        lambda old: terminal.say("Removed the persona of ", (old.subject, "bold"), f": {old.text}"),
    )


@app.command()
@options.grouped
def ask(
    ctx: typer.Context,
    prompt: options.Prompt,
    *,
    turn: Turn,
    state: State = None,
    channel: options.Channel = "cli",
) -> None:
    """Have the configured LLM answer with your memories, and store the turn.

    Example: memora ask "when can we deploy?" --conversation c1
    """
    written: list[str] = []

    def write(text: str) -> None:
        if not wants_json(ctx):
            written.append(text)
            print(printable(text), end="", flush=True)

    with open_memora(ctx, channel) as memora:
        try:
            answer = memora.context.ask(text_or_stdin(prompt), state=_state(state), on_text=write, **turn)
        finally:
            if written and not written[-1].endswith("\n"):
                print(flush=True)
    show(ctx, answer, lambda answer: _mention(answer, is_new="conversation" not in turn))


def _state(assignments: list[str] | None) -> dict[str, str]:
    state = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not (equals and name.strip()):
            raise InputError(f"--state takes NAME=VALUE, such as plan=release, not {assignment!r}.")
        state[name.strip()] = value
    return state


def _print_personas(personas: list["Persona"]) -> None:
    if personas:
        rows = [((persona.subject, "bold"), persona.text) for persona in personas]
        terminal.table(["Of", "Persona"], rows)
    else:
        terminal.say(("No personas. `memora context persona set TEXT --agent NAME` sets one.", "dim"))


def _print_request(compiled: "Compiled") -> None:
    print(dump_json(compiled.request, indent=2), flush=True)
    terminal.notice(summary(compiled.manifest))


def _print_page(page: "ReferencePage") -> None:
    print(printable(page.text), flush=True)
    if page.next_offset:
        terminal.notice(f"It has {page.total_chars:,} characters. Go on with --offset {page.next_offset}.")


def _mention(answer: "Answer", *, is_new: bool) -> None:
    if (learned := answer.extraction) and learned.memories:
        waiting = f", {len(learned.waiting)} for `memora review`" if learned.waiting else ""
        terminal.notice(f"Found {count(len(learned.memories), 'memory')} in this conversation{waiting}.")
    if is_new:
        terminal.notice(f"Go on with --conversation {answer.conversation}.")
