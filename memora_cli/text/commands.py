"""Spelling the commands that advice offers, so that they can be pasted into a shell."""

import re
import shlex

from memora_cli.memory import Scope
from memora_cli.text.safe import one_line

_BARE = re.compile(r"[\w@%+=:,./-]+")
"""`shlex` would quote every Chinese word too."""


def command(*words: str) -> str:
    return " ".join(word if _BARE.fullmatch(word) else shlex.quote(word) for word in ("memora", *words))


def why_command(prompt: str, name: str, scope: Scope) -> str:
    flags = [word for part, value in scope._asdict().items() if value for word in (f"--{part}", value)]
    line = one_line(prompt)
    if line.startswith("-"):
        return command("why", *flags, "--", line, name)
    return command("why", line, name, *flags)
