"""Writing to a repository's `.memora/` folder. Only what was changed is written, and nothing personal."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from memora_cli.errors import InputError, MemoraError
from memora_cli.fields import DEFAULTS, clean_fields
from memora_cli.files import read_text, write_text
from memora_cli.formats import memory_file
from memora_cli.formats.memory_file import CUE_KEYS, MEMORY_KEYS
from memora_cli.memory import Example, Memory
from memora_cli.sources import syncing, team, trees, tuning
from memora_cli.sources.matching import wording
from memora_cli.sources.merging import fields_of, three_way, union
from memora_cli.store import graph, hidden, memories, origins, sources
from memora_cli.store.filters import Filter
from memora_cli.store.origins import Base, Holding
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace
from memora_cli.write import writer
from memora_cli.write.hiding import opening
from memora_cli.write.writer import Change, Fields

ENRICHED = "enriched"
"""What history calls the writing of cues by a model. Those of a rule file are shared without being asked."""

_SHARED = (*(key for key in MEMORY_KEYS if key not in ("supersedes", "participants")), "content")
_LONGEST_NAME = 100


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
            sources.put(db, trees.followed(workspace, trees.team_place(tree)))
    if not (root / team.IDENTITY).exists():
        _write(tree, team.IDENTITY, f"{workspace.project_of(root)}\n")


def share(workspace: Workspace, memory: Memory) -> Shared:
    """Write a memory, or the cues of one from a rule file, to the team's folder."""
    db, tree = workspace.db, _tree(workspace)
    trees.adopt_released(workspace, tree)
    project = checked(workspace, fields_of(memory), keep_secrets=True)["project"]
    base, holdings = origins.base_of(db, memory.id), origins.holdings_of(db, memory.id)
    holding = next((one for one in holdings if one.place.tree == tree), None)
    if base and base.kind == "rule" and not holding:
        raise InputError(
            f"{memory.uri} comes from a file that this working tree doesn't have. Share that file."
        )
    with trees.one_at_a_time(workspace):
        if memory.project is None:
            memory = writer.update(workspace, memory, {"project": project}).after
            workspace.notify(f"{memory.uri} belongs to the project {project} from now on.")
        open_folder(workspace)
        if base and holding and base.kind != "record":
            path = _publish(workspace, memory, base.fields, base, holding, create=True)
        else:
            path = _create(workspace, tree, memory, holdings)
        if base and base.kind == "rule" and memory.content != base.fields["content"] and holding:
            workspace.notify(f"Only its cues are shared. For the text, edit {holding.place.path}.")
        elif not (base and base.kind == "rule"):
            _write_supersedes(workspace, tree, path, memory)
    _update_other_trees(workspace, tree, [memory.id])
    if not _is_followed(workspace, tree):
        workspace.notify(f"The rest of {trees.TEAM_FOLDER}/ is not read until you run `{command('sync')}`.")
    return Shared(memory, path)


def share_cues(workspace: Workspace, tree: str) -> list[str]:
    """Share the cues of every rule that has any which the folder lacks, and return the files' paths."""
    db = workspace.db
    bases = origins.bases_of(db, [one.memory_id for one in origins.prose_in(db, tree)])
    return [
        share(workspace, memory).path
        for memory in memories.by_ids(db, bases).values()
        if (base := bases[memory.id]).kind == "rule" and _changes(workspace, memory, base.fields, base)
        if not _refusal(workspace, fields_of(memory), workspace.project_of(Path(tree)))
    ]


