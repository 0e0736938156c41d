"""What would make a memory show for a prompt. Nothing is offered that a trial recall didn't confirm."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.diagnosis import trials
from memora_cli.diagnosis.terms import terms_from
from memora_cli.memory import Memory, Scope, Status, utc_now
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.settings.tiers import Tier
from memora_cli.store.memories import name_of
from memora_cli.text.commands import command, why_command
from memora_cli.text.safe import one_line
from memora_cli.workspace import Workspace

_MOST_TERMS = 3
_TRIGGER_CHARS = 120
_JUST_BELOW = 0.1
"""A threshold lowered by more than this for one memory would let noise in for all."""


class Proposal(NamedTuple):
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


def proposals(workspace: Workspace, request: Request, memory: Memory, recall: Recall) -> list[Proposal]:
    """The smallest edit that works, and then a change of settings that does."""
    if not request.scope.sees(memory.scope):
        tried = [_other_scope(workspace, request, memory)]
    else:
        tried = [_edits(workspace, request, memory, recall), _settings(workspace, request, memory, recall)]
    offered = []
    for trials_of_a_kind in tried:
        for proposal, trial in trials_of_a_kind:
            if shown := next((one for one in trial.shown if one.id == memory.id), None):
                kept = {one.id for one in trial.shown}
                lost = tuple(one.uri for one in recall.shown if one.id not in kept)
                offered.append(
                    proposal._replace(score=round(shown.score, 4), rank=shown.rank, displaces=lost)
                )
                break
    return offered


def candidate_for(memory: Memory, recall: Recall) -> Candidate | None:
    return next((one for one in recall.candidates if one.id == memory.id), None)


def _other_scope(workspace: Workspace, request: Request, memory: Memory) -> Iterator[tuple[Proposal, Recall]]:
    """Widening the memory's scope is never proposed: it would hand one user's memory to all."""
    scope = Scope(*(theirs or mine for mine, theirs in zip(request.scope, memory.scope, strict=True)))
    again = why_command(request.prompt, name_of(workspace.db, memory.id, memory.uri), scope)
    changes = {part: value for part, value in memory.scope._asdict().items() if value}
    proposal = Proposal("scope", f"Ask as {memory.scope}.", [again], changes)
    yield proposal, trials.recall_locally(workspace, request._replace(scope=scope))


def _edits(
    workspace: Workspace, request: Request, memory: Memory, recall: Recall
) -> Iterator[tuple[Proposal, Recall]]:
    name = name_of(workspace.db, memory.id, memory.uri)
    for changes in _changes(workspace, request, memory, recall):
        edited = replace(memory, **changes, updated_at=utc_now())
        yield _edit(name, memory, changes), trials.recall_edited(workspace, request, edited)


def _changes(
    workspace: Workspace, request: Request, memory: Memory, recall: Recall
) -> Iterator[dict[str, Any]]:
    """Smallest first. What someone wrote is only ever added to."""
    needed: dict[str, Any] = {}
    if memory.status is not Status.ACTIVE:
        needed["status"] = Status.ACTIVE
    if memory.expires_at and memory.expires_at <= request.now:
        needed["expires_at"] = None
    if needed:
        yield needed
    terms = terms_from(workspace, recall.reading.windows, memory, _MOST_TERMS)
    for number in range(1, len(terms) + 1):
        yield needed | {"terms": (*memory.terms, *terms[:number])}
    if terms and not memory.trigger:
        trigger = {"trigger": one_line(recall.prompt, _TRIGGER_CHARS)}
        yield needed | trigger
        yield needed | trigger | {"terms": (*memory.terms, *terms)}


def _edit(name: str, memory: Memory, changes: dict[str, Any]) -> Proposal:
    steps, flags, commands = [], [], []
    if "status" in changes:
        steps.append("activate it")
        commands.append(command("activate", name))
    if "expires_at" in changes:
        steps.append("remove its expiry")
        flags += ["--expires", "never"]
    if added := changes.get("terms", ())[len(memory.terms) :]:
        steps.append(f"add the term{'s' * (len(added) > 1)} " + ", ".join(f'"{term}"' for term in added))
        flags += [word for term in added for word in ("--add-term", term)]
    if "trigger" in changes:
        steps.append("make the prompt its trigger")
        flags += ["--trigger", changes["trigger"]]
    if flags:
        commands.append(command("update", name, *flags))
    summary = " and ".join(steps)
    return Proposal("edit", f"{summary[0].upper()}{summary[1:]}.", commands, changes)


def _settings(
    workspace: Workspace, request: Request, memory: Memory, recall: Recall
) -> Iterator[tuple[Proposal, Recall]]:
    if candidate := candidate_for(memory, recall):
        for proposal in _loosenings(workspace, candidate, recall):
            with trials.with_settings(workspace, proposal.changes) as changed:
                trial = trials.recall_locally(changed, request)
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
