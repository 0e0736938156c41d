"""`memora why`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import open_memora, show, text_or_stdin

if TYPE_CHECKING:
    from memora_cli.diagnosis.proposals import Proposal
    from memora_cli.diagnosis.why import Explanation
    from memora_cli.recall.result import Candidate

app = typer.Typer()

_HEADINGS = {
    "edit": ("Edit the memory", "--apply makes this edit"),
    "scope": ("Ask in its scope", ""),
    "setting": ("Change a setting", "only if right memories keep stopping here"),
}
_CUES = 8


@app.command()
def why(
    ctx: typer.Context,
    prompt: options.Prompt,
    uri: options.Uri,
    apply: Annotated[bool, Option("--apply", help="Make the proposed edit to the memory.")] = False,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    as_of: options.AsOf = None,
    headroom: options.Headroom = None,
) -> None:
    """Say why a memory shows for a prompt or where it stops, and what would fix it.

    Example: memora why "the customer wants their money back" project://pay/refunds
    """
    with open_memora(ctx) as memora:
        explanation = memora.diagnosis.why(
            text_or_stdin(prompt),
            uri,
            apply=apply,
            agent=agent,
            user=user,
            project=project,
            as_of=as_of,
            headroom=headroom,
        )
    show(ctx, explanation, _print)
    if apply and not explanation.applied:
        terminal.notice("There is no edit to apply, so nothing was changed.")


def _print(explanation: "Explanation") -> None:
    if explanation.applied:
        terminal.paragraph(("Applied: ", "bold"), explanation.applied.summary)
    shown = explanation.verdict == "shown"
    outcome = ("shows", "bold green") if shown else ("does not show", "bold red")
    terminal.say((explanation.uri, "bold"), " ", outcome)
    terminal.paragraph(f"{explanation.detail[0].upper()}{explanation.detail[1:]}.")
    if explanation.ahead and explanation.verdict not in ("scope", "status", "expired"):
        terminal.paragraph((f"Shown ahead of it: {', '.join(explanation.ahead)}", "dim"))
    if explanation.candidate:
        _print_evidence(explanation.candidate)
    for proposal in explanation.proposals:
        _print_proposal(proposal)
    if not shown and not explanation.proposals:
        terminal.say()
        terminal.paragraph(
            "Give its scope with --agent, --user or --project to see where it stops after that."
            if explanation.verdict == "scope"
            else "No term from the prompt and no small change of settings makes it show. If it belongs "
            "here, rewrite it in the words that people use; `memora lint` checks the result."
        )


def _print_evidence(candidate: "Candidate") -> None:
    terminal.heading("Found by")
    terminal.table(
        ["Stage", "View", Column("Pre", right=True), Column("Cues", share=1)],
        [
            (stage, hit.view, f"{hit.score:.2f}", ", ".join(hit.cues[:_CUES]))
            for stage, hit in candidate.hits.items()
        ],
    )
    terminal.heading("Parts of the score")
    parts = [(name, f"{value:+.2f}") for name, value in candidate.parts.items() if abs(value) >= 0.005]
    terminal.table(["", Column("", right=True)], [*parts, (("score", "bold"), f"{candidate.score:.2f}")])


def _print_proposal(proposal: "Proposal") -> None:
    terminal.heading(*_HEADINGS[proposal.kind])
    cost = f", in place of {', '.join(proposal.displaces)}" if proposal.displaces else ""
    terminal.paragraph(
        f"{proposal.summary} Re-scored, it shows at {proposal.score:.2f}, rank {proposal.rank}{cost}."
    )
    for command in proposal.commands:
        terminal.say("  ", (command, "bold"))
