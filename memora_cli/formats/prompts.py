"""Files of JSON Lines that hold one prompt each."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memora_cli.errors import InputError
from memora_cli.files import as_text
from memora_cli.memory import Notify


def read_prompts(path: str, notify: Notify) -> list[str]:
    return [record["prompt"] for _, record in read_prompt_records(path, notify)]


def read_prompt_records(path: str, notify: Notify) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the place and object of each line with a prompt or an action. `-` is standard input."""
    name = "standard input" if path == "-" else path
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Check the path.") from None
    for number, line in enumerate(as_text(data, name, notify).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict) and record.keys() & {"file", "command", "error"}:
            record.setdefault("prompt", "")
        if not isinstance(record, dict) or not isinstance(record.get("prompt"), str):
            raise InputError(f'{name} line {number}: each line must be JSON like {{"prompt": "…"}}.')
        yield f"{name} line {number}", record
