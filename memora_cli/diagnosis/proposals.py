"""What would make a memory show for a query. Nothing is offered that a trial recall didn't confirm."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.diagnosis import trials
from memora_cli.diagnosis.cases import comparable
from memora_cli.memory import Example, Memory, Scope, Status, utc_now
from memora_cli.recall.action import Action, matches
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.repository import repository_root
from memora_cli.settings.tiers import Tier
from memora_cli.store.memories import name_of
from memora_cli.text.commands import command, prompt_command, scope_flags
from memora_cli.text.safe import ends_of, one_line
from memora_cli.workspace import Workspace

_EXAMPLE_CHARS = 300
_TRIGGER_CHARS = 120
_JUST_BELOW = 0.1
"""A threshold lowered by more than this for one memory would let noise in for all."""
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


class Question(NamedTuple):
    """One memory, and the recall that it is wanted in."""

    request: Request
    memory: Memory
    recall: Recall
    passage: str | None
    """Words of the passage that is wanted, if not just any."""

    @property
    def candidate(self) -> Candidate | None:
        return next((one for one in self.recall.candidates if one.id == self.memory.id), None)

    def asked_again(self, name: str, *rest: str, scope: Scope, flags: tuple[str, ...] = ()) -> str:
        """Return a command that puts the same query, without any credential that it held."""
        flags = (*scope_flags(scope), *flags)
        if not (action := self.recall.action):
            return prompt_command(name, self.recall.prompt, *rest, flags=flags)
        given = {"--file": "".join(self.request.action.files[:1]) if self.request.action else ""}
        given |= {"--command": action.command, "--error": action.error}
        flags = (*(word for flag, value in given.items() if value for word in (flag, value)), *flags)
        if self.request.prompt:
            return prompt_command(name, self.recall.prompt, *rest, flags=flags)
        return command(name, *rest, *flags)


Trials = Iterator[tuple[Proposal, Recall]]


def proposals(workspace: Workspace, question: Question) -> list[Proposal]:
    """Return the smallest edit that works, and then a change of settings that does."""
    kinds = [_edits, _settings] if question.request.scope.sees(question.memory.scope) else [_other_scope]
    offered = []
    for tried in kinds:
        for proposal, trial in tried(workspace, question):
            if shown := shown_in(question._replace(recall=trial)):
                kept = {one.id for one in trial.shown}
                lost = tuple(one.uri for one in question.recall.shown if one.id not in kept)
                offered.append(
                    proposal._replace(score=round(shown.score, 4), rank=shown.rank, displaces=lost)
                )
                break
    return offered


def shown_in(question: Question) -> Candidate | None:
    """Return the memory's candidate if it shows, and with the wanted passage where one is named."""
    candidate = question.candidate
    if candidate is None or candidate.status == "withheld":
        return None
    return candidate if comparable(question.passage or "") in comparable(candidate.text) else None


def _other_scope(workspace: Workspace, question: Question) -> Trials:
    """Widening the memory's scope is never proposed: it would hand one user's memory to all."""
    request, memory = question.request, question.memory
    scope = Scope(*(theirs or mine for mine, theirs in zip(request.scope, memory.scope, strict=True)))
    again = question.asked_again("why", name_of(workspace.db, memory.id, memory.uri), scope=scope)
    changes = {part: value for part, value in memory.scope._asdict().items() if value}
    proposal = Proposal("scope", f"Ask as {memory.scope}.", [again], changes)
    yield proposal, trials.recall_locally(workspace, request._replace(scope=scope))


def _edits(workspace: Workspace, question: Question) -> Trials:
    for changes in _changes(question, _may_be_shared(workspace, question.memory)):
        edited = replace(question.memory, **changes, updated_at=utc_now())
        yield _edit(workspace, question, changes), trials.recall_edited(workspace, question.request, edited)


