"""Deciding what goes to a repository's `.memora/` folder, and when. Nothing personal does."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import InputError, MemoraError
from memora_cli.fields import clean_fields
from memora_cli.files import read_text
from memora_cli.memories import enrichment, writer
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Memory
from memora_cli.store import hidden, memories, origins, projects, sources, versions
from memora_cli.store.origins import Base, Holding
from memora_cli.store.sources import Followed, Location
from memora_cli.sync import places, publishing, syncing, team, trees, tuning
from memora_cli.sync.formats.records import Options
from memora_cli.sync.merging import fields_of, three_way
from memora_cli.sync.stamps import path_of
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.text.safe import one_line
from memora_cli.text.uris import slug
from memora_cli.workspace import Workspace


class Shared(NamedTuple):
    memory: Memory
    path: str
    """Of its file, relative to the working tree."""


def checked(workspace: Workspace, fields: Mapping[str, object], *, keep_secrets: bool = False) -> Fields:
    """Return a memory's fields with this repository's project. Raise `InputError` if it can't be shared."""
    project = workspace.project_of(Path(_tree(workspace)))
    cleaned = clean_fields(fields)
    if refusal := _refusal(workspace, cleaned, project, check_secrets=keep_secrets):
        raise InputError(f"this memory cannot be shared: {refusal}.")
    return {**fields, "project": project}


def open_folder(workspace: Workspace) -> None:
    """Make the team's folder, with the project's name in it. One that is made here is followed."""
    db, tree = workspace.db, _tree(workspace)
    root = Path(tree)
    if not (root / trees.TEAM_FOLDER).exists() and not _is_followed(workspace, tree):
        with db.write():
            sources.put(db, places.new_source(workspace, trees.team_place(tree), Options()))
    if not (root / team.IDENTITY).exists():
        publishing.write(tree, team.IDENTITY, f"{workspace.project_of(root)}\n")


def share(workspace: Workspace, memory: Memory) -> Shared:
    """Write a memory, or the cues of one from a rule file, to the team's folder."""
    shared = _share(workspace, memory)
    _read_back(workspace, _tree(workspace), [memory.id])
    return shared


def _share(workspace: Workspace, memory: Memory) -> Shared:
    db, tree = workspace.db, _tree(workspace)
    project = checked(workspace, fields_of(memory), keep_secrets=True)["project"]
    base, holdings = origins.base_of(db, memory.id), origins.holdings_of(db, memory.id)
    holding = next((held for held in holdings if held.place.tree == tree), None)
    is_rule = base is not None and base.kind == "rule"
    if is_rule and (holding is None or publishing.is_personal(holding.place)):
        raise InputError(
            f"{memory.uri} comes from a file that git doesn't carry with this repository. "
            "Share its text with `memora add --shared`."
        )
    with trees.one_at_a_time(workspace):
        if memory.project is None:
            memory = writer.update(workspace, memory, {"project": project}).after
            workspace.notify(f"{memory.uri} belongs to the project {project} from now on.")
        open_folder(workspace)
        if base and holding and base.kind != "record":
            path = publishing.publish(workspace, memory, base.fields, base, holding, may_create=True)
        else:
            path = publishing.create(workspace, tree, memory, holdings)
        if not is_rule:
            publishing.write_supersedes(workspace, tree, path, memory)
        elif base and holding and memory.content != base.fields["content"]:
            workspace.notify(f"Only its cues are shared. For the text, edit {holding.place.path}.")
    if memory.guard:
        workspace.notify("Its guard stays in your store. Each teammate sets their own.")
    if not _is_followed(workspace, tree):
        workspace.notify(f"The rest of {trees.TEAM_FOLDER}/ is not read until you run `{command('sync')}`.")
    return Shared(memory, path)


def share_cues(workspace: Workspace, tree: str) -> list[str]:
    """Share the cues of every rule that has any which the folder lacks, and return the files' paths."""
    is_personal = cache(publishing.is_personal)
    shared = [
        _share(workspace, memory)
        for memory, base, holding in _held_in(workspace, tree)
        if base.kind == "rule" and _has_more(workspace, memory, base) and not is_personal(holding.place)
    ]
    if shared:
        _read_back(workspace, tree, [memory.id for memory, _ in shared])
    return [path for _, path in shared]


def list_sources(workspace: Workspace, tree: str, followed: Sequence[Followed]) -> list[str]:
    """List in the team's folder those sources that every clone has, and return the paths of the new files."""
    root, written = Path(tree), []
    if not (_is_followed(workspace, tree) and (root / trees.TEAM_FOLDER).is_dir()):
        return []
    listed = [root / name for name in team.listed(root)]
    for source in sorted(followed, key=lambda source: source.place):
        place, path, options = source.place, path_of(source), places.options_of(source)
        is_for_all = place.tree == tree and not (options.scope.agent or options.scope.user)
        is_text = not (trees.is_team(source) or source.options.get("is_data")) and path.exists()
        is_listed = any(map(path.is_relative_to, listed))
        if is_for_all and is_text and not is_listed and not publishing.is_personal(place):
            written.append(f"{team.SOURCES}/{slug(place.path, 60)}-{digest(place.path).hex()[:4]}.txt")
            publishing.write(tree, written[-1], f"{place.path}\n")
            listed.append(path)
    if written:
        _read_back(workspace, tree, [])
    return written


