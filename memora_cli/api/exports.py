"""Everything that `memora_cli` exports: `Memora`, each type that it takes or returns, and the errors."""

from memora_cli.api import Memora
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
]
