"""The keys above a Markdown text. Many tools write them, and often not as valid YAML."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

import yaml

from memora_cli.errors import InputError
from memora_cli.memory import MAX_TEXT_BYTES
from memora_cli.sync.formats.records import field_named

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
"""A base loader keeps `no` and `1.10` as they were typed."""
_MOST_ALIASES = 8
_MOST_DEPTH = 16
_MOST_DOTS = 500
_OPENING = re.compile(r"\s*(---|\+\+\+)(?:ya?ml|toml|json)?[ \t]*\n")
_CLOSING = {"---": re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.M), "+++": re.compile(r"^\+\+\+[ \t]*$", re.M)}
_KEY = re.compile(r"""["']?([\w$@][\w$. -]{0,60}?)["']? ?(?::(?!//)|：)(.*)""")
_TEMPLATE = ("{{", "{%", "<%")
_PROSE_KEYS = ("description", "title", "name", "trigger")
_SENTENCE = re.compile(r"\w[.!?](?:\s|$)|[。！？]|[\u4e00-\u9fff]{6}|\w (?:\S{1,30} ){4}")
_PHRASE = re.compile(r"[^\W\d] [^\W\d]|[\u4e00-\u9fff]{4}")


class FrontMatter(NamedTuple):
    keys: dict[str, Any]
    body: str
    """The text without the keys. Blank lines stand for them, so that line numbers hold."""
    prose: str = ""
    """The lines of the keys whose values are sentences."""


class _Entry(NamedTuple):
    key: str | None
    """None for a line that belongs to no key."""
    lines: list[str]


def split(text: str) -> FrontMatter:
    """Part a text's front matter from its body. What may be prose stays in the body."""
    keys: dict[str, Any] = {}
    kept, prose, position = [], [], 0
    # One tool may put its block above another's.
    while (block := _block(text, position)) and (found := _read(block[0])):
        _, start, end = block
        keys = found.keys | keys
        kept += ["\n" * text.count("\n", position, start), found.body]
        prose.append(found.prose)
        position = end
        if found.body.strip():
            break
    return FrontMatter(keys, "".join([*kept, text[position:]]), "".join(prose).strip())


def split_own(text: str) -> FrontMatter:
    """Read a file that memora wrote for editing. It has one block, and what is unclear there is an error."""
    source, start, end = _own_block(text)
    if isinstance(keys := _yaml(source), dict):
        return FrontMatter(keys, text[end:])
    keys, line = {}, text.count("\n", 0, start) + 1
    for key, lines in _entries(source):
        is_open = key and re.match(r"""[^:]*:\s*["'[{]""", lines[0]) and not _yaml("\n".join(lines))
        if is_open or key in keys or not (key or _is_markup(lines[0])):
            raise InputError(f"the fields are not valid YAML at line {line}: {lines[0].strip()[:40]}.")
        if key:
            keys[key] = _value(key, lines)
        line += len(lines)
    return FrontMatter(keys, text[end:])


def replaced(text: str, entries: Mapping[str, str], body: str | None) -> str:
    """Return one of memora's own files with these keys replaced or added, and perhaps its body."""
    source, start, end = _own_block(text)
    front, missing = [], dict(entries)
    for key, lines in _entries(source):
        written = "".join(line + "\n" for line in lines)
        if key and key in entries:
            gap = sum(1 for _ in takewhile(_is_markup, reversed(lines[1:])))
            written = missing.pop(key, "") + "".join(line + "\n" for line in lines[len(lines) - gap :])
        front.append(written)
    front += [f"\n{entry}" for entry in missing.values()]
    rest = text[end:] if body is None else f"\n{body}"
    return "".join([text[:start], *front, text[start + len(source) : end], rest])


def _own_block(text: str) -> tuple[str, int, int]:
    if block := _block(text, 0):
        return block
    raise InputError("the fields must stay between two lines of ---, above the text.")


def _block(text: str, position: int) -> tuple[str, int, int] | None:
    """Return what stands between the fences, where that starts, and where the closing fence ends."""
    opening = _OPENING.match(text, position)
    closing = opening and _CLOSING[opening[1]].search(text, opening.end())
    if not (opening and closing):
        return None
    return text[opening.end() : closing.start()], opening.end(), closing.end()


def _read(source: str) -> FrontMatter | None:
    """Return None for a block that holds no keys, such as prose between two rules."""
    if len(source) > MAX_TEXT_BYTES:
        raise InputError("has front matter over the limit of 1 MB. Shorten it.")
    blank = "\n" * source.count("\n")
    if not source.strip():
        return FrontMatter({}, blank)
    with suppress(ValueError, RecursionError):
        # A key of many dotted parts takes tomllib quadratic time.
        if source.count(".") < _MOST_DOTS and (table := tomllib.loads(source)):
            return FrontMatter(table, blank)
    whole = _yaml(source)
    whole = whole if isinstance(whole, dict) else {}
    entries = list(_entries(source))
    said = [entry for entry in entries if entry.key or not _is_markup(entry.lines[0])]
    if not said or said[0].key is None:
        return FrontMatter(whole, blank) if whole and source.lstrip().startswith("{") else None
    # Where no key is a program's, the fences may be mere rules around a line such as `Note: use tabs`.
    reads_as_text = _SENTENCE if any(key and not _is_label(key) for key, _ in said) else _PHRASE
    texts = {
        entry.lines[0]
        for entry in said
        if entry.key is None or (_is_label(entry.key) and reads_as_text.search("\n".join(entry.lines)))
    }
    keys, body, prose = {}, [], []
    for key, lines in entries:
        written = "".join(line + "\n" for line in lines)
        is_text = lines[0] in texts if key else bool(texts)
        body.append(written if is_text else "\n" * len(lines))
        if key and not is_text:
            keys[key] = whole[key] if key in whole and key not in _PROSE_KEYS else _value(key, lines)
            prose.append(written if _SENTENCE.search(written) else "")
    return FrontMatter(keys, "".join(body), "".join(prose))


def _is_markup(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", *_TEMPLATE))


def _is_label(key: str) -> bool:
    """Tell `Important: never push.` from a key, which programs spell in lower case."""
    return not (key[0].islower() or key.lower() in _PROSE_KEYS or field_named(key))


def _entries(source: str) -> Iterator[_Entry]:
    """Yield each key with the lines of its value, and each other line by itself."""
    entry = None
    lines = source.split("\n")[:-1]
    margin = re.match(r"\n*([ \t]*)", source)
    for line in lines:
        line = line.removeprefix(margin[1] if margin else "")
        if entry and entry.key and _continues(entry.lines, line):
            entry.lines.append(line)
            continue
        if entry:
            yield entry
        key = _KEY.fullmatch(line)
        entry = _Entry(key[1] if key else None, [line])
    if entry:
        yield entry


def _continues(lines: list[str], line: str) -> bool:
    """Tell whether a line belongs to the value of the key above it."""
    if not line.strip() or line.startswith((" ", "\t", "]", "}")):
        return True
    is_list = lines[0].partition(" #")[0].rstrip().endswith((":", "："))
    return is_list and (line.startswith("- ") or (line.startswith("#") and bool(lines[-1].strip())))


def _value(key: str, lines: list[str]) -> Any:
    """Read one key's value as YAML or, failing that, as it was typed."""
    first = _KEY.fullmatch(lines[0])
    typed = [line.strip() for line in [first[2] if first else "", *lines[1:]] if line.strip()]
    # YAML would cut `Fix issue #12` at the hash, and make a list of `[WIP]`.
    is_plain_prose = key in _PROSE_KEYS and typed and not typed[0].startswith(("'", '"', "|", ">"))
    if not is_plain_prose:
        loaded = _yaml("\n".join([f"key: {first[2] if first else ''}", *lines[1:], ""]))
        if isinstance(loaded, dict) and list(loaded) == ["key"]:
            return loaded["key"]
        items = [line for line in typed if not line.startswith("#")]
        if all(line.startswith("- ") for line in items):
            return [_unquoted(line[2:]) for line in items]
    return _unquoted(" ".join(typed))


def _unquoted(text: str) -> str:
    """Return a value without the quotes around it."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _yaml(source: str) -> Any:
    """Return None for what is not YAML, and for aliases and nesting that would take all the memory."""
    aliases = depth = 0
    try:
        for event in yaml.parse(source, _LOADER):
            aliases += isinstance(event, yaml.AliasEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if aliases > _MOST_ALIASES or depth > _MOST_DEPTH:
                return None
        return yaml.load(source, _LOADER)
    except (yaml.YAMLError, ValueError):
        return None
