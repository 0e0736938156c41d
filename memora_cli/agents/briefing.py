"""What an agent is told without a recall: the standing rules as a session starts, and a guard's reason."""

from collections.abc import Sequence
from typing import NamedTuple

from memora_cli.agents.hosts import Host
from memora_cli.memory import Memory
from memora_cli.recall import block
from memora_cli.recall.request import Request
from memora_cli.recall.routing import route
from memora_cli.store import memories, sessions
from memora_cli.store.database import Database
from memora_cli.workspace import Workspace

# Worded as facts: agents distrust injected commands.
GUIDE = (
    "The memora tools reach long-term memory: recall_long_term_memory finds notes, get opens one by URI.\n"
    "remember saves a lasting decision, preference or fact; update and archive correct a stale one."
)
_TURNED_BACK = (
    "This call has not run. The user asked that the rule below be read before such an action. "
    "If the call is right under it, the same call will now go through."
)
_MOST_CONSIDERED = 100


class Briefing(NamedTuple):
    text: str
    whole: list[Memory]
    """The memories that it gives whole."""


def brief(workspace: Workspace, request: Request, host: Host, *, guide: bool) -> Briefing:
    """Return the memories of priority 0 that fit into the preset's budget, the newest first."""
    lines = [GUIDE] * guide
    room = route(workspace.settings, request, "lookup", None).budget_chars - len(_wrap(lines))
    filter = request.filter._replace(max_priority=0)
    whole = []
    for memory in list(memories.matching(workspace.db, filter, order="priority", limit=_MOST_CONSIDERED)):
        if memory.id not in request.known and len(line := _entry(memory)) < room:
            whole.append(memory)
            lines.append(line)
            room -= len(line) + 1
    return Briefing(_wrap(lines) if lines else "", whole)


def refusal(workspace: Workspace, guards: Sequence[Memory]) -> Briefing:
    """Return the reason for which these guards turn an action back."""
    return Briefing(_wrap([_TURNED_BACK, *map(_entry, guards)]), list(guards))


def note_given(db: Database, context: str, briefing: Briefing) -> None:
    """Record that a session has what it was told, so that no recall repeats it."""
    if context:
        sessions.give(db, context, briefing.whole)


def _entry(memory: Memory) -> str:
    return block.entry(memory, memory.content)


def _wrap(lines: Sequence[str]) -> str:
    return "\n".join(["<memora>", *lines, "</memora>"])
