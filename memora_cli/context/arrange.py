"""Arranging gathered regions into a request, with a manifest of what went in, what didn't, and why."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from memora_cli.context import history, provider
from memora_cli.context.framework_format import FrameworkBlock
from memora_cli.context.gather import Gathered
from memora_cli.context.provider import Delivery
from memora_cli.context.regions import OVER, Json, Priority, Region, judge, material, selected
from memora_cli.errors import StoreError
from memora_cli.memory import Collection, utc_now
from memora_cli.recall.result import Recall
from memora_cli.store import requests
from memora_cli.text.safe import dump_json
from memora_cli.workspace import Workspace

_HISTORY_NOTICE = (
    f'Earlier messages of this conversation are left out. {provider.READ} gives them as "{history.HISTORY}".'
)


class ManifestEntry(NamedTuple):
    """One region of a request, and whether it went in."""

    name: str
    source: str
    priority: int
    required: bool
    tokens: int
    verdict: str
    """`selected`, `empty`, `expired`, `duplicate` or `budget_exceeded`."""
    detail: str | None


class ManifestHits(NamedTuple):
    """How many items of each kind of recall a request holds."""

    memories: int = 0
    timeline: int = 0
    facts: int = 0
    documents: int = 0
    episodes: int = 0


class Manifest(NamedTuple):
    """The record of one compiled request. It holds none of the request's text."""

    id: str
    at: datetime
    agent: str | None
    user: str | None
    project: str | None
    conversation: str | None
    scene: str
    model: str | None
    framework_version: int | None
    """0 is the built-in default."""
    budget: int
    budget_source: str
    tokens: int
    messages: int
    tools: int
    hits: ManifestHits
    query_id: str | None
    preset: str | None
    delivery: Delivery
    compression_applied: bool
    regions: tuple[ManifestEntry, ...]
    """In the order of judging."""


def store_manifest(workspace: Workspace, manifest: Manifest) -> None:
    """Store a manifest. The request is good without it, so a failure is only a notice."""
    keep_since = manifest.at - timedelta(days=workspace.settings.log.retention_days)
    try:
        requests.append(workspace.db, manifest.id, manifest.at, dump_json(manifest), keep_since)
    except StoreError as error:
        workspace.notify(f"The manifest was not stored: {error}")


def manifest_from_json(text: str) -> Manifest:
    record = json.loads(text)
    record |= {
        "at": datetime.fromisoformat(record["at"]),
        "hits": ManifestHits(**record["hits"]),
        "delivery": Delivery(**record["delivery"]),
        "regions": tuple(ManifestEntry(**entry) for entry in record["regions"]),
    }
    return Manifest(**record)


class Compiled(NamedTuple):
    """A request's messages and tools in OpenAI's form, with its manifest."""

    messages: list[Json]
    tools: list[Json]
    manifest: Manifest

    @property
    def request(self) -> Json:
        """The body of a chat completion. Providers refuse an empty list of tools."""
        body = {"model": self.manifest.model, "messages": self.messages, "tools": self.tools}
        return {name: value for name, value in body.items() if value}


class Preview(NamedTuple):
    """The messages that a model would get, with the memories in them and their size."""

    messages: list[Json]
    memories: list[dict[str, Any]]
    estimated_tokens: int
    budget: int
    compression_applied: bool
    episodes: list[dict[str, Any]]


def arrange(gathered: Gathered, recall: Recall | None = None) -> Compiled:
    """Build the request. This reads and writes nothing, so it can run again under a smaller budget."""
    settings, now = gathered.settings, gathered.inputs.now
    judged = judge(gathered.regions, gathered.budget, now)
    if _history_is_cut(gathered, judged) and gathered.offers(provider.READ):
        notice = Region(
            "history_notice", "memora", Priority.HISTORY_NOTICE, material("history", _HISTORY_NOTICE)
        )
        judged = judge([gathered.place(notice, "input"), *gathered.regions], gathered.budget, now)
    chosen = selected(judged)
    messages, input_at = _lay_out(gathered.blocks, chosen)
    if recalled := "\n".join(region.text for region in chosen if not region.block and region.text):
        messages = provider.deliver(messages, input_at, recalled, provider.delivery_of(settings))
    messages += _in_order([region for region in chosen if not region.block])
    messages = provider.with_reasoning_fields(messages, provider.provider_of(settings))
    offered = [tool for region in chosen for tool in region.tools]
    return Compiled(messages, offered, _manifest(gathered, recall, judged, len(messages), len(offered)))


def _lay_out(blocks: Sequence[FrameworkBlock], chosen: Sequence[Region]) -> tuple[list[Json], int]:
    """Return the framework's messages, and the position of the one that holds the input."""
    messages: list[Json] = []
    input_at, open_role = 0, None
    # The prompt comes after its attachments, and is what the model reads last.
    ordered = sorted(chosen, key=lambda region: region.name == "input")
    for block in blocks:
        own = [region for region in ordered if region.block is block]
        if not own:
            continue
        if block.region == "history":
            messages += _in_order(own)
            open_role = None
            continue
        texts = [region.text for region in own]
        if block.region and block.text:
            texts.insert(0, block.text)
        if block.role == open_role:  # many chat templates insist that roles take turns
            texts.insert(0, messages.pop()["content"])
        messages.append({"role": block.role, "content": "\n\n".join(texts)})
        open_role = block.role
        if block.region == "input":
            input_at = len(messages) - 1
    images = [{"type": "image_url", "image_url": {"url": url}} for region in chosen for url in region.images]
    if images:
        messages[input_at]["content"] = [*images, {"type": "text", "text": messages[input_at]["content"]}]
    return messages, input_at


def _in_order(regions: Sequence[Region]) -> list[Json]:
    ordered = sorted(regions, key=lambda region: region.number)
    return [message for region in ordered for message in region.messages]


def _history_is_cut(gathered: Gathered, judged: Sequence[Region]) -> bool:
    return gathered.window.is_cut or any(region.number and region.verdict == OVER for region in judged)


def _manifest(
    gathered: Gathered, recall: Recall | None, judged: Sequence[Region], messages: int, offered: int
) -> Manifest:
    conversation, chosen = gathered.inputs.conversation, selected(judged)
    hits: Counter[str] = Counter()
    for region in chosen:
        hits.update(
            "episodes" if hit.collection is Collection.EPISODES else region.name for hit in region.hits
        )
    return Manifest(
        os.urandom(6).hex(),
        utc_now(),
        *conversation.scope,
        conversation=conversation.id or None,
        scene=str(conversation.scene),
        model=gathered.settings.llm.model or None,
        framework_version=gathered.framework_version,
        budget=gathered.budget.tokens,
        budget_source=gathered.budget.source,
        tokens=sum(region.tokens for region in chosen),
        messages=messages,
        tools=offered,
        hits=ManifestHits(**hits),
        query_id=recall.query_id if recall else None,
        preset=recall.preset if recall else None,
        delivery=provider.delivery_of(gathered.settings),
        compression_applied=gathered.window.referenced or _history_is_cut(gathered, judged),
        regions=tuple(map(_entry, judged)),
    )


def _entry(region: Region) -> ManifestEntry:
    size = int(region.priority), region.required, region.tokens
    return ManifestEntry(region.name, region.source, *size, region.verdict, region.detail)
