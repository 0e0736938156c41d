"""`memora enrich`."""

from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, confirm, open_memora, show
from memora_cli.errors import InputError, SettingsError
from memora_cli.facade import Memora
from memora_cli.memories.enrichment import Enriched, EnrichmentPlan
from memora_cli.text.commands import command
from memora_cli.text.safe import count

app = options.Commands()

_LISTED = 10


class Chosen(options.Scope, total=False):
    """Whose memories to enrich."""

    tag: options.Tag


@app.command()
def enrich(
    where: Chosen,
    uris: Annotated[list[str] | None, Argument(help="Only these. By default, all that lack cues.")] = None,
    llm: options.Llm = None,
    limit: options.Limit = 0,
    redo: Annotated[bool, Option("--redo", help="Replace what a model wrote earlier.")] = False,
    undo: Annotated[bool, Option("--undo", help="Remove all that a model wrote.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be sent, and send nothing.")] = False,
    yes: options.Yes = False,
    channel: options.Channel = "cli",
    queued: Annotated[bool, Option("--queued", hidden=True)] = False,
) -> None:
    """Have a model write down when each memory is needed.

    It adds example prompts, paths and commands, which make recall more accurate.

    Example: memora enrich --llm claude-code
    """
    if undo and (redo or dry_run or limit):
        raise InputError("--undo takes none of --redo, --dry-run and --limit.")
    names = uris or []
    memora = open_memora(channel, llm=llm)
    if queued:
        memora.enrichment.run_queued()
        return
    if undo:
        confirm("Remove the cues, triggers and terms that a model wrote?", yes=yes)
        done = answer(memora.enrichment.undo(*names, **where))
        said = f"Removed from {_counts(done)}."
        terminal.paragraph(said if done.memories else "No memory here has cues that a model wrote.")
        return
    plan = memora.enrichment.plan(*names, redo=redo, limit=limit, **where)
    if dry_run:
        show(plan, _print_plan)
        if plan.memories and not plan.recipient:
            terminal.notice(f"No LLM is configured. {_ways_to_an_llm(memora)}")
        return
    if plan.memories:
        if not plan.recipient:
            raise SettingsError(f"enrich needs an LLM. {_ways_to_an_llm(memora)}")
        terminal.notice(f"This sends {what_goes(plan)}")
        confirm("Send them?", yes=yes)
    _print_enriched(answer(memora.enrichment.run(*names, redo=redo, limit=limit, **where)))


def _ways_to_an_llm(memora: Memora) -> str:
    if memora.config.get("llm.provider") == "command":
        return "llm.provider is command, so set llm.command."
    if found := memora.enrichment.agents():
        once = command("enrich", "--llm", found[0])
        always = command("config", "set", "llm.provider", found[0])
        return f"`{once}` uses your own login, and `{always}` makes that the default."
    return (
        "Install Claude Code, Codex or Gemini CLI and name it with --llm, or set llm.base_url and llm.model."
    )


def what_goes(plan: EnrichmentPlan) -> str:
    """Return the end of a sentence that says how much would be sent, and to whom."""
    what = count(plan.memories, "memory")
    if plan.passages > plan.memories:
        what = f"{count(plan.passages, 'passage')} of {what}"
    if plan.layout:
        what += " and an outline of the repository's paths"
    size = f"about {plan.tokens:,} tokens in {count(plan.requests, 'request')}"
    return f"{what} to {plan.recipient or 'the LLM'}: {size}."


def _print_plan(plan: EnrichmentPlan) -> None:
    if not plan.memories:
        terminal.say("Nothing to send: no memory here lacks cues.")
        return
    terminal.paragraph(f"Would send {what_goes(plan)}")
    for uri in plan.uris[:_LISTED]:
        terminal.say(f"  {uri}")
    if plan.memories > _LISTED:
        terminal.say((f"  and {plan.memories - _LISTED:,} more, which --json lists", "dim"))


def _print_enriched(done: Enriched) -> None:
    if not done.memories:
        terminal.say("The model found no cues to add." if done.requests else "No memory here lacks cues.")
        return
    terminal.paragraph(f"Enriched {_counts(done)}.")
    hint = "`memora history URI` shows what one got, and `memora rollback URI` undoes that."
    terminal.paragraph((hint, "dim"))


def _counts(done: Enriched) -> str:
    kinds = ("example", "path", "command", "term", "trigger")
    counts = [count(number, kind) for kind in kinds if (number := getattr(done, f"{kind}s"))]
    return count(done.memories, "memory") + (f": {', '.join(counts)}" if counts else "")
