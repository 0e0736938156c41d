"""Collecting every region that a request might hold. This is the only step that reads the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from memora_cli.context import framework_format, history, provider
from memora_cli.context.framework_format import FrameworkBlock
from memora_cli.context.recalled import Recaller
from memora_cli.context.regions import (
    EMPTY,
    Budget,
    Json,
    Priority,
    Region,
    budget_of,
    content_key,
    judge,
    material,
    selected,
)
from memora_cli.errors import MemoraError
from memora_cli.models.llm import Gate
from memora_cli.recall.block import without_blocks
from memora_cli.recall.request import Request
from memora_cli.settings.schema import Settings
from memora_cli.store import conversations, personas
from memora_cli.store.conversations import Conversation, Message
from memora_cli.store.frameworks import FrameworkTarget, FrameworkVersion
from memora_cli.workspace import Workspace


class TurnInputs(NamedTuple):
    """What the caller gives for one turn."""

    conversation: Conversation
    """With an empty id where the request belongs to none."""
    asked: Message | None
    now: datetime
    attachments: Sequence[Region] = ()
    extras: Sequence[Region] = ()
    state: Mapping[str, str] = {}
    own_tools: Sequence[Json] = ()
    memory_tools: bool = False
    """Whether the caller serves memora's tools."""


@dataclass
class Gathered:
    """The regions of a turn, under the framework version that it began with."""

    settings: Settings
    inputs: TurnInputs
    framework_version: int | None
    blocks: Sequence[FrameworkBlock]
    budget: Budget
    window: history.HistoryWindow
    regions: list[Region] = field(default_factory=list)

    def place(self, region: Region, slot: str | None = None) -> Region:
        """Return the region at its place in the framework, or marked as left out where it has none."""
        for block in self.blocks:
            if block.region == (slot or region.name):
                return replace(region, block=block)
        return region.left_out(EMPTY, "the framework has no block for it")

    def room_for(self, priority: int) -> int:
        """Return the tokens that would be left for a further region of this priority."""
        ahead = [region for region in self.regions if region.required or region.priority >= priority]
        chosen = selected(judge(ahead, self.budget, self.inputs.now))
        return self.budget.tokens - sum(region.tokens for region in chosen)

    def offers(self, name: str) -> bool:
        return any(provider.tool_name(tool) == name for region in self.regions for tool in region.tools)


def gather(workspace: Workspace, inputs: TurnInputs) -> tuple[Gathered, Recaller]:
    """Return every region that the turn's request might hold, and what recalled some of them."""
    db, settings, conversation = workspace.db, workspace.settings, inputs.conversation
    edition = framework_format.in_force(db, FrameworkTarget(conversation.agent, conversation.scene))
    window = history.window_of(db, conversation, inputs.asked, settings)
    scene = settings.context.of_scene(conversation.scene)
    since = inputs.now - timedelta(hours=settings.context.other_scene_hours)
    elsewhere = conversations.elsewhere(db, conversation, scene.other_scene_messages, since)
    applying = personas.applying(db, conversation.scope)
    gathered = gather_given(settings, inputs, edition, window, applying, elsewhere)
    prompt, has_tool = without_blocks(window.asked.content), gathered.offers(provider.RECALL)
    request = Request(prompt, conversation.scope, inputs.now, conversation.id or None, tools=has_tool)
    recaller = Recaller(workspace, request, Gate(settings.cost_control))
    _add_recalled(gathered, recaller)
    return gathered, recaller


