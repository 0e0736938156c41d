"""`memora import` and `export`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import one_format, open_memora, show, wants_json
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.sync.report import Imported

app = typer.Typer()

Format = Annotated[
    str | None,
    Option(help="jsonl, json, csv, tsv or markdown, where the file's name doesn't say.", metavar="NAME"),
]

_CHANGES_SHOWN = 10


@app.command("import")
def import_files(
    ctx: typer.Context,
    paths: Annotated[list[str], Argument(help="Files, folders of Markdown, or - for standard input.")],
    format: Format = None,
    encoding: Annotated[
        str | None, Option(help="The files' encoding, where it isn't recognised.", metavar="NAME")
    ] = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
    unscoped: Annotated[
        bool, Option("--global", help="Don't scope Markdown to the git repository that holds it.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Archive the memories that have left these files.")
    ] = False,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out bad rows, and import the rest.")
    ] = False,
    dry_run: options.DryRun = False,
    keep_secrets: options.KeepSecrets = False,
    channel: options.Channel = "import",
) -> None:
    """Read memories from JSON Lines, JSON, CSV, TSV or Markdown. Known ones are updated.

    The files are followed from then on: `memora sync` and the hooks keep their memories up to date.

    Example: memora import CLAUDE.md docs/decisions --prune
    """
    with open_memora(ctx, channel) as memora:
        report = memora.files.import_file(
            *paths,
            format=format,
            encoding=encoding,
            agent=agent,
            user=user,
            project=options.chosen_project(project, here),
            unscoped=unscoped,
            prune=prune,
            dry_run=dry_run,
            skip_invalid=skip_invalid,
            keep_secrets=keep_secrets,
        )
    show(ctx, report, _print_import)


@app.command()
def export(
    ctx: typer.Context,
    path: Annotated[str, Argument(help="The file to write, or - for standard output.")] = "-",
    format: Format = None,
    types: options.Types = None,
    statuses: options.WithStatus = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
    conversation: options.WithConversation = None,
    domain: options.WithDomain = None,
    tag: options.WithTag = None,
    days: options.WithinDays = None,
    force: Annotated[bool, Option("--force", help="Replace the file even if it isn't an export.")] = False,
) -> None:
    """Write memories as JSON Lines, JSON, CSV, TSV or Markdown, in an order that diffs well.

    Example: memora export team-memory.jsonl --here
    """
    if path == "-" and format:
        one_format({"--json": wants_json(ctx), f"--format {format}": not format.lower().startswith("json")})
    with open_memora(ctx) as memora:
        target = sys.stdout if path == "-" else path
        written = memora.files.export(target, format=format, force=force, **options.filters(ctx.params))
    if path != "-":
        show(
            ctx,
            {"path": path, "memories": written},
            lambda _: terminal.say(f"Exported {count(written, 'memory')} to {path}"),
        )


def print_changes(report: "Imported") -> None:
    """List the memories that changed, unless they are many, and those that differ or are in conflict."""
    changed = report.created + report.updated + report.archived
    if report.dry_run or changed <= _CHANGES_SHOWN:
        for change in report.changes:
            terminal.say((f"{change.outcome:<11}", "dim"), change.uri)
        if changed > len(report.changes):
            terminal.say((f"and {changed - len(report.changes):,} more", "dim"))
    for uri in report.differing:
        terminal.say(("differs    ", "yellow"), uri, ("  your correction stays", "dim"))
    for clash in report.conflicts:
        terminal.say(("conflict   ", "yellow"), clash.uri, (f"  the {clash.kept}'s version is in use", "dim"))


def summary_of(report: "Imported") -> str:
    counts = {
        "created": report.created,
        "updated": report.updated,
        "archived": report.archived,
        "in conflict": len(report.conflicts),
        "unchanged": report.unchanged,
        "newer in the store": report.outdated,
        "left suppressed": report.suppressed,
        "skipped": report.invalid,
    }
    return ", ".join(f"{number:,} {outcome}" for outcome, number in counts.items() if number)


def _print_import(report: "Imported") -> None:
    print_changes(report)
    summary = summary_of(report)
    if report.dry_run:
        terminal.say(f"Dry run: {summary or 'no memories'}. Nothing was changed.")
    else:
        terminal.say(f"{summary}." if summary else "There are no memories to import.")
    if report.conflicts and not report.dry_run:
        terminal.paragraph(
            f"Both sides had changed {count(len(report.conflicts), 'memory')}. `memora history URI` shows "
            "both versions, and `memora rollback URI` takes the other."
        )