def after_write(workspace: Workspace, changes: Sequence[Change]) -> None:
    """Pass changes on to the files of the shared memories, and to other working trees' copies of rules."""
    db, here = workspace.db, workspace.tree()
    bases = origins.bases_of(db, [change.after.id for change in changes])
    written: dict[str, list[str]] = {}
    for before, after, action in changes:
        base = bases.get(after.id)
        if before is None or base is None or base.kind == "record":
            continue
        holdings = [
            one
            for one in origins.holdings_of(db, after.id)
            if one.place.tree and trees.is_there(one.place.tree)
        ]
        holding = min(
            holdings,
            key=lambda one: (one.place.tree != here, Path(one.place.tree, ".git").is_file()),
            default=None,
        )
        if holding is None:
            continue
        tree = holding.place.tree
        is_new = (
            action == ENRICHED and _is_followed(workspace, tree) and Path(tree, trees.TEAM_FOLDER).is_dir()
        )
        is_shared = base.kind == "shared" or bool(holding.cue_file or is_new)
        try:
            with trees.one_at_a_time(workspace):
                if is_shared:
                    _pass_to_file(workspace, before, after, base, holding, create=is_new)
                    written.setdefault(tree, []).append(after.id)
                if base.kind == "rule":
                    _pass_to_copies(workspace, before, after, base, but=tuning.CUES if is_shared else ())
        except MemoraError as error:
            workspace.notify(f"{after.uri} was changed in your store alone: {error}")
    for tree, memory_ids in written.items():
        _update_other_trees(workspace, tree, memory_ids)


def withdraw(workspace: Workspace, doomed: Sequence[Memory]) -> None:
    """Remove the files of shared memories that are being deleted, which a sync would bring back."""
    db, here = workspace.db, workspace.tree()
    for key, base in origins.bases_of(db, [memory.id for memory in doomed]).items():
        holdings = sorted(origins.holdings_of(db, key), key=lambda one: one.place.tree != here)
        if holdings and base.kind == "shared":
            _remove(workspace, holdings[0])
        elif holdings and base.kind == "rule":
            workspace.notify(
                f"{holdings[0].place.path} still has its text, so a sync brings it back. Remove it there."
            )


def catch_up(workspace: Workspace, tree: str) -> list[str]:
    """Write what the folder lacks: changes that couldn't be written at the time, and rules' new names."""
    db, written = workspace.db, []
    holdings = origins.prose_in(db, tree)
    holdings = [one for one in holdings if one.cue_file or trees.team_place(tree).holds(one.place)]
    bases = origins.bases_of(db, [one.memory_id for one in holdings])
    found = memories.by_ids(db, bases)
    with trees.one_at_a_time(workspace):
        for holding in holdings:
            memory, base = found[holding.memory_id], bases[holding.memory_id]
            with suppress(InputError):  # the sync has named that file
                if holding.cue_file:
                    written += [holding.cue_file] * _readdress(
                        workspace, holding.cue_file, memory, base, holding
                    )
                elif _changes(workspace, memory, base.fields, base) and not _refusal(
                    workspace, fields_of(memory), memory.project
                ):
                    written.append(_publish(workspace, memory, base.fields, base, holding, create=False))
    return written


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
    workspace: Workspace, before: Memory, after: Memory, base: Base, holding: Holding, *, create: bool
) -> None:
    project = workspace.project_of(Path(holding.place.tree))
    if base.kind == "shared" and (after.user or after.project != project):
        _remove(workspace, holding)
    elif refusal := _refusal(workspace, fields_of(after), project):
        raise InputError(f"{refusal}.")
    elif _changes(workspace, after, fields_of(before), base):
        _publish(workspace, after, fields_of(before), base, holding, create=create)


def _changes(workspace: Workspace, memory: Memory, since: Fields, base: Base) -> Fields:
    """Return the shared fields that differ from an earlier state. The user's own prompts are left out."""
    now = fields_of(memory)
    given = {*since.get("examples", ()), *base.fields.get("examples", ())}
    now["examples"] = tuple(
        one for one in memory.examples if one in given or not hidden.is_private(workspace.db, one.text)
    )
    if "uri" in base.fields and memory.uri.startswith((f"{base.fields['uri']}@", f"{base.fields['uri']}~")):
        del now["uri"]  # the store had to tell it from a namesake
    names = [name for name in (_SHARED if base.kind == "shared" else tuning.CUES) if name in now]
    return {name: now[name] for name in names if now[name] != since.get(name, DEFAULTS[name])}


