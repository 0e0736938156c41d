"""`memora sync`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from memora_cli.cli import options
from memora_cli.cli.files import print_changes, summary_of
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show
from memora_cli.errors import CheckFailed, InputError
from memora_cli.text.commands import command
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.sync.report import SourceState, Synced

app = typer.Typer()

_SOURCES_SHOWN = 20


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
            show(ctx, report, _print)
            if check and report.problems:
                raise CheckFailed(f"the check found {count(len(report.problems), 'problem')}.")


def source_rows(
    sources: Sequence["SourceState"], differing: Sequence[str] = ()
) -> list[tuple[str, terminal.Cell]]:
    """Return a row for each source, those that need attention first, and one for the corrected memories."""
    ordered = sorted(sources, key=lambda source: not source.problems)
    cells: list[terminal.Cell] = [
        [
            source.path,
            (
                f" ({count(source.memories, 'memory')}, {source.state})",
                "yellow" if source.problems else "dim",
            ),
        ]
        for source in ordered[:_SOURCES_SHOWN]
    ]
    cells += [f"and {len(ordered) - len(cells):,} more"] * (len(ordered) > len(cells))
    corrected = [f"{uri} differs from its file" for uri in differing[:_SOURCES_SHOWN]]
    return [
        (label * (number == 0), cell)
        for label, some in (("Sources", cells), ("Corrected", corrected))
        for number, cell in enumerate(some)
    ]


def _print(report: "Synced") -> None:
    if not report.sources:
        terminal.paragraph(
            f"There are no sources here. `{command('init')}` or `memora import FILE` adds some."
        )
        return
    print_changes(report)
    for path in report.written:
        terminal.say(("wrote      ", "dim"), path)
    terminal.pairs(source_rows(report.sources))
    for problem in report.problems:
        terminal.paragraph(("problem: ", "yellow"), problem)
    summary = summary_of(report) or "Nothing to do"
    terminal.paragraph(f"{summary}.{' Nothing was changed.' * report.dry_run}")
