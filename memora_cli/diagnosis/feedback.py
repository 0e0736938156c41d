"""Recording which memories helped a recall, which were wrong for it, and which it missed."""

import builtins
from collections.abc import Sequence
from typing import NamedTuple

from memora_cli.errors import InputError, NotFound
from memora_cli.memories.indexing import index_feedback
from memora_cli.memories.selection import resolve_recalled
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


class Feedback:
    """Verdicts on recalls. Each changes its memory's score for similar prompts at once, and for no others."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def give(
        self,
        query_id: str,
        *,
        helped: Sequence[str] = (),
        wrong: Sequence[str] = (),
        missed: Sequence[str] = (),
        asker: Scope | None = None,
    ) -> builtins.list[Verdict]:
        """Record which memories helped a logged recall, showed wrongly or were missed. Return the verdicts.

        Memories and episodes go by URI or id, and the recall by its query id, the start of one, or `last`.
        A later verdict on the same prompt replaces an earlier one. With `asker`, only a recall made in a
        scope that the asker sees can be judged.
        """
        workspace, db = self._workspace, self._workspace.db
        if not (helped or wrong or missed):
            raise InputError("there is no verdict to record. Name a memory as helped, wrong or missed.")
        if asker is None and workspace.confined:
            asker = workspace.scope()
        given: dict[str, VerdictName] = {}
        with db.write():
            recall = log.find(db, query_id)
            if asker and not asker.sees(_scope(recall)):
                raise NotFound(f"no logged recall has the query id {query_id!r}. Give the one in the block.")
            for verdict, names in zip(feedback.VERDICTS, (helped, wrong, missed), strict=True):
                for name in [names] if isinstance(names, str) else names:
                    memory_id = self._judged_id(recall, name)
                    if given.setdefault(memory_id, verdict) != verdict:
                        raise InputError(
                            f"{name} cannot be both {given[memory_id]} and {verdict}. Nothing was recorded."
                        )
            for memory_id, verdict in given.items():
                _record(workspace, recall, memory_id, verdict)
            stored = {verdict.id: verdict for verdict in feedback.listed(db, query_id=recall.query_id)}
        index_feedback(workspace)  # a recall without an embedder left no vector to copy
        self._warn_if_in_vain(recall, [memory_id for memory_id in given if given[memory_id] == "missed"])
        return [stored[memory_id] for memory_id in given]

    def list(self, *uris: str, query_id: str | None = None, by_model: bool = False) -> builtins.list[Verdict]:
        """Return verdicts, newest first: all, or those on the named memories, on one recall or by a model."""
        db = self._workspace.db
        if query_id == "":
            raise InputError("the query id is empty. `memora feedback --list` shows the judged ones.")
        if query_id == "last":
            query_id = log.find(db, query_id).query_id
        ids = [resolve_recalled(self._workspace, uri).id for uri in uris]
        verdicts = feedback.listed(db, query_id=query_id, memory_ids=ids)
        return [verdict for verdict in verdicts if verdict.by_model or not by_model]

    def reset(
        self, *uris: str, query_id: str | None = None, by_model: bool = False
    ) -> builtins.list[Verdict]:
        """Remove the verdicts that `list` returns for the same arguments, and return them."""
        with self._workspace.db.write():
            removed = self.list(*uris, query_id=query_id, by_model=by_model)
            feedback.remove(self._workspace.db, removed)
        return removed

    def _judged_id(self, recall: log.Logged, name: str) -> str:
        """Return the id of the memory that a name meant to a recall. One out of its sight doesn't exist."""
        shown = _shown_as(self._workspace.db, recall, name)
        if shown and memories.by_id(self._workspace.db, shown.memory_id):
            return shown.memory_id
        return resolve_recalled(self._workspace, name, asker=_scope(recall), visible_only=True).id

    def _warn_if_in_vain(self, recall: log.Logged, missed_ids: Sequence[str]) -> None:
        db, notify = self._workspace.db, self._workspace.notify
        if not feedback.is_recognisable(db, recall.query_id):
            notify(
                "The log has neither the words nor a vector of that prompt, so this is counted, "
                "but similar prompts cannot be recognised."
            )
        for memory in memories.by_ids(db, missed_ids).values():
            if memory.status is not Status.ACTIVE:
                activate = command("activate", memories.name_of(db, memory.id, memory.uri))
                notify(f"{memory.uri} is {memory.status}, so it cannot show until `{activate}`.")


def record_uses(workspace: Workspace, query_id: str, names: Sequence[str]) -> list[Use]:
    """Count each memory that the recall showed as used and as helped. An unknown name counts none."""
    db, uses = workspace.db, []
    with db.write():
        recall = log.find(db, query_id)
        for name in names:
            if shown := _shown_as(db, recall, name):
                uri = shown.uri
            else:  # it may have got this name since
                stored = resolve_recalled(workspace, name, asker=_scope(recall))
                uri, shown = stored.uri, _shown_as(db, recall, stored.id)
            if shown is None:
                uses.append(Use(uri, "not_shown"))
            elif _record(workspace, recall, shown.memory_id, "helped"):
                uses.append(Use(uri, "counted"))
            else:
                uses.append(Use(uri, "already_counted"))
    index_feedback(workspace)
    return uses


def _record(workspace: Workspace, recall: log.Logged, memory_id: str, verdict: VerdictName) -> bool:
    """Store a verdict, and return whether it is a new use of a shown memory."""
    db, keep_prompt = workspace.db, workspace.settings.log.keep_prompts
    feedback.put(db, recall.query_id, memory_id, verdict, keep_prompt=keep_prompt)
    return verdict == "helped" and bool(log.mark_used(db, recall.query_id, [memory_id]))


def _shown_as(db: Database, recall: log.Logged, name: str) -> log.Shown | None:
    """Return the memory that a recall showed under a name, though it may have been moved or deleted since.

    A rule's URI also names the copy that a working tree showed in its place, wherever the verdict is given.
    """
    shown, copies = log.shown(db, recall.query_id), memories.copies_named(db, name)
    named = [row for row in shown if name in (row.memory_id, row.uri)]
    named += [row for row in shown if row.memory_id in copies]
    return named[0] if named else None


def _scope(recall: log.Logged) -> Scope:
    return Scope(recall.agent, recall.user, recall.project)
