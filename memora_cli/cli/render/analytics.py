"""The page that `memora analytics` prints."""

import math
from collections.abc import Iterable, Sequence
from datetime import date

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import MISSING, Cell, figure
from memora_cli.diagnosis.report import PeriodFigures, Report
from memora_cli.store.usage import LoggedRecall, MemoryUsage
from memora_cli.text.safe import count, one_line

_HOW_TO_FILL = (
    "Every `memora recall` is logged, and so is each prompt of an agent after `memora agent connect`. "
    "When a shown memory helps, `memora use QUERY_ID URI` counts it."
)
_LEVELS = "·▁▂▃▄▅▆▇█"
"""Of a sparkline. Only a zero is drawn as a dot."""
_SPARKLINE_CELLS = 45
_BAR_CELLS = 24


def print_report(report: Report, *, filtered: bool) -> None:
    periods: dict[str, PeriodFigures] = {"This period": report}
    if report.previous:
        periods[f"Before: {_span(report.previous)}"] = report.previous
    if not any(period.queries or period.cost.tokens or period.actions for period in periods.values()):
        print_nothing_logged(f" from {_span(report)}", filtered=filtered)
        return
    terminal.heading("Recall for prompts", _span(report), first=True)
    terminal.side_by_side({name: _totals(figures) for name, figures in periods.items()})
    terminal.heading("Cost", "estimated tokens that memora added to contexts")
    terminal.side_by_side({name: _cost(figures) for name, figures in periods.items()})
    if report.learning:
        terminal.paragraph(f"Apart from that, learning in the background: {report.learning}.")
    print_tallies("Costliest memories", report.costliest)
    _channels(periods.values())
    if report.queries:
        _days(report)
        _histogram(report)
        print_tallies("Noisiest memories", report.noisiest)
        if report.never_shown:
            terminal.heading(
                "Never shown", f"{count(report.never_shown_total, 'memory')}, most important first"
            )
            terminal.say("\n".join(memory.uri for memory in report.never_shown))
        terminal.heading("Recent queries", "more: memora analytics queries")
        print_queries(report.recent)
    _actions(periods.values())
    if report.queries or report.actions:
        _advice(report)


def print_nothing_logged(when: str = "", *, filtered: bool) -> None:
    terminal.paragraph(
        f"No recall{when} passes these filters. `memora analytics queries` lists every prompt."
        if filtered
        else f"No recall was logged{when}. {_HOW_TO_FILL}"
    )


def print_queries(queries: Sequence[LoggedRecall]) -> None:
    rows: list[list[Cell]] = []
    for query in queries:
        asked = (query.query_id[:8], terminal.when(query.at)[5:], query.channel)
        shown: Cell = ("skip", "yellow") if query.outcome == "skipped" else query.shown
        rows.append(
            [*asked, round(query.elapsed_ms), shown, query.used, one_line(query.prompt or "(not kept)", 48)]
        )
    terminal.table(["Query", "When", "Channel", "ms", "Shown", "Used", "Prompt"], rows, gap=1)


def print_tallies(heading: str, tallies: Sequence[MemoryUsage]) -> None:
    if tallies:
        terminal.heading(heading)
        rows = [(row.tokens, row.shown, row.used, row.helped, row.wrong, row.uri) for row in tallies]
        terminal.table(["Tokens", "Shown", "Used", "Helped", "Wrong", "Memory"], rows, gap=1)


def _span(figures: PeriodFigures) -> str:
    return " to ".join(f"{end.astimezone():%Y-%m-%d}" for end in (figures.since, figures.until) if end)


def _totals(figures: PeriodFigures) -> dict[str, str]:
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
        "Presets": terminal.counts(figures.presets) or MISSING,
        "LLM calls": figure(figures.llm_calls),
        "Feedback": _counts(figures.feedback),
        "By a model": _counts(figures.model_feedback) if any(figures.model_feedback.values()) else "",
        "Episodes": _counts(figures.episodes) if figures.episodes["shown"] else "",
    }


def _cost(figures: PeriodFigures) -> dict[str, str]:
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


def _channels(periods: Iterable[PeriodFigures]) -> None:
    rows: list[list[Cell]] = []
    for period, suffix in zip(periods, ("", " before"), strict=False):
        for row in period.channels:
            counts = row.shown, row.used, row.created, row.updated, row.deleted
            quartiles = figure(row.used_p25, ".2f"), figure(row.unused_p75, ".2f")
            separation = figure(row.separation, "+.2f")
            if row.status != "measured" and row.queries:
                separation = row.status.replace("_", " ")
            rows.append([row.channel + suffix, *counts, *quartiles, separation.rjust(len("Separation"))])
    if rows:
        terminal.heading("Channels")
        counted = ["Shown", "Used", "Created", "Updated", "Deleted"]
        terminal.table(["Channel", *counted, "Used\np25", "Unused\np75", "Separation"], rows, gap=1)


def _days(report: Report) -> None:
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
        line = "".join(_LEVELS[_scaled(cell, max(cells), len(_LEVELS) - 1)] for cell in cells)
        rows.append((name, [(line, "cyan"), (f"  up to {max(cells):,}", "dim")]))
    terminal.pairs(rows)


def _histogram(report: Report) -> None:
    bands = report.histogram
    if not bands:
        return
    most = max(max(band.used, band.ignored) for band in bands)
    rows: list[list[Cell]] = []
    for score, used, ignored in reversed(bands):
        bars = "█" * _scaled(used, most, _BAR_CELLS), "░" * _scaled(ignored, most, _BAR_CELLS)
        rows.append([f"{score:.2f}+", used, (bars[0], "green"), ignored, (bars[1], "yellow")])
    above = sum(band.reaches(report.threshold) for band in bands)
    rows.insert(above, [(f"{report.threshold:.2f} ", "bold"), "", ("── threshold ──", "bold"), "", ""])
    terminal.heading("Scores", "on channels that report use")
    terminal.table(["Score", "Used", "", "Ignored", ""], rows, gap=1)


def _scaled(value: int, most: int, steps: int) -> int:
    """Return a value's size in a chart. Anything above zero gets at least one step."""
    return math.ceil(value / (most or 1) * steps)


def _actions(periods: Iterable[PeriodFigures]) -> None:
    rows: list[list[Cell]] = []
    for period, suffix in zip(periods, ("", " before"), strict=False):
        for channel, kind, queries, shown, used, latency in period.actions:
            rows.append([channel + suffix, kind, queries, shown, used, round(latency)])
    if rows:
        terminal.heading("Recall for actions", "more: memora analytics queries --actions")
        terminal.table(["Channel", "Action", "Logged", "Shown", "Used", "p50 ms"], rows)


def _advice(report: Report) -> None:
    terminal.heading("Advice", "change one thing, then look again with --compare" if report.advice else "")
    for number, advice in enumerate(report.advice, 1):
        terminal.table(["", ""], [(f"{number}.", advice.text)], gap=1)
        terminal.say("   ", (advice.command, "bold"))
    if not report.advice:
        terminal.say("Nothing calls for a change. It is normal for most prompts to bring nothing.")
