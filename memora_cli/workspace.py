"""The settings, store and models that every feature works with."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from memora_cli.errors import ModelError, SettingsError
from memora_cli.memory import Progress, Scope, SubmoduleScope
from memora_cli.models.service import Models
from memora_cli.repository import (
    checkout_at,
    checkout_of,
    path_from_top,
    repository_root,
    storable,
    submodule_around,
)
from memora_cli.settings.load import Loaded
from memora_cli.settings.paths import Paths
from memora_cli.settings.schema import Settings
from memora_cli.store import projects, vectors
from memora_cli.store.database import BUSY_TIMEOUT_MS, Database


@dataclass
class Workspace:
    """Each part is opened on first use, so a broken one fails only the commands that need it."""

    paths: Paths
    loaded: Loaded
    channel: str
    """Who is calling, as analytics and history will name it."""
    folder: Path
    """Where the caller works, which decides the current project."""
    waits_for_models: bool
    """Whether to wait for downloads, loading and locks. A hook doesn't."""
    notify: Callable[[str], None]
    progress: Progress
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)
    """The caller's environment variables."""
    confined: bool = False
    """Whether a memory that the caller's scope cannot see counts as missing, as it does for an agent."""
    dry_run: bool = False
    """Whether to leave a repository that is met for the first time unrecorded."""
    after_write: Callable[["Workspace", Sequence[Any]], None] | None = None
    """Called with the changes of each write, once they are committed."""
    after_open: Callable[["Workspace"], None] | None = None
    """Called when the store has been opened, before anything is read from it."""

    @property
    def settings(self) -> Settings:
        if self.loaded.problems:
            raise SettingsError("\n".join(self.loaded.problems))
        return self.loaded.settings

    @cached_property
    def db(self) -> Database:
        wait_ms = BUSY_TIMEOUT_MS if self.waits_for_models else self.settings.recall.safety.timeout_ms // 4
        self.db = Database(self.paths.db, busy_timeout_ms=wait_ms)  # set now, for `after_open` to use
        if self.after_open:
            self.after_open(self)
        return self.db

    @cached_property
    def models(self) -> Models:
        return Models(
            self.settings,
            self.paths.cache,
            waits=self.waits_for_models,
            progress=self.progress,
            environ=self.environ,
        )

    def scope(self, agent: str | None = None, user: str | None = None, project: str | None = None) -> Scope:
        """Return who is asking: what is given, else the settings, else the current git repository."""
        default = self.settings.scope
        agent, user = agent or default.agent or None, user or default.user or None
        if named := self.project_named(project or default.project):
            return Scope(agent, user, named)
        project = self.project_of(self.folder)
        submodule = submodule_around(self.folder.resolve())
        if not (submodule and self.paths.db.exists() and (checkout := checkout_at(submodule))):
            return Scope(agent, user, project)
        scope = SubmoduleScope(agent, user, project)
        scope.submodule_project = projects.identify(self.db, checkout, remember=False)
        scope.submodule_path = path_from_top(str(submodule), self.folder)
        return scope

    def project_of(self, folder: Path) -> str | None:
        """Return the project of the repository that holds a folder, or None outside one."""
        if (checkout := checkout_of(folder)) is None:
            return None
        if self.dry_run and not self.paths.db.exists():
            return checkout.origin or checkout.name
        return projects.identify(self.db, checkout, remember=not self.dry_run)

    def project_named(self, name: str | None) -> str | None:
        """Return the project that a name means, which may be a remote or a former name of it."""
        return projects.canonical(self.db, name) if name else None

    def tree(self) -> str | None:
        """Return the top of the git working tree that the caller is in, as the store names it."""
        root = repository_root(self.folder.resolve())
        return storable(root.as_posix()) if root else None

    def is_off(self) -> bool:
        """Tell whether `memora project off` has silenced hooks and capture in the current project."""
        silenced = projects.silenced(self.db)
        return bool(silenced) and self.scope().project in silenced

    def embedder(self) -> vectors.Embedder:
        """Return the configured embedder. Raise ModelError if there is none, or another made the vectors."""
        configured = vectors.Embedder(self.settings.embedding.model, self.models.fingerprint())
        stored = vectors.embedder(self.db)
        if stored and stored.fingerprint != configured.fingerprint:
            raise ModelError(f"{stored.unlike(configured.name)}. Run `memora reindex`.")
        return configured

    def close(self) -> None:
        vars(self).pop("models", None)  # the loaded ones are shared, and stay
        if db := vars(self).pop("db", None):
            db.close()
