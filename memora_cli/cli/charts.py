"""Figures as text: bars, sparklines and numbers that may be missing."""

import math
from collections.abc import Sequence

MISSING = "–"

_LEVELS = "·▁▂▃▄▅▆▇█"


def figure(value: float | None, spelling: str = ",") -> str:
    return MISSING if value is None else format(value, spelling)


def sparkline(values: Sequence[int]) -> str:
    """Only a zero is drawn as a dot."""
    most = max(values, default=0) or 1
    return "".join(_LEVELS[math.ceil(value / most * (len(_LEVELS) - 1))] for value in values)


def bar(value: int, most: int, width: int, block: str = "█") -> str:
    """Anything above zero gets at least one block."""
    return block * math.ceil(value / (most or 1) * width)
