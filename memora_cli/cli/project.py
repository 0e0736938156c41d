"""`memora project`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column
from memora_cli.cli.shared import command_group, confirm, has_terminal, open_memora, show
from memora_cli.errors import InputError
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.memories.projects import ProjectMerge
    from memora_cli.store.projects import Project

app = typer.Typer()
project = command_group(
    app, "project", "Show, rename, merge and silence projects.", example="memora project show"
)

Name = Annotated[str | None, Argument(help="The project. By default that of this repository.")]


@project.command("show")
def show_project(ctx: typer.Context, name: Name = None) -> None:
    """Show a project's memories, folders and other names.

    Example: memora project show
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.projects.show(name), _print_project)
        if name is None:
            for advice in memora.projects.merge_advice():
                terminal.notice(advice)


@project.command("list")
def list_projects(ctx: typer.Context) -> None:
    """List the projects, with a star on this repository's.

    Example: memora project list
    """
    with open_memora(ctx) as memora:
        current = memora.projects.current()
        show(ctx, memora.projects.list(), lambda found: _print_list(found, current))


@project.command()
def rename(
    ctx: typer.Context,
    name: Annotated[str, Argument(help="The project or, given alone, the new name of this repository's.")],
    new_name: Annotated[str | None, Argument(help="Its new name.")] = None,
    detach: Annotated[
        bool, Option("--detach", help="Rename this repository alone, and leave the memories behind.")
    ] = False,
) -> None:
    """Give a project another name. Its memories follow, and the old name keeps working.

    Example: memora project rename shop
    """
    if detach and new_name is not None:
        raise InputError("--detach is about this repository, so it takes only the new name.")
    with open_memora(ctx) as memora:
        if detach:
            renamed = memora.projects.detach(name)
        elif new_name is None:
            renamed = memora.projects.rename(None, name)
        else:
            renamed = memora.projects.rename(name, new_name)
    said = f", with {count(renamed.memories, 'memory')}."
    show(ctx, renamed, lambda _: terminal.say("The project is ", (renamed.name, "bold"), said))


@project.command()
def merge(
    ctx: typer.Context,
    source: Annotated[str, Argument(help="The project that goes.")],
    target: Annotated[str | None, Argument(help="The one that stays. By default this repository's.")] = None,
    yes: options.Yes = False,
) -> None:
    """Move one project's memories, conversations and folders into another, after a backup.

    Example: memora project merge app example.com/team/app
    """
    with open_memora(ctx) as memora:
        goes, stays = memora.projects.show(source), memora.projects.show(target)
        question = f"Move {count(goes.memories, 'memory')} from {goes.name} into {stays.name}?"
        confirm(question, yes=yes or not has_terminal())
        show(ctx, memora.projects.merge(source, target), _print_merge)


@project.command()
def off(ctx: typer.Context, name: Name = None) -> None:
    """Silence hooks and capture in a project. Its memories stay.

    Example: memora project off
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.projects.off(name), _print_switch)


@project.command()
def on(ctx: typer.Context, name: Name = None) -> None:
    """Let hooks and capture work again in a project.

    Example: memora project on
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.projects.on(name), _print_switch)


def _print_project(shown: "Project") -> None:
    terminal.pairs(
        [
            ("Project", (shown.name, "bold")),
            ("Hooks", "off" if shown.off else "on"),
            ("Memories", f"{shown.memories:,}"),
            ("Conversations", f"{shown.conversations:,}" if shown.conversations else None),
            ("Also called", "\n".join(shown.aliases)),
            ("Folders", "\n".join(shown.folders)),
        ]
    )


def _print_list(found: Sequence["Project"], current: str | None) -> None:
    if not found:
        terminal.notice("There are no projects yet. `memora init` in a git repository starts one.")
        return
    terminal.table(
        [
            Column("Project", whole=True),
            Column("Memories", right=True),
            "Hooks",
            "Folders",
        ],
        [
            (
                (f"{listed.name} *", "bold") if listed.name == current else listed.name,
                f"{listed.memories:,}",
                "off" if listed.off else "on",
                "\n".join(listed.folders),
            )
            for listed in found
        ],
    )


def _print_merge(done: "ProjectMerge") -> None:
    terminal.say(f"Moved {count(done.moved, 'memory')} into ", (done.project.name, "bold"), ".")
    if done.doubles:
        terminal.say(f"Archived {count(len(done.doubles), 'double')} of what it had already.")
    for uri, other in done.renamed.items():
        terminal.say(f"Both had {uri}, with different texts. The moved one is ", (other, "bold"))
    terminal.say(f"The store was backed up first, to {done.backup}")


def _print_switch(switched: "Project") -> None:
    state = "silent. `memora project on` undoes that." if switched.off else "on."
    terminal.say("Hooks and capture in ", (switched.name, "bold"), f" are {state}")
