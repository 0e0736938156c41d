"""Taking back one run of `memora init`, and nothing that was there before it or that a person did since."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import NotFound
from memora_cli.facade import Memora
from memora_cli.history import updating
from memora_cli.memories import selection
from memora_cli.memory import Memory
from memora_cli.store import consents, meta, origins, sources, transcripts
from memora_cli.sync.team import SOURCES
from memora_cli.sync.trees import TEAM_FOLDER
from memora_cli.text.digests import digest

CHANNEL = "init"
"""History names it for all that `init` writes."""

_RUNS = "init_runs"
_NOT_EDITS = ("imported", "pruned", "enriched")
"""The actions in a memory's history by which it only followed its file, or got a model's cues."""


class Contents(NamedTuple):
    """What there is at one moment, of the things that `init` adds."""

    memories: set[str]
    conversations: set[str]
    """Without the copies that go with the project's history."""
    follows_history: bool
    sources: dict[tuple[str | None, str], Path]
    """Each followed path, by its project and its path there, which all working trees share."""
    team_files: dict[str, str]
    """The digest of each file in the team's folder."""
    learns_with: str | None
    """The provider through which the project may go on learning."""


class Run(NamedTuple):
    """What one run added."""

    root: str
    memories: list[str]
    adopted: list[str]
    """The memories that were there before, and that its sources hold."""
    enriched: list[str]
    """The memories that were there before, and got their cues in this run."""
    conversations: list[str]
    sources: list[str]
    team_files: dict[str, str]
    made_team_folder: bool
    learning_project: str | None = None
    """The project in which the user agreed to go on learning."""
    history: str | None = None
    """The project, if this run began to follow its history."""


class Undone(NamedTuple):
    """What `init --undo` took back."""

    memories: int
    conversations: int
    sources: int
    stopped_history: bool
    kept: list[str]
    """The URIs of the memories that stay, because a person has changed them."""
    backup: Path


def contents(memora: Memora, root: Path | None) -> Contents:
    db, project = memora.workspace.db, memora.workspace.scope().project
    stored = {summary.conversation.id for summary in memora.conversations.list()}
    followed = {}
    for source in sources.everything(db):
        tree, path, _ = source.place
        followed[source.project if tree else None, path] = Path(tree, path)
    consent = consents.get(db, project)
    return Contents(
        learns_with=consent.provider if consent else None,
        memories={memory.id for memory in memora.memories.list()},
        conversations=stored - set(transcripts.copies(db, project)),
        follows_history=transcripts.is_followed(db, project),
        sources=followed,
        team_files=_team_files(root) if root else {},
    )


def record(memora: Memora, root: Path | None, before: Contents, enriched_uris: Sequence[str]) -> str | None:
    """Keep what a run has added since `before`, and return the run's name, or None if it added nothing."""
    after = contents(memora, root)
    created = sorted(after.memories - before.memories)
    enriched = [memory.id for memory in memora.memories.list(visible=True) if memory.uri in enriched_uris]
    paths = [path for key, path in after.sources.items() if key not in before.sources]
    has_agreed = after.learns_with not in (None, before.learns_with)
    run = Run(
        learning_project=memora.workspace.scope().project if has_agreed else None,
        root=str(root or ""),
        memories=[name for name in created if memora.memories.history(name)[0].channel == CHANNEL],
        adopted=[name for name in before.memories if _is_held_by(memora, name, paths)],
        enriched=[name for name in enriched if name in before.memories],
        conversations=sorted(after.conversations - before.conversations),
        sources=[str(path) for path in paths],
        team_files={file: mark for file, mark in after.team_files.items() if file not in before.team_files},
        made_team_folder=not before.team_files,
        history=memora.workspace.scope().project
        if after.follows_history and not before.follows_history
        else None,
    )
    stored = (run.memories, run.enriched, run.conversations, run.sources, run.team_files)
    if not (any(stored) or run.history or has_agreed):
        return None
    name = digest(ascii(run), 4).hex()
    with memora.workspace.db.write():
        _save(memora, _runs(memora) | {name: run})
    return name


