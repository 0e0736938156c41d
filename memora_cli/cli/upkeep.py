"""`memora status`, `reindex`, `model`, `backup` and `restore`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.agents import connect
from memora_cli.agents.connect import AgentStatus
from memora_cli.cli import options
from memora_cli.cli.agent import rows
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import command_group, confirm, open_memora, show
from memora_cli.cli.sync import source_rows
from memora_cli.errors import CheckFailed, InputError, StoreError
from memora_cli.text.safe import count, plain

if TYPE_CHECKING:
    from memora_cli.diagnosis.upkeep import Health
    from memora_cli.memories.backups import Restored, Saved
    from memora_cli.models.service import ModelInfo
    from memora_cli.store.snapshots import Backup

app = typer.Typer()
model = command_group(app, "model", "Fetch, list and unload models.", example="memora model pull")


@app.command()
def status(
    ctx: typer.Context,
    check: Annotated[bool, typer.Option("--check", help="Verify the file and its indexes.")] = False,
) -> None:
    """Show paths, counts and models, and what to do about anything wrong.

    Example: memora status --check
    """
    with open_memora(ctx) as memora:
        health = memora.upkeep.status(check=check)
        agents = connect.status(memora.workspace)
    health.problems += agents.problems
    show(ctx, plain(health) | {"agents": agents}, lambda _: _print_status(health, agents))
    if health.store_error:
        raise StoreError(health.store_error)
    if health.faults:
        raise CheckFailed(
            f"the check found {count(len(health.faults), 'fault')}, each listed with its remedy."
        )


@app.command()
def reindex(
    ctx: typer.Context,
    missing: Annotated[
        bool, typer.Option("--missing", help="Only fill in the vectors that are missing.")
    ] = False,
) -> None:
    """Rebuild views, vectors, words and graph. Run again, it resumes.

    Example: memora reindex
    """
    with open_memora(ctx) as memora:
        done = {"views": memora.upkeep.fill_vectors()} if missing else {"memories": memora.upkeep.reindex()}
    [number] = done.values()
    said = f"Embedded {count(number, 'view')}." if missing else f"Reindexed {count(number, 'memory')}."
    show(ctx, done, lambda _: terminal.say(said))


@model.command()
def pull(
    ctx: typer.Context,
    reranker: Annotated[
        bool, typer.Option("--reranker", help="The cross-encoder, not the embedder.")
    ] = False,
) -> None:
    """Download and prepare the configured model, or verify and repair it.

    Example: memora model pull --reranker
    """
    with open_memora(ctx) as memora:
        pulled = memora.upkeep.pull_model(reranker=reranker)
    show(ctx, pulled, lambda info: terminal.say((info.name, "bold"), f" is {_model_state(info)}."))


@model.command("list")
def list_models(ctx: typer.Context) -> None:
    """List the configured models and the others in the cache.

    Example: memora model list
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.upkeep.list_models(), _print_models)


@model.command()
def unload(ctx: typer.Context) -> None:
    """Stop the worker that keeps models loaded. The next recall starts it again.

    Example: memora model unload
    """
    with open_memora(ctx) as memora:
        stopped = memora.upkeep.unload_models()
    show(
        ctx,
        {"stopped": stopped},
        lambda _: terminal.say("Stopped the worker." if stopped else "No worker is running."),
    )


