"""Deciding what goes to a repository's `.memora/` folder, and when. Nothing personal does."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from memora_cli.errors import InputError, MemoraError
from memora_cli.fields import clean_fields
from memora_cli.files import read_text
from memora_cli.memories import enrichment, writer
from memora_cli.memories.enrichment import cues
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Memory
from memora_cli.store import enrichments, hidden, origins, projects, sources
from memora_cli.store.origins import Base, Held, Holding
from memora_cli.store.sources import Followed, Location
from memora_cli.sync import places, publishing, syncing, team, trees, tuning
from memora_cli.sync.formats.records import Options
from memora_cli.sync.merging import fields_of, three_way
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.text.safe import one_line
from memora_cli.text.uris import slug
from memora_cli.workspace import Workspace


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
    if not (root / trees.TEAM_FOLDER).exists() and not trees.reads_team(workspace.db, tree):
        with db.write():
            sources.put(db, places.new_source(workspace, trees.team_place(tree), Options()))
    if not (root / team.IDENTITY).exists():
        publishing.write(tree, team.IDENTITY, f"{workspace.project_of(root)}\n")


def share(workspace: Workspace, memory: Memory) -> str:
    """Write a memory, or the cues of one from a rule file, to the team's folder. Return the file's path."""
    path = _share(workspace, memory)
    _read_back(workspace, _tree(workspace), [memory.id])
    return path


def _share(workspace: Workspace, memory: Memory) -> str:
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
            path = publishing.publish(workspace, Held(memory, base, holding), base.fields)
        else:
            path = publishing.create(workspace, tree, memory, holdings)
        if not is_rule:
            publishing.write_supersedes(workspace, tree, path, memory)
        elif base and holding and memory.content != base.fields["content"]:
            workspace.notify(f"Only its cues are shared. For the text, edit {holding.place.path}.")
    if memory.guard:
        workspace.notify("Its guard stays in your store. Each teammate sets their own.")
    if not trees.reads_team(workspace.db, tree):
        workspace.notify(f"The rest of {trees.TEAM_FOLDER}/ is not read until you run `{command('sync')}`.")
    return path


def share_cues(workspace: Workspace, tree: str) -> list[str]:
    """Share the cues of every rule that has any which the folder lacks, and return the files' paths."""
    written = {
        held.memory.id: _share(workspace, held.memory) for held in _with_unshared_cues(workspace, tree)
    }
    if written:
        _read_back(workspace, tree, list(written))
    return list(written.values())


def list_sources(workspace: Workspace, tree: str, followed: Sequence[Followed]) -> list[str]:
    """List in the team's folder those sources that every clone has, and return the paths of the new files."""
    root, written = Path(tree), []
    if not (trees.reads_team(workspace.db, tree) and (root / trees.TEAM_FOLDER).is_dir()):
        return []
    listed = [root / name for name in team.listed(root)]
    for source in sorted(followed, key=lambda source: source.place):
        place, path, options = source.place, source.place.file, places.options_of(source)
        is_for_all = place.tree == tree and not (options.scope.agent or options.scope.user)
        is_text = not (trees.is_team(source) or source.is_data) and path.exists()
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
        is_enriched = action == enrichment.ACTION and base.kind == "rule" and not after.user
        is_new = is_enriched and takes_cues(holding.place)
        is_shared = base.kind == "shared" or bool(holding.cue_file or is_new)
        try:
            with trees.one_at_a_time(workspace):
                if is_shared:
                    _pass_to_file(workspace, before, Held(after, base, holding), may_create=is_new)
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
        for held, since in _unwritten_cues(workspace, tree):
            with suppress(InputError):  # the sync has named that file
                written.append(publishing.publish(workspace, held, since))
        for held in origins.held_in(workspace.db, tree):
            with suppress(InputError):
                if held.base.kind == "shared" and _has_more(workspace, held):
                    written.append(publishing.publish(workspace, held, held.base.fields, may_create=False))
                elif (path := held.holding.cue_file) and publishing.readdress(workspace, path, held):
                    written.append(path)
    if written:
        _read_back(workspace, tree, [])
    return written


def missing_cues(workspace: Workspace, tree: str) -> list[str]:
    """Return a problem for each rule whose cues `enrich` stored and did not get to write."""
    uris = [held.memory.uri for held, _ in _unwritten_cues(workspace, tree)]
    return [f"{team.CUES}/ lacks the cues of {uri}. Run `memora sync`." for uri in uris]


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


def _with_unshared_cues(workspace: Workspace, tree: str) -> Iterator[Held]:
    """Yield the rules whose cues go to the team's folder, and which have some that it lacks."""
    takes_cues = cache(partial(_takes_cues, workspace))
    for held in origins.held_in(workspace.db, tree):
        if held.base.kind == "rule" and _has_more(workspace, held) and takes_cues(held.holding.place):
            yield held


def _unwritten_cues(workspace: Workspace, tree: str) -> Iterator[tuple[Held, Fields]]:
    """Yield the rules with cues from a model that the folder lacks, each with its fields without those."""
    for held in _with_unshared_cues(workspace, tree):
        memory, base, _ = held
        record = enrichments.written(workspace.db, [memory.id]).get(memory.id, enrichments.Cues())
        by_people, since = cues.without(memory, record), fields_of(memory)
        for name in ("examples", *enrichments.LISTS):
            kept = {*getattr(by_people, name), *base.fields.get(name, ())}
            since[name] = tuple(item for item in since[name] if item in kept)
        if by_people.trigger != memory.trigger:
            since["trigger"] = base.fields.get("trigger")
        if since != fields_of(memory):
            yield held, since


def _takes_cues(workspace: Workspace, file: Location) -> bool:
    """Tell whether the cues that a model writes for a rule file go to the team's folder."""
    has_folder = trees.reads_team(workspace.db, file.tree) and Path(file.tree, trees.TEAM_FOLDER).is_dir()
    return has_folder and not publishing.is_personal(file)


def _has_more(workspace: Workspace, held: Held) -> bool:
    """Tell whether the store has something of a memory that may be shared, and that its file lacks."""
    memory, base, _ = held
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


def _pass_to_file(workspace: Workspace, before: Memory, held: Held, *, may_create: bool) -> None:
    after, base, holding = held
    project = workspace.project_of(Path(holding.place.tree))
    if base.kind == "shared" and (after.user or after.project != project):
        publishing.remove(workspace, holding)
    elif refusal := _refusal(workspace, fields_of(after), project):
        raise InputError(f"{refusal}.")
    elif publishing.changed_fields(workspace, after, fields_of(before), base):
        publishing.publish(workspace, held, fields_of(before), may_create=may_create)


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
    holders = {holder for key in memory_ids for holder in trees.holders_of(db, key)}
    others = trees.settle(workspace, tree, holders - {tree})
    syncing.sync_again(workspace, [tree, *sorted(others)] if trees.reads_team(workspace.db, tree) else others)
