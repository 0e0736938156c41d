"""`memora why`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell, Column
from memora_cli.cli.shared import open_memora, show, text_or_stdin
from memora_cli.errors import InputError
from memora_cli.text.safe import one_line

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
    prompt: Annotated[
        str, Argument(help="The prompt, or - to read it from standard input. An action needs none.")
    ],
    uri: Annotated[str | None, Argument(help="A memory's URI or id.")] = None,
    apply: Annotated[bool, Option("--apply", help="Make the proposed edit to the memory.")] = False,
    passage: Annotated[
        str | None, Option(help="Words of the passage that should show, in a long memory.", metavar="WORDS")
    ] = None,
    file: options.ActionFile = None,
    command: options.ActionCommand = None,
    error: options.ActionError = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    as_of: options.AsOf = None,
    headroom: options.Headroom = None,
) -> None:
    """Say why a memory shows for a prompt or an action, or where it stops and what would fix it.

    Example: memora why "the customer wants their money back" project://pay/refunds
    """
    if uri is None:
        if not (file or command or error):
            raise InputError("give a prompt and a URI, or a URI with --file, --command or --error.")
        prompt, uri = "", prompt
    with open_memora(ctx) as memora:
        explanation = memora.diagnosis.why(
            text_or_stdin(prompt),
            uri,
            apply=apply,
            passage=passage and text_or_stdin(passage),
            file=file,
            command=command,
            error=error,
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
        _print_proposal(proposal)
    if explanation.feedback and not explanation.applied:
        if explanation.verdict in ("shown", "passage"):
            terminal.heading("If it is wrong here", "feedback stops it for like prompts")
        else:
            terminal.heading("If the feedback was a mistake", "this removes every verdict on the memory")
        _print_commands(explanation.feedback)
    elif explanation.verdict not in ("shown", "checkout") and not explanation.proposals:
        terminal.say()
        terminal.paragraph(
            "Give its scope with --agent, --user or --project to see where it stops after that."
            if explanation.verdict == "scope"
            else "No new cue and no small change of settings makes it show. If it belongs here, "
            "rewrite it in the words that people use; `memora lint` checks the result."
        )


def _print_evidence(candidate: "Candidate") -> None:
    from memora_cli.diagnosis.reasons import parts

    terminal.heading("Parts of the score")
    rows: list[list[Cell]] = [[name, f"{amount:+.2f}", reason] for name, amount, reason in parts(candidate)]
    total: list[Cell] = [("score", "bold"), f"{candidate.score:.2f}", ""]
    terminal.table(["", Column("", right=True), Column("", share=1)], [*rows, total])
    terminal.heading("Found by")
    terminal.table(
        ["Stage", "View", Column("Pre", right=True), Column("Cues", share=1)],
        [
            (stage, hit.view, f"{hit.score:.2f}", ", ".join(hit.cues[:_CUES]))
            for stage, hit in candidate.hits.items()
        ],
    )


def _print_proposal(proposal: "Proposal") -> None:
    terminal.heading(*_HEADINGS[proposal.kind])
    cost = f", in place of {', '.join(proposal.displaces)}" if proposal.displaces else ""
    terminal.paragraph(
        f"{proposal.summary} Re-scored, it shows at {proposal.score:.2f}, rank {proposal.rank}{cost}."
    )
    _print_commands(proposal.commands)


def _print_commands(commands: Sequence[str]) -> None:
    for command in commands:
        terminal.say("  ", (command, "bold"))
