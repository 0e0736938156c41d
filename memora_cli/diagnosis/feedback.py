"""Telling recall what it got right and wrong."""

import builtins
from collections.abc import Sequence

from memora_cli.diagnosis import verdicts
from memora_cli.errors import InputError
from memora_cli.memory import Scope
from memora_cli.store import feedback, log, memories
from memora_cli.store.feedback import Verdict
from memora_cli.workspace import Workspace


class Feedback:
    """Verdicts on recalls. Each changes its memory's score for like prompts at once, and for no others."""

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

        Memories are named by URI or id, and the recall by its query id, the start of one, or `last`.
        A later verdict on the same prompt replaces an earlier one. With `asker`, only a recall made in a
        scope that the asker sees can be judged.
        """
        named = zip(feedback.VERDICTS, map(_names, (helped, wrong, missed)), strict=True)
        workspace = self._workspace
        asker = asker or (workspace.scope() if workspace.confined else None)
        return verdicts.record(workspace, query_id, dict(named), asker)

    def list(self, *uris: str, query_id: str | None = None) -> builtins.list[Verdict]:
        """Return verdicts, newest first: all of them, or those on the named memories or on one recall."""
        db, scope = self._workspace.db, self._workspace.scope()
        if query_id == "":
            raise InputError("the query id is empty. `memora feedback --list` shows the judged ones.")
        if query_id == "last":
            query_id = log.find(db, query_id).query_id
        ids = [memories.resolve(db, uri, scope).id for uri in uris]
        return feedback.listed(db, query_id=query_id, memory_ids=ids)

    def reset(self, *uris: str, query_id: str | None = None) -> builtins.list[Verdict]:
        """Remove the verdicts that `list` returns for the same arguments, and return them."""
        with self._workspace.db.write():
            removed = self.list(*uris, query_id=query_id)
            feedback.remove(self._workspace.db, removed)
        return removed


def _names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
