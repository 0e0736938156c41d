"""`memora why`, `lint` and `eval`."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell, figure
from memora_cli.cli.shared import assignments, open_memora, show, text_or_stdin
from memora_cli.diagnosis.cases import Figures, Outcome
from memora_cli.diagnosis.evaluation import Evaluation, Sweep
from memora_cli.diagnosis.lint import Findings
from memora_cli.diagnosis.reasons import parts
from memora_cli.diagnosis.why import Explanation
from memora_cli.errors import CheckFailed, InputError
from memora_cli.recall.result import Candidate
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line

app = options.Commands()

_HEADINGS = {
    "edit": ("Edit the memory", ""),
    "scope": ("Ask in its scope", ""),
    "setting": ("Change a setting", "only if right memories keep stopping here"),
}
_CUES = 8
_LISTED = 5
_COSTS = {
    "latency_p50_ms": "latency p50, ms",
    "latency_p95_ms": "latency p95, ms",
    "characters": "characters a prompt",
    "llm_calls": "LLM calls",
}


class Question(options.Scope, total=False):
    """Who asks why, and about what."""

    apply: Annotated[bool, Option("--apply", help="Make the proposed edit to the memory.")]
    passage: Annotated[str, Option(help="Words of the passage that should show.", metavar="WORDS")]
    as_of: options.AsOf
    headroom: options.Headroom


class Measuring(options.Scope, total=False):
    """What to measure, as whom, and where to keep the results."""

    save: Annotated[Path, Option(help="Keep the results as a baseline.", metavar="FILE")]
    baseline: Annotated[Path, Option(help="Show what was fixed and broken since this run.", metavar="FILE")]
    junit: Annotated[Path, Option(help="Write the results as JUnit XML.", metavar="FILE")]
    tiers: Annotated[bool, Option("--tiers", help="Compare the three tiers.")]
    sweep: Annotated[bool, Option("--sweep", help="Try other thresholds, and recommend one.")]
    k: Annotated[int, Option("--k", min=1, max=20, help="The k of recall@k. By default 10.", metavar="N")]
    as_of: options.AsOf


@app.command()
def why(
    prompt: options.Prompt,
    action: options.Action,
    question: Question,
    uri: Annotated[str | None, Argument(help="The URI or id of a memory or an episode.")] = None,
    as_agent: options.AsAgent = None,
) -> None:
    """Say why one memory is or isn't recalled, and how to fix that.

    With --file, --command or --error, leave the prompt out.

    Example: memora why "the customer wants their money back" project://pay/refunds
    """
    if uri is None:
        if not any(action.values()):
            raise InputError("give a prompt and a URI, or a URI with --file, --command or --error.")
        prompt, uri = "", prompt
    memora = open_memora()
    loaded = options.loaded_by(memora, as_agent, action)
    explanation = memora.diagnosis.why(text_or_stdin(prompt), uri, loaded=loaded, **action, **question)
    show(explanation, _print_explanation)
    if question.get("apply") and not explanation.applied:
        terminal.notice("There is no edit to apply, so nothing was changed.")


@app.command()
def lint(
    uris: Annotated[list[str] | None, Argument(help="Only these memories, by URI or id.")] = None,
    rule: Annotated[list[str] | None, Option(help="Only this rule, in full.", metavar="NAME")] = None,
    ignore: Annotated[list[str] | None, Option(help="Leave this rule out.", metavar="NAME")] = None,
    check: Annotated[bool, Option("--check", help="Exit 1 if there is a finding.")] = False,
    *,
    scope: options.ScopeOrHere,
) -> None:
    """Find badly written memories, and say how to fix each.

    Example: memora lint --check --ignore no-trigger
    """
    result = open_memora().diagnosis.lint(*uris or (), rules=rule or (), ignore=ignore or (), **scope)
    show(result, lambda result: _print_findings(result, in_full=bool(rule or uris)))
    if check and result.findings:
        rules = ", ".join(dict.fromkeys(finding.rule for finding in result.findings))
        raise CheckFailed(f"lint has {count(len(result.findings), 'finding')}, of {rules}.")


@app.command("eval")
def evaluate(
    cases: Annotated[
        str, Argument(help='A file of {"prompt": …, "expect": [URI…]} or "expect_text" lines, or -.')
    ],
    minimums: Annotated[
        list[str] | None, Option("--min", help="Exit 1 if a figure is lower.", metavar="FIGURE=SHARE")
    ] = None,
    *,
    measuring: Measuring,
) -> None:
    """Measure recall on prompts whose right answers you know.

    Example: memora eval cases.jsonl --min hit=0.9 --min quiet=0.9
    """
    evaluation = open_memora().diagnosis.evaluate(cases, minimums=_minimums(minimums), **measuring)
    show(evaluation, _print_evaluation)
    if unmet := [str(check) for check in evaluation.checks if not check.passed]:
        raise CheckFailed(" ".join(unmet))


def _print_explanation(explanation: Explanation) -> None:
    if explanation.applied:
        terminal.paragraph(("Applied: ", "bold"), explanation.applied.summary)
    shown = explanation.verdict == "shown"
    outcome = "shows without that passage" if explanation.verdict == "passage" else "does not show"
    terminal.say((explanation.uri, "bold"), " ", ("shows", "bold green") if shown else (outcome, "bold red"))
    terminal.paragraph(f"{explanation.detail[0].upper()}{explanation.detail[1:]}.")
    if explanation.because:
        terminal.paragraph(explanation.because)
    if explanation.passage:
        terminal.paragraph((f'Passage: "{one_line(explanation.passage, 300)}"', "dim"))
    if explanation.ahead and explanation.verdict not in ("scope", "status", "expired", "checkout"):
        terminal.paragraph((f"Shown ahead of it: {', '.join(explanation.ahead)}", "dim"))
    if explanation.candidate:
        _print_evidence(explanation.candidate)
    for proposal in explanation.proposals:
        terminal.heading(*_HEADINGS[proposal.kind])
        cost = f", in place of {', '.join(proposal.displaces)}" if proposal.displaces else ""
        terminal.paragraph(
            f"{proposal.summary} It then shows at {proposal.score:.2f}, rank {proposal.rank}{cost}."
        )
        _print_commands(proposal.commands)
    if explanation.feedback and not explanation.applied:
        if explanation.verdict in ("shown", "passage"):
            terminal.heading("If it is wrong here", "feedback stops it for similar prompts")
        else:
            terminal.heading("If the feedback was a mistake", "this removes every verdict on the memory")
        _print_commands(explanation.feedback)
    elif explanation.is_episode:
        if explanation.verdict != "duplicate":
            terminal.heading("If it should stand", "an episode cannot be edited, but can become a memory")
            _print_commands([command("add", "--from", explanation.uri)])
    elif explanation.verdict not in ("shown", "checkout", "loaded") and not explanation.proposals:
        terminal.say()
        terminal.paragraph(
            "Give its scope with --agent, --user or --project to see where it stops after that."
            if explanation.verdict == "scope"
            else "No new cue and no small change of settings makes it show. If it belongs here, "
            "rewrite it in the words that people use; `memora lint` checks the result."
        )


def _print_evidence(candidate: Candidate) -> None:
    terminal.heading("Parts of the score")
    rows: list[list[Cell]] = [[name, f"{amount:+.2f}", reason] for name, amount, reason in parts(candidate)]
    total: list[Cell] = [("score", "bold"), f"{candidate.score:.2f}", ""]
    terminal.table(["", "", ""], [*rows, total])
    terminal.heading("Found by")
    terminal.table(
        ["Stage", "View", "Pre", "Cues"],
        [
            (stage, hit.view, f"{hit.score:.2f}", ", ".join(hit.cues[:_CUES]))
            for stage, hit in candidate.hits.items()
        ],
    )


def _print_commands(commands: Sequence[str]) -> None:
    for line in commands:
        terminal.say("  ", (line, "bold"))


def _print_findings(result: Findings, *, in_full: bool) -> None:
    listed = [finding for finding in result.findings if in_full or finding.needs == "person"]
    most = None if in_full else _LISTED
    for rule, found in groupby(listed, key=lambda finding: finding.rule):
        findings = list(found)
        terminal.heading(rule, f"{len(findings):,}", first=True)
        terminal.paragraph(findings[0].fix)
        for finding in findings[:most]:
            terminal.paragraph((finding.uri, "bold"), f": {finding.problem}", indent=2)
            terminal.say((f"    {finding.command}", "dim"))
        if rest := len(findings) - len(findings[:most]):
            terminal.say(f"  and {rest:,} more: {command('lint', '--rule', rule)}")
        terminal.say()
    checked = f"Checked {count(result.checked, 'memory')}"
    if len(listed) == len(result.findings):
        terminal.say(f"{checked}: {count(len(listed), 'finding') if listed else 'no findings'}.")
        return
    terminal.say(f"{checked}: {count(len(listed), 'finding') if listed else 'nothing'} to act on.")
    if lacking := {finding.id for finding in result.findings if finding.needs == "enrich"}:
        many = count(len(lacking), "memory")
        terminal.say(("memora enrich", "bold"), f" writes the trigger or terms missing from {many}.")
    if harmless := [finding.rule for finding in result.findings if finding.needs == "nothing"]:
        many, rules = count(len(harmless), "finding"), ", ".join(dict.fromkeys(harmless))
        terminal.paragraph((f"Left out: {many} with no need to act, of {rules}. --rule lists them.", "dim"))


def _minimums(given: list[str] | None) -> dict[str, float]:
    form = "FIGURE=SHARE, such as hit=0.9"
    try:
        return {name.lower(): float(share) for name, share in assignments(given, "--min", form).items()}
    except ValueError:
        raise InputError(f"--min takes {form}. The share must be a number.") from None


def _print_evaluation(evaluation: Evaluation) -> None:
    outcomes, baseline = evaluation.outcomes, evaluation.baseline
    failures = [outcome for outcome in outcomes if not outcome.passed]
    if failures:
        terminal.heading("Failures", "`memora why PROMPT URI` explains one", first=True)
        _print_outcomes(failures)
    if baseline:
        terminal.heading("Fixed", str(len(baseline.fixed)), first=not failures)
        _print_outcomes(baseline.fixed)
        terminal.heading("Broken", str(len(baseline.broken)))
        _print_outcomes(baseline.broken)
        if baseline.new or baseline.dropped:
            other = f"{baseline.new} new, {baseline.dropped} dropped since"
            terminal.notice(f"The baseline has other cases ({other}), so its figures don't compare exactly.")
    passed = f"{len(outcomes) - len(failures):,} of {count(len(outcomes), 'case')} passed"
    terminal.heading("Figures", passed, first=not (failures or baseline))
    runs = {"baseline": baseline and baseline.figures, "now": evaluation.figures, **(evaluation.tiers or {})}
    terminal.side_by_side({name: _labelled(figures) for name, figures in runs.items() if figures})
    if evaluation.sweep:
        _print_sweep(evaluation.sweep)


def _print_outcomes(outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        terminal.paragraph(one_line(outcome.case.label, 150) or '""')
        result = outcome.problem or f"shows {', '.join(outcome.shown + outcome.episodes) or 'nothing'}"
        terminal.paragraph((result, "green" if outcome.passed else "red"), indent=2)


def _print_sweep(sweep: Sweep) -> None:
    names = [name for name in sweep.thresholds[0] if any(row[name] is not None for row in sweep.thresholds)]
    marks = {"now": sweep.current, "recommended": sweep.recommended}
    rows: list[list[Cell]] = []
    for row in sweep.thresholds:
        mark = ", ".join(name for name, threshold in marks.items() if threshold == row["threshold"])
        rows.append([*(_spelled(name, row[name]) for name in names), (mark, "bold")])
    terminal.heading("Thresholds")
    terminal.table([*names, ""], rows)
    terminal.say()
    if sweep.recommended is None:
        terminal.paragraph("No threshold shows anything that is expected, so none can be recommended.")
    elif sweep.recommended == sweep.current:
        terminal.paragraph(f"Keep {sweep.current:g}: no other threshold does clearly better on these cases.")
    else:
        terminal.paragraph(f"{sweep.recommended:.2f} balances these figures best on these cases:")
        change = command("config", "set", "recall.display.min_display_score", sweep.recommended)
        terminal.say("  ", (change, "bold"))


def _labelled(figures: Figures) -> dict[str, str]:
    return {
        _COSTS.get(name, name): "" if value is None else _spelled(name, value)
        for name, value in figures.items()
    }


def _spelled(name: str, value: float | None) -> str:
    return figure(value, ",.0f" if name in _COSTS else ".2f" if name == "threshold" else ".3f")
