"""`memora get`, `list`, `search` and `graph`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from rich.tree import Tree
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Part, utc
from memora_cli.cli.shared import answer, open_memora, show, text_or_stdin, wants_json
from memora_cli.memories.graph import Branch
from memora_cli.memory import Collection, Memory, Status
from memora_cli.text.commands import command
from memora_cli.text.safe import one_line

app = options.Commands()

_TREE_DEPTH = 8
graph = app.group(
    "graph", "See and make links between memories.", example="memora graph show team://ci/cache"
)


@app.command()
def get(
    uri: options.Uri,
    scope: options.Scope,
    query_id: Annotated[
        str | None, Option(help="The recall that showed it, to count this as a use.", metavar="ID")
    ] = None,
) -> None:
    """Print one memory or episode in full.

    Example: memora get project://pay/refund_callback
    """
    memora = open_memora()
    memory = memora.get(uri, query_id=query_id, **scope)
    hidden = memora.memories.hidden_passages(memory.id) if memory.collection is Collection.MEMORIES else []
    record = memory.to_json()
    answer(record | {"hidden_passages": hidden} if hidden else record)
    terminal.say((memory.uri, "bold cyan"))
    if memory.collection is Collection.EPISODES:
        _print_episode(memory)
        return
    if memory.title:
        terminal.say((memory.title, "bold"))
    terminal.say("\n", memory.content, "\n")
    left_out = "\n".join(f"{passage.status}: {one_line(passage.text, 70)}" for passage in hidden)
    terminal.pairs(
        [
            ("Type", memory.type),
            ("Status", _state(memory)),
            ("Left out", left_out),
            ("Priority", str(memory.priority)),
            ("Scope", str(memory.scope)),
            ("Trigger", memory.trigger),
            ("Terms", ", ".join(memory.terms)),
            ("Examples", "\n".join(map(str, memory.examples))),
            ("Paths", "\n".join(memory.paths)),
            ("Commands", "\n".join(memory.commands)),
            ("Guard", "turns back the first matching action of a session" if memory.guard else None),
            ("Tags", ", ".join(memory.tags)),
            ("Topics", ", ".join(memory.topics)),
            ("Facts", "\n".join(memory.facts)),
            ("Conversation", memory.conversation),
            ("Participants", ", ".join(memory.participants)),
            ("Happened", utc(memory.event_at)),
            ("Expires", utc(memory.expires_at)),
            ("Created", utc(memory.created_at)),
            ("Updated", utc(memory.updated_at) if memory.updated_at != memory.created_at else None),
            ("Id", memory.id),
        ]
    )


@app.command("list")
def list_memories(
    where: options.Filters,
    tree: Annotated[bool, Option("--tree", help="Draw the URIs as a tree.")] = False,
    limit: options.Limit = 50,
) -> None:
    """List memories, newest first.

    Example: memora list --type decision --days 30
    """
    memora = open_memora()
    found, total = memora.memories.list(limit=limit, **where), memora.memories.count(**where)
    show(found, _print_tree if tree else _print_list)
    if total > len(found):
        terminal.notice(f"These are the newest {len(found):,} of {total:,}. --limit 0 lists all.")
    elif not found and not wants_json():
        terminal.notice(
            "No memory passes these filters." if where else "There are no memories yet. Try `memora add`."
        )


@app.command()
def search(
    query: Annotated[str, Argument(help="What to look for, or - to read it from standard input.")],
    where: options.Filters,
    limit: options.Limit = 10,
) -> None:
    """Find memories by words and meaning.

    It looks in every project, and among archived memories too.

    Example: memora search "refund callback" --status archived
    """
    found = answer(open_memora().memories.matches(text_or_stdin(query), limit=limit, **where))
    if not found:
        terminal.notice("No memory matches.")
    remarks = {memory.id: [f"{score:.2f}", memory.type.lower()] for memory, score in found}
    _print_list([match.memory for match in found], remarks)


@graph.command("show")
def show_graph(
    uri: options.Uri,
    hops: Annotated[int, Option(min=1, max=5, help="How many links to follow.")] = 2,
) -> None:
    """Draw the memories that are linked to one, or share a term, topic or participant.

    Example: memora graph show project://pay/refund_callback
    """
    root = answer(open_memora().graph.show(uri, hops))
    terminal.draw(_tree(root))
    if not root.branches:
        terminal.say(("It shares no term, topic or participant, and has no link.", "dim"))


@graph.command()
def link(
    source: options.Uri,
    target: Annotated[str, Argument(help="The other memory's URI or id.")],
    kind: Annotated[str, Option(help="One word for how they relate.")] = "related",
    remove: Annotated[bool, Option("--remove", help="Remove their links instead.")] = False,
) -> None:
    """Link two memories, so that a strong match on one raises the other's score.

    Example: memora graph link project://pay/refunds team://oncall --kind owned_by
    """
    if remove:
        link = answer(open_memora().graph.unlink(source, target))
        said = "Unlinked" if link.changed else "There is no link between"
        terminal.say(f"{said} {link.source} and {link.target}")
    else:
        link = answer(open_memora().graph.link(source, target, kind))
        said = "Linked" if link.changed else "Already linked:"
        terminal.say(f"{said} {link.source} → {link.kind} → {link.target}")


def _print_episode(episode: Memory) -> None:
    terminal.say("\n", episode.content, "\n")
    terminal.pairs(
        [
            ("Said", utc(episode.event_at)),
            ("Scope", str(episode.scope)),
            ("Files", "\n".join(episode.tags)),
            ("Session", episode.conversation and command("conversation", "show", episode.conversation)),
            ("To keep it", command("add", "--from", episode.uri)),
        ]
    )


def _print_list(found: Sequence[Memory], first_remarks: Mapping[str, list[str]] = {}) -> None:
    """Print two lines a memory, since a table would break its URI, which is there to be copied."""
    room = max(20, terminal.console().width - 2)
    lines: list[Part] = []
    for memory in found:
        gist = one_line(": ".join(filter(None, [memory.title, memory.content[: 4 * room]])))
        remarks = [*first_remarks.get(memory.id, ()), f"{memory.created_at:%Y-%m-%d}", *_remarks(memory)]
        lines += [(memory.uri, "bold cyan"), (f"  {' · '.join(remarks)}", "dim")]
        lines += [f"\n  {terminal.shortened(gist, room)}", "\n"]
    if lines:
        terminal.say(*lines[:-1])  # in one call, since there may be thousands


def _print_tree(found: Sequence[Memory]) -> None:
    root = Tree("")
    folders: dict[tuple[str, ...], Tree] = {(): root}
    for memory in sorted(found, key=_path):
        path = _path(memory)
        for depth in range(1, len(path)):
            if path[:depth] not in folders:
                label = terminal.text((path[depth - 1], "bold cyan"))
                folders[path[:depth]] = folders[path[: depth - 1]].add(label)
        remarks = " · ".join([memory.type.lower(), *_remarks(memory)])
        # A memory may be the folder of others too.
        folders[path] = folders[path[:-1]].add(terminal.text([path[-1], (f"  {remarks}", "dim")]))
    for domain in root.children:
        terminal.draw(domain)


def _path(memory: Memory) -> tuple[str, ...]:
    domain, _, path = memory.uri.partition("://")
    return (f"{domain}://", *path.split("/", _TREE_DEPTH))


def _remarks(memory: Memory) -> list[str]:
    """Return what sets it apart from an active, global memory."""
    return [
        remark for remark in (_state(memory), str(memory.scope)) if remark not in (Status.ACTIVE, "global")
    ]


def _state(memory: Memory) -> str:
    return "expired" if memory.expired and memory.status is Status.ACTIVE else memory.status


def _tree(branch: Branch) -> Tree:
    remarks = [*branch.via, *([] if branch.status is Status.ACTIVE else [branch.status])]
    tree = Tree(terminal.text([(branch.uri, "bold"), ("  " + ", ".join(remarks), "dim")]))
    tree.children = [_tree(child) for child in branch.branches]
    return tree
