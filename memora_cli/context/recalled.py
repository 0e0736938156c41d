"""Memories, events, facts and documents as regions, each cut to the room that is left for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from memora_cli.context.regions import EMPTY, OVER, Region, material
from memora_cli.memories.indexing import catch_up
from memora_cli.memory import Collection, Memory, iso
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

_DENSITY_SAMPLE = 2000
_LEAST_TOKENS_PER_CHAR = 0.4
"""What a block of English memories comes to, with its URIs and dates."""

_EVENT_CHARS = 180
_PASSAGE_SHARE = 4
"""A passage may be this many times as long as the preset lets a memory be."""


@dataclass
class Recaller:
    """The recalls for one prompt. Each method fills an empty region, within the tokens that are left."""

    workspace: Workspace
    request: Request
    gate: Gate
    recall: Recall | None = None
    """That of the memories, once there has been one."""

    def memories(self, blank: Region, room: int) -> Region:
        """Add memories and episodes, selecting again under smaller budgets until they fit."""
        if self.workspace.waits_for_models:
            catch_up(self.workspace)
        request, found = self._search(Collection.MEMORIES, room)
        # A compiled request has no tool that opens a pointer.
        settings = self.workspace.settings.changed({"recall.display.style": "bodies"})
        routing = found.routing
        while True:
            fitted = pipeline.select_again(self.workspace, settings, request, replace(found, routing=routing))
            self.recall = fitted
            if not fitted.block:
                return _without(blank, fitted, room)
            region = _holding(blank, fitted.block, [hit.source for hit in (*fitted.shown, *fitted.episodes)])
            if region.tokens <= room:
                return region
            chars = min(len(fitted.block) * room // region.tokens, len(fitted.block) - 1)
            routing = routing._replace(reasons=(*found.routing.reasons, f"the block is cut to {room} tokens"))
            if fitted.episodes:  # they give way first
                left = min(chars - fitted.budget_used, routing.episode_chars - 1)
                routing = routing._replace(episode_chars=max(0, left))
            else:
                routing = routing._replace(budget_chars=chars, episode_chars=0)

    def timeline(self, blank: Region, room: int) -> Region:
        """Add the latest event, and the one directly before each memory that shows."""
        db, request, mode = self.workspace.db, self.request, self.workspace.settings.context.timeline
        if mode == "off" or not (self.recall and self.recall.routing.max_items):
            return blank
        shown = [hit.source for hit in self.recall.shown]
        if mode == "with_hits" and not any(memory.event_at for memory in shown):
            return blank
        latest = memories.last_event(db, request.filter, request.now)
        roles = {latest.id: (latest, "the latest event")} if latest else {}
        for memory in shown:
            if memory.event_at and (earlier := memories.event_before(db, request.filter, memory)):
                roles.setdefault(earlier.id, (earlier, f"just before {memory.uri}"))

        def render(kept: Sequence[Memory]) -> list[str]:
            return [
                f"- {event.uri} ({event.event_at:%Y-%m-%d}, {roles[event.id][1]}): "
                + one_line(event.content, _EVENT_CHARS)
                for event in sorted(kept, key=lambda event: event.event_at or request.now)
            ]

        known = {memory.id for memory in shown}
        wanted = [event for event, _ in roles.values() if event.id not in known]
        return _as_many_as_fit(wanted, render, blank, room) if wanted else blank

    def knowledge(self, blank: Region, room: int) -> Region:
        """Add the facts or the documents that match."""
        _, found = self._search(Collection(blank.name), room)
        if not found.shown:
            return _without(blank, found, room)

        def render(passage_chars: int, kept: Sequence[Memory]) -> list[str]:
            hits = found.shown[: len(kept)]
            if blank.name == "facts":
                return [_fact(hit) for hit in hits]
            return _documents(self.workspace.db, hits, passage_chars)

        # A passage is best whole, as an excerpt tears its lists and code. Where none fits, one is cut.
        rows, chars = [hit.source for hit in found.shown], found.routing.body_chars
        whole = _as_many_as_fit(rows, partial(render, _PASSAGE_SHARE * chars), blank, room)
        return whole if whole.hits else _as_many_as_fit(rows, partial(render, chars), blank, room)

    def log(self) -> None:
        """Log the recall of memories, if there was one."""
        if self.recall:
            logged = record(self.workspace, self.recall, self.request.session)
            for notice in logged.notices[len(self.recall.notices) :]:
                self.workspace.notify(notice)

    def _search(self, collection: Collection, room: int) -> tuple[Request, Recall]:
        """Recall with the room as characters, taking memories to be in the prompt's script."""
        sample = self.request.prompt[:_DENSITY_SAMPLE]
        tokens_per_char = max(_LEAST_TOKENS_PER_CHAR, estimate_tokens(sample) / max(len(sample), 1))
        request = self.request._replace(
            collections=(collection,),
            headroom=int(max(room, 0) / tokens_per_char),
            tools=self.request.tools and collection is Collection.MEMORIES,
        )
        recall = pipeline.run(self.workspace, request, self.gate)
        for notice in recall.notices:
            self.workspace.notify(notice)
        return request, recall


def _fact(candidate: Candidate) -> str:
    fact = candidate.source
    dates = {"from": fact.event_at, "expires": fact.expires_at}
    validity = ", ".join(f"{word} {iso(moment)}" for word, moment in dates.items() if moment)
    validity = validity.replace("T00:00:00Z", "")
    return block.inert(f"- {fact.uri}{f' ({validity})' if validity else ''}: {candidate.text}")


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
    hits: Sequence[Memory], render: Callable[[Sequence[Memory]], list[str]], blank: Region, room: int
) -> Region:
    for number in range(len(hits), 0, -1):
        region = _holding(blank, material(blank.name, "\n".join(render(hits[:number]))), hits[:number])
        if region.tokens <= room:
            return region
    return blank.left_out(OVER, f"{room:,} tokens were left")


def _holding(blank: Region, text: str, hits: Sequence[Memory]) -> Region:
    """Fill a region. Its source is ids: a URI holds their words, and a manifest outlives a delete."""
    return replace(blank, text=text, hits=tuple(hits), source=" ".join(hit.id for hit in hits))


def _without(blank: Region, recall: Recall, room: int) -> Region:
    """Return an empty region, with the reason why the recall showed nothing."""
    if any(found.reason == "budget" for found in (*recall.candidates, *recall.episode_candidates)):
        return blank.left_out(OVER, f"{room:,} tokens were left")
    if recall.outcome == "skipped":
        return blank.left_out(EMPTY, "recall passed its deadline")
    if recall.preset == "tool_first":
        return blank.left_out(EMPTY, "tool_first leaves it to the memory tool")
    return blank.left_out(EMPTY, "nothing matched well enough")
