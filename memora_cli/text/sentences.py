"""Cutting text at the places where a reader would."""

import re
from collections.abc import Iterator

_END = re.compile(r"""[。！？；]+[”’」）]*\s*|(?<!\be\.g)(?<!\bi\.e)[.!?]["')]*\s+|\n\s*""")
_PAUSE = re.compile(r"[，、,;:：]\s*|\s+")


def sentences(text: str, longest: int | None = None) -> list[str]:
    """Split Chinese or English text, losing nothing: joined again, the pieces are the text.

    A sentence of more than `longest` characters is cut at a pause.
    """
    ends = [match.end() for match in _END.finditer(text)]
    pieces = [
        text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True) if start < end
    ]
    return [part for piece in pieces for part in _at_pauses(piece, longest)] if longest else pieces


def chunks(text: str, size: int) -> list[str]:
    """Pack whole sentences into pieces of at most `size` characters."""
    packed = [""]
    for sentence in sentences(text, size):
        if len(packed[-1]) + len(sentence) > size:
            packed.append("")
        packed[-1] += sentence
    return [piece.strip() for piece in packed if piece.strip()]


def _at_pauses(sentence: str, longest: int) -> Iterator[str]:
    start = 0
    while len(sentence) - start > longest:
        pauses = [match.end() for match in _PAUSE.finditer(sentence, start + longest // 2, start + longest)]
        end = pauses[-1] if pauses else start + longest
        yield sentence[start:end]
        start = end
    yield sentence[start:]
