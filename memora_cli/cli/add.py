"""`memora add`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show, text_or_stdin
from memora_cli.memories.hiding import opening
from memora_cli.text.commands import command
from memora_cli.text.safe import one_line

if TYPE_CHECKING:
    from memora_cli.memories.memories import Added

app = typer.Typer()

_OUTCOMES = {"created": "Stored ", "updated": "Known already, and updated: ", "unchanged": "Known already: "}


@app.command()
def add(
    ctx: typer.Context,
    text: Annotated[str, Argument(help="What to remember, or - to read it from standard input.")],
    uri: options.NewUri = None,
    title: options.Title = None,
    type: options.Type = None,
    trigger: options.Trigger = None,
    terms: options.Terms = None,
    examples: options.Examples = None,
    paths: options.Globs = None,
    commands: options.Commands = None,
    guard: options.Guard = None,
    tags: options.Tags = None,
    priority: options.Priority = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
    facts: options.Facts = None,
    topics: options.Topics = None,
    conversation: options.OfConversation = None,
    participants: options.Participants = None,
    event_at: options.EventAt = None,
    expires_at: options.Expires = None,
    supersedes: Annotated[
        str | None, Option(help="Archive this older memory, and link the two.", metavar="URI")
    ] = None,
    passage: Annotated[
        str | None, Option(help="Supersede only its passage that has these words.", metavar="WORDS")
    ] = None,
    shared: Annotated[
        bool, Option("--shared", help="Keep it to this project, and write it to .memora/ for the team.")
    ] = False,
    keep_secrets: options.KeepSecrets = False,
    channel: options.Channel = "cli",
) -> None:
    """Store a decision, fact or preference.

    Example: memora add "We use pnpm, not npm." --type decision --term pnpm
    """
    with open_memora(ctx, channel) as memora:
        added = memora.memories.remember(
            text_or_stdin(text),
            supersedes=supersedes,
            passage=passage,
            shared=shared,
            keep_secrets=keep_secrets,
            **options.given(ctx.params),
        )
        is_global = added.outcome == "created" and added.memory.project is None
        could_be_here = is_global and project is None and memora.workspace.project_of(Path())
        file = memora.sources.shared_file(added.memory.id) if shared else None
        contradicted = memora.memories.similar_passage(added)
    show(ctx, added.memory, lambda _: _print_added(added, passage, file))
    if could_be_here:
        terminal.notice(
            "It is global: every project sees it. To keep it to this one: "
            + command("update", added.memory.id, "--here")
        )
    if similar := added.similar:
        words = ("--passage", opening(contradicted)) if contradicted else ()
        terminal.notice(
            f'A similar memory says "{one_line(contradicted or similar.content, 100)}"\n'
            f"If that is out of date: {command('archive', similar.uri, *words)}"
        )


def _print_added(added: "Added", passage: str | None, file: str | None) -> None:
    scope = added.memory.scope
    terminal.say(
        _OUTCOMES[added.outcome],
        (added.memory.uri, "bold"),
        (f"  {scope}" * (any(scope) or added.outcome == "created"), "dim"),
    )
    if added.superseded and passage:
        terminal.paragraph(f"It supersedes one passage of {added.superseded.uri}. The rest stays.")
    elif added.superseded:
        terminal.say(f"It supersedes {added.superseded.uri}, which is {added.superseded.status}.")
    if file:
        terminal.say(f"Shared in {file}")
