"""Where one memory stopped on its way to one prompt, or why it showed."""

from typing import NamedTuple

from memora_cli.diagnosis.proposals import Proposal, candidate_for, proposals
from memora_cli.errors import ModelError
from memora_cli.memory import Memory, Status
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.workspace import Workspace
from memora_cli.write import writer


class Explanation(NamedTuple):
    id: str
    uri: str
    prompt: str
    verdict: str
    """`shown`; `status`, `scope`, `expired` or `not_found`; or the reason that recall withheld it for."""
    detail: str
    threshold: float
    candidate: Candidate | None
    ahead: list[str]
    """The shown memories that rank above it."""
    proposals: list[Proposal]
    applied: Proposal | None = None
    """The edit that was made. All the rest then describes the memory as it is afterwards."""


def explain(workspace: Workspace, request: Request, memory: Memory) -> Explanation:
    recall = pipeline.run(workspace, request)
    if recall.outcome == "skipped":
        raise ModelError(f"there is no recall to explain. {' '.join(recall.notices)}")
    for notice in recall.notices:
        workspace.notify(notice)
    if not workspace.settings.recall_engine.top_k:
        workspace.notify("recall_engine.top_k is 0, so nothing shows for any prompt.")
    candidate = candidate_for(memory, recall)
    verdict, detail = _excluded(request, memory) or _judged(candidate, recall)
    offered = [] if verdict == "shown" else proposals(workspace, request, memory, recall)
    if offered and recall.llm_calls:
        workspace.notify("Proposals are re-scored without the LLM's steps, which may move their scores.")
    ahead = [one.uri for one in recall.shown if not candidate or one.rank < candidate.rank]
    return Explanation(
        memory.id, memory.uri, recall.prompt, verdict, detail, recall.threshold, candidate, ahead, offered
    )


def fix(workspace: Workspace, request: Request, memory: Memory) -> Explanation:
    """Make the proposed edit, if there is one, and explain again."""
    before = explain(workspace, request, memory)
    if not (edit := next((one for one in before.proposals if one.kind == "edit"), None)):
        return before
    after = writer.update(workspace, memory, edit.changes).after
    return explain(workspace, request, after)._replace(applied=edit)


def _excluded(request: Request, memory: Memory) -> tuple[str, str] | None:
    """What keeps every stage from seeing a memory."""
    if not request.scope.sees(memory.scope):
        asker = request.scope if any(request.scope) else "no agent, user or project"
        return "scope", f"it is only for {memory.scope}, and this recall is for {asker}"
    if memory.status is not Status.ACTIVE:
        return "status", f"it is {memory.status}, and only active memories are recalled"
    if memory.expires_at and memory.expires_at <= request.now:
        return "expired", f"it expired on {memory.expires_at.astimezone():%Y-%m-%d at %H:%M}"
    return None


def _judged(candidate: Candidate | None, recall: Recall) -> tuple[str, str]:
    if candidate is None:
        return "not_found", "no stage found it"
    standing = f"it scores {candidate.score:.2f}, rank {candidate.rank} of {len(recall.candidates)}"
    if candidate.reason is None:
        return "shown", f"{standing}, and the threshold is {recall.threshold:.2f}"
    return candidate.reason, f"{standing}: {candidate.detail}"
