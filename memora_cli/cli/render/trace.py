"""The page that `memora trace` prints: the answer, then the stages that led to it."""

from collections.abc import Mapping, Sequence

from rich.cells import set_cell_size

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import shortened
from memora_cli.diagnosis import reasons
from memora_cli.recall.result import STAGES, Candidate, Hit, Recall
from memora_cli.settings.schema import Settings
from memora_cli.text.safe import count, one_line, printable

_STYLES = {"shown": "green", "used": "bold green", "withheld": "dim"}
_COLUMNS = "{:<8} {:>4} {:>5} {:>4} {:<9} {:<8}"
"""Those between the entry and the cues, which share the rest of the line."""
_COLUMNS_WIDTH = 45
_EXPLAINED = 4
_MERGED_ROWS = 5
_CUES = 3
_INDENT = 6


def print_trace(
    recall: Recall, settings: Settings, stage: str | None, k: int | None, *, verbose: bool
) -> None:
    """Print one stage in full, or else the answer and the best of every stage."""
    if stage == "query":
        _print_query(recall, whole=True)
    elif stage == "episodes":
        _print_episodes(recall, in_full=True)
    elif stage:
        _print_stage(recall, stage, None, verbose=verbose)
    else:
        _print_answer(recall, settings, verbose=verbose)
        if recall.episode_candidates:
            terminal.say()
            _print_episodes(recall, in_full=verbose)
        _print_query(recall, whole=verbose)
        terminal.say()
        _print_header()
        # The longer the answer, the fewer rows each stage gets, so that the page keeps to about 50 lines.
        rows = k or max(1, 3 - len(recall.shown) // 2)
        limits = dict.fromkeys(STAGES, rows) | {"merged": k or _MERGED_ROWS, "shown": 0}
        for name, limit in limits.items():
            _print_stage(recall, name, limit, verbose=verbose)
    if stage in (None, "shown"):
        _print_selection(recall, verbose=verbose)
    if not (stage or verbose):
        terminal.say(("--stage NAME lists a stage in full; --verbose adds raw figures.", "dim"))


def _print_answer(recall: Recall, settings: Settings, *, verbose: bool) -> None:
    shown, room = recall.shown, terminal.console().width - _INDENT
    withheld = [candidate for candidate in recall.candidates if candidate.status == "withheld"]
    headline = f"Showed {count(len(shown), 'memory')}." if shown else reasons.why_nothing(recall)
    terminal.paragraph((headline, "bold"))
    for candidate in shown[:_EXPLAINED]:
        terminal.paragraph((f"{candidate.score:.2f}  ", "green"), (_end(candidate.uri, room), "bold"))
        _explain(candidate, whole=verbose)
    if len(shown) > _EXPLAINED:
        terminal.say((f"--stage shown explains the other {len(shown) - _EXPLAINED}.", "dim"))
    if withheld and shown:
        miss = withheld[0]
        terminal.paragraph((f"Next: {_end(miss.uri, room)} at {miss.score:.2f} ({miss.detail}).", "dim"))
    elif withheld:
        _explain(withheld.pop(0), whole=verbose)
    if remark := reasons.out_of_order(recall, settings) if shown else reasons.raised_bar(recall):
        terminal.paragraph(remark)
    if stopped := [candidate.uri for candidate in withheld if reasons.is_held_down_by_feedback(candidate)]:
        terminal.paragraph(f"Held down by feedback: {', '.join(stopped[:3])}.")


def _explain(candidate: Candidate, *, whole: bool) -> None:
    terminal.paragraph(reasons.because(candidate), indent=_INDENT)
    if passage := one_line(reasons.matched_passage(candidate) or ""):
        if not whole:
            passage = shortened(passage, terminal.console().width - _INDENT - len('Passage: ""'))
        terminal.paragraph((f'Passage: "{passage}"', "dim"), indent=_INDENT)


def _print_episodes(recall: Recall, *, in_full: bool) -> None:
    """Print the episodes that were quoted and the nearest miss, or all with what speaks for each."""
    withheld = [episode for episode in recall.episode_candidates if episode.status == "withheld"]
    found = f"{len(recall.episodes)} quoted of {len(recall.episode_candidates)}"
    terminal.heading("Episodes", _timed(found, recall.timings.get("episodes")), first=True)
    for episode in (*recall.episodes, *(withheld if in_full else withheld[:1])):
        verdict = (f"  {episode.detail or episode.status}", _STYLES[episode.status])
        terminal.paragraph(f"{episode.score:.2f}  {episode.uri}", verdict)
        if in_full:
            _explain(episode, whole=False)


def _print_query(recall: Recall, *, whole: bool) -> None:
    reading = recall.reading
    rows = [
        ("Action" if recall.action else "Prompt", one_line(recall.prompt, 300) or "(not kept)"),
        ("Words", " ".join(reading.words)),
        ("Intent", " · ".join(filter(None, [reading.intent, reading.period, str(recall.scope)]))),
    ]
    if whole:
        rows += [("Searched", window) for window in reading.windows]
        rows.append(("Timings", " · ".join(f"{step} {took:.1f} ms" for step, took in recall.timings.items())))
    else:
        rows = [
            (label, shortened(value, terminal.console().width - len("Prompt  "))) for label, value in rows
        ]
    terminal.heading("Query", f"{recall.query_id} · {recall.elapsed_ms:.0f} ms in all")
    terminal.pairs(rows)


def _print_stage(recall: Recall, stage: str, limit: int | None, *, verbose: bool) -> None:
    """Print a stage's heading and its best rows. Without a limit it stands alone, with all of them."""
    found = _found(recall, stage)
    remark = _timed(str(len(found)), recall.timings.get("select" if stage == "shown" else stage))
    cut = f" · the best {limit}" if limit and limit < len(found) else ""
    terminal.heading(stage.title(), remark + cut, first=True)
    if limit is None and found:
        _print_header()
    elif limit is None and stage == "shown":
        terminal.paragraph(reasons.why_nothing(recall))
    for candidate, hit in found[:limit]:
        displayed = "no" if candidate.status == "withheld" else "yes"
        scores = f"{hit.score:.2f}", f"{candidate.score:.2f}", str(candidate.rank)
        cues = candidate.cues if stage == "expanded" else hit.cues
        _print_row(candidate.uri, [hit.view, *scores, displayed, candidate.status], " ".join(cues[:_CUES]))
        if stage == "expanded" and (verbose or limit is None):
            terminal.paragraph((" → ".join([*hit.cues, candidate.uri]), "dim"), indent=2)
        if stage == "shown":
            _explain(candidate, whole=verbose)
        if stage == "merged" and verbose:
            _print_figures(candidate)


def _found(recall: Recall, stage: str) -> list[tuple[Candidate, Hit]]:
    if stage in STAGES:
        found = [
            (candidate, candidate.hits[stage]) for candidate in recall.candidates if stage in candidate.hits
        ]
        return sorted(found, key=lambda row: -row[1].score)
    ranked = recall.shown if stage == "shown" else recall.candidates
    return [(candidate, (candidate.lead or Hit(0))._replace(cues=candidate.cues)) for candidate in ranked]


def _print_header() -> None:
    _print_row("Entry", ["View", "Pre", "Final", "Rank", "Displayed", "Status"], "Cues")


def _print_row(uri: str, columns: Sequence[str], cues: str) -> None:
    room = max(15, terminal.console().width - _COLUMNS_WIDTH)
    width = room * 5 // 6
    entry = set_cell_size(_end(uri, width), width)
    line = f"{entry} {_COLUMNS.format(*columns)} {shortened(one_line(cues), room - width)}"
    terminal.say((line.rstrip(), _STYLES.get(columns[-1], "bold")))


def _end(uri: str, cells: int) -> str:
    """Return as much of a URI's end as fits, since that is what tells it from its neighbours."""
    return shortened(printable(uri)[::-1], cells)[::-1]


def _print_figures(candidate: Candidate) -> None:
    terminal.say(f"  {candidate.uri}")
    terminal.pairs(
        [
            ("  Verdict", candidate.detail or candidate.status),
            ("  Evidence", f"{sum(candidate.evidence.values()):.1f}: {_itemised(candidate.evidence, 1)}"),
            ("  Features", _itemised(candidate.features, 2)),
            ("  Parts", _itemised(candidate.parts, 2)),
        ]
    )


def _print_selection(recall: Recall, *, verbose: bool) -> None:
    routing = recall.routing
    selected = [
        f"{len(recall.shown)} of {count(len(recall.candidates), 'candidate')}",
        f"threshold {recall.threshold:.2f}",
        f"budget {recall.budget_used} of {routing.budget_chars} characters",
    ]
    reranked = recall.reranker and f"{recall.reranker} · {recall.timings.get('rerank', 0):.1f} ms"
    bar = f"{sum(recall.bar.values()):.1f}: {_itemised(recall.bar, 1)} (model {recall.model})"
    terminal.pairs(
        [
            ("Preset", "; ".join([f"{routing.resolved} ({routing.mode} routing)", *routing.reasons])),
            ("Selected", " · ".join(selected)),
            ("Reranker", " · ".join([reranked or "none", count(recall.llm_calls, "LLM call")])),
            ("Bar", bar if verbose and recall.bar else ""),
            *(("Downgrade", (reason, "yellow")) for reason in recall.downgrades),
            *(("Remark", remark) for remark in recall.remarks),
        ]
    )


def _timed(found: str, took: float | None) -> str:
    return "did not run" if took is None else f"{found} · {took:.1f} ms"


def _itemised(amounts: Mapping[str, float], digits: int) -> str:
    largest = sorted(amounts.items(), key=lambda pair: -abs(pair[1]))
    return " ".join(f"{name}={amount:.{digits}f}" for name, amount in largest if round(amount, digits))
