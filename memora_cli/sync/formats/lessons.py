"""Lessons that people and agents wrote down: one in a file, or many in a log. Each is one memory."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from memora_cli.errors import InputError
from memora_cli.memory import Status, union
from memora_cli.sync.formats import decisions
from memora_cli.sync.formats.records import split_list
from memora_cli.sync.formats.sections import MarkdownSection
from memora_cli.text.dates import parse_time
from memora_cli.text.file_names import files_named
from memora_cli.text.passages import is_directive
from memora_cli.text.remedies import role_of
from memora_cli.text.safe import one_line
from memora_cli.text.secrets import redact

_FOLDER = r"(?i)(?:^|/)(?:\.learnings|docs/(?:solutions|learnings|lessons[-_]learned))/"
LOG_NAME = r"(?i)(?:^|/)(?:learnings|lessons(?:[-_]learned)?|errors|gotchas|(?:经验|教训|踩坑)[^/]*)$"

_CUE_KEYS = ("symptoms", "symptom", "applies_when", "error", "error_message", "error_messages", "症状")
_DATE_KEYS = ("date", "logged", "created", "日期", "时间", "记录时间")
_TAG_KEYS = ("tags", "area", "category", "标签", "分类")
_BOOKKEEPING = (*_DATE_KEYS, *_TAG_KEYS, "status", "priority", "severity", "author", "状态", "优先级", "作者")
_LABELLED = re.compile(r"(?m)^[-*_ ]*(\w[\w ]{0,20})[*_]*[:：][*_ ]*(.*)\n?")
_DATE = re.compile(r"(?<!\d)20\d\d(?:[-/.年]\d\d?[-/.月]\d\d?日?|[01]\d[0-3]\d)(?!\d)")
_OPENS_WITH_DATE = re.compile(rf"\W*(?:[A-Z]+-)?{_DATE.pattern}")

_FILES = r"(?:key|related|relevant|affected) files|files(?: changed| modified)?|(?:相关|关键|涉及)文件"
_SCAFFOLDING = (
    rf"{_FILES}|(?:original|user) (?:prompt|request)|metadata|related(?: issues| docs| links)?|see also"
    r"|references|sources|tags|table of contents|原始(?:提示词?|需求|请求)|元数据|参考(?:资料|链接)?|目录"
)
_CUES = r"symptoms?|when to apply|applies when|症状|现象|适用场景"
_PARTS = rf"{_SCAFFOLDING}|{_CUES}|summary|details|context|prevention|why.*|examples?|摘要|详情|背景|预防"
_LISTS_OF_RULES = r"do|don['’]?t|avoid|before|after|禁止|不要|不?推荐"
"""Under such headings each item stands alone, so they make no lesson."""
_ERROR = re.compile(
    r"^\S*\w(?:Error|Exception):|\bERR_\w+|\bE[A-Z]{4,}:|失败|无法|错误[:：]"
    r"|(?i:(?:^\W*|: )(?:error|fatal|panic|cannot|could not)\b)"
    r"|(?i:\b(?:failed to|failed:|unable to|not found|denied|refused|timed out|error$))"
)
_OUTPUT = re.compile(r"(?ms)^ *```(\w*)[^\n]*\n(.*?)^ *```")
_MOST_CUES, _CUE_CHARS = 12, 200

Headings = tuple[str, ...]


class Lesson(NamedTuple):
    path: Headings
    """The headings down to its own."""
    sections: list[MarkdownSection]


def is_one(found: Sequence[MarkdownSection], name: str, keys: dict[str, Any]) -> bool:
    """Tell whether a file is one lesson: by its front matter, its folder or its headings."""
    if any(keys.get(key) for key in _CUE_KEYS):
        return True
    if re.search(LOG_NAME, name):
        return False
    title = title_of(found)
    if title in _over_parts(found):
        return True
    if not re.search(_FOLDER, name):
        return False
    has_dated_title = any(_is_dated(section) for section in found if section.path == title)
    has_own_date = has_dated_title or _DATE.search(name) or keys.keys() & {"event_at", *_DATE_KEYS}
    return bool(has_own_date) or len(in_log(found, name)[0]) < 2


def in_log(found: Sequence[MarkdownSection], name: str) -> tuple[list[Lesson], list[MarkdownSection]]:
    """Return the lessons among a file's sections, and the sections that are left.

    A lesson is a heading over parts such as a problem and its solution or, in a log, whatever has a date.
    """
    title = title_of(found)
    heads = _over_parts(found) - {title}
    is_log = bool(re.search(LOG_NAME, name) or re.search(_FOLDER, name))
    if is_log:
        for section in found:
            is_under_day = section.path[1:] and _is_day(section.path[-2])
            if _is_dated(section) or (is_under_day and not _is_part(section)):
                heads.add(section.path)
        # A title, or a day with several lessons below it, is no lesson itself.
        parents = {head[:-1] for head in heads if head[1:]}
        heads -= {path for path in parents if path == title or _is_day(path[-1])}
    lessons: list[Lesson] = []
    rest = []
    for section in found:
        if lessons and section.path[: len(lessons[-1].path)] == lessons[-1].path != section.path:
            lessons[-1].sections.append(section)
        elif section.path in heads:
            lessons.append(Lesson(section.path, [section]))
        elif not (is_log and heads and _is_frame(section, title)):
            rest.append(section._replace(blocks=[]))
            for is_dated, blocks in groupby(section.blocks, lambda block: is_log and _is_dated_item(block)):
                if is_dated:
                    lessons += (_item(section, block) for block in blocks)
                else:
                    rest[-1].blocks.extend(blocks)
            if section.text and not rest[-1].text:
                rest.pop()
    return lessons, rest


def fields_of(lesson: Lesson, name: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Return a lesson's text without its scaffolding, and the date, tags and cues that it states."""
    stated = {key: str(keys[key]) for key in _DATE_KEYS if key in keys}
    cues = [cue for key in _CUE_KEYS for cue in _texts(keys.get(key))]
    files: list[str] = []
    lines: list[str] = []
    above: Headings = ()
    for section in lesson.sections:
        path, text = section.path[len(lesson.path) :], section.text
        is_scaffolding = any(_is(_SCAFFOLDING, heading) for heading in path)
        if is_scaffolding or not path:
            prose, fence, code = text.partition("```")
            stated |= _labels(prose)
            prose = _LABELLED.sub(lambda line: "" if _key(line) in _BOOKKEEPING else line[0], prose)
            text = (prose + fence + code).strip()
        if path and _is(_FILES, path[-1]):
            files += files_named(text)
        if path and _is(_CUES, path[-1]) and not cues:
            cues += re.findall(r"(?m)^[-*] +(.+)", text) or text.split("\n")[:1]
        if not is_scaffolding and (text or not _is_part(section)):
            for depth, heading in enumerate(path, 1):
                if path[:depth] != above[:depth]:
                    lines.append(f"{'#' * min(depth + 1, 6)} {heading}")
            lines.append(text)
            above = path
    content = "\n\n".join(filter(None, lines))
    tags = [tag for key in _TAG_KEYS for tag in split_list("tags", stated.get(key, ""))]
    cues += _error_lines("\n".join(section.text for section in lesson.sections))
    cues = [one_line(redact(cue).text, _CUE_CHARS) for cue in cues if cue.strip()]
    dates = [*(stated.get(key, "") for key in _DATE_KEYS), *reversed(lesson.path), name.rpartition("/")[2]]
    fields: dict[str, Any] = {"content": content, "tags": union(map(str, tags), files)}
    fields["examples"] = union(cues)[:_MOST_CUES]
    if date := next(filter(None, map(_date_in, dates)), None):
        fields["event_at"] = date
    if decisions.says_retired([stated.get("status", ""), stated.get("状态", "")]):
        fields["status"] = Status.ARCHIVED
    return fields


