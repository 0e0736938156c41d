"""Bringing a store of an earlier release up to date, once its tables have been migrated.

The steps run in order, and the store counts those that are done. Each can be run again after a kill.
A store answers and guards before, during and after them. What a step needs is imported inside it, as every
hook loads this module.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from memora_cli.errors import Conflict, MemoraError, StoreError
from memora_cli.files import DRAFT_SUFFIX
from memora_cli.repository import submodule_around
from memora_cli.store import meta, projects, sources
from memora_cli.store.database import UNREADABLE, UPGRADE_STEP, Database
from memora_cli.workspace import Workspace

ANY_COMMAND = ("list", "--limit", "1")
"""A job that upgrades, as every command does that opens the store."""


def upgrade(workspace: Workspace) -> None:
    """Do the steps that are owed: at once for a patient caller, and in the background for any other.

    A step that fails leaves a notice, and is tried again the next time.
    """
    if not _is_owed(workspace):
        return
    if not workspace.waits_for_models:
        from memora_cli.worker import jobs

        with suppress(OSError):  # a read-only folder
            jobs.start(workspace, ANY_COMMAND, rest_seconds=jobs.RETRY_SECONDS)
        return
    own = replace(
        workspace, channel="upgrade", confined=False, dry_run=False, after_write=None, after_open=None
    )
    try:
        with closing(own):
            _run_steps(own)
    except (MemoraError, OSError, *UNREADABLE) as error:
        workspace.notify(f"The store's upgrade is not finished, and the next command resumes it: {error}")


def _is_owed(workspace: Workspace) -> bool:
    done = meta.get(workspace.db, UPGRADE_STEP)
    if done is None:
        return False
    if done < len(STEPS):
        return True
    project = workspace.project_of(workspace.folder)
    return project is not None and projects.has_unfollowed_files(workspace.db, project)


def _run_steps(workspace: Workspace) -> None:
    from filelock import FileLock

    db = workspace.db
    with FileLock(f"{workspace.paths.db}-upgrade.lock", mode=0o600):
        done = meta.get(db, UPGRADE_STEP)
        if done is None:  # another process had the lock, and has finished
            return
        for number, step in enumerate(STEPS[done:], done + 1):
            workspace.progress("Upgrading the store", number - 1, len(STEPS))
            step(workspace)
            with db.write():
                meta.put(db, UPGRADE_STEP, number)
        workspace.progress("Upgrading the store", len(STEPS), len(STEPS))
        # Release 0.1 didn't note where a repository is, so each one's files wait until memora runs there.
        _follow_imported_files(workspace)
        if not projects.has_unfollowed_files(db):
            with db.write():
                meta.put(db, UPGRADE_STEP, None)


def _redact_store(workspace: Workspace) -> None:
    from memora_cli.memories.indexing import index_feedback
    from memora_cli.store import redacting

    redacting.redact_stored(workspace.db)
    index_feedback(workspace)


def _redact_backups(workspace: Workspace) -> None:
    """Redact the backups that were made before migrating, and name the others."""
    from memora_cli.store import erasing, redacting, snapshots

    folder = snapshots.folder_of(workspace.paths.db)
    for draft in folder.glob(f".*-before-migration.db.*{DRAFT_SUFFIX}*"):  # of a hook that ran out of time
        draft.unlink(missing_ok=True)
    backups = snapshots.listed(workspace.paths.db, folder)
    for backup in backups:
        if backup.before == "migration":
            try:
                with closing(Database(backup.path, keep_format=True)) as copy:
                    redacting.redact_stored(copy)
                    erasing.sweep(copy)
            except (StoreError, *UNREADABLE) as error:
                workspace.notify(f"Passwords may be left in {backup.path}: {error}")
    if any(backup.before != "migration" for backup in backups):
        workspace.notify(
            "The upgrade redacted any passwords in stored conversations and in the log. Earlier backups in "
            f"{folder} may still have them: make a new one, and delete those."
        )


def _join_worktrees(workspace: Workspace) -> None:
    """Merge the projects that release 0.2 made of the worktrees of one bare repository."""
    from memora_cli.memories.projects import Projects

    db = workspace.db
    for checkout, names in projects.split_repositories(db).items():
        if not names:
            continue
        largest, *others = [name for name in names if projects.is_in_use(db, name)] or names[:1]
        for other in others:
            try:
                Projects(workspace).merge(other, largest)
            except Conflict as error:
                workspace.notify(f"{other} and {largest} are one repository, but stay two projects: {error}")
        with db.write():
            projects.record_once(db, checkout, largest)


def _follow_submodules_files(workspace: Workspace) -> None:
    """Follow, for its own project, what release 0.2 followed in a submodule. That is no working tree now."""
    from memora_cli.store import origins
    from memora_cli.sync import places, trees

    for source in sources.everything(workspace.db):
        tree, options = Path(source.place.tree), places.options_of(source)
        if source.place.tree and submodule_around(tree) == tree and not trees.is_team(source):
            options = options._replace(scope=options.scope._replace(project=source.project))
            place = places.place_of(workspace, str(source.place.file), options)
            with workspace.db.write():
                origins.move_out(workspace.db, source.place, place.scope)
                sources.remove(workspace.db, source.place)
                sources.put(
                    workspace.db, places.new_source(workspace, place, options, is_data=source.is_data)
                )


def _follow_imported_files(workspace: Workspace) -> None:
    """Follow the files that release 0.1 imported from the current repository, or from outside any."""
    from memora_cli.sync import trees

    trees.follow_old_imports(workspace)


def _index_passages(workspace: Workspace) -> None:
    """Index the memories that a migration has marked. Until then they are found by their old index."""
    from memora_cli.memories.indexing import index_again
    from memora_cli.store import index

    index_again(workspace, index.outdated(workspace.db), needs_vectors=False)


def _clear_free_pages(workspace: Workspace) -> None:
    from memora_cli.store import erasing

    if not erasing.sweep(workspace.db):
        raise StoreError("another process is reading the store, which keeps redacted text in its old pages.")


STEPS: tuple[Callable[[Workspace], None], ...] = (
    _redact_store,
    _redact_backups,
    _join_worktrees,
    _follow_submodules_files,
    _follow_imported_files,
    _index_passages,
    _clear_free_pages,
)
"""Every migration starts these from the first, so one that has nothing to do must change nothing."""
