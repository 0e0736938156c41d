"""`memora lint`."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show
from memora_cli.errors import CheckFailed
from memora_cli.text.commands import command
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.diagnosis.lint import Findings

app = typer.Typer()

_LISTED = 5


@app.command()
def lint(
    ctx: typer.Context,
    uris: Annotated[list[str] | None, Argument(help="Only these memories, by URI or id.")] = None,
    rule: Annotated[list[str] | None, Option(help="Only this rule, in full.", metavar="NAME")] = None,
    ignore: Annotated[list[str] | None, Option(help="Leave this rule out.", metavar="NAME")] = None,
    check: Annotated[bool, Option("--check", help="Exit 1 if there is a finding.")] = False,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
) -> None:
    """Check how memories are written, and say how to fix each finding.

    Example: memora lint --check --ignore no-trigger
    """
    project = options.chosen_project(project, here)
    with open_memora(ctx) as memora:
        result = memora.diagnosis.lint(
            *uris or (), rules=rule or (), ignore=ignore or (), agent=agent, user=user, project=project
        )
    show(ctx, result, lambda result: _print(result, in_full=bool(rule or uris)))
    if check and result.findings:
        rules = ", ".join(dict.fromkeys(finding.rule for finding in result.findings))
        raise CheckFailed(f"lint has {count(len(result.findings), 'finding')}, of {rules}.")


def _print(result: "Findings", *, in_full: bool) -> None:
    listed = [one for one in result.findings if in_full or one.needs == "person"]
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
    if lacking := {one.id for one in result.findings if one.needs == "enrich"}:
        many = count(len(lacking), "memory")
        terminal.say(("memora enrich", "bold"), f" writes the trigger or terms missing from {many}.")
    if harmless := [one.rule for one in result.findings if one.needs == "nothing"]:
        many, rules = count(len(harmless), "finding"), ", ".join(dict.fromkeys(harmless))
        terminal.paragraph((f"Left out: {many} with no need to act, of {rules}. --rule lists them.", "dim"))
