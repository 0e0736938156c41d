"""What `memora sync` offers: choosing the sources, describing their state, and settling conflicts."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from memora_cli.errors import InputError, MemoraError, NotFound, StoreError
from memora_cli.files import read_text
from memora_cli.memories import writer
from memora_cli.memory import Memory, Status
from memora_cli.store import memories, origins, projects, sources
from memora_cli.store.database import Database
from memora_cli.store.sources import Followed
from memora_cli.sync import merging, places, sharing, syncing, team, trees
from memora_cli.sync.importing import TooMuch
from memora_cli.sync.report import ImportConflict, SourceState, Synced
from memora_cli.sync.stamps import has_changed, path_of
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line
from memora_cli.workspace import Workspace

_SYNC = f"`{command('sync')}`"


def sync(workspace: Workspace, *, dry_run: bool, share: bool) -> Synced:
    """Sync the current project's sources and those outside any repository, or outside one all of them."""
    report, here = Synced(dry_run=dry_run), _here(workspace)
    if share and not dry_run:
        sharing.open_folder(workspace)
    trees.adopt_released(workspace, here)
    wanted = _wanted(workspace, here, tidy=not dry_run, is_asked=True)
    found = syncing.sync_trees(workspace, report, wanted)
    if here and not dry_run:
        report.written = sharing.catch_up(workspace, here) + (
            sharing.share_cues(workspace, here) if share else []
        )
        _compare_identity(workspace, here)
    _describe(workspace, report, [(source, has_news and dry_run) for source, has_news in found])
    return report


def status(workspace: Workspace) -> Synced:
    """Describe the sources without changing a memory. Only those that were touched are read."""
    report, here = Synced(dry_run=True), _here(workspace)
    with suppress(StoreError):  # a read-only store
        trees.adopt_released(workspace, here)
    wanted = _wanted(workspace, here, tidy=False, is_asked=False)
    touched = {tree: some for tree, some in wanted.items() if any(map(has_changed, some))}
    found = [(source, False) for tree in wanted.keys() - touched.keys() for source in wanted[tree]]
    found = syncing.sync_trees(workspace, report, touched, only_touched=True) + sorted(found)
    _describe(workspace, report, found)
    if here and team.files_in(Path(here)) and not any(map(trees.is_team, wanted.get(here, ()))):
        problem = f"{trees.TEAM_FOLDER}/ has the team's memories, and is not read until you run {_SYNC} here."
        report.sources.append(
            SourceState(trees.TEAM_FOLDER, workspace.project_of(Path(here)), 0, "unread", [problem])
        )
        report.problems.append(problem)
    return report


def refresh(workspace: Workspace, *, hurried: bool) -> bool:
    """Sync what has changed here or outside any repository. Return False if that is too much for a hurry."""
    db, here = workspace.db, _here(workspace)
    try:
        trees.adopt_released(workspace, here)
        if here:
            inherited = trees.inheritable(workspace, here, from_clones=False)
            if inherited or sources.in_trees(db, here):
                with db.write():
                    for source in inherited:
                        sources.put(db, source)
                    trees.tidy(workspace, here)
        wanted = {tree: sources.in_trees(db, tree) for tree in (here or "", "")}
        behind = {tree: some for tree, some in wanted.items() if syncing.is_behind(workspace, some)}
        syncing.sync_trees(workspace, Synced(dry_run=False), behind, only_touched=True, hurried=hurried)
    except (TooMuch, MemoraError):
        if not hurried:
            raise
        return False
    return True


def forget(workspace: Workspace, path: str) -> int:
    """Stop following a file or folder, in every working tree. Return how many memories it held."""
    db = workspace.db
    trees.adopt_released(workspace, _here(workspace))
    own = places.place_of(workspace, path, trees.DEFAULT_OPTIONS)
    file, project = Path(own.tree, own.path), workspace.project_of(Path(own.tree)) if own.tree else None
    followed = sources.everything(db)
    named = [
        one
        for one in followed
        if path_of(one) == file
        or (project and one.place.tree and (one.project, one.place.path) == (project, own.path))
    ]
    if not named:
        above = next((one for one in followed if path_of(one) in file.parents), None)
        hint = (
            f"It comes with the folder {_label(workspace, above)}" if above else f"{_SYNC} lists the sources"
        )
        raise NotFound(f"{path} is not a source. {hint}.")
    held = max(origins.count_at(db, one.place) for one in named)
    for source in named:
        _let_go(workspace, source, [one for one in followed if one not in named])
    if own.tree:
        trees.update_views(workspace, own.tree)
    return held


def accept(workspace: Workspace, memory: Memory) -> Memory:
    """Take the file's version of a memory, which ends a correction or a conflict."""
    db = workspace.db
    if (base := origins.base_of(db, memory.id)) is None:
        raise InputError(f"{memory.uri} follows no file, so there is no other version to take.")
    fields = {name: base.fields[name] for name in merging.differences(memory, base)}
    with trees.one_at_a_time(workspace):
        after = writer.update(
            workspace, memory, fields, action="took the file's version", keep_secrets=True
        ).after
    with db.write():
        origins.put_base(db, memory.id, base._replace(conflicts={}, corrections={}))
    return after


def _let_go(workspace: Workspace, source: Followed, others: Sequence[Followed]) -> None:
    """Drop a source, and what only it holds. A worktree's copies would double their originals, so they go."""
    db = workspace.db
    own = (one for one in origins.prose_in(db, source.place.tree) if _reads(source, one.place))
    holdings = [one for one in own if not any(_reads(other, one.place) for other in others)]
    bases = origins.bases_of(db, [one.memory_id for one in holdings])
    with trees.one_at_a_time(workspace):
        for copy in memories.by_ids(db, [key for key, base in bases.items() if base.original]).values():
            writer.update(workspace, copy, {"status": Status.ARCHIVED})
    with db.write():
        for place in {source.place} if source.options.get("is_data") else {one.place for one in holdings}:
            origins.release_all(db, place)
        sources.remove(db, source.place)


