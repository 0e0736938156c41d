"""`memora ask`."""

from typing import TYPE_CHECKING

import typer

from memora_cli.cli import options
from memora_cli.cli import options as turn
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show, wants_json
from memora_cli.text.safe import count, printable

if TYPE_CHECKING:
    from memora_cli.context.ask import Answer

app = typer.Typer()


@app.command()
def ask(
    ctx: typer.Context,
    prompt: options.Prompt,
    conversation: turn.Conversation = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    scene: turn.Scene = None,
    speaker: turn.Speaker = None,
    attach: turn.Attach = None,
    regions: turn.Regions = None,
    state: turn.State = None,
    token_limit: turn.TokenLimit = None,
    channel: options.Channel = "cli",
) -> None:
    """Have the configured LLM answer with your memories, and store the turn.

    Example: memora ask "when can we deploy?" --conversation c1
    """
    given, written = turn.turn_of(ctx.params), []

    def write(text: str) -> None:
        if not wants_json(ctx):
            written.append(text)
            print(printable(text), end="", flush=True)

    with open_memora(ctx, given.pop("channel")) as memora:
        try:
            answer = memora.context.ask(**given, on_text=write)
        finally:
            if written and not written[-1].endswith("\n"):
                print(flush=True)
    show(ctx, answer, lambda answer: _mention(answer, is_new=conversation is None))


def _mention(answer: "Answer", *, is_new: bool) -> None:
    if (learned := answer.extraction) and learned.memories:
        waiting = f", {len(learned.waiting)} for `memora review`" if learned.waiting else ""
        terminal.notice(f"Found {count(len(learned.memories), 'memory')} in this conversation{waiting}.")
    if is_new:
        terminal.notice(f"Go on with --conversation {answer.conversation}.")
