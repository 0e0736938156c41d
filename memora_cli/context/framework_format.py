"""Reading a prompt framework: the rules, and the order of a request's parts, written in TOML."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.store import frameworks
from memora_cli.store.conversations import Scene
from memora_cli.store.database import Database
from memora_cli.store.frameworks import FrameworkTarget, FrameworkVersion

_TRUSTED = ("agent_persona", "user_persona", "state", "time")
"""The regions that may speak as the system. Recalled or foreign text never does."""

_MATERIAL = ("other_scene", "documents", "facts", "extra")
_CONVERSATION = ("history", "input")
_VARIABLES = ("agent", "user", "scene", "conversation", "date")
_VARIABLE = r"\{\{\s*(\w+)\s*\}\}"
_CHOICES = {
    "region": (*_TRUSTED, *_MATERIAL, *_CONVERSATION),
    "role": ("system", "user", "assistant"),
    "scene": tuple(Scene),
}
_EXAMPLE = "`memora context framework show 0` prints one to start from."


class FrameworkBlock(NamedTuple):
    """A text of the framework's own, or the place of a region."""

    name: str = ""
    role: str = "user"
    text: str = ""
    region: str | None = None
    scene: str | None = None
    enabled: bool = True


def built_in() -> FrameworkVersion:
    source = Path(__file__).with_name("default_framework.toml").read_text("utf-8")
    return FrameworkVersion(version=0, agent=None, scene=None, at=None, source=source)


def in_force(db: Database, target: FrameworkTarget) -> FrameworkVersion:
    return frameworks.in_force(db, target) or built_in()


def for_scene(edition: FrameworkVersion, scene: str, variables: Mapping[str, str]) -> list[FrameworkBlock]:
    """Return the blocks that apply, with their variables filled in once."""
    return [
        block._replace(text=re.sub(_VARIABLE, lambda match: variables[match[1]], block.text).strip())
        for block in _applying(parse(edition.source), scene)
    ]


def parse(source: str) -> list[FrameworkBlock]:
    """Return a framework's blocks. Raise InputError with what is wrong with it."""
    try:
        document = tomllib.loads(source)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"the framework is not valid TOML: {error}. {_EXAMPLE}") from None
    tables = document.pop("block", None)
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"a framework is a list of [[block]] tables, and nothing else. {_EXAMPLE}")
    blocks = []
    for number, table in enumerate(tables, 1):
        if problem := _key_problem(table) or _block_problem(table):
            raise InputError(f"block {number} of the framework: {problem}.")
        defaults = {"name": f"block {number}", "role": "user" if "region" in table else "system"}
        blocks.append(FrameworkBlock(**(defaults | table)))
    for scene in Scene:
        if problem := _order_problem([block.region for block in _applying(blocks, scene) if block.region]):
            raise InputError(f"in the {scene} scene, the framework {problem}.")
    return blocks


def _applying(blocks: Sequence[FrameworkBlock], scene: str) -> list[FrameworkBlock]:
    return [block for block in blocks if block.enabled and block.scene in (None, scene)]


def _key_problem(table: Mapping[str, Any]) -> str | None:
    for key, value in table.items():
        if key not in FrameworkBlock._fields:
            return f"there is no key {key}; the keys are {', '.join(FrameworkBlock._fields)}"
        if not isinstance(value, bool if key == "enabled" else str):
            return f"{key} must be {'true or false' if key == 'enabled' else 'text in quotes'}"
        if key in _CHOICES and value not in _CHOICES[key]:
            return f"{key} must be one of {', '.join(_CHOICES[key])}, not {value!r}"
    return None


def _block_problem(table: Mapping[str, Any]) -> str | None:
    region, text = table.get("region"), table.get("text")
    if region is None and text is None:
        return "it needs a text or a region"
    if region and region not in _TRUSTED and table.get("role", "user") != "user":
        return f"{region} is never sent as {table['role']}, so take its role away"
    if region in _CONVERSATION and text:
        return f"{region} takes no text, so give the text a block of its own"
    if unknown := [name for name in re.findall(_VARIABLE, text or "") if name not in _VARIABLES]:
        return f"there is no variable {unknown[0]}; the variables are {', '.join(_VARIABLES)}"
    return None


def _order_problem(regions: Sequence[str]) -> str | None:
    if "input" not in regions:
        return 'needs a block with region = "input"'
    region, times = Counter(regions).most_common(1)[0]
    if times > 1:
        return f"has {region} {times} times; keep one"
    if "history" in regions[regions.index("input") :]:
        return "must have history before input"
    return None