def unlist_sources(tree: str, names: Collection[str]) -> list[str]:
    """Take some paths off the team's list of sources, and return the paths of the files that had them."""
    listed = team.listed(Path(tree))
    changed = []
    for file in sorted({listed[name] for name in names if name in listed}):
        changed.append(file.relative_to(tree).as_posix())
        if kept := [name for name in listed if listed[name] == file and name not in names]:
            publishing.write(tree, changed[-1], "\n".join([*kept, ""]))
        else:
            file.unlink()
    return changed


def after_write(workspace: Workspace, changes: Sequence[Change]) -> None:
    """Pass changes on to the files of the shared memories, and to other working trees' copies of rules."""
    bases = origins.bases_of(workspace.db, [change.after.id for change in changes])
    written: dict[str, list[str]] = {}
    takes_cues = cache(partial(_takes_cues, workspace))
    for before, after, action in changes:
        base, holding = bases.get(after.id), _nearest_holding(workspace, after.id)
        if before is None or base is None or base.kind == "record" or holding is None:
            continue
        # Cues that a model wrote for the repository's rules are shared without being asked.
        is_new = (
            action == enrichment.ACTION
            and base.kind == "rule"
            and not after.user
            and takes_cues(holding.place)
        )
        is_shared = base.kind == "shared" or bool(holding.cue_file or is_new)
        try:
            with trees.one_at_a_time(workspace):
                if is_shared:
                    _pass_to_file(workspace, before, after, base, holding, may_create=is_new)
                    written.setdefault(holding.place.tree, []).append(after.id)
                if base.kind == "rule":
                    _pass_to_copies(workspace, before, after, base, but=tuning.CUES if is_shared else ())
        except MemoraError as error:
            workspace.notify(f"{after.uri} was changed in your store alone: {error}")
    for tree, memory_ids in written.items():
        _read_back(workspace, tree, memory_ids)


def withdraw(workspace: Workspace, doomed: Sequence[Memory]) -> None:
    """Remove the files of shared memories that are being deleted, which a sync would bring back."""
    kept_in, emptied = set(), set()
    for key, base in origins.bases_of(workspace.db, [memory.id for memory in doomed]).items():
        if base.kind == "shared" and (holding := _nearest_holding(workspace, key)):
            publishing.remove(workspace, holding)
            emptied.add(holding.place.tree)
            with workspace.db.write():  # what it superseded returns, as it does for the rest of the team
                for old, passage in hidden.superseded_by(workspace.db, key):
                    hidden.reveal(workspace.db, old, passage.key)
        elif base.kind == "rule":
            kept_in |= {rule.place.path for rule in origins.holdings_of(workspace.db, key)}
    for tree in sorted(emptied):  # the store lists the folder's files, whose names are made from their text
        _read_back(workspace, tree, [])
    if kept_in:
        workspace.notify(f"The text is still in {', '.join(sorted(kept_in))}, so a sync brings it back.")


def catch_up(workspace: Workspace, tree: str) -> list[str]:
    """Write what the folder lacks: changes that couldn't be written at the time, and rules' new names."""
    written = []
    with trees.one_at_a_time(workspace):
        publishing.remove_drafts(tree)
        for memory, since, base, holding in _unwritten_cues(workspace, tree):
            with suppress(InputError):  # the sync has named that file
                written.append(publishing.publish(workspace, memory, since, base, holding, may_create=True))
        for memory, base, holding in _held_in(workspace, tree):
            with suppress(InputError):  # the sync has named that file
                if base.kind == "shared" and _has_more(workspace, memory, base):
                    publishing.publish(workspace, memory, base.fields, base, holding, may_create=False)
                    written.append(holding.place.path)
                elif holding.cue_file and publishing.readdress(
                    workspace, holding.cue_file, memory, base, holding
                ):
                    written.append(holding.cue_file)
    if written:
        _read_back(workspace, tree, [])
    return written


def missing_cues(workspace: Workspace, tree: str) -> list[str]:
    """Return a problem for each rule whose cues `enrich` stored and did not get to write."""
    return [
        f"{team.CUES}/ lacks the cues of {memory.uri}. Run `{command('sync')}`."
        for memory, *_ in _unwritten_cues(workspace, tree)
    ]


def compare_identity(workspace: Workspace, tree: str) -> None:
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


