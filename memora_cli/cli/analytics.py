"""`memora analytics`, and `use` and `feedback`, which it counts."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.analytics import print_nothing_logged, print_queries, print_report, print_tallies
from memora_cli.cli.render.terminal import figure
from memora_cli.cli.shared import confirm, one_format, open_memora, show, wants_json
from memora_cli.errors import InputError
from memora_cli.text.commands import command
from memora_cli.text.safe import count, dump_json, one_line

if TYPE_CHECKING:
    from memora_cli.diagnosis.analytics import Stats
    from memora_cli.diagnosis.cases import Case
    from memora_cli.diagnosis.feedback import Use
    from memora_cli.diagnosis.report import Report
    from memora_cli.store.feedback import Verdict
    from memora_cli.store.usage import LoggedRecall

app = typer.Typer()
analytics = typer.Typer()
app.add_typer(analytics, name="analytics")

Days = Annotated[int | None, Option("--days", min=1, help="Only the last N days.", metavar="N")]
Csv = Annotated[bool, Option("--csv", help="Print the table as CSV.")]

_DAYS = 14
_PAGE = 20
_OUTCOMES = {
    "counted": "Counted a use of {}",
    "already_counted": "Already counted: {}",
    "not_shown": "Not counted: that recall did not show {}",
}


class LogFilters(TypedDict, total=False):
    """Which logged recalls to look at."""

    channel: Annotated[str, Option(help="The runtime that called.", metavar="NAME")]
    agent: options.Agent
    project: options.ProjectOrHere


_VERDICT_STYLES = {"helped": "green", "wrong": "red", "missed": "yellow"}
_FEEDBACK_EXAMPLE = "memora feedback last --wrong URI"


@app.command()
def use(
    ctx: typer.Context,
    query_id: Annotated[str, Argument(help="The recall: its id, the start of it, or last.")],
    uris: Annotated[list[str], Argument(help="The URIs or ids of the memories that helped.")],
) -> None:
    """Report that memories which a recall showed were of use.

    Example: memora use last project://pay/refund_callback
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.analytics.use(query_id, *uris), _print_uses)


@analytics.callback(invoke_without_command=True)
@options.grouped
def overview(
    ctx: typer.Context,
    days: Annotated[
        int | None, Option(min=1, help="Only the last N days.", metavar="N", show_default=str(_DAYS))
    ] = None,
    *,
    where: LogFilters,
    compare: Annotated[bool, Option("--compare", help="Set the period before beside it.")] = False,
    csv: Csv = False,
) -> None:
    """See what recall showed, what that cost and what helped, and what to change.

    Example: memora analytics --days 7 --compare
    """
    if ctx.invoked_subcommand:
        if days or where or compare or csv:
            name = ctx.invoked_subcommand
            raise InputError(
                f"put the options after {name}, as in: {command('analytics', name, '--days', 7)}"
            )
        return
    one_format({"--json": wants_json(ctx), "--csv": csv})
    with open_memora(ctx) as memora:
        report = memora.analytics.report(days or _DAYS, compare=compare, **where)
    as_page = partial(print_report, filtered=bool(where))
    show(ctx, report, _channels_as_csv if csv else as_page)


@analytics.command()
@options.grouped
def queries(
    ctx: typer.Context,
    days: Days = None,
    *,
    where: LogFilters,
    limit: Annotated[
        int | None,
        Option(
            min=0, help="At most this many. 0 means all.", metavar="N", show_default=f"{_PAGE}, or all cases"
        ),
    ] = None,
    page: Annotated[int, Option(min=1, help="Which page, the newest being 1.", metavar="N")] = 1,
    actions: Annotated[bool, Option("--actions", help="Those for tool calls, not for prompts.")] = False,
    as_cases: Annotated[bool, Option("--as-cases", help="Print feedback as cases for eval.")] = False,
    csv: Csv = False,
) -> None:
    """List past recalls, newest first.

    Example: memora analytics queries --channel codex --page 2
    """
    one_format({"--json": wants_json(ctx) and not as_cases, "--csv": csv, "--as-cases": as_cases})
    default_size = 0 if as_cases else _PAGE
    size = default_size if limit is None else limit
    with open_memora(ctx) as memora:
        if as_cases:
            cases = memora.analytics.cases(days, **where, actions=actions)
            step = size or len(cases)
            _print_cases(cases[(page - 1) * step : page * step])
        else:
            found = memora.analytics.queries(days, **where, limit=size, page=page, actions=actions)
            as_page = partial(_print_page, size=size, page=page, filtered=bool(days or actions or where))
            show(ctx, found, _queries_as_csv if csv else as_page)


