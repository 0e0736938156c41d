"""`memora feedback`."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import confirm, open_memora, show
from memora_cli.errors import InputError
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.store.feedback import Verdict

app = typer.Typer()

_STYLES = {"helped": "green", "wrong": "red", "missed": "yellow"}
_EXAMPLE = "memora feedback last --wrong URI"


@app.command()
def feedback(
    ctx: typer.Context,
    query_id: Annotated[str | None, Argument(help="The recall: its id, the start of it, or last.")] = None,
    helped: Annotated[
        list[str] | None, Option(help="It showed and was of use. Repeat for more.", metavar="URI")
    ] = None,
    wrong: Annotated[
        list[str] | None, Option(help="It should not have shown. Repeat for more.", metavar="URI")
    ] = None,
    missed: Annotated[
        list[str] | None, Option(help="It should have shown. Repeat for more.", metavar="URI")
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the verdicts, newest first.")] = False,
    reset: Annotated[bool, Option("--reset", help="Remove the verdicts.")] = False,
    memory: Annotated[
        list[str] | None, Option(help="List or reset only those on this memory.", metavar="URI")
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Tell recall what helped, was wrong or was missed, so that like prompts fare better.

    Example: memora feedback last --wrong team://office/wifi --missed project://pay/refunds
    """
    if query_id in ("list", "reset"):  # as if they were subcommands; no query id is spelled so
        listing, reset, query_id = listing or query_id == "list", reset or query_id == "reset", None
    judges = bool(helped or wrong or missed)
    if judges + listing + reset > 1 or (judges and memory):
        raise InputError("give verdicts, --list or --reset, one at a time. --memory goes with the last two.")
    if judges and query_id is None:
        raise InputError(f"name the recall by its query id or as last, as in: {_EXAMPLE}")
    if query_id is not None and not (judges or listing or reset):
        raise InputError(f"give --helped, --wrong or --missed, as in: {_EXAMPLE}")
    uris = memory or ()
    with open_memora(ctx) as memora:
        if judges:
            given = memora.feedback.give(
                query_id or "", helped=helped or (), wrong=wrong or (), missed=missed or ()
            )
            show(ctx, given, _print_given)
        elif reset:
            if not (uris or query_id) and (every := memora.feedback.list()):
                confirm(f"Remove all feedback ({count(len(every), 'verdict')})?", yes=yes)
            removed = memora.feedback.reset(*uris, query_id=query_id)
            show(ctx, removed, lambda removed: terminal.say(f"Removed {count(len(removed), 'verdict')}."))
        else:
            show(ctx, memora.feedback.list(*uris, query_id=query_id), _print_list)


def _print_given(verdicts: Sequence["Verdict"]) -> None:
    for one in verdicts:
        terminal.say((f"{one.verdict.title()}: ", _STYLES[one.verdict]), one.uri)


def _print_list(verdicts: Sequence["Verdict"]) -> None:
    """The verdicts on one recall stand together, under its prompt."""
    by_recall: dict[str, list[Verdict]] = {}
    for one in verdicts:
        by_recall.setdefault(one.query_id, []).append(one)
    for query_id, (first, *others) in by_recall.items():
        prompt = ("(not kept)", "dim") if first.prompt is None else one_line(first.prompt, 150)
        day = f"{datetime.fromisoformat(first.at).astimezone():%Y-%m-%d}"
        terminal.table(["", terminal.Column("", share=1)], [((f"{query_id[:8]}  {day}", "dim"), prompt)])
        for one in (first, *others):
            remark = " (cited or opened)" if one.inferred else ""
            terminal.say((f"  {one.verdict:<8}", _STYLES[one.verdict]), one.uri, (remark, "dim"))
    if not verdicts:
        terminal.say(f"There are no verdicts. To give one: {_EXAMPLE}")
