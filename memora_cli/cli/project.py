"""`memora project`."""

from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, confirm, has_terminal, open_memora
from memora_cli.errors import InputError
from memora_cli.text.safe import count

app = options.Commands()
project = app.group(
    "project", "Show, rename or merge projects, or turn memora off in one.", example="memora project show"
)

Name = Annotated[str | None, Argument(help="The project. By default that of this repository.")]


@project.command("show")
def show_project(name: Name = None) -> None:
    """Show a project's memories, folders and other names.

    Example: memora project show
    """
    projects = open_memora().projects
    if name is None:
        for advice in projects.merge_advice():
            terminal.notice(advice)
    shown = answer(projects.show(name))
    terminal.pairs(
        [
            ("Project", (shown.name, "bold")),
            ("Hooks", "off" if shown.off else "on"),
            ("Memories", f"{shown.memories:,}"),
            ("Conversations", shown.conversations),
            ("Also called", "\n".join(shown.aliases)),
            ("Folders", "\n".join(shown.folders)),
        ]
    )


@project.command("list")
def list_projects() -> None:
    """List the projects, with a star on this repository's.

    Example: memora project list
    """
    projects = open_memora().projects
    current, found = projects.current(), answer(projects.list())
    for listed in found:
        remarks = f"  {count(listed.memories, 'memory')} · hooks {'off' if listed.off else 'on'}"
        terminal.say((listed.name, "bold"), " *" if listed.name == current else "", (remarks, "dim"))
        for folder in listed.folders:
            terminal.say(f"  {folder}")
    if not found:
        terminal.notice("There are no projects yet. `memora init` in a git repository starts one.")


@project.command()
def rename(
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
    memora = open_memora()
    if detach:
        renamed = memora.projects.detach(name)
    elif new_name is None:
        renamed = memora.projects.rename(None, name)
    else:
        renamed = memora.projects.rename(name, new_name)
    answer(renamed)
    terminal.say("The project is ", (renamed.name, "bold"), f", with {count(renamed.memories, 'memory')}.")


@project.command()
def merge(
    source: Annotated[str, Argument(help="The project that goes.")],
    target: Annotated[str | None, Argument(help="The one that stays. By default this repository's.")] = None,
    yes: options.Yes = False,
) -> None:
    """Move one project's memories, conversations and folders into another, after a backup.

    Example: memora project merge app example.com/team/app
    """
    memora = open_memora()
    goes, stays = memora.projects.show(source), memora.projects.show(target)
    question = f"Move {count(goes.memories, 'memory')} from {goes.name} into {stays.name}?"
    confirm(question, yes=yes or not has_terminal())
    done = answer(memora.projects.merge(source, target))
    terminal.say(f"Moved {count(done.moved, 'memory')} into ", (done.project.name, "bold"), ".")
    if done.doubles:
        terminal.say(f"Archived {count(len(done.doubles), 'double')} of what it had already.")
    for uri, other in done.renamed.items():
        terminal.say(f"Both had {uri}, with different texts. The moved one is ", (other, "bold"))
    terminal.say(f"The store was backed up first, to {done.backup}")


@project.command()
def off(name: Name = None) -> None:
    """Stop the hooks and the reading of sessions in a project. Its memories stay.

    Example: memora project off
    """
    name = answer(open_memora().projects.off(name)).name
    terminal.say("Hooks and capture in ", (name, "bold"), " are silent. `memora project on` undoes that.")


@project.command()
def on(name: Name = None) -> None:
    """Turn the hooks and the reading of sessions back on in a project.

    Example: memora project on
    """
    name = answer(open_memora().projects.on(name)).name
    terminal.say("Hooks and capture in ", (name, "bold"), " are on.")
