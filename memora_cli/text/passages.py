"""Dividing a memory into passages: the smallest parts of it that stand alone."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from textwrap import dedent
from typing import TYPE_CHECKING, NamedTuple

from memora_cli.text.digests import digest
from memora_cli.text.tokens import normalised

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

_LONG_ITEM = 500
"""A longer list item is divided into its children, each with the item's first line as a lead-in."""
_LABEL = 80
_WRAP_WIDTH = 40

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_MARKER = re.compile(
    r"\s*(?:[-*+>]\s+|[•·]\s*|\d{1,3}(?:[.)](?!\S)|、)\s*|[（(]\d{1,3}[)）]|[一二三四五六七八九十]+、)"
)
_FENCE = re.compile(r"(?m)^\s*(?:```|~~~).*")
_TAG = re.compile(r" {0,3}<(/?)([\w-]+)>")
"""Rule files set parts off with tags on lines of their own, which work as headings."""
_CLOSERS = "*_\"'”’)）」 \t"
QUALIFIES = re.compile(
    r"[\W_]*(?:(?:but|however|except|exceptions?|unless|otherwise|instead)\b|但|不过|然而|除非|否则|例外)",
    re.I,
)
_DIRECTIVE = re.compile(
    r"(?i)\b(?:never|always|must|should|required?|avoid|prefer|do not|don['’]t)\b"
    "|必须|禁止|严禁|不得|不要|不允许|不准|一律|务必"
)


class Passage(NamedTuple):
    text: str
    """As it was written, with hard-wrapped lines joined."""
    heading: str
    """The headings above it within the memory, joined by ` > `."""
    lead: tuple[str, ...]
    """The lines that it can't be read without: a list's lead-in, a parent item, a table's header."""
    start: int
    end: int
    """`content[start:end]` is its source."""
    key: str
    """Names it by its words and its lead-in, whatever its place, heading, list number and markup."""

    @property
    def is_prose(self) -> bool:
        """Whether it is a plain paragraph, of which some sentences still make sense."""
        return not (self.lead or "\n" in self.text or _MARKER.match(self.text))


@lru_cache(maxsize=256)
def _split(content: str) -> tuple[Passage, ...]:
    whole = content.strip()
    found = tuple(_Document(content).passages()) if "\n" in whole or "\r" in whole else ()
    return found or (Passage(whole, "", (), 0, len(content), _key(whole)),)


def split(content: str) -> list[Passage]:
    """Return the passages in their order. There is always at least one."""
    return list(_split(content))


def find(passages: Sequence[Passage], words: str) -> Passage | None:
    """Return the passage that holds some words, or the first of those that the words run across."""
    if not (wanted := _letters(words)):
        return None
    own = [_letters(passage.text) for passage in passages]
    ranked = (
        (at for at, text in enumerate(own) if text.startswith(wanted)),
        (at for at, text in enumerate(own) if wanted in text),
        (at for at, text in enumerate(own) if wanted in _letters(" ".join(passages[at].lead)) + text),
        (at for at, text in enumerate(own) if len(text) > len(wanted) / 4 and text in wanted),
    )
    return next((passages[at] for matches in ranked for at in matches), None)


@lru_cache(maxsize=8192)
def is_directive(text: str) -> bool:
    """Whether a text says what to do or to avoid."""
    return _DIRECTIVE.search(text) is not None


@lru_cache(maxsize=8192)
def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", unmarked(text).casefold())


def unmarked(text: str) -> str:
    """Return a text without its list marker."""
    marker = _MARKER.match(text)
    return normalised(text[marker.end() :] if marker else text)


def _key(*texts: str) -> str:
    words = re.sub(r"[\s`*]+", "", "".join(map(unmarked, texts)))
    return digest(words.casefold().rstrip(".。"), 8).hex()


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")


class _Span(NamedTuple):
    """Lines `first` up to `last` of a document."""

    first: int
    last: int
    kind: str = "text"
    node: "SyntaxTreeNode | None" = None
    heading: str = ""
    lead: tuple[str, ...] = ()


