"""What a session is told as it starts: how to use the tools, and the memories of priority 0."""

from collections.abc import Sequence

from memora_cli.memory import Memory, utc_now
from memora_cli.recall import block
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate
from memora_cli.recall.routing import route
from memora_cli.recall.select import fit
from memora_cli.store import memories
from memora_cli.workspace import Workspace

# Worded as facts: agents distrust injected commands.
GUIDE = (
    "The memora tools reach long-term memory: recall_long_term_memory finds notes, get opens one by URI.\n"
    "remember saves a lasting decision, preference or fact; update and archive correct a stale one."
)
_MOST_CONSIDERED = 100


def brief(workspace: Workspace, known: Sequence[str], *, tools: bool) -> tuple[list[Memory], str]:
    """The memories that fit into the preset's budget, the newest first, and the text for the model."""
    request = Request("", workspace.scope(), utc_now(), tools=tools)
    routing = route(workspace.settings, request, "lookup", None)
    routing = routing._replace(budget_chars=routing.budget_chars - len(GUIDE))
    filter = request.filter._replace(max_priority=0)
    chosen: list[Candidate] = []
    texts: list[str] = []
    for memory in list(memories.matching(workspace.db, filter, order="priority", limit=_MOST_CONSIDERED)):
        candidate = Candidate(memory.id, memory.uri, score=1, relevance=1, parts={}, hits={}, memory=memory)
        if memory.id not in known and (fitted := fit([*chosen, candidate], routing, "", "bodies")):
            chosen.append(candidate)
            texts = fitted[0]
    lines = ["<memora>", GUIDE, *map(block.entry, chosen, texts), "</memora>"]
    return [candidate.source for candidate in chosen], "\n".join(lines)
