"""Keeping memories true to their files, and sharing them through git.

Every hook calls `refresh`, which mostly finds nothing to do. So each method imports the code that it needs.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memora_cli.errors import InputError, MemoraError, NotFound
from memora_cli.memory import Memory
from memora_cli.repository import checkout_of
from memora_cli.settings.paths import StrPath
from memora_cli.store import sources
from memora_cli.store.sources import Followed
from memora_cli.sync.stamps import has_changed
from memora_cli.text.commands import command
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
        and writes there the repository's sources and the cues that its rule files have.
        """
        from memora_cli.sync import report, sharing, syncing

        workspace, here, synced = self._workspace, self._here(), report.Synced(dry_run=dry_run)
        if share and not dry_run:
            sharing.open_folder(workspace)
        found = syncing.sync_trees(workspace, synced, self._wanted(here, tidy=not dry_run, is_asked=True))
        if here and not dry_run:
            synced.written = sharing.catch_up(workspace, here)
            followed = sources.in_trees(workspace.db, here)
            gone = [source.place.path for source in followed if not source.place.file.exists()]
            unlisted = sharing.unlist_sources(here, gone)
            if share or unlisted:  # what has gone may be followed under a new name
                synced.written += unlisted + sharing.list_sources(workspace, here, followed)
            if share:
                synced.written += sharing.share_cues(workspace, here)
            sharing.compare_identity(workspace, here)
        report.describe(workspace, synced, found)
        if here and dry_run:
            synced.problems += sharing.missing_cues(workspace, here)
        return synced

    def status(self) -> "Synced":
        """Return each source's state, and what a sync would change. No memory is changed."""
        from memora_cli.sync import report, syncing, team, trees

        workspace, here, synced = self._workspace, self._here(), report.Synced(dry_run=True)
        wanted = self._wanted(here, tidy=False, is_asked=False)
        found = syncing.sync_trees(workspace, synced, wanted, only_touched=True)
        report.describe(workspace, synced, found)
        if here and team.files_in(Path(here)) and not any(map(trees.is_team, wanted.get(here, ()))):
            folder, project = trees.TEAM_FOLDER, workspace.project_of(Path(here))
            problem = (
                f"{folder}/ has the team's memories, and is not read until you run `{command('sync')}` here."
            )
            synced.sources.append(report.SourceState(folder, project, 0, "unread", [problem]))
            synced.problems.append(problem)
        return synced

    def refresh(self, *, hurried: bool = True) -> bool:
        """Sync the sources that have changed. With none, it costs one `stat` for each file.

        In a hurry it returns False, rather than do more than a hook has time for or raise an error.
        """
        if not self.may_be_behind():
            return True
        from memora_cli.sync import importing, report, syncing

        try:
            wanted = self._wanted(self._here() or "", tidy=True, is_asked=False)
            synced = report.Synced(dry_run=False)
            syncing.sync_trees(self._workspace, synced, wanted, only_touched=True, hurried=hurried)
        except (importing.TooMuch, MemoraError):
            if not hurried:
                raise
            return False
        return True

    def may_be_behind(self) -> bool:
        """Tell by `stat` alone whether a source of this working tree, or outside any, was touched."""
        workspace, tree = self._workspace, self._workspace.tree()
        followed = sources.in_trees(workspace.db, tree or "", "")
        if any(map(has_changed, followed)):
            return True
        if tree is None or any(source.place.tree for source in followed):
            return False
        db, checkout, project = workspace.db, checkout_of(Path(tree)), workspace.project_of(Path(tree))
        if checkout is None or project is None:
            return False
        return sources.is_followed_elsewhere(db, project, checkout.created_ns)

    def forget(self, path: StrPath, *, unlist: bool = True) -> int:
        """Stop following a file or folder, and return how many memories it held. They stay as they are.

        `unlist` also takes it off the list in `.memora/`, by which a sync would follow it again.
        """
        from memora_cli.store import origins
        from memora_cli.sync import places, report, sharing, trees
        from memora_cli.sync.formats.records import Options

        workspace, db = self._workspace, self._workspace.db
        place = places.place_of(workspace, os.path.expanduser(path), Options())  # noqa: PTH111
        if not (named := trees.in_every_tree(workspace, place)):
            hint = f"`{command('sync')}` lists the sources"
            if above := [
                source for source in sources.everything(db) if source.place.file in place.file.parents
            ]:
                hint = f"It comes with the folder {report.label(workspace, above[0])}"
            raise NotFound(f"{path} is not a source. {hint}.")
        held = max(origins.count_at(db, source.place) for source in named)
        trees.unfollow(workspace, named)
        if place.tree:
            trees.update_visibility(workspace, place.tree)
        if place.tree and unlist and sharing.unlist_sources(place.tree, [place.path]):
            workspace.notify(f"Took it off the team's list of sources in {trees.TEAM_FOLDER}/.")
        return held

    def accept(self, name: str) -> Memory:
        """Take the file's version of a memory. That ends a correction or a conflict."""
        from memora_cli.memories import writer
        from memora_cli.store import origins
        from memora_cli.sync import merging, trees

        workspace, db, memory = self._workspace, self._workspace.db, self._resolve(name)
        if (base := origins.base_of(db, memory.id)) is None:
            raise InputError(f"{memory.uri} follows no file, so there is no other version to take.")
        fields = {field: base.fields[field] for field in merging.differences(memory, base)}
        with trees.one_at_a_time(workspace):
            change = writer.update(
                workspace, memory, fields, action="took the file's version", keep_secrets=True
            )
        with db.write():
            origins.put_base(db, memory.id, base._replace(conflicts={}, corrections={}))
        return change.after

    def share(self, name: str) -> Path:
        """Write a memory to `.memora/`, or the cues of one that comes from a rule file. Return the file.

        Later changes to it are written there too.
        """
        from memora_cli.sync import sharing

        path = sharing.share(self._workspace, self._resolve(name))
        return Path(self._workspace.tree() or "", path)

    def shared_file(self, name: str) -> str | None:
        """Return the file in `.memora/` that has a memory or its cues, relative to the repository."""
        from memora_cli.store import origins

        db, memory = self._workspace.db, self._resolve(name)
        base = origins.base_of(db, memory.id)
        for holding in origins.holdings_of(db, memory.id):
            if holding.place.tree == self._workspace.tree():
                return holding.place.path if base and base.kind == "shared" else holding.cue_file
        return None

    def _resolve(self, name: str) -> Memory:
        from memora_cli.memories.selection import resolve

        return resolve(self._workspace, name)

    def _here(self) -> str | None:
        """Return the working tree that the caller is in, if it is a project's."""
        tree = self._workspace.tree()
        return tree if tree and self._workspace.project_of(Path(tree)) else None

    def _wanted(self, here: str | None, *, tidy: bool, is_asked: bool) -> dict[str, list[Followed]]:
        """Return the sources outside any working tree, and those of `here` or, for None, of every tree.

        Asking for a sync lets the team's folder be read.
        """
        from memora_cli.sync import places, trees
        from memora_cli.sync.formats.records import Options

        workspace, db = self._workspace, self._workspace.db
        known = dict.fromkeys(source.place.tree for source in sources.everything(db) if source.place.tree)
        wanted = {}
        for tree in filter(trees.is_there, known) if here is None else filter(None, [here]):
            # Taking over from a tree that has gone must not have a stranger's clone read unasked.
            if tidy and (is_asked or sources.in_trees(db, tree) or trees.inheritable(workspace, tree)):
                trees.tidy(workspace, tree)
            project = workspace.project_of(Path(tree))
            own = [source for source in sources.in_trees(db, tree) if source.project == project]
            wanted[tree] = own + trees.inheritable(workspace, tree, from_clones=is_asked and tree == here)
        if here and is_asked and not any(map(trees.is_team, wanted[here])):
            wanted[here].append(places.new_source(workspace, trees.team_place(here), Options()))
        wanted[""] = sources.in_trees(db, "")
        return {tree: followed for tree, followed in wanted.items() if followed}


def after_write(workspace: Workspace, changes: Sequence[Any]) -> None:
    """Pass changes on to the team's folder. Most concern no file, and load none of that code."""
    if sources.follows_markdown(workspace.db, [change.after.id for change in changes if change.before]):
        from memora_cli.sync import sharing

        sharing.after_write(workspace, changes)
