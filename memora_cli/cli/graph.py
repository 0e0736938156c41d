"""`memora graph`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show
from memora_cli.memory import Status

if TYPE_CHECKING:
    from rich.tree import Tree

    from memora_cli.memories.graph import Branch, Link

app = typer.Typer()
graph = typer.Typer(
    no_args_is_help=True,
    help="See and make links between memories.\n\nExample: memora graph show team://ci/cache",
)
app.add_typer(graph, name="graph")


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
        show(ctx, memora.graph.show(uri, hops), _print_tree)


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


def _print_link(link: "Link") -> None:
    if link.kind:
        terminal.say(
            "Linked " if link.changed else "Already linked: ", f"{link.source} → {link.kind} → {link.target}"
        )
    else:
        terminal.say(
            "Unlinked " if link.changed else "There is no link between ", f"{link.source} and {link.target}"
        )


def _print_tree(root: "Branch") -> None:
    terminal.draw(_tree(root))
    if not root.branches:
        terminal.say(("It shares no term, topic or participant, and has no link.", "dim"))


def _tree(branch: "Branch") -> "Tree":
    from rich.tree import Tree

    remarks = [*branch.via, *([] if branch.status is Status.ACTIVE else [branch.status])]
    tree = Tree(terminal.text([(branch.uri, "bold"), ("  " + ", ".join(remarks), "dim")]))
    tree.children = [_tree(child) for child in branch.branches]
    return tree
