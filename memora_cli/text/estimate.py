"""Counting tokens without a tokeniser. It errs high, since an overflowing request is refused whole."""

import math
import re

_PIECE = (
    r"(?P<noise>(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{7,})"
    r"|(?P<word>[A-Z]?[a-z]+)|(?P<capitals>[A-Z]+(?![a-z]))|(?P<digits> ?[0-9]+)"
    r"|(?P<marks>[!-/:-@\[-`{-~]+)|(?P<gap>[ \t]{2,}|[\x00-\x1f\x7f])"
    r"|(?P<han>[\u4e00-\u9fff]+)|(?P<cjk>[\u2010-\u2027\u3000-\u30ff\uff00-\uff5e]+)|(?P<other>[^\x00-\x7f]+)"
)
_COST = {
    # kind of piece: (tokens for the piece, tokens for each of its UTF-8 bytes)
    "noise": (1.0, 0.8),
    "word": (0.7, 0.145),
    "capitals": (0.7, 0.35),
    "digits": (1.0, 0.4),
    "marks": (0.6, 0.45),
    "gap": (1.0, 0.06),
    "han": (0.5, 0.55),
    "cjk": (0.0, 0.42),
    "other": (0.5, 0.65),
}


def estimate_tokens(text: str) -> int:
    """At least about as many tokens as today's chat models make of a text."""
    total = 0.0
    for piece in re.finditer(_PIECE, text):
        each, per_byte = _COST[str(piece.lastgroup)]
        total += each + per_byte * len(piece[0].encode(errors="replace"))
    return max(math.ceil(total), 1) if text else 0
