"""`memora review` and `memora evolve`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell
from memora_cli.cli.shared import open_memora, show
from memora_cli.errors import InputError
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.api.learning import Review, ReviewOutcome
    from memora_cli.evolution import Evolved
    from memora_cli.memory import Memory
    from memora_cli.store.conversations import Message
    from memora_cli.store.evolution import Relation
    from memora_cli.store.review_queue import Find

app = typer.Typer()
review = typer.Typer()
app.add_typer(review, name="review")

Ids = Annotated[list[str] | None, Argument(help="Ids, or the start of each.", metavar="ID...")]
Waiting = Annotated[bool, Option("--all", help="Everything that waits.")]

_QUOTE_CHARS = 200
_VERDICTS = {
    ("find", "add"): "Added {0}",
    ("find", "update"): "Updated {0}",
    ("find", "supersede"): "Added {0} and archived {1}",
    ("find", "nothing"): "Already known: {0}",
    ("find", "rejected"): "Rejected {id}",
    ("relation", "accepted"): "Accepted {id}: {0} → {1}",
    ("relation", "rejected"): "Rejected {id}: {0} → {1}",
    ("projection", "accepted"): "Accepted {0}",
    ("projection", "rejected"): "Rejected {0}",
}


@review.callback(invoke_without_command=True)
def bare(ctx: typer.Context) -> None:
    """List, accept and reject what memora is unsure of.

    Example: memora review
    """
    if ctx.invoked_subcommand is None:
        list_(ctx)


@review.command("list")
def list_(ctx: typer.Context) -> None:
    """List the finds and relations that wait for a person.

    Example: memora review list --json
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.learning.review(), _print_review)


@review.command()
def accept(
    ctx: typer.Context,
    ids: Ids = None,
    everything: Waiting = False,
    keep_both: Annotated[
        bool, Option("--keep-both", help="Add a find beside the memory it would replace.")
    ] = False,
) -> None:
    """Store finds as memories, and let relations take part in recall.

    Example: memora review accept 3fa9c1
    """
    with open_memora(ctx) as memora:
        done = memora.learning.accept(*_named(ids, everything), everything=everything, keep_both=keep_both)
    show(ctx, done, _print_verdicts)


@review.command()
def reject(ctx: typer.Context, ids: Ids = None, everything: Waiting = False) -> None:
    """Discard finds, or withdraw relations and summaries.

    Example: memora review reject 3fa9c1 77b0e2
    """
    with open_memora(ctx) as memora:
        done = memora.learning.reject(*_named(ids, everything), everything=everything)
    show(ctx, done, _print_verdicts)


@app.command()
def evolve(
    ctx: typer.Context,
    everything: Annotated[bool, Option("--all", help="Print all that stand, not only the new ones.")] = False,
) -> None:
    """Derive relations between memories, and summaries that cite them.

    Example: memora evolve --set memory_evolution.enabled=true --set memory_evolution.mode=readonly
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.learning.evolve(everything=everything), _print_evolved)


def print_find(find: "Find", name: str, evidence: Sequence["Message"] = ()) -> None:
    where = f"{find.memory.conversation} #{', '.join(map(str, find.messages))}" if find.messages else ""
    terminal.say(
        (name and f"{name}  ", "bold"),
        (f"{find.action} {find.memory.type.lower()}", "cyan"),
        (f"  {where}".rstrip(), "dim"),
    )
    terminal.paragraph(find.memory.content, indent=2)
    rows: list[tuple[str, Cell | None]] = [("  replaces", _quoted(find.target) if find.target else None)]
    rows += [
        (f"  {one_line(message.speaker or message.role, 20)}", one_line(message.content, _QUOTE_CHARS))
        for message in evidence
        if message.content != find.memory.content
    ]
    rows.append(("  doubt", find.doubt and (find.doubt, "yellow")))
    if any(value for _, value in rows):
        terminal.pairs(rows)


def _named(ids: list[str] | None, everything: bool) -> list[str]:
    if bool(ids) == everything:
        raise InputError("give either ids or --all. `memora review` lists what waits.")
    return ids or []


def _quoted(memory: "Memory") -> Cell:
    return [one_line(memory.content, _QUOTE_CHARS), (f"\n{memory.uri}", "dim")]


def _print_review(waiting: "Review") -> None:
    total = len(waiting.finds) + len(waiting.relations)
    if not total:
        terminal.say("Nothing waits for review.")
        return
    for find, evidence in waiting.finds:
        print_find(find, find.memory.id, evidence)
        terminal.say("")
    for relation in waiting.relations:
        _print_relation(relation)
        terminal.say("")
    terminal.say(f"{total:,} waiting. ", ("memora review accept ID, or memora review reject ID", "dim"))


def _print_relation(relation: "Relation") -> None:
    state = (f"  {relation.state}", "yellow" if relation.state == "waiting" else "dim")
    terminal.say((relation.id, "bold"), (f"  {relation.kind}", "cyan"), f"  {relation.confidence:.2f}", state)
    terminal.pairs([("  newer", _quoted(relation.source)), ("  older", _quoted(relation.target))])


def _print_verdicts(verdicts: list["ReviewOutcome"]) -> None:
    if not verdicts:
        terminal.say("Nothing waits for review.")
    for one in verdicts:
        terminal.say(_VERDICTS[one.kind, one.outcome].format(*one.uris, id=one.id))


def _print_evolved(evolved: "Evolved") -> None:
    if evolved.mode == "disabled":
        terminal.say("Evolution is off, so nothing was derived. To try it:")
        terminal.say("  memora config set memory_evolution.enabled true")
        terminal.say("  memora config set memory_evolution.mode readonly")
    else:
        made = f"{count(len(evolved.relations), 'relation')}, {count(len(evolved.projections), 'summary')}"
        terminal.say(f"Examined {count(evolved.examined, 'memory')}: {made} ({evolved.mode}).")
    for relation in evolved.relations:
        terminal.say("")
        _print_relation(relation)
    for memory, _ in evolved.projections:
        terminal.say("\n", (memory.id, "bold"), (f"  {memory.uri}", "cyan"))
        terminal.paragraph(memory.content, indent=2)
    if waiting := sum(relation.state == "waiting" for relation in evolved.relations):
        terminal.say(f"\n{waiting:,} waiting. ", ("memora review", "dim"))
