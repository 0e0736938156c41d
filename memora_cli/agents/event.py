"""What an agent hands a hook: its arguments, and the event on standard input."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import InputError
from memora_cli.text.safe import encodable

EVENTS = {"start": "SessionStart", "prompt": "UserPromptSubmit", "stop": "Stop"}
"""Each hook, and the agents' name for its event."""

_SWITCHES = ("hook", "--tools", "--json")
_PLACES = ("--db", "--config")
_VALUED = ("--channel", "--set", *_PLACES)


class Call(NamedTuple):
    hook: str
    channel: str
    tools: bool
    db: Path | None
    config: Path | None
    settings: dict[str, str]
    mistake: str | None
    """What is wrong with the arguments. The rest is read all the same, to know where to say so."""


class Event(NamedTuple):
    session: str
    folder: Path
    prompt: str
    source: str
    """Why a session starts: `startup`, `resume`, `fork`, `clear` or `compact`."""
    reply: str
    transcript: str
    continued: bool
    """Whether some stop hook has made the agent go on."""


def parse_arguments(arguments: Sequence[str], folder: Path) -> Call:
    """Read a hook's arguments, with or without the word `hook`. Paths are taken from `folder`.

    This is done by hand, since argparse is slow to import and exits on a mistake.
    """
    values: dict[str, list[str]] = {flag: [] for flag in _VALUED}
    strays: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in values and (value := value if equals else next(words, "")):
            values[flag].append(value)
        elif word not in _SWITCHES:
            strays.append(word)
    hook = next((word for word in strays if word in EVENTS), "")
    strays = [word for word in strays if word != hook]
    fault = f"cannot use {strays[0]!r}" if strays else None if hook else "needs prompt, start or stop"
    last = {flag: given[-1] for flag, given in values.items() if given}
    db, config = (folder / Path(last[flag]).expanduser() if flag in last else None for flag in _PLACES)
    return Call(
        hook,
        last.get("--channel", "hook"),
        "--tools" in arguments,
        db,
        config,
        {key.strip(): text for key, _, text in (each.partition("=") for each in values["--set"])},
        fault and f"the hook {fault}. See `memora hook --help`.",
    )


def parse_event(data: bytes, hook: str, folder: Path) -> Event:
    """Read an agent's event. A field that is missing, null or not text counts as empty."""
    try:
        fields = json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or (hook == "prompt" and not isinstance(fields.get("prompt"), str)):
        wanted = 'a JSON object with a "prompt"' if hook == "prompt" else "a JSON object"
        raise InputError(f"the event on standard input is not {wanted}. See `memora hook --help`.")

    def text(name: str) -> str:
        value = fields.get(name)
        return encodable(value) if isinstance(value, str) else ""

    return Event(
        text("session_id"),
        folder / text("cwd"),
        text("prompt"),
        text("source"),
        text("last_assistant_message"),
        text("transcript_path"),
        fields.get("stop_hook_active") is True,
    )
