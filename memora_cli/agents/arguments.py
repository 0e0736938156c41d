"""The arguments of `memora hook`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HOOKS = {"start": "SessionStart", "prompt": "UserPromptSubmit", "tool": "PostToolUse", "stop": "Stop"}
"""Each hook, and the event that it takes an unnamed one for."""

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
    hook = next((word for word in strays if word in HOOKS), "")
    strays = [word for word in strays if word != hook]
    fault = f"cannot use {strays[0]!r}" if strays else None if hook else "needs start, prompt, tool or stop"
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
