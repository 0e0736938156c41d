"""`memora get`, `list`, `search` and `graph`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Part
from memora_cli.cli.shared import command_group, open_memora, show, text_or_stdin, wants_json
from memora_cli.memory import Collection, Memory, Status
from memora_cli.text.commands import command
from memora_cli.text.safe import one_line

if TYPE_CHECKING:
    from rich.tree import Tree

    from memora_cli.memories.graph import Branch, Link
    from memora_cli.recall.search import Match
    from memora_cli.store.hidden import HiddenPassage

app = typer.Typer()

_TREE_DEPTH = 8
graph = command_group(
    app, "graph", "See and make links between memories.", example="memora graph show team://ci/cache"
)


@app.command()
@options.grouped
def get(
    ctx: typer.Context,
    uri: options.Uri,
    query_id: Annotated[
        str | None, Option(help="The recall that showed it, to count this as a use.", metavar="ID")
    ] = None,
    *,
    scope: options.Scope,
) -> None:
    """Print one memory with all its fields, or the whole of an episode.

    Example: memora get project://pay/refund_callback
    """
    with open_memora(ctx) as memora:
        memory = memora.get(uri, query_id=query_id, **scope)
        is_own = memory.collection is Collection.MEMORIES
        hidden = memora.memories.hidden_passages(memory.id) if is_own else []
    more = {"hidden_passages": hidden} if hidden else {}
    show(ctx, memory.to_json() | more, lambda _: _print_memory(memory, hidden))


@app.command("list")
@options.grouped
def list_memories(
    ctx: typer.Context,
    *,
    where: options.Filters,
    tree: Annotated[bool, Option("--tree", help="Draw the URIs as a tree.")] = False,
    limit: options.Limit = 50,
) -> None:
    """List memories, newest first.

    Example: memora list --type decision --days 30
    """
    with open_memora(ctx) as memora:
        found, total = memora.memories.list(limit=limit, **where), memora.memories.count(**where)
    if not found and not wants_json(ctx):
        terminal.notice(
            "No memory passes these filters." if where else "There are no memories yet. Try `memora add`."
        )
    show(ctx, found, _print_tree if tree else _print_list)
    if total > len(found):
        terminal.notice(f"These are the newest {len(found):,} of {total:,}. --limit 0 lists all.")


@app.command()
@options.grouped
def search(
    ctx: typer.Context,
    query: Annotated[str, Argument(help="What to look for, or - to read it from standard input.")],
    *,
    where: options.Filters,
    limit: options.Limit = 10,
) -> None:
    """Find memories by words and meaning, in every scope, archived ones included.

    Example: memora search "refund callback" --status archived
    """
    with open_memora(ctx) as memora:
        found = memora.memories.matches(text_or_stdin(query), limit=limit, **where)
    if not found and not wants_json(ctx):
        terminal.notice("No memory matches.")
    show(ctx, found, _print_matches)


@graph.command("show")
def show_graph(
    ctx: typer.Context,
    uri: options.Uri,
    hops: Annotated[int, Option(min=1, max=5, help="How far to follow edges.")] = 2,
) -> None:
    """Draw the memories that a link, term, topic or participant ties to one.

    Example: memora graph show project://pay/refund_callback
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.graph.show(uri, hops), _print_graph)


@graph.command()
def link(
    ctx: typer.Context,
    source: options.Uri,
    target: Annotated[str, Argument(help="The other memory's URI or id.")],
    kind: Annotated[str, Option(help="One word for how they relate.")] = "related",
    remove: Annotated[bool, Option("--remove", help="Remove their links instead.")] = False,
) -> None:
    """Link two memories, so that a strong match on one brings the other near.

    Example: memora graph link project://pay/refunds team://oncall --kind owned_by
    """
    with open_memora(ctx) as memora:
        done = memora.graph.unlink(source, target) if remove else memora.graph.link(source, target, kind)
    show(ctx, done, _print_link)


def _print_memory(memory: Memory, hidden: Sequence["HiddenPassage"]) -> None:
    terminal.say((memory.uri, "bold cyan"))
    if memory.collection is Collection.EPISODES:
        _print_episode(memory)
        return
    if memory.title:
        terminal.say((memory.title, "bold"))
    terminal.say("\n", memory.content, "\n")
    terminal.pairs(
        [
            ("Type", memory.type),
            ("Status", _state(memory)),
            ("Left out", "\n".join(f"{passage.status}: {one_line(passage.text, 70)}" for passage in hidden)),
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
            ("Happened", _moment(memory.event_at)),
            ("Expires", _moment(memory.expires_at)),
            ("Created", _moment(memory.created_at)),
            ("Updated", _moment(memory.updated_at) if memory.updated_at != memory.created_at else None),
            ("Id", memory.id),
        ]
    )


def _print_episode(episode: Memory) -> None:
    terminal.say("\n", episode.content, "\n")
    terminal.pairs(
        [
            ("Said", _moment(episode.event_at)),
            ("Scope", str(episode.scope)),
            ("Files", "\n".join(episode.tags)),
            ("Session", episode.conversation and command("conversation", "show", episode.conversation)),
            ("To keep it", command("add", "--from", episode.uri)),
        ]
    )


def _print_matches(found: Sequence["Match"]) -> None:
    remarks = {memory.id: [f"{score:.2f}", memory.type.lower()] for memory, score in found}
    _print_list([match.memory for match in found], remarks)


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
    from rich.tree import Tree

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


def _moment(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC") if moment else None


def _print_link(link: "Link") -> None:
    if link.kind:
        terminal.say(
            "Linked " if link.changed else "Already linked: ", f"{link.source} → {link.kind} → {link.target}"
        )
    else:
        terminal.say(
            "Unlinked " if link.changed else "There is no link between ", f"{link.source} and {link.target}"
        )


def _print_graph(root: "Branch") -> None:
    terminal.draw(_tree(root))
    if not root.branches:
        terminal.say(("It shares no term, topic or participant, and has no link.", "dim"))


def _tree(branch: "Branch") -> "Tree":
    from rich.tree import Tree

    remarks = [*branch.via, *([] if branch.status is Status.ACTIVE else [branch.status])]
    tree = Tree(terminal.text([(branch.uri, "bold"), ("  " + ", ".join(remarks), "dim")]))
    tree.children = [_tree(child) for child in branch.branches]
    return tree