@analytics.command()
def stats(ctx: typer.Context, days: Days = None, agent: options.Agent = None) -> None:
    """Count memories by type and status, and see which are used most.

    Example: memora analytics stats --days 30
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.analytics.stats(days, agent=agent), _print_stats)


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
    by_model: Annotated[bool, Option("--by-model", help="List or reset only a model's verdicts.")] = False,
    yes: options.Yes = False,
) -> None:
    """Tell recall what helped, was wrong or was missed, so that like prompts fare better.

    Example: memora feedback last --wrong team://office/wifi --missed project://pay/refunds
    """
    if query_id in ("list", "reset"):  # as if they were subcommands; no query id is spelled so
        listing, reset, query_id = listing or query_id == "list", reset or query_id == "reset", None
    judges = bool(helped or wrong or missed)
    if judges + listing + reset > 1 or (judges and (memory or by_model)):
        raise InputError(
            "give verdicts, --list or --reset, one at a time. --memory and --by-model go with the last two."
        )
    if judges and query_id is None:
        raise InputError(f"name the recall by its query id or as last, as in: {_FEEDBACK_EXAMPLE}")
    if query_id is not None and not (judges or listing or reset):
        raise InputError(f"give --helped, --wrong or --missed, as in: {_FEEDBACK_EXAMPLE}")
    uris = memory or ()
    with open_memora(ctx) as memora:
        if judges:
            given = memora.feedback.give(
                query_id or "", helped=helped or (), wrong=wrong or (), missed=missed or ()
            )
            show(ctx, given, _print_given)
        elif reset:
            if not (uris or query_id or by_model) and (every := memora.feedback.list()):
                confirm(f"Remove all feedback ({count(len(every), 'verdict')})?", yes=yes)
            removed = memora.feedback.reset(*uris, query_id=query_id, by_model=by_model)
            show(ctx, removed, lambda removed: terminal.say(f"Removed {count(len(removed), 'verdict')}."))
        else:
            show(ctx, memora.feedback.list(*uris, query_id=query_id, by_model=by_model), _print_verdicts)


def _print_uses(uses: Sequence["Use"]) -> None:
    for use in uses:
        terminal.say(_OUTCOMES[use.outcome].format(use.uri))


def _print_page(found: Sequence["LoggedRecall"], size: int, page: int, filtered: bool) -> None:
    if found:
        print_queries(found)
        older = f"Older: --page {page + 1}. " if len(found) == size else ""
        replay = command("trace", "--query-id", found[0].query_id[:8])
        terminal.say((f"{older}Replay one: {replay}", "dim"))
    elif page > 1:
        terminal.paragraph(f"There is no page {page}.")
    else:
        print_nothing_logged(filtered=filtered)


def _print_cases(cases: Sequence["Case"]) -> None:
    for case in cases:
        print(dump_json(case))
    if not cases:
        terminal.notice("There is no case: one takes a logged prompt and `memora use` or `memora feedback`.")


def _print_stats(stats: "Stats") -> None:
    def counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{name.lower()} {number:,}" for name, number in by_name.items() if number)

    since, until = stats.date_range
    effectiveness = figure(stats.retrieval_effectiveness, ".2f")
    terminal.pairs(
        [
            ("Memories", figure(stats.total)),
            ("By type", counts(stats.by_type)),
            ("By status", counts(stats.by_status)),
            ("Date range", since and f"{since[:10]} to {until[:10]}"),
            ("Created", since and figure(stats.created)),
            ("Effectiveness", f"{effectiveness} ({stats.used:,} used of {stats.shown:,} shown)"),
        ]
    )
    print_tallies("Most used", stats.most_used)


def _channels_as_csv(report: "Report") -> None:
    from memora_cli.diagnosis.report import ChannelFigures
    from memora_cli.memory import iso

    rows = [
        (*channel, *(end and iso(end) for end in (figures.since, figures.until)))
        for figures in filter(None, (report, report.previous))
        for channel in figures.channels
    ]
    _print_csv((*ChannelFigures._fields, "since", "until"), rows)


def _queries_as_csv(found: Sequence["LoggedRecall"]) -> None:
    from memora_cli.store.usage import LoggedRecall

    _print_csv(LoggedRecall._fields, found)


def _print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import csv

    from memora_cli.sync.formats.tables import guarded

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _print_given(verdicts: Sequence["Verdict"]) -> None:
    for given in verdicts:
        terminal.say((f"{given.verdict.title()}: ", _VERDICT_STYLES[given.verdict]), given.uri)


def _print_verdicts(verdicts: Sequence["Verdict"]) -> None:
    """The verdicts on one recall stand together, under its prompt."""
    by_recall: dict[str, list[Verdict]] = {}
    for given in verdicts:
        by_recall.setdefault(given.query_id, []).append(given)
    for query_id, (first, *others) in by_recall.items():
        prompt = ("(not kept)", "dim") if first.prompt is None else one_line(first.prompt, 150)
        day = f"{datetime.fromisoformat(first.at).astimezone():%Y-%m-%d}"
        terminal.table(["", ""], [((f"{query_id[:8]}  {day}", "dim"), prompt)])
        for given in (first, *others):
            remark = " (cited or opened)" if given.inferred else ""
            if given.by_model:
                remark = " (by a model)"
            terminal.say(
                (f"  {given.verdict:<8}", _VERDICT_STYLES[given.verdict]), given.uri, (remark, "dim")
            )
    if not verdicts:
        terminal.say(f"There are no verdicts. To give one: {_FEEDBACK_EXAMPLE}")
