"""`memora trace`: one recall, stage by stage."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.recall import require_whole
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import open_memora, show, text_or_stdin
from memora_cli.errors import InputError

app = typer.Typer()


class Stage(StrEnum):
    QUERY = "query"
    EXACT = "exact"
    GLOSSARY = "glossary"
    SEMANTIC = "semantic"
    LEXICAL = "lexical"
    EXPANDED = "expanded"
    MERGED = "merged"
    SHOWN = "shown"


@app.command()
def trace(
    ctx: typer.Context,
    prompt: Annotated[str | None, Argument(help="The prompt, or - to read it from standard input.")] = None,
    k: Annotated[int | None, Argument(min=1, max=100, help="Candidates that go to selection.")] = None,
    stage: Annotated[Stage | None, Option(case_sensitive=False, help="Only this stage, in full.")] = None,
    query_id: Annotated[
        str | None, Option(help="Replay a logged recall: its id, the start of it, or last.", metavar="ID")
    ] = None,
    file: options.ActionFile = None,
    command: options.ActionCommand = None,
    error: options.ActionError = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Cut nothing short, and add the scoring model's raw figures.")
    ] = False,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    from_conversation: options.FromConversation = None,
    types: options.Types = None,
    as_of: options.AsOf = None,
    session: options.Session = None,
    tools: options.Tools = False,
    headroom: options.Headroom = None,
    require_model: options.RequireModel = False,
) -> None:
    """See what a prompt or an action brings and why, stage by stage. It is not logged.

    Example: memora trace "退款回调怎么重试" 8
    """
    from memora_cli.cli.render.trace import print_trace

    if (prompt is None and not (file or command or error)) == (query_id is None):
        raise InputError(
            "give either a prompt, an action (--file, --command or --error) or --query-id ID, "
            "as in: memora trace --query-id last"
        )
    with open_memora(ctx) as memora:
        if query_id is not None:
            result = memora.replay(query_id)
        else:
            result = memora.trace(
                text_or_stdin(prompt or ""),
                file=file,
                command=command,
                error=error,
                top_k=k,
                agent=agent,
                user=user,
                project=project,
                from_conversation=from_conversation,
                types=types or (),
                as_of=as_of,
                session=session,
                tools=tools,
                headroom=headroom,
            )
        settings = memora.workspace.settings
    if require_model:
        require_whole(result)
    for notice in result.notices:
        terminal.notice(notice)
    show(ctx, result, lambda result: print_trace(result, settings, stage, k, verbose=verbose))