def _publish(
    workspace: Workspace, memory: Memory, since: Fields, base: Base, holding: Holding, *, create: bool
) -> str:
    """Make in a memory's file the changes that it has had since an earlier state. Return the file's path."""
    tree, is_cue = holding.place.tree, base.kind == "rule"
    path, keys = (holding.cue_file, CUE_KEYS) if is_cue else (holding.place.path, MEMORY_KEYS)
    if not (path and Path(tree, path).exists()):
        if not create:
            raise InputError(
                f"{path} has gone. `{command('update', memory.uri, '--shared')}` writes it again."
            )
        if not is_cue:
            return _create(workspace, tree, memory, [holding])
        path = _free_path(workspace, tree, team.CUES, base.fields["uri"].partition("://")[2])
        _write(tree, path, memory_file.render(_address(base, holding), keys))
    found, changes = team.parse(workspace, tree, Path(tree, path)), _changes(workspace, memory, since, base)
    wanted, _ = three_way(since, found, changes)
    for name, value in changes.items():
        expected = (base.fields.get(name, DEFAULTS[name]), value, *[None] * is_cue)
        if not isinstance(value, tuple) and found[name] not in expected:
            del wanted[name]
            workspace.notify(
                f"{path} has a new {name} too, so yours was not written. Run `{command('sync')}`."
            )
    if edits := {name: value for name, value in wanted.items() if value != found[name]}:
        _write(
            tree,
            path,
            memory_file.edited(read_text(Path(tree, path), workspace.notify, "utf-8"), edits, keys),
        )
    # The base moves as the file has, so that what else is new in the file still counts as new.
    moved, _ = three_way(found, DEFAULTS | base.fields, wanted)
    with workspace.db.write():
        origins.put_base(workspace.db, memory.id, base._replace(fields=base.fields | moved))
        origins.hold(workspace.db, holding._replace(cue_file=path if is_cue else None))
    return path


def _create(workspace: Workspace, tree: str, memory: Memory, earlier: Sequence[Holding]) -> str:
    db = workspace.db
    fields = {name: DEFAULTS[name] for name in _SHARED} | _changes(workspace, memory, {}, Base("shared", {}))
    path = _free_path(workspace, tree, team.MEMORIES, memory.uri.replace("://", "/", 1), memory.uri)
    _write(tree, path, memory_file.render(fields, MEMORY_KEYS))
    with db.write():
        for holding in earlier:
            if holding.place.tree == tree or not trees.team_place(holding.place.tree).holds(holding.place):
                origins.release(db, holding)
        origins.put_base(db, memory.id, Base("shared", fields | {"project": memory.project}))
        origins.hold(db, Holding(trees.team_place(tree)._replace(path=path), memory.id))
    return path


def _write_supersedes(workspace: Workspace, tree: str, path: str, memory: Memory) -> None:
    """Name the team's memories and rules that this one supersedes, and none of the user's own."""
    db = workspace.db
    uris = [
        uri
        for kind, uri in graph.links_from(db, memory.id, Filter(owner=memory.scope))
        if kind == "supersedes"
    ]
    old: list[tuple[str, str | None]] = [
        (one.id, None) for uri in uris if (one := memories.by_uri(db, uri, memory.scope))
    ]
    old += [(key, opening(passage.text)) for key, passage in hidden.superseded_by(db, memory.id)]
    held = {one.memory_id for one in origins.prose_in(db, tree)}
    bases = origins.bases_of(db, [key for key, _ in old if key in held])
    named = team.parse(workspace, tree, Path(tree, path))["supersedes"]
    wanted = union(named, (Example(bases[key].fields["uri"], words) for key, words in old if key in bases))
    if wanted != named:
        text = read_text(Path(tree, path), workspace.notify, "utf-8")
        _write(tree, path, memory_file.edited(text, {"supersedes": wanted}, MEMORY_KEYS))


def _address(base: Base, holding: Holding) -> Fields:
    """Return the keys by which a cue file finds its rule in any clone."""
    return {"uri": base.fields["uri"], "file": holding.place.path, "begins": opening(base.fields["content"])}


