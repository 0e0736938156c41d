"""Where one memory stopped on its way to a prompt or an action, and what would make it show."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from memora_cli.diagnosis import reasons, trials
from memora_cli.diagnosis.cases import comparable
from memora_cli.errors import InputError, ModelError
from memora_cli.memories import writer
from memora_cli.memory import Collection, Example, Memory, Status, utc_now
from memora_cli.recall import pipeline
from memora_cli.recall.action import Action, matches
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.settings.tiers import Tier
from memora_cli.store import hidden, usage
from memora_cli.store.filters import Filter
from memora_cli.store.memories import name_of
from memora_cli.text import passages
from memora_cli.text.commands import command, prompt_command, scope_flags
from memora_cli.text.safe import ends_of, one_line
from memora_cli.workspace import Workspace

_PASSAGE_CHARS = 80
"""The start of a passage that names it in an example."""
_EXAMPLE_CHARS = 300
_JUST_BELOW = 0.1
"""A threshold lowered by more than this for one memory would let noise in for all."""
_STEPS = {"status": "activate it", "expires_at": "remove its expiry", "examples": "add this as an example"}
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")


class Proposal(NamedTuple):
    """A change that gets a memory shown, with the score and rank that a trial gave it."""

    kind: str
    """`edit` to the memory, another `scope` to ask in, or a `setting`."""
    summary: str
    commands: list[str]
    changes: dict[str, Any]
    """The new value of each field, part of the scope, or setting."""
    score: float = 0.0
    rank: int = 0
    displaces: tuple[str, ...] = ()
    """The memories that show now and would no longer."""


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
    is_episode: bool = False
    """An episode is ranked among episodes, and cannot be edited."""


class Question(NamedTuple):
    """One memory, and the recall that it is wanted in."""

    request: Request
    memory: Memory
    name: str
    """What a command calls the memory: its URI, or its id where several have that."""
    recall: Recall
    passage: str | None
    """Words of the passage that is wanted, if not just any."""

    @property
    def candidate(self) -> Candidate | None:
        return next((found for found in self.recall.candidates if found.id == self.memory.id), None)

    @property
    def is_episode(self) -> bool:
        return self.memory.collection is Collection.EPISODES

    def asked_again(self, name: str, *rest: str, flags: tuple[str, ...] = ()) -> str:
        """Return a command that puts the same query, without any credential that it held."""
        flags = (*scope_flags(self.request.scope), *flags)
        if action := self.recall.action:
            given = {"--file": "".join(self.request.action.files[:1]) if self.request.action else ""}
            given |= {"--command": action.command, "--error": action.error}
            flags = (*(word for flag, value in given.items() if value for word in (flag, value)), *flags)
        if action and not self.request.prompt:
            return command(name, *rest, *flags)
        return prompt_command(name, self.recall.prompt, *rest, flags=flags)


def explain(workspace: Workspace, request: Request, memory: Memory, passage: str | None) -> Explanation:
    """Recall, and report on one memory. `passage` holds words of the part of it that is wanted."""
    wanted = _start_of_passage(memory, passage) if passage else None
    recall = _among_its_kind(memory, pipeline.run(workspace, request))
    if recall.outcome == "skipped":
        raise ModelError(f"there is no recall to explain. {' '.join(recall.notices)}")
    for notice in recall.notices:
        workspace.notify(notice)
    if not workspace.settings.recall_engine.top_k:
        workspace.notify("recall_engine.top_k is 0, so nothing shows for any prompt.")
    question = Question(request, memory, name_of(workspace.db, memory.id, memory.uri), recall, wanted)
    candidate = question.candidate
    verdict, detail = _excluded(workspace, request, memory) or _judged(question)
    offered = [] if verdict in ("shown", "loaded") else _proposals(workspace, question)
    if offered and recall.llm_calls:
        workspace.notify("Proposals are re-scored without the LLM's steps, which may move their scores.")
    ahead = [shown.uri for shown in recall.shown if not candidate or shown.rank < candidate.rank]
    because = reasons.because(candidate) if candidate else None
    if because and verdict == "threshold" and not recall.shown and (raised := reasons.raised_bar(recall)):
        because += f" {raised}"
    return Explanation(
        id=memory.id,
        uri=memory.uri,
        prompt=recall.prompt,
        verdict=verdict,
        detail=detail,
        threshold=recall.threshold,
        candidate=candidate,
        ahead=ahead,
        proposals=offered,
        because=because,
        passage=reasons.matched_passage(candidate) if candidate else None,
        feedback=_feedback_commands(question),
        is_episode=question.is_episode,
    )


def fix(workspace: Workspace, request: Request, memory: Memory, passage: str | None) -> Explanation:
    """Make the proposed edit, if there is one, and explain again."""
    before = explain(workspace, request, memory, passage)
    edit = next((proposal for proposal in before.proposals if proposal.kind == "edit"), None)
    if edit is None:
        return before
    if examples := edit.changes.get("examples"):
        with workspace.db.write():
            hidden.keep_private(workspace.db, examples[-1].text)
    after = writer.update(workspace, memory, edit.changes).after
    return replace(explain(workspace, request, after, passage), applied=edit)


def _among_its_kind(memory: Memory, recall: Recall) -> Recall:
    """Return the recall with its episodes in the place of its memories, if an episode is asked about."""
    if memory.collection is Collection.EPISODES:
        return replace(recall, candidates=recall.episode_candidates, bar=recall.episode_bar)
    return recall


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
    in_tree = Filter(collections=(memory.collection,), asker=request.scope, tree=workspace.tree())
    if not usage.passes(workspace.db, memory.id, in_tree):
        return "checkout", "only the files of another working tree hold it"
    return None


def _judged(question: Question) -> tuple[str, str]:
    candidate, recall = question.candidate, question.recall
    if candidate is None and question.is_episode:
        if not recall.routing.episode_chars:
            return "budget", f"the {recall.preset} preset has no room for episodes"
        if "episodes" not in recall.timings:
            return "routine", "the past is not searched for a routine request, or an action that went well"
        return "not_found", "no stage found it among the best episodes"
    if candidate is None:
        return "not_found", "no stage found it"
    place = f"it scores {candidate.score:.2f}, rank {candidate.rank} of {len(recall.candidates)}"
    if candidate.reason:
        return candidate.reason, f"{place}: {candidate.detail}"
    if not _shown_in(question):
        wanted = passages.find(passages.split(question.memory.content), question.passage or "")
        if wanted and wanted.key in candidate.loaded:
            return "loaded", f"{place}, but that passage is loaded, from {candidate.loaded[wanted.key]}"
        return "passage", f"{place}, but other passages of it show in place of that one"
    return "shown", f"{place}, and the threshold is {recall.threshold:.2f}"


def _feedback_commands(question: Question) -> tuple[str, ...]:
    """Return the commands that stop a shown memory, or that undo the feedback which stops it."""
    candidate = question.candidate
    if candidate and candidate.status != "withheld":  # feedback is on a logged recall, so one comes first
        return question.asked_again("recall"), command("feedback", "last", "--wrong", question.name)
    if candidate and reasons.is_held_down_by_feedback(candidate):
        return (command("feedback", "--reset", "--memory", question.name),)
    return ()


def _proposals(workspace: Workspace, question: Question) -> list[Proposal]:
    """Return the smallest edit that works, and then a change of settings that does, each tried."""
    kinds = [_edits(question), _settings(workspace, question)]
    if not question.request.scope.sees(question.memory.scope):
        kinds = [_other_scope(question)]
    offered = []
    for proposals in kinds:
        for proposal in proposals:
            trial = _among_its_kind(question.memory, _trial(workspace, question, proposal))
            if shown := _shown_in(question._replace(recall=trial)):
                kept = {other.id for other in trial.shown}
                lost = tuple(other.uri for other in question.recall.shown if other.id not in kept)
                offered.append(
                    proposal._replace(score=round(shown.score, 4), rank=shown.rank, displaces=lost)
                )
                break
    return offered


def _trial(workspace: Workspace, question: Question, proposal: Proposal) -> Recall:
    """Recall as if the proposal had been followed."""
    request, changes = question.request, proposal.changes
    if proposal.kind == "edit":
        return trials.recall_edited(
            workspace, request, replace(question.memory, **changes, updated_at=utc_now())
        )
    if proposal.kind == "scope":
        return trials.recall_locally(workspace, request._replace(scope=request.scope._replace(**changes)))
    with trials.with_settings(workspace, changes) as changed:
        return trials.recall_locally(changed, request)


def _shown_in(question: Question) -> Candidate | None:
    """Return the memory's candidate if it shows, and with the wanted passage where one is named."""
    candidate = question.candidate
    if candidate is None or candidate.status == "withheld":
        return None
    return candidate if comparable(question.passage or "") in comparable(candidate.text) else None


