"""`memora analytics`, and `use` and `feedback`, which it counts."""

import csv
import sys
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, TypedDict

from typer import Argument, Context, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.analytics import print_nothing_logged, print_queries, print_report, print_tallies
from memora_cli.cli.shared import answer, confirm, only_one, open_memora, wants_json
from memora_cli.errors import InputError
from memora_cli.store.feedback import Verdict
from memora_cli.store.usage import ChannelFigures, LoggedRecall
from memora_cli.sync.formats.tables import guarded
from memora_cli.text.commands import command
from memora_cli.text.safe import count, dump_json, one_line, plain

app = options.Commands()
analytics = options.Commands()
app.add_typer(analytics, name="analytics")

Csv = Annotated[bool, Option("--csv", help="Print the table as CSV.")]

_QUERY_ID = "The recall's query id, the start of it, or last."
_FEEDBACK_EXAMPLE = "memora feedback last --wrong URI"
_VERDICT_STYLES = {"helped": "green", "wrong": "red", "missed": "yellow"}
_PAGE = 20
_OUTCOMES = {
    "counted": "Counted a use of {}",
    "already_counted": "Already counted: {}",
    "not_shown": "Not counted: that recall did not show {}",
}


class StatsFilters(TypedDict, total=False):
    """Which period and whose memories to count."""

    days: Annotated[int, Option(min=1, help="Only the last N days.", metavar="N")]
    agent: options.Agent


class LogFilters(StatsFilters, total=False):
    """Which logged recalls to look at."""

    channel: Annotated[str, Option(help="Only recalls by this program, such as codex.", metavar="NAME")]
    project: options.ProjectOrHere


class Verdicts(TypedDict, total=False):
    """What to say of a recall."""

    helped: Annotated[list[str], options.repeated("--helped", "URI", "It was shown, and helped.")]
    wrong: Annotated[list[str], options.repeated("--wrong", "URI", "It should not have been shown.")]
    missed: Annotated[list[str], options.repeated("--missed", "URI", "It should have been shown.")]


@app.command()
def use(
    query_id: Annotated[str, Argument(help=_QUERY_ID)],
    uris: Annotated[list[str], Argument(help="The URIs or ids of the memories that helped.")],
) -> None:
    """Report that a recalled memory helped.

    Example: memora use last project://pay/refund_callback
    """
    for uri, outcome in answer(open_memora().analytics.use(query_id, *uris)):
        terminal.say(_OUTCOMES[outcome].format(uri))


@analytics.callback(invoke_without_command=True)
@options.grouped
def overview(
    ctx: Context,
    where: LogFilters,
    compare: Annotated[bool, Option("--compare", help="Also show the period before.")] = False,
    as_csv: Csv = False,
) -> None:
    """See what recall showed, what it cost and what helped.

    It covers the last 14 days, unless you give --days, and ends with advice on what to change.

    Example: memora analytics --days 7 --compare
    """
    if name := ctx.invoked_subcommand:
        if where or compare or as_csv:
            example = command("analytics", name, "--days", 7)
            raise InputError(f"put the options after {name}, as in: {example}")
        return
    only_one({"--json": wants_json(), "--csv": as_csv})
    report = answer(open_memora().analytics.report(compare=compare, **where))
    if not as_csv:
        print_report(report, filtered=bool(where.keys() - {"days"}))
        return
    rows = []
    for period in filter(None, (report, report.previous)):
        rows += [(*channel, plain(period.since), plain(period.until)) for channel in period.channels]
    _print_csv((*ChannelFigures._fields, "since", "until"), rows)


@analytics.command()
def queries(
    where: LogFilters,
    limit: Annotated[
        int | None, Option(min=0, help=f"At most this many: {_PAGE}, or all cases. 0 means all.", metavar="N")
    ] = None,
    page: Annotated[int, Option(min=1, help="Which page. 1 is the newest.", metavar="N")] = 1,
    actions: Annotated[bool, Option("--actions", help="Those for tool calls, not for prompts.")] = False,
    as_cases: Annotated[bool, Option("--as-cases", help="Print feedback as cases for eval.")] = False,
    as_csv: Csv = False,
) -> None:
    """List past recalls, newest first.

    Example: memora analytics queries --channel codex --page 2
    """
    only_one({"--json": wants_json() and not as_cases, "--csv": as_csv, "--as-cases": as_cases})
    if as_cases:
        cases = open_memora().analytics.cases(**where, actions=actions)
        size = limit or len(cases)
        for case in cases[(page - 1) * size : page * size]:
            print(dump_json(case))
        if not cases:
            terminal.notice("There are no cases yet. `memora use` and `memora feedback` each make one.")
        return
    size = _PAGE if limit is None else limit
    found = answer(open_memora().analytics.queries(**where, limit=size, page=page, actions=actions))
    if as_csv:
        _print_csv(LoggedRecall._fields, found)
    elif found:
        print_queries(found)
        older = f"Older: --page {page + 1}. " if len(found) == size else ""
        terminal.say((f"{older}Replay one: {command('trace', '--query-id', found[0].query_id[:8])}", "dim"))
    elif page > 1:
        terminal.say(f"There is no page {page}.")
    else:
        print_nothing_logged(filtered=bool(actions or where))


