"""Recording which memories helped a recall, which were wrong for it, and which it missed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memora_cli.errors import InputError, NotFound
from memora_cli.memory import Scope, Status
from memora_cli.store import feedback, log, memories
from memora_cli.store.database import Database
from memora_cli.store.feedback import Verdict, VerdictName
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace


class Use(NamedTuple):
    """Whether a reported use of a memory was counted."""

    uri: str
    outcome: str
    """`counted`, `already_counted` or `not_shown`."""


def record_uses(workspace: Workspace, query_id: str, names: Sequence[str]) -> list[Use]:
    """Count each memory that the recall showed as used and as helped. An unknown name counts none."""
    db, uses = workspace.db, []
    with db.write():
        recall = log.find(db, query_id)
        shown = log.shown(db, recall.query_id)
        for name in names:
            if not (memory := _among(shown, name)):
                stored = memories.resolve(db, name, _scope(recall))
                if not (memory := _among(shown, stored.id)):
                    uses.append(Use(stored.uri, "not_shown"))
                    continue
                memory = memory._replace(uri=stored.uri)
            is_new = _put(workspace, recall, memory.memory_id, "helped")
            uses.append(Use(memory.uri, "counted" if is_new else "already_counted"))
    _index(workspace, recall)
    return uses


def record(
    workspace: Workspace, query_id: str, named: Mapping[VerdictName, Sequence[str]], asker: Scope | None
) -> list[Verdict]:
    """Store verdicts on one recall, all of them or none, and return them in the order given."""
    if not any(named.values()):
        raise InputError("there is no verdict to record. Name a memory as helped, wrong or missed.")
    db = workspace.db
    given: dict[str, VerdictName] = {}
    with db.write():
        recall = log.find(db, query_id)
        if asker and not asker.sees(_scope(recall)):
            raise NotFound(f"no logged recall has the query id {query_id!r}. Give the one in the block.")
        for verdict, names in named.items():
            for name in names:
                memory_id = _judged_memory(db, recall, name)
                if given.setdefault(memory_id, verdict) != verdict:
                    raise InputError(
                        f"{name} cannot be both {given[memory_id]} and {verdict}. Nothing was recorded."
                    )
        for memory_id, verdict in given.items():
            _put(workspace, recall, memory_id, verdict)
        stored = {one.id: one for one in feedback.listed(db, query_id=recall.query_id)}
    _index(workspace, recall)
    _say_what_cannot_work(workspace, recall, [one for one in given if given[one] == "missed"])
    return [stored[memory_id] for memory_id in given]


def _put(workspace: Workspace, recall: log.Logged, memory_id: str, verdict: VerdictName) -> bool:
    """Store a verdict, and return whether it is a new use of a shown memory."""
    db, keep_prompt = workspace.db, workspace.settings.log.keep_prompts
    feedback.put(db, recall.query_id, memory_id, verdict, keep_prompt=keep_prompt)
    return verdict == "helped" and bool(log.mark_used(db, recall.query_id, [memory_id]))


def _judged_memory(db: Database, recall: log.Logged, name: str) -> str:
    """Return the id of the memory that a name meant to this recall. One out of its sight doesn't exist."""
    shown = _among(log.shown(db, recall.query_id), name)
    if shown and memories.by_id(db, shown.memory_id):
        return shown.memory_id
    return memories.resolve(db, name, _scope(recall), visible_only=True).id


def _among(shown: Sequence[log.Shown], name: str) -> log.Shown | None:
    """The log is asked before the store, since the memory may have been moved or deleted since."""
    return next((one for one in shown if name in (one.memory_id, one.uri)), None)


def _scope(recall: log.Logged) -> Scope:
    return Scope(recall.agent, recall.user, recall.project)


def _index(workspace: Workspace, recall: log.Logged) -> None:
    """A recall that had no embedder, or that an earlier release logged, left no vector to copy."""
    if feedback.lacks_vector(workspace.db, recall.query_id):
        from memora_cli.memories.feedback import index_feedback

        index_feedback(workspace)


def _say_what_cannot_work(workspace: Workspace, recall: log.Logged, missed: Sequence[str]) -> None:
    if not feedback.is_recognisable(workspace.db, recall.query_id):
        workspace.notify(
            "The log has neither the words nor a vector of that prompt, so this is counted, "
            "but like prompts cannot be recognised."
        )
    for memory in memories.by_ids(workspace.db, missed).values():
        if memory.status is not Status.ACTIVE:
            activate = command("activate", memories.name_of(workspace.db, memory.id, memory.uri))
            workspace.notify(f"{memory.uri} is {memory.status}, so it cannot show until `{activate}`.")
