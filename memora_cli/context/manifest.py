"""The record of one compile: what went in, what didn't, and why. It holds none of the request's text."""

import json
from datetime import datetime, timedelta
from typing import NamedTuple

from memora_cli.context.provider import Delivery
from memora_cli.errors import StoreError
from memora_cli.store import manifests
from memora_cli.text.safe import dump_json
from memora_cli.workspace import Workspace


class Entry(NamedTuple):
    name: str
    source: str
    priority: int
    required: bool
    tokens: int
    verdict: str
    """`selected`, `empty`, `expired`, `duplicate` or `budget_exceeded`."""
    detail: str | None


class Hits(NamedTuple):
    memories: int = 0
    timeline: int = 0
    facts: int = 0
    documents: int = 0


class Manifest(NamedTuple):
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
    hits: Hits
    query_id: str | None
    preset: str | None
    delivery: Delivery
    compression_applied: bool
    regions: tuple[Entry, ...]
    """In the order of judging."""


def store(workspace: Workspace, manifest: Manifest) -> None:
    """The request is good without its record, so a failure here is only a notice."""
    keep_since = manifest.at - timedelta(days=workspace.settings.log.retention_days)
    try:
        manifests.append(workspace.db, manifest.id, manifest.at, dump_json(manifest), keep_since)
    except StoreError as error:
        workspace.notify(f"The manifest was not stored: {error}")


def from_json(text: str) -> Manifest:
    record = json.loads(text)
    record |= {
        "at": datetime.fromisoformat(record["at"]),
        "hits": Hits(**record["hits"]),
        "delivery": Delivery(**record["delivery"]),
        "regions": tuple(Entry(**entry) for entry in record["regions"]),
    }
    return Manifest(**record)
