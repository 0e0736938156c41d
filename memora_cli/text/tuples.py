"""Letting a released named tuple gain fields while it keeps its length."""

from dataclasses import fields, replace
from typing import Any, ClassVar, Self


class GrownTuple(tuple[Any, ...]):
    """The base of a frozen dataclass that unpacks to its first `_fields` alone, as `os.stat_result` does.

    The later fields are attributes, and keys in JSON.
    """

    _fields: ClassVar[tuple[str, ...]]
    __ne__ = object.__ne__

    def __new__(cls, *values: Any, **named: Any) -> Self:
        given = dict(zip(cls._fields, values, strict=False)) | named
        return super().__new__(cls, (given.get(name, getattr(cls, name, None)) for name in cls._fields))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def _asdict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def _replace(self, **changes: Any) -> Self:
        return replace(self, **changes)  # type: ignore[type-var]
