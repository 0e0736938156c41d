"""The page that `memora analytics` prints."""

import math
from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import MISSING, Cell, Column, bar, figure, sparkline
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.diagnosis.report import ChannelFigures, PeriodFigures, Report
    from memora_cli.store.usage import LoggedRecall, MemoryUsage

_HOW_TO_FILL = (
    "Every `memora recall` is logged, and so is each prompt of an agent after `memora agent connect`. "
    "When a shown memory helps, `memora use QUERY_ID URI` counts it."
)

_CHANNEL_COLUMNS = [
    "Shown",
    "Used",
    "Created",
    "Updated",
    "Deleted",
    "Used\np25",
    "Unused\np75",
    "Separation",
]
_SPARKLINE_CELLS = 45
_BAR_CELLS = 24


def print_report(report: "Report", *, filtered: bool) -> None:
    periods = [report, report.previous] if report.previous else [report]
    if not any(period.queries or period.cost.tokens or period.actions for period in periods):
        print_nothing_logged(f" from {_span(report)}", filtered=filtered)
        return
    terminal.heading("Recall for prompts", _span(report), first=True)
    _side_by_side(periods, _totals)
    terminal.heading("Cost", "estimated tokens that memora added to contexts")
    _side_by_side(periods, _cost)
    if report.learning:
        terminal.paragraph(f"Apart from that, learning in the background: {report.learning}.")
    print_tallies("Costliest memories", report.costliest)
    _channels(report)
    if report.queries:
        _days(report)
        _histogram(report)
        _memories(report)
        terminal.heading("Recent queries", "more: memora analytics queries")
        print_queries(report.recent)
    _actions(report)
    if report.queries or report.actions:
        _advice(report)


def print_nothing_logged(when: str = "", *, filtered: bool) -> None:
    terminal.paragraph(
        f"No recall{when} passes these filters. `memora analytics queries` lists every prompt."
        if filtered
        else f"No recall was logged{when}. {_HOW_TO_FILL}"
    )


def print_queries(queries: Sequence["LoggedRecall"]) -> None:
    numbers = [Column(name, right=True) for name in ("ms", "Shown", "Used")]
    terminal.table(
        ["Query", "When", "Channel", *numbers, "Prompt"],
        [
            [
                (query.query_id[:8], "dim"),
                f"{datetime.fromisoformat(query.at).astimezone():%m-%d %H:%M}",
                query.channel,
                f"{query.elapsed_ms:.0f}",
                ("skip", "yellow") if query.outcome == "skipped" else str(query.shown),
                str(query.used),
                ("(not kept)", "dim") if query.prompt is None else one_line(query.prompt, 48),
            ]
            for query in queries
        ],
        gap=1,
    )


def print_tallies(heading: str, tallies: Sequence["MemoryUsage"]) -> None:
    if tallies:
        terminal.heading(heading)
        names = "tokens", "shown", "used", "helped", "wrong"
        rows = [[*(figure(getattr(tally, name)) for name in names), tally.uri] for tally in tallies]
        terminal.table([*(Column(name.title(), right=True) for name in names), "Memory"], rows, gap=1)


def _span(figures: "PeriodFigures") -> str:
    return " to ".join(f"{end.astimezone():%Y-%m-%d}" for end in (figures.since, figures.until) if end)


def _side_by_side(
    periods: Sequence["PeriodFigures"], column_of: Callable[["PeriodFigures"], dict[str, str]]
) -> None:
    """Print a column of figures for each period. A row that is empty for all is left out."""
    columns = [column_of(figures) for figures in periods]
    rows: list[list[Cell]] = []
    for label in columns[0]:
        if any(column[label] for column in columns):
            rows.append([(label, "dim"), *(column[label] or MISSING for column in columns)])
    headings = ["This period", f"Before: {_span(periods[1])}"] if len(periods) > 1 else [""]
    terminal.table(["", *headings], rows)


def _totals(figures: "PeriodFigures") -> dict[str, str]:
    shown, used = figure(figures.shown), figure(figures.used)
    latency = (
        f"p50 {figure(figures.latency_p50_ms, '.0f')} ms, p95 {figure(figures.latency_p95_ms, '.0f')} ms"
    )
    return {
        "Queries": figure(figures.queries),
        "Merged": figure(figures.merged),
        "Shown": f"{shown} ({figures.shown / figures.queries:.1f} a query)" if figures.queries else shown,
        "Used": f"{used} ({figures.used / figures.shown:.0%} of shown)" if figures.shown else used,
        "Latency": latency if figures.queries else MISSING,
        "Skipped": figure(figures.skipped),
        "Degraded": figure(figures.degraded),
        "Presets": ", ".join(f"{name} {number:,}" for name, number in figures.presets.items()) or MISSING,
        "LLM calls": figure(figures.llm_calls),
        "Feedback": _counts(figures.feedback),
        "By a model": _counts(figures.model_feedback) if any(figures.model_feedback.values()) else "",
        "Episodes": _counts(figures.episodes) if figures.episodes["shown"] else "",
    }


