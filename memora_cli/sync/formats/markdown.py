"""Markdown that people wrote: a memory for each topic of a rules file, each decision and each lesson."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from memora_cli.errors import InputError
from memora_cli.fields import clean_fields, quoted
from memora_cli.memory import FIELDS, MemoryType, Notify, Scope, Status, union
from memora_cli.sync.formats import decisions, front_matter, lessons
from memora_cli.sync.formats.records import LINKS, Record, by_field, split_list, with_lists
from memora_cli.sync.formats.sections import MarkdownSection, sections, topics
from memora_cli.text.safe import one_line
from memora_cli.text.secrets import redact
from memora_cli.text.uris import slug

_SLUG_COLUMNS = 40
_HEADING_CHARS = 1000
_SENTENCE_BYTES = 20
_FIELD_CHARS = 10_000
"""Front matter goes to every memory of its file, so one long value would be stored many times."""
_MOST_GLOBS = 200
_UNSET: tuple[object, ...] = ("", "null", "~", [], None)
_GLOB_KEYS = ("paths", "globs", "glob", "applyto", "filematchpattern")
_ALWAYS = {("alwaysapply", "true"), ("alwaysapply", "yes"), ("trigger", "always_on"), ("inclusion", "always")}
_WINDSURF_TRIGGERS = ("always_on", "glob", "manual", "model_decision")
_RULES_NAME = (
    r"(?i)(?:^|/)(?:claude|agents?|gemini|qwen)(?:\.\w+)?$|rules/|\.\w*rules$|(?:copilot-|\.)instructions$"
)
"""Such a file holds standing rules, even where one is written as a problem and its solution."""
_IMPORT = r"(?<![^\s(（：，*])@((?:\\ |[^\s`'\"()（）<>*,;，。；])+)"
_IMPORT_LINE = re.compile(
    r"(?im)(?<![:：]\n)^(?:[-*] )?@(?:\S|\\ )*(?:\.(?:mdc?|markdown|txt)|readme)[ \t]*$\n?"
)


def read_markdown(text: str, name: str, left_out: Notify) -> Iterator[Record]:
    """Yield a file's memories. `name` stands for it in their URIs, and `left_out` is told what is unused."""
    keys, body, prose = front_matter.split(text)
    typed = {key.lower(): value for key, value in keys.items() if value not in _UNSET}
    keys = by_field(typed)
    given = _fields(keys, dict(zip(keys, typed, strict=False)), left_out)
    if isinstance(keys.get("content"), str) and _has_words(keys["content"]):
        body = f"{body}\n\n{keys['content']}" if body.strip() else keys["content"]
    found = list(sections(body))
    if not any(section.text or _has_words(" ".join(section.path[-1:])) for section in found):
        body = f"{body.strip()}\n\n{keys.get('description') or prose or given.get('title', '')}".strip()
        found = list(sections(body))
    if not any(section.text or section.path for section in found):
        return
    if given.get("type") == MemoryType.DECISION or decisions.is_record(found, name, keys.get("status")):
        decision: dict[str, Any] = {"type": MemoryType.DECISION}
        if date := decisions.date_of(found):
            decision["event_at"] = date
        if decisions.says_retired(decisions.status_lines(found)):
            decision["status"] = Status.ARCHIVED
        yield Record(1, _whole(body, found, f"decision://{name}") | decision | given)
    elif "uri" in given:
        yield Record(1, _whole(body, found, given["uri"]) | given)
    elif not re.search(_RULES_NAME, name) and lessons.is_one(found, name, keys):
        lesson = lessons.Lesson(lessons.title_of(found), found)
        fields = {"uri": f"lesson://{name}", "title": one_line("".join(lesson.path)[:_HEADING_CHARS])}
        yield from _lesson(lesson, name, keys, fields | given)
    else:
        yield from _by_topic(found, name, given, left_out)


def imports_in(text: str) -> list[str]:
    """Return the paths that a text names as `@path` outside code. Some may be people or packages."""
    if "@" not in text:
        return []
    paths = []
    for section in sections(front_matter.split(text).body):
        for block in section.blocks:
            prose = re.sub(r"(?s)(```|~~~).*?(?:\1|$)|`[^`\n]*`", " ", block)
            paths += re.findall(_IMPORT, prose)
    return list(dict.fromkeys(path.partition("#")[0].rstrip(".:!?").replace("\\ ", " ") for path in paths))


def _fields(keys: Mapping[str, Any], spelled: Mapping[str, str], left_out: Notify) -> dict[str, Any]:
    """Return the fields that front matter gives. It is other tools' too, so no value stops the file."""
    given = {name: value for name, value in keys.items() if name in FIELDS and name not in ("id", "content")}
    is_own = bool(re.fullmatch(r"(?!https?:|file:)[^\s:/]+://\S+", str(given.get("uri"))))
    if given.pop("guard", "false") not in ("false", False):
        left_out("guard, which no front matter can set. `memora update URI --guard` does.")
    for name in (*Scope._fields, "conversation"):
        if not is_own and given.pop(name, None):
            left_out(f'the key "{name}", which counts only in a file with a memora uri.')
    if given.get("trigger") in _WINDSURF_TRIGGERS:
        del given["trigger"]
    given = _in_our_words(keys) | given
    if globs := [glob for key in _GLOB_KEYS for glob in _globs(keys.get(key))]:
        given["paths"] = globs
    if decisions.says_retired([str(given.get("status"))]) or keys.keys() & {"superseded_by", "superseded-by"}:
        given["status"] = Status.ARCHIVED
    if given.get("type") == "feedback":  # what Claude Code calls a user's correction
        given["type"] = MemoryType.PREFERENCE
    fields = {LINKS: keys[LINKS]} if is_own and LINKS in keys else {}
    for name, value in given.items():
        try:
            if not is_own and len(str(value)) > _FIELD_CHARS:
                raise InputError(f"{name} is longer than {_FIELD_CHARS:,} characters.")
            fields |= clean_fields(with_lists({name: value}))
        except InputError as error:
            if name not in ("type", "status"):  # every tool has its own words for these
                left_out(f'the key "{spelled.get(name, name)}": {str(error).removeprefix(f"{name}: ")}')
    return fields