def _unwritten_cues(workspace: Workspace, tree: str) -> list[tuple[Memory, Fields, Base, Holding]]:
    """Return the rules with cues from a model that the folder lacks, each with its fields without those."""
    takes_cues = cache(partial(_takes_cues, workspace))
    found = []
    for memory, base, holding in _held_in(workspace, tree):
        if base.kind != "rule" or not (_has_more(workspace, memory, base) and takes_cues(holding.place)):
            continue
        unshared = publishing.changed_fields(workspace, memory, base.fields, base)
        since = fields_of(memory)
        for earlier, version in pairwise(versions.history(workspace.db, memory.id)):
            if version.action != enrichment.ACTION:
                continue
            for name in unshared:
                before, after = getattr(earlier.memory, name), getattr(version.memory, name)
                if isinstance(after, tuple):
                    added = set(after) - set(before) - set(base.fields.get(name, ()))
                    since[name] = tuple(item for item in since[name] if item not in added)
                elif before != after == since[name]:
                    since[name] = base.fields.get(name)
        if since != fields_of(memory):
            found.append((memory, since, base, holding))
    return found


def _takes_cues(workspace: Workspace, file: Location) -> bool:
    """Tell whether the cues that a model writes for a rule file go to the team's folder."""
    has_folder = _is_followed(workspace, file.tree) and Path(file.tree, trees.TEAM_FOLDER).is_dir()
    return has_folder and not publishing.is_personal(file)


def _held_in(workspace: Workspace, tree: str) -> list[tuple[Memory, Base, Holding]]:
    holdings = origins.prose_in(workspace.db, tree)
    bases = origins.bases_of(workspace.db, [holding.memory_id for holding in holdings])
    found = memories.by_ids(workspace.db, bases)
    return [(found[holding.memory_id], bases[holding.memory_id], holding) for holding in holdings]


def _has_more(workspace: Workspace, memory: Memory, base: Base) -> bool:
    """Tell whether the store has something of a memory that may be shared, and that its file lacks."""
    differs = publishing.changed_fields(workspace, memory, base.fields, base)
    return bool(differs) and not _refusal(workspace, fields_of(memory), memory.project)


def _nearest_holding(workspace: Workspace, memory_id: str) -> Holding | None:
    """Return the memory's file in the caller's working tree, or else in a clone before a worktree."""
    here, holdings = workspace.tree(), origins.holdings_of(workspace.db, memory_id)
    return min(
        (holding for holding in holdings if holding.place.tree and trees.is_there(holding.place.tree)),
        key=lambda holding: (holding.place.tree != here, trees.is_worktree(holding.place.tree)),
        default=None,
    )


def _tree(workspace: Workspace) -> str:
    if not (tree := workspace.tree()) or not workspace.project_of(Path(tree)):
        raise InputError("sharing needs a git repository, and this folder is in none. Run it inside one.")
    return tree


def _is_followed(workspace: Workspace, tree: str) -> bool:
    return any(map(trees.is_team, sources.in_trees(workspace.db, tree)))


def _refusal(
    workspace: Workspace, fields: Fields, project: str | None, *, check_secrets: bool = True
) -> str | None:
    """Return why a memory must stay out of a project's repository, if it must."""
    if fields.get("user"):
        return f"it is personal, since it is for the user {fields['user']}"
    if workspace.project_named(fields.get("project")) not in (None, project):
        return f"it belongs to the project {fields['project']}, and this repository is {project}"
    kinds: set[str] = set()
    writer.without_secrets(fields, kinds)
    return f"it holds a secret ({', '.join(sorted(kinds))})" if kinds and check_secrets else None


def _pass_to_file(
    workspace: Workspace, before: Memory, after: Memory, base: Base, holding: Holding, *, may_create: bool
) -> None:
    project = workspace.project_of(Path(holding.place.tree))
    if base.kind == "shared" and (after.user or after.project != project):
        publishing.remove(workspace, holding)
    elif refusal := _refusal(workspace, fields_of(after), project):
        raise InputError(f"{refusal}.")
    elif publishing.changed_fields(workspace, after, fields_of(before), base):
        publishing.publish(workspace, after, fields_of(before), base, holding, may_create=may_create)


def _pass_to_copies(
    workspace: Workspace, before: Memory, after: Memory, base: Base, but: Sequence[str]
) -> None:
    """Tune a rule in every working tree, whatever its wording there."""
    db, original = workspace.db, base.original or after.id
    names = [name for name in (*tuning.LISTS, *tuning.VALUES, "status") if name not in but]
    changes = {name: getattr(after, name) for name in names if getattr(after, name) != getattr(before, name)}
    relatives = origins.bases_of(db, {original, *origins.copies_of(db, original)} - {after.id})

    def tuned(other: Memory) -> Memory:
        merged, _ = three_way(fields_of(before), fields_of(other), changes)
        return replace(other, **merged)

    if keys := [key for key, relative in relatives.items() if changes and not relative.departed]:
        writer.revise(workspace, keys, tuned)


def _read_back(workspace: Workspace, tree: str, memory_ids: Sequence[str]) -> None:
    """Sync a tree that was written to, and give the project's other trees what their own files say."""
    db = workspace.db
    with db.write():
        holding = (trees.holders_of(db, key) - {tree} for key in memory_ids)
        others = trees.pass_on(workspace, tree).union(*holding)
        sources.mark_unread(db, others)
    syncing.sync_again(workspace, [tree, *sorted(others)] if _is_followed(workspace, tree) else others)
