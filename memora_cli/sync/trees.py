"""The working trees of a project: what each follows, what each sees, and what is left when one goes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from memora_cli.errors import StoreError
from memora_cli.memories import writer
from memora_cli.memory import Scope, Status
from memora_cli.repository import checkout_of, repository_root
from memora_cli.store import memories, origins, sources
from memora_cli.store.database import BUSY_TIMEOUT_MS, Database
from memora_cli.store.origins import Holding
from memora_cli.store.sources import Followed, Location
from memora_cli.sync import places, planning
from memora_cli.sync.formats.records import Options
from memora_cli.workspace import Workspace

TEAM_FOLDER = ".memora"

_HOOK_WAIT_S = 0.3


def team_place(tree: str) -> Location:
    return Location(tree, TEAM_FOLDER, str(Scope()))


def is_team(source: Followed) -> bool:
    return source.place == team_place(source.place.tree)


def reads_team(db: Database, tree: str) -> bool:
    """Tell whether a working tree's user has asked for its team folder to be read."""
    return any(map(is_team, sources.in_trees(db, tree)))


def is_there(tree: str) -> bool:
    """Tell whether a folder is still the top of a working tree. A submodule's is not."""
    return repository_root(Path(tree)) == Path(tree)


def is_worktree(tree: str) -> bool:
    return Path(tree, ".git").is_file()


def ranked(db: Database, project: str | None, also: str = "") -> list[str]:
    """Return a project's working trees that still exist: clones before worktrees, and the oldest first."""
    trees = dict.fromkeys([*(source.place.tree for source in sources.of_project(db, project)), also])
    return sorted((tree for tree in trees if tree and is_there(tree)), key=is_worktree)


def inheritable(workspace: Workspace, tree: str, *, from_clones: bool = False) -> list[Followed]:
    """Return what the project's other working trees follow and this one doesn't yet.

    Worktrees of one repository, and a repository that was moved, pass all on. Another clone must be asked.
    """
    db, checkout = workspace.db, checkout_of(Path(tree))
    own = {source.place for source in sources.in_trees(db, tree)}
    found = {}
    for source in sources.of_project(db, workspace.project_of(Path(tree))):
        place, other = source.place._replace(tree=tree), checkout_of(Path(source.place.tree))
        was_here = checkout and checkout.created_ns and checkout.created_ns == source.options["repository"]
        is_sibling = checkout and other and checkout.folder == other.folder
        is_same = is_sibling if is_there(source.place.tree) else was_here
        if place not in own and (is_same or from_clones) and not source.is_data:
            options = source.options | {"repository": checkout and checkout.created_ns}
            found[place] = Followed(place, source.project, options, {}, [])
    return list(found.values())


def tidy(workspace: Workspace, tree: str) -> None:
    """Drop what another repository followed in this place, and take over from trees that have gone."""
    db, checkout, project = workspace.db, checkout_of(Path(tree)), workspace.project_of(Path(tree))
    foreign = [source for source in sources.in_trees(db, tree) if source.project != project]
    gone = [source for source in sources.of_project(db, project) if not is_there(source.place.tree)]
    if not (foreign or gone):
        return
    with db.write():
        for source in foreign:
            if checkout and checkout.created_ns == source.options["repository"]:
                sources.put(db, source._replace(project=project))
            else:
                origins.release_all(db, source.place)
                sources.remove(db, source.place)
        own = {source.place for source in sources.in_trees(db, tree)}
        passed_on = {source.place for source in inheritable(workspace, tree)}
        for source in gone:
            origins.hand_over(db, source.place.tree, tree)
            sources.remove(db, source.place)
            place = source.place._replace(tree=tree)
            if place not in own and (place in passed_on or not is_team(source)):
                sources.put(db, source._replace(place=place))
        sources.mark_unread(db, [tree])


def settle(workspace: Workspace, tree: str, outdated: set[str]) -> set[str]:
    """Have the other worktrees follow what a tree does, and set what each sees. Return those to read again.

    `outdated` are those that share a memory which has changed.
    """
    db, unread = workspace.db, set(outdated)
    with db.write():
        for other in set(ranked(db, workspace.project_of(Path(tree)))) - {tree}:
            for source in inheritable(workspace, other):
                sources.put(db, source)
                unread.add(other)
        sources.mark_unread(db, unread)
        update_visibility(workspace, tree)
    return unread


def reads(source: Followed, place: Location) -> bool:
    """Tell whether a file is read with a source, as one that it imports with `@` is."""
    if team_place(place.tree).holds(place) != is_team(source):
        return False
    absolute = os.path.normpath(os.path.join(place.tree, place.path))  # noqa: PTH118 - pathlib is too slow here
    return source.place.holds(place) or (place.scope == source.place.scope and absolute in source.stamps)


