"""Printing without Rich, for `recall`: importing it would add a quarter to the time of that command."""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterator
from typing import Any

import typer

from memora_cli.text.safe import printable

_CLOSING = "，。、；：！？）」』》”’…"


def styled(text: str, **style: Any) -> str:
    return text if os.environ.get("NO_COLOR") else typer.style(text, **style)


def line(text: str) -> None:
    typer.echo(text)  # it takes the styles out where the output is no terminal


def wrapped(text: str, indent: int = 0) -> list[str]:
    """The lines of a text within the terminal's width. Chinese may break between any two characters."""
    room = max(20, shutil.get_terminal_size().columns - indent)
    lines = []
    for paragraph in printable(text).expandtabs(4).split("\n"):
        lines.append("")
        for piece in _unbreakable(paragraph, room):
            if lines[-1].strip() and _width(lines[-1] + piece.rstrip()) > room:
                lines.append("")
            lines[-1] += piece
    return [(" " * indent + each).rstrip() for each in lines]


def _unbreakable(paragraph: str, room: int) -> Iterator[str]:
    for word in re.findall(r"\S+\s*|\s+", paragraph):
        piece = ""
        for char in word:
            beside_wide = piece and 2 in (_width(piece[-1]), _width(char)) and "://" not in word
            may_break = beside_wide and char not in _CLOSING
            if not char.isspace() and (may_break or _width(piece + char) > room):
                yield piece
                piece = ""
            piece += char
        yield piece


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char)
    )
