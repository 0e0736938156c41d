"""`memora get`, `list` and `search`."""

from typing import Annotated

import typer

from memora_cli.cli import options, terminal
from memora_cli.cli.shared import open_memora, show

app = typer.Typer()


@app.command()
def get(
    ctx: typer.Context,
    uri: options.Uri,
    query_id: Annotated[
        str | None, typer.Option(help="The recall that showed it, to count this as a use.")
    ] = None,
) -> None:
    """Print one memory.

    Example: memora get project://pay/refund_callback
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.get(uri, query_id=query_id), lambda memory: terminal.say(memory.content))


@app.command("list")
def list_memories(ctx: typer.Context, limit: options.Limit = 50) -> None:
    """List memories, newest first.

    Example: memora list --limit 10
    """
    with open_memora(ctx) as memora:
        found = memora.memories.list(limit=limit)
    show(ctx, found, lambda found: terminal.table(["URI"], [[memory.uri] for memory in found]))