def gather_given(
    settings: Settings,
    inputs: TurnInputs,
    edition: FrameworkVersion,
    window: history.HistoryWindow,
    applying: Sequence[personas.Persona],
    elsewhere: Sequence[Message],
) -> Gathered:
    """Gather all the regions that need no recall."""
    conversation = inputs.conversation
    variables = {
        "agent": conversation.agent or "an assistant",
        "user": conversation.user or "the user",
        "scene": str(conversation.scene),
        "conversation": conversation.id,
        "date": f"{inputs.now:%Y-%m-%d}",
    }
    blocks = framework_format.for_scene(edition, conversation.scene, variables)
    gathered = Gathered(settings, inputs, edition.version, blocks, budget_of(settings, conversation), window)
    asked = history.spoken(window.asked, conversation)
    state = "\n".join(f"{name}: {value}" for name, value in inputs.state.items())
    clock = f"{inputs.now:%A} {inputs.now.isoformat(' ', 'minutes')}"
    other = history.other_scene(elsewhere, conversation.scene)
    placed = [
        Region("input", "prompt", Priority.INPUT, asked, required=True),
        _persona("agent_persona", [persona for persona in applying if persona.user is None]),
        _persona("user_persona", [persona for persona in applying if persona.user is not None]),
        Region("state", "caller", Priority.STATE, material("state", state)),
        Region("time", "clock", Priority.STATE, material("time", clock)),
        Region("other_scene", "conversations", Priority.OTHER_SCENE, other),
        *inputs.extras,
    ]
    regions = gathered.regions
    for block in blocks:
        if not block.region:
            regions.append(
                Region(block.name, "framework", Priority.RULES, block.text, block=block, required=True)
            )
    regions += [gathered.place(attachment, "input") for attachment in inputs.attachments]
    regions += map(gathered.place, placed)
    regions += _tools(gathered)
    turns = gathered.place(Region("history", "conversation", Priority.LATEST_TURNS))
    regions += history.regions_of(window, conversation, turns, tools=settings.context.supports_tools)
    return gathered


def _persona(name: str, parts: Sequence[personas.Persona]) -> Region:
    text = "\n\n".join(part.text for part in parts)
    source = ", ".join(part.subject for part in parts) or "personas"
    return Region(name, source, Priority.PERSONA, text, keys=(content_key(text),))


def _tools(gathered: Gathered) -> list[Region]:
    """Return a region for each tool. The caller's definition wins over one of ours with its name."""
    inputs, window, engine = gathered.inputs, gathered.window, gathered.settings.recall_engine
    offered = list(inputs.own_tools)
    tool_first = engine.injection_routing_mode == "manual" and engine.injection_manual_preset == "tool_first"
    if inputs.memory_tools or tool_first:  # whoever chose that preset means to serve its tool
        offered.append(provider.RECALL_TOOL)
    if inputs.memory_tools and (window.turns or window.since or window.is_cut):
        offered.append(provider.READ_TOOL)
    regions = []
    for tool in offered:
        name = provider.tool_name(tool)
        region = Region("tool", name, Priority.TOOLS, tools=(tool,), keys=(f"tool {name}",))
        if not gathered.settings.context.supports_tools:
            region = replace(region, tools=()).left_out(EMPTY, "context.supports_tools is off")
        regions.append(region)
    return regions


def _add_recalled(gathered: Gathered, recaller: Recaller) -> None:
    """Add the recalled regions by priority, so that each knows its room. A failure costs only one."""
    overhead = provider.overhead(provider.delivery_of(gathered.settings))
    of_scene = f"context.{gathered.inputs.conversation.scene}.auto_recall"
    facts = gathered.place(Region("facts", "knowledge", Priority.FACTS))
    documents = gathered.place(Region("documents", "knowledge", Priority.DOCUMENTS))
    for region, switch, fill in (
        (Region("memories", "recall", Priority.MEMORIES, overhead=overhead), of_scene, recaller.memories),
        (Region("timeline", "events", Priority.TIMELINE, overhead=overhead), of_scene, recaller.timeline),
        (facts, "knowledge.facts.auto_recall", recaller.knowledge),
        (documents, "knowledge.documents.auto_recall", recaller.knowledge),
    ):
        if not gathered.settings[switch]:
            region = region.left_out(EMPTY, f"{switch} is off")
        elif region.verdict != EMPTY:
            room = gathered.room_for(region.priority)
            try:
                region = fill(region, room)
            except MemoraError as error:
                recaller.workspace.notify(f"The request has no {region.name}, since recall failed: {error}")
                region = region.left_out(EMPTY, "recall failed")
        gathered.regions.append(region)
