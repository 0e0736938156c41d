"""The page that `memora trace` prints: the answer, then the stages that led to it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell, Part, shortened
from memora_cli.diagnosis import reasons
from memora_cli.recall.result import STAGES, Candidate, Hit, Recall
from memora_cli.settings.schema import Settings
from memora_cli.text.safe import count, one_line, printable

_MOST_LINES = 50
_HEADER = ("Entry", "View", "Pre", "Final", "Rank", "Displayed", "Status", "Cues")
_RIGHT = ("Pre", "Final", "Rank")
_STYLES = {"shown": "green", "used": "bold green", "withheld": "dim"}
_MERGED_ROWS = 5
_STAGE_ROWS = 3
_CUES = 3
_CUES_ROOM = 6
"""What the cues keep where the entries would take all the room."""
_LABEL = 11
_INDENT = 6

Row = tuple[Candidate, Hit | None]


class Extent(NamedTuple):
    """How much of each part a page holds. None is all."""

    explained: int | None
    """Shown memories, in the answer."""
    merged: int | None
    rows: int | None
    """Of each other stage."""


def print_trace(
    recall: Recall, settings: Settings, stage: str | None, k: int | None, *, verbose: bool
) -> None:
    """Print one stage in full, or else the fullest page that keeps to its length."""
    page = _Page(recall, settings, verbose)
    if stage == "episodes":
        lines = page.episodes(in_full=True)
    elif stage:
        lines = page.stages([stage], Extent(explained=None, merged=None, rows=None))
    else:
        for extent in _extents(recall, k):
            lines = page.answer(extent)
            if recall.episode_candidates:
                lines += [*page.episodes(in_full=verbose), Text()]
            lines += page.stages(["query", *STAGES, "merged", "shown"], extent)
            if verbose or len(lines) <= _MOST_LINES:
                break
    terminal.console().print(Text("\n").join(lines), soft_wrap=True)


def _extents(recall: Recall, k: int | None) -> Iterator[Extent]:
    """Yield ever shorter pages. The stages give way first, then the merge, and the answer last."""
    shown, merged = len(recall.shown), k or max(_MERGED_ROWS, len(recall.shown) + 1)
    for rows in range(k or _STAGE_ROWS, 0, -1):
        yield Extent(None, merged, rows)
    for fewer in range(merged - 1, 0, -1):
        yield Extent(None if fewer >= 3 else 6, fewer, 1)
    for explained in range(min(shown, 6) - 1, 0, -1):
        yield Extent(explained, 1, 1)


class _Page:
    """Lays a recall out as lines, so that they can be counted before any is printed."""

    def __init__(self, recall: Recall, settings: Settings, verbose: bool) -> None:
        self._recall, self._settings, self._verbose = recall, settings, verbose
        self._console = terminal.console()
        self._width = self._console.width

    def answer(self, extent: Extent) -> list[Text]:
        recall = self._recall
        explained = recall.shown[: extent.explained]
        miss = next((candidate for candidate in recall.candidates if candidate.status == "withheld"), None)
        explained_miss = miss.id if miss and not recall.shown else None
        if recall.shown:
            lines = self._wrapped((f"Showed {count(len(recall.shown), 'memory')}.", "bold"))
        else:
            lines = self._wrapped((reasons.why_nothing(recall), "bold"))
        for candidate in explained:
            lines += self._wrapped((candidate.uri, "bold"), label=(f"{candidate.score:.2f}", "green"))
            lines += self._explanation(candidate)
        if rest := len(recall.shown) - len(explained):
            lines += self._wrapped((f"--stage shown explains the other {rest}.", "dim"))
        if miss and recall.shown:
            lines += self._wrapped((f"Next: {miss.uri} at {miss.score:.2f} ({miss.detail}).", "dim"))
        elif miss:
            lines += self._explanation(miss)
        remarks = [
            reasons.out_of_order(recall, self._settings) if recall.shown else reasons.raised_bar(recall)
        ]
        judged = filter(reasons.is_held_down_by_feedback, recall.candidates)
        if stopped := [
            candidate.uri
            for candidate in judged
            if candidate.status == "withheld" and candidate.id != explained_miss
        ]:
            remarks.append(f"Held down by feedback: {', '.join(stopped[:3])}.")
        return [*lines, *(line for remark in remarks if remark for line in self._wrapped(remark)), Text()]

    def episodes(self, *, in_full: bool) -> list[Text]:
        """Return the episodes that were quoted and the nearest miss, or all with what speaks for each."""
        recall = self._recall
        withheld = [episode for episode in recall.episode_candidates if episode.status == "withheld"]
        took = recall.timings.get("episodes")
        found = f"{len(recall.episodes)} quoted of {len(recall.episode_candidates)}"
        lines = [_title("Episodes", "did not run" if took is None else f"{found} · {took:.1f} ms")]
        for episode in (*recall.episodes, *(withheld if in_full else withheld[:1])):
            style = _STYLES[episode.status]
            verdict = f"  {episode.detail or episode.status}", style
            lines += self._wrapped([episode.uri, verdict], label=(f"{episode.score:.2f}", style))
            if in_full:
                lines += self._explanation(episode)
        return lines

    def stages(self, stages: Sequence[str], extent: Extent) -> list[Text]:
        """Return the stages' headings and rows, under one header and in the same columns."""
        alone = len(stages) == 1
        found = {stage: self._found(stage) for stage in stages if stage != "query"}
        most = {"merged": extent.merged, "shown": None if alone or self._verbose else 0}
        listed = {stage: rows[: most.get(stage, extent.rows)] for stage, rows in found.items()}
        widths = self._widths([_cells(*row, stage) for stage, rows in listed.items() for row in rows])
        header = [self._row([(name, "bold") for name in _HEADER], widths)] if any(listed.values()) else []
        lines = self._query(whole=alone) if "query" in stages else []
        if not alone:
            lines += [Text(), *header]
        for stage, rows in listed.items():
            lines += [self._heading(stage, len(found[stage]), len(rows)), *(header if alone else ())]
            for candidate, hit in rows:
                lines += self._entry(candidate, hit, stage, widths)
                if stage == "expanded" and hit and (alone or self._verbose):
                    lines += self._wrapped((" → ".join([*hit.cues, candidate.uri]), "dim"), indent=2)
                if stage == "shown" and alone:
                    lines += self._explanation(candidate)
                if stage == "merged" and self._verbose:
                    lines += self._figures(candidate)
        if "shown" in stages:
            if alone and not found["shown"]:
                lines += self._wrapped(reasons.why_nothing(self._recall))
            lines += self._selection()
        if not (alone or self._verbose):
            lines += self._wrapped(("--stage NAME lists a stage in full; --verbose adds raw figures.", "dim"))
        return lines

    def _explanation(self, candidate: Candidate) -> list[Text]:
        lines = self._wrapped(reasons.because(candidate), indent=_INDENT)
        if passage := one_line(reasons.matched_passage(candidate) or ""):
            quoted = (
                passage if self._verbose else shortened(passage, self._width - _INDENT - len('Passage: ""'))
            )
            lines += self._wrapped((f'Passage: "{quoted}"', "dim"), indent=_INDENT)
        return lines

    def _query(self, *, whole: bool) -> list[Text]:
        recall, reading = self._recall, self._recall.reading
        whole = whole or self._verbose
        asked = one_line(recall.prompt, 300) or "(not kept)"
        in_parts = reading.windows not in ((), (one_line(recall.prompt),))
        steps = [step for step in ("load", "query", "rewrite", "embed") if step in recall.timings]
        about = [reading.intent, reading.period, None if whole else str(recall.scope)]
        rows = [
            ("Action" if recall.action else "Prompt", asked),
            *(("Searched", window) for window in reading.windows if in_parts and whole),
            ("Words", " ".join(reading.words)),
            ("Intent", " · ".join(filter(None, about))),
        ]
        if whole:
            timings = " · ".join(f"{step} {recall.timings[step]:.1f} ms" for step in steps)
            rows += [("Scope", str(recall.scope)), ("Timings", timings)]
        else:
            rows = [(label, shortened(value, self._width - _LABEL)) for label, value in rows]
        heading = _title("Query", f"{recall.query_id} · {recall.elapsed_ms:.0f} ms in all")
        return [heading, *self._pairs(rows)]

    def _found(self, stage: str) -> list[Row]:
        if stage in STAGES:
            found = [candidate for candidate in self._recall.candidates if stage in candidate.hits]
            return [
                (candidate, candidate.hits[stage])
                for candidate in sorted(found, key=lambda candidate: -candidate.hits[stage].score)
            ]
        ranked = self._recall.shown if stage == "shown" else self._recall.candidates
        return [
            (candidate, candidate.lead and candidate.lead._replace(cues=candidate.cues))
            for candidate in ranked
        ]

    def _heading(self, stage: str, found: int, listed: int) -> Text:
        took = self._recall.timings.get("select" if stage == "shown" else stage)
        cut = f" · the best {listed}" if 0 < listed < found else ""
        return _title(stage.title(), "did not run" if took is None else f"{found} · {took:.1f} ms{cut}")

    def _widths(self, rows: Sequence[Sequence[str]]) -> list[int]:
        """Return each column's width. The entries and the cues share what the others leave."""
        entry, *fixed, _ = (max(map(cell_len, column)) for column in zip(_HEADER, *rows, strict=True))
        room = self._width - sum(fixed) - (len(_HEADER) - 1)
        entry = max(len("Entry"), min(entry, room - max(_CUES_ROOM, room // 3 if entry > room else 0)))
        return [entry, *fixed, max(len("Cues"), room - entry)]

    def _entry(self, candidate: Candidate, hit: Hit | None, stage: str, widths: Sequence[int]) -> list[Text]:
        uri, *middle, status, cues = _cells(candidate, hit, stage)
        above = [Text(uri)] if self._verbose and cell_len(uri) > widths[0] else []
        entry = "" if above else _end(uri, widths[0])
        cells = [(cell, "") for cell in (entry, *middle)]
        return [
            *above,
            self._row([*cells, (status, _STYLES[status]), (shortened(cues, widths[-1]), "")], widths),
        ]

    def _row(self, cells: Sequence[tuple[str, str]], widths: Sequence[int]) -> Text:
        line = Text(" ").join(
            Text.assemble((text.rjust(width) if name in _RIGHT else set_cell_size(text, width), style))
            for name, (text, style), width in zip(_HEADER, cells, widths, strict=True)
        )
        line.rstrip()
        return line

    def _figures(self, candidate: Candidate) -> list[Text]:
        evidence = f"{sum(candidate.evidence.values()):.1f}: {_itemised(candidate.evidence, 1)}"
        rows = [
            ("Verdict", candidate.detail or candidate.status),
            ("Evidence", evidence),
            ("Features", _itemised(candidate.features, 2)),
            ("Parts", _itemised(candidate.parts, 2)),
        ]
        return self._pairs([(f"  {label}", value) for label, value in rows])

    def _selection(self) -> list[Text]:
        recall, routing = self._recall, self._recall.routing
        selected = [
            f"{len(recall.shown)} of {count(len(recall.candidates), 'candidate')}",
            f"threshold {recall.threshold:.2f}",
            f"budget {recall.budget_used} of {routing.budget_chars} characters",
        ]
        reranked = recall.reranker and f"{recall.reranker} · {recall.timings.get('rerank', 0):.1f} ms"
        bar = f"{sum(recall.bar.values()):.1f}: {_itemised(recall.bar, 1)} (model {recall.model})"
        return self._pairs(
            [
                ("Preset", "; ".join([f"{routing.resolved} ({routing.mode} routing)", *routing.reasons])),
                ("Selected", " · ".join(selected)),
                ("Reranker", " · ".join([reranked or "none", count(recall.llm_calls, "LLM call")])),
                ("Bar", bar if self._verbose and recall.bar else ""),
                *(("Downgrade", (reason, "yellow")) for reason in recall.downgrades),
                *(("Remark", remark) for remark in recall.remarks),
            ]
        )

    def _pairs(self, rows: Sequence[tuple[str, Part]]) -> list[Text]:
        return [
            line
            for label, value in rows
            if value
            for line in self._wrapped(value, label=(label, "dim"), indent=_LABEL)
        ]

    def _wrapped(self, cell: Cell, *, label: tuple[str, str] | None = None, indent: int = 0) -> list[Text]:
        """Return text wrapped to the page, indented, with a label in the margin of its first line."""
        indent = indent or (_INDENT if label else 0)
        text, style = label or ("", "")
        lines = terminal.text(cell).wrap(self._console, max(10, self._width - indent), overflow="fold")
        for line in lines:
            line.rstrip()
        return [
            Text.assemble((("" if at else text).ljust(indent), style), line) for at, line in enumerate(lines)
        ]


def _cells(candidate: Candidate, hit: Hit | None, stage: str) -> list[str]:
    cues = hit.cues if hit and stage != "expanded" else candidate.cues
    return [
        printable(candidate.uri),
        hit.view if hit else "",
        f"{hit.score:.2f}" if hit else "",
        f"{candidate.score:.2f}",
        str(candidate.rank),
        "no" if candidate.status == "withheld" else "yes",
        candidate.status,
        one_line(" ".join(cues[:_CUES])),
    ]


def _title(title: str, remark: str) -> Text:
    return terminal.text([(title, "bold cyan"), (f"  {remark}", "dim")])


def _itemised(amounts: Mapping[str, float], digits: int) -> str:
    largest = sorted(amounts.items(), key=lambda pair: -abs(pair[1]))
    return " ".join(f"{name}={amount:.{digits}f}" for name, amount in largest if round(amount, digits))


def _end(uri: str, cells: int) -> str:
    """Return as much of a URI's end as fits, since that is what tells it from its neighbours."""
    return uri if cell_len(uri) <= cells else "…" + set_cell_size(uri[::-1], cells - 1).rstrip()[::-1]
