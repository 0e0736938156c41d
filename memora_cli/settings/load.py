"""Reading settings from the file, the environment and flags."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import InputError, SettingsError
from memora_cli.files import as_text, unheard
from memora_cli.settings.fields import Value
from memora_cli.settings.schema import KEYS, Settings, known, parse
from memora_cli.text.commands import command

ENV_PREFIX = "MEMORA_"


class Loaded(NamedTuple):
    settings: Settings
    sources: dict[str, str]
    """Where each value that isn't a default came from: the file, a variable's name, or --set."""
    problems: list[str]
    """Values that could not be used. Everything else is in `settings` all the same."""
    notices: list[str]


def load(
    path: Path, overrides: Mapping[str, object] | None = None, environ: Mapping[str, str] = os.environ
) -> Loaded:
    """Return the settings: defaults, then the file, then variables, then `overrides`."""
    values: dict[str, Value] = {"worker.enabled": False} if environ.get("CI") else {}
    sources = dict.fromkeys(values, "CI")
    problems: list[str] = []
    notices: list[str] = []
    try:
        in_file = read_values(path)
    except SettingsError as error:
        in_file = {}
        problems.append(str(error))
    given = [("file", key, raw) for key, raw in in_file.items()]
    for name, raw in environ.items():
        if name.startswith(ENV_PREFIX) and "__" in name:
            given.append((name, name.removeprefix(ENV_PREFIX).lower().replace("__", "."), raw))
    given += [("--set", known(key), raw) for key, raw in (overrides or {}).items()]
    for source, key, raw in given:
        try:
            values[key] = parse(key, raw)
            sources[key] = source
        except SettingsError as error:
            where = path if source == "file" else source
            if key not in KEYS:  # perhaps a later version's, so no reason to stop
                notices.append(f"{where}: {error}")
            else:
                fix = f" Run `{command('config', 'set', key, 'VALUE')}`." if source == "file" else ""
                problems.append(f"{where}: {error}{fix}")
    settings = Settings(values)
    try:
        settings.changed({})
    except SettingsError as error:
        problems.append(str(error))
    return Loaded(settings, sources, problems, notices)


def read_text(path: Path) -> str:
    """Return the settings file's text, which is empty where there is no file."""
    try:
        return as_text(path.read_bytes(), str(path), unheard)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise SettingsError(
            f"cannot read {path}: {error.strerror}. Check --config and MEMORA_HOME."
        ) from None
    except InputError:
        raise SettingsError(f"{path} is not text. Save it as UTF-8, or remove it.") from None


def read_values(path: Path) -> dict[str, Any]:
    """Return the file's values by dotted key, unchecked."""
    text = read_text(path)
    try:
        return values_in(text) if text else {}
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}. Run `memora config edit`.") from None


def values_in(text: str) -> dict[str, Any]:
    import tomllib

    return dict(_flatten(tomllib.loads(text)))


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict) and prefix + name not in KEYS:
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