def title_of(found: Sequence[MarkdownSection]) -> Headings:
    """Return the path of the heading that stands over a whole file, which is empty if none does."""
    tops = {section.path[:1] for section in found if section.path}
    return tops.pop() if len(tops) == 1 else ()


def date_of(headings: Sequence[str]) -> datetime | None:
    """Return the date that opens the innermost of some headings which has one."""
    dated = [heading for heading in headings if _OPENS_WITH_DATE.match(heading)]
    return _date_in(dated[-1]) if dated else None


def _over_parts(found: Sequence[MarkdownSection]) -> set[Headings]:
    """Return the outermost headings over a solution and other parts of a lesson, and little else."""
    children = defaultdict(list)
    for section in found:
        if section.path and not _is(_LISTS_OF_RULES, section.path[-1]):
            children[section.path[:-1]].append(section)
    heads = set()
    for path, below in children.items():
        has_remedy = any(role_of(section.path[-1]) == "remedy" for section in below)
        if has_remedy and sum(map(_is_part, below)) > max(1, len(below) / 2):
            heads.add(path)
    return {path for path in heads if not any(path[:depth] in heads for depth in range(len(path)))}


def _is_frame(section: MarkdownSection, title: Headings) -> bool:
    """Tell whether a section of a log is scaffolding, or the introduction under its title."""
    if section.path == title:
        return not (is_directive(section.text) or re.search(r"(?m)^(?:[-*]|\d+\.) ", section.text))
    return any(_is(_SCAFFOLDING, heading) for heading in section.path)


