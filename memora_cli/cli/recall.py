"""`memora recall`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, text_or_stdin, wants_json
from memora_cli.errors import CheckFailed, InputError, ModelError
from memora_cli.text.safe import dump_json, one_line

if TYPE_CHECKING:
    from memora_cli.recall.result import Recall
    from memora_cli.settings.schema import Settings
    from memora_cli.workspace import Workspace

app = typer.Typer()

_BEHIND = "A source has changed or gone since it was read. `memora sync` brings its memories up to date."


class OutputFormat(StrEnum):
    TABLE = "table"
    BLOCK = "block"
    POINTERS = "pointers"


@app.command()
def recall(
    ctx: typer.Context,
    prompt: Annotated[str | None, Argument(help="The prompt, or - to read it from standard input.")] = None,
    format: Annotated[
        OutputFormat | None, Option(help="A table (the default), the text for a model, or only pointers.")
    ] = None,
    batch: Annotated[
        str | None,
        Option(
            help='Answer each {"prompt": …} line, as a JSON line unless --format is given.', metavar="FILE"
        ),
    ] = None,
    file: options.ActionFile = None,
    command: options.ActionCommand = None,
    error: options.ActionError = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    from_conversation: options.FromConversation = None,
    types: options.Types = None,
    as_of: options.AsOf = None,
    session: options.Session = None,
    tools: options.Tools = False,
    headroom: options.Headroom = None,
    channel: options.Channel = "cli",
    no_log: Annotated[bool, Option("--no-log", help="Leave it out of the log and analytics.")] = False,
    expect: Annotated[
        list[str] | None, Option(help="Exit 1 unless this memory shows.", metavar="URI")
    ] = None,
    fail_empty: Annotated[bool, Option("--fail-empty", help="Exit 1 if nothing shows.")] = False,
    require_model: options.RequireModel = False,
) -> None:
    """Show the few memories that help with a prompt or an action, or nothing.

    Example: memora recall "how do we retry refund callbacks?"
    """
    if (prompt is None and not (file or command or error)) == (batch is None):
        raise InputError(
            "give either a prompt, an action (--file, --command or --error) or --batch FILE, "
            'as in: memora recall "how do we deploy?"'
        )
    batch, file = (name and re.sub("^ -", "-", name) for name in (batch, file))  # see `shared.shielded`
    if batch is not None:
        from memora_cli.sync.formats.json_records import read_prompts

        prompts = read_prompts(batch, terminal.notice)
    else:
        prompts = [text_or_stdin(prompt or "")]
    failures = []
    with open_memora(ctx, channel) as memora:
        if memora.sources.may_be_behind():
            memora.workspace.notify(_BEHIND)
        for text in prompts:
            result = memora.recall(
                text,
                file=file,
                command=command,
                error=error,
                agent=agent,
                user=user,
                project=project,
                from_conversation=from_conversation,
                types=types or (),
                as_of=as_of,
                session=session,
                tools=tools,
                headroom=headroom,
                log=not no_log,
            )
            if require_model or expect or fail_empty:
                require_whole(result)
            for notice in result.notices:
                memora.workspace.notify(notice)
            if wants_json(ctx) or (batch is not None and format is None):
                print(dump_json(result), flush=True)
            else:
                _print(
                    result,
                    format or OutputFormat.TABLE,
                    memora.workspace.settings,
                    in_batch=batch is not None,
                )
            failures += _failures(result, expect or (), fail_empty)
        _finish_upgrade(memora.workspace)
    if failures:
        raise CheckFailed("\n".join(failures))


def require_whole(result: "Recall") -> None:
    """Raise unless every stage ran, since a check must not judge a partial recall."""
    if result.outcome != "complete":
        raise ModelError(f"this needs the whole pipeline, and it did not run. {' '.join(result.notices)}")


def _finish_upgrade(workspace: "Workspace") -> None:
    """Have the passages of a store from release 0.1 indexed in the background, if some still wait."""
    from memora_cli.store import index
    from memora_cli.worker import jobs

    if index.outdated(workspace.db, 1):
        with suppress(OSError):  # a read-only folder: the store answers all the same
            jobs.start(workspace, ["reindex", "--missing"], rest_seconds=jobs.RETRY_SECONDS)


def _print(result: "Recall", format: OutputFormat, settings: "Settings", *, in_batch: bool) -> None:
    """Print one answer. In a batch each ends with an empty line, so that silent ones can be counted."""
    from memora_cli.diagnosis.reasons import out_of_order, why_nothing
    from memora_cli.recall.block import pointer

    if in_batch and format is OutputFormat.TABLE:
        terminal.say((one_line(result.prompt, 76), "bold cyan"))
    if format is OutputFormat.BLOCK:
        print(result.block, end="\n" if result.block else "")
    elif format is OutputFormat.POINTERS:
        print("".join(f"{pointer(one)}\n" for one in result.shown), end="")
    elif result.shown:
        terminal.say(("Score  Memory", "bold"))
        for one in result.shown:
            terminal.say((f"{one.score:5.2f}", "green"), "  ", (one.uri, "bold"))
            terminal.paragraph(one.text, indent=7)
        if remark := out_of_order(result, settings):
            terminal.paragraph((remark, "dim"))
        terminal.say((f"{result.preset} · {result.elapsed_ms:.0f} ms · query {result.query_id}", "dim"))
    else:
        terminal.paragraph((why_nothing(result), "dim"))
    if in_batch:
        print(flush=True)


def _failures(result: "Recall", expect: Sequence[str], fail_empty: bool) -> list[str]:
    query = one_line(result.prompt or str(result.action or ""), 60)
    asked = f'"{query}"'
    failures = [f"nothing shows for {asked}."] if fail_empty and not result.shown else []
    for name in expect:
        named = [one for one in result.candidates if name in (one.id, one.uri)]
        if not any(one.status == "shown" for one in named):
            cause = named[0].detail if named else "no stage found it"
            failures.append(f"{name} does not show for {asked}: {cause}. `memora why` proposes a fix.")
    return failures
