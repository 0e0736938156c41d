"""Arguments and flags that several commands take, alone or in groups. A flag means the same everywhere."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypedDict, is_typeddict

from typer import Argument, Option, Typer

from memora_cli.cli.shared import open_memora
from memora_cli.errors import InputError
from memora_cli.facade import Memora
from memora_cli.memory import iso, utc_now
from memora_cli.text.dates import parse_expiry

Uri = Annotated[str, Argument(help="A memory's URI or id.")]
Uris = Annotated[list[str], Argument(help="The URI or id of each memory.")]
Prompt = Annotated[str, Argument(help="The prompt, or - to read it from standard input.")]

Agent = Annotated[str | None, Option("--agent", help="The name of an agent.", metavar="NAME")]
User = Annotated[str | None, Option("--user", help="The name of a user.", metavar="NAME")]
Project = Annotated[str | None, Option("--project", help="The name of a project.", metavar="NAME")]
ProjectOrHere = Annotated[Project, "In a group, --here comes with it."]
Here = Annotated[bool, Option("--here", help="Use this git repository's project.")]
Tag = Annotated[str | None, Option("--tag", help="Only memories with this tag.", metavar="TAG")]
AsOf = Annotated[str | None, Option("--as-of", help="Act as if it were this time.", metavar="DATE")]
Tools = Annotated[bool, Option("--tools", help="The caller's model has the memory tool.")]
AsAgent = Annotated[str | None, Option(help="Leave out what this coding agent has loaded.", metavar="NAME")]
Scene = Annotated[str | None, Option("--scene", help="direct or group.", metavar="SCENE")]
Conversation = Annotated[str, Option(help="The conversation.", metavar="ID")]
_LLMS = "claude-code, codex, gemini, openai or command"
Llm = Annotated[str | None, Option("--llm", help=f"The LLM for this run: {_LLMS}.", metavar="NAME")]
Headroom = Annotated[int | None, Option(min=0, help="Free characters in the caller's context.", metavar="N")]
_TYPES = "fact, decision, preference, task_progress or reference."
_EXPIRES = "When recall drops it: a date, a span like 30d, or never."
Types = Annotated[list[str], Option("--type", help=f"Only this type: {_TYPES}", metavar="TYPE")]
Encoding = Annotated[str | None, Option(help="The files' encoding, if the guess is wrong.", metavar="NAME")]
Channel = Annotated[
    str, Option("--channel", help="The program that is calling, for analytics.", metavar="NAME")
]
KeepSecrets = Annotated[bool, Option("--keep-secrets", help="Store credentials as they are.")]
Limit = Annotated[int, Option("--limit", min=0, help="At most this many. 0 means all.", metavar="N")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would change, and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]


class Commands(Typer):
    """Commands that may take flags in groups."""

    def command(self, name: str | None = None, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(name, **settings)
        return lambda function: register(grouped(function))

    def group(self, name: str, help: str, *, example: str) -> "Commands":
        """Add a group of subcommands, and return it."""
        group = Commands(no_args_is_help=True, help=f"{help}\n\nExample: {example}")
        self.add_typer(group, name=name)
        return group


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each parameter that is a TypedDict into its flags.

    The command gets back a dict of the flags that were given, ready to pass on as keywords:

        @app.command()
        def count(where: options.Filters) -> None:
            ... memora.memories.count(**where)
    """
    groups: dict[str, dict[str, Any]] = {}
    flags: list[Parameter] = []
    adds_here = False
    for name, parameter in signature(command).parameters.items():
        if not is_typeddict(parameter.annotation):
            flags.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
            continue
        groups[name] = parameter.annotation.__annotations__
        for field, annotation in groups[name].items():
            flags.append(Parameter(field, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
            if annotation is ProjectOrHere:
                flags.append(Parameter("here", Parameter.KEYWORD_ONLY, default=False, annotation=Here))
                adds_here = True

    @wraps(command)
    def run(**values: Any) -> None:
        if adds_here and values.pop("here"):
            values["project"] = _project_here(values["project"])
        for name, fields in groups.items():
            group = {field: values.pop(field) for field in fields}
            values[name] = {field: value for field, value in group.items() if value is not None}
        command(**values)

    run.__signature__ = Signature(flags)  # type: ignore[attr-defined]
    return run


def repeated(flag: str, metavar: str, help: str) -> Any:
    """Return an option that may be given several times, and says so."""
    return Option(flag, help=f"{help} Repeat for more.", metavar=metavar)


def loaded_by(memora: Memora, agent: str | None, action: "Action") -> dict[str, str]:
    """Return the texts that --as-agent stands for: those of a session that has done only this action."""
    if agent is None:
        return {}
    from memora_cli.agents import hosts, loaded
    from memora_cli.recall.action import Action as ToolCall

    host = hosts.host(memora.workspace, agent)
    return loaded.without_session(memora.workspace, host, ToolCall.of(**action))


def _project_here(named: str | None) -> str:
    if named:
        raise InputError("--here and --project both name the project. Give one of them.")
    project = open_memora().projects.here()
    if project is None:
        raise InputError("--here needs a git repository, and this folder is in none. Use --project NAME.")
    return project


def _expiry(value: str | None) -> str | None:
    """Return the date that --expires means. `never` is the empty value, which clears the field."""
    if not value:
        return value
    expiry = parse_expiry(value, utc_now())
    return iso(expiry) if expiry else ""


class Scope(TypedDict, total=False):
    """Who is asking. Without a project, it is the current repository's."""

    agent: Agent
    user: User
    project: Project


class ScopeOrHere(TypedDict, total=False):
    """Whom something is for. Without a project or --here, it is for every project."""

    agent: Agent
    user: User
    project: ProjectOrHere


class Filters(ScopeOrHere, total=False):
    """Which memories to list, search, export or delete."""

    types: Types
    statuses: Annotated[list[str], repeated("--status", "STATUS", "Only active, archived or suppressed.")]
    conversation: Annotated[
        str,
        Option("--conversation", "--from-conversation", help="Only from this conversation.", metavar="ID"),
    ]
    domain: Annotated[str, Option(help="Only URIs of this domain.", metavar="NAME")]
    tag: Tag
    days: Annotated[int, Option(min=1, help="Only those created in the last N days.", metavar="N")]


class Fields(TypedDict, total=False):
    """The fields of a memory, apart from its text and its scope."""

    uri: Annotated[str, Option("--uri", help="Its address, as domain://path.", metavar="URI")]
    title: Annotated[str, Option(help="A short title.", metavar="TEXT")]
    type: Annotated[str, Option("--type", help=_TYPES, metavar="TYPE")]
    trigger: Annotated[str, Option(help="The situation that calls for it.", metavar="TEXT")]
    terms: Annotated[list[str], repeated("--term", "WORD", "A word that people type for it.")]
    examples: Annotated[list[str], repeated("--example", "TEXT", "A prompt that should bring it.")]
    paths: Annotated[list[str], repeated("--path", "GLOB", "Files that call for it, as in .gitignore.")]
    commands: Annotated[list[str], repeated("--command", "TEXT", "The start of a command that calls for it.")]
    guard: Annotated[bool, Option(help="Block an agent's first matching tool call in a session.")]
    tags: Annotated[list[str], repeated("--tag", "TAG", "A tag.")]
    priority: Annotated[int, Option(help="0 matters most, and 2 is ordinary.", metavar="N")]
    facts: Annotated[list[str], repeated("--fact", "TEXT", "A key fact.")]
    topics: Annotated[list[str], repeated("--topic", "NAME", "A topic.")]
    conversation: Annotated[str, Option(help="The conversation that it came from.", metavar="ID")]
    participants: Annotated[list[str], repeated("--participant", "NAME", "Someone who took part.")]
    event_at: Annotated[str, Option(help="When it happened.", metavar="DATE")]
    expires_at: Annotated[str, Option("--expires", help=_EXPIRES, metavar="WHEN", callback=_expiry)]


class Action(TypedDict, total=False):
    """A tool call to recall for, in place of a prompt or beside it."""

    file: Annotated[str, Option(help="Recall for an edit of this file.", metavar="PATH")]
    command: Annotated[str, Option(help="Recall for this shell command.", metavar="TEXT")]
    error: Annotated[str, Option(help="Recall for this error output.", metavar="TEXT")]
