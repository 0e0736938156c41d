"""`memora trace`: one recall, stage by stage."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.recall import require_whole, why_nothing
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell, Column
from memora_cli.cli.shared import open_memora, show, text_or_stdin
from memora_cli.errors import InputError
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.recall.result import Candidate, Hit, Recall

app = typer.Typer()


class Stage(StrEnum):
    QUERY = "query"
    EXACT = "exact"
    GLOSSARY = "glossary"
    SEMANTIC = "semantic"
    LEXICAL = "lexical"
    EXPANDED = "expanded"
    MERGED = "merged"
    SHOWN = "shown"


_COLUMNS = [
    Column("Entry", share=5, whole=True),
    Column("View"),
    Column("Pre", right=True),
    Column("Final", right=True),
    Column("Rank", right=True),
    Column("Displayed"),
    Column("Status"),
    Column("Cues", share=2),
]
_STYLES = {"shown": "green", "used": "bold green", "withheld": "dim"}
_ADDED = ("graph", "persona", "superseded", "priority", "recency", "rerank")
_ROWS = 5
_CUES = 3


@app.command()
def trace(
    ctx: typer.Context,
    prompt: Annotated[str | None, Argument(help="The prompt, or - to read it from standard input.")] = None,
    k: Annotated[int | None, Argument(min=1, max=100, help="Candidates that go to selection.")] = None,
    stage: Annotated[Stage | None, Option(case_sensitive=False, help="Only this stage, in full.")] = None,
    query_id: Annotated[
        str | None, Option(help="Replay a logged recall: its id, the start of it, or last.", metavar="ID")
    ] = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    from_conversation: options.FromConversation = None,
    types: options.Types = None,
    as_of: options.AsOf = None,
    session: options.Session = None,
    tools: options.Tools = False,
    headroom: options.Headroom = None,
    require_model: options.RequireModel = False,
) -> None:
    """Follow a recall stage by stage, without counting it in analytics.

    Example: memora trace "退款回调怎么重试" 8
    """
    if (prompt is None) == (query_id is None):
        raise InputError("give either a prompt or --query-id ID, as in: memora trace --query-id last")
    with open_memora(ctx) as memora:
        if query_id is not None:
            result = memora.replay(query_id)
        else:
            result = memora.trace(
                text_or_stdin(prompt or ""),
                top_k=k,
                agent=agent,
                user=user,
                project=project,
                from_conversation=from_conversation,
                types=types or (),
                as_of=as_of,
                session=session,
                tools=tools,
                headroom=headroom,
            )
    if require_model:
        require_whole(result)
    for notice in result.notices:
        terminal.notice(notice)
    show(ctx, result, lambda result: _print(result, stage, None if stage else k or _ROWS))


def _print(result: "Recall", filter: Stage | None, rows: int | None) -> None:
    for stage in [filter] if filter else Stage:
        first = filter is not None or stage is Stage.QUERY
        if stage is Stage.QUERY:
            _query(result)
        elif stage is Stage.MERGED:
            _merged(result, rows and max(rows, len(result.shown) + 1), first)
        elif stage is Stage.SHOWN:
            _shown(result, first)
        else:
            found = [(one, one.hits[stage]) for one in result.candidates if stage in one.hits]
            found.sort(key=lambda pair: -pair[1].score)
            _heading(result, stage, len(found), first)
            _candidates(found[:rows], paths=stage is Stage.EXPANDED)


def _heading(result: "Recall", stage: str, found: int, first: bool) -> None:
    took = result.timings.get("select" if stage == Stage.SHOWN else stage)
    terminal.heading(
        stage.title(), "did not run" if took is None else f"{found} · {took:.1f} ms", first=first
    )


def _query(result: "Recall") -> None:
    reading = result.reading
    terminal.heading("Query", f"{result.query_id} · {result.elapsed_ms:.0f} ms in all", first=True)
    whole = reading.windows in ((), (one_line(result.prompt),))
    steps = [step for step in ("load", "query", "rewrite", "embed") if step in result.timings]
    terminal.pairs(
        [
            ("Prompt", one_line(result.prompt, 300) or "(not kept)"),
            *([] if whole else [("Searched", window) for window in reading.windows]),
            ("Words", " ".join(reading.words)),
            ("Intent", ", ".join(filter(None, [reading.intent, reading.period]))),
            ("Scope", str(result.scope)),
            ("Timings", " · ".join(f"{step} {result.timings[step]:.1f} ms" for step in steps)),
        ]
    )


def _merged(result: "Recall", rows: int | None, first: bool) -> None:
    listed = result.candidates[:rows]
    _heading(result, Stage.MERGED, len(result.candidates), first)
    _candidates([(one, _overall(one)) for one in listed])
    if listed:
        terminal.say()
        terminal.paragraph(
            f"This prompt's bar is {sum(result.bar.values()):.1f}: ", (_itemised(result.bar), "dim"), "."
        )
        terminal.table(
            [
                Column("Rank", right=True),
                Column("Verdict", share=2),
                Column("Evidence", right=True),
                Column("From", share=3),
            ],
            [_verdict(one) for one in listed],
        )
    if rest := len(result.candidates) - len(listed):
        terminal.say((f"--stage merged gives the other {rest}.", "dim"))


def _overall(candidate: "Candidate") -> "Hit | None":
    """The leading stage's view and score, with the cues of every stage."""
    return candidate.lead and candidate.lead._replace(cues=candidate.cues)


