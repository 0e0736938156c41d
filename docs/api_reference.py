"""Walk the public Python API from `Memora`, and write its reference."""

import ast
import inspect
import re
import sys
import typing
from enum import Enum
from functools import cache, cached_property
from typing import NamedTuple

from memora_cli import Memora, errors

PRIVATE = {"workspace"}

INTRODUCTION = """\
```python
from memora_cli import Memora

with Memora() as memora:
    memora.add("We use pnpm, not npm.", type="DECISION", commands=["npm"])
    print(memora.recall("install the dependencies").block)
```

The public API is what `memora_cli` exports, and this page lists all of it. Submodules such as
`memora_cli.store`, `Memora.workspace` and names that start with an underscore are private, and may change
in any release.

A release may add methods, optional arguments, attributes and JSON keys. The [changelog](../CHANGELOG.md)
lists each change that needs an edit to your code.
"""


class Member(NamedTuple):
    name: str
    hint: object
    """The type of an attribute, or what a method returns."""
    doc: str
    function: object = None
    """None for an attribute or a property."""


@cache
def members(owner: type) -> list[Member]:
    """Return a class's public fields, properties and methods, in their order."""
    found = {}
    for base in reversed([base for base in owner.__mro__ if _is_ours(base)]):
        declared = vars(base).get("__annotations__") or inspect.get_annotations(base)
        for name in declared:
            found[name] = Member(name, _hints(base)[name], "")
        for name, value in vars(base).items():
            if isinstance(value, property | cached_property):
                getter = value.fget if isinstance(value, property) else value.func
                if inspect.isfunction(getter) and name not in declared:
                    found[name] = Member(name, _hints(getter).get("return"), inspect.getdoc(getter) or "")
            elif inspect.isfunction(function := getattr(value, "__func__", value)) and name[0] != "_":
                doc = inspect.getdoc(function) or ""
                found[name] = Member(name, _hints(function).get("return"), doc, function)
    return [member for name, member in found.items() if name[0] != "_" and name not in PRIVATE]


def classes_in(hint: object) -> list[type]:
    """Return memora's own classes that a type hint names."""
    if _is_ours(hint):
        return [hint]
    parts = hint if isinstance(hint, list) else typing.get_args(hint)
    return [found for part in parts for found in classes_in(part)]


def public_classes() -> list[type]:
    """Return `Memora` and every class that can be reached from it, nearest first."""
    reached = [Memora]
    for owner in reached:
        for member in members(owner):
            takes_public_types = member.function and is_service(owner)
            hints = list(_hints(member.function).values()) if takes_public_types else [member.hint]
            reached += [found for found in dict.fromkeys(classes_in(hints)) if found not in reached]
    return reached


def reference(note: str) -> str:
    """Return the page."""
    lines = ["# Python API", "", note, "", INTRODUCTION, "## Memora", ""]
    lines += [_code(f"Memora{_signature(Memora.__init__)}"), "", inspect.getdoc(Memora), ""]
    lines += _service(Memora, "memora")
    lines += ["## Types", "", "| Type | Meaning | Members |", "|---|---|---|"]
    data = [one for one in public_classes() if not is_service(one)]
    lines += map(_type_row, sorted(data, key=lambda one: one.__name__))
    return "\n".join([*lines, "", "## Errors", "", _code(errors.__doc__.strip(), "text"), ""])


def _is_ours(hint: object) -> bool:
    return isinstance(hint, type) and hint.__module__.startswith("memora_cli")


def is_service(owner: type) -> bool:
    """Tell `Memora` and its parts from the data that they return."""
    constructor = vars(owner).get("__init__")
    return owner is Memora or bool(constructor and "workspace" in inspect.signature(constructor).parameters)


def _hints(annotated) -> dict[str, object]:
    return typing.get_type_hints(annotated, _names(annotated.__module__), {})


@cache
def _names(module_name: str) -> dict[str, object]:
    """Return a module's names, with those that it imports only for the type checker."""
    module = sys.modules[module_name]
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module_name, "exec"), names)
    return names


def _service(owner: type, path: str) -> list[str]:
    lines, parts = [], []
    for member in members(owner):
        name = f"{path}.{member.name}"
        if _is_ours(member.hint) and is_service(member.hint) and not member.function:
            parts += [f"## {name}", "", inspect.getdoc(member.hint) or member.doc, ""]
            parts += _service(member.hint, name)
            continue
        call = _signature(member.function) if member.function else ""
        lines += [_code(f"{name}{call} -> {_spelled(member.hint)}"), "", member.doc, ""]
    return lines + parts


def _signature(function) -> str:
    hints, parts = _hints(function), []
    for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f" = {_default(parameter.default)}"
        parts.append(f"{stars}{name}: {_spelled(hints.get(name))}{default}")
    line = ", ".join(parts)
    return f"({line})" if len(line) < 60 else "(\n" + _wrapped(parts) + "\n)"


def _wrapped(parts: list[str]) -> str:
    lines = ["   "]
    for part in parts:
        if len(lines[-1]) + len(part) > 100 and lines[-1].strip():
            lines.append("   ")
        lines[-1] += f" {part},"
    return "\n".join(lines)


def _default(value: object) -> str:
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    return "..." if callable(value) else repr(value)


def _spelled(hint: object) -> str:
    """Return a type hint without module names, the same on every version of Python."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, list):
        return f"[{', '.join(map(_spelled, hint))}]"
    if origin is None:
        return {type(None): "None", None: "None", ...: "..."}.get(hint) or getattr(
            hint, "__name__", repr(hint)
        )
    if origin in (typing.Union, type(int | str)):
        return " | ".join(map(_spelled, parts))
    return f"{origin.__name__}[{', '.join(map(_spelled, parts))}]"


def _type_row(owner: type) -> str:
    doc = vars(owner).get("__doc__") or ""
    meaning = "" if doc.startswith(f"{owner.__name__}(") else " ".join(doc.split("\n\n")[0].split())
    names = [
        f"{one.name}()" if one.function else f"{one.name}: {_spelled(one.hint)}" for one in members(owner)
    ]
    if issubclass(owner, Enum):
        names = [*owner.__members__, *names]
    kind = " (tuple)" if issubclass(owner, tuple) else " (keywords)" if typing.is_typeddict(owner) else ""
    cells = [f"`{owner.__name__}`{kind}", meaning, ", ".join(f"`{name}`" for name in names)]
    return "| " + " | ".join(re.sub(r"\|", r"\\|", cell) for cell in cells) + " |"


def _code(text: str, language: str = "python") -> str:
    return f"```{language}\n{text}\n```"
