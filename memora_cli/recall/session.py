"""Recalling for an agent's session, which gets each passage once."""

from dataclasses import replace

from memora_cli.errors import StoreError
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.recall.select import select
from memora_cli.store import sessions
from memora_cli.workspace import Workspace


def recall_once(workspace: Workspace, request: Request, record: str) -> Recall:
    """Recall what a context doesn't have yet, and note it as given. Nothing is logged here.

    `record` names the context: a session, or one of its subagents. Without a name, nothing is noted.
    """
    if not record:
        return pipeline.run(workspace, request)
    db = workspace.db
    request = request._replace(known=request.known | set(sessions.known(db, record)))
    recall = pipeline.run(workspace, request)
    if not recall.shown:
        return recall
    try:
        with db.write(wait_ms=sessions.WAIT_MS, durable=False):
            if (known := request.known | set(sessions.known(db, record))) != request.known:
                # A parallel tool call has given something meanwhile.
                request = request._replace(known=known)
                judged, block = select(
                    recall.candidates, recall.routing, workspace.settings, request, recall.query_id
                )
                recall = replace(recall, candidates=tuple(judged), block=block, budget_used=len(block))
            sessions.give_passages(db, record, [(one.id, key) for one in recall.shown for key in one.given])
    except StoreError as error:
        return replace(recall, notices=(*recall.notices, f"What was shown may be shown again: {error}"))
    return recall
