"""Markdown that people wrote: a rules file gives a memory a topic, a decision record gives one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields
from memora_cli.formats.records import Record, by_field
from memora_cli.formats.sections import MarkdownSection, sections, topics
from memora_cli.memory import FIELDS, MemoryType, Status
from memora_cli.text.dates import parse_time
from memora_cli.text.secrets import redact
from memora_cli.text.uris import slug

PART = "#"
"""Stands between a section's URI and the number of its second or later part."""

_SLUG_COLUMNS = 40
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n((?:#.*\n)*[\w\"'-]+ ?:.*\n(?:.*\n)*?)(?:---|\.\.\.)[ \t]*$", re.M)
_DECISION = r"(?:the )?decision(?: outcome)?|决策|决定|決策|決定"
_AROUND_DECISION = r"context.*|status|consequences|背景|上下文|状态|狀態|后果|後果"
_RETIRED = r"\b(?:superseded|deprecated|rejected|obsolete)\b|弃用|棄用|废弃|已取代|被.*取代|已拒绝"


def read_markdown(text: str, name: str) -> Iterator[Record]:
    """`name` stands for the file in its memories' URIs."""
    given: dict[str, Any] = {}
    if front := _FRONT_MATTER.match(text):
        try:
            given = _front_matter(front[1])
        except InputError as error:
            yield Record(1, problem=str(error))
            return
        text = "\n" * front[0].count("\n") + text[front.end() :]
    found = list(sections(text))
    if not any(section.text or section.path for section in found):
        return
    if _is_decision(found) or str(given.get("type")).upper() == MemoryType.DECISION:
        yield Record(1, _whole(text, found, f"decision://{name}") | _decision(text, found) | given)
    elif "uri" in given:
        yield Record(1, _whole(text, found, given["uri"]) | given)
    else:
        yield from _by_topic(found, f"note://{name}", given)


def _front_matter(source: str) -> dict[str, Any]:
    """The keys that are fields. Other tools put theirs here too, and their own words for type and status."""
    import yaml

    try:
        # Cursor writes its globs unquoted, which isn't YAML. BaseLoader keeps `no` and `1.10` as typed.
        loaded = by_field(yaml.load(re.sub(r"(?m)^globs:.*\*.*", "", source), yaml.BaseLoader) or {})
    except (yaml.YAMLError, RecursionError, AttributeError) as error:
        cause = getattr(error, "problem", None) or "it is not a list of keys and values"
        raise InputError(
            f"the front matter is not valid YAML: {cause}. Put quotes around the value."
        ) from None
    given = {
        name: value for name, value in loaded.items() if name in FIELDS and value not in ("", "null", "~")
    }
    if description := loaded.get("description"):
        given.setdefault("trigger", description)
    if isinstance(status := given.get("status"), str) and re.search(_RETIRED, status.lower()):
        given["status"] = Status.ARCHIVED
    for name in given.keys() & {"type", "status"}:
        try:
            clean_fields({name: given[name]})
        except InputError:
            del given[name]
    return {name: value for name, value in given.items() if name not in ("id", "content")}


def _heading(section: MarkdownSection) -> str:
    return section.path[-1].strip("*:： ").lower() if section.path else ""


def _is_decision(found: Sequence[MarkdownSection]) -> bool:
    decisions = sum(bool(re.fullmatch(_DECISION, _heading(section))) for section in found)
    return decisions == 1 and any(re.fullmatch(_AROUND_DECISION, _heading(section)) for section in found)


def _whole(text: str, found: Sequence[MarkdownSection], uri: str) -> dict[str, Any]:
    title = next((section.path[0] for section in found if section.path), None)
    content = "\n".join(line.rstrip() for line in text.split("\n"))
    return {"uri": uri, "title": title, "content": content}


def _decision(text: str, found: Sequence[MarkdownSection]) -> dict[str, Any]:
    fields: dict[str, Any] = {"type": MemoryType.DECISION}
    preamble = "\n".join(section.text for section in found[:2])
    if dated := re.search(r"(?im)^\W*(?:date|日期)\W*[:：][\s*]*(.+)", preamble):
        with suppress(InputError):  # a template's placeholder, which the content still shows
            fields["event_at"] = parse_time(dated[1])
    stated = re.findall(r"(?im)^\W*(?:status|状态)\W*[:：](.+)", preamble)
    stated += [section.text for section in found if _heading(section) in ("status", "状态", "狀態")]
    # A status section is a log, so its last line holds. A line with many slashes lists the choices.
    lines = [line for line in "\n".join(stated).lower().split("\n") if line.strip()]
    states = [
        line
        for line in lines
        if not re.search(r"[^\W\d] ?[/|] ?[^\W\d]+ ?[/|] ?[^\W\d]", line.split("](")[0])
    ]
    if states and re.search(_RETIRED, states[-1]):
        fields["status"] = Status.ARCHIVED
    return fields


def _by_topic(found: Sequence[MarkdownSection], root: str, given: dict[str, Any]) -> Iterator[Record]:
    # A heading that stands over the whole file says nothing that the file's name doesn't.
    skipped = int(len({section.path[0] for section in found if section.path}) == 1)
    seen: set[tuple[tuple[str, ...], str]] = set()
    uses: Counter[str] = Counter()
    for section, following in zip(found, [*found[1:], None], strict=True):
        parts = topics(section) or _bare_heading(section, following)
        if not parts or (section.path, section.text) in seen:
            continue
        seen.add((section.path, section.text))
        names = (slug(redact(heading).text, _SLUG_COLUMNS) or "_" for heading in section.path[skipped:])
        uri = "/".join([root, *names])
        uses[uri] += 1
        uri += f"~{uses[uri]}" if uses[uri] > 1 else ""
        title = " > ".join(dict.fromkeys(filter(None, [str(given.get("title", "")), *section.path])))
        for number, part in enumerate(parts, 1):
            own = {"uri": uri + (f"{PART}{number}" if number > 1 else ""), "title": title, "content": part}
            yield Record(section.line, given | own)


def _bare_heading(section: MarkdownSection, following: MarkdownSection | None) -> list[str]:
    """A heading with nothing under it is a rule in itself if it is as long as a sentence."""
    is_parent = following and following.path[: len(section.path)] == section.path
    return (
        [section.path[-1]] if section.path and not is_parent and len(section.path[-1].encode()) > 20 else []
    )
