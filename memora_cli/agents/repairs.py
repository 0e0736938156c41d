"""What hooks and tools find undone, and leave to a background job so that the agent needn't wait."""

from contextlib import suppress

from memora_cli.errors import ModelError
from memora_cli.facade import Memora
from memora_cli.store import vectors
from memora_cli.worker import jobs
from memora_cli.workspace import Workspace

_SYNC_REST_SECONDS = 10


def lacks_model(workspace: Workspace) -> bool:
    """Tell whether the embedder has yet to be downloaded. With broken settings nobody knows."""
    return not workspace.loaded.problems and workspace.models.needs_download()


def mend(workspace: Workspace) -> None:
    """Start fetching the embedder, or filling in missing vectors, if either is needed."""
    if lacks_model(workspace):
        jobs.start(workspace, ["model", "pull"], rest_seconds=jobs.RETRY_SECONDS)
    elif vectors.count_pending(workspace.db, with_episodes=True):
        with suppress(ModelError):
            workspace.embedder()  # raises for another model's vectors, which only the user replaces
            jobs.start(workspace, ["reindex", "--missing"], rest_seconds=jobs.RETRY_SECONDS)


def follow_sources(memora: Memora) -> None:
    """Sync the files that memories follow: at once where little has changed, and else in the background."""
    if not memora.sources.refresh():
        jobs.start(memora.workspace, ["sync", "--changed"], rest_seconds=_SYNC_REST_SECONDS)
