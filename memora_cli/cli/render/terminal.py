"""Printing for people. Text is never markup and never an escape, and Rich is imported only when it prints."""

import math
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from memora_cli.text.safe import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress
    from rich.table import Table
    from rich.text import Text

Part = str | tuple[str, str]
"""Text, or text and its style."""
Cell = Part | list[Part]

_SECONDS_BETWEEN_LINES = 5.0
_BREAK = "\x1f"
"""White space to Rich, and of no width. Rich breaks lines only at white space, which Chinese lacks."""
_BETWEEN_HAN = r"(?<=[\u2e80-\u9fff\uff00-\uffef])(?<![（「『《“])(?=[^\s，。、；：！？）」』》”’…])"
_bars: list["Progress"] = []


class Column(NamedTuple):
    name: str
    right: bool = False
    share: int | None = None
    """A column with a share wraps, and gives way in that proportion. One without keeps its width."""
    whole: bool = False
    """For a first column of URIs: rather than wrap, each gets a line of its own above the rest of its row."""


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    class Quiet(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    return Quiet(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(cell: Cell, *, wraps: bool = False) -> "Text":
    """Return a cell as Rich's text. One that `wraps` may break between Chinese characters, in `draw`."""
    from rich.text import Text

    parts = [
        (part, "") if isinstance(part, str) else part for part in (cell if isinstance(cell, list) else [cell])
    ]
    parts = [(printable(words), style) for words, style in parts]
    if wraps:
        parts = [
            (words if words.isascii() else re.sub(_BETWEEN_HAN, _BREAK, words), style)
            for words, style in parts
        ]
    return Text.assemble(*parts)


def draw(renderable: "RenderableType") -> None:
    """Print anything that Rich can, without the spaces that it pads lines with."""
    from rich.segment import Segment, Segments

    _end_progress()
    screen = console()
    segments: list[Segment] = []
    for rendered in screen.render_lines(renderable, pad=False):
        line = [Segment(segment.text.replace(_BREAK, ""), segment.style) for segment in rendered]
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
        segments += [*line, Segment.line()]
    screen.print(Segments(segments), end="")


def say(*parts: Part) -> None:
    """Print one line, left unbroken so that a URI or a command in it can be copied."""
    _end_progress()
    console().print(text(list(parts)), soft_wrap=True)


def paragraph(*parts: Part, indent: int = 0) -> None:
    """Print prose, wrapped at the terminal's width."""
    from rich.padding import Padding

    draw(Padding(text(list(parts), wraps=True), (0, 0, 0, indent), expand=False))


def aside(message: str) -> None:
    """Print prose that leads up to a question. Like the question, it goes to stderr."""
    _end_progress()
    console(stderr=True).print(text(f"\n{message}"))


def heading(title: str, remark: str = "", *, first: bool = False) -> None:
    say("" if first else "\n", (title, "bold cyan"), (f"  {remark}" if remark else "", "dim"))


def table(columns: Sequence[Column | str], rows: Iterable[Sequence[Cell]], *, gap: int = 2) -> None:
    """Print a table. Nothing is cut off: a cell that doesn't fit wraps."""
    specs = [Column(column) if isinstance(column, str) else column for column in columns]
    cells = [
        [
            text(cell, wraps=bool(spec.share) and not spec.whole)
            for spec, cell in zip(specs, row, strict=False)
        ]
        for row in rows
    ]
    room = console().width - gap * (len(specs) - 1)
    widths, has_header = _widths(specs, cells, room), any(spec.name for spec in specs)
    if not specs[0].whole or all(row[0].cell_len <= widths[0] for row in cells):
        draw(_grid(specs, widths, cells, gap, header=has_header))
        return
    rests = [[text(""), *row[1:]] for row in cells]
    widths = _widths(specs, rests, room)
    draw(_grid(specs, widths, [], gap, header=has_header))
    for row, rest in zip(cells, rests, strict=True):
        console().print(row[0], soft_wrap=True)
        draw(_grid(specs, widths, [rest], gap, header=False))


def pairs(rows: Iterable[tuple[str, Cell | None]]) -> None:
    """Print labels and their values. A row without a value is left out."""
    table(["", Column("", share=1)], [((label, "dim"), value) for label, value in rows if value])


def size(number: float) -> str:
    """Spell bytes, as `195 MB`."""
    for unit in ("bytes", "kB", "MB"):
        if number < 999.5:
            return f"{number:.0f} {unit}"
        number /= 1000
    return f"{number:.1f} GB"


def notice(message: str) -> None:
    complain("note", message)


def complain(label: str, message: str) -> None:
    _end_progress()
    if sys.stderr.isatty():
        style = "yellow" if label == "note" else "bold red"
        console(stderr=True).print(text([(f"{label}:", style), f" {message}"]), soft_wrap=True)
    else:
        print(f"{label}: {printable(message)}", file=sys.stderr)


class Reporter:
    """Notices and progress on stderr: a bar at a terminal, and elsewhere a line every few seconds."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._shares: dict[str, float] = {}
        self._task: str | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _end_progress()

    def notify(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            notice(message)

    def progress(self, task: str, done: int, total: int | None) -> None:
        """Show progress that never runs backwards. A task that starts over after its end shows no share."""
        share = None
        if total and (self._shares.get(task, 0) < 1 or done >= total):
            share = self._shares[task] = max(self._shares.get(task, 0), min(done / total, 1))
        if sys.stderr.isatty():
            if task != self._task or not _bars:
                _start_progress(task)
            _bars[0].update(_bars[0].task_ids[0], completed=share or 0, total=None if share is None else 1)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(printable(task) + ("…" if share is None else f": {share:.0%}"), file=sys.stderr)
        self._task = task


def _grid(
    specs: Sequence[Column],
    widths: Sequence[int],
    cells: Sequence[Sequence["Text"]],
    gap: int,
    *,
    header: bool,
) -> "Table":
    from rich.table import Table

    grid = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, show_header=header)
    for spec, width in zip(specs, widths, strict=True):
        grid.add_column(
            text(spec.name), justify="right" if spec.right else "left", overflow="fold", width=width
        )
    for row in cells:
        grid.add_row(*row)
    return grid


def _widths(specs: Sequence[Column], cells: Sequence[Sequence["Text"]], room: int) -> list[int]:
    """Return each column's natural width, less what the wrapping ones must give up for the table to fit."""
    from rich.cells import cell_len

    widths = [
        max(
            cell_len(line)
            for value in (spec.name, *(row[at].plain for row in cells))
            for line in value.split("\n")
        )
        for at, spec in enumerate(specs)
    ]
    widths = [max(1, min(width, room)) for width in widths]
    shares = {at: spec.share for at, spec in enumerate(specs) if spec.share}
    while sum(widths) > room:
        yielding = [at for at in shares if widths[at] > max(4, len(specs[at].name))] or list(
            range(len(specs))
        )
        widest = max(yielding, key=lambda at: widths[at] / shares.get(at, 1))
        if widths[widest] <= 2:
            break
        widths[widest] -= 1
    return widths


def _start_progress(task: str) -> None:
    from rich import progress

    _end_progress()
    columns: list[Any] = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    columns += [progress.TaskProgressColumn(), progress.TimeRemainingColumn()]
    bar = progress.Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(printable(task), total=None)
    bar.start()
    _bars.append(bar)


def _end_progress() -> None:
    while _bars:
        _bars.pop().stop()


MISSING = "–"

_LEVELS = "·▁▂▃▄▅▆▇█"


def figure(value: float | None, spelling: str = ",") -> str:
    return MISSING if value is None else format(value, spelling)


def sparkline(values: Sequence[int]) -> str:
    """Draw values in one line. Only a zero is drawn as a dot."""
    most = max(values, default=0) or 1
    return "".join(_LEVELS[math.ceil(value / most * (len(_LEVELS) - 1))] for value in values)


def bar(value: int, most: int, width: int, block: str = "█") -> str:
    """Draw a value as a bar. Anything above zero gets at least one block."""
    return block * math.ceil(value / (most or 1) * width)
