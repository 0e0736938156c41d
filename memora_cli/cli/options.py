"""Arguments and flags that several commands take. A flag means the same on every command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from memora_cli.cli.shared import current_project, text_or_stdin
from memora_cli.errors import InputError
from memora_cli.memory import FIELDS, utc_now

Uri = Annotated[str, Argument(help="A memory's URI or id.")]
Uris = Annotated[list[str], Argument(help="The URI or id of each memory.")]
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
ActionFile = Annotated[str | None, Option("--file", help="Recall for an edit of this file.", metavar="PATH")]
ActionCommand = Annotated[
    str | None, Option("--command", help="Recall for this shell command.", metavar="TEXT")
]
ActionError = Annotated[str | None, Option("--error", help="Recall for this error output.", metavar="TEXT")]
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
    """Return the project that --project or --here names."""
    if not here:
        return project
    if project:
        raise InputError("--here and --project both name the project. Give one of them.")
    if (found := current_project()) is None:
        raise InputError("--here needs a git repository, and this folder is in none. Use --project NAME.")
    return found


NewUri = Annotated[str | None, Option("--uri", help="Its address, as domain://path.", metavar="URI")]
Title = Annotated[str | None, Option("--title", help="A short title.", metavar="TEXT")]
Type = Annotated[
    str | None,
    Option("--type", help="fact, decision, preference, task_progress or reference.", metavar="TYPE"),
]
Trigger = Annotated[str | None, Option("--trigger", help="The situation that calls for it.", metavar="TEXT")]
Terms = Annotated[
    list[str] | None,
    Option("--term", help="A word that people type for it. Repeat for more.", metavar="WORD"),
]
Examples = Annotated[
    list[str] | None,
    Option("--example", help="A prompt that should bring it. Repeat for more.", metavar="TEXT"),
]
Globs = Annotated[
    list[str] | None,
    Option("--path", help="Files that call for it, as in .gitignore. Repeat for more.", metavar="GLOB"),
]
Commands = Annotated[
    list[str] | None,
    Option("--command", help="The start of a command that calls for it. Repeat for more.", metavar="TEXT"),
]
Guard = Annotated[
    bool | None, Option("--guard/--no-guard", help="Turn back the first matching action of a session.")
]
Tags = Annotated[list[str] | None, Option("--tag", help="A tag. Repeat for more.", metavar="TAG")]
Priority = Annotated[int | None, Option("--priority", help="0 matters most, and 2 is ordinary.", metavar="N")]
Facts = Annotated[list[str] | None, Option("--fact", help="A key fact. Repeat for more.", metavar="TEXT")]
Topics = Annotated[list[str] | None, Option("--topic", help="A topic. Repeat for more.", metavar="NAME")]
OfConversation = Annotated[
    str | None, Option("--conversation", help="The conversation of origin.", metavar="ID")
]
Participants = Annotated[
    list[str] | None, Option("--participant", help="Someone who took part. Repeat for more.", metavar="NAME")
]
EventAt = Annotated[str | None, Option("--event-at", help="When it happened.", metavar="DATE")]
Expires = Annotated[
    str | None,
    Option("--expires", help="When recall drops it: a date, a span like 30d, or never.", metavar="WHEN"),
]

WithStatus = Annotated[
    list[str] | None,
    Option("--status", help="Only this status: active, archived or suppressed.", metavar="STATUS"),
]
WithDomain = Annotated[str | None, Option("--domain", help="Only URIs of this domain.", metavar="NAME")]
WithTag = Annotated[str | None, Option("--tag", help="Only memories with this tag.", metavar="TAG")]
WithinDays = Annotated[
    int | None, Option("--days", min=1, help="Only those created in the last N days.", metavar="N")
]
WithConversation = Annotated[
    str | None,
    Option(
        "--conversation", "--from-conversation", help="Only memories from this conversation.", metavar="ID"
    ),
]

_FILTERS = ("types", "statuses", "agent", "user", "project", "conversation", "domain", "tag", "days")


def given(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the fields among a command's parameters, which are named after them."""
    fields = _set(parameters, FIELDS)
    if expiry := fields.get("expires_at"):
        from memora_cli.text.dates import parse_expiry

        fields["expires_at"] = None if expiry.lower() == "never" else parse_expiry(expiry, utc_now())
    return fields


def filters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the filters among a command's parameters, which are named after them."""
    return _set(parameters, _FILTERS)


def _set(parameters: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    values = parameters | {"project": chosen_project(parameters["project"], parameters["here"])}
    return {name: values[name] for name in names if values.get(name) not in (None, (), [])}


TurnPrompt = Annotated[
    str | None,
    Argument(help="The prompt, or - for standard input. Without one, the conversation's last turn goes on."),
]
Conversation = Annotated[str | None, Option("--conversation", help="The conversation.", metavar="ID")]
Scene = Annotated[str | None, Option("--scene", help="direct or group.", metavar="SCENE")]
Speaker = Annotated[str | None, Option("--speaker", help="Who is talking, in a group.", metavar="NAME")]
TokenLimit = Annotated[
    int | None, Option("--token-limit", help="A budget below the model's window.", metavar="N")
]
Attach = Annotated[list[Path] | None, Option("--attach", help="A file that comes with it.", metavar="FILE")]
Regions = Annotated[
    list[Path] | None, Option("--region", help="More material: any text, or regions as JSON.", metavar="FILE")
]
State = Annotated[
    list[str] | None, Option("--state", help="Something true now, such as the plan.", metavar="NAME=VALUE")
]
OwnTools = Annotated[
    list[Path] | None, Option("--own-tools", help="Your tools, as OpenAI-style JSON.", metavar="FILE")
]


def turn_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return a command's parameters as the API takes them."""
    given = {name: value for name, value in parameters.items() if value is not None}
    if "prompt" in given:
        given["prompt"] = text_or_stdin(given["prompt"])
    return given | {"state": dict(map(_name_and_value, given.get("state", ())))}


def _name_and_value(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not (equals and name.strip()):
        raise InputError(f"--state takes NAME=VALUE, such as plan=release, not {assignment!r}.")
    return name.strip(), value
