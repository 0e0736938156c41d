"""Where one memory stopped on its way to one prompt or action, or why it showed."""

from dataclasses import dataclass, replace

from memora_cli.diagnosis import reasons
from memora_cli.diagnosis.proposals import Proposal, Question, proposals, shown_in
from memora_cli.errors import InputError, ModelError
from memora_cli.memories import writer
from memora_cli.memory import Memory, Status
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate
from memora_cli.store import hidden, memories, usage
from memora_cli.store.filters import Filter
from memora_cli.text import passages
from memora_cli.text.commands import command
from memora_cli.text.safe import one_line
from memora_cli.workspace import Workspace

_PASSAGE_CHARS = 80
"""The start of a passage that names it in an example."""


@dataclass(frozen=True)
class Explanation:
    """Why one memory shows for a prompt or an action, or where it stops and what would fix that."""

    id: str
    uri: str
    prompt: str
    verdict: str
    """`shown`; `status`, `scope`, `expired`, `checkout`, `not_found` or `passage`; or why it is withheld."""
    detail: str
    threshold: float
    candidate: Candidate | None
    ahead: list[str]
    """The shown memories that rank above it."""
    proposals: list[Proposal]
    applied: Proposal | None = None
    """The edit that was made. All the rest then describes the memory as it is afterwards."""
    because: str | None = None
    """What speaks for it and against it, in the words of `trace`."""
    passage: str | None = None
    """The passage that matched best."""
    feedback: tuple[str, ...] = ()
    """The commands that stop it from showing for like prompts or, if feedback stops it, that undo that."""


def explain(workspace: Workspace, request: Request, memory: Memory, passage: str | None) -> Explanation:
    """Recall, and report on one memory. `passage` holds words of the part of it that is wanted."""
    wanted = _start_of_passage(memory, passage) if passage else None
    recall = pipeline.run(workspace, request)
    if recall.outcome == "skipped":
        raise ModelError(f"there is no recall to explain. {' '.join(recall.notices)}")
    for notice in recall.notices:
        workspace.notify(notice)
    if not workspace.settings.recall_engine.top_k:
        workspace.notify("recall_engine.top_k is 0, so nothing shows for any prompt.")
    question = Question(request, memory, recall, wanted)
    candidate = question.candidate
    verdict, detail = _excluded(workspace, request, memory) or _judged(question)
    offered = [] if verdict == "shown" else proposals(workspace, question)
    if offered and recall.llm_calls:
        workspace.notify("Proposals are re-scored without the LLM's steps, which may move their scores.")
    ahead = [one.uri for one in recall.shown if not candidate or one.rank < candidate.rank]
    because = reasons.because(candidate) if candidate else None
    if because and verdict == "threshold" and not recall.shown and (raised := reasons.raised_bar(recall)):
        because += f" {raised}"
    return Explanation(
        *(memory.id, memory.uri, recall.prompt, verdict, detail, recall.threshold, candidate, ahead, offered),
        because=because,
        passage=reasons.matched_passage(candidate) if candidate else None,
        feedback=_feedback_commands(workspace, question),
    )


def fix(workspace: Workspace, request: Request, memory: Memory, passage: str | None) -> Explanation:
    """Make the proposed edit, if there is one, and explain again."""
    before = explain(workspace, request, memory, passage)
    if not (edit := next((one for one in before.proposals if one.kind == "edit"), None)):
        return before
    if examples := edit.changes.get("examples"):
        with workspace.db.write():
            hidden.keep_private(workspace.db, examples[-1].text)
    after = writer.update(workspace, memory, edit.changes).after
    return replace(explain(workspace, request, after, passage), applied=edit)


def _start_of_passage(memory: Memory, words: str) -> str:
    if (passage := passages.find(passages.split(memory.content), words)) is None:
        raise InputError(f'no passage of {memory.uri} says "{one_line(words, 60)}". Copy some of its words.')
    return one_line(passage.text)[:_PASSAGE_CHARS].strip()


def _excluded(workspace: Workspace, request: Request, memory: Memory) -> tuple[str, str] | None:
    """Return the verdict and its detail where something keeps every stage from seeing a memory."""
    if not request.scope.sees(memory.scope):
        asker = request.scope if any(request.scope) else "no agent, user or project"
        return "scope", f"it is only for {memory.scope}, and this recall is for {asker}"
    if memory.status is not Status.ACTIVE:
        return "status", f"it is {memory.status}, and only active memories are recalled"
    if memory.expires_at and memory.expires_at <= request.now:
        return "expired", f"it expired on {memory.expires_at.astimezone():%Y-%m-%d at %H:%M}"
    if not usage.passes(workspace.db, memory.id, Filter(asker=request.scope, tree=workspace.tree())):
        return "checkout", "only the files of another working tree hold it"
    return None


def _judged(question: Question) -> tuple[str, str]:
    candidate, recall = question.candidate, question.recall
    if candidate is None:
        return "not_found", "no stage found it"
    standing = f"it scores {candidate.score:.2f}, rank {candidate.rank} of {len(recall.candidates)}"
    if candidate.reason:
        return candidate.reason, f"{standing}: {candidate.detail}"
    if not shown_in(question):
        return "passage", f"{standing}, but other passages of it show in place of that one"
    return "shown", f"{standing}, and the threshold is {recall.threshold:.2f}"


def _feedback_commands(workspace: Workspace, question: Question) -> tuple[str, ...]:
    """Feedback is on a logged recall, so one comes first where the log has none for this query."""
    db, memory, candidate = workspace.db, question.memory, question.candidate
    name = memories.name_of(db, memory.id, memory.uri)
    if candidate is None or candidate.status == "withheld":
        held_down = candidate and reasons.is_held_down_by_feedback(candidate)
        return (command("feedback", "--reset", "--memory", name),) if held_down else ()
    scope = question.request.scope
    if query_id := usage.last_with_prompt(db, question.recall.prompt, scope):
        return (command("feedback", query_id, "--wrong", name),)
    return question.asked_again("recall", scope=scope), command("feedback", "last", "--wrong", name)