def _changes(question: Question, may_be_shared: bool) -> Iterator[dict[str, Any]]:
    """Yield edits, the smallest first. What someone wrote is only ever added to."""
    request, memory, recall, passage = question
    needed: dict[str, Any] = {}
    if memory.status is not Status.ACTIVE:
        needed["status"] = Status.ACTIVE
    if memory.expires_at and memory.expires_at <= request.now:
        needed["expires_at"] = None
    if needed:
        yield needed
    action = recall.action
    if action and not action.error and not matches(memory, action):
        yield from (needed | cue for cue in _cues(memory, action))
    asked = action.error if action and action.error and not request.prompt else recall.prompt
    example = Example(_shortened(asked), passage)
    if example.text and example not in memory.examples:
        taught = needed | {"examples": (*memory.examples, example)}
        yield taught
        if request.prompt and not (memory.trigger or passage or may_be_shared):
            yield taught | {"trigger": one_line(example.text, _TRIGGER_CHARS)}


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


def _shortened(prompt: str) -> str:
    """Keep both ends of a long prompt, where the request stands around whatever was pasted."""
    return ends_of(one_line(prompt), _EXAMPLE_CHARS, " … ")


def _edit(workspace: Workspace, question: Question, changes: dict[str, Any]) -> Proposal:
    name = name_of(workspace.db, question.memory.id, question.memory.uri)
    steps, flags, commands = [], [], []
    if "status" in changes:
        steps.append("activate it")
        commands.append(command("activate", name))
    if "expires_at" in changes:
        steps.append("remove its expiry")
        flags += ["--expires", "never"]
    for field, noun in (("paths", "path"), ("commands", "command")):
        if field in changes:
            steps.append(f'add the {noun} "{changes[field][-1]}"')
            flags += [f"--add-{noun}", changes[field][-1]]
    if "examples" in changes:
        steps.append(f"add the {'prompt' if question.request.prompt else 'action'} as an example")
        flags += ["--add-example", changes["examples"][-1].text]
    if "trigger" in changes:
        steps.append("make it the trigger")
        flags += ["--trigger", changes["trigger"]]
    if flags:
        commands.append(command("update", name, *flags))
    if "examples" in changes and (question.passage or _may_be_shared(workspace, question.memory)):
        # `update` can neither tie an example to a passage nor keep it out of the team's folder.
        more = ("--passage", question.passage, "--apply") if question.passage else ("--apply",)
        commands = [question.asked_again("why", name, scope=question.request.scope, flags=more)]
    summary = " and ".join(steps)
    return Proposal("edit", f"{summary[0].upper()}{summary[1:]}.", commands, changes)


def _may_be_shared(workspace: Workspace, memory: Memory) -> bool:
    root = repository_root(workspace.folder)
    return bool(memory.project and root and (root / ".memora").is_dir())


def _settings(workspace: Workspace, question: Question) -> Trials:
    if candidate := question.candidate:
        for proposal in _loosenings(workspace, candidate, question.recall):
            with trials.with_settings(workspace, proposal.changes) as changed:
                trial = trials.recall_locally(changed, question.request)
            yield proposal, trial


def _loosenings(workspace: Workspace, candidate: Candidate, recall: Recall) -> Iterator[Proposal]:
    def setting(key: str, value: float) -> Proposal:
        summary = f"Change {key} from {workspace.settings[key]} to {value}, for every prompt."
        return Proposal("setting", summary, [command("config", "set", key, str(value))], {key: value})

    if candidate.reason == "threshold" and recall.threshold - candidate.score <= _JUST_BELOW:
        yield setting("recall.display.min_display_score", math.floor(candidate.score * 100) / 100)
    if candidate.reason == "similarity" and candidate.cosine:
        yield setting("recall.similarity.threshold", max(0, math.floor(candidate.cosine * 100) / 100))
    if candidate.reason in ("cap", "top_k", "budget"):
        if workspace.settings.recall.display.max_display_items:
            yield setting("recall.display.max_display_items", min(100, candidate.rank))
        for tier in ("balanced", "quality"):
            summary = f"Move to the {tier} tier, which has room for more."
            yield Proposal("setting", summary, [command("tier", "set", tier)], Tier(tier).values())
