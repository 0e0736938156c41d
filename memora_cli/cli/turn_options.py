"""The flags that describe a turn, for `context compile`, `context preview` and `ask`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from memora_cli.cli.shared import text_or_stdin
from memora_cli.errors import InputError

Prompt = Annotated[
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
    """A command's parameters as the API takes them."""
    given = {name: value for name, value in parameters.items() if value is not None}
    if "prompt" in given:
        given["prompt"] = text_or_stdin(given["prompt"])
    return given | {"state": dict(map(_name_and_value, given.get("state", ())))}


def _name_and_value(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not (equals and name.strip()):
        raise InputError(f"--state takes NAME=VALUE, such as plan=release, not {assignment!r}.")
    return name.strip(), value
