"""From a caller's arguments to a recall, and into the log."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from memora_cli.memory import MemoryType
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.store import vectors
from memora_cli.workspace import Workspace


def recall(workspace: Workspace, request: Request, *, log: bool) -> Recall:
    if workspace.waits_for_models and vectors.count_pending(workspace.db):
        from memora_cli.memories.indexing import catch_up

        catch_up(workspace)
    result = pipeline.run(workspace, request)
    if not log:
        return result
    from memora_cli.recall.log import record

    return record(workspace, result, request.session)


def clock_of(as_of: date | str | None) -> datetime:
    """Return the present in the local zone, where "yesterday" is meant, or the time given."""
    if as_of is not None and not isinstance(as_of, datetime):
        from memora_cli.text.dates import parse_time

        return parse_time(str(as_of))
    return as_of.replace(tzinfo=as_of.tzinfo or UTC) if as_of else datetime.now().astimezone()


def types_of(names: Sequence[str]) -> tuple[MemoryType, ...]:
    if not names:
        return ()
    from memora_cli.fields import choices

    return choices("type", names)
