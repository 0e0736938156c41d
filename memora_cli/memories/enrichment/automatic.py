"""Enriching memories as they are written: at once, or from a queue in a process of its own."""

from collections.abc import Sequence
from pathlib import Path

from memora_cli.errors import MemoraError
from memora_cli.memories.enrichment import cues
from memora_cli.memories.enrichment.running import Job
from memora_cli.memories.writer import Change
from memora_cli.memory import Collection, Memory, Status
from memora_cli.models.llm import NOT_CONFIGURED
from memora_cli.settings.project import storable
from memora_cli.store import enrichments, memories
from memora_cli.worker import jobs
from memora_cli.workspace import Workspace


def follow(workspace: Workspace, changes: Sequence[Change]) -> None:
    """Enrich the memories whose text a write has set. They are stored already, so a failure is a notice."""
    written = [
        after
        for before, after, _ in changes
        if _is_recalled(after) and (not before or before.content != after.content)
    ]
    try:
        if not (needs := [need for need in cues.needs(workspace.db, written) if not need.has_examples]):
            return
        if not workspace.settings.llm.configured:
            workspace.notify(f"Stored without cues: {NOT_CONFIGURED}")
        elif workspace.waits_for_models and not workspace.settings.llm.enrich_in_background:
            _job(workspace, [need.memory for need in needs], workspace.folder).run()
        else:
            with workspace.db.write():
                folder = storable(workspace.folder.absolute())
                enrichments.enqueue(workspace.db, (need.memory.id for need in needs), folder)
            jobs.start(workspace, ["enrich", "--queued", "--channel", workspace.channel])
    except (MemoraError, OSError) as error:
        workspace.notify(f"Stored without cues: {error}")


def drain(workspace: Workspace) -> None:
    """Enrich all that is queued. A failure is kept for `status`, until a later run succeeds."""
    try:
        while enrichments.queued(workspace.db):
            _drain_first_folder(workspace)
    except MemoraError as error:
        enrichments.set_failure(workspace.db, str(error))


def _drain_first_folder(workspace: Workspace) -> None:
    db, queued = workspace.db, enrichments.queued(workspace.db)
    taken = [one for one in queued if one.folder == queued[0].folder]
    found = [
        one for one in memories.by_ids(db, (one.memory_id for one in taken)).values() if _is_recalled(one)
    ]
    try:
        if found:
            _job(workspace, found, Path(taken[0].folder)).run()
    finally:  # tried once, so that a memory which always fails is not sent with every later one
        with db.write():
            enrichments.dequeue(db, taken)


def _job(workspace: Workspace, found: Sequence[Memory], folder: Path) -> Job:
    """Leave out the folder's layout where a memory belongs to another project."""
    is_at_home = {memory.project for memory in found} <= {None, workspace.project_of(folder)}
    return Job(workspace, cues.needs(workspace.db, found), folder if is_at_home else None)


def _is_recalled(memory: Memory) -> bool:
    return memory.collection is Collection.MEMORIES and memory.status is Status.ACTIVE
