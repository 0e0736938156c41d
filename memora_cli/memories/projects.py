"""Showing, renaming, merging and silencing projects."""

import builtins
import itertools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import Conflict, InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.memories import writer
from memora_cli.memories.backups import Backups
from memora_cli.memory import Collection, Memory, Status, with_lists_of
from memora_cli.repository import checkout_of
from memora_cli.store import memories, projects
from memora_cli.store.projects import Project
from memora_cli.text.commands import command
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace


class ProjectMerge(NamedTuple):
    """What came of merging one project into another."""

    project: Project
    moved: int
    doubles: list[str]
    """The URIs under which both had the same text. One of each pair is archived."""
    renamed: dict[str, str]
    """The URIs under which they had different texts, each with the URI that the moved one got."""
    backup: Path


class Projects:
    """Look after projects. A former name or a remote names one too, and None is the current one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def current(self) -> str | None:
        """Return the name of the current project, or None outside any."""
        return self._workspace.scope().project

    def here(self) -> str | None:
        """Return the project of the current repository, whatever `scope.project` says. None outside one."""
        return self._workspace.project_of(self._workspace.folder)

    def show(self, name: str | None = None) -> Project:
        """Return a project with its folders, other names and number of memories."""
        return projects.describe(self._workspace.db, self._resolve(name))

    def list(self) -> builtins.list[Project]:
        """Return every project that the store holds something of, and the current one, by name."""
        db = self._workspace.db
        names = set(projects.names(db))
        if current := self.current():
            names.add(current)
        return [projects.describe(db, name) for name in sorted(names)]

    def merge_advice(self) -> builtins.list[str]:
        """Return a sentence for each project that may be this repository under a name that it once had."""
        db, checkout = self._workspace.db, checkout_of(self._workspace.folder)
        if checkout is None or self._workspace.loaded.settings.scope.project:
            return []
        current = projects.describe(db, projects.identify(db, checkout))
        remotes = {projects.canonical(db, name) for name in (checkout.origin, checkout.upstream) if name}
        short_names = {checkout.name.lower(), _short_name(current.name)}
        advice = []
        for name in projects.names(db):
            is_remote = name in remotes
            if name == current.name or not (is_remote or _short_name(name) in short_names):
                continue
            other = projects.describe(db, name)
            # A namesake lives in another folder, or is another remote while we have memories of our own.
            is_namesake = other.folders or ("/" in name and current.memories)
            if other.memories and (is_remote or not is_namesake):
                advice.append(
                    f"the project {name} has {count(other.memories, 'memory')} that this repository doesn't "
                    f"see. If they are its own: {command('project', 'merge', name)}"
                )
        return advice

    def rename(self, name: str | None, new_name: str) -> Project:
        """Give a project another name, and return it. Its old name keeps leading to it."""
        db, old, new = self._workspace.db, self._resolve(name), _valid_name(new_name)
        with db.write():
            self._refuse_taken(new, old)
            if new != old:
                projects.move(db, old, new, channel=self._workspace.channel)
        return projects.describe(db, new)

    def detach(self, new_name: str) -> Project:
        """Make the current repository a new project, and return it. All memories stay with the old one."""
        db, old, new = self._workspace.db, self._resolve(None), _valid_name(new_name)
        if (checkout := checkout_of(self._workspace.folder)) is None or new == old:
            raise InputError("only a git repository can be detached, and it needs a new name.")
        with db.write():
            self._refuse_taken(new, old)
            projects.detach(db, checkout, new)
        return projects.describe(db, new)

    def merge(self, source: str, target: str | None = None) -> ProjectMerge:
        """Move all of one project into another, after a backup. No text is lost."""
        db, source, target = self._workspace.db, self._resolve(source), self._resolve(target)
        if source == target:
            raise InputError(
                f"those are one project already, {target}. `memora project list` shows the others."
            )
        clashes = projects.clashes(db, source, target)
        for ours, _ in clashes:
            if ours.collection in (Collection.DOCUMENTS, Collection.FACTS):
                raise Conflict(
                    f"both projects have {ours.uri} in their knowledge. Remove one with `memora knowledge`."
                )
        backup = Backups(self._workspace).before("merge")
        doubles, renamed = [], {}
        for ours, theirs in clashes:
            if ours.collection is Collection.EPISODES:  # both have indexed the same commit
                with db.write():
                    memories.remove(db, ours, channel=self._workspace.channel)
                continue
            uri = self._give_free_uri(ours, theirs)
            if ours.content == theirs.content:
                doubles.append(ours.uri)
            else:
                renamed[ours.uri] = uri
        with db.write():
            if projects.clashes(db, source, target):
                raise Conflict("another process is writing to these projects. Run the merge again.")
            moved = projects.describe(db, source).memories
            projects.move(db, source, target, channel=self._workspace.channel)
        return ProjectMerge(projects.describe(db, target), moved, doubles, renamed, backup)

    def off(self, name: str | None = None) -> Project:
        """Silence hooks and capture in a project, and return it. Commands and the API go on working."""
        return self._switch(name, off=True)

    def on(self, name: str | None = None) -> Project:
        """Undo `off`, and return the project."""
        return self._switch(name, off=False)

    def _switch(self, name: str | None, *, off: bool) -> Project:
        db, project = self._workspace.db, self._resolve(name)
        with db.write():
            projects.set_off(db, project, off)
        return projects.describe(db, project)

    def _resolve(self, name: str | None) -> str:
        """Return the project that a name means, or raise if there is none."""
        workspace, current = self._workspace, self.current()
        project = current if name is None else workspace.project_named(name)
        if project is None:
            raise InputError("this folder is in no git repository. Name one from `memora project list`.")
        if project != current and project not in projects.names(workspace.db):
            raise NotFound(f"there is no project {name}. `memora project list` shows them.")
        return project

    def _refuse_taken(self, new: str, old: str) -> None:
        db = self._workspace.db
        holder = projects.canonical(db, new)
        if holder != old and projects.is_in_use(db, holder):
            merge = command("project", "merge", old, holder)
            raise Conflict(f"{new} is another project. Choose another name, or join the two: {merge}")

    def _give_free_uri(self, ours: Memory, theirs: Memory) -> str:
        """Give a memory a URI that neither project has, and return it. A double is archived too."""
        workspace, db = self._workspace, self._workspace.db
        for number in itertools.count(2):
            uri = f"{ours.uri}~{number}"
            if not any(memories.by_uri(db, uri, side.scope, side.collection) for side in (ours, theirs)):
                break
        if ours.content != theirs.content:
            writer.revise(workspace, [ours.id], lambda memory: replace(memory, uri=uri), "merged")
            return uri
        changes = [
            writer.Change(ours, replace(ours, uri=uri, status=Status.ARCHIVED), "merged"),
            writer.Change(theirs, _with_tuning(theirs, ours), "merged"),
        ]
        writer.write(workspace, [{}], lambda _: changes, also=lambda _: projects.hand_over(db, ours, theirs))
        return uri


def _short_name(project: str) -> str:
    return project.rpartition("/")[2].lower()


def _valid_name(name: str) -> str:
    if not (cleaned := clean_fields({"project": name})["project"]):
        raise InputError("the new name is empty. Give one, such as shop.")
    return str(cleaned)


def _with_tuning(kept: Memory, double: Memory) -> Memory:
    """Return a memory with the terms, cues, guard and suppression of its double added to its own."""
    status = next(status for status in (Status.SUPPRESSED, *Status) if status in (kept.status, double.status))
    return replace(
        with_lists_of(kept, double),
        status=status,
        trigger=kept.trigger or double.trigger,
        guard=kept.guard or double.guard,
        priority=min(kept.priority, double.priority),
    )
