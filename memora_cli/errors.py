"""Everything memora raises. A message names the cause and the next step.

MemoraError
├── CheckFailed          a check that the caller asked for did not hold (exit 1)
├── InputError           bad usage or input (exit 2)
│   ├── NotFound
│   ├── Conflict
│   └── SettingsError
├── StoreError           the store failed (exit 3)
│   └── StoreDamaged
└── ModelError           a model or provider failed (exit 3)
    ├── ModelLate
    └── ProviderError
"""


class MemoraError(Exception):
    """The base of every error that memora raises on purpose."""

    exit_code = 3


class CheckFailed(MemoraError):
    """A check that the caller asked for did not hold."""

    exit_code = 1


class InputError(MemoraError):
    """An argument or a file cannot be used as given."""

    exit_code = 2


class NotFound(InputError):
    """Nothing goes by that id, URI or name."""


class Conflict(InputError):
    """The name is taken, or means more than one thing."""


class SettingsError(InputError):
    """A setting is unknown or its value is not allowed."""


class StoreError(MemoraError):
    """The store cannot be opened, read or written."""


class StoreDamaged(StoreError):
    """Bytes of the store are not as they were written."""


class ModelError(MemoraError):
    """A model cannot be fetched, loaded or run."""


class ModelLate(ModelError):
    """A model did not answer within its time."""


class ProviderError(ModelError):
    """A configured endpoint failed or refused."""