def _in_our_words(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that agents' own keys stand for."""
    nested = keys["metadata"] if isinstance(keys.get("metadata"), dict) else {}
    fields = {"title": keys.get("name"), "trigger": keys.get("description"), "type": nested.get("type")}
    fields = {name: value for name, value in fields.items() if value}
    if any(str(keys.get(key)).lower() == word for key, word in _ALWAYS):
        fields["priority"] = 0
    return fields


def _globs(value: object) -> Iterator[str]:
    """Yield gitignore-style globs from a list or a text, with each `{a,b}` spelled out."""
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, str):
            continue
        # An unquoted `[*.ts, *.js]` is not YAML, so it arrives as text.
        text = item.partition(" #")[0].strip()
        text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        waiting = [str(glob).strip("'\" ") for glob in reversed(split_list("paths", text[:_FIELD_CHARS]))]
        for _ in range(_MOST_GLOBS):
            if not waiting:
                break
            glob = waiting.pop()
            if braces := re.search(r"\{([^{}]*,[^{}]*)\}", glob):
                before, after = glob[: braces.start()], glob[braces.end() :]
                waiting += [before + choice.strip() + after for choice in reversed(braces[1].split(","))]
            elif glob:
                yield glob
        yield from waiting


def _whole(text: str, found: Sequence[MarkdownSection], uri: str) -> dict[str, Any]:
    title = next((one_line(section.path[0]) for section in found if section.path), None)
    content = "\n".join(line.rstrip() for line in text.split("\n"))
    return {"uri": uri, "title": title, "content": content}


def _by_topic(
    found: Sequence[MarkdownSection], name: str, given: Mapping[str, Any], left_out: Notify
) -> Iterator[Record]:
    # A heading that stands over the whole file says nothing that the file's name doesn't.
    skipped = len(lessons.title_of(found))
    uses: Counter[str] = Counter()

    def named(domain: str, path: Sequence[str]) -> dict[str, Any]:
        """Return the URI and the title that some headings give, and their date."""
        headings = [one_line(heading[:_HEADING_CHARS]) for heading in path]
        names = (slug(redact(heading).text, _SLUG_COLUMNS) or "_" for heading in headings[skipped:])
        uri = "/".join([f"{domain}://{name}", *names])
        uses[uri] += 1
        if uses[uri] > 1:
            uri += f"~{uses[uri]}"
        fields: dict[str, Any] = {"uri": uri, "title": _title(given.get("title") or "", headings)}
        return fields | {"event_at": date} if (date := lessons.date_of(headings)) else fields

    logged, found = lessons.in_log(found, name)
    for lesson in logged:
        domain = "note" if re.search(_RULES_NAME, name) else "lesson"
        yield from _lesson(lesson, name, {}, {**given, **named(domain, lesson.path)})
    filled = {section.path for section in found if section.text}
    parents = {lesson.path[:depth] for lesson in logged for depth in range(len(lesson.path))}
    seen: set[tuple[tuple[str, ...], str]] = set()
    for section, following in zip_longest(found, found[1:]):
        parts = topics(section)
        is_parent = following and following.path[: len(section.path)] == section.path
        if section.path and not parts and not is_parent and section.path not in parents:
            parts = _heading_as_rule(section.path[-1], left_out, is_label=section.path in filled)
        if not parts or (section.path, section.text) in seen:
            continue
        seen.add((section.path, section.text))
        own = named("note", section.path)
        if decisions.is_retired_entry(section, name):
            own["status"] = Status.ARCHIVED
        for number, part in enumerate(parts, 1):
            # An imported file is read by itself, and the line that names it tells an agent nothing.
            content = part if "```" in part else _IMPORT_LINE.sub("", part).strip()
            if content:
                address = f"{own['uri']}#{number}" if number > 1 else own["uri"]
                yield Record(section.line, {**given, **own, "uri": address, "content": content})


def _lesson(
    lesson: lessons.Lesson, name: str, keys: dict[str, Any], given: Mapping[str, Any]
) -> Iterator[Record]:
    """Yield a lesson's memory, unless it is all scaffolding."""
    own = lessons.fields_of(lesson, name, keys)
    lists = {field: union(given.get(field, ()), own[field]) for field in ("tags", "examples")}
    if own["content"]:
        yield Record(lesson.sections[0].line, {**own, **given, **lists})


def _has_words(text: str) -> bool:
    """Tell whether a text has more than one word, taking two Chinese characters for one."""
    return len(re.findall(r"[\u3040-\u9fff]{1,2}|[^\W\d_]+", text[:100])) > 1


def _title(above: str, headings: Sequence[str]) -> str:
    is_repeated = headings and slug(above, _HEADING_CHARS) == slug(headings[0], _HEADING_CHARS)
    return " > ".join(dict.fromkeys(filter(None, ["" if is_repeated else above, *headings])))


def _heading_as_rule(heading: str, left_out: Notify, *, is_label: bool) -> list[str]:
    """Return a heading with nothing under it as a rule, unless it is short and merely a label.

    One word is a label, as in `Notes`, and so is a heading that has text elsewhere in the file.
    """
    if len(heading.encode()) > _SENTENCE_BYTES or (_has_words(heading) and not is_label):
        return [heading]
    if not is_label:
        left_out(f"the heading {quoted(heading)}, which has nothing under it.")
    return []
