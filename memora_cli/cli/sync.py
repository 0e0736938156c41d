"""`memora import`, `export` and `sync`."""

import sys
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, only_one, open_memora, show, wants_json
from memora_cli.errors import CheckFailed
from memora_cli.sync.report import Imported, SourceState, Synced
from memora_cli.text.safe import count

app = options.Commands()

Format = Annotated[str | None, Option(help="jsonl, json, csv, tsv or markdown.", metavar="NAME")]

_CHANGES_SHOWN = 10
_SOURCES_SHOWN = 20


class Reading(options.ScopeOrHere, total=False):
    """How to read files, and for whom."""

    format: Format
    encoding: options.Encoding
    unscoped: Annotated[bool, Option("--global", help="Import Markdown for all projects, not just its own.")]
    prune: Annotated[bool, Option("--prune", help="Archive the memories that have left these files.")]
    skip_invalid: Annotated[bool, Option("--skip-invalid", help="Leave out bad rows, and import the rest.")]
    dry_run: options.DryRun
    keep_secrets: options.KeepSecrets


@app.command("import")
def import_files(
    paths: Annotated[list[str], Argument(help="Files, folders of Markdown, or - for standard input.")],
    reading: Reading,
    channel: options.Channel = "import",
) -> None:
    """Read memories from Markdown, JSON Lines, JSON, CSV or TSV.

    Known memories are updated. From then on, `memora sync` and the hooks keep up with the files.

    Example: memora import CLAUDE.md docs/decisions --prune
    """
    report = answer(open_memora(channel).files.import_file(*paths, **reading))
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


@app.command()
def export(
    path: Annotated[str, Argument(help="The file to write, or - for standard output.")] = "-",
    format: Format = None,
    *,
    where: options.Filters,
    force: Annotated[bool, Option("--force", help="Replace the file even if it isn't an export.")] = False,
) -> None:
    """Write memories as Markdown, JSON Lines, JSON, CSV or TSV.

    Example: memora export team-memory.jsonl --here
    """
    if path == "-" and format:
        only_one({"--json": wants_json(), f"--format {format}": not format.lower().startswith("json")})
    target = sys.stdout if path == "-" else path
    written = open_memora().files.export(target, format=format, force=force, **where)
    if path != "-":
        answer({"path": path, "memories": written})
        terminal.say(f"Exported {count(written, 'memory')} to {path}")


@app.command()
def sync(
    check: Annotated[bool, Option("--check", help="Change nothing; exit 1 on any problem.")] = False,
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
    changed: Annotated[bool, Option("--changed", hidden=True)] = False,
    channel: options.Channel = "sync",
) -> None:
    """Update memories from their files and the team's .memora/.

    Example: git pull && memora sync
    """
    only_one(
        {"--check": check, "--dry-run": dry_run, "--forget": forget, "--accept": accept, "--share": share}
    )
    memora = open_memora(channel)
    if changed:  # what a hook had no time for
        memora.sources.refresh(hurried=False)
    elif forget is not None:
        held = memora.sources.forget(forget)
        answer({"path": forget, "memories": held})
        terminal.paragraph(
            f"{forget} is followed no more, and has left {count(held, 'memory')} in the store."
        )
    elif accept is not None:
        terminal.say((answer(memora.sources.accept(accept)).uri, "bold"), " is as its file says.")
    else:
        report = memora.sources.sync(dry_run=check or dry_run, share=share)
        show(report, _print_synced)
        if check and report.problems:
            raise CheckFailed(f"the check found {count(len(report.problems), 'problem')}.")


def _print_changes(report: Imported) -> None:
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


def _summary(report: Imported) -> str:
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
    return terminal.counts(counts)


def source_rows(
    sources: Sequence[SourceState], differing: Sequence[str] = ()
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


def _print_synced(report: Synced) -> None:
    if not report.sources:
        terminal.paragraph("There are no sources here. `memora init` or `memora import FILE` adds some.")
        return
    _print_changes(report)
    for path in report.written:
        terminal.say(("wrote      ", "dim"), path)
    terminal.pairs(source_rows(report.sources))
    terminal.problems(report.problems)
    summary = _summary(report) or "Nothing to do"
    terminal.paragraph(f"{summary}. Nothing was changed." if report.dry_run else f"{summary}.")
