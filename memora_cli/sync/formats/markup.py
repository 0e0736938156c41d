"""Turning reStructuredText and AsciiDoc into Markdown. Neither may bring in another file."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from memora_cli.errors import InputError

if TYPE_CHECKING:
    from docutils.nodes import Element

SUFFIXES = (".rst", ".adoc", ".asciidoc")

_DOCUTILS = {
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "_disable_config": True,  # a docutils.conf in the repository would overrule these
    "report_level": 5,
    "halt_level": 5,
    "doctitle_xform": False,
    "docinfo_xform": False,
    "syntax_highlight": "none",
}
_ASCIIDOC = (
    (r"(?ms)^////$.*?^////$", ""),
    (r"(?m)^:(?:rev)?(status|date|状态|日期): *", r"\1: "),
    (r"(?m)^(?://.*|:[\w!-]+:.*|\[.*\]|\w+::\S*\[.*\]|[=*_]{4,}|\|===|--|\+)$", ""),
    (r"(?m)^(={1,6}) ", lambda marks: "#" * len(marks[1]) + " "),
    (r"(?m)^([*.]+) ", lambda marks: "  " * (len(marks[1]) - 1) + "- "),
    (r"(?m)^([^\n:]+)::\s+", r"\1: "),
    (r"\b(?:link|xref):([^\s\[]+)\[([^\[\]\n]*)\]", r"[\2](\1)"),
)


def as_markdown(text: str, name: str) -> str:
    """Return a file's text as Markdown, going by the suffix in its name."""
    suffix = re.search(r"(\.\w+)(?:~\w+)?$", name.lower())
    if not suffix or suffix[1] not in SUFFIXES:
        return text
    if suffix[1] != ".rst":
        return _from_asciidoc(text)
    from docutils.core import publish_doctree

    try:
        return "\n\n".join(_blocks(publish_doctree(text, settings_overrides=_DOCUTILS), 0))
    except RecursionError:
        raise InputError("is nested too deeply to be read as reStructuredText. Flatten it.") from None


def _from_asciidoc(text: str) -> str:
    parts = re.split(r"(?m)^(?:-{4,}|\.{4,}|```.*)[ \t]*$", text)
    for at in range(0, len(parts), 2):  # every other part is code
        for pattern, replacement in _ASCIIDOC:
            parts[at] = re.sub(pattern, replacement, parts[at])
    return "```".join(parts)


def _blocks(parent: "Element", depth: int) -> Iterator[str]:
    from docutils import nodes

    for node in parent.children:
        if not isinstance(node, nodes.Element) or isinstance(node, nodes.Invisible | nodes.system_message):
            continue
        if isinstance(node, nodes.title) and isinstance(parent, nodes.section):
            yield f"{'#' * min(depth, 6)} {node.astext()}"
        elif isinstance(node, nodes.literal_block):
            yield f"```\n{node.astext()}\n```"
        elif isinstance(node, nodes.TextElement):
            for code in list(node.findall(nodes.literal)):
                code.children = [nodes.Text(f"`{code.astext()}`")]
            yield node.astext()
        elif isinstance(node, nodes.list_item):
            yield "- " + "\n".join(_blocks(node, depth)).replace("\n", "\n  ")
        elif isinstance(node, nodes.field | nodes.definition_list_item):
            yield "\n".join(_blocks(node, depth)).replace("\n", ": ", 1)
        elif isinstance(node, nodes.row):
            yield " | ".join(_blocks(node, depth))
        else:
            yield from _blocks(node, depth + isinstance(node, nodes.section))
