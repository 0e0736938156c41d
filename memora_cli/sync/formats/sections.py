"""Cutting Markdown at its headings, and a long section between its blocks. A code fence is never cut."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

TOPIC_CHARS = 1200
"""A section longer than this is taken to hold more than one topic."""

_TAG = r"<(/?)(?!(?:details|summary|div|p|br|hr|pre|code|table|t[rdh]|thead|tbody|[uo]l|li|center)>)([\w-]+)>"
_TAG_LEVEL = 7
_GENERATED_TAG = r"<((?:[\w-]+[-_])?mem(?:ory|ories)?[-_]context|memora)(?: [^<>]*)?>"
_GENERATED_MARK = r"(?i)<!--(?=.*\b(?:start|begin)\b).*(?:generated|managed|\b(?:auto|mem|toc|gitnexus)\b)"
"""These open what another program writes into a file and keeps rewriting, such as its recent activity."""


class MarkdownSection(NamedTuple):
    line: int
    """Of its heading, counted from 1."""
    path: tuple[str, ...]
    """The headings above it, outermost first."""
    blocks: list[str]
    """Paragraphs, list items and fences, each with the blank lines after it."""

    @property
    def text(self) -> str:
        return "".join(self.blocks).strip()


class _Heading(NamedTuple):
    end: int
    level: float
    title: str | None
    """None for a closing tag."""


def sections(text: str) -> Iterator[MarkdownSection]:
    """Yield the sections in order. A tag on a line of its own, such as `<workflow>`, counts as a heading."""
    parser = MarkdownIt("commonmark", {"html": False}).disable("inline")
    lines = [line.rstrip() + "\n" for line in text.split("\n")]
    fenced: set[int] = set()
    for token in parser.parse(text):
        if token.type == "fence" and token.map:
            fenced.update(range(*token.map))
    _blank_generated(lines, fenced)
    _blank_comments(lines, fenced)
    headings = _take_tags(lines, fenced)
    starts = {0, len(lines), *headings, *(tag.end for tag in headings.values())}
    tokens = parser.parse("".join(lines))
    for index, token in enumerate(tokens):
        if token.map and (token.level == 0 or (token.level == 1 and token.type == "list_item_open")):
            starts.add(token.map[0])
            if token.type == "heading_open":
                headings[token.map[0]] = _Heading(token.map[1], int(token.tag[1]), tokens[index + 1].content)
                starts.add(token.map[1])
            elif token.type == "hr":
                lines[token.map[0]] = "\n"
    above: list[_Heading] = []
    section = MarkdownSection(1, (), [])
    for start, end in pairwise(sorted(starts)):
        if start in headings:
            yield section
            above = _below(above, headings[start])
            path = tuple(heading.title for heading in above if heading.title)
            section = MarkdownSection(start + 1, path, [])
        else:
            section.blocks.append("".join(lines[start:end]))
    yield section


def topics(section: MarkdownSection) -> list[str]:
    """Return the text in parts of about `TOPIC_CHARS`. A lead-in stays with what it introduces."""
    parts = [""]
    for block in _with_lead_ins(section.blocks):
        if len(parts[-1]) + len(block) > TOPIC_CHARS and len(parts[-1]) > TOPIC_CHARS // 8:
            parts.append("")
        parts[-1] += block
    return [part.strip() for part in parts if part.strip()]


def _with_lead_ins(blocks: list[str]) -> list[str]:
    joined: list[str] = []
    for block in blocks:
        is_code = block.lstrip().startswith(("```", "~~~"))
        has_room = joined and len(joined[-1]) < TOPIC_CHARS
        if has_room and (is_code or joined[-1].rstrip("*_\n").endswith((":", "："))):
            joined[-1] += block
        else:
            joined.append(block)
    return joined


def _below(above: list[_Heading], heading: _Heading) -> list[_Heading]:
    """Return the path after one more heading. Headings nest in an open tag, and a tag ends the last."""
    tag = next((index for index, outer in enumerate(above) if outer.level == _TAG_LEVEL), None)
    if heading.level == _TAG_LEVEL:
        return above[:tag] if heading.title is None else [*above[:tag], heading]
    kept = 0 if tag is None else tag + 1
    return [*above[:kept], *(outer for outer in above[kept:] if outer.level < heading.level), heading]


def _take_tags(lines: list[str], fenced: set[int]) -> dict[int, _Heading]:
    tags = {}
    for number, line in enumerate(lines):
        if number not in fenced and (tag := re.fullmatch(_TAG, line.rstrip())):
            tags[number] = _Heading(number + 1, _TAG_LEVEL, None if tag[1] else tag[2])
            lines[number] = "\n"
    return tags


def _blank_generated(lines: list[str], fenced: set[int]) -> None:
    start, closing = 0, None
    for number, line in enumerate(lines):
        if number in fenced:
            continue
        if closing and re.match(closing, line):
            lines[start : number + 1] = ["\n"] * (number + 1 - start)
            closing = None
        elif tag := re.fullmatch(_GENERATED_TAG, line.strip()):
            start, closing = number, rf"\s*</{tag[1]}>"
        elif not closing and re.match(_GENERATED_MARK, line):
            start, closing = number, r"(?i)<!--.*\bend\b"


def _blank_comments(lines: list[str], fenced: set[int]) -> None:
    start = None
    for number, line in enumerate(lines):
        if start is None and number not in fenced and line.startswith("<!--"):
            start = number
        if start is not None and "-->" in line:
            lines[start : number + 1] = [*["\n"] * (number - start), line.partition("-->")[2].lstrip(" ")]
            start = None
