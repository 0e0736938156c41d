"""Writing the files of a repository's `.memora/` folder. Only what was changed is written."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from urllib.parse import quote

from memora_cli.errors import InputError, StoreError
from memora_cli.fields import DEFAULTS
from memora_cli.files import DRAFT_SUFFIX, draft_of
from memora_cli.memories.hiding import opening
from memora_cli.memories.writer import Fields
from memora_cli.memory import Example, Memory, union
from memora_cli.repository import git
from memora_cli.store import graph, hidden, memories, origins
from memora_cli.store.filters import Filter
from memora_cli.store.origins import Base, Held, Holding
from memora_cli.store.sources import Location
from memora_cli.sync import team, trees, tuning
from memora_cli.sync.formats import memory_file
from memora_cli.sync.formats.memory_file import CUE_KEYS, MEMORY_KEYS
from memora_cli.sync.matching import wording
from memora_cli.sync.merging import fields_of, three_way
from memora_cli.text.commands import command
from memora_cli.text.digests import digest
from memora_cli.workspace import Workspace

_SHARED = (*(key for key in MEMORY_KEYS if key != "supersedes"), "content")
_LONGEST_NAME = 100
_DRAFTS = f"{trees.TEAM_FOLDER}/.drafts"


def is_personal(place: Location) -> bool:
    """Tell whether a rule file is its user's own: named so, ignored by git, or a link to one elsewhere."""
    root, file = Path(place.tree), Path(place.tree, place.path)
    if re.search(r"(?i)\.(?:local|override)\.md$", file.name) or not team.is_inside(file, root):
        return True
    return git(root, "check-ignore", "-q", "--", f"./{place.path}") is not None


def changed_fields(workspace: Workspace, memory: Memory, since: Fields, base: Base) -> Fields:
    """Return the shared fields that differ from an earlier state. The user's own prompts are left out."""
    now = fields_of(memory)
    given = {*since.get("examples", ()), *base.fields.get("examples", ())}
    now["examples"] = tuple(
        example
        for example in memory.examples
        if example in given or not hidden.is_private(workspace.db, example.text)
    )
    if "uri" in base.fields and memory.uri.startswith((f"{base.fields['uri']}@", f"{base.fields['uri']}~")):
        del now["uri"]  # the store had to tell it from a namesake
    names = [name for name in (_SHARED if base.kind == "shared" else tuning.CUES) if name in now]
    return {name: now[name] for name in names if now[name] != since.get(name, DEFAULTS[name])}


def publish(workspace: Workspace, held: Held, since: Fields, *, may_create: bool = True) -> str:
    """Make in a memory's file the changes that it has had since an earlier state. Return the file's path."""
    memory, base, holding = held
    tree, is_cue = holding.place.tree, base.kind == "rule"
    path = holding.cue_file if is_cue else holding.place.path
    if not (path and Path(tree, path).exists()):
        if not may_create:
            again = command("update", memory.uri, "--shared")
            raise InputError(f"{path} has gone. `{again}` writes it again.")
        if not is_cue:
            return create(workspace, tree, memory, [holding])
        path = _free_path(workspace, tree, team.CUES, base.fields["uri"].partition("://")[2])
        with workspace.db.write():  # first, so that an interrupted run goes on with this very file
            origins.hold(workspace.db, holding._replace(cue_file=path))
        write(tree, path, memory_file.render(_address(held), CUE_KEYS))
    found = team.parse(workspace, tree, Path(tree, path))
    changes = changed_fields(workspace, memory, since, base)
    wanted, _ = three_way(since, found, changes)
    for name, value in changes.items():
        # A cue file may lack a value because the rule file itself gave it.
        is_new = found[name] not in (base.fields.get(name, DEFAULTS[name]), value, None if is_cue else value)
        if is_new and not isinstance(value, tuple):
            del wanted[name]
            workspace.notify(f"{path} has a new {name} too, so yours was not written. Run `memora sync`.")
    _edit(tree, path, found, wanted)
    # The base moves as the file has, so that what else is new in the file still counts as new.
    moved, _ = three_way(found, DEFAULTS | base.fields, wanted)
    with workspace.db.write():
        origins.put_base(workspace.db, memory.id, base._replace(fields=base.fields | moved))
        origins.hold(workspace.db, holding._replace(cue_file=path if is_cue else None))
    return path


