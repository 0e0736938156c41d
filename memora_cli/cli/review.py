"""`memora review` and `memora evolve`."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Context, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell
from memora_cli.cli.shared import answer, edited, open_memora, wants_json
from memora_cli.errors import InputError
from memora_cli.learning.grounds import Evidence
from memora_cli.learning.review import Learning, PendingFind, Review, ReviewOutcome
from memora_cli.memory import Memory
from memora_cli.store.evolution import Relation
from memora_cli.store.finds import HABIT, Find
from memora_cli.text.safe import count, one_line

app = options.Commands()
review = options.Commands()
app.add_typer(review, name="review")

Ids = Annotated[list[str] | None, Argument(help="Ids, or the start of each.", metavar="ID...")]
Waiting = Annotated[bool, Option("--all", help="Everything that waits.")]

_QUOTE_CHARS = 200
_QUOTES = 3
_FOR_FIND = ("accept", "edit", "share", "reject", "skip", "quit")
_FOR_LESSON = ("keep", "edit", "share", "reject", "skip", "quit")
_FOR_RELATION = ("accept", "reject", "skip", "quit")
_KEYS = {"accept": "a", "keep": "k", "edit": "e", "share": "h", "reject": "r", "skip": "s", "quit": "q"}
_OUTCOMES = {
    ("find", "add"): "Added {0}",
    ("find", "update"): "Updated {0}",
    ("find", "supersede"): "Added {0} and archived {1}",
    ("find", "nothing"): "Already known: {0}",
    ("find", "rejected"): "Rejected {id}",
    ("lesson", "accepted"): "Kept {0}",
    ("lesson", "rejected"): "Rejected {0}",
    ("relation", "accepted"): "Accepted {id}: {0} → {1}",
    ("relation", "rejected"): "Rejected {id}: {0} → {1}",
    ("projection", "accepted"): "Accepted {0}",
    ("projection", "rejected"): "Rejected {0}",
}


@review.callback(invoke_without_command=True)
def bare(ctx: Context) -> None:
    """Accept or reject what memora learned from your sessions.

    Example: memora review
    """
    if ctx.invoked_subcommand is not None:
        return
    if wants_json() or not (sys.stdin.isatty() and sys.stdout.isatty()):
        list_()
    else:
        _go_through(open_memora().learning)


@review.command("list")
def list_() -> None:
    """List the finds and relations that wait, and the lessons learned or retired lately.

    Example: memora review list --json
    """
    _print_review(answer(open_memora().learning.review()))


@review.command()
def accept(
    ids: Ids = None,
    everything: Waiting = False,
    keep_both: Annotated[bool, Option("--keep-both", help="Add a find beside what it replaces.")] = False,
    shared: Annotated[bool, Option("--shared", help="Also share the memories through .memora/.")] = False,
) -> None:
    """Store finds, keep lessons or bring them back, and let relations take part in recall.

    Example: memora review accept 3fa9c1
    """
    names, learning = _named(ids, everything), open_memora().learning
    _print_outcomes(
        answer(learning.accept(*names, everything=everything, keep_both=keep_both, shared=shared))
    )


@review.command()
def reject(ids: Ids = None, everything: Waiting = False) -> None:
    """Rule out finds and lessons for good, or withdraw relations and summaries.

    Example: memora review reject 3fa9c1 77b0e2
    """
    _print_outcomes(answer(open_memora().learning.reject(*_named(ids, everything), everything=everything)))


@app.command()
def evolve(
    everything: Annotated[bool, Option("--all", help="Print all that stand, not only the new ones.")] = False,
) -> None:
    """Find relations between memories, and write summaries.

    Example: memora evolve --set memory_evolution.enabled=true --set memory_evolution.mode=readonly
    """
    evolved = answer(open_memora().learning.evolve(everything=everything))
    if evolved.mode == "disabled":
        terminal.say("Evolution is off, so nothing was derived. To try it:")
        terminal.say("  memora config set memory_evolution.enabled true")
        terminal.say("  memora config set memory_evolution.mode readonly")
    else:
        made = f"{count(len(evolved.relations), 'relation')}, {count(len(evolved.projections), 'summary')}"
        terminal.say(f"Examined {count(evolved.examined, 'memory')}: {made} ({evolved.mode}).")
    for relation in evolved.relations:
        terminal.say()
        _print_relation(relation)
    for memory, _ in evolved.projections:
        terminal.heading(memory.id, memory.uri)
        terminal.paragraph(memory.content, indent=2)
    if waiting := sum(relation.state == "waiting" for relation in evolved.relations):
        terminal.say(f"\n{waiting:,} waiting. ", ("memora review", "dim"))


def print_find(find: Find, name: str, evidence: Sequence[Evidence] = ()) -> None:
    memory, sessions = find.memory, find.sessions
    kind = HABIT if HABIT in memory.tags else memory.type.lower()
    where = f"{memory.conversation} #{', '.join(map(str, find.messages))}" if find.messages else ""
    state = "learned" if memory.uri and name == memory.id else find.action
    terminal.say(
        (name and f"{name}  ", "bold"),
        (f"{state} {kind}", "cyan"),
        (f"  {memory.event_at.astimezone():%Y-%m-%d}" if memory.event_at else "", "dim"),
        (f"  in {sessions} sessions" if sessions > 1 else "", "dim"),
    )
    terminal.paragraph(memory.content, indent=2)
    rows: list[tuple[str, Cell | None]] = [("  replaces", _quoted(find.target) if find.target else None)]
    by_text = {
        source.content: source for source in evidence if source.content != memory.content or source.action
    }
    quotes = sorted(by_text.values(), key=lambda source: (not source.quote, source.role == "assistant"))
    rows += [
        (f"  {one_line(quote.speaker or quote.role, 20)}", _evidence(quote)) for quote in quotes[:_QUOTES]
    ]
    rows += [
        (" ", (f"and {len(quotes) - _QUOTES} more", "dim") if len(quotes) > _QUOTES else None),
        ("  from", (where, "dim") if where and sessions == 1 else None),
        ("  examples", "\n".join(one_line(example.text, _QUOTE_CHARS) for example in memory.examples)),
        ("  commands", ", ".join(memory.commands)),
        ("  paths", ", ".join(memory.paths)),
        ("  doubt", find.doubt and (find.doubt, "yellow")),
    ]
    terminal.pairs(rows)


def _evidence(evidence: Evidence) -> Cell:
    if evidence.role == "tool":
        failed, *error, worked = evidence.content.split("\n")
        return "\n".join(one_line(part, 68) for part in (failed, " ".join(error), worked))
    action = f"\nat {one_line(evidence.action, 64)}" if evidence.action else ""
    return [one_line(evidence.quote or evidence.content, _QUOTE_CHARS), (action, "dim")]


def _go_through(learning: Learning) -> None:
    """Ask about each find, relation and new lesson. Each answer is stored at once, so quitting is safe."""
    waiting = learning.review()
    items: list[PendingFind | Relation] = [*waiting.finds, *waiting.relations, *waiting.lessons]
    if not items:
        _print_review(waiting)
        return
    for number, item in enumerate(items, 1):
        terminal.heading(f"{number:,} of {len(items):,}", first=number == 1)
        if not _judge(learning, item):
            break
    waiting = learning.review()
    _print_retired(waiting)
    left = len(waiting.finds) + len(waiting.relations)
    terminal.say(f"\n{left:,} still waiting." if left else "\nNothing more waits for review.")


def _judge(learning: Learning, item: PendingFind | Relation) -> bool:
    """Show one item and do what the user says. Return False if they want to stop."""
    while True:
        if isinstance(item, PendingFind):
            print_find(item.find, name := item.find.memory.id, item.evidence)
            choice = _choice(_FOR_LESSON if item.find.memory.uri else _FOR_FIND)
        else:
            name = item.id
            _print_relation(item)
            choice = _choice(_FOR_RELATION)
        try:
            if choice == "edit" and isinstance(item, PendingFind):
                item = item._replace(find=_edited(learning, item.find))
                continue
            if choice in ("accept", "keep", "share"):
                _print_outcomes(learning.accept(name, shared=choice == "share"))
            elif choice == "reject":
                _print_outcomes(learning.reject(name))
        except InputError as error:
            terminal.complain("error", str(error))
            if choice == "edit":
                continue
        return choice != "quit"


def _choice(choices: Sequence[str]) -> str:
    """Ask until the answer is a choice or its key. An empty answer skips, and the end of input quits."""
    question = ", ".join(choice.replace(_KEYS[choice], f"[{_KEYS[choice]}]", 1) for choice in choices)
    while True:
        typed = _typed(f"{question}? ", "quit").lower() or "skip"
        for choice in choices:
            if typed in (choice, _KEYS[choice]):
                return choice


def _typed(question: str, at_end: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else at_end


def _edited(learning: Learning, find: Find) -> Find:
    """Let the user change a find in their editor or, where none is set, type its text again."""
    from memora_cli.sync.formats.memory_file import changes_in, form_of

    memory = find.memory
    if not (os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        text = _typed("New text (empty keeps it): ", "")
        return learning.edit(memory.id, content=text, title=None) if text else find
    with edited(form_of(memory), "find.md") as draft:
        return learning.edit(memory.id, **changes_in(draft, memory))


def _named(ids: list[str] | None, everything: bool) -> list[str]:
    if bool(ids) == everything:
        raise InputError("give either ids or --all. `memora review` lists what waits.")
    return ids or []


def _quoted(memory: Memory) -> Cell:
    return [one_line(memory.content, _QUOTE_CHARS), (f"\n{memory.uri}", "dim")]


def _print_review(review: Review) -> None:
    for find, evidence in (*review.lessons, *review.finds):
        print_find(find, find.memory.id, evidence)
        terminal.say()
    for relation in review.relations:
        _print_relation(relation)
        terminal.say()
    if review.lessons:
        terminal.say(f"{count(len(review.lessons), 'lesson')} became active lately.")
    waiting = len(review.finds) + len(review.relations)
    terminal.say(f"{waiting:,} waiting." if waiting else "Nothing waits for review.")
    if waiting or review.lessons:
        terminal.say(("memora review accept ID, or memora review reject ID", "dim"))
    _print_retired(review)


def _print_retired(review: Review) -> None:
    if review.retired:
        terminal.heading("Retired lately", "to bring one back: memora review accept ID")
    for memory, reason in review.retired:
        terminal.paragraph((memory.id, "bold"), (f"  {reason}", "dim"))
        terminal.paragraph(one_line(memory.content, _QUOTE_CHARS), indent=2)


def _print_relation(relation: Relation) -> None:
    state = (f"  {relation.state}", "yellow" if relation.state == "waiting" else "dim")
    terminal.say((relation.id, "bold"), (f"  {relation.kind}", "cyan"), f"  {relation.confidence:.2f}", state)
    terminal.pairs([("  newer", _quoted(relation.source)), ("  older", _quoted(relation.target))])


def _print_outcomes(outcomes: list[ReviewOutcome]) -> None:
    if not outcomes:
        terminal.say("Nothing waits for review.")
    for done in outcomes:
        terminal.say(_OUTCOMES[done.kind, done.outcome].format(*done.uris, id=done.id))
