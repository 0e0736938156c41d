"""`memora config` and `tier`."""

from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, ask, edit_file, has_terminal, open_memora, show
from memora_cli.config import Config, SettingChange, TierChange, lacks_reranker
from memora_cli.errors import SettingsError
from memora_cli.files import write_text
from memora_cli.recall.routing import PRESETS
from memora_cli.settings.example import example
from memora_cli.settings.fields import spelled
from memora_cli.settings.tiers import Tier

app = options.Commands()
config = app.group("config", "Read and change settings.", example="memora config list recall")

Key = Annotated[str, Argument(help="A dotted key, such as recall.display.min_display_score.")]
tier = app.group("tier", "Choose how much memory an agent is given.", example="memora tier set quality")

_COMPARED = {
    "Cost mode": "cost_control.mode",
    "Extra LLM calls a turn": "cost_control.max_extra_llm_calls_per_turn",
    "LLM may rerank": "cost_control.allow_llm_reranker_in_passive_recall",
    "Candidates (top_k)": "recall_engine.top_k",
    "Reranker": "reranker.strategy",
    "Reads recent turns": "recall_engine.inject_with_recent_context",
}


@config.command()
def get(key: Key) -> None:
    """Print a setting's value.

    Example: memora config get recall.display.min_display_score
    """
    config = open_memora().config
    if problems := [problem for problem in config.problems if key in problem or "TOML" in problem]:
        raise SettingsError(problems[0])
    print(spelled(answer(_with_problems_told(config).get(key))))


@config.command("set", context_settings={"ignore_unknown_options": True})  # a value may be negative
def set_value(key: Key, value: Annotated[str, Argument(help="The new value.")]) -> None:
    """Check a value and write it to the file, keeping its comments.

    Example: memora config set recall.display.min_display_score 0.65
    """
    config = open_memora().config
    show(config.set(key, value), _print_change)
    _with_problems_told(config)


@config.command()
def unset(key: Key) -> None:
    """Remove a key from the file, so that its default applies.

    Example: memora config unset recall.display.min_display_score
    """
    config = open_memora().config
    show(config.unset(key), _print_change)
    _with_problems_told(config)


@config.command("list")
def list_values(
    prefix: Annotated[str, Argument(help="Only keys that start with this, each with its help.")] = "",
    changed: Annotated[bool, Option("--changed", help="Only what differs from the default.")] = False,
) -> None:
    """List the settings, and where each comes from.

    Example: memora config list recall.display
    """
    settings = _with_problems_told(open_memora().config).list(prefix)
    if changed:
        settings = [setting for setting in settings if setting.value != setting.default]
    for key, value, default, source, help in answer(settings):
        origin = "" if source == "default" else f"  from {source}; default {spelled(default)}"
        terminal.say(f"{key} = ", (spelled(value) or '""', "bold"), (origin, "dim"))
        if prefix:
            terminal.paragraph((help, "dim"), indent=2)


@config.command()
def path() -> None:
    """Print where the settings file is.

    Example: memora config path
    """
    print(answer({"path": open_memora().paths.config})["path"])


@config.command()
def edit() -> None:
    """Open the settings file in $EDITOR, then check it.

    Example: memora config edit
    """
    file = open_memora().paths.config
    if not file.exists():
        write_text(file, example())
    edit_file(file)
    if problems := open_memora().config.problems:
        raise SettingsError("\n".join(problems))
    answer({"path": file})
    terminal.say(f"{file} is valid.")


@tier.command("set")
def set_tier(
    name: Annotated[str, Argument(help="quality, balanced, low_cost or tool_first.")],
    auto: Annotated[bool, Option("--auto", help="Choose the preset per prompt, around this tier.")] = False,
    lean: Annotated[bool, Option("--lean", help="Also save local work: no rewriting, no chains.")] = False,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Download the reranker if the tier needs it.")] = False,
) -> None:
    """Write every setting of a tier at once.

    Example: memora tier set quality --auto
    """
    memora = open_memora()
    show(memora.config.set_tier(name, auto=auto, lean=lean, dry_run=dry_run), _print_tier_change)
    if dry_run or not lacks_reranker(memora.workspace.loaded.settings, memora.paths.cache):
        return
    if yes or (has_terminal() and ask("Download the reranker now?", default=True)):
        pulled = memora.upkeep.pull_model(reranker=True)
        terminal.notice(f"The reranker {pulled.name} is ready.")


@tier.command("show")
def show_tier() -> None:
    """Name the current tier or the nearest one, and warn of settings that conflict.

    Example: memora tier show
    """
    report = answer(_with_problems_told(open_memora().config).tier())
    name = str(Tier(report.tier, report.auto, report.lean))
    terminal.say("" if report.exact else "Custom, nearest to ", (name, "bold"))
    terminal.table(["Setting", "Now", "Tier"], [list(map(spelled, row)) for row in report.differences])
    for warning in report.warnings:
        terminal.paragraph(("warning: ", "yellow"), warning)


@tier.command("list")
def list_tiers() -> None:
    """Compare the tiers.

    Example: memora tier list
    """
    config = open_memora().config
    tiers, current = answer(config.tiers()), config.tier().tier
    rows = [
        ["Characters injected", *(str(PRESETS[name].budget_chars) for name in tiers)],
        ["Memories shown", *(str(PRESETS[name].max_items) for name in tiers)],
        *([label, *(spelled(values[key]) for values in tiers.values())] for label, key in _COMPARED.items()),
    ]
    terminal.table(["", *(f"{name} *" if name == current else name for name in tiers)], rows)
    terminal.say(("* the current tier, or the nearest", "dim"))


def _with_problems_told(config: Config) -> Config:
    for problem in config.problems:
        terminal.notice(problem)
    return config


def _print_change(change: SettingChange) -> None:
    before, after = (spelled(value) or '""' for value in (change.before, change.after))
    terminal.say(f"{change.key}: ", (before, "dim"), " → ", (after, "bold"))
    if change.key in ("embedding.provider", "embedding.model") and before != after != "none":
        terminal.notice("`memora reindex` makes the vectors for this model.")


def _print_tier_change(change: TierChange) -> None:
    terminal.say((change.before, "dim"), " → ", (change.tier, "bold"), " (dry run)" if change.dry_run else "")
    changed = [setting for setting in change.settings if setting.before != setting.after]
    terminal.table(["Setting", "Before", "After"], [list(map(spelled, setting)) for setting in changed])
    terminal.say((f"{len(changed)} of its {len(change.settings)} settings differed.", "dim"))
    for advice in change.advice:
        terminal.paragraph(advice)
