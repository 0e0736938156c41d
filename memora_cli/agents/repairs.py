"""What hooks and tools find undone, and leave to a background job so that the agent needn't wait."""

from contextlib import suppress
from typing import TYPE_CHECKING

from memora_cli.errors import ModelError
from memora_cli.worker import jobs

if TYPE_CHECKING:
    from memora_cli.facade import Memora
    from memora_cli.workspace import Workspace

_SYNC_REST_SECONDS = 10


def lacks_model(workspace: "Workspace") -> bool:
    """Tell whether the embedder has yet to be downloaded. A patient workspace would download it here."""
    if workspace.loaded.problems or workspace.settings.embedding.provider != "local":
        return False
    with suppress(ModelError):
        return not workspace.models.fingerprint()
    return True


def mend(workspace: "Workspace") -> None:
    """Start fetching the embedder, or filling in missing vectors, if either is needed."""
    from memora_cli.store import vectors

    if lacks_model(workspace):
        jobs.start(workspace, ["model", "pull"], rest_seconds=jobs.RETRY_SECONDS)
    elif vectors.count_pending(workspace.db, with_episodes=True) and _can_embed(workspace):
        jobs.start(workspace, ["reindex", "--missing"], rest_seconds=jobs.RETRY_SECONDS)


def follow_sources(memora: "Memora") -> None:
    """Sync the files that memories follow: at once where little has changed, and else in the background."""
    if not memora.sources.refresh():
        jobs.start(memora.workspace, ["sync", "--changed"], rest_seconds=_SYNC_REST_SECONDS)


def _can_embed(workspace: "Workspace") -> bool:
    """Tell whether the store's vectors are the configured model's. Only the user replaces another's."""
    with suppress(ModelError):
        return bool(workspace.embedder())
    return False