def undo(memora: Memora, name: str) -> Undone:
    """Take back a run, after a backup. `last` names the latest one in the current repository."""
    workspace, db = memora.workspace, memora.workspace.db
    name, run = _find(memora, name)
    backup = memora.backups.before("undo")
    if learner := workspace.project_named(run.learning_project or run.history):
        consents.remove(db, learner)
    team_files = _team_files(Path(run.root)) if run.root else {}
    own_files = [file for file, mark in team_files.items() if run.team_files.get(file) == mark]
    paths = [Path(path) for path in run.sources]
    if run.made_team_folder and len(own_files) < len(team_files):  # the user has put it to use
        own_files = [file for file in own_files if Path(file).parent == Path(run.root, SOURCES)]
        paths = [path for path in paths if path.name != TEAM_FOLDER]

    stored = {memory.id: memory for memory in memora.memories.list()}
    added = set(run.memories)
    for memory_id in stored.keys() - run.adopted:  # its files may have brought more since
        if (
            _is_held_by(memora, memory_id, paths)
            and memora.memories.history(memory_id)[0].action == "imported"
        ):
            added.add(memory_id)
    for path in paths:
        with suppress(NotFound):  # the user has stopped following it
            memora.sources.forget(path, unlist=False)  # the team may have listed it
    if enriched := stored.keys() & run.enriched:
        memora.enrichment.undo(*enriched)
    unfollowed = [stored[name] for name in stored.keys() & added if not origins.holdings_of(db, name)]
    kept = {memory.id: memory.uri for memory in unfollowed if _was_changed(memora, memory)}
    doomed = [memory for memory in unfollowed if memory.id not in kept]

    copied = {summary.conversation.id for summary in memora.conversations.list()} & set(run.conversations)
    if project := workspace.project_named(run.history):
        updating.stop(workspace, project)
        copied |= set(transcripts.copies(db, project))
    updating.drop(workspace, copied)
    with db.write():
        transcripts.forget_readings(db)
    selection.erase(workspace, doomed)
    if (copied or project) and not doomed:
        selection.sweep(workspace)
    for file in own_files:
        _remove(Path(file), Path(run.root))
    with db.write():
        _save(memora, {known: other for known, other in _runs(memora).items() if known != name})
    return Undone(len(doomed), len(copied), len(paths), bool(project), sorted(kept.values()), backup)


def _find(memora: Memora, wanted: str) -> tuple[str, Run]:
    here = Path(memora.workspace.tree() or "")
    for name, run in reversed(_runs(memora).items()):
        if name == wanted or (wanted == "last" and Path(run.root) == here):
            return name, run
    raise NotFound(f"there is no run {wanted} of `memora init` to undo. Give the name that it printed.")


def _is_held_by(memora: Memora, memory_id: str, paths: Sequence[Path]) -> bool:
    """Tell whether a memory follows one of these files, or a file in one of these folders."""
    holdings = origins.holdings_of(memora.workspace.db, memory_id)
    files = [Path(holding.place.tree, holding.place.path) for holding in holdings]
    return any(file.is_relative_to(path) for file in files for path in paths)


def _was_changed(memora: Memora, memory: Memory) -> bool:
    """Tell whether a person or an agent has changed a memory, or retired a passage of it."""
    versions = memora.memories.history(memory.id)
    is_edited = any(version.channel != CHANNEL and version.action not in _NOT_EDITS for version in versions)
    return is_edited or bool(memora.memories.hidden_passages(memory.id))


def _team_files(root: Path) -> dict[str, str]:
    files = [file for file in (root / TEAM_FOLDER).rglob("*") if file.is_file() and not file.is_symlink()]
    return {str(file): digest(ascii(file.read_bytes())).hex() for file in files}


def _remove(file: Path, root: Path) -> None:
    """Delete a file, and the folders below the root that it leaves empty."""
    file.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in file.relative_to(root).parents[:-1]:
            (root / folder).rmdir()


def _runs(memora: Memora) -> dict[str, Run]:
    """Return the runs that can be undone, the oldest first."""
    saved = json.loads(meta.get(memora.workspace.db, _RUNS) or "{}")
    return {name: Run(**fields) for name, fields in saved.items()}


def _save(memora: Memora, runs: dict[str, Run]) -> None:
    meta.put(memora.workspace.db, _RUNS, json.dumps({name: run._asdict() for name, run in runs.items()}))
