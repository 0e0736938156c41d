"""Printing for people. Text is never markup and never an escape, and Rich is imported only when it prints."""

import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from memora_cli.text.safe import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress
    from rich.text import Text

Part = str | tuple[str, str]
"""Text, or text and its style."""
Cell = Part | list[Part] | int

_SECONDS_BETWEEN_LINES = 5.0
_BREAK = "\x1f"
"""White space to Rich, and of no width. Rich breaks lines only at white space, which Chinese lacks."""
_GLUE = "\ufdd0"
"""Stands for a space at which Rich must not break a line. Unicode reserves it for such internal use."""
_BETWEEN_HAN = r"(?<=[\u2e80-\u9fff\uff00-\uffef])(?<![（「『《“])(?=[^\s，。、；：！？）」』》”’…])"
_PASTED = re.compile(r"(`memora [^`\n]*`|://[^\s，。、；：！？（）]+)")
"""Suggested commands and the paths of URIs, which stay on one line so that they can be copied."""
_FIGURE = re.compile(r"[-+–]?[\d,.]*%?")
MISSING = "–"

_bars: list["Progress"] = []


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    class Quiet(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    return Quiet(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(cell: Cell, *, wraps: bool = False) -> "Text":
    """Return a cell as Rich's text. One that `wraps` is marked with where it may break, for `draw`."""
    from rich.text import Text

    assembled = Text()
    for part in cell if isinstance(cell, list) else [cell]:
        if isinstance(part, int):
            part = figure(part)
        words, style = (part, "") if isinstance(part, str) else part
        assembled.append(_with_breaks(printable(words)) if wraps else printable(words), style)
    return assembled


def _with_breaks(words: str) -> str:
    pieces = _PASTED.split(words)
    for at, piece in enumerate(pieces):
        if at % 2:  # `split` puts each match between two pieces of prose
            pieces[at] = piece.replace(" ", _GLUE)
        elif not piece.isascii():
            pieces[at] = re.sub(_BETWEEN_HAN, _BREAK, piece)
    return "".join(pieces)


def draw(renderable: "RenderableType") -> None:
    """Print anything that Rich can, without the spaces that it pads lines with."""
    from rich.segment import Segment, Segments

    _end_progress()
    screen = console()
    segments: list[Segment] = []
    for rendered in Segment.split_lines(screen.render(renderable)):
        line = [Segment(words.replace(_BREAK, "").replace(_GLUE, " "), style) for words, style, _ in rendered]
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
        segments += [*line, Segment.line()]
    screen.print(Segments(segments), end="", crop=False)


def say(*parts: Part) -> None:
    """Print one line, left unbroken so that a URI or a command in it can be copied."""
    _end_progress()
    console().print(text(list(parts)), soft_wrap=True)


def paragraph(*parts: Part, indent: int = 0) -> None:
    """Print prose, wrapped at the terminal's width. The terminal itself wraps a longer URI or command."""
    from rich.padding import Padding

    prose = text(list(parts), wraps=True)
    if _widest_pasted([prose]) > console().width - indent:
        say(" " * indent, *parts)
    else:
        draw(Padding(prose, (0, 0, 0, indent), expand=False))


def aside(message: str) -> None:
    """Print prose that leads up to a question. Like the question, it goes to stderr."""
    _end_progress()
    console(stderr=True).print(text(f"\n{message}"))


def heading(title: str, remark: str = "", *, first: bool = False) -> None:
    say("" if first else "\n", (title, "bold cyan"), (f"  {remark}" if remark else "", "dim"))


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, gap: int = 2) -> None:
    """Print a table, with figures aligned right. Where it doesn't fit, its widest columns wrap."""
    from rich.table import Table

    cells = [[text(cell, wraps=True) for cell in row] for row in rows]
    if not cells:
        return
    grid = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, show_header=any(headings))
    for at, name in enumerate(headings):
        column = [row[at] for row in cells]
        justify: Any = "right" if all(_FIGURE.fullmatch(cell.plain) for cell in column) else "left"
        grid.add_column(text(name), justify=justify, overflow="fold", min_width=_widest_pasted(column))
    for row in cells:
        grid.add_row(*row)
    draw(grid)


def _widest_pasted(cells: Iterable["Text"]) -> int:
    """Return the width of the widest URI or suggested command."""
    from rich.cells import cell_len

    words = [word for cell in cells for word in cell.plain.split()]
    return max((cell_len(word) for word in words if "://" in word or _GLUE in word), default=0)


def pairs(rows: Iterable[tuple[str, Cell | None]]) -> None:
    """Print labels and their values. A row without a value, or with a count of 0, is left out."""
    table(["", ""], [((label, "dim"), value) for label, value in rows if value])


def side_by_side(columns: Mapping[str, Mapping[str, str]]) -> None:
    """Print columns of labelled values, under their names if there are several. Empty rows are left out."""
    rows: list[list[Cell]] = []
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        if any(values := [column.get(label) for column in columns.values()]):
            rows.append([(label, "dim"), *(value or MISSING for value in values)])
    table(["", *columns] if len(columns) > 1 else ["", ""], rows)


def problems(found: Iterable[str]) -> None:
    for problem in found:
        paragraph(("problem: ", "yellow"), problem)


def shortened(line: str, cells: int) -> str:
    """Return as much of a line's start as fits so many terminal cells."""
    from rich.cells import cell_len, set_cell_size

    line = printable(line)
    return line if cell_len(line) <= cells else set_cell_size(line, max(1, cells - 1)).rstrip() + "…"


def when(moment: datetime | str | None) -> str:
    """Spell a moment in local time, to the minute."""
    return f"{datetime.fromisoformat(str(moment)).astimezone():%Y-%m-%d %H:%M}" if moment else ""


def utc(moment: datetime | None) -> str | None:
    """Spell a stored time, and a date that was given without one as that date."""
    return f"{moment:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC") if moment else None


def size(number: int) -> str:
    """Spell bytes, as `195 MB`."""
    from rich.filesize import decimal

    return decimal(number, precision=0 if number < 10**9 else 1)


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


def _start_progress(task: str) -> None:
    from rich.markup import escape
    from rich.progress import Progress

    _end_progress()
    bar = Progress(console=console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(escape(printable(task)), total=None)
    bar.start()
    _bars.append(bar)


def _end_progress() -> None:
    while _bars:
        _bars.pop().stop()


def figure(value: float | None, spelling: str = ",") -> str:
    return MISSING if value is None else format(value, spelling)


def counts(by_name: Mapping[str, int]) -> str:
    """Spell those counts that are not zero, as `3 active, 1 archived`."""
    return ", ".join(f"{number:,} {name}" for name, number in by_name.items() if number)