def _cost(figures: "PeriodFigures") -> dict[str, str]:
    cost = figures.cost
    kinds = ", ".join(f"{kind} {tokens:,}" for kind, tokens in cost.by_kind.items() if tokens)
    return {
        "A session": f"{figure(cost.tokens_per_session)} ({count(cost.sessions, 'session')})",
        "A day": f"{figure(cost.tokens_per_day)} ({count(len(cost.by_day), 'day')} in use)",
        "In all": f"{cost.tokens:,} ({kinds})" if kinds else "0",
        "Spared": f"{cost.spared_tokens:,} (loaded already)",
    }


def _counts(by_name: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in by_name.items())


def _channels(report: "Report") -> None:
    before = {row.channel: row for row in report.previous.channels} if report.previous else {}
    rows: list[list[Cell]] = []
    for channel in report.channels:
        rows.append([channel.channel, *_channel_cells(channel)])
        if earlier := before.pop(channel.channel, None):
            rows.append([(cell, "dim") for cell in ("  before", *_channel_cells(earlier))])
    rows += [
        [(cell, "dim") for cell in (f"{name} before", *_channel_cells(row))] for name, row in before.items()
    ]
    if not rows:
        return
    terminal.heading("Channels")
    terminal.table(["Channel", *(Column(name, right=True) for name in _CHANNEL_COLUMNS)], rows, gap=1)


def _channel_cells(channel: "ChannelFigures") -> list[str]:
    counts = channel.shown, channel.used, channel.created, channel.updated, channel.deleted
    verdict = figure(channel.separation, "+.2f")
    if channel.status != "measured" and channel.queries:
        verdict = channel.status.replace("_", " ")
    return [*map(figure, counts), figure(channel.used_p25, ".2f"), figure(channel.unused_p75, ".2f"), verdict]


def _days(report: "Report") -> None:
    assert report.since and report.until
    first = report.since.astimezone().date()
    days = (report.until.astimezone().date() - first).days + 1
    step = math.ceil(days / _SPARKLINE_CELLS)
    terminal.heading("By day" if step == 1 else f"By {step} days", "oldest first")
    series = {
        "Queries": {day.date: day.queries for day in report.daily},
        "Shown": {day.date: day.shown for day in report.daily},
        "Used": {day.date: day.used for day in report.daily},
        "Tokens": report.cost.by_day,
    }
    rows: list[tuple[str, Cell]] = []
    for name, by_day in series.items():
        cells = [0] * math.ceil(days / step)
        for day, number in by_day.items():
            cells[(date.fromisoformat(day) - first).days // step] += number
        rows.append((name, [(sparkline(cells), "cyan"), (f"  up to {max(cells):,}", "dim")]))
    terminal.pairs(rows)


def _histogram(report: "Report") -> None:
    bands = report.histogram
    if not bands:
        return
    most = max(max(band.used, band.ignored) for band in bands)
    rows: list[list[Cell]] = [
        [
            f"{band.score:.2f}+",
            figure(band.used),
            (bar(band.used, most, _BAR_CELLS), "green"),
            figure(band.ignored),
            (bar(band.ignored, most, _BAR_CELLS, "░"), "yellow"),
        ]
        for band in reversed(bands)
    ]
    above = sum(band.reaches(report.threshold) for band in bands)
    rows.insert(above, [(f"{report.threshold:.2f} ", "bold"), "", ("── threshold ──", "bold"), "", ""])
    terminal.heading("Scores", "on channels that report use")
    terminal.table(["Score", Column("Used", right=True), "", Column("Ignored", right=True), ""], rows, gap=1)


def _memories(report: "Report") -> None:
    print_tallies("Noisiest memories", report.noisiest)
    if report.never_shown:
        terminal.heading("Never shown", f"{count(report.never_shown_total, 'memory')}, most important first")
        for memory in report.never_shown:
            terminal.say(memory.uri)


def _actions(report: "Report") -> None:
    before = report.previous.actions if report.previous else []
    rows: list[list[Cell]] = [
        [(cell, style) for cell in (f"{channel}{suffix}", kind, *map(figure, counts), f"{latency:.0f}")]
        for actions, suffix, style in ((report.actions, "", ""), (before, " before", "dim"))
        for channel, kind, *counts, latency in actions
    ]
    if rows:
        terminal.heading("Recall for actions", "more: memora analytics queries --actions")
        numbers = [Column(name, right=True) for name in ("Logged", "Shown", "Used", "p50 ms")]
        terminal.table(["Channel", "Action", *numbers], rows)


def _advice(report: "Report") -> None:
    terminal.heading("Advice", "change one thing, then look again with --compare" if report.advice else "")
    for number, advice in enumerate(report.advice, 1):
        terminal.table(["", ""], [(f"{number}.", advice.text)], gap=1)
        terminal.say("   ", (advice.command, "bold"))
    if not report.advice:
        terminal.say("Nothing calls for a change. It is normal for most prompts to bring nothing.")