@app.command()
def backup(
    ctx: typer.Context,
    path: Annotated[
        str | None, Argument(help="A file, or a folder for a dated file. By default `backups` in the home.")
    ] = None,
    keep: Annotated[
        int | None, Option(min=1, help="Leave only the newest N dated backups.", metavar="N")
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the dated backups instead.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Take a verified snapshot of the store and its settings. Others may write meanwhile.

    Example: memora backup --keep 7
    """
    if listing and (keep or force):
        raise InputError("--list makes no backup, so it takes neither --keep nor --force.")
    with open_memora(ctx) as memora:
        if listing:
            show(ctx, memora.backups.list(path), _print_backups)
        else:
            show(ctx, memora.backups.create(path, keep=keep, force=force), _print_saved)


@app.command()
def restore(
    ctx: typer.Context,
    path: Annotated[str, Argument(help="A backup's path, or its name in `backup --list`.")],
    keep_settings: Annotated[bool, Option("--keep-settings", help="Leave the settings as they are.")] = False,
    yes: options.Yes = False,
) -> None:
    """Replace the store and its settings with a backup's, keeping a copy of what was there.

    Example: memora restore ~/memora.backup --yes
    """
    with open_memora(ctx) as memora:

        def ask(memories: int) -> None:
            confirm(f"Replace the store with this backup of {count(memories, 'memory')}?", yes=yes)

        show(ctx, memora.backups.restore(path, keep_settings=keep_settings, approve=ask), _print_restored)


def _history_state(health: "Health") -> str:
    if not health.history_enabled:
        return "stopped by history.enabled"
    if not health.history_followed:
        return (
            "not set up. Run `memora init`, again if you did with 0.2, to recall past sessions and commits."
        )
    return "stopped by `memora project off`" if health.project_off else "new sessions and commits come in"


def _print_status(health: "Health", agents: AgentStatus) -> None:
    by_status = ", ".join(f"{number:,} {status}" for status, number in health.by_status.items() if number)
    index = f"{count(health.views, 'view')}, {health.views - health.pending_vectors:,} with a vector"
    if health.pending_passages:
        waiting = count(health.pending_passages, "memory")
        index += f"\n{waiting} yet to be divided into passages: `memora reindex --missing` does that at once"
    size = terminal.size(health.size_bytes) if health.db.exists() else "not made yet"
    project = f"{health.project} (hooks and capture are off)" if health.project_off else health.project
    worker = health.worker
    worker_state = worker and (terminal.size(worker.memory_bytes) if worker.responsive else "not answering")
    terminal.pairs(
        [
            ("Version", health.version),
            ("Store", f"{health.db} ({size})"),
            ("Settings", str(health.config)),
            ("Cache", str(health.cache)),
            ("Project", project),
            ("History", _history_state(health) if health.project else None),
            ("Memories", "cannot be read" if health.store_error else by_status or "none yet"),
            ("Index", None if health.store_error else index),
            ("Tier", health.tier),
            *((model.role.title(), f"{model.name} ({_model_state(model)})") for model in health.models),
            ("LLM", health.llm or "none"),
            ("Learning", f"in the background, {health.learning}" if health.learning else None),
            ("Worker", f"pid {worker.pid}, {worker_state}" if worker else "not running"),
            *rows(agents),
            *source_rows(health.sources, health.differing),
        ]
    )
    terminal.say()
    for problem in health.problems:
        terminal.paragraph(("problem: ", "yellow"), problem)
    if not health.problems:
        terminal.say(("Nothing is wrong.", "green"))


def _model_state(info: "ModelInfo") -> str:
    if info.path is None:
        return "at an endpoint"
    return f"ready, {terminal.size(info.size_bytes)}" if info.ready else "not downloaded"


def _print_models(models: list["ModelInfo"]) -> None:
    rows = [
        ((info.name, "bold" if info.configured else "dim"), info.role, _model_state(info)) for info in models
    ]
    terminal.table(["Model", "Role", "State"], rows)


def _print_saved(saved: "Saved") -> None:
    terminal.say(
        f"Backed up {count(saved.memories, 'memory')} ({terminal.size(saved.size_bytes)}) to ",
        (str(saved.path), "bold"),
    )
    if saved.removed:
        terminal.say(f"Removed {count(len(saved.removed), 'older backup')}.")


def _print_backups(backups: Sequence["Backup"]) -> None:
    if not backups:
        terminal.say("There are no dated backups. `memora backup` makes one.")
        return
    terminal.say((str(backups[0].path.parent), "bold"))
    terminal.table(
        ["Name", "Made (UTC)", Column("Size", right=True)],
        [
            (backup.path.name, f"{backup.at:%Y-%m-%d %H:%M}", terminal.size(backup.size_bytes))
            for backup in backups
        ],
    )


def _print_restored(done: "Restored") -> None:
    settings = " and the settings" if done.settings_changed else ""
    terminal.say(f"Restored {count(done.memories, 'memory')}{settings} from {done.path}")
    if done.safety_copy:
        terminal.say(f"What was there before is in {done.safety_copy}")
