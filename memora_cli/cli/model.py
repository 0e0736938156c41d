"""`memora model`."""

from typing import TYPE_CHECKING, Annotated

import typer

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import open_memora, show

if TYPE_CHECKING:
    from memora_cli.models.service import ModelInfo

app = typer.Typer()
model = typer.Typer(no_args_is_help=True, help="Fetch, list and unload models.\n\nExample: memora model pull")
app.add_typer(model, name="model")


@model.command()
def pull(
    ctx: typer.Context,
    reranker: Annotated[
        bool, typer.Option("--reranker", help="The cross-encoder, not the embedder.")
    ] = False,
) -> None:
    """Download and prepare the configured model, or verify and repair it.

    Example: memora model pull --reranker
    """
    with open_memora(ctx) as memora:
        pulled = memora.upkeep.pull_model(reranker=reranker)
    show(ctx, pulled, lambda info: terminal.say((info.name, "bold"), f" is {state(info)}."))


@model.command("list")
def list_models(ctx: typer.Context) -> None:
    """List the configured models and the others in the cache.

    Example: memora model list
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.upkeep.list_models(), _print_models)


@model.command()
def unload(ctx: typer.Context) -> None:
    """Stop the worker that keeps models loaded. The next recall starts it again.

    Example: memora model unload
    """
    with open_memora(ctx) as memora:
        stopped = memora.upkeep.unload_models()
    show(
        ctx,
        {"stopped": stopped},
        lambda _: terminal.say("Stopped the worker." if stopped else "No worker is running."),
    )


def state(info: "ModelInfo") -> str:
    if info.path is None:
        return "at an endpoint"
    return f"ready, {terminal.size(info.size_bytes)}" if info.ready else "not downloaded"


def _print_models(models: list["ModelInfo"]) -> None:
    rows = [((info.name, "bold" if info.configured else "dim"), info.role, state(info)) for info in models]
    terminal.table([Column("Model", share=1), "Role", "State"], rows)