def _readdress(workspace: Workspace, path: str, memory: Memory, base: Base, holding: Holding) -> bool:
    """Point a cue file at its rule again where that was renamed or reworded. Return whether it had to be."""
    tree, address = holding.place.tree, _address(base, holding)
    found, text = team.parse(workspace, tree, Path(tree, path)), wording(base.fields["content"])
    edits = {name: address[name] for name in ("uri", "file") if found[name] != address[name]}
    if wording(found["begins"]) not in text:
        edits["begins"] = address["begins"]
    reworded = {one.text: one for one in memory.examples if one.passage and wording(one.passage) in text}
    is_lost = {one: one.passage and wording(one.passage) not in text for one in found["examples"]}
    examples = tuple(
        reworded.get(one.text, one) if is_lost[one] and one in base.fields.get("examples", ()) else one
        for one in found["examples"]
    )
    if examples != found["examples"]:
        edits["examples"] = examples
    if edits:
        _write(
            tree,
            path,
            memory_file.edited(read_text(Path(tree, path), workspace.notify, "utf-8"), edits, CUE_KEYS),
        )
    return bool(edits)


def _pass_to_copies(
    workspace: Workspace, before: Memory, after: Memory, base: Base, but: Sequence[str]
) -> None:
    """Tune a rule in every working tree, whatever its wording there."""
    db, original = workspace.db, base.original or after.id
    names = [name for name in (*tuning.LISTS, *tuning.VALUES, "status") if name not in but]
    changes = {name: getattr(after, name) for name in names if getattr(after, name) != getattr(before, name)}
    relatives = origins.bases_of(db, {original, *origins.copies_of(db, original)} - {after.id})

    def plan(fields: Fields) -> list[Change]:
        other = memories.by_id(db, fields["id"])
        return (
            [Change(other, replace(other, **three_way(fields_of(before), fields_of(other), changes)[0]))]
            if other
            else []
        )

    if keys := [key for key, one in relatives.items() if changes and not one.departed]:
        writer.write(workspace, [{"id": key} for key in keys], plan)


def _update_other_trees(workspace: Workspace, tree: str, memory_ids: Sequence[str]) -> None:
    """Give the other working trees back what their own files say."""
    db = workspace.db
    if len(trees.ranked(db, workspace.project_of(Path(tree)))) > 1:
        with db.write():
            others = trees.pass_on(workspace, tree).union(*(trees.sharing(db, key) for key in memory_ids)) - {
                tree
            }
            sources.mark_unread(db, others)
            trees.update_views(workspace, tree)
        syncing.sync_again(workspace, others)


def _remove(workspace: Workspace, holding: Holding) -> None:
    file = Path(holding.place.tree, holding.place.path)
    if team.is_inside(file.parent, Path(holding.place.tree)):
        file.unlink(missing_ok=True)
    with workspace.db.write():
        origins.release_all(workspace.db, holding.place)
    workspace.notify(
        f"Removed {holding.place.path}, so it is shared no more. Git's history still has its text."
    )


def _free_path(workspace: Workspace, tree: str, folder: str, name: str, uri: str | None = None) -> str:
    """Return a path that is the same in every clone, and differs for every URI."""

    def safe(part: str) -> str:
        escaped = re.sub(
            r"[^\w.-]|^\.|\.$", lambda char: quote(char[0], "").replace(".", "%2E").replace("~", "%7E"), part
        )
        short = escaped.encode()[:_LONGEST_NAME].decode(errors="ignore")
        return (short if short == escaped else f"{short}-{digest(part).hex()[:6]}") or "%"

    stem = "/".join([folder, *map(safe, name.split("/"))])
    for path in chain([f"{stem}.md"], (f"{stem}+{number}.md" for number in count(2))):
        if not Path(tree, path).exists():
            break
        if uri and team.parse(workspace, tree, Path(tree, path))["uri"] == uri:
            raise InputError(f"{path} already has a memory with this URI. Run `{command('sync')}` first.")
    return path


def _write(tree: str, path: str, text: str) -> None:
    if not team.is_inside(Path(tree, path), Path(tree)) or Path(tree, path).is_symlink():
        raise InputError(
            f"{path} is a link, or lies behind one that leads outside the repository. Remove that link."
        )
    write_text(Path(tree, path), text, private=False)
