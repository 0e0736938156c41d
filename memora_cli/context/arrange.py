"""From gathered regions to a request and its manifest. It reads and writes nothing, so it can run again."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from memora_cli.context import provider, references, tools
from memora_cli.context.budget import OVER, Judged, judge, selected
from memora_cli.context.framework import Framework
from memora_cli.context.gather import Gathered
from memora_cli.context.manifest import Entry, Hits, Manifest
from memora_cli.context.regions import Json, Priority, Region, material
from memora_cli.memory import utc_now
from memora_cli.recall.result import Recall

_HISTORY_NOTICE = (
    f'Earlier messages of this conversation are left out. {tools.READ} gives them as "{references.HISTORY}".'
)


class Compiled(NamedTuple):
    messages: list[Json]
    tools: list[Json]
    manifest: Manifest

    @property
    def request(self) -> Json:
        """The body of a chat completion. Providers refuse an empty list of tools."""
        body = {"model": self.manifest.model, "messages": self.messages, "tools": self.tools}
        return {name: value for name, value in body.items() if value}


class Preview(NamedTuple):
    messages: list[Json]
    memories: list[dict[str, Any]]
    estimated_tokens: int
    budget: int
    compression_applied: bool


def arrange(gathered: Gathered) -> Compiled:
    settings, now = gathered.settings, gathered.inputs.now
    judged = judge(gathered.regions, gathered.budget, now)
    if _history_is_cut(gathered, judged) and gathered.offers(tools.READ):
        notice = Region(
            "history_notice", "memora", Priority.HISTORY_NOTICE, material("history", _HISTORY_NOTICE)
        )
        judged = judge([gathered.place(notice, "input"), *gathered.regions], gathered.budget, now)
    chosen = selected(judged)
    messages, input_at = _laid_out(gathered.framework, chosen)
    if recalled := "\n".join(region.text for region in chosen if not region.block and region.text):
        messages = provider.deliver(messages, input_at, recalled, provider.delivery_of(settings))
    messages += _in_order([region for region in chosen if not region.block])
    messages = [provider.accepted(message, provider.provider_of(settings)) for message in messages]
    offered = [tool for region in chosen for tool in region.tools]
    return Compiled(messages, offered, _manifest(gathered, judged, len(messages), len(offered)))


def preview(gathered: Gathered) -> Preview:
    messages, _, manifest = arrange(gathered)
    recall = recall_of(gathered)
    shown = recall.to_json()["shown"] if recall else []
    return Preview(messages, shown, manifest.tokens, manifest.budget, manifest.compression_applied)


def recall_of(gathered: Gathered) -> Recall | None:
    return gathered.found["memories"].recall if gathered.found else None


def _laid_out(framework: Framework, chosen: Sequence[Region]) -> tuple[list[Json], int]:
    """The framework's messages, and the position of the one that holds the input."""
    messages: list[Json] = []
    input_at, open_role = 0, None
    for block in framework.blocks:
        # The prompt comes after its attachments, and is what the model reads last.
        own = sorted((one for one in chosen if one.block is block), key=lambda one: one.name == "input")
        if not own:
            continue
        if block.region == "history":
            messages += _in_order(own)
            open_role = None
            continue
        texts = [block.text] * bool(block.region and block.text) + [region.text for region in own]
        if block.role == open_role:  # many chat templates insist that roles take turns
            texts.insert(0, messages.pop()["content"])
        messages.append({"role": block.role, "content": "\n\n".join(texts)})
        open_role = block.role
        if block.region == "input":
            input_at = len(messages) - 1
    if images := [{"type": "image_url", "image_url": {"url": url}} for one in chosen for url in one.images]:
        messages[input_at]["content"] = [*images, {"type": "text", "text": messages[input_at]["content"]}]
    return messages, input_at


def _in_order(regions: Sequence[Region]) -> list[Json]:
    return [message for region in sorted(regions, key=lambda one: one.number) for message in region.messages]


def _history_is_cut(gathered: Gathered, judged: Sequence[Judged]) -> bool:
    return gathered.window.is_cut or any(one.region.number and one.verdict == OVER for one in judged)


def _manifest(gathered: Gathered, judged: Sequence[Judged], messages: int, offered: int) -> Manifest:
    conversation, recall, chosen = gathered.inputs.conversation, recall_of(gathered), selected(judged)
    return Manifest(
        os.urandom(6).hex(),
        utc_now(),
        *conversation.scope,
        conversation=conversation.id or None,
        scene=str(conversation.scene),
        model=gathered.settings.llm.model or None,
        framework_version=gathered.framework.version,
        budget=gathered.budget.tokens,
        budget_source=gathered.budget.source,
        tokens=sum(region.tokens for region in chosen),
        messages=messages,
        tools=offered,
        hits=Hits(**{name: len(one.hits) for name, one in gathered.found.items() if one.region in chosen}),
        query_id=recall.query_id if recall else None,
        preset=recall.preset if recall else None,
        delivery=provider.delivery_of(gathered.settings),
        compression_applied=gathered.window.referenced or _history_is_cut(gathered, judged),
        regions=tuple(
            Entry(one.name, one.source, int(one.priority), one.required, one.tokens, verdict, detail)
            for one, verdict, detail in judged
        ),
    )
