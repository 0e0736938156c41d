"""`memora import`, `export` and `sync`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import one_format, open_memora, show, wants_json
from memora_cli.errors import CheckFailed, InputError
from memora_cli.text.commands import command
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.sync.report import Imported, SourceState, Synced

app = typer.Typer()

Format = Annotated[
    str | None,
    Option(help="jsonl, json, csv, tsv or markdown, where the file's name doesn't say.", metavar="NAME"),
]

_CHANGES_SHOWN = 10

_SOURCES_SHOWN = 20


@app.command("import")
@options.grouped
def import_files(
    ctx: typer.Context,
    paths: Annotated[list[str], Argument(help="Files, folders of Markdown, or - for standard input.")],
    format: Format = None,
    encoding: Annotated[
        str | None, Option(help="The files' encoding, where it isn't recognised.", metavar="NAME")
    ] = None,
    *,
    scope: options.ScopeOrHere,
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
            **scope,
            unscoped=unscoped,
            prune=prune,
            dry_run=dry_run,
            skip_invalid=skip_invalid,
            keep_secrets=keep_secrets,
        )
    show(ctx, report, _print_import)


@app.command()
@options.grouped
def export(
    ctx: typer.Context,
    path: Annotated[str, Argument(help="The file to write, or - for standard output.")] = "-",
    format: Format = None,
    *,
    where: options.Filters,
    force: Annotated[bool, Option("--force", help="Replace the file even if it isn't an export.")] = False,
) -> None:
    """Write memories as JSON Lines, JSON, CSV, TSV or Markdown, in an order that diffs well.

    Example: memora export team-memory.jsonl --here
    """
    if path == "-" and format:
        one_format({"--json": wants_json(ctx), f"--format {format}": not format.lower().startswith("json")})
    with open_memora(ctx) as memora:
        target = sys.stdout if path == "-" else path
        written = memora.files.export(target, format=format, force=force, **where)
    if path != "-":
        show(
            ctx,
            {"path": path, "memories": written},
            lambda _: terminal.say(f"Exported {count(written, 'memory')} to {path}"),
        )


@app.command()
def sync(
    ctx: typer.Context,
    check: Annotated[
        bool,
        Option(
            "--check", help="Change nothing, and exit 1 if anything is behind, unreadable or in conflict."
        ),
    ] = False,
    dry_run: options.DryRun = False,
    forget: Annotated[
        str | None, Option(help="Stop following this file or folder. Its memories stay.", metavar="PATH")
    ] = None,
    accept: Annotated[
        str | None,
        Option(help="Take the file's version of this memory, and end its conflict.", metavar="URI"),
    ] = None,
    share: Annotated[
        bool, Option("--share", help="Also write the cues of the repository's rule files to .memora/.")
    ] = False,
    changed: Annotated[
        bool, Option("--changed", hidden=True, help="Do what a hook had no time for.")
    ] = False,
    channel: options.Channel = "sync",
) -> None:
    """Bring memories up to date with the files that they came from, and with the team's .memora/ folder.

    Example: git pull && memora sync
    """
    modes = {"--check": check, "--dry-run": dry_run, "--forget": forget, "--accept": accept, "--share": share}
    if len(given := [flag for flag, value in modes.items() if value not in (None, False)]) > 1:
        raise InputError(f"{' and '.join(given)} do different things. Give one of them.")
    with open_memora(ctx, channel) as memora:
        if changed:
            memora.sources.refresh(hurried=False)
        elif forget is not None:
            held = memora.sources.forget(forget)
            said = f"{forget} is followed no more, and has left {count(held, 'memory')} in the store."
            show(ctx, {"path": forget, "memories": held}, lambda _: terminal.paragraph(said))
        elif accept is not None:
            taken = memora.sources.accept(accept)
            show(ctx, taken, lambda _: terminal.say((taken.uri, "bold"), " is as its file says."))
        else:
            report = memora.sources.sync(dry_run=check or dry_run, share=share)
            show(ctx, report, _print_synced)
            if check and report.problems:
                raise CheckFailed(f"the check found {count(len(report.problems), 'problem')}.")


def _print_changes(report: "Imported") -> None:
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


def _summary(report: "Imported") -> str:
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
    _print_changes(report)
    summary = _summary(report)
    if report.dry_run:
        terminal.say(f"Dry run: {summary or 'no memories'}. Nothing was changed.")
    else:
        terminal.say(f"{summary}." if summary else "There are no memories to import.")
    if report.conflicts and not report.dry_run:
        terminal.paragraph(
            f"Both sides had changed {count(len(report.conflicts), 'memory')}. `memora history URI` shows "
            "both versions, and `memora rollback URI` takes the other."
        )


def source_rows(
    sources: Sequence["SourceState"], differing: Sequence[str] = ()
) -> list[tuple[str, terminal.Cell]]:
    """Return a row for each source, those that need attention first, and one for the corrected memories."""
    ordered = sorted(sources, key=lambda source: not source.problems)
    rows: list[tuple[str, terminal.Cell]] = []
    for number, source in enumerate(ordered[:_SOURCES_SHOWN]):
        state = f" ({count(source.memories, 'memory')}, {source.state})"
        rows.append(
            ("" if number else "Sources", [source.path, (state, "yellow" if source.problems else "dim")])
        )
    if len(ordered) > _SOURCES_SHOWN:
        rows.append(("", f"and {len(ordered) - _SOURCES_SHOWN:,} more"))
    for number, uri in enumerate(differing[:_SOURCES_SHOWN]):
        rows.append(("" if number else "Corrected", f"{uri} differs from its file"))
    return rows


def _print_synced(report: "Synced") -> None:
    if not report.sources:
        terminal.paragraph(
            f"There are no sources here. `{command('init')}` or `memora import FILE` adds some."
        )
        return
    _print_changes(report)
    for path in report.written:
        terminal.say(("wrote      ", "dim"), path)
    terminal.pairs(source_rows(report.sources))
    for problem in report.problems:
        terminal.paragraph(("problem: ", "yellow"), problem)
    summary = _summary(report) or "Nothing to do"
    terminal.paragraph(f"{summary}. Nothing was changed." if report.dry_run else f"{summary}.")
