"""The health of the store, its indexes and the models."""

from memora_cli.diagnosis.health import Health, examine
from memora_cli.memories import indexing
from memora_cli.models.service import ModelInfo
from memora_cli.recall.calibration import calibration
from memora_cli.workspace import Workspace


class Upkeep:
    """Check the store, rebuild its indexes, and manage the models."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def status(self, *, check: bool = False) -> Health:
        """Return what is there, and what to do about anything wrong. `check` reads the whole store."""
        return examine(self._workspace, check=check)

    def reindex(self) -> int:
        """Derive views, vectors, words and graph again, and return the number of memories."""
        return indexing.reindex(self._workspace)

    def fill_vectors(self) -> int:
        """Embed only the views that lack a vector, and return their number."""
        return indexing.fill_vectors(self._workspace)

    def pull_model(self, *, reranker: bool = False) -> ModelInfo:
        """Download and prepare the embedder or the reranker, or verify and repair it."""
        pulled = self._workspace.models.pull(reranker=reranker)
        if not reranker:
            calibration(self._workspace)
        return pulled

    def list_models(self) -> list[ModelInfo]:
        """Return the models that are configured or downloaded."""
        return self._workspace.models.installed()

    def unload_models(self) -> bool:
        """Stop the worker, and return whether one was running."""
        return self._workspace.models.unload()