def _is_dated(section: MarkdownSection) -> bool:
    if not section.path or _is_part(section):
        return False
    return bool(_DATE.search(section.path[-1]) or _labels(section.text).keys() & {*_DATE_KEYS})


def _is_day(heading: str) -> bool:
    return bool(_DATE.fullmatch(heading.strip("[] ")))


def _is_dated_item(block: str) -> bool:
    return block.startswith(("- ", "* ")) and bool(_OPENS_WITH_DATE.match(block))


def _item(section: MarkdownSection, block: str) -> Lesson:
    """Return a list item as a lesson, whose first words stand in for a heading."""
    path = (*section.path, one_line(redact(block[2:]).text, 60).rstrip("…"))
    return Lesson(path, [MarkdownSection(section.line, path, [block])])


def _is_part(section: MarkdownSection) -> bool:
    """Tell whether a heading names a part of a lesson, as `Solution` does, and not its subject."""
    heading = section.path[-1] if section.path else ""
    return _is(_PARTS, heading) or bool(role_of(heading) and not re.search(r"[:：—]\s*\w", heading))


def _is(names: str, heading: str) -> bool:
    return bool(re.fullmatch(rf"(?i)[\W\d_]*(?:{names})[\W_]*", heading[:100]))


def _key(line: re.Match[str]) -> str:
    return line[1].strip().lower().replace(" ", "_")


def _labels(text: str) -> dict[str, str]:
    return {_key(line): line[2].strip() for line in _LABELLED.finditer(text)}


def _texts(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _date_in(text: str) -> datetime | None:
    with suppress(InputError):
        return parse_time(date[0]) if (date := _DATE.search(text)) else None
    return None


def _error_lines(text: str) -> Iterator[str]:
    """Yield the error messages that a text quotes: in a program's output, or between backticks or quotes."""
    quotes = re.findall(r"`([^`\n]+)`|[\"“]([^\"”`\n]+)[\"”]", _OUTPUT.sub("", text))
    lines = [ticked or quoted for ticked, quoted in quotes]
    for language, output in _OUTPUT.findall(text):
        if language in ("", "text", "txt", "console", "log"):
            lines += output.split("\n")
    for line in map(str.strip, lines):
        if _ERROR.search(line[:_CUE_CHARS]) and len(line.encode()) >= 20:  # a shorter one could be anyone's
            yield line
