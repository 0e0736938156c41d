"""`memora status` and `reindex`."""

from typing import TYPE_CHECKING, Annotated

import typer

from memora_cli.agents.overview import AgentStatus, overview
from memora_cli.cli.agent import rows
from memora_cli.cli.model import state
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show
from memora_cli.cli.sync import source_rows
from memora_cli.errors import CheckFailed, StoreError
from memora_cli.text.safe import count, plain

if TYPE_CHECKING:
    from memora_cli.diagnosis.health import Health

app = typer.Typer()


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
        agents = overview(memora.workspace)
    health.problems += agents.problems
    show(ctx, plain(health) | {"agents": agents}, lambda _: _print(health, agents))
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


def _print(health: "Health", agents: AgentStatus) -> None:
    by_status = ", ".join(f"{number:,} {status}" for status, number in health.by_status.items() if number)
    index = f"{count(health.views, 'view')}, {health.views - health.pending_vectors:,} with a vector"
    if health.pending_passages:
        waiting = count(health.pending_passages, "memory")
        index += f"\n{waiting} yet to be divided into passages: `memora reindex --missing` does that at once"
    worker = health.worker
    worker_state = worker and (terminal.size(worker.memory_bytes) if worker.responsive else "not answering")
    terminal.pairs(
        [
            ("Version", health.version),
            (
                "Store",
                f"{health.db} ({terminal.size(health.size_bytes) if health.db.exists() else 'not made yet'})",
            ),
            ("Settings", str(health.config)),
            ("Cache", str(health.cache)),
            (
                "Project",
                health.project and health.project + " (hooks and capture are off)" * health.project_off,
            ),
            ("Memories", "cannot be read" if health.store_error else by_status or "none yet"),
            ("Index", None if health.store_error else index),
            ("Tier", health.tier),
            *((model.role.title(), f"{model.name} ({state(model)})") for model in health.models),
            ("LLM", health.llm or "none"),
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
