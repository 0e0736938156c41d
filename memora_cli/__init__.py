"""Long-term memory for AI agents, over one SQLite file."""

from typing import TYPE_CHECKING, Any

from memora_cli.errors import (
    CheckFailed,
    Conflict,
    InputError,
    MemoraError,
    ModelError,
    NotFound,
    SettingsError,
    StoreError,
)
from memora_cli.version import __version__

if TYPE_CHECKING:
    from memora_cli.api import Memora
    from memora_cli.memory import Example, Memory, MemoryType, Status
    from memora_cli.recall.result import Recall

__all__ = [
    "CheckFailed",
    "Conflict",
    "Example",
    "InputError",
    "Memora",
    "MemoraError",
    "Memory",
    "MemoryType",
    "ModelError",
    "NotFound",
    "Recall",
    "SettingsError",
    "Status",
    "StoreError",
    "__version__",
]

_HOMES = {"Memora": "api", "Recall": "recall.result"} | dict.fromkeys(
    ("Example", "Memory", "MemoryType", "Status"), "memory"
)


def __getattr__(name: str) -> Any:
    # Imported on use, since the worker and `--version` need none of them.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
