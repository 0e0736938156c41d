"""Arguments and flags that several commands take. A flag means the same on every command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memora_cli.errors import InputError
from memora_cli.settings.project import project_of

Uri = Annotated[str, Argument(help="A memory's URI or id.")]
Prompt = Annotated[str, Argument(help="The prompt, or - to read it from standard input.")]

Agent = Annotated[str | None, Option("--agent", help="The agent.", metavar="NAME")]
User = Annotated[str | None, Option("--user", help="The user.", metavar="NAME")]
Project = Annotated[str | None, Option("--project", help="The project.", metavar="NAME")]
Here = Annotated[bool, Option("--here", help="The project is the current git repository.")]
FromConversation = Annotated[
    str | None, Option("--from-conversation", help="Only memories from this conversation.", metavar="ID")
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        help="Only this type: fact, decision, preference, task_progress or reference.",
        metavar="TYPE",
    ),
]
AsOf = Annotated[str | None, Option("--as-of", help="Set the clock to this time.", metavar="DATE")]
Session = Annotated[
    str | None, Option("--session", help="The caller's session, for its recent turns.", metavar="ID")
]
Tools = Annotated[bool, Option("--tools", help="The caller's model has the memory tool.")]
Headroom = Annotated[
    int | None,
    Option("--headroom", min=0, help="Characters that the caller's context has room for.", metavar="N"),
]
Channel = Annotated[str, Option("--channel", help="The runtime that is calling.", metavar="NAME")]
RequireModel = Annotated[bool, Option("--require-model", help="Exit 3 rather than recall from words alone.")]
KeepSecrets = Annotated[bool, Option("--keep-secrets", help="Store credentials as they are.")]
Limit = Annotated[int, Option("--limit", min=0, help="At most this many. 0 means all.", metavar="N")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would change, and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]


def chosen_project(project: str | None, here: bool) -> str | None:
    """What --project or --here names."""
    if not here:
        return project
    if project:
        raise InputError("--here and --project both name the project. Give one of them.")
    if (found := project_of(Path())) is None:
        raise InputError("--here needs a git repository, and this folder is in none. Use --project NAME.")
    return found
