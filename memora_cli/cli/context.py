"""`memora context` and `ask`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.framework import framework
from memora_cli.cli.render import terminal
from memora_cli.cli.render.requests import print_manifest, print_messages, summary, usage_bar
from memora_cli.cli.shared import answer, assignments, open_memora, text_or_stdin, wants_json
from memora_cli.text.safe import count, dump_json, printable

app = options.Commands()
context = app.group(
    "context",
    "Build the whole request for a turn of your own agent.",
    example='memora context preview "when can we deploy?"',
)
persona = context.group(
    "persona",
    "Say who an agent is, and who its users are.",
    example='memora context persona set "You look after releases." --agent mia',
)
context.add_typer(framework, name="framework")

_HIT = "{score:.2f}  {uri}"

TurnPrompt = Annotated[
    str | None,
    Argument(help="The prompt, or - for standard input. Without one, the conversation's last turn goes on."),
]
State = Annotated[
    list[str] | None, Option(help="Something true now, such as the plan.", metavar="NAME=VALUE")
]


class Turn(options.Scope, total=False):
    """Who speaks in which conversation, and what comes with the prompt."""

    conversation: options.Conversation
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
def compile_request(
    turn: CompiledTurn, prompt: TurnPrompt = None, state: State = None, channel: options.Channel = "cli"
) -> None:
    """Print OpenAI-style messages and tools, ready to send, and store their manifest.

    Example: memora context compile "when can we deploy?" --agent mia --conversation c1
    """
    context = open_memora(channel).context
    compiled = answer(context.compile(prompt and text_or_stdin(prompt), state=_state(state), **turn))
    print(dump_json(compiled.request, indent=2), flush=True)
    terminal.notice(summary(compiled.manifest))


@context.command()
def preview(turn: CompiledTurn, prompt: TurnPrompt = None, state: State = None) -> None:
    """Show what a model would get, and store nothing.

    Example: memora context preview "when can we deploy?" --conversation c1
    """
    context = open_memora().context
    preview = answer(context.preview(prompt and text_or_stdin(prompt), state=_state(state), **turn))
    print_messages(preview.messages)
    terminal.say()
    terminal.pairs(
        [
            ("Memories", "\n".join(map(_HIT.format_map, preview.memories)) or "none"),
            ("Episodes", "\n".join(map(_HIT.format_map, preview.episodes))),
            ("Tokens", usage_bar(preview.estimated_tokens, preview.budget)),
            ("Compression", "applied" if preview.compression_applied else "none"),
        ]
    )


@context.command()
def manifest(
    id: Annotated[
        str | None, Argument(help="Its id, the start of one, or last. Without one, list the latest.")
    ] = None,
    limit: options.Limit = 20,
) -> None:
    """Show what went into a request, what didn't, and why.

    Example: memora context manifest last
    """
    if id is not None:
        print_manifest(answer(open_memora().context.manifest(id)))
    elif manifests := answer(open_memora().context.manifests(limit)):
        rows = [
            (row.id, terminal.when(row.at), row.agent or "", row.conversation or "", row.tokens, row.budget)
            for row in manifests
        ]
        terminal.table(["Id", "When", "Agent", "Conversation", "Tokens", "Budget"], rows)
    else:
        terminal.say("There are no manifests. `memora context compile PROMPT` stores one.")


@context.command()
def read(
    reference: Annotated[str, Argument(help="tool-result:N as a request gives it, or history.")],
    conversation: options.Conversation,
    offset: Annotated[int, Option(min=0, help="The character to start at.", metavar="N")] = 0,
    chars: Annotated[int, Option(min=1, help="At most this many characters.", metavar="N")] = 16_000,
) -> None:
    """Read a page of text that was too large for a request.

    Example: memora context read tool-result:3 --conversation c1 --offset 2000
    """
    page = answer(open_memora().context.read(conversation, reference, offset, chars))
    print(printable(page.text), flush=True)
    if page.next_offset:
        terminal.notice(f"It has {page.total_chars:,} characters. Go on with --offset {page.next_offset}.")


@persona.command("set")
def set_persona(
    text: Annotated[str, Argument(help="The persona, or - to read it from standard input.")],
    agent: options.Agent = None,
    user: options.User = None,
) -> None:
    """Set an agent's persona, a user's, or with both names a user's for that agent. '*' means any.

    Example: memora context persona set "Likes short answers." --user '*'
    """
    stored = answer(open_memora().context.personas.set(text_or_stdin(text), agent=agent, user=user))
    terminal.say("Set the persona of ", (stored.subject, "bold"))


@persona.command("list")
def list_personas() -> None:
    """List the personas.

    Example: memora context persona list
    """
    if personas := answer(open_memora().context.personas.list()):
        terminal.pairs((persona.subject, persona.text) for persona in personas)
    else:
        terminal.say("There are no personas. `memora context persona set TEXT --agent NAME` sets one.")


@persona.command()
def remove(agent: options.Agent = None, user: options.User = None) -> None:
    """Remove a persona, and print what it was.

    Example: memora context persona remove --agent mia
    """
    removed = answer(open_memora().context.personas.remove(agent=agent, user=user))
    terminal.say("Removed the persona of ", (removed.subject, "bold"), f": {removed.text}")


@app.command()
def ask(prompt: options.Prompt, turn: Turn, state: State = None, channel: options.Channel = "cli") -> None:
    """Have your LLM answer with your memories, and store the turn.

    Example: memora ask "when can we deploy?" --conversation c1
    """
    written: list[str] = []

    def write(text: str) -> None:
        if not wants_json():
            written.append(text)
            print(printable(text), end="", flush=True)

    context = open_memora(channel).context
    try:
        reply = answer(context.ask(text_or_stdin(prompt), state=_state(state), on_text=write, **turn))
    finally:
        if written and not written[-1].endswith("\n"):
            print(flush=True)
    if (learned := reply.extraction) and learned.memories:
        waiting = f", {len(learned.waiting)} for `memora review`" if learned.waiting else ""
        terminal.notice(f"Found {count(len(learned.memories), 'memory')} in this conversation{waiting}.")
    if "conversation" not in turn:
        terminal.notice(f"Go on with --conversation {reply.conversation}.")


def _state(given: list[str] | None) -> dict[str, str]:
    return assignments(given, "--state", "NAME=VALUE, such as plan=release")
