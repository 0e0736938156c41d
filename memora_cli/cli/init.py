"""`memora init`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import ask, confirm, open_memora, show, wants_json
from memora_cli.errors import ModelError, SettingsError

if TYPE_CHECKING:
    from memora_cli.agents.setup import Setup
    from memora_cli.facade import Memora

app = typer.Typer()

_NO_LLM = {
    "llm.provider": "openai",
    "llm.base_url": "",
    "llm.generate_views": False,
    "llm.enrich_in_background": False,
}
"""Whatever the user's settings say, no model is called before they agree to that."""


@app.command()
def init(
    ctx: typer.Context,
    llm: Annotated[
        str | None,
        Option(
            "--llm",
            help="Write cues and learn through claude-code, codex, gemini, openai or command.",
            metavar="NAME",
        ),
    ] = None,
    here: Annotated[bool, Option("--here", help="Connect agents for this repository only.")] = False,
    connect: Annotated[bool, Option(help="Install the hooks and the MCP server in each agent.")] = True,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask. No model is called without --llm.")] = False,
) -> None:
    """Set up this repository: import its rules, connect your agents, and show what that gives.

    Example: memora init
    """
    from memora_cli.agents import setup
    from memora_cli.cli.render import init as render

    with open_memora(ctx, settings=_with(llm)) as memora:
        provider = _provider(memora, llm)
    with open_memora(ctx, "init", settings=_NO_LLM) as memora:
        memora.workspace.dry_run = True
        found = setup.survey(memora, here=here, connects=connect)
        if not wants_json(ctx):
            render.survey(found)
        if dry_run:
            show(
                ctx,
                setup.Setup(found, dry_run=True),
                lambda _: terminal.say("\nA dry run. Nothing was changed."),
            )
            return
        confirm("Set this up?", yes=yes, default=True)
        memora.workspace.dry_run = False
        done = setup.Setup(found)
        setup.bring_in(memora, done)
        if provider and (llm or not yes):
            with open_memora(ctx, settings=_with(provider)) as with_llm:
                _use_model(with_llm, done, yes=yes)
        setup.finish(memora, done, provider)
    show(ctx, done, render.result)
    if done.llm_error:
        raise ModelError(f"{done.llm_error} All else is set up, and `memora init` goes on from here.")


def _with(provider: str | None) -> dict[str, Any]:
    return {"llm.provider": provider} if provider else {}


def _provider(memora: "Memora", named: str | None) -> str | None:
    """Return the LLM to offer: the one named, else the configured one, else the first agent installed."""
    from memora_cli.models.llm import NOT_CONFIGURED, Llm

    settings = memora.workspace.settings.llm
    problem = Llm(settings, memora.workspace.environ).problem()
    if settings.configured and not problem:
        return settings.provider
    if named:
        raise SettingsError(f"--llm {named}: {problem or NOT_CONFIGURED} Nothing was changed.")
    return next(iter(memora.enrichment.agents()), None)


def _use_model(memora: "Memora", done: "Setup", *, yes: bool) -> None:
    """Offer each use of the model with what it would send. A failure leaves the finished work in place."""
    from memora_cli.cli.enrich import what_goes

    def agrees(offer: str, sent: str) -> bool:
        terminal.aside(f"{offer}\nThat sends {sent}")
        return yes or ask("Send it?")

    try:
        cues = memora.enrichment.plan()
        offer = "A model can write when each rule is needed, which makes recall far better."
        if cues.memories and agrees(offer, what_goes(cues)):
            done.enriched = memora.enrichment.run()
        lessons = memora.conversations.plan_learning() if done.found.sessions else None
        offer = "A model can find your corrections and decisions in past sessions, for you to review."
        if lessons and lessons.stretches and agrees(offer, str(lessons)):
            done.learned = memora.conversations.learn()
            done.llm_error = done.learned.error
    except ModelError as error:
        done.llm_error = str(error)
