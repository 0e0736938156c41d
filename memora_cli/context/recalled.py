"""Memories, events, facts and documents as regions, each cut to the room that is left for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from memora_cli.context.regions import EMPTY, OVER, Region, material
from memora_cli.memory import Memory, iso
from memora_cli.models.llm import Gate
from memora_cli.recall import block, pipeline
from memora_cli.recall.excerpt import excerpt
from memora_cli.recall.log import record
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.store import memories
from memora_cli.store.database import Database
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import one_line
from memora_cli.workspace import Workspace

T = TypeVar("T")

_DENSITY_SAMPLE = 2000
_LEAST_TOKENS_PER_CHAR = 0.4
"""What a block of English memories comes to, with its URIs and dates."""

_EVENT_CHARS = 180
_PASSAGE_SHARE = 4
"""A passage may be this many times as long as the preset lets a memory be."""


class RecalledRegion(NamedTuple):
    region: Region
    hits: tuple[Memory, ...] = ()
    recall: Recall | None = None


def headroom(prompt: str, room: int) -> int:
    """Convert tokens of room into characters, taking memories to be in the prompt's script."""
    sample = prompt[:_DENSITY_SAMPLE]
    return int(max(room, 0) / max(_LEAST_TOKENS_PER_CHAR, estimate_tokens(sample) / max(len(sample), 1)))


def search(workspace: Workspace, request: Request, gate: Gate) -> Recall:
    recall = pipeline.run(workspace, request, gate)
    for notice in recall.notices:
        workspace.notify(notice)
    return recall


def log(workspace: Workspace, recall: Recall, session: str | None) -> Recall:
    logged = record(workspace, recall, session)
    for notice in logged.notices[len(recall.notices) :]:
        workspace.notify(notice)
    return logged


def memory_regions(
    workspace: Workspace, recall: Recall, request: Request, blank: Region, room: int
) -> RecalledRegion:
    """Build the region of memories and episodes, selecting again under smaller budgets until it fits."""
    # A compiled request has no tool that opens a pointer.
    settings = workspace.settings.changed({"recall.display.style": "bodies"})
    routing = recall.routing
    while True:
        fitted = pipeline.select_again(workspace, settings, request, replace(recall, routing=routing))
        region = replace(blank, text=fitted.block)
        if not fitted.block or region.tokens <= room:
            break
        chars = min(len(fitted.block) * room // region.tokens, len(fitted.block) - 1)
        routing = routing._replace(reasons=(*recall.routing.reasons, f"the block is cut to {room} tokens"))
        if fitted.episodes:  # they give way first
            left = min(chars - fitted.budget_used, routing.episode_chars - 1)
            routing = routing._replace(episode_chars=max(0, left))
        else:
            routing = routing._replace(budget_chars=chars, episode_chars=0)
    if not fitted.block:
        return RecalledRegion(_without(blank, fitted, room), recall=fitted)
    region = _sourced(region, [given.source for given in (*fitted.shown, *fitted.episodes)])
    return RecalledRegion(region, tuple(memory.source for memory in fitted.shown), fitted)


def events(
    db: Database, hits: Sequence[Memory], request: Request, blank: Region, room: int
) -> RecalledRegion:
    """Build the timeline: the latest event, and the one directly before each hit."""
    latest = memories.last_event(db, request.filter, request.now)
    roles = {latest.id: (latest, "the latest event")} if latest else {}
    for hit in hits:
        if hit.event_at and (earlier := memories.event_before(db, request.filter, hit)):
            roles.setdefault(earlier.id, (earlier, f"just before {hit.uri}"))
    known = {hit.id for hit in hits}
    wanted = [event for event, _ in roles.values() if event.id not in known]

    def render(kept: Sequence[Memory]) -> str:
        lines = [
            f"- {event.uri} ({event.event_at:%Y-%m-%d}, {roles[event.id][1]}): "
            + one_line(event.content, _EVENT_CHARS)
            for event in sorted(kept, key=lambda event: event.event_at or request.now)
        ]
        return material("timeline", "\n".join(lines))

    region, kept = _as_many_as_fit(wanted, render, blank, room)
    return RecalledRegion(_sourced(region, kept), tuple(kept))


def knowledge(db: Database, recall: Recall, blank: Region, room: int) -> RecalledRegion:
    """Build the region of the facts or the documents that a recall showed."""
    if not recall.shown:
        return RecalledRegion(_without(blank, recall, room))

    def render(passage_chars: int, kept: Sequence[Candidate]) -> str:
        entries = map(_fact, kept) if blank.name == "facts" else _documents(db, kept, passage_chars)
        return material(blank.name, "\n".join(entries))

    # A passage is best whole, as an excerpt tears its lists and code. Where none fits, one is cut.
    for passage_chars in (_PASSAGE_SHARE * recall.routing.body_chars, recall.routing.body_chars):
        region, kept = _as_many_as_fit(recall.shown, partial(render, passage_chars), blank, room)
        if kept:
            break
    hits = tuple(candidate.source for candidate in kept)
    return RecalledRegion(_sourced(region, hits), hits)


def _fact(candidate: Candidate) -> str:
    fact = candidate.source
    dates = {"from": fact.event_at, "expires": fact.expires_at}
    validity = ", ".join(f"{word} {_day(moment)}" for word, moment in dates.items() if moment)
    return block.inert(f"- {fact.uri}{f' ({validity})' if validity else ''}: {candidate.text}")


def _day(moment: datetime) -> str:
    return iso(moment).removesuffix("T00:00:00Z")


def _documents(db: Database, hits: Sequence[Candidate], passage_chars: int) -> list[str]:
    """Return each document's summary, with its passages under it."""
    entries: dict[str, str] = {}
    for hit in hits:
        row = hit.source
        head = memories.document_of(db, row)
        entries.setdefault(head.id, f"- {head.uri} ({head.title}): {head.content}")
        if row.id != head.id:
            entries[head.id] += f"\nFrom {row.title}:\n{excerpt(row.content, passage_chars, hit)}"
    return [entry.replace("\n", "\n  ") for entry in entries.values()]


def _as_many_as_fit(
    items: Sequence[T], render: Callable[[Sequence[T]], str], blank: Region, room: int
) -> tuple[Region, Sequence[T]]:
    for number in range(len(items), 0, -1):
        if (region := replace(blank, text=render(items[:number]))).tokens <= room:
            return region, items[:number]
    return replace(blank, omission=_no_room(room)) if items else blank, ()


def _sourced(region: Region, hits: Sequence[Memory]) -> Region:
    """Name a region's memories by id: a URI holds their words, and a manifest outlives a delete."""
    return replace(region, source=" ".join(hit.id for hit in hits)) if hits else region


def _without(blank: Region, recall: Recall, room: int) -> Region:
    """Return an empty region, with the reason why the recall showed nothing."""
    if any(found.reason == "budget" for found in (*recall.candidates, *recall.episode_candidates)):
        return replace(blank, omission=_no_room(room))
    reason = "nothing matched well enough"
    if recall.outcome == "skipped":
        reason = "recall passed its deadline"
    elif recall.preset == "tool_first":
        reason = "tool_first leaves it to the memory tool"
    return replace(blank, omission=(EMPTY, reason))


def _no_room(room: int) -> tuple[str, str]:
    return OVER, f"{room:,} tokens were left"
