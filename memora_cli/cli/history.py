"""`memora history` and `rollback`."""

from collections.abc import Iterator, Sequence
from difflib import unified_diff
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show
from memora_cli.memory import Memory

if TYPE_CHECKING:
    from memora_cli.store.versions import Version

app = typer.Typer()

_NOT_A_FIELD_LINE = ("id", "content", "examples", "created_at", "updated_at")
_STYLES = {"+": "green", "-": "red"}


@app.command()
def history(ctx: typer.Context, uri: options.Uri) -> None:
    """Show each version of a memory as a diff, with the channel that made it.

    Example: memora history team://ci/cache
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.memories.history(uri), _print_history)


@app.command()
def rollback(
    ctx: typer.Context,
    uri: options.Uri,
    version: Annotated[
        int | None, Argument(help="Its number in `history`. By default the one before the last.")
    ] = None,
    channel: options.Channel = "cli",
) -> None:
    """Make an earlier version of a memory the present one. The later ones stay in its history.

    Example: memora rollback team://ci/cache 1
    """
    with open_memora(ctx, channel) as memora:
        before = memora.get(uri)
        after = memora.memories.rollback(before.id, version)
    show(ctx, after, lambda after: print_change("Rolled back", before, after))


def print_change(verb: str, before: Memory, after: Memory) -> None:
    terminal.say(f"{verb} " if before != after else "Nothing to change in ", (after.uri, "bold"))
    _print_diff(before, after)


def _print_history(versions: Sequence["Version"]) -> None:
    before = Memory(content="")
    for version in versions:
        remark = f"{version.at:%Y-%m-%d %H:%M} UTC · {version.action} · via {version.channel}"
        terminal.heading(f"Version {version.number}", remark, first=version is versions[0])
        _print_diff(before, version.memory)
        before = version.memory


def _print_diff(before: Memory, after: Memory) -> None:
    for line in _diff(before, after):
        terminal.say((f"  {line[0]} {line[1:]}".rstrip(), _STYLES.get(line[0], "dim")))


def _diff(before: Memory, after: Memory) -> Iterator[str]:
    """Yield lines that start with +, - or a space: the text's, then the other fields'."""
    lines = unified_diff(before.content.splitlines(), after.content.splitlines(), n=1, lineterm="")
    yield from (" …" if line.startswith("@@") else line for line in islice(lines, 3, None))
    old, new = before.to_json(), after.to_json()
    for name in (name for name in new if name not in _NOT_A_FIELD_LINE and old[name] != new[name]):
        for sign, value in [("-", old[name])] * bool(before.content) + [("+", new[name])]:
            if value not in (None, []):
                yield f"{sign}{name}: {', '.join(value) if isinstance(value, list) else value}"
    yield from (f"-example: {one}" for one in before.examples if one not in after.examples)
    yield from (f"+example: {one}" for one in after.examples if one not in before.examples)
