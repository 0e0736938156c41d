"""One memory as a file to edit by hand: its fields as front matter, then its text."""

import re
from pathlib import Path
from typing import Any

import yaml

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields
from memora_cli.files import as_text
from memora_cli.formats.records import with_lists
from memora_cli.memory import Memory
from memora_cli.store.versions import BOOKKEEPING


def form_of(memory: Memory) -> str:
    fields = {
        name: value for name, value in memory.to_json().items() if name not in (*BOOKKEEPING, "content")
    }
    blanks = {name: "" for name, value in fields.items() if value is None}
    front = yaml.safe_dump(
        fields | blanks,
        allow_unicode=not re.search(
            "[\x85\u2028\u2029]",
            "".join(map(str, [memory.title, memory.trigger, *memory.tags, *memory.facts])),
        ),
        sort_keys=False,
        default_flow_style=None,
    )
    return f"---\n{front}---\n{memory.content}\n"


def changes_in(path: Path, memory: Memory) -> dict[str, Any]:
    """Only the fields that differ, so that what someone else changed meanwhile stays."""
    parts = re.fullmatch(
        r"---\n(.*?\n)---[ \t]*\n(.*)", as_text(path.read_bytes(), str(path), lambda notice: None), re.DOTALL
    )
    if not parts:
        raise InputError("the fields must stay between two lines of ---, above the text.")
    try:
        given = {**yaml.load(parts[1], yaml.BaseLoader), "content": parts[2]}
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        cause = getattr(error, "problem", None) or "they are not keys and values"
        raise InputError(f"the fields are not valid YAML: {cause}.") from None
    return {
        name: value
        for name, value in clean_fields(with_lists(given)).items()
        if value != getattr(memory, name)
    }
