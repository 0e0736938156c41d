"""`memora status`, `reindex`, `model`, `backup` and `restore`."""

from typing import Annotated

from typer import Argument, Option

from memora_cli.agents import connect
from memora_cli.cli import options
from memora_cli.cli.agent import rows
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, confirm, open_memora, show
from memora_cli.cli.sync import source_rows
from memora_cli.diagnosis.upkeep import Health
from memora_cli.errors import CheckFailed, InputError, StoreError
from memora_cli.models.service import ModelInfo
from memora_cli.text.safe import count, plain

app = options.Commands()
model = app.group("model", "Download, list and unload the local models.", example="memora model pull")


@app.command()
def status(
    check: Annotated[bool, Option("--check", help="Verify the file and its indexes.")] = False,
) -> None:
    """Check the setup, and say how to fix anything wrong.

    Example: memora status --check
    """
    memora = open_memora()
    health = memora.upkeep.status(check=check)
    agents = connect.status(memora.workspace)
    health.problems += agents.problems
    show(plain(health) | {"agents": agents}, lambda _: _print_status(health, agents))
    if health.store_error:
        raise StoreError(health.store_error)
    if health.faults:
        raise CheckFailed(
            f"the check found {count(len(health.faults), 'fault')}, each listed with its remedy."
        )


@app.command()
def reindex(
    missing: Annotated[bool, Option("--missing", help="Only fill in the vectors that are missing.")] = False,
) -> None:
    """Rebuild the search indexes. If stopped, it resumes next time.

    Example: memora reindex
    """
    if missing:
        done = answer({"views": open_memora().upkeep.fill_vectors()})
        terminal.say(f"Embedded {count(done['views'], 'view')}.")
    else:
        done = answer({"memories": open_memora().upkeep.reindex()})
        terminal.say(f"Reindexed {count(done['memories'], 'memory')}.")


@model.command()
def pull(
    reranker: Annotated[bool, Option("--reranker", help="The reranker, not the embedding model.")] = False,
) -> None:
    """Download and prepare the configured model, or verify and repair it.

    Example: memora model pull --reranker
    """
    pulled = answer(open_memora().upkeep.pull_model(reranker=reranker))
    terminal.say((pulled.name, "bold"), f" is {_model_state(pulled)}.")


@model.command("list")
def list_models() -> None:
    """List the configured models and the others in the cache.

    Example: memora model list
    """
    for info in answer(open_memora().upkeep.list_models()):
        terminal.say(
            (info.name, "bold" if info.configured else "dim"), f"  {info.role}, {_model_state(info)}"
        )


@model.command()
def unload() -> None:
    """Stop the worker that keeps models loaded. The next recall starts it again.

    Example: memora model unload
    """
    done = answer({"stopped": open_memora().upkeep.unload_models()})
    terminal.say("Stopped the worker." if done["stopped"] else "No worker is running.")


@app.command()
def backup(
    path: Annotated[
        str | None, Argument(help="A file, or a folder for a dated file. By default `backups` in the home.")
    ] = None,
    keep: Annotated[
        int | None, Option(min=1, help="Leave only the newest N dated backups.", metavar="N")
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the dated backups instead.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Back up the store and its settings.

    The copy is verified, and agents can go on working while it is made.

    Example: memora backup --keep 7
    """
    if listing and (keep or force):
        raise InputError("--list makes no backup, so it takes neither --keep nor --force.")
    if not listing:
        saved = answer(open_memora().backups.create(path, keep=keep, force=force))
        what = f"{count(saved.memories, 'memory')} ({terminal.size(saved.size_bytes)})"
        terminal.say(f"Backed up {what} to ", (str(saved.path), "bold"))
        if saved.removed:
            terminal.say(f"Removed {count(len(saved.removed), 'older backup')}.")
    elif backups := answer(open_memora().backups.list(path)):
        terminal.say((str(backups[0].path.parent), "bold"))
        listed = [
            (made.path.name, terminal.when(made.at), terminal.size(made.size_bytes)) for made in backups
        ]
        terminal.table(["Name", "Made", "Size"], listed)
    else:
        terminal.say("There are no dated backups. `memora backup` makes one.")


@app.command()
def restore(
    path: Annotated[str, Argument(help="A backup's path, or its name in `backup --list`.")],
    keep_settings: Annotated[bool, Option("--keep-settings", help="Leave the settings as they are.")] = False,
    yes: options.Yes = False,
) -> None:
    """Replace the store and its settings with a backup.

    A copy of what was there is kept.

    Example: memora restore ~/memora.backup --yes
    """

    def ask(memories: int) -> None:
        confirm(f"Replace the store with this backup of {count(memories, 'memory')}?", yes=yes)

    done = answer(open_memora().backups.restore(path, keep_settings=keep_settings, approve=ask))
    settings = " and the settings" if done.settings_changed else ""
    terminal.say(f"Restored {count(done.memories, 'memory')}{settings} from {done.path}")
    if done.safety_copy:
        terminal.say(f"What was there before is in {done.safety_copy}")


def _history_state(health: Health) -> str:
    if not health.history_enabled:
        return "stopped by history.enabled"
    if not health.history_followed:
        return (
            "not set up. Run `memora init`, again if you did with 0.2, to recall past sessions and commits."
        )
    return "stopped by `memora project off`" if health.project_off else "new sessions and commits come in"


def _print_status(health: Health, agents: connect.AgentStatus) -> None:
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
            (
                "Memories",
                "cannot be read" if health.store_error else terminal.counts(health.by_status) or "none yet",
            ),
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
    terminal.problems(health.problems)
    if not health.problems:
        terminal.say(("Nothing is wrong.", "green"))


def _model_state(info: ModelInfo) -> str:
    if info.path is None:
        return "at an endpoint"
    return f"ready, {terminal.size(info.size_bytes)}" if info.ready else "not downloaded"