def _verdict(candidate: "Candidate") -> list[Cell]:
    """The evidence gives the relevance. What is added after it is on the score's own scale."""
    added = [
        f"{name}={value:+.2f}"
        for name, value in candidate.parts.items()
        if name in _ADDED and abs(value) >= 0.005
    ]
    return [
        str(candidate.rank),
        (candidate.detail or candidate.status, _STYLES[candidate.status]),
        f"{sum(candidate.evidence.values()):.1f}",
        [_itemised(candidate.evidence), (f"; then {' '.join(added)}" if added else "", "dim")],
    ]


def _itemised(amounts: Mapping[str, float]) -> str:
    largest = sorted(amounts.items(), key=lambda pair: -abs(pair[1]))
    return " ".join(f"{name}={amount:.1f}" for name, amount in largest if abs(amount) >= 0.05)


def _shown(result: "Recall", first: bool) -> None:
    routing = result.routing
    _heading(result, Stage.SHOWN, len(result.shown), first)
    _candidates([(one, _overall(one)) for one in result.shown])
    if not result.shown:
        terminal.paragraph(why_nothing(result))
    terminal.say()
    reranked = result.reranker and f"{result.reranker} · {result.timings.get('rerank', 0):.1f} ms"
    terminal.pairs(
        [
            ("Preset", "; ".join([f"{routing.resolved} ({routing.mode} routing)", *routing.reasons])),
            ("Selected", f"{len(result.shown)} of {count(len(result.candidates), 'candidate')}"),
            ("Budget", f"{result.budget_used} of {routing.budget_chars} characters"),
            ("Threshold", f"{result.threshold:.2f}"),
            ("Reranker", reranked),
            ("LLM calls", str(result.llm_calls)),
            *(("Downgrade", (reason, "yellow")) for reason in result.downgrades),
            *(("Remark", remark) for remark in result.remarks),
        ]
    )


def _candidates(found: Sequence[tuple["Candidate", "Hit | None"]], *, paths: bool = False) -> None:
    rows: list[list[Cell]] = [
        [
            one.uri,
            hit.view if hit else "",
            f"{hit.score:.2f}" if hit else "",
            f"{one.score:.2f}",
            str(one.rank),
            "no" if one.status == "withheld" else "yes",
            (one.status, _STYLES[one.status]),
            " ".join((hit.cues if hit and not paths else one.cues)[:_CUES]),
        ]
        for one, hit in found
    ]
    if rows:
        terminal.table(_COLUMNS, rows, gap=1)
    for one, hit in found if paths else ():
        terminal.paragraph((" → ".join([*(hit.cues if hit else ()), one.uri]), "dim"), indent=2)
