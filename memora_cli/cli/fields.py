"""The flags that give a memory's fields, and those that filter by them."""

from typing import Annotated, Any

from typer import Option

from memora_cli.cli.options import chosen_project
from memora_cli.memory import FIELDS, utc_now

Uri = Annotated[str | None, Option("--uri", help="Its address, as domain://path.", metavar="URI")]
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
Tags = Annotated[list[str] | None, Option("--tag", help="A tag. Repeat for more.", metavar="TAG")]
Priority = Annotated[int | None, Option("--priority", help="0 matters most, and 2 is ordinary.", metavar="N")]
Facts = Annotated[list[str] | None, Option("--fact", help="A key fact. Repeat for more.", metavar="TEXT")]
Topics = Annotated[list[str] | None, Option("--topic", help="A topic. Repeat for more.", metavar="NAME")]
Conversation = Annotated[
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
    """The fields among a command's parameters, which are named after them."""
    fields = _set(parameters, FIELDS)
    if expiry := fields.get("expires_at"):
        from memora_cli.text.dates import parse_expiry

        fields["expires_at"] = None if expiry.lower() == "never" else parse_expiry(expiry, utc_now())
    return fields


def filters(parameters: dict[str, Any]) -> dict[str, Any]:
    """The filters among a command's parameters, which are named after them."""
    return _set(parameters, _FILTERS)


def _set(parameters: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    values = parameters | {"project": chosen_project(parameters["project"], parameters["here"])}
    return {name: values[name] for name in names if values.get(name) not in (None, (), [])}
