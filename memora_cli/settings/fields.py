"""The parts that the settings schema is made of.

These are descriptors, not dataclasses, because a few dozen dataclasses would add
a tenth to the time of every recall.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from memora_cli.errors import SettingsError

Value = bool | int | float | str
T = TypeVar("T", bool, int, float, str)

_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class _Named:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name


class Section(_Named):
    """A group of settings, read from a flat mapping of dotted keys. It may stand inside another."""

    def __init__(self, values: Mapping[str, Value] | None = None, prefix: str = "") -> None:
        self._values = values or {}
        self._prefix = prefix

    def __get__(self, parent: Any, owner: Any) -> Self:
        section = type(self)(parent._values, f"{parent._prefix}{self._name}.")
        vars(parent)[self._name] = section  # found there next time, as with `cached_property`
        return section

    @classmethod
    def walk(cls, prefix: str = "") -> Iterator[tuple[str, "Key[Any]"]]:
        """Yield every key in and below this section, by its dotted name."""
        for name, member in vars(cls).items():
            if isinstance(member, Key):
                yield prefix + name, member
            elif isinstance(member, Section):
                yield from member.walk(f"{prefix}{name}.")


class Key(_Named, Generic[T]):
    """One setting: its default, its help, and the values it takes."""

    def __init__(
        self,
        default: T,
        help: str,
        *,
        between: tuple[float, float] | None = None,
        choices: tuple[str, ...] = (),
    ) -> None:
        self.default: T = default
        self.help = help
        self.between = between
        self.choices = choices

    def __get__(self, section: Section, owner: type) -> T:
        value: Any = section._values.get(section._prefix + self._name, self.default)
        return value  # type: ignore[no-any-return]

    @property
    def allowed(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        kind = _KINDS[type(self.default)]
        return f"{kind} from {self.between[0]} to {self.between[1]}" if self.between else kind

    def parse(self, dotted: str, raw: object) -> Value:
        """Check a value from a file, a variable or a flag."""
        try:
            return self._convert(raw)
        except (KeyError, ValueError, OverflowError):
            raise SettingsError(f"{dotted} must be {self.allowed}, not {raw!r}.") from None

    def _convert(self, raw: object) -> Value:
        if isinstance(self.default, bool):
            return _SWITCH[str(raw).strip().lower()]
        if isinstance(self.default, str):
            if not isinstance(raw, str):
                raise ValueError(raw)
            spelling = raw.strip().lower().replace("-", "_")
            choices = {choice.lower().replace("-", "_"): choice for choice in self.choices}
            return choices[spelling] if choices else raw
        number: int | float = type(self.default)(str(raw))
        low, high = self.between or (-math.inf, math.inf)
        if not low <= number <= high:
            raise ValueError(raw)
        return number


def spelled(value: Value) -> str:
    """Spell a value as people write it on a command line."""
    return str(value).lower() if isinstance(value, bool) else str(value)