class _Document:
    def __init__(self, content: str) -> None:
        from markdown_it.tree import SyntaxTreeNode

        source = _LINE.findall(content)
        self.offsets = [0, *accumulate(map(len, source))]
        self.lines = [line.rstrip() for line in source]
        ruled = "\n".join("***" if _TAG.fullmatch(line) else line for line in self.lines)
        self.root = SyntaxTreeNode(_parser().parse(ruled))
        for node in self.root.walk():
            if node.type == "paragraph" and node.map:
                _unwrap(self.lines, *node.map)

    def passages(self) -> Iterator[Passage]:
        spans: list[_Span] = []
        for span in self._divide(self._blocks(self.root), ()):
            text = self._text(span)
            if spans and QUALIFIES.match(unmarked(text)) and spans[-1].heading == span.heading:
                spans[-1] = spans[-1]._replace(last=span.last)  # alone, either half would mislead
            elif _letters(_FENCE.sub("", text)):
                spans.append(span)
        for span in spans:
            text = self._text(span)
            start, end = self.offsets[span.first], self.offsets[min(span.last, len(self.lines))]
            yield Passage(text, span.heading, span.lead, start, end, _key(*span.lead, text))

    def _text(self, span: _Span) -> str:
        text = dedent("\n".join(filter(None, self.lines[span.first : span.last])))
        return " ".join(text.split()) if span.kind == "tr" else text

    def _blocks(self, parent: "SyntaxTreeNode") -> list[_Span]:
        """Return a node's children. Lines of a paragraph that aren't one wrapped text stand apart."""
        blocks: list[_Span] = []
        for node in parent.children:
            first, last = node.map or (0, 0)
            if node.type == "paragraph":
                starts = [at for at in range(first, last) if self.lines[at]]
                blocks += (_Span(*ends) for ends in pairwise([*starts, last]))
            elif node.type != "hr" or _TAG.fullmatch(self.lines[first]):
                blocks.append(_Span(first, last, "tag" if node.type == "hr" else node.type, node))
        return blocks

    def _divide(self, blocks: Sequence[_Span], lead: tuple[str, ...], heading: str = "") -> Iterator[_Span]:
        headings = {-1: heading} if heading else {}
        outside: list[dict[int, str]] = []
        introduced: list[_Span] = []
        for at, (block, following) in enumerate(pairwise([*blocks, _Span(0, 0, "end")])):
            if block.kind == "tag":
                headings = _tagged(self.lines[block.first], headings, outside)
                continue
            level = self._level(block, following, is_first=not (at or lead or heading))
            if level is not None:
                headings = {other: text for other, text in headings.items() if other < level}
                if following.kind != "end" and (self._level(following, block) or 7) > level:
                    headings[level] = self._text(block).split("\n")[0].strip("#* ")
                    introduced = []
                    continue
            block = block._replace(heading=" > ".join(headings.values()))
            if self._introduces(block, following):
                if introduced and introduced[-1].first != blocks[at - 1].first:
                    introduced = []
                yield from (one._replace(lead=lead) for one in introduced[:-1])
                introduced = [*introduced[-1:], block]
                continue
            own = (*lead, *map(self._text, introduced))
            if block.kind in ("fence", "code_block") and introduced:
                yield block._replace(first=introduced[-1].first, lead=own[:-1])
            else:
                yield from self._parts(block, own)
            if not (block.kind == following.kind == "text" and block.last == following.first):
                introduced = []

    def _parts(self, block: _Span, lead: tuple[str, ...]) -> Iterator[_Span]:
        node, heading = block.node, block.heading
        if node and node.type == "table" and len(node.children) > 1:
            header = self._text(_Span(block.first, block.first + 1, "tr"))
            for row in self._blocks(node.children[1]):
                yield row._replace(heading=heading, lead=(*lead, header))
        elif node and node.type.endswith("_list"):
            for item in self._blocks(node):
                yield from self._item(item._replace(heading=heading), lead)
        else:
            yield block._replace(lead=lead)

    def _item(self, item: _Span, lead: tuple[str, ...]) -> Iterator[_Span]:
        children = self._blocks(item.node) if item.node and len(self._text(item)) > _LONG_ITEM else []
        if len(children) < 2 or children[0].kind != "text":
            yield item._replace(lead=lead)
            return
        first = self._text(children[0])
        if len(first) > 2 * _LABEL:  # too long to repeat above each child
            yield from self._divide(children, lead, item.heading)
            return
        if _ends_sentence(first):
            yield children[0]._replace(heading=item.heading, lead=lead)
        yield from self._divide(children[1:], (*lead, first), item.heading)

    def _level(self, block: _Span, following: _Span, *, is_first: bool = False) -> int | None:
        """Return a heading's level. A short first line with a blank one after it is the top heading."""
        if block.node and block.kind == "heading":
            return int(block.node.tag[1:])
        is_title = is_first and block.kind == "text" and following.first > block.last
        return 0 if is_title and _is_label(self._text(block)) else None

    def _introduces(self, block: _Span, following: _Span) -> bool:
        if block.kind != "text" or following.kind in ("end", "heading", "tag"):
            return False
        text = self._text(block)
        if text.rstrip(_CLOSERS).endswith((":", "：")):
            return True
        is_bold = text.startswith("**") and text.endswith("**")
        is_code = following.kind in ("fence", "code_block")
        return is_code or (_is_label(text) and (is_bold or following.kind != "text"))


def _tagged(line: str, headings: dict[int, str], outside: list[dict[int, str]]) -> dict[int, str]:
    """Return the headings in force after a tag. `outside` keeps those to go back to."""
    name = line.strip(" <>")
    if name.startswith("/"):
        return outside.pop() if outside else headings
    outside.append(headings)
    return headings | {7: name}


def _ends_sentence(line: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(tuple(".!?;。！？；"))


def _is_label(text: str) -> bool:
    return (
        len(text) <= _LABEL and not _ends_sentence(text) and not text.rstrip(_CLOSERS).endswith((":", "："))
    )


def _unwrap(lines: list[str], first: int, last: int) -> None:
    """Join a hard-wrapped paragraph into its first line. One that has a thought a line stays as it is."""
    starts = [at for at in range(first + 1, last) if _MARKER.match(lines[at]) and ">" not in lines[at][:4]]
    for start, end in pairwise([first, *starts, last]):
        own = lines[start:end]
        if any(_breaks_sentence(line, following, own[-1]) for line, following in pairwise(own)):
            rest = [line.lstrip("> \t") for line in own[1:]]
            gaps = ("" if _is_wide(a[-1:]) and _is_wide(b[:1]) else " " for a, b in pairwise([own[0], *rest]))
            lines[start:end] = [own[0] + "".join(map(str.__add__, gaps, rest)), *[""] * len(rest)]


def _breaks_sentence(line: str, following: str, last: str) -> bool:
    if _ends_sentence(line) or line.rstrip(_CLOSERS).endswith((":", "：", ">")):
        return False
    is_full = len(line) + sum(map(_is_wide, line[:_WRAP_WIDTH])) >= _WRAP_WIDTH
    runs_on = following.lstrip("> \t")[:1].islower()
    return (
        line.endswith((",", "，", "、"))
        or (is_full and runs_on)
        or (_ends_sentence(last) and (is_full or runs_on))
    )


def _is_wide(char: str) -> bool:
    return bool(char) and unicodedata.east_asian_width(char) in "WF"
