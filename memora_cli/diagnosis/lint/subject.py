"""What a rule is given, and what it gives back."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import Memory
from memora_cli.workspace import Workspace


class Subject(NamedTuple):
    workspace: Workspace
    checked: Sequence[Memory]
    active: Sequence[Memory]
    """Every memory that can be recalled, for the rules that compare."""
    now: datetime


class Problem(NamedTuple):
    memory: Memory
    text: str
    remedy: tuple[str, ...]
    """A command's name and flags, without the memory's URI."""
