"""`memora eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell, Column, figure
from memora_cli.cli.shared import open_memora, show
from memora_cli.errors import CheckFailed, InputError
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.diagnosis.evaluation import BaselineComparison, Evaluation, Sweep
    from memora_cli.diagnosis.outcomes import Figures, Outcome

app = typer.Typer()

_COSTS = {
    "latency_p50_ms": "latency p50, ms",
    "latency_p95_ms": "latency p95, ms",
    "characters": "characters a prompt",
    "llm_calls": "LLM calls",
}


@app.command("eval")
def evaluate(
    ctx: typer.Context,
    cases: Annotated[
        str, Argument(help='A file of {"prompt": …, "expect": [URI…]} or "expect_text" lines, or -.')
    ],
    minimums: Annotated[
        list[str] | None, Option("--min", help="Exit 1 if a figure is lower.", metavar="FIGURE=SHARE")
    ] = None,
    save: Annotated[Path | None, Option(help="Keep the results as a baseline.", metavar="FILE")] = None,
    baseline: Annotated[
        Path | None, Option(help="Show what was fixed and broken since this was saved.", metavar="FILE")
    ] = None,
    junit: Annotated[Path | None, Option(help="Write the results as JUnit XML.", metavar="FILE")] = None,
    tiers: Annotated[bool, Option("--tiers", help="Compare the three tiers.")] = False,
    sweep: Annotated[bool, Option("--sweep", help="Try other thresholds, and recommend one.")] = False,
    k: Annotated[int, Option("--k", min=1, max=20, help="The k of recall@k.", metavar="N")] = 10,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    as_of: options.AsOf = None,
) -> None:
    """Run real prompts against what they should bring, and measure recall.

    Example: memora eval cases.jsonl --min hit=0.9 --min quiet=0.9
    """
    with open_memora(ctx) as memora:
        evaluation = memora.diagnosis.evaluate(
            cases,
            k=k,
            minimums=dict(map(_minimum, minimums or ())),
            baseline=baseline,
            save=save,
            junit=junit,
            tiers=tiers,
            sweep=sweep,
            agent=agent,
            user=user,
            project=project,
            as_of=as_of,
        )
    show(ctx, evaluation, _print)
    if unmet := [str(check) for check in evaluation.checks if not check.passed]:
        raise CheckFailed(" ".join(unmet))


def _minimum(assignment: str) -> tuple[str, float]:
    name, _, share = assignment.partition("=")
    try:
        return name.strip().lower(), float(share)
    except ValueError:
        raise InputError(f"--min takes FIGURE=SHARE, such as hit=0.9, not {assignment!r}.") from None


def _print(evaluation: "Evaluation") -> None:
    outcomes = evaluation.outcomes
    failures = [one for one in outcomes if not one.passed]
    if failures:
        terminal.heading("Failures", "`memora why PROMPT URI` explains one", first=True)
        _print_outcomes(failures)
    if evaluation.baseline:
        _print_changes(evaluation.baseline, first=not failures)
    passed = f"{len(outcomes) - len(failures):,} of {count(len(outcomes), 'case')} passed"
    terminal.heading("Figures", passed, first=not (failures or evaluation.baseline))
    columns = {"now": evaluation.figures, **(evaluation.tiers or {})}
    _print_figures({"baseline": evaluation.baseline.figures, **columns} if evaluation.baseline else columns)
    if evaluation.sweep:
        _print_sweep(evaluation.sweep)


def _print_outcomes(outcomes: Sequence["Outcome"]) -> None:
    for one in outcomes:
        terminal.paragraph(one_line(one.case.label, 150) or '""')
        result = one.problem or f"shows {', '.join(one.shown) or 'nothing'}"
        terminal.paragraph((result, "green" if one.passed else "red"), indent=2)


def _print_changes(comparison: "BaselineComparison", *, first: bool) -> None:
    terminal.heading("Fixed", str(len(comparison.fixed)), first=first)
    _print_outcomes(comparison.fixed)
    terminal.heading("Broken", str(len(comparison.broken)))
    _print_outcomes(comparison.broken)
    if comparison.new or comparison.dropped:
        terminal.notice(
            f"The baseline has other cases ({comparison.new} new, {comparison.dropped} dropped since), "
            "so its figures don't compare exactly."
        )


def _print_figures(columns: Mapping[str, "Figures"]) -> None:
    headings = list(columns) if len(columns) > 1 else [""]
    terminal.table(
        ["", *(Column(heading, right=True) for heading in headings)],
        [
            [(_COSTS.get(name, name), "dim"), *(_spelled(name, one.get(name)) for one in columns.values())]
            for name in columns["now"]
            if any(one.get(name) is not None for one in columns.values())
        ],
    )


def _print_sweep(sweep: "Sweep") -> None:
    names = [name for name in sweep.thresholds[0] if any(row[name] is not None for row in sweep.thresholds)]
    marks = {"now": sweep.current, "recommended": sweep.recommended}
    rows: list[list[Cell]] = []
    for row in sweep.thresholds:
        mark = ", ".join(name for name, threshold in marks.items() if threshold == row["threshold"])
        rows.append([*(_spelled(name, row[name]) for name in names), (mark, "bold")])
    terminal.heading("Thresholds")
    terminal.table([*(Column(name, right=True) for name in names), ""], rows)
    terminal.say()
    if sweep.recommended is None:
        terminal.paragraph("No threshold shows anything that is expected, so none can be recommended.")
    elif sweep.recommended == sweep.current:
        terminal.paragraph(f"Keep {sweep.current:g}: no other threshold does clearly better on these cases.")
    else:
        terminal.paragraph(f"{sweep.recommended:.2f} balances these figures best on these cases:")
        change = command("config", "set", "recall.display.min_display_score", sweep.recommended)
        terminal.say("  ", (change, "bold"))


def _spelled(name: str, value: float | None) -> str:
    return figure(value, ",.0f" if name in _COSTS else ".2f" if name == "threshold" else ".3f")
