"""`memora add`."""

from typing import Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options, terminal
from memora_cli.cli.shared import open_memora, show, text_or_stdin
from memora_cli.memory import utc_now
from memora_cli.text.dates import parse_expiry

app = typer.Typer()


@app.command()
def add(
    ctx: typer.Context,
    text: Annotated[str, Argument(help="What to remember, or - to read it from standard input.")],
    uri: Annotated[str | None, Option(help="Its address, as domain://path.")] = None,
    title: Annotated[str | None, Option(help="A short title.")] = None,
    type: Annotated[
        str | None, Option(help="fact, decision, preference, task_progress or reference.")
    ] = None,
    trigger: Annotated[str | None, Option(help="The situation that calls for it.")] = None,
    term: Annotated[list[str] | None, Option(help="A word that people type for it.")] = None,
    tag: Annotated[list[str] | None, Option(help="A tag.")] = None,
    priority: Annotated[int | None, Option(help="0 matters most. The default is 2.")] = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
    fact: Annotated[list[str] | None, Option(help="A key fact.")] = None,
    topic: Annotated[list[str] | None, Option(help="A topic.")] = None,
    conversation: Annotated[str | None, Option(help="The conversation that it came from.")] = None,
    participant: Annotated[list[str] | None, Option(help="Someone who took part.")] = None,
    event_at: Annotated[str | None, Option(help="When it happened.")] = None,
    expires: Annotated[
        str | None, Option(help="When it stops being recalled: a date, or a span like 30d.")
    ] = None,
    keep_secrets: options.KeepSecrets = False,
    channel: options.Channel = "cli",
) -> None:
    """Store a decision, fact or preference.

    Example: memora add "We use pnpm, not npm." --type decision --term pnpm
    """
    fields = {
        "uri": uri,
        "title": title,
        "type": type,
        "trigger": trigger,
        "terms": term,
        "tags": tag,
        "priority": priority,
        "agent": agent,
        "user": user,
        "project": options.chosen_project(project, here),
        "facts": fact,
        "topics": topic,
        "conversation": conversation,
        "participants": participant,
        "event_at": event_at,
        "expires_at": expires and parse_expiry(expires, utc_now()),
    }
    given = {name: value for name, value in fields.items() if value is not None}
    with open_memora(ctx, channel) as memora:
        memory = memora.add(text_or_stdin(text), keep_secrets=keep_secrets, **given)
    show(ctx, memory, lambda memory: terminal.say("Stored ", (memory.uri, "bold")))