@analytics.command()
def stats(where: StatsFilters) -> None:
    """Count memories by type and status, and see which are used most.

    Example: memora analytics stats --days 30
    """
    stats = answer(open_memora().analytics.stats(**where))
    since, until = stats.date_range
    effectiveness = terminal.figure(stats.retrieval_effectiveness, ".2f")
    terminal.pairs(
        [
            ("Memories", f"{stats.total:,}"),
            ("By type", terminal.counts(stats.by_type).lower()),
            ("By status", terminal.counts(stats.by_status)),
            ("Date range", since and f"{since[:10]} to {until[:10]}"),
            ("Created", stats.created),
            ("Effectiveness", f"{effectiveness} ({stats.used:,} used of {stats.shown:,} shown)"),
        ]
    )
    print_tallies("Most used", stats.most_used)


@app.command()
def feedback(
    query_id: Annotated[str | None, Argument(help=_QUERY_ID)] = None,
    *,
    verdicts: Verdicts,
    listing: Annotated[bool, Option("--list", help="List the verdicts, newest first.")] = False,
    reset: Annotated[bool, Option("--reset", help="Remove the verdicts.")] = False,
    memory: Annotated[
        list[str] | None, Option(help="List or reset only those on this memory.", metavar="URI")
    ] = None,
    by_model: Annotated[bool, Option("--by-model", help="List or reset only a model's verdicts.")] = False,
    yes: options.Yes = False,
) -> None:
    """Say what helped, was wrong or was missed in a recall.

    Similar prompts get better results from then on.

    Example: memora feedback last --wrong team://office/wifi --missed project://pay/refunds
    """
    if query_id in ("list", "reset"):  # as if they were subcommands; no query id is spelled so
        listing, reset, query_id = listing or query_id == "list", reset or query_id == "reset", None
    if bool(verdicts) + listing + reset > 1 or (verdicts and (memory or by_model)):
        raise InputError(
            "give verdicts, --list or --reset, one at a time. --memory and --by-model go with the last two."
        )
    if verdicts and query_id is None:
        raise InputError(f"name the recall by its query id or as last, as in: {_FEEDBACK_EXAMPLE}")
    if query_id is not None and not (verdicts or listing or reset):
        raise InputError(f"give --helped, --wrong or --missed, as in: {_FEEDBACK_EXAMPLE}")
    stored, uris = open_memora().feedback, memory or ()
    if verdicts:
        for given in answer(stored.give(query_id or "", **verdicts)):
            terminal.say((f"{given.verdict.title()}: ", _VERDICT_STYLES[given.verdict]), given.uri)
    elif reset:
        if not (uris or query_id or by_model) and (every := stored.list()):
            confirm(f"Remove all feedback ({count(len(every), 'verdict')})?", yes=yes)
        removed = answer(stored.reset(*uris, query_id=query_id, by_model=by_model))
        terminal.say(f"Removed {count(len(removed), 'verdict')}.")
    else:
        _print_verdicts(answer(stored.list(*uris, query_id=query_id, by_model=by_model)))


def _print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _print_verdicts(verdicts: Sequence[Verdict]) -> None:
    """Print verdicts, each run of them under the prompt of its recall."""
    for query_id, run in groupby(verdicts, lambda given: given.query_id):
        first, *others = run
        prompt = one_line(first.prompt or "(not kept)", 150)
        terminal.pairs([(f"{query_id[:8]}  {terminal.when(first.at)}", prompt)])
        for given in (first, *others):
            remark = " (cited or opened)" if given.inferred else ""
            if given.by_model:
                remark = " (by a model)"
            style = _VERDICT_STYLES[given.verdict]
            terminal.say((f"  {given.verdict:<8}", style), given.uri, (remark, "dim"))
    if not verdicts:
        terminal.say(f"There are no verdicts. To give one: {_FEEDBACK_EXAMPLE}")