def _here(workspace: Workspace) -> str | None:
    tree = workspace.tree()
    return tree if tree and workspace.project_of(Path(tree)) else None


def _wanted(
    workspace: Workspace, here: str | None, *, tidy: bool, is_asked: bool
) -> dict[str, list[Followed]]:
    """Return the sources to read, by working tree. Asking for a sync lets the team's folder be read."""
    db = workspace.db
    known = dict.fromkeys(one.place.tree for one in sources.everything(db) if one.place.tree)
    wanted = {}
    for tree in [here] if here else filter(trees.is_there, known):
        if tidy:
            trees.tidy(workspace, tree)
        project = workspace.project_of(Path(tree))
        own = [one for one in sources.in_trees(db, tree) if one.project == project]
        wanted[tree] = own + trees.inheritable(workspace, tree, from_clones=is_asked and tree == here)
    if here and is_asked and not any(map(trees.is_team, wanted[here])):
        wanted[here].append(trees.followed(workspace, trees.team_place(here)))
    return {tree: some for tree, some in (wanted | {"": sources.in_trees(db, "")}).items() if some}


def _describe(workspace: Workspace, report: Synced, found: Sequence[tuple[Followed, bool]]) -> None:
    """Fill in the sources' states, and what still differs or is in conflict."""
    db = workspace.db
    held = {
        tree: Counter(one.place for one in origins.prose_in(db, tree))
        for tree in {one.place.tree for one, _ in found}
    }
    for source, is_behind in found:
        state = _state(workspace, source, _count_held(db, source, held[source.place.tree]), is_behind)
        if path_of(source).exists() or state.memories or source.options.get("emptied"):
            report.sources.append(state)
            report.problems += state.problems

    def is_covered(memory_id: str) -> bool:
        return any(one.place.tree in held for one in origins.holdings_of(db, memory_id))

    named, bases = {one.id for one in report.conflicts}, origins.in_conflict(db)
    for memory in memories.by_ids(db, filter(is_covered, bases)).values():
        is_open = any(getattr(memory, name) == won for name, won in bases[memory.id].conflicts.items())
        if is_open and memory.id not in named:
            report.conflicts.append(ImportConflict(memory.id, memory.uri, "file"))
    for one in report.conflicts:
        advice = f"`{command('sync', '--accept', one.uri)}` settles it, or `{command('rollback', one.uri)}`"
        if report.dry_run and one.id in named:
            report.problems.append(f"{one.uri} was changed both in its file and in the store. Run {_SYNC}.")
        elif origins.base_of(db, one.id):
            report.problems.append(
                f"{one.uri} was changed both in its file and in the store, and "
                f"`{command('history', one.uri)}` shows both. {advice} takes the other version."
            )
    corrected = memories.by_ids(db, filter(is_covered, origins.corrected(db))).values()
    in_conflict = {one.uri for one in report.conflicts}
    report.differing = sorted({*report.differing, *(memory.uri for memory in corrected)} - in_conflict)


def _count_held(db: Database, source: Followed, prose: Counter[sources.Location]) -> int:
    if source.options.get("is_data"):
        return origins.count_at(db, source.place)
    return sum(number for place, number in prose.items() if _reads(source, place))


def _state(workspace: Workspace, source: Followed, held: int, is_behind: bool) -> SourceState:
    label = _label(workspace, source)
    problems = [
        f"{problem} Until then it is not read, and nothing of it changes." for problem in source.problems
    ]
    state = "unreadable" if problems else "behind" if is_behind else "current"
    if not path_of(source).exists() and not problems:
        state = "gone"
        if is_behind:
            problems.append(
                f"{label} has gone, and {count(held, 'memory')} of it can still show. Run {_SYNC}."
            )
    elif is_behind:
        problems.append(
            f"{label} {'has changed since it was read' if held else 'is not read yet'}. Run {_SYNC}."
        )
    return SourceState(label, source.project, held, state, problems)


def _reads(source: Followed, place: sources.Location) -> bool:
    """Tell whether a file is read with a source, as one that it imports with `@` is."""
    if trees.team_place(place.tree).holds(place) != trees.is_team(source):
        return False
    return source.place.holds(place) or (
        place.scope == source.place.scope and _absolute(place) in source.stamps
    )


def _absolute(place: sources.Location) -> str:
    return os.path.normpath(os.path.join(place.tree, place.path))  # noqa: PTH118 - pathlib is too slow here


def _label(workspace: Workspace, source: Followed) -> str:
    return source.place.path if source.place.tree in ("", workspace.tree()) else str(path_of(source))


def _compare_identity(workspace: Workspace, tree: str) -> None:
    """Say so where the folder names another project of the store. Only a person joins the two."""
    file, db, project = Path(tree, team.IDENTITY), workspace.db, workspace.project_of(Path(tree))
    if not (team.is_inside(file, Path(tree)) and file.is_file()):
        return
    with suppress(InputError):
        named = one_line(read_text(file, workspace.notify, "utf-8"), 200)
        if named and (other := projects.canonical(db, named)) != project and projects.is_in_use(db, other):
            workspace.notify(
                f"{team.IDENTITY} names the project {other}, whose memories this repository doesn't get. "
                f"If they are one project: {command('project', 'merge', project, other)}"
            )
