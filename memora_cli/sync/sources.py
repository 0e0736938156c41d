"""Keeping memories true to their files, and sharing them through git."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memora_cli.memory import Memory
from memora_cli.settings.paths import StrPath
from memora_cli.settings.project import checkout_of
from memora_cli.store import sources
from memora_cli.sync.stamps import has_changed
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.sync.report import Synced


class Sources:
    """The files and folders that were imported, and the repository's `.memora/` folder."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def sync(self, *, dry_run: bool = False, share: bool = False) -> "Synced":
        """Bring memories up to date with their files, and archive what has left them.

        In a repository this covers its working tree and the sources outside any repository, and lets
        `.memora/` be read from now on. Elsewhere it covers every source. `share` makes that folder,
        and writes there the cues that the repository's rule files have.
        """
        from memora_cli.sync import overview

        return overview.sync(self._workspace, dry_run=dry_run, share=share)

    def status(self) -> "Synced":
        """Return each source's state, and what a sync would change. No memory is changed."""
        from memora_cli.sync import overview

        return overview.status(self._workspace)

    def refresh(self, *, hurried: bool = True) -> bool:
        """Sync the sources that have changed. With none, it costs one `stat` for each file.

        In a hurry it returns False, rather than do more than a hook has time for or raise an error.
        """
        if not self.may_be_behind():
            return True
        from memora_cli.sync import overview

        return overview.refresh(self._workspace, hurried=hurried)

    def may_be_behind(self) -> bool:
        """Tell by `stat` alone whether a source of this working tree, or outside any, was touched."""
        workspace, tree = self._workspace, self._workspace.tree()
        followed = sources.in_trees(workspace.db, tree or "", "")
        if any(map(has_changed, followed)) or sources.has_released(workspace.db):
            return True
        if tree is None or any(source.place.tree for source in followed):
            return False
        db, checkout, project = workspace.db, checkout_of(Path(tree)), workspace.project_of(Path(tree))
        if checkout is None or project is None:
            return False
        return sources.has_released(db, project) or sources.is_followed_elsewhere(
            db, project, checkout.created_ns
        )

    def forget(self, path: StrPath) -> int:
        """Stop following a file or folder, and return how many memories it held. They stay as they are."""
        from memora_cli.sync import overview

        return overview.forget(self._workspace, os.path.expanduser(path))  # noqa: PTH111

    def accept(self, name: str) -> Memory:
        """Take the file's version of a memory. That ends a correction or a conflict."""
        from memora_cli.sync import overview

        return overview.accept(self._workspace, self._resolve(name))

    def share(self, name: str) -> Path:
        """Write a memory to `.memora/`, or the cues of one that comes from a rule file. Return the file.

        Later changes to it are written there too.
        """
        from memora_cli.sync import sharing

        path = sharing.share(self._workspace, self._resolve(name)).path
        return Path(self._workspace.tree() or "", path)

    def shared_file(self, name: str) -> str | None:
        """Return the file in `.memora/` that has a memory or its cues, relative to the repository."""
        from memora_cli.store import origins

        db, memory = self._workspace.db, self._resolve(name)
        is_shared = (base := origins.base_of(db, memory.id)) and base.kind == "shared"
        held = (one for one in origins.holdings_of(db, memory.id) if one.place.tree == self._workspace.tree())
        return next((one.place.path if is_shared else one.cue_file for one in held), None)

    def _resolve(self, name: str) -> Memory:
        from memora_cli.memories.memories import Memories

        return Memories(self._workspace).select(name)[0]


def after_write(workspace: Workspace, changes: Sequence[Any]) -> None:
    """Pass changes on to the team's folder. Most concern no file, and load none of that code."""
    if sources.follows_markdown(workspace.db, [change.after.id for change in changes if change.before]):
        from memora_cli.sync import sharing

        sharing.after_write(workspace, changes)
