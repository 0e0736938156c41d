"""Building the commands that messages suggest, so that each can be pasted into a shell as it stands."""

import os
import re
import shlex

from memora_cli.memory import Scope
from memora_cli.text.safe import one_line, printable

_BARE = re.compile(r"[\w./-][\w@%+=:./-]*")
"""`shlex` would quote every Chinese word too."""
_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")


def command(*words: object) -> str:
    """Return `memora` and its arguments as one line, in which no argument can act as anything but text."""
    return " ".join(quoted(str(word)) for word in ("memora", *words))


def quoted(word: str) -> str:
    """Return one argument as a POSIX shell reads it or, on Windows, as PowerShell does."""
    if _BARE.fullmatch(word):
        return word
    word = printable(word).replace("\n", " ")
    if os.name == "nt":
        return "'" + _POWERSHELL_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
    # In fish a backslash escapes even between single quotes, so it stands outside them.
    return "\\\\".join(part and shlex.quote(part) for part in word.split("\\")) or "''"


def prompt_command(name: str, prompt: str, *rest: str, flags: tuple[str, ...] = ()) -> str:
    """Return a command whose first argument is a prompt, which may look like a flag."""
    line = one_line(prompt)
    if line.startswith("-"):
        return command(name, *flags, "--", line, *rest)
    return command(name, line, *rest, *flags)


def scope_flags(scope: Scope) -> tuple[str, ...]:
    return tuple(word for part, value in scope._asdict().items() if value for word in (f"--{part}", value))