def _other_scope(question: Question) -> Iterator[Proposal]:
    """Widening the memory's scope is never proposed: it would hand one user's memory to all."""
    changes = {part: value for part, value in question.memory.scope._asdict().items() if value}
    request = question.request._replace(scope=question.request.scope._replace(**changes))
    again = question._replace(request=request).asked_again("why", question.name)
    yield Proposal("scope", f"Ask as {question.memory.scope}.", [again], changes)


def _edits(question: Question) -> Iterator[Proposal]:
    """Yield edits, the smallest first. What someone wrote is only ever added to."""
    request, memory, name, recall, passage = question
    if question.is_episode:
        return
    apply = question.asked_again(
        "why", name, flags=("--passage", passage, "--apply") if passage else ("--apply",)
    )

    def edit(changes: dict[str, Any]) -> Proposal:
        steps = " and ".join(
            _STEPS.get(field) or f'add "{new[-1]}" to its {field}' for field, new in changes.items()
        )
        return Proposal("edit", f"{steps[0].upper()}{steps[1:]}.", [apply], changes)

    needed: dict[str, Any] = {}
    if memory.status is not Status.ACTIVE:
        needed["status"] = Status.ACTIVE
    if memory.expires_at and memory.expires_at <= request.now:
        needed["expires_at"] = None
    if needed:
        yield edit(needed)
    action = recall.action
    if action and not action.error and not matches(memory, action):
        yield from (edit(needed | cue) for cue in _cues(memory, action))
    asked = action.error if action and action.error and not request.prompt else recall.prompt
    # The request stands at the ends of a long prompt, around whatever was pasted.
    example = Example(ends_of(one_line(asked), _EXAMPLE_CHARS, " … "), passage)
    if example.text and example not in memory.examples:
        yield edit(needed | {"examples": (*memory.examples, example)})