def create(workspace: Workspace, tree: str, memory: Memory, earlier: Sequence[Holding]) -> str:
    """Write a memory to a new file, which holds it from now on. Return the file's path."""
    db = workspace.db
    fields = {name: DEFAULTS[name] for name in _SHARED}
    fields |= changed_fields(workspace, memory, {}, Base("shared", {}))
    path = _free_path(workspace, tree, team.MEMORIES, memory.uri.replace("://", "/", 1), memory.uri)
    write(tree, path, memory_file.render(fields, MEMORY_KEYS))
    with db.write():
        for holding in earlier:
            if holding.place.tree == tree or not trees.team_place(holding.place.tree).holds(holding.place):
                origins.release(db, holding)
        origins.put_base(db, memory.id, Base("shared", fields | {"project": memory.project}))
        origins.hold(db, Holding(trees.team_place(tree)._replace(path=path), memory.id))
    return path


def write_supersedes(workspace: Workspace, tree: str, path: str, memory: Memory) -> None:
    """Name the team's memories and rules that this one supersedes, and none of the user's own."""
    db = workspace.db
    links = graph.links_from(db, memory.id, Filter(owner=memory.scope))
    whole = (memories.by_uri(db, uri, memory.scope) for kind, uri in links if kind == "supersedes")
    old: list[tuple[str, str | None]] = [(other.id, None) for other in whole if other]
    old += [(key, opening(passage.text)) for key, passage in hidden.superseded_by(db, memory.id)]
    held = {holding.memory_id: holding.place for holding in origins.prose_in(db, tree)}
    bases = origins.bases_of(db, [key for key, _ in old if key in held and not is_personal(held[key])])
    found = team.parse(workspace, tree, Path(tree, path))
    named = [Example(bases[key].fields["uri"], words) for key, words in old if key in bases]
    _edit(tree, path, found, {"supersedes": union(found["supersedes"], named)})


def _address(held: Held) -> Fields:
    """Return the keys by which a cue file finds its rule in any clone."""
    given = held.base.fields
    return {"uri": given["uri"], "file": held.holding.place.path, "begins": opening(given["content"])}


def readdress(workspace: Workspace, path: str, held: Held) -> bool:
    """Point a cue file at its rule again where that was renamed or reworded. Return whether it had to be."""
    tree, text = held.holding.place.tree, wording(held.base.fields["content"])
    found, wanted = team.parse(workspace, tree, Path(tree, path)), _address(held)
    if wording(found["begins"]) in text:
        del wanted["begins"]
    in_store = {example.text: example for example in held.memory.examples}
    wanted["examples"] = ()
    for example in found["examples"]:
        is_lost = (
            example in held.base.fields.get("examples", ()) and wording(example.passage or "") not in text
        )
        now = in_store.get(example.text, example)
        wanted["examples"] += (now if is_lost and now.passage and wording(now.passage) in text else example,)
    return _edit(tree, path, found, wanted)


def remove(workspace: Workspace, holding: Holding) -> None:
    """Delete a shared memory's file. The memory becomes an ordinary one."""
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


def write(tree: str, path: str, text: str) -> None:
    """Replace a file of the folder, unless a link would lead the text elsewhere."""
    if not team.is_inside(Path(tree, path), Path(tree)) or Path(tree, path).is_symlink():
        raise InputError(
            f"{path} is a link, or lies behind one that leads outside the repository. Remove that link."
        )
    drafts = Path(tree, f"{_DRAFTS}-{os.urandom(4).hex()}")
    try:
        drafts.mkdir(parents=True)
        # If this process is killed, git sees nothing of what it leaves.
        (drafts / ".gitignore").write_text("*\n")
        with draft_of(Path(tree, path), private=False, folder=drafts) as draft:
            draft.write_bytes(text.encode())
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}. Check the path and the disk.") from None
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def remove_drafts(tree: str) -> None:
    """Delete what killed processes left in the folder, also those of release 0.2."""
    folder = Path(tree, trees.TEAM_FOLDER)
    if team.is_inside(folder, Path(tree)):
        for drafts in Path(tree).glob(f"{_DRAFTS}-*"):
            shutil.rmtree(drafts, ignore_errors=True)
        for draft in folder.rglob(f".*{DRAFT_SUFFIX}"):
            with suppress(OSError):
                draft.unlink()


def _edit(tree: str, path: str, found: Fields, wanted: Fields) -> bool:
    """Write the fields that differ from those found in a file, and return whether any did."""
    if edits := {name: value for name, value in wanted.items() if value != found[name]}:
        text = Path(tree, path).read_bytes().decode("utf-8-sig")  # with its own line ends
        write(tree, path, memory_file.edited(text, edits, CUE_KEYS if "begins" in found else MEMORY_KEYS))
    return bool(edits)
