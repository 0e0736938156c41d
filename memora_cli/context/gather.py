"""Collecting every region that a request might hold. This is the only step that reads the store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from memora_cli.context import framework_format, history, provider, recalled
from memora_cli.context.framework_format import Framework, FrameworkBlock
from memora_cli.context.recalled import RecalledRegion
from memora_cli.context.regions import (
    EMPTY,
    Budget,
    Json,
    Priority,
    Region,
    budget_of,
    content_key,
    material,
    room_for,
)
from memora_cli.errors import MemoraError
from memora_cli.memories.indexing import catch_up
from memora_cli.memory import Collection
from memora_cli.models.llm import Gate
from memora_cli.recall.block import without_blocks
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.settings.schema import Settings
from memora_cli.store import conversations, personas, vectors
from memora_cli.store.conversations import Conversation, Message, Scene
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
    framework: Framework
    budget: Budget
    window: history.HistoryWindow
    regions: list[Region] = field(default_factory=list)
    found: dict[str, RecalledRegion] = field(default_factory=dict)
    """What each kind of recall brought, by its region's name."""

    def block(self, region: str) -> FrameworkBlock | None:
        """Return the framework's block for a region, if it has one."""
        return self.framework.by_region.get(region)

    def place(self, region: Region, slot: str | None = None) -> Region:
        """Return the region at its place in the framework, or marked as left out where it has none."""
        if block := self.block(slot or region.name):
            return replace(region, block=block)
        return replace(region, omission=(EMPTY, "the framework has no block for it"))

    @property
    def recall(self) -> Recall | None:
        """The recall of memories, if there was one."""
        return self.found["memories"].recall if self.found else None

    def offers(self, name: str) -> bool:
        return any(provider.tool_name(tool) == name for region in self.regions for tool in region.tools)


def gather(workspace: Workspace, inputs: TurnInputs, gate: Gate) -> Gathered:
    """Return every region that the turn's request might hold."""
    db, settings, conversation = workspace.db, workspace.settings, inputs.conversation
    edition = framework_format.in_force(db, FrameworkTarget(conversation.agent, conversation.scene))
    scene = settings.context.group if conversation.scene is Scene.GROUP else settings.context.direct
    window = history.window_of(db, conversation, inputs.asked, scene.recent_turns)
    window = history.with_reasoning(db, window, conversation, settings)
    since = inputs.now - timedelta(hours=settings.context.other_scene_hours)
    elsewhere = conversations.elsewhere(db, conversation, scene.other_scene_messages, since)
    applying = personas.applying(db, conversation.scope)
    gathered = gather_given(settings, inputs, edition, window, applying, elsewhere)
    _recall(workspace, gathered, gate)
    return gathered


def gather_given(
    settings: Settings,
    inputs: TurnInputs,
    edition: FrameworkVersion,
    window: history.HistoryWindow,
    applying: Sequence[personas.Persona],
    elsewhere: Sequence[Message],
) -> Gathered:
    """Gather all the regions that need no recall."""
    conversation, can_call = inputs.conversation, settings.context.supports_tools
    variables = {
        "agent": conversation.agent or "an assistant",
        "user": conversation.user or "the user",
        "scene": str(conversation.scene),
        "conversation": conversation.id,
        "date": f"{inputs.now:%Y-%m-%d}",
    }
    budget = budget_of(settings, conversation)
    window = history.with_references(window, settings.context, budget.tokens)
    pinned = framework_format.for_scene(edition, conversation.scene, variables)
    gathered = Gathered(settings, inputs, pinned, budget, window)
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
    block = gathered.block("history")
    turns = history.turn_regions(window, conversation, block, tools=can_call) if block else []
    regions = gathered.regions
    for rules in pinned.blocks:
        if not rules.region:
            regions.append(
                Region(rules.name, "framework", Priority.RULES, rules.text, block=rules, required=True)
            )
    regions += [gathered.place(attachment, "input") for attachment in inputs.attachments]
    regions += map(gathered.place, placed)
    regions += _tools(gathered)
    regions += turns or [gathered.place(Region("history", "conversation", Priority.LATEST_TURNS))]
    regions += history.exchange_regions(window, conversation, tools=can_call)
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
    if tool_first and not inputs.memory_tools:  # whoever chose that preset means to serve its tool
        offered.append(provider.RECALL_TOOL)
    if inputs.memory_tools:
        offered.append(provider.RECALL_TOOL)
        if window.turns or window.since or window.is_cut:
            offered.append(provider.READ_TOOL)
    regions = []
    for tool in offered:
        name = provider.tool_name(tool)
        region = Region("tool", name, Priority.TOOLS, tools=(tool,), keys=(f"tool {name}",))
        if not gathered.settings.context.supports_tools:
            region = replace(region, tools=(), omission=(EMPTY, "context.supports_tools is off"))
        regions.append(region)
    return regions


def _recall(workspace: Workspace, gathered: Gathered, gate: Gate) -> None:
    """Add the recalled regions by priority, so that each knows its room and memories use the gate first."""
    db, settings, inputs = workspace.db, gathered.settings, gathered.inputs
    conversation, prompt = inputs.conversation, without_blocks(gathered.window.asked.content)
    request = Request(prompt, conversation.scope, inputs.now, session=conversation.id or None)

    def memories(blank: Region, room: int) -> RecalledRegion:
        if workspace.waits_for_models and vectors.count_pending(db):
            catch_up(workspace)
        asked = request._replace(
            tools=gathered.offers(provider.RECALL), headroom=recalled.headroom(prompt, room)
        )
        return recalled.memory_regions(workspace, recalled.search(workspace, asked, gate), asked, blank, room)

    def knowledge(blank: Region, room: int) -> RecalledRegion:
        asked = request._replace(
            collections=(Collection(blank.name),), headroom=recalled.headroom(prompt, room)
        )
        return recalled.knowledge(db, recalled.search(workspace, asked, gate), blank, room)

    add = partial(_add, workspace, gathered)
    overhead = provider.overhead(provider.delivery_of(settings))
    switch = f"context.{conversation.scene}.auto_recall"
    add(Region("memories", "recall", Priority.MEMORIES, overhead=overhead), switch, memories)
    _, hits, recall = gathered.found["memories"]
    mode = settings.context.timeline
    injects = recall and recall.routing.max_items
    if injects and (mode == "always" or (mode == "with_hits" and any(hit.event_at for hit in hits))):
        blank = Region("timeline", "events", Priority.TIMELINE, overhead=overhead)
        add(blank, switch, partial(recalled.events, db, hits, request))
    for name, priority in (("facts", Priority.FACTS), ("documents", Priority.DOCUMENTS)):
        add(gathered.place(Region(name, "knowledge", priority)), f"knowledge.{name}.auto_recall", knowledge)


def _add(
    workspace: Workspace,
    gathered: Gathered,
    blank: Region,
    switch: str,
    find: Callable[[Region, int], RecalledRegion],
) -> None:
    """Add one recalled region. If its recall fails, the request goes on without it."""
    found = RecalledRegion(blank)
    if not gathered.settings[switch]:
        found = RecalledRegion(replace(blank, omission=(EMPTY, f"{switch} is off")))
    elif not blank.omission:
        room = room_for(blank.priority, gathered.regions, gathered.budget, gathered.inputs.now)
        try:
            found = find(blank, room)
        except MemoraError as error:
            workspace.notify(f"The request has no {blank.name}, since recall failed: {error}")
            found = RecalledRegion(replace(blank, omission=(EMPTY, "recall failed")))
    gathered.found[blank.name] = found
    gathered.regions.append(found.region)