def _cues(memory: Memory, action: Action) -> Iterator[dict[str, Any]]:
    """Yield the action's file as a path, then the start of each command that it runs, the last first."""
    if memory.guard:
        return  # a further path or command would turn back more actions
    for file in action.files:
        if not file.startswith("/"):  # else it lies outside the repository
            yield {"paths": (*memory.paths, re.sub(r"[*?\[\]\\]|^[!#]", r"\\\g<0>", file))}
    for program, *arguments in reversed(action.commands):
        start = " ".join([program, *filter(_SUBCOMMAND.fullmatch, arguments[:1])])
        yield {"commands": (*memory.commands, start)}


def _settings(workspace: Workspace, question: Question) -> Iterator[Proposal]:
    def setting(key: str, value: float) -> Proposal:
        summary = f"Change {key} from {workspace.settings[key]} to {value}, for every prompt."
        return Proposal("setting", summary, [command("config", "set", key, str(value))], {key: value})

    candidate, (verdict, _) = question.candidate, _judged(question)
    if candidate and verdict == "threshold" and question.recall.threshold - candidate.score <= _JUST_BELOW:
        yield setting("recall.display.min_display_score", math.floor(candidate.score * 100) / 100)
    if candidate and verdict == "similarity" and candidate.cosine:
        yield setting("recall.similarity.threshold", max(0, math.floor(candidate.cosine * 100) / 100))
    if verdict in ("cap", "top_k", "budget"):
        if candidate and workspace.settings.recall.display.max_display_items:
            yield setting("recall.display.max_display_items", min(100, candidate.rank))
        for tier in ("balanced", "quality"):
            summary = f"Move to the {tier} tier, which has room for more."
            yield Proposal("setting", summary, [command("tier", "set", tier)], Tier(tier).values())
