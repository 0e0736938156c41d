"""`memora config` and `tier`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options, shared
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import command_group, open_memora, show
from memora_cli.errors import SettingsError
from memora_cli.recall.routing import PRESETS
from memora_cli.settings.fields import Value, spelled
from memora_cli.settings.tiers import Tier

if TYPE_CHECKING:
    from memora_cli.config import Setting, SettingChange, TierChange, TierReport
    from memora_cli.facade import Memora

app = typer.Typer()
config = command_group(app, "config", "Read and change settings.", example="memora config list recall")

Key = Annotated[str, Argument(help="A dotted key, such as recall.display.min_display_score.")]
tier = command_group(app, "tier", "Trade completeness against cost.", example="memora tier set quality")

_COMPARED = {
    "Cost mode": "cost_control.mode",
    "Extra LLM calls a turn": "cost_control.max_extra_llm_calls_per_turn",
    "LLM may rerank": "cost_control.allow_llm_reranker_in_passive_recall",
    "Candidates (top_k)": "recall_engine.top_k",
    "Reranker": "reranker.strategy",
    "Reads recent turns": "recall_engine.inject_with_recent_context",
}


@config.command()
def get(ctx: typer.Context, key: Key) -> None:
    """Print the value in force.

    Example: memora config get recall.display.min_display_score
    """
    with open_memora(ctx) as memora:
        if problems := [problem for problem in memora.config.problems if key in problem or "TOML" in problem]:
            raise SettingsError(problems[0])
        _mention_problems(memora)
        show(ctx, memora.config.get(key), lambda value: print(spelled(value)))


@config.command("set", context_settings={"ignore_unknown_options": True})  # a value may be negative
def set_value(ctx: typer.Context, key: Key, value: Annotated[str, Argument(help="The new value.")]) -> None:
    """Check a value and write it to the file, keeping its comments.

    Example: memora config set recall.display.min_display_score 0.65
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.config.set(key, value), _print_change)
        _mention_problems(memora)


@config.command()
def unset(ctx: typer.Context, key: Key) -> None:
    """Remove a key from the file, so that its default holds.

    Example: memora config unset recall.display.min_display_score
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.config.unset(key), _print_change)
        _mention_problems(memora)


@config.command("list")
def list_values(
    ctx: typer.Context,
    prefix: Annotated[str, Argument(help="Only keys that start with this, each with its help.")] = "",
    changed: Annotated[bool, Option("--changed", help="Only what differs from the default.")] = False,
) -> None:
    """List the settings in force, and where each comes from.

    Example: memora config list recall.display
    """
    with open_memora(ctx) as memora:
        _mention_problems(memora)
        settings = memora.config.list(prefix)
    if changed:
        settings = [setting for setting in settings if setting.value != setting.default]
    show(ctx, settings, _print_with_help if prefix else _print_list)


@config.command()
def path(ctx: typer.Context) -> None:
    """Print where the settings file is.

    Example: memora config path
    """
    with open_memora(ctx) as memora:
        show(ctx, {"path": memora.paths.config}, lambda found: print(found["path"]))


@config.command()
def edit(ctx: typer.Context) -> None:
    """Open the settings file in $EDITOR, then check it.

    Example: memora config edit
    """
    from memora_cli.files import write_text
    from memora_cli.settings.example import example

    with open_memora(ctx) as memora:
        file = memora.paths.config
    if not file.exists():
        write_text(file, example())
    shared.edit_file(file)
    with open_memora(ctx) as memora:
        if memora.config.problems:
            raise SettingsError("\n".join(memora.config.problems))
    show(ctx, {"path": file}, lambda _: terminal.say(f"{file} is valid."))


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
        show(ctx, memora.config.set_tier(name, auto=auto, lean=lean, dry_run=dry_run), _print_tier_change)


@tier.command("show")
def show_tier(ctx: typer.Context) -> None:
    """Name the tier in force, or the nearest one, and warn of traps.

    Example: memora tier show
    """
    with open_memora(ctx) as memora:
        _mention_problems(memora)
        show(ctx, memora.config.tier(), _print_tier)


@tier.command("list")
def list_tiers(ctx: typer.Context) -> None:
    """Compare the tiers.

    Example: memora tier list
    """
    with open_memora(ctx) as memora:
        current = memora.config.tier().tier
        show(ctx, memora.config.tiers(), lambda tiers: _print_comparison(tiers, current))


def _mention_problems(memora: "Memora") -> None:
    for problem in memora.config.problems:
        terminal.notice(problem)


def _print_change(change: "SettingChange") -> None:
    before, after = (spelled(value) or '""' for value in (change.before, change.after))
    terminal.say(f"{change.key}: ", (before, "dim"), " → ", (after, "bold"))
    if change.key in ("embedding.provider", "embedding.model") and before != after != "none":
        terminal.notice("`memora reindex` makes the vectors for this model.")


def _print_list(settings: list["Setting"]) -> None:
    """Print a line for each setting, since a table would break a value such as a model's name."""
    width = max((len(setting.key) for setting in settings), default=0)
    for setting in settings:
        source = "" if setting.source == "default" else f"  {setting.source}"
        terminal.say(f"{setting.key:<{width}}  {spelled(setting.value)}".rstrip(), (source, "dim"))


def _print_with_help(settings: list["Setting"]) -> None:
    for key, value, default, source, help in settings:
        origin = "" if source == "default" else f"  from {source}; default {spelled(default)}"
        terminal.say(f"{key} = ", (spelled(value) or '""', "bold"), (origin, "dim"))
        terminal.paragraph((help, "dim"), indent=2)


def _print_tier_change(change: "TierChange") -> None:
    terminal.say((change.before, "dim"), " → ", (change.tier, "bold"), " (dry run)" if change.dry_run else "")
    changed = [setting for setting in change.settings if setting.before != setting.after]
    if changed:
        terminal.table(
            [Column("Setting", whole=True), "Before", "After"],
            [(setting.key, (spelled(setting.before), "dim"), spelled(setting.after)) for setting in changed],
        )
    terminal.say((f"{len(changed)} of its {len(change.settings)} settings differed.", "dim"))
    for advice in change.advice:
        terminal.paragraph(advice)


def _print_tier(report: "TierReport") -> None:
    name = str(Tier(report.tier, report.auto, report.lean))
    terminal.say("" if report.exact else "Custom, nearest to ", (name, "bold"))
    if report.differences:
        terminal.table(
            [Column("Setting", whole=True), "Now", "Tier"],
            [
                (setting.key, spelled(setting.current), spelled(setting.tier))
                for setting in report.differences
            ],
        )
    for warning in report.warnings:
        terminal.paragraph(("warning: ", "yellow"), warning)


def _print_comparison(tiers: dict[str, dict[str, Value]], current: str) -> None:
    rows = [
        ["Characters injected", *(str(PRESETS[name].budget_chars) for name in tiers)],
        ["Memories shown", *(str(PRESETS[name].max_items) for name in tiers)],
        *([label, *(spelled(values[key]) for values in tiers.values())] for label, key in _COMPARED.items()),
    ]
    terminal.table(["", *(f"{name} *" if name == current else name for name in tiers)], rows)
    terminal.say(("* in force, or nearest to what is", "dim"))
