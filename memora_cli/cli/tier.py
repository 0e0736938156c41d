"""`memora tier`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import open_memora, show
from memora_cli.recall.routing import PRESETS
from memora_cli.settings.fields import Value, spelled
from memora_cli.settings.tiers import Tier

if TYPE_CHECKING:
    from memora_cli.config import TierChange, TierReport

app = typer.Typer()
tier = typer.Typer(
    no_args_is_help=True, help="Trade completeness against cost.\n\nExample: memora tier set quality"
)
app.add_typer(tier, name="tier")

_COMPARED = {
    "Cost mode": "cost_control.mode",
    "Extra LLM calls a turn": "cost_control.max_extra_llm_calls_per_turn",
    "LLM may rerank": "cost_control.allow_llm_reranker_in_passive_recall",
    "Candidates (top_k)": "recall_engine.top_k",
    "Reranker": "reranker.strategy",
    "Reads recent turns": "recall_engine.inject_with_recent_context",
}


@tier.command("set")
def set_tier(
    ctx: typer.Context,
    name: Annotated[str, Argument(help="quality, balanced, low_cost or tool_first.")],
    auto: Annotated[bool, Option("--auto", help="Choose the preset per prompt, around this tier.")] = False,
    lean: Annotated[bool, Option("--lean", help="Also save local work: no rewriting, no chains.")] = False,
    dry_run: options.DryRun = False,
) -> None:
    """Write every setting of a tier at once.

    Example: memora tier set quality --auto
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.config.set_tier(name, auto=auto, lean=lean, dry_run=dry_run), _print_change)


@tier.command("show")
def show_tier(ctx: typer.Context) -> None:
    """Name the tier in force, or the nearest one, and warn of traps.

    Example: memora tier show
    """
    with open_memora(ctx) as memora:
        for problem in memora.config.problems:
            terminal.notice(problem)
        show(ctx, memora.config.tier(), _print_report)


@tier.command("list")
def list_tiers(ctx: typer.Context) -> None:
    """Compare the tiers.

    Example: memora tier list
    """
    with open_memora(ctx) as memora:
        current = memora.config.tier().tier
        show(ctx, memora.config.tiers(), lambda tiers: _print_comparison(tiers, current))


def _print_change(change: "TierChange") -> None:
    terminal.say((change.before, "dim"), " → ", (change.tier, "bold"), " (dry run)" * change.dry_run)
    changed = [one for one in change.settings if one.before != one.after]
    if changed:
        terminal.table(
            [Column("Setting", share=1), "Before", "After"],
            [(one.key, (spelled(one.before), "dim"), spelled(one.after)) for one in changed],
        )
    terminal.say((f"{len(changed)} of its {len(change.settings)} settings differed.", "dim"))
    for advice in change.advice:
        terminal.paragraph(advice)


def _print_report(report: "TierReport") -> None:
    name = str(Tier(report.tier, report.auto, report.lean))
    terminal.say("" if report.exact else "Custom, nearest to ", (name, "bold"))
    if report.differences:
        terminal.table(
            [Column("Setting", share=1), "Now", "Tier"],
            [(one.key, spelled(one.current), spelled(one.tier)) for one in report.differences],
        )
    for warning in report.warnings:
        terminal.paragraph(("warning: ", "yellow"), warning)


def _print_comparison(tiers: dict[str, dict[str, Value]], current: str) -> None:
    rows = [
        ["Characters injected", *(str(PRESETS[name].budget_chars) for name in tiers)],
        ["Memories shown", *(str(PRESETS[name].max_items) for name in tiers)],
        *([label, *(spelled(values[key]) for values in tiers.values())] for label, key in _COMPARED.items()),
    ]
    terminal.table(["", *(name + " *" * (name == current) for name in tiers)], rows)
    terminal.say(("* in force, or nearest to what is", "dim"))