def in_every_tree(workspace: Workspace, place: Location) -> list[Followed]:
    """Return the sources of a place's path under any scope, also in the project's other working trees."""
    project = workspace.project_of(Path(place.tree)) if place.tree else None
    found = []
    for source in sources.everything(workspace.db):
        is_counterpart = project and source.project == project and source.place.path == place.path
        if is_counterpart or source.place.file == place.file:
            found.append(source)
    return found


def unfollow(workspace: Workspace, dropped: Sequence[Followed]) -> None:
    """Drop sources, and let go of what only they hold. A worktree's copies would be doubles, so they go."""
    db = workspace.db
    others = [source for source in sources.everything(db) if source not in dropped]
    for source in dropped:
        files = {source.place} if source.is_data else set()
        for memory, base, holding in origins.held_in(db, source.place.tree):
            if reads(source, holding.place) and not any(reads(other, holding.place) for other in others):
                files.add(holding.place)
                if base.original:
                    with one_at_a_time(workspace):
                        writer.update(workspace, memory, {"status": Status.ARCHIVED})
        with db.write():
            for place in files:
                origins.release_all(db, place)
            sources.remove(db, source.place)


def holders_of(db: Database, memory_id: str) -> set[str]:
    """Return the working trees that hold a memory or a copy of it."""
    family = [memory_id, *origins.copies_of(db, memory_id)]
    held = {holding.place.tree for key in family for holding in origins.holdings_of(db, key)}
    return {tree for tree in held if tree and is_there(tree)}


def update_visibility(workspace: Workspace, any_tree: str) -> None:
    """Work out what each tree of a project must not see. Any other caller sees what the first tree does."""
    db, project = workspace.db, workspace.project_of(Path(any_tree)) or ""
    trees = ranked(db, project)
    followed = sources.of_project(db, project)
    read = {source.place for source in followed if source.stamps}
    prose = [source.place for source in followed if not source.is_data]

    def has_looked(tree: str, file: Location) -> bool:
        """Tell whether a tree has read all the sources through which another one came to a file."""
        theirs = [place for place in prose if place.tree == file.tree]
        leading_there = [place for place in theirs if place.holds(file)] or theirs
        return all(place._replace(tree=tree) in read for place in leading_there)

    files_of: dict[str, list[Location]] = defaultdict(list)
    if len(trees) > 1:
        for tree in trees:
            for holding in origins.prose_in(db, tree):
                files_of[holding.memory_id].append(holding.place)
    hidden = []
    for key, files in files_of.items():
        for tree in set(trees) - {file.tree for file in files}:
            base = origins.base_of(db, key)
            if (base and base.original) or has_looked(tree, files[0]):
                hidden.append((tree, key))
    hidden += [("", key) for tree, key in hidden if tree == trees[0]]
    with db.write():
        sources.set_elsewhere(db, project, hidden)


def follow_old_imports(workspace: Workspace) -> None:
    """Take over what release 0.1 imported, here or outside any repository, and follow its Markdown."""
    tree = workspace.tree()
    prefix = f"{workspace.project_of(Path(tree))}/" if tree else None
    for scope, path in origins.old_imports(workspace.db):
        if Path(path).is_absolute():
            _adopt(workspace, scope, path, Path(path))
        elif tree and prefix and path.startswith(prefix):
            _adopt(workspace, scope, path, Path(tree, path.removeprefix(prefix)))


@contextmanager
def one_at_a_time(workspace: Workspace) -> Iterator[None]:
    """Keep other processes from following files meanwhile, and keep this one's writes out of the files."""
    lock = FileLock(f"{workspace.paths.db}-sources.lock", mode=0o600, is_singleton=True)
    after_write, workspace.after_write = workspace.after_write, None
    try:
        with lock.acquire(BUSY_TIMEOUT_MS / 1000 if workspace.waits_for_models else _HOOK_WAIT_S):
            yield
    except Timeout:
        raise StoreError("another process is still reading the same sources. Try again.") from None
    finally:
        workspace.after_write = after_write


def _adopt(workspace: Workspace, scope: str, path: str, file: Path) -> None:
    db, named = workspace.db, scope.removesuffix(places.UNSCOPED)
    parts = dict(re.findall(r"(?:^|, )(agent|user|project) (.*?)(?=, (?:user|project) |$)", named))
    options = Options(scope=Scope(**parts), unscoped=named != scope)
    place = places.place_of(workspace, str(file), options)
    with db.write():
        is_prose = False
        for memory_id, name in origins.take_old_import(db, scope, path):
            memory = memories.by_id(db, memory_id)
            base = memory and planning.base_from_history(db, memory, "rule")
            if base and re.match(rf"(?:note|decision)://{re.escape(name)}(?:$|[/#~])", base.fields["uri"]):
                is_prose = True
                if origins.base_of(db, memory_id):
                    continue
                origins.put_base(db, memory_id, base._replace(departed=base.pruned))
                if base.pruned:
                    continue
            origins.hold(db, Holding(place, memory_id, name))
        if is_prose and (place.tree or file.exists()):
            sources.put(db, places.new_source(workspace, place, options))
