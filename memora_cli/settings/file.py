"""Changing the settings file while keeping its comments and layout."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.exceptions import TOMLKitError

from memora_cli.errors import SettingsError, StoreError
from memora_cli.files import write_text
from memora_cli.settings.fields import Value
from memora_cli.settings.load import read_text, read_values, values_in


def write_values(path: Path, values: Mapping[str, Value | None]) -> None:
    """Set all the keys or none of them. A value of None removes its key."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            text, expected = read_text(path), read_values(path)
            for key, value in values.items():
                expected[key] = value
                if value is None:
                    del expected[key]
                text = _first_that_says(expected, _spellings(text, key, value), key)
            write_text(path, text)
    except StoreError as error:
        raise SettingsError(str(error)) from None
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}. It is unchanged.") from None


def _spellings(text: str, key: str, value: Value | None) -> Iterator[str]:
    document = tomlkit.parse(text)
    with suppress(TOMLKitError):
        _assign(document, key, value)
        yield tomlkit.dumps(document)
    if value is not None:
        # Among dotted keys, the header that tomlkit adds can capture the keys that follow it.
        table, _, name = key.rpartition(".")
        yield f"{text.rstrip()}\n\n[{table}]\n{name} = {tomlkit.item(value).as_string()}\n"
        yield f"{key} = {tomlkit.item(value).as_string()}\n{text}"


def _first_that_says(expected: Mapping[str, object], texts: Iterator[str], key: str) -> str:
    for text in texts:
        with suppress(ValueError):
            if repr(sorted(values_in(text).items())) == repr(sorted(expected.items())):  # nan is not nan
                return text
    raise SettingsError(f"{key} cannot be changed in a file laid out like this. Run `memora config edit`.")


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
