"""Changing the settings file while keeping its comments and layout."""

import os
import tempfile
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock

from memora_cli.errors import SettingsError
from memora_cli.settings.fields import Value
from memora_cli.settings.load import read_text, read_values


def write_values(path: Path, values: Mapping[str, Value | None]) -> None:
    """Set all the keys or none of them. A value of None removes its key."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            read_values(path)  # refuses a file that isn't TOML
            document = tomlkit.parse(read_text(path))
            for key, value in values.items():
                _assign(document, key, value)
            replace_text(path, tomlkit.dumps(document))
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}. It is unchanged.") from None


def replace_text(path: Path, text: str) -> None:
    """Write a file whole or not at all, through a symbolic link if it is one, keeping its permissions."""
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _assign(table: MutableMapping[str, Any], key: str, value: Value | None) -> None:
    section, dot, rest = key.partition(".")
    if key in table or not dot:  # a whole dotted key may stand in quotes
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    elif section in table or value is not None:
        if section not in table:
            inline = isinstance(table, tomlkit.items.InlineTable)
            table[section] = tomlkit.inline_table() if inline else tomlkit.table(is_super_table="." in rest)
        if not isinstance(table[section], MutableMapping):
            raise SettingsError(f"{section} must be a table in the settings. Run `memora config edit`.")
        _assign(table[section], rest, value)
