"""Describe what programs can rely on. This runs on a release to record it, and on the tree to compare."""

import asyncio
import inspect
import os
import runpy
import sys
from enum import Enum
from pathlib import Path

import memora_cli
from memora_cli.cli.app import root
from memora_cli.settings.schema import KEYS

API = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "api_reference.py"))


def commands(group=None, path="memora"):
    """Each command, with its flags by what they take, its arguments by position, and what it requires."""
    found = {}
    for name, command in getattr(group or root(), "commands", {}).items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        flags = {
            flag: "switch" if each.is_flag else "value"
            for each in command.params
            for flag in (*each.opts, *each.secondary_opts)
            if each not in arguments
        }
        takes = 99 if any(each.nargs == -1 for each in arguments) else len(arguments)
        required = sum(each.required for each in command.params)
        found[f"{path} {name}"] = {"flags": flags, "at least": takes, "at most": required}
        found |= commands(command, f"{path} {name}")
    return found


def settings():
    return {
        dotted: {"type": type(key.default).__name__, "choices": dict.fromkeys(key.choices)}
        for dotted, key in KEYS.items()
    }


def mcp_tools():
    from mcp import Client, StdioServerParameters

    async def listed():
        arguments = ["-P", "-m", "memora_cli", "mcp"]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(server) as client:
            return (await client.list_tools()).tools

    return {
        tool.name: {
            "parameters": dict.fromkeys(tool.input_schema["properties"]),
            "at most": len(tool.input_schema.get("required", ())),
        }
        for tool in asyncio.run(listed())
    }


def python():
    """Each class that can be reached from `Memora`, under the first path that leads to it.

    Paths stand in for names, which only the exports promise.
    """
    found, waiting = {}, [("Memora", memora_cli.Memora)]
    for path, owner in waiting:
        found[path] = describe(owner)
        for member in API["members"](owner):
            for given in API["classes_in"](member.hint):
                if given not in dict(waiting).values():
                    waiting.append((f"{path}.{member.name}", given))
    return found


def classes_at(path):
    """The classes that a path of `python` leads to in this tree."""
    owners = [memora_cli.Memora]
    for name in path.split(".")[1:]:
        hints = [one.hint for owner in owners for one in API["members"](owner) if one.name == name]
        owners = API["classes_in"](hints)
    return owners


def describe(owner):
    found = {one.name: one.function and _parameters(one.function) for one in API["members"](owner)}
    if owner in (memora_cli.Memora, memora_cli.Memory):
        found["__init__"] = _parameters(owner.__init__)
    if issubclass(owner, tuple):
        found["(tuple)"] = " ".join(owner._fields)
    if issubclass(owner, Enum):
        found |= {name: member.value for name, member in owner.__members__.items()}
    return found


def _parameters(function):
    """Each name with its position, if it has one, and how many a caller must give."""
    found, required = {}, 0
    for position, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        if each.kind is each.VAR_KEYWORD:
            found["**"] = None
        elif each.kind is each.VAR_POSITIONAL:
            found["*"] = position
        elif name not in ("self", "cls"):
            found[name] = None if each.kind is each.KEYWORD_ONLY else position
            required += each.default is each.empty
    return found | {"at most": required}


def shape(value):
    """The keys of JSON and the kinds of its values. The items of a list merge into one, under `[]`."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        merged = None
        for item in map(shape, value):
            merged = _merged(merged, item)
        return {"[]": merged}
    return {bool: "switch", int: "number", float: "number", str: "text"}.get(type(value))


def _merged(one, other):
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _merged(one.get(key), other.get(key)) for key in one | other}
    return one or other


def lost(released, present, path=""):
    """What `present` lacks of `released`. Anything may be added, and None asks only that a key is there."""
    if isinstance(released, dict) and isinstance(present, dict):
        return [
            loss
            for key, value in released.items()
            for loss in (lost(value, present[key], f"{path}/{key}") if key in present else [f"{path}/{key}"])
        ]
    if path.endswith("/at least"):
        holds = present >= released
    elif path.endswith("/at most"):
        holds = present <= released
    else:
        holds = released in (None, present)
    return [] if holds else [f"{path}: {released!r} became {present!r}"]
